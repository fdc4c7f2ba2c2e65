package cluster

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// A savedNode is a node on its way from one store to another.
type savedNode struct {
	Path string `json:"path"`
	Data []byte `json:"data"`
	// Version is kept only for BrokerSequence, where it counts the generated ids.
	Version int32 `json:"version,omitempty"`
}

// readTree reads the lasting nodes at and below the roots, parents first.
func readTree(s store.Store, roots []string) (nodes []savedNode, err error) {
	err = store.Walk(s, roots, func(p string, node *store.Node) {
		switch {
		case node.Owner != 0 || isNotification(p):
		case p == znode.BrokerSequence:
			nodes = append(nodes, savedNode{Path: p, Version: node.Version})
		default:
			nodes = append(nodes, savedNode{Path: p, Data: node.Data})
		}
	})
	return nodes, err
}

// isNotification tells the numbered nodes, which another store numbers from 0 again.
func isNotification(p string) bool {
	dir := path.Dir(p)
	return slices.Contains(znode.Notifications, dir) || dir == znode.LogDirEvents || dir == znode.ISRChanges
}

func writeTree(s store.Store, nodes []savedNode) error {
	var groups [][]store.Op
	for _, n := range nodes {
		groups = append(groups, []store.Op{store.Create(n.Path, n.Data)})
		groups = append(groups, slices.Repeat([][]store.Op{{store.Set(n.Path, n.Data, store.AnyVersion)}}, int(n.Version))...)
	}
	return cmp.Or(store.MultiEach(s, groups)...)
}

// UnfinishedError says which command was interrupted while it filled the store.
type UnfinishedError string

func (e UnfinishedError) Error() string { return string(e) }

func refuseUnfinished(s store.Store) error {
	switch marker, err := store.Find(s, znode.Import, nil); {
	case marker == nil:
		return err
	case string(marker.Data) == restoreMarker:
		return UnfinishedError("the metadata is half restored; run 'ringlog metadata restore' again")
	}
	return UnfinishedError("this ZooKeeper holds an unfinished copy of a broker's metadata; run 'ringlog zookeeper import' again")
}

// below reports whether p is a descendant of parent.
func below(p, parent string) bool { return strings.HasPrefix(p, parent+"/") }
