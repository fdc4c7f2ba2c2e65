// Package segment keeps partitions on disk, in Kafka's format.
//
// An append is copied to the log's tail in memory (append.go, tail.go) and is
// then secured in one of two ways: small ones ride a journal commit shared by the
// whole log directory (lane.go), and large ones go straight to the segment file
// (writer.go). Either raises Offsets.Durable. Journalled bytes reach their
// segment later, in large writes. A write that bypasses the page cache (direct.go)
// ends with a block, so one batch may be secured partly in each way.
//
// A checkpoint (checkpoint.go) syncs segments and records a resume point for each
// log in the directory's state file (state.go), which frees the journal. Recovery
// (load.go) copies the journal into the segments (replay.go) and opens each log
// (opening.go). Like a truncation, that reads from a resume point (rebuild.go), or
// from one worked out of the files (rewind.go), and only then changes them (cut.go).
// Journal entries carry a key that changes whenever a log is cut or made anew, so
// they never land in the wrong history. What recovery takes on trust is checked by
// roster.go and scrub.go.
//
// Everything here is safe from any goroutine. Methods block unless they say that
// a loop may call them. A parameter named on is the loop that the caller is
// running on, or nil.
//
// Locks are taken in this order: Store.changing, Log.maintenance, Log.layout,
// dir.saving, Store.mu, Log.mu, and then the leaves in lane, writer and fileCache.
// Only the first four are ever held across I/O, and no loop takes them.
package segment
