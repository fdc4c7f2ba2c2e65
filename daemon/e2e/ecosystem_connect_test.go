//go:build ecosystem

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"ringlog/perf/rig"
)

const connectVersion = "4.4.0"

// startConnect runs one of Kafka Connect's main classes on a properties file.
func startConnect(t *testing.T, class, properties string) *rig.Process {
	artifacts := []rig.Artifact{rig.Logger}
	for _, name := range []string{"connect-runtime", "connect-file", "connect-mirror"} {
		artifacts = append(artifacts, rig.Artifact{Group: "org.apache.kafka", Name: name, Version: connectVersion})
	}
	classpath, err := rig.MavenClasspath("connect-"+connectVersion, artifacts...)
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "worker.properties"), []byte(properties), 0o644))
	worker, err := rig.NewProcess("Connect", rig.Options{Dir: dir}, rig.JVM{}.Command(classpath, class, "worker.properties")...)
	check(t, err)
	supervise(t, worker)
	check(t, worker.Start())
	return worker
}

// consumeStable returns the records of a topic's transactions that are committed now.
func (c *cluster) consumeStable(topic string) []*kgo.Record {
	return c.consume(topic, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
}

// A distributed worker copies a growing file through a topic into another file,
// and is stopped once and killed once. All that it knows afterwards comes from its
// three topics. The source is exactly-once, and the sink may repeat lines after a kill.
func TestEcosystemConnectCopiesAFileAcrossRestarts(t *testing.T) {
	const linesPerRound = 2000
	c := startCluster(t, 3, settings{"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3"})
	_, addr := spareAddr(t)
	rest := "http://" + addr
	worker := startConnect(t, "org.apache.kafka.connect.cli.ConnectDistributed", `
		bootstrap.servers=`+c.bootstrap()+`
		listeners=`+rest+`
		group.id=workers
		config.storage.topic=connect-configs
		offset.storage.topic=connect-offsets
		status.storage.topic=connect-status
		key.converter=org.apache.kafka.connect.storage.StringConverter
		value.converter=org.apache.kafka.connect.storage.StringConverter
		exactly.once.source.support=enabled
		offset.flush.interval.ms=500
		scheduled.rebalance.max.delay.ms=0
		consumer.isolation.level=read_committed
		consumer.session.timeout.ms=10000
		plugin.discovery=service_load`)

	dir := t.TempDir()
	source, err := os.Create(filepath.Join(dir, "source"))
	check(t, err)
	defer source.Close()
	sink := filepath.Join(dir, "sink")
	putConnector(t, rest, "source", settings{
		"connector.class": "FileStreamSource", "file": source.Name(), "topic": "lines", "exactly.once.support": "required",
		"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "3",
	})
	putConnector(t, rest, "sink", settings{"connector.class": "FileStreamSink", "file": sink, "topics": "lines"})

	var written []string
	write := func() {
		for range linesPerRound {
			written = append(written, fmt.Sprintf("line-%06d", len(written)))
			_, err := fmt.Fprintln(source, written[len(written)-1])
			check(t, err)
		}
	}
	awaitCopy := func() (copied []string) {
		eventually(t, "the last line", func() error {
			text, err := os.ReadFile(sink)
			if copied = strings.Fields(string(text)); err == nil && !slices.Contains(copied, written[len(written)-1]) {
				return fmt.Errorf("the sink has %d lines of %d", len(copied), len(written))
			}
			return err
		})
		return copied
	}

	write()
	awaitCopy()
	check(t, worker.Stop())
	write()
	check(t, worker.Start())
	if copied := awaitCopy(); !slices.Equal(copied, written) {
		t.Fatalf("after a clean restart the sink's %d lines are not the %d written", len(copied), len(written))
	}

	write()
	worker.Kill()
	write()
	check(t, worker.Start())
	copied := slices.Compact(slices.Sorted(slices.Values(awaitCopy())))
	if lost := slices.IndexFunc(written, func(line string) bool { _, ok := slices.BinarySearch(copied, line); return !ok }); lost >= 0 {
		t.Errorf("after a kill the sink lacks %s", written[lost])
	}
	stored := c.consumeStable("lines")
	if !slices.EqualFunc(stored, written, func(r *kgo.Record, line string) bool { return string(r.Value) == line }) {
		t.Errorf("the topic's %d records are not the %d lines written", len(stored), len(written))
	}
}

func putConnector(t *testing.T, rest, name string, config settings) {
	body, err := json.Marshal(config)
	check(t, err)
	eventually(t, "connector "+name, func() error {
		request, err := http.NewRequestWithContext(patiently(t), http.MethodPut, rest+"/connectors/"+name+"/config", bytes.NewReader(body))
		check(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("the worker answered %s", response.Status)
		}
		return nil
	})
}
