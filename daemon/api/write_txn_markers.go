package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/txn"
	"ringlog/protocol"
	"ringlog/ring"
)

// WriteTxnMarkers comes from a coordinator, or from an operator who aborts a
// transaction. v2 says whether a marker raises the epoch.
var writeTxnMarkersAPI = api{
	key: kmsg.WriteTxnMarkers, min: 0, max: 2, maxBytes: largeFrameBytes, serve: prompt(writeTxnMarkers),
	access: refusedBy(when(mayWriteMarkers), refuseMarkers),
}

// maxMarkers bounds the partitions that one request marks. The rest get an error
// after which a coordinator sends them again, so no backlog is too large to clear.
const maxMarkers = 100_000

func mayWriteMarkers(g *guard, _ *kmsg.WriteTxnMarkersRequest) error {
	if g.mayOnCluster(acl.Alter) {
		return nil
	}
	return g.require(acl.ClusterAction, acl.Cluster, acl.ClusterName)
}

// markerResults lays out a response with err for every partition, and counts them.
func markerResults(r *kmsg.WriteTxnMarkersRequest, err error) (response *kmsg.WriteTxnMarkersResponse, parts int) {
	response = &kmsg.WriteTxnMarkersResponse{Markers: make([]kmsg.WriteTxnMarkersResponseMarker, len(r.Markers))}
	for i, m := range r.Markers {
		topics := make([]kmsg.WriteTxnMarkersResponseMarkerTopic, len(m.Topics))
		response.Markers[i].ProducerID, response.Markers[i].Topics = m.ProducerID, topics
		for j, topic := range m.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			topics[j].Topic, topics[j].Partitions = topic.Topic, results
			for k, index := range topic.Partitions {
				results[k].Partition, results[k].ErrorCode = index, protocol.Code(err)
			}
			parts += len(results)
		}
	}
	return response, parts
}

func refuseMarkers(r *kmsg.WriteTxnMarkersRequest, err error) *kmsg.WriteTxnMarkersResponse {
	response, _ := markerResults(r, err)
	return byProducer(response)
}

// byProducer gives each producer one entry, whose results stay those of perMarker. A Kafka
// coordinator that retries may send two markers for a producer. It reads only the last
// entry for each, and would wait for ever for the partitions of the other.
func byProducer(perMarker *kmsg.WriteTxnMarkersResponse) *kmsg.WriteTxnMarkersResponse {
	if len(perMarker.Markers) < 2 {
		return perMarker
	}
	merged, places := new(kmsg.WriteTxnMarkersResponse), map[int64]int{}
	for _, m := range perMarker.Markers {
		if i, seen := places[m.ProducerID]; seen {
			merged.Markers[i].Topics = append(merged.Markers[i].Topics, m.Topics...)
		} else {
			places[m.ProducerID], merged.Markers = len(merged.Markers), append(merged.Markers, m)
		}
	}
	return merged
}

func writeTxnMarkers(on *ring.Loop, x exchange, r *kmsg.WriteTxnMarkersRequest) {
	response, parts := markerResults(r, kerr.RequestTimedOut)
	left := min(parts, maxMarkers)
	finished := x.answerAfter(left, byProducer(response))
	for i, m := range response.Markers {
		for _, topic := range m.Topics {
			for k := range min(len(topic.Partitions), left) {
				left--
				result := &topic.Partitions[k]
				x.writeMarker(on, txn.Partition{Topic: topic.Topic, Index: result.Partition}, &r.Markers[i], func(on *ring.Loop, err error) {
					result.ErrorCode = protocol.Code(err)
					finished(on)
				})
			}
		}
	}
	finished(on)
}

func (x exchange) writeMarker(on *ring.Loop, to txn.Partition, m *kmsg.WriteTxnMarkersRequestMarker, done txn.Done) {
	switch {
	case m.ProducerID < 0 || m.ProducerEpoch < 0:
		done(on, kerr.InvalidRequest)
	case m.Committed && !x.onInterBrokerListener():
		done(on, kerr.ClusterAuthorizationFailed) // only a coordinator commits
	default:
		x.Transactions.WriteMarker(on, to, txn.Marker{
			ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, CoordinatorEpoch: m.CoordinatorEpoch, Commit: m.Committed,
			RaisesEpoch: m.TransactionVersion >= txn.Version,
		}, done)
	}
}
