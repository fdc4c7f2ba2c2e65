package group

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// upgrade returns the group as a consumer group. Classic members stay, with
// their partitions, and their generation becomes their epoch.
func (g *group) upgrade() (*consumerGroup, error) {
	if g.consumer != nil {
		return g.consumer, nil
	}
	defer g.prune()
	var guests []*consumerMember
	epoch := int32(1) // as in Kafka, where a new group's first member gets epoch 2
	if g.classic != nil {
		var err error
		if guests, err = g.classic.asGuests(); err != nil {
			return nil, err
		}
		// Members move only towards the targets of a later epoch than their own.
		epoch = g.classic.generation + 1
	}
	g.stageTombstones()
	next := consumerGroup{group: g}
	next.stageEpoch(epoch)
	for _, m := range guests {
		next.stageProfile(m.id, &m.profile)
		next.stageTarget(m.id, m.assigned)
		next.stageProgress(m.id, &m.progress)
	}
	next.stageTargetEpoch(0) // the broker has yet to assign
	if err := g.writeConversion(); err != nil {
		return nil, err
	}
	if len(guests) > 0 {
		g.log("group moved to the consumer protocol", "classic_members", len(guests))
	}
	g.consumer.resume()
	return g.consumer, nil
}

// writeConversion is Write for a batch that may end one kind of membership and
// begin the other. The group must outlast the moment between the two.
func (g *group) writeConversion() error {
	g.converting = true
	defer func() { g.converting = false }()
	return g.shard.core.Write()
}

// asGuests leaves out newcomers, which own nothing and will join again.
func (g *classicGroup) asGuests() ([]*consumerMember, error) {
	errForeign := fmt.Errorf("the group's classic members use a protocol or assignor that the broker cannot take over: %w", kerr.GroupIDNotFound)
	if len(g.members) > 0 && g.protocolType != consumerProtocolType {
		return nil, errForeign
	}
	if len(g.members) >= g.shard.env.MaxConsumerSize {
		return nil, kerr.GroupMaxSizeReached
	}
	topics := g.shard.env.Topics()
	var guests []*consumerMember
	taken, growth := map[partition]bool{}, 0
	for id, m := range inOrder(g.members) {
		p, owned, err := guestProfile(m.instanceID, &m.classicProfile, topics)
		assigned, ok := readAssignment(m.assignment, topics)
		if err != nil || !ok {
			return nil, errForeign
		}
		if m.newcomer {
			continue
		}
		for _, p := range assigned {
			taken[p] = true
		}
		growth += p.weight(id) + assigned.weight() + owned.weight() - m.charged
		guests = append(guests, &consumerMember{
			id: id, profile: *p, epoch: g.generation, previousEpoch: g.generation, assigned: assigned, revoking: owned,
		})
	}
	// A cooperative member may still be giving up what it brought to the last
	// round and nobody was assigned.
	for _, m := range guests {
		if _, m.revoking = m.revoking.split(func(p partition) bool { return taken[p] }); len(m.revoking) > 0 {
			m.step = stepRevoking
		}
		for _, p := range m.revoking {
			taken[p] = true
		}
	}
	return guests, g.shard.afford(g.group, growth)
}

// stageDowngrade turns the group classic again, if all its members other than
// leaver are classic and at one epoch, which can become their generation.
// Otherwise it stages nothing. A round follows, for the leader to assign.
func (g *consumerGroup) stageDowngrade(leaver *consumerMember) bool {
	modern := len(g.members) - g.offers
	if leaver != nil && !leaver.isClassic() {
		modern--
	}
	if modern > 0 {
		return false
	}
	staying := slices.DeleteFunc(g.assignmentOrder(), func(m *consumerMember) bool { return m == leaver })
	if len(staying) == 0 || slices.ContainsFunc(staying, func(m *consumerMember) bool { return m.epoch != staying[0].epoch }) {
		return false
	}
	next := classicGroup{group: g.group, roster: newRoster[classicMember](), protocolType: consumerProtocolType, generation: staying[0].epoch}
	for _, m := range staying {
		next.add(m.id, m.instanceID, classicProfile{
			client: m.client, sessionTimeout: m.sessionTimeout, rebalanceTimeout: m.rebalanceTimeout, protocols: m.protocols,
		}).assignment = encodeAssignment(slices.Concat(m.assigned, m.revoking), g.shard.env.Topics())
	}
	next.protocol = next.chooseProtocol()
	g.stageTombstones()
	g.shard.core.Add(recordKey(kindClassicGroup, g.id), next.record().AppendTo(nil))
	return true
}
