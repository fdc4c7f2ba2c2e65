package replica

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol"
	"ringlog/protocol/batch"
	"ringlog/segment/disk/simdisk"
)

func TestFollowersCopyTheLeaderByteForByte(t *testing.T) {
	for name, id := range map[string][16]byte{"by topic id": topicID, "by name": {}} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 3, nil)
			for _, n := range []*node{s.nodes[1], s.nodes[2], s.nodes[0]} { // the leader hears last
				check(t, n.tellOf(topicName, id, s.state(0, 0, 0, 1, 2)))
			}
			s.nodes[0].produce(AcksAll, "a", strings.Repeat("b", 300<<10), "c")
			for _, n := range s.nodes[1:] {
				if !bytes.Equal(n.logBytes(), s.nodes[0].logBytes()) {
					t.Errorf("broker %d has not stored what was acknowledged", n.id)
				}
			}
		})
	}
}

func TestRestartedFollowerKeepsRecordsAboveItsStaleHighWatermark(t *testing.T) {
	s := newStage(t, 2, nil)
	s.elect(0, 0, 1)
	s.nodes[0].produce(AcksAll, "a", "b")
	s.nodes[0].stop()
	follower := s.nodes[1]
	follower.restartOn(follower.disk.PowerCut(1))
	check(t, follower.tell(s.state(0, 1, 0, 1)))
	if follower.highWatermark() >= 2 {
		t.Fatal("the high watermark is not stale, so this proves nothing")
	}
	s.elect(2, 1)
	follower.reader().want("a b", at(0, 0))
}

func TestDivergedLogsConvergeAfterLeadersAlternate(t *testing.T) {
	s := newStage(t, 2, nil)
	s.elect(0, 0, 1)
	s.nodes[0].produce(AcksAll, "common")
	for epoch, values := range [][]string{{"a1", "a2"}, {"b1"}, {"a3"}, {"b2", "b3", "b4"}} {
		leader, other := s.nodes[epoch%2], s.nodes[1-epoch%2]
		check(t, other.tell(s.state(-1, int32(2*epoch+1), 0, 1)))
		check(t, leader.tell(s.state(leader.id, int32(2*epoch+2), 0, 1)))
		leader.produce(AcksLeader, values...)
	}
	s.elect(9, 1, 0)
	s.nodes[1].produce(AcksAll, "end")
	s.nodes[0].awaitLog("common b1 b2 b3 b4 end")
}

func TestStaleOrDivergingFetchIsNoProgress(t *testing.T) {
	s := newStage(t, 2, nil)
	leader := s.nodes[0]
	check(t, leader.tell(s.state(0, 0, 0, 1)))
	leader.produce(AcksLeader, "a")
	check(t, leader.tell(s.state(0, 2, 0, 1)))
	leader.produce(AcksLeader, "b", "c")

	r := leader.reader()
	r.request.ReplicaID = 1
	position := at(0, 3)
	position.CurrentLeaderEpoch, position.LastFetchedEpoch = 1, 1
	r.want(kerr.FencedLeaderEpoch.Message, position)
	position.CurrentLeaderEpoch = 2
	if got := r.want("", position)[0].Diverging; got != (protocol.EpochEnd{Epoch: 0, EndOffset: 1}) || leader.highWatermark() != 0 {
		t.Fatalf("told of divergence at %+v, and committed %d records", got, leader.highWatermark())
	}
	position.LastFetchedEpoch = 2
	if got := r.want("", position)[0].HighWatermark; got != 3 {
		t.Fatalf("a sound fetch committed %d records", got)
	}
}

func TestLatestOffsetNeverGoesBackUnderANewLeader(t *testing.T) {
	s := newStage(t, 2, values{"replica.fetch.wait.max.ms": "20000"})
	s.elect(0, 0, 1)
	s.nodes[0].produce(AcksAll, "a")
	next := s.nodes[1]
	check(t, next.tell(s.state(1, 1, 0, 1)))
	query := OffsetQuery{Timestamp: Latest, LeaderEpoch: -1, ReplicaID: -1}
	_, err := next.partition(0).ListOffset(query)
	wantError(t, err, kerr.OffsetNotAvailable)
	next.reader().want("", at(0, 1))

	check(t, s.nodes[0].tell(s.state(1, 1, 0, 1)))
	eventually(t, "the latest offset is known", func() bool {
		found, err := next.partition(0).ListOffset(query)
		return err == nil && found.Offset == 1
	})
}

func TestISRShrinksOnlyWithTheControllersWordAndGrowsBack(t *testing.T) {
	s := newStage(t, 2, values{"replica.lag.time.max.ms": "600", "replica.fetch.wait.max.ms": "50"})
	leader := s.nodes[0]
	s.unreachable.Store(true)
	check(t, leader.tell(s.state(0, 0, 0, 1)))
	w := leader.startWrite(0, batchOf(nil, "a"), AcksAll, patience)
	eventually(t, "the leader has asked twice", func() bool { return s.proposals.Load() >= 2 })
	if len(w.outcome) > 0 || leader.highWatermark() > 0 {
		t.Fatal("an isolated leader committed a write")
	}
	wantError(t, receive(t, leader.startWrite(0, batchOf(nil, "b"), AcksAll, 0).outcome), kerr.RequestTimedOut)
	s.unreachable.Store(false)
	check(t, receive(t, w.outcome))
	leader.awaitISR(0)

	check(t, s.nodes[1].tell(s.state(0, 0, 0)))
	leader.awaitISR(0, 1)
	s.nodes[1].awaitLog("a b")
}

func TestMinISRRefusesWritesAndFreezesTheHighWatermark(t *testing.T) {
	s := newStage(t, 2, nil)
	s.configure(nil, values{"min.insync.replicas": "2"})
	leader := s.nodes[0]
	check(t, leader.tell(s.state(0, 0, 0, 1)))
	w := leader.startWrite(0, batchOf(nil, "a"), AcksAll, patience)
	s.elect(1, 0)
	wantError(t, receive(t, w.outcome), kerr.NotEnoughReplicasAfterAppend)
	wantError(t, receive(t, leader.startWrite(0, batchOf(nil, "refused"), AcksAll, patience).outcome), kerr.NotEnoughReplicas)
	leader.produce(AcksLeader, "b")
	leader.reader().want("", at(0, 0))

	s.configure(nil, values{"min.insync.replicas": "1"})
	leader.reader().want("a b", at(0, 0))
}

func TestAcknowledgedRecordsSurviveAPowerCutOnEveryReplica(t *testing.T) {
	s := newStage(t, 2, nil)
	s.elect(0, 0, 1)
	// A slow disk on the follower gives an early acknowledgement every chance to show.
	s.nodes[1].disk.Before(func(simdisk.Op) error {
		time.Sleep(5 * time.Millisecond)
		return nil
	})
	var cuts []*simdisk.Disk
	for seed := range uint64(6) {
		s.nodes[0].produce(AcksAll, "x")
		cuts = append(cuts, s.nodes[1].disk.PowerCut(seed), s.nodes[0].disk.PowerCut(seed))
	}
	for i, cut := range cuts {
		n := s.nodes[1-i%2]
		n.restartOn(cut)
		check(t, n.tell(s.state(-1, 1, 0, 1)))
		if _, end, intact := n.LogEnd(topicName, 0); end <= int64(i/2) || !intact {
			t.Fatalf("after %d acknowledgements, broker %d recovered %d records (intact: %t)", i/2+1, n.id, end, intact)
		}
	}
}

func TestFollowerTakesNoFetchAsAcknowledgementOfAnUnstoredTail(t *testing.T) {
	s := newStage(t, 2, nil)
	s.elect(0, 0, 1)
	follower, early := s.nodes[1].partition(0), atomic.Bool{}
	s.nodes[0].onRequest.Store(new(func(r *protocol.FetchRequest) {
		for _, p := range r.Partitions {
			early.CompareAndSwap(false, p.FetchOffset > follower.log.Offsets().Durable)
		}
	}))
	s.nodes[0].produce(AcksAll, strings.Split(strings.Repeat("x", 50), "")...)
	if early.Load() {
		t.Fatal("the follower vouched for records that it had not stored")
	}
}

func TestFollowerDropsBatchesThatChangedOnTheWay(t *testing.T) {
	for name, spoil := range map[string]func(batch.Batch){
		"from a later epoch": func(b batch.Batch) { b.SetLeaderEpoch(9) },
		"with other bytes":   func(b batch.Batch) { b[len(b)-2] ^= 1 },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 2, nil)
			var spoiled atomic.Bool
			s.nodes[0].onResponse.Store(new(func(r *protocol.FetchResponse) {
				if len(r.Partitions) > 0 && r.Partitions[0].Records.Len() > 0 && !spoiled.Swap(true) {
					b := batchOf(nil, "forged")
					spoil(b)
					r.Partitions[0].Records.Reset()
					r.Partitions[0].Records.AddBytes(b, nil)
				}
			}))
			s.elect(0, 0, 1)
			s.nodes[0].produce(AcksAll, "a")
			if !spoiled.Load() || !bytes.Equal(s.nodes[1].logBytes(), s.nodes[0].logBytes()) {
				t.Fatalf("the follower holds %q", valuesIn(s.nodes[1].logBytes()))
			}
		})
	}
}

func TestRebuiltReplicaRecognisesRetriesOfDeletedBatches(t *testing.T) {
	s := newStage(t, 2, nil)
	s.elect(0, 0)
	leader, rebuilt := s.nodes[0], s.nodes[1]
	leader.produce(AcksAll, "first")
	retried := batchOf(&batch.Producer{ID: 5}, "once")
	leader.produceTo(0, retried)
	leader.produce(AcksAll, "last")
	_, err := leader.partition(0).DeleteBefore(2)
	check(t, err)

	check(t, rebuilt.tell(s.state(0, 0, 0)))
	rebuilt.awaitLog("last")
	s.elect(1, 1)
	w := rebuilt.startWrite(0, retried, AcksAll, patience)
	if check(t, receive(t, w.outcome)); w.BaseOffset != 1 {
		t.Fatalf("the retry was stored again, at offset %d", w.BaseOffset)
	}
}

func TestFollowerStartsInsideTheLeadersFirstBatch(t *testing.T) {
	s := newStage(t, 2, nil)
	s.elect(0, 0)
	var b batch.Builder
	for _, value := range []string{"a", "b", "c"} {
		b.Add(time.Now().UnixMilli(), nil, []byte(value))
	}
	s.nodes[0].produceTo(0, b.Build(batch.None, nil))
	_, err := s.nodes[0].partition(0).DeleteBefore(2)
	check(t, err)
	check(t, s.nodes[1].tell(s.state(0, 0, 0)))
	eventually(t, "the logs match", func() bool {
		offsets := s.nodes[1].partition(0).log.Offsets()
		return offsets.Start == 2 && offsets.Durable == 3
	})
}

func TestDeleteRecordsWaitsForFollowers(t *testing.T) {
	s := newStage(t, 2, values{"replica.fetch.wait.max.ms": "20000"})
	s.elect(0, 0, 1)
	s.nodes[0].produce(AcksAll, "a", "b", "c")
	p := s.nodes[0].partition(0)
	_, err := p.DeleteBefore(4)
	wantError(t, err, kerr.OffsetOutOfRange)
	start, err := p.DeleteBefore(Latest)
	check(t, err)
	low, err := p.AwaitLowWatermark(t.Context(), start)
	if check(t, err); low != 3 || s.nodes[1].partition(0).log.Offsets().Start != 3 {
		t.Fatalf("the low watermark is %d, and the follower is at %+v", low, s.nodes[1].partition(0).log.Offsets())
	}
	s.configure(nil, values{"cleanup.policy": "compact"})
	_, err = p.DeleteBefore(3)
	wantError(t, err, kerr.PolicyViolation)
}

func TestNewPartitionDoesNotWaitForAParkedFetch(t *testing.T) {
	s := newStage(t, 2, values{"replica.fetch.wait.max.ms": "3600000", "replica.lag.time.max.ms": "7200000", "replica.socket.timeout.ms": "7200000"})
	for count := range int32(8) { // enough for some to share a fetcher
		for _, n := range s.nodes {
			check(t, n.tell(partitionStates(s.state(0, 0, 0, 1), count+1)[count]))
		}
		s.nodes[0].produceTo(count, batchOf(nil, "a"))
	}
}

func TestIdleFollowerNamesNoPartitions(t *testing.T) {
	s := newStage(t, 2, values{"replica.fetch.wait.max.ms": "5"})
	var empty atomic.Int32
	s.nodes[0].onRequest.Store(new(func(r *protocol.FetchRequest) {
		if empty.Add(1); len(r.Partitions) > 0 || r.Version != followerFetchVersion || r.ReplicaEpoch != 1 {
			empty.Store(0)
		}
	}))
	for _, n := range s.nodes {
		check(t, n.tell(partitionStates(s.state(0, 0, 0, 1), 40)...))
	}
	eventually(t, "many fetches in a row are empty, and nothing ticks", func() bool {
		return empty.Load() > 20 && len(s.nodes[0].ticking.nonEmpty) == 0
	})
}

func TestThrottlesHoldBackOnlyFollowersThatAreBehind(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			limits := values{"replica.fetch.max.bytes": "1", "replica.fetch.wait.max.ms": "5", side + ".replication.throttled.rate": "1"}
			throttled := values{side + ".replication.throttled.replicas": "*"}
			s := newStage(t, 2, limits)
			s.configure(nil, throttled)
			leader, follower := s.nodes[0], s.nodes[1]
			s.elect(0, 0)
			leader.produce(AcksAll, "a", "b", "c")
			check(t, follower.tell(s.state(0, 0, 0)))
			follower.awaitLog("a")
			time.Sleep(50 * time.Millisecond) // more would show only if the throttle failed
			follower.awaitLog("a")

			s.configure(nil, nil)
			leader.awaitISR(0, 1)
			s.configure(nil, throttled)
			leader.produce(AcksAll, "d", "e", "f")
		})
	}
}

func TestConsumersAreSentToAFollowerInTheirRack(t *testing.T) {
	s := newStage(t, 3, values{
		"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector", "replica.fetch.wait.max.ms": "20000",
	})
	s.elect(0, 0, 1)
	s.nodes[0].produce(AcksAll, "a")
	from := func(n *node, rack string) *reader {
		r := n.reader()
		r.request.Rack = rack
		return r
	}
	if got := from(s.nodes[0], "rack-1").want("", at(0, 0))[0].PreferredReadReplica; got != 1 {
		t.Fatalf("sent to broker %d", got)
	}
	from(s.nodes[0], "rack-2").want("a", at(0, 0)) // that one is not in sync
	from(s.nodes[1], "").want(kerr.NotLeaderForPartition.Message, at(0, 0))

	r := from(s.nodes[1], "rack-1")
	r.start(forever, at(0, 1))
	s.nodes[0].produce(AcksAll, "b")
	if got := summary(r.await().Partitions); got != "b" {
		t.Fatalf("the follower served %q", got)
	}
}

// Nothing more is written, as when the drop has left too few replicas to take writes.
func TestAFollowerDroppedWhileItsFetchIsParkedRejoins(t *testing.T) {
	s := newStage(t, 2, values{"replica.lag.time.max.ms": "1000", "replica.fetch.wait.max.ms": "900"})
	leader := s.nodes[0]
	leader.unreachable.Store(true)
	check(t, leader.tell(s.state(0, 0, 0, 1)))
	leader.produce(AcksLeader, "a")
	eventually(t, "the drop is proposed", func() bool { return leader.proposals.Load() > 0 })
	check(t, s.nodes[1].tell(s.state(0, 0, 0, 1)))
	eventually(t, "the follower has caught up", func() bool { return leader.highWatermark() == 1 })
	leader.unreachable.Store(false)
	eventually(t, "it is dropped", func() bool { return leader.logged.has("dropped lagging followers") })
	p := leader.partition(0)
	eventually(t, "it has rejoined", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.state.ISR()) == 2
	})
}
