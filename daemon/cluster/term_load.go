package cluster

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// load tells the core what the store now has at the changed paths.
func (t *term) load(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	changed := func(p string) bool { return slices.Contains(paths, p) }
	var topics, deletions []string
	var err error
	if slices.ContainsFunc(paths, func(p string) bool { return strings.HasPrefix(p, znode.BrokerIDs) }) {
		if err := t.loadBrokers(); err != nil {
			return err
		}
	}
	// Requests for deletion are read first, so that their topics are known by the end.
	if changed(znode.Deletions) {
		if deletions, err = t.store.Children(znode.Deletions, t.watcher); err != nil {
			return err
		}
	}
	if changed(znode.Topics) || len(deletions) > 0 {
		if topics, err = t.store.Children(znode.Topics, t.watcher); err != nil {
			return err
		}
		topics = slices.DeleteFunc(topics, func(name string) bool { _, known := t.layouts[name]; return known })
	}
	for _, p := range paths {
		if _, known := t.layouts[path.Base(p)]; known && path.Dir(p) == znode.Topics {
			topics = append(topics, path.Base(p))
		}
	}
	slices.Sort(topics)
	if err := t.loadTopics(slices.Compact(topics)); err != nil {
		return err
	}
	if err := t.startDeletions(deletions); err != nil {
		return err
	}
	if changed(znode.Config) {
		for name := range t.layouts {
			t.core.Reconsider(name)
		}
	}
	for _, p := range []struct {
		path string
		load func() error
	}{{znode.LogDirEvents, t.loadDirEvents}, {znode.Reassignment, t.loadLegacyMoves}, {znode.PreferredElection, t.loadLegacyElections}} {
		if changed(p.path) {
			if err := p.load(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *term) loadBrokers() error {
	r, err := t.readRoster(t.watcher)
	if err != nil {
		return err
	}
	r.brokers = slices.DeleteFunc(r.brokers, func(b registration) bool { return t.isDead(&b) })
	t.rosterVersion = r.version
	t.core.SetBrokers(mapSlice(r.brokers, func(b registration) controller.Broker {
		return controller.Broker{Broker: b.Broker, Epoch: b.epoch, Kafka: len(b.Directories) == 0}
	}))
	t.relink(r)
	return nil
}

// storedTopic is a topic being read, with the partitions that the core lacks.
type storedTopic struct {
	topicRef
	version    int32
	partitions []controller.Partition
	fault      error
}

// loadTopics reads new topics, and new partitions of known ones. A topic that
// cannot be understood is left out, lest one bad node stop the whole cluster.
func (t *term) loadTopics(names []string) error {
	nodes, err := store.GetAll(t.store, mapSlice(names, znode.Topic), t.watcher)
	if err != nil {
		return err
	}
	var topics []*storedTopic
	var statePaths []string
	for i, name := range names {
		topic, err := t.parseTopic(name, nodes[i])
		if err != nil {
			return err
		}
		if topic != nil {
			topics = append(topics, topic)
			for _, p := range topic.partitions {
				statePaths = append(statePaths, znode.PartitionState(name, p.Index))
			}
		}
	}
	states, err := t.readStates(topics, statePaths)
	if err != nil {
		return err
	}
	if err := t.settings.learn(mapSlice(topics, func(s *storedTopic) topicRef { return s.topicRef })); err != nil {
		return err
	}
	for _, topic := range topics {
		for i := range topic.partitions {
			if p, node := &topic.partitions[i], states[i]; node != nil {
				p.State, err = znode.DecodeState(node.Data)
				p.Version, p.Written, topic.fault = node.Version, node.Modified, cmp.Or(topic.fault, err)
			}
		}
		states = states[len(topic.partitions):]
		t.layouts[topic.name] = topic.version
		if topic.fault != nil {
			t.logger.Error("ignoring a topic", "topic", topic.name, "error", topic.fault)
			continue
		}
		t.core.SetTopic(topic.name, topic.id, topic.partitions)
	}
	return nil
}

// readStates spares a new topic the reads that could only find nothing.
func (t *term) readStates(topics []*storedTopic, paths []string) ([]*store.Node, error) {
	parents, err := store.GetAll(t.store, mapSlice(topics, func(s *storedTopic) string { return znode.Partitions(s.name) }), nil)
	if err != nil {
		return nil, err
	}
	var begun []bool
	for i, topic := range topics {
		begun = append(begun, slices.Repeat([]bool{parents[i] != nil}, len(topic.partitions))...)
	}
	states := make([]*store.Node, len(paths))
	return states, store.Each(len(paths), func(i int) (err error) {
		if begun[i] {
			states[i], err = store.Find(t.store, paths[i], nil)
		}
		return err
	})
}

// parseTopic returns nil if there is nothing to load.
func (t *term) parseTopic(name string, node *store.Node) (*storedTopic, error) {
	id, known := t.core.Topic(name)
	if node == nil {
		if known != nil {
			return nil, fmt.Errorf("the node of topic %s was removed by hand", name)
		}
		delete(t.layouts, name)
		return nil, nil
	}
	layout, err := znode.DecodeLayout(node.Data)
	if err = cmp.Or(metadata.CheckTopicName(name), err); err == nil && len(layout.Partitions) > metadata.MaxTopicPartitions {
		err = fmt.Errorf("it has more than %d partitions", metadata.MaxTopicPartitions)
	}
	if err != nil {
		t.logger.Error("ignoring a topic's node", "topic", name, "error", err)
		t.layouts[name] = node.Version
		return nil, nil
	}
	topic := &storedTopic{topicRef: topicRef{name, layout.ID}, version: node.Version}
	switch {
	case layout.ID == [16]byte{}: // as tools older than topic ids write it
		if layout.ID = id; known == nil {
			layout.ID = znode.NewID()
		}
		if err := t.write(store.Set(znode.Topic(name), layout.Encode(), node.Version)); err != nil {
			return nil, err
		}
		topic.id, topic.version = layout.ID, node.Version+1
	case known != nil && layout.ID != id:
		return nil, fmt.Errorf("the node of topic %s was replaced by hand", name)
	}
	for i := len(known); i < len(layout.Partitions); i++ {
		topic.partitions = append(topic.partitions, controller.Partition{
			Topic: name, Index: int32(i), Assignment: layout.Partitions[i], Version: controller.Unwritten,
		})
	}
	return topic, nil
}
