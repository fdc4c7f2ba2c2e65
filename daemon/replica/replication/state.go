package replication

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// None stands for an absent broker, epoch or offset, as it does on the wire.
const None = -1

// Role is what a replica does under its current leader epoch.
type Role uint8

// The roles. An idle replica has been stopped, has no leader, or has refused its role.
const (
	Idle Role = iota
	Follower
	Leader
)

// Integrity says whether a log still holds all that its replica acknowledged.
type Integrity uint8

const (
	// Intact logs do.
	Intact Integrity = iota
	// Doubtful logs were not synced when the machine went down. The controller
	// elects one only after comparing it with the others.
	Doubtful
	// Incomplete logs are damaged or were lost, and refuse to lead or to count as in sync.
	Incomplete
)

// Assignment is the controller's word on a partition.
type Assignment struct {
	Leader         int32
	LeaderEpoch    int32
	PartitionEpoch int32
	Replicas       []int32
	ISR            []int32
	// UncleanEpoch is the leader epoch of the latest unclean election, or None.
	UncleanEpoch int32
	Others       Others
}

// Others says whether the controller counts on replicas outside the ISR.
type Others struct {
	// Eligible ones have every committed record. Lapsed ones do, unless they have lost their logs.
	Eligible, Lapsed bool
}

// Rules are the settings that bear on replication.
type Rules struct {
	MinISR int
	// MaxLag is how long a follower may stay behind and remain in sync.
	MaxLag time.Duration
	// AllowUnclean says that the topic prefers availability to its committed records.
	AllowUnclean bool
}

// History is the part of a log that replication reads.
type History interface {
	// EndOfEpoch returns the largest epoch in the log that is at most the given
	// one, and the offset after its last record. If there is none, it returns
	// the given epoch and the offset at which the log's first epoch starts.
	EndOfEpoch(epoch int32) (found int32, end int64)
}

// State is one replica's view of its partition.
type State struct {
	self       int32
	rules      Rules
	role       Role
	assignment Assignment

	highWatermark int64
	durable       int64
	integrity     Integrity
	// cutting lasts from the discovery of damage until that is cut off, and
	// damageUntold until the controller's next word has been answered.
	cutting, damageUntold bool
	// leaderHighWatermark is the last that a follower heard in this epoch.
	leaderHighWatermark int64
	// leaderEnd is None unless a follower has had to ask for it in this epoch.
	leaderEnd        int64
	peersCompactedTo int64

	leadership
}

// New returns an idle replica whose log is stored up to durable.
func New(self int32, highWatermark, durable int64, integrity Integrity) State {
	return State{
		self:          self,
		assignment:    Assignment{Leader: None, LeaderEpoch: None, PartitionEpoch: None, UncleanEpoch: None},
		highWatermark: min(highWatermark, durable),
		durable:       durable,
		integrity:     integrity,
		leaderEnd:     None,
	}
}

// Role returns what the replica does now.
func (s *State) Role() Role { return s.role }

// Leader returns the broker that leads the current epoch, or None.
func (s *State) Leader() int32 { return s.assignment.Leader }

// LeaderEpoch returns the newest leader epoch heard of.
func (s *State) LeaderEpoch() int32 { return s.assignment.LeaderEpoch }

// ISR returns the in-sync replicas that the controller last confirmed. The caller must not change it.
func (s *State) ISR() []int32 { return s.assignment.ISR }

// HighWatermark returns the offset below which records are committed.
func (s *State) HighWatermark() int64 { return s.highWatermark }

// Durable returns the offset below which this replica has stored its records.
func (s *State) Durable() int64 { return s.durable }

// Integrity returns how far the log can be trusted. Leading, or catching up with a leader, makes it Intact.
func (s *State) Integrity() Integrity { return s.integrity }

// Configure puts new settings in force.
func (s *State) Configure(rules Rules) {
	s.rules = rules
	s.advance()
}

// Assign applies the controller's word to a replica whose log ends at logEnd.
// If the replica refuses its role, it is left idle in the new epoch.
func (s *State) Assign(next Assignment, logEnd int64, now time.Time) error {
	current := s.assignment
	if next.LeaderEpoch < current.LeaderEpoch {
		return fmt.Errorf("%w: leader epoch %d is older than %d", kerr.StaleControllerEpoch, next.LeaderEpoch, current.LeaderEpoch)
	}
	if !slices.Contains(next.Replicas, s.self) {
		return fmt.Errorf("%w: broker %d is not among the replicas %v", kerr.UnknownTopicOrPartition, s.self, next.Replicas)
	}
	next.UncleanEpoch = max(next.UncleanEpoch, current.UncleanEpoch)
	if next.LeaderEpoch == current.LeaderEpoch && s.role != Idle {
		s.refresh(next, now)
		return nil
	}

	refused := s.refuses(next)
	s.Stop()
	s.assignment, s.damageUntold = next, false
	if refused {
		return fmt.Errorf("%w: the log is damaged or was lost", kerr.KafkaStorageError)
	}
	switch next.Leader {
	case s.self:
		s.role, s.integrity, s.epochStart = Leader, Intact, logEnd
		s.trackFollowers(now)
	case None:
	default:
		s.role = Follower
	}
	return nil
}

// refuses reports whether the log is unfit for a role. Any controller takes a
// replica that refuses out of the ISR, and then lets it follow from outside.
func (s *State) refuses(next Assignment) bool {
	switch {
	case s.cutting:
		return true
	case s.integrity != Incomplete || next.Leader == None:
		return false
	case next.Leader == s.self:
		// Followers would copy the loss. An unclean election accepts that, but not
		// for damage that is found later in its epoch.
		return next.UncleanEpoch != next.LeaderEpoch || next.LeaderEpoch == s.assignment.LeaderEpoch
	default:
		// Even outside the ISR it may be eligible, or be proposed for what it once had.
		return s.damageUntold || slices.Contains(next.ISR, s.self)
	}
}

// refresh takes in a repeat of the current leader epoch. A newer partition
// epoch settles any proposal, which was conditional on the older one.
func (s *State) refresh(next Assignment, now time.Time) {
	if next.PartitionEpoch <= s.assignment.PartitionEpoch || next.Leader != s.assignment.Leader {
		return
	}
	s.assignment = next
	if s.role == Leader {
		s.proposal = proposal{}
		s.trackFollowers(now)
	}
}

// CheckStop fences a StopReplica request. Negative epochs, as for a deleted topic, always pass.
func (s *State) CheckStop(epoch int32) error {
	if epoch >= 0 && epoch < s.assignment.LeaderEpoch {
		return kerr.FencedLeaderEpoch
	}
	return nil
}

// Stop ends the replica's role. It keeps the leader epoch, as a fence.
func (s *State) Stop() {
	s.role, s.leadership, s.leaderHighWatermark = Idle, leadership{}, 0
	s.leaderEnd, s.peersCompactedTo = None, 0
}

// Damaged ends the role of a replica whose log has turned out to be damaged. It
// takes no other until Rewound. The driver must have the controller repeat its word.
func (s *State) Damaged() {
	s.Stop()
	s.integrity, s.cutting, s.damageUntold = Incomplete, true, true
}

// Replaceable reports whether another replica has every committed record.
func (s *State) Replaceable() bool {
	return s.role == Follower || s.role == Leader && (len(s.assignment.ISR) > 1 || s.assignment.Others.Eligible)
}

// Stored records that the local log is stored up to durable.
func (s *State) Stored(durable int64, now time.Time) {
	if durable <= s.durable {
		return
	}
	// Idle followers need not fetch to stay in sync: their lag starts now.
	for i := range s.followers {
		if f := &s.followers[i]; f.inSync && f.end >= s.durable {
			f.caughtUpAt = now
		}
	}
	s.durable = durable
	s.highWatermark = max(s.highWatermark, min(s.leaderHighWatermark, durable))
	s.advance()
}

// CheckEpoch compares the leader epoch that a request names with the current one (KIP-320).
func (s *State) CheckEpoch(requested int32) error {
	switch {
	case requested == None || requested == s.assignment.LeaderEpoch:
		return nil
	case requested < s.assignment.LeaderEpoch:
		return kerr.FencedLeaderEpoch
	default:
		return kerr.UnknownLeaderEpoch
	}
}

// CheckLeader is CheckEpoch for a request that only the leader may serve.
func (s *State) CheckLeader(requested int32) error {
	if err := s.CheckEpoch(requested); err != nil {
		return err
	}
	if s.role != Leader {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// CheckAppend says whether the replica takes a write, which under acks=all needs enough copies.
func (s *State) CheckAppend(acksAll bool) error {
	switch {
	case s.role != Leader:
		return kerr.NotLeaderForPartition
	case acksAll && s.UnderMinISR():
		return kerr.NotEnoughReplicas
	default:
		return nil
	}
}

// UnderReplicated reports whether any replica is out of sync.
func (s *State) UnderReplicated() bool { return len(s.assignment.ISR) < len(s.assignment.Replicas) }

// UnderMinISR reports whether too few replicas are in sync to commit anything. The
// controller's opinion counts too, as it learns of a new minimum at another time.
func (s *State) UnderMinISR() bool {
	return s.assignment.Others != Others{} || len(s.assignment.ISR) < min(s.rules.MinISR, len(s.assignment.Replicas))
}

// HighWatermarkCurrent is false while a new leader's high watermark may be
// behind what its predecessor told clients (KIP-207).
func (s *State) HighWatermarkCurrent() bool {
	return s.role != Leader || s.highWatermark >= s.epochStart
}

// EndOfEpoch answers OffsetForLeaderEpoch for a log that ends at logEnd. An
// epoch from the future has no answer.
func (s *State) EndOfEpoch(log History, epoch int32, logEnd int64) (found int32, end int64) {
	switch {
	case epoch < 0 || epoch > s.assignment.LeaderEpoch:
		return None, None
	case epoch == s.assignment.LeaderEpoch && s.role == Leader:
		return epoch, logEnd
	default:
		return log.EndOfEpoch(epoch)
	}
}
