//go:build torture

package torture

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// harm is the worst that a fault does to its broker's data.
type harm int

const (
	keepsData harm = iota
	dropsUnsynced
	destroysData
)

// fault is a way to hurt the cluster. inject also undoes it, and fails only if
// the rig does.
type fault struct {
	name   string
	harm   harm
	inject func(*injection) error
}

var (
	kill           = &fault{"kill", keepsData, (*injection).kill}
	restart        = &fault{"clean restart", keepsData, (*injection).restart}
	pause          = &fault{"pause", keepsData, (*injection).pause}
	isolation      = &fault{"full partition", keepsData, (*injection).isolate}
	peerCut        = &fault{"partition from other brokers", keepsData, (*injection).cutFromPeers}
	oneWayCut      = &fault{"one-way partition", keepsData, (*injection).cutOneWay}
	lostReplies    = &fault{"replies to clients lost", keepsData, (*injection).loseReplies}
	zooKeeperCut   = &fault{"partition from ZooKeeper", keepsData, (*injection).cutFromZooKeeper}
	expiry         = &fault{"session expiry", keepsData, (*injection).expireSession}
	ensembleFault  = &fault{"ZooKeeper server fault", keepsData, (*injection).hurtEnsemble}
	powerCut       = &fault{"power cut", dropsUnsynced, (*injection).cutPower}
	blackout       = &fault{"power cut of every broker", dropsUnsynced, (*injection).blackOut}
	fullDisk       = &fault{"full disk", keepsData, (*injection).fillDisk}
	ioErrors       = &fault{"I/O errors", dropsUnsynced, (*injection).failDisk}
	flippedBit     = &fault{"flipped bit", destroysData, (*injection).flipBit}
	removedSegment = &fault{"removed segment", destroysData, (*injection).removeSegment}
	wipedDisk      = &fault{"wiped disk", destroysData, (*injection).wipeDisk}
	reassignment   = &fault{"reassignment", keepsData, (*injection).reassign}
	recreation     = &fault{"topic re-creation", keepsData, (*injection).recreateTopic}

	faults = []*fault{
		kill, restart, pause, isolation, peerCut, oneWayCut, lostReplies, zooKeeperCut, expiry, ensembleFault,
		powerCut, blackout, fullDisk, ioErrors, flippedBit, removedSegment, wipedDisk, reassignment, recreation,
	}
)

// injection is a step under way.
type injection struct {
	*trial
	step
	target *machine
	random *rand.Rand
}

// linger lets the fault last.
func (in *injection) linger() error {
	time.Sleep(in.lasts)
	return nil
}

func (in *injection) self() []node { return []node{in.broker} }

func (in *injection) kill() error { return in.target.whileDown(in.target.kill, in.linger) }

func (in *injection) restart() error { return in.target.whileDown(in.target.stop, in.linger) }

// stopSomehow stops the broker cleanly or not.
func (in *injection) stopSomehow() error { return oneOf(in.random, in.target.kill, in.target.stop)() }

func (in *injection) pause() error {
	in.target.power.Lock()
	defer in.target.power.Unlock()
	in.target.Freeze()
	defer in.target.Thaw()
	return in.linger()
}

func (in *injection) isolate() error {
	others := slices.Concat(brokerNodes, zooKeeperNodes, oneOf(in.random, nil, []node{clients}))
	return in.cut(pathsBetween(in.self(), others), in.linger)
}

func (in *injection) cutFromPeers() error {
	return in.cut(pathsBetween(in.self(), oneOf(in.random, brokerNodes, []node{in.broker%3 + 1})), in.linger)
}

func (in *injection) cutOneWay() error {
	others := oneOf(in.random, brokerNodes, zooKeeperNodes, []node{in.broker%3 + 1}, slices.Concat(brokerNodes, zooKeeperNodes))
	return in.cut(oneOf(in.random, pathsFrom(in.self(), others), pathsFrom(others, in.self())), in.linger)
}

func (in *injection) loseReplies() error {
	return in.cut(pathsFrom(in.self(), []node{clients}), in.linger)
}

func (in *injection) cutFromZooKeeper() error {
	return in.cut(pathsBetween(oneOf(in.random, in.self(), brokerNodes), oneOf(in.random, zooKeeperNodes, zooKeeperNodes[:2])), in.linger)
}

func (in *injection) expireSession() error {
	in.lasts += sessionTimeout + time.Second/2
	return in.cut(pathsBetween(in.self(), zooKeeperNodes), in.linger)
}

// hurtEnsemble kills, pauses or cuts off the server that has the broker's number.
func (in *injection) hurtEnsemble() error {
	n := in.broker + broker3
	in.ensembleFaults[in.broker-1].Lock()
	defer in.ensembleFaults[in.broker-1].Unlock()
	switch server := in.ensemble[n]; in.random.IntN(5) {
	case 0:
		in.note("kill %v", n)
		server.Kill()
		return errors.Join(in.linger(), server.Launch())
	case 1, 2:
		in.note("pause %v", n)
		server.Freeze()
		defer server.Thaw()
		return in.linger()
	default:
		in.note("cut %v from the ensemble", n)
		return in.cut(pathsBetween([]node{n}, zooKeeperNodes), in.linger)
	}
}

func (in *injection) cutPower() error { return in.powerOff(in.target) }

func (in *injection) blackOut() error { return in.powerOff(in.machines...) }

// powerOff stops machines at one moment, without a word to their peers, and
// loses what their disks had not been sent.
func (in *injection) powerOff(machines ...*machine) error {
	var dark []node
	for _, m := range machines {
		m.drive.Lock()
		defer m.drive.Unlock()
	}
	for _, m := range machines {
		m.power.Lock()
		defer m.power.Unlock()
		dark = append(dark, m.node)
	}
	for _, m := range machines {
		m.Freeze()
	}
	return in.cut(pathsBetween(dark, slices.Concat(brokerNodes, zooKeeperNodes, []node{clients})), func() (err error) {
		for _, m := range machines {
			m.Kill()
			err = errors.Join(err, m.disk.losePower(), m.disk.remount())
		}
		return errors.Join(err, in.linger())
	})
}

func (in *injection) fillDisk() error {
	in.target.drive.Lock()
	defer in.target.drive.Unlock()
	return in.target.disk.full(oneOf[int64](in.random, 0, reservedBytes/2), in.linger)
}

// failDisk ends as an operator would: with a restart, and a reboot only if the
// filesystem has given up. Otherwise pages that never reached the disk stay cached.
func (in *injection) failDisk() error {
	m := in.target
	m.drive.Lock()
	defer m.drive.Unlock()
	if err := m.disk.failing(in.linger); err != nil {
		return err
	}
	return m.whileDown(in.stopSomehow, func() error {
		if m.disk.writable() && m.disk.readable() {
			return nil
		}
		in.note("the filesystem of %v gave up", m.node)
		return m.disk.remount()
	})
}

// tamper changes the files of a stopped broker.
func (in *injection) tamper(change func() error) error {
	in.target.drive.Lock()
	defer in.target.drive.Unlock()
	return in.target.whileDown(in.stopSomehow, func() error { return errors.Join(change(), in.linger()) })
}

func isSegment(path string) bool { return filepath.Ext(path) == ".log" }

func (in *injection) flipBit() error {
	want := oneOf(in.random, isSegment, isSegment,
		func(path string) bool {
			return strings.HasSuffix(path, "index") || strings.HasSuffix(path, ".snapshot")
		},
		func(path string) bool { return strings.Contains(path, "/ringlog-") })
	return in.tamper(func() error {
		path := in.target.disk.pick(in.random, want)
		at, err := flipBit(in.random, path)
		if errors.Is(err, fs.ErrNotExist) {
			in.note("no bit to flip")
			return nil
		}
		in.note("flipped a bit in byte %d of %s", at, path)
		return err
	})
}

func (in *injection) removeSegment() error {
	return in.tamper(func() error {
		path := in.target.disk.pick(in.random, isSegment)
		if path == "" {
			in.note("no segment to remove")
			return nil
		}
		in.note("removed %s", path)
		return os.Remove(path)
	})
}

func (in *injection) wipeDisk() error { return in.tamper(in.target.disk.wipe) }

// reassign takes a topic's partitions off the broker, and later puts them back
// with it first in line. Other faults may defeat either request.
func (in *injection) reassign() error {
	topic := oneOf(in.random, in.topics()...)
	move := func(replicas ...node) {
		var request kadm.AlterPartitionAssignmentsReq
		var ids []int32
		for _, n := range replicas {
			ids = append(ids, int32(n))
		}
		for partition := range int32(partitions) {
			request.Assign(topic, partition, ids)
		}
		ctx, cancel := context.WithTimeout(in.ctx, 2*requestTimeout)
		defer cancel()
		answers, err := in.admin.AlterPartitionAssignments(ctx, request)
		in.note("moved %s to %v: %v", topic, ids, errors.Join(err, answers.Error()))
	}
	second := in.broker%3 + 1
	third := second%3 + 1
	move(second, third)
	err := in.linger()
	move(in.broker, second, third)
	return err
}

func (in *injection) recreateTopic() error {
	select {
	case in.recreate <- struct{}{}:
	default: // one is waiting already
	}
	return nil
}
