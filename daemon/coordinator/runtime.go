package coordinator

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/replica"
	"ringlog/protocol/batch"
	"ringlog/ring"
)

// Options describes a coordinator.
type Options[M Machine] struct {
	// Partitions is the size of the coordinator's topic, or 0 while there is no
	// such topic. It must not block.
	Partitions func() int32
	// NewMachine returns the empty state of a partition under a leader epoch.
	NewMachine func(core *Core, partition, epoch int32) M
	// Unloaded, if set, is the last to see a machine that was started. It must not block.
	Unloaded func(M)
	// CommitTimeout is how long a reply waits for its commit. Then the client
	// gets CoordinatorNotAvailable, though the records may yet commit.
	CommitTimeout time.Duration
	Logger        *slog.Logger
}

// partitionLog is a partition under one leader epoch: a *replica.Term.
type partitionLog interface {
	Append(on *ring.Loop, b batch.Batch) (int64, error)
	AwaitCommit(on *ring.Loop, endOffset int64, timeout time.Duration, done func(*ring.Loop, error))
	Bounds() (replica.Bounds, error)
	Read(offset int64, maxBytes int, buf []byte) ([]byte, error)
}

// Runtime keeps a machine for each partition of one topic that this broker
// leads. It is that topic's replica.LeadershipWatcher, and is safe for
// concurrent use.
type Runtime[M Machine] struct {
	options Options[M]
	readers chan struct{} // one token for each partition that is being read
	loads   sync.WaitGroup

	mu     sync.RWMutex
	shards map[int32]*shard[M] // nil once closed
}

// New returns a runtime that leads nothing yet.
func New[M Machine](options Options[M]) *Runtime[M] {
	return &Runtime[M]{
		options: options,
		readers: make(chan struct{}, maxConcurrentLoads),
		shards:  map[int32]*shard[M]{},
	}
}

// Elected starts to load a partition.
func (r *Runtime[M]) Elected(t *replica.Term) { r.elect(t.Partition, t.Epoch, t) }

// Resigned unloads a partition. Its parked requests get NotCoordinator.
func (r *Runtime[M]) Resigned(t *replica.Term) { r.resign(t.Partition, t) }

func (r *Runtime[M]) elect(partition, epoch int32, log partitionLog) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.shards[partition]
	if r.shards == nil || old != nil && old.epoch > epoch {
		return
	}
	if old != nil {
		old.unload()
	}
	s := newShard(r, partition, epoch, log)
	r.shards[partition] = s
	r.loads.Go(s.load)
}

func (r *Runtime[M]) resign(partition int32, log partitionLog) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.shards[partition]; s != nil && s.log == log {
		delete(r.shards, partition)
		s.unload()
	}
}

// Close unloads every partition and waits for loads to end.
func (r *Runtime[M]) Close() {
	r.mu.Lock()
	for _, s := range r.shards {
		s.unload()
	}
	r.shards = nil
	r.mu.Unlock()
	r.loads.Wait()
}

// PartitionFor is the partition that holds key, or -1, which nobody leads,
// while the topic does not exist.
func (r *Runtime[M]) PartitionFor(key string) int32 {
	partitions := r.options.Partitions()
	if partitions == 0 {
		return -1
	}
	return PartitionFor(key, partitions)
}

// Led lists the partitions that are loaded or loading.
func (r *Runtime[M]) Led() []int32 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.shards))
}

func (r *Runtime[M]) shard(partition int32) (*shard[M], error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if s := r.shards[partition]; s != nil {
		return s, nil
	}
	return nil, kerr.NotCoordinator
}

// Operation is work for Submit. One that is reused does not allocate.
type Operation[M Machine] struct {
	// Run is called under the machine's lock, inside Submit.
	Run func(M) error
	// Done is called once, perhaps inside Submit, and must not block. It gets
	// nil, or a final refusal, when all that Run saw or wrote is committed.
	Done func(on *ring.Loop, err error)

	refusal   error
	committed func(*ring.Loop, error)
}

// Submit is Do for an event loop: it never waits.
func (r *Runtime[M]) Submit(on *ring.Loop, partition int32, op *Operation[M]) {
	s, err := r.shard(partition)
	var end int64
	if err == nil {
		end, err = s.run(on, op.Run)
	}
	if err != nil && !isFinal(err) {
		op.Done(on, err)
		return
	}
	if op.refusal = err; op.committed == nil {
		op.committed = func(on *ring.Loop, err error) { op.Done(on, cmp.Or(clientError(err), op.refusal)) }
	}
	s.log.AwaitCommit(on, end, r.options.CommitTimeout, op.committed)
}

// Do runs op on a partition's machine, and waits until all that op saw or wrote
// is committed. Only an error that is not final comes sooner. Its own errors are
// NotCoordinator, CoordinatorLoadInProgress, CoordinatorNotAvailable and ctx's.
func (r *Runtime[M]) Do(ctx context.Context, partition int32, op func(M) error) error {
	outcome := make(chan error, 1)
	r.Submit(nil, partition, &Operation[M]{Run: op, Done: func(_ *ring.Loop, err error) { outcome <- err }})
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Peek is Do without the wait, for an answer that promises nothing durable.
func (r *Runtime[M]) Peek(partition int32, op func(M) error) error {
	return r.PeekOn(nil, partition, op)
}

// PeekOn is Peek for a caller that may be on a loop.
func (r *Runtime[M]) PeekOn(on *ring.Loop, partition int32, op func(M) error) error {
	s, err := r.shard(partition)
	if err == nil {
		_, err = s.run(on, op)
	}
	return err
}

// Park is Do for a request that a later operation or timer may answer. Unless
// op fails, the machine calls answer once, and Park returns that value when all
// that was written by then is committed.
func (r *Runtime[M]) Park[T any](ctx context.Context, partition int32, op func(m M, answer func(T)) error) (T, error) {
	var none, value T
	s, err := r.shard(partition)
	if err != nil {
		return none, err
	}
	outcome := make(chan error, 1)
	answer := func(v T) {
		value = v
		s.core.AfterCommit(func(err error) { outcome <- err })
	}
	if _, err := s.run(nil, func(m M) error { return op(m, answer) }); err != nil {
		return none, err
	}
	select {
	case err := <-outcome:
		return value, err
	case <-s.unloaded:
		return none, kerr.NotCoordinator
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
