package daemon

import (
	"context"
	"fmt"
	"slices"

	"ringlog/daemon/cluster"
	"ringlog/daemon/replica"
	"ringlog/segment"
)

func (b *Broker) startReplicas(context.Context) error {
	b.parts.Replicas = replica.New(replica.Options{
		BrokerID: b.config.ID, Cluster: diskWatch{b.parts.Cluster, b}, Store: b.logs, Loops: b.loops.Loops, Logger: b.logger,
		MaxCursors: b.memory / cursorDivisor,
	})
	b.parts.Cluster.OnSettings(b.parts.Replicas.ConfigChanged)
	b.onStop(infallible(b.parts.Replicas.Close))
	return nil
}

// diskWatch fails a broker that has no log directory left, which would otherwise
// look healthy to its supervisor and be given new replicas.
type diskWatch struct {
	*cluster.Cluster
	broker *Broker
}

func (w diskWatch) AskForRecheck() {
	w.Cluster.AskForRecheck()
	dirs := w.broker.logs.Dirs()
	if slices.ContainsFunc(dirs, func(d segment.Dir) bool { return d.Err == nil }) {
		return
	}
	select {
	case w.broker.failed <- fmt.Errorf("every log directory has failed; repair %s and start again", dirs[0].Path):
	default: // it has been said
	}
}
