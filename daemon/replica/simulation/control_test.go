package simulation

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/replica/replication"
)

const topic = "t"

var topicID = [16]byte{1}

// store is what ZooKeeper holds.
type store struct {
	transaction     int64
	controllerEpoch int32
	registrations   [brokerCount]int64 // broker epochs, or 0
	lastRegistered  int64
	partition       controller.Partition
}

func newStore() store {
	return store{partition: controller.Partition{
		Topic: topic, Assignment: znode.Assignment{Replicas: []int32{0, 1, 2}}, State: znode.State{Leader: -1}, Version: controller.Unwritten,
	}}
}

func (s *store) register(id int32) (epoch int64) {
	s.transaction++
	s.registrations[id], s.lastRegistered = s.transaction, s.transaction
	return s.transaction
}

func (s *store) deregister(id int32) { s.registrations[id] = 0 }

func (s *store) registered(id int32) bool { return s.registrations[id] != 0 }

// control drives the controller's core for one controller epoch.
type control struct {
	*world
	core  *controller.Core
	epoch int32
	// known are the live brokers that the core was last told of; observed is when.
	known     [brokerCount]int64
	observed  int64
	suspected [brokerCount]int // the step until which a broker is taken for dead, rightly or not
	channels  [brokerCount]channel
	// stirred says that the core has been told something since it last planned.
	stirred bool
}

// channel sends a broker its requests in order, repeating each until it is answered.
type channel struct {
	queue   []controller.Message
	pending *exchange
}

// elect replaces the controller. The old one may still be asked, and its requests may still arrive.
func (w *world) elect() {
	w.store.controllerEpoch++
	c := &control{world: w, epoch: w.store.controllerEpoch, stirred: true}
	c.core = controller.New(controller.Options{Epoch: c.epoch, Policy: func(string) controller.Policy { return controller.Policy{MinISR: w.minISR} }})
	w.control, w.deposed = c, w.control
	w.note("a controller", "takes over", c.epoch)
	c.observe()
	c.core.SetTopic(topic, topicID, []controller.Partition{w.store.partition})
}

// observe tells the core which brokers are live.
func (c *control) observe() {
	live := c.store.registrations
	for id, until := range c.suspected {
		if c.step < until {
			live[id] = 0
		}
	}
	if c.observed = c.store.lastRegistered; live == c.known {
		return
	}
	var brokers []controller.Broker
	for id := range int32(brokerCount) {
		if live[id] != c.known[id] {
			c.channels[id] = channel{}
		}
		if live[id] != 0 {
			brokers = append(brokers, controller.Broker{ID: id, Epoch: live[id]})
		}
	}
	c.known, c.stirred = live, true
	c.core.SetBrokers(brokers)
}

func (c *control) suspect(id int32) {
	c.suspected[id] = c.step + c.random.IntN(20)
	c.note(c.brokers[id], "is taken for dead until", c.suspected[id])
}

// write applies changes, provided that this controller and its picture of the brokers are current.
func (c *control) write(changes []controller.Change) bool {
	s := &c.store
	if c.epoch != s.controllerEpoch {
		c.note("a deposed controller", "is fenced")
		return false
	}
	if c.observed != s.lastRegistered {
		return false
	}
	for _, change := range changes {
		old := s.partition
		if change.Version != old.Version {
			c.fail("the controller writes over version %d", change.Version)
		}
		s.transaction++
		s.partition = change.Partition
		s.partition.Version, s.partition.Written = old.Version+1, s.transaction
		c.note("the controller", "writes", s.partition)
		if slices.Contains(old.Eligible, change.Leader) {
			c.note("the controller", "elects an eligible replica")
		}
		if old.Moving() && !change.Moving() {
			c.note("the controller", "finishes a move")
		}
	}
	if len(changes) > 0 && !c.calm && c.oneIn(40) {
		c.elect() // it dies before it tells anyone
		return false
	}
	c.core.Commit(changes)
	c.stirred = true
	return true
}

func (c *control) work() {
	for _, b := range c.brokers {
		if (!b.up || b.paused()) && c.oneIn(20) {
			c.store.deregister(b.id)
		}
	}
	if c.oneIn(2) {
		c.observe()
	}
	if c.stirred {
		c.plan()
	}
	for id := range c.channels {
		c.transmit(&c.channels[id])
	}
}

func (c *control) plan() {
	for changes := c.core.Plan(); len(changes) > 0; changes = c.core.Plan() {
		if !c.write(changes) {
			return
		}
	}
	for _, m := range c.core.Outbox() {
		if m.Request.Key() != kmsg.UpdateMetadata.Int16() {
			c.channels[m.To].queue = append(c.channels[m.To].queue, m)
		}
	}
	c.stirred = false
}

func (c *control) transmit(ch *channel) {
	if len(ch.queue) == 0 || ch.pending != nil && c.step <= ch.pending.deadline {
		return
	}
	m, asked := ch.queue[0], &exchange{c.step + patienceSteps}
	ch.pending = asked
	c.send(c.brokers[m.To], func() {
		response := c.brokers[m.To].obey(m.Request)
		c.send(nil, func() {
			if ch.pending == asked {
				ch.queue, ch.pending, c.stirred = ch.queue[1:], nil, true
				c.core.Replied(m, response)
			}
		})
	})
}

func (c *control) alterPartition(request *kmsg.AlterPartitionRequest) replication.Verdict {
	changes, response := c.core.AlterPartition(request)
	switch {
	case !c.write(changes):
		return replication.Verdict{Err: kerr.NotController}
	case response.ErrorCode != 0:
		return replication.Verdict{Err: kerr.ErrorForCode(response.ErrorCode)}
	default:
		return replication.VerdictOf(&response.Topics[0].Partitions[0])
	}
}

// request writes what an operator asked for, unless the core refused it.
func (c *control) request(event string, change controller.Change, refusal error) {
	if refusal == nil && c.write([]controller.Change{change}) {
		c.note("an operator", event)
	}
}

func (c *control) electPreferred() {
	change, err := c.core.ElectPreferred(topic, 0)
	c.request("elects the preferred leader", change, err)
}

// electUnclean is the last resort when every replica that the controller trusted
// is gone. It picks the longest log, so here it still has to lose nothing.
func (c *control) electUnclean() {
	if !c.destructive {
		c.fail("no leader, although no replica lost anything")
	}
	change, err := c.core.ElectUnclean(topic, 0)
	c.request("forces an election", change, err)
}

// move reassigns the partition, in place of any move under way.
func (c *control) move() {
	var replicas []int32
	for _, id := range c.random.Perm(brokerCount)[:3] {
		replicas = append(replicas, int32(id))
	}
	change, err := c.core.Reassign(topic, 0, replicas)
	c.request("moves the partition", change, err)
}
