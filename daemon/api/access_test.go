package api

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/protocol"
)

func TestNoRequestIsServedWithoutItsAccess(t *testing.T) {
	for name, a := range map[string]api{
		"undeclared":                 {key: kmsg.Heartbeat, serve: heartbeatAPI.serve},
		"gates that would never run": {key: kmsg.Fetch, serve: fetchAPI.serve, access: onCluster(acl.Alter)},
		"no place for the error":     {key: kmsg.CreateTopics, serve: createTopicsAPI.serve, access: onCluster(acl.Alter)},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("the handler was built")
				}
			}()
			newHandler(&Dependencies{}, nil, []api{a})
		})
	}
}

// producersClearance is for a user who may write to the topics, among 10,000 ACLs
// of which half are prefixes.
func producersClearance(topics int) (*clearance, []protocol.Topic) {
	lists := map[acl.Pattern][]acl.Entry{}
	var names []protocol.Topic
	for i := range 5000 {
		entries := []acl.Entry{{Principal: "User:alice", Host: acl.Wildcard, Operation: acl.Write, Permission: acl.Allow}}
		names = append(names, protocol.Topic{Name: fmt.Sprintf("team-%d.orders", i)})
		lists[acl.Pattern{Kind: acl.Topic, Match: acl.Literal, Name: names[i].Name}] = entries
		lists[acl.Pattern{Kind: acl.Topic, Match: acl.Prefixed, Name: fmt.Sprintf("team-%d.", i)}] = entries
	}
	alice := sight{acl.NewRules(acl.Policy{}).With(lists), acl.Subject{Principal: "User:alice", Host: netip.IPv6Loopback()}}
	return &clearance{sight: alice, access: &produceAPI.access}, names[:topics]
}

func TestAllowingAllocatesNothing(t *testing.T) {
	c, topics := producersClearance(100)
	allocations := testing.AllocsPerRun(10, func() {
		for _, topic := range topics {
			if c.check(topic, true) != nil || c.topic(topic) != nil {
				t.Fatal("refused")
			}
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// BenchmarkAuthorize is what one partition of a Produce pays. A Fetch pays it when
// a partition enters its session. Only a connection's first use of a topic takes a decision.
func BenchmarkAuthorize(b *testing.B) {
	run := func(name string, count int, check func(*clearance, protocol.Topic) error) {
		c, topics := producersClearance(count)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := check(c, topics[i%len(topics)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	remembered := func(c *clearance, t protocol.Topic) error { return c.check(t, true) }
	run("one topic", 1, remembered)
	run("100 topics in turn", 100, remembered)
	run("a decision", 5000, (*clearance).topic)
}
