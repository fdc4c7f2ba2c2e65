package segment

import (
	"context"
	"errors"
	"time"
)

const (
	tickInterval = time.Second
	// Every so many ticks tails are written and high watermarks saved, and every so
	// many all logs are flushed.
	writeEveryTicks, flushEveryTicks = 5, 60
)

// startHousekeeping runs three chores apart, so that a slow one delays no other.
func (d *dir) startHousekeeping(ctx context.Context) {
	chore := func(wake signal, run func(tick int) error) {
		d.store.chores.Go(func() {
			ticker := time.NewTicker(tickInterval)
			defer ticker.Stop()
			for ticks := 0; d.err() == nil; {
				tick := 0
				select {
				case <-ctx.Done():
					return
				case <-wake:
				case <-ticker.C:
					ticks++
					tick = ticks
				}
				if err := run(tick); err != nil {
					d.store.opts.Logger.Debug("housekeeping will try again", "dir", d.path, "cause", err)
					d.pause(ctx)
				}
			}
		})
	}
	chore(d.writeSoon, d.tendTails)
	chore(d.checkpointSoon, d.tendCheckpoints)
	chore(d.tidySoon, d.tendRetention)
}

// pause keeps a chore that fails from spinning.
func (d *dir) pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(tickInterval / 4):
	}
}

// every reports whether tick is a multiple of n. A chore that was woken has tick 0.
func every(n, tick int) bool { return tick > 0 && tick%n == 0 }

func (d *dir) tendTails(tick int) error {
	if tick > 0 {
		d.measureRoom()
		d.writer.rate.tick()
		now := time.Now().UnixMilli()
		for _, l := range d.allLogs() {
			l.age(now, every(flushEveryTicks, tick))
		}
		d.countProducers(every(flushEveryTicks, tick))
	}
	stalled := d.stalled.Load()
	if !stalled && !every(writeEveryTicks, tick) && !d.tailsAreLong() && !d.cached.needsRecycling() {
		return nil
	}
	err := d.writeTails()
	if err == nil && stalled {
		d.stalled.Store(false)
		d.store.opts.Logger.Info("writing again", "dir", d.path)
	}
	return err
}

// writeTails brings every tail to its segment, which frees the cached journal.
func (d *dir) writeTails() error {
	sealed := d.cached.journal.Seal()
	logs := d.allLogs()
	ends := make([]int64, len(logs))
	for i, l := range logs {
		l.mu.Lock()
		ends[i], l.stalled = l.tail.end, false
		l.requestWritten(l.tail.end)
		l.evict()
		l.mu.Unlock()
	}
	for i, l := range logs {
		l.mu.Lock()
		err := l.awaitWritten(ends[i])
		l.mu.Unlock()
		// A log may be closed, or have failed with the directory that it was moving from.
		if errors.Is(err, ErrDiskFull) || d.err() != nil {
			return err
		}
	}
	d.cached.journal.Recycle(sealed)
	return nil
}

// age lets go of what a log has stopped needing.
func (l *Log) age(nowMs int64, expireProducers bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readSeen, l.fileReadSeen = max(l.readSeen-1, 0), max(l.fileReadSeen-1, 0)
	l.evict()
	if len(l.tail.chunks) == 0 {
		l.tail.chunks, l.recentAborts = nil, nil
	} else {
		l.recentAborts = l.recentAborts.since(l.tail.chunks[0].fromOffset)
	}
	if expireProducers {
		l.producers.expire(nowMs - l.dir.store.opts.ProducerExpiryMs)
	}
	if l.overdue(nowMs) {
		l.dir.checkpointSoon.raise()
	}
}

func (d *dir) tendCheckpoints(tick int) error {
	switch {
	case tick == 0 || every(flushEveryTicks, tick):
		err := d.checkpoint(tick > 0)
		if err != nil {
			d.checkpointSoon.raise()
		}
		return err
	case every(writeEveryTicks, tick):
		return d.saveState()
	}
	return nil
}

func (d *dir) tendRetention(tick int) error {
	errs := []error{d.holdRoom()}
	if tick == 0 {
		if err := d.emptyTrash(); err != nil {
			errs = append(errs, err)
			d.tidySoon.raise()
		}
	}
	return errors.Join(append(errs, expire(d.allLogs(), time.Now().UnixMilli(), false))...)
}
