package cli

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// randomCluster crowds partitions onto the first brokers, as in a cluster that has just grown.
func randomCluster(r *rand.Rand, rackCount int) (racks map[int32]string, partitions []move) {
	racks = map[int32]string{}
	size := 4 + r.IntN(5)
	for id := range size {
		if racks[int32(id)] = ""; rackCount > 0 {
			racks[int32(id)] = fmt.Sprint("rack", id%rackCount)
		}
	}
	for topic := range 1 + r.IntN(6) {
		copies := 1 + r.IntN(3)
		used := copies + r.IntN(size-copies+1)
		for p := range 1 + r.IntN(12) {
			m := move{Topic: fmt.Sprint(topic), Partition: int32(p)}
			for _, id := range r.Perm(used)[:copies] {
				m.From = append(m.From, int32(id))
			}
			partitions = append(partitions, m)
		}
	}
	return racks, partitions
}

func distinct[T comparable](replicas []int32, by func(int32) T) int {
	seen := map[T]bool{}
	for _, id := range replicas {
		seen[by(id)] = true
	}
	return len(seen)
}

func spread(racks map[int32]string, partitions []move, counts func(move) []int32) int {
	load := map[int32]int{}
	for id := range racks {
		load[id] = 0
	}
	for _, m := range partitions {
		for _, id := range counts(m) {
			load[id]++
		}
	}
	all := slices.Collect(maps.Values(load))
	return slices.Max(all) - slices.Min(all)
}

func TestBalance(t *testing.T) {
	for seed := range uint64(500) {
		rackCount := int(seed%2) * 3
		racks, partitions := randomCluster(rand.New(rand.NewPCG(seed, 0)), rackCount)
		p := newPlanner(racks, partitions)
		p.balance()
		var after []move
		for _, m := range p.partitions {
			if distinct(m.To, func(id int32) int32 { return id }) != len(m.From) ||
				rackCount > 0 && distinct(m.To, func(id int32) string { return racks[id] }) != len(m.From) {
				t.Fatalf("seed %d: %+v shares a broker or rack", seed, m)
			}
			after = append(after, move{Topic: m.Topic, Partition: m.Partition, From: m.To})
		}
		if gap := spread(racks, p.partitions, func(m move) []int32 { return m.To }); rackCount == 0 && gap > 1 {
			t.Fatalf("seed %d: brokers differ by %d replicas", seed, gap)
		}
		again := newPlanner(racks, after)
		if again.balance(); len(again.moves()) > 0 {
			t.Fatalf("seed %d: a second run moves %+v", seed, again.moves())
		}
	}
}

// Broker 0 can only pass a leadership to 1, which must first pass one to 2.
func TestBalanceEvensLeadersThroughAThirdBroker(t *testing.T) {
	racks := map[int32]string{0: "", 1: "", 2: ""}
	p := newPlanner(racks, []move{{From: []int32{0, 1}}, {From: []int32{0, 1}}, {From: []int32{1, 2}}})
	p.evenLeaders(func(move) bool { return true })
	if gap := spread(racks, p.partitions, func(m move) []int32 { return m.To[:1] }); gap != 0 {
		t.Errorf("got %+v", p.partitions)
	}
}

func TestDrain(t *testing.T) {
	for seed := range uint64(500) {
		racks, partitions := randomCluster(rand.New(rand.NewPCG(seed, 1)), int(seed%4))
		delete(racks, 0)
		p := newPlanner(racks, partitions)
		if err := p.drain([]int32{0}); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for _, m := range p.partitions {
			held := slices.Contains(m.From, 0)
			if slices.Contains(m.To, 0) || distinct(m.To, func(id int32) int32 { return id }) != len(m.From) ||
				held && len(m.gained()) != 1 || !held && !slices.Equal(m.From, m.To) {
				t.Fatalf("seed %d: %+v", seed, m)
			}
		}
	}
}

func BenchmarkBalance(b *testing.B) {
	racks := map[int32]string{}
	for id := range int32(20) {
		racks[id] = fmt.Sprint(id % 3)
	}
	var partitions []move
	for i := range int32(50_000) {
		partitions = append(partitions, move{Topic: fmt.Sprint(i / 50), Partition: i % 50, From: []int32{i % 9, (i + 1) % 9, (i + 2) % 9}})
	}
	for b.Loop() {
		newPlanner(racks, partitions).balance()
	}
}

func TestAThrottleTooLongToListCoversTheTopic(t *testing.T) {
	few, many := throttledList([]string{"0:1", "0:2"}), throttledList(slices.Repeat([]string{"9999:1"}, 5000))
	if few != "0:1,0:2" || many != "*" {
		t.Errorf("got %q and %.20q", few, many)
	}
}
