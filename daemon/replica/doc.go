// Package replica runs this broker's partitions: it appends for producers, reads
// for consumers and followers, follows leaders, and proposes changes to the
// in-sync replicas. Package replication makes the decisions; this one drives it
// with logs, sockets and clocks.
//
// Who may touch what:
//
//   - A Partition is safe from any goroutine. Its lock is short, is never held
//     across I/O, and may be held while taking its log's or a session's.
//   - A Session belongs to its connection's loop, and a fetcher to the loop that it
//     was given. Other threads reach them by Post.
//   - The controller's requests, changes of settings and failures of directories
//     are applied one at a time, off the loops, under Manager.control. A failover
//     waits for that lock, so damaged records are set aside without it.
//
// Nothing but the scrubber visits an idle partition. Waiting requests hang off the
// partition and are completed by whichever thread moves its offsets.
package replica
