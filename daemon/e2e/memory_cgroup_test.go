//go:build soak

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"ringlog/perf/rig"
)

var (
	v1Membership = regexp.MustCompile(`(?m)^\d+:memory:(.*)$`)
	v2Membership = regexp.MustCompile(`(?m)^0::(.*)$`)
)

// memoryCgroup finds the cgroup that a process's memory is charged to.
func memoryCgroup(t *testing.T, pid int) (dir string, v1 bool) {
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	check(t, err)
	if found := v1Membership.FindSubmatch(memberships); found != nil {
		return filepath.Join("/sys/fs/cgroup/memory", string(found[1])), true
	}
	return filepath.Join("/sys/fs/cgroup", string(v2Membership.FindSubmatch(memberships)[1])), false
}

// capMemory returns a wrapper that runs a command in a new cgroup with the cap. Under
// cgroup v2 the tree is systemd's, and under v1 the new one lies within the test's own.
func capMemory(t *testing.T) []string {
	own, v1 := memoryCgroup(t, os.Getpid())
	if !v1 {
		return []string{"systemd-run", "--scope", "--quiet", "-p", fmt.Sprint("MemoryMax=", memoryCap), "-p", "MemorySwapMax=0"}
	}
	dir, err := os.MkdirTemp(own, "ringlog-") //nolint:usetesting // a cgroup
	check(t, err)
	t.Cleanup(func() { eventually(t, "the cgroup to empty", func() error { return os.Remove(dir) }) })
	// Sockets are counted only once they have a limit. This one is too high to help the broker.
	for name, value := range map[string]int{"limit_in_bytes": memoryCap, "kmem.tcp.limit_in_bytes": 4 * memoryCap, "swappiness": 0} {
		check(t, os.WriteFile(filepath.Join(dir, "memory."+name), fmt.Append(nil, value), 0))
	}
	return []string{"sh", "-c", `echo $$ > "$0" && exec "$@"`, filepath.Join(dir, "cgroup.procs")}
}

// footprint is a cgroup's memory other than the page cache, which the kernel can take back.
// Under cgroup v2 all of it counts towards one cap.
type footprint struct{ anonymous, kernel, sockets int }

func (f footprint) total() int { return f.anonymous + f.kernel + f.sockets }

func (f footprint) String() string {
	return fmt.Sprintf("%d MiB (%d anonymous, %d kernel, %d sockets)", f.total()>>20, f.anonymous>>20, f.kernel>>20, f.sockets>>20)
}

func readFootprint(dir string, v1 bool) (f footprint, err error) {
	// read returns the number that follows label in a file.
	read := func(file, label string) (n int) {
		var text []byte
		if err == nil {
			text, err = os.ReadFile(filepath.Join(dir, "memory."+file))
		}
		if err == nil {
			_, rest, _ := strings.Cut("\n"+string(text), "\n"+label)
			number, _, _ := strings.Cut(rest, "\n")
			n, err = strconv.Atoi(number)
		}
		return n
	}
	if v1 {
		f = footprint{read("stat", "rss "), read("kmem.usage_in_bytes", ""), read("kmem.tcp.usage_in_bytes", "")}
	} else {
		f = footprint{read("stat", "anon "), read("stat", "kernel "), read("stat", "sock ")}
	}
	return f, err
}

// watchFootprint samples a broker's footprint until peak is called, which returns the largest.
func watchFootprint(t *testing.T, b *rig.Broker) (peak func() footprint) {
	dir, v1 := memoryCgroup(t, b.PID())
	var largest footprint
	var sampler sync.WaitGroup
	stop := make(chan struct{})
	sampler.Go(func() {
		for {
			now, err := readFootprint(dir, v1)
			if err != nil {
				t.Error(err)
				return
			}
			if now.total() > largest.total() {
				largest = now
			}
			select {
			case <-stop:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	})
	peak = sync.OnceValue(func() footprint {
		close(stop)
		sampler.Wait()
		return largest
	})
	t.Cleanup(func() { peak() })
	return peak
}
