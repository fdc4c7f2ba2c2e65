//go:build ecosystem

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ringlog/perf/rig"
)

// MirrorMaker 2, set up as docs/migration.md says, brings a topic of Kafka 4 to
// Ringlog with its records and settings, and a group's place in it.
func TestEcosystemMirrorMakerComesFromKRaft(t *testing.T) {
	const topic, group, partitions, perRound, deleted = "orders", "billing", 2, 1000, 100
	kafka := newCluster(t, "")
	kafka.start(kafka.addKafka(rig.Options{}))
	ringlog := startCluster(t, 3, settings{"offsets.topic.num.partitions": "3"})

	wanted := settings{"retention.ms": "123456789", "max.message.bytes": "2000000", "compression.type": "zstd"}
	kafka.createTopic(topic, partitions, 1, wanted)
	write := func() {
		for partition := range int32(partitions) {
			records := numbered(topic, partition, perRound)
			for i, r := range records {
				r.Key, r.Timestamp = fmt.Append(nil, "key", i), time.Now().Add(-time.Duration(i)*time.Second)
				r.Headers = []kgo.RecordHeader{{Key: "origin", Value: []byte("kafka")}}
			}
			records[perRound/2].Value = nil
			kafka.produce(records...)
		}
	}
	// With the first records gone, the two clusters' offsets differ.
	write()
	trimmed, err := kafka.admin.DeleteRecords(patiently(t), offsetsAt(topic, partitions, deleted))
	check(t, err)
	check(t, trimmed.Error())

	page, err := os.ReadFile("../../docs/migration.md")
	check(t, err)
	recipe := regexp.MustCompile("(?s)clusters = .*?```").Find(page)
	if recipe == nil {
		t.Fatal("docs/migration.md has no settings for MirrorMaker")
	}
	startConnect(t, "org.apache.kafka.connect.mirror.MirrorMaker", strings.TrimSuffix(string(recipe), "```")+`
		kafka.bootstrap.servers=`+kafka.bootstrap()+`
		ringlog.bootstrap.servers=`+ringlog.bootstrap()+`
		kafka.config.storage.replication.factor=1
		kafka.offset.storage.replication.factor=1
		kafka.status.storage.replication.factor=1
		refresh.groups.interval.seconds=1
		# It syncs the settings only of topics that it has seen, and may look before it has made them.
		refresh.topics.interval.seconds=1
		sync.topic.configs.interval.seconds=1
		kafka.plugin.discovery=service_load
		ringlog.plugin.discovery=service_load`)

	contents := func(c *cluster) (records []string) {
		for _, r := range c.consume(topic) {
			records = append(records, fmt.Sprintf("%d %#v %#v %d %q", r.Partition, r.Key, r.Value, r.Timestamp.UnixMilli(), r.Headers))
		}
		slices.SortStableFunc(records, func(a, b string) int { return int(a[0]) - int(b[0]) })
		return records
	}
	awaitMirror := func() {
		originals := contents(kafka)
		eventually(t, "the records", func() error {
			if copies := contents(ringlog); !slices.Equal(copies, originals) {
				return fmt.Errorf("the %d copies are not the %d originals", len(copies), len(originals))
			}
			return nil
		})
		eventually(t, "the settings", func() error { return ringlog.hasTopicSettings(topic, wanted) })
	}
	ringlog.awaitInSync(topic)
	awaitMirror()

	write()
	wanted["retention.ms"] = "987654321"
	_, err = kafka.admin.AlterTopicConfigs(patiently(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new(wanted["retention.ms"])}}, topic)
	check(t, err)
	eventually(t, "a commit", func() error {
		return kafka.admin.CommitAllOffsets(patiently(t), group, offsetsAt(topic, partitions, 2*perRound))
	})
	awaitMirror()
	eventually(t, "the group's translated offsets", func() error {
		offsets, err := ringlog.admin.FetchOffsets(patiently(t), group)
		for partition := range int32(partitions) {
			if got, _ := offsets.Lookup(topic, partition); err == nil && got.At != 2*perRound-deleted {
				return fmt.Errorf("partition %d is at %d", partition, got.At)
			}
		}
		return err
	})
}

func offsetsAt(topic string, partitions int32, at int64) kadm.Offsets {
	offsets := kadm.Offsets{}
	for partition := range partitions {
		offsets.AddOffset(topic, partition, at, -1)
	}
	return offsets
}

func (c *cluster) hasTopicSettings(topic string, wanted settings) error {
	described, err := c.admin.DescribeTopicConfigs(patiently(c.t), topic)
	if err != nil {
		return err
	}
	for name, value := range wanted {
		if !slices.ContainsFunc(described[0].Configs, func(s kadm.Config) bool { return s.Key == name && s.MaybeValue() == value }) {
			return fmt.Errorf("%s is not %s", name, value)
		}
	}
	return nil
}
