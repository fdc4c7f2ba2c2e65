package controller

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// These changes of leader are asked for. Those that Plan makes unasked are in election.go.

// findPlanned is find for a request that would change the partition. It has to
// wait its turn behind whatever Plan has in mind.
func (c *Core) findPlanned(topic string, index int32) (*partition, error) {
	p, err := c.find(topic, index)
	if err != nil {
		return nil, err
	}
	if _, due := c.next(p, c.options.Policy(topic)); due {
		return nil, fmt.Errorf("another change to the partition is under way: %w", kerr.OperationNotAttempted)
	}
	return p, nil
}

// ElectPreferred hands a partition to its first replica.
func (c *Core) ElectPreferred(topic string, index int32) (Change, error) {
	p, err := c.findPlanned(topic, index)
	if err != nil {
		return Change{}, err
	}
	next := p.Partition
	next.Leader = p.Replicas[0]
	if next.Leader == p.Leader {
		return Change{}, kerr.ElectionNotNeeded
	}
	if p.Leader == none || !c.fit(p, next.Leader) || !slices.Contains(p.ISR, next.Leader) {
		return Change{}, fmt.Errorf("broker %d is not in sync: %w", next.Leader, kerr.PreferredLeaderNotAvailable)
	}
	return c.newEpoch(p, next), nil
}

// ElectUnclean hands a leaderless partition to the live replica with the longest
// log, accepting the loss of whatever that lacks.
func (c *Core) ElectUnclean(topic string, index int32) (Change, error) {
	p, err := c.findPlanned(topic, index)
	if err != nil {
		return Change{}, err
	}
	if p.Leader != none {
		return Change{}, kerr.ElectionNotNeeded
	}
	live := keep(p.Replicas, func(id int32) bool { return c.brokers[id] != nil && !c.leaving(id) })
	if len(live) == 0 {
		return Change{}, fmt.Errorf("no replica is live: %w", kerr.EligibleLeadersNotAvailable)
	}
	next := p.Partition
	crownUncleanly(&next, c.longest(p, live))
	return c.newEpoch(p, next), nil
}

// Rebalance returns every partition that it can to its preferred leader, except
// those being reassigned.
func (c *Core) Rebalance() (changes []Change) {
	for _, name := range c.Topics() {
		for _, p := range c.topics[name].partitions {
			if p.Leader == p.Replicas[0] || p.Moving() {
				continue
			}
			if change, err := c.ElectPreferred(name, p.Index); err == nil {
				changes = append(changes, change)
			}
		}
	}
	return changes
}

// ShutDown makes Plan relieve a broker of whatever duties another can take.
func (c *Core) ShutDown(id int32, epoch int64) error {
	b := c.brokers[id]
	if b == nil {
		return kerr.BrokerNotAvailable
	}
	if epoch != -1 && epoch < b.Epoch {
		return kerr.StaleBrokerEpoch
	}
	b.leaving = true
	for name := range c.topics {
		c.Reconsider(name)
	}
	return nil
}
