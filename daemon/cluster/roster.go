package cluster

import (
	"slices"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// roster is the registered brokers.
type roster struct {
	// version is that of their parent node, which each Ringlog broker raises as it
	// registers. A write that checks it was planned knowing of every restart.
	version int32
	brokers []registration
}

type registration struct {
	znode.Registration
	epoch   int64
	session int64
}

func (r roster) find(id int32) *registration {
	if i := slices.IndexFunc(r.brokers, func(b registration) bool { return b.ID == id }); i >= 0 {
		return &r.brokers[i]
	}
	return nil
}

func (c *Cluster) readRoster(w *store.Watcher) (roster, error) {
	parent, err := c.store.Get(znode.BrokerIDs, w)
	if err != nil {
		return roster{}, err
	}
	names, err := c.store.Children(znode.BrokerIDs, w)
	if err != nil {
		return roster{}, err
	}
	ids := znode.Numbers(names)
	nodes, err := store.GetAll(c.store, mapSlice(ids, znode.Broker), w)
	if err != nil {
		return roster{}, err
	}
	r := roster{version: parent.Version}
	for i, node := range nodes {
		if node == nil {
			continue
		}
		if decoded, err := znode.DecodeRegistration(ids[i], node.Data); err != nil {
			c.logger.Warn("ignoring a broker", "broker", ids[i], "error", err)
		} else {
			r.brokers = append(r.brokers, registration{decoded, node.Created, node.Owner})
		}
	}
	return r, nil
}

func mapSlice[A, B any](items []A, convert func(A) B) []B {
	converted := make([]B, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
