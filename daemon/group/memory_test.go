package group

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Failover ends the old machine as the runtime would.
func (w *world) Failover() {
	w.Machine.Stop()
	w.Bench.Failover()
}

// audit weighs everything afresh. Every story and random schedule does so after each step.
func (w *world) audit() {
	total := 0
	for id, g := range w.Machine.groups {
		total += groupBytes + len(id) + g.offsets.weight()
		for _, table := range g.pending {
			total += table.weight()
		}
		if c := g.classic; c != nil {
			total += c.namesCharged
			for _, m := range c.members {
				total += m.weight(m.id, m.instanceID) + len(m.assignment)
			}
		}
		if c := g.consumer; c != nil {
			total += topicsWeight(c.topics)
			for _, m := range c.members {
				total += m.weight(m.id) + m.assigned.weight() + m.revoking.weight() + m.reported.weight()
			}
		}
	}
	if counted := w.env.ledger.bytes.Load(); counted != int64(total) {
		w.t.Fatalf("the ledger has %d bytes, and the groups %d", counted, total)
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func (w *world) joinWith(group string, metadata []byte, answer func(*kmsg.JoinGroupResponse)) error {
	return w.Machine.Join(Client{}, nil, &kmsg.JoinGroupRequest{
		Group: group, SessionTimeoutMillis: 3_600_000, ProtocolType: "flood", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: metadata}},
	}, answer)
}

func (w *world) enterWith(group, member string, epoch int32, topics []string, owned int) error {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: group, MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: 1000,
		SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if owned > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{})
	}
	for i := range int32(owned) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, i)
	}
	_, err := w.Machine.ConsumerHeartbeat(Client{}, nil, request)
	return err
}

func (w *world) commitWith(group string, partition int, metadata string) error {
	return w.Machine.Commit(&Commit{
		Group: group, Generation: -1, RetentionMs: -1,
		Offsets: []Offset{{Topic: "wide", Partition: int32(partition), Metadata: metadata}},
	})
}

func TestFloodsAreRefusedAndOtherGroupsGoOn(t *testing.T) {
	const limit, maxSteps = 4 << 20, 100_000
	large, ignore := make([]byte, 64<<10), func(*kmsg.JoinGroupResponse) {}
	names := make([]string, 2000)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	for name, step := range map[string]func(w *world, i int) error{
		"large joins":       func(w *world, i int) error { return w.joinWith(fmt.Sprint(i), large, ignore) },
		"small joins":       func(w *world, i int) error { return w.joinWith(fmt.Sprint(i), nil, ignore) },
		"joins of a group":  func(w *world, _ int) error { return w.joinWith("one", large, ignore) },
		"subscriptions":     func(w *world, i int) error { return w.enterWith("one", fmt.Sprint(i), 0, names, 0) },
		"assigned by us":    func(w *world, i int) error { return w.enterWith(fmt.Sprint(i), "m", 0, []string{"wide"}, 0) },
		"offsets' metadata": func(w *world, i int) error { return w.commitWith("one", i, string(large[:4096])) },
		"offsets of groups": func(w *world, i int) error { return w.commitWith(fmt.Sprint(i), 0, "") },
		"claimed partitions": func(w *world, i int) error {
			if err := w.enterWith(fmt.Sprint(i), "m", 0, []string{}, 0); err != nil {
				return err
			}
			return w.enterWith(fmt.Sprint(i), "m", 2, nil, 10_000)
		},
		"assigned by a leader": func(w *world, i int) error {
			sync := &kmsg.SyncGroupRequest{Group: fmt.Sprint(i), Generation: 1}
			if err := w.joinWith(sync.Group, nil, func(r *kmsg.JoinGroupResponse) { sync.MemberID = r.MemberID }); err != nil {
				return err
			}
			w.Sleep(minLull)
			sync.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: sync.MemberID, MemberAssignment: large}}
			return w.Machine.Sync(sync, func(*kmsg.SyncGroupResponse) {})
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.env.MaxBytes, w.env.MaxGroups, w.env.MaxClassicSize, w.env.MaxConsumerSize, w.env.MaxOffsetMetadataBytes = limit, 1e6, 1e6, 1e6, 4096
			w.topics.topics = append(w.topics.topics, Topic{"wide", [16]byte{2}, 5000})
			w.play("commit - 1")
			before := liveHeap()
			var err error
			for i := 0; err == nil && i < maxSteps; i++ {
				err = step(w, i)
				w.Log = nil
			}
			if !errors.Is(err, kerr.PolicyViolation) {
				t.Fatalf("the flood ended with %v", err)
			}
			if grown := liveHeap() - before; grown > 2*limit {
				t.Errorf("the groups take %d bytes", grown)
			}
			const want = "a leads 1 of 1, a has [t01], 2"
			if got := w.play("join a; sleep 1; sync a a=01; commit a 2; fetch"); got != want {
				t.Errorf("an earlier group then heard %q", got)
			}
		})
	}
}

func TestGroupsOverTheLimitLoadAndMakeRoomByGoing(t *testing.T) {
	w := newWorld(t)
	w.topics.topics = append(w.topics.topics, Topic{"wide", [16]byte{2}, 2})
	expect := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}
	for i := range 10 {
		expect("a commit", w.commitWith(fmt.Sprint(i), 0, ""), nil)
	}
	w.env.MaxBytes = w.env.ledger.bytes.Load() / 4
	w.Failover()
	expect("the same partition", w.commitWith("9", 0, ""), nil)
	expect("another partition, past twice the limit", w.commitWith("9", 1, ""), kerr.PolicyViolation)
	for i := range 6 {
		expect("deleting", w.Machine.DeleteGroup(fmt.Sprint(i)), nil)
	}
	expect("another partition", w.commitWith("9", 1, ""), nil)
	expect("a new group", w.commitWith("new", 0, ""), kerr.PolicyViolation)
	expect("deleting", errors.Join(w.Machine.DeleteGroup("6"), w.Machine.DeleteGroup("7")), nil)
	expect("a new group", w.commitWith("new", 0, ""), nil)
}
