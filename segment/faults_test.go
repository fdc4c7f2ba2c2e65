package segment

import (
	"bytes"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/ring"
	"ringlog/ring/ringtest"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

// warmJournal waits until the log's appends go to the journal.
func warmJournal(t *testing.T, l *Log) {
	t.Helper()
	eventually(t, "the journal is ready", func() bool {
		fill(t, l, 1)
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.written < l.secured
	})
}

// failOnce fails the next operation of a kind under a path, as a disk does whose
// kernel then forgets the error.
func failOnce(d *simdisk.Disk, kind, under string) {
	var failed atomic.Bool
	d.Before(func(op simdisk.Op) error {
		if op.Kind == kind && strings.HasPrefix(op.Path, under) && !failed.Swap(true) {
			return syscall.EIO
		}
		return nil
	})
}

func TestAFailedSyncIsNeverAcknowledgedAndTakesOnlyItsDirectory(t *testing.T) {
	for name, size := range map[string]int{"journal": 10, "segment": bulkBytes} {
		t.Run(name, func(t *testing.T) {
			d := simdisk.New()
			s := openStore(t, testOptions(d, ringtest.Loops(t, 1), "/a", "/b"))
			l, other := createLog(t, s, testName, DefaultConfig()), createLog(t, s, Name{"events", 1}, DefaultConfig())
			failed, observed := make(chan string, 1), make(chan struct{}, 8)
			s.OnFailure(func(dir string) { failed <- dir })
			warmJournal(t, l)
			before := l.Offsets().Durable
			l.Observe(func(*ring.Loop) { observed <- struct{}{} })

			failOnce(d, "sync", map[string]string{"journal": "/a/" + journalFolder + "/synced-0", "segment": l.folder}[name])
			_, err := l.Append(nil, makeBatch(nil, 1, strings.Repeat("v", size)), 0, FromClient)
			check(t, err)
			<-observed
			if dir := <-failed; dir != "/a" || !errors.Is(l.Err(), ErrOffline) {
				t.Fatalf("%s failed, and the log says %v", dir, l.Err())
			}
			fill(t, other, 3)
			if err := s.Close(); !errors.Is(err, ErrOffline) || l.Offsets().Durable != before {
				t.Errorf("closing gave %v, and durable went from %d to %d", err, before, l.Offsets().Durable)
			}
			for dir, want := range map[string]bool{"/a": false, "/b": true} {
				if _, err := d.Stat(dir + "/" + cleanStopFile); (err == nil) != want {
					t.Errorf("looking for the clean marker in %s: %v", dir, err)
				}
			}
		})
	}
}

func TestAnyFailureWhileStoppingForbidsTheCleanMarker(t *testing.T) {
	for n := int64(1); ; n++ {
		d := simdisk.New()
		s := simStore(t, d)
		fill(t, createLog(t, s, testName, DefaultConfig()), 40)
		var ops atomic.Int64
		var marking atomic.Bool
		d.Before(func(op simdisk.Op) error {
			if strings.Contains(op.Path, cleanStopFile) {
				marking.Store(true)
			}
			if !marking.Load() && !strings.Contains(op.Path, journalFolder) && ops.Add(1) == n {
				return syscall.EIO
			}
			return nil
		})
		err := s.Close()
		d.Before(nil)
		if ops.Load() < n {
			return
		}
		if _, statErr := d.Stat("/logs/" + cleanStopFile); err == nil || statErr == nil {
			t.Fatalf("with step %d failing, closing gave %v and the marker %v", n, err, statErr)
		}
		wantFilled(t, simStore(t, d.PowerCut(uint64(n))).Lookup(testName), 0, 40)
	}
}

func TestAFullDiskRefusesAppendsServesReadsAndRecovers(t *testing.T) {
	d := simdisk.New()
	l := createLog(t, simStore(t, d), testName, smallSegments())
	warmJournal(t, l)
	// Somebody else takes the space: acknowledged records cannot leave the journal.
	d.SetCapacity(0)
	if err := l.Flush(); !errors.Is(err, ErrDiskFull) {
		t.Fatalf("flushing gave %v", err)
	}
	end := l.Offsets().End
	if _, err := l.Append(nil, makeBatch(nil, 1, "v"), 0, FromClient); !errors.Is(err, ErrDiskFull) {
		t.Fatalf("appending gave %v", err)
	}
	wantFilled(t, l, 0, end)

	d.SetCapacity(1 << 30)
	eventually(t, "appends are taken again", func() bool { return l.dir.admit(1) })
	fill(t, l, 5)
	wantFilled(t, simStore(t, d.PowerCut(1)).Lookup(testName), 0, end+5)
}

func TestReservedSpaceIsKeptFree(t *testing.T) {
	d := simdisk.New()
	d.SetCapacity(2 << 20)
	opts := testOptions(d, ringtest.Loops(t, 1), "/logs")
	opts.ReservedBytes = 1 << 20
	s := openStore(t, opts)
	l := createLog(t, s, testName, DefaultConfig())
	var err error
	for err == nil {
		_, err = l.Append(nil, makeBatch(nil, 1, strings.Repeat("v", 100<<10)), 0, FromClient)
	}
	check(t, l.Flush())
	if free := s.Dirs()[0].FreeBytes; !errors.Is(err, ErrDiskFull) || free < 800<<10 {
		t.Errorf("appending stopped with %v and %d bytes free", err, free)
	}
}

func TestDamageIsKeptAndReportedNotTruncated(t *testing.T) {
	flip := func(offset, pos int64) func(*testing.T, *simdisk.Disk) {
		return func(t *testing.T, d *simdisk.Disk) {
			flipBit(t, d, "/logs/events-0/"+fileName(0, logFile), offset*filledBatchBytes+pos)
		}
	}
	for name, tc := range map[string]struct {
		harm func(t *testing.T, d *simdisk.Disk)
		end  int64
	}{
		"a flipped bit":                     {flip(100, 80), 100},
		"an offset that goes back":          {flip(16, 7), 16},
		"an offset that leaps":              {flip(100, 7), 100},
		"an offset that leaps past the end": {flip(100, 6), 100},
		"an epoch that leaps":               {flip(100, 15), 100},
		"a last offset that leaps":          {flip(999, 5), 999},

		"a lost segment": {func(t *testing.T, d *simdisk.Disk) { check(t, d.RemoveAll("/logs/events-0/"+fileName(0, logFile))) }, 0},
		"a lost folder":  {func(t *testing.T, d *simdisk.Disk) { check(t, d.RemoveAll("/logs/events-0")) }, 0},
		"a bad state":    {func(t *testing.T, d *simdisk.Disk) { flipBit(t, d, "/logs/"+stateFile, 30) }, -1},
		"a bad journal":  {func(t *testing.T, d *simdisk.Disk) { flipBit(t, d, "/logs/"+journalFolder+"/synced-0", 30) }, -1},
	} {
		t.Run(name, func(t *testing.T) {
			d := simdisk.New()
			opts := testOptions(d, ringtest.Loops(t, 1), "/logs")
			opts.CachedBytesPerSecond = Unlimited
			s := openStore(t, opts)
			warmJournal(t, createLog(t, s, Name{"warm", 0}, DefaultConfig()))
			l := createLog(t, s, testName, DefaultConfig())
			// One large append goes to the segment alone, and the journal only vouches for it.
			l.dir.home.Call(func() {
				for offset := range int64(1000) {
					_, _ = l.Append(l.dir.home, makeBatch(nil, 1000+offset, numberedValue(offset)), 0, FromClient)
				}
			})
			awaitDurable(t, l)
			fill(t, l, 1)
			crashed := d.Kill()
			tc.harm(t, crashed)

			s = reopen(t, simStore(t, crashed))
			if l = s.Lookup(testName); l.Damage() == "" {
				t.Fatalf("no damage is reported, and the log has %+v", l.Offsets())
			}
			if tc.end >= 0 {
				wantFilled(t, l, 0, tc.end)
			}
			if tc.end > 0 {
				files, _, _ := crashed.List(l.folder)
				kept := files[slices.IndexFunc(files, func(f string) bool { return strings.HasSuffix(f, SetAsideSuffix) })]
				if info, err := crashed.Stat(l.folder + "/" + kept); err != nil || info.Size() != (1001-tc.end)*filledBatchBytes {
					t.Errorf("%s does not hold the rest: %v", kept, err)
				}
			}
			check(t, l.MarkRepaired())
			if damage := reopen(t, s).Lookup(testName).Damage(); damage != "" {
				t.Errorf("after repair: %s", damage)
			}
		})
	}
}

func TestABitThatFlipsInTheNewestCommitLosesNothing(t *testing.T) {
	d := simdisk.New()
	s := simStore(t, d)
	l := createLog(t, s, testName, DefaultConfig())
	s.stopChores() // the record must be in the journal alone
	s.chores.Wait()
	warmJournal(t, l)
	fill(t, l, 1)
	end := l.Offsets().End
	// harmed cuts the power, and changes the newest commit from the record's value onward.
	harmed := func(harm func(file []byte, pos int)) *Log {
		crashed := d.PowerCut(1)
		names, _, err := crashed.List("/logs/" + journalFolder)
		check(t, err)
		for _, name := range names {
			path := "/logs/" + journalFolder + "/" + name
			file, err := disk.ReadFile(crashed, path)
			check(t, err)
			if pos := bytes.Index(file, []byte(numberedValue(end-1))); pos >= 0 {
				harm(file, pos)
				check(t, disk.Replace(crashed, path, file))
			}
		}
		recovered := simStore(t, crashed).Lookup(testName)
		if damage := recovered.Damage(); damage != "" {
			t.Fatal(damage)
		}
		return recovered
	}
	wantFilled(t, harmed(func(file []byte, pos int) { file[pos] ^= 4 }), 0, end)

	// A torn commit whose checksum happens to be one bit off is still only a torn tail.
	wantFilled(t, harmed(func(file []byte, pos int) {
		clear(file[pos:][:50])
		commit := file[pos&^(disk.BlockBytes-1):]
		be.PutUint32(commit[4:], crc32.Checksum(commit[8:be.Uint32(commit[8:])], castagnoli))
		file[pos] ^= 4
	}), 0, end-1)
}

func TestTurningSyncOnCoversEarlierRecords(t *testing.T) {
	d := simdisk.New()
	config := smallSegments()
	config.Sync = false
	l := createLog(t, simStore(t, d), testName, config)
	fill(t, l, 10)
	config.Sync = true
	check(t, l.Configure(config))
	fill(t, l, 1)
	for seed := range uint64(8) {
		wantFilled(t, simStore(t, d.PowerCut(seed)).Lookup(testName), 0, 11)
	}
}

func TestFlushSettingsBoundWhatAPowerCutTakes(t *testing.T) {
	d := simdisk.New()
	config := DefaultConfig()
	config.Sync, config.FlushMessages = false, 5
	l := createLog(t, simStore(t, d), testName, config)
	survivors := func() (fewest int64) {
		fewest = l.Offsets().End
		for seed := range uint64(8) {
			fewest = min(fewest, simStore(t, d.PowerCut(seed)).Lookup(testName).Offsets().End)
		}
		return fewest
	}
	for range 12 {
		fill(t, l, 1)
	}
	if got := survivors(); got < 10 {
		t.Errorf("flush.messages=5 kept %d of 12 records", got)
	}
	config.FlushMs = 1
	check(t, l.Configure(config))
	eventually(t, "flush.ms has synced the rest", func() bool { return !l.dueForFlush(true, 0) })
	if got := survivors(); got != 12 {
		t.Errorf("flush.ms kept %d of 12 records", got)
	}
}

func TestDirectoriesBelongToOneBroker(t *testing.T) {
	onBothDisks(t, func(t *testing.T, opts Options) {
		s := openStore(t, opts)
		if _, err := Open(opts); !errors.Is(err, disk.ErrLocked) {
			t.Errorf("a second broker got %v", err)
		}
		id := s.Dirs()[0].ID
		s = reopen(t, s)
		if s.Claim(2, "cluster") == nil || s.Claim(1, "another") == nil || s.Dirs()[0].ID != id {
			t.Error("the directory changed hands")
		}
		for _, topic := range []string{"../up", "a/b", "", strings.Repeat("t", 254), "t-0." + strings.Repeat("0", 32) + "-delete\n"} {
			if _, errs := s.Create([]Spec{{Name: Name{topic, 0}}}); !errors.Is(errs[0], kerr.InvalidTopicException) {
				t.Errorf("topic %q got %v", topic, errs[0])
			}
		}
	})
}

func TestACleanStopDoesNotHideAnEarlierCrash(t *testing.T) {
	d := simdisk.New()
	fill(t, createLog(t, simStore(t, d), testName, DefaultConfig()), 1)
	s := reopen(t, simStore(t, d.PowerCut(1)))
	if !s.Lookup(testName).Recovered() {
		t.Fatal("the crash is forgotten")
	}
	s.Lookup(testName).MarkComplete()
	if reopen(t, s).Lookup(testName).Recovered() {
		t.Error("the log is still in doubt")
	}
}

// lyingCache serves a file's pages from memory, though they never reached the disk.
type lyingCache struct {
	disk.FS
	path  string
	pages *[]byte
}

type lyingFile struct {
	disk.File
	pages *[]byte
}

func (c lyingCache) Open(path string, mode disk.Mode) (disk.File, error) {
	f, err := c.FS.Open(path, mode)
	if err == nil && path == c.path {
		f = lyingFile{f, c.pages}
	}
	return f, err
}

func (f lyingFile) ReadAt(p []byte, pos int64) (int, error) {
	if *f.pages == nil {
		return f.File.ReadAt(p, pos)
	}
	return bytes.NewReader(*f.pages).ReadAt(p, pos)
}

func (f lyingFile) DropCache(int64) error {
	*f.pages = nil
	return nil
}

func TestRecoveryReadsTheDiskAndNotPagesThatAFailedSyncLeftBehind(t *testing.T) {
	d := simdisk.New()
	s := simStore(t, d)
	l := createLog(t, s, testName, DefaultConfig())
	fill(t, l, 10)
	check(t, s.dirs[0].checkpoint(true))
	d = d.Kill()

	path, unwritten := l.path(0, logFile), makeBatch(nil, 1010, numberedValue(10))
	unwritten.SetBaseOffset(10)
	unwritten.SetLeaderEpoch(0)
	stored, err := disk.ReadFile(d, path)
	check(t, err)
	pages := append(bytes.Clone(stored), unwritten...)
	check(t, disk.Replace(d, path, append(stored, make([]byte, len(unwritten))...)))
	wantFilled(t, openStore(t, testOptions(lyingCache{d, path, &pages}, s.opts.Loops, "/logs")).Lookup(testName), 0, 10)
}
