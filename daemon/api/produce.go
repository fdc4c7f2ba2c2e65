package api

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/replica"
	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/protocol/batch"
	"ringlog/ring"
)

// Produce: key 0. Versions below 3 carry message formats that are refused, but
// librdkafka compresses only if version 0 is advertised.
var produceAPI = api{
	key: kmsg.Produce, min: 0, max: protocol.MaxProduceVersion, maxBytes: anyFrameBytes, serve: onLoop(newProducer),
	access: each(acl.Topic, acl.Write),
}

const (
	firstProduceWithZstd         = 7
	firstProduceWithStorageError = 4
	// maxOverlappedPartitions is the size of request that later ones of its
	// connection may overlap, and whose memory is kept for reuse.
	maxOverlappedPartitions = 2000
	// maxIdleProductions bounds a loop's pool; more are left to the collector.
	maxIdleProductions = 1024
	// oldFormatWarningInterval spaces out a loop's warnings about outdated clients.
	oldFormatWarningInterval = time.Minute
)

var (
	errInternalTopic = fmt.Errorf("only the broker writes to an internal topic: %w", kerr.InvalidTopicException)
	errEarlyZstd     = fmt.Errorf("zstd needs Produce version %d: %w", firstProduceWithZstd, kerr.UnsupportedCompressionType)
	errNoTransaction = fmt.Errorf("a transactional batch needs a transactional id: %w", kerr.TransactionalIDAuthorizationFailed)
)

// producer serves one loop's produces.
type producer struct {
	*Dependencies
	access    *access
	loop      *ring.Loop
	request   protocol.ProduceRequest
	validator batch.Validator
	idle      []*production
	warnedAt  time.Time
}

// production is a produce from its arrival until its reply. It is reused.
type production struct {
	*producer
	slot            *server.Slot
	traffic         *traffic
	denial          error // of the whole request
	acks            replica.Acks
	transactionalID string
	deadline        time.Time
	response        protocol.ProduceResponse
	waiters         []replica.Waiter // one for each of the response's partitions
	held            []heldBatch
	// unfinished counts the waiters, and the appending itself.
	unfinished atomic.Int32

	onWaited func(*ring.Loop)
	onDone   func()
}

// appender is where a production's batches are validated: its loop, or a worker without a budget.
type appender struct {
	on        *ring.Loop
	now       time.Time
	validator *batch.Validator
	budget    *batch.Budget
}

func newProducer(d *Dependencies, a *access, loop *ring.Loop) loopHandler {
	return (&producer{Dependencies: d, access: a, loop: loop}).serve
}

func (p *producer) serve(slot *server.Slot, body []byte) error {
	r := &p.request
	defer p.forgetRequest()
	if err := r.Decode(body, slot.Version); err != nil {
		return err
	}
	if len(r.Partitions) > maxOverlappedPartitions {
		slot.RunAlone()
	}
	op := p.begin(slot, r)
	if meter := &op.traffic.produced; p.ProduceQuota.Bind(meter, slot.Conn.Principal, slot.ClientID) {
		op.response.ThrottleMillis = throttle(slot, p.ProduceQuota, meter, len(body))
	}
	budget := batch.LoopBudget
	if rest := op.appendAll(r.Partitions, appender{p.loop, p.loop.Now(), &p.validator, &budget}); len(rest) > 0 {
		op.appendOffLoop(rest)
		return nil
	}
	if len(op.held) > 0 {
		slot.Keep(op.heldBytes())
	}
	op.verify(p.loop, 1)
	return nil
}

// forgetRequest keeps the decoded request from holding on to its frame.
func (p *producer) forgetRequest() {
	for i := range p.request.Partitions {
		p.request.Partitions[i].Records = nil
	}
}

func (p *producer) begin(slot *server.Slot, r *protocol.ProduceRequest) *production {
	var op *production
	if last := len(p.idle) - 1; last >= 0 {
		op, p.idle = p.idle[last], p.idle[:last]
	} else {
		op = &production{producer: p}
		op.onWaited, op.onDone = op.waited, op.finish
	}
	op.slot, op.acks, op.transactionalID = slot, replica.Acks(r.Acks), r.TransactionalID
	op.traffic = trafficOf(slot.Conn)
	if op.traffic.clearance.access == nil {
		op.traffic.clearance.guard = p.newGuard(slot, p.access)
	}
	op.traffic.clearance.Renew()
	op.denial = op.traffic.clearance.checkTransaction(r)
	op.deadline = p.loop.Now().Add(time.Duration(r.TimeoutMillis) * time.Millisecond)
	op.waiters = slices.Grow(op.waiters[:0], len(r.Partitions))[:len(r.Partitions)]
	op.unfinished.Store(1)
	return op
}

// appendAll appends partitions in order, and returns those from the first that
// is too much work for a loop.
func (op *production) appendAll(partitions []protocol.ProducePartition, a appender) (rest []protocol.ProducePartition) {
	for i := range partitions {
		asked := &partitions[i]
		partition, b, err := op.validate(asked, a)
		if err != nil && errors.Is(err, batch.ErrNeedsWorker) {
			return partitions[i:]
		}
		place := len(op.response.Partitions)
		op.response.Add(asked.Topic, asked.Partition)
		op.waiters[place] = replica.Waiter{Done: op.onWaited, Deadline: op.deadline, Err: err}
		switch {
		case err != nil:
		case b.Transactional():
			op.appendTransactional(a.on, partition, b, place)
		default:
			op.unfinished.Add(1)
			appended, err := partition.Append(a.on, b, op.acks, &op.waiters[place])
			op.noteAppend(b, place, appended, err)
		}
	}
	return nil
}

// appendOffLoop finishes the appending on a worker. The connection's later
// requests wait, so that its batches are still appended in arrival order.
func (op *production) appendOffLoop(rest []protocol.ProducePartition) {
	rest = slices.Clone(rest)
	kept := op.heldBytes()
	for i := range rest {
		rest[i].Records = bytes.Clone(rest[i].Records)
		kept += len(rest[i].Records)
	}
	op.slot.Keep(kept)
	go func() {
		for i := range rest { // a turn for each, so that a large request starves nobody
			validationWorkers.run(op.MaxInflatedBytes, func(v *batch.Validator) {
				op.appendAll(rest[i:i+1], appender{now: time.Now(), validator: v})
			})
		}
		op.verify(nil, 1)
	}()
}

func (op *production) validate(asked *protocol.ProducePartition, a appender) (*replica.Partition, batch.Batch, error) {
	if op.denial != nil {
		return nil, nil, op.denial
	}
	partition, err := op.Replicas.Partition(asked.Topic, asked.Partition)
	if denial := op.traffic.clearance.check(asked.Topic, err == nil); denial != nil {
		return nil, nil, denial
	}
	if err != nil {
		return nil, nil, err
	}
	if op.acks < replica.AcksAll || op.acks > replica.AcksLeader {
		return nil, nil, kerr.InvalidRequiredAcks
	}
	if metadata.Internal(partition.Topic()) {
		return nil, nil, errInternalTopic
	}
	if sent := batch.Batch(asked.Records); op.slot.Version < firstProduceWithZstd && sent.CheckHeader() == nil && sent.Codec() == batch.Zstd {
		return nil, nil, errEarlyZstd
	}
	b, err := a.validator.Validate(asked.Records, partition.Rules(), a.now.UnixMilli(), a.budget)
	if err == nil && b.Transactional() && op.transactionalID == "" {
		err = errNoTransaction
	}
	return partition, b, err
}

// noteAppend follows an append that was counted as unfinished beforehand.
func (op *production) noteAppend(b batch.Batch, place int, appended replica.Appended, err error) {
	if !appended.Waiting {
		op.waiters[place].Err = err
		op.unfinished.Add(-1)
	}
	if err == nil {
		result := &op.response.Partitions[place]
		result.BaseOffset, result.LogStartOffset = appended.BaseOffset, appended.LogStart
		if b.LogAppendTime() {
			result.LogAppendTime = appended.Timestamp
		}
	}
}

func (op *production) waited(on *ring.Loop) {
	switch {
	case op.unfinished.Add(-1) > 0:
	case on == op.loop:
		op.finish()
	default:
		op.loop.Post(op.onDone)
	}
}

func (op *production) finish() {
	var failure error
	for i := range op.waiters {
		if err := op.waiters[i].Err; err != nil {
			failure = err
			op.refuse(&op.response.Partitions[i], err)
		}
	}
	switch slot := op.slot; {
	case op.acks != replica.AcksNone:
		slot.Reply.Buf = op.response.AppendTo(slot.Reply.Buf, slot.Version)
		slot.Finish(op.loop)
	case failure != nil: // the only way to tell a client that reads no replies
		slot.Fail(op.loop, fmt.Errorf("a produce with acks=0 failed: %w", failure))
	default:
		slot.FinishSilently(op.loop)
	}
	op.slot, op.traffic = nil, nil
	op.response.Reset()
	if len(op.waiters) <= maxOverlappedPartitions && len(op.idle) < maxIdleProductions {
		op.idle = append(op.idle, op)
	}
}

func (op *production) refuse(result *protocol.ProduceResult, err error) {
	result.BaseOffset, result.LogAppendTime = -1, -1
	result.ErrorCode, result.ErrorMessage = protocol.Code(err), protocol.Message(err)
	if result.ErrorCode == kerr.KafkaStorageError.Code && op.slot.Version < firstProduceWithStorageError {
		result.ErrorCode = kerr.NotLeaderForPartition.Code
	}
	op.slot.CountError(result.ErrorCode)
	result.CurrentLeader = op.redirect(op.slot, result.Topic, result.Partition, result.ErrorCode, &op.response.Brokers)
	if now := op.loop.Now(); errors.Is(err, batch.ErrOldFormat) && now.Sub(op.warnedAt) > oldFormatWarningInterval {
		op.warnedAt = now
		op.Logger.Warn("refusing records in a format from before Kafka 0.11: upgrade the client, or set its protocol version",
			"client", op.slot.Conn.Peer, "client_id", op.slot.ClientID)
	}
}
