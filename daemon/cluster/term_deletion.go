package cluster

import (
	"errors"
	"path"
	"slices"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

func (t *term) startDeletions(names []string) error {
	for _, name := range names {
		if _, partitions := t.core.Topic(name); partitions != nil && t.static.Cluster.DeleteTopics {
			t.core.DeleteTopic(name)
			continue
		}
		t.logger.Warn("ignoring a request to delete a topic: it is unknown, or delete.topic.enable is false", "topic", name)
		if err := t.consume(znode.Deletion(name), store.AnyVersion); err != nil {
			return err
		}
	}
	return nil
}

// removeDeleted removes the nodes of the topics that no broker holds any more. The
// request goes last, so that an interrupted removal is taken up again.
func (t *term) removeDeleted() error {
	names := t.core.Deleted()
	if len(names) == 0 {
		return nil
	}
	s := fenced{t.store, t}
	// Deleting the nodes that we know of spares DeleteAll two reads of each. It
	// picks up any that are not as expected, and reports any real failure.
	var expected [][]store.Op
	for _, name := range names {
		_, partitions := t.core.Topic(name)
		for _, p := range partitions {
			if state := znode.PartitionState(name, p.Index); p.Version != controller.Unwritten {
				expected = append(expected, []store.Op{store.Delete(state, store.AnyVersion), store.Delete(path.Dir(state), store.AnyVersion)})
			}
		}
	}
	store.MultiEach(s, expected)
	if err := store.DeleteAll(s, mapSlice(names, znode.Partitions)...); err != nil {
		return err
	}
	groups := make([][]store.Op, len(names))
	err := store.Each(len(names), func(i int) error {
		return store.Walk(s, []string{znode.Topic(names[i]), znode.TopicConfig(names[i]), znode.Deletion(names[i])}, func(path string, _ *store.Node) {
			groups[i] = slices.Insert(groups[i], 0, store.Delete(path, store.AnyVersion))
		})
	})
	if err != nil {
		return err
	}
	if err := errors.Join(store.MultiEach(s, groups)...); err != nil {
		return err
	}
	for _, name := range names {
		t.core.Forget(name)
		delete(t.layouts, name)
	}
	return nil
}

// fenced is the store with every write going through a term.
type fenced struct {
	store.Store
	term *term
}

func (f fenced) Multi(ops ...store.Op) error { return f.term.write(ops...) }
