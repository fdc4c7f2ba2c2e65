package replication

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// epochs is a log that starts at offset 0, as the leader epoch of each record.
type epochs []int32

func (l epochs) EndOfEpoch(epoch int32) (int32, int64) {
	end := len(l)
	for end > 0 && l[end-1] > epoch {
		end--
	}
	if end == 0 {
		return epoch, 0
	}
	return l[end-1], int64(end)
}

func (l epochs) position() Position {
	if len(l) == 0 {
		return Position{LastEpoch: None}
	}
	return Position{End: int64(len(l)), LastEpoch: l[len(l)-1]}
}

const maxLag = 10 * time.Second

// story is broker 1's replica of a partition on brokers 1, 2 and 3, with a fake clock.
type story struct {
	State
	t   *testing.T
	now time.Time
}

func newStory(t *testing.T, highWatermark, end int64, minISR int) *story {
	s := &story{State: New(1, highWatermark, end, Intact), t: t, now: time.Unix(1e9, 0)}
	s.Configure(Rules{MinISR: minISR, MaxLag: maxLag})
	return s
}

func assignment(leader, epoch int32, isr ...int32) Assignment {
	return Assignment{Leader: leader, LeaderEpoch: epoch, PartitionEpoch: epoch, Replicas: []int32{1, 2, 3}, ISR: isr, UncleanEpoch: None}
}

func (s *story) assign(a Assignment) *story {
	s.t.Helper()
	if err := s.Assign(a, s.durable, s.now); err != nil {
		s.t.Fatal(err)
	}
	return s
}

func (s *story) fetch(id int32, end int64) {
	s.Fetched(id, int64(100+id), Position{End: end}, false, s.now)
}

func (s *story) wait(d time.Duration) {
	s.now = s.now.Add(d)
	s.Tick(s.now)
}

func (s *story) wantHighWatermark(want int64) {
	s.t.Helper()
	if got := s.HighWatermark(); got != want {
		s.t.Fatalf("high watermark is %d, want %d", got, want)
	}
}

func (s *story) wantProposal(want ...int32) Proposal {
	s.t.Helper()
	p, _ := s.Propose(s.now)
	if got := memberIDs(p); !slices.Equal(got, want) {
		s.t.Fatalf("proposed ISR is %v, want %v", got, want)
	}
	return p
}

func (s *story) accept(p Proposal) {
	s.Decided(p, Verdict{LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch + 1, ISR: memberIDs(p)}, s.now)
}

func memberIDs(p Proposal) (ids []int32) {
	for _, m := range p.ISR {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestHighWatermarkIsWhatEveryInSyncReplicaHasStored(t *testing.T) {
	s := newStory(t, 0, 0, 2).assign(assignment(1, 0, 1, 2, 3))
	s.Stored(10, s.now)
	s.fetch(2, 10)
	s.wantHighWatermark(0)
	s.fetch(3, 7)
	s.wantHighWatermark(7)
}

func TestHighWatermarkWaitsForTheLeadersOwnDisk(t *testing.T) {
	s := newStory(t, 0, 5, 1)
	if err := s.Assign(assignment(1, 3, 1, 2), 9, s.now); err != nil {
		t.Fatal(err)
	}
	s.fetch(2, 9)
	s.wantHighWatermark(5)
	s.Stored(9, s.now)
	s.wantHighWatermark(9)
}

func TestFollowersConvergeOnTheLeadersLog(t *testing.T) {
	for _, tc := range []struct {
		name             string
		leader, follower epochs
		wantKept         int
	}{
		{"records above a stale high watermark are kept", epochs{0, 0, 0, 0}, epochs{0, 0, 0}, 3},
		{"an uncommitted tail goes", epochs{0, 0, 1}, epochs{0, 0, 0, 0}, 2},
		{"each holds epochs that the other lacks", epochs{0, 1, 1, 3, 3, 3}, epochs{0, 0, 2, 2, 4}, 1},
		{"nothing in common", epochs{2, 2}, epochs{1}, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newStory(t, 0, int64(len(tc.leader)), 1).assign(assignment(1, 5, 1, 2))
			log := tc.follower
			for range len(tc.follower) + 1 {
				d, diverged, err := s.Compare(tc.leader, log.position(), 0, int64(len(tc.leader)))
				if err != nil {
					t.Fatal(err)
				}
				if diverged {
					log = log[:TruncationPoint(log, d)]
				}
			}
			if len(log) != tc.wantKept {
				t.Errorf("follower kept %v, want %d records", log, tc.wantKept)
			}
		})
	}
}

func TestFetchesAreFencedByLeaderEpoch(t *testing.T) {
	s := newStory(t, 0, 0, 1).assign(assignment(1, 5, 1, 2))
	for _, tc := range []struct {
		broker, epoch int32
		want          error
	}{
		{2, 5, nil}, {2, None, nil}, {2, 4, kerr.FencedLeaderEpoch}, {2, 6, kerr.UnknownLeaderEpoch},
		{9, 5, kerr.UnknownLeaderEpoch}, {9, None, kerr.NotLeaderForPartition},
	} {
		if got := s.CheckFollower(tc.broker, tc.epoch); !errors.Is(got, tc.want) {
			t.Errorf("broker %d in epoch %d: got %v, want %v", tc.broker, tc.epoch, got, tc.want)
		}
	}
	if err := s.Assign(assignment(2, 4, 2), 0, s.now); !errors.Is(err, kerr.StaleControllerEpoch) || s.Role() != Leader {
		t.Errorf("an older assignment gave %v and role %d", err, s.Role())
	}
}

func TestNewLeaderWithholdsItsHighWatermarkUntilItIsCurrent(t *testing.T) {
	s := newStory(t, 4, 10, 1).assign(assignment(1, 1, 1, 2))
	if s.HighWatermarkCurrent() {
		t.Fatal("4 is offered although the last leader may have said 10")
	}
	s.fetch(2, 10)
	if !s.HighWatermarkCurrent() {
		t.Fatal("still withheld after the follower confirmed the epoch's start")
	}
}

func TestFollowerJoinsOnlyPastHighWatermarkAndEpochStart(t *testing.T) {
	s := newStory(t, 4, 10, 1).assign(assignment(1, 1, 1, 2))
	s.fetch(3, 6)
	s.wantProposal()
	s.Stored(20, s.now)
	s.fetch(2, 20)
	s.now = s.now.Add(time.Second)
	s.wait(0)
	s.fetch(3, 15)
	s.wantProposal()
	s.fetch(3, 20)
	p := s.wantProposal(1, 2, 3)
	if got := p.ISR[2].BrokerEpoch; got != 103 {
		t.Errorf("the newcomer is proposed with broker epoch %d, want the one it fetched with", got)
	}
}

func TestProposedMemberHoldsTheHighWatermarkUntilTheVerdictIsDefinite(t *testing.T) {
	admitting := func() (*story, Proposal) {
		s := newStory(t, 0, 0, 1).assign(assignment(1, 0, 1))
		s.fetch(2, 0)
		p := s.wantProposal(1, 2)
		s.Stored(10, s.now)
		s.wait(time.Second)
		s.wantHighWatermark(0)
		return s, p
	}
	t.Run("refused", func(*testing.T) {
		s, p := admitting()
		s.Decided(p, Verdict{Err: kerr.IneligibleReplica}, s.now)
		s.wantHighWatermark(10)
	})
	t.Run("unanswered, then refused", func(*testing.T) {
		s, p := admitting()
		s.Decided(p, Verdict{Err: kerr.RequestTimedOut}, s.now)
		s.wantProposal()
		s.wait(time.Second)
		s.Decided(s.wantProposal(1, 2), Verdict{Err: kerr.IneligibleReplica}, s.now)
		s.wait(time.Second)
		s.wantHighWatermark(0)
		s.accept(s.wantProposal(1))
		s.wantHighWatermark(10)
	})
}

func TestIsolatedLeaderCommitsNothingUntilTheControllerAgreesToShrink(t *testing.T) {
	s := newStory(t, 0, 0, 1).assign(assignment(1, 0, 1, 2, 3))
	s.Stored(10, s.now)
	s.wait(maxLag + 1)
	p := s.wantProposal(1)
	s.wantHighWatermark(0)
	s.Decided(p, Verdict{Err: kerr.FencedLeaderEpoch}, s.now)
	s.wait(time.Second)
	s.wantHighWatermark(0)
	s.accept(s.wantProposal(1))
	s.wantHighWatermark(10)
}

func TestHighWatermarkFreezesBelowMinISR(t *testing.T) {
	s := newStory(t, 0, 0, 2).assign(assignment(1, 0, 1))
	s.Stored(10, s.now)
	s.wantHighWatermark(0)
	if all, one := s.CheckAppend(true), s.CheckAppend(false); !errors.Is(all, kerr.NotEnoughReplicas) || one != nil {
		t.Fatalf("acks=all got %v and acks=1 got %v", all, one)
	}
	s.fetch(2, 10)
	s.wantHighWatermark(0)
	s.accept(s.wantProposal(1, 2))
	s.wantHighWatermark(10)
}

// The leader has heard that the minimum is 1, and the controller has not.
func TestHighWatermarkFreezesWhileTheControllerHoldsOthersEligible(t *testing.T) {
	for _, others := range []Others{{Eligible: true}, {Lapsed: true}} {
		alone := assignment(1, 0, 1)
		alone.Others = others
		s := newStory(t, 0, 0, 1).assign(alone)
		s.Stored(10, s.now)
		s.wantHighWatermark(0)
		s.assign(assignment(1, 1, 1))
		s.wantHighWatermark(10)
	}
}

func TestIdleFollowerStaysInSyncWithoutFetching(t *testing.T) {
	s := newStory(t, 0, 0, 1).assign(assignment(1, 0, 1, 2))
	s.fetch(2, 0)
	s.wait(time.Hour)
	if !s.Settled() {
		t.Error("an idle partition still wants ticks")
	}
	s.Stored(1, s.now)
	s.wait(maxLag)
	s.wantProposal()
	s.wait(1)
	s.wantProposal(1)
}

func TestFollowerOfABusyPartitionJoinsAndADeadOneHoldsNothingForLong(t *testing.T) {
	chasing := func() *story {
		s := newStory(t, 0, 10, 1).assign(assignment(1, 0, 1))
		s.fetch(2, 0)
		s.Stored(20, s.now)
		s.wait(time.Millisecond)
		s.fetch(2, 10)
		s.Stored(30, s.now)
		s.wantHighWatermark(20)
		return s
	}
	s := chasing()
	s.fetch(2, 20)
	s.wantProposal(1, 2)
	s = chasing()
	s.wait(joinGrace)
	s.wantHighWatermark(30)
}

func TestOvertakenFetchDoesNotSetAFollowerBack(t *testing.T) {
	s := newStory(t, 0, 10, 1).assign(assignment(1, 0, 1, 2, 3))
	s.fetch(2, 10)
	s.fetch(2, 5)
	s.fetch(3, 10)
	s.wantHighWatermark(10)
}

func TestIncompleteLogRefusesToLeadUntilRepaired(t *testing.T) {
	s := newStory(t, 0, 0, 1)
	s.integrity = Incomplete
	if err := s.Assign(assignment(1, 1, 1), 0, s.now); !errors.Is(err, kerr.KafkaStorageError) || s.Role() != Idle {
		t.Fatalf("got %v and role %d", err, s.Role())
	}
	s.assign(assignment(2, 2, 2))
	s.LearnLeaderEnd(2, 0)
	s.assign(assignment(3, 3, 3))
	s.LearnLeaderEnd(2, 0)
	if s.Learn(Position{LastEpoch: None}, 0) {
		t.Fatal("repaired by a new leader's low high watermark, or by the end of its predecessor's log")
	}
	s.LearnLeaderEnd(3, 5)
	s.Stored(5, s.now)
	if s.Learn(Position{End: 4, LastEpoch: 0}, 0) || !s.Learn(Position{End: 5, LastEpoch: 0}, 0) {
		t.Fatal("not repaired exactly at the leader's end")
	}
	s.assign(assignment(1, 4, 1, 2))
}

func TestDamagedFollowerFollowsOnlyFromOutsideTheISR(t *testing.T) {
	inside, outside, leaderless := assignment(2, 1, 1, 2), assignment(2, 1, 2), assignment(None, 1, 1, 2)
	for name, tc := range map[string]struct {
		cut               bool
		refused, accepted []Assignment
	}{
		"while it cuts its log":       {refused: []Assignment{outside, outside, leaderless}},
		"while it is in the ISR":      {true, []Assignment{inside, inside}, []Assignment{outside}},
		"once, even if it is outside": {true, []Assignment{outside}, []Assignment{outside}},
		"but not to report its log":   {true, nil, []Assignment{leaderless}},
	} {
		t.Run("it refuses "+name, func(t *testing.T) {
			s := newStory(t, 10, 10, 1).assign(inside)
			if s.Damaged(); tc.cut {
				s.Rewound(0, 4)
			}
			for i, a := range tc.refused {
				if err := s.Assign(a, s.durable, s.now); !errors.Is(err, kerr.KafkaStorageError) || s.Role() != Idle {
					t.Fatalf("assignment %d gave %v and role %d", i, err, s.Role())
				}
			}
			for _, a := range tc.accepted {
				s.assign(a)
			}
		})
	}
}

func TestIncompleteLogLeadsAfterAnUncleanElection(t *testing.T) {
	s := newStory(t, 0, 0, 1)
	s.integrity = Incomplete
	unclean := assignment(1, 1, 1)
	unclean.UncleanEpoch = 1
	if s.assign(unclean).Integrity() != Intact {
		t.Error("the loss was accepted, yet the log is still marked")
	}
	s.Damaged()
	s.Rewound(0, 0)
	if err := s.Assign(unclean, 0, s.now); !errors.Is(err, kerr.KafkaStorageError) {
		t.Errorf("after further damage, a repeat of the election gave %v", err)
	}
}

func TestFollowerKeepsCommittedRecordsUnlessAnElectionWasUnclean(t *testing.T) {
	s := newStory(t, 8, 10, 1).assign(assignment(2, 5, 2))
	if above, below := s.CheckTruncate(8, 3), s.CheckTruncate(7, 3); above != nil || !errors.Is(below, ErrLeaderLacksCommitted) {
		t.Fatalf("cutting at the high watermark gave %v, and below it %v", above, below)
	}
	unclean := assignment(2, 6, 2)
	unclean.UncleanEpoch = 4
	s.assign(unclean).assign(assignment(3, 7, 3))
	if err := s.CheckTruncate(0, 3); err != nil {
		t.Errorf("after an unclean election: %v", err)
	}
	if s.CheckTruncate(0, 4) == nil {
		t.Error("an unclean election excuses losing records written after it")
	}
}

func TestFollowersHighWatermarkRisesAsItStores(t *testing.T) {
	s := newStory(t, 0, 0, 1).assign(assignment(2, 0, 2))
	s.Learn(Position{LastEpoch: None}, 8)
	s.wantHighWatermark(0)
	s.Stored(10, s.now)
	s.wantHighWatermark(8)
}
