package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// notificationLifetime is how long a notification of new settings is kept, at least.
const notificationLifetime = 15 * time.Minute

// term drives the controller's core for one controller epoch. It does not try to
// recover from a write that failed or went unanswered: it ends, and the next term
// starts from what the store says.
type term struct {
	*Cluster
	epochVersion int32
	started      time.Time
	jobs         chan func()
	cancel       context.CancelFunc
	done         chan struct{}

	// Only the term's goroutine touches the rest; err also once done has closed.
	ctx              context.Context //nolint:containedctx // ends with the term
	err              error
	core             *controller.Core
	watcher          *store.Watcher
	rosterVersion    int32
	layouts          map[string]int32 // the version of each topic's node
	links            map[int32]*link
	senders          sync.WaitGroup
	growing          map[string]bool // topics that may be gaining copies
	legacyMoves      []znode.Request // what the Reassignment node asked for
	legacyMovesAsked bool
	expiring         []string // notifications that the next purge removes
}

func startTerm(c *Cluster, epoch, epochVersion int32, w *store.Watcher, ended func()) *term {
	t := &term{
		Cluster: c, epochVersion: epochVersion, started: time.Now(), jobs: make(chan func()), done: make(chan struct{}), watcher: w,
		layouts: map[string]int32{}, links: map[int32]*link{}, growing: map[string]bool{},
	}
	t.ctx, t.cancel = context.WithCancel(c.life)
	t.core = controller.New(controller.Options{
		ID: c.self.ID, Epoch: epoch, Listener: c.self.InterBrokerListener,
		Policy: func(topic string) controller.Policy {
			settings := c.TopicConfig(topic)
			return controller.Policy{MinISR: settings.MinISR, UncleanElection: settings.UncleanElection}
		},
	})
	if !c.embedded() {
		c.logger.Info("this broker is now the controller", "epoch", epoch)
	}
	go func() {
		t.run()
		if t.ctx.Err() == nil {
			c.logger.Warn("this broker is no longer the controller", "epoch", epoch, "error", t.err)
		}
		t.cancel()
		t.senders.Wait()
		close(t.done)
		ended()
	}()
	return t
}

func (t *term) stop() {
	t.cancel()
	<-t.done
}

func (t *term) run() {
	rebalance, purge := time.NewTicker(t.static.Cluster.LeaderRebalanceInterval), time.NewTicker(notificationLifetime)
	defer rebalance.Stop()
	defer purge.Stop()
	t.watcher.Take()
	t.fail(t.load([]string{znode.BrokerIDs, znode.Topics, znode.Deletions, znode.LogDirEvents, znode.Reassignment, znode.PreferredElection}))
	for t.catchUp(); t.err == nil; t.catchUp() {
		select {
		case job := <-t.jobs:
			job()
		case <-t.watcher.Ready():
		case <-rebalance.C:
			if t.static.Cluster.AutoLeaderRebalance {
				t.fail(t.commit(t.core.Rebalance))
			}
		case <-purge.C:
			t.fail(t.purgeNotifications())
		case <-t.ctx.Done():
			t.fail(t.ctx.Err())
		}
	}
}

// fail ends the term, if err is not nil.
func (t *term) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

// catchUp reads what has changed in the store, and acts on all that is known.
func (t *term) catchUp() {
	for _, step := range []func() error{
		func() error { return t.load(t.watcher.Take()) },
		t.settle, t.growInternalTopics, t.protectGrownTopics, t.dispatch, t.removeDeleted, t.finishLegacyMoves,
	} {
		if t.err == nil {
			t.err = step()
		}
	}
}

func (t *term) purgeNotifications() error {
	if err := store.DeleteAll(t.store, t.expiring...); err != nil {
		return err
	}
	t.expiring = nil
	for _, parent := range znode.Notifications {
		names, err := t.store.Children(parent, nil)
		if err != nil && !errors.Is(err, store.ErrNoNode) {
			return err
		}
		t.expiring = append(t.expiring, mapSlice(names, func(name string) string { return parent + "/" + name })...)
	}
	return nil
}

var errNotController = fmt.Errorf("this broker is not the controller: %w", kerr.NotController)

// asController runs do on the term's goroutine, once the term has seen every write
// that this broker has made.
func (c *Cluster) asController(ctx context.Context, do func(*term) error) error {
	t := c.controller.get().term
	if t == nil {
		return errNotController
	}
	result := make(chan error, 1)
	job := func() {
		var err error
		if t.catchUp(); t.err == nil {
			err = do(t)
			t.catchUp()
		}
		switch {
		case errors.Is(t.err, store.ErrUnavailable):
			err = ForClient(t.err)
		case t.err != nil:
			err = errNotController
		}
		result <- err
	}
	select {
	case t.jobs <- job:
		return <-result
	case <-t.done:
		return errNotController
	case <-ctx.Done():
		return ctx.Err()
	}
}

// quiesce waits, if this broker is the controller, until the chosen brokers have
// answered all that they have been sent, and the answers have been acted on. It
// is a courtesy to the caller's client, so it gives up quietly.
func (c *Cluster) quiesce(ctx context.Context, chosen func(broker int32) bool) {
	var waits []func(context.Context)
	_ = c.asController(ctx, func(t *term) error {
		for id, l := range t.links {
			if chosen(id) {
				waits = append(waits, l.flush())
			}
		}
		return nil
	})
	for _, wait := range waits {
		wait(ctx)
	}
	_ = c.asController(ctx, func(*term) error { return nil })
}

// quiesceAll waits for every broker, but no longer than a silent one can stay registered.
func (c *Cluster) quiesceAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*c.static.ZooKeeper.SessionTimeout)
	defer cancel()
	c.quiesce(ctx, func(int32) bool { return true })
}
