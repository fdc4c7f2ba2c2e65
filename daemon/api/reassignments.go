package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/cluster"
	"ringlog/protocol"
)

// Only the controller serves these. v1 of the first can forbid a change in the
// number of replicas.
var (
	alterReassignmentsAPI = api{key: kmsg.AlterPartitionAssignments, min: 0, max: 1, serve: typed(alterReassignments), access: onCluster(acl.Alter)}
	listReassignmentsAPI  = api{key: kmsg.ListPartitionReassignments, min: 0, max: 0, serve: typed(listReassignments), access: onCluster(acl.Describe)}
)

func alterReassignments(c *call, r *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	ctx, cancel := c.within(r.TimeoutMillis)
	defer cancel()
	var moves []cluster.Move
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			moves = append(moves, cluster.Move{Topic: t.Topic, Partition: p.Partition, Target: p.Replicas})
		}
	}
	mayChangeCopies := r.Version == 0 || r.AllowReplicationFactorChange
	outcomes, err := c.Cluster.Reassign(ctx, moves, mayChangeCopies)
	response := &kmsg.AlterPartitionAssignmentsResponse{
		ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err), AllowReplicationFactorChange: mayChangeCopies,
	}
	if err != nil {
		return response
	}
	for _, asked := range r.Topics {
		t := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: asked.Topic}
		for i, p := range asked.Partitions {
			t.Partitions = append(t.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: protocol.Code(outcomes[i]), ErrorMessage: protocol.Message(outcomes[i]),
			})
		}
		response.Topics, outcomes = append(response.Topics, t), outcomes[len(asked.Partitions):]
	}
	return response
}

func listReassignments(c *call, r *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	ctx, cancel := c.within(r.TimeoutMillis)
	defer cancel()
	asked := map[cluster.PartitionRef]bool{}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			asked[cluster.PartitionRef{Topic: t.Topic, Partition: p}] = true
		}
	}
	moving, err := c.Cluster.Reassignments(ctx)
	response := &kmsg.ListPartitionReassignmentsResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	for _, p := range moving {
		if r.Topics != nil && !asked[cluster.PartitionRef{Topic: p.Topic, Partition: p.Index}] {
			continue
		}
		if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != p.Topic {
			response.Topics = append(response.Topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: p.Topic})
		}
		t := &response.Topics[len(response.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
			Partition: p.Index, Replicas: p.Replicas, AddingReplicas: p.Adding, RemovingReplicas: p.Removing,
		})
	}
	return response
}
