//go:build torture

package torture

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"ringlog/daemon/torture/history"
)

const (
	requestTimeout = time.Second
	memberTimeout  = 3 * time.Second
)

// clientOptions make a client give up on a silent broker soon, and retry briskly.
func (t *trial) clientOptions(ctx context.Context, more ...kgo.Opt) []kgo.Opt {
	var seeds []string
	for _, m := range t.machines {
		seeds = append(seeds, m.Addr)
	}
	options := []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.SeedBrokers(seeds...),
		kgo.DisableClientMetrics(),
		kgo.DialTimeout(requestTimeout / 2),
		kgo.RequestTimeoutOverhead(requestTimeout),
		kgo.ProduceRequestTimeout(requestTimeout / 2),
		kgo.RetryTimeout(3 * requestTimeout),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 8)) * 25 * time.Millisecond }),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.MetadataMaxAge(time.Second),
		kgo.UnknownTopicRetries(-1),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(200 << 10), // more than the largest record, and less than a segment
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.FetchMaxWait(300 * time.Millisecond),
		kgo.SessionTimeout(memberTimeout),
		kgo.RebalanceTimeout(memberTimeout),
		kgo.HeartbeatInterval(300 * time.Millisecond),
	}
	if t.oldProtocols {
		options = append(options, kgo.MaxVersions(kversion.V3_6_0()))
	}
	return append(options, more...)
}

// newRecord returns a record with an id of its own. A negative size makes it a tombstone.
func (t *trial) newRecord(topic string, partition int32, key string, valueBytes int) *kgo.Record {
	id := fmt.Appendf(nil, "r%d", t.records.Add(1))
	r := &kgo.Record{
		Topic: topic, Partition: partition, Key: []byte(key),
		Timestamp: time.Now(), Headers: []kgo.RecordHeader{{Key: "id", Value: id}},
	}
	if valueBytes >= 0 {
		r.Value = bytes.Repeat(id, 1+valueBytes/len(id))
	}
	return r
}

func describe(r *kgo.Record) history.Record {
	digest := crc32.Update(crc32.ChecksumIEEE(r.Value), crc32.IEEETable, binary.BigEndian.AppendUint64(nil, uint64(r.Timestamp.UnixMilli())))
	described := history.Record{Key: string(r.Key), Digest: digest, Tombstone: r.Value == nil, Offset: r.Offset}
	if len(r.Headers) > 0 {
		described.ID = string(r.Headers[0].Value)
	}
	return described
}

func logOf(r *kgo.Record, life int) history.Log {
	return history.Log{Topic: r.Topic, Partition: r.Partition, Life: life}
}

// send produces r and records it, as w describes.
func (s *session) send(client *kgo.Client, r *kgo.Record, w history.Write, done func(error)) {
	w.Record, w.Log = describe(r), logOf(r, w.Log.Life)
	acked := s.recorder.Sending(w)
	s.unanswered.Add(1)
	client.Produce(s.ctx, r, func(r *kgo.Record, err error) {
		defer s.unanswered.Done()
		if err == nil {
			acked(r.Offset)
		}
		done(err)
	})
}

// received records what a poll returned, as read describes.
func (s *session) received(fetches kgo.Fetches, read history.Read) {
	s.recorder.Update(func(h *history.History) {
		for r := range fetches.RecordsAll() {
			read.Record, read.Log = describe(r), logOf(r, read.Log.Life)
			h.Reads = append(h.Reads, read)
		}
	})
	fetches.EachError(func(topic string, partition int32, err error) {
		if s.ctx.Err() == nil {
			s.note("%s: reading %s-%d: %v", s.name, topic, partition, err)
		}
	})
}
