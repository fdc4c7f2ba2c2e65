package server

import (
	"cmp"
	"log/slog"
	"math"
	"net/netip"
	"time"
)

// Options bounds a Server. Zero values choose the defaults.
type Options struct {
	// MaxRequestBytes caps every frame; a larger one closes its connection.
	MaxRequestBytes int
	// MaxBufferedBytes is the budget for large requests and unread replies.
	// Negative means no limit.
	MaxBufferedBytes int64
	// MaxOverheadBytes bounds what connections hold outside that budget. Past it some are closed.
	MaxOverheadBytes int
	// MaxKernelUnsentBytes bounds what the kernel takes for one connection ahead of
	// its client's window. Further replies wait.
	MaxKernelUnsentBytes int
	// MaxConnections is where new connections are closed at once. So they are at
	// three quarters of the open-file limit, which leaves files for the logs.
	MaxConnections int
	// MaxConnectionsPerIP is the same for each client address that MaxConnectionsByIP
	// lacks. Negative means that those have none.
	MaxConnectionsPerIP int
	MaxConnectionsByIP  map[netip.Addr]int
	// MaxConnectionRate is how many are accepted in a second. More wait.
	MaxConnectionRate int
	// MaxStrangers bounds each listener's connections that have yet to finish TLS
	// and SASL. More wait, or take the place of one that is slow.
	MaxStrangers int
	// IdleTimeout closes a connection that completes no request and reads no
	// reply for this long. Negative means never.
	IdleTimeout time.Duration
	// LoginTimeout closes a connection that has not finished TLS and SASL by then.
	LoginTimeout time.Duration
	// SweepInterval is how often a loop looks for idle and slow connections. One
	// timer for all of them keeps timers off the request path.
	SweepInterval time.Duration
	// Congested pauses producers while it returns true. It runs on the loops.
	Congested func() bool
	Logger    *slog.Logger
}

const (
	defaultMaxRequestBytes  = 100 << 20
	defaultMaxBufferedBytes = 512 << 20
	defaultMaxConnections   = 100_000
	defaultMaxStrangers     = 512
	defaultIdleTimeout      = 10 * time.Minute
	defaultLoginTimeout     = 10 * time.Second
	defaultSweepInterval    = 500 * time.Millisecond
)

func (o Options) withDefaults() Options {
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, defaultMaxRequestBytes)
	o.MaxBufferedBytes = cmp.Or(o.MaxBufferedBytes, defaultMaxBufferedBytes)
	if o.MaxBufferedBytes < 0 {
		o.MaxBufferedBytes = math.MaxInt64 / 4
	}
	o.MaxOverheadBytes = cmp.Or(o.MaxOverheadBytes, math.MaxInt)
	o.MaxKernelUnsentBytes = cmp.Or(o.MaxKernelUnsentBytes, math.MaxInt32)
	o.MaxConnectionsPerIP = cmp.Or(o.MaxConnectionsPerIP, math.MaxInt)
	o.MaxConnections = cmp.Or(o.MaxConnections, defaultMaxConnections)
	o.MaxConnectionRate = cmp.Or(o.MaxConnectionRate, math.MaxInt32)
	o.MaxStrangers = cmp.Or(o.MaxStrangers, defaultMaxStrangers)
	o.IdleTimeout = cmp.Or(o.IdleTimeout, defaultIdleTimeout)
	o.LoginTimeout = cmp.Or(o.LoginTimeout, defaultLoginTimeout)
	o.SweepInterval = cmp.Or(o.SweepInterval, defaultSweepInterval)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Congested == nil {
		o.Congested = func() bool { return false }
	}
	return o
}
