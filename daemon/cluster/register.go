package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/peer"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

const (
	// probeTimeout is how long the holder of this broker's id gets to show that it is live.
	probeTimeout = time.Second
	// kafkaSessionTimeout is how long a killed Kafka broker's registration lasts
	// by default, with a margin.
	kafkaSessionTimeout = 22 * time.Second
)

// errTaken means that another session holds this broker's id.
var errTaken = errors.New("each broker needs its own broker.id")

func (c *Cluster) address(b *metadata.Broker) string {
	endpoint, _ := b.Endpoint(c.self.InterBrokerListener)
	return endpoint.Address()
}

func (c *Cluster) registration() znode.Registration {
	return znode.Registration{
		ID: c.self.ID, Rack: c.self.Rack, Endpoints: c.self.Endpoints, Directories: c.self.Directories,
	}
}

func (c *Cluster) takenBy(holder *registration) error {
	return fmt.Errorf("broker id %d is already registered by the broker at %s: %w", c.self.ID, c.address(&holder.Broker), errTaken)
}

// registerFirst registers a process that has just started. A registration made
// from one of its own log directories, which it has locked, is its predecessor's,
// and is replaced at once. Any other has to expire.
func (c *Cluster) registerFirst(ctx context.Context) error {
	self := c.registration()
	patience := time.Now().Add(max(2*c.static.ZooKeeper.SessionTimeout, kafkaSessionTimeout))
	for waited := false; ; {
		r, err := c.readRoster(nil)
		if err != nil {
			return err
		}
		if err := c.checkReachable(r); err != nil {
			return err
		}
		holder := r.find(self.ID)
		if holder != nil && c.address(&holder.Broker) != c.address(&self.Broker) {
			probe, cancel := context.WithTimeout(ctx, probeTimeout)
			live := peer.Answers(probe, c.self.Dialer, c.address(&holder.Broker))
			cancel()
			if live {
				return c.takenBy(holder)
			}
		}
		if holder == nil || slices.ContainsFunc(holder.Directories, func(id string) bool { return slices.Contains(self.Directories, id) }) {
			ops, err := c.checkDisks()
			if err != nil {
				return err
			}
			if err := c.register(r, ops...); !store.Raced(err) || time.Now().After(patience) {
				return err
			}
			continue
		}
		if time.Now().After(patience) {
			return c.takenBy(holder)
		}
		if !waited {
			waited = true
			c.logger.Info("waiting for an earlier registration of this broker id to expire", "address", c.address(&holder.Broker))
		}
		if !peer.Sleep(ctx, retryDelay) {
			return ctx.Err()
		}
	}
}

// register creates this broker's node, in place of the one in r, if any.
func (c *Cluster) register(r roster, ops ...store.Op) error {
	path, version := znode.Broker(c.self.ID), int32(store.AnyVersion)
	if r.find(c.self.ID) != nil {
		// The version shows that the node is still the one that was examined.
		ops, version = append(ops, store.Delete(path, store.AnyVersion)), r.version
	}
	ops = append(ops, store.CreateEphemeral(path, c.registration().Encode(time.Now())), store.Set(znode.BrokerIDs, nil, version))
	if err := c.store.Multi(ops...); err != nil {
		return err
	}
	node, err := c.store.Get(path, nil)
	if err == nil {
		c.brokerEpoch.Store(node.Created)
	}
	return err
}

// checkReachable refuses an address that the other brokers would take for their own.
func (c *Cluster) checkReachable(r roster) error {
	self := c.registration().Broker
	loopback := func(b *metadata.Broker) bool {
		endpoint, _ := b.Endpoint(c.self.InterBrokerListener)
		return strings.EqualFold(endpoint.Host, "localhost") || net.ParseIP(endpoint.Host).IsLoopback()
	}
	for _, other := range r.brokers {
		if other.ID == self.ID {
			continue
		}
		if _, ok := other.Endpoint(c.self.InterBrokerListener); !ok {
			return fmt.Errorf("broker %d has no listener named %s; inter.broker.listener.name must name one that every broker has",
				other.ID, c.self.InterBrokerListener)
		}
		if loopback(&self) && !loopback(&other.Broker) {
			return fmt.Errorf("broker %d, at %s, could not reach this one at %s; set listeners to an address of this machine's own",
				other.ID, c.address(&other.Broker), c.address(&self))
		}
	}
	return nil
}

func (c *Cluster) disks() []byte {
	return znode.Disks{Directories: c.self.Directories, Rack: c.self.Rack}.Encode()
}

// checkDisks compares the log directories with those on record, and returns the
// write that brings the record up to date. If one is missing the record stays
// as it is, so that a crash cannot make the broker forget its loss.
func (c *Cluster) checkDisks() ([]store.Op, error) {
	path := znode.KnownBroker(c.self.ID)
	node, err := store.Find(c.store, path, nil)
	if err != nil {
		return nil, err
	}
	if node != nil {
		recorded, err := znode.DecodeDisks(node.Data)
		if err != nil || slices.ContainsFunc(recorded.Directories, func(id string) bool { return !slices.Contains(c.self.Directories, id) }) {
			c.logger.Warn("a log directory that this broker had is missing or has been emptied; its replicas must be copied again")
			c.diskReplaced.Store(true)
			return nil, nil //nolint:nilerr // an unreadable record proves nothing about the disks
		}
		if recorded.Restored {
			c.logger.Warn("the metadata is from a backup; a log that it lists and this broker lacks counts as lost")
			c.diskReplaced.Store(true)
			return nil, nil
		}
	}
	return []store.Op{store.Replace(path, node, c.disks())}, nil
}

// DiskReplaced reports whether, when it joined, this broker lacked a log
// directory that it had before, or found restored metadata. A log that it cannot
// find may then have held records.
func (c *Cluster) DiskReplaced() bool { return c.diskReplaced.Load() }

// RecordDisks blocks to record the present log directories as this broker's own.
// Call it once the logs that were lost are marked as such on disk.
func (c *Cluster) RecordDisks() error {
	return store.Put(c.store, znode.KnownBroker(c.self.ID), c.disks())
}
