package segment

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
	"ringlog/ring/ringtest"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
	"ringlog/zerocopy"
)

func sequenced(epoch int16, sequence int32) batch.Batch {
	return makeBatch(&batch.Producer{ID: 1, Epoch: epoch, BaseSequence: sequence}, 1, "a", "b")
}

func TestSequenceRules(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
	for _, step := range []struct {
		what     string
		epoch    int16
		sequence int32
		offset   int64
		err      error
	}{
		{"an unknown producer starts anywhere", 1, math.MaxInt32 - 1, 0, nil},
		{"sequences wrap", 1, 0, 2, nil},
		{"a retry gets its first offset", 1, math.MaxInt32 - 1, 0, nil},
		{"a gap", 1, 3, 0, kerr.OutOfOrderSequenceNumber},
		{"an overlap", 1, 1, 0, kerr.OutOfOrderSequenceNumber},
		{"a new epoch in mid-sequence", 2, 2, 0, kerr.OutOfOrderSequenceNumber},
		{"a new epoch from zero", 2, 0, 4, nil},
		{"the old epoch", 1, 2, 0, kerr.InvalidProducerEpoch},
	} {
		at, err := l.Append(nil, sequenced(step.epoch, step.sequence), 0, FromClient)
		if !errors.Is(err, step.err) || at.First != step.offset {
			t.Errorf("%s: got %+v, %v", step.what, at, err)
		}
	}
}

func TestAllFiveBatchesOutliveRestartsAndRetention(t *testing.T) {
	for name, restart := range map[string]func(*testing.T, *Store, *simdisk.Disk) *Store{
		"clean stop": func(t *testing.T, s *Store, _ *simdisk.Disk) *Store { return reopen(t, s) },
		"power cut":  func(t *testing.T, _ *Store, d *simdisk.Disk) *Store { return simStore(t, d.PowerCut(1)) },
	} {
		t.Run(name, func(t *testing.T) {
			d := simdisk.New()
			s := simStore(t, d)
			l := createLog(t, s, testName, smallSegments())
			for i := range int32(6) {
				commit(t, l, sequenced(0, 2*i))
			}
			check(t, l.DeleteBefore(12))
			eventually(t, "the records are deleted", func() bool { return l.Expire(0) == nil && l.allSegments()[0].base == 12 })
			l = restart(t, s, d).Lookup(testName)
			for i := int32(1); i < 6; i++ {
				if at, err := l.Append(nil, sequenced(0, 2*i), 0, FromClient); err != nil || !at.Duplicate || at.First != int64(2*i) {
					t.Errorf("retrying batch %d: got %+v, %v", i, at, err)
				}
			}

			replica := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
			check(t, replica.Reset(12, l.DeletedProducers()))
			if at, err := replica.Append(nil, sequenced(0, 10), 0, FromClient); err != nil || !at.Duplicate {
				t.Errorf("a rebuilt replica gave a retry %+v, %v", at, err)
			}
		})
	}
}

func TestNewProducersAreRefusedAtTheLimitAndNoneIsForgotten(t *testing.T) {
	opts := testOptions(simdisk.New(), ringtest.Loops(t, 1), "/a", "/b")
	opts.MaxProducers = 2
	s := openStore(t, opts)
	first, second := createLog(t, s, testName, smallSegments()), createLog(t, s, Name{"other", 0}, smallSegments())
	from := func(id int64, sequence int32) batch.Batch {
		return makeBatch(&batch.Producer{ID: id, BaseSequence: sequence}, 1, "v")
	}
	// Housekeeping counts too, and its count may be a moment old.
	awaitFull := func(want bool) {
		eventually(t, "the count settles", func() bool {
			first.dir.countProducers(false)
			second.dir.countProducers(false)
			return s.fullOfProducers() == want
		})
	}
	commit(t, first, from(1, 0))
	commit(t, second, from(2, 0))
	awaitFull(true)
	if _, err := first.Append(nil, from(3, 0), 0, FromClient); !errors.Is(err, kerr.PolicyViolation) {
		t.Fatalf("a third producer got %v", err)
	}
	if at, err := first.Append(nil, from(1, 0), 0, FromClient); err != nil || !at.Duplicate {
		t.Fatalf("a retry got %+v, %v", at, err)
	}
	commit(t, first, from(1, 1))
	commit(t, first, makeBatch(nil, 1, "not idempotent"))
	_, err := first.Append(nil, batch.Marker{ProducerID: 4}.Batch(1), 0, FromCoordinator)
	check(t, err)

	first.age(math.MaxInt64, true)
	awaitFull(false)
	commit(t, first, from(3, 0))
}

func TestIdleProducersExpireUnlessInATransaction(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
	commit(t, l, sequenced(0, 0))
	commit(t, l, makeBatch(&batch.Producer{ID: 2, Transactional: true}, 1, "v"))
	l.age(math.MaxInt64, true)
	if left := l.Producers(); len(left) != 1 || left[0].ID != 2 {
		t.Errorf("the log remembers %+v", left)
	}
}

func TestTransactionsHoldTheLastStableOffsetAndListAborts(t *testing.T) {
	d := simdisk.New()
	s := simStore(t, d)
	l := createLog(t, s, testName, smallSegments())
	sequences := map[int64]int32{}
	write := func(id int64) {
		commit(t, l, makeBatch(&batch.Producer{ID: id, BaseSequence: sequences[id], Transactional: true}, 1, "v"))
		sequences[id]++
	}
	end := func(id int64, commits bool) {
		commit(t, l, batch.Marker{ProducerID: id, CoordinatorEpoch: 3, Commit: commits}.Batch(1))
	}
	write(1) // 0
	write(2) // 1
	l.Roll()
	end(2, false) // 2
	write(3)      // 3
	if got := l.Offsets().LastStable; got != 0 {
		t.Errorf("with the first transaction open, the last stable offset is %d", got)
	}
	l.Roll()
	end(1, false) // 4
	end(3, true)  // 5
	write(2)      // 6
	if _, err := l.Append(nil, batch.Marker{ProducerID: 2, CoordinatorEpoch: 2}.Batch(1), 0, FromCoordinator); !errors.Is(err, kerr.TransactionCoordinatorFenced) {
		t.Errorf("a deposed coordinator got %v", err)
	}

	first, second := Aborted{1, 0, 4, 3}, Aborted{2, 1, 2, 0}
	verify := func(l *Log) {
		t.Helper()
		if got := l.SetHighWatermark(7); got != 6 {
			t.Errorf("the last stable offset is %d, want 6", got)
		}
		for offset, want := range [][]Aborted{{first}, {first, second}, {first, second}, {first}, {first}, nil} {
			q := Query{Offset: int64(offset), Limit: 6, AtLeastOne: true, Committed: true}
			if span, err := l.ReadBlocking(q, &zerocopy.Reply{}); err != nil || !slices.Equal(span.Aborted, want) {
				t.Errorf("offset %d: got %v, %v, want %v", offset, span.Aborted, err, want)
			}
		}
	}
	verify(l)
	verify(simStore(t, d.PowerCut(5)).Lookup(testName))
	s = reopen(t, s)
	verify(s.Lookup(testName))

	// Kafka rewrites the marker, after which only its own files count.
	check(t, s.Close())
	check(t, disk.Replace(d, "/logs/"+cleanStopFile, []byte(`{"version":0,"brokerEpoch":7}`)))
	l = simStore(t, d).Lookup(testName)
	verify(l)

	check(t, l.Truncate(4))
	if aborts, err := l.Aborted(0, 4); err != nil || !slices.Equal(aborts, []Aborted{second}) || l.Offsets().LastStable != 0 {
		t.Errorf("truncating a marker left %v, %v and %+v", aborts, err, l.Offsets())
	}
}

func TestTruncatingKeepsAllFiveBatches(t *testing.T) {
	for name, tc := range map[string]struct{ batches, flushFrom int32 }{
		"just after a roll":     {7, 6},
		"past every checkpoint": {10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
			for i := range tc.batches {
				if i == 5 {
					l.Roll()
				}
				if commit(t, l, sequenced(0, 2*i)); i >= tc.flushFrom {
					check(t, l.Flush())
				}
			}
			check(t, l.Truncate(12))
			if at, err := l.Append(nil, sequenced(0, 2), 0, FromClient); err != nil || !at.Duplicate {
				t.Errorf("retrying the fifth batch from the end: got %+v, %v", at, err)
			}
		})
	}
}
