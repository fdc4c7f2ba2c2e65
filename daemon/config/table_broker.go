package config

import (
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A brokerSetting is a row of the broker table.
type brokerSetting struct {
	name     string
	fallback string
	change   change
	value    value
	doc      string
}

// change says what it takes to change a broker setting.
type change bool

const (
	restart change = false
	live    change = true
)

type section struct {
	title    string
	settings []brokerSetting
}

// brokerSections lists the broker's own settings, tied to b's fields. The
// defaults that a broker gives its topics are in the topic table.
func brokerSections(b *Broker) []section {
	return []section{
		{"Broker", processSettings(b)},
		{"Network", networkSettings(&b.Network)},
		{"Listener security", securitySettings(&b.Network.shared)},
		{"Logging in", loginSettings(&b.Network)},
		{"ZooKeeper security", zooKeeperSecuritySettings(&b.ZooKeeper.Security)},
		{"Monitoring", httpSettings(&b.HTTP)},
		{"Authorisation and quotas", accessSettings(&b.Access)},
		{"Storage", storageSettings(&b.Storage)},
		{"Cluster", clusterSettings(&b.ZooKeeper, &b.Cluster)},
		{"Replication", replicationSettings(&b.Replication)},
		{"Compaction", cleanerSettings(&b.Cleaner)},
		{"Groups", groupSettings(&b.Groups, &b.Offsets)},
		{"Transactions", txnSettings(&b.Txn)},
	}
}

// brokerTable lists every broker setting, topic defaults included.
func brokerTable(b *Broker) []brokerSetting {
	var table []brokerSetting
	for _, s := range brokerSections(b) {
		table = append(table, s.settings...)
	}
	for _, s := range topicTable(&b.TopicDefaults) {
		if s.broker != "" {
			table = append(table, brokerSetting{s.broker, s.fallback, live, s.value, s.doc})
		}
	}
	return table
}

func processSettings(b *Broker) []brokerSetting {
	level := value{kmsg.ConfigTypeString, "debug, info, warn or error", func(text string) error {
		if b.LogLevel.UnmarshalText([]byte(text)) != nil {
			return errUnacceptable
		}
		return nil
	}}
	loops := integer(kmsg.ConfigTypeInt, 1, 1024, func(n int64) { b.IO.Loops = int(n) })
	return []brokerSetting{
		{"broker.id", "-1", restart, orAuto(&b.ID, number(&b.ID, 0)),
			"This broker's number, unique in its cluster. With -1 it keeps the one in its log directories; a new broker takes 0 when alone, and a generated one in a cluster."},
		{"reserved.broker.max.id", "1000", restart, number(&b.Cluster.MaxReservedID, 0),
			"Generated broker ids lie above this."},
		{"broker.rack", "", restart, anyText(&b.Rack),
			"Copies of a partition are spread over racks."},
		{"logging.level", "info", restart, level,
			"Least severe message that the broker logs. Reread on reload. Ringlog only."},
		{"io.engine", "auto", restart, oneOf(&b.IO.Engine, "auto", "uring", "epoll"),
			"`auto` takes io_uring where the kernel allows it, and epoll elsewhere. Ringlog only."},
		{"io.loops", "-1", restart, orAuto(&b.IO.Loops, loops),
			"Event loops; -1 for one on each allowed core. Ringlog only."},
		{"io.loops.pin", "false", restart, boolean(&b.IO.Pin),
			"Pin each loop to a core. Ringlog only."},
	}
}

func networkSettings(n *Network) []brokerSetting {
	return []brokerSetting{
		{"listeners", "PLAINTEXT://localhost:9092", restart, listeners(&n.Listeners),
			"Addresses to listen on. An empty host means every interface."},
		{"advertised.listeners", "", restart, listeners(&n.Advertised),
			"Addresses that clients and other brokers are told to use. A listener left out advertises its own, or the machine's name if it has no host."},
		{"listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL", restart, protocolMap(&n.protocols),
			"Each listener name's protocol."},
		{"inter.broker.listener.name", "", restart, anyText(&n.InterBrokerListener),
			"Listener that brokers use among themselves; by default PLAINTEXT, or the only one."},
		{"security.inter.broker.protocol", "", restart, anyText(&n.interBrokerProtocol),
			"Another way to choose that listener, if it is named after its protocol."},
		{"socket.request.max.bytes", "104857600", restart, number(&n.MaxRequestBytes, 1),
			"Largest request. A larger one closes its connection. The default is lower with little memory."},
		{"queued.max.request.bytes", "536870912", restart, long(&n.MaxBufferedBytes, -1),
			"Memory for requests on all connections; at the limit, reading pauses. -1 for no limit. The default is lower with little memory."},
		{"max.connections", "100000", restart, number(&n.MaxConnections, 1),
			"Connections beyond this are closed. An inter-broker listener beside others is exempt."},
		{"max.connections.per.ip", "2147483647", restart, number(&n.MaxConnectionsPerIP, 0),
			"The same for each client address."},
		{"max.connections.per.ip.overrides", "", restart, hostLimits(&n.MaxConnectionsByHost),
			"Other limits for these hosts, whose names are resolved at the start."},
		{"max.connection.creation.rate", "2147483647", restart, number(&n.MaxConnectionRate, 1),
			"New connections a second; more wait. An inter-broker listener beside others is exempt."},
		{"connections.max.login.ms", "10000", restart, millis(&n.LoginTimeout, 1),
			"Time that a new connection has to finish TLS and SASL. Ringlog only."},
		{"connections.max.idle.ms", "600000", restart, millis(&n.MaxIdle, -1),
			"A connection that makes no progress for this long is closed; -1 for never."},
		{"fetch.max.bytes", "57671680", restart, number(&n.MaxFetchBytes, 1024),
			"Most record bytes in a fetch reply, though its first batch is always sent."},
		{"max.request.partition.size.limit", "2000", restart, number(&n.MaxDescribed, 1),
			"Most partitions in one DescribeTopicPartitions reply."},
	}
}

func storageSettings(s *Storage) []brokerSetting {
	return []brokerSetting{
		{"log.dirs", "./ringlog-data", restart, directories(&s.Dirs),
			"Directories that hold the logs, one for each disk."},
		{"log.tail.bytes", "134217728", restart, long(&s.TailBytes, 1<<20),
			"Memory for the newest records of all partitions; when it is spent, producers pause. The default is lower with little memory. Ringlog only."},
		{"log.journal.bytes", "268435456", restart, long(&s.JournalBytes, 1<<20),
			"Size of each directory's journal. Ringlog only."},
		{"log.cached.bytes.per.second", "268435456", restart, long(&s.CachedBytesPerSecond, -1),
			"Rate past which a directory's large writes bypass the page cache, or -1 for never. Ringlog only."},
		{"log.reserved.bytes", "268435456", restart, long(&s.ReservedBytes, 0),
			"Free space below which a directory refuses produces. Ringlog only."},
		{"log.scrub.bytes.per.second", "8388608", restart, long(&s.ScrubBytesPerSecond, 0),
			"How fast logs are read back to find damage; 0 for not at all. Ringlog only."},
		{"log.scrub.interval.ms", "86400000", restart, millis(&s.ScrubInterval, 1),
			"Pause between such passes. The first begins at start-up. Ringlog only."},
		{"log.open.files", "16384", restart, number(&s.MaxOpenFiles, 1),
			"Segment files kept open while idle, up to an eighth of the process's limit. Ringlog only."},
		{"producer.id.expiration.ms", "86400000", restart, millis(&s.ProducerExpiry, 1),
			"How long a partition remembers an idle producer's sequence numbers."},
		{"producer.id.max.count", "100000000", restart, long(&s.MaxProducers, 1),
			"Most producers that this broker remembers, counting each once for every partition that it wrote to; further ones are refused. The default is at most one for each 2 KiB of memory. Ringlog only."},
	}
}

func clusterSettings(z *ZooKeeper, c *Cluster) []brokerSetting {
	return []brokerSetting{
		{"zookeeper.connect", "", restart, ensemble(&z.Connect),
			"The cluster's ZooKeeper. Without it, the broker runs alone and keeps its metadata in its first log directory."},
		{"zookeeper.session.timeout.ms", "6000", restart, millis(&z.SessionTimeout, 1),
			"How long a silent broker stays in the cluster."},
		{"zookeeper.connection.timeout.ms", "18000", restart, millis(&z.ConnectTimeout, 1),
			"How long a starting broker waits for ZooKeeper."},
		{"auto.create.topics.enable", "true", restart, boolean(&c.AutoCreateTopics),
			"Create a topic when a client first asks for it."},
		{"delete.topic.enable", "true", restart, boolean(&c.DeleteTopics),
			"Allow topics to be deleted."},
		{"num.partitions", "1", restart, number(&c.Partitions, 1),
			"Partitions of a new topic."},
		{"default.replication.factor", "-1", restart, orAuto(&c.ReplicationFactor, short(&c.ReplicationFactor, 1)),
			"Copies of a new topic; -1 for three, or one on every broker of a smaller cluster."},
		{"auto.leader.rebalance.enable", "true", restart, boolean(&c.AutoLeaderRebalance),
			"Return partitions to their preferred leaders."},
		{"leader.imbalance.check.interval.seconds", "300", restart, duration(&c.LeaderRebalanceInterval, time.Second, 1),
			"How often that is done."},
		{"controlled.shutdown.enable", "true", restart, boolean(&c.ControlledShutdown),
			"Hand leadership to other brokers before stopping."},
		{KafkaCompatibleName, "false", live, boolean(&c.KafkaCompatible),
			"Offer only what Kafka 3.9 can take over. Brokers set it for the cluster when Kafka has been a member; see [Migration](migration.md). Ringlog only."},
		{"controller.socket.timeout.ms", "30000", restart, millis(&c.RequestTimeout, 1),
			"Time allowed for a request between the controller and a broker."},
	}
}

func replicationSettings(r *Replication) []brokerSetting {
	const selectors = "org.apache.kafka.common.replica."
	selector := value{kmsg.ConfigTypeString, selectors + "RackAwareReplicaSelector, or nothing", func(text string) error {
		class := strings.TrimPrefix(text, selectors)
		if class != "" && class != "RackAwareReplicaSelector" && class != "LeaderSelector" {
			return errUnacceptable
		}
		r.RackAwareReads = class == "RackAwareReplicaSelector"
		return nil
	}}
	return []brokerSetting{
		{"replica.lag.time.max.ms", "30000", restart, millis(&r.MaxLag, 1),
			"A follower that has not caught up for this long leaves the in-sync set."},
		{"replica.fetch.wait.max.ms", "500", restart, millis(&r.FetchWait, 0),
			"How long a follower's fetch waits for records."},
		{"replica.fetch.backoff.ms", "100", restart, millis(&r.FetchBackoff, 0),
			"A follower's pause after an error."},
		{"replica.fetch.min.bytes", "1", restart, number(&r.FetchMinBytes, 0),
			"Bytes that a follower's fetch waits for."},
		{"replica.fetch.max.bytes", "1048576", restart, number(&r.FetchMaxBytes, 1),
			"Bytes that a follower asks of each partition."},
		{"replica.fetch.response.max.bytes", "10485760", restart, number(&r.FetchResponseBytes, 1),
			"Bytes that a follower asks for in all."},
		{"replica.socket.timeout.ms", "30000", restart, millis(&r.SocketTimeout, 1),
			"A follower reconnects to a leader that is silent for this long."},
		{"replica.selector.class", "", restart, selector,
			"The rack-aware selector sends consumers that set `client.rack` to a follower in their rack."},
		{"leader.replication.throttled.rate", unlimited, live, long(&r.LeaderThrottle, 0),
			"Bytes a second that a leader sends to throttled replicas that are out of sync."},
		{"follower.replication.throttled.rate", unlimited, live, long(&r.FollowerThrottle, 0),
			"Bytes a second that such replicas fetch."},
		{"replica.alter.log.dirs.io.max.bytes.per.second", unlimited, live, long(&r.MoveThrottle, 0),
			"Bytes a second moved between log directories."},
	}
}

func cleanerSettings(c *Cleaner) []brokerSetting {
	return []brokerSetting{
		{"log.cleaner.enable", "true", restart, boolean(&c.Enabled),
			"Compact the topics that ask for it, the internal ones among them."},
		{"log.cleaner.dedupe.buffer.size", "134217728", live, long(&c.MapBytes, 1024),
			"Most memory for keys. More keys take more passes. The default is lower with little memory."},
		{"log.cleaner.io.max.bytes.per.second", "1.7976931348623157E308", live, decimal(&c.MaxBytesPerSecond, "a number, at least 1", 1, math.MaxFloat64),
			"Bytes a second that compaction reads and writes."},
		{"log.cleaner.backoff.ms", "15000", live, millis(&c.Backoff, 0),
			"Pause when nothing needs compacting."},
	}
}

func groupSettings(g *Groups, o *Offsets) []brokerSetting {
	return []brokerSetting{
		{"group.min.session.timeout.ms", "6000", restart, millis(&g.MinSessionTimeout, 0),
			"Shortest session that a member of a classic group may ask for."},
		{"group.max.session.timeout.ms", "1800000", restart, millis(&g.MaxSessionTimeout, 1),
			"Longest such session."},
		{"group.initial.rebalance.delay.ms", "3000", restart, millis(&g.InitialRebalanceDelay, 0),
			"Longest that a new classic group gathers a burst of joining members. A lone member does not wait for it."},
		{"group.max.pending.members", "10000", restart, number(&g.MaxPendingMembers, 1),
			"Most members that have been given an id and have yet to join with it. Ringlog only."},
		{"group.max.count", "1000000", restart, number(&g.MaxCount, 1),
			"Most groups in the cluster, shared equally among the partitions of `__consumer_offsets`. Ringlog only."},
		{"group.max.total.bytes", "17179869184", restart, long(&g.MaxTotalBytes, 1<<20),
			"Memory for the members and offsets of this broker's groups; when it is spent, new groups are refused. The default is at most an eighth of the memory. Ringlog only."},
		{"group.max.size", "10000", restart, number(&g.MaxSize, 1),
			"Most members of a classic group."},
		{"group.consumer.session.timeout.ms", "45000", restart, millis(&g.ConsumerSessionTimeout, 1),
			"Session of a member under `group.protocol=consumer`."},
		{"group.consumer.heartbeat.interval.ms", "5000", restart, millis(&g.ConsumerHeartbeatInterval, 1),
			"Time between such a member's heartbeats."},
		{"group.consumer.max.size", "10000", restart, number(&g.ConsumerMaxSize, 1),
			"Most members of such a group."},
		{"group.consumer.assignors", "uniform,range", restart, someOf(func(names []string) { g.ConsumerAssignors = names }, "uniform", "range"),
			"Assignors on offer to such groups; the first is the default."},
		{"offsets.topic.num.partitions", "50", restart, number(&o.Topic.Partitions, 1),
			"Partitions of `__consumer_offsets`."},
		{"offsets.topic.replication.factor", "3", restart, short(&o.Topic.ReplicationFactor, 1),
			"Its copies. A smaller cluster adds them as brokers join."},
		{"offsets.topic.segment.bytes", "104857600", restart, number(&o.Topic.SegmentBytes, 14),
			"Its segment size."},
		{"offsets.retention.minutes", "10080", restart, duration(&o.Retention, time.Minute, 1),
			"How long offsets outlive their group's last member."},
		{"offsets.retention.check.interval.ms", "600000", restart, millis(&o.RetentionCheckInterval, 1),
			"How often expired offsets are removed."},
		{"offsets.commit.timeout.ms", "5000", restart, millis(&o.CommitTimeout, 1),
			"Time allowed for a commit to be replicated."},
		{"offset.metadata.max.bytes", "4096", restart, number(&o.MaxMetadataBytes, 0),
			"Longest metadata on a committed offset."},
	}
}

func txnSettings(t *Txn) []brokerSetting {
	return []brokerSetting{
		{"transaction.max.timeout.ms", "900000", restart, millis(&t.MaxTimeout, 1),
			"Longest transaction timeout that a producer may ask for."},
		{"transactional.id.expiration.ms", "604800000", restart, millis(&t.IDExpiry, 1),
			"How long an idle transactional id is remembered."},
		{"transactional.id.max.count", "10000000", restart, number(&t.MaxIDs, 1),
			"Most transactional ids in the cluster, shared equally among the partitions of `__transaction_state`. Ringlog only."},
		{"transaction.partition.verification.enable", "true", restart, boolean(&t.VerifyPartitions),
			"Check with the coordinator that a write belongs to an open transaction."},
		{"transaction.state.log.num.partitions", "50", restart, number(&t.Topic.Partitions, 1),
			"Partitions of `__transaction_state`."},
		{"transaction.state.log.replication.factor", "3", restart, short(&t.Topic.ReplicationFactor, 1),
			"Its copies. A smaller cluster adds them as brokers join."},
		{"transaction.state.log.min.isr", "2", restart, number(&t.MinISR, 1),
			"Its `min.insync.replicas`, where it has more copies than that."},
		{"transaction.state.log.segment.bytes", "104857600", restart, number(&t.Topic.SegmentBytes, 14),
			"Its segment size."},
	}
}
