package txn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/config"
	"ringlog/daemon/coordinator"
	"ringlog/daemon/replica"
	"ringlog/protocol/batch"
	"ringlog/ring"
)

// commitTimeout is how long a record or a marker may take to be committed,
// and a producer id to be found. Then the request is told to try again.
const commitTimeout = 4 * time.Second

// Done is told how a request ended.
type Done = func(on *ring.Loop, err error)

// Cluster is what transactions need of the cluster. The methods from
// NextProducerID on block.
type Cluster interface {
	View() *metadata.View
	OnlyRinglog() (only bool, since int64)

	NextProducerID(ctx context.Context) (int64, error)
	Send(ctx context.Context, broker int32, r kmsg.Request) (kmsg.Response, error)
	// PartitionMayExist is false only if the metadata store says that it does not.
	PartitionMayExist(topic string, partition int32) bool
}

// Offsets is the group coordinator, through which markers reach __consumer_offsets.
type Offsets interface {
	// WriteMarker writes m if wanted, which it calls with the partition's other
	// writes held off, says so. It calls done once the partition is committed.
	WriteMarker(on *ring.Loop, partition int32, m batch.Marker, wanted func() bool, done Done)
}

// Options are what a Coordinator is made of.
type Options struct {
	BrokerID int32
	Config   config.Txn
	Cluster  Cluster
	Replicas *replica.Manager
	Offsets  Offsets
	Logger   *slog.Logger
}

// Coordinator is a broker's part in transactions: it coordinates the ids whose
// partitions it leads, and vouches for the writes that it is sent.
type Coordinator struct {
	options   Options
	runtime   *coordinator.Runtime[*Shard]
	markers   courier[*markerParcel]
	questions courier[*question]

	life context.Context //nolint:containedctx // it is the coordinator's lifetime
	end  context.CancelFunc
}

// New returns a coordinator. Call it before the broker joins its cluster.
func New(o Options) *Coordinator {
	c := &Coordinator{options: o}
	c.life, c.end = context.WithCancel(context.Background())
	c.markers.send, c.questions.send = c.sendMarkers, c.sendQuestions
	c.runtime = coordinator.New(coordinator.Options[*Shard]{
		CommitTimeout: commitTimeout,
		Logger:        o.Logger.With("topic", metadata.TransactionsTopic),
		Partitions:    c.partitions,
		NewMachine: func(core *coordinator.Core, partition, epoch int32) *Shard {
			return NewShard(core, Settings{
				Epoch: epoch, IDExpiry: o.Config.IDExpiry, MaxIDs: o.Config.MaxIDs, Partitions: c.partitions, Logger: o.Logger,
				Decided: func(e *Ending, err error) { c.deliver(partition, e, err) },
			})
		},
	})
	o.Replicas.WatchLeadership(metadata.TransactionsTopic, c.runtime)
	return c
}

func (c *Coordinator) partitions() int32 {
	if topic := c.options.Cluster.View().Topic(metadata.TransactionsTopic); topic != nil {
		return int32(len(topic.Partitions))
	}
	return 0
}

// Close stops coordinating. The partitions' next leaders finish what is left.
func (c *Coordinator) Close() {
	c.end()
	c.runtime.Close()
}

func checkID(id string) error {
	if id == "" {
		return fmt.Errorf("a transactional id cannot be empty: %w", kerr.InvalidRequest)
	}
	return nil
}

// request is an operation that may have to wait for markers or for a producer id.
type request struct {
	coordinator.Operation[*Shard]
	c         *Coordinator
	partition int32
	unusedID  int64
	done      Done
}

func (c *Coordinator) submit(on *ring.Loop, id string, run func(s *Shard, unusedID int64) error, done Done) {
	if err := checkID(id); err != nil {
		done(on, err)
		return
	}
	r := &request{c: c, partition: c.runtime.PartitionFor(id), unusedID: noID, done: done}
	r.Run, r.Done = func(s *Shard) error { return run(s, r.unusedID) }, r.ran
	r.submit(on)
}

func (r *request) submit(on *ring.Loop) { r.c.runtime.Submit(on, r.partition, &r.Operation) }

func (r *request) ran(on *ring.Loop, err error) {
	switch ending, waits := errors.AsType[*Ending](err); {
	case waits:
		if !ending.waiting.enter(r) {
			r.submit(on)
		}
	case errors.Is(err, errNeedsID):
		go r.findID()
	default:
		r.done(on, err)
	}
}

func (r *request) findID() {
	ctx, cancel := context.WithTimeout(r.c.life, commitTimeout)
	defer cancel()
	var err error
	if r.unusedID, err = r.c.options.Cluster.NextProducerID(ctx); err != nil {
		r.done(nil, fmt.Errorf("%w (%s)", kerr.CoordinatorLoadInProgress, err.Error()))
		return
	}
	r.submit(nil)
}

// submitForProducer is submit for an operation whose result is a producer.
func (c *Coordinator) submitForProducer(on *ring.Loop, id string, run func(*Shard, int64) (Producer, error), done func(*ring.Loop, Producer, error)) {
	var result Producer
	c.submit(on, id, func(s *Shard, unusedID int64) (err error) {
		result, err = run(s, unusedID)
		return err
	}, func(on *ring.Loop, err error) {
		if err != nil {
			result = Nobody
		}
		done(on, result, err)
	})
}

// Init is Shard.Init.
func (c *Coordinator) Init(on *ring.Loop, caller Caller, timeoutMs int32, done func(*ring.Loop, Producer, error)) {
	if timeoutMs <= 0 || int64(timeoutMs) > c.options.Config.MaxTimeout.Milliseconds() {
		done(on, Nobody, kerr.InvalidTransactionTimeout)
		return
	}
	c.submitForProducer(on, caller.ID, func(s *Shard, unusedID int64) (Producer, error) { return s.Init(caller, timeoutMs, unusedID) }, done)
}

// End is Shard.EndEpoch if the producer takes a new epoch, and otherwise Shard.End.
// It answers once the outcome is committed; the markers follow.
func (c *Coordinator) End(on *ring.Loop, caller Caller, commit, newEpoch bool, done func(*ring.Loop, Producer, error)) {
	c.submitForProducer(on, caller.ID, func(s *Shard, unusedID int64) (Producer, error) {
		if newEpoch {
			return s.EndEpoch(caller, commit, unusedID)
		}
		return caller.Producer, s.End(caller, commit)
	}, done)
}

// Claim says that partitions belong in a producer's transaction.
type Claim struct {
	Caller
	Partitions []Partition
	// VerifyOnly refuses the partitions that were not added before.
	VerifyOnly bool
}

// Add is Shard.Add or Shard.Verify, for an id that this broker coordinates.
func (c *Coordinator) Add(on *ring.Loop, claim Claim, done Done) {
	c.submit(on, claim.ID, func(s *Shard, _ int64) error {
		if claim.VerifyOnly {
			return s.Verify(claim.Caller, claim.Partitions)
		}
		return s.Add(claim.Caller, claim.Partitions)
	}, done)
}

// Describe blocks to look up an id that this broker coordinates.
func (c *Coordinator) Describe(ctx context.Context, id string) (Status, error) {
	var status Status
	err := c.runtime.Do(ctx, c.runtime.PartitionFor(id), func(s *Shard) error {
		var known bool
		if status, known = s.Status(id); !known {
			return kerr.TransactionalIDNotFound
		}
		return nil
	})
	return status, err
}

// List returns the ids that this broker coordinates.
func (c *Coordinator) List() (map[string]Status, error) {
	all := map[string]Status{}
	for _, partition := range c.runtime.Led() {
		err := c.runtime.Peek(partition, func(s *Shard) error {
			maps.Insert(all, s.All())
			return nil
		})
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			return nil, err
		}
	}
	return all, nil
}
