package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/group"
	"ringlog/daemon/txn"
	"ringlog/protocol"
	"ringlog/ring"
)

// TxnOffsetCommit: key 28. v2 adds leader epochs, v3 names the member, and v5 adds
// the group's partition to the transaction.
var txnOffsetCommitAPI = api{
	key: kmsg.TxnOffsetCommit, min: 0, max: 5, maxBytes: largeFrameBytes, serve: typed(txnOffsetCommit),
	access: refusedBy(inTransaction(func(r *kmsg.TxnOffsetCommitRequest) string { return r.TransactionalID }).
		and(onGroup(acl.Read, func(r *kmsg.TxnOffsetCommitRequest) string { return r.Group })).
		and(each(acl.Topic, acl.Read)), refuseTxnOffsets),
}

func txnOffsetCommit(c *call, r *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	commit := group.Commit{Group: r.Group, Identity: memberIdentity(r.MemberID, r.InstanceID, r.Generation), RetentionMs: -1}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			commit.Offsets = append(commit.Offsets, group.Offset{
				Topic: t.Topic, Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: textOf(p.Metadata),
			})
		}
	}
	codes := offsetCodes{offsets: commit.Offsets}
	if c.offsets(commit.Offsets, nil) && c.keepKnown(commit.Offsets) {
		codes.err = c.commitInTransaction(r, &commit)
	}
	return txnOffsets(r, codes.next)
}

// keepKnown refuses the offsets of unknown partitions, and reports whether any
// others are left to draw the group into the transaction.
func (c *call) keepKnown(offsets []group.Offset) (left bool) {
	view := c.Cluster.View()
	for i := range offsets {
		o := &offsets[i]
		if o.Err == nil && view.Partition(o.Topic, o.Partition) == nil {
			o.Err = kerr.UnknownTopicOrPartition
		}
		left = left || o.Err == nil
	}
	return left
}

func refuseTxnOffsets(r *kmsg.TxnOffsetCommitRequest, err error) *kmsg.TxnOffsetCommitResponse {
	return txnOffsets(r, func() int16 { return protocol.Code(err) })
}

func txnOffsets(r *kmsg.TxnOffsetCommitRequest, nextCode func() int16) *kmsg.TxnOffsetCommitResponse {
	response := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range r.Topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: nextCode()})
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

// commitInTransaction writes offsets once the transaction's coordinator has vouched
// for them, as a Produce does its first batch.
func (c *call) commitInTransaction(r *kmsg.TxnOffsetCommitRequest, commit *group.Commit) error {
	for range maxVerifications {
		switch err := c.verifyAndCommit(r, commit); {
		case errors.Is(err, txn.ErrUnanswered):
			return kerr.CoordinatorLoadInProgress // which a client retries at the same broker
		case !errors.Is(err, group.ErrMarked):
			return abortable(err, r.Version >= 4)
		}
	}
	return kerr.CoordinatorLoadInProgress
}

func (c *call) verifyAndCommit(r *kmsg.TxnOffsetCommitRequest, commit *group.Commit) error {
	partition := c.Groups.PartitionFor(r.Group)
	var ticket group.Ticket
	err := c.Groups.Peek(partition, func(s *group.Shard) error {
		ticket = s.TakeTicket(r.ProducerID, r.ProducerEpoch)
		return nil
	})
	if err != nil {
		return err
	}
	verdict := make(chan error, 1)
	c.Transactions.Vouch(nil, txn.Claim{
		ID: r.TransactionalID, Producer: txn.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch},
		Partitions: []txn.Partition{{Topic: metadata.OffsetsTopic, Index: partition}},
		VerifyOnly: r.Version < 5,
	}, func(_ *ring.Loop, err error) { verdict <- err })
	refusal := <-verdict
	return c.inGroup(r.Group, func(s *group.Shard) error {
		defer s.ReturnTicket(ticket)
		if refusal != nil {
			return refusal
		}
		return s.CommitInTransaction(commit, ticket)
	})
}
