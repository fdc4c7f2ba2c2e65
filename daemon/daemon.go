// Package daemon builds and runs a broker. Tests and other Go programs can embed one.
//
// It owns the order in which the parts start, and stops them in the reverse of it.
// A Broker's methods are safe from any goroutine.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"ringlog/daemon/api"
	"ringlog/daemon/auth/certs"
	"ringlog/daemon/cluster"
	"ringlog/daemon/config"
	"ringlog/daemon/metrics"
	"ringlog/daemon/server"
	"ringlog/ring"
	"ringlog/segment"
	"ringlog/segment/disk"
)

// A stop that takes longer at either step goes on without it.
const (
	handOverTimeout = 30 * time.Second
	drainTimeout    = 10 * time.Second
)

// spareProcessors lets goroutines run beside the loops. Without them a loop that
// wakes must wait for a busy goroutine's time slice to end.
const spareProcessors = 2

// allowedCores is read before Start raises it. Unlike NumCPU, it heeds a container's quota.
var allowedCores = min(runtime.GOMAXPROCS(0), runtime.NumCPU())

// Broker is a running broker.
type Broker struct {
	config *config.Broker
	logger *slog.Logger
	memory int64 // bytes that it may use

	loops       *ring.Group
	logs        *segment.Store
	listeners   []*server.Listener
	credentials map[string]*atomic.Pointer[certs.Credentials] // of the TLS listeners
	server      *server.Server
	http        *metrics.Listener // or nil
	parts       api.Dependencies

	failed chan error
	stops  []func() error
	stop   func() error

	reloading sync.Mutex
	reloads   []func(*config.Broker) error
	probe     singleflight.Group
}

// Start returns once the broker serves. ctx governs only the start; Close stops it.
// It raises GOMAXPROCS above the number of event loops, and gives the runtime a
// memory limit unless it has one.
func Start(ctx context.Context, cfg *config.Broker, logger *slog.Logger) (*Broker, error) {
	began := time.Now()
	b := &Broker{config: cfg, logger: logger, failed: make(chan error, 1), parts: api.Dependencies{Logger: logger}}
	b.stop = sync.OnceValue(b.stopAll)
	for _, step := range []func(context.Context) error{
		b.loadCredentials,
		b.fitMemory,
		b.checkPorts,
		b.startLoops,
		b.startHTTP,
		b.checkSwap,
		b.lockDirs,
		b.openCluster,
		b.loadACLs,
		b.loadQuotas,
		b.loadLogs,
		b.startReplicas,
		b.startGroups,
		b.startTransactions,
		b.startCleaner,
		b.startServer,
		b.join,
		b.publishMetrics,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, b.stop())
		}
	}
	b.announce(time.Since(began))
	return b, nil
}

// ID is the broker's id, which it may have chosen itself.
func (b *Broker) ID() int32 { return b.config.ID }

// Addr is the host:port that the first listener advertises.
func (b *Broker) Addr() string { return b.advertised()[0].Address() }

// Failed yields the reason when the broker can do no more, as its last log
// directory has failed. It should then be closed.
func (b *Broker) Failed() <-chan error { return b.failed }

// Close hands leadership to other brokers, answers the requests in progress, and
// leaves the logs synced.
func (b *Broker) Close() error { return b.stop() }

// onStop adds a step to Close, to come before those that were added earlier.
func (b *Broker) onStop(stop func() error) { b.stops = append(b.stops, stop) }

// onStopWithin is onStop for a step that cannot fail, but can be cut short.
func (b *Broker) onStopWithin(limit time.Duration, stop func(context.Context)) {
	b.onStop(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		stop(ctx)
		return nil
	})
}

func infallible(stop func()) func() error {
	return func() error {
		stop()
		return nil
	}
}

func (b *Broker) stopAll() (err error) {
	for _, stop := range slices.Backward(b.stops) {
		err = errors.Join(err, stop())
	}
	return err
}

func (b *Broker) startLoops(context.Context) (err error) {
	io := b.config.IO
	if io.Loops == config.Auto {
		io.Loops = allowedCores
	}
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), io.Loops+spareProcessors))
	if b.loops, err = ring.Start(ring.Options{Engine: ring.Engine(io.Engine), Loops: io.Loops, Pin: io.Pin}); err == nil {
		b.onStop(infallible(b.loops.Close))
	}
	return err
}

func (b *Broker) lockDirs(context.Context) (err error) {
	storage := b.config.Storage
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	// The server may use three quarters of the limit.
	idleFiles := int(min(uint64(storage.MaxOpenFiles), max(files.Cur/8, 1)))
	b.logs, err = segment.Open(segment.Options{
		Dirs: storage.Dirs, FS: disk.OS, Loops: b.loops.Loops, Logger: b.logger,
		TailBytes: storage.TailBytes, JournalBytes: storage.JournalBytes, ReservedBytes: storage.ReservedBytes,
		CachedBytesPerSecond: storage.CachedBytesPerSecond, MaxOpenFiles: idleFiles, ProducerExpiryMs: storage.ProducerExpiry.Milliseconds(),
		MaxProducers: storage.MaxProducers,
	})
	if err != nil {
		return err
	}
	b.onStop(b.logs.Close)
	return b.logs.FreeRoom()
}

func (b *Broker) openCluster(ctx context.Context) (err error) {
	if b.parts.Cluster, err = cluster.Open(ctx, b.config, b.logger); err == nil {
		b.onStop(b.parts.Cluster.Close)
	}
	return err
}

func (b *Broker) loadLogs(context.Context) error {
	id, err := b.chooseID()
	if err != nil {
		return err
	}
	b.config = b.config.WithID(id)
	if err := b.logs.Claim(id, b.parts.Cluster.ClusterID()); err != nil {
		return err
	}
	return b.logs.Load()
}

func (b *Broker) chooseID() (int32, error) {
	switch stored, _ := b.logs.Identity(); {
	case b.config.ID != config.Auto:
		return b.config.ID, nil
	case stored >= 0:
		return stored, nil
	case b.config.ZooKeeper.Connect == "":
		return 0, nil
	}
	return b.parts.Cluster.NewBrokerID()
}

func (b *Broker) announce(took time.Duration) {
	engine := []any{"engine", b.loops.Engine, "loops", len(b.loops.Loops), "memory_mib", b.memory >> 20}
	if b.loops.Fallback != nil {
		engine = append(engine, "why_not_uring", b.loops.Fallback)
	}
	if b.http != nil {
		engine = append(engine, "http", b.http.Addr())
	}
	var listeners, dirs []string
	for _, l := range b.advertised() {
		listeners = append(listeners, l.String())
	}
	for _, dir := range b.logs.Dirs() {
		dirs = append(dirs, dir.Path)
	}
	b.logger.With("broker", b.ID(), "listeners", strings.Join(listeners, ",")).With(engine...).Info("serving",
		"durability", map[bool]string{true: "disk", false: "cache"}[b.parts.Cluster.BrokerConfig().TopicDefaults.Durable],
		"dirs", strings.Join(dirs, ","), "metadata", cmp.Or(b.config.ZooKeeper.Connect, "embedded"), "took", took.Round(time.Millisecond))
}
