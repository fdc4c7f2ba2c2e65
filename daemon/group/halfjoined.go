package group

import (
	"container/list"
	"hash/maphash"
	"time"
)

// halfJoined remembers the member ids that were handed out with
// MemberIDRequired, until their clients come back with them (KIP-394). They
// hold up no round and create no group.
type halfJoined struct {
	byID  map[string]*list.Element
	queue list.List // of invitation, oldest first
}

type invitation struct {
	group    uint64 // a digest, since an id may have 32 KiB
	memberID string
	expires  time.Time
}

var digestSeed = maphash.MakeSeed()

func digest(groupID string) uint64 { return maphash.String(digestSeed, groupID) }

// add makes room by forgetting the oldest, whose client starts again. Refusing
// instead would let one client that never comes back lock out all others.
func (h *halfJoined) add(i invitation, limit int) {
	if h.byID == nil {
		h.byID = map[string]*list.Element{}
	}
	h.byID[i.memberID] = h.queue.PushBack(i)
	for h.queue.Len() > limit {
		h.remove(h.queue.Front())
	}
}

// take reports whether the id was waiting, and forgets it.
func (h *halfJoined) take(groupID, memberID string, now time.Time) bool {
	e := h.byID[memberID]
	if e == nil || e.Value.(invitation).group != digest(groupID) {
		return false
	}
	return now.Before(h.remove(e).expires)
}

func (h *halfJoined) expire(now time.Time) {
	for _, e := range h.byID {
		if !now.Before(e.Value.(invitation).expires) {
			h.remove(e)
		}
	}
}

func (h *halfJoined) remove(e *list.Element) invitation {
	i := h.queue.Remove(e).(invitation)
	delete(h.byID, i.memberID)
	return i
}
