package segment

import (
	"iter"
	"math/bits"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"ringlog/protocol/batch"
	"ringlog/segment/disk"
)

const (
	minChunkBytes = 512
	// maxChunkBytes is exceeded only to hold one larger batch.
	maxChunkBytes = 256 << 10
	// From minAlignedBytes on, a chunk is aligned in memory as it will be in its file,
	// so that a direct write need not copy it.
	minAlignedBytes = 32 << 10
)

// tail holds a log's newest batches in memory. A place in it is a stream
// position: the number of bytes appended before it since the log was opened.
type tail struct {
	chunks []*chunk
	end    int64
}

// chunk holds consecutive whole batches of one segment. Its bytes never change,
// so replies and writes can borrow them.
type chunk struct {
	buf    []byte // in memory
	memory []byte
	marks  []mark // one for each batch
	refs   atomic.Int32

	segment    *segment
	filePos    int64
	streamPos  int64
	fromOffset int64 // the end of the log before the first batch
}

type mark struct {
	nextOffset int64
	end        int
}

func (c *chunk) streamEnd() int64  { return c.streamPos + int64(len(c.buf)) }
func (c *chunk) nextOffset() int64 { return c.marks[len(c.marks)-1].nextOffset }

// Chunks come in four sizes for each power of two, so that rounding wastes little.
var chunkPools [4 * 32]sync.Pool

func sizeClass(bytes int) (class, size int) {
	shift := bits.Len(uint(bytes-1)) - 3
	quarters := (bytes-1)>>shift + 1 // from 5 to 8
	return 4*shift + quarters - 5, quarters << shift
}

// newChunk returns room for bytes that belong at filePos.
func newChunk(bytes int, filePos int64) *chunk {
	lead := 0
	if bytes >= minAlignedBytes {
		lead = int(filePos % disk.BlockBytes)
	}
	class, size := sizeClass(max(lead+bytes, minChunkBytes))
	c, ok := chunkPools[class].Get().(*chunk)
	switch {
	case ok:
	case size >= minAlignedBytes:
		c = &chunk{memory: disk.NewBlocks(size)}
		disk.PreferHugePages(c.memory)
	default:
		c = &chunk{memory: make([]byte, size)}
	}
	c.buf, c.filePos = c.memory[lead:lead], filePos
	return c.hold()
}

func (c *chunk) hold() *chunk {
	c.refs.Add(1)
	return c
}

// Release implements zerocopy.Releaser.
func (c *chunk) Release() {
	if c.refs.Add(-1) == 0 {
		c.marks, c.segment = c.marks[:0], nil
		class, _ := sizeClass(len(c.memory))
		chunkPools[class].Put(c)
	}
}

// add copies in a batch that goes at the end of s, and returns the copy.
func (t *tail) add(b batch.Batch, s *segment, fromOffset, nextOffset, written int64, used *atomic.Int64) batch.Batch {
	var c *chunk
	if len(t.chunks) > 0 {
		c = t.chunks[len(t.chunks)-1]
	}
	if c == nil || c.segment != s || len(b) > cap(c.buf)-len(c.buf) {
		// Chunks grow with the backlog, so a quiet log takes little memory.
		batches := max(1, min(int(t.end-written)/2, maxChunkBytes)/len(b))
		c = newChunk(batches*len(b), s.size)
		c.segment, c.streamPos, c.fromOffset = s, t.end, fromOffset
		t.chunks = append(t.chunks, c)
		used.Add(int64(len(c.memory)))
	}
	c.buf = append(c.buf, b...)
	c.marks = append(c.marks, mark{nextOffset, len(c.buf)})
	t.end += int64(len(b))
	return c.buf[len(c.buf)-len(b):]
}

// evict drops the chunks that end at or before written, as long as keepBytes remain.
func (t *tail) evict(written, keepBytes int64, used *atomic.Int64) {
	n := 0
	for ; n < len(t.chunks) && t.chunks[n].streamEnd() <= min(written, t.end-keepBytes); n++ {
		used.Add(-int64(len(t.chunks[n].memory)))
		t.chunks[n].Release()
	}
	t.chunks = slices.Delete(t.chunks, 0, n)
}

// holds reports whether every record from offset onward is in the tail.
func (t *tail) holds(offset int64) bool {
	return len(t.chunks) > 0 && t.chunks[0].fromOffset <= offset
}

// from returns the chunks that hold the bytes from a stream position onward.
func (t *tail) from(pos int64) []*chunk {
	i := len(t.chunks)
	for i > 0 && t.chunks[i-1].streamEnd() > pos {
		i--
	}
	return t.chunks[i:]
}

// piece is a run of bytes in one chunk.
type piece struct {
	chunk   *chunk
	bytes   []byte
	filePos int64
	// wholeEnd and nextOffset follow the last batch that ends in the piece or before it.
	wholeEnd, nextOffset int64
}

func (c *chunk) piece(from, to int, last mark) piece {
	return piece{c, c.buf[from:to], c.filePos + int64(from), c.filePos + int64(last.end), last.nextOffset}
}

// markAt returns the mark of the last batch that ends within so many bytes.
func (c *chunk) markAt(end int) mark {
	for _, m := range slices.Backward(c.marks) {
		if m.end <= end {
			return m
		}
	}
	return mark{nextOffset: c.fromOffset}
}

// between yields the bytes between two stream positions, which may lie inside batches.
func (t *tail) between(from, to int64) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		for _, c := range t.from(from) {
			if c.streamPos >= to {
				return
			}
			end := int(min(to, c.streamEnd()) - c.streamPos)
			if !yield(c.piece(int(max(from-c.streamPos, 0)), end, c.markAt(end))) {
				return
			}
		}
	}
}

// matching yields the batches that answer a query whose offset the tail holds.
func (t *tail) matching(q *Query) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		room, mustTake := q.MaxBytes, q.AtLeastOne
		first := sort.Search(len(t.chunks), func(i int) bool { return t.chunks[i].nextOffset() > q.Offset })
		for _, c := range t.chunks[first:] {
			lo := sort.Search(len(c.marks), func(i int) bool { return c.marks[i].nextOffset > q.Offset })
			from := 0
			if lo > 0 {
				from = c.marks[lo-1].end
			}
			if mustTake {
				room, mustTake = max(room, c.marks[lo].end-from), false
			}
			rest := c.marks[lo:]
			n := sort.Search(len(rest), func(i int) bool { return rest[i].nextOffset > q.Limit || rest[i].end-from > room })
			if n == 0 || !yield(c.piece(from, rest[n-1].end, rest[n-1])) || n < len(rest) {
				return
			}
			room -= rest[n-1].end - from
		}
	}
}
