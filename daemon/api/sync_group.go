package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/group"
	"ringlog/protocol"
)

// SyncGroup: key 14.
var syncGroupAPI = api{
	key: kmsg.SyncGroup, min: 0, max: 5, maxBytes: largeFrameBytes, serve: typed(syncGroup),
	access: onGroup(acl.Read, func(r *kmsg.SyncGroupRequest) string { return r.Group }),
}

func syncGroup(c *call, r *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	response, err := c.parkInGroup(r.Group, func(s *group.Shard, answer func(*kmsg.SyncGroupResponse)) error {
		return s.Sync(r, answer)
	})
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		err = kerr.RebalanceInProgress // the round was lost with the last coordinator
	}
	if err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: protocol.Code(err)}
	}
	return response
}
