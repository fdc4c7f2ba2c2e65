package protocol_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
	"ringlog/zerocopy"
)

const compactedToTag, repairingTag = 10017, 10018

// maker builds a random message twice: as kmsg's structs and as ours.
type maker struct {
	*rand.Rand
	version int16
}

func eachVersion(t *testing.T, newest int16, test func(t *testing.T, m maker)) {
	t.Helper()
	for version := range newest + 1 {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			for seed := range uint64(40) {
				test(t, maker{rand.New(rand.NewPCG(seed, 0)), version})
			}
		})
	}
}

// since returns a random value from a version on, and before it the implied one.
func since[T int8 | int16 | int32 | int64](m maker, version int16, implied T) T {
	if m.version < version {
		return implied
	}
	return T(m.Uint64())
}

func (m maker) maybe(version int16) bool { return m.version >= version && m.IntN(2) == 0 }

func (m maker) topic(i int) protocol.Topic {
	if m.version >= 13 {
		return protocol.Topic{ID: [16]byte{byte(i), 15: byte(m.Int())}}
	}
	return protocol.Topic{Name: fmt.Sprint("topic-", i, "-", m.IntN(3))}
}

func (m maker) records() []byte { return bytes.Repeat([]byte{byte(m.Int())}, m.IntN(1000)) }

func (m maker) leader(version int16) (ours protocol.Leader, id, epoch int32) {
	if !m.maybe(version) {
		return ours, -1, -1
	}
	id, epoch = m.Int32(), m.Int32()
	return protocol.Leader{Known: true, ID: id, Epoch: epoch}, id, epoch
}

func (m maker) compactedTo(tags *kmsg.Tags) (offset int64) {
	if m.maybe(12) {
		offset = m.Int64()
		tags.Set(compactedToTag, binary.BigEndian.AppendUint64(nil, uint64(offset)))
	}
	return offset
}

func (m maker) repairing(tags *kmsg.Tags) bool {
	repairing := m.maybe(12)
	if repairing {
		tags.Set(repairingTag, nil)
	}
	return repairing
}

func (m maker) produceRequest() (body []byte, ours protocol.ProduceRequest) {
	ours = protocol.ProduceRequest{Version: m.version, Acks: int16(m.Int()), TimeoutMillis: m.Int32()}
	theirs := kmsg.ProduceRequest{Version: m.version, Acks: ours.Acks, TimeoutMillis: ours.TimeoutMillis}
	if m.maybe(3) {
		ours.TransactionalID, theirs.TransactionID = "txn", new("txn")
	}
	for i := range m.IntN(4) {
		topic := m.topic(i)
		entry := kmsg.ProduceRequestTopic{Topic: topic.Name, TopicID: topic.ID}
		entry.UnknownTags.Set(77, []byte("skip"))
		for range m.IntN(4) {
			p := kmsg.ProduceRequestTopicPartition{Partition: m.Int32()}
			if m.maybe(0) {
				p.Records = m.records()
			}
			p.UnknownTags.Set(78, []byte("skip"))
			entry.Partitions = append(entry.Partitions, p)
			ours.Partitions = append(ours.Partitions, protocol.ProducePartition{Topic: topic, Partition: p.Partition, Records: p.Records})
		}
		theirs.Topics = append(theirs.Topics, entry)
	}
	return theirs.AppendTo(nil), ours
}

func (m maker) produceResponse(ours *protocol.ProduceResponse) (body []byte) {
	ours.Reset()
	ours.ThrottleMillis = m.Int32()
	theirs := kmsg.ProduceResponse{Version: m.version, ThrottleMillis: ours.ThrottleMillis}
	for i := range m.IntN(4) {
		topic := m.topic(i)
		entry := kmsg.ProduceResponseTopic{Topic: topic.Name, TopicID: topic.ID}
		for range 1 + m.IntN(3) {
			o := ours.Add(topic, m.Int32())
			o.ErrorCode, o.BaseOffset, o.LogAppendTime, o.LogStartOffset = int16(m.Int()), m.Int64(), m.Int64(), m.Int64()
			p := kmsg.ProduceResponseTopicPartition{
				Partition: o.Partition, ErrorCode: o.ErrorCode,
				BaseOffset: o.BaseOffset, LogAppendTime: o.LogAppendTime, LogStartOffset: o.LogStartOffset,
			}
			o.CurrentLeader, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = m.leader(10)
			if m.maybe(0) {
				o.ErrorMessage, o.RecordErrors = new("batch"), []protocol.RecordError{{Index: 3, Message: "record"}}
				p.ErrorMessage = o.ErrorMessage
				p.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: 3, ErrorMessage: new("record")}}
			}
			entry.Partitions = append(entry.Partitions, p)
		}
		theirs.Topics = append(theirs.Topics, entry)
	}
	if m.maybe(10) {
		ours.Brokers = []protocol.Broker{{ID: 1, Host: "a", Port: 2}}
		theirs.Brokers = []kmsg.ProduceResponseBroker{{NodeID: 1, Host: "a", Port: 2}}
	}
	return theirs.AppendTo(nil)
}

func (m maker) fetchRequest() (body []byte, ours protocol.FetchRequest) {
	ours = protocol.FetchRequest{
		Version: m.version, ReplicaID: -1, ReplicaEpoch: -1, MaxWaitMillis: m.Int32(), MinBytes: m.Int32(),
		MaxBytes: since[int32](m, 3, 1<<31-1), IsolationLevel: since[int8](m, 4, 0),
		SessionID: since[int32](m, 7, 0), SessionEpoch: since[int32](m, 7, -1),
	}
	if m.maybe(0) {
		ours.ReplicaID, ours.ReplicaEpoch = m.Int32(), since[int64](m, 15, -1)
	}
	if m.maybe(11) {
		ours.Rack = "rack"
	}
	theirs := kmsg.NewFetchRequest()
	theirs.Version, theirs.ReplicaID, theirs.Rack = m.version, ours.ReplicaID, ours.Rack
	theirs.MaxWaitMillis, theirs.MinBytes, theirs.MaxBytes = ours.MaxWaitMillis, ours.MinBytes, ours.MaxBytes
	theirs.IsolationLevel, theirs.SessionID, theirs.SessionEpoch = ours.IsolationLevel, ours.SessionID, ours.SessionEpoch
	if m.version >= 15 {
		theirs.ReplicaState.ID, theirs.ReplicaState.Epoch = ours.ReplicaID, ours.ReplicaEpoch
	}
	for i := range m.IntN(4) {
		topic := m.topic(i)
		entry := kmsg.FetchRequestTopic{Topic: topic.Name, TopicID: topic.ID}
		for range 1 + m.IntN(3) {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = m.Int32(), m.Int64(), m.Int32()
			p.CurrentLeaderEpoch, p.LastFetchedEpoch, p.LogStartOffset = since[int32](m, 9, -1), since[int32](m, 12, -1), since[int64](m, 5, -1)
			ours.Partitions = append(ours.Partitions, protocol.FetchPartition{
				Topic: topic, Partition: p.Partition, FetchOffset: p.FetchOffset, MaxBytes: p.PartitionMaxBytes,
				CurrentLeaderEpoch: p.CurrentLeaderEpoch, LastFetchedEpoch: p.LastFetchedEpoch,
				LogStartOffset: p.LogStartOffset, CompactedTo: m.compactedTo(&p.UnknownTags), Repairing: m.repairing(&p.UnknownTags),
			})
			entry.Partitions = append(entry.Partitions, p)
		}
		theirs.Topics = append(theirs.Topics, entry)
		if m.maybe(7) {
			ours.Forgotten = append(ours.Forgotten, protocol.ForgottenPartition{Topic: topic, Partition: 4}, protocol.ForgottenPartition{Topic: topic, Partition: 5})
			theirs.ForgottenTopics = append(theirs.ForgottenTopics, kmsg.FetchRequestForgottenTopic{Topic: topic.Name, TopicID: topic.ID, Partitions: []int32{4, 5}})
		}
	}
	return theirs.AppendTo(nil), ours
}

// fetchResponse leaves the records in Batches, as decoding would.
func (m maker) fetchResponse() (body []byte, ours protocol.FetchResponse) {
	ours = protocol.FetchResponse{ThrottleMillis: since[int32](m, 1, 0), ErrorCode: since[int16](m, 7, 0), SessionID: since[int32](m, 7, 0)}
	theirs := kmsg.FetchResponse{Version: m.version, ThrottleMillis: ours.ThrottleMillis, ErrorCode: ours.ErrorCode, SessionID: ours.SessionID}
	for i := range m.IntN(4) {
		topic := m.topic(i)
		entry := kmsg.FetchResponseTopic{Topic: topic.Name, TopicID: topic.ID}
		for range 1 + m.IntN(3) {
			o, p := ours.Add(topic, m.Int32()), kmsg.NewFetchResponseTopicPartition()
			o.ErrorCode, o.HighWatermark, o.Batches, o.CompactedTo = int16(m.Int()), m.Int64(), m.records(), m.compactedTo(&p.UnknownTags)
			o.LastStableOffset, o.LogStartOffset, o.PreferredReadReplica = since[int64](m, 4, -1), since[int64](m, 5, -1), since[int32](m, 11, -1)
			p.Partition, p.ErrorCode, p.HighWatermark, p.RecordBatches = o.Partition, o.ErrorCode, o.HighWatermark, o.Batches
			p.LastStableOffset, p.LogStartOffset, p.PreferredReadReplica = o.LastStableOffset, o.LogStartOffset, o.PreferredReadReplica
			o.CurrentLeader, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = m.leader(12)
			p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			if m.maybe(4) {
				o.Aborted = []protocol.AbortedTransaction{{ProducerID: 6, FirstOffset: 7}}
				p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 6, FirstOffset: 7}}
			}
			if m.maybe(12) {
				o.Diverging, p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = protocol.EpochEnd{Epoch: 8, EndOffset: 9}, 8, 9
			}
			entry.Partitions = append(entry.Partitions, p)
		}
		theirs.Topics = append(theirs.Topics, entry)
	}
	if m.maybe(16) {
		ours.Brokers = []protocol.Broker{{ID: 1, Host: "a", Port: 2, Rack: "r"}}
		theirs.Brokers = []kmsg.FetchResponseBroker{{NodeID: 1, Host: "a", Port: 2, Rack: new("r")}}
	}
	return theirs.AppendTo(nil), ours
}

// expectSame compares printed forms, in which nil and empty lists are alike.
func expectSame(t *testing.T, got, want any, err error) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); err != nil || g != w {
		t.Fatalf("%v\n got %s\nwant %s", err, g, w)
	}
}

// expectDecoding checks that a body decodes, with bytes left over too, and that
// a shortened one does not.
func expectDecoding(t *testing.T, m maker, body []byte, into interface{ Decode([]byte, int16) error }, want any) {
	t.Helper()
	if err := into.Decode(body[:m.IntN(len(body))], m.version); !errors.Is(err, protocol.ErrMalformed) {
		t.Fatalf("a shortened body gave %v", err)
	}
	err := into.Decode(append(body, 0, 0, 0), m.version)
	expectSame(t, reflect.ValueOf(into).Elem().Interface(), want, err)
}

func TestProduceMatchesKmsg(t *testing.T) {
	var request protocol.ProduceRequest // reused, so that stale fields would show
	var response protocol.ProduceResponse
	eachVersion(t, protocol.MaxProduceVersion, func(t *testing.T, m maker) {
		body, want := m.produceRequest()
		expectDecoding(t, m, body, &request, want)
		body = m.produceResponse(&response)
		expectSame(t, response.AppendTo(nil, m.version), body, nil)
	})
}

func TestFetchMatchesKmsg(t *testing.T) {
	var request protocol.FetchRequest
	var response protocol.FetchResponse
	eachVersion(t, protocol.MaxFetchVersion, func(t *testing.T, m maker) {
		body, wantRequest := m.fetchRequest()
		expectSame(t, wantRequest.AppendTo(nil), body, nil)
		expectDecoding(t, m, body, &request, wantRequest)

		body, want := m.fetchResponse()
		brokers := want.Brokers
		want.Brokers = nil
		expectDecoding(t, m, body, &response, want)
		want.Brokers = brokers
		for i := range want.Partitions {
			want.Partitions[i].Records.AddBytes(want.Partitions[i].Batches, nil)
		}
		var reply zerocopy.Reply
		var got bytes.Buffer
		want.MoveTo(&reply, m.version)
		_, err := reply.WriteTo(&got)
		expectSame(t, got.Bytes(), body, err)
	})
}

func TestNamesOutliveTheBody(t *testing.T) {
	theirs := kmsg.ProduceRequest{Version: 9, TransactionID: new("txn"), Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)},
	}}
	var request protocol.ProduceRequest
	body := theirs.AppendTo(nil)
	err := request.Decode(body, 9)
	clear(body)
	expectSame(t, request.TransactionalID+" "+request.Partitions[0].Topic.Name, "txn orders", err)
}

func TestPartitionsAreBounded(t *testing.T) {
	half := kmsg.ProduceRequestTopic{Topic: "t", Partitions: make([]kmsg.ProduceRequestTopicPartition, protocol.MaxPartitions/2+1)}
	for _, topics := range [][]kmsg.ProduceRequestTopic{{half, half}, make([]kmsg.ProduceRequestTopic, protocol.MaxPartitions+1)} {
		theirs := kmsg.ProduceRequest{Version: 9, Topics: topics}
		if err := new(protocol.ProduceRequest).Decode(theirs.AppendTo(nil), 9); !errors.Is(err, protocol.ErrMalformed) {
			t.Errorf("%d topics gave %v", len(topics), err)
		}
	}
}

func TestCodecsDoNotAllocate(t *testing.T) {
	for _, version := range []int16{7, 12, 13} {
		m := maker{rand.New(rand.NewPCG(3, 0)), version}
		var produce protocol.ProduceRequest
		var produceBody []byte
		for len(produce.Partitions) < 3 {
			produceBody, produce = m.produceRequest()
		}
		var fetch protocol.FetchRequest
		var fetchBody []byte
		for len(fetch.Partitions) < 3 || len(fetch.Forgotten) > 0 {
			fetchBody, fetch = m.fetchRequest()
		}
		var produced protocol.ProduceResponse
		var fetched protocol.FetchResponse
		var reply zerocopy.Reply
		allocations := testing.AllocsPerRun(50, func() {
			if produce.Decode(produceBody, version) != nil || fetch.Decode(fetchBody, version) != nil {
				t.Fatal("decoding failed")
			}
			produced.Reset()
			fetched.Reset()
			for _, p := range fetch.Partitions {
				produced.Add(p.Topic, p.Partition)
				fetched.Add(p.Topic, p.Partition).Records.AddBytes(produceBody, nil)
			}
			reply.Reset()
			reply.Buf = fetch.AppendTo(produced.AppendTo(reply.Buf, version))
			fetched.MoveTo(&reply, version)
		})
		if allocations > 0 {
			t.Errorf("version %d allocates %v times", version, allocations)
		}
	}
}

// Whatever we accept as a Produce, kmsg must read the same way; a Fetch must
// survive encoding again; and nothing may panic.
func FuzzDecode(f *testing.F) {
	for version := range int16(protocol.MaxFetchVersion + 1) {
		m := maker{rand.New(rand.NewPCG(5, 0)), version}
		request, _ := m.fetchRequest()
		response, _ := m.fetchResponse()
		m.version = min(version, protocol.MaxProduceVersion)
		produce, _ := m.produceRequest()
		for _, body := range [][]byte{request, response, produce} {
			f.Add(body, uint8(version))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte, v uint8) {
		version := int16(v % (protocol.MaxFetchVersion + 1))
		_, _ = new(protocol.Header).Decode(body)
		_ = new(protocol.FetchResponse).Decode(body, version)

		var fetch, again protocol.FetchRequest
		if fetch.Decode(body, version) == nil {
			if fetch.ReplicaID == -1 {
				fetch.ReplicaEpoch = -1 // a consumer's is not encoded
			}
			err := again.Decode(fetch.AppendTo(nil), version)
			expectSame(t, again, fetch, err)
		}

		var ours protocol.ProduceRequest
		theirs := kmsg.ProduceRequest{Version: min(version, protocol.MaxProduceVersion)}
		if ours.Decode(body, theirs.Version) != nil || theirs.ReadFrom(body) != nil {
			return
		}
		var want []protocol.ProducePartition
		for _, topic := range theirs.Topics {
			for _, p := range topic.Partitions {
				want = append(want, protocol.ProducePartition{Topic: protocol.Topic{Name: topic.Topic, ID: topic.TopicID}, Partition: p.Partition, Records: p.Records})
			}
		}
		expectSame(t, ours.Partitions, want, nil)
	})
}
