package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/peer"
	"ringlog/perf/rig"
	"ringlog/protocol/batch"
)

// The newest Produce and EndTxn of each transaction version.
const (
	produceV1, endV1 = 11, 4
	produceV2, endV2 = 12, 5
)

// handProducer makes a transactional producer's requests one by one, at chosen
// versions. Its id also names its group and its topic, which has one partition.
type handProducer struct {
	c        *cluster
	id       string
	producer batch.Producer
	sockets  *peer.Pool
}

func (c *cluster) handProducer(id string, timeout time.Duration) *handProducer {
	c.t.Helper()
	p := &handProducer{c: c, id: id}
	p.reconnect()
	if topics, err := c.admin.ListTopics(patiently(c.t), id); err != nil || !topics.Has(id) {
		c.createTopic(id, 1, len(c.brokers), nil)
	}
	eventually(c.t, "a producer id", func() error {
		r := p.ask(p.coordinator(1), &kmsg.InitProducerIDRequest{
			Version: 4, TransactionalID: &id, TransactionTimeoutMillis: int32(timeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1,
		}).(*kmsg.InitProducerIDResponse)
		p.producer = batch.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch, Transactional: true}
		return kerr.ErrorForCode(r.ErrorCode)
	})
	return p
}

func (p *handProducer) reconnect() {
	p.sockets = new(peer.Pool)
	p.c.t.Cleanup(p.sockets.Close)
}

// coordinator finds that of the group (0) or of the transaction (1).
func (p *handProducer) coordinator(kind int8) (found *rig.Broker) {
	p.c.t.Helper()
	client := p.c.client()
	defer client.Close()
	eventually(p.c.t, "a coordinator", func() error {
		r, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: p.id, CoordinatorType: kind}).RequestWith(patiently(p.c.t), client)
		if err != nil || r.ErrorCode != 0 || !p.c.brokers[r.NodeID].Running() {
			return fmt.Errorf("got %+v (%w)", r, err)
		}
		found = p.c.brokers[r.NodeID]
		return nil
	})
	return found
}

func (p *handProducer) ask(b *rig.Broker, request kmsg.Request) kmsg.Response {
	p.c.t.Helper()
	response, err := p.sockets.Do(patiently(p.c.t), b.Addr, request)
	check(p.c.t, err)
	return response
}

// settled repeats a request for as long as a client would.
func (p *handProducer) settled(request func() int16) (outcome error) {
	p.c.t.Helper()
	eventually(p.c.t, "a final answer", func() error {
		if outcome = kerr.ErrorForCode(request()); kerr.IsRetriable(outcome) || errors.Is(outcome, kerr.ConcurrentTransactions) {
			return outcome
		}
		return nil
	})
	return outcome
}

func (p *handProducer) addRequest(version int16) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: version, TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.id, Partitions: []int32{0}}},
	}
}

func (p *handProducer) add(version int16) error {
	return p.settled(func() int16 {
		return p.ask(p.coordinator(1), p.addRequest(version)).(*kmsg.AddPartitionsToTxnResponse).Topics[0].Partitions[0].ErrorCode
	})
}

func (p *handProducer) write(version int16, value string) error {
	request := &kmsg.ProduceRequest{Version: version, TransactionID: &p.id, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: p.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchOfValues(batch.None, &p.producer, value)}},
	}}}
	err := p.settled(func() int16 {
		return p.ask(p.c.leader(p.id, 0), request).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
	})
	if err == nil {
		p.producer.BaseSequence++
	}
	return err
}

func (p *handProducer) endRequest(version int16, commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: version, TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Commit: commit}
}

func (p *handProducer) end(version int16, commit bool) error {
	return p.settled(func() int16 {
		r := p.ask(p.coordinator(1), p.endRequest(version, commit)).(*kmsg.EndTxnResponse)
		if version >= endV2 && r.ErrorCode == 0 {
			p.producer = batch.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch, Transactional: true}
		}
		return r.ErrorCode
	})
}

func (p *handProducer) addOffsets() error {
	return p.settled(func() int16 {
		return p.ask(p.coordinator(1), &kmsg.AddOffsetsToTxnRequest{
			Version: 3, TransactionalID: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Group: p.id,
		}).(*kmsg.AddOffsetsToTxnResponse).ErrorCode
	})
}

func (p *handProducer) commitOffset(version int16, offset int64) error {
	return p.settled(func() int16 {
		return p.ask(p.coordinator(0), &kmsg.TxnOffsetCommitRequest{
			Version: version, TransactionalID: p.id, Group: p.id, ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
		}).(*kmsg.TxnOffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
	})
}

func (p *handProducer) fetchOffset(stable bool) kmsg.OffsetFetchResponseTopicPartition {
	r := p.ask(p.coordinator(0), &kmsg.OffsetFetchRequest{
		Version: 7, Group: p.id, RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: p.id, Partitions: []int32{0}}},
	}).(*kmsg.OffsetFetchResponse)
	if r.ErrorCode != 0 { // as from a coordinator that is loading, which lists no topic
		return kmsg.OffsetFetchResponseTopicPartition{ErrorCode: r.ErrorCode}
	}
	return r.Topics[0].Partitions[0]
}

func (p *handProducer) wantOffset(want int64) {
	p.c.t.Helper()
	var got kmsg.OffsetFetchResponseTopicPartition
	if err := p.settled(func() int16 { got = p.fetchOffset(true); return got.ErrorCode }); err != nil || got.Offset != want {
		p.c.t.Fatalf("the group's offset is %d (%v), want %d", got.Offset, err, want)
	}
}

// awaitStable waits until no transaction is open in a topic.
func (c *cluster) awaitStable(topic string) {
	c.t.Helper()
	eventually(c.t, "transactions to end in "+topic, func() error {
		_, ends := c.offsets(topic)
		stable, err := c.admin.ListCommittedOffsets(patiently(c.t), topic)
		for partition, end := range ends {
			if at := stable[topic][partition].Offset; at < end {
				return fmt.Errorf("partition %d is stable up to %d of %d (%w)", partition, at, end, err)
			}
		}
		return nil
	})
}

func (c *cluster) consumeCommitted(topic string) (values []string) {
	c.t.Helper()
	c.awaitStable(topic)
	for _, r := range c.consume(topic, kgo.FetchIsolationLevel(kgo.ReadCommitted())) {
		values = append(values, string(r.Value))
	}
	return values
}

func (p *handProducer) wantCommitted(want ...string) {
	p.c.t.Helper()
	if got := p.c.consumeCommitted(p.id); !slices.Equal(got, want) {
		p.c.t.Fatalf("read %q, want %q", got, want)
	}
}

func wantTxnError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

var transactionStories = map[string]func(*testing.T, *cluster, operator){
	"a write outside the transaction is refused": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("late-write", patience)
		wantTxnError(t, p.write(9, "never added"), kerr.InvalidTxnState)
		check(t, errors.Join(p.add(3), p.write(9, "aborted"), p.end(endV1, false)))
		c.awaitStable(p.id)
		wantTxnError(t, p.write(9, "late"), kerr.InvalidTxnState)
		wantTxnError(t, p.write(produceV1, "late"), kerr.TransactionAbortable)
		check(t, errors.Join(p.add(3), p.write(9, "kept"), p.end(endV1, true), p.end(endV1, true)))
		wantTxnError(t, p.end(endV1, false), kerr.InvalidTxnState)
		p.wantCommitted("kept")
	},
	"offsets count only once committed": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("offsets", patience)
		check(t, errors.Join(p.addOffsets(), p.commitOffset(3, 5)))
		wantTxnError(t, kerr.ErrorForCode(p.fetchOffset(true).ErrorCode), kerr.UnstableOffsetCommit)
		if got := p.fetchOffset(false).Offset; got != -1 {
			t.Fatalf("offset %d shows before its commit", got)
		}
		check(t, errors.Join(p.end(endV1, true), p.addOffsets(), p.commitOffset(3, 6), p.end(endV1, false)))
		p.wantOffset(5)
		wantTxnError(t, p.commitOffset(3, 7), kerr.InvalidTxnState) // a late one
		p.wantOffset(5)
		check(t, errors.Join(p.commitOffset(5, 8), p.end(endV2, true), p.commitOffset(5, 9), p.end(endV2, false)))
		p.wantOffset(8)
	},
	"late requests leave the next transaction alone": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("late-end", patience)
		check(t, p.write(produceV2, "first"))
		late := *p
		check(t, errors.Join(p.end(endV2, true), p.write(produceV2, "second")))
		wantTxnError(t, late.end(endV2, true), kerr.ProducerFenced)
		wantTxnError(t, late.write(produceV2, "late"), kerr.InvalidProducerEpoch)
		p.ask(c.leader(p.id, 0), &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.producer.ID, ProducerEpoch: p.producer.Epoch, Committed: true, CoordinatorEpoch: -1, TransactionVersion: 2,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.id, Partitions: []int32{0}}},
		}}})
		check(t, p.end(endV2, false))
		p.wantCommitted("first")
	},
	"an end from an abandoned connection is refused": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("abandoned", patience)
		check(t, errors.Join(p.add(3), p.write(9, "first")))
		abandoned := p.sockets
		p.reconnect()
		check(t, errors.Join(p.end(endV1, true), p.add(3), p.write(9, "second")))
		if r, err := abandoned.Do(patiently(t), p.coordinator(1).Addr, p.endRequest(endV1, true)); err == nil {
			t.Fatalf("the late commit was answered: %+v", r)
		}
		check(t, p.end(endV1, false))
		p.wantCommitted("first")
	},
	"a new producer fences the old": func(t *testing.T, c *cluster, _ operator) {
		old := c.handProducer("fenced", patience)
		check(t, errors.Join(old.add(3), old.write(9, "old")))
		p := c.handProducer(old.id, patience)
		wantTxnError(t, old.write(9, "zombie"), kerr.InvalidProducerEpoch)
		wantTxnError(t, old.add(1), kerr.InvalidProducerEpoch)
		wantTxnError(t, old.add(2), kerr.ProducerFenced)
		wantTxnError(t, old.end(1, true), kerr.InvalidProducerEpoch)
		wantTxnError(t, old.end(2, true), kerr.ProducerFenced)
		check(t, errors.Join(p.add(3), p.write(9, "new"), p.end(endV1, true)))
		p.wantCommitted("new")
	},
	"a transaction times out": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("timeout", 300*time.Millisecond)
		if err := p.write(produceV2, "slow"); !errors.Is(err, kerr.InvalidProducerEpoch) { // this machine may be slower still
			check(t, err)
		}
		p.wantCommitted()
		wantTxnError(t, p.end(endV2, true), kerr.ProducerFenced)
	},
	"a deleted topic holds nothing up": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("deleted", patience)
		check(t, errors.Join(p.write(produceV2, "gone"), p.commitOffset(5, 1)))
		_, err := c.admin.DeleteTopic(patiently(t), p.id)
		check(t, errors.Join(err, p.end(endV2, true), p.addOffsets()))
	},
	"partitions are added all or none": func(t *testing.T, c *cluster, ringlog operator) {
		p := c.handProducer("atomic", patience)
		request := p.addRequest(3)
		request.Topics[0].Partitions = []int32{0, 1}
		results := p.ask(p.coordinator(1), request).(*kmsg.AddPartitionsToTxnResponse).Topics[0].Partitions
		wantTxnError(t, kerr.ErrorForCode(results[0].ErrorCode), kerr.OperationNotAttempted)
		wantTxnError(t, kerr.ErrorForCode(results[1].ErrorCode), kerr.UnknownTopicOrPartition)
		wantText(t, ringlog.run("txn describe atomic"), "Empty")
	},
	"lists are filtered": func(t *testing.T, c *cluster, _ operator) {
		p := c.handProducer("listed", patience)
		check(t, p.add(3))
		for _, tc := range []struct {
			filter kmsg.ListTransactionsRequest
			want   bool
		}{
			{kmsg.ListTransactionsRequest{StateFilters: []string{"Ongoing"}, ProducerIDFilters: []int64{p.producer.ID}}, true},
			{kmsg.ListTransactionsRequest{StateFilters: []string{"Empty", "ongoing"}}, false},
			{kmsg.ListTransactionsRequest{ProducerIDFilters: []int64{-5}}, false},
			{kmsg.ListTransactionsRequest{Version: 1, DurationFilterMillis: time.Hour.Milliseconds()}, false},
			{kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new("list|list.*")}, true},
			{kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new("list")}, false},
		} {
			var listed []kmsg.ListTransactionsResponseTransactionState
			check(t, p.settled(func() int16 {
				r := p.ask(p.coordinator(1), &tc.filter).(*kmsg.ListTransactionsResponse)
				listed = r.TransactionStates
				return r.ErrorCode
			}))
			if slices.ContainsFunc(listed, func(s kmsg.ListTransactionsResponseTransactionState) bool { return s.TransactionalID == p.id }) != tc.want {
				t.Errorf("%+v lists %+v", tc.filter, listed)
			}
		}
	},
	"bad ids and timeouts are refused": func(t *testing.T, c *cluster, _ operator) {
		initialize := func(id string, timeoutMs int32) error {
			request := &kmsg.InitProducerIDRequest{Version: 2, TransactionalID: &id, TransactionTimeoutMillis: timeoutMs}
			return kerr.ErrorForCode(askAt[*kmsg.InitProducerIDResponse](t, c.brokers[0].Addr, request).ErrorCode)
		}
		wantTxnError(t, initialize("", 1000), kerr.InvalidRequest)
		wantTxnError(t, initialize("hasty", 0), kerr.InvalidTransactionTimeout)
		wantTxnError(t, initialize("slow", 900_001), kerr.InvalidTransactionTimeout)
	},
	"an operator aborts by id": func(t *testing.T, c *cluster, ringlog operator) {
		p := c.handProducer("stuck", patience)
		ringlog.fails("txn abort stuck --yes", "no open transaction")
		ringlog.fails("txn describe nobody", `"nobody" does not exist`)
		check(t, p.write(produceV2, "stuck"))
		wantText(t, ringlog.run("txn list --open"), "stuck", "Ongoing")
		wantText(t, ringlog.run("txn describe stuck --json"), `"first_offset": 0`)
		ringlog.fails("txn abort stuck", "--yes")
		ringlog.run("txn abort stuck --yes")
		wantTxnError(t, p.end(endV2, true), kerr.ProducerFenced)
		p.wantCommitted()
	},
}

func TestTransactionsOnOneBroker(t *testing.T) {
	t.Parallel()
	scenarios(t, startSingle(t, smallInternalTopics), transactionStories)
}

func TestTransactionsOnACluster(t *testing.T) {
	t.Parallel()
	scenarios(t, startCluster(t, 3, smallInternalTopics), transactionStories)
}

// The first batch waits for the coordinator, and those behind it for the first.
func TestVerificationKeepsAConnectionsOrder(t *testing.T) {
	t.Parallel()
	c := startSingle(t, smallInternalTopics)
	w := c.wireTo(t, "ordered", 2, nil)
	p := c.handProducer(w.topic, patience)
	first := w.producing(produceV2, batchOfValues(batch.None, &p.producer, "first"), batchOfValues(batch.None, &p.producer, "beside"))
	p.producer.BaseSequence++
	third := w.producing(produceV2, batchOfValues(batch.None, &p.producer, "third"))
	first.TransactionID, third.TransactionID = &p.id, &p.id
	w.send(first, w.producing(produceV2, plainBatch("second")), third)
	w.wantProduced(0, 0)
	w.wantProduced(1)
	w.wantProduced(2)
}

// Without verification a late write hangs, which gives the operator something to find.
func TestOperatorAbortsOnlyWhatHangs(t *testing.T) {
	t.Parallel()
	c := startSingle(t, settings{"transaction.state.log.num.partitions": "1", "transaction.partition.verification.enable": "false"})
	hangs, lives, ringlog := c.handProducer("hangs", patience), c.handProducer("lives", patience), c.operator(t)
	check(t, errors.Join(hangs.write(9, "never added"), lives.write(produceV2, "alive")))
	ringlog.prints("txn list --hanging", "TOPIC PARTITION FIRST-OFFSET PRODUCER EPOCH", fmt.Sprintf("hangs 0 0 %d 0", hangs.producer.ID))
	ringlog.prints("txn abort --hanging --yes", "Aborted the transaction at offset 0 of hangs-0.")
	hangs.wantCommitted()
	check(t, lives.end(endV2, true))
	lives.wantCommitted("alive")
}

// createTopicOn creates a topic with one copy of one partition.
func (c *cluster) createTopicOn(topic string, b *rig.Broker) {
	c.t.Helper()
	check(c.t, kerr.ErrorForCode(createAt(c.t, c.controller(), shaped(topic, -1, -1, []int32{b.ID}))[0].ErrorCode))
	c.awaitInSync(topic)
}

// The commit is decided while its partition has no leader, and then its coordinator dies.
func TestNextCoordinatorCompletesATransaction(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, settings{"transaction.state.log.num.partitions": "1"})
	coordinator := c.handProducer("probe", patience).coordinator(1)
	c.awaitInSync("__transaction_state")
	leader := c.brokers[(coordinator.ID+1)%3]
	c.createTopicOn("halfway", leader)

	p := c.handProducer("halfway", patience)
	check(t, p.write(produceV2, "decided"))
	leader.Kill()
	check(t, p.end(endV2, true))
	var began time.Time
	var refusal error
	// The kill raises the epoch of the coordinator's partition, which makes it load again.
	eventually(t, "the coordinator's own answer", func() error {
		coordinator, began = p.coordinator(1), time.Now()
		added := p.ask(coordinator, p.addRequest(3)).(*kmsg.AddPartitionsToTxnResponse)
		if refusal = kerr.ErrorForCode(added.Topics[0].Partitions[0].ErrorCode); kerr.IsRetriable(refusal) && !errors.Is(refusal, kerr.ConcurrentTransactions) {
			return refusal
		}
		return nil
	})
	wantTxnError(t, refusal, kerr.ConcurrentTransactions)
	if waited := time.Since(began); waited < time.Second {
		t.Fatalf("the next transaction was turned away after only %v", waited)
	}
	coordinator.Kill()
	c.start(leader)
	c.start(coordinator)
	p.wantCommitted("decided")
}
