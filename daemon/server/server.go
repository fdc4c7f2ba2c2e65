// Package server owns listeners and connections. It cuts bytes into requests,
// hands them to a Handler, sends the replies in order, and bounds what any
// client can make it hold.
//
// A connection stays on one loop, and only that loop touches it. Server's methods
// belong to the goroutine that runs the broker. Slot says what handlers may do
// from where.
package server

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"ringlog/ring"
)

// Handler serves requests. Its methods run on the loops and must not block.
type Handler interface {
	// Policy says how to treat requests with this key.
	Policy(key kmsg.Key) Policy
	// Serve starts a request, whose body is valid only during the call. It
	// either finishes the slot, now or later, or returns an error, which closes
	// the connection.
	Serve(slot *Slot, body []byte) error
}

// Policy is what the server must know about a request before it has all arrived.
type Policy struct {
	// MaxBytes is the largest frame; zero refuses the key.
	MaxBytes int
	// Expansion is the bytes of memory, per byte of frame, that the handler is
	// reckoned to keep until it finishes. It must be zero if Produces is set.
	Expansion int
	// Produces marks requests that may overlap each other, and that wait while
	// the store is congested. Any other request runs alone on its connection.
	Produces bool
	// BeforeAuthentication marks the requests that a client needs to log in. Any
	// other closes a connection that has not, or whose session has expired.
	BeforeAuthentication bool
}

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
	// Clients can cause warnings at will, so those beyond this rate are dropped.
	warningsPerSecond, warningBurst = 1, 20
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

// Server serves listeners on a set of loops.
type Server struct {
	options   Options
	handler   Handler
	shards    []*shard
	acceptors []*acceptor
	budget    budget
	warnings  *rate.Limiter

	life  context.Context //nolint:containedctx // ends when draining begins
	drain context.CancelFunc

	arrivals *rate.Limiter
	census   census
	opened   atomic.Uint64
	open     sync.WaitGroup // connections that are open or have unfinished slots
}

// Start serves the listeners, which it takes over, until Close.
func Start(loops []*ring.Loop, listeners []*Listener, handler Handler, o Options) (*Server, error) {
	s := &Server{options: o.withDefaults(), handler: handler, warnings: rate.NewLimiter(warningsPerSecond, warningBurst)}
	s.life, s.drain = context.WithCancel(context.Background())
	s.arrivals = perSecond(s.options.MaxConnectionRate)
	s.census.init(listeners)
	s.budget.limit = s.options.MaxBufferedBytes
	s.budget.maxOverdrafts = max(minOverdrafts, s.budget.limit/int64(s.options.MaxRequestBytes))
	for _, loop := range loops {
		s.shards = append(s.shards, newShard(s, loop, s.options.MaxOverheadBytes/len(loops)))
	}
	var err error
	loops[0].Call(func() {
		for _, listener := range listeners {
			err = cmp.Or(err, s.accept(loops[0], listener))
		}
	})
	if err != nil {
		s.Close(context.Background())
		return nil, err
	}
	return s, nil
}

// Connections is the number of open connections. It is safe from any goroutine.
func (s *Server) Connections() int { return s.census.count() }

// BufferedBytes is the part of the budget in use. It is safe from any goroutine.
func (s *Server) BufferedBytes() int64 { return s.budget.used.Load() }

// Close drains the server: it accepts no more connections and starts no more
// requests, interrupts those that are parked, and waits until every reply has
// been delivered. When ctx ends, it closes what is left and returns; handlers
// may then still be running. The loops must outlive the call.
func (s *Server) Close(ctx context.Context) {
	s.shards[0].loop.Call(func() {
		for _, a := range s.acceptors {
			a.close()
		}
	})
	s.drain()
	s.eachConn((*Conn).windDown)
	drained := make(chan struct{})
	go func() {
		s.open.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-ctx.Done():
		s.eachConn((*Conn).close)
	}
}

func (s *Server) eachConn(f func(*Conn)) {
	for _, sh := range s.shards {
		sh.loop.Call(func() {
			for c := range sh.conns {
				f(c)
			}
		})
	}
}

// warn logs without letting a slow log block the loop.
func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		go s.options.Logger.Warn(message, args...)
	}
}
