package group

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Partitions move one heartbeat at a time, so a group that has just changed
// asks for quick heartbeats, and slows to the configured interval as it stays
// unchanged. The share for each member keeps a group under 4,000 a second.
const (
	quickHeartbeat          = 50 * time.Millisecond
	quickHeartbeatPerMember = 250 * time.Microsecond
	heartbeatsPerCalm       = 4
)

// Sight says which topics a member may know of. Values are
// compared, to tell when that may have changed.
type Sight interface{ Sees(topic string) bool }

// ConsumerHeartbeat serves ConsumerGroupHeartbeat.
func (s *Shard) ConsumerHeartbeat(client Client, sight Sight, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if err := s.checkHeartbeat(req); err != nil {
		return nil, err
	}
	who := Identity{req.MemberID, orEmpty(req.InstanceID), req.MemberEpoch}
	if who.Generation == epochJoining {
		return s.joinConsumer(client, sight, who, req)
	}
	found := s.groups[req.Group]
	if found == nil {
		return nil, kerr.GroupIDNotFound
	}
	g := found.consumer
	if g == nil {
		return nil, kerr.UnknownMemberID
	}
	m, err := g.find(who)
	switch {
	case err != nil:
		return nil, err
	case m.isClassic():
		return nil, kerr.UnknownMemberID
	case who.Generation < 0:
		return &kmsg.ConsumerGroupHeartbeatResponse{MemberID: &req.MemberID, MemberEpoch: who.Generation}, g.leave(m, who.Generation)
	}
	r := report{epoch: who.Generation, owned: ownedPartitions(req.Topics), hasOwned: req.Topics != nil}
	missedAnswer := r.epoch == m.previousEpoch && m.epoch != epochAway && r.owned.within(m.assigned)
	if r.epoch != m.epoch && !missedAnswer {
		return nil, fmt.Errorf("the member is at epoch %d, not %d: %w", m.epoch, r.epoch, kerr.FencedMemberEpoch)
	}
	g.touch(m)
	if _, err := g.enrol(m.id, m.updatedBy(client, req), nil); err != nil {
		return nil, err
	}
	return g.beat(m, sight, r, req)
}

func (s *Shard) checkHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	invalid := func(why string) error { return fmt.Errorf("%s: %w", why, kerr.InvalidRequest) }
	joins := req.MemberEpoch == epochJoining
	subscriptionBytes := 0
	for _, name := range req.SubscribedTopicNames {
		subscriptionBytes += len(name) + 1
	}
	switch {
	case req.Group == "":
		return invalid("the group id is empty")
	case req.MemberID == "" && (req.Version > 0 || !joins):
		return invalid("the member id is empty")
	case req.InstanceID != nil && *req.InstanceID == "":
		return invalid("the instance id is empty")
	case req.RackID != nil && *req.RackID == "":
		return invalid("the rack is empty")
	case req.MemberEpoch < epochAway:
		return invalid("the member epoch is below -2")
	case req.MemberEpoch == epochAway && req.InstanceID == nil:
		return invalid("only a static member can leave with epoch -2")
	case joins && req.RebalanceTimeoutMillis <= 0:
		return invalid("a joining member needs a rebalance timeout")
	case joins && (req.Topics == nil || len(req.Topics) > 0):
		return invalid("a joining member must list no partitions")
	case joins && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return invalid("a joining member needs a subscription")
	case subscriptionBytes > maxMetadataBytes:
		return invalid(fmt.Sprintf("the subscription is larger than %d bytes", maxMetadataBytes))
	case req.ServerAssignor != nil && !slices.Contains(s.env.Assignors, *req.ServerAssignor):
		return fmt.Errorf("the assignors are %q: %w", s.env.Assignors, kerr.UnsupportedAssignor)
	}
	if regex := orEmpty(req.SubscribedTopicRegex); regex != "" {
		if _, err := compileTopicRegex(regex); err != nil {
			return err
		}
	}
	return checkGroupID(req.Group)
}

// updatedBy is the profile after a heartbeat, in which null means unchanged.
func (p profile) updatedBy(client Client, req *kmsg.ConsumerGroupHeartbeatRequest) *profile {
	p.client = client
	update := func(field, value *string) {
		if value != nil {
			*field = *value
		}
	}
	update(&p.instanceID, req.InstanceID)
	update(&p.rackID, req.RackID)
	update(&p.topicRegex, req.SubscribedTopicRegex)
	update(&p.assignor, req.ServerAssignor)
	if req.SubscribedTopicNames != nil {
		p.topicNames = sortedSet(req.SubscribedTopicNames)
	}
	if req.RebalanceTimeoutMillis > 0 {
		p.rebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	}
	return &p
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// joinConsumer admits a member that owns nothing: a new one, a fenced one that
// starts again, or a static one that is back.
func (s *Shard) joinConsumer(client Client, sight Sight, who Identity, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if g := s.groups[req.Group]; s.env.ClassicOnly() && (g == nil || g.consumer == nil || !g.hasMembers()) {
		return nil, fmt.Errorf("use group.protocol=classic while the cluster has kafka.compatible=true: %w", kerr.UnsupportedVersion)
	}
	if err := s.admit(req.Group); err != nil {
		return nil, err
	}
	if who.MemberID == "" {
		who.MemberID = s.env.NewID()
	}
	g, err := s.group([]byte(req.Group)).upgrade()
	if err != nil {
		return nil, err
	}
	known, replaced := g.members[who.MemberID], g.instance(who.InstanceID)
	switch {
	case replaced != nil && replaced != known && (known != nil || replaced.epoch != epochAway && !replaced.isClassic()):
		return nil, kerr.UnreleasedInstanceID
	case replaced == nil && known == nil && len(g.members) >= s.env.MaxConsumerSize:
		return nil, fmt.Errorf("the group has %d members: %w", len(g.members), kerr.GroupMaxSizeReached)
	}
	m, err := g.enrol(who.MemberID, profile{}.updatedBy(client, req), replaced)
	if err != nil {
		return nil, err
	}
	g.touch(m)
	return g.beat(m, sight, report{epoch: epochJoining, hasOwned: true, isFinal: true}, req)
}

// beat moves the group and the member on, and tells the member where it stands.
func (g *consumerGroup) beat(m *consumerMember, sight Sight, r report, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if r.hasOwned {
		if err := g.setReported(m, r.owned); err != nil {
			return nil, err
		}
	}
	if g.shard.env.HidesTopics && m.topicRegex != "" && m.sight != sight {
		m.sight, g.sightChanged = sight, true
	}
	if err := g.plan(); err != nil {
		return nil, err
	}
	if err := g.reconcile(m, r); err != nil {
		return nil, err
	}
	response := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: new(m.id), MemberEpoch: m.epoch, HeartbeatIntervalMillis: int32(g.heartbeatInterval().Milliseconds()),
	}
	// Answers get lost, so an assignment is repeated until the member confirms it,
	// and whenever the member sends every field, as clients do after an error.
	isFull := r.hasOwned && req.RebalanceTimeoutMillis > 0
	if isFull || r.epoch != m.epoch || m.step == stepRevoking || !slices.Equal(m.reported, m.assigned) {
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for id, indexes := range m.assigned.byTopic() {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: indexes})
		}
	}
	return response, nil
}

func (g *consumerGroup) heartbeatInterval() time.Duration {
	quick := quickHeartbeat + time.Duration(len(g.members))*quickHeartbeatPerMember
	calm := g.shard.core.Now().Sub(g.changedAt)
	return min(max(quick, calm/heartbeatsPerCalm), g.shard.env.ConsumerHeartbeatInterval)
}

// leave removes a member, or keeps a static one's partitions for its return.
func (g *consumerGroup) leave(m *consumerMember, epoch int32) error {
	if epoch == epochLeaving {
		return g.expel(m, "it left")
	}
	g.stageProgress(m.id, &progress{epoch: epochAway, previousEpoch: m.epoch, assigned: m.assigned})
	if err := g.shard.core.Write(); err != nil {
		return err
	}
	g.shard.core.Stop(&m.deadline)
	g.touch(m)
	return nil
}
