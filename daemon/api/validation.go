package api

import (
	"runtime"
	"sync/atomic"
	"time"

	"ringlog/protocol/batch"
)

// workerBufferLife is how long the workers' buffers are reused. A fresh one for each
// batch would let a run of large ones make garbage faster than it is collected.
const workerBufferLife = time.Second

// validationWorkers bounds the batches that are being inflated off the loops,
// each to as much as batch.MaxInflatedBytes. More wait their turn.
var validationWorkers = newWorkers(min(runtime.NumCPU(), 4))

type workers struct {
	idle       chan *batch.Validator
	releaseDue atomic.Bool
}

func newWorkers(n int) *workers {
	w := &workers{idle: make(chan *batch.Validator, n)}
	for range n {
		w.idle <- new(batch.Validator)
	}
	return w
}

// run waits for a turn.
func (w *workers) run(maxInflatedBytes int, work func(*batch.Validator)) {
	v := <-w.idle
	v.MaxInflatedBytes, v.KeepLargeBuffer = maxInflatedBytes, true
	work(v)
	w.idle <- v
	if w.releaseDue.CompareAndSwap(false, true) {
		time.AfterFunc(workerBufferLife, w.release)
	}
}

// release drops the buffers. One that it misses is in use, which brings another release.
func (w *workers) release() {
	w.releaseDue.Store(false)
	for range cap(w.idle) {
		<-w.idle
		w.idle <- new(batch.Validator)
	}
}
