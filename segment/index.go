package segment

import (
	"encoding/binary"

	"ringlog/segment/disk"
)

var be = binary.BigEndian

// entryBytes is the size of each kind of index entry:
//
//	.index      last offset of a batch, less the base, i32; its position, i32
//	.timeindex  latest timestamp so far, i64; that batch's last offset, less the base, i32
//	.txnindex   version i16 (0); an abort's producer id, first, last and last stable offsets, all i64
var entryBytes = [indexKinds]int64{offsetIndex: 8, timeIndex: 12, abortIndex: 34}

// entryOffset is the offset by which an entry is sorted, in the segment at base.
func entryOffset(kind fileKind, base int64, entry []byte) int64 {
	switch kind {
	case offsetIndex:
		return base + int64(be.Uint32(entry))
	case timeIndex:
		return base + int64(be.Uint32(entry[8:]))
	}
	return parseAborted(entry).Last
}

// indexReadBytes is how much of an index file is read at a time.
const indexReadBytes = 4096

// index is a sorted list of entries: the older ones in a file, and the newer ones
// in memory until the next flush. A copy of it stays valid as the original grows.
type index struct {
	exists  bool
	saved   int64 // bytes in the file
	pending []byte
}

func (x *index) size() int64 { return x.saved + int64(len(x.pending)) }

// indexReader reads the entries of one index. Its first error ends all searches.
type indexReader struct {
	index
	entryBytes int64
	open       func() (*handle, error)
	file       *handle
	err        error

	window    []byte
	windowPos int64
}

func (l *Log) readIndex(v view, kind fileKind) *indexReader {
	open := func() (*handle, error) { return l.open(v.segment, kind, disk.Existing) }
	return &indexReader{index: v.indexes[kind], entryBytes: entryBytes[kind], open: open}
}

func (r *indexReader) len() int { return int(r.size() / r.entryBytes) }

// entry returns the ith entry, which lasts until the next call, or zeros on an error.
func (r *indexReader) entry(i int) []byte {
	pos := int64(i) * r.entryBytes
	if pos >= r.saved {
		return r.pending[pos-r.saved:][:r.entryBytes]
	}
	if r.window == nil || pos < r.windowPos || pos >= r.windowPos+int64(len(r.window)) {
		r.slideTo(pos)
	}
	return r.window[pos-r.windowPos:][:r.entryBytes]
}

func (r *indexReader) slideTo(pos int64) {
	windowBytes := indexReadBytes - indexReadBytes%r.entryBytes
	if r.window == nil {
		r.window = make([]byte, min(windowBytes, r.saved))
		r.file, r.err = r.open()
	}
	r.windowPos = pos - pos%windowBytes
	r.window = r.window[:min(windowBytes, r.saved-r.windowPos)]
	if r.err == nil {
		_, r.err = r.file.ReadAt(r.window, r.windowPos)
	}
	if r.err != nil {
		clear(r.window)
	}
}

// close returns the first error that reading met.
func (r *indexReader) close() error {
	if r.file != nil {
		r.file.Release()
	}
	return r.err
}
