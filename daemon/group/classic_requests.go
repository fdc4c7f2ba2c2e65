package group

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A member that offers more protocols or metadata gets InvalidRequest.
	maxProtocols     = 64
	maxMetadataBytes = 1 << 20

	maxIDPrefixBytes = 255
)

// Versions of JoinGroup that changed its meaning.
const (
	joinNeedsMemberID   = 4
	joinSkipsAssignment = 9
)

// joining is a JoinGroup request that has passed the checks common to all groups.
type joining struct {
	sight Sight
	Identity
	classicProfile
	version      int16
	protocolType string
	isNew        bool // the member id is not yet in the group
	answer       func(*kmsg.JoinGroupResponse)
}

func (j *joining) weight() int { return j.classicProfile.weight(j.MemberID, j.InstanceID) }

// classicProfile is what a classic member says of itself when it joins.
type classicProfile struct {
	client           Client
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
	protocols        protocols
}

// classicHost is a group as its classic members see it.
type classicHost interface {
	// checkJoin refuses a member that the group has no room or no protocol for.
	checkJoin(j *joining) error
	join(j *joining) error
	sync(who Identity, req *kmsg.SyncGroupRequest, answer func(*kmsg.SyncGroupResponse)) error
	heartbeat(who Identity) error
	leave(who Identity) error
}

// host returns nil for a group without members, unless it is a classic one.
func (s *Shard) host(groupID string) classicHost {
	switch g := s.groups[groupID]; {
	case g == nil:
		return nil
	case g.classic != nil:
		return g.classic
	case g.hasMembers():
		return classicGuests{g.consumer}
	}
	return nil
}

// Join serves JoinGroup. Unless it fails, it calls answer once, now or when the
// round completes.
func (s *Shard) Join(client Client, sight Sight, req *kmsg.JoinGroupRequest, answer func(*kmsg.JoinGroupResponse)) error {
	j, err := s.parseJoin(client, req)
	if err != nil {
		return err
	}
	j.sight, j.answer = sight, answer
	j.isNew = j.MemberID == "" || j.InstanceID == "" && s.halfJoined.take(req.Group, j.MemberID, s.core.Now())
	host := s.host(req.Group)
	if host != nil {
		err = host.checkJoin(j)
	} else if !j.isNew {
		err = kerr.UnknownMemberID
	} else {
		err = cmp.Or(s.admit(req.Group), s.afford(s.groups[req.Group], j.weight()+len(j.protocolType)))
	}
	if err != nil {
		return err
	}
	if j.MemberID == "" {
		j.MemberID = s.newMemberID(client, j.InstanceID)
		if j.InstanceID == "" && j.version >= joinNeedsMemberID {
			s.halfJoined.add(invitation{digest(req.Group), j.MemberID, s.core.Now().Add(j.sessionTimeout)}, s.env.MaxHalfJoined)
			answer(JoinRefusal(j.MemberID, kerr.MemberIDRequired.Code))
			return nil
		}
	}
	if host == nil {
		if g := s.groups[req.Group]; g != nil {
			g.stageTombstones() // of an empty consumer group
			if err := s.core.Write(); err != nil {
				return err
			}
		}
		host = s.group([]byte(req.Group)).makeClassic()
	}
	return host.join(j)
}

func (s *Shard) parseJoin(client Client, req *kmsg.JoinGroupRequest) (*joining, error) {
	j := &joining{
		MemberID: req.MemberID, InstanceID: orEmpty(req.InstanceID),
		client: client, sessionTimeout: millis(req.SessionTimeoutMillis),
		version:      req.Version,
		protocolType: req.ProtocolType,
	}
	j.rebalanceTimeout = j.sessionTimeout
	if req.Version > 0 && req.RebalanceTimeoutMillis > 0 {
		j.rebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	}
	metadataBytes := 0
	for _, p := range req.Protocols {
		metadataBytes += len(p.Metadata)
	}
	if err := checkGroupID(req.Group); err != nil {
		return nil, err
	}
	switch {
	case j.sessionTimeout < s.env.MinSessionTimeout || j.sessionTimeout > s.env.MaxSessionTimeout:
		return nil, kerr.InvalidSessionTimeout
	case j.protocolType == "" || len(req.Protocols) == 0:
		return nil, kerr.InconsistentGroupProtocol
	case len(req.Protocols) > maxProtocols || metadataBytes > maxMetadataBytes:
		return nil, fmt.Errorf("a member may offer %d protocols with %d bytes of metadata: %w", maxProtocols, maxMetadataBytes, kerr.InvalidRequest)
	}
	for _, p := range req.Protocols {
		if !j.protocols.has(p.Name) {
			j.protocols = append(j.protocols, protocol{p.Name, slices.Clone(p.Metadata)})
		}
	}
	return j, nil
}

// newMemberID starts with a name that tells operators whose it is.
func (s *Shard) newMemberID(client Client, instanceID string) string {
	prefix := client.ID
	if instanceID != "" {
		prefix = instanceID
	}
	return strings.ToValidUTF8(prefix[:min(len(prefix), maxIDPrefixBytes)], "") + "-" + s.env.NewID()
}

// JoinRefusal is the answer to a JoinGroup that failed.
func JoinRefusal(memberID string, code int16) *kmsg.JoinGroupResponse {
	// Before version 7 the protocol cannot be null.
	return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: -1, MemberID: memberID, Protocol: new("")}
}

// Sync serves SyncGroup. Unless it fails, it calls answer once, now or when the
// leader has assigned.
func (s *Shard) Sync(req *kmsg.SyncGroupRequest, answer func(*kmsg.SyncGroupResponse)) error {
	host, err := s.hostOfMember(req.Group)
	if err != nil {
		return err
	}
	return host.sync(Identity{req.MemberID, orEmpty(req.InstanceID), req.Generation}, req, answer)
}

// Heartbeat serves a classic member's Heartbeat.
func (s *Shard) Heartbeat(groupID string, who Identity) error {
	host, err := s.hostOfMember(groupID)
	if err != nil {
		return err
	}
	return host.heartbeat(who)
}

// Leave removes a member, named by either of its ids or by both.
func (s *Shard) Leave(groupID string, who Identity) error {
	if s.halfJoined.take(groupID, who.MemberID, s.core.Now()) {
		return nil
	}
	host, err := s.hostOfMember(groupID)
	if err != nil {
		return err
	}
	return host.leave(who)
}

func (s *Shard) hostOfMember(groupID string) (classicHost, error) {
	if host := s.host(groupID); host != nil {
		return host, nil
	}
	if err := checkGroupID(groupID); err != nil {
		return nil, err
	}
	return nil, kerr.UnknownMemberID
}

// checkSyncProtocol refuses a SyncGroup that names another protocol than the group's.
func checkSyncProtocol(req *kmsg.SyncGroupRequest, protocolType, protocol string) error {
	if req.ProtocolType != nil && *req.ProtocolType != protocolType || req.Protocol != nil && *req.Protocol != protocol {
		return kerr.InconsistentGroupProtocol
	}
	return nil
}
