//go:build torture

package torture

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ringlog/daemon/torture/history"
)

// Every topic has this many partitions, on all three brokers.
const partitions = 2

const (
	plainTopic      = "plain"
	idempotentTopic = "idempotent"
	compactedTopic  = "compacted"
	ledgerTopic     = "ledger"
	copiesTopic     = "copies"
	recreatedTopic  = "recreated"

	readersGroup = "readers"
)

var topicSettings = map[string]map[string]*string{
	plainTopic: nil, idempotentTopic: nil, ledgerTopic: {"segment.bytes": new("8192")}, copiesTopic: nil, recreatedTopic: nil,
	compactedTopic: {"cleanup.policy": new("compact"), "segment.ms": new("700")},
}

// load is one application. It is run again whenever it gives up.
type load struct {
	name string
	run  func(*session) error
	// twice runs two sessions at a time.
	twice bool
	// successes counts what it has got done.
	successes atomic.Int64
}

func newLoads() []*load {
	return []*load{
		{name: "plain producer", run: func(s *session) error { return s.producePlainly(plainTopic, 0) }},
		{name: "idempotent producer", run: (*session).produceIdempotently},
		{name: "compacted producer", run: (*session).produceKeys},
		{name: "transactional producer", run: (*session).transact},
		{name: "transactional copier", run: (*session).copyExactlyOnce},
		{name: "group member", run: (*session).consumeInGroup, twice: true},
		{name: "reader", run: func(s *session) error { return s.read(false, 0, plainTopic, compactedTopic, ledgerTopic) }},
		{name: "committed reader", run: func(s *session) error { return s.read(true, 0, ledgerTopic, copiesTopic) }},
		{name: "end observer", run: (*session).observeEnds},
		{name: "re-created topic", run: (*session).liveAndDie},
	}
}

// session is one run of a load, with clients of its own.
type session struct {
	*trial
	load   *load
	name   string
	ctx    context.Context
	end    context.CancelCauseFunc
	random *rand.Rand
	// unanswered counts the records whose fate is yet to be recorded.
	unanswered sync.WaitGroup
}

func (t *trial) newSession(ctx context.Context, l *load) *session {
	number := t.sessions.Add(1)
	s := &session{trial: t, load: l, name: fmt.Sprintf("%s #%d", l.name, number), random: rand.New(rand.NewPCG(t.seed, number))}
	s.ctx, s.end = context.WithCancelCause(ctx)
	return s
}

// keepLoading runs sessions of l until ctx ends.
func (t *trial) keepLoading(ctx context.Context, l *load, run func(*session) error) {
	for ; ctx.Err() == nil; sleep(ctx, 50*time.Millisecond) {
		s := t.newSession(ctx, l)
		err := run(s)
		s.end(err)
		s.unanswered.Wait()
		if ctx.Err() == nil {
			t.note("%s ended: %v", s.name, context.Cause(s.ctx))
		}
	}
}

// withClient lends use a client. Its end is as abrupt as a crash.
func (s *session) withClient(use func(*kgo.Client) error, options ...kgo.Opt) error {
	client, err := kgo.NewClient(s.clientOptions(s.ctx, options...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	err = use(client)
	s.end(err)
	return err
}

// pace waits about this long, and reports whether the session goes on.
func (s *session) pace(about time.Duration) bool {
	sleep(s.ctx, between(s.random, about/2, about*3/2))
	return s.ctx.Err() == nil
}

func (s *session) count(err error) {
	if err == nil {
		s.load.successes.Add(1)
	}
}

// valueBytes is mostly small enough for the journal, and now and then large enough for a direct write.
func (s *session) valueBytes() int {
	if s.random.IntN(50) == 0 {
		return 140 << 10
	}
	return s.random.IntN(2000)
}

// producePlainly sends each record once, with acks=all and no producer id.
func (s *session) producePlainly(topic string, life int) error {
	return s.withClient(func(client *kgo.Client) error {
		for s.pace(70 * time.Millisecond) {
			r := s.newRecord(topic, s.random.Int32N(partitions), "", s.valueBytes())
			s.send(client, r, history.Write{Log: history.Log{Life: life}}, s.count)
		}
		return nil
	}, kgo.DisableIdempotentWrite(), kgo.RecordRetries(0), kgo.MaxBufferedRecords(100))
}

// produceInOrder sends what next returns, with several batches in flight.
func (s *session) produceInOrder(interval time.Duration, next func() *kgo.Record, options ...kgo.Opt) error {
	return s.withClient(func(client *kgo.Client) error {
		for s.pace(interval) {
			for range 1 + s.random.IntN(3) {
				s.send(client, next(), history.Write{Producer: s.name}, func(err error) {
					if s.count(err); err != nil {
						s.end(err)
					}
				})
			}
		}
		return nil
	}, append(options, kgo.MaxBufferedRecords(200))...)
}

func (s *session) produceIdempotently() error {
	return s.produceInOrder(50*time.Millisecond, func() *kgo.Record {
		return s.newRecord(idempotentTopic, s.random.Int32N(partitions), "", s.valueBytes())
	})
}

func (s *session) produceKeys() error {
	return s.produceInOrder(100*time.Millisecond, func() *kgo.Record {
		key := s.random.Int32N(60)
		return s.newRecord(compactedTopic, key%partitions, fmt.Sprint("k", key), oneOf(s.random, -1, 100, 400))
	}, kgo.ProducerBatchCompression(oneOf(s.random, kgo.NoCompression(), kgo.SnappyCompression())))
}

// transaction sends records and ends, committing if they were all acknowledged
// and commit says so.
func (s *session) transaction(client *kgo.Client, records []*kgo.Record, commit bool, end func(kgo.TransactionEndTry) (bool, error)) error {
	name := fmt.Sprint("t", s.records.Add(1))
	answers := make(chan error, len(records))
	for _, r := range records {
		s.send(client, r, history.Write{Producer: s.name, Transaction: name}, func(err error) { answers <- err })
	}
	for range records {
		select {
		case err := <-answers:
			if err != nil {
				return err
			}
		case <-s.ctx.Done():
			return nil
		}
	}
	if commit {
		s.recorder.Update(func(h *history.History) { h.Outcomes[name] = history.InDoubt })
	}
	committed, err := end(kgo.TransactionEndTry(commit))
	if committed && err == nil {
		s.recorder.Update(func(h *history.History) { h.Outcomes[name] = history.Committed })
		s.count(nil)
	}
	return err
}

// transact commits most transactions, aborts some, and abandons a few for its
// successor to abort.
func (s *session) transact() error {
	// Short enough for a fault to outlast, or long enough for a slow machine.
	timeout := oneOf(s.random, 1500*time.Millisecond, time.Minute)
	return s.withClient(func(client *kgo.Client) (err error) {
		for err == nil && s.pace(150*time.Millisecond) {
			if err := client.BeginTransaction(); err != nil {
				return err
			}
			var records []*kgo.Record
			for range 1 + s.random.IntN(4) {
				records = append(records, s.newRecord(ledgerTopic, s.random.Int32N(partitions), "", 200))
			}
			err = s.transaction(client, records, s.random.IntN(4) > 0, func(commit kgo.TransactionEndTry) (bool, error) {
				if !bool(commit) && s.random.IntN(5) == 0 {
					return false, errors.New("it abandoned a transaction")
				}
				return bool(commit), client.EndTransaction(s.ctx, commit)
			})
		}
		return err
	}, kgo.TransactionalID("ledger"), kgo.TransactionTimeout(timeout))
}

// copyExactlyOnce writes a record for each one of the idempotent topic, and
// moves its group's offsets in the same transaction.
func (s *session) copyExactlyOnce() (err error) {
	copier, err := kgo.NewGroupTransactSession(s.clientOptions(s.ctx, s.groupOptions("copier",
		kgo.TransactionalID("copier"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)...)
	if err != nil {
		return err
	}
	defer copier.Close()
	for err == nil && s.pace(250*time.Millisecond) {
		var records []*kgo.Record
		for r := range copier.PollRecords(s.ctx, 50).RecordsAll() {
			records = append(records, s.newRecord(copiesTopic, r.Partition, describe(r).ID, 0))
		}
		if err = copier.Begin(); err == nil {
			err = s.transaction(copier.Client(), records, s.random.IntN(6) > 0, func(commit kgo.TransactionEndTry) (bool, error) {
				return copier.End(s.ctx, commit)
			})
		}
	}
	s.end(err)
	return err
}

func (s *session) groupOptions(group string, more ...kgo.Opt) []kgo.Opt {
	if !s.oldProtocols {
		more = append(more, kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer())
	}
	return append(more, kgo.ConsumerGroup(group), kgo.ConsumeTopics(idempotentTopic))
}

// consumeInGroup commits after each poll.
func (s *session) consumeInGroup() error {
	return s.withClient(func(client *kgo.Client) error {
		for s.pace(250 * time.Millisecond) {
			fetches := client.PollFetches(s.ctx)
			s.received(fetches, history.Read{Group: readersGroup})
			s.commit(client, fetches)
		}
		return nil
	}, s.groupOptions(readersGroup, kgo.DisableAutoCommit())...)
}

func (s *session) commit(client *kgo.Client, fetches kgo.Fetches) {
	last := map[int32]*kgo.Record{}
	for r := range fetches.RecordsAll() {
		last[r.Partition] = r
	}
	for _, r := range last {
		commit := history.Commit{Group: readersGroup, Log: logOf(r, 0), Offset: r.Offset + 1, Began: time.Now()}
		err := client.CommitRecords(s.ctx, r)
		commit.Ended = time.Now()
		// After a timeout the client tries again, and the first try may yet arrive.
		commit.Acked = err == nil && commit.Ended.Sub(commit.Began) < requestTimeout
		s.recorder.Update(func(h *history.History) { h.Commits = append(h.Commits, commit) })
		s.count(err)
	}
}

// read reads topics from their start. Now and then it begins again, which has
// the brokers read their files.
func (s *session) read(committed bool, life int, topics ...string) error {
	isolation := kgo.ReadUncommitted()
	if committed {
		isolation = kgo.ReadCommitted()
	}
	return s.withClient(func(client *kgo.Client) error {
		for s.pace(120*time.Millisecond) && s.random.IntN(40) > 0 {
			fetches := client.PollFetches(s.ctx)
			s.received(fetches, history.Read{Reader: s.name, ReadCommitted: committed, Log: history.Log{Life: life}})
			s.count(fetches.Err())
		}
		return errors.New("it begins again")
	}, kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(isolation))
}
