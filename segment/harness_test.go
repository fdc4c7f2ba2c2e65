package segment

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"ringlog/protocol/batch"
	"ringlog/ring"
	"ringlog/ring/ringtest"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// testOptions are small, so that journals wrap and tails are evicted.
func testOptions(fsys disk.FS, loops []*ring.Loop, dirs ...string) Options {
	return Options{
		Dirs: dirs, FS: fsys, Loops: loops, Logger: slog.New(slog.DiscardHandler),
		TailBytes: 1 << 20, JournalBytes: 128 << 10, MaxOpenFiles: 4, ProducerExpiryMs: math.MaxInt32,
	}
}

func openStore(t testing.TB, opts Options) *Store {
	t.Helper()
	s, err := Open(opts)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() }) // some tests leave the disk broken
	check(t, s.Claim(1, "cluster"))
	check(t, s.Load())
	return s
}

func simStore(t testing.TB, d *simdisk.Disk) *Store {
	t.Helper()
	return openStore(t, testOptions(d, ringtest.Loops(t, 1), "/logs"))
}

// onBothDisks runs a test on real files and on the simulated disk.
func onBothDisks(t *testing.T, test func(t *testing.T, opts Options)) {
	t.Run("real", func(t *testing.T) { test(t, testOptions(disk.OS, ringtest.Loops(t, 2), t.TempDir())) })
	t.Run("simulated", func(t *testing.T) { test(t, testOptions(simdisk.New(), ringtest.Loops(t, 2), "/logs")) })
}

var testName = Name{"events", 0}

func smallSegments() Config {
	c := DefaultConfig()
	c.SegmentBytes, c.IndexIntervalBytes = 4<<10, 256
	return c
}

func createLog(t testing.TB, s *Store, name Name, config Config) *Log {
	t.Helper()
	logs, errs := s.Create([]Spec{{Name: name, TopicID: [16]byte{1, byte(name.Partition)}, Config: config}})
	check(t, errs[0])
	return logs[0]
}

func reopen(t testing.TB, s *Store) *Store {
	t.Helper()
	check(t, s.Close())
	return openStore(t, s.opts)
}

func makeBatch(producer *batch.Producer, timeMs int64, values ...string) batch.Batch {
	var b batch.Builder
	for _, v := range values {
		b.Add(timeMs, nil, []byte(v))
	}
	return b.Build(batch.None, producer)
}

func awaitDurable(t testing.TB, l *Log) {
	t.Helper()
	eventually(t, "the log is durable", func() bool {
		check(t, l.Err())
		at := l.Offsets()
		return at.Durable == at.End
	})
}

// commit appends a batch and waits until it is durable and below the high watermark.
func commit(t testing.TB, l *Log, b batch.Batch) Appended {
	t.Helper()
	origin := FromClient
	if b.Control() {
		origin = FromCoordinator
	}
	at, err := l.Append(nil, b, max(l.LatestEpoch(), 0), origin)
	check(t, err)
	awaitDurable(t, l)
	l.SetHighWatermark(math.MaxInt64)
	return at
}

func numberedValue(offset int64) string {
	return fmt.Sprintf("%06d%s", offset, strings.Repeat(".", 94))
}

// filledBatchBytes is the size of each batch that fill writes.
const filledBatchBytes = 170

// fill commits n batches of one record, whose value and time follow from its offset.
func fill(t testing.TB, l *Log, n int) {
	t.Helper()
	for range n {
		offset := l.Offsets().End
		_, err := l.Append(nil, makeBatch(nil, 1000+offset, numberedValue(offset)), max(l.LatestEpoch(), 0), FromClient)
		check(t, err)
	}
	awaitDurable(t, l)
	l.SetHighWatermark(math.MaxInt64)
}

func readAll(t testing.TB, l *Log) (batches []batch.Batch) {
	t.Helper()
	for b, err := range l.Batches(l.Offsets().Start, math.MaxInt64) {
		check(t, err)
		batches = append(batches, bytes.Clone(b))
	}
	return batches
}

// wantFilled checks that the log holds just what fill wrote from start up to end.
func wantFilled(t testing.TB, l *Log, start, end int64) {
	t.Helper()
	batches := readAll(t, l)
	if at := l.Offsets(); at.Start != start || at.End != end || len(batches) != int(end-start) {
		t.Fatalf("the log has %d batches from %d to %d, want offsets %d to %d", len(batches), at.Start, at.End, start, end)
	}
	for i, b := range batches {
		if offset := start + int64(i); b.BaseOffset() != offset || !bytes.Contains(b, []byte(numberedValue(offset))) {
			t.Fatalf("batch %d is not the one for offset %d", b.BaseOffset(), offset)
		}
	}
}

// dropTail makes the next reads go to the files.
func dropTail(t testing.TB, l *Log) {
	t.Helper()
	check(t, l.Flush())
	for range readSeenTicks {
		l.age(0, false)
	}
}

func flipBit(t testing.TB, fsys disk.FS, path string, pos int64) {
	t.Helper()
	data, err := disk.ReadFile(fsys, path)
	check(t, err)
	data[pos] ^= 0x10
	check(t, disk.Replace(fsys, path, data))
}

// crashesDuring returns what a kill and a power cut would leave at each step of work, and after it.
func crashesDuring(d *simdisk.Disk, work func()) []*simdisk.Disk {
	var mu sync.Mutex
	var crashes []*simdisk.Disk
	crash := func(simdisk.Op) error {
		mu.Lock()
		defer mu.Unlock()
		crashes = append(crashes, d.Kill(), d.PowerCut(uint64(len(crashes))))
		return nil
	}
	d.Before(crash)
	work()
	d.Before(nil)
	_ = crash(simdisk.Op{})
	mu.Lock()
	defer mu.Unlock()
	return crashes
}
