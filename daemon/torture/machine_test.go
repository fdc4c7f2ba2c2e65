//go:build torture

package torture

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"ringlog/perf/rig"
)

const (
	sessionTimeout = 1500 * time.Millisecond
	reservedBytes  = 8 << 20
)

// brokerSettings shrink every size and delay, so that seconds of light load
// roll segments, wrap the journal, compact and change in-sync sets.
var brokerSettings = map[string]string{
	"io.engine":                               "uring",
	"io.loops":                                "2",
	"auto.create.topics.enable":               "false",
	"zookeeper.session.timeout.ms":            milliseconds(sessionTimeout),
	"controller.socket.timeout.ms":            "2000",
	"leader.imbalance.check.interval.seconds": "2",
	"replica.lag.time.max.ms":                 "1200",
	"replica.socket.timeout.ms":               "1500",
	"replica.fetch.wait.max.ms":               "300",
	"log.tail.bytes":                          "1048576",
	"log.journal.bytes":                       "1048576",
	"log.cached.bytes.per.second":             "0",
	"log.reserved.bytes":                      strconv.Itoa(reservedBytes),
	"log.scrub.bytes.per.second":              "1000000000",
	"log.scrub.interval.ms":                   "3000",
	"log.segment.bytes":                       "294912",
	"log.index.interval.bytes":                "512",
	"log.cleaner.backoff.ms":                  "300",
	"log.cleaner.dedupe.buffer.size":          "1048576",
	"log.cleaner.delete.retention.ms":         "500",
	"log.cleaner.min.cleanable.ratio":         "0.1",
	"offsets.topic.num.partitions":            "2",
	"offsets.topic.segment.bytes":             "8192",
	"transaction.state.log.num.partitions":    "2",
	"transaction.state.log.segment.bytes":     "8192",
	"group.min.session.timeout.ms":            "1000",
	"group.initial.rebalance.delay.ms":        "0",
	"group.consumer.session.timeout.ms":       milliseconds(memberTimeout),
	"group.consumer.heartbeat.interval.ms":    "300",
}

func milliseconds(d time.Duration) string { return fmt.Sprint(d.Milliseconds()) }

// machine is a broker and its disk.
type machine struct {
	*rig.Broker
	node node
	disk *disk
	// drive is held by the fault that has the disk, and is taken before power.
	drive sync.Mutex
	// power is held by the fault that keeps the broker from running.
	power sync.Mutex
}

func (t *trial) newMachine(n node, zooKeeper string) (*machine, error) {
	dir := filepath.Join(t.dir, n.String())
	d, err := newDisk(t.filesystem, filepath.Join(dir, "disk"))
	if err != nil {
		return nil, err
	}
	b, err := rig.NewRinglog(rig.Options{
		Dir: dir, ID: int32(n), Host: t.host(n), Port: 9092, Wrapper: t.enter(n),
		ZooKeeper: zooKeeper, Binary: t.binary, Settings: brokerSettings,
	})
	if err != nil {
		return nil, err
	}
	b.LogDir = filepath.Join(d.dir, "data")
	return &machine{Broker: b, node: n, disk: d}, b.Configure(map[string]string{"log.dirs": b.LogDir, "log.durability": t.durability})
}

// keepRunning starts the broker whenever it is down and no fault objects, as a
// service manager would.
func (m *machine) keepRunning(ctx context.Context, note func(string, ...any)) error {
	for ; ctx.Err() == nil; sleep(ctx, 50*time.Millisecond) {
		if !m.power.TryLock() {
			continue
		}
		var err error
		down := !m.Running()
		if down {
			note("start %v", m.node)
			err = m.Launch()
		}
		m.power.Unlock()
		if err != nil {
			return err
		}
		if down {
			sleep(ctx, 200*time.Millisecond)
		}
	}
	return nil
}

// whileDown keeps the broker down, after stop, while during runs.
func (m *machine) whileDown(stop, during func() error) error {
	m.power.Lock()
	defer m.power.Unlock()
	if err := stop(); err != nil {
		return err
	}
	return during()
}

func (m *machine) kill() error {
	m.Kill()
	return nil
}

// stop asks the broker to stop, and kills it if other faults hold that up.
func (m *machine) stop() error {
	m.Signal(syscall.SIGTERM)
	for began := time.Now(); m.Running() && time.Since(began) < 2*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	return m.kill()
}
