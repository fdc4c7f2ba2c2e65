// Package controller decides who leads each partition and who is in sync.
//
// It is a pure state machine, without goroutines, clocks or I/O, and one
// goroutine owns it for one controller epoch. The driver reports what it sees
// (SetBrokers first, then SetTopic, DeleteTopic, Replied), and then repeats:
//
//	changes := core.Plan()  // or AlterPartition, Reassign, Elect...
//	write them to the store, each conditional on its Version
//	core.Commit(changes)
//	send core.Outbox(), in order for each broker
//
// Planning changes nothing, so a failed write needs no undoing. Plan compares
// each partition with the brokers as they are now, rather than reacting to
// events: a new controller thereby finishes whatever its predecessor left.
package controller

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
)

// Unwritten is the Version of a partition that has no state yet.
const Unwritten int32 = -1

const none = metadata.None

// Broker is a registered broker that is not known to be dead.
type Broker struct {
	metadata.Broker
	// Epoch is the id of the transaction that registered it.
	Epoch int64
	// Kafka marks a broker that cannot report on its logs.
	Kafka bool
}

// Policy is the settings of a topic that bear on elections.
type Policy struct {
	MinISR          int
	UncleanElection bool
}

// Partition is what the store says about a partition. Its slices are never
// modified, so copies may share them.
type Partition struct {
	Topic string
	Index int32
	znode.Assignment
	znode.State
	// Version is that of the state's node: the partition epoch.
	Version int32
	// Written is the id of the transaction that last wrote the state. A broker
	// with a higher epoch is not the process that the state speaks of.
	Written int64
}

// Change is a partition as it is to become. Its Version is still the one to
// replace. The Assignment and the State must be written in one transaction.
type Change struct {
	Partition
	// Reassigned says that the Assignment differs too.
	Reassigned bool
}

// Options configure a Core.
type Options struct {
	ID, Epoch int32
	// Listener is the one that brokers reach each other on.
	Listener string
	Policy   func(topic string) Policy
}

// Core is the controller's knowledge of the cluster.
type Core struct {
	options     Options
	brokers     map[int32]*broker
	newestEpoch int64 // the highest broker epoch seen
	topics      map[string]*topic
	topicsByID  map[[16]byte]*topic
	unplanned   map[string]*topic // those that Plan has to look at
	deleting    map[string]*topic
	out         outbox
	sent        uint64 // messages
}

type broker struct {
	Broker
	leaving bool // it has asked for a controlled shutdown
}

type topic struct {
	name       string
	id         [16]byte
	partitions []*partition
	holders    []int32 // while it is being deleted, the brokers yet to confirm
}

type partition struct {
	Partition
	offline  []int32          // replicas that answered with a storage error
	logs     map[int32]LogEnd // reports made in this leaderless epoch
	newEpoch bool             // the leader epoch must rise, even if nothing else changes
	fresh    []int32          // replicas that have not yet been told that they are one
}

// New returns a controller that knows of nothing.
func New(options Options) *Core {
	return &Core{
		options: options, brokers: map[int32]*broker{}, topics: map[string]*topic{},
		topicsByID: map[[16]byte]*topic{}, unplanned: map[string]*topic{}, deleting: map[string]*topic{},
	}
}

// SetBrokers replaces the live brokers. A changed epoch is a death and a birth.
func (c *Core) SetBrokers(live []Broker) {
	previous := c.brokers
	c.brokers = make(map[int32]*broker, len(live))
	var arrived []int32
	for _, b := range live {
		if old := previous[b.ID]; old != nil && old.Epoch == b.Epoch {
			c.out.brokersChanged = c.out.brokersChanged || !slices.Equal(old.Endpoints, b.Endpoints)
			old.Broker = b
			c.brokers[b.ID] = old
			continue
		}
		c.brokers[b.ID] = &broker{Broker: b}
		c.newestEpoch = max(c.newestEpoch, b.Epoch)
		arrived = append(arrived, b.ID)
	}
	if len(arrived) == 0 && len(previous) == len(live) {
		return
	}
	c.out.brokersChanged = true
	c.out.newcomers = append(c.out.newcomers, arrived...)
	for _, t := range c.topics {
		c.Reconsider(t.name)
		for _, p := range t.partitions {
			for _, id := range p.Replicas {
				if slices.Contains(arrived, id) {
					// The new epoch voids any proposal still in flight to admit the
					// broker's previous life to the ISR (KIP-903).
					p.newEpoch, p.offline = true, without(p.offline, id)
					delete(p.logs, id)
				} else if previous[id] != nil && c.brokers[id] == nil {
					c.out.describe = append(c.out.describe, p)
				}
			}
		}
	}
}

// SetTopic adds a topic, or partitions to one. Those already known are skipped.
func (c *Core) SetTopic(name string, id [16]byte, partitions []Partition) {
	t := c.topics[name]
	if t == nil {
		t = &topic{name: name, id: id}
		c.topics[name], c.topicsByID[id] = t, t
	}
	for _, stored := range partitions {
		if int(stored.Index) != len(t.partitions) {
			continue
		}
		// Kafka records a reassignment before it raises the epoch, and may have died in between.
		p := &partition{Partition: stored, newEpoch: stored.Moving()}
		if p.Version == Unwritten {
			p.State = znode.State{Leader: none, LeaderEpoch: none}
		}
		t.partitions = append(t.partitions, p)
		c.out.instruct = append(c.out.instruct, p)
	}
	c.Reconsider(name)
}

// Reconsider makes Plan look at a topic again, as when its Policy has changed.
func (c *Core) Reconsider(topic string) {
	if t := c.topics[topic]; t != nil && c.deleting[topic] == nil {
		c.unplanned[topic] = t
	}
}

// Topics returns the names of all topics, in order.
func (c *Core) Topics() []string { return slices.Sorted(maps.Keys(c.topics)) }

// Topic returns a topic's id and partitions, which are nil if it is unknown.
func (c *Core) Topic(name string) (id [16]byte, partitions []Partition) {
	t := c.topics[name]
	if t == nil {
		return id, nil
	}
	partitions = make([]Partition, len(t.partitions))
	for i, p := range t.partitions {
		partitions[i] = p.Partition
	}
	return t.id, partitions
}

// Partition returns a partition, unless it is unknown or being deleted.
func (c *Core) Partition(topic string, index int32) (Partition, error) {
	p, err := c.find(topic, index)
	if err != nil {
		return Partition{}, err
	}
	return p.Partition, nil
}

func (c *Core) find(topic string, index int32) (*partition, error) {
	t := c.topics[topic]
	if t == nil || index < 0 || int(index) >= len(t.partitions) {
		return nil, fmt.Errorf("the partition does not exist: %w", kerr.UnknownTopicOrPartition)
	}
	if c.deleting[topic] != nil {
		return nil, fmt.Errorf("the topic is being deleted: %w", kerr.UnknownTopicOrPartition)
	}
	return t.partitions[index], nil
}

// Plan returns the changes that are due, the same again until they are committed.
func (c *Core) Plan() (changes []Change) {
	for _, name := range slices.Sorted(maps.Keys(c.unplanned)) {
		policy, before := c.options.Policy(name), len(changes)
		for _, p := range c.unplanned[name].partitions {
			if next, due := c.next(p, policy); due {
				changes = append(changes, c.newEpoch(p, next))
			}
		}
		if len(changes) == before {
			delete(c.unplanned, name)
		}
	}
	return changes
}

// newEpoch turns next into a change of the controller's own making.
func (c *Core) newEpoch(p *partition, next Partition) Change {
	next.LeaderEpoch, next.ControllerEpoch = p.LeaderEpoch+1, c.options.Epoch
	return Change{Partition: next, Reassigned: !next.Equal(p.Assignment)}
}

// Commit records changes that the store has accepted.
func (c *Core) Commit(changes []Change) {
	for _, change := range changes {
		p := c.topics[change.Topic].partitions[change.Index]
		old := p.Partition
		p.Partition = change.Partition
		p.Version, p.Written = old.Version+1, max(old.Written, c.newestEpoch)
		c.Reconsider(p.Topic)
		if p.LeaderEpoch == old.LeaderEpoch {
			c.out.describe = append(c.out.describe, p)
			continue
		}
		p.newEpoch, p.logs, p.fresh = false, nil, union(p.fresh, without(p.Replicas, old.Replicas...))
		if old.Version == Unwritten {
			p.fresh = p.Replicas
		}
		p.offline = among(p.offline, p.Replicas)
		if p.UncleanEpoch == p.LeaderEpoch {
			p.offline = without(p.offline, p.Leader)
		}
		c.out.instruct = append(c.out.instruct, p)
		for _, id := range old.Replicas {
			removed := !slices.Contains(p.Replicas, id)
			if removed || c.leaving(id) && !slices.Contains(p.ISR, id) {
				c.out.stop(id, c.topics[p.Topic], p, p.LeaderEpoch, removed)
			}
		}
	}
}

// online reports whether a replica's broker is live and its log usable.
func (c *Core) online(p *partition, id int32) bool {
	return c.brokers[id] != nil && !slices.Contains(p.offline, id)
}

func (c *Core) leaving(id int32) bool { return c.brokers[id] != nil && c.brokers[id].leaving }

// fit reports whether a replica may take on a duty.
func (c *Core) fit(p *partition, id int32) bool { return c.online(p, id) && !c.leaving(id) }

// restarted reports whether a broker has registered since the state was written.
func (c *Core) restarted(p *partition, id int32) bool {
	return c.brokers[id] != nil && c.brokers[id].Epoch > p.Written
}

// Select returns the partitions that pass, in order, apart from those being deleted.
func (c *Core) Select(pass func(*Partition) bool) (selected []Partition) {
	for _, name := range c.Topics() {
		for _, p := range c.topics[name].partitions {
			if c.deleting[name] == nil && pass(&p.Partition) {
				selected = append(selected, p.Partition)
			}
		}
	}
	return selected
}
