package segment

import (
	"errors"

	"ringlog/segment/journal"
)

// replayRunBytes is how much of one log is gathered from the journal for one write.
const replayRunBytes = 256 << 10

// replayJournals copies the journals' entries into the logs' segment files, and
// raises the offsets that the logs must reach.
func (s *survey) replayJournals(logs []*opening) error {
	byKey := map[uint64]*opening{}
	for _, o := range logs {
		if o.known != nil {
			byKey[o.known.key] = o
		}
	}
	for _, synced := range []bool{true, false} {
		from := uint64(0)
		if synced {
			from = s.state.replayFrom
		}
		err := journal.Replay(s.dir.journalOptions(synced, s.state.generation), from, func(e *journal.Entry, stable bool) error {
			o := byKey[e.Log]
			if o == nil || e.NextOffset <= o.known.point.offset {
				return nil
			}
			if stable {
				o.mustReach = max(o.mustReach, e.NextOffset)
			}
			return o.replay(e)
		})
		if errors.Is(err, journal.ErrDamaged) {
			s.damage = err.Error()
		} else if err != nil {
			return err
		}
	}
	return inParallel(logs, func(_ int, o *opening) error { return o.writeRun() })
}

func (o *opening) replay(e *journal.Entry) error {
	if len(e.Bytes) == 0 || !o.intact {
		return nil
	}
	run := &o.run
	if e.Segment != run.Segment || e.Position != run.Position+int64(len(run.Bytes)) || len(run.Bytes) >= replayRunBytes {
		if err := o.writeRun(); err != nil {
			return err
		}
		run.Segment, run.Position = e.Segment, e.Position
	}
	run.Bytes = append(run.Bytes, e.Bytes...)
	return nil
}

func (o *opening) writeRun() error {
	data := o.run.Bytes
	if o.run.Bytes = nil; len(data) == 0 {
		return nil
	}
	return o.log.writeAt(o.run.Segment, logFile, data, o.run.Position)
}
