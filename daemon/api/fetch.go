package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/quota"
	"ringlog/daemon/replica"
	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/ring"
)

// Fetch: key 1. Versions below 4 need message formats that are not stored.
var fetchAPI = api{
	key: kmsg.Fetch, min: 4, max: protocol.MaxFetchVersion, maxBytes: largeFrameBytes, serve: onLoop(newFetchHandler),
	access: each(acl.Topic, acl.Read),
}

const firstFetchWithStorageError = 6

// fetching serves one connection's fetches. It is its session's Warden.
type fetching struct {
	*replica.Session
	clearance
	follower bool
	metered  bool
	meter    quota.Meter
	slot     *server.Slot
	hurry    func()
}

func newFetchHandler(d *Dependencies, a *access, loop *ring.Loop) loopHandler {
	var request protocol.FetchRequest
	return func(slot *server.Slot, body []byte) error {
		if err := request.Decode(body, slot.Version); err != nil {
			return err
		}
		t := trafficOf(slot.Conn)
		f := t.fetching
		if f == nil {
			f = &fetching{guard: d.newGuard(slot, a)}
			f.Session = d.Replicas.NewSession(loop, f.respond)
			f.Warden, f.hurry, t.fetching = f, f.Hurry, f
		}
		f.slot, slot.OnCancel, f.follower = slot, f.hurry, request.ReplicaID >= 0
		f.start(&request)
		return nil
	}
}

// start gives a client that is over its quota nothing, so that more connections get it no more.
func (f *fetching) start(r *protocol.FetchRequest) {
	limiter := f.dependencies.FetchQuota
	if f.metered = !f.follower && limiter.Bind(&f.meter, f.who.Principal, f.slot.ClientID); f.metered {
		if limiter.Charge(&f.meter, 0, f.slot.Loop().Now()) > 0 {
			f.Decline(r)
			return
		}
		r.MaxBytes = min(r.MaxBytes, limiter.Burst(&f.meter))
	}
	f.Fetch(r)
}

// Permit judges one of the session's topics. Only a broker may fetch as a
// follower, which reads past the high watermark and moves it.
func (f *fetching) Permit(topic protocol.Topic) error {
	switch {
	case !f.follower:
		return f.check(topic, topic.ID != [16]byte{} || f.dependencies.Cluster.View().Topic(topic.Name) != nil)
	case f.broker() != nil:
		return kerr.TopicAuthorizationFailed
	}
	return nil
}

func (f *fetching) respond(response *protocol.FetchResponse) {
	slot := f.slot
	var bytes int
	for i := range response.Partitions {
		result := &response.Partitions[i]
		bytes += result.Records.Len()
		if result.ErrorCode == kerr.KafkaStorageError.Code && slot.Version < firstFetchWithStorageError {
			result.ErrorCode = kerr.NotLeaderForPartition.Code
		}
		if result.ErrorCode != 0 {
			slot.CountError(result.ErrorCode)
			result.CurrentLeader = f.dependencies.redirect(slot, result.Topic, result.Partition, result.ErrorCode, &response.Brokers)
		}
	}
	slot.CountError(response.ErrorCode)
	if f.metered {
		response.ThrottleMillis = throttle(slot, f.dependencies.FetchQuota, &f.meter, bytes)
	}
	response.MoveTo(&slot.Reply, slot.Version)
	f.slot = nil
	slot.Finish(slot.Loop())
}
