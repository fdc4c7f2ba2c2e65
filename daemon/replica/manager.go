package replica

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/config"
	"ringlog/protocol"
	"ringlog/protocol/dial"
	"ringlog/ring"
	"ringlog/segment"
)

const (
	// maxMenders bounds the logs that are being truncated at once. More wait.
	maxMenders = 8
	// complaintInterval spaces out warnings that could otherwise repeat with every fetch.
	complaintInterval = 10 * time.Second
)

// Cluster is what replicas need to know of, and ask of, the rest of the cluster.
// A loop may call the methods up to TopicConfig; the others block.
type Cluster interface {
	View() *metadata.View
	BrokerEpoch() int64
	// Leaving reports whether the broker has begun to hand its partitions over.
	Leaving() bool
	BrokerConfig() *config.Broker
	TopicConfig(topic string) *config.Topic

	// AlterPartition's error means that the outcome is unknown.
	AlterPartition(ctx context.Context, r *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error)
	Send(ctx context.Context, broker int32, r kmsg.Request) (kmsg.Response, error)
	Dial(ctx context.Context, broker int32) (*dial.Conn, error)
	// AskForRecheck makes the controller ask about all of this broker's replicas again.
	AskForRecheck()
	// DiskReplaced reports whether the broker has started without a directory that it once had.
	DiskReplaced() bool
	// RecordDisks remembers the present directories, for the next DiskReplaced.
	RecordDisks() error
}

// Options are what a Manager is made of.
type Options struct {
	BrokerID int32
	Cluster  Cluster
	// Store must be loaded. It and the Loops must last until Close returns.
	Store  *segment.Store
	Loops  []*ring.Loop
	Logger *slog.Logger
	// MaxCursors, unless it is zero, lowers the bound on what fetch sessions remember.
	MaxCursors int64
}

// Manager holds this broker's partitions. It is safe from any goroutine.
type Manager struct {
	id      int32
	cluster Cluster
	store   *segment.Store
	loops   []*ring.Loop
	logger  *slog.Logger

	maxCursors int64

	table                                          atomic.Pointer[table]
	keptCursors                                    atomic.Int64
	compactions                                    atomic.Int64 // changes to any partition's compactedTo
	leaderThrottle, followerThrottle, moveThrottle throttle
	ticking, proposing                             *worklist
	complaints                                     rate.Sometimes
	tallies                                        tallies

	// flaws has the *segment.Flaw of each *segment.Log that awaits repair. mayRepair
	// rings when there is a new one, and when roles or in-sync replicas change.
	flaws     sync.Map
	mayRepair bell

	// control is held while the controller's word, a change of settings or a
	// failure is applied. It comes before every other lock.
	control       sync.Mutex
	fetchers      map[route]*fetcher
	watchers      map[string]LeadershipWatcher
	refusing      map[*Partition]int32 // the leader epochs in which they refused their roles
	tombstones    map[partitionKey]tombstone
	disksRecorded bool
	lacking       map[segment.Name]bool // until then, the assigned logs that could not be provided
	unmade        bool                  // a log could not be created, for a reason that may pass

	moves   moves
	menders chan struct{}
	chores  sync.WaitGroup
	ctx     context.Context //nolint:containedctx // it is the manager's lifetime
	cancel  context.CancelFunc
}

// New returns a manager that serves nothing until the controller assigns it partitions.
func New(o Options) *Manager {
	m := &Manager{
		id: o.BrokerID, cluster: o.Cluster, store: o.Store, loops: o.Loops, logger: o.Logger,
		maxCursors: min(cmp.Or(o.MaxCursors, maxKeptCursors), maxKeptCursors),
		ticking:    newWorklist(), proposing: newWorklist(), complaints: rate.Sometimes{Interval: complaintInterval},
		fetchers: map[route]*fetcher{}, watchers: map[string]LeadershipWatcher{},
		refusing: map[*Partition]int32{}, tombstones: map[partitionKey]tombstone{}, lacking: map[segment.Name]bool{},
		moves:   moves{pending: map[*segment.Log]*move{}, preferred: map[segment.Name]string{}},
		menders: make(chan struct{}, maxMenders), mayRepair: newBell(),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.table.Store(newTable())
	m.ConfigChanged()
	m.store.OnFailure(m.directoryFailed)
	m.chores.Go(m.runTicks)
	m.chores.Go(m.runProposals)
	m.chores.Go(m.runRefusals)
	m.chores.Go(m.runRepairs)
	m.chores.Go(m.runScrubs)
	return m
}

// Close stops following and leading, and fails whatever still waits.
func (m *Manager) Close() {
	m.control.Lock()
	m.cancel()
	for _, f := range m.fetchers {
		f.loop.Call(f.stop)
	}
	for p := range m.table.Load().all() {
		m.retire(p, kerr.NotLeaderForPartition, orders{})
		p.quarantining.Wait()
	}
	m.control.Unlock()
	m.moves.close()
	m.chores.Wait()
}

// Partition returns this broker's replica, without blocking. The topic is given by name or by id.
func (m *Manager) Partition(topic protocol.Topic, index int32) (*Partition, error) {
	if p := m.table.Load().find(topic, index); p != nil {
		return p, nil
	}
	view := m.cluster.View()
	known := view.Topic(topic.Name)
	if topic.Name == "" && topic.ID != [16]byte{} {
		if known = view.TopicByID(topic.ID); known == nil {
			return nil, kerr.UnknownTopicID
		}
	}
	if known == nil || index < 0 || int(index) >= len(known.Partitions) {
		return nil, kerr.UnknownTopicOrPartition
	}
	return nil, kerr.NotLeaderForPartition
}

func (m *Manager) complain(message string, args ...any) {
	m.complaints.Do(func() { m.logger.Warn(message, args...) })
}
