package group

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/coordinator"
	wire "ringlog/protocol"
	"ringlog/protocol/batch"
)

func TestAHundredMembersCauseFewRounds(t *testing.T) {
	for _, gap := range []time.Duration{0, 20 * time.Millisecond, 80 * time.Millisecond} {
		w := newWorld(t)
		w.env.MaxClassicSize = 100
		for i := range 100 {
			w.play(fmt.Sprint("join m", i))
			for j := range i { // the others learn of a round at once, which is the worst case
				if w.Machine.groups["g"].classic.state == stateJoining {
					_ = w.join(fmt.Sprint("m", j), "", false)
				}
			}
			w.Sleep(gap)
		}
		w.Sleep(time.Second)
		if g := w.Machine.groups["g"].classic; g.generation > 5 || len(g.members) != 100 {
			t.Errorf("%v apart, %d members took %d rounds", gap, len(g.members), g.generation)
		}
	}
}

// Members of both protocols come and go, answers and writes are lost, and the
// log is compacted and loaded again.
func TestRandomSchedules(t *testing.T) {
	commands := strings.Split("enter M;report M;report M;report M;deaf M;exit M;away M;join C;knock C;join C 01;sync C c=01,d@j=23;beat C;leave C;"+
		"commit M 1;commit C 2;sleep 1;sleep 4;refuse;accept;accept;delete;topics t 16", ";")
	for seed := range uint64(300) {
		w, random := newWorld(t), rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		for range 150 {
			member, classic := pick("a", "b", "e@i", "f@i"), pick("c", "d@j", "g@i")
			command := strings.NewReplacer("M", member, "C", classic).Replace(pick(commands...))
			if heard := w.play(command); strings.HasPrefix(heard, "UNKNOWN_MEMBER") || strings.HasPrefix(heard, "FENCED") {
				delete(w.actors, strings.Fields(command)[1])
			}
			before := w.consumerState(seed)
			if random.IntN(20) == 0 {
				w.compact()
				if w.Failover(); !reflect.DeepEqual(before, w.consumerState(seed)) {
					t.Fatalf("seed %d: loaded %+v, want %+v", seed, w.consumerState(seed), before)
				}
			}
		}
	}
}

// consumerState also checks that no partition has two owners.
func (w *world) consumerState(seed uint64) (d kmsg.ConsumerGroupDescribeResponseGroup) {
	d.Group = "g"
	if w.Machine.DescribeConsumer(&d) != nil {
		return d
	}
	owned := map[partition]bool{}
	for _, m := range w.Machine.groups["g"].consumer.members {
		for _, p := range slices.Concat(m.assigned, m.revoking) {
			if owned[p] {
				w.t.Fatalf("seed %d: partition %d has two owners", seed, p.index)
			}
			owned[p] = true
		}
	}
	return d
}

// compact keeps the last record of each key.
func (w *world) compact() {
	var reader batch.Reader
	var records []batch.Record
	for _, b := range w.Log {
		for r, err := range reader.Records(b) {
			if err != nil {
				w.t.Fatal(err)
			}
			records = append(slices.DeleteFunc(records, func(old batch.Record) bool { return slices.Equal(old.Key, r.Key) }), *r)
		}
	}
	w.Log = nil
	for i, r := range records {
		var builder batch.Builder
		builder.Add(r.Timestamp, r.Key, r.Value)
		w.Log = append(w.Log, builder.Build(batch.None, nil))
		w.Log[i].SetBaseOffset(int64(i))
	}
}

func TestUniformIsEvenAndMovesLittle(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		a, alike := &assignment{members: 1 + random.IntN(8)}, seed%2 == 0
		before := make([]int, a.members)
		for range 1 + random.IntN(4) {
			var topic assignedTopic
			for m := range a.members {
				if alike || m == 0 || random.IntN(2) == 0 {
					topic.subscribers = append(topic.subscribers, m)
				}
			}
			for range random.IntN(20) {
				owner := random.IntN(1+random.IntN(a.members+1)) - 1
				if topic.owners = append(topic.owners, owner); owner != nobody {
					before[owner]++
				}
			}
			a.topics = append(a.topics, topic)
		}
		owners := func() (all []int) {
			for _, topic := range a.topics {
				all = append(all, topic.owners...)
			}
			return all
		}
		old := owners()
		assignUniformly(a)
		load, kept := make([]int, a.members), 0
		for p, owner := range owners() {
			if load[owner]++; owner == old[p] {
				kept++
			}
		}
		for _, topic := range a.topics {
			for _, owner := range topic.owners {
				if !slices.Contains(topic.subscribers, owner) || slices.ContainsFunc(topic.subscribers, func(m int) bool { return load[m]+1 < load[owner] }) {
					t.Fatalf("seed %d: %+v gives loads %v", seed, a, load)
				}
			}
		}
		slices.Sort(before)
		slices.Sort(load)
		most := 0
		for m := range load {
			most += min(before[m], load[m])
		}
		if alike && kept != most {
			t.Fatalf("seed %d: %d partitions stayed, and %d could have", seed, kept, most)
		}
	}
}

func TestRangesLineUp(t *testing.T) {
	a := &assignment{members: 3, topics: []assignedTopic{
		{subscribers: []int{0, 1, 2}, owners: make([]int, 5)}, {subscribers: []int{0, 2}, owners: make([]int, 1)},
	}}
	assignRanges(a)
	if got := fmt.Sprint(a.topics[0].owners, a.topics[1].owners); got != "[0 0 1 1 2] [0]" {
		t.Error(got)
	}
}

func TestOffsetRecordsMatchKmsg(t *testing.T) {
	for version := range int16(5) {
		value := kmsg.OffsetCommitValue{Version: version, Offset: 1, LeaderEpoch: 2, Metadata: "m", CommitTimestamp: 3, ExpireTimestamp: 4, TopicID: [16]byte{5}}
		encoded := value.AppendTo(nil)
		c, err := readOffset(encoded)
		if err != nil || c.offset != 1 || c.metadata != "m" || c.committedAtMs != 3 || (c.leaderEpoch == 2) != (version >= 3) {
			t.Errorf("version %d reads as %+v, %v", version, c, err)
		}
		if written := c.appendTo(nil); (version == 1 || version == 4) && !slices.Equal(written, encoded) {
			t.Errorf("version %d is written as %x, want %x", version, written, encoded)
		}
	}
}

func TestACommitOfManyLongKeysIsRefused(t *testing.T) {
	w := newWorld(t)
	err := w.Machine.Commit(&Commit{
		Group: strings.Repeat("g", wire.MaxStringBytes), Generation: -1, Offsets: slices.Repeat([]Offset{{Topic: "t"}}, 2000),
	})
	if got := w.play("list; commit - 1; fetch"); !errors.Is(err, kerr.InvalidCommitOffsetSize) || got != "1" {
		t.Errorf("got %v, and then %q", err, got)
	}
}

func FuzzApply(f *testing.F) {
	w := newWorld(f)
	w.play("join a; sleep 1; sync a a=01; commit a 1; enter b; join a 01")
	var reader batch.Reader
	for _, b := range w.Log {
		for r, err := range reader.Records(b) {
			if err != nil {
				f.Fatal(err)
			}
			f.Add(r.Key, r.Value)
		}
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		w := newWorld(t)
		if w.Machine.Apply(&coordinator.Record{Key: key, Value: value, ProducerID: coordinator.NoProducer}) == nil {
			w.Machine.Stop() // it was started while empty
			w.Machine.Start()
			w.play("list; enter z; join y; sleep 20")
		}
	})
}

func BenchmarkLoad100000Offsets(b *testing.B) {
	w := newWorld(b)
	w.topics.topics[0].Partitions = 100
	for i := range 100_000 {
		_ = w.Machine.Commit(&Commit{
			Group: fmt.Sprint(i / 100), Generation: -1, RetentionMs: -1, Offsets: []Offset{{Topic: "t", Partition: int32(i % 100)}},
		})
	}
	for b.Loop() {
		w.Failover()
	}
}
