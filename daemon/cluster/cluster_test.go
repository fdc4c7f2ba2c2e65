package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
	"ringlog/perf/rig"
	"ringlog/protocol"
)

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	defer rig.Cleanup()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// obedient is a broker without logs, which does as it is told until it is broken.
type obedient struct {
	broken     atomic.Bool
	instructed func(topic string)
	strays     []kmsg.StopReplicaRequestTopic
	stopped    atomic.Int32 // partitions
}

func (o *obedient) LeaderAndISR(req *kmsg.LeaderAndISRRequest) *kmsg.LeaderAndISRResponse {
	resp := &kmsg.LeaderAndISRResponse{}
	for _, t := range req.TopicStates {
		if o.instructed != nil {
			o.instructed(t.Topic)
		}
		answer := kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID}
		for _, p := range t.PartitionStates {
			outcome := kmsg.LeaderAndISRResponseTopicPartition{Partition: p.Partition}
			if o.broken.Load() {
				outcome.ErrorCode = kerr.KafkaStorageError.Code
			}
			answer.Partitions = append(answer.Partitions, outcome)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (o *obedient) StopReplica(req *kmsg.StopReplicaRequest) *kmsg.StopReplicaResponse {
	for _, t := range req.Topics {
		o.stopped.Add(int32(len(t.PartitionStates)))
	}
	return &kmsg.StopReplicaResponse{}
}

func (o *obedient) LatestEpoch(string, int32) int32 { return -1 }

func (o *obedient) Strays(*metadata.View) []kmsg.StopReplicaRequestTopic { return o.strays }

func (*obedient) LogEnd(string, int32) (int32, int64, bool) { return -1, 0, true }

func configure(t *testing.T, dir, zooKeeper string) *config.Broker {
	t.Helper()
	cfg, err := config.New(map[string]string{"log.dirs": dir, "zookeeper.connect": zooKeeper, "zookeeper.session.timeout.ms": "60000", "controller.socket.timeout.ms": "600000"})
	check(t, err)
	return cfg
}

func open(t *testing.T, cfg *config.Broker) *Cluster {
	t.Helper()
	c, err := Open(t.Context(), cfg, quiet)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

// identity advertises a loopback port on which nothing listens.
func identity(t *testing.T, id int32, directories ...string) Identity {
	t.Helper()
	port, err := rig.ReservePort()
	check(t, err)
	return Identity{ID: id, InterBrokerListener: "PLAINTEXT", Directories: directories, Endpoints: []metadata.Endpoint{
		{Listener: "PLAINTEXT", Host: "127.0.0.1", Port: int32(port), Protocol: "PLAINTEXT"},
	}}
}

// lone returns a joined broker 0 with the topic "t".
func lone(t *testing.T, replicas Replicas) *Cluster {
	t.Helper()
	c := open(t, configure(t, t.TempDir(), ""))
	check(t, c.Join(patiently(t), identity(t, 0, "disk"), replicas))
	_, err := c.EnsureTopic(patiently(t), "t")
	check(t, err)
	return c
}

func stateNode(t *testing.T, c *Cluster) store.Node {
	t.Helper()
	node, err := c.store.Get(znode.PartitionState("t", 0), nil)
	check(t, err)
	return node
}

func proposal(c *Cluster, leaderEpoch int32) *kmsg.AlterPartitionRequest {
	return &kmsg.AlterPartitionRequest{Topics: []kmsg.AlterPartitionRequestTopic{{
		TopicID: c.View().Topic("t").ID,
		Partitions: []kmsg.AlterPartitionRequestTopicPartition{
			{LeaderEpoch: leaderEpoch, NewEpochISR: []kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{{BrokerEpoch: -1}}},
		},
	}}}
}

// Nothing watches the epoch's node, so the controller is as unaware of its successor
// as one that was paused.
func TestADeposedControllerNeitherWritesNorJudges(t *testing.T) {
	for name, leaderEpoch := range map[string]int32{"a proposal that it would accept": 0, "one that it would refuse": -1} {
		t.Run(name, func(t *testing.T) {
			c := lone(t, &obedient{})
			check(t, store.Put(c.store, znode.ControllerEpoch, []byte("7")))
			resp, err := c.AlterPartition(patiently(t), proposal(c, leaderEpoch))
			if err == nil {
				err = kerr.ErrorForCode(resp.ErrorCode)
			}
			if node := stateNode(t, c); !errors.Is(err, kerr.NotController) || node.Version != 0 {
				t.Fatalf("it answered %v, and left version %d", err, node.Version)
			}
			_, err = c.EnsureTopic(patiently(t), "under-the-next-term")
			check(t, err)
		})
	}
}

// A write that was planned before a registration, but lands after it, would make the
// state seem to speak of the broker's new life.
func TestAWriteIsPlannedAgainIfABrokerRegistersMeanwhile(t *testing.T) {
	c := lone(t, &obedient{})
	check(t, c.asController(patiently(t), func(term *term) error {
		req := proposal(c, 0)
		req.Version, req.BrokerEpoch = 3, c.BrokerEpoch()
		changes, _ := term.core.AlterPartition(req)
		r, err := c.readRoster(nil)
		if err = errors.Join(err, c.register(r)); err != nil {
			return err
		}
		if applied, err := term.apply(changes); applied || len(changes) != 1 || err != nil {
			return fmt.Errorf("%d changes, applied: %t (%w)", len(changes), applied, err)
		}
		return nil
	}))
	if state, err := znode.DecodeState(stateNode(t, c).Data); err != nil || state.LeaderEpoch != 1 {
		t.Fatalf("the state is %+v (%v)", state, err)
	}
}

func TestAControllerWhoseTermsKeepFailingVacatesItsSeat(t *testing.T) {
	c := lone(t, &obedient{})
	for ctx := patiently(t); ; time.Sleep(time.Millisecond) {
		_ = c.asController(ctx, func(term *term) error { // there may be no term just now
			term.fail(errors.New("a fault of this broker's own"))
			return nil
		})
		seat, err := store.Find(c.store, znode.Controller, nil)
		if check(t, errors.Join(err, ctx.Err())); seat == nil {
			return
		}
	}
}

func TestRequestsForAnEarlierLifeOrFromADeposedControllerAreRefused(t *testing.T) {
	replicas := &obedient{}
	c := lone(t, replicas)
	for want, req := range map[*kerr.Error]*kmsg.StopReplicaRequest{
		kerr.StaleBrokerEpoch:     {ControllerEpoch: 1, BrokerEpoch: c.BrokerEpoch() - 1},
		kerr.StaleControllerEpoch: {ControllerEpoch: 0, BrokerEpoch: c.BrokerEpoch()},
	} {
		req.Topics = []kmsg.StopReplicaRequestTopic{{Topic: "t", PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{Delete: true}}}}
		resp, err := c.serve(patiently(t), req)
		if check(t, err); *errorCodeOf(resp) != want.Code || replicas.stopped.Load() > 0 {
			t.Errorf("got %+v, want %s", resp, want.Message)
		}
	}
}

func TestARequestThatWasOvertakenDoesNotTurnTheViewBack(t *testing.T) {
	c := lone(t, &obedient{})
	late := &kmsg.UpdateMetadataRequest{ControllerEpoch: 1, BrokerEpoch: c.BrokerEpoch()}
	late.UnknownTags.Set(protocol.SequenceTag, []byte{7: 1})
	metadata.MarkFull(late) // from before the topic
	resp, err := c.serve(patiently(t), late)
	if check(t, err); *errorCodeOf(resp) != kerr.StaleControllerEpoch.Code || c.View().Topic("t") == nil {
		t.Fatalf("it answered %+v", resp)
	}
}

// Replicas must know by the time that the controller answers with new leaders.
func TestABrokerIsLeavingBeforeItHasHandedOver(t *testing.T) {
	c := lone(t, &obedient{})
	c.view.set(&metadata.View{Brokers: []metadata.Broker{{ID: 0}, {ID: 1}}})
	var leaving sync.WaitGroup
	defer leaving.Wait()
	ctx := patiently(t)
	check(t, c.asController(ctx, func(*term) error { // which keeps the hand-over waiting
		leaving.Go(func() { c.Leave(context.WithoutCancel(ctx)) })
		for !c.Leaving() && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return ctx.Err()
	}))
}

func TestNothingIsObeyedBeforeRegistration(t *testing.T) {
	c := open(t, configure(t, t.TempDir(), ""))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if resp, err := c.serve(ctx, &kmsg.UpdateMetadataRequest{ControllerID: 5, BrokerEpoch: 3}); err == nil || c.View().ControllerID == 5 {
		t.Fatalf("it answered %+v", resp)
	}
}

func TestSettingsAreInForceBeforeAReplicaIsMade(t *testing.T) {
	replicas := &obedient{}
	c := open(t, configure(t, t.TempDir(), ""))
	var seen atomic.Int64
	replicas.instructed = func(topic string) { seen.CompareAndSwap(0, c.TopicConfig(topic).RetentionBytes) }
	check(t, c.Join(patiently(t), identity(t, 0, "disk"), replicas))
	for _, size := range []int64{111, 222} {
		seen.Store(0)
		topic := NewTopic{Name: "t", Partitions: 1, Copies: 1, Settings: map[string]string{"retention.bytes": fmt.Sprint(size)}}
		if check(t, c.CreateTopics(patiently(t), []NewTopic{topic}, false)[0].Err); seen.Load() != size {
			t.Fatalf("the replica saw %d, want %d", seen.Load(), size)
		}
		check(t, c.DeleteTopics(patiently(t), c.View().Topics())[0])
	}
	unchanged := func(current map[string]string) (map[string]string, error) { return current, nil }
	wantError(t, c.AlterSettings(patiently(t), TopicEntity("t"), unchanged), "does not exist")
}

func TestAFailedDirectoryTakesItsPartitionsOffline(t *testing.T) {
	replicas := &obedient{}
	c := lone(t, replicas)
	replicas.broken.Store(true)
	c.AskForRecheck()
	_, err := c.view.await(patiently(t), func(v *metadata.View) bool {
		p := v.Partition("t", 0)
		return p.Leader == metadata.None && slices.Equal(p.Offline, []int32{0})
	})
	check(t, err)
}

func TestOnlyADeletedTopicIsReportedAsDeleted(t *testing.T) {
	c := open(t, configure(t, t.TempDir(), ""))
	deleted := make(chan string, 10)
	c.OnTopicDeleted(func(name string) { deleted <- name })
	check(t, c.Join(patiently(t), identity(t, 0, "disk"), &obedient{}))
	check(t, errors.Join(c.EnsureTopics(patiently(t), []string{"deleted", "removed", "t"})...))
	check(t, c.DeleteTopics(patiently(t), c.View().Topics()[:1])[0])

	// The controller starts afresh when a node vanishes, and then cannot read "t".
	check(t, store.Put(c.store, znode.PartitionState("t", 0), []byte("garbled")))
	check(t, store.DeleteAll(c.store, znode.Topic("removed")))
	_, err := c.view.await(patiently(t), func(v *metadata.View) bool { return len(v.Topics()) == 0 })
	check(t, errors.Join(err, c.Close()))
	if got := []string{<-deleted, <-deleted}; len(deleted) > 0 || !slices.Equal(got, []string{"deleted", "removed"}) {
		t.Fatalf("reported %v and %d more", got, len(deleted))
	}
}

func TestAReplicaThatTheStoreStillAssignsIsNoStray(t *testing.T) {
	replicas := &obedient{}
	c := lone(t, replicas)
	c.obeying.Lock()
	defer c.obeying.Unlock()
	replicas.strays = []kmsg.StopReplicaRequestTopic{{Topic: "t", PartitionStates: make([]kmsg.StopReplicaRequestTopicPartitionState, 1)}}
	if c.deleteStrays(c.View()); replicas.stopped.Load() != 0 {
		t.Fatal("it was deleted")
	}
}

// blinking is a store that fails the first read of one node.
type blinking struct {
	store.Store
	path    string
	blinked atomic.Bool
}

func (b *blinking) Get(path string, w *store.Watcher) (store.Node, error) {
	if path == b.path && !b.blinked.Swap(true) {
		return store.Node{}, store.ErrUnavailable
	}
	return b.Store.Get(path, w)
}

func TestADeletionOutlastsAFailedReadOfItsTopic(t *testing.T) {
	first := lone(t, &obedient{})
	check(t, first.Close())
	c := open(t, first.static)
	check(t, c.store.Multi(store.Create(znode.Deletion("t"), nil)))
	c.store = &blinking{Store: c.store, path: znode.Topic("t")}
	wantError(t, c.Join(patiently(t), identity(t, 0, "disk"), &obedient{}), "unreachable")
	check(t, c.Close())
	if open(t, first.static).PartitionMayExist("t", 0) {
		t.Fatal("the topic is back")
	}
}

// cramped is a store that takes only short writes.
type cramped struct{ store.Store }

func (c cramped) Multi(ops ...store.Op) error {
	if len(ops) > 8 {
		return store.ErrTooLarge
	}
	return c.Store.Multi(ops...)
}

func TestChangesThatOverfillAWriteAreSplit(t *testing.T) {
	c := open(t, configure(t, t.TempDir(), ""))
	c.store = cramped{c.store}
	check(t, c.Join(patiently(t), identity(t, 0, "disk"), &obedient{}))
	check(t, c.CreateTopics(patiently(t), []NewTopic{{Name: "t", Partitions: 9, Copies: 1}}, false)[0].Err)
	if leader, _ := c.View().Leader("t", 8); leader != 0 {
		t.Fatalf("the last partition's leader is %d", leader)
	}
}

func TestALostDiskIsRememberedUntilItIsRecorded(t *testing.T) {
	cfg := configure(t, t.TempDir(), "")
	for i, tc := range []struct {
		directories      []string
		replaced, record bool
	}{
		{[]string{"a"}, false, false}, {[]string{"a", "b"}, false, false}, {[]string{"a", "c"}, true, false},
		{[]string{"a", "c"}, true, true}, {[]string{"c", "a"}, false, false},
	} {
		c := open(t, cfg)
		if check(t, c.Join(patiently(t), identity(t, 0, tc.directories...), &obedient{})); c.DiskReplaced() != tc.replaced {
			t.Fatalf("start %d: replaced is %t", i, !tc.replaced)
		}
		if tc.record {
			check(t, c.RecordDisks())
		}
		check(t, c.Close())
	}
}

func newChroot(t *testing.T) string {
	t.Helper()
	zk, err := rig.SharedZooKeeper()
	check(t, err)
	return zk.Chroot()
}

func TestOnlyItsOwnDirectoryLetsABrokerReplaceARegistration(t *testing.T) {
	cfg := configure(t, t.TempDir(), newChroot(t))
	stale := open(t, cfg)
	stale.self = identity(t, 0, "mine")
	check(t, stale.register(roster{}))

	ctx, cancel := context.WithTimeout(t.Context(), 3*retryDelay)
	defer cancel()
	if err := open(t, cfg).Join(ctx, identity(t, 0, "other"), &obedient{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a stranger's attempt gave %v", err)
	}
	heir := open(t, cfg)
	if check(t, heir.Join(patiently(t), identity(t, 0, "new", "mine"), &obedient{})); heir.BrokerEpoch() <= stale.BrokerEpoch() {
		t.Fatalf("epoch %d follows %d", heir.BrokerEpoch(), stale.BrokerEpoch())
	}
}

func TestUnreachableAddressesAreRefused(t *testing.T) {
	c := &Cluster{self: identity(t, 0)}
	peerAt := func(listener, host string) roster {
		broker := metadata.Broker{ID: 1, Endpoints: []metadata.Endpoint{{Listener: listener, Host: host}}}
		return roster{brokers: []registration{{Broker: broker}}}
	}
	check(t, c.checkReachable(peerAt("PLAINTEXT", "localhost")))
	wantError(t, c.checkReachable(peerAt("PLAINTEXT", "peer.invalid")), "could not reach this one")
	wantError(t, c.checkReachable(peerAt("OTHER", "localhost")), "no listener named PLAINTEXT")
}

func TestAnInterruptedImportIsFinishedByAnother(t *testing.T) {
	for _, renamed := range []bool{false, true} {
		c := lone(t, &obedient{})
		topicID, dir := c.View().Topic("t").ID, c.static.Storage.Dirs[0]
		generated, err := c.NewBrokerID()
		check(t, errors.Join(err, c.Close()))
		cfg := configure(t, dir, newChroot(t))
		check(t, Import(t.Context(), cfg, quiet))
		_, err = Open(t.Context(), c.static, quiet)
		wantError(t, err, "set zookeeper.connect")

		zk := open(t, cfg).store
		id, err := zk.Get(znode.ClusterID, nil)
		check(t, errors.Join(err, zk.Multi(store.Create(znode.Import, id.Data))))
		if !renamed {
			check(t, store.DeleteAll(zk, znode.Topics))
			check(t, os.Rename(filepath.Join(dir, importedName), filepath.Join(dir, embeddedName)))
		}
		_, err = Open(t.Context(), configure(t, t.TempDir(), cfg.ZooKeeper.Connect), quiet)
		wantError(t, err, "unfinished copy")
		check(t, Import(t.Context(), cfg, quiet))

		moved := open(t, cfg)
		check(t, moved.Join(patiently(t), identity(t, 0, "disk"), &obedient{}))
		next, err := moved.NewBrokerID()
		if check(t, err); moved.ClusterID() != c.ClusterID() || moved.View().TopicByID(topicID) == nil || next != generated+1 {
			t.Fatalf("cluster %s with %v; id %d follows %d", moved.ClusterID(), moved.View().Topics(), next, generated)
		}
	}
}

func TestUsersAreFollowedBeforeJoining(t *testing.T) {
	c, alice := open(t, configure(t, t.TempDir(), "")), UserEntity("alice")
	arrived := make(chan struct{})
	note := sync.OnceFunc(func() { close(arrived) })
	c.OnSettings(func() {
		if c.Overrides(alice) != nil {
			note()
		}
	})
	check(t, store.Put(c.store, alice.path(), znode.EncodeConfig(map[string]string{"producer_byte_rate": "1"})))
	check(t, c.store.Multi(store.CreateSequential(znode.ConfigChange, znode.EncodeConfigChange(string(alice)))))
	check(t, c.pass(patiently(t), arrived))
}
