package segment

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/ring/ringtest"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

func TestAFailedCreateLeavesNoFolder(t *testing.T) {
	d := simdisk.New()
	s := openStore(t, testOptions(d, ringtest.Loops(t, 1), "/a", "/b"))
	d.SetCapacity(0)
	if _, errs := s.Create([]Spec{{Name: testName, Dir: "/a"}}); !errors.Is(errs[0], kerr.KafkaStorageError) {
		t.Fatalf("creating gave %v", errs[0])
	}
	d.SetCapacity(1 << 30)
	_, errs := s.Create([]Spec{{Name: testName, Dir: "/b"}})
	check(t, errs[0])
	reopen(t, s)
}

func TestAMoveIsRefusedIfItsCopyCouldNotBeTraced(t *testing.T) {
	s := openStore(t, testOptions(simdisk.New(), ringtest.Loops(t, 1), "/a", "/b"))
	l := createLog(t, s, Name{strings.Repeat("t", 249), 0}, DefaultConfig())
	if err := s.Move(l, "/b", disk.Unpaced); !errors.Is(err, kerr.InvalidTopicException) {
		t.Errorf("moving gave %v", err)
	}
}

func TestAMoveCarriesATopicIDSetMeanwhile(t *testing.T) {
	s := openStore(t, testOptions(simdisk.New(), ringtest.Loops(t, 1), "/a", "/b"))
	l, id := createLog(t, s, testName, DefaultConfig()), [16]byte{9}
	fill(t, l, 1)
	check(t, l.Flush())
	check(t, s.Move(l, "/b", func(bytes int) error {
		if bytes == 0 {
			return nil
		}
		return l.SetTopicID(id)
	}))
	if got, err := l.readTopicID(); got != id {
		t.Errorf("the file has id %v (%v)", got, err)
	}
}

func TestLatestRecordCopesWithTheLargestTimestamps(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, DefaultConfig())
	commit(t, l, makeBatch(nil, math.MaxInt64-1, "visible"))
	commit(t, l, makeBatch(nil, math.MaxInt64, "not yet"))
	if found, err := l.LatestRecord(1); err != nil || found.Offset != 0 {
		t.Errorf("found %+v, %v", found, err)
	}
}
