package controller

import (
	"cmp"
	"slices"
)

// next returns what p should become, and whether that needs a write.
func (c *Core) next(p *partition, policy Policy) (Partition, bool) {
	next := p.Partition
	switch {
	case p.Version == Unwritten:
		next.ISR = keep(p.Replicas, func(id int32) bool { return c.fit(p, id) })
		if len(next.ISR) == 0 {
			return next, false
		}
		next.Leader = next.ISR[0]
		if len(next.ISR) < minISR(next, policy) {
			next.Eligible = without(p.Replicas, next.ISR...)
		}
	case p.Leader == none:
		c.revive(p, &next, policy)
	default:
		c.failOver(p, &next, policy)
		c.finishMove(&next, policy)
	}
	return next, p.newEpoch || next.Leader != p.Leader || !next.Equal(p.Assignment) ||
		!slices.Equal(next.ISR, p.ISR) || !slices.Equal(next.Eligible, p.Eligible) ||
		!slices.Equal(next.Lapsed, p.Lapsed) || !slices.Equal(next.Doubted, p.Doubted) ||
		slices.ContainsFunc(p.Replicas, func(id int32) bool { return c.restarted(p, id) })
}

func minISR(p Partition, policy Policy) int { return min(policy.MinISR, len(p.Replicas)) }

// setISR also picks a leader if the old one is not in isr, which cannot be empty.
// Nothing is committed while the ISR is below its minimum, so those who leave
// then remain eligible.
func setISR(p *Partition, isr []int32, policy Policy) {
	if len(isr) < minISR(*p, policy) {
		p.Eligible = among(without(union(p.Eligible, p.ISR), isr...), p.Replicas)
		p.Lapsed = among(without(p.Lapsed, isr...), p.Replicas)
	} else {
		p.Eligible, p.Lapsed = nil, nil
	}
	p.ISR = isr
	if !slices.Contains(isr, p.Leader) {
		p.Leader = among(p.Replicas, isr)[0]
	}
}

// lapse ends the eligibility of the replicas whose logs are in question.
func lapse(p *Partition, inQuestion func(id int32) bool) {
	lapsed := keep(p.Eligible, inQuestion)
	p.Eligible, p.Lapsed = without(p.Eligible, lapsed...), union(p.Lapsed, lapsed)
}

// failOver drops from the ISR every replica that has not been up, with its log,
// ever since the state was written. One that restarted may have lost its page
// cache or its disk, and has to earn its place again.
func (c *Core) failOver(p *partition, next *Partition, policy Policy) {
	suspect := func(id int32) bool { return c.restarted(p, id) || slices.Contains(p.offline, id) }
	steady := keep(among(p.ISR, p.Replicas), func(id int32) bool { return c.brokers[id] != nil && !suspect(id) })
	if len(steady) == 0 {
		next.Leader = none
		c.reviveSoleCopy(p, next)
		return
	}
	if staying := keep(steady, func(id int32) bool { return !c.leaving(id) }); len(staying) > 0 {
		steady = staying
	}
	setISR(next, steady, policy)
	lapse(next, suspect)
}

// reviveSoleCopy asks no questions, as there is no other log to protect. The
// replica itself refuses to lead if its log is damaged or gone.
func (c *Core) reviveSoleCopy(p *partition, next *Partition) bool {
	if len(p.Replicas) > 1 || !c.fit(p, p.Replicas[0]) {
		return false
	}
	crownAlone(next, p.Replicas[0])
	return true
}

// revive looks for a leader among the replicas that once held every committed
// record. Being leaderless, they have stopped fetching and reported their logs.
func (c *Core) revive(p *partition, next *Partition, policy Policy) {
	if c.reviveSoleCopy(p, next) {
		return
	}
	members := among(union(p.ISR, p.Eligible), p.Replicas)
	holders := union(members, among(p.Lapsed, p.Replicas))
	fit := func(id int32) bool { return c.fit(p, id) }
	awaited := func(id int32) bool {
		_, reported := p.logs[id]
		return fit(id) && !reported && !c.brokers[id].Kafka
	}
	next.Doubted = keep(holders, func(id int32) bool {
		log, reported := p.logs[id]
		return reported && !log.Intact || slices.Contains(p.Doubted, id)
	})
	whole := without(holders, next.Doubted...)
	sound := keep(without(members, next.Doubted...), func(id int32) bool {
		return fit(id) && !awaited(id) && (!c.brokers[id].Kafka || slices.Contains(p.ISR, id))
	})
	switch inSync := among(p.ISR, sound); {
	case len(inSync) > 0:
		c.crown(next, inSync, sound, policy)
	case slices.ContainsFunc(p.ISR, awaited):
		// It may hold more than the eligible do: records acknowledged under acks=1.
	case len(sound) > 0:
		c.crown(next, []int32{c.longest(p, sound)}, sound, policy)
	case !c.allReported(p):
		// What is left is to compare logs, and the missing one may be the best.
	case slices.ContainsFunc(whole, fit):
		// One that lapsed has kept its log.
		c.crown(next, []int32{c.longest(p, keep(holders, fit))}, nil, policy)
	case len(whole) > 0:
		// It cannot lead now, but a log from a later epoch may lack what it has.
	case c.canCompare(p, members):
		if best := c.longest(p, p.Replicas); fit(best) {
			c.crown(next, []int32{best}, nil, policy)
		}
	}
	if next.Leader == none && policy.UncleanElection && !slices.ContainsFunc(p.Replicas, awaited) {
		if candidates := keep(p.Replicas, fit); len(candidates) > 0 {
			crownUncleanly(next, c.longest(p, candidates))
		}
	}
}

func (c *Core) allReported(p *partition) bool {
	return !slices.ContainsFunc(p.Replicas, func(id int32) bool { _, ok := p.logs[id]; return !ok || c.brokers[id] == nil })
}

// crown ends a leaderless epoch. Of the other members, those stay eligible that
// are sound, or that are away and will be examined when they return.
func (c *Core) crown(next *Partition, isr, sound []int32, policy Policy) {
	setISR(next, isr, policy)
	lapse(next, func(id int32) bool { return !slices.Contains(sound, id) && c.brokers[id] != nil })
	next.Eligible, next.Lapsed, next.Doubted = without(next.Eligible, next.Doubted...), without(next.Lapsed, next.Doubted...), nil
}

// crownAlone makes one replica's log the only one that counts.
func crownAlone(next *Partition, leader int32) {
	next.Leader, next.ISR, next.Eligible, next.Lapsed, next.Doubted = leader, []int32{leader}, nil, nil, nil
}

func crownUncleanly(next *Partition, leader int32) {
	crownAlone(next, leader)
	next.Recovery, next.UncleanEpoch = 1, next.LeaderEpoch+1
}

// canCompare reports whether the longest log may lead although no member is sound.
// If no member has a usable log while others do, a disk may only be unmounted, and
// an operator has to decide.
func (c *Core) canCompare(p *partition, members []int32) bool {
	hasRecords := func(id int32) bool { return p.logs[id].Offset > 0 }
	return !slices.ContainsFunc(p.Replicas, hasRecords) ||
		slices.ContainsFunc(members, func(id int32) bool { return hasRecords(id) && c.online(p, id) })
}

// longest returns the candidate whose log ends in the latest epoch, then at the
// highest offset. Ties go to a fit replica, then to a member of the ISR, then to
// the preferred one.
func (c *Core) longest(p *partition, candidates []int32) int32 {
	end := func(id int32) LogEnd {
		if log, ok := p.logs[id]; ok {
			return log
		}
		return LogEnd{Epoch: none}
	}
	return slices.MaxFunc(among(p.Replicas, candidates), func(a, b int32) int {
		return cmp.Or(cmp.Compare(end(a).Epoch, end(b).Epoch), cmp.Compare(end(a).Offset, end(b).Offset),
			rank(c.fit(p, a))-rank(c.fit(p, b)), rank(slices.Contains(p.ISR, a))-rank(slices.Contains(p.ISR, b)))
	})
}
