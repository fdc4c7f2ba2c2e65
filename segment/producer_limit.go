package segment

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// errTooManyProducers is not retriable: a later batch might get in before the retry.
var errTooManyProducers = fmt.Errorf("the broker remembers as many producers as producer.id.max.count allows: %w", kerr.PolicyViolation)

// admitProducer refuses a client's producer that the log does not know, while the store
// is full of others. Forgetting one of those early would let its retries be stored twice.
// What a leader sends, or recovery finds, is always remembered.
func (l *Log) admitProducer(origin Origin) error {
	if origin != FromClient {
		return nil
	}
	if l.dir.store.fullOfProducers() {
		return errTooManyProducers
	}
	l.dir.producerCount.Add(1) // until the next count
	return nil
}

func (s *Store) fullOfProducers() bool {
	var count int64
	for _, d := range s.dirs {
		count += d.producerCount.Load()
	}
	return s.opts.MaxProducers > 0 && count >= s.opts.MaxProducers
}

// countProducers takes in all the other ways in which producers come and go.
func (d *dir) countProducers(warn bool) {
	count := 0
	for _, l := range d.allLogs() {
		l.mu.Lock()
		count += len(l.producers.byID)
		l.mu.Unlock()
	}
	if d.producerCount.Store(int64(count)); warn && d.store.fullOfProducers() {
		d.store.opts.Logger.Warn("refusing new producers until some expire", "limit", "producer.id.max.count", "dir", d.path, "producers", count)
	}
}
