package group

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/coordinator"
)

// The states of a group, as clients see them.
const (
	stateEmpty       = "Empty"
	stateJoining     = "PreparingRebalance"  // classic: collecting joins
	stateSyncing     = "CompletingRebalance" // classic: awaiting the leader's assignment
	stateAssigning   = "Assigning"           // consumer: the targets are out of date
	stateReconciling = "Reconciling"         // consumer: members are moving to their targets
	stateStable      = "Stable"
	stateDead        = "Dead"
)

// classicGroup is a group whose members agree on a generation in rounds of
// JoinGroup and SyncGroup.
type classicGroup struct {
	*group
	roster[classicMember]
	round
	state        string
	protocolType string
	protocol     string
	generation   int32
	leader       string
	writtenAtMs  int64
	namesCharged int
}

type classicMember struct {
	classicProfile
	id, instanceID string
	assignment     []byte
	newcomer       bool // has been in no generation yet
	owesSync       bool
	charged        int // bytes of memory
	parkedJoin     func(*kmsg.JoinGroupResponse)
	parkedSync     func(*kmsg.SyncGroupResponse)
	session        coordinator.Timer // stopped while a request is parked
}

func (g *group) makeClassic() *classicGroup {
	if g.classic == nil {
		g.classic = &classicGroup{group: g, roster: newRoster[classicMember](), state: stateEmpty}
		g.classic.timer.Fire = g.classic.advanceRound
	}
	return g.classic
}

func (g *classicGroup) add(id, instanceID string, profile classicProfile) *classicMember {
	m := &classicMember{id: id, instanceID: instanceID, classicProfile: profile}
	m.session.Fire = func() { g.expel(m, "its session expired") }
	g.members[id] = m
	g.index(id, instanceID, profile.protocols)
	return m
}

func (g *classicGroup) update(m *classicMember, profile classicProfile) {
	g.count(m.protocols, -1)
	g.count(profile.protocols, 1)
	m.classicProfile = profile
	g.weigh(m)
}

// remove answers the member's parked request with why.
func (g *classicGroup) remove(m *classicMember, why *kerr.Error) {
	g.refuseParked(m, why)
	g.shard.core.Stop(&m.session)
	g.unindex(m.id, m.instanceID, m.protocols)
	g.recharge(&m.charged, 0)
	delete(g.members, m.id)
}

func (g *classicGroup) expel(m *classicMember, reason string) {
	g.log("member removed", "member", m.id, "reason", reason)
	g.remove(m, kerr.UnknownMemberID)
	g.beginRound()
	g.advanceRound()
}

// touch restarts a member's session.
func (g *classicGroup) touch(m *classicMember) {
	if m.parkedJoin != nil || m.parkedSync != nil {
		g.shard.core.Stop(&m.session)
	} else {
		g.shard.core.Set(&m.session, m.sessionTimeout)
	}
}

func (g *classicGroup) refuseParked(m *classicMember, why *kerr.Error) {
	if m.parkedJoin != nil {
		g.answerJoin(m, JoinRefusal(m.id, why.Code))
	}
	if m.parkedSync != nil {
		g.answerSync(m, &kmsg.SyncGroupResponse{ErrorCode: why.Code})
	}
}

func (g *classicGroup) answerJoin(m *classicMember, response *kmsg.JoinGroupResponse) {
	m.parkedJoin(response)
	m.parkedJoin = nil
	g.joined--
	g.touch(m)
}

func (g *classicGroup) answerSync(m *classicMember, response *kmsg.SyncGroupResponse) {
	m.parkedSync(response)
	m.parkedSync = nil
	g.touch(m)
}

func (g *classicGroup) checkJoin(j *joining) error {
	m, err := g.findJoiner(j, g.shard.env.MaxClassicSize)
	switch {
	case err != nil:
		return err
	case len(g.members) > 0 && j.protocolType != g.protocolType:
		return kerr.InconsistentGroupProtocol
	case m == nil:
		return cmp.Or(g.checkProtocols(j.protocols, nil), g.shard.afford(g.group, j.weight()+len(j.protocolType)))
	}
	return cmp.Or(g.checkProtocols(j.protocols, m.protocols), g.shard.afford(g.group, j.weight()-m.weight(m.id, m.instanceID)))
}

func (g *classicGroup) join(j *joining) error {
	m, old := g.members[j.MemberID], g.instance(j.InstanceID)
	switch {
	case m != nil && g.repeatsJoin(m, j):
		g.touch(m)
		j.answer(g.joinResponse(m))
		return nil
	case m != nil:
		g.update(m, j.classicProfile)
	case old != nil && g.canResume(old, j):
		return g.resumeInstance(old, j)
	case old != nil:
		g.remove(old, kerr.FencedInstanceID)
		m = g.add(j.MemberID, j.InstanceID, j.classicProfile)
		m.assignment, m.newcomer, g.renamed = old.assignment, old.newcomer, true
	default:
		g.protocolType = j.protocolType
		m = g.add(j.MemberID, j.InstanceID, j.classicProfile)
		m.newcomer = true
	}
	g.weigh(m)
	g.weighNames()
	g.beginRound()
	g.refuseParked(m, kerr.RebalanceInProgress) // sent on a connection that the client gave up
	g.park(m, j)
	return nil
}

// repeatsJoin reports whether the member only missed its last answer. A leader
// that joins a stable group wants to assign again.
func (g *classicGroup) repeatsJoin(m *classicMember, j *joining) bool {
	return m.protocols.equal(j.protocols) && (g.state == stateSyncing || g.state == stateStable && m.id != g.leader)
}

// canResume reports whether a restarted static member can have its assignment
// back: it would change neither the group's protocol nor its own topics.
func (g *classicGroup) canResume(old *classicMember, j *joining) bool {
	if g.state != stateStable {
		return false
	}
	if g.protocolType == consumerProtocolType {
		before, _ := subscribedNames(old.protocols.metadata(g.protocol))
		after, _ := subscribedNames(j.protocols.metadata(g.protocol))
		if !slices.Equal(before, after) {
			return false
		}
	}
	defer g.update(old, old.classicProfile)
	g.update(old, j.classicProfile)
	return g.chooseProtocol() == g.protocol
}

// resumeInstance gives a static member's place to its new member id (KIP-345).
func (g *classicGroup) resumeInstance(old *classicMember, j *joining) error {
	record := g.record()
	if g.leader == old.id {
		record.Leader = &j.MemberID
	}
	i := slices.IndexFunc(record.Members, func(m kmsg.GroupMetadataValueMember) bool { return m.MemberID == old.id })
	record.Members[i] = g.memberRecord(&classicMember{
		id: j.MemberID, instanceID: j.InstanceID, classicProfile: j.classicProfile, assignment: old.assignment,
	})
	if err := g.write(record); err != nil {
		return err
	}
	m := g.members[j.MemberID]
	g.update(m, j.classicProfile)
	g.touch(m)
	response := g.joinResponse(m)
	if m.id == g.leader && j.version >= joinSkipsAssignment {
		response.SkipAssignment = true
	} else if m.id == g.leader {
		// An older client would assign if it knew that it leads.
		response.LeaderID, response.Members = old.id, nil
	}
	j.answer(response)
	return nil
}

func (g *classicGroup) joinResponse(m *classicMember) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: g.leader, MemberID: m.id,
	}
	if m.id == g.leader {
		for id, other := range inOrder(g.members) {
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: id, InstanceID: orNull(other.instanceID), ProtocolMetadata: other.protocols.metadata(g.protocol),
			})
		}
	}
	return response
}

// current returns the member that a request comes from, if it is up to date.
func (g *classicGroup) current(who Identity) (*classicMember, error) {
	m, err := g.find(who)
	if err == nil && who.Generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (g *classicGroup) sync(who Identity, req *kmsg.SyncGroupRequest, answer func(*kmsg.SyncGroupResponse)) error {
	m, err := g.current(who)
	if err != nil {
		return err
	}
	if err := checkSyncProtocol(req, g.protocolType, g.protocol); err != nil {
		return err
	}
	if g.state == stateJoining {
		return kerr.RebalanceInProgress
	}
	g.refuseParked(m, kerr.RebalanceInProgress)
	m.parkedSync, m.owesSync = answer, false
	g.touch(m)
	if g.state == stateStable {
		g.answerSync(m, g.syncResponse(m))
	} else if m.id == g.leader {
		g.assign(m, req.GroupAssignment)
	}
	return nil
}

// assign stores the leader's assignment, and answers all who wait for it.
func (g *classicGroup) assign(leader *classicMember, assignments []kmsg.SyncGroupRequestGroupAssignment) {
	byMember := make(map[string][]byte, len(g.members))
	for _, a := range assignments {
		byMember[a.MemberID] = a.MemberAssignment
	}
	record, growth := g.record(), 0
	for i := range record.Members {
		m := &record.Members[i]
		growth += len(byMember[m.MemberID]) - len(m.Assignment)
		m.Assignment = byMember[m.MemberID]
	}
	err := g.shard.afford(g.group, growth)
	if err == nil {
		err = g.write(record)
	}
	if err != nil {
		g.shard.env.Logger.Warn("cannot store a group's assignment", "group", g.id, "error", err)
		why, _ := errors.AsType[*kerr.Error](err)
		if why == kerr.MessageTooLarge {
			why = kerr.UnknownServerError // clients know no better one here
		}
		g.refuseParked(leader, why)
		g.beginRound()
		return
	}
	g.log("group is stable", "generation", g.generation, "members", len(g.members))
	for _, m := range inOrder(g.members) {
		if m.parkedSync != nil {
			g.answerSync(m, g.syncResponse(m))
		}
	}
}

func (g *classicGroup) syncResponse(m *classicMember) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment}
}

func (g *classicGroup) heartbeat(who Identity) error {
	m, err := g.current(who)
	if err != nil {
		return err
	}
	g.touch(m)
	if g.state == stateJoining {
		return kerr.RebalanceInProgress
	}
	return nil
}

func (g *classicGroup) leave(who Identity) error {
	m, err := g.findLeaver(who)
	if err == nil {
		g.expel(m, "it left")
	}
	return err
}

// checkCommitter lets members commit while joins are collected, which is when
// they give up their partitions.
func (g *classicGroup) checkCommitter(who Identity, transactional bool) error {
	m, err := g.current(who)
	if err != nil || transactional {
		return err
	}
	if g.state == stateSyncing {
		return kerr.RebalanceInProgress
	}
	g.touch(m)
	return nil
}

func (g *classicGroup) subscribedTopics() (topics map[string]bool, known bool) {
	if g.protocolType != consumerProtocolType {
		return nil, false
	}
	topics = map[string]bool{}
	for _, m := range g.members {
		for _, p := range m.protocols {
			names, ok := subscribedNames(p.metadata)
			if !ok {
				return nil, false
			}
			for _, name := range names {
				topics[name] = true
			}
		}
	}
	return topics, true
}
