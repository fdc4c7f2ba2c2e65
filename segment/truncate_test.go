package segment

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

// checkpointedLog has 20 of fill's batches, which only the state file vouches for.
func checkpointedLog(t *testing.T) (*simdisk.Disk, *Log) {
	d := simdisk.New()
	l := createLog(t, simStore(t, d), testName, DefaultConfig())
	fill(t, l, 20)
	check(t, l.dir.checkpoint(true))
	return d, l
}

func TestTruncationReportsDamageAmongTheRecordsToKeep(t *testing.T) {
	for name, harm := range map[string]func(*Log){
		"a flipped bit":                     func(l *Log) { flipBit(t, l.dir.fs, l.path(0, logFile), 5*filledBatchBytes+80) },
		"an offset that leaps past the cut": func(l *Log) { flipBit(t, l.dir.fs, l.path(0, logFile), 1*filledBatchBytes+7) },
		"an offset that leaps past the end": func(l *Log) { flipBit(t, l.dir.fs, l.path(0, logFile), 5*filledBatchBytes+6) },
		"a file that ends early":            func(l *Log) { check(t, l.truncateFile(l.path(0, logFile), 5*filledBatchBytes)) },
		"no file":                           func(l *Log) { check(t, l.dir.fs.RemoveAll(l.path(0, logFile))) },
	} {
		d, l := checkpointedLog(t)
		harm(l)
		check(t, d.SyncAll("/"))
		crashes := crashesDuring(d, func() { check(t, l.Truncate(15)) })
		if l.Damage() == "" {
			t.Errorf("%s: no damage is reported, and the log has %+v", name, l.Offsets())
			continue
		}
		for i, crashed := range crashes {
			s := openStore(t, testOptions(crashed, l.dir.store.opts.Loops, "/logs"))
			if l := s.Lookup(testName); l.Offsets().End < 15 && l.Damage() == "" {
				t.Errorf("%s, crash %d: the log ends at %d, and passes for sound", name, i, l.Offsets().End)
				break
			}
			check(t, s.Close())
		}
	}
}

// The truncation may have read sound pages from the cache.
func TestDamageThatATruncationDidNotSeeIsNoTornTail(t *testing.T) {
	d, l := checkpointedLog(t)
	for i, crashed := range crashesDuring(d, func() { check(t, l.Truncate(15)) }) {
		flipBit(t, crashed, l.path(0, logFile), 5*filledBatchBytes+80)
		s := openStore(t, testOptions(crashed, l.dir.store.opts.Loops, "/logs"))
		if l := s.Lookup(testName); l.Offsets().End < 15 && l.Damage() == "" {
			t.Fatalf("crash %d: the log ends at %d, and passes for sound", i, l.Offsets().End)
		}
		check(t, s.Close())
	}
}

func TestTruncatingInAGapIsNoDamage(t *testing.T) {
	for _, offset := range []int64{25, 15, 5} { // before the last batch, a segment's last, and one within
		l := createLog(t, simStore(t, simdisk.New()), testName, DefaultConfig())
		for _, base := range []int64{0, 10, 20, 30} {
			b := makeBatch(nil, 1, "v")
			b.SetBaseOffset(base)
			if check(t, l.Replicate(nil, b, 0)); base == 20 {
				l.Roll()
			}
		}
		if check(t, l.Truncate(offset)); l.Damage() != "" || l.Offsets().End != offset-4 {
			t.Errorf("at %d: the log has %+v, and damage %q", offset, l.Offsets(), l.Damage())
		}
	}
}

func TestTruncatingAfterAGapBetweenKafkasSegmentsIsNoDamage(t *testing.T) {
	d := simdisk.New()
	check(t, d.MkdirAll("/logs/events-0"))
	for _, base := range []int64{0, 10, 20} {
		b := makeBatch(nil, 1, "v")
		b.SetBaseOffset(base)
		check(t, disk.Replace(d, "/logs/events-0/"+fileName(base, logFile), b))
	}
	l := simStore(t, d).Lookup(testName)
	if check(t, l.Truncate(11)); l.Damage() != "" || l.Offsets().End != 11 {
		t.Errorf("the log has %+v, and damage %q", l.Offsets(), l.Damage())
	}
}

func TestTruncationLeavesTheIndexesThatAppendingAloneWould(t *testing.T) {
	indexesAfter := func(detour int) (all string) {
		l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
		abort := func(id int64) {
			commit(t, l, makeBatch(&batch.Producer{ID: id, Transactional: true}, 1, "aborted"))
			commit(t, l, batch.Marker{ProducerID: id}.Batch(1))
		}
		abort(1)
		fill(t, l, 8)
		if detour > 0 {
			abort(2)
			fill(t, l, detour)
			check(t, l.Truncate(10))
		}
		fill(t, l, 30)
		check(t, l.Flush())
		for kind := range fileKind(indexKinds) {
			data, err := disk.ReadFile(l.dir.fs, l.path(0, kind))
			check(t, err)
			all += string(data)
		}
		return all
	}
	for _, detour := range []int{5, 50} {
		if got, want := indexesAfter(detour), indexesAfter(0); got != want {
			t.Errorf("after cutting off %d batches the indexes are\n%x, want\n%x", detour, got, want)
		}
	}
}

func TestTruncationForgetsAnEpochThatItEmpties(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, DefaultConfig())
	fill(t, l, 5)
	l.AssignEpoch(3)
	check(t, l.Flush())
	fill(t, l, 5)
	check(t, l.Truncate(5))
	if epoch := l.LatestEpoch(); epoch != 0 {
		t.Errorf("the latest epoch is %d", epoch)
	}
}

// Whichever step of a truncation meets a passing error, later appends survive a crash.
func TestTruncationOutlastsPassingErrors(t *testing.T) {
	for name, tc := range map[string]struct {
		kind        string
		err         error
		staysOnline bool
	}{
		"no descriptor for a folder": {"syncdir", syscall.EMFILE, true},
		"no room for a write":        {"write", syscall.ENOSPC, true},
		"no room to sync a folder":   {"syncdir", syscall.ENOSPC, false},
	} {
		t.Run(name, func(t *testing.T) {
			for n := int64(1); ; n++ {
				d := simdisk.New()
				s := simStore(t, d)
				config := DefaultConfig()
				config.IndexIntervalBytes = 256
				l := createLog(t, s, testName, config)
				warmJournal(t, l)
				fill(t, l, 40)
				check(t, l.dir.writeTails())
				var ops atomic.Int64
				d.Before(func(op simdisk.Op) error {
					if op.Kind == tc.kind && !strings.Contains(op.Path, journalFolder) && ops.Add(1) == n {
						return tc.err
					}
					return nil
				})
				_ = l.Truncate(35) // it may be refused
				d.Before(nil)
				if ops.Load() < n {
					return
				}
				if err := l.Err(); err != nil && tc.staysOnline {
					t.Fatalf("with step %d failing: %v", n, err)
				} else if err == nil {
					fill(t, l, 3)
					wantFilled(t, simStore(t, d.Kill()).Lookup(testName), 0, l.Offsets().End)
				}
				_ = s.Close() // it fails if the directory is offline
			}
		})
	}
}
