//go:build interop

package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"ringlog/perf/rig"
)

var (
	javaClient  = library{name: "java", run: viaDriver(javaDriver), codecs: allCodecs, kip848: true}
	confluent   = library{name: "confluent-kafka", run: viaDriver(pythonDriver("confluent_driver.py")), codecs: allCodecs, kip848: true}
	kafkaJS     = library{name: "kafkajs", run: viaDriver(nodeDriver), codecs: []string{"none", "gzip"}, cannotSend: hasNullHeader}
	kafkaPython = library{name: "kafka-python", run: viaDriver(pythonDriver("kafka_python_driver.py")), codecs: allCodecs, cannotSend: hasNullHeader}
)

func hasNullHeader(m message) bool {
	return slices.ContainsFunc(m.Headers, func(h header) bool { return h.Value == nil })
}

func TestInteropClientsRoundTrip(t *testing.T) {
	t.Parallel()
	testRoundTrips(t, javaClient, confluent, kafkaPython, kafkaJS, consoleTools)
}

func TestInteropClientsResumeInGroups(t *testing.T) {
	t.Parallel()
	testGroupsResume(t, javaClient, confluent, kafkaPython, kafkaJS, consoleTools)
}

// viaDriver runs all the jobs in one process, which spares slow starts.
func viaDriver(driver func(*testing.T) []string) func(*testing.T, []job) [][]message {
	return func(t *testing.T, jobs []job) (results [][]message) {
		input, err := json.Marshal(jobs)
		check(t, err)
		output := run(t, rig.Command{Argv: driver(t), Stdin: string(input)})
		check(t, json.Unmarshal([]byte(output), &results))
		if len(results) != len(jobs) {
			t.Fatalf("%d results for %d jobs", len(results), len(jobs))
		}
		return results
	}
}

var installing sync.Mutex

// installClients builds a target of clients/Makefile.
func installClients(t *testing.T, target string) {
	installing.Lock()
	defer installing.Unlock()
	_, _, err := rig.Command{Argv: []string{"make", "-C", "clients", target}}.Run(t.Context())
	check(t, err)
}

func pythonDriver(script string) func(*testing.T) []string {
	return func(t *testing.T) []string {
		installClients(t, "python")
		return []string{"clients/.venv/bin/python", filepath.Join("clients", script)}
	}
}

func nodeDriver(t *testing.T) []string {
	installClients(t, "node")
	return []string{"node", "clients/kafkajs_driver.js"}
}

func javaDriver(t *testing.T) []string { return javaProgram(t, "JavaDriver") }

// javaProgram compiles a class in clients/ against Kafka's newest release, and
// returns the arguments that run it.
func javaProgram(t *testing.T, class string, args ...string) []string {
	classpath, err := rig.Kafka4.Classpath()
	check(t, err)
	return rig.JVM{}.Command(compileJava(t, classpath, class), class, args...)
}

// compileJava returns classpath with a class of the clients directory added.
func compileJava(t *testing.T, classpath, class string) string {
	path := filepath.Join("clients", class+".java")
	source, err := os.ReadFile(path)
	check(t, err)
	classes, err := rig.Cached(class, classpath+string(source), func(dir string) error {
		argv := []string{"javac", "-J-XX:TieredStopAtLevel=1", "--release", "25", "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", classpath, "-d", dir, path}
		_, _, err := rig.Command{Argv: argv}.Run(context.Background())
		return err
	})
	check(t, err)
	return classpath + ":" + classes
}
