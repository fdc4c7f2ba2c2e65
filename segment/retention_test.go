package segment

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"ringlog/protocol/batch"
	"ringlog/segment/disk/simdisk"
	"ringlog/zerocopy"
)

// smallSegments holds 24 of fill's batches, whose time is 1000 plus their offset.
func TestRetentionDeletesWholeSegments(t *testing.T) {
	now := time.Now().UnixMilli()
	const hour = 3_600_000
	for name, tc := range map[string]struct {
		ms, bytes, highWatermark, start int64
	}{
		"by time":                   {now + hour - 1050, Unlimited, 100, 48},
		"by size":                   {Unlimited, 30 * 170, 100, 48},
		"everything":                {0, Unlimited, 100, 100},
		"only what is committed":    {0, Unlimited, 30, 24},
		"nothing within the limits": {math.MaxInt64, 100 * 170, 100, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := simStore(t, simdisk.New())
			config := smallSegments()
			l := createLog(t, s, testName, config)
			fill(t, l, 100)
			l.SetHighWatermark(tc.highWatermark)
			config.RetentionMs, config.RetentionBytes = tc.ms, tc.bytes
			check(t, l.Configure(config))
			eventually(t, "the segments are gone", func() bool {
				check(t, l.Expire(now+hour))
				return l.allSegments()[0].base == tc.start
			})
			wantFilled(t, reopen(t, s).Lookup(testName), tc.start, 100)
		})
	}
}

func TestRetentionStopsAtAnOpenTransaction(t *testing.T) {
	config := smallSegments()
	l := createLog(t, simStore(t, simdisk.New()), testName, config)
	fill(t, l, 30)
	commit(t, l, makeBatch(&batch.Producer{ID: 1, Transactional: true}, 1, "open"))
	fill(t, l, 60)
	config.RetentionBytes = 0
	check(t, l.Configure(config))
	check(t, l.Expire(0))
	if start := l.Offsets().Start; start != 24 {
		t.Errorf("the log starts at %d", start)
	}
}

func TestACrashWhileRetentionEmptiesAFullDiskIsNoDamage(t *testing.T) {
	d := simdisk.New()
	s := simStore(t, d)
	l := createLog(t, s, testName, smallSegments())
	fill(t, l, 100)
	s.stopChores()
	s.chores.Wait()
	check(t, l.dir.checkpoint(true))
	d.SetCapacity(0)
	crashes := crashesDuring(d, func() {
		l.AdvanceStart(50)
		if err := l.Expire(0); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("expiring gave %v", err)
		}
	})
	if _, err := d.Stat(l.path(24, logFile)); !isMissing(err) {
		t.Fatalf("no room was made: %v", err)
	}
	recovers := func(crashed *simdisk.Disk) {
		crashed.SetCapacity(1 << 30)
		again := openStore(t, testOptions(crashed, s.opts.Loops, "/logs"))
		l := again.Lookup(testName)
		if wantFilled(t, l, min(l.Offsets().Start, 50), 100); l.Damage() != "" {
			t.Fatal(l.Damage())
		}
		check(t, again.Close())
	}
	for _, crashed := range crashes {
		recovers(crashed.Kill())
	}
	last := crashes[len(crashes)-1]
	for _, crashedAgain := range crashesDuring(last, func() { recovers(last) }) {
		recovers(crashedAgain)
	}

	// The note says nothing about a later history.
	d.SetCapacity(1 << 30)
	check(t, l.Reset(0, nil))
	fill(t, l, 60)
	l = reopen(t, s).Lookup(testName)
	wantFilled(t, l, 0, 60)
	if names, _, err := d.List(l.folder); err != nil || strings.Contains(strings.Join(names, " "), "ringlog-start") {
		t.Errorf("the folder has %v (%v)", names, err)
	}
}

func TestDeletingDoesNotDisturbAReadInFlight(t *testing.T) {
	onBothDisks(t, func(t *testing.T, opts Options) {
		s := openStore(t, opts)
		l := createLog(t, s, testName, DefaultConfig())
		fill(t, l, 400)
		dropTail(t, l)
		var reply zerocopy.Reply
		_, err := l.ReadBlocking(Query{Limit: 400, MaxBytes: 1 << 20}, &reply)
		check(t, err)
		defer reply.Reset()

		check(t, s.Delete(l))
		eventually(t, "the folder is gone", func() bool {
			_, folders, _ := opts.FS.List(opts.Dirs[0])
			return len(folders) == 1 // the journal
		})
		var got bytes.Buffer
		if _, err := reply.WriteTo(&got); err != nil || !bytes.Contains(got.Bytes(), []byte(numberedValue(399))) {
			t.Errorf("the read gave %d bytes and %v", got.Len(), err)
		}
	})
}

func TestLostIndexesAreRebuilt(t *testing.T) {
	d := simdisk.New()
	s := simStore(t, d)
	l := createLog(t, s, testName, smallSegments())
	fill(t, l, 70)
	check(t, s.Close())
	for _, base := range []int64{24, 48} {
		check(t, d.RemoveAll(l.path(base, offsetIndex)))
		check(t, d.RemoveAll(l.path(base, timeIndex)))
	}
	l = simStore(t, d).Lookup(testName)
	wantFilled(t, l, 0, 70)
	for _, offset := range []int64{30, 60} {
		if got, err := l.OffsetForTime(1000+offset, 70); err != nil || got.Offset != offset || l.Damage() != "" {
			t.Errorf("looking for offset %d: got %+v, %v, damage %q", offset, got, err, l.Damage())
		}
	}
}
