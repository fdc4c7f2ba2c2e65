package segment

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

// walk goes through a log's files in order, as a repair would put them together.
type walk struct {
	Audit
	log         *Log
	claimed     claim
	judgeBefore int64
	keep        func(batch.Batch) error // if set, gets each sound batch
	// scrubbing overlooks what a copy from another replica would have too: records
	// that cannot be decoded, and a lasting fall in the epoch, as old Kafkas left.
	scrubbing bool

	epoch  int32
	broken bool // there has been a fault since the last sound batch
	transactions
	reader batch.Reader
}

func newWalk(l *Log, claimed claim) *walk {
	return &walk{
		Name: l.name, End: claimed.start, rewriteFrom: -1,
		log: l, claimed: claimed, judgeBefore: math.MaxInt64, epoch: -1,
		open: map[int64]int64{}, ended: map[int64]int64{},
	}
}

func (w *walk) segments(names []string) error {
	bases := segmentsNamed(names)
	if len(bases) == 0 {
		return nil
	}
	bases = bases[segmentFor(bases, w.claimed.start):]
	if w.End = min(w.End, bases[0].base); !w.claimed.exactStart {
		w.End = bases[0].base
	}
	for i, s := range bases {
		f := walkedFile{path: w.log.path(s.base, logFile), base: s.base, limit: s.base + math.MaxInt32 + 1}
		if i+1 < len(bases) {
			f.limit, f.nextPath = bases[i+1].base, w.log.path(bases[i+1].base, logFile)
		} else if w.claimed.stable > s.base && w.judgeBefore == math.MaxInt64 {
			f.limit = w.claimed.stable
		}
		if s.base > w.End && w.End < w.judgeBefore && !w.claimed.compacted {
			w.missing(f.path, s.base)
		}
		indexes, err := readIndexes(w.log, s.base)
		if err != nil {
			return err
		}
		if err := w.file(f, indexes); err != nil {
			return err
		}
		if w.rewriteFrom < 0 && f.limit <= w.judgeBefore {
			w.judge(indexes, i+1 < len(bases))
		}
	}
	return nil
}

// setAside goes on through the files that were set aside after damage, up to limit.
func (w *walk) setAside(names []string, limit int64) error {
	var files []walkedFile
	for _, name := range names {
		f := walkedFile{path: filepath.Join(w.log.folder, name)}
		if _, err := fmt.Sscanf(name, setAsideFormat, &f.base, &f.setAsideMs); err == nil {
			files = append(files, f)
		}
	}
	w.judgeBefore = math.MaxInt64
	for i, f := range files {
		// A file ends where the next one of the same occasion begins.
		f.limit = min(limit, f.base+math.MaxInt32+1)
		sameOccasion := func(g walkedFile) bool { return g.setAsideMs == f.setAsideMs || g.setAsideMs == f.setAsideMs+1 }
		if n := slices.IndexFunc(files[i+1:], sameOccasion); n >= 0 {
			f.limit, f.nextPath = files[i+1+n].base, files[i+1+n].path
		}
		w.broken = w.broken || !w.claimed.compacted
		if err := w.file(f, nil); err != nil {
			return err
		}
	}
	return nil
}

// walkedFile should hold offsets from base up to limit.
type walkedFile struct {
	path, nextPath string
	base, limit    int64
	setAsideMs     int64
}

var errOrder = fmt.Errorf("a batch's offset or leader epoch is out of order: %w", kerr.CorruptMessage)

// file walks a segment or, without indexes, a file that was set aside. Part of that
// may be in the log again, and is passed over.
func (w *walk) file(file walkedFile, indexes *indexAudit) error {
	overlapping, fsys := indexes == nil, w.log.dir.fs
	return disk.With(fsys, file.path, disk.Existing, func(f disk.File) error {
		headerAt := func(pos int64) (header batch.Batch) {
			if size, _ := f.Size(); pos < size || file.nextPath == "" {
				return headerIn(f, pos)
			}
			_ = disk.With(fsys, file.nextPath, disk.Existing, func(next disk.File) error { // its own turn will tell
				header = headerIn(next, 0)
				return nil
			})
			return header
		}
		fits := func(b batch.Batch, pos int64) error {
			inRange := b.BaseOffset() >= file.base && (b.BaseOffset() == w.End || b.LastOffset() < file.limit)
			if overlapping && b.BaseOffset() < w.End || inRange && w.follows(b, pos, headerAt) {
				return nil
			}
			return errOrder
		}
		for s, err := range Stretches(f, fits) {
			switch {
			case err != nil:
				return err
			case w.End >= w.judgeBefore:
				return nil
			case s.Fault == nil && s.Batch.BaseOffset() < w.End:
				continue
			case s.Fault == nil:
				overlapping, s.Fault = false, w.decode(s.Batch)
			}
			if s.Fault != nil {
				w.fault(Fault{file.path, s.Position, s.Fault}, indexes != nil)
			} else if err := w.accept(s, indexes); err != nil {
				return err
			}
		}
		return nil
	})
}

// follows judges a batch's offset and epoch, which its checksum leaves out. A jump in
// either stands only if the next batch goes on from it.
func (w *walk) follows(b batch.Batch, pos int64, headerAt func(int64) batch.Batch) bool {
	if b.BaseOffset() < w.End || b.LastOffset() < b.BaseOffset() {
		return false
	}
	if b.LeaderEpoch() < w.epoch {
		next := headerAt(pos + int64(b.Size()))
		return w.scrubbing && next != nil && next.LeaderEpoch() == b.LeaderEpoch()
	}
	if b.BaseOffset() == w.End && b.LeaderEpoch() == w.epoch {
		return true
	}
	next := headerAt(pos + int64(b.Size()))
	return next == nil || next.BaseOffset() < w.End || next.LeaderEpoch() < w.epoch ||
		(b.BaseOffset() == w.End || next.BaseOffset() > b.LastOffset()) && next.LeaderEpoch() >= b.LeaderEpoch()
}

func (w *walk) decode(b batch.Batch) error {
	if w.scrubbing {
		return nil
	}
	for _, err := range w.reader.Records(b) {
		if err != nil && !errors.Is(err, batch.ErrInflatedTooLarge) {
			return err
		}
	}
	return nil
}

func (w *walk) accept(s Stretch, indexes *indexAudit) error {
	b := s.Batch
	if w.broken && b.BaseOffset() > w.End {
		w.lose(b.BaseOffset())
	}
	w.broken, w.End, w.epoch = false, b.NextOffset(), b.LeaderEpoch()
	if indexes != nil {
		indexes.note(b, s.Position, &w.transactions)
	}
	if w.note(b); !b.Control() {
		w.Records += int64(b.Count())
	}
	if w.keep == nil {
		return nil
	}
	return w.keep(b)
}

func (w *walk) fault(f Fault, inLog bool) {
	w.Faults, w.broken = append(w.Faults, f), true
	if inLog && w.rewriteFrom < 0 {
		w.rewriteFrom = w.End
	}
}

func (w *walk) missing(path string, to int64) {
	if !w.broken {
		w.fault(Fault{File: path, Cause: fmt.Errorf("offsets %d to %d are missing", w.End, to-1)}, true)
	}
}

func (w *walk) lose(to int64) { w.Losses = append(w.Losses, Loss{w.End, to, len(w.open) > 0}) }

// judge reports the indexes that do not match a sound segment.
func (w *walk) judge(x *indexAudit, sealed bool) {
	for _, kind := range x.wrong(sealed) {
		path := w.log.path(x.base, kind)
		w.Faults = append(w.Faults, Fault{File: path, Cause: errors.New("the index does not match the segment")})
		if kind == abortIndex {
			w.rewriteFrom = x.base // only appending the batches again makes this one
		} else {
			w.badIndexes = append(w.badIndexes, path)
		}
	}
}
