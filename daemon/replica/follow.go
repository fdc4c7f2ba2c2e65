package replica

import (
	"bytes"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
	"ringlog/segment"
)

var errRoleChanged = errors.New("the replica no longer follows in this epoch")

// follow is a fetcher's record of one partition.
type follow struct {
	key partitionKey
	order
	// asked and at are what the leader's session holds, while it is a member.
	asked  order
	at     replication.Position
	member bool
	// repairing says that the log has yet to be proved intact.
	repairing bool
	// unsettled says that even an empty answer would help: to prove that, or to let
	// the log start where the leader's does.
	unsettled           bool
	leaderStart         int64
	leaderHighWatermark int64 // None until heard
	// compactedTo is what the leader was last told, and peersCompactedTo its answer.
	compactedTo, peersCompactedTo int64
	// copying says that the log was empty in this epoch, and has not caught up since.
	copying bool

	changed, resting bool // it is on the fetcher's list of that name
	mending          bool
	restUntil        time.Time
	failures         int
	stored           Waiter
}

func (w *follow) wanted() bool { return w.epoch != replication.None }

// current reports whether what the leader says about the partition answers the present order.
func (w *follow) current() bool { return w.member && w.asked == w.order && !w.mending }

// admit reports whether a partition belongs in the next request, and notes where its log stands.
func (f *fetcher) admit(w *follow) bool {
	if !w.wanted() || w.mending || w.restUntil.After(f.loop.Now()) {
		return false
	}
	p := w.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.asked != w.order {
		w.leaderHighWatermark, w.leaderStart, w.copying = replication.None, 0, false
	}
	w.asked, w.at = w.order, history{p.log}.position()
	w.repairing = p.state.Integrity() != replication.Intact
	w.unsettled = w.repairing || w.at.Start < w.leaderStart
	w.compactedTo, w.copying = p.compactedTo, w.copying || w.at.End == w.at.Start
	var pause time.Duration
	switch {
	case !p.state.Follows(w.epoch):
		return false
	case w.at.End > p.state.Durable():
		// What it took in an earlier role is not stored yet, and a fetch would vouch for it.
		pause = firstBackoff
	case w.at.End < w.leaderHighWatermark && p.followerThrottled():
		// One that has caught up is not held back, since that would hold back producers.
		pause = min(f.m.followerThrottle.closedFor(f.loop.Now()), longestThrottleRest)
	}
	if pause > 0 {
		f.rest(w, pause)
	}
	return pause <= 0
}

func (p *Partition) followerThrottled() bool {
	return p.settings.Load().topic.FollowerThrottled.Has(p.index, p.m.id)
}

func (w *follow) request(maxBytes int32) protocol.FetchPartition {
	return protocol.FetchPartition{
		Topic: w.key.topic, Partition: w.key.index, CurrentLeaderEpoch: w.epoch,
		FetchOffset: w.at.End, LastFetchedEpoch: w.at.LastEpoch, LogStartOffset: w.at.Start, MaxBytes: maxBytes,
		CompactedTo: w.compactedTo, Repairing: w.repairing,
	}
}

// take acts on the leader's answer for one partition.
func (f *fetcher) take(w *follow, result *protocol.FetchResult) {
	p, epoch, at := w.partition, w.epoch, w.at
	switch {
	case result.ErrorCode == kerr.OffsetOutOfRange.Code:
		f.mend(w, func() error { return p.rejoin(f.leader, epoch, at) })
	case result.ErrorCode != 0:
		f.retry(w, kerr.ErrorForCode(result.ErrorCode))
	case result.Diverging.EndOffset != replication.None:
		divergence := replication.Divergence{Epoch: result.Diverging.Epoch, End: result.Diverging.EndOffset}
		f.mend(w, func() error { return p.truncate(epoch, at, replication.TruncationPoint(history{p.log}, divergence)) })
	case w.repairing && p.log.MayHaveHoles(): // the leader has all that it has, or they would diverge
		f.recopy(w, 0, "whole segments may be missing")
	case w.mustRecopy(result):
		f.recopy(w, result.LogStartOffset, "its Kafka leader has compacted records that it lacks")
	default:
		w.leaderHighWatermark, w.peersCompactedTo = result.HighWatermark, result.CompactedTo
		if w.compactedTo != 0 && result.CompactedTo == 0 {
			w.peersCompactedTo = result.HighWatermark // the leader is Kafka
		}
		w.leaderStart = result.LogStartOffset
		f.store(w, result.Batches)
	}
}

// takeSilence acts on an incremental response that left the partition out, which
// means that the leader has nothing more and the same high watermark.
func (f *fetcher) takeSilence(w *follow) {
	if w.leaderHighWatermark != replication.None {
		f.store(w, nil)
	}
}

func (f *fetcher) store(w *follow, batches []byte) {
	p := w.partition
	news, err := f.replicate(w, batches)
	if overlap, ok := errors.AsType[*segment.OverlapError](err); ok && w.at.Start == w.at.End {
		epoch, batches := w.epoch, bytes.Clone(batches)
		f.mend(w, func() error { return p.restartWith(epoch, overlap.BaseOffset, batches) })
		return
	}
	if err != nil {
		f.retry(w, err)
		return
	}
	if w.failures = 0; news {
		f.touch(w)
	}
	if len(batches) > 0 && p.followerThrottled() {
		f.m.followerThrottle.charge(len(batches), f.loop.Now())
	}
	if len(batches) == 0 && w.unsettled && p.needsLeaderEnd() {
		epoch := w.epoch
		f.mend(w, func() error { return p.askLeaderEnd(f.leader, epoch) })
	}
}

// replicate appends the leader's batches, and holds the next fetch back until they
// are stored. It reports whether there is news for the leader: either end of the
// log has moved, or it is repaired.
func (f *fetcher) replicate(w *follow, batches []byte) (news bool, err error) {
	p := w.partition
	p.mu.Lock()
	defer p.unlock(f.loop, f.loop.Now())
	// A log that was cut while the fetch was under way would take the answer for a gap.
	if !p.state.Follows(w.epoch) || p.log.Offsets().End != w.at.End {
		return false, errRoleChanged
	}
	if len(batches) > 0 {
		err = p.log.Replicate(f.loop, batches, w.epoch)
	}
	offsets := p.log.Offsets()
	if offsets.End > w.at.End && p.await(&p.stores, p.state.Durable(), offsets.End, &w.stored) {
		f.storing.Add(1)
	}
	if err == nil && len(batches) > 0 && offsets.End == w.at.End {
		err = errors.New("the leader sent no whole batch of its epoch")
	}
	if err != nil {
		return true, err
	}
	p.state.LearnCompacted(w.peersCompactedTo)
	repaired := p.state.Learn(w.at, w.leaderHighWatermark)
	if repaired {
		p.m.chores.Go(p.markRepaired)
	}
	if w.leaderStart > offsets.Start {
		p.log.SetHighWatermark(p.state.HighWatermark())
		p.log.AdvanceStart(w.leaderStart)
		offsets = p.log.Offsets()
	}
	return repaired || offsets.End != w.at.End || offsets.Start != w.at.Start, nil
}

// retry rests a partition after a failure, for longer each time.
func (f *fetcher) retry(w *follow, err error) {
	f.rest(w, f.backoff(w.failures))
	f.touch(w)
	w.failures++
	switch {
	case errors.Is(err, replication.ErrLeaderLacksCommitted):
		f.m.complain("refusing to erase committed records. Stop the leader and elect this replica uncleanly, "+
			"or accept the loss by setting unclean.leader.election.enable=true on the topic", "partition", w.partition.log.Name(), "error", err)
	case w.failures >= failuresWorthTelling:
		f.m.complain("cannot follow a leader; still trying", "partition", w.partition.log.Name(), "leader", f.leader, "error", err)
	}
}
