package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"ringlog/daemon/cluster"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
)

func checkMetadata(ctx context.Context, cfg *config.Broker) []Finding {
	dirs, _ := inspectDirs(cfg)                                                    // SwapFindings reports these faults,
	dirs = slices.DeleteFunc(dirs, func(d usedDir) bool { return d.KafkaRanLast }) // and judges these directories
	if cfg.ZooKeeper.Connect == "" {
		return append(checkEmbedded(cfg, dirs), checkBrokerID(cfg, dirs)...)
	}
	return append(checkZooKeeper(ctx, cfg, dirs), checkBrokerID(cfg, dirs)...)
}

const finishIt = "Do so before starting any broker."

func unfinished(err error) bool {
	_, is := errors.AsType[cluster.UnfinishedError](err)
	return is
}

func checkEmbedded(cfg *config.Broker, dirs []usedDir) []Finding {
	const restore = "put back ringlog-metadata.db, or run 'ringlog metadata restore'."
	id, err := cluster.EmbeddedID(cfg)
	switch {
	case errors.Is(err, store.ErrLocked): // the broker that is running has checked
	case unfinished(err):
		return one(failf(finishIt, "%v", err))
	case err != nil:
		return one(failf("Let the broker's user read it. If it is damaged, move it away, and "+restore, "%v", err))
	default:
		if findings := checkClusterID(dirs, id, "the embedded store", "Check log.dirs. If the broker was in a cluster, set zookeeper.connect; otherwise "+restore); len(findings) > 0 {
			return findings
		}
	}
	return one(okf("the broker runs alone, and keeps its own metadata"))
}

// checkZooKeeper asks each server by itself, since a broker would hide a dead one behind the others.
func checkZooKeeper(ctx context.Context, cfg *config.Broker, dirs []usedDir) (findings []Finding) {
	hosts, chroot, _ := strings.Cut(cfg.ZooKeeper.Connect, "/")
	servers := strings.FieldsFunc(hosts, func(r rune) bool { return r == ',' || r == ' ' })
	ids, errs := make([]string, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		alone := cfg.ZooKeeper
		alone.Connect = server + "/" + chroot
		asking.Go(func() { ids[i], errs[i] = cluster.StoredID(ctx, alone) })
	}
	asking.Wait()
	if i := slices.IndexFunc(errs, unfinished); i >= 0 {
		return one(failf(finishIt, "%v", errs[i]))
	}

	var stored *string
	for i, server := range servers {
		switch {
		case errs[i] != nil:
		case stored != nil && *stored != ids[i]:
			findings = append(findings, failf("List the servers of one ensemble in zookeeper.connect, and check the server lines in each zoo.cfg.",
				"%s does not hold the same cluster as the servers before it", server))
		case ids[i] == "":
			findings, stored = append(findings, okf("%s answers, and has no cluster at /%s yet", server, chroot)), &ids[i]
		default:
			findings, stored = append(findings, okf("%s answers, and holds cluster %s", server, ids[i])), &ids[i]
		}
	}
	report := warnf
	if stored == nil {
		report = failf
	}
	for i, err := range errs {
		if err != nil {
			findings = append(findings, report("Start it, let this host reach it, and check the zookeeper settings. It answers only while most of its ensemble does.",
				"%s: %v", servers[i], err))
		}
	}
	if stored == nil {
		return findings
	}
	return append(findings, checkClusterID(dirs, *stored, "ZooKeeper", "Check zookeeper.connect, with its chroot. If the broker has run alone, "+
		"use 'ringlog zookeeper import'; if ZooKeeper has lost its data, 'ringlog metadata restore'.")...)
}

func checkClusterID(dirs []usedDir, stored, storeName, remedy string) (findings []Finding) {
	for _, d := range dirs {
		if d.ClusterID != "" && d.ClusterID != stored {
			findings = append(findings, failf(remedy, "%s belongs to cluster %s, which %s does not hold", d.path, d.ClusterID, storeName))
		}
	}
	return findings
}

func checkBrokerID(cfg *config.Broker, dirs []usedDir) (findings []Finding) {
	for _, d := range dirs {
		if id := brokerID(cfg, dirs); d.BrokerID != id {
			findings = append(findings, failf("Correct broker.id or log.dirs.", "log directory %s belongs to broker %d, not %d", d.path, d.BrokerID, id))
		}
	}
	return findings
}
