package coordinator

import (
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/protocol/batch"
	"ringlog/ring"
)

// shard drives one machine for one leader epoch.
type shard[M Machine] struct {
	runtime   *Runtime[M]
	partition int32
	epoch     int32
	log       partitionLog
	logger    *slog.Logger
	unloaded  chan struct{}

	mu      sync.Mutex
	refusal error // why operations cannot run; nil while serving
	core    *Core
	machine M
	on      *ring.Loop // where the current operation runs
	alarm   *time.Timer
	alarmAt time.Time // zero while the alarm is not set
}

func newShard[M Machine](r *Runtime[M], partition, epoch int32, log partitionLog) *shard[M] {
	s := &shard[M]{
		runtime:   r,
		partition: partition,
		epoch:     epoch,
		log:       log,
		logger:    r.options.Logger.With("partition", partition, "epoch", epoch),
		unloaded:  make(chan struct{}),
		refusal:   kerr.CoordinatorLoadInProgress,
	}
	s.alarm = time.AfterFunc(time.Hour, s.fireTimers)
	s.alarm.Stop()
	return s
}

func (s *shard[M]) append(b batch.Batch) (int64, error) { return s.log.Append(s.on, b) }

// run performs one operation, and returns the log end that its reply awaits.
func (s *shard[M]) run(on *ring.Loop, op func(M) error) (end int64, err error) {
	var now time.Time
	if on != nil {
		now = on.Now()
	} else {
		now = time.Now()
	}
	s.mu.Lock()
	if err := s.refusal; err != nil {
		s.mu.Unlock()
		return 0, err
	}
	s.on = on
	s.core.SetClock(now)
	err = op(s.machine)
	return s.finish(), err
}

// finish unlocks the shard and acts on what the operation asked of the core.
func (s *shard[M]) finish() (end int64) {
	// An alarm that is too early costs little, so it only ever moves closer.
	if at, ok := s.core.NextTimer(); ok && (s.alarmAt.IsZero() || at.Before(s.alarmAt)) {
		s.alarmAt = at
		s.alarm.Reset(time.Until(at))
	}
	on, end, replies := s.on, s.core.End(), s.core.TakeReplies()
	s.on = nil
	s.mu.Unlock()
	for _, reply := range replies {
		s.log.AwaitCommit(on, end, s.runtime.options.CommitTimeout, func(_ *ring.Loop, err error) { reply(clientError(err)) })
	}
	return end
}

func (s *shard[M]) fireTimers() {
	_, _ = s.run(nil, func(M) error { // refused only once unloaded
		s.alarmAt = time.Time{}
		s.core.Advance(s.core.Now())
		return nil
	})
}

// serve starts a loaded machine, unless its epoch has ended meanwhile.
func (s *shard[M]) serve(core *Core, machine M) {
	s.mu.Lock()
	if s.isUnloaded() {
		s.mu.Unlock()
		return
	}
	s.core, s.machine, s.refusal = core, machine, nil
	core.SetClock(time.Now())
	machine.Start()
	s.finish()
}

func (s *shard[M]) unload() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if unloaded := s.runtime.options.Unloaded; unloaded != nil && s.core != nil {
		unloaded(s.machine)
	}
	s.refusal = kerr.NotCoordinator
	s.alarm.Stop()
	close(s.unloaded)
}

func (s *shard[M]) isUnloaded() bool {
	select {
	case <-s.unloaded:
		return true
	default:
		return false
	}
}
