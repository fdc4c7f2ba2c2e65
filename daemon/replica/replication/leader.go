package replication

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// joinGrace is how long the high watermark waits for a follower that has nearly
// caught up. Without the wait, a follower of a busy partition would never reach it.
const joinGrace = 250 * time.Millisecond

// leadership is what a replica knows only while it leads.
type leadership struct {
	epochStart int64
	followers  []progress
	proposal   proposal
	// quietUntil spaces proposals out after the controller turned one down.
	quietUntil time.Time
}

// progress is what the leader knows of one follower.
type progress struct {
	id          int32
	inSync      bool // in the confirmed ISR
	joining     bool // outside it, and within joinGrace of having caught up
	brokerEpoch int64
	start, end  int64
	compactedTo int64

	caughtUpAt     time.Time
	fetchedAt      time.Time
	durableAtFetch int64
}

// Position is where a fetch says that its sender's log stands.
type Position struct {
	Start, End int64
	// LastEpoch is the leader epoch of the record before End, or None.
	LastEpoch int32
}

// Divergence tells a fetcher the last epoch that it may share with the leader, and where that ends.
type Divergence struct {
	Epoch int32
	End   int64
}

// trackFollowers brings the followers in line with the assignment, keeping what is known of each.
func (s *State) trackFollowers(now time.Time) {
	followers := make([]progress, 0, len(s.assignment.Replicas)-1)
	for _, id := range s.assignment.Replicas {
		if id == s.self {
			continue
		}
		f := progress{id: id, brokerEpoch: None, start: None, end: None, durableAtFetch: None}
		if known := s.follower(id); known != nil {
			f = *known
		}
		inSync := slices.Contains(s.assignment.ISR, id)
		if inSync && !f.inSync {
			f.caughtUpAt = now
		}
		f.inSync, f.joining = inSync, false
		followers = append(followers, f)
	}
	s.followers = followers
	s.advance()
}

func (s *State) follower(id int32) *progress {
	for i := range s.followers {
		if s.followers[i].id == id {
			return &s.followers[i]
		}
	}
	return nil
}

// advance raises a leader's high watermark to what every replica that the
// controller might elect has stored (KIP-497). Below the minimum ISR it stands
// still, so that replicas which dropped out keep all that is committed (KIP-966).
func (s *State) advance() {
	if s.role != Leader || s.UnderMinISR() {
		return
	}
	reached := s.durable
	for i := range s.followers {
		if f := &s.followers[i]; f.end < reached && s.awaits(f) {
			reached = f.end
		}
	}
	s.highWatermark = max(s.highWatermark, reached)
}

func (s *State) awaits(f *progress) bool {
	return f.inSync || f.joining || s.proposal.admits(f.id)
}

// Compare checks a fetch position against a log that spans logStart to logEnd.
// It returns a divergence if the fetcher holds records that this log does not
// (KIP-101, KIP-279); such a fetch is no evidence of progress.
func (s *State) Compare(log History, at Position, logStart, logEnd int64) (d Divergence, diverged bool, err error) {
	if at.End < logStart {
		return d, false, kerr.OffsetOutOfRange
	}
	if at.LastEpoch != None {
		d.Epoch, d.End = s.EndOfEpoch(log, at.LastEpoch, logEnd)
		if d.Epoch == None {
			return d, false, kerr.OffsetOutOfRange
		}
		if d.Epoch < at.LastEpoch || d.End < at.End {
			return d, true, nil
		}
	}
	if at.End > logEnd {
		return d, false, kerr.OffsetOutOfRange
	}
	return d, false, nil
}

// CheckFollower says whether a broker may replicate from this one under the requested epoch.
func (s *State) CheckFollower(id, requested int32) error {
	if err := s.CheckLeader(requested); err != nil {
		return err
	}
	switch {
	case s.follower(id) != nil:
		return nil
	case requested != None:
		return kerr.UnknownLeaderEpoch // it may have been assigned by a change yet to arrive
	default:
		return kerr.NotLeaderForPartition
	}
}

// Fetched records a follower's position, which has passed CheckFollower and
// Compare. One that is repairing is not admitted, however far it has got: until it
// knows that, it would refuse to lead.
func (s *State) Fetched(id int32, brokerEpoch int64, at Position, repairing bool, now time.Time) {
	f := s.follower(id)
	overtaken := brokerEpoch != None && (brokerEpoch < f.brokerEpoch || brokerEpoch == f.brokerEpoch && at.End < f.end)
	if overtaken {
		return
	}
	switch {
	case at.End >= s.durable:
		f.caughtUpAt = now
	case at.End >= f.durableAtFetch && f.fetchedAt.After(f.caughtUpAt):
		f.caughtUpAt = f.fetchedAt
	}
	f.brokerEpoch, f.start, f.end = brokerEpoch, at.Start, at.End
	f.fetchedAt, f.durableAtFetch = now, s.durable

	if !f.inSync && !s.proposal.open() && !now.Before(s.quietUntil) {
		f.joining = now.Sub(f.caughtUpAt) < joinGrace
		// Records before the epoch's start may have been committed by an earlier leader.
		if !repairing && f.end >= s.highWatermark && f.end >= s.epochStart {
			s.proposeAdmitting(f)
		}
	}
	s.advance()
}

// InSync reports whether a follower that has passed CheckFollower is in the confirmed ISR.
func (s *State) InSync(id int32) bool { return s.follower(id).inSync }

// Tick lets time pass for a leader: it proposes to drop followers that lag.
// They hold the high watermark back until the controller agrees.
func (s *State) Tick(now time.Time) {
	var lagging []int32
	for i := range s.followers {
		f := &s.followers[i]
		behind := now.Sub(f.caughtUpAt)
		f.joining = f.joining && behind < joinGrace
		if f.inSync && f.end < s.durable && behind > s.rules.MaxLag {
			lagging = append(lagging, f.id)
		}
	}
	if len(lagging) > 0 && !s.proposal.open() && !now.Before(s.quietUntil) {
		s.proposeDropping(lagging)
	}
	s.advance()
}

// Settled reports whether Tick and Propose have nothing to do until the next event.
func (s *State) Settled() bool {
	for i := range s.followers {
		if f := &s.followers[i]; f.joining || f.inSync && f.end < s.durable {
			return false
		}
	}
	return !s.proposal.open()
}

// ReadReplica returns the in-sync follower that holds offset, is accepted by
// near, and is furthest ahead; or None (KIP-392).
func (s *State) ReadReplica(offset int64, near func(broker int32) bool) int32 {
	best, bestEnd := int32(None), int64(None)
	for i := range s.followers {
		if f := &s.followers[i]; f.inSync && f.start <= offset && offset <= f.end && f.end > bestEnd && near(f.id) {
			best, bestEnd = f.id, f.end
		}
	}
	return best
}

// LowWatermark returns the lowest log start among this replica and its live followers.
func (s *State) LowWatermark(logStart int64, live func(broker int32) bool) int64 {
	for i := range s.followers {
		if f := &s.followers[i]; f.start < logStart && live(f.id) {
			logStart = f.start
		}
	}
	return logStart
}
