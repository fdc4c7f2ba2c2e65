package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path"
	"time"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
)

// The cluster went on after the backup, and must not use again a number that it used
// then. So a restore skips more of each than it could have used: a margin, and so
// many for each second of the backup's age. That holds for a second restore too.
const (
	epochMargin, epochsPerSecond           = 1000, 10
	producerIDMargin, producerIDsPerSecond = 1e9, 1e6
	brokerIDMargin                         = 100
)

// restoreMarker is in the Import node while a restore is under way.
const restoreMarker = "restore"

// Restore writes the backup to the store that the settings name, which no broker may
// have joined. If it is interrupted, no broker starts there until it has been run again.
func (b *Backup) Restore(ctx context.Context, cfg *config.Broker, logger *slog.Logger) (err error) {
	nodes, err := b.distrusted(max(time.Since(b.Taken), 0))
	if err != nil {
		return err
	}
	s, err := openStore(ctx, cfg, logger)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	roots := backupRoots()
	if err := claimUnused(s, roots); err != nil {
		return err
	}
	if err := store.DeleteAll(s, roots...); err != nil {
		return err
	}
	if err := writeTree(s, nodes); err != nil {
		return err
	}
	return s.Multi(store.Delete(znode.Import, store.AnyVersion))
}

func claimUnused(s store.Store, roots []string) error {
	marker, err := store.Find(s, znode.Import, nil)
	if err != nil || marker != nil && string(marker.Data) == restoreMarker {
		return err
	}
	present, err := readTree(s, roots)
	if err != nil {
		return err
	}
	if err := checkUnused(present); err != nil {
		return err
	}
	return s.Multi(store.Create(znode.Import, []byte(restoreMarker)))
}

// checkUnused passes what a broker leaves that has founded a cluster, and then
// found that its log directories belong to another.
func checkUnused(nodes []savedNode) error {
	skeleton := znode.Skeleton("")
	for _, n := range nodes {
		fromFounding := skeleton[n.Path] != nil || n.Path == znode.UserConfigs // which has the decoy secret
		if (len(n.Data) > 0 || below(n.Path, znode.KnownBrokers)) && !fromFounding {
			return fmt.Errorf("there is metadata here already (%s), and a restore overwrites none; "+
				"end zookeeper.connect with a new chroot, or without ZooKeeper move %s away", n.Path, embeddedName)
		}
	}
	return nil
}

// distrusted returns the nodes with all that may have gone stale made safe.
func (b *Backup) distrusted(age time.Duration) (nodes []savedNode, err error) {
	layouts := map[string]znode.Layout{}
	for _, n := range b.Nodes {
		switch {
		case below(n.Path, path.Dir(znode.Deletions)) && n.Path != znode.Deletions:
			continue // such a request could now hit another topic of the same name
		case path.Dir(n.Path) == znode.Topics:
			layouts[n.Path], _ = znode.DecodeLayout(n.Data) // the controller skips what is unreadable
		case isState(n.Path):
			n.Data, err = leaderless(n, layouts, epochMargin+int64(age.Seconds()*epochsPerSecond))
		case n.Path == znode.ProducerIDBlock:
			var next int64
			next, err = znode.NextProducerID(n.Data)
			n.Data = znode.EncodeProducerIDs(metadata.None, next, next+producerIDMargin+int64(age.Seconds()*producerIDsPerSecond))
		case n.Path == znode.BrokerSequence:
			n.Version += brokerIDMargin
		case path.Dir(n.Path) == znode.KnownBrokers:
			var disks znode.Disks
			disks, err = znode.DecodeDisks(n.Data)
			disks.Restored = true
			n.Data = disks.Encode()
		}
		if err != nil {
			return nil, fmt.Errorf("the backup's node %s: %w", n.Path, err)
		}
		nodes = append(nodes, n)
	}
	return nodes, nil
}

// leaderless forgets who was in sync. With every replica in doubt, the controller
// hears from them all and elects the longest log.
func leaderless(n savedNode, layouts map[string]znode.Layout, skippedEpochs int64) ([]byte, error) {
	partition := path.Dir(n.Path)
	assignments, index := layouts[path.Dir(path.Dir(partition))].Partitions, znode.Numbers([]string{path.Base(partition)})
	state, err := znode.DecodeState(n.Data)
	if err != nil || len(index) == 0 || int(index[0]) >= len(assignments) {
		return n.Data, nil //nolint:nilerr // the controller skips it, as it did before
	}
	epoch := int64(state.LeaderEpoch) + skippedEpochs
	if epoch > math.MaxInt32-epochMargin*epochMargin {
		return nil, errors.New("the backup is too old for its leader epochs to be made safe; check the clock")
	}
	replicas := assignments[index[0]].Replicas
	state.Leader, state.ISR, state.Doubted, state.Eligible, state.Lapsed = metadata.None, replicas, replicas, nil, nil
	state.LeaderEpoch, state.RestoredEpoch = int32(epoch), int32(epoch)
	return state.Encode(), nil
}
