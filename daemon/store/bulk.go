package store

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	// maxReadsInFlight is how deeply Each pipelines; further calls wait.
	maxReadsInFlight = 64
	// maxBatchBytes is where MultiEach starts another transaction.
	maxBatchBytes = MaxWriteBytes / 2
)

// Each calls do(0) to do(n-1), many at a time so that their round trips
// overlap, and stops at the first error.
func Each(n int, do func(i int) error) error {
	var group errgroup.Group
	var next atomic.Int64
	for range min(n, maxReadsInFlight) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					next.Store(int64(n))
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// GetAll reads many nodes, with nil for those that do not exist.
func GetAll(s Store, paths []string, w *Watcher) ([]*Node, error) {
	nodes := make([]*Node, len(paths))
	return nodes, Each(len(paths), func(i int) (err error) {
		nodes[i], err = Find(s, paths[i], w)
		return err
	})
}

// Find is Get, with nil for a node that does not exist.
func Find(s Store, path string, w *Watcher) (*Node, error) {
	node, err := s.Get(path, w)
	if errors.Is(err, ErrNoNode) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &node, nil
}

// Replace is the operation that writes data over old, or creates the node if old is nil.
func Replace(path string, old *Node, data []byte) Op {
	if old == nil {
		return Create(path, data)
	}
	return Set(path, data, old.Version)
}

// Ensure creates, in one transaction, those of the nodes and their ancestors
// that are missing. Ancestors get no data.
func Ensure(s Store, nodes map[string][]byte) error {
	var paths []string
	for p := range nodes {
		if !ValidPath(p) {
			return &OpError{p, ErrPath}
		}
		for ; p != "/"; p = path.Dir(p) {
			paths = append(paths, p)
		}
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	for {
		found, err := GetAll(s, paths, nil)
		if err != nil {
			return err
		}
		var ops []Op
		for i, p := range paths {
			if found[i] == nil {
				ops = append(ops, Create(p, nodes[p]))
			}
		}
		if err := s.Multi(ops...); !errors.Is(err, ErrExists) {
			return err
		}
	}
}

// Put writes a node whatever its version, creating it and its ancestors if need be.
// It writes once, since a watcher may act on the node and delete it straight away.
func Put(s Store, node string, data []byte) error {
	for {
		if err := s.Multi(Set(node, data, AnyVersion)); !errors.Is(err, ErrNoNode) {
			return err
		}
		if err := Ensure(s, map[string][]byte{path.Dir(node): nil}); err != nil {
			return err
		}
		if err := s.Multi(Create(node, data)); !errors.Is(err, ErrExists) {
			return err
		}
	}
}

// MultiEach applies each group of operations as Multi would, in order, and
// returns an error for each. Groups share transactions while all goes well.
func MultiEach(s Store, groups [][]Op) []error {
	errs := make([]error, len(groups))
	for start, end := 0, 0; start < len(groups); start = end {
		for size := 0; end < len(groups) && (end == start || size+sizeOf(groups[end]) <= maxBatchBytes); end++ {
			size += sizeOf(groups[end])
		}
		err := s.Multi(slices.Concat(groups[start:end]...)...)
		_, blamed := errors.AsType[*OpError](err)
		for i := start; i < end; i++ {
			if errs[i] = err; blamed {
				errs[i] = s.Multi(groups[i]...)
			}
		}
	}
	return errs
}

// Walk visits the nodes at and below the roots, parents before their children.
// It skips those that do not exist.
func Walk(s Store, roots []string, visit func(path string, node *Node)) error {
	for level := roots; len(level) > 0; {
		nodes, children := make([]*Node, len(level)), make([][]string, len(level))
		err := Each(len(level), func(i int) (err error) {
			if nodes[i], err = Find(s, level[i], nil); nodes[i] != nil {
				children[i], err = s.Children(level[i], nil)
			}
			return err
		})
		if err != nil {
			return err
		}
		var next []string
		for i, parent := range level {
			if nodes[i] != nil {
				visit(parent, nodes[i])
			}
			for _, name := range children[i] {
				next = append(next, path.Join(parent, name))
			}
		}
		level = next
	}
	return nil
}

// DeleteAll removes the nodes at and below the roots. It is not atomic.
func DeleteAll(s Store, roots ...string) error {
	var groups [][]Op
	if err := Walk(s, roots, func(path string, _ *Node) { groups = append(groups, []Op{Delete(path, AnyVersion)}) }); err != nil {
		return err
	}
	slices.Reverse(groups)
	return cmp.Or(MultiEach(s, groups)...)
}
