package segment

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"ringlog/ring"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

// directCounter counts the bytes that are written past the page cache.
type directCounter struct {
	disk.FS
	bytes atomic.Int64
}

type countedFile struct {
	disk.File
	bytes *atomic.Int64
}

func (c *directCounter) Open(path string, mode disk.Mode) (disk.File, error) {
	f, err := c.FS.Open(path, mode)
	if err == nil && mode == disk.Direct {
		f = countedFile{f, &c.bytes}
	}
	return f, err
}

func (f countedFile) StartWrite(on *ring.Loop, bufs [][]byte, pos int64, done ring.Done) {
	for _, b := range bufs {
		f.bytes.Add(int64(len(b)))
	}
	f.File.StartWrite(on, bufs, pos, done)
}

func TestWriteRateIsExceededOnlyPastItsLimitAndNotForLong(t *testing.T) {
	rate := writeRate{perTick: 10}
	for i, step := range []struct {
		bytes    int64
		exceeded bool
	}{{9, false}, {9, false}, {1000, true}, {0, true}, {0, true}, {0, false}} {
		if rate.count(step.bytes); rate.exceeded() != step.exceeded {
			t.Errorf("tick %d: exceeded is %v", i, !step.exceeded)
		}
		rate.tick()
	}
	unlimited := writeRate{perTick: Unlimited}
	if unlimited.count(math.MaxInt32); unlimited.exceeded() {
		t.Error("no limit was exceeded")
	}
}

func TestAlignKeepsEveryByteAndCopiesOnlySeams(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var bufs [][]byte
		var want []byte
		mayCopy := 0
		for left := (1 + random.IntN(200)) * disk.BlockBytes; left > 0; {
			n := min(left, 1+random.IntN(1<<random.IntN(19)))
			b := newChunk(n, int64(len(want))).buf[:n]
			if mayCopy += n; n >= minAlignedBytes {
				mayCopy += 2*disk.BlockBytes - n
			}
			_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(len(bufs))}).Read(b)
			bufs, want, left = append(bufs, b), append(want, b...), left-n
		}
		aligned, seams := align(nil, bufs)
		for _, b := range aligned {
			if len(b) > 0 && (!disk.IsAligned(b) || len(b)%disk.BlockBytes != 0) {
				t.Fatalf("seed %d: a buffer of %d bytes is not aligned", seed, len(b))
			}
		}
		if !bytes.Equal(bytes.Join(aligned, nil), want) {
			t.Fatalf("seed %d: the bytes changed", seed)
		}
		if _, most := sizeClass(max(mayCopy, minAlignedBytes)); len(seams.memory) > most {
			t.Fatalf("seed %d: %d bytes for seams, want at most %d", seed, len(seams.memory), most)
		}
	}
}

func TestLargeWritesBypassTheCacheUntilTheFilesAreRead(t *testing.T) {
	onBothDisks(t, func(t *testing.T, opts Options) {
		counter := &directCounter{FS: opts.FS}
		opts.FS = counter
		l := createLog(t, openStore(t, opts), testName, DefaultConfig())
		var values []string
		write := func(sizes ...int) (directBytes int64) {
			before := counter.bytes.Load()
			for _, size := range sizes {
				values = append(values, fmt.Sprint(len(values), strings.Repeat("v", size)))
				commit(t, l, makeBatch(nil, 1, values[len(values)-1]))
			}
			check(t, l.Flush())
			return counter.bytes.Load() - before
		}
		// The second round starts inside a block.
		for _, sizes := range [][]int{{200_000}, {300_000, 10, 5_000_000}} {
			if direct := write(sizes...); direct < int64(sizes[len(sizes)-1])-2*blockBytes {
				t.Errorf("of batches of %v bytes, %d were written directly", sizes, direct)
			}
		}
		readAll(t, l)
		if direct := write(300_000); direct > 0 {
			t.Errorf("%d bytes were written directly, although the files have a reader", direct)
		}
		batches := readAll(t, l)
		for i, value := range values {
			if len(batches) != len(values) || !strings.Contains(string(batches[i]), value) {
				t.Fatalf("batch %d of %d is not the one written", i, len(batches))
			}
		}
	})
}

func TestABatchThatIsHalfWrittenOutlastsAFullDiskAndAChangeOfDurability(t *testing.T) {
	d := simdisk.New()
	config := DefaultConfig()
	config.Sync = false
	l := createLog(t, simStore(t, d), testName, config)
	commit(t, l, makeBatch(nil, 1, "first"))
	check(t, l.Flush())
	// Of the next batch's writes, only the one that fills the first block finds room.
	var writes atomic.Int32
	d.Before(func(op simdisk.Op) error {
		if op.Kind == "write" && op.Path == l.path(0, logFile) && writes.Add(1) > 1 {
			return syscall.ENOSPC
		}
		return nil
	})
	value := strings.Repeat("v", 2*bulkBytes)
	_, err := l.Append(nil, makeBatch(nil, 1, value), 0, FromClient)
	check(t, err)
	if err := l.Flush(); !errors.Is(err, ErrDiskFull) || l.Offsets().Durable != 1 {
		t.Fatalf("flushing gave %v, and the log has %+v", err, l.Offsets())
	}
	if half := simStore(t, d.Kill()).Lookup(testName); half.Offsets().End != 1 || half.Damage() != "" {
		t.Fatalf("half a batch left %+v and the damage %q", half.Offsets(), half.Damage())
	}

	d.Before(nil)
	awaitDurable(t, l)
	config.Sync = true
	check(t, l.Configure(config))
	if got := readAll(t, simStore(t, d.PowerCut(1)).Lookup(testName)); len(got) != 2 || !strings.Contains(string(got[1]), value) {
		t.Fatalf("%d batches survived, and not the two written", len(got))
	}
}
