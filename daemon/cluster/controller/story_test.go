package controller

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/protocol"
)

// story drives a Core over one partition, which starts on brokers 1, 2 and 3 of
// four. Brokers answer at once, and every log is whole unless the story says not.
type story struct {
	t       *testing.T
	core    *Core
	policy  Policy
	clock   int64 // the store's transaction id
	live    map[int32]int64
	kafka   []int32
	logs    map[int32]LogEnd
	refuse  []int32 // brokers that answer with a storage error
	damaged []int32 // those that do so once
	stored  Partition
	removed []int32 // brokers that were told to delete their log
	views   map[int32]*metadata.View
	delayed *kmsg.AlterPartitionRequest
	last    error // the outcome of the last request
}

var storyTopicID = [16]byte{1}

func newStory(t *testing.T) *story {
	s := &story{
		t: t, policy: Policy{MinISR: 2}, clock: 4, live: map[int32]int64{1: 1, 2: 2, 3: 3, 4: 4}, logs: map[int32]LogEnd{},
		views:  map[int32]*metadata.View{},
		stored: Partition{Topic: "t", Assignment: znode.Assignment{Replicas: []int32{1, 2, 3}}, Version: Unwritten},
	}
	s.elect()
	s.settle()
	return s
}

// elect starts a new controller, which knows only what the store does.
func (s *story) elect() {
	s.core = New(Options{ID: 4, Epoch: s.stored.ControllerEpoch + 1, Policy: func(string) Policy { return s.policy }})
	s.setBrokers()
	s.core.SetTopic("t", storyTopicID, []Partition{s.stored})
}

func (s *story) setBrokers() {
	var live []Broker
	for _, id := range slices.Sorted(maps.Keys(s.live)) {
		live = append(live, Broker{ID: id, Epoch: s.live[id], Kafka: slices.Contains(s.kafka, id)})
	}
	s.core.SetBrokers(live)
}

func (s *story) write(changes ...Change) {
	for _, change := range changes {
		if change.Version != s.stored.Version {
			s.t.Fatalf("a write for version %d, but the store has %d", change.Version, s.stored.Version)
		}
		state, err := znode.DecodeState(change.Encode())
		if err != nil {
			s.t.Fatal(err)
		}
		s.clock++
		s.stored = Partition{Topic: "t", Assignment: change.Assignment, State: state, Version: change.Version + 1, Written: s.clock}
	}
	s.core.Commit(changes)
}

func (s *story) settle() {
	for range 20 {
		if changes := s.core.Plan(); len(changes) > 0 {
			s.write(changes...)
			continue
		}
		messages := s.core.Outbox()
		if len(messages) == 0 {
			return
		}
		for _, m := range messages {
			s.core.Replied(m, s.answer(m))
		}
	}
	s.t.Fatal("the controller never comes to rest")
}

func (s *story) answer(m Message) kmsg.Response {
	switch req := m.Request.(type) {
	case *kmsg.LeaderAndISRRequest:
		if leader := req.TopicStates[0].PartitionStates[0].Leader; leader != none && s.views[m.To].Broker(leader) == nil {
			s.t.Fatalf("broker %d is to follow %d, of which it has not heard", m.To, leader)
		}
		s.wantEligibilityTold(&req.TopicStates[0].PartitionStates[0].UnknownTags)
		resp := &kmsg.LeaderAndISRResponse{Topics: []kmsg.LeaderAndISRResponseTopic{
			{TopicID: storyTopicID, Partitions: make([]kmsg.LeaderAndISRResponseTopicPartition, 1)},
		}}
		if slices.Contains(union(s.refuse, s.damaged), m.To) {
			s.damaged = without(s.damaged, m.To)
			resp.Topics[0].Partitions[0].ErrorCode = kerr.KafkaStorageError.Code
		}
		if !slices.Contains(s.kafka, m.To) {
			Report(req, resp, func(string, int32) LogEnd { return cmp.Or(s.logs[m.To], LogEnd{Offset: 100, Intact: true}) })
		}
		return resp
	case *kmsg.StopReplicaRequest:
		if id, _ := protocol.Tag(&req.Topics[0].UnknownTags, protocol.TopicIDTag); !slices.Equal(id, storyTopicID[:]) {
			s.t.Fatalf("broker %d is to stop the topic with id %x", m.To, id)
		}
		if req.Topics[0].PartitionStates[0].Delete {
			s.removed = append(s.removed, m.To)
		}
	case *kmsg.UpdateMetadataRequest:
		s.views[m.To], _, _ = cmp.Or(s.views[m.To], metadata.Empty()).Apply(req)
		if p := s.views[m.To].Partition("t", 0); p != nil && p.Leader >= 0 && s.views[m.To].Broker(p.Leader) == nil {
			s.t.Fatalf("broker %d knows that %d has gone, but not who leads instead", m.To, p.Leader)
		}
	}
	return m.Request.ResponseKind()
}

func (s *story) proposal(isr []int32) *kmsg.AlterPartitionRequest {
	p := kmsg.AlterPartitionRequestTopicPartition{LeaderEpoch: s.stored.LeaderEpoch, PartitionEpoch: s.stored.Version}
	for _, id := range isr {
		p.NewEpochISR = append(p.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: id, BrokerEpoch: -1})
	}
	return &kmsg.AlterPartitionRequest{
		Version: 3, BrokerID: s.stored.Leader, BrokerEpoch: s.live[s.stored.Leader],
		Topics: []kmsg.AlterPartitionRequestTopic{{TopicID: storyTopicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{p}}},
	}
}

func (s *story) propose(req *kmsg.AlterPartitionRequest) {
	changes, resp := s.core.AlterPartition(req)
	s.write(changes...)
	if s.last = kerr.ErrorForCode(resp.ErrorCode); s.last == nil {
		s.last = kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}
	if s.last == nil {
		s.wantEligibilityTold(&resp.Topics[0].Partitions[0].UnknownTags)
	}
}

func (s *story) wantEligibilityTold(tags *kmsg.Tags) {
	for tag, others := range map[uint32][]int32{protocol.OthersEligibleTag: s.stored.Eligible, protocol.OthersLapsedTag: s.stored.Lapsed} {
		if _, told := protocol.Tag(tags, tag); told != (len(others) > 0) {
			s.t.Fatalf("tag %d stands for %v, and the broker is told %t", tag, others, told)
		}
	}
}

func (s *story) request(change Change, err error) {
	if s.last = err; err == nil {
		s.write(change)
	}
}

// do runs one step. Brokers come and go unnoticed in a step that ends with "&".
func (s *story) do(step string) {
	words := strings.Fields(strings.TrimSuffix(step, "&"))
	var ids []int32
	for _, word := range words[1:] {
		id, _ := strconv.Atoi(word)
		ids = append(ids, int32(id))
	}
	delayed := func() *kmsg.AlterPartitionRequestTopicPartition { return &s.delayed.Topics[0].Partitions[0] }
	switch words[0] {
	case "kill":
		maps.DeleteFunc(s.live, func(id int32, _ int64) bool { return slices.Contains(ids, id) })
	case "start":
		for _, id := range ids {
			s.clock++
			s.live[id] = s.clock
		}
	case "kafka":
		s.kafka = ids
	case "lose": // all but so many records
		s.logs[ids[0]] = LogEnd{Offset: int64(ids[1])}
	case "stray": // a log that ends in a later epoch, which committed nothing
		s.logs[ids[0]] = LogEnd{Epoch: 1, Offset: int64(ids[1]), Intact: true}
	case "wipe":
		s.logs[ids[0]] = LogEnd{Epoch: none}
	case "vouch":
		s.logs[ids[0]] = LogEnd{Offset: s.logs[ids[0]].Offset, Intact: true}
	case "fail":
		s.core.Recheck(append(s.refuse, ids...)[0])
		s.refuse = ids
	case "damage":
		s.core.Recheck(ids[0])
		s.damaged = ids
	case "min":
		s.policy.MinISR = int(ids[0])
	case "allow-unclean":
		s.policy.UncleanElection = true
	case "new-controller":
		s.elect()
	case "isr":
		s.propose(s.proposal(ids))
	case "delay-isr":
		s.delayed = s.proposal(ids)
	case "naming-epoch": // of a member, as it is now
		delayed().NewEpochISR[ids[0]-1].BrokerEpoch = s.live[ids[0]]
	case "with-epochs": // by so much ahead of the controller's
		delayed().LeaderEpoch, delayed().PartitionEpoch = s.stored.LeaderEpoch+ids[0], s.stored.Version+ids[1]
	case "deliver":
		s.propose(s.delayed)
	case "shutdown":
		s.last = s.core.ShutDown(ids[0], s.live[ids[0]])
	case "prefer":
		s.request(s.core.ElectPreferred("t", 0))
	case "force":
		s.request(s.core.ElectUnclean("t", 0))
	case "move":
		s.request(s.core.Reassign("t", 0, ids))
	case "grow":
		s.write(s.core.Grow("t", int(ids[0]))...)
	case "rebalance":
		s.write(s.core.Rebalance()...)
	case "delete":
		s.core.DeleteTopic("t")
	default:
		s.t.Fatalf("unknown step %q", step)
	}
	if !strings.HasSuffix(step, "&") {
		s.setBrokers()
		s.core.Reconsider("t")
		s.settle()
	}
}

func (s *story) outcome() string {
	p := s.stored
	text := fmt.Sprintf("leader %d of %v", p.Leader, p.ISR)
	add := func(when bool, format string, args ...any) {
		if when {
			text += fmt.Sprintf(", "+format, args...)
		}
	}
	add(len(p.Eligible) > 0, "eligible %v", p.Eligible)
	add(p.UncleanEpoch > 0, "unclean")
	add(!slices.Equal(p.Replicas, []int32{1, 2, 3}), "on %v", p.Replicas)
	add(len(s.removed) > 0, "removed from %v", s.removed)
	add(len(s.core.Deleted()) > 0, "deleted")
	for _, code := range []*kerr.Error{
		kerr.FencedLeaderEpoch, kerr.IneligibleReplica, kerr.NotController, kerr.InvalidUpdateVersion, kerr.InvalidRequest, kerr.StaleBrokerEpoch,
		kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable, kerr.EligibleLeadersNotAvailable, kerr.InvalidReplicaAssignment,
		kerr.NoReassignmentInProgress, kerr.UnknownTopicOrPartition,
	} {
		add(errors.Is(s.last, code), "%s", code.Message)
	}
	for id := range s.live {
		want := p.Leader
		if s.core.deleting["t"] != nil {
			want = none
		}
		leader, _ := s.views[id].Leader("t", 0)
		add(leader != want, "but broker %d thinks that %d leads", id, leader)
	}
	return text
}

func TestStories(t *testing.T) {
	for _, tc := range []struct{ name, script, want string }{
		{"an in-sync follower takes over", "kill 1", "leader 2 of [2 3]"},
		{"a dead follower leaves the ISR", "kill 3", "leader 1 of [1 2]"},
		{"a lagging replica never leads", "isr 1 2; isr 1; kill 1 2", "leader -1 of [1], eligible [2]"},
		{"the last member leads when it returns", "isr 1 2; kill 1 2; start 1", "leader 1 of [1], eligible [2]"},
		{"a whole cluster restarts", "kill 1 2 3; start 1 2 3", "leader 1 of [1 2 3]"},

		{"a quick restart is a death and a birth", "start 1", "leader 2 of [2 3]"},
		{"also when no controller saw it", "start 1&; new-controller", "leader 2 of [2 3]"},
		{"a new controller changes nothing else", "isr 1 3; new-controller", "leader 1 of [1 3]"},
		{"a restarted leader's old proposal is refused", "delay-isr 1; start 1; deliver", "leader 2 of [2 3], STALE_BROKER_EPOCH"},

		{"a delayed expansion cannot admit a restarted follower", "isr 1 2; delay-isr 1 2 3; start 3; deliver", "leader 1 of [1 2], FENCED_LEADER_EPOCH"},
		{"nor under a new controller", "isr 1 2; delay-isr 1 2 3; start 3&; new-controller; deliver", "leader 1 of [1 2], FENCED_LEADER_EPOCH"},
		{"a member's stale epoch is refused", "isr 1 2; delay-isr 1 2 3; naming-epoch 3; start 3; with-epochs 0 0; deliver", "leader 1 of [1 2], INELIGIBLE_REPLICA"},
		{"a dead broker cannot join", "kill 3; isr 1 2 3", "leader 1 of [1 2], INELIGIBLE_REPLICA"},
		{"a repeated proposal succeeds", "delay-isr 1 2; deliver; deliver", "leader 1 of [1 2]"},
		{"an overtaken one does not", "delay-isr 1 2; isr 1 3; deliver", "leader 1 of [1 3], INVALID_UPDATE_VERSION"},
		{"a newer leader epoch unmasks a deposed controller", "delay-isr 1; with-epochs 1 0; deliver", "leader 1 of [1 2 3], NOT_CONTROLLER"},
		{"so does a newer partition epoch", "delay-isr 1; with-epochs 0 1; deliver", "leader 1 of [1 2 3], NOT_CONTROLLER"},
		{"an ISR includes its leader", "isr 2 3", "leader 1 of [1 2 3], INVALID_REQUEST"},
		{"and only replicas", "isr 1 4", "leader 1 of [1 2 3], INVALID_REQUEST"},

		{"those who leave a small ISR stay eligible", "isr 1 2; isr 1; kill 1", "leader 2 of [2], eligible [1]"},
		{"until it is large enough again", "isr 1 2; isr 1; isr 1 3; kill 1 3", "leader -1 of [1 3]"},
		{"nobody is eligible with a minimum of one", "min 1; isr 1; kill 1", "leader -1 of [1]"},
		{"nor after the minimum is lowered", "isr 1; min 1; kill 1", "leader -1 of [1]"},
		{"nor after restarting under a leader", "isr 1 2; isr 1; start 2; kill 1", "leader -1 of [1]"},
		{"a last member that lost its page cache yields", "isr 1 2; isr 1; lose 1 50; start 1", "leader 2 of [2]"},
		{"one that lost nothing does not", "isr 1; start 1", "leader 1 of [1], eligible [2 3]"},
		{"it waits for the others", "isr 1 2; kill 2; lose 1 50; start 1", "leader -1 of [1], eligible [2]"},
		{"and cannot clear itself by restarting", "isr 1 2; kill 2; lose 1 50; start 1; vouch 1; start 1&; new-controller", "leader -1 of [1], eligible [2]"},
		{"after a power cut the longest log leads", "lose 1 70; lose 2 90; lose 3 80; start 1 2 3", "leader 2 of [2]"},
		{"once all have reported", "lose 1 70; lose 2 90; kill 3&; start 1 2", "leader -1 of [1 2 3]"},

		{"a wiped last member yields", "isr 1 2; isr 1; wipe 1; start 1", "leader 2 of [2]"},
		{"to one that lapsed, if nobody is still eligible", "isr 1 2; isr 1; start 2; lose 3 90; vouch 3; wipe 1; start 1", "leader 2 of [2]"},
		{"unless two have lost records", "isr 1 2; isr 1; wipe 2; start 2; wipe 1; start 1", "leader -1 of [1]"},
		{"or that one has since cleared itself", "isr 1 2; isr 1; lose 2 50; start 2; wipe 1; start 1; vouch 2; start 2", "leader -1 of [1]"},
		{"never to a stray log", "isr 1 2; isr 1; start 2; stray 3 90; wipe 1; start 1", "leader 2 of [2]"},
		{"even if it kept some records", "isr 1 2; isr 1; start 2; stray 3 90; lose 1 50; start 1", "leader 2 of [2]"},
		{"or the whole copy is shutting down", "isr 1 2; isr 1; stray 3 90; lose 1 50; shutdown 2; start 1", "leader -1 of [1], eligible [2]"},
		{"which leads when it returns", "isr 1 2; isr 1; stray 3 90; lose 1 50; shutdown 2; start 1; start 2", "leader 2 of [2]"},
		{"raising the minimum makes no copies", "min 1; isr 1; min 2; wipe 1; start 1", "leader -1 of [1]"},
		{"nor does restoring it", "isr 1 2; isr 1; start 2; min 1; min 2; wipe 1; start 1&; new-controller", "leader -1 of [1]"},
		{"nor does starting a move", "move 1; move 1 2 3; wipe 1; start 1", "leader -1 of [1], removed from [2 3]"},
		{"with a minimum of one it waits for an operator", "min 1; isr 1; wipe 1; start 1", "leader -1 of [1]"},
		{"who gets the longest log", "min 1; isr 1; wipe 1; lose 2 10; start 1; force", "leader 3 of [3], unclean"},
		{"Kafka is trusted as Kafka would", "kafka 1 2 3; isr 1; kill 1; start 1", "leader 1 of [1]"},
		{"but is never eligible", "kafka 2 3; isr 1; kill 1", "leader -1 of [1], eligible [2 3]"},

		{"a failed directory is a dead replica", "fail 1", "leader 2 of [2 3]"},
		{"which cannot rejoin", "fail 1; isr 1 2 3", "leader 2 of [2 3], INELIGIBLE_REPLICA"},
		{"until it follows again", "fail 1; fail; isr 1 2 3", "leader 2 of [1 2 3]"},
		{"a follower that refuses is not elected", "move 1 2; min 1; lose 2 50; damage 2; kill 1", "leader -1 of [1], on [1 2], removed from [3]"},
		{"nor admitted for what it once had", "isr 1 2; delay-isr 1 2 3; damage 3; deliver", "leader 1 of [1 2], FENCED_LEADER_EPOCH"},
		{"but is once it has caught up", "isr 1 2; damage 3; isr 1 2 3", "leader 1 of [1 2 3]"},
		{"a sole copy is re-elected at once", "move 1; wipe 1; start 1", "leader 1 of [1], on [1], removed from [2 3]"},
		{"unless it refuses", "move 1; wipe 1; fail 1; fail", "leader -1 of [1], on [1], removed from [2 3]"},
		{"which an operator can overrule", "move 1; wipe 1; fail 1; fail; force", "leader 1 of [1], unclean, on [1], removed from [2 3]"},
		{"a failure that passes needs no operator", "move 1; fail 1; fail", "leader 1 of [1], on [1], removed from [2 3]"},

		{"a topic may allow unclean elections", "min 1; allow-unclean; isr 1; lose 2 10; kill 1", "leader 3 of [3], unclean"},
		{"which are a last resort", "allow-unclean; isr 1; start 1", "leader 1 of [1], eligible [2 3]"},
		{"an election needs a live replica", "kill 1 2 3; force", "leader -1 of [1 2 3], ELIGIBLE_LEADERS_NOT_AVAILABLE"},
		{"and no leader", "force", "leader 1 of [1 2 3], ELECTION_NOT_NEEDED"},

		{"a stopping leader hands over", "shutdown 1", "leader 2 of [2 3]"},
		{"and stays out", "shutdown 1; isr 1 2 3", "leader 2 of [2 3], INELIGIBLE_REPLICA"},
		{"unless it is all there is", "isr 1; shutdown 1", "leader 1 of [1], eligible [2 3]"},
		{"until a follower catches up", "isr 1; shutdown 1; isr 1 3", "leader 3 of [3], eligible [1]"},
		{"the preferred leader returns", "start 1; isr 1 2 3; rebalance", "leader 1 of [1 2 3]"},
		{"only when in sync", "start 1; rebalance; prefer", "leader 2 of [2 3], PREFERRED_LEADER_NOT_AVAILABLE"},

		{"a move waits for the newcomer", "move 4 2 3", "leader 1 of [1 2 3], on [4 2 3 1]"},
		{"then drops the old replica", "move 4 2 3; isr 1 2 3 4", "leader 4 of [2 3 4], on [4 2 3], removed from [1]"},
		{"under any controller", "move 4 2 3; new-controller; isr 1 2 3 4", "leader 4 of [2 3 4], on [4 2 3], removed from [1]"},
		{"a move can be cancelled", "move 1 2 4; move", "leader 1 of [1 2 3], removed from [4]"},
		{"if there is one", "move", "leader 1 of [1 2 3], NO_REASSIGNMENT_IN_PROGRESS"},
		{"but not at the cost of committed records", "move 1 2 4; isr 1 4; kill 1; move", "leader 4 of [4], eligible [1], on [1 2 4 3], INVALID_REPLICA_ASSIGNMENT"},
		{"which a restarted replica may still hold", "move 1 2 4; isr 1 4; start 4; move", "leader 1 of [1], on [1 2 4 3], INVALID_REPLICA_ASSIGNMENT"},
		{"or one that is away while the rest are in doubt", "move 1 2 3 4; isr 1 2 4; wipe 1; wipe 2; kill 4&; start 1 2; move", "leader -1 of [1 2 4], on [1 2 3 4], INVALID_REPLICA_ASSIGNMENT"},
		{"it can always be widened", "move 1 2; isr 1 2; start 2; move 1 2 4; move 1 2 3 4", "leader 1 of [1], on [1 2 3 4], removed from [3]"},
		{"a move needs live brokers", "move 1 2 5", "leader 1 of [1 2 3], INVALID_REPLICA_ASSIGNMENT"},
		{"and different ones", "move 1 1", "leader 1 of [1 2 3], INVALID_REPLICA_ASSIGNMENT"},
		{"a topic gains what copies it can", "grow 5; isr 1 2 3 4; grow 5", "leader 1 of [1 2 3 4], on [1 2 3 4]"},

		{"deletion reaches every replica", "delete", "leader 1 of [1 2 3], removed from [1 2 3], deleted"},
		{"it waits for one that is away", "kill 3; delete; prefer", "leader 1 of [1 2], removed from [1 2], UNKNOWN_TOPIC_OR_PARTITION"},
		{"and ends when that returns", "kill 3; delete; start 3", "leader 1 of [1 2], removed from [1 2 3], deleted"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newStory(t)
			for step := range strings.SplitSeq(tc.script, "; ") {
				s.do(step)
			}
			if got := s.outcome(); got != tc.want {
				t.Errorf("%s\n got: %s\nwant: %s", tc.script, got, tc.want)
			}
		})
	}
}

// A broker with a failed directory creates only the logs that it is told are new.
func TestOnlyAnAddedReplicaIsToldThatItIsNew(t *testing.T) {
	s := newStory(t)
	s.do("move 1 2 4&")
	var told []int32
	for _, m := range s.core.Outbox() {
		if req, ok := m.Request.(*kmsg.LeaderAndISRRequest); ok && req.TopicStates[0].PartitionStates[0].IsNew {
			told = append(told, m.To)
		}
	}
	if !slices.Equal(told, []int32{4}) {
		t.Fatalf("brokers %v were told so", told)
	}
}
