package segment

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// roster lists, by base offset, the segments in which a log has checkpointed
// records. The state file keeps it, so that start-up can tell a removed file from
// a gap that compaction or retention left. Whoever removes a segment first saves
// a roster without it or, on a full disk, leaves a start note.
//
// Each base is a uvarint of its distance from the one before.
type roster string

// roster is called under l.mu.
func (l *Log) roster() roster {
	var encoded []byte
	var last int64
	for _, s := range l.segments[segmentFor(l.segments, l.start):] {
		if max(s.base, l.start) < l.saved.offset && !s.merging {
			encoded, last = binary.AppendUvarint(encoded, uint64(s.base-last)), s.base
		}
	}
	return roster(encoded)
}

// firstMissing returns the first base on the roster, at or above from, that none of segments has.
func (r roster) firstMissing(segments []*segment, from int64) (base int64, missing bool) {
	for rest := []byte(r); len(rest) > 0; {
		distance, n := binary.Uvarint(rest)
		if n <= 0 {
			break
		}
		base, rest = base+int64(distance), rest[n:]
		if _, found := slices.BinarySearchFunc(segments, base, compareBase); !found && base >= from {
			return base, true
		}
	}
	return 0, false
}

// strikeOff saves a roster without segments, which a compaction is about to merge
// into the one before them.
func (l *Log) strikeOff(segments []Sealed) error {
	if len(segments) == 0 {
		return nil
	}
	mark := func(merging bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, s := range segments {
			s.segment.merging = merging
		}
	}
	mark(true)
	err := l.dir.saveState()
	if err != nil {
		mark(false)
	}
	return err
}

// startNoteFormat names a file that says, by its name alone, that the segments
// before an offset were deleted on purpose. The log's key ties it to one history.
const (
	startNoteFormat = startNotePrefix + "%d-key-%x"
	startNotePrefix = "ringlog-start-"
)

// noteStart leaves a start note for the first segment, given unlisted ones before it.
// Even an empty file takes room, so one of their indexes is renamed.
func (l *Log) noteStart(unlisted []*segment) (path string, err error) {
	path = filepath.Join(l.folder, fmt.Sprintf(startNoteFormat, l.allSegments()[0].base, l.key))
	for _, s := range unlisted {
		if err = l.dir.fs.Rename(l.path(s.base, offsetIndex), path); !isMissing(err) {
			break
		}
	}
	if isMissing(err) || outOfRoom(err) {
		return path, nil // a disk that stays full is worse than a false alarm after a crash
	} else if err != nil {
		return "", l.dir.check(err)
	}
	return path, l.dir.checkSync(l.dir.fs.SyncDir(l.folder))
}

func parseStartNote(name string) (start int64, key uint64, ok bool) {
	if !strings.HasPrefix(name, startNotePrefix) {
		return 0, 0, false // start-up asks of every file, and scanning is slow
	}
	_, err := fmt.Sscanf(name, startNoteFormat, &start, &key)
	return start, key, err == nil
}
