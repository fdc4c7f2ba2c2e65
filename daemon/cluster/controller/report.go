package controller

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
)

// LogEnd is a replica's report on its log, made while the partition has no leader.
type LogEnd struct {
	// Epoch is the leader epoch of the last record, or -1.
	Epoch  int32
	Offset int64
	// Intact says that the log holds all that the replica ever acknowledged.
	Intact bool
}

// A report travels in a tagged field of the LeaderAndIsr response's partition,
// which a Kafka controller skips: epoch i32, offset i64, intact u8.
const (
	logEndTag  = 10000
	logEndSize = 13
)

// Report adds to a broker's response its reports on the partitions that req left
// without a leader.
func Report(req *kmsg.LeaderAndISRRequest, resp *kmsg.LeaderAndISRResponse, logEnd func(topic string, partition int32) LogEnd) {
	eachAnswer(req, resp, func(t *kmsg.LeaderAndISRRequestTopicState, asked *kmsg.LeaderAndISRRequestTopicPartition, answer *kmsg.LeaderAndISRResponseTopicPartition) {
		if asked.Leader == none && answer.ErrorCode != kerr.KafkaStorageError.Code {
			end := logEnd(t.Topic, asked.Partition)
			value := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, uint32(end.Epoch)), uint64(end.Offset))
			answer.UnknownTags.Set(logEndTag, append(value, byte(rank(end.Intact))))
		}
	})
}

func reportIn(answer *kmsg.LeaderAndISRResponseTopicPartition) (end LogEnd, ok bool) {
	value, _ := protocol.Tag(&answer.UnknownTags, logEndTag)
	if len(value) < logEndSize {
		return end, false
	}
	return LogEnd{int32(binary.BigEndian.Uint32(value)), int64(binary.BigEndian.Uint64(value[4:])), value[12] == 1}, true
}
