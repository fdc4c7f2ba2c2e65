package segment

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"ringlog/segment/journal"
)

// opening is a log on its way from disk into service.
type opening struct {
	log *Log
	// known is nil unless the state file has the log.
	known *logState
	// intact is set if the segment file reaches the known resume point. Only then
	// can the journal continue it.
	intact bool
	// mustReach is an offset up to which the log was once stable. Ending short of it
	// is damage. Anything unsound beyond it is a torn tail, and was never acknowledged.
	mustReach int64
	// closedByKafka is set if Kafka's clean stop left the log at mustReach.
	closedByKafka bool
	// hole is the base of the first segment whose file has been removed, if any has.
	hole *int64
	// fromState is set if reading resumed at the known point, so that Ringlog wrote all that follows.
	fromState bool
	run       journal.Entry // replayed, and not yet written
}

// open reads the log from its resume point, and drops a torn tail or sets damage aside.
// damage, if set, is why no log in the directory can be trusted to be complete.
func (o *opening) open(afterCrash bool, damage string) error {
	l := o.log
	segments, err := o.listSegments()
	if err != nil {
		return err
	}
	r := rebuild{log: l, found: segments, until: math.MaxInt64, stable: o.mustReach, afterCrash: afterCrash}
	if o.hole != nil {
		r.until = *o.hole
		r.fault = fmt.Errorf("%s has been removed", l.path(*o.hole, logFile))
	}
	if l.saved, o.fromState, err = o.resumePoint(segments); err != nil {
		return err
	}
	r.ours = o.fromState
	if err := r.run(l.saved); err != nil {
		return err
	}
	if r.end < o.mustReach && damage != stateLost {
		damage = fmt.Sprintf("records from offset %d up to %d were stable, and are missing", r.end, o.mustReach)
		if r.fault != nil {
			damage += ": " + r.fault.Error()
		}
	} else if r.fault != nil {
		damage = cmp.Or(damage, l.damage) // a truncation that met damage may have been cut short
	}
	if damage != "" {
		if err := l.markDamaged(damage); err != nil {
			return err
		}
	} else if r.fault != nil {
		l.dir.store.opts.Logger.Info("dropping a torn tail", "partition", l.name.String(), "offset", r.end, "cause", r.fault)
	}
	if l.damage != "" {
		l.dir.store.opts.Logger.Error("log is damaged; it will not lead until a replica or `ringlog log repair` has mended it",
			"partition", l.name.String(), "cause", l.damage)
	}
	if err := r.apply(segmentFor(segments, l.saved.segment), damage != ""); err != nil {
		return err
	}
	l.key, l.persisted, l.recovered = rand.Uint64(), l.saved, afterCrash || o.known != nil && o.known.recovered
	if afterCrash || o.known == nil {
		l.rewrites++ // so that a clean stop brings Kafka's files up to date
	}
	l.adopt(r.ledger)
	return nil
}

// listSegments finds the log's segments, and removes what interrupted work left.
func (o *opening) listSegments() (segments []*segment, err error) {
	l := o.log
	names, _, err := l.dir.fs.List(l.folder)
	if err == nil {
		names, err = l.settleSwaps(names)
	}
	if err != nil {
		return nil, err
	}
	if slices.Contains(names, damageFile) {
		if err := l.readDamage(); err != nil {
			return nil, err
		}
	}
	segments = segmentsNamed(names)
	deletedBelow, err := o.readStartNotes(names)
	if err != nil {
		return nil, err
	}
	l.start = max(l.start, deletedBelow)
	base, resumeAt := l.start, o.mustReach
	if o.known != nil {
		resumeAt = o.known.point.segment
		if hole, missing := o.known.roster.firstMissing(segments, deletedBelow); missing {
			o.hole, resumeAt = &hole, hole
		}
	}
	resumes := o.intact || o.hole != nil
	if resumes {
		base = resumeAt
	}
	at, found := slices.BinarySearchFunc(segments, base, compareBase)
	if !found && (resumes || len(segments) == 0) {
		segments = slices.Insert(segments, at, &segment{base: base})
	}
	segments = segments[segmentFor(segments, min(l.start, resumeAt)):]

	for _, name := range names {
		base, kind, ok := parseFileName(name)
		s := segments[segmentFor(segments, base)]
		if ok && s.base == base && kind == abortIndex {
			s.indexes[abortIndex].exists = true
		}
		orphan := ok && s.base != base && (kind != snapshotFile || base < segments[0].base)
		if orphan || strings.HasSuffix(name, deletedSuffix) {
			if err := l.dir.fs.RemoveAll(filepath.Join(l.folder, name)); err != nil {
				return nil, err
			}
		}
	}
	return segments, nil
}

// readStartNotes returns the highest start noted in the known history. Those notes
// stay, since this start-up may be cut short too, and the next removes them.
func (o *opening) readStartNotes(names []string) (highest int64, err error) {
	for _, name := range names {
		if start, key, ok := parseStartNote(name); ok && o.known != nil && key == o.known.key {
			highest = max(highest, start)
		} else if ok && err == nil {
			err = o.log.dir.fs.RemoveAll(filepath.Join(o.log.folder, name))
		}
	}
	return highest, err
}

// resumePoint returns the point in the state file if the files bear it out, and
// otherwise the end at which Kafka closed the log, or the start of a segment.
func (o *opening) resumePoint(segments []*segment) (p *point, fromState bool, err error) {
	l := o.log
	if o.known == nil {
		history, err := l.readEpochsFile()
		if err == nil && o.closedByKafka {
			p, err = l.pointAtKafkasStop(o.mustReach, segments, history)
		}
		if err == nil && p == nil {
			p, err = l.pointBefore(o.mustReach, segments, history)
		}
		return p, false, err
	}
	p = o.known.point
	base := p.segment
	if o.hole != nil {
		base = *o.hole
	} else if o.intact && l.indexesReach(p) {
		return p, true, nil
	}
	p, err = l.pointBefore(base, segments, readEpochs(&kbin.Reader{Src: p.history}))
	return p, false, err
}

func (l *Log) indexesReach(p *point) bool {
	for kind, size := range p.indexBytes {
		if size > 0 && !l.fileReaches(p.segment, fileKind(kind), size) {
			return false
		}
	}
	return true
}

func (l *Log) fileReaches(base int64, kind fileKind, size int64) bool {
	info, err := l.dir.fs.Stat(l.path(base, kind))
	return err == nil && info.Size() >= size
}
