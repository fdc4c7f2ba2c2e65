//go:build torture

package torture

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/torture/history"
)

// settled returns nil if every broker sees every replica in sync behind a leader.
func (t *trial) settled(ctx context.Context) error {
	for _, n := range brokerNodes {
		described, err := t.metadata(ctx, n, t.topics()...)
		if err != nil {
			return err
		}
		for _, topic := range described {
			for _, p := range topic.Partitions {
				if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
					return fmt.Errorf("%v says that %s-%d has leader %d, replicas %v and ISR %v", n, *topic.Topic, p.Partition, p.Leader, p.Replicas, p.ISR)
				}
			}
		}
	}
	moving, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, t.client)
	if err == nil && len(moving.Topics) > 0 {
		return fmt.Errorf("%s is still being reassigned", moving.Topics[0].Topic)
	}
	return err
}

// working waits until each load has got something done that it began after now.
func (t *trial) working(ctx context.Context) error {
	before := map[*load]int64{}
	for _, l := range t.loads {
		before[l] = l.successes.Load()
	}
	return eventually(ctx, func() (err error) {
		for _, l := range t.loads {
			if l.successes.Load() < before[l]+2 {
				err = errors.Join(err, fmt.Errorf("the %s makes no progress", l.name))
			}
		}
		return err
	})
}

// endTransactions aborts what the loads left open, as their successors would.
func (t *trial) endTransactions(ctx context.Context) error {
	for _, id := range []string{"ledger", "copier"} {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = &id, 1000
		if err := eventually(ctx, func() error {
			response, err := request.RequestWith(ctx, t.client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		}); err != nil {
			return fmt.Errorf("taking over %s: %w", id, err)
		}
	}
	return nil
}

// readFinals records each log as every replica serves it, and the group's offsets.
func (t *trial) readFinals(ctx context.Context) error {
	var finals []history.Final
	for topic := range topicSettings {
		if topic == recreatedTopic && t.reborn.dying {
			continue
		}
		for partition := range int32(partitions) {
			if err := eventually(ctx, func() error {
				final, err := t.readFinal(ctx, topic, partition)
				if err == nil {
					finals = append(finals, final)
				}
				return err
			}); err != nil {
				return fmt.Errorf("reading %s-%d: %w", topic, partition, err)
			}
		}
	}
	t.recorder.Update(func(h *history.History) { h.Finals = finals })

	return eventually(ctx, func() error {
		offsets, err := t.admin.FetchOffsets(ctx, readersGroup)
		if err := errors.Join(err, offsets.Error()); err != nil {
			return fmt.Errorf("reading the group's offsets: %w", err)
		}
		for partition := range int32(partitions) {
			stored := history.Stored{Group: readersGroup, Log: history.Log{Topic: idempotentTopic, Partition: partition}, Offset: -1}
			if found, ok := offsets.Lookup(idempotentTopic, partition); ok {
				stored.Offset = found.At
			}
			t.recorder.Update(func(h *history.History) { h.Stored = append(h.Stored, stored) })
		}
		return nil
	})
}

func (t *trial) readFinal(ctx context.Context, name string, partition int32) (history.Final, error) {
	final := history.Final{Log: history.Log{Topic: name, Partition: partition}, Replicas: map[int32][]history.Record{}, Compacted: name == compactedTopic}
	switch name {
	case recreatedTopic:
		final.Log.Life = t.reborn.number
	case copiesTopic:
		final.CopyOf = &history.Log{Topic: idempotentTopic, Partition: partition}
	}
	described, err := t.metadata(ctx, broker1, name)
	if err != nil {
		return final, err
	}
	topic := described[0]
	p := topic.Partitions[slices.IndexFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition })]
	if p.Leader < 0 {
		return final, kerr.LeaderNotAvailable
	}
	if final.End, err = t.end(ctx, name, p, false); err != nil {
		return final, err
	}
	if stable, err := t.end(ctx, name, p, true); err != nil || stable != final.End {
		return final, errors.Join(err, fmt.Errorf("a transaction is open at offset %d of %d", stable, final.End))
	}
	for _, replica := range p.Replicas {
		if final.Replicas[replica], err = t.readReplica(ctx, replica, topic, p, final.End, kgo.ReadUncommitted()); err != nil {
			return final, fmt.Errorf("broker %d: %w", replica, err)
		}
	}
	final.Visible, err = t.readReplica(ctx, p.Leader, topic, p, final.End, kgo.ReadCommitted())
	return final, err
}

// readReplica reads one broker's copy of a partition, up to exactly end.
func (t *trial) readReplica(ctx context.Context, broker int32, topic kmsg.MetadataResponseTopic, p kmsg.MetadataResponseTopicPartition,
	end int64, isolation kgo.IsolationLevel,
) (records []history.Record, err error) {
	for offset := int64(0); offset < end; {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.CurrentLeaderEpoch, partition.FetchOffset, partition.PartitionMaxBytes = p.Partition, p.LeaderEpoch, offset, 1<<20
		request := kmsg.NewPtrFetchRequest()
		request.Rack = "any" // or else only the leader answers
		request.Topics = []kmsg.FetchRequestTopic{{Topic: *topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		if isolation == kgo.ReadCommitted() {
			request.IsolationLevel = 1
		}
		response, err := t.ask(ctx, broker, request)
		if err != nil {
			return nil, err
		}
		answer := response.(*kmsg.FetchResponse)
		if len(answer.Topics) == 0 {
			return nil, fmt.Errorf("an empty answer, with error code %d", answer.ErrorCode)
		}
		fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: isolation},
			&answer.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if fetched.Err != nil || next <= offset || fetched.HighWatermark != end {
			return nil, errors.Join(fetched.Err, fmt.Errorf("at offset %d of %d, with a high watermark of %d", offset, end, fetched.HighWatermark))
		}
		for _, r := range fetched.Records {
			records = append(records, describe(r))
		}
		offset = next
	}
	return records, nil
}
