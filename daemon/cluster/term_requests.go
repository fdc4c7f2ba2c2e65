package cluster

import (
	"errors"
	"slices"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

func (t *term) loadDirEvents() error {
	names, err := t.store.Children(znode.LogDirEvents, t.watcher)
	if err != nil {
		return err
	}
	for _, name := range names {
		event := znode.LogDirEvents + "/" + name
		node, err := store.Find(t.store, event, nil)
		if err != nil {
			return err
		}
		if node == nil {
			continue
		}
		if broker, err := znode.DecodeLogDirEvent(node.Data); err == nil {
			t.core.Recheck(broker)
		}
		if err := t.consume(event, node.Version); err != nil {
			return err
		}
	}
	return nil
}

// obeyRequests applies the entries of a node that an administrator's tool wrote.
func (t *term) obeyRequests(path string, plan func(znode.Request) (controller.Change, error)) (requests []znode.Request, found bool, err error) {
	node, err := store.Find(t.store, path, t.watcher)
	if node == nil {
		return nil, false, err
	}
	if requests, err = znode.DecodeRequests(node.Data); err != nil {
		t.logger.Warn("ignoring a request", "node", path, "error", err)
	}
	refusals, err := t.planEach(mapSlice(requests, func(r znode.Request) PartitionRef { return PartitionRef{r.Topic, r.Partition} }),
		func(i int) (controller.Change, error) { return plan(requests[i]) })
	if errors.Is(err, store.ErrTooLarge) { // the next term would fare no better
		t.logger.Warn("skipping the rest of a request", "node", path, "error", err)
		err = nil
	}
	for i, refused := range refusals {
		if refused != nil {
			t.logger.Info("skipping part of a request", "node", path, "topic", requests[i].Topic, "partition", requests[i].Partition, "reason", refused)
		}
	}
	return requests, true, err
}

func (t *term) loadLegacyElections() error {
	_, found, err := t.obeyRequests(znode.PreferredElection, func(r znode.Request) (controller.Change, error) {
		return t.core.ElectPreferred(r.Topic, r.Partition)
	})
	if err != nil || !found {
		return err
	}
	return t.consume(znode.PreferredElection, store.AnyVersion)
}

func (t *term) loadLegacyMoves() (err error) {
	t.legacyMoves, t.legacyMovesAsked, err = t.obeyRequests(znode.Reassignment, func(r znode.Request) (controller.Change, error) {
		return t.core.Reassign(r.Topic, r.Partition, append([]int32{}, r.Replicas...))
	})
	return err
}

// finishLegacyMoves removes the Reassignment node, which is how tools learn that it is done.
func (t *term) finishLegacyMoves() error {
	if !t.legacyMovesAsked || slices.ContainsFunc(t.legacyMoves, func(r znode.Request) bool {
		p, err := t.core.Partition(r.Topic, r.Partition)
		return err == nil && p.Moving()
	}) {
		return nil
	}
	t.legacyMovesAsked = false
	return t.consume(znode.Reassignment, store.AnyVersion)
}

// consume deletes a request, unless it is gone or has been replaced.
func (t *term) consume(path string, version int32) error {
	if err := t.write(store.Delete(path, version)); !store.Blames(err, path) {
		return err
	}
	return nil
}
