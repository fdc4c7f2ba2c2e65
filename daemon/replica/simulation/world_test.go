package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"ringlog/daemon/replica/replication"
)

var (
	onlySeed  = flag.Uint64("seed", 0, "run this schedule alone, and tell its story")
	schedules = flag.Uint64("schedules", 2000, "how many schedules to run")
)

const (
	brokerCount = 4
	stepTime    = 25 * time.Millisecond
	maxLag      = 12 * stepTime
	stormSteps  = 250
	// calmSteps is how long a cluster without new faults has to become whole.
	calmSteps = 2000
)

// profile is what a schedule is allowed to do, within what Ringlog promises to survive.
type profile struct {
	minISR int
	// durable says that what is acknowledged has been synced.
	durable bool
	// destructive lets one replica at a time lose records that it acknowledged.
	destructive bool
}

var profiles = []profile{
	{minISR: 1, durable: true},
	{minISR: 2, durable: true, destructive: true},
	{minISR: 2, destructive: true},
}

// record is identified by its serial number.
type record struct {
	epoch  int32
	serial int
}

type commit struct {
	record
	// by is the leader epoch in which it was first seen to be committed.
	by int32
}

type message struct {
	due     int
	to      *broker // nil for a controller
	deliver func()
}

type world struct {
	profile
	t      *testing.T
	seed   uint64
	random *rand.Rand
	step   int
	calm   bool

	brokers  []*broker
	store    store
	control  *control
	deposed  *control // a former controller that has not noticed
	inFlight []message

	serial    int
	committed []commit
	leaders   map[int32]int32 // by leader epoch
	seen      map[string]int
}

func TestCommittedRecordsSurviveEverySchedule(t *testing.T) {
	seen := map[string]int{}
	if *onlySeed != 0 {
		runSchedule(t, *onlySeed, seen)
		return
	}
	for seed := range *schedules {
		runSchedule(t, seed+1, seen)
	}
	t.Log(seen)
	// The schedules prove something only if they reach the hard cases.
	for _, event := range []string{
		"truncates", "refuses to lead", "refuses to follow", "is repaired", "shrinks the ISR", "grows the ISR",
		"is refused a newcomer", "is fenced", "elects an eligible replica", "finishes a move",
	} {
		if seen[event] == 0 {
			t.Errorf("in no schedule does anyone do this: %s", event)
		}
	}
}

func runSchedule(t *testing.T, seed uint64, seen map[string]int) {
	w := &world{
		profile: profiles[seed%uint64(len(profiles))], t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)),
		leaders: map[int32]int32{}, seen: seen,
	}
	w.store = newStore()
	for id := range int32(brokerCount) {
		w.brokers = append(w.brokers, &broker{world: w, id: id})
		w.brokers[id].start()
	}
	w.elect()
	faultOdds := 3 + w.random.IntN(25)
	for w.step < stormSteps {
		if w.oneIn(faultOdds) {
			w.injectFault()
		}
		w.advance()
	}
	w.heal()
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) now() time.Time { return time.Unix(1e9, 0).Add(time.Duration(w.step) * stepTime) }

// note counts an event, and tells it when a single schedule is run.
func (w *world) note(who any, event string, details ...any) {
	w.seen[event]++
	if *onlySeed != 0 {
		w.t.Logf("%4d %v %s %+v", w.step, who, event, details)
	}
}

func (w *world) fail(format string, args ...any) {
	w.t.Fatalf("-seed %d, step %d, %+v: %s\nstore: %+v", w.seed, w.step, w.profile, fmt.Sprintf(format, args...), w.store.partition)
}

// send delivers a message later, perhaps much later, or never.
func (w *world) send(to *broker, deliver func()) {
	delay := 0
	switch {
	case w.calm:
	case w.oneIn(30):
		return
	case w.oneIn(15):
		delay = w.random.IntN(60)
	default:
		delay = w.random.IntN(2)
	}
	w.inFlight = append(w.inFlight, message{w.step + delay, to, deliver})
}

func (w *world) advance() {
	w.step++
	pending := w.inFlight
	w.inFlight = nil
	w.random.Shuffle(len(pending), func(i, j int) { pending[i], pending[j] = pending[j], pending[i] })
	for _, m := range pending {
		if m.due > w.step || m.to != nil && m.to.paused() {
			w.inFlight = append(w.inFlight, m)
		} else if m.to == nil || m.to.up {
			m.deliver()
			w.check(m.to)
		}
	}
	w.control.work()
	for _, b := range w.brokers {
		if b.up && !b.paused() {
			b.work()
			w.check(b)
		} else if !b.up && w.oneIn(15) {
			b.start()
		}
	}
}

func (w *world) injectFault() {
	b := w.brokers[w.random.IntN(brokerCount)]
	if leader := w.store.partition.Leader; leader >= 0 && w.oneIn(3) {
		b = w.brokers[leader]
	}
	switch w.random.IntN(13) {
	case 0, 1:
		b.crash()
	case 2:
		b.crash()
		b.start()
	case 3:
		b.destroy()
	case 4, 5:
		b.pausedUntil = w.step + w.random.IntN(50)
		w.note(b, "pauses until", b.pausedUntil)
	case 6:
		w.note(b, "loses its session")
		w.store.deregister(b.id)
	case 7:
		w.control.suspect(b.id)
	case 8:
		w.elect()
	case 9:
		w.control.electPreferred()
	case 10:
		w.control.move()
	case 11:
		for _, b := range w.brokers {
			b.crash()
		}
	case 12:
		b.quarantine()
	}
}

// check holds a broker to the promises, after anything that it has done.
func (w *world) check(b *broker) {
	if b == nil || b.state == nil {
		return
	}
	epoch, highWatermark := b.state.LeaderEpoch(), int(b.state.HighWatermark())
	if highWatermark > b.stored {
		w.fail("%v has high watermark %d, but has stored only %d records", b, highWatermark, b.stored)
	}
	for ; b.checked < highWatermark; b.checked++ {
		if b.checked == len(w.committed) {
			w.committed = append(w.committed, commit{b.log[b.checked], epoch})
		} else if want := w.committed[b.checked]; b.log[b.checked] != want.record {
			w.fail("%v has committed %+v at offset %d, in place of %+v", b, b.log[b.checked], b.checked, want)
		}
	}
	if b.state.Role() != replication.Leader {
		return
	}
	if other, taken := w.leaders[epoch]; taken && other != b.id {
		w.fail("%v leads epoch %d, and so did broker %d", b, epoch, other)
	}
	w.leaders[epoch] = b.id
	for offset := highWatermark; offset < len(w.committed); offset++ {
		c := w.committed[offset]
		if c.by <= epoch && (offset >= len(b.log) || b.log[offset] != c.record) {
			w.fail("%v leads epoch %d without %+v at offset %d", b, epoch, c, offset)
		}
		if c.by < epoch && b.state.HighWatermarkCurrent() {
			w.fail("%v would tell clients that the log ends at %d, when %d was committed before its epoch", b, highWatermark, offset)
		}
	}
}

// heal ends the faults, and requires the cluster to become whole and commit again.
func (w *world) heal() {
	w.calm, w.deposed = true, nil
	w.note("the storm", "ends")
	before := len(w.committed)
	for deadline := w.step + calmSteps; !w.whole(before); w.advance() {
		if w.step > deadline {
			w.fail("the cluster did not recover")
		}
		if w.step == stormSteps+calmSteps/10 && w.store.partition.Leader < 0 {
			w.control.electUnclean()
		}
	}
}

func (w *world) whole(committedBefore int) bool {
	p := w.store.partition
	return len(w.committed) > committedBefore && !p.Moving() && len(p.ISR) == len(p.Replicas) &&
		!slices.ContainsFunc(p.Replicas, func(id int32) bool { return w.brokers[id].checked <= committedBefore })
}
