package segment

import (
	"errors"
	"strings"
	"testing"

	"ringlog/protocol/batch"
	"ringlog/ring/ringtest"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

func scrub(t *testing.T, l *Log) *Flaw {
	t.Helper()
	flaw, err := l.Scrub(func(int) error { return nil })
	check(t, err)
	return flaw
}

func TestScrubFindsAFlippedBitInAnyByteOfASegment(t *testing.T) {
	d := simdisk.New()
	l := createLog(t, simStore(t, d), testName, smallSegments())
	fill(t, l, 60)
	check(t, l.Flush())
	if flaw := scrub(t, l); flaw != nil {
		t.Fatalf("in a sound log: %v", flaw.Cause)
	}
	batchBytes := int64(len(readAll(t, l)[0]))
	for _, offset := range []int64{24, 30, 47, 50} { // first, within, last, and in the active segment
		base := offset / 24 * 24
		for pos := (offset - base) * batchBytes; pos < (offset-base+1)*batchBytes; pos++ {
			flipBit(t, d, l.path(base, logFile), pos)
			if flaw := scrub(t, l); flaw == nil || flaw.Offset != offset {
				t.Fatalf("byte %d of offset %d: got %+v", pos%batchBytes, offset, flaw)
			}
			flipBit(t, d, l.path(base, logFile), pos)
		}
	}
}

func TestScrubFindsWrongAbortsAndMissingFiles(t *testing.T) {
	// Each field of an abort's entry ends in its lowest byte.
	const producerByte, firstByte, lastByte = 9, 17, 25
	for name, harm := range map[string]func(*Log){
		"an abort's producer":     func(l *Log) { flipBit(t, l.dir.fs, l.path(0, abortIndex), producerByte) },
		"an abort's first offset": func(l *Log) { flipBit(t, l.dir.fs, l.path(0, abortIndex), firstByte) },
		"an abort's last offset":  func(l *Log) { flipBit(t, l.dir.fs, l.path(0, abortIndex), lastByte) },
		"no index of aborts":      func(l *Log) { check(t, l.dir.fs.RemoveAll(l.path(0, abortIndex))) },
		"no segment":              func(l *Log) { check(t, l.dir.fs.RemoveAll(l.path(0, logFile))) },
	} {
		l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
		commit(t, l, makeBatch(&batch.Producer{ID: 1, Transactional: true}, 1, "aborted"))
		commit(t, l, batch.Marker{ProducerID: 1}.Batch(1))
		fill(t, l, 40)
		check(t, l.Flush())
		if flaw := scrub(t, l); flaw != nil {
			t.Fatalf("in a sound log: %v", flaw.Cause)
		}
		if harm(l); scrub(t, l) == nil || scrub(t, l).Offset != 0 {
			t.Errorf("%s: got %+v", name, scrub(t, l))
		}
	}
}

func TestScrubRebuildsASealedSegmentsIndexes(t *testing.T) {
	for _, kind := range []fileKind{offsetIndex, timeIndex} {
		l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
		fill(t, l, 60)
		dropTail(t, l)
		check(t, l.dir.saveState())
		flipBit(t, l.dir.fs, l.path(0, kind), 7)
		for range 2 {
			if flaw := scrub(t, l); flaw != nil {
				t.Fatal(flaw.Cause)
			}
			wantFilled(t, l, 0, 60)
		}
		check(t, l.dir.store.Close())
		store, err := Open(l.dir.store.opts)
		check(t, err)
		auditor, err := store.Auditor()
		check(t, err)
		audit, err := auditor.Audit(testName)
		if check(t, errors.Join(err, store.Close())); len(audit.Faults) > 0 {
			t.Fatalf("%+v", audit.Faults)
		}
	}
}

// Were this a flaw, every replica would set its records aside.
func TestScrubAcceptsALastingFallInTheEpoch(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
	for offset, epoch := range []int32{5, 9, 9, 6, 6, 7} {
		b := makeBatch(nil, 1, "v")
		b.SetBaseOffset(int64(offset))
		b.SetLeaderEpoch(epoch)
		check(t, l.Replicate(nil, b, 9))
	}
	if check(t, l.Flush()); scrub(t, l) != nil {
		t.Fatal(scrub(t, l).Cause)
	}
}

func TestScrubReadsRealFilesWhateverTheirSize(t *testing.T) {
	onBothDisks(t, func(t *testing.T, opts Options) {
		l := createLog(t, openStore(t, opts), testName, DefaultConfig())
		for _, bytes := range []int{1, disk.BlockBytes, scanBufferBytes / 2, scanBufferBytes / 2} {
			commit(t, l, makeBatch(nil, 1, strings.Repeat("v", bytes)))
			if check(t, l.Flush()); scrub(t, l) != nil {
				t.Fatalf("in a sound log: %v", scrub(t, l).Cause)
			}
		}
		flipBit(t, opts.FS, l.path(0, logFile), scanBufferBytes)
		if flaw := scrub(t, l); flaw == nil || flaw.Offset != 3 {
			t.Fatalf("got %+v", flaw)
		}
	})
}

func TestScrubBlamesNothingOnATruncation(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
	fill(t, l, 60)
	check(t, l.Flush())
	if flaw, err := l.Scrub(func(int) error { return l.Truncate(10) }); flaw != nil || err != nil {
		t.Fatalf("got %+v, %v", flaw, err)
	}
}

func TestScrubBlamesNothingOnAMove(t *testing.T) {
	s := openStore(t, testOptions(simdisk.New(), ringtest.Loops(t, 1), "/a", "/b"))
	l := createLog(t, s, testName, smallSegments())
	fill(t, l, 60)
	check(t, l.Flush())
	if flaw, err := l.Scrub(func(int) error { return s.Move(l, "/b", disk.Unpaced) }); flaw != nil || err != nil {
		t.Fatalf("got %+v, %v", flaw, err)
	}
}

func TestScrubGoesOnWhenRetentionOvertakesIt(t *testing.T) {
	for _, flawed := range []bool{true, false} {
		l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
		fill(t, l, 12*24)
		check(t, l.dir.checkpoint(true))
		if flawed {
			flipBit(t, l.dir.fs, l.path(11*24, logFile), 80)
		}
		// Each segment goes just before it is opened, and the log grows as fast.
		var opened int64
		flaw, err := l.Scrub(func(bytes int) error {
			if bytes != scrubFileBytes {
				return nil
			}
			if opened++; opened > 12 {
				return errors.New("the scrub chases the end of the log")
			} else if opened == 12 && flawed {
				return nil
			}
			fill(t, l, 24)
			check(t, l.dir.checkpoint(true))
			check(t, l.DeleteBefore(opened*24))
			eventually(t, "the segment is gone", func() bool {
				_, err := l.dir.fs.Stat(l.path((opened-1)*24, logFile))
				return l.Expire(0) == nil && isMissing(err)
			})
			return nil
		})
		if err != nil || (flaw != nil) != flawed || flawed && flaw.Offset != 11*24 {
			t.Errorf("flawed=%t: got %+v, %v", flawed, flaw, err)
		}
	}
}

func TestScrubGivesUpOnALogThatNeverHoldsStill(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
	fill(t, l, 60)
	check(t, l.Flush())
	flipBit(t, l.dir.fs, l.path(24, logFile), 80)
	if flaw, err := l.Scrub(func(int) error { return l.SetTopicID([16]byte{9}) }); flaw != nil || !errors.Is(err, ErrInterrupted) {
		t.Fatalf("got %+v, %v", flaw, err)
	}
}

func TestScrubFindsASealedSegmentThatEndsEarly(t *testing.T) {
	for _, batches := range []int64{0, 10, 23} {
		l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
		fill(t, l, 60)
		check(t, l.dir.checkpoint(true))
		check(t, l.truncateFile(l.path(24, logFile), batches*filledBatchBytes))
		if flaw := scrub(t, l); flaw == nil || flaw.Offset != 24+batches {
			t.Errorf("with %d batches left: got %+v", batches, flaw)
		}
	}
}

func TestScrubAllowsAnIndexEntryForAnyOffsetOfItsBatch(t *testing.T) {
	d := simdisk.New()
	l := createLog(t, simStore(t, d), testName, smallSegments())
	commit(t, l, makeBatch(nil, 1, strings.Repeat("v", 300)))
	commit(t, l, makeBatch(nil, 1, "one", "two", "three"))
	check(t, l.Flush())
	index, err := disk.ReadFile(d, l.path(0, offsetIndex))
	check(t, err)
	for offset, sound := range []bool{false, true, true, true, false} {
		be.PutUint32(index, uint32(offset))
		check(t, disk.Replace(d, l.path(0, offsetIndex), index))
		if flaw := scrub(t, l); (flaw == nil) != sound {
			t.Errorf("with an entry for offset %d: got %+v", offset, flaw)
		}
	}
}

func TestACrashWhileAFlawIsSetAsideNeitherHidesNorDeletesRecords(t *testing.T) {
	d := simdisk.New()
	s := simStore(t, d)
	l := createLog(t, s, testName, smallSegments())
	fill(t, l, 60)
	check(t, s.dirs[0].checkpoint(true))
	flipBit(t, d, l.path(24, logFile), 6*filledBatchBytes+80)

	crashes := crashesDuring(d, func() {
		check(t, l.Quarantine(30, "a flipped bit"))
		check(t, s.Close())
	})
	for i, crashed := range crashes {
		s := openStore(t, testOptions(crashed, s.opts.Loops, "/logs"))
		if l := s.Lookup(testName); l.Offsets().End < 60 && l.Damage() == "" {
			t.Fatalf("crash %d: the log ends at %d, and passes for sound", i, l.Offsets().End)
		}
		check(t, s.Close())
		names, _, err := crashed.List(l.folder)
		check(t, err)
		var keptBytes int64
		for _, name := range names {
			if strings.HasSuffix(name, suffixes[logFile]) || strings.HasSuffix(name, SetAsideSuffix) {
				info, err := crashed.Stat(l.folder + "/" + name)
				check(t, err)
				keptBytes += info.Size()
			}
		}
		if keptBytes < 60*filledBatchBytes {
			t.Fatalf("crash %d: only %d bytes are left, in %v", i, keptBytes, names)
		}
	}
}

func TestSeveralRemovedSegmentsCostOnlyTheirLog(t *testing.T) {
	l := createLog(t, simStore(t, simdisk.New()), testName, smallSegments())
	fill(t, l, 100)
	check(t, l.dir.checkpoint(true))
	check(t, errors.Join(l.removeFiles(24), l.removeFiles(48)))
	check(t, l.Quarantine(scrub(t, l).Offset, "removed"))
	wantFilled(t, l, 0, 24)
}

func TestARemovedSegmentIsNoticedAtStartUp(t *testing.T) {
	for _, base := range []int64{0, 24, 48} {
		for _, crash := range []bool{false, true} {
			d := simdisk.New()
			s := simStore(t, d)
			l := createLog(t, s, testName, smallSegments())
			fill(t, l, 60)
			check(t, s.dirs[0].checkpoint(true))
			if fill(t, l, 30); crash {
				d = d.Kill()
			} else {
				check(t, s.Close())
			}
			for kind := range snapshotFile + 1 {
				check(t, d.RemoveAll(l.path(base, kind)))
			}

			s = simStore(t, d)
			for range 2 {
				l = s.Lookup(testName)
				if wantFilled(t, l, 0, base); !strings.Contains(l.Damage(), "has been removed") {
					t.Fatalf("without segment %d, after a crash %t: the damage is %q", base, crash, l.Damage())
				}
				s = reopen(t, s)
			}
			if _, err := disk.ReadFile(d, l.path(72, logFile)); !isMissing(err) {
				t.Fatalf("a later segment was not set aside: %v", err)
			}
		}
	}
}
