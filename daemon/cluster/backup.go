package cluster

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
	"slices"
	"time"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
)

const (
	backupFormat = 1
	// maxBackupBytes bounds what is inflated; a million partitions take a third of it.
	maxBackupBytes = 1 << 30
	// maxGeneratedIDs bounds the writes that it takes to restore BrokerSequence.
	maxGeneratedIDs = 1 << 20
	// maxBackupReadings is how often the tree is read before giving up on two that agree.
	maxBackupReadings = 20
)

// Backup is a copy of a cluster's metadata. Its file is JSON under gzip, which has the checksum.
type Backup struct {
	Format  int         `json:"ringlog_backup"`
	Cluster string      `json:"cluster"`
	Taken   time.Time   `json:"taken"`
	Nodes   []savedNode `json:"nodes"`
}

func backupRoots() []string { return append(znode.Roots(), znode.OldConsumers) }

// StoredID returns the id of the cluster in ZooKeeper, or "" if there is none. It changes nothing.
func StoredID(ctx context.Context, zk config.ZooKeeper) (string, error) {
	s, err := PeekAtZooKeeper(ctx, zk)
	if err != nil {
		return "", err
	}
	return readIDAndClose(s)
}

// EmbeddedID is StoredID for a broker without ZooKeeper. One that is running gives store.ErrLocked.
func EmbeddedID(cfg *config.Broker) (string, error) {
	file, exists := locate(cfg, embeddedName)
	if !exists {
		return "", nil
	}
	s, err := store.PeekAtEmbedded(file)
	if err != nil {
		return "", err
	}
	return readIDAndClose(s)
}

func readIDAndClose(s store.Store) (id string, err error) {
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := refuseUnfinished(s); err != nil {
		return "", err
	}
	node, err := store.Find(s, znode.ClusterID, nil)
	if node == nil {
		return "", err
	}
	return znode.DecodeClusterID(node.Data)
}

// TakeBackup reads the metadata that the settings lead to. ZooKeeper's brokers may
// be running, but that of an embedded store may not.
func TakeBackup(ctx context.Context, cfg *config.Broker, logger *slog.Logger) (b *Backup, err error) {
	if err := checkExists(ctx, cfg); err != nil {
		return nil, err
	}
	s, err := openStore(ctx, cfg, logger)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := refuseUnfinished(s); err != nil {
		return nil, err
	}
	b = &Backup{Format: backupFormat, Taken: time.Now().UTC()}
	if b.Nodes, err = readSettled(ctx, s); err != nil {
		return nil, err
	}
	// A broker that starts on a wiped ZooKeeper founds one, and a nightly job must not take that for a backup.
	if checkUnused(b.Nodes) == nil {
		return nil, errors.New("no broker has ever joined this cluster, so there is nothing to back up; check zookeeper.connect and log.dirs")
	}
	b.Cluster, err = b.storedID()
	return b, err
}

func checkExists(ctx context.Context, cfg *config.Broker) error {
	if cfg.ZooKeeper.Connect == "" {
		if file, exists := locate(cfg, embeddedName); !exists {
			return fmt.Errorf("there is no %s, and zookeeper.connect is not set; name the broker's settings file", file)
		}
		return nil
	}
	id, err := StoredID(ctx, cfg.ZooKeeper)
	if err == nil && id == "" {
		err = fmt.Errorf("there is no cluster at %s", cfg.ZooKeeper.Connect)
	}
	return err
}

// readSettled reads until two readings agree. One alone is no snapshot: it could
// hold a new topic without the settings that keep its records.
func readSettled(ctx context.Context, s store.Store) (previous []savedNode, err error) {
	if err := s.Sync(); err != nil {
		return nil, err
	}
	for range maxBackupReadings {
		nodes, err := readTree(s, backupRoots())
		// A node that goes between two reads is only another change.
		if err != nil && !errors.Is(err, store.ErrNoNode) || ctx.Err() != nil {
			return nil, errors.Join(err, ctx.Err())
		}
		if err == nil && slices.EqualFunc(nodes, previous, agree) {
			return nodes, nil
		}
		previous = nodes
	}
	return nil, errors.New("topics or settings kept changing while they were read; try again")
}

// agree overlooks what changes all the time, and what a restore does not rely on.
func agree(a, b savedNode) bool {
	return a.Path == b.Path && (bytes.Equal(a.Data, b.Data) || isState(a.Path) || a.Path == znode.ProducerIDBlock || below(a.Path, znode.OldConsumers))
}

func isState(p string) bool {
	matched, _ := path.Match(znode.Partitions("*")+"/*/state", p) // the pattern is sound
	return matched
}

func (b *Backup) storedID() (string, error) {
	i := slices.IndexFunc(b.Nodes, func(n savedNode) bool { return n.Path == znode.ClusterID })
	if i < 0 {
		return "", errors.New("there is no cluster id")
	}
	return znode.DecodeClusterID(b.Nodes[i].Data)
}

// Topics counts the topics.
func (b *Backup) Topics() (count int) {
	for _, n := range b.Nodes {
		if path.Dir(n.Path) == znode.Topics {
			count++
		}
	}
	return count
}

// Encode is the contents of a backup's file.
func (b *Backup) Encode(w io.Writer) error {
	deflated := gzip.NewWriter(w)
	return errors.Join(json.NewEncoder(deflated).Encode(b), deflated.Close())
}

// DecodeBackup reads a backup's file.
func DecodeBackup(r io.Reader) (*Backup, error) {
	var b Backup
	var text []byte
	inflated, err := gzip.NewReader(r)
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(inflated, maxBackupBytes))
	}
	if err == nil {
		err = json.Unmarshal(text, &b)
	}
	if err == nil {
		err = b.check()
	}
	if err != nil {
		return nil, fmt.Errorf("not a whole file from 'ringlog metadata backup': %w", err)
	}
	return &b, nil
}

func (b *Backup) check() error {
	if b.Format != backupFormat {
		return fmt.Errorf("its format is %d, and this version reads %d", b.Format, backupFormat)
	}
	seen, roots := map[string]bool{}, backupRoots()
	for _, n := range b.Nodes {
		placed := seen[path.Dir(n.Path)] || slices.Contains(roots, n.Path)
		counted := n.Version == 0 || n.Path == znode.BrokerSequence && n.Version > 0 && n.Version <= maxGeneratedIDs
		if !store.ValidPath(n.Path) || seen[n.Path] || !placed || !counted {
			return fmt.Errorf("the node %q is out of place", n.Path)
		}
		seen[n.Path] = true
	}
	_, err := b.storedID()
	return err
}
