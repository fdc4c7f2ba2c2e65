package replication

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// proposalBackoff separates a proposal that failed from the next attempt.
const proposalBackoff = 200 * time.Millisecond

// Member is a replica in a proposed ISR. The controller admits it only if
// BrokerEpoch, unless None, is still its registration's (KIP-903).
type Member struct {
	ID          int32
	BrokerEpoch int64
}

// Proposal asks the controller for a new ISR, provided that both epochs still hold.
type Proposal struct {
	LeaderEpoch    int32
	PartitionEpoch int32
	ISR            []Member
}

// Verdict is what came of a proposal. Without Err, the rest is the partition's state at the controller.
type Verdict struct {
	Err            error
	LeaderEpoch    int32
	PartitionEpoch int32
	ISR            []int32
	Others         Others
}

// proposal is the one ISR change that a leader may have open.
type proposal struct {
	members []Member
	// newcomer is the follower being admitted, or None.
	newcomer int32
	inFlight bool
	// doubtful is set once an attempt has gone unanswered, and so may yet be applied.
	doubtful bool
}

func (p *proposal) open() bool { return p.members != nil }

func (p *proposal) admits(id int32) bool { return p.open() && p.newcomer == id }

func (s *State) proposeAdmitting(f *progress) {
	f.joining = false
	s.proposal = proposal{members: append(s.membersExcept(nil), Member{f.id, f.brokerEpoch}), newcomer: f.id}
}

func (s *State) proposeDropping(lagging []int32) {
	s.proposal = proposal{members: s.membersExcept(lagging), newcomer: None}
}

// membersExcept lists confirmed members without broker epochs: the controller
// itself removes a member that restarts.
func (s *State) membersExcept(dropped []int32) []Member {
	members := make([]Member, 0, len(s.assignment.ISR)+1)
	for _, id := range s.assignment.ISR {
		if !slices.Contains(dropped, id) {
			members = append(members, Member{id, None})
		}
	}
	return members
}

// ProposalDue reports whether Propose would return a proposal.
func (s *State) ProposalDue(now time.Time) bool {
	return s.proposal.open() && !s.proposal.inFlight && !now.Before(s.quietUntil)
}

// Propose returns the proposal to send now, if any. The driver must pass its outcome to Decided.
func (s *State) Propose(now time.Time) (Proposal, bool) {
	if !s.ProposalDue(now) {
		return Proposal{}, false
	}
	s.proposal.inFlight = true
	return Proposal{s.assignment.LeaderEpoch, s.assignment.PartitionEpoch, s.proposal.members}, true
}

// Decided takes in the outcome of a proposal. Until that is definite, the high
// watermark goes on waiting for old and proposed members alike.
func (s *State) Decided(sent Proposal, verdict Verdict, now time.Time) {
	if !s.proposal.inFlight || sent.LeaderEpoch != s.assignment.LeaderEpoch || sent.PartitionEpoch != s.assignment.PartitionEpoch {
		return
	}
	s.proposal.inFlight = false
	if verdict.Err == nil && verdict.LeaderEpoch == sent.LeaderEpoch && verdict.PartitionEpoch >= sent.PartitionEpoch {
		s.assignment.PartitionEpoch, s.assignment.ISR, s.assignment.Others = verdict.PartitionEpoch, verdict.ISR, verdict.Others
		s.proposal = proposal{}
		s.trackFollowers(now)
		return
	}

	s.quietUntil = now.Add(proposalBackoff)
	refused := errors.Is(verdict.Err, kerr.IneligibleReplica) || errors.Is(verdict.Err, kerr.OperationNotAttempted)
	switch {
	case !refused:
		s.proposal.doubtful = true
	case !s.proposal.doubtful:
		s.proposal = proposal{}
		s.advance()
	case s.proposal.newcomer != None:
		// An earlier attempt may still arrive and succeed. Confirming the old
		// ISR moves the partition epoch on, which rules that out.
		s.proposal.members = s.membersExcept(nil)
	}
}
