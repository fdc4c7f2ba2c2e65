package e2e

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/peer"
	"ringlog/protocol"
)

var longestString = strings.Repeat("x", protocol.MaxStringBytes)

// overlong adds a byte to the longestString in a flexible request, which kmsg would refuse to encode.
type overlong struct{ kmsg.Request }

func (r overlong) AppendTo(dst []byte) []byte {
	return bytes.Replace(r.Request.AppendTo(dst), []byte("\x80\x80\x02x"), []byte("\x81\x80\x02xx"), 1)
}

func TestAnOverlongStringClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, nil)
	var pool peer.Pool
	defer pool.Close()
	for _, request := range []kmsg.Request{
		&kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &longestString}}},
		&kmsg.InitProducerIDRequest{Version: 2, TransactionalID: &longestString, TransactionTimeoutMillis: 1000},
		&kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"short", longestString}},
		&kmsg.OffsetCommitRequest{Version: 8, Group: longestString, Generation: -1},
	} {
		if _, err := pool.Do(patiently(t), c.brokers[0].Addr, overlong{request}); !errors.Is(err, io.EOF) {
			t.Errorf("%T gave %v, not a closed connection", request, err)
		}
		_, err := pool.Do(patiently(t), c.brokers[0].Addr, request)
		check(t, err)
	}
}

func TestASettingCannotOutgrowAString(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, nil)
	c.createTopic("orders", 1, 1, nil)
	appendReplica := func(broker string) int16 {
		return askAt[*kmsg.IncrementalAlterConfigsResponse](t, c.brokers[0].Addr, &kmsg.IncrementalAlterConfigsRequest{
			Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders",
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{
					Name: "leader.replication.throttled.replicas", Op: kmsg.IncrementalAlterConfigOpAppend,
					Value: new(strings.Repeat("0", 20_000) + ":" + broker),
				}},
			}},
		}).Resources[0].ErrorCode
	}
	wantAnswer(t, "the first half", appendReplica("1"), nil)
	wantAnswer(t, "the second half", appendReplica("2"), kerr.InvalidConfig)
}
