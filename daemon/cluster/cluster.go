// Package cluster makes a broker a member of its cluster. It registers the broker,
// stands for controller and drives the controller's core when it wins, keeps the
// metadata view and the dynamic settings, and creates topics. A broker without
// ZooKeeper is a cluster of one, over the embedded store.
//
// Three goroutines follow the store: the member (registration and election), the
// settings watcher, and, on the controller, the term, which alone touches the
// core. Methods may be called from any goroutine. Those without a context never
// block, unless they say so, and are safe on an event loop.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/peer"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
	"ringlog/protocol/dial"
)

// retryDelay is the pause before trying the store or a broker again.
const retryDelay = 100 * time.Millisecond

// Identity is what a broker tells the cluster about itself.
type Identity struct {
	ID                  int32
	Rack                string
	Endpoints           []metadata.Endpoint
	InterBrokerListener string
	// Dialer connects to that listener of other brokers.
	Dialer dial.Dialer
	// Directories are the ids of its log directories.
	Directories []string
}

// Replicas is the part of a broker that obeys the controller. Its methods may
// block, and are called one at a time, with requests that have passed the fences.
type Replicas interface {
	LeaderAndISR(*kmsg.LeaderAndISRRequest) *kmsg.LeaderAndISRResponse
	StopReplica(*kmsg.StopReplicaRequest) *kmsg.StopReplicaResponse
	// Strays lists the logs that a view assigns to other brokers only, for StopReplica to delete.
	Strays(*metadata.View) []kmsg.StopReplicaRequestTopic
	// LatestEpoch is the leader epoch of a log's last record, or -1. The log need not be assigned.
	LatestEpoch(topic string, partition int32) int32
	// LogEnd is as for controller.LogEnd.
	LogEnd(topic string, partition int32) (lastEpoch int32, end int64, intact bool)
}

// Cluster is one broker's membership.
type Cluster struct {
	static      *config.Broker
	logger      *slog.Logger
	store       store.Store
	clusterID   string
	decoySecret []byte
	settings    *settings
	peers       peer.Pool

	life       context.Context //nolint:containedctx // ends the background goroutines
	end        context.CancelFunc
	background sync.WaitGroup
	closeStore func() error

	// Set before registered closes, and constant from then on.
	self           Identity
	replicas       Replicas
	onTopicDeleted []func(name string)

	registered   chan struct{}
	joined       chan struct{}
	brokerEpoch  atomic.Int64
	diskReplaced atomic.Bool
	leaving      atomic.Bool
	view         latest[metadata.View]
	controller   latest[seat]
	makeup       atomic.Pointer[makeup]
	liveness     liveness
	producerIDs  chan int64
	rechecks     *store.Watcher

	obeying         sync.Mutex // held while a controller's request is applied
	controllerEpoch int32      // the highest obeyed
	obeyed          uint64     // the sequence of its latest request
}

// Open connects to the store, and founds a cluster in it if there is none.
func Open(ctx context.Context, cfg *config.Broker, logger *slog.Logger) (*Cluster, error) {
	s, err := openStore(ctx, cfg, logger)
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		static: cfg, logger: logger, store: s, closeStore: sync.OnceValue(s.Close), settings: newSettings(s, cfg, logger),
		registered: make(chan struct{}), joined: make(chan struct{}),
		producerIDs: make(chan int64, producerIDBlock/2), rechecks: store.NewWatcher(),
	}
	c.life, c.end = context.WithCancel(context.WithoutCancel(ctx))
	c.brokerEpoch.Store(-1)
	c.view.set(metadata.Empty())
	c.controller.set(&seat{id: metadata.None})
	if err = c.noteFounder(ctx); err == nil {
		c.clusterID, err = found(s)
	}
	if err == nil {
		c.decoySecret, err = shareDecoySecret(s)
	}
	if err == nil {
		err = cmp.Or(c.settings.catchUp(), c.warnIfOpen())
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	// Recovery may outlast a notification, and clients log in before Join returns.
	c.Follow("following the settings", c.settings.feed.Watcher, c.settings.catchUp)
	return c, nil
}

func found(s store.Store) (clusterID string, err error) {
	if err := refuseUnfinished(s); err != nil {
		return "", err
	}
	if err := store.Ensure(s, znode.Skeleton(znode.IDText(znode.NewID()))); err != nil {
		return "", err
	}
	node, err := s.Get(znode.ClusterID, nil)
	if err != nil {
		return "", err
	}
	return znode.DecodeClusterID(node.Data)
}

func (c *Cluster) embedded() bool { return c.static.ZooKeeper.Connect == "" }

// ClusterID is the same for every member, and for ever.
func (c *Cluster) ClusterID() string { return c.clusterID }

// Store is the tree of znodes.
func (c *Cluster) Store() store.Store { return c.store }

// View is what the controller last said.
func (c *Cluster) View() *metadata.View { return c.view.get() }

// BrokerID is this broker's id, once Join has been called.
func (c *Cluster) BrokerID() int32 { return c.BrokerConfig().ID }

// BrokerEpoch identifies this broker's current registration. It is -1 before the first.
func (c *Cluster) BrokerEpoch() int64 { return c.brokerEpoch.Load() }

// OnTopicDeleted adds a function to call when a topic is deleted. Call it before Join.
func (c *Cluster) OnTopicDeleted(notify func(name string)) {
	c.onTopicDeleted = append(c.onTopicDeleted, notify)
}

// NewBrokerID blocks to generate an id above reserved.broker.max.id.
func (c *Cluster) NewBrokerID() (int32, error) {
	for {
		node, err := c.store.Get(znode.BrokerSequence, nil)
		if err == nil {
			err = c.store.Multi(store.Set(znode.BrokerSequence, nil, node.Version))
		}
		if !errors.Is(err, store.ErrVersion) {
			return c.static.Cluster.MaxReservedID + node.Version + 1, err
		}
	}
}

// Join registers the broker, whose listeners must already be served, and waits
// to hear from the controller.
func (c *Cluster) Join(ctx context.Context, self Identity, replicas Replicas) error {
	c.self, c.replicas, c.peers.Dialer = self, replicas, self.Dialer
	if err := c.settings.identify(self.ID); err != nil {
		return err
	}
	if err := c.registerFirst(ctx); err != nil {
		return err
	}
	close(c.registered)

	// A cluster may be between controllers for a while, and a broker that gave
	// up would make that worse. Alone, a failure will not mend.
	wait, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	m := newMember(c)
	if c.embedded() {
		m.failed = giveUp
	} else {
		defer time.AfterFunc(2*c.static.ZooKeeper.SessionTimeout, func() { giveUp(nil) }).Stop()
	}
	c.background.Go(m.run)
	c.background.Go(c.sendRechecks)
	if _, err := c.view.await(wait, func(v *metadata.View) bool { return v.Broker(self.ID) != nil }); err == nil {
		c.quiesce(wait, func(id int32) bool { return id == self.ID })
	}
	switch {
	case wait.Err() == nil:
	case ctx.Err() != nil || c.embedded():
		return context.Cause(wait)
	default:
		c.logger.Warn("no controller has reached this broker yet; check that the others can connect to its advertised address")
	}
	c.background.Go(c.supplyProducerIDs)
	close(c.joined)
	return nil
}

// CurrentView is View for answering clients: it waits until the broker has joined,
// as an empty view would tell them that their topics are gone.
func (c *Cluster) CurrentView(ctx context.Context) (*metadata.View, error) {
	if err := c.pass(ctx, c.joined); err != nil {
		return nil, err
	}
	return c.view.await(ctx, func(v *metadata.View) bool { return len(v.Brokers) > 0 })
}

var errStopping = fmt.Errorf("the broker is stopping: %w", kerr.BrokerNotAvailable)

// pass waits for a gate to close.
func (c *Cluster) pass(ctx context.Context, gate <-chan struct{}) error {
	if closed(gate) {
		return nil
	}
	select {
	case <-gate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.life.Done():
		return errStopping
	}
}

func closed(gate <-chan struct{}) bool {
	select {
	case <-gate:
		return true
	default:
		return false
	}
}

// Follow keeps something in step with the store, as persist does, on a goroutine of its own.
func (c *Cluster) Follow(what string, w *store.Watcher, step func() error) {
	c.background.Go(func() { c.persist(what, w, step) })
}

// persist runs step now, whenever w fires, and until it succeeds, for as long as
// the broker is a member. It logs an error once, however often it repeats.
func (c *Cluster) persist(what string, w *store.Watcher, step func() error) {
	for logged := ""; c.life.Err() == nil; w.Take() {
		if err := step(); err != nil {
			if err.Error() != logged && c.life.Err() == nil {
				logged = err.Error()
				c.logger.Warn("trouble "+what+"; retrying", "error", err)
			}
			peer.Sleep(c.life, retryDelay)
			continue
		}
		logged = ""
		select {
		case <-w.Ready():
		case <-c.life.Done():
		}
	}
}

// ForClient gives a store's error the code that a client should see.
func ForClient(err error) error {
	switch {
	case errors.Is(err, store.ErrUnavailable):
		return fmt.Errorf("%w: %w", store.ErrUnavailable, kerr.RequestTimedOut)
	case errors.Is(err, store.ErrTooLarge):
		return fmt.Errorf("%w: %w", err, kerr.PolicyViolation)
	}
	return err
}
