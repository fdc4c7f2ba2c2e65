package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

func readLayout(s store.Store, topic string) (layout znode.Layout, version int32, err error) {
	if metadata.CheckTopicName(topic) != nil {
		return layout, 0, errNoTopic(topic)
	}
	node, err := s.Get(znode.Topic(topic), nil)
	if errors.Is(err, store.ErrNoNode) {
		return layout, 0, errNoTopic(topic)
	}
	if err == nil {
		layout, err = znode.DecodeLayout(node.Data)
	}
	return layout, node.Version, err
}

// Growth asks for a topic to have more partitions.
type Growth struct {
	Topic string
	Total int32
	// Assignment places the new ones, unless it is nil.
	Assignment [][]int32
}

// AddPartitions grows topics, on any broker, waits until the new partitions are
// usable, and returns an outcome for each topic.
func (c *Cluster) AddPartitions(ctx context.Context, growths []Growth, dryRun bool) []error {
	placer, err := c.newPlacer(ctx)
	if err != nil {
		return slices.Repeat([]error{ForClient(err)}, len(growths))
	}
	errs := mapSlice(growths, func(g Growth) error {
		err := c.grow(g, placer, dryRun)
		for errors.Is(err, store.ErrVersion) && ctx.Err() == nil {
			err = c.grow(g, placer, dryRun)
		}
		return ForClient(err)
	})
	if dryRun || !slices.Contains(errs, nil) {
		return errs
	}
	c.quiesceAll(ctx)
	for i, g := range growths {
		if errs[i] == nil {
			_, errs[i] = c.awaitTopic(ctx, g.Topic, [16]byte{}, int(g.Total))
		}
	}
	return errs
}

func (c *Cluster) grow(g Growth, placer *placer, dryRun bool) error {
	layout, version, err := readLayout(c.store, g.Topic)
	if err != nil {
		return err
	}
	deletion, err := store.Find(c.store, znode.Deletion(g.Topic), nil)
	switch has := len(layout.Partitions); {
	case err != nil:
		return err
	case deletion != nil:
		return fmt.Errorf("topic %q is being deleted: %w", g.Topic, kerr.InvalidTopicException)
	case metadata.Internal(g.Topic):
		return fmt.Errorf("%s cannot grow: its partition count decides where each record is looked for: %w", g.Topic, kerr.InvalidTopicException)
	case slices.ContainsFunc(layout.Partitions, znode.Assignment.Moving):
		return fmt.Errorf("topic %q is being reassigned: %w", g.Topic, kerr.ReassignmentInProgress)
	case int(g.Total) <= has:
		return fmt.Errorf("topic %q already has %d partitions, and can only grow: %w", g.Topic, has, kerr.InvalidPartitions)
	}
	node, err := placer.extend(layout, int(g.Total)-len(layout.Partitions), len(layout.Partitions[0].Replicas), g.Assignment)
	if err != nil || dryRun {
		return err
	}
	return c.store.Multi(store.Set(znode.Topic(g.Topic), node, version))
}

// DeleteTopics deletes topics, on any broker, waits until clients no longer see
// them, and returns an outcome for each.
func (c *Cluster) DeleteTopics(ctx context.Context, topics []*metadata.Topic) []error {
	err := c.prepare(ctx)
	if !c.static.Cluster.DeleteTopics {
		err = fmt.Errorf("delete.topic.enable is false: %w", kerr.TopicDeletionDisabled)
	}
	groups := make([][]store.Op, len(topics))
	if err == nil {
		// A view may be old: only the topic with this very id is to go.
		err = store.Each(len(topics), func(i int) error {
			t := topics[i]
			layout, _, err := readLayout(c.store, t.Name)
			if err == nil && layout.ID == t.ID {
				groups[i] = []store.Op{store.Check(znode.Topic(t.Name), store.AnyVersion), store.Create(znode.Deletion(t.Name), nil)}
			}
			if errors.Is(err, kerr.UnknownTopicOrPartition) {
				return nil
			}
			return err
		})
	}
	if err != nil {
		return slices.Repeat([]error{ForClient(err)}, len(topics))
	}
	errs := store.MultiEach(c.store, groups)
	if len(topics) > 0 {
		c.quiesceAll(ctx)
	}
	for i, t := range topics {
		switch {
		case groups[i] == nil || errors.Is(errs[i], store.ErrNoNode):
			errs[i] = errNoTopic(t.Name)
		case errs[i] == nil || errors.Is(errs[i], store.ErrExists):
			c.logger.Info("deleting a topic", "topic", t.Name)
			_, errs[i] = c.view.await(ctx, func(v *metadata.View) bool { return v.TopicByID(t.ID) == nil })
		default:
			errs[i] = ForClient(errs[i])
		}
	}
	return errs
}

// PartitionMayExist blocks to ask the store, which the view may be behind. It
// is false only if the store says so.
func (c *Cluster) PartitionMayExist(topic string, partition int32) bool {
	if metadata.CheckTopicName(topic) != nil || partition < 0 {
		return false
	}
	nodes, err := store.GetAll(c.store, []string{znode.Topic(topic), znode.Deletion(topic)}, nil)
	if err != nil || nodes[0] == nil || nodes[1] != nil {
		return err != nil
	}
	layout, err := znode.DecodeLayout(nodes[0].Data)
	return err != nil || int(partition) < len(layout.Partitions)
}
