package journal

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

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

// write commits one entry, waiting for a file to be made if need be.
func write(t *testing.T, loop *ring.Loop, j *Journal, offset int64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !j.Room(1, 3000); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the journal has no room")
		}
	}
	j.Add(&Entry{Log: 9, NextOffset: offset, Bytes: bytes.Repeat([]byte{byte(offset)}, 3000)})
	done := make(chan error, 1)
	loop.Post(func() { j.Commit(loop, func(_ int, err error) { done <- err }) })
	check(t, <-done)
}

func replayed(opts Options, from uint64) (offsets []int64, err error) {
	err = Replay(opts, from, func(e *Entry, _ bool) error {
		if !bytes.Equal(e.Bytes, bytes.Repeat([]byte{byte(e.NextOffset)}, 3000)) {
			return errors.New("an entry changed")
		}
		offsets = append(offsets, e.NextOffset)
		return nil
	})
	slices.Sort(offsets)
	return offsets, err
}

func TestRecycledBytesNeverPassForNewOnes(t *testing.T) {
	ringtest.Each(t, func(t *testing.T, loop *ring.Loop) {
		for _, synced := range []bool{true, false} {
			opts := Options{FS: disk.OS, Dir: t.TempDir(), Synced: synced, Generation: 1, MaxBytes: 128 << 10}
			j := New(opts)
			var from uint64
			for offset := range int64(103) {
				if offset%10 == 0 {
					from = j.Seal()
					j.Recycle(from)
				}
				write(t, loop, j, offset)
			}
			check(t, j.Close())
			if got, err := replayed(opts, from); err != nil || !slices.Equal(got, []int64{100, 101, 102}) {
				t.Errorf("synced=%t: replayed %v, %v", synced, got, err)
			}
			opts.Generation++
			if got, err := replayed(opts, 1); err != nil || len(got) > 0 {
				t.Errorf("synced=%t: the next run replayed %v, %v", synced, got, err)
			}
		}
	})
}

func TestOnlyTheLastCommitMayBeTorn(t *testing.T) {
	for commit, want := range []error{ErrDamaged, ErrDamaged, nil} {
		opts := Options{FS: simdisk.New(), Dir: "/", Synced: true, MaxBytes: 128 << 10}
		j, loop := New(opts), ringtest.Loop(t)
		for offset := range int64(3) {
			write(t, loop, j, offset)
		}
		check(t, j.Close())
		data, err := disk.ReadFile(opts.FS, "/synced-0")
		check(t, err)
		copy(data[commit*disk.BlockBytes+512:], bytes.Repeat([]byte("old "), 128))
		check(t, disk.WriteFile(opts.FS, "/synced-0", data))
		if got, err := replayed(opts, 1); !errors.Is(err, want) || len(got) != 2 {
			t.Errorf("with commit %d changed: replayed %v, %v", commit, got, err)
		}
	}
}

func TestAnyOneBitOfTheNewestCommitIsMended(t *testing.T) {
	const generation = 0x0123456789abcdef
	entry := (&Entry{Log: 9, NextOffset: 1, Bytes: []byte("records")}).appendTo(nil)
	commit := append(make([]byte, commitHeaderBytes), entry...)
	for _, newest := range []int{1, 2} {
		file := make([]byte, 2*disk.BlockBytes)
		for i := range newest {
			sealCommit(commit, generation, uint64(i+1))
			copy(file[i*disk.BlockBytes:], commit)
		}
		for bit := range 8 * len(commit) {
			opts := Options{FS: simdisk.New(), Dir: "/", Synced: true, Generation: generation}
			flipped := slices.Clone(file)
			flipped[(newest-1)*disk.BlockBytes+bit/8] ^= 1 << (bit % 8)
			check(t, disk.WriteFile(opts.FS, "/synced-0", flipped))
			var got []byte
			var stables int
			check(t, Replay(opts, 1, func(e *Entry, stable bool) error {
				if got = e.appendTo(got); stable {
					stables++
				}
				return nil
			}))
			if !bytes.Equal(got, bytes.Repeat(entry, newest)) || stables != newest-1 {
				t.Fatalf("bit %d of commit %d: replayed %x, of which %d entries as stable", bit, newest, got, stables)
			}
		}
	}
}

func FuzzReplay(f *testing.F) {
	f.Add((&Entry{Bytes: []byte("records")}).appendTo(nil), []byte(magic))
	f.Fuzz(func(t *testing.T, entries, junk []byte) {
		commit := append(make([]byte, commitHeaderBytes), entries...)
		sealCommit(commit, 1, 1)
		opts := Options{FS: simdisk.New(), Dir: "/", Generation: 1}
		check(t, disk.WriteFile(opts.FS, "/cached-0", slices.Concat(junk, commit)))
		var got []byte
		err := Replay(opts, 1, func(e *Entry, _ bool) error {
			got = e.appendTo(got)
			return nil
		})
		if err == nil && !bytes.HasSuffix(got, entries) {
			t.Fatal("an intact commit was passed over")
		}
	})
}
