package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ringlog/perf"
	"ringlog/protocol/dial"
)

func (c *cluster) wantNoPerfTopics() {
	c.t.Helper()
	eventually(c.t, "the temporary topics to go", func() error {
		topics, err := c.admin.ListTopics(patiently(c.t))
		if err == nil && len(topics) > 0 {
			err = errors.New(strings.Join(topics.Names(), ", "))
		}
		return err
	})
}

func (c *cluster) perfSession(name string, change func(*perf.Workload)) *perf.Session {
	c.t.Helper()
	workloads, err := perf.Lookup(name)
	check(c.t, err)
	change(&workloads[0])
	target, err := perf.NewCluster(patiently(c.t), c.client(), dial.Dialer{})
	check(c.t, err)
	session, err := perf.Prepare(patiently(c.t), target, workloads[0])
	check(c.t, err)
	return session
}

func TestPerfRunsEachShapeAndReportsIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, nil)
	var saved string
	for _, args := range [][]string{
		{"chatty", "lz4", "fanout", "ping", "--partitions", "5"},
		{"replay", "--partitions", "2"},
		{"replay", "--partitions", "2", "--preload-mib", "1"},
	} {
		output := run(t, ringlogCommand(t, append([]string{"perf", "-b", c.bootstrap(), "--timeout", patience.String(), "-d", "50ms", "--max-mib", "2", "--json"}, args...)...))
		var report perf.Report
		check(t, json.Unmarshal([]byte(output), &report))
		for i, r := range report.Results {
			tails := r.Workload.Readers > 0 && r.Workload.PreloadBytes == 0
			if r.Workload.Name != args[i] || r.Records == 0 || !r.Verified || (r.EndToEnd != nil) != tails || r.Workload.PreloadBytes > 2<<20 {
				t.Errorf("%s gave %+v", args[i], r)
			}
		}
		saved += output
	}
	c.wantNoPerfTopics()

	path := filepath.Join(t.TempDir(), "runs.json")
	check(t, os.WriteFile(path, []byte("\ufeff"+saved), 0o644))
	wantText(t, run(t, ringlogCommand(t, "perf", "report", path)), ">chatty</h2>", ">ping</h2>", ">replay</h2>", "End to end")
}

func TestPerfChargesAStallToEveryRequestThatItHeldBack(t *testing.T) {
	t.Parallel()
	c := startSingle(t, settings{"log.durability": "cache"})
	const rate, seconds, stall = 100, 3, time.Second
	session := c.perfSession("ping", func(w *perf.Workload) { w.Rate = rate })
	var once sync.Once
	result, err := session.Run(patiently(t), perf.Options{Duration: time.Hour, MaxBytes: rate * seconds * 100, Progress: func(perf.Progress) {
		once.Do(func() {
			c.brokers[0].Freeze()
			time.Sleep(stall)
			c.brokers[0].Thaw()
		})
	}})
	check(t, err)
	// Only one request was in flight during the stall, so timing from each send would show one slow request in 300.
	if result.Records != rate*seconds || result.Ack.P99 < stall.Seconds()*1000/2 {
		t.Errorf("%d records took %s", result.Records, result.Ack)
	}
}

func TestPerfFailsWhenTheLogDiffersFromItsAcknowledgements(t *testing.T) {
	t.Parallel()
	c := startSingle(t, nil)
	brief := perf.Options{Duration: time.Hour, MaxBytes: 1}

	rewritten := c.perfSession("ping", func(w *perf.Workload) {
		w.TopicSettings = settings{"message.timestamp.type": "LogAppendTime"}
	})
	_, err := rewritten.Run(patiently(t), brief)
	check(t, err)
	if err := rewritten.Verify(patiently(t)); err == nil || !strings.Contains(err.Error(), "not the ones acknowledged") {
		t.Errorf("after the broker rewrote a batch, got %v", err)
	}

	lost := c.perfSession("ping", func(*perf.Workload) {})
	_, err = lost.Run(patiently(t), brief)
	check(t, err)
	check(t, c.client().ProduceSync(patiently(t), &kgo.Record{Topic: lost.Topic}).FirstErr())
	check(t, lost.Verify(patiently(t))) // a later record is none of the run's business
	var upTo kadm.Offsets
	upTo.AddOffset(lost.Topic, 0, -1, -1)
	_, err = c.admin.DeleteRecords(patiently(t), upTo)
	check(t, err)
	if err := lost.Verify(patiently(t)); err == nil || !strings.Contains(err.Error(), "OFFSET_OUT_OF_RANGE") {
		t.Errorf("after the records were deleted, got %v", err)
	}
}

func TestPerfCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	c := startSingle(t, nil)
	session := c.perfSession("ping", func(w *perf.Workload) { w.Rate = 10 })
	ctx, interrupt := context.WithCancel(patiently(t))
	defer interrupt()
	_, err := session.Run(ctx, perf.Options{Duration: time.Hour, Progress: func(perf.Progress) { interrupt() }})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	check(t, session.Close(ctx))
	c.wantNoPerfTopics()
}
