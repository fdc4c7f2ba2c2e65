package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/group"
	"ringlog/protocol"
)

// JoinGroup: key 11. v4 hands out the member id first, v5 adds static members,
// and v9 can tell a returning leader not to assign.
var joinGroupAPI = api{
	key: kmsg.JoinGroup, min: 0, max: 9, maxBytes: largeFrameBytes, serve: typed(joinGroup),
	access: refusedBy(onGroup(acl.Read, func(r *kmsg.JoinGroupRequest) string { return r.Group }), refuseJoin),
}

func joinGroup(c *call, r *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	response, err := c.parkInGroup(r.Group, func(s *group.Shard, answer func(*kmsg.JoinGroupResponse)) error {
		return s.Join(c.groupClient(), c.sight, r, answer)
	})
	if err != nil {
		response = group.JoinRefusal(r.MemberID, protocol.Code(err))
	}
	return nullProtocolIfRefused(r, response)
}

func refuseJoin(r *kmsg.JoinGroupRequest, err error) *kmsg.JoinGroupResponse {
	return nullProtocolIfRefused(r, group.JoinRefusal("", protocol.Code(err)))
}

func nullProtocolIfRefused(r *kmsg.JoinGroupRequest, response *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	const firstJoinWithNullProtocol = 7
	if response.ErrorCode != 0 && r.Version >= firstJoinWithNullProtocol {
		response.Protocol = nil
	}
	return response
}
