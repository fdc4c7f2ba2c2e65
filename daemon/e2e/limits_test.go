package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// wantOutcome retries what is retriable, and then requires want.
func wantOutcome(t *testing.T, what string, want error, attempt func() error) {
	t.Helper()
	var got error
	eventually(t, what, func() error {
		if got = attempt(); kerr.IsRetriable(got) {
			return got
		}
		return nil
	})
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestGroupsBeyondTheirMemoryAreRefused(t *testing.T) {
	t.Parallel()
	c := startSingle(t, settings{"group.max.total.bytes": "1048576", "offsets.topic.num.partitions": "2", "offset.metadata.max.bytes": "30000"})
	c.createTopic("orders", 40, 1, nil)
	commit := func(group string, partitions int32, want error) {
		t.Helper()
		var offsets kadm.Offsets
		for p := range partitions {
			offsets.Add(kadm.Offset{Topic: "orders", Partition: p, Metadata: strings.Repeat("x", 30_000)})
		}
		wantOutcome(t, "a commit for "+group, want, func() error { return c.admin.CommitAllOffsets(patiently(t), group, offsets) })
	}
	commit("a", 20, nil)
	commit("b", 20, nil) // in the other partition
	commit("c", 1, kerr.PolicyViolation)
	commit("a", 30, nil)
	commit("a", 40, kerr.PolicyViolation)
	wantText(t, c.brokers[0].Output(), "group.max.total.bytes")
}

func TestGroupsBeyondTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	c := startSingle(t, settings{"group.max.count": "3", "offsets.topic.num.partitions": "1"})
	c.createTopic("orders", 1, 1, nil)
	commit := func(group string, want error) {
		t.Helper()
		wantOutcome(t, "a commit for "+group, want, func() error {
			return c.admin.CommitAllOffsets(patiently(t), group, kadm.Offsets{"orders": {0: {Topic: "orders"}}})
		})
	}
	long := strings.Repeat("x", 300) // which counts as two
	commit("first", nil)
	commit(long, nil)
	commit("second", kerr.PolicyViolation)
	for _, protocol := range [][]kgo.Opt{cooperativeMember, modernMember} {
		member := c.client(append([]kgo.Opt{kgo.ConsumerGroup("second"), kgo.ConsumeTopics("orders")}, protocol...)...)
		wantOutcome(t, "joining", kerr.PolicyViolation, func() error { return member.PollFetches(patiently(t)).Err() })
		member.Close()
	}
	wantText(t, c.brokers[0].Output(), "group.max.count")

	// A lower limit loses nothing, and deleting makes room.
	check(t, c.brokers[0].Configure(settings{"group.max.count": "2"}))
	check(t, c.brokers[0].Restart())
	commit("first", nil)
	commit(long, nil)
	commit("second", kerr.PolicyViolation)
	wantOutcome(t, "deleting", nil, func() error {
		_, err := c.admin.DeleteGroup(patiently(t), long)
		return err
	})
	commit("second", nil)
	commit("third", kerr.PolicyViolation)
}

func TestTransactionalIDsBeyondTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	c := startSingle(t, settings{"transactional.id.max.count": "2", "transaction.state.log.num.partitions": "1"})
	client := c.client()
	initialise := func(id string) func() error {
		return func() error {
			request := &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}
			response, err := request.RequestWith(patiently(t), client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		}
	}
	wantOutcome(t, "the first id", nil, initialise("a"))
	wantOutcome(t, "the second id", nil, initialise("b"))
	wantOutcome(t, "the third id", kerr.PolicyViolation, initialise("c"))
	wantOutcome(t, "the first again", nil, initialise("a"))
	check(t, c.brokers[0].Configure(settings{"transactional.id.expiration.ms": "1"}))
	check(t, c.brokers[0].Restart())
	eventually(t, "expiry to make room", initialise("c"))
}

func TestMarkersBeyondTheLimitAreLeftForAnotherRequest(t *testing.T) {
	t.Parallel()
	const limit, more = 100_000, 7
	w := startSingle(t, nil).wireTo(t, "orders", 1, nil)
	reply := w.ask(&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{
			{Topic: "none", Partitions: make([]int32, limit-1)}, {Topic: "orders", Partitions: make([]int32, 1+more)},
		},
	}}})
	var codes []int16
	for _, p := range reply.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics[1].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	if got := fmt.Sprint(codes); got != "[0 7 7 7 7 7 7 7]" { // REQUEST_TIMED_OUT
		t.Errorf("the last partitions got %s", got)
	}
	if end := w.fetch(w.fetching(11, 0), nil).HighWatermark; end != 1 {
		t.Errorf("%d markers were written, want 1", end)
	}
}
