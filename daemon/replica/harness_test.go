package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/config"
	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/protocol/dial"
	"ringlog/ring"
	"ringlog/ring/ringtest"
	"ringlog/segment"
	"ringlog/segment/disk/simdisk"
)

const (
	topicName = "events"
	patience  = time.Minute
)

var topicID = [16]byte{7}

type values = map[string]string

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, got, want error) {
	tb.Helper()
	if !errors.Is(got, want) {
		tb.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("still waiting until %s", what)
		}
	}
}

func receive[T any](tb testing.TB, from <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		tb.Fatal("no answer came")
	}
	return value
}

// stage is brokers with real managers, logs and sockets. The test plays their controller.
type stage struct {
	tb    testing.TB
	loops []*ring.Loop
	nodes []*node

	broker atomic.Pointer[config.Broker]
	topic  atomic.Pointer[config.Topic]
	view   atomic.Pointer[metadata.View]
	// unreachable makes every AlterPartition go unanswered; otherwise all are accepted.
	unreachable atomic.Bool
	proposals   atomic.Int32
}

func newStage(tb testing.TB, size int, broker values) *stage {
	s := &stage{tb: tb, loops: ringtest.Loops(tb, 2)}
	s.view.Store(metadata.Empty())
	s.configure(broker, nil)
	for id := range int32(size) {
		s.nodes = append(s.nodes, &node{stage: s, id: id, disk: simdisk.New(), dirs: []string{"/logs"}})
	}
	for _, n := range s.nodes {
		n.start()
		tb.Cleanup(n.stop)
	}
	return s
}

// configure replaces the settings of the brokers, unless nil, and of the topic.
func (s *stage) configure(broker, topic values) {
	if broker != nil || s.broker.Load() == nil {
		b, err := config.New(broker)
		check(s.tb, err)
		s.broker.Store(b)
	}
	t, err := s.broker.Load().Topic(topic)
	check(s.tb, err)
	s.topic.Store(t)
	for _, n := range s.nodes {
		n.ConfigChanged()
	}
}

func (s *stage) announce(topics ...kmsg.UpdateMetadataRequestTopicState) {
	r := &kmsg.UpdateMetadataRequest{Version: 8, TopicStates: topics}
	for _, n := range s.nodes {
		if n.Manager != nil {
			b := metadata.Broker{ID: n.id, Rack: fmt.Sprint("rack-", n.id), Endpoints: []metadata.Endpoint{
				{Listener: s.broker.Load().Network.InterBrokerListener, Host: "127.0.0.1", Port: n.port, Protocol: "PLAINTEXT"},
			}}
			r.LiveBrokers = append(r.LiveBrokers, b.Announce())
		}
	}
	view, _, err := s.view.Load().Apply(r)
	check(s.tb, err)
	s.view.Store(view)
}

// state is partition 0, on every broker of the stage.
func (s *stage) state(leader, epoch int32, isr ...int32) kmsg.LeaderAndISRRequestTopicPartition {
	state := kmsg.LeaderAndISRRequestTopicPartition{Leader: leader, LeaderEpoch: epoch, ZKVersion: 100 * epoch, ISR: isr, IsNew: epoch == 0}
	for _, n := range s.nodes {
		state.Replicas = append(state.Replicas, n.id)
	}
	return state
}

// elect tells the members of an ISR that the first of them leads partition 0.
func (s *stage) elect(epoch int32, isr ...int32) {
	s.tb.Helper()
	for _, id := range isr {
		check(s.tb, s.nodes[id].tell(s.state(isr[0], epoch, isr...)))
	}
}

// node is one broker, and its own Cluster.
type node struct {
	*stage
	*Manager
	id     int32
	disk   *simdisk.Disk
	dirs   []string
	server *server.Server
	port   int32

	epoch    atomic.Int64
	replaced bool
	leaving  bool
	rechecks atomic.Int32
	// onRequest and onResponse, if set, see each fetch that the node serves.
	onRequest  atomic.Pointer[func(*protocol.FetchRequest)]
	onResponse atomic.Pointer[func(*protocol.FetchResponse)]
	logged     lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func (b *lockedBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Contains(b.Bytes(), []byte(text))
}

func (n *node) start() {
	logger := slog.New(slog.NewTextHandler(&n.logged, nil))
	store, err := segment.Open(segment.Options{
		Dirs: n.dirs, FS: n.disk, Loops: n.stage.loops, Logger: logger,
		TailBytes: 32 << 20, JournalBytes: 256 << 10, MaxOpenFiles: 16, ProducerExpiryMs: math.MaxInt32,
	})
	check(n.tb, err)
	check(n.tb, errors.Join(store.Claim(n.id, "cluster"), store.Load()))
	n.epoch.Add(1)
	n.Manager = New(Options{BrokerID: n.id, Cluster: n, Store: store, Loops: n.stage.loops, Logger: logger})
	listener, err := server.Listen("PLAINTEXT", "127.0.0.1:0")
	check(n.tb, err)
	n.port = int32(listener.Address.Port())
	n.server, err = server.Start(n.stage.loops, []*server.Listener{listener}, fetchServer{n, n.Manager}, server.Options{Logger: logger})
	check(n.tb, err)
	n.announce()
}

func (n *node) stop() {
	if n.Manager == nil {
		return
	}
	n.server.Close(context.Background())
	n.Close()
	_ = n.store.Close() // some tests leave the disk broken
	n.Manager = nil
}

// restartOn stops the node and starts it on another disk, such as what a power cut left of its own.
func (n *node) restartOn(d *simdisk.Disk) {
	n.stop()
	n.disk = d
	n.start()
}

func (n *node) tell(states ...kmsg.LeaderAndISRRequestTopicPartition) error {
	return n.tellOf(topicName, topicID, states...)
}

func (n *node) tellOf(topic string, id [16]byte, states ...kmsg.LeaderAndISRRequestTopicPartition) (err error) {
	response := n.LeaderAndISR(&kmsg.LeaderAndISRRequest{Version: 7, TopicStates: []kmsg.LeaderAndISRRequestTopicState{
		{Topic: topic, TopicID: id, PartitionStates: states},
	}})
	for _, answer := range response.Topics[0].Partitions {
		err = errors.Join(err, kerr.ErrorForCode(answer.ErrorCode))
	}
	return err
}

func (n *node) View() *metadata.View             { return n.view.Load() }
func (n *node) BrokerEpoch() int64               { return n.epoch.Load() }
func (n *node) BrokerConfig() *config.Broker     { return n.broker.Load() }
func (n *node) TopicConfig(string) *config.Topic { return n.topic.Load() }
func (n *node) AskForRecheck()                   { n.rechecks.Add(1) }
func (n *node) Leaving() bool                    { return n.leaving }
func (n *node) DiskReplaced() bool               { return n.replaced }
func (n *node) RecordDisks() error               { return nil }

func (n *node) AlterPartition(_ context.Context, r *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error) {
	if n.proposals.Add(1); n.unreachable.Load() {
		return nil, context.DeadlineExceeded
	}
	response := &kmsg.AlterPartitionResponse{}
	for _, t := range r.Topics {
		answer := kmsg.AlterPartitionResponseTopic{TopidID: t.TopicID}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.AlterPartitionResponseTopicPartition{
				Partition: p.Partition, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch + 1, ISR: slices.Sorted(slices.Values(p.NewISR)),
			})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response, nil
}

func (n *node) Dial(ctx context.Context, to int32) (*dial.Conn, error) {
	endpoint, live := n.View().Broker(to).Endpoint(n.BrokerConfig().Network.InterBrokerListener)
	if !live {
		return nil, kerr.BrokerNotAvailable
	}
	return dial.Dialer{}.Dial(ctx, endpoint.Address())
}

func (n *node) Send(_ context.Context, to int32, r kmsg.Request) (kmsg.Response, error) {
	asked := r.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0]
	found, err := n.nodes[to].partition(asked.Partition).ListOffset(OffsetQuery{Timestamp: asked.Timestamp, LeaderEpoch: asked.CurrentLeaderEpoch, ReplicaID: n.id})
	answer := kmsg.ListOffsetsResponseTopicPartition{ErrorCode: protocol.Code(err), Offset: found.Offset}
	answer.UnknownTags.Set(protocol.DeletedProducersTag, found.DeletedProducers)
	return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Partitions: []kmsg.ListOffsetsResponseTopicPartition{answer}}}}, nil
}

// fetchServer serves a node's followers.
type fetchServer struct {
	node    *node
	manager *Manager
}

type fetchConnection struct {
	*Session
	slot *server.Slot
}

func (fetchServer) Policy(kmsg.Key) server.Policy { return server.Policy{MaxBytes: 1 << 20} }

func (f fetchServer) Serve(slot *server.Slot, body []byte) error {
	var request protocol.FetchRequest
	if err := request.Decode(body, slot.Version); err != nil {
		return err
	}
	if hook := f.node.onRequest.Load(); hook != nil {
		(*hook)(&request)
	}
	c, ok := slot.Conn.Attachment.(*fetchConnection)
	if !ok {
		c = &fetchConnection{}
		c.Session = f.manager.NewSession(slot.Loop(), func(response *protocol.FetchResponse) {
			if hook := f.node.onResponse.Load(); hook != nil {
				(*hook)(response)
			}
			response.MoveTo(&c.slot.Reply, c.slot.Version)
			c.slot.Finish(c.slot.Loop())
		})
		slot.Conn.Attachment = c
	}
	c.slot, slot.OnCancel = slot, c.Hurry
	c.Fetch(&request)
	return nil
}
