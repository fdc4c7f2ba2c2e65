package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/peer"
	"ringlog/daemon/store"
)

// handOverPatience is how long a stopping broker keeps asking to be relieved.
const handOverPatience = 3 * time.Second

// Leave hands this broker's partitions to others where it can, and withdraws it
// from the cluster. Replicas is not called once it returns.
func (c *Cluster) Leave(ctx context.Context) {
	c.leaving.Store(true)
	if closed(c.joined) && c.life.Err() == nil && c.static.Cluster.ControlledShutdown && len(c.View().Brokers) > 1 {
		if err := c.handOver(ctx); err != nil {
			c.logger.Warn("stopping without a complete hand-over", "error", err)
		}
	}
	c.withdraw()
}

// Leaving reports whether Leave has been called.
func (c *Cluster) Leaving() bool { return c.leaving.Load() }

// handOver asks for a controlled shutdown. It repeats the request for a while if
// the controller is changing, or a follower may yet catch up.
func (c *Cluster) handOver(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.static.Cluster.RequestTimeout)
	defer cancel()
	for patience := time.Now().Add(handOverPatience); ; {
		answer, err := c.askController(ctx, &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: c.self.ID, BrokerEpoch: c.BrokerEpoch()})
		if err == nil {
			resp := answer.(*kmsg.ControlledShutdownResponse)
			if err = kerr.ErrorForCode(resp.ErrorCode); err == nil && slices.ContainsFunc(resp.PartitionsRemaining, c.hasLiveFollower) {
				err = fmt.Errorf("no other replica of %d partitions is in sync", len(resp.PartitionsRemaining))
			}
		}
		if err == nil || len(c.View().Brokers) == 1 {
			return nil
		}
		if errors.Is(err, store.ErrUnavailable) || time.Now().After(patience) || !peer.Sleep(ctx, retryDelay) {
			return err
		}
	}
}

func (c *Cluster) hasLiveFollower(led kmsg.ControlledShutdownResponsePartitionsRemaining) bool {
	view := c.View()
	p := view.Partition(led.Topic, led.Partition)
	return p != nil && slices.ContainsFunc(p.Replicas, func(id int32) bool { return id != c.self.ID && view.Broker(id) != nil })
}

func (c *Cluster) withdraw() {
	c.end()
	if !c.embedded() {
		_ = c.closeStore() // Close reports it
	}
	c.background.Wait()
	c.obeying.Lock()
	defer c.obeying.Unlock()
	c.peers.Close()
}

// Close withdraws the broker, if Leave has not, and closes the store.
func (c *Cluster) Close() error {
	c.withdraw()
	return c.closeStore()
}
