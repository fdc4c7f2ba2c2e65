//go:build interop

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"ringlog/perf/rig"
)

const (
	eventsTopic, copiesTopic, paymentsTopic, balancesTopic = "events", "copies", "payments", "balances"
	swapPartitions                                         = 3
	// longTimeout outlasts a whole swap, so that no session or transaction ends for being slow.
	longTimeout = 15 * time.Minute
	// pause paces the applications, which share their cores with three JVMs.
	pause = 200 * time.Millisecond
)

// Their ids hash to each of the three partitions of an internal topic, so every broker coordinates.
var readerGroups, payerIDs = []string{"a", "b", "c"}, []string{"a", "b", "c"}

// traffic is applications that handle no error. An idempotent producer writes events,
// groups read them, Kafka's Java client copies them in transactions, and payers commit
// and abort transactions of their own.
type traffic struct {
	*cluster
	options []kgo.Opt
	events  *load
	copier  *rig.Process
	readers []*groupReader
	payers  []*payer

	stopping atomic.Bool
	paying   sync.WaitGroup
	failure  atomic.Pointer[error]
}

// startTraffic gives the options to the Go clients.
func (c *cluster) startTraffic(copier []string, options ...kgo.Opt) *traffic {
	tr := &traffic{cluster: c, options: append([]kgo.Opt{
		kgo.WithContext(c.t.Context()), kgo.RequestRetries(10_000), kgo.RetryTimeout(patience), kgo.RequestTimeoutOverhead(time.Minute),
	}, options...)}
	for _, topic := range []string{eventsTopic, copiesTopic, paymentsTopic} {
		c.createTopic(topic, swapPartitions, 3, settings{"segment.bytes": "1048576"})
	}
	c.createTopic(balancesTopic, swapPartitions, 3, settings{"cleanup.policy": "compact", "segment.ms": "2000", "min.cleanable.dirty.ratio": "0.01"})
	var err error
	tr.copier, err = rig.NewProcess("the copier", rig.Options{Dir: c.t.TempDir()}, copier...)
	check(c.t, err)
	supervise(c.t, tr.copier)
	check(c.t, tr.copier.Launch())
	tr.events = c.startLoad(eventsTopic, append([]kgo.Opt{kgo.ProducerLinger(pause / 4)}, tr.options...)...)
	for _, group := range readerGroups {
		tr.readers = append(tr.readers, tr.startReader(group))
	}
	for i, id := range payerIDs {
		tr.payers = append(tr.payers, tr.startPayer(id, int32(i)))
	}
	return tr
}

func (tr *traffic) fail(who string, err error) {
	if err != nil && tr.t.Context().Err() == nil {
		tr.failure.CompareAndSwap(nil, new(fmt.Errorf("%s: %w", who, err)))
	}
}

// await is eventually, but ends the test at once if an application has failed.
func (tr *traffic) await(what string, attempt func() error) {
	tr.t.Helper()
	eventually(tr.t, what, func() error {
		if err := tr.failure.Load(); err != nil {
			tr.t.Fatal(*err)
		}
		if !tr.copier.Running() {
			tr.t.Fatal("the copier has failed")
		}
		return attempt()
	})
}

// groupReader is the only member of its group, which therefore never has cause to rebalance.
type groupReader struct {
	group string
	read  atomic.Int64
}

func (tr *traffic) startReader(group string) *groupReader {
	r, who, ctx := &groupReader{group: group}, "group "+group, tr.t.Context()
	rebalanced := func(context.Context, *kgo.Client, map[string][]int32) {
		tr.fail(who, errors.New("it lost its partitions"))
	}
	client := tr.client(append([]kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(eventsTopic), kgo.DisableAutoCommit(), kgo.SessionTimeout(longTimeout),
		kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(500 * time.Millisecond), kgo.OnPartitionsRevoked(rebalanced), kgo.OnPartitionsLost(rebalanced),
	}, tr.options...)...)
	go func() {
		next := map[int32]int64{}
		for ; ctx.Err() == nil; time.Sleep(pause) {
			fetches := client.PollFetches(ctx)
			tr.fail(who, fetches.Err())
			for record := range fetches.RecordsAll() {
				if record.Offset != next[record.Partition] {
					tr.fail(who, fmt.Errorf("it got offset %d of partition %d, not %d", record.Offset, record.Partition, next[record.Partition]))
				}
				next[record.Partition]++
			}
			err := client.CommitUncommittedOffsets(ctx)
			for ; kerr.IsRetriable(err); time.Sleep(pause) { // Java's commitSync does this itself
				err = client.CommitUncommittedOffsets(ctx)
			}
			tr.fail(who, err)
			r.read.Add(int64(fetches.NumRecords()))
		}
	}()
	return r
}

// payer numbers its transactions and aborts every third. Each writes its number to the
// payer's partition of the payments, and under the payer's id to every one of the balances.
type payer struct {
	id        string
	partition int32
	ended     atomic.Int64
}

func commits(transaction int64) bool { return transaction%3 != 1 }

func (tr *traffic) startPayer(id string, partition int32) *payer {
	p, ctx := &payer{id: id, partition: partition}, tr.t.Context()
	options := tr.clientOptions(append([]kgo.Opt{kgo.TransactionalID(id), kgo.TransactionTimeout(longTimeout)}, tr.options...)...)
	client, err := kgo.NewClient(options...)
	check(tr.t, err)
	tr.paying.Go(func() {
		defer func() { client.Close() }()
		// A transaction that had to be given up is done again before stopping, so that none stays open.
		for again := false; (again || !tr.stopping.Load()) && ctx.Err() == nil && tr.failure.Load() == nil; {
			n := p.ended.Load()
			value := strconv.AppendInt(nil, n, 10)
			records := []*kgo.Record{{Topic: paymentsTopic, Partition: partition, Value: value}}
			for i := range int32(swapPartitions) {
				records = append(records, &kgo.Record{Topic: balancesTopic, Partition: i, Key: []byte(id), Value: value})
			}
			tr.fail("payer "+id+", beginning", client.BeginTransaction())
			err := client.ProduceSync(ctx, records...).FirstErr()
			if again = lostItsCoordinator(err); again {
				client.Close()
				client, _ = kgo.NewClient(options...) // they were accepted before; it aborts what the last one began
				continue
			}
			tr.fail("payer "+id+", writing", err)
			tr.fail("payer "+id+", ending", client.EndTransaction(ctx, kgo.TransactionEndTry(commits(n))))
			p.ended.Add(1)
			time.Sleep(pause)
		}
	})
	return p
}

// lostItsCoordinator recognises an error that franz-go does not export. It gives up a
// producer if the coordinator leaves the metadata as it adds partitions to a transaction.
func lostItsCoordinator(err error) bool { return err != nil && err.Error() == "unknown broker" }

// awaitProgress waits until every application has got further.
func (tr *traffic) awaitProgress() {
	tr.t.Helper()
	var ended []int64
	for _, p := range tr.payers {
		ended = append(ended, p.ended.Load())
	}
	tr.events.awaitProgress(300)
	for i, p := range tr.payers {
		tr.await("payer "+p.id, func() error { return reaches(p.ended.Load(), ended[i]+3) })
	}
	tr.awaitConsumers(int64(tr.events.progress()))
}

func reaches(got, want int64) error {
	if got < want {
		return fmt.Errorf("it is at %d of %d", got, want)
	}
	return nil
}

// awaitConsumers waits until every group has committed this many events.
func (tr *traffic) awaitConsumers(events int64) {
	tr.t.Helper()
	for _, r := range tr.readers {
		tr.await("group "+r.group, func() error { return reaches(r.read.Load(), events) })
	}
	for _, group := range append([]string{"copier"}, readerGroups...) {
		tr.await("the offsets of group "+group, func() error {
			ctx, cancel := context.WithTimeout(tr.t.Context(), 5*time.Second) // it may be asking a broker that has gone
			defer cancel()
			offsets, err := tr.admin.FetchOffsets(ctx, group)
			var committed int64
			offsets.Each(func(o kadm.OffsetResponse) { committed += max(o.At, 0) })
			return errors.Join(err, reaches(committed, events))
		})
	}
}

// verify ends the traffic, and requires all that was acknowledged, once, and nothing else.
func (tr *traffic) verify() {
	t := tr.t
	t.Helper()
	tr.stopping.Store(true)
	tr.events.verify()
	tr.awaitConsumers(int64(tr.events.progress()))
	tr.paying.Wait()
	tr.await("a last look at the applications", func() error { return nil })

	events, copies := tr.committedByPartition(eventsTopic), tr.committedByPartition(copiesTopic)
	payments, balances := tr.committedByPartition(paymentsTopic), tr.committedByPartition(balancesTopic)
	wantBalances := map[string]string{}
	for _, p := range tr.payers {
		var got, want []string
		for n := range p.ended.Load() {
			if commits(n) {
				want = append(want, fmt.Sprint(n))
			}
		}
		for _, r := range payments[p.partition] {
			got = append(got, string(r.Value))
		}
		if wantBalances[p.id] = want[len(want)-1]; !slices.Equal(got, want) {
			t.Errorf("payer %s committed %v, but the topic has %v", p.id, want, got)
		}
	}
	for i := range int32(swapPartitions) {
		if !slices.EqualFunc(events[i], copies[i], func(a, b *kgo.Record) bool { return bytes.Equal(a.Value, b.Value) }) {
			t.Errorf("the %d events of partition %d differ from their %d copies", len(events[i]), i, len(copies[i]))
		}
		got := map[string]string{}
		for _, r := range balances[i] {
			got[string(r.Key)] = string(r.Value)
			if n, err := strconv.ParseInt(string(r.Value), 10, 64); err != nil || !commits(n) {
				t.Errorf("partition %d of the balances shows the aborted transaction %s", i, r.Value)
			}
		}
		if !maps.Equal(got, wantBalances) {
			t.Errorf("partition %d has the balances %v, want %v", i, got, wantBalances)
		}
	}
}

func (c *cluster) committedByPartition(topic string) map[int32][]*kgo.Record {
	c.t.Helper()
	c.awaitStable(topic)
	records := map[int32][]*kgo.Record{}
	for _, r := range c.consume(topic, kgo.FetchIsolationLevel(kgo.ReadCommitted())) {
		records[r.Partition] = append(records[r.Partition], r)
	}
	return records
}
