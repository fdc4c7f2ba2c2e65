package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
	"ringlog/protocol"
)

// Serve answers a request from another broker: LeaderAndIsr, StopReplica,
// UpdateMetadata, ControlledShutdown, AlterPartition or AllocateProducerIds. An
// error means that the connection should close, so that the sender tries again.
func (c *Cluster) Serve(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if c.embedded() { // no broker can be the sender
		return refusal(req, kerr.ClusterAuthorizationFailed), nil
	}
	return c.serve(ctx, req)
}

func (c *Cluster) serve(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	// Until it has an epoch, a broker cannot tell its own requests from its predecessor's.
	if err := c.pass(ctx, c.registered); err != nil {
		return nil, err
	}
	switch req := req.(type) {
	case *kmsg.LeaderAndISRRequest:
		topics := mapSlice(req.TopicStates, func(t kmsg.LeaderAndISRRequestTopicState) topicRef { return topicRef{t.Topic, t.TopicID} })
		return c.obey(req, req.ControllerEpoch, req.BrokerEpoch, topics, func() kmsg.Response { return c.leaderAndISR(req) })
	case *kmsg.StopReplicaRequest:
		topics := mapSlice(req.Topics, func(t kmsg.StopReplicaRequestTopic) topicRef { return topicRef{name: t.Topic} })
		return c.obey(req, req.ControllerEpoch, req.BrokerEpoch, topics, func() kmsg.Response { return c.replicas.StopReplica(req) })
	case *kmsg.UpdateMetadataRequest:
		topics := mapSlice(req.TopicStates, func(t kmsg.UpdateMetadataRequestTopicState) topicRef { return topicRef{t.Topic, t.TopicID} })
		return c.obey(req, req.ControllerEpoch, req.BrokerEpoch, topics, func() kmsg.Response { return c.updateMetadata(req) })
	case *kmsg.ControlledShutdownRequest:
		return c.controlledShutdown(ctx, req), nil
	case *kmsg.AlterPartitionRequest:
		return c.judgeProposals(ctx, req)
	case *kmsg.AllocateProducerIDsRequest:
		return c.allocateProducerIDs(ctx, req), nil
	}
	return nil, fmt.Errorf("%s is not a request between brokers", kmsg.NameForKey(req.Key()))
}

func refusal(req kmsg.Request, err error) kmsg.Response {
	resp := req.ResponseKind()
	*errorCodeOf(resp) = protocol.Code(err)
	return resp
}

func errorCodeOf(resp kmsg.Response) *int16 {
	switch resp := resp.(type) {
	case *kmsg.LeaderAndISRResponse:
		return &resp.ErrorCode
	case *kmsg.StopReplicaResponse:
		return &resp.ErrorCode
	case *kmsg.UpdateMetadataResponse:
		return &resp.ErrorCode
	case *kmsg.ControlledShutdownResponse:
		return &resp.ErrorCode
	case *kmsg.AlterPartitionResponse:
		return &resp.ErrorCode
	default:
		return &resp.(*kmsg.AllocateProducerIDsResponse).ErrorCode
	}
}

// obey applies a controller's request, unless it comes from a deposed controller
// or was meant for this broker's earlier registration (KIP-380).
func (c *Cluster) obey(req kmsg.Request, controllerEpoch int32, brokerEpoch int64, topics []topicRef, apply func() kmsg.Response) (kmsg.Response, error) {
	c.obeying.Lock()
	defer c.obeying.Unlock()
	sequence := controller.Sequence(req)
	switch {
	case c.life.Err() != nil:
		return nil, errStopping
	case brokerEpoch != -1 && brokerEpoch < c.BrokerEpoch():
		return refusal(req, kerr.StaleBrokerEpoch), nil
	// A request that timed out can still arrive, after its repeat and later ones.
	case controllerEpoch < c.controllerEpoch, controllerEpoch == c.controllerEpoch && sequence != 0 && sequence < c.obeyed:
		return refusal(req, kerr.StaleControllerEpoch), nil
	}
	for _, t := range topics {
		if err := metadata.CheckTopicName(t.name); err != nil {
			return refusal(req, err), nil
		}
	}
	c.controllerEpoch, c.obeyed = controllerEpoch, sequence
	// Under the default settings a new topic might lose records that its own would keep.
	if err := c.settings.learn(topics); err != nil {
		return nil, err
	}
	return apply(), nil
}

func (c *Cluster) leaderAndISR(req *kmsg.LeaderAndISRRequest) kmsg.Response {
	resp := c.replicas.LeaderAndISR(req)
	controller.Report(req, resp, func(topic string, partition int32) (end controller.LogEnd) {
		end.Epoch, end.Offset, end.Intact = c.replicas.LogEnd(topic, partition)
		return end
	})
	return resp
}

func (c *Cluster) updateMetadata(req *kmsg.UpdateMetadataRequest) kmsg.Response {
	view, deleted, err := c.View().Apply(req)
	if err != nil {
		return refusal(req, err)
	}
	c.view.set(view)
	for _, name := range deleted {
		if metadata.IsFull(req) && view.Topic(name) == nil && c.PartitionMayExist(name, 0) {
			continue // the controller could not read it
		}
		for _, notify := range c.onTopicDeleted {
			notify(name)
		}
	}
	if metadata.IsFull(req) {
		c.deleteStrays(view)
	}
	return req.ResponseKind()
}

// deleteStrays deletes the replicas that were moved off this broker while no
// controller could tell it. The store has to agree: a broker that has just started
// cannot know a deposed controller's view from a current one.
func (c *Cluster) deleteStrays(view *metadata.View) {
	strays := c.replicas.Strays(view)
	if len(strays) == 0 {
		return
	}
	layouts, err := make([]znode.Layout, len(strays)), c.store.Sync()
	if err == nil {
		err = store.Each(len(strays), func(i int) (err error) {
			if layouts[i], _, err = readLayout(c.store, strays[i].Topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
				return nil
			}
			return err
		})
	}
	if err != nil {
		c.logger.Warn("keeping replicas that seem to have moved to other brokers", "error", err)
		return
	}
	for i, layout := range layouts {
		t := &strays[i]
		t.PartitionStates = slices.DeleteFunc(t.PartitionStates, func(p kmsg.StopReplicaRequestTopicPartitionState) bool {
			return layout.ID != view.Topic(t.Topic).ID || int(p.Partition) >= len(layout.Partitions) ||
				slices.Contains(layout.Partitions[p.Partition].Replicas, c.self.ID) || c.predatesRestore(t.Topic, p.Partition)
		})
		if len(t.PartitionStates) > 0 {
			c.logger.Info("deleting replicas that have moved to other brokers", "topic", t.Topic, "partitions", len(t.PartitionStates))
		}
	}
	c.replicas.StopReplica(&kmsg.StopReplicaRequest{Topics: strays})
}

// PartitionMayExist blocks to ask the store, which the view may be behind. It
// is false only if the store says so.
func (c *Cluster) PartitionMayExist(topic string, partition int32) bool {
	if metadata.CheckTopicName(topic) != nil || partition < 0 {
		return false
	}
	nodes, err := store.GetAll(c.store, []string{znode.Topic(topic), znode.Deletion(topic)}, nil)
	if err != nil || nodes[0] == nil || nodes[1] != nil {
		return err != nil
	}
	layout, err := znode.DecodeLayout(nodes[0].Data)
	return err != nil || int(partition) < len(layout.Partitions)
}
