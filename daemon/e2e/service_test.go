package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/doctor"
	"ringlog/daemon/store"
	"ringlog/perf/rig"
	"ringlog/systemd/systemdtest"
)

func TestServeReportsToSystemdAndReloads(t *testing.T) {
	t.Parallel()
	socket := systemdtest.Listen(t)
	b := newCluster(t, "").add(rig.Options{
		Env:      []string{"NOTIFY_SOCKET=" + socket.Address, "WATCHDOG_USEC=400000", "WATCHDOG_PID="},
		Settings: settings{"logging.level": "error"},
	})
	check(t, b.Launch())
	socket.Await("READY=1")
	if metadata, err := b.Metadata(); err != nil || len(metadata.Brokers) != 1 {
		t.Fatalf("it is ready, and answers %+v, %v", metadata, err)
	}
	socket.Await("WATCHDOG=1")

	reload := func(changes settings) (status string) {
		check(t, b.Configure(changes))
		b.Signal(syscall.SIGHUP)
		socket.Await("RELOADING=1")
		return socket.Await("READY=1")
	}
	wantText(t, reload(settings{"logging.level": "loud"}), "the last reload failed", "logging.level=loud")
	if status := reload(settings{"logging.level": "info", "num.partitions": "4"}); strings.Contains(status, "failed") {
		t.Errorf("the status is %q", status)
	}

	b.Signal(syscall.SIGTERM)
	socket.Await("STOPPING=1")
	check(t, b.Wait())
	wantText(t, b.Output(), `msg="these changes take a restart" names=num.partitions`+"\n", "msg=stopped")
	if strings.Contains(b.Output(), "msg=serving") {
		t.Error("it logged at the level info before it was told to")
	}
}

// diagnose runs doctor, which must give a remedy for each fault, and fail only if a check does.
func diagnose(t *testing.T, b *rig.Broker, overrides ...string) (lines string) {
	t.Helper()
	args := []string{"doctor", "--json", b.ConfigPath}
	for _, override := range overrides {
		args = append(args, "--override", override)
	}
	stdout, _, err := ringlogCommand(t, args...).Run(patiently(t))
	var findings []doctor.Finding
	check(t, json.Unmarshal([]byte(stdout), &findings))
	if failed := slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Severity == doctor.Fail }); failed != (err != nil) {
		t.Errorf("doctor ended with %v after:\n%s", err, stdout)
	}
	for _, f := range findings {
		if (f.Severity == doctor.OK) != (f.Remedy == "") {
			t.Errorf("the remedy does not suit the severity: %+v", f)
		}
		lines += fmt.Sprintf("%s %s: %s\n", f.Severity, f.Check, f.Detail)
	}
	return lines
}

func describeTree(t *testing.T, root string) (lines string) {
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			lines += fmt.Sprintln(path, info.Size(), info.ModTime())
		}
		return err
	}))
	return lines
}

func TestDoctorFindsFaultsAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newChroot(t))
	b := c.add(rig.Options{})
	wantHealthy := func(fragments ...string) {
		t.Helper()
		found := diagnose(t, b)
		if wantText(t, found, fragments...); strings.Contains("\n"+found, "\nfail ") {
			t.Fatal(found)
		}
	}
	wantHealthy("will be created", "has no cluster at", "syncs a write in", "kernel: Linux", "open files")
	if _, err := os.Stat(b.LogDir); err == nil {
		t.Error("doctor made the log directory")
	}
	c.start(b)
	wantHealthy("a broker is running", "holds cluster")
	c.stop(b)

	before := describeTree(t, b.LogDir)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	deadPort, err := rig.ReservePort()
	check(t, err)
	dead := fmt.Sprint("127.0.0.1:", deadPort)
	for want, overrides := range map[string][]string{
		"fail settings: --override: log.dir.s=a":                         {"log.dir.s=a"},
		"warn settings: these are unknown":                               {"acme.colour=red"},
		"fail disks: cannot write to " + b.ConfigPath:                    {"log.dirs=" + b.ConfigPath},
		"within log.reserved.bytes":                                      {"log.reserved.bytes=9000000000000000000"},
		"fail listeners: PLAINTEXT://" + taken.Addr().String() + " is":   {"listeners=PLAINTEXT://" + taken.Addr().String()},
		"fail listeners: PLAINTEXT://no..name:1 is advertised":           {"advertised.listeners=PLAINTEXT://no..name:1"},
		"fail listeners: http://" + taken.Addr().String() + " is in use": {"http.listener=" + taken.Addr().String()},
		"which the embedded store does not hold":                         {"zookeeper.connect="},
		"fail certificates:":                                             {"listeners=SSL://" + b.Addr, "ssl.keystore.location=" + b.ConfigPath},
		"belongs to broker 0, not 5":                                     {"broker.id=5"},
		"which ZooKeeper does not hold":                                  {"zookeeper.connect=" + newChroot(t)},
		"fail metadata: " + dead:                                         {"zookeeper.connect=" + dead, "zookeeper.connection.timeout.ms=100"},
	} {
		wantText(t, diagnose(t, b, overrides...), want)
	}
	if after := describeTree(t, b.LogDir); after != before {
		t.Errorf("the log directory was\n%s\nand is\n%s", before, after)
	}

	check(t, c.znodes().Multi(store.Create(znode.Import, nil)))
	wantText(t, diagnose(t, b), "fail metadata: this ZooKeeper holds an unfinished copy")
}

func TestDoctorReadsALoneBrokersMetadata(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	b := c.add(rig.Options{})
	const healthy = "ok metadata: the broker runs alone"
	wantText(t, diagnose(t, b), healthy)
	c.start(b)
	wantText(t, diagnose(t, b), healthy)
	c.stop(b)
	before := describeTree(t, b.LogDir)
	wantText(t, diagnose(t, b), healthy)
	if after := describeTree(t, b.LogDir); after != before {
		t.Errorf("the log directory was\n%s\nand is\n%s", before, after)
	}

	file := saveFile(t, b.LogDir, "ringlog-metadata.db", strings.Repeat("damaged ", 4096))
	wantText(t, diagnose(t, b), "fail metadata: metadata store "+file)
	check(t, os.Remove(file))
	wantText(t, diagnose(t, b), "which the embedded store does not hold")
}
