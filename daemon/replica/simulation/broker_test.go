package simulation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
)

// patienceSteps is how long anyone waits for a reply before asking again.
const patienceSteps = 8

type history []record

func (l history) EndOfEpoch(epoch int32) (int32, int64) {
	end := len(l)
	for end > 0 && l[end-1].epoch > epoch {
		end--
	}
	if end == 0 {
		return epoch, 0
	}
	return l[end-1].epoch, int64(end)
}

func (l history) position() replication.Position {
	if len(l) == 0 {
		return replication.Position{LastEpoch: replication.None}
	}
	return replication.Position{End: int64(len(l)), LastEpoch: l[len(l)-1].epoch}
}

// broker drives one replica's core as package replica does.
type broker struct {
	*world
	id          int32
	up          bool
	pausedUntil int
	// wounded is set from a loss of records until the replica is back in the ISR.
	wounded bool

	// What is on its disk.
	log        history
	stored     int
	checkpoint int64
	integrity  replication.Integrity

	// What is in its memory.
	state           *replication.State // nil until it is told of the partition
	epoch           int64
	controllerEpoch int32
	deletedIn       int32 // the leader epoch in which its replica was deleted, or 0
	checked         int   // offsets that the world has compared
	refusing        bool
	fetch           *exchange
	proposal        *exchange
	proposed        replication.Proposal
}

// exchange is a request whose reply is still wanted.
type exchange struct{ deadline int }

func (b *broker) String() string { return fmt.Sprint("broker ", b.id) }

func (b *broker) paused() bool { return b.step < b.pausedUntil }

func (b *broker) start() {
	b.up, b.epoch = true, b.store.register(b.id)
	b.note(b, "starts", b.epoch, b.log.position(), b.integrity)
}

func (b *broker) crash() {
	if !b.up {
		return
	}
	b.note(b, "crashes")
	if b.state != nil {
		b.integrity = b.state.Integrity()
	}
	b.stored += b.random.IntN(len(b.log) - b.stored + 1)
	b.log = b.log[:b.stored]
	b.up, b.pausedUntil, b.controllerEpoch, b.deletedIn = false, 0, 0, 0
	b.forget()
}

func (b *broker) forget() { b.state, b.fetch, b.proposal, b.checked = nil, nil, nil, 0 }

func (b *broker) mayLoseRecords() bool {
	return b.destructive && !slices.ContainsFunc(b.brokers, func(other *broker) bool { return other != b && other.wounded })
}

// quarantine cuts the log of a running replica back to a damaged record.
func (b *broker) quarantine() {
	if !b.mayLoseRecords() || b.state == nil || !b.state.Replaceable() {
		return
	}
	b.wounded, b.integrity = true, replication.Incomplete
	b.state.Damaged()
	b.cut(int64(b.random.IntN(b.stored + 1)))
	b.note(b, "sets damage aside", b.stored)
	b.askRecheck()
}

func (b *broker) cut(end int64) {
	b.log, b.stored, b.checkpoint, b.checked = b.log[:end], int(end), min(b.checkpoint, end), min(b.checked, int(end))
	b.state.Rewound(0, end)
}

// askRecheck goes through the store, so it is never lost.
func (b *broker) askRecheck() {
	b.control.core.Recheck(b.id)
	b.control.stirred = true
}

// destroy loses records that the broker acknowledged: with its page cache, its
// whole disk, or all that follows a damaged one.
func (b *broker) destroy() {
	if !b.mayLoseRecords() {
		return
	}
	b.crash()
	b.wounded, b.stored = true, b.random.IntN(b.stored+1)
	switch {
	case !b.durable && b.oneIn(2):
		b.integrity = max(b.integrity, replication.Doubtful)
	case b.oneIn(2):
		b.integrity, b.stored = replication.Incomplete, 0
	default:
		b.integrity = replication.Incomplete
	}
	b.log = b.log[:b.stored]
	b.checkpoint = min(b.checkpoint, int64(b.stored))
	b.note(b, "loses records", b.stored, b.integrity)
}

func (b *broker) work() {
	if !b.store.registered(b.id) && b.oneIn(4) {
		b.epoch = b.store.register(b.id)
	}
	p := &b.store.partition
	if b.state == nil {
		b.wounded = b.wounded && slices.Contains(p.Replicas, b.id)
		return
	}
	if b.state.Integrity() == replication.Intact && slices.Contains(p.ISR, b.id) && p.Written >= b.epoch {
		b.wounded = false
	}
	if !b.oneIn(3) {
		b.stored = len(b.log)
		b.state.Stored(int64(b.stored), b.now())
	}
	if b.oneIn(10) {
		b.checkpoint = b.state.HighWatermark()
	}
	switch b.state.Role() {
	case replication.Leader:
		b.lead()
	case replication.Follower:
		b.follow()
	case replication.Idle:
		if b.refusing && p.Leader >= 0 && b.oneIn(20) {
			b.askRecheck()
		}
	}
}

func (b *broker) lead() {
	if b.oneIn(2) && b.state.CheckAppend(b.oneIn(2)) == nil {
		b.serial++
		b.log = append(b.log, record{b.state.LeaderEpoch(), b.serial})
	}
	b.state.Tick(b.now())
	if b.proposal != nil {
		if b.step > b.proposal.deadline {
			b.decided(replication.Verdict{Err: kerr.RequestTimedOut})
		}
	} else if proposal, due := b.state.Propose(b.now()); due {
		b.propose(proposal)
	}
}

func (b *broker) propose(proposal replication.Proposal) {
	asked := &exchange{b.step + patienceSteps}
	b.proposal, b.proposed = asked, proposal
	request := &kmsg.AlterPartitionRequest{Version: 3, BrokerID: b.id, BrokerEpoch: b.epoch, Topics: []kmsg.AlterPartitionRequestTopic{{
		TopicID: topicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{proposal.Request(0)},
	}}}
	to := b.control
	if b.deposed != nil && b.oneIn(3) {
		to = b.deposed
	}
	b.send(nil, func() {
		verdict := to.alterPartition(request)
		b.send(b, func() {
			if b.proposal == asked {
				b.decided(verdict)
			}
		})
	})
}

func (b *broker) decided(verdict replication.Verdict) {
	switch before := len(b.state.ISR()); {
	case errors.Is(verdict.Err, kerr.IneligibleReplica):
		b.note(b, "is refused a newcomer", b.proposed)
	case verdict.Err != nil:
		b.note(b, "gets no ISR change", b.proposed, verdict.Err)
	case len(verdict.ISR) < before:
		b.note(b, "shrinks the ISR", verdict.ISR)
	case len(verdict.ISR) > before:
		b.note(b, "grows the ISR", verdict.ISR)
	}
	b.proposal = nil
	b.state.Decided(b.proposed, verdict, b.now())
}

// fetched is a leader's answer to a fetch.
type fetched struct {
	err           error
	diverged      bool
	divergence    replication.Divergence
	records       history
	highWatermark int64
	end           int64 // which a real follower asks for separately
}

// follow fetches, once all that was fetched before is stored.
func (b *broker) follow() {
	if b.stored < len(b.log) || b.fetch != nil && b.step <= b.fetch.deadline {
		return
	}
	asked := &exchange{b.step + patienceSteps}
	b.fetch = asked
	leader, epoch, brokerEpoch, at := b.brokers[b.state.Leader()], b.state.LeaderEpoch(), b.epoch, b.log.position()
	repairing := b.state.Integrity() != replication.Intact
	b.send(leader, func() {
		answer := leader.serve(b.id, brokerEpoch, epoch, at, repairing)
		b.send(b, func() {
			if b.fetch == asked {
				b.fetch = nil
				b.take(epoch, at, answer)
			}
		})
	})
}

func (b *broker) serve(follower int32, brokerEpoch int64, epoch int32, at replication.Position, repairing bool) (answer fetched) {
	if b.state == nil {
		return fetched{err: kerr.NotLeaderForPartition}
	}
	if answer.err = b.state.CheckFollower(follower, epoch); answer.err != nil {
		return answer
	}
	answer.divergence, answer.diverged, answer.err = b.state.Compare(b.log, at, 0, int64(len(b.log)))
	if answer.err != nil || answer.diverged {
		return answer
	}
	b.state.Fetched(follower, brokerEpoch, at, repairing, b.now())
	if from := int(at.End); from < b.stored {
		answer.records = slices.Clone(b.log[from:min(b.stored, from+b.random.IntN(13))]) // none, if throttled
	}
	answer.highWatermark, answer.end = b.state.HighWatermark(), int64(len(b.log))
	return answer
}

func (b *broker) take(epoch int32, at replication.Position, answer fetched) {
	switch {
	case !b.state.Follows(epoch) || answer.err != nil || b.log.position() != at:
	case answer.diverged:
		point := replication.TruncationPoint(b.log, answer.divergence)
		if err := b.state.CheckTruncate(point, at.LastEpoch); err != nil {
			b.fail("%v cannot follow: %v", b, err)
		}
		b.note(b, "truncates", point)
		b.cut(point)
	default:
		b.log = append(b.log, answer.records...)
		if b.state.Learn(at, answer.highWatermark) {
			b.note(b, "is repaired")
		}
		if len(answer.records) == 0 && b.state.NeedsLeaderEnd() {
			b.state.LearnLeaderEnd(epoch, answer.end)
		}
	}
}

// obey answers a controller, after the fencing that package cluster does.
func (b *broker) obey(request kmsg.Request) kmsg.Response {
	admit := func(controllerEpoch int32, brokerEpoch int64) int16 {
		switch {
		case brokerEpoch < b.epoch:
			return kerr.StaleBrokerEpoch.Code
		case controllerEpoch < b.controllerEpoch:
			return kerr.StaleControllerEpoch.Code
		}
		b.controllerEpoch = controllerEpoch
		return 0
	}
	switch r := request.(type) {
	case *kmsg.LeaderAndISRRequest:
		response := &kmsg.LeaderAndISRResponse{ErrorCode: admit(r.ControllerEpoch, r.BrokerEpoch)}
		if response.ErrorCode == 0 {
			code := protocol.Code(b.assign(replication.AssignmentOf(&r.TopicStates[0].PartitionStates[0])))
			response.Topics = []kmsg.LeaderAndISRResponseTopic{{TopicID: topicID, Partitions: []kmsg.LeaderAndISRResponseTopicPartition{{ErrorCode: code}}}}
			controller.Report(r, response, func(string, int32) controller.LogEnd {
				at := b.log.position()
				return controller.LogEnd{Epoch: at.LastEpoch, Offset: at.End, Intact: b.state != nil && b.state.Integrity() == replication.Intact}
			})
		}
		return response
	case *kmsg.StopReplicaRequest:
		response := &kmsg.StopReplicaResponse{ErrorCode: admit(r.ControllerEpoch, r.BrokerEpoch)}
		if stop := r.Topics[0].PartitionStates[0]; response.ErrorCode == 0 && (b.state == nil || b.state.CheckStop(stop.LeaderEpoch) == nil) {
			b.note(b, "deletes its replica")
			b.log, b.stored, b.checkpoint, b.integrity = nil, 0, 0, replication.Intact
			b.deletedIn = max(b.deletedIn, stop.LeaderEpoch)
			b.forget()
		}
		return response
	default:
		return request.ResponseKind()
	}
}

func (b *broker) assign(a replication.Assignment) error {
	if b.deletedIn > 0 && a.LeaderEpoch <= b.deletedIn {
		return kerr.StaleControllerEpoch
	}
	if b.state == nil {
		state := replication.New(b.id, b.checkpoint, int64(b.stored), b.integrity)
		b.state = &state
		b.state.Configure(replication.Rules{MinISR: b.minISR, MaxLag: maxLag})
	}
	err := b.state.Assign(a, int64(len(b.log)), b.now())
	if errors.Is(err, kerr.StaleControllerEpoch) {
		return err
	}
	switch b.refusing = err != nil; {
	case !b.refusing:
		b.note(b, "is assigned", a, b.log.position())
	case a.Leader == b.id:
		b.note(b, "refuses to lead")
	default:
		b.note(b, "refuses to follow")
	}
	return err
}
