// Package config holds Ringlog's settings under Kafka's names. One table drives
// parsing, validation, DescribeConfigs and the reference page.
//
// A value comes from the first of these that has it: the topic, this broker's
// dynamic settings, the cluster's dynamic defaults, the properties file, the
// table. A Broker or Topic never changes once built, so any goroutine may read
// it; a change of settings builds a new one.
package config

import (
	"log/slog"
	"math"
	"slices"
	"time"
)

// Forever is the longest duration. Larger counts of milliseconds, such as
// Kafka's 9223372036854775807, become it: compare with it, do not add to it.
const Forever time.Duration = math.MaxInt64

// Auto is the value of a number that the broker chooses for itself.
const Auto = -1

// Broker is one broker's settings.
type Broker struct {
	ID       int32 // or Auto
	Rack     string
	LogLevel slog.Level

	IO          IO
	Network     Network
	HTTP        HTTP
	Storage     Storage
	ZooKeeper   ZooKeeper
	Cluster     Cluster
	Replication Replication
	Cleaner     Cleaner
	Groups      Groups
	Offsets     Offsets
	Txn         Txn
	Access      Access

	// TopicDefaults are the settings of a topic that overrides nothing.
	TopicDefaults Topic

	layers layers
}

// IO configures the event loops.
type IO struct {
	Engine string // auto, uring or epoll
	Loops  int    // or Auto
	Pin    bool
}

// Network configures listeners and connections.
type Network struct {
	Listeners []Listener
	// Advertised has an entry for each of Listeners, in the same order. Port 0
	// stands for the port that the listener is given.
	Advertised          []Listener
	InterBrokerListener string
	// InterBrokerLogin is zero unless that listener is SASL and there can be other brokers.
	InterBrokerLogin Login
	// Security has an entry for each of Listeners, by name.
	Security map[string]*Security

	MaxRequestBytes      int
	MaxBufferedBytes     int64
	MaxConnections       int
	MaxConnectionsPerIP  int
	MaxConnectionsByHost map[string]int // overrides of that
	MaxConnectionRate    int            // a second
	LoginTimeout         time.Duration
	MaxIdle              time.Duration
	MaxFetchBytes        int
	MaxDescribed         int // partitions in one DescribeTopicPartitions reply

	hostName             string // for listeners without one; by default the kernel's
	advertisesHostName   bool
	protocols            map[string]Protocol
	interBrokerMechanism string
	interBrokerProtocol  string
	shared               Security // what listeners start from
}

// Storage configures the log directories.
type Storage struct {
	Dirs                 []string
	TailBytes            int64
	JournalBytes         int64
	CachedBytesPerSecond int64
	ReservedBytes        int64
	ScrubBytesPerSecond  int64
	ScrubInterval        time.Duration
	MaxOpenFiles         int
	MaxProducers         int64
	ProducerExpiry       time.Duration
}

// ZooKeeper says where the cluster's metadata is kept.
type ZooKeeper struct {
	Connect        string // empty for the embedded store
	SessionTimeout time.Duration
	ConnectTimeout time.Duration
	Security       ZooKeeperSecurity
}

// Cluster configures the controller and the creation of topics.
type Cluster struct {
	MaxReservedID           int32
	AutoCreateTopics        bool
	DeleteTopics            bool
	Partitions              int32
	ReplicationFactor       int16 // or Auto
	AutoLeaderRebalance     bool
	LeaderRebalanceInterval time.Duration
	ControlledShutdown      bool
	KafkaCompatible         bool
	RequestTimeout          time.Duration // between controller and broker
}

// Replication configures leaders and followers.
type Replication struct {
	MaxLag             time.Duration
	FetchWait          time.Duration
	FetchBackoff       time.Duration
	FetchMinBytes      int32
	FetchMaxBytes      int32 // for each partition
	FetchResponseBytes int32
	SocketTimeout      time.Duration
	RackAwareReads     bool

	// Bytes per second; math.MaxInt64 when unthrottled.
	LeaderThrottle   int64
	FollowerThrottle int64
	MoveThrottle     int64 // between log directories
}

// Cleaner configures compaction.
type Cleaner struct {
	Enabled           bool
	MapBytes          int64
	MaxBytesPerSecond float64 // math.MaxFloat64 when unthrottled
	Backoff           time.Duration
}

// Groups configures the group coordinator.
type Groups struct {
	MinSessionTimeout     time.Duration
	MaxSessionTimeout     time.Duration
	InitialRebalanceDelay time.Duration
	MaxPendingMembers     int
	MaxSize               int
	MaxCount              int
	MaxTotalBytes         int64

	// The Consumer settings govern KIP-848 groups.
	ConsumerSessionTimeout    time.Duration
	ConsumerHeartbeatInterval time.Duration
	ConsumerMaxSize           int
	ConsumerAssignors         []string
}

// InternalTopic shapes a coordinator's topic when it is created.
type InternalTopic struct {
	Partitions        int32
	ReplicationFactor int16
	SegmentBytes      int32
}

// Offsets configures committed offsets.
type Offsets struct {
	Topic                  InternalTopic
	Retention              time.Duration
	RetentionCheckInterval time.Duration
	CommitTimeout          time.Duration
	MaxMetadataBytes       int
}

// Txn configures the transaction coordinator.
type Txn struct {
	Topic            InternalTopic
	MinISR           int
	MaxTimeout       time.Duration
	IDExpiry         time.Duration
	MaxIDs           int
	VerifyPartitions bool
}

// Topic is one topic's settings.
type Topic struct {
	Delete         bool          // cleanup.policy includes delete
	Compact        bool          // cleanup.policy includes compact
	Retention      time.Duration // negative for no limit
	RetentionBytes int64         // negative for no limit

	SegmentBytes       int32
	SegmentAge         time.Duration
	SegmentJitter      time.Duration
	SegmentIndexBytes  int32
	IndexIntervalBytes int32

	Durable       bool // durability=disk
	FlushMessages int64
	FlushInterval time.Duration

	MaxMessageBytes    int32
	Compression        string // producer, uncompressed, gzip, snappy, lz4 or zstd
	LogAppendTime      bool
	TimestampBeforeMax time.Duration
	TimestampAfterMax  time.Duration

	DeleteRetention  time.Duration
	MinCompactionLag time.Duration
	MaxCompactionLag time.Duration
	MinDirtyRatio    float64

	MinISR            int
	UncleanElection   bool
	LeaderThrottled   Replicas
	FollowerThrottled Replicas
}

// Replicas is a set of a topic's replicas.
type Replicas struct {
	all    bool
	listed []replica
}

type replica struct{ partition, broker int32 }

// Has reports whether the set holds broker's copy of partition.
func (r Replicas) Has(partition, broker int32) bool {
	return r.all || slices.Contains(r.listed, replica{partition, broker})
}
