package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/coordinator"
)

const (
	classicRecordVersion     = 3
	lastClassicRecordVersion = 4
)

// record is the group as it stands. One that has members but no leader says
// that a round must follow.
func (g *classicGroup) record() *kmsg.GroupMetadataValue {
	record := &kmsg.GroupMetadataValue{
		Version: classicRecordVersion, ProtocolType: g.protocolType, Generation: g.generation,
		Protocol: new(g.protocol), Leader: orNull(g.leader), CurrentStateTimestamp: g.shard.core.Now().UnixMilli(),
	}
	for _, m := range inOrder(g.members) {
		record.Members = append(record.Members, g.memberRecord(m))
	}
	return record
}

func (g *classicGroup) memberRecord(m *classicMember) kmsg.GroupMetadataValueMember {
	return kmsg.GroupMetadataValueMember{
		MemberID: m.id, InstanceID: orNull(m.instanceID), ClientID: m.client.ID, ClientHost: m.client.Host,
		RebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()),
		SessionTimeoutMillis:   int32(m.sessionTimeout.Milliseconds()),
		Subscription:           m.protocols.metadata(g.protocol), Assignment: m.assignment,
	}
}

func (g *classicGroup) write(record *kmsg.GroupMetadataValue) error {
	g.shard.core.Add(recordKey(kindClassicGroup, g.id), record.AppendTo(nil))
	return g.shard.core.Write()
}

func (g *group) applyClassic(r *coordinator.Record) error {
	if r.Value == nil {
		if g.classic != nil {
			g.classic.discard()
		}
		return nil
	}
	var record kmsg.GroupMetadataValue
	if err := record.ReadFrom(r.Value); err != nil {
		return err
	}
	if record.Version < 0 || record.Version > lastClassicRecordVersion {
		return errUnknownVersion
	}
	g.makeClassic().apply(&record)
	g.classic.writtenAtMs = r.TimestampMs
	return nil
}

// apply brings the group to what the record says. Members that it already has
// keep their parked requests, and the protocols that a record leaves out.
func (g *classicGroup) apply(record *kmsg.GroupMetadataValue) {
	g.protocolType, g.protocol = record.ProtocolType, orEmpty(record.Protocol)
	g.generation, g.leader = record.Generation, orEmpty(record.Leader)
	listed := make(map[string]bool, len(record.Members))
	for _, stored := range record.Members {
		listed[stored.MemberID] = true
		profile := classicProfile{
			client:           Client{stored.ClientID, stored.ClientHost},
			sessionTimeout:   millis(stored.SessionTimeoutMillis),
			rebalanceTimeout: millis(stored.RebalanceTimeoutMillis),
			protocols:        protocols{{g.protocol, slices.Clone(stored.Subscription)}},
		}
		if record.Version == 0 {
			profile.rebalanceTimeout = profile.sessionTimeout
		}
		m := g.members[stored.MemberID]
		if m == nil {
			m = g.add(stored.MemberID, orEmpty(stored.InstanceID), profile)
		} else {
			if m.protocols.has(g.protocol) && slices.Equal(m.protocols.metadata(g.protocol), stored.Subscription) {
				profile.protocols = m.protocols
			}
			g.update(m, profile)
		}
		m.assignment = slices.Clone(stored.Assignment)
		g.weigh(m)
	}
	g.weighNames()
	for id, m := range g.members {
		if !listed[id] {
			g.remove(m, kerr.FencedInstanceID)
		}
	}
	switch {
	case len(g.members) == 0:
		g.state = stateEmpty
	case g.leader == "":
		g.state = stateJoining
	default:
		g.state = stateStable
	}
}

// discard ends the classic group. Whoever is parked will ask again.
func (g *classicGroup) discard() {
	for _, m := range inOrder(g.members) {
		if m.newcomer {
			g.remove(m, kerr.UnknownMemberID)
		} else {
			g.remove(m, kerr.RebalanceInProgress)
		}
	}
	g.shard.core.Stop(&g.timer)
	g.recharge(&g.namesCharged, 0)
	g.classic = nil
}
