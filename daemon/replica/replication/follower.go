package replication

import (
	"errors"
	"fmt"
)

// ErrLeaderLacksCommitted means that following the leader would erase committed records.
var ErrLeaderLacksCommitted = errors.New("the leader lacks committed records")

// Follows reports whether the replica is a follower in the given leader epoch.
func (s *State) Follows(epoch int32) bool {
	return s.role == Follower && s.assignment.LeaderEpoch == epoch
}

// Learn takes in a leader's answer to a fetch from at, which showed no
// divergence. It reports whether that has made the log Intact.
func (s *State) Learn(at Position, leaderHighWatermark int64) (repaired bool) {
	s.leaderHighWatermark = leaderHighWatermark
	s.highWatermark = max(s.highWatermark, min(leaderHighWatermark, s.durable))
	// A new leader's high watermark may be low, so also look for proof of having passed its epoch's start.
	current := at.LastEpoch == s.assignment.LeaderEpoch || s.leaderEnd != None && at.End >= s.leaderEnd
	if s.integrity != Intact && current && at.End >= leaderHighWatermark {
		s.integrity = Intact
		return true
	}
	return false
}

// NeedsLeaderEnd reports whether a follower that got an empty answer should ask where
// its leader's log ends. The answer may be empty for a throttle or a full response.
func (s *State) NeedsLeaderEnd() bool { return s.integrity != Intact && s.leaderEnd == None }

// LearnLeaderEnd takes in where the leader's log ended at some time in the given epoch.
func (s *State) LearnLeaderEnd(epoch int32, end int64) {
	if s.Follows(epoch) {
		s.leaderEnd = end
	}
}

// TruncationPoint returns where a follower that has diverged must cut its log.
// If the leader named an epoch that this log lacks, the next fetch finds a further divergence.
func TruncationPoint(log History, d Divergence) int64 {
	_, end := log.EndOfEpoch(d.Epoch)
	return min(end, d.End)
}

// CheckTruncate says whether a follower whose last record has lastEpoch may
// drop everything from offset on. Only an unclean election since that record
// explains a leader without committed records; otherwise the leader lost
// them, and this may be the last copy.
func (s *State) CheckTruncate(offset int64, lastEpoch int32) error {
	if offset >= s.highWatermark || s.rules.AllowUnclean || s.assignment.UncleanEpoch > lastEpoch {
		return nil
	}
	return fmt.Errorf("%w: broker %d agrees only up to offset %d of %d", ErrLeaderLacksCommitted, s.assignment.Leader, offset, s.highWatermark)
}

// Rewound records that the log was truncated or restarted, and now spans start to end.
func (s *State) Rewound(start, end int64) {
	s.durable, s.leaderHighWatermark, s.cutting = end, 0, false
	s.highWatermark = max(start, min(s.highWatermark, end))
}
