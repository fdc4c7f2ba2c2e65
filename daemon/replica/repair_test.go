package replica

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
	"ringlog/segment"
	"ringlog/segment/disk"
	"ringlog/segment/disk/simdisk"
)

// flipBit spoils the middle of the node's first segment.
func (n *node) flipBit() {
	check(n.tb, disk.With(n.disk, "/logs/events-0/00000000000000000000.log", disk.Existing, func(f disk.File) error {
		size, err := f.Size()
		middle := make([]byte, 1)
		_, readErr := f.ReadAt(middle, size/2)
		middle[0] ^= 1
		_, writeErr := f.WriteAt(middle, size/2)
		return errors.Join(err, readErr, writeErr, f.Sync())
	}))
}

func (n *node) restartFlipped() {
	n.stop()
	n.flipBit()
	n.start()
}

// awaitQuarantine waits for the reports that come before and after it.
func (n *node) awaitQuarantine() {
	eventually(n.tb, "the damage is set aside", func() bool { return n.rechecks.Load() >= 2 })
}

func TestLogThatLostRecordsRefusesToLeadUntilRepaired(t *testing.T) {
	for name, harm := range map[string]func(*node){
		"a wiped disk": func(n *node) { n.disk, n.replaced = simdisk.New(), true },
		"a deleted folder": func(n *node) {
			check(t, n.disk.RemoveAll("/logs/events-0"))
		},
		"a flipped bit": func(n *node) {
			n.flipBit()
			// Without its own record of where the log stood, the store reads all of it.
			check(t, errors.Join(n.disk.RemoveAll("/logs/.kafka_cleanshutdown"), n.disk.RemoveAll("/logs/events-0/00000000000000000003.snapshot")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 2, nil)
			s.elect(0, 0, 1)
			hurt := s.nodes[0]
			hurt.produce(AcksAll, "a", "b", "c")
			hurt.stop()
			harm(hurt)
			hurt.start()
			wantError(t, hurt.tell(s.state(0, 1, 0)), kerr.KafkaStorageError)

			hurt.replaced = false // the mark has to outlast that knowledge
			hurt.restartOn(hurt.disk)
			wantError(t, hurt.tell(s.state(0, 2, 0)), kerr.KafkaStorageError)
			hurt.reader().want(kerr.NotLeaderForPartition.Message, at(0, 0))
			if _, _, intact := hurt.LogEnd(topicName, 0); intact {
				t.Fatal("the controller is told that the log is intact")
			}

			wantRepairedFromBroker1(t, s, hurt)
		})
	}
}

// wantRepairedFromBroker1 has the hurt replica follow from outside the ISR, and then lead with every record.
func wantRepairedFromBroker1(t *testing.T, s *stage, hurt *node) {
	t.Helper()
	s.elect(3, 1)
	check(t, hurt.tell(s.state(1, 3, 1)))
	eventually(t, "the log is repaired", func() bool { return hurt.partition(0).log.Damage() == "" })
	s.elect(4, 0)
	hurt.reader().want("a b c", at(0, 0))
}

// Below the minimum, the leader's high watermark says nothing of what its predecessor committed.
func TestAThrottledRepairIsNotTakenForFinished(t *testing.T) {
	s := newStage(t, 2, values{"replica.fetch.max.bytes": "1", "replica.fetch.wait.max.ms": "5", "leader.replication.throttled.rate": "1"})
	s.configure(nil, values{"min.insync.replicas": "2", "leader.replication.throttled.replicas": "*"})
	leader, wiped := s.nodes[0], s.nodes[1]
	s.elect(0, 0)
	leader.produce(AcksLeader, "a", "b", "c")
	s.elect(1, 0)
	wiped.replaced = true
	check(t, wiped.tell(s.state(0, 1, 0)))
	wiped.awaitLog("a")

	var fetches atomic.Int32
	count := func(*protocol.FetchRequest) { fetches.Add(1) }
	leader.onRequest.Store(&count)
	eventually(t, "it has had empty answers", func() bool { return fetches.Load() >= 5 })
	if _, end, intact := wiped.LogEnd(topicName, 0); intact && end < 3 {
		t.Fatalf("the log counts as intact with %d of 3 records", end)
	}
	s.configure(nil, nil)
	eventually(t, "the log is repaired", func() bool { return wiped.partition(0).log.Damage() == "" })
}

func TestLeaderThatServesDamageStepsDownOnlyIfAnotherIsInSync(t *testing.T) {
	for _, isr := range [][]int32{{0}, {0, 1}} {
		s := newStage(t, 2, values{"log.scrub.bytes.per.second": "0"})
		n := s.nodes[0]
		s.elect(0, 0)
		n.produce(AcksAll, "a", "b", "c")
		n.restartOn(n.disk)
		n.flipBit()
		check(t, n.tell(s.state(0, 1, isr...)))
		r := n.reader()
		for range suspiciousReads {
			r.fetch(at(0, 1))
		}
		if len(isr) == 1 {
			if r.want("c", at(0, 2)); !n.logged.has("ringlog log repair") {
				t.Error("the damage was not reported")
			}
			continue
		}
		wantError(t, n.tell(s.state(0, 1, isr...)), kerr.KafkaStorageError)
		n.awaitLog("a")
		eventually(t, "the controller is told", func() bool { return n.rechecks.Load() > 0 })
	}
}

func TestCoordinatorThatLoadsDamageHandsOver(t *testing.T) {
	s := newStage(t, 2, values{"log.scrub.bytes.per.second": "0"})
	n := s.nodes[0]
	s.elect(0, 0, 1)
	n.produce(AcksAll, "a", "b", "c")
	n.restartOn(n.disk)
	n.flipBit()
	terms := watchTerms(n)
	s.elect(1, 0, 1)
	term := receive(t, terms.elected)
	_, err := term.Read(0, 1<<20, nil)
	wantError(t, err, kerr.CorruptMessage)
	if receive(t, terms.resigned) != term {
		t.Fatal("another term ended")
	}
	n.awaitLog("a")
}

func TestScrubbingRepairsALeaderOrAFollowerThatNobodyReads(t *testing.T) {
	for _, isr := range [][]int32{{0, 1}, {1, 0}} {
		s := newStage(t, 2, nil)
		hurt := s.nodes[0]
		s.elect(0, 0, 1)
		hurt.produce(AcksAll, "a", "b", "c")
		hurt.restartFlipped()
		s.elect(1, isr...)
		hurt.awaitQuarantine()
		wantError(t, hurt.tell(s.state(isr[0], 1, isr...)), kerr.KafkaStorageError) // which takes it out of the ISR
		wantError(t, hurt.tell(s.state(0, 2, 0)), kerr.KafkaStorageError)

		wantRepairedFromBroker1(t, s, hurt)
	}
}

func TestAFlawIsRepairedOnceAFollowerHasJoinedTheISR(t *testing.T) {
	s := newStage(t, 2, nil)
	hurt := s.nodes[0]
	s.elect(0, 0, 1)
	hurt.produce(AcksAll, "a", "b", "c")
	s.nodes[1].restartOn(s.nodes[1].disk)
	hurt.restartFlipped()
	s.elect(1, 0)
	eventually(t, "the leader has to carry on", func() bool { return hurt.logged.has("ringlog log repair") })
	check(t, s.nodes[1].tell(s.state(0, 1, 0)))
	hurt.awaitQuarantine()
	hurt.awaitLog("a")
}

func TestSettingDamageAsideHoldsUpNoFailover(t *testing.T) {
	s := newStage(t, 2, nil)
	hurt := s.nodes[0]
	s.elect(0, 0, 1)
	hurt.produce(AcksAll, "a", "b", "c")
	hurt.restartFlipped()
	copying, resumed := make(chan struct{}), make(chan struct{})
	begin, resume := sync.OnceFunc(func() { close(copying) }), sync.OnceFunc(func() { close(resumed) })
	defer resume()
	hurt.disk.Before(func(op simdisk.Op) error {
		if strings.Contains(op.Path, segment.SetAsideSuffix) {
			begin()
			<-resumed
		}
		return nil
	})
	check(t, hurt.tell(s.state(1, 1, 1, 0)))
	if receive(t, copying); hurt.rechecks.Load() == 0 {
		t.Fatal("the controller is not told until the copy has been made")
	}

	answered := make(chan error)
	go func() { answered <- hurt.tell(partitionStates(s.state(0, 2, 0), 2)...) }()
	wantError(t, receive(t, answered), kerr.KafkaStorageError)
	hurt.produceTo(1, batchOf(nil, "served"))
	resume()
	hurt.awaitQuarantine()
	hurt.awaitLog("a")
}

func TestFollowerThatFindsDamageWhileTruncatingLeavesTheISR(t *testing.T) {
	s := newStage(t, 2, values{"log.scrub.bytes.per.second": "0"})
	hurt := s.nodes[0]
	s.elect(0, 0, 1)
	hurt.produce(AcksAll, "a", "b", "c")
	check(t, s.nodes[1].tell(s.state(-1, 1, 0, 1)))
	hurt.produce(AcksLeader, "d", "e")
	hurt.restartFlipped()
	s.elect(2, 1, 0)
	eventually(t, "the controller is told", func() bool { return hurt.rechecks.Load() > 0 })
	wantError(t, hurt.tell(s.state(1, 2, 1, 0)), kerr.KafkaStorageError)
	check(t, hurt.tell(s.state(1, 2, 1)))
	hurt.awaitLog("a b c")
}

// A Kafka controller stops a replica that has refused, and tells it nothing more.
func TestRefusingReplicaAsksAKafkaControllerToLookAgain(t *testing.T) {
	for epoch, isr := range map[int32][]int32{2: {0}, 1: {1, 0}} { // only a new leader is sure to bring a new epoch
		s := newStage(t, 2, nil)
		n := s.nodes[0]
		n.replaced = true
		wantError(t, n.tell(s.state(isr[0], 1, isr...)), kerr.KafkaStorageError)
		check(t, n.stopReplica(epoch, false))
		s.announce(kmsg.UpdateMetadataRequestTopicState{Topic: topicName, TopicID: topicID, PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{
			{Leader: 1, LeaderEpoch: epoch, Replicas: []int32{0, 1}, ISR: []int32{1}},
		}})
		eventually(t, "the controller is asked", func() bool { return n.rechecks.Load() > 0 })
	}
}

// A follower hears that it has caught up later than its leader sees it.
func TestARepairedFollowerCanLeadAsSoonAsItIsInSync(t *testing.T) {
	s := newStage(t, 2, nil)
	leader, wiped := s.nodes[0], s.nodes[1]
	s.elect(0, 0)
	leader.produce(AcksAll, "a", "b", "c")
	s.elect(1, 0)
	wiped.replaced = true
	check(t, wiped.tell(s.state(0, 1, 0)))
	eventually(t, "it is proposed for the ISR", func() bool { return s.proposals.Load() > 0 })
	s.elect(2, 1)
	wiped.reader().want("a b c", at(0, 0))
	if wiped.logged.has("unclean election") {
		t.Error("a clean election is reported as unclean")
	}
}

func TestALogThatNothingVouchesForIsCopiedWhole(t *testing.T) {
	for _, removed := range []string{"00000000000000000000.log", "00000000000000000001.log"} {
		for name, lose := range map[string]func(disk.FS, string) error{
			"removed": disk.FS.RemoveAll,
			"damaged": func(fs disk.FS, path string) error { return disk.Replace(fs, path, []byte("RLS\x01 and nonsense")) },
		} {
			t.Run(removed+", state "+name, func(t *testing.T) {
				s := newStage(t, 2, nil)
				s.configure(nil, values{"segment.bytes": "1048576"})
				s.elect(0, 0, 1)
				hurt, large := s.nodes[0], strings.Repeat("x", 600<<10)
				hurt.produce(AcksAll, large, large, large)
				hurt.stop()
				_, err := hurt.disk.Stat("/logs/events-0/" + removed)
				check(t, errors.Join(err, hurt.disk.RemoveAll("/logs/events-0/"+removed), lose(hurt.disk, "/logs/ringlog-state")))
				hurt.start()
				hurt.restartOn(hurt.disk) // with a sound state file, which lists what was left
				wantError(t, hurt.tell(s.state(0, 1, 0)), kerr.KafkaStorageError)

				s.elect(2, 1)
				check(t, hurt.tell(s.state(1, 2, 1)))
				eventually(t, "the log is repaired", func() bool { return hurt.partition(0).log.Damage() == "" })
				if !bytes.Equal(hurt.logBytes(), s.nodes[1].logBytes()) {
					t.Error("the repaired log is not its leader's")
				}
			})
		}
	}
}
