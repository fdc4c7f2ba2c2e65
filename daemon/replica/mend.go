package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/replica/replication"
	"ringlog/protocol"
)

// A follower whose log does not fit its leader's cuts it back or starts it anew. That
// blocks, so it runs off the fetcher's loop.

// mend takes a partition out of the session while a blocking repair runs.
func (f *fetcher) mend(w *follow, repair func() error) {
	w.mending = true
	f.mending++
	f.touch(w)
	f.m.chores.Go(func() {
		f.m.menders <- struct{}{}
		err := repair()
		<-f.m.menders
		f.loop.Post(func() {
			w.mending = false
			f.mending--
			if f.touch(w); err != nil {
				f.retry(w, err)
			}
			if f.phase == pausing {
				f.ask()
			}
		})
	})
}

// rewrite changes the log, provided that the replica still follows in epoch.
func (p *Partition) rewrite(epoch int32, change func() error) error {
	p.rewriting.Lock()
	defer p.rewriting.Unlock()
	p.mu.Lock()
	follows := p.state.Follows(epoch)
	p.mu.Unlock()
	if !follows {
		return errRoleChanged
	}
	defer p.rewound()
	return change()
}

// rewound tells the state and all readers that the log has been cut.
func (p *Partition) rewound() {
	p.mu.Lock()
	offsets := p.log.Offsets()
	// Cutting reads the records that stay, and may find them unsound.
	unsound := p.log.Damage() != "" && p.state.Integrity() != replication.Incomplete
	if unsound {
		p.state.Damaged()
		p.interrupt(nil)
	}
	p.state.Rewound(offsets.Start, offsets.Durable)
	p.signal(nil, true)
	p.unlock(nil, time.Now())
	if unsound {
		p.m.cluster.AskForRecheck()
	}
}

// truncate cuts a log that stands at a position back to offset.
func (p *Partition) truncate(epoch int32, at replication.Position, offset int64) error {
	return p.rewrite(epoch, func() error {
		if offset >= at.End {
			return fmt.Errorf("the leader disagrees with the log, but not before its end at offset %d", at.End)
		}
		p.mu.Lock()
		err := p.state.CheckTruncate(offset, at.LastEpoch)
		p.mu.Unlock()
		if err != nil {
			return err
		}
		p.m.logger.Info("truncating a log to match its leader", "partition", p.log.Name(), "from", at.End, "to", offset)
		return p.log.Truncate(offset)
	})
}

// recopy empties a log, to copy it again from start.
func (f *fetcher) recopy(w *follow, start int64, reason string) {
	p, epoch := w.partition, w.epoch
	f.m.logger.Info("copying a log anew, because "+reason, "partition", p.log.Name())
	f.mend(w, func() error { return p.rewrite(epoch, func() error { return p.log.Reset(start, nil) }) })
}

// restartWith moves an empty log back to hold batches, in the first of which the leader's log starts.
func (p *Partition) restartWith(epoch int32, baseOffset int64, batches []byte) error {
	return p.rewrite(epoch, func() error {
		if err := p.log.Reset(baseOffset, p.log.DeletedProducers()); err != nil {
			return err
		}
		return p.log.Replicate(nil, batches, epoch)
	})
}

// rejoin brings a log that ends outside its leader's back within it.
func (p *Partition) rejoin(leader, epoch int32, at replication.Position) error {
	latest, err := p.askOffset(leader, epoch, Latest)
	if err != nil {
		return err
	}
	if latest.Offset < at.End {
		return p.truncate(epoch, at, latest.Offset)
	}
	earliest, err := p.askOffset(leader, epoch, Earliest)
	if err != nil {
		return err
	}
	if earliest.Offset <= at.End {
		return kerr.OffsetOutOfRange
	}
	p.m.logger.Info("restarting a log where its leader's now starts", "partition", p.log.Name(), "from", at.End, "to", earliest.Offset)
	return p.rewrite(epoch, func() error { return p.log.Reset(earliest.Offset, earliest.DeletedProducers) })
}

func (p *Partition) needsLeaderEnd() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.NeedsLeaderEnd()
}

// askLeaderEnd finds out how far a log has to get to count as repaired.
func (p *Partition) askLeaderEnd(leader, epoch int32) error {
	latest, err := p.askOffset(leader, epoch, Latest)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.LearnLeaderEnd(epoch, latest.Offset)
	return nil
}

func (p *Partition) askOffset(leader, epoch int32, timestamp int64) (Found, error) {
	ctx, cancel := context.WithTimeout(p.m.ctx, p.m.cluster.BrokerConfig().Replication.SocketTimeout)
	defer cancel()
	reply, err := p.m.cluster.Send(ctx, leader, &kmsg.ListOffsetsRequest{
		Version: followerListOffsetsVersion, ReplicaID: p.m.id,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: p.topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: p.index, CurrentLeaderEpoch: epoch, Timestamp: timestamp},
		}}},
	})
	if err != nil {
		return NotFound, err
	}
	response, ok := reply.(*kmsg.ListOffsetsResponse)
	if !ok || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return NotFound, fmt.Errorf("%w: ListOffsets did not answer for one partition", protocol.ErrMalformed)
	}
	answer := &response.Topics[0].Partitions[0]
	found := Found{Offset: answer.Offset}
	found.DeletedProducers, _ = protocol.Tag(&answer.UnknownTags, protocol.DeletedProducersTag)
	if err = kerr.ErrorForCode(answer.ErrorCode); err == nil && found.Offset < 0 {
		err = kerr.OffsetNotAvailable
	}
	return found, err
}
