package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
	"ringlog/perf/rig"
	"ringlog/protocol/batch"
)

// znodes opens the test's own session with the cluster's ZooKeeper.
func (c *cluster) znodes() store.Store {
	c.t.Helper()
	s, err := store.OpenZooKeeper(c.t.Context(), store.ZooKeeperOptions{
		Connect: c.zooKeeper, SessionTimeout: patience, ConnectTimeout: patience, Logger: slog.New(slog.DiscardHandler),
	})
	check(c.t, err)
	c.t.Cleanup(func() { s.Close() })
	return s
}

func znodeAt(t testing.TB, s store.Store, path string) store.Node {
	t.Helper()
	node, err := s.Get(path, nil)
	check(t, err)
	return node
}

func awaitNoZnode(t testing.TB, s store.Store, path string) {
	t.Helper()
	eventually(t, path+" to go", func() error {
		if _, err := s.Get(path, nil); !errors.Is(err, store.ErrNoNode) {
			return fmt.Errorf("reading it gave %w", err)
		}
		return nil
	})
}

// awaitOutOfSync waits until a broker is in none of a topic's ISRs.
func (c *cluster) awaitOutOfSync(topic string, b *rig.Broker) {
	c.t.Helper()
	c.awaitPartitions(topic, "ISRs without "+b.Name, func(p kmsg.MetadataResponseTopicPartition) bool {
		return p.Leader >= 0 && !slices.Contains(p.ISR, b.ID)
	})
}

// refusedStart returns what a broker that must not start says.
func refusedStart(t testing.TB, b *rig.Broker) string {
	t.Helper()
	if check(t, b.Launch()); b.Wait() == nil {
		t.Fatalf("%s started", b.Name)
	}
	return b.Tail(1)
}

// The sessions outlast this test, so nothing in it can have waited for one to expire.
func TestFailoverAndRejoiningDoNotWaitForSessions(t *testing.T) {
	t.Parallel()
	const topic = "ledger"
	c := startCluster(t, 3, settings{"zookeeper.session.timeout.ms": "120000"})
	c.createTopic(topic, 6, 3, nil)
	zk, l := c.znodes(), c.startLoad(topic)
	for _, offset := range []int32{0, 1} { // the controller, then another
		victim := c.brokers[(c.controller().ID+offset)%3]
		before := znodeAt(t, zk, znode.Broker(victim.ID))
		l.awaitProgress(200)
		victim.Kill()
		c.awaitOutOfSync(topic, victim)
		l.awaitProgress(500)
		awaitOutput(t, c.controller(), fmt.Sprintf(`treating it as dead" broker=%d`, victim.ID))
		if znodeAt(t, zk, znode.Broker(victim.ID)).Created != before.Created {
			t.Fatal("the registration was not left alone")
		}
		c.start(victim)
		c.awaitInSync(topic)

		epoch := znodeAt(t, zk, znode.Broker(victim.ID)).Created
		for _, tc := range []struct {
			controllerEpoch int32
			brokerEpoch     int64
			want            error
		}{{1000, before.Created, kerr.StaleBrokerEpoch}, {1, epoch, kerr.StaleControllerEpoch}} {
			stop := &kmsg.StopReplicaRequest{Version: 3, ControllerEpoch: tc.controllerEpoch, BrokerEpoch: tc.brokerEpoch, Topics: []kmsg.StopReplicaRequestTopic{
				{Topic: topic, PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: -2, Delete: true}}},
			}}
			lead := &kmsg.LeaderAndISRRequest{Version: 7, ControllerEpoch: tc.controllerEpoch, BrokerEpoch: tc.brokerEpoch}
			update := &kmsg.UpdateMetadataRequest{Version: 8, ControllerEpoch: tc.controllerEpoch, BrokerEpoch: tc.brokerEpoch}
			wantAnswer(t, "StopReplica", askAt[*kmsg.StopReplicaResponse](t, victim.Addr, stop).ErrorCode, tc.want)
			wantAnswer(t, "LeaderAndIsr", askAt[*kmsg.LeaderAndISRResponse](t, victim.Addr, lead).ErrorCode, tc.want)
			wantAnswer(t, "UpdateMetadata", askAt[*kmsg.UpdateMetadataResponse](t, victim.Addr, update).ErrorCode, tc.want)
		}
	}

	twin, err := rig.NewRinglog(rig.Options{Dir: t.TempDir(), ID: 1, ZooKeeper: c.zooKeeper})
	check(t, err)
	supervise(t, twin.Process)
	wantText(t, refusedStart(t, twin), "broker id 1 is already registered", c.brokers[1].Addr)

	for _, b := range c.brokers {
		b.Kill()
	}
	c.start(c.brokers...)
	l.awaitProgress(200)
	l.verify()
}

func TestABrokerThatStopsCleanlyIsNotReportedDead(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	for _, b := range c.brokers {
		c.stop(b)
		c.start(b)
	}
	for _, b := range c.brokers {
		if strings.Contains(b.Output(), "treating it as dead") {
			t.Errorf("%s raised a false alarm", b.Name)
		}
	}
}

func TestAFrozenControllerIsReplacedAndHarmlessOnceThawed(t *testing.T) {
	t.Parallel()
	const topic = "ledger"
	c := startCluster(t, 3, settings{"zookeeper.session.timeout.ms": "3000", "leader.imbalance.check.interval.seconds": "1"})
	c.createTopic(topic, 3, 3, nil)
	l := c.startLoad(topic)
	l.awaitProgress(200)
	zombie := c.controller()
	zombie.Freeze()
	c.awaitOutOfSync(topic, zombie)
	zombie.Thaw()
	l.awaitProgress(500)
	c.awaitPartitions(topic, "preferred leaders", func(p kmsg.MetadataResponseTopicPartition) bool {
		return len(p.ISR) == 3 && p.Leader == p.Replicas[0]
	})
	l.awaitProgress(200)
	l.verify()
	c.stopAndCompareLogs(t, topic, 3)
}

// startRelayed runs brokers that each reach ZooKeeper through their own relay.
func startRelayed(t *testing.T, size int) (*cluster, []*rig.Relay) {
	c := newCluster(t, newChroot(t))
	addr, chroot, _ := strings.Cut(c.zooKeeper, "/")
	relays := make([]*rig.Relay, size)
	for i := range relays {
		relay, err := rig.NewRelay(addr)
		check(t, err)
		t.Cleanup(relay.Close)
		relays[i] = relay
		c.add(rig.Options{Settings: settings{"zookeeper.connect": relay.Addr + "/" + chroot, "zookeeper.session.timeout.ms": "3000", "replica.lag.time.max.ms": "1500"}})
	}
	c.start(c.brokers...)
	return c, relays
}

func TestPartitionsServeWhileZooKeeperIsUnreachable(t *testing.T) {
	t.Parallel()
	const topic = "ledger"
	c, relays := startRelayed(t, 3)
	c.createTopic(topic, 3, 3, nil)
	zk, l := c.znodes(), c.startLoad(topic)
	l.awaitProgress(200)
	for _, relay := range relays {
		relay.Cut()
	}
	refusal := createAt(t, c.brokers[0], shaped("later", 1, 1))[0]
	wantAnswer(t, "creation", refusal.ErrorCode, kerr.RequestTimedOut)
	wantText(t, *refusal.ErrorMessage, "ZooKeeper is unreachable")
	listed := askAt[*kmsg.ListPartitionReassignmentsResponse](t, c.brokers[1].Addr, &kmsg.ListPartitionReassignmentsRequest{})
	wantText(t, *listed.ErrorMessage, "ZooKeeper is unreachable")
	for _, b := range c.brokers {
		awaitNoZnode(t, zk, znode.Broker(b.ID))
	}
	l.awaitProgress(500)

	for _, relay := range relays {
		relay.Mend()
	}
	eventually(t, "creation", func() error {
		if code := createAt(t, c.brokers[0], shaped("later", 1, 3))[0].ErrorCode; code != kerr.TopicAlreadyExists.Code {
			return kerr.ErrorForCode(code)
		}
		return nil
	})
	c.awaitInSync("later")
	l.awaitProgress(500)
	l.verify()
}

// The leader is also the controller, so only ZooKeeper stands between it and an
// ISR of itself alone.
func TestAnIsolatedLeaderAcknowledgesNothingOnItsOwn(t *testing.T) {
	t.Parallel()
	const topic = "ledger"
	c, relays := startRelayed(t, 2)
	zombie := c.controller()
	heir := c.brokers[1-zombie.ID]
	wantAnswer(t, "creation", createAt(t, zombie, shaped(topic, -1, -1, []int32{zombie.ID, heir.ID}))[0].ErrorCode, nil)
	c.produce(numbered(topic, 0, 10)...)

	relays[zombie.ID].Cut()
	eventually(t, "the heir to lead", func() error {
		if p := metadataOf(t, heir, 12, false, topic)[0].Partitions[0]; p.Leader != heir.ID {
			return fmt.Errorf("it sees %+v", p)
		}
		return nil
	})
	request := produceOne(topic, "lost")
	request.TimeoutMillis = 2500 // well past replica.lag.time.max.ms
	if got := askAt[*kmsg.ProduceResponse](t, zombie.Addr, request).Topics[0].Partitions[0]; got.ErrorCode == 0 {
		t.Fatalf("the deposed leader acknowledged offset %d", got.BaseOffset)
	}
	wantOutcome(t, "the heir", nil, func() error { // a new controller names the leaders before it tells them to lead
		return kerr.ErrorForCode(askAt[*kmsg.ProduceResponse](t, heir.Addr, produceOne(topic, "kept")).Topics[0].Partitions[0].ErrorCode)
	})

	relays[zombie.ID].Mend()
	eventually(t, "the old leader to rejoin", func() error {
		if p := metadataOf(t, heir, 12, false, topic)[0].Partitions[0]; len(p.ISR) != 2 {
			return fmt.Errorf("the heir sees %+v", p)
		}
		return nil
	})
	if records := c.consume(topic); len(records) != 11 || string(records[10].Value) != "kept" {
		t.Fatalf("the topic has %d records", len(records))
	}
	c.stopAndCompareLogs(t, topic, 1)
}

func produceOne(topic, value string) *kmsg.ProduceRequest {
	var builder batch.Builder
	builder.Add(time.Now().UnixMilli(), nil, []byte(value))
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 100_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: builder.Build(batch.None, nil)}}},
	}}
}
