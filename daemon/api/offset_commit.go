package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/coordinator"
	"ringlog/daemon/group"
	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/ring"
)

// OffsetCommit: key 8. v0 writes to the metadata store, v2-4 may set their own
// retention, v9 knows member epochs, and v10 names topics by id.
var offsetCommitAPI = api{
	key: kmsg.OffsetCommit, min: 0, max: 10, maxBytes: largeFrameBytes, serve: onLoop(newCommitter),
	access: each(acl.Topic, acl.Read),
}

const (
	firstCommitWithLeaderEpoch = 6
	firstCommitWithMemberEpoch = 9
	// maxLoopCommitBytes is the largest commit that a loop serves itself.
	maxLoopCommitBytes = 16 << 10
	// maxIdleCommits bounds a loop's pool; more are left to the collector.
	maxIdleCommits = 256
)

// committer serves one loop's offset commits.
type committer struct {
	*Dependencies
	access *access
	loop   *ring.Loop
	idle   []*offsetCommit
}

// offsetCommit is a commit from its arrival until its reply. It is reused.
type offsetCommit struct {
	*committer
	slot      *server.Slot
	body      []byte // which request and commit refer to
	request   kmsg.OffsetCommitRequest
	commit    group.Commit
	operation coordinator.Operation[*group.Shard]
	response  kmsg.OffsetCommitResponse
	err       error
	onLoop    func()
}

func newCommitter(d *Dependencies, a *access, loop *ring.Loop) loopHandler {
	return (&committer{Dependencies: d, access: a, loop: loop}).serve
}

func (c *committer) serve(slot *server.Slot, body []byte) error {
	op := c.begin()
	op.slot, op.body = slot, append(op.body[:0], body...)
	if slot.Version == 0 || len(body) > maxLoopCommitBytes {
		go op.start(nil)
	} else {
		op.start(c.loop)
	}
	return nil
}

func (c *committer) begin() (op *offsetCommit) {
	if last := len(c.idle) - 1; last >= 0 {
		op, c.idle = c.idle[last], c.idle[:last]
		return op
	}
	op = &offsetCommit{committer: c}
	op.operation.Run = func(s *group.Shard) error { return s.Commit(&op.commit) }
	op.operation.Done, op.onLoop = op.done, op.finish
	return op
}

func (op *offsetCommit) start(on *ring.Loop) {
	r := &op.request
	*r = kmsg.OffsetCommitRequest{Version: op.slot.Version, Topics: r.Topics[:0]}
	if err := r.UnsafeReadFrom(op.body); err != nil {
		op.slot.Fail(on, fmt.Errorf("%w: OffsetCommit: %w", protocol.ErrMalformed, err))
		return
	}
	if err := protocol.CheckLongNames(r, op.body); err != nil {
		op.slot.Fail(on, err)
		return
	}
	op.commit = group.Commit{
		Group: r.Group, Identity: memberIdentity(r.MemberID, r.InstanceID, r.Generation), RetentionMs: r.RetentionTimeMillis,
		KnowsMemberEpochs: r.Version >= firstCommitWithMemberEpoch, Offsets: op.commit.Offsets[:0],
	}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			if r.Version < firstCommitWithLeaderEpoch {
				p.LeaderEpoch = -1
			}
			op.commit.Offsets = append(op.commit.Offsets, group.Offset{
				Topic: t.Topic, TopicID: t.TopicID, Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: textOf(p.Metadata),
			})
		}
	}
	if g := op.newGuard(op.slot, op.access); g.rules != nil && !g.offsets(op.commit.Offsets, g.require(acl.Read, acl.Group, r.Group)) {
		op.done(on, nil)
		return
	}
	if r.Version == 0 {
		op.commitToStore(r.Group, op.commit.Offsets)
		op.done(on, nil)
		return
	}
	op.Groups.Submit(on, op.Groups.PartitionFor(r.Group), &op.operation)
}

func (op *offsetCommit) done(on *ring.Loop, err error) {
	if op.err = err; on == op.loop {
		op.finish()
	} else {
		op.loop.Post(op.onLoop)
	}
}

func (op *offsetCommit) finish() {
	codes, asked := offsetCodes{op.commit.Offsets, op.err}, op.request.Topics
	op.response.Topics = slices.Grow(op.response.Topics[:0], len(asked))[:len(asked)]
	for i, t := range asked {
		topic := &op.response.Topics[i]
		topic.Topic, topic.TopicID, topic.Partitions = t.Topic, t.TopicID, topic.Partitions[:0]
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: codes.next()})
		}
	}
	reply(op.loop, op.slot, &op.response, nil)
	if op.slot = nil; len(op.body) <= maxLoopCommitBytes && len(op.idle) < maxIdleCommits {
		op.idle = append(op.idle, op)
	}
}
