//go:build torture

package torture

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ringlog/daemon/torture/history"
)

// plant is a bug: a change to one source file, made only in a compiler overlay.
type plant struct {
	name, file string
	// bugged replaces sound. In it, BUG is true in a binary that has the plant's name.
	sound, bugged string
	// Each broker in turn suffers fault.
	fault *fault
	lasts time.Duration
	// The checker must report one of want.
	want []history.Kind
}

var plants = []plant{
	{
		"ack-before-sync", "segment/disk/os.go",
		"flags |= unix.O_DSYNC | unix.O_DIRECT", "if !BUG { flags |= unix.O_DSYNC | unix.O_DIRECT }",
		blackout, time.Second, []history.Kind{history.Lost},
	},
	{
		"ack-before-replication", "daemon/replica/replication/leader.go",
		"reached = f.end", "if !BUG { reached = f.end }",
		isolation, 3 * time.Second, []history.Kind{history.Lost},
	},
	{
		"no-deduplication", "segment/producers.go",
		"if origin == FromClient {", "if origin == FromClient && !BUG {",
		lostReplies, 2 * time.Second, []history.Kind{history.Duplicated},
	},
	{
		"no-truncation-by-epoch", "daemon/replica/replication/leader.go",
		"if d.Epoch < at.LastEpoch || d.End < at.End {", "if !BUG && (d.Epoch < at.LastEpoch || d.End < at.End) {",
		// A follower that ends inside one of the leader's batches cannot go on.
		isolation, 3 * time.Second, []history.Kind{history.Diverged, history.Unrecovered},
	},
	{
		"aborted-records-served", "segment/aborts.go",
		"if a.First < to {", "if a.First < to && !BUG {",
		kill, 0, []history.Kind{history.AbortedRead},
	},
}

// buildPlants returns a directory with a binary for each plant. One build serves them all.
func buildPlants(t *testing.T) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	sources := map[string]string{}
	for _, p := range plants {
		path, err := filepath.Abs(filepath.Join("..", "..", p.file))
		must(err)
		if sources[path] == "" {
			source, err := os.ReadFile(path)
			must(err)
			sources[path] = string(source)
		}
		if n := strings.Count(sources[path], p.sound); n != 1 {
			t.Fatalf("%s has %q %d times, not once", p.file, p.sound, n)
		}
		sources[path] = strings.Replace(sources[path], p.sound, strings.ReplaceAll(p.bugged, "BUG", fmt.Sprintf("(planted == %q)", p.name)), 1)
		folder := filepath.Dir(path)
		sources[filepath.Join(folder, "planted.go")] = "package " + filepath.Base(folder) + `
			import ("os"; "path/filepath")
			var planted = filepath.Base(os.Args[0])`
	}

	dir, replacements := t.TempDir(), map[string]string{}
	for path, source := range sources {
		replacements[path] = filepath.Join(dir, fmt.Sprint(len(replacements), ".go"))
		must(os.WriteFile(replacements[path], []byte(source), 0o644))
	}
	overlay, built := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "ringlog")
	text, err := json.Marshal(map[string]any{"Replace": replacements})
	must(err)
	must(os.WriteFile(overlay, text, 0o644))
	must(command("", "go", "build", "-overlay", overlay, "-o", built, "-trimpath", "-buildvcs=false",
		"-tags", "uring", "-ldflags=-checklinkname=0 -w", "ringlog/daemon/cmd/ringlog"))
	for _, p := range plants {
		must(os.Link(built, filepath.Join(dir, p.name)))
	}
	return dir
}

func TestPlantedBugsAreCaught(t *testing.T) {
	dir := buildPlants(t)
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			var steps []step
			for _, n := range brokerNodes {
				steps = append(steps, step{fault: p.fault, lasts: p.lasts, broker: n})
			}
			const tries = 5 // a bug does harm only if a fault meets it at the right moment
			for attempt := 1; attempt <= tries; attempt++ {
				v := try(t, inTurn(steps...), filepath.Join(dir, p.name))
				_ = os.RemoveAll(v.evidence) // a leftover temporary directory harms nobody
				if i := slices.IndexFunc(v.anomalies, func(a history.Anomaly) bool { return slices.Contains(p.want, a.Kind) }); i >= 0 {
					t.Logf("run %d found %d anomalies, such as %v", attempt, len(v.anomalies), v.anomalies[i])
					return
				}
				t.Logf("run %d found %d anomalies of other kinds: %v", attempt, len(v.anomalies), v.anomalies[:min(3, len(v.anomalies))])
			}
			t.Fatalf("%d runs found no anomaly of the kinds %q", tries, p.want)
		})
	}
}
