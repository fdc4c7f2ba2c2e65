package journal

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"ringlog/segment/disk"
)

// ErrDamaged means that a commit which had become stable can no longer be read.
var ErrDamaged = errors.New("the journal is damaged")

// Apply takes an entry, whose bytes last only during the call. If stable is set,
// the entry's commit is known to have reached the disk whole.
type Apply func(e *Entry, stable bool) error

// Replay passes apply the entries of every intact commit from sequence onward,
// in no particular order.
//
// A synced commit starts only once the one before it is stable. So only the last
// can be torn, and a gap before that is reported as ErrDamaged, after applying
// all the rest.
//
// The last may instead have been acknowledged, and have had a bit flip since. It is
// applied if one bit mends it, but not as stable: a torn commit of n bits passes that
// test n times in 2^32, and the checksums of its batches must have the last word.
func Replay(opts Options, sequence uint64, apply Apply) error {
	names, _, err := opts.FS.List(opts.Dir)
	if err != nil {
		return err
	}
	var found, last uint64
	var buf []byte
	mended := map[uint64][]byte{}
	for _, name := range names {
		if !strings.HasPrefix(name, opts.prefix()) {
			continue
		}
		if buf, err = readFile(&opts, filepath.Join(opts.Dir, name), buf); err != nil {
			return err
		}
		if opts.Synced {
			mendAll(buf, opts.Generation, mended)
		}
		for data := buf; len(data) > 0; {
			commit, seq := parseCommit(data, opts.Generation)
			if commit == nil {
				// Padding, recycled bytes or damage: intact commits may follow.
				skip := bytes.Index(data[1:], []byte(magic))
				if skip < 0 {
					break
				}
				data = data[1+skip:]
				continue
			}
			data = data[len(commit):]
			if seq < sequence {
				continue
			}
			found, last = found+1, max(last, seq)
			if err := applyAll(commit, opts.Synced, apply); err != nil {
				return err
			}
		}
	}
	if opts.Synced && found > 0 && found != last-sequence+1 {
		return fmt.Errorf("%w: %s holds %d of commits %d to %d", ErrDamaged, opts.Dir, found, sequence, last)
	}
	if newest := mended[sequence+found]; newest != nil && wellFormed(newest) {
		return applyAll(newest, false, apply)
	}
	return nil
}

// FreeRoom gives back the blocks that the journals in dir have held for their replay.
func FreeRoom(fsys disk.FS, dir string) error {
	names, _, err := fsys.List(dir)
	for _, name := range names {
		if strings.HasPrefix(name, roomPrefix) {
			err = errors.Join(err, fsys.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}

func readFile(opts *Options, path string, buf []byte) ([]byte, error) {
	if opts.Synced {
		// A commit that recovery has seen must still be there if recovery is cut short.
		if err := disk.SyncFile(opts.FS, path); err != nil {
			return nil, err
		}
	}
	return disk.ReadFileInto(opts.FS, path, buf)
}

func wellFormed(commit []byte) bool {
	return applyAll(commit, false, func(*Entry, bool) error { return nil }) == nil
}

func applyAll(commit []byte, stable bool, apply Apply) error {
	for entries := commit[commitHeaderBytes:]; len(entries) > 0; {
		e, rest, ok := cutEntry(entries)
		if !ok {
			return fmt.Errorf("%w: an entry overruns its commit", ErrDamaged)
		}
		if err := apply(&e, stable); err != nil {
			return err
		}
		entries = rest
	}
	return nil
}
