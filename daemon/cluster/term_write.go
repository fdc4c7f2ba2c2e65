package cluster

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/cluster/controller"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

const (
	// maxChangesPerWrite keeps a transaction well within the store's limit, even
	// with the longest topic names. More changes take more transactions.
	maxChangesPerWrite = 500
	// maxLayoutsPerWrite does the same for the topics whose nodes it rewrites, by
	// the number of their partitions.
	maxLayoutsPerWrite = 2000
)

// write applies ops only if no other controller has been elected since this one.
func (t *term) write(ops ...store.Op) error {
	return t.store.Multi(append([]store.Op{store.Check(znode.ControllerEpoch, t.epochVersion)}, ops...)...)
}

// settle makes every change that is due.
func (t *term) settle() error {
	for changes := t.core.Plan(); len(changes) > 0; changes = t.core.Plan() {
		if _, err := t.apply(changes); err != nil {
			return err
		}
	}
	return nil
}

// commit makes the changes that plan asks for, asking again if they were out of date.
func (t *term) commit(plan func() []controller.Change) error {
	for {
		if err := t.settle(); err != nil {
			return err
		}
		if applied, err := t.apply(plan()); applied || err != nil {
			return err
		}
	}
}

// PartitionRef names a partition.
type PartitionRef struct {
	Topic     string
	Partition int32
}

// planEach commits a change to each of the partitions, and returns why not for those refused.
func (t *term) planEach(partitions []PartitionRef, plan func(i int) (controller.Change, error)) (refusals []error, err error) {
	refusals = make([]error, len(partitions))
	err = t.commit(func() (changes []controller.Change) {
		seen := make(map[PartitionRef]bool, len(partitions))
		for i, ref := range partitions {
			var change controller.Change
			if seen[ref] {
				refusals[i] = fmt.Errorf("the partition is named twice: %w", kerr.InvalidRequest)
			} else if change, refusals[i] = plan(i); refusals[i] == nil {
				changes = append(changes, change)
			}
			seen[ref] = true
		}
		return changes
	})
	return refusals, err
}

// apply writes and commits changes. If it finds that a broker has registered, or a
// topic has been edited, since they were planned, it loads that and reports false.
func (t *term) apply(changes []controller.Change) (applied bool, err error) {
	parents, err := t.existingParents(changes)
	if err != nil {
		return false, err
	}
	for limit := maxChangesPerWrite; len(changes) > 0; {
		created := maps.Clone(parents)
		ops, n, layouts := t.transaction(changes[:min(len(changes), limit)], created)
		err := t.write(ops...)
		if errors.Is(err, store.ErrTooLarge) && n > 1 { // moves can swell a topic's node to nearly all of a write
			limit = n / 2
			continue
		}
		if failed, ok := errors.AsType[*store.OpError](err); ok && errors.Is(err, store.ErrVersion) &&
			(failed.Path == znode.BrokerIDs || path.Dir(failed.Path) == znode.Topics) {
			return false, t.load([]string{failed.Path})
		}
		if err != nil {
			return false, err
		}
		for name := range layouts {
			t.layouts[name]++
		}
		t.logChanges(changes[:n])
		t.noteGrowth(changes[:n])
		t.core.Commit(changes[:n])
		changes, parents = changes[n:], created
	}
	return true, nil
}

// existingParents finds which of the nodes above new states are there already.
func (t *term) existingParents(changes []controller.Change) (map[string]bool, error) {
	var dirs []string
	for _, change := range changes {
		if change.Version == controller.Unwritten {
			dirs = append(dirs, change.Topic)
		}
	}
	dirs = mapSlice(slices.Compact(dirs), znode.Partitions)
	children, found := make([][]string, len(dirs)), make([]bool, len(dirs))
	err := store.Each(len(dirs), func(i int) (err error) {
		children[i], err = t.store.Children(dirs[i], nil)
		if found[i] = err == nil; errors.Is(err, store.ErrNoNode) {
			return nil
		}
		return err
	})
	exists := map[string]bool{}
	for i, dir := range dirs {
		exists[dir] = found[i]
		for _, name := range children[i] {
			exists[dir+"/"+name] = true
		}
	}
	return exists, err
}

// transaction returns the operations for the first n changes, and the topics
// whose nodes they rewrite. It adds to parents those that they create.
func (t *term) transaction(changes []controller.Change, parents map[string]bool) (ops []store.Op, n int, layouts map[string]znode.Layout) {
	ops, layouts = []store.Op{store.Check(znode.BrokerIDs, t.rosterVersion)}, map[string]znode.Layout{}
	rewritten := 0
	for _, change := range changes {
		if change.Reassigned {
			if _, begun := layouts[change.Topic]; !begun {
				id, partitions := t.core.Topic(change.Topic)
				if rewritten += len(partitions); rewritten > maxLayoutsPerWrite && n > 0 {
					break
				}
				layouts[change.Topic] = znode.Layout{ID: id, Partitions: mapSlice(partitions, func(p controller.Partition) znode.Assignment { return p.Assignment })}
			}
			layouts[change.Topic].Partitions[change.Index] = change.Assignment
		}
		n++
		state := znode.PartitionState(change.Topic, change.Index)
		if change.Version != controller.Unwritten {
			ops = append(ops, store.Set(state, change.Encode(), change.Version))
			continue
		}
		for _, parent := range []string{znode.Partitions(change.Topic), path.Dir(state)} {
			if !parents[parent] {
				ops, parents[parent] = append(ops, store.Create(parent, nil)), true
			}
		}
		ops = append(ops, store.Create(state, change.Encode()))
	}
	for name, layout := range layouts {
		ops = append(ops, store.Set(znode.Topic(name), layout.Encode(), t.layouts[name]))
	}
	return ops, n, layouts
}

// logChanges reports the changes that an operator has to know of, and sums up the rest.
func (t *term) logChanges(changes []controller.Change) {
	var leaderless []string
	for _, change := range changes {
		name := change.Topic + "-" + strconv.Itoa(int(change.Index))
		old, _ := t.core.Partition(change.Topic, change.Index)
		switch {
		case change.UncleanEpoch > old.UncleanEpoch:
			t.logger.Warn("unclean election: committed records may be lost", "partition", name, "leader", change.Leader, "isr", old.ISR)
		case change.Leader < 0 && old.Leader >= 0:
			leaderless = append(leaderless, name)
		}
		t.logger.Debug("partition changed", "partition", name, "leader", change.Leader, "epoch", change.LeaderEpoch,
			"isr", change.ISR, "eligible", change.Eligible, "lapsed", change.Lapsed, "replicas", change.Replicas)
	}
	if len(leaderless) > 0 {
		t.logger.Warn("partitions have no leader until a replica with all their records returns", "count", len(leaderless), "first", leaderless[0])
	}
}
