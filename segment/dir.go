package segment

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/ring"
	"ringlog/ring/meter"
	"ringlog/segment/disk"
	"ringlog/segment/journal"
)

const (
	lockFile = ".lock"
	// journalFolder exists from start-up to a clean stop. Kafka refuses a directory
	// that has it, as it should: records may be in the journal alone.
	journalFolder = "ringlog-journal"
	// checkpointEveryBytes bounds what recovery reads of logs that sync their own files.
	checkpointEveryBytes = 256 << 20
)

// dir is one log directory.
type dir struct {
	store    *Store
	fs       disk.FS
	path     string
	lock     io.Closer
	identity identity
	// home does the I/O that goroutines ask for.
	home *ring.Loop

	// Guarded by Store.mu. The list is sorted by name and never changed in place.
	logs []*Log

	synced, cached *lane
	writer         writer
	failure        atomic.Pointer[error]
	tailBytes      atomic.Int64
	producerCount  atomic.Int64 // in all its logs, as of about a second ago
	roomBytes      atomic.Int64 // what appends may still add
	stalled        atomic.Bool  // some write found no room
	syncedBytes    atomic.Int64 // synced by logs themselves since the last checkpoint

	journalSyncs, segmentSyncs meter.Histogram

	saving     sync.Mutex
	generation uint64
	replayFrom uint64
	lastState  *dirState

	heldBytes int64 // see holdRoom

	checkpointSoon, writeSoon, tidySoon signal
}

// signal wakes a housekeeping goroutine. A loop may raise it.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (d *dir) join(name string) string { return filepath.Join(d.path, name) }

func (d *dir) journalOptions(synced bool, generation uint64) journal.Options {
	return journal.Options{
		FS: d.fs, Dir: d.join(journalFolder), Synced: synced, Generation: generation, MaxBytes: d.store.opts.JournalBytes,
	}
}

func (d *dir) laneFor(sync bool) *lane {
	if sync {
		return d.synced
	}
	return d.cached
}

func (d *dir) loopFor(on *ring.Loop) *ring.Loop { return cmp.Or(on, d.home) }

func (d *dir) allLogs() []*Log {
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	return d.logs
}

// relist adds and removes logs. The caller holds Store.mu.
func (d *dir) relist(add, remove []*Log) {
	set := make(map[*Log]struct{}, len(d.logs)+len(add))
	for _, l := range slices.Concat(d.logs, add) {
		set[l] = struct{}{}
	}
	for _, l := range remove {
		delete(set, l)
	}
	d.logs = slices.SortedFunc(maps.Keys(set), byName)
}

func byName(a, b *Log) int { return a.name.compare(b.name) }

func (n Name) compare(o Name) int {
	return cmp.Or(cmp.Compare(n.Topic, o.Topic), cmp.Compare(n.Partition, o.Partition))
}

func (d *dir) tailBudget() int64  { return d.store.opts.TailBytes / int64(len(d.store.dirs)) }
func (d *dir) tailsAreLong() bool { return d.tailBytes.Load() > d.tailBudget()/2 }

// admit reports whether the disk has room for an append.
func (d *dir) admit(bytes int) bool {
	if d.tailsAreLong() {
		d.writeSoon.raise()
	}
	if d.stalled.Load() {
		return false
	}
	if d.roomBytes.Add(-int64(bytes)) < 0 {
		d.roomBytes.Add(int64(bytes))
		return false
	}
	return true
}

func (d *dir) measureRoom() {
	free, _, err := d.fs.Space(d.path)
	if d.check(err) != nil {
		return
	}
	room := free - d.store.opts.ReservedBytes - d.tailBytes.Load()
	if before := d.roomBytes.Swap(room); room <= 0 && before >= 0 {
		d.store.opts.Logger.Warn("log directory is full; refusing appends until there is room", "dir", d.path, "free_bytes", free)
	}
}

func (d *dir) countSynced(bytes int64) {
	if d.syncedBytes.Add(bytes) >= checkpointEveryBytes {
		d.checkpointSoon.raise()
	}
}

// err is ErrOffline, with its cause, once the directory has failed.
func (d *dir) err() error {
	if err := d.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail takes the directory offline for good. A loop may call it.
func (d *dir) fail(cause error) error {
	err := fmt.Errorf("%w: %v", ErrOffline, cause) //nolint:errorlint // the cause must not pass for a passing one
	if d.failure.CompareAndSwap(nil, &err) {
		d.store.opts.Logger.Error("log directory failed and stays offline until a restart", "dir", d.path, "cause", cause)
		for _, l := range d.allLogs() {
			if observer := l.stop(err); observer != nil {
				go observer(nil)
			}
		}
		go d.store.reportFailure(d)
	}
	return d.err()
}

// check takes the directory offline for an I/O error that will not pass.
func (d *dir) check(err error) error {
	var known *kerr.Error
	switch {
	case err == nil || errors.As(err, &known):
		return err
	case outOfDescriptors(err) || outOfRoom(err):
		return fmt.Errorf("%w: %w", err, kerr.KafkaStorageError)
	}
	return d.fail(err)
}

// checkSync is check for a sync, which is never tried again: the kernel may have
// dropped the pages, and a second try would then succeed without them.
func (d *dir) checkSync(err error) error {
	if err == nil || outOfDescriptors(err) {
		return d.check(err)
	}
	return d.fail(err)
}

// stall refuses appends after a failed write, until housekeeping has got it through.
func (d *dir) stall(err error) {
	if err = d.check(err); d.err() == nil && !d.stalled.Swap(true) {
		d.store.opts.Logger.Warn("cannot write; refusing appends until there is room", "cause", err)
	}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func outOfRoom(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }
