package cluster

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
	"ringlog/protocol/dial"
)

// Send sends req, at the version that it carries, to a live broker. After an
// error it is unknown whether the request took effect.
func (c *Cluster) Send(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
	if err := c.pass(ctx, c.registered); err != nil {
		return nil, err
	}
	return c.sendTo(ctx, c.View().Broker(broker), req)
}

// Dial opens a connection to a live broker, for the caller alone.
func (c *Cluster) Dial(ctx context.Context, broker int32) (*dial.Conn, error) {
	if err := c.pass(ctx, c.registered); err != nil {
		return nil, err
	}
	address, err := c.liveAddress(c.View().Broker(broker))
	if err != nil {
		return nil, err
	}
	return c.self.Dialer.Dial(ctx, address)
}

func (c *Cluster) liveAddress(broker *metadata.Broker) (string, error) {
	endpoint, ok := broker.Endpoint(c.self.InterBrokerListener)
	if !ok {
		return "", fmt.Errorf("the broker is not live on listener %s: %w", c.self.InterBrokerListener, kerr.BrokerNotAvailable)
	}
	return endpoint.Address(), nil
}

func (c *Cluster) sendTo(ctx context.Context, broker *metadata.Broker, req kmsg.Request) (kmsg.Response, error) {
	address, err := c.liveAddress(broker)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.static.Cluster.RequestTimeout)
	defer cancel()
	return c.peers.Do(ctx, address, req)
}

// askController sends req to the controller, and gives up if another takes its place.
func (c *Cluster) askController(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	current := c.controller.get()
	switch {
	case current.term != nil:
		return c.serve(ctx, req)
	case current.broker == nil:
		return nil, fmt.Errorf("there is no controller: %w", kerr.NotController)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = c.controller.await(ctx, func(s *seat) bool { return s != current })
		cancel()
	}()
	return c.sendTo(ctx, current.broker, req)
}

// AlterPartition puts a leader's proposals, in the form of version 3, to the
// controller. After an error it is unknown whether they were accepted.
func (c *Cluster) AlterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error) {
	req.Version, req.BrokerID, req.BrokerEpoch = 3, c.BrokerID(), c.BrokerEpoch()
	answer, err := c.askController(ctx, req)
	if err != nil {
		return nil, err
	}
	names := make(map[[16]byte]string, len(req.Topics))
	for _, t := range req.Topics {
		names[t.TopicID] = t.Topic
	}
	resp := answer.(*kmsg.AlterPartitionResponse)
	for i := range resp.Topics {
		resp.Topics[i].Topic = names[resp.Topics[i].TopidID]
	}
	return resp, nil
}

// AskForRecheck makes the controller ask this broker about all its replicas
// again, and take offline those that it cannot serve. It is what Kafka's brokers do
// when a log directory fails.
func (c *Cluster) AskForRecheck() { c.rechecks.Notify(znode.LogDirEvent) }

func (c *Cluster) sendRechecks() {
	if c.pass(c.life, c.rechecks.Ready()) != nil {
		return
	}
	c.persist("asking the controller to look at this broker's logs", c.rechecks, func() error {
		return c.store.Multi(store.CreateSequential(znode.LogDirEvent, znode.EncodeLogDirEvent(c.self.ID)))
	})
}
