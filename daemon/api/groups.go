package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/group"
	"ringlog/protocol"
)

// peekAtGroup runs op on the shard of a group that is one of the request's items.
func (c *call) peekAtGroup(id string, op func(*group.Shard) error) error {
	if err := c.item(id); err != nil {
		return err
	}
	return c.Groups.Peek(c.Groups.PartitionFor(id), op)
}

// inGroup runs op on a group's shard, and waits until what it saw is committed.
func (c *call) inGroup(id string, op func(*group.Shard) error) error {
	return c.groupError(c.Groups.Do(c.ctx, c.Groups.PartitionFor(id), op))
}

// parkInGroup is inGroup for a request that waits for other members.
func (c *call) parkInGroup[T any](id string, op func(*group.Shard, func(T)) error) (T, error) {
	answer, err := c.Groups.Park(c.ctx, c.Groups.PartitionFor(id), op)
	return answer, c.groupError(err)
}

// groupError sends the clients of a broker that is stopping to look for another.
func (c *call) groupError(err error) error {
	if err != nil && c.ctx.Err() != nil {
		return kerr.NotCoordinator
	}
	return err
}

func (c *call) groupClient() group.Client { return group.Client{ID: c.clientID, Host: "/" + c.host} }

func memberIdentity(memberID string, instanceID *string, generation int32) group.Identity {
	return group.Identity{MemberID: memberID, InstanceID: textOf(instanceID), Generation: generation}
}

func ifEmpty(id string, err error) error {
	if id == "" {
		return err
	}
	return nil
}

func textOf(nullable *string) string {
	if nullable == nil {
		return ""
	}
	return *nullable
}

// offsetCodes gives out the error codes of offsets, in the order of the request.
type offsetCodes struct {
	offsets []group.Offset
	err     error // of the whole request
}

func (c *offsetCodes) next() int16 {
	err := cmp.Or(c.offsets[0].Err, c.err)
	c.offsets = c.offsets[1:]
	return protocol.Code(err)
}
