package replica

import (
	"iter"
	"maps"
	"slices"

	"ringlog/protocol"
	"ringlog/segment"
)

// table finds partitions. It is immutable once published, so that a lookup takes no lock.
type table struct {
	byName map[string][]*Partition // by index, with nil for those held elsewhere
	byID   map[[16]byte][]*Partition
}

func newTable() *table {
	return &table{byName: map[string][]*Partition{}, byID: map[[16]byte][]*Partition{}}
}

func (t *table) find(topic protocol.Topic, index int32) *Partition {
	var partitions []*Partition
	if topic.Name != "" {
		partitions = t.byName[topic.Name]
	} else {
		partitions = t.byID[topic.ID]
	}
	if index < 0 || int(index) >= len(partitions) {
		return nil
	}
	return partitions[index]
}

func (t *table) named(name segment.Name) *Partition {
	return t.find(protocol.Topic{Name: name.Topic}, name.Partition)
}

func (t *table) all() iter.Seq[*Partition] {
	return func(yield func(*Partition) bool) {
		for _, partitions := range t.byName {
			for _, p := range partitions {
				if p != nil && !yield(p) {
					return
				}
			}
		}
	}
}

// with returns a table that also has added, and lacks removed.
func (t *table) with(added, removed []*Partition) *table {
	if len(added)+len(removed) == 0 {
		return t
	}
	return &table{
		byName: amended(t.byName, added, removed, func(p *Partition) string { return p.topic.Name }),
		byID:   amended(t.byID, added, removed, func(p *Partition) [16]byte { return p.topic.ID }),
	}
}

// amended returns a changed copy of an index, leaving out partitions whose key is zero.
func amended[K comparable](old map[K][]*Partition, added, removed []*Partition, keyOf func(*Partition) K) map[K][]*Partition {
	var zero K
	changed := map[K][]*Partition{}
	set := func(p, to *Partition) {
		key := keyOf(p)
		partitions, copied := changed[key]
		if !copied {
			partitions = slices.Clone(old[key])
		}
		if missing := int(p.index) + 1 - len(partitions); missing > 0 {
			partitions = append(partitions, make([]*Partition, missing)...)
		}
		partitions[p.index], changed[key] = to, partitions
	}
	for _, p := range removed {
		set(p, nil)
	}
	for _, p := range added {
		set(p, p)
	}
	next := maps.Clone(old)
	for key, partitions := range changed {
		if key != zero && slices.ContainsFunc(partitions, func(p *Partition) bool { return p != nil }) {
			next[key] = partitions
		} else {
			delete(next, key)
		}
	}
	return next
}
