package group

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/coordinator"
)

// Member epochs with a meaning of their own.
const (
	epochJoining = 0
	epochLeaving = -1
	epochAway    = -2 // a static member that will be back
)

// consumerGroup is a KIP-848 group. A change of members, subscriptions or
// topics raises its epoch. Targets follow the epoch, and members their targets.
type consumerGroup struct {
	*group
	roster[consumerMember]
	epoch       int32
	changedAt   time.Time
	topics      []Topic // the subscribed ones at this epoch, by name
	targetEpoch int32
	targets     map[string]partitionSet // by member id
	owners      map[partition]*consumerMember

	checkedTopics Topics // the snapshot that topics was last compared with
	sightChanged  bool   // for some member, since the last plan
	plannedAt     time.Time
}

type consumerMember struct {
	id string
	profile
	progress
	reported partitionSet // what it last said that it owns; not stored
	sight    Sight        // as of its last heartbeat; not stored
	charged  int          // bytes of memory
	session  coordinator.Timer
	deadline coordinator.Timer // to give up partitions; for a classic member, to join or sync
}

// profile is what a member says of itself.
type profile struct {
	instanceID, rackID string
	client             Client
	topicNames         []string // sorted
	topicRegex         string
	assignor           string
	rebalanceTimeout   time.Duration

	// Only a classic member has these.
	protocols      protocols
	sessionTimeout time.Duration
}

func (p *profile) isClassic() bool { return len(p.protocols) > 0 }

// assignsAlike reports whether an assignor would treat the two the same.
func (p *profile) assignsAlike(other *profile) bool {
	return slices.Equal(p.topicNames, other.topicNames) && p.topicRegex == other.topicRegex && p.assignor == other.assignor
}

func (p *profile) equal(other *profile) bool {
	return p.assignsAlike(other) && p.instanceID == other.instanceID && p.rackID == other.rackID && p.client == other.client &&
		p.rebalanceTimeout == other.rebalanceTimeout && p.sessionTimeout == other.sessionTimeout && p.protocols.equal(other.protocols)
}

// progress is how far a member has come towards its target.
type progress struct {
	epoch         int32
	previousEpoch int32
	step          step
	assigned      partitionSet
	revoking      partitionSet // still its own, until it reports otherwise
}

type step int8

const (
	stepStable   step = iota
	stepRevoking      // it must give up partitions before its epoch can rise
	stepWaiting       // others must give up partitions before it has its target
)

func (g *group) makeConsumer() *consumerGroup {
	if g.consumer == nil {
		g.consumer = &consumerGroup{
			group: g, roster: newRoster[consumerMember](),
			targets: map[string]partitionSet{}, owners: map[partition]*consumerMember{},
		}
	}
	return g.consumer
}

// member finds or adds a member.
func (g *consumerGroup) member(id string) *consumerMember {
	m := g.members[id]
	if m == nil {
		m = &consumerMember{id: id}
		m.session.Fire = func() { g.expelLate(m, &m.session, "its session expired") }
		m.deadline.Fire = func() { g.expelLate(m, &m.deadline, "it did not follow a rebalance in time") }
		g.members[id] = m
	}
	return m
}

func (g *consumerGroup) setProfile(m *consumerMember, p profile) {
	g.unindex(m.id, m.instanceID, m.protocols)
	m.profile = p
	g.index(m.id, m.instanceID, m.protocols)
	g.weigh(m)
}

func (g *consumerGroup) setTopics(topics []Topic) {
	g.charge(topicsWeight(topics) - topicsWeight(g.topics))
	g.topics = topics
}

func (g *consumerGroup) setReported(m *consumerMember, owned partitionSet) error {
	if slices.Equal(owned, m.reported) {
		return nil
	}
	if err := g.shard.afford(g.group, owned.weight()-m.reported.weight()); err != nil {
		return err
	}
	m.reported = slices.Clone(owned) // without the room that its duplicates took
	g.weigh(m)
	return nil
}

func (g *consumerGroup) setProgress(m *consumerMember, next progress) {
	for _, p := range slices.Concat(m.assigned, m.revoking) {
		if g.owners[p] == m {
			delete(g.owners, p)
		}
	}
	m.progress = next
	for _, p := range slices.Concat(m.assigned, m.revoking) {
		g.owners[p] = m
	}
	g.weigh(m)
}

func (g *consumerGroup) forget(m *consumerMember) {
	g.setProfile(m, profile{})
	g.setProgress(m, progress{})
	g.shard.core.Stop(&m.session)
	g.shard.core.Stop(&m.deadline)
	g.recharge(&m.charged, 0)
	delete(g.members, m.id)
}

// discard ends the consumer group.
func (g *consumerGroup) discard() {
	for _, m := range g.members {
		g.forget(m)
	}
	g.setTopics(nil)
	g.consumer = nil
}

// resume starts the timers of a group that came from records.
func (g *consumerGroup) resume() {
	for _, m := range inOrder(g.members) {
		g.touch(m)
		if m.step == stepRevoking {
			g.shard.core.Set(&m.deadline, m.rebalanceTimeout)
		}
	}
}

// touch restarts a member's session.
func (g *consumerGroup) touch(m *consumerMember) {
	timeout := g.shard.env.ConsumerSessionTimeout
	if m.isClassic() {
		timeout = m.sessionTimeout
	}
	g.shard.core.Set(&m.session, timeout)
}

// enrol adds a member or updates its profile. replaced is the static member
// whose place and partitions it takes, or nil.
func (g *consumerGroup) enrol(id string, p *profile, replaced *consumerMember) (*consumerMember, error) {
	before := g.members[id]
	if before != nil && p.equal(&before.profile) {
		return before, nil
	}
	growth := p.weight(id)
	if old := cmp.Or(before, replaced); old != nil {
		growth -= old.weight(old.id)
	}
	if err := g.shard.afford(g.group, growth); err != nil {
		return nil, err
	}
	if before == nil && replaced != nil {
		before = replaced
		inherited := replaced.progress
		inherited.epoch, inherited.previousEpoch = epochJoining, epochJoining
		g.stageDeparture(replaced)
		g.stageTarget(id, g.targets[replaced.id])
		g.stageProgress(id, &inherited)
	}
	g.stageProfile(id, p)
	if before == nil || !before.assignsAlike(p) {
		g.stageEpoch(g.epoch + 1)
	}
	if err := g.shard.core.Write(); err != nil {
		return nil, err
	}
	m := g.members[id]
	g.touch(m)
	return m, nil
}

// reconcile takes a member one step towards its target. A partition is granted
// only once its last owner has reported it gone, or is gone itself.
func (g *consumerGroup) reconcile(m *consumerMember, r report) error {
	next, changed := g.nextProgress(m, r)
	if !changed {
		return nil
	}
	g.stageProgress(m.id, &next)
	if err := g.shard.core.Write(); err != nil {
		return err
	}
	if m.step == stepRevoking {
		g.shard.core.Set(&m.deadline, m.rebalanceTimeout)
	} else {
		g.shard.core.Stop(&m.deadline)
	}
	return nil
}

// report is what a request says of its member's state.
type report struct {
	epoch int32
	owned partitionSet
	// hasOwned is false if the request leaves the partitions out.
	hasOwned bool
	// isFinal means that no earlier grant can still be on its way to the member.
	isFinal bool
}

func (g *consumerGroup) nextProgress(m *consumerMember, r report) (next progress, changed bool) {
	if m.step == stepStable && m.epoch == g.targetEpoch {
		return next, false
	}
	if m.step == stepRevoking && (!r.hasOwned || r.owned.overlaps(m.revoking)) {
		return next, false
	}
	target := g.targets[m.id]
	kept, lost := m.assigned.split(target.has)
	if len(lost) > 0 && (!r.isFinal || r.owned.overlaps(lost)) {
		return progress{epoch: m.epoch, previousEpoch: r.epoch, step: stepRevoking, assigned: kept, revoking: lost}, true
	}
	granted, held := target.split(func(p partition) bool { return g.isFreeFor(m, p) })
	next = progress{epoch: g.targetEpoch, previousEpoch: r.epoch, assigned: granted}
	if len(held) > 0 {
		next.step = stepWaiting
	}
	return next, next.epoch != m.epoch || next.step != m.step || !slices.Equal(granted, m.assigned)
}

func (g *consumerGroup) isFreeFor(m *consumerMember, p partition) bool {
	owner := g.owners[p]
	return owner == nil || owner == m
}

// expel removes a member and frees its partitions.
func (g *consumerGroup) expel(m *consumerMember, reason string) error {
	if !g.stageDowngrade(m) {
		g.stageDeparture(m)
		g.stageEpoch(g.epoch + 1)
	}
	if err := g.writeConversion(); err != nil {
		return err
	}
	g.log("member removed", "member", m.id, "reason", reason)
	if g.classic != nil {
		g.classic.resume()
	}
	return nil
}

func (g *consumerGroup) expelLate(m *consumerMember, timer *coordinator.Timer, reason string) {
	if err := g.expel(m, reason); err != nil {
		g.shard.core.Set(timer, retryWriteAfter)
	}
}

// memberAtEpoch returns the member that a request comes from, if it is up to date.
func (g *consumerGroup) memberAtEpoch(who Identity) (*consumerMember, error) {
	m, err := g.find(who)
	switch {
	case err != nil:
		return nil, err
	case who.Generation == m.epoch:
		return m, nil
	case m.isClassic():
		return nil, kerr.IllegalGeneration
	}
	return nil, kerr.StaleMemberEpoch
}

func (g *consumerGroup) checkCommitter(c *Commit, transactional bool) error {
	if m, err := g.find(c.Identity); err == nil && !m.isClassic() && !transactional && !c.KnowsMemberEpochs {
		return kerr.UnsupportedVersion
	}
	_, err := g.memberAtEpoch(c.Identity)
	return err
}

func (g *consumerGroup) state() string {
	switch {
	case len(g.members) == 0:
		return stateEmpty
	case g.targetEpoch < g.epoch:
		return stateAssigning
	}
	for _, m := range g.members {
		if m.step != stepStable || m.epoch != g.targetEpoch {
			return stateReconciling
		}
	}
	return stateStable
}
