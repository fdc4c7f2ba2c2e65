package segment

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/ring"
	"ringlog/segment/disk"
)

// Options configures a Store.
type Options struct {
	Dirs []string
	FS   disk.FS
	// Loops do the I/O that goroutines ask for. They must run until Close returns.
	Loops  []*ring.Loop
	Logger *slog.Logger

	// TailBytes bounds all tails together. Past it the store is Congested.
	TailBytes int64
	// JournalBytes bounds each journal. While one is full, logs write their own files.
	JournalBytes int64
	// CachedBytesPerSecond is the rate past which a directory's large writes bypass
	// the page cache, or Unlimited.
	CachedBytesPerSecond int64
	// ReservedBytes of each filesystem stay free: appends that need them are refused.
	ReservedBytes int64
	// MaxOpenFiles bounds the segment files that stay open while nobody uses them.
	MaxOpenFiles int
	// ProducerExpiryMs is how long an idle producer is remembered.
	ProducerExpiryMs int64
	// MaxProducers, unless it is zero, bounds the producers that all logs together
	// remember. Past it a log refuses those that it does not know.
	MaxProducers int64
}

// Unlimited turns off a limit in a Config.
const Unlimited = -1

// Config holds a topic's settings, as far as they concern its logs.
type Config struct {
	// Sync makes Durable mean stable storage, rather than the page cache.
	Sync bool
	// FlushMessages and FlushMs bound what stays unsynced without Sync.
	FlushMessages, FlushMs int64

	SegmentBytes       int64
	SegmentMs          int64
	SegmentJitterMs    int64
	IndexBytes         int64
	IndexIntervalBytes int64

	// RetentionMs and RetentionBytes must be Unlimited on a topic that only compacts.
	RetentionMs, RetentionBytes int64

	Compaction CompactionConfig
}

// DefaultConfig holds until a log is told otherwise. It syncs, and deletes nothing.
func DefaultConfig() Config {
	return Config{
		Sync:          true,
		FlushMessages: Unlimited, FlushMs: Unlimited,
		SegmentBytes: 1 << 30, SegmentMs: Unlimited,
		IndexBytes: 10 << 20, IndexIntervalBytes: 4096,
		RetentionMs: Unlimited, RetentionBytes: Unlimited,
	}
}

// effective gives flush.messages=1 the journal, which is the cheaper way to sync.
func (c Config) effective() Config {
	c.Sync = c.Sync || c.FlushMessages == 1
	return c
}

// Name is a partition's topic and number.
type Name struct {
	Topic     string
	Partition int32
}

// String is also the name of the partition's folder.
func (n Name) String() string { return n.Topic + "-" + strconv.Itoa(int(n.Partition)) }

// Errors wrap the Kafka error that a client should be given.
var (
	// ErrNeedsDisk asks the caller to leave its loop and use ReadBlocking.
	ErrNeedsDisk = errors.New("the records are not in memory")
	// ErrDiskFull refuses appends until there is room again.
	ErrDiskFull = fmt.Errorf("the log directory is full: %w", kerr.KafkaStorageError)
	// ErrOffline means that the log directory has failed. Only a restart brings it back.
	ErrOffline = fmt.Errorf("the log directory is offline: %w", kerr.KafkaStorageError)
	// ErrBusy refuses appends for the moment in which a log is cut or moved.
	ErrBusy = fmt.Errorf("the log is being truncated or moved: %w", kerr.KafkaStorageError)
	// ErrClosed means that the log was deleted or its store closed.
	ErrClosed = fmt.Errorf("the log is closed: %w", kerr.NotLeaderForPartition)
)
