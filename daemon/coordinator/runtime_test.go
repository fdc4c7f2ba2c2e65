package coordinator

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/replica"
	"ringlog/protocol/batch"
	"ringlog/ring"
)

// notes is a machine that lists what it has applied.
type notes struct {
	core *Core
	text string
}

func (n *notes) Apply(r *Record) error    { n.text += string(r.Value); return nil }
func (n *notes) ApplyMarker(batch.Marker) {}
func (n *notes) Start()                   {}

// slowLog commits only when the test says so. Each batch has one record.
type slowLog struct {
	mu        sync.Mutex
	batches   []batch.Batch
	committed int64
	refusal   error
	waiters   []func()
}

func (l *slowLog) Append(_ *ring.Loop, b batch.Batch) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return 0, l.refusal
	}
	b = slices.Clone(b)
	b.SetBaseOffset(int64(len(l.batches)))
	l.batches = append(l.batches, b)
	return b.BaseOffset(), nil
}

func (l *slowLog) AwaitCommit(_ *ring.Loop, end int64, timeout time.Duration, done func(*ring.Loop, error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if end <= l.committed {
		done(nil, nil)
		return
	}
	timer := time.AfterFunc(timeout, func() { done(nil, kerr.RequestTimedOut) })
	l.waiters = append(l.waiters, func() {
		if timer.Stop() {
			done(nil, nil)
		}
	})
}

func (l *slowLog) commit() {
	l.mu.Lock()
	for _, wake := range l.waiters {
		wake()
	}
	l.committed, l.waiters = int64(len(l.batches)), nil
	l.mu.Unlock()
	synctest.Wait()
}

func (l *slowLog) Bounds() (replica.Bounds, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return replica.Bounds{HighWatermark: l.committed, End: int64(len(l.batches))}, nil
}

func (l *slowLog) Read(offset int64, _ int, buf []byte) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append(buf, l.batches[offset]...), nil
}

func logOf(values ...string) *slowLog {
	l := &slowLog{}
	for i, value := range values {
		var builder batch.Builder
		builder.Add(0, nil, []byte(value))
		l.batches = append(l.batches, builder.Build(batch.None, nil))
		l.batches[i].SetBaseOffset(int64(i))
	}
	return l
}

type fixture struct {
	*Runtime[*notes]
	t *testing.T
}

func withRuntime(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		r := New(Options[*notes]{
			NewMachine:    func(c *Core, _, _ int32) *notes { return &notes{core: c} },
			CommitTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		})
		defer r.Close()
		test(fixture{r, t})
	})
}

func (f fixture) want(text string, refusal error) {
	f.t.Helper()
	synctest.Wait()
	var got string
	if err := f.Peek(0, func(n *notes) error { got = n.text; return nil }); got != text || !errors.Is(err, refusal) {
		f.t.Errorf("got %q and %v, want %q and %v", got, err, text, refusal)
	}
}

func (f fixture) write(value string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		outcome <- f.Do(f.t.Context(), 0, func(n *notes) error {
			n.core.Add(nil, []byte(value))
			return n.core.Write()
		})
	}()
	synctest.Wait()
	return outcome
}

func TestServesTheWholeLogOnlyOnceItIsCommitted(t *testing.T) {
	withRuntime(t, func(f fixture) {
		log := logOf("a", "b")
		log.committed = 1
		f.elect(0, 1, log)
		time.Sleep(time.Minute)
		f.want("", kerr.CoordinatorLoadInProgress)
		log.commit()
		f.want("ab", nil)
	})
}

func TestNeverServesPartOfADamagedLog(t *testing.T) {
	withRuntime(t, func(f fixture) {
		log := logOf("a", "b")
		log.batches[1][len(log.batches[1])-2] ^= 1
		log.commit()
		f.elect(0, 1, log)
		time.Sleep(time.Hour)
		f.want("", kerr.CoordinatorLoadInProgress)
	})
}

func TestOnlyMachinesThatStartedAreReportedUnloaded(t *testing.T) {
	withRuntime(t, func(f fixture) {
		var unloaded []string
		f.options.Unloaded = func(n *notes) { unloaded = append(unloaded, n.text) }
		replaced, loading, resigned := logOf("replaced"), logOf("loading"), logOf("resigned")
		for epoch, log := range []*slowLog{replaced, loading, resigned} {
			if f.elect(0, int32(epoch), log); log != loading {
				log.commit()
			}
			synctest.Wait()
		}
		if f.resign(0, resigned); !slices.Equal(unloaded, []string{"replaced", "resigned"}) {
			f.t.Errorf("got %q", unloaded)
		}
	})
}

func TestLoadsAndUnloadsGoByEpoch(t *testing.T) {
	withRuntime(t, func(f fixture) {
		older, newer := logOf("old"), logOf("new")
		f.elect(0, 1, older)
		synctest.Wait()
		f.elect(0, 2, newer)
		newer.commit()
		older.commit()
		f.resign(0, older)
		f.elect(0, 1, older)
		f.want("new", nil)

		parked := make(chan error)
		go func() {
			_, err := f.Park(f.t.Context(), 0, func(*notes, func(int)) error { return nil })
			parked <- err
		}()
		synctest.Wait()
		f.resign(0, newer)
		if err := <-parked; !errors.Is(err, kerr.NotCoordinator) {
			f.t.Errorf("a parked request got %v", err)
		}
		f.want("", kerr.NotCoordinator)
	})
}

// A deposed leader's writes never commit, so what it concludes from them may be false.
func TestOnlyRetriableRefusalsPrecedeTheCommit(t *testing.T) {
	withRuntime(t, func(f fixture) {
		log := logOf()
		f.elect(0, 1, log)
		f.want("", nil)
		f.write("a")
		want := func(refusal, want error) {
			t.Helper()
			if err := f.Do(f.t.Context(), 0, func(*notes) error { return refusal }); !errors.Is(err, want) {
				f.t.Errorf("%v came back as %v, want %v", refusal, err, want)
			}
		}
		want(kerr.NotCoordinator, kerr.NotCoordinator)
		want(kerr.ProducerFenced, kerr.CoordinatorNotAvailable)
		log.commit()
		want(kerr.ProducerFenced, kerr.ProducerFenced)

		log.refusal = kerr.RecordListTooLarge
		if err := <-f.write("b"); !errors.Is(err, kerr.MessageTooLarge) {
			f.t.Errorf("a write larger than a segment got %v", err)
		}
	})
}

func TestRepliesFollowTheCommit(t *testing.T) {
	withRuntime(t, func(f fixture) {
		log := logOf()
		f.elect(0, 1, log)
		f.want("", nil)
		outcome := f.write("a")
		if len(outcome) > 0 {
			f.t.Fatal("replied before the commit")
		}
		log.commit()
		if err := <-outcome; err != nil {
			f.t.Error(err)
		}
		if err := <-f.write("b"); !errors.Is(err, kerr.CoordinatorNotAvailable) {
			f.t.Errorf("a write that timed out got %v", err)
		}
		log.refusal = kerr.NotEnoughReplicas
		if err := <-f.write("c"); !errors.Is(err, kerr.CoordinatorNotAvailable) {
			f.t.Errorf("a refused write got %v", err)
		}
		f.want("ab", nil)
	})
}

func TestTimersFireInOrder(t *testing.T) {
	withRuntime(t, func(f fixture) {
		f.elect(0, 1, logOf())
		f.want("", nil)
		_ = f.Peek(0, func(n *notes) error {
			for name, delay := range map[string]time.Duration{"a": time.Second, "b": time.Minute, "c": time.Hour} {
				n.core.Set(&Timer{Fire: func() { n.text += name }}, delay)
			}
			return nil
		})
		time.Sleep(time.Minute)
		f.want("ab", nil)
	})
}

func TestPartitionForMatchesJava(t *testing.T) {
	// The hash codes are 99162322, math.MinInt32, -1906497762 and 1772899.
	for key, want := range map[string]int32{"hello": 22, "polygenelubricants": 0, "my-group": 12, "😀": 49} {
		if got := PartitionFor(key, 50); got != want {
			t.Errorf("%q is in partition %d, want %d", key, got, want)
		}
	}
}
