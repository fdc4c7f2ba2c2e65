package replica

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
	"ringlog/ring"
	"ringlog/segment"
	"ringlog/segment/disk/simdisk"
)

type terms struct{ elected, resigned chan *Term }

func (w terms) Elected(t *Term)  { w.elected <- t }
func (w terms) Resigned(t *Term) { w.resigned <- t }

func watchTerms(n *node) terms {
	w := terms{make(chan *Term, 8), make(chan *Term, 8)}
	n.WatchLeadership(topicName, w)
	return w
}

func (n *node) stopReplica(epoch int32, remove bool) error {
	response := n.StopReplica(&kmsg.StopReplicaRequest{Version: 4, Topics: []kmsg.StopReplicaRequestTopic{
		{Topic: topicName, PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: epoch, Delete: remove}}},
	}})
	return kerr.ErrorForCode(response.Partitions[0].ErrorCode)
}

func TestTermEndsWithItsEpoch(t *testing.T) {
	s := newStage(t, 2, nil)
	n, terms := s.nodes[0], watchTerms(s.nodes[0])
	check(t, n.tell(s.state(0, 0, 0, 1)))
	first := receive(t, terms.elected)
	_, err := first.Append(nil, batchOf(nil, "a"))
	check(t, err)
	if read, err := first.Read(0, 1, nil); err != nil || !slices.Equal(valuesIn(read), []string{"a"}) {
		t.Fatalf("read %q, %v before the commit", valuesIn(read), err)
	}
	committed := make(chan error, 1)
	first.AwaitCommit(nil, 1, patience, func(_ *ring.Loop, err error) { committed <- err })
	check(t, s.nodes[1].tell(s.state(0, 0, 0, 1)))
	check(t, receive(t, committed))

	s.elect(1, 0)
	if receive(t, terms.resigned) != first || receive(t, terms.elected).Epoch != 1 {
		t.Fatal("a new epoch is not a resignation and an election")
	}
	_, err = first.Append(nil, batchOf(nil, "late"))
	wantError(t, err, kerr.NotLeaderForPartition)
	first.AwaitCommit(nil, 1, patience, func(_ *ring.Loop, err error) { committed <- err })
	wantError(t, receive(t, committed), kerr.NotLeaderForPartition)
}

func TestDelayedRequestsCannotDeleteOrReviveAReplica(t *testing.T) {
	s := newStage(t, 1, nil)
	n := s.nodes[0]
	s.elect(3, 0)
	n.produce(AcksAll, "a")
	wantError(t, n.tell(s.state(-1, 2, 0)), kerr.StaleControllerEpoch)
	wantError(t, n.stopReplica(2, true), kerr.FencedLeaderEpoch)
	r := n.reader()
	r.want("a", at(0, 0))

	check(t, n.stopReplica(4, true))
	wantError(t, n.tell(s.state(0, 3, 0)), kerr.StaleControllerEpoch)
	r.want(kerr.UnknownTopicOrPartition.Message, at(0, 0))
	s.elect(5, 0)
	n.produce(AcksAll, "b")
	r.want("b", at(0, 0))

	check(t, n.stopReplica(-2, true))
	check(t, n.tellOf(topicName, [16]byte{8}, s.state(0, 0, 0)))
	n.produce(AcksAll, "c")
	wantError(t, n.tell(s.state(0, 5, 0)), kerr.StaleControllerEpoch)
	again := kmsg.StopReplicaRequestTopic{Topic: topicName, PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: -2, Delete: true}}}
	again.UnknownTags.Set(protocol.TopicIDTag, topicID[:])
	n.StopReplica(&kmsg.StopReplicaRequest{Topics: []kmsg.StopReplicaRequestTopic{again}})
	r.want("c", at(0, 0))
}

func TestAStoppingBrokerFollowsOnlyWhereItIsStillInSync(t *testing.T) {
	s := newStage(t, 2, nil)
	n, terms := s.nodes[0], watchTerms(s.nodes[0])
	s.elect(0, 0, 1)
	n.leaving = true
	check(t, n.tell(s.state(1, 1, 1)))
	if receive(t, terms.resigned); n.partition(0).fetcher != nil {
		t.Fatal("it follows what it has handed over")
	}
	s.elect(2, 1, 0)
	s.nodes[1].produce(AcksAll, "a")
	n.awaitLog("a")
}

func TestALogIsAStrayOnlyIfItsPartitionIsLedWithoutIt(t *testing.T) {
	s := newStage(t, 1, nil)
	n := s.nodes[0]
	s.elect(3, 0)
	n.produce(AcksAll, "a")
	for name, tc := range map[string]struct {
		id                             [16]byte
		leader, epoch, replica, strays int32
	}{
		"moved away":       {topicID, 1, 4, 2, 1},
		"still assigned":   {topicID, 1, 4, 0, 0},
		"leaderless":       {topicID, -1, 4, 2, 0},
		"in an older view": {topicID, 1, 2, 2, 0},
		"a namesake":       {[16]byte{8}, 1, 4, 2, 0},
	} {
		s.announce(kmsg.UpdateMetadataRequestTopicState{Topic: topicName, TopicID: tc.id, PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{
			{Leader: tc.leader, LeaderEpoch: tc.epoch, Replicas: []int32{1, tc.replica}},
		}})
		if got := n.Strays(n.View()); len(got) != int(tc.strays) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestLogOfAnEarlierNamesakeIsSetAside(t *testing.T) {
	n := soleLeader(t, 1)
	n.produce(AcksAll, "old")
	check(t, n.tellOf(topicName, [16]byte{8}, n.state(0, 0, 0)))
	n.reader().want("", at(0, 0))
	_, err := n.Partition(protocol.Topic{ID: topicID}, 0)
	wantError(t, err, kerr.UnknownTopicID)
	if _, folders, _ := n.disk.List("/logs"); !slices.ContainsFunc(folders, func(f string) bool { return strings.HasSuffix(f, "-stray") }) {
		t.Fatalf("the old log is not among %v", folders)
	}
}

func TestNonsensicalAssignmentsCreateNothing(t *testing.T) {
	s := newStage(t, 1, nil)
	n := s.nodes[0]
	wantError(t, n.tellOf("../escape", topicID, s.state(0, 0, 0)), kerr.InvalidTopicException)
	for _, index := range []int32{-1, 1 << 30} {
		state := s.state(0, 0, 0)
		state.Partition = index
		wantError(t, n.tell(state), kerr.InvalidRequest)
	}
	elsewhere := s.state(1, 0, 1)
	elsewhere.Replicas = []int32{1}
	wantError(t, n.tell(elsewhere), kerr.UnknownTopicOrPartition)
	if logs := n.store.Logs(); len(logs) > 0 {
		t.Fatalf("%s was created", logs[0].Name())
	}
}

func TestFollowerKeepsCommittedRecordsThatItsLeaderLacks(t *testing.T) {
	s := newStage(t, 2, values{"replica.fetch.wait.max.ms": "5"})
	s.elect(0, 0, 1)
	leader, follower := s.nodes[0], s.nodes[1]
	leader.produce(AcksAll, "a", "b")
	eventually(t, "the follower knows of the commit", func() bool { return follower.highWatermark() == 2 })
	leader.restartOn(simdisk.New()) // and nobody notices
	s.elect(1, 0)
	leader.produce(AcksAll, "other")
	check(t, follower.tell(s.state(0, 1, 0)))
	eventually(t, "the follower refuses", func() bool { return follower.logged.has("refusing to erase committed records") })
	follower.awaitLog("a b")

	unclean := s.state(0, 2, 0)
	unclean.LeaderRecoveryState = 1
	check(t, errors.Join(leader.tell(unclean), follower.tell(unclean)))
	follower.awaitLog("other")
}

func TestUnsyncedLogIsDoubtedAfterACrashUntilItCatchesUp(t *testing.T) {
	s := newStage(t, 2, values{"log.durability": "cache"})
	s.elect(0, 0, 1)
	s.nodes[0].produce(AcksAll, "a")
	n := s.nodes[1]
	intact := func() bool {
		_, _, intact := n.LogEnd(topicName, 0)
		return intact
	}
	n.restartOn(n.disk.PowerCut(1))
	if check(t, n.tell(s.state(-1, 1, 0, 1))); intact() {
		t.Fatal("the controller is told to trust what was in the page cache")
	}
	s.elect(2, 0, 1)
	eventually(t, "the log is trusted", intact)
}

func twoDirs(t *testing.T) *node {
	s := newStage(t, 1, nil)
	n := s.nodes[0]
	n.dirs = []string{"/logs", "/more"}
	n.restartOn(simdisk.New())
	check(t, n.tell(partitionStates(s.state(0, 0, 0), 2)...))
	return n
}

func TestFailedDirectoryTakesOnlyItsOwnPartitionsOffline(t *testing.T) {
	n := twoDirs(t)
	failing, _ := n.partition(0).log.Dir()
	r := n.reader()
	r.start(forever, at(0, 0))
	n.disk.Before(func(op simdisk.Op) error {
		if strings.HasPrefix(op.Path, failing) {
			return syscall.EIO
		}
		return nil
	})
	wantError(t, receive(t, n.startWrite(0, batchOf(nil, "a"), AcksLeader, patience).outcome), kerr.KafkaStorageError)
	if got := summary(r.await().Partitions); got != kerr.KafkaStorageError.Message {
		t.Fatalf("the parked fetch got %q", got)
	}
	eventually(t, "the controller is told", func() bool { return n.rechecks.Load() > 0 })
	n.produceTo(1, batchOf(nil, "b"))

	states := partitionStates(n.state(0, 1, 0), 3)
	wantError(t, n.tell(states[0]), kerr.KafkaStorageError)
	check(t, n.tell(states[1]))
	wantError(t, n.tell(states[2]), kerr.KafkaStorageError) // its log may be in the failed directory
	states[2].IsNew = true
	check(t, n.tell(states[2]))
}

// Recording the directories that are left would let an empty replacement pass for a new, extra one.
func TestDisksAreNotRecordedWhileAnAssignedLogIsLacking(t *testing.T) {
	n := twoDirs(t)
	failing, _ := n.partition(0).log.Dir()
	n.stop()
	n.disk.Before(func(op simdisk.Op) error {
		if strings.HasPrefix(op.Path, failing) {
			return syscall.EIO
		}
		return nil
	})
	n.start()
	states := partitionStates(n.state(0, 1, 0), 2)
	wantError(t, n.tell(states...), kerr.KafkaStorageError)
	if check(t, n.tell(states[1])); n.disksRecorded {
		t.Fatal("a request that left the lost log out got the disks recorded")
	}
	check(t, n.stopReplica(2, true))
	if check(t, n.tell(states[1])); !n.disksRecorded {
		t.Fatal("a log that has been taken away still counts")
	}
}

func TestLogsMoveBetweenDirectories(t *testing.T) {
	n := twoDirs(t)
	n.produce(AcksAll, "a")
	later := segment.Name{Topic: topicName, Partition: 2}
	wantError(t, n.Move(later, "/nowhere"), kerr.LogDirNotFound)
	wantError(t, n.Move(later, "/more"), kerr.ReplicaNotAvailable)
	check(t, n.Move(segment.Name{Topic: topicName}, "/more/"))
	check(t, n.tell(partitionStates(n.state(0, 0, 0), 3)...))
	eventually(t, "all logs are in one directory", func() bool {
		dirs := n.Directories(func(segment.Name) bool { return true })
		return len(dirs[0].Logs) == 0 && len(dirs[1].Logs) == 3 && dirs[1].Logs[0].Bytes > 0 && n.moves.destination(n.partition(0).log) == ""
	})
	n.produce(AcksAll, "b")
	n.reader().want("a b", at(0, 0))
}
