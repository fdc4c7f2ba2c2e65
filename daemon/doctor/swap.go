package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ringlog/daemon/config"
	"ringlog/segment"
)

// SwapFindings judges whether a broker can take over Kafka's log directories, or
// join Kafka's cluster with new ones. For any other it returns nothing, and reads
// only a few small files. A broker runs it before its first write.
func SwapFindings(ctx context.Context, cfg *config.Broker) []Finding {
	dirs, findings := inspectDirs(cfg)
	takesOver := slices.ContainsFunc(dirs, func(d usedDir) bool { return d.KafkaRanLast })
	switch {
	case len(findings) > 0 || len(dirs) > 0 && !takesOver:
		return findings
	case cfg.ZooKeeper.Connect == "" && takesOver:
		return lacksZooKeeper(dirs)
	case cfg.ZooKeeper.Connect == "":
		return nil
	}
	cluster, err := readKafkaCluster(ctx, cfg, dirs)
	if err != nil {
		return []Finding{failf("Check that ZooKeeper runs, and that this broker may read it.", "cannot tell what the cluster holds: %v", err)}
	}
	if cluster == nil {
		return nil
	}
	findings = slices.Concat(checkKafkasDirs(cfg, dirs, cluster.id), cluster.findings, checkKafkasSettings(cfg), checkDefaults(cluster.settings))
	if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == Fail }) {
		findings = append(findings, okf("nothing keeps Ringlog from taking Kafka's place in cluster %s", cluster.id))
	}
	return findings
}

// A usedDir is a log directory that some broker has claimed.
type usedDir struct {
	path string
	segment.Provenance
}

// inspectDirs leaves a directory that cannot be read to the other checks, and to the
// broker, which carries on without it.
func inspectDirs(cfg *config.Broker) (dirs []usedDir, findings []Finding) {
	for _, path := range cfg.Storage.Dirs {
		p, err := segment.Inspect(os.DirFS(path))
		if errors.Is(err, segment.ErrForeignDir) {
			findings = append(findings, failf("Check log.dirs. To leave a KRaft cluster, copy its topics with MirrorMaker 2.", "log directory %s: %v", path, err))
		} else if p.BrokerID >= 0 {
			dirs = append(dirs, usedDir{path, p})
		}
	}
	return dirs, findings
}

// lacksZooKeeper passes a lone Ringlog broker's directory, which looks like Kafka's
// last if its first start was cut short.
func lacksZooKeeper(dirs []usedDir) []Finding {
	if i := slices.IndexFunc(dirs, func(d usedDir) bool { return d.MadeByKafka }); i >= 0 {
		return []Finding{failf("Set zookeeper.connect as Kafka had it.", "log directory %s is Kafka's, and its topics are listed in ZooKeeper", dirs[i].path)}
	}
	return nil
}

func checkKafkasDirs(cfg *config.Broker, dirs []usedDir, clusterID string) (findings []Finding) {
	findings = append(checkBrokerID(cfg, dirs), checkClusterID(dirs, clusterID, "ZooKeeper", "Check zookeeper.connect, with its chroot, and log.dirs.")...)
	for _, d := range dirs {
		if !d.KafkaRanLast {
			continue
		}
		old, err := segment.OldFormats(os.DirFS(d.path))
		if err != nil {
			findings = append(findings, failf("Run as Kafka's user. If the disk has failed, take it out of log.dirs.", "cannot read log directory %s: %v", d.path, err))
		} else if len(old) > 0 {
			findings = append(findings, failf("Wait until retention has deleted these segments and those before them, or copy their topics to new ones.",
				"log directory %s has messages in the formats from before Kafka 0.11: %s", d.path, listSome(old)))
		}
	}
	return findings
}

// brokerID is config.Auto for a broker that has yet to be given one.
func brokerID(cfg *config.Broker, dirs []usedDir) int32 {
	if cfg.ID == config.Auto && len(dirs) > 0 {
		return dirs[0].BrokerID
	}
	return cfg.ID
}

// checkKafkasSettings judges those that Ringlog ignores, but that mattered to Kafka.
func checkKafkasSettings(cfg *config.Broker) (findings []Finding) {
	const (
		protocolName = "inter.broker.protocol.version"
		raise        = "Upgrade every Kafka broker to 3.9, remove " + protocolName + ", and restart them one by one."
	)
	protocol := cfg.Ignored(protocolName)
	if releaseBefore(protocol, 2, 8) {
		findings = append(findings, failf(raise, "%s=%s: Ringlog does not speak protocols before 2.8", protocolName, protocol))
	} else if releaseBefore(protocol, 3, 9) {
		findings = append(findings, warnf(raise, "%s=%s: mixed clusters are tested only at 3.9", protocolName, protocol))
	}
	if writesOldFormat(cfg, cfg.Ignored("log.message.format.version")) {
		findings = append(findings, failf(raise, "log.message.format.version makes Kafka write a message format from before 0.11"))
	}
	for _, name := range []string{"metric.reporters", "kafka.metrics.reporters"} {
		if classes := cfg.Ignored(name); classes != "" {
			findings = append(findings, warnf("Move whatever depends on them to Ringlog's Prometheus metrics.", "%s: Ringlog will not load the plug-ins %s", name, classes))
		}
	}
	if names := cfg.NotASCII(); len(names) > 0 {
		findings = append(findings, warnf(`Write the characters that Kafka really uses as escapes, such as \u00e9, which both read alike.`,
			"Kafka reads the file as ISO 8859-1 and Ringlog as UTF-8, so they disagree about %s", strings.Join(names, ", ")))
	}
	return findings
}

// writesOldFormat heeds that Kafka ignores the format from protocol 3.0 on.
func writesOldFormat(cfg *config.Broker, format string) bool {
	return releaseBefore(format, 0, 11) && releaseBefore(cfg.Ignored("inter.broker.protocol.version"), 3, 0)
}

var releaseNumbers = regexp.MustCompile(`^(\d{1,4})\.(\d{1,4})`)

// releaseBefore compares a version such as 2.8-IV1 or 0.10.2. Any other text is the latest.
func releaseBefore(version string, major, minor int) bool {
	m := releaseNumbers.FindStringSubmatch(version)
	if m == nil {
		return false
	}
	first, _ := strconv.Atoi(m[1]) // the pattern admits only small numbers
	second, _ := strconv.Atoi(m[2])
	return first < major || first == major && second < minor
}

func checkDefaults(cfg *config.Broker) (findings []Finding) {
	for _, d := range cfg.DifferencesFromKafka() {
		findings = append(findings, okf("a default differs: %s is %s; set it to %s to have Kafka's", d.Name, d.Ringlog, d.Kafka))
	}
	return findings
}

// listSome keeps a finding about many things to a line.
func listSome(items []string) string {
	const most = 10
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
