package cluster

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/metadata"
)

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
