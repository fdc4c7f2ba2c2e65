package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/controller"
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

func (c *Cluster) judgeProposals(ctx context.Context, req *kmsg.AlterPartitionRequest) (kmsg.Response, error) {
	var resp *kmsg.AlterPartitionResponse
	err := c.asController(ctx, func(t *term) error {
		var changes []controller.Change
		t.fail(t.commit(func() []controller.Change {
			changes, resp = t.core.AlterPartition(req)
			return changes
		}))
		if len(changes) == 0 { // even a refusal is worthless from a deposed controller
			t.fail(t.write())
		}
		return nil
	})
	if errors.Is(err, kerr.NotController) {
		return refusal(req, err), nil
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

func (c *Cluster) controlledShutdown(ctx context.Context, req *kmsg.ControlledShutdownRequest) kmsg.Response {
	resp := &kmsg.ControlledShutdownResponse{}
	err := c.asController(ctx, func(t *term) error {
		if err := t.core.ShutDown(req.BrokerID, req.BrokerEpoch); err != nil {
			return err
		}
		t.fail(t.settle())
		for _, p := range t.core.Select(func(p *controller.Partition) bool { return p.Leader == req.BrokerID && len(p.Replicas) > 1 }) {
			resp.PartitionsRemaining = append(resp.PartitionsRemaining, kmsg.ControlledShutdownResponsePartitionsRemaining{Topic: p.Topic, Partition: p.Index})
		}
		return nil
	})
	if err != nil {
		return refusal(req, err)
	}
	c.quiesceAll(ctx)
	return resp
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
