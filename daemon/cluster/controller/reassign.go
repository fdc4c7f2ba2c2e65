package controller

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/cluster/znode"
)

// Reassign starts to move a partition to target, in place of any move under way.
// A nil target cancels. Plan finishes the move once all of target is in sync.
func (c *Core) Reassign(topic string, index int32, target []int32) (Change, error) {
	p, err := c.findPlanned(topic, index)
	if err != nil {
		return Change{}, err
	}
	origin := without(p.Replicas, p.Adding...)
	if target == nil {
		if !p.Moving() {
			return Change{}, kerr.NoReassignmentInProgress
		}
		target = origin
	}
	invalid := func(format string, args ...any) (Change, error) {
		return Change{}, fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), kerr.InvalidReplicaAssignment)
	}
	if err := znode.CheckReplicas(target); err != nil {
		return invalid("%v", err)
	}
	for _, id := range without(target, p.Replicas...) {
		if c.brokers[id] == nil {
			return invalid("broker %d is not live", id)
		}
	}
	next := p.Partition
	next.Assignment = znode.Assignment{Replicas: union(target, origin), Adding: without(target, origin...), Removing: without(origin, target...)}
	isr, complete := among(p.ISR, next.Replicas), among(without(union(p.ISR, p.Eligible), p.Doubted...), next.Replicas)
	dropped := without(p.Replicas, next.Replicas...)
	switch {
	case p.Version == Unwritten: // it has never held a record
		next.Assignment = znode.Assignment{Replicas: target}
		next.ISR = keep(target, func(id int32) bool { return c.fit(p, id) })
		if len(next.ISR) == 0 {
			return invalid("none of the brokers is live")
		}
		next.Leader = next.ISR[0]
	case len(isr) == 0:
		return invalid("that would drop the only replicas in sync, %v", p.ISR)
	case len(dropped) > 0 && len(complete) < minISR(next, c.options.Policy(topic)):
		// Even a replica that is out of sync may hold the only other copy of what is committed.
		return invalid("that would delete the copies on %v while only %v, fewer than min.insync.replicas, are known to have "+
			"every committed record; wait for a replica to catch up, or keep those in the target", dropped, complete)
	case p.Leader == none:
		next.ISR, next.Eligible, next.Lapsed = isr, among(p.Eligible, next.Replicas), among(p.Lapsed, next.Replicas)
	default:
		setISR(&next, isr, c.options.Policy(topic))
	}
	return c.newEpoch(p, next), nil
}

func (c *Core) finishMove(next *Partition, policy Policy) {
	if !next.Moving() || next.Leader == none {
		return
	}
	target := without(next.Replicas, next.Removing...)
	if len(target) == 0 || len(among(target, next.ISR)) < len(target) {
		return
	}
	next.Assignment = znode.Assignment{Replicas: target}
	setISR(next, among(next.ISR, target), policy)
}

// Grow starts to give each partition of a topic as many of the wanted copies as
// the live brokers allow, and spreads the preferred leaders over them.
func (c *Core) Grow(topic string, copies int) (changes []Change) {
	t := c.topics[topic]
	if fewest, _ := c.Copies(topic); t == nil || fewest >= min(copies, len(c.brokers)) {
		return nil
	}
	var sites []Site
	for _, id := range slices.Sorted(maps.Keys(c.brokers)) {
		if !c.leaving(id) {
			sites = append(sites, Site{ID: id, Rack: c.brokers[id].Rack})
		}
	}
	placer := NewPlacer(sites)
	for _, p := range t.partitions {
		placer.count(p.Replicas)
	}
	for i, p := range t.partitions {
		if p.Moving() || len(p.Replicas) >= copies {
			continue
		}
		target := placer.extend(p.Replicas, copies)
		if len(target) == len(p.Replicas) {
			continue
		}
		first := i % len(target)
		if change, err := c.Reassign(topic, p.Index, slices.Concat(target[first:], target[:first])); err == nil {
			changes = append(changes, change)
		}
	}
	return changes
}

// Copies returns the fewest replicas that a partition of a topic has, and whether
// any is being reassigned.
func (c *Core) Copies(topic string) (copies int, moving bool) {
	if t := c.topics[topic]; t != nil {
		for i, p := range t.partitions {
			if moving = moving || p.Moving(); i == 0 || len(p.Replicas) < copies {
				copies = len(p.Replicas)
			}
		}
	}
	return copies, moving
}
