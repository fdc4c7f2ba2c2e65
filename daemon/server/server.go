package server

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"ringlog/ring"
)

// Clients can cause warnings at will, so those beyond this rate are dropped.
const warningsPerSecond, warningBurst = 1, 20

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
