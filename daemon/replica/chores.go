package replica

import (
	"context"
	"sync"
	"time"
)

// tickInterval is the precision of produce timeouts and of followers' lag.
const tickInterval = 100 * time.Millisecond

// bell wakes one chore. Rings that it has not yet heard count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// await reports false if ctx ends before the bell rings.
func (b bell) await(ctx context.Context) bool {
	select {
	case <-b:
		return true
	case <-ctx.Done():
		return false
	}
}

// worklist is the partitions that need a chore. Idle ones are on no list.
type worklist struct {
	mu         sync.Mutex
	partitions []*Partition
	nonEmpty   bell
}

func newWorklist() *worklist { return &worklist{nonEmpty: newBell()} }

func (w *worklist) add(p *Partition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.partitions = append(w.partitions, p); len(w.partitions) == 1 {
		w.nonEmpty.ring()
	}
}

// swap returns the list, and leaves spare, emptied, in its place.
func (w *worklist) swap(spare []*Partition) []*Partition {
	clear(spare)
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.partitions
	w.partitions = spare[:0]
	return taken
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (m *Manager) runTicks() {
	var due []*Partition
	for m.ticking.nonEmpty.await(m.ctx) && sleep(m.ctx, tickInterval) {
		due = m.ticking.swap(due)
		now := time.Now()
		for _, p := range due {
			p.tick(now)
		}
	}
}
