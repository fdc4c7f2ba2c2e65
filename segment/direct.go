package segment

import (
	"math"
	"os"
	"sync/atomic"

	"ringlog/segment/disk"
)

// In a busy directory large writes bypass the page cache, which would cost more to
// fill and write back than all the rest of a produce. They cover whole blocks, each
// written once. What is left over stays in the tail, and the journal secures it.
const (
	// maxDebtTicks is how long a directory that has fallen quiet can still count as busy.
	maxDebtTicks = 3
	// fileReadTicks is how many housekeeping ticks a read from a log's files keeps its
	// writes in the page cache for, since that reader will soon want them.
	fileReadTicks = 30
)

// blockBytes keeps direct and cached writes from ever sharing a page.
var blockBytes = int64(max(disk.BlockBytes, os.Getpagesize()))

// writeRate tells whether a directory writes more than it should through the page cache.
type writeRate struct {
	perTick int64 // or Unlimited
	debt    atomic.Int64
}

func (r *writeRate) count(n int64) { r.debt.Add(n) }

func (r *writeRate) tick() {
	limit := min(max(r.perTick, 0), math.MaxInt64/maxDebtTicks)
	r.debt.Store(max(min(r.debt.Load(), maxDebtTicks*limit)-limit, 0))
}

func (r *writeRate) exceeded() bool { return r.perTick != Unlimited && r.debt.Load() >= r.perTick }

// plan returns how many of n bytes to write now, and whether to bypass the page cache.
func (op *write) plan(n int64) (size int64, direct bool) {
	switch past := op.filePos % blockBytes; {
	case !op.writer.rate.exceeded() || n < bulkBytes || op.log.fileReadSeen > 0:
		return n, false
	case past > 0:
		return blockBytes - past, false // fills the cached block, so that the next write can be direct
	}
	return n - n%blockBytes, true
}

// align turns bufs, which add up to whole blocks, into aligned ones. Blocks that
// are aligned already stay where they are, as most of a large chunk's do. The rest
// are copied to seams, which the caller releases.
func align(aligned, bufs [][]byte) (_ [][]byte, seams *chunk) {
	pos, copiedBytes := 0, 0
	for _, b := range bufs {
		_, blocks, _ := splitBlocks(b, pos)
		pos, copiedBytes = pos+len(b), copiedBytes+len(b)-len(blocks)
	}
	seams, pos = newChunk(max(copiedBytes, minAlignedBytes), 0), 0
	seam := seams.buf
	for _, b := range bufs {
		before, blocks, after := splitBlocks(b, pos)
		if seam = append(seam, before...); len(blocks) > 0 {
			aligned = append(aligned, seam, blocks)
			seam = append(seam[len(seam):], after...)
		}
		pos += len(b)
	}
	return append(aligned, seam), seams
}

// splitBlocks finds the whole, aligned blocks in b, which belongs at pos.
func splitBlocks(b []byte, pos int) (before, blocks, after []byte) {
	const mask = disk.BlockBytes - 1
	from := -pos & mask
	if from >= len(b) || !disk.IsAligned(b[from:]) {
		return b, nil, nil
	}
	if to := from + (len(b)-from)&^mask; to > from {
		return b[:from], b[from:to], b[to:]
	}
	return b, nil, nil
}
