package replica

import (
	"errors"
	"math/rand/v2"
	"slices"

	"golang.org/x/time/rate"

	"ringlog/segment"
)

// scrubBurstBytes is the most that the scrubber reads ahead of its rate.
const scrubBurstBytes = 1 << 20

// runScrubs reads every log back, on starting and then now and again, so that
// damage is repaired while another replica is still sound.
func (m *Manager) runScrubs() {
	settings := m.cluster.BrokerConfig().Storage
	if settings.ScrubBytesPerSecond == 0 {
		return
	}
	limiter, owed := rate.NewLimiter(rate.Limit(settings.ScrubBytesPerSecond), scrubBurstBytes), 0
	pace := func(bytes int) error {
		for owed += bytes; owed >= scrubBurstBytes; owed -= scrubBurstBytes {
			if err := limiter.WaitN(m.ctx, scrubBurstBytes); err != nil {
				return err
			}
		}
		return m.ctx.Err()
	}
	for again := true; again; again = sleep(m.ctx, settings.ScrubInterval) {
		// In a new order each time, so that frequent restarts leave no log out.
		logs := slices.Clone(m.store.Logs())
		rand.Shuffle(len(logs), func(i, j int) { logs[i], logs[j] = logs[j], logs[i] })
		for _, log := range logs {
			if m.ctx.Err() != nil {
				return
			}
			if known, ok := m.flaws.Load(log); ok && known.(*segment.Flaw).Stands() {
				m.mayRepair.ring() // to warn again
				continue
			}
			flaw, err := log.Scrub(pace)
			if err != nil && !errors.Is(err, segment.ErrInterrupted) && m.ctx.Err() == nil {
				m.complain("cannot scrub a log", "partition", log.Name(), "error", err)
			}
			if flaw != nil {
				m.logger.Error("scrubbing has found damage in a log", "partition", log.Name(), "offset", flaw.Offset, "error", flaw.Cause)
				m.flaws.Store(log, flaw)
				m.mayRepair.ring()
			}
		}
	}
}
