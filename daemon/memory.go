package daemon

import (
	"context"
	"errors"
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"ringlog/zerocopy/stream"
)

// leastMemory keeps the shares of a tiny cap large enough for an ordinary batch.
const leastMemory = 128 << 20

// Bounds that have no setting are at most the memory divided by these.
const (
	overheadDivisor = 4
	inflatedDivisor = 32
	tlsBulkDivisor  = 64
	listDivisor     = 256
	unsentDivisor   = 4 << 10
	cursorDivisor   = 4 << 10
)

// fitMemory sizes the defaults and the collector to the machine, or to the cgroup's
// cap if that is less.
func (b *Broker) fitMemory(context.Context) error {
	machine, err := memlimit.FromSystem()
	if err != nil {
		return err
	}
	b.memory = int64(machine)
	switch capped, err := memlimit.FromCgroup(); {
	case err == nil:
		b.memory = int64(min(capped, machine))
	case !errors.Is(err, memlimit.ErrNoLimit) && !errors.Is(err, memlimit.ErrNoCgroup):
		b.logger.Warn("cannot tell whether memory is capped; assuming that it is not", "error", err)
	}
	if debug.SetMemoryLimit(-1) == math.MaxInt64 {
		debug.SetMemoryLimit(b.memory / 2) // the rest is for sockets and the page cache, which share the cap
	}
	b.memory = max(b.memory, leastMemory)
	b.parts.MaxInflatedBytes, b.parts.MaxListBytes = int(b.memory/inflatedDivisor), int(b.memory/listDivisor)
	stream.LimitBulk(b.memory / tlsBulkDivisor)
	b.config, err = b.config.WithMemory(b.memory)
	return err
}
