package group

import (
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/coordinator"
	"ringlog/daemon/coordinator/coordinatortest"
	wire "ringlog/protocol"
	"ringlog/protocol/batch"
)

type topicList struct{ topics []Topic }

func (l *topicList) All() iter.Seq[Topic] { return slices.Values(l.topics) }

func (l *topicList) ByName(name string) (Topic, bool) {
	return l.find(func(t Topic) bool { return t.Name == name })
}

func (l *topicList) ByID(id [16]byte) (Topic, bool) {
	return l.find(func(t Topic) bool { return t.ID == id })
}

func (l *topicList) find(matches func(Topic) bool) (Topic, bool) {
	if i := slices.IndexFunc(l.topics, matches); i >= 0 {
		return l.topics[i], true
	}
	return Topic{}, false
}

// world is a shard with the group "g", the topic "t" of four partitions, and
// clients that remember what they were last told.
type world struct {
	*coordinatortest.Bench[*Shard]
	t      testing.TB
	env    *Environment
	topics *topicList
	actors map[string]*actor
	ids    int
	ticket Ticket
	heard  []string
}

type actor struct {
	Identity
	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
	sight Sight
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, topics: &topicList{[]Topic{{"t", [16]byte{1}, 4}}}, actors: map[string]*actor{}}
	w.env = &Environment{
		MaxGroups: 1000, MaxBytes: 1 << 30,
		MinSessionTimeout: time.Second, MaxSessionTimeout: time.Hour, MaxGatherTime: 3 * time.Second, MaxClassicSize: 3, MaxHalfJoined: 2,
		ConsumerSessionTimeout: 10 * time.Second, ConsumerHeartbeatInterval: 5 * time.Second, MaxConsumerSize: 3,
		Assignors: []string{"uniform", "range"}, MaxOffsetMetadataBytes: 10, OffsetRetention: time.Minute, RetentionCheckInterval: 5 * time.Second,
		Topics:      func() Topics { return w.topics },
		ClassicOnly: func() bool { return false },
		NewID:       func() string { w.ids++; return strconv.Itoa(w.ids) },
		Logger:      slog.New(slog.DiscardHandler),
	}
	w.Bench = coordinatortest.New(t, func(c *coordinator.Core) *Shard { return NewShard(c, w.env) })
	return w
}

// tell plays stories, which are lines of "command -> all that clients hear next".
func tell(t *testing.T, stories map[string]string) {
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for line := range strings.Lines(strings.TrimSpace(story)) {
				commands, want, _ := strings.Cut(line, "->")
				if got := w.play(commands); got != strings.TrimSpace(want) {
					t.Fatalf("%s\ngot: %s", strings.TrimSpace(line), got)
				}
			}
		})
	}
}

func (w *world) play(commands string) string {
	w.heard = nil
	for command := range strings.SplitSeq(commands, ";") {
		words := append(strings.Fields(command), "", "")
		if err := w.do(words[0], words[1], words[2]); err != nil {
			w.refused(wire.Code(err))
		}
		w.Sleep(time.Millisecond)
		w.audit()
	}
	return strings.Join(w.heard, ", ")
}

func (w *world) hear(format string, args ...any) {
	w.heard = append(w.heard, fmt.Sprintf(format, args...))
}

func (w *world) refused(code int16) bool {
	if code != 0 {
		w.hear("%s", kerr.TypedErrorForCode(code).Message)
	}
	return code != 0
}

// actor "a2@i" has the instance id "i". The one named "-" is no member.
func (w *world) actor(name string) *actor {
	if w.actors[name] == nil {
		_, instance, _ := strings.Cut(name, "@")
		w.actors[name] = &actor{InstanceID: instance, Generation: -1}
	}
	return w.actors[name]
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func digits(text string) (indexes []int32) {
	for _, digit := range text {
		indexes = append(indexes, digit-'0')
	}
	return indexes
}

func (w *world) do(verb, name, arg string) error {
	s, a := w.Machine, w.actor(name)
	commit := &Commit{Group: "g", Identity: a.Identity, KnowsMemberEpochs: true, RetentionMs: -1, Offsets: []Offset{{Topic: "t", Offset: number(arg)}}}
	switch verb {
	case "sleep":
		w.Sleep(time.Duration(number(name)) * time.Second)
	case "failover":
		w.Failover()
	case "refuse":
		w.Refusal = kerr.NotEnoughReplicas
	case "accept":
		w.Refusal = nil
	case "topics": // names; the next word sets the ids and the size
		w.topics = &topicList{}
		for i, topic := range strings.Split(name, ",") {
			w.topics.topics = append(w.topics.topics, Topic{topic, [16]byte{arg[0] - '0' + byte(i)}, int32(number(arg[1:]))})
		}
	case "list":
		for _, g := range s.List() {
			w.hear("%s %s", g.GroupType, g.GroupState)
		}
	case "join", "knock":
		return w.join(name, arg, verb == "knock")
	case "sync":
		return w.sync(name, arg)
	case "beat":
		return s.Heartbeat("g", a.Identity)
	case "leave":
		return s.Leave("g", a.Identity)
	case "enter", "report", "idle", "deaf", "exit", "away":
		return w.consumerHeartbeat(verb, name, arg)
	case "commit":
		return s.Commit(commit)
	case "ticket":
		w.ticket = s.TakeTicket(7, 0)
	case "pend":
		defer s.ReturnTicket(w.ticket)
		return s.CommitInTransaction(commit, w.ticket)
	case "end":
		return s.WriteMarker(batch.Marker{ProducerID: 7, Commit: name == "commit"})
	case "fetch":
		f := Fetch{Group: "g", Generation: -1, RequireStable: name == "stable", Offsets: []Offset{{Topic: "t"}}}
		err := s.Fetch(&f)
		if !w.refused(wire.Code(f.Offsets[0].Err)) {
			w.hear("%d", f.Offsets[0].Offset)
		}
		return err
	case "delete":
		return s.DeleteGroup("g")
	case "forget":
		offsets := []Offset{{Topic: "t"}}
		err := s.DeleteOffsets("g", offsets)
		w.refused(wire.Code(offsets[0].Err))
		return err
	default:
		w.t.Fatalf("no command %q", verb)
	}
	return nil
}

// join reports the partitions that the member owns. knock is its two-step form.
func (w *world) join(name, owned string, knock bool) error {
	a := w.actor(name)
	subscription := kmsg.ConsumerMemberMetadata{
		Version: 1, Topics: []string{"t"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t", Partitions: digits(owned)}},
	}
	request := &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", MemberID: a.MemberID, InstanceID: orNull(a.InstanceID), SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 15_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	if knock {
		request.Version = 9
	}
	return w.Machine.Join(Client{ID: name}, a.sight, request, func(r *kmsg.JoinGroupResponse) {
		if a.MemberID = r.MemberID; w.refused(r.ErrorCode) {
			return
		}
		switch a.Generation = r.Generation; {
		case r.SkipAssignment:
			w.hear("%s skips %d", name, r.Generation)
		case r.LeaderID == r.MemberID:
			w.hear("%s leads %d of %d", name, r.Generation, len(r.Members))
		default:
			w.hear("%s in %d", name, r.Generation)
		}
	})
}

// sync takes a leader's plan in the form "a=01,b=23".
func (w *world) sync(name, plan string) error {
	a := w.actor(name)
	request := &kmsg.SyncGroupRequest{Group: "g", MemberID: a.MemberID, InstanceID: orNull(a.InstanceID), Generation: a.Generation}
	for share := range strings.SplitSeq(plan, ",") {
		member, indexes, _ := strings.Cut(share, "=")
		encoded := encodeAssignment(appendNamed(nil, w.topics, "t", digits(indexes)), w.topics)
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: w.actor(member).MemberID, MemberAssignment: encoded})
	}
	return w.Machine.Sync(request, func(r *kmsg.SyncGroupResponse) {
		if assigned, _ := readAssignment(r.MemberAssignment, w.topics); !w.refused(r.ErrorCode) {
			w.hear("%s has %s", name, w.spell(assigned))
		}
	})
}

func (w *world) spell(set partitionSet) string {
	text := ""
	for id, indexes := range set.byTopic() {
		topic, _ := w.topics.ByID(id)
		text += topic.Name + strings.NewReplacer(" ", "", "[", "", "]", "").Replace(fmt.Sprint(indexes))
	}
	return "[" + text + "]"
}

// consumerHeartbeat enters with a regular expression, reports what the member was
// last given, does that and loses the answer, reports nothing, exits, or goes away.
func (w *world) consumerHeartbeat(verb, name, regex string) error {
	a := w.actor(name)
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: name, InstanceID: orNull(a.InstanceID), MemberEpoch: a.Generation, RebalanceTimeoutMillis: 15_000,
		Topics: append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, a.owned...),
	}
	switch verb {
	case "enter":
		request.MemberEpoch, request.Topics, request.SubscribedTopicNames, request.SubscribedTopicRegex = 0, request.Topics[:0], []string{"t"}, &regex
	case "idle":
		request.Topics, request.RebalanceTimeoutMillis = nil, -1
	case "exit":
		request.MemberEpoch = epochLeaving
	case "away":
		request.MemberEpoch = epochAway
	}
	r, err := w.Machine.ConsumerHeartbeat(Client{ID: name}, a.sight, request)
	if err != nil || verb == "deaf" || r.MemberEpoch < 0 {
		return err
	}
	a.MemberID, a.Generation, a.owned = name, r.MemberEpoch, nil
	if r.Assignment != nil {
		for _, t := range r.Assignment.Topics {
			a.owned = append(a.owned, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
	}
	w.hear("%s at %d %s", name, r.MemberEpoch, w.spell(ownedPartitions(a.owned)))
	return nil
}
