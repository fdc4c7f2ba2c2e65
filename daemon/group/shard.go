package group

import (
	"iter"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/coordinator"
)

// Limits are the broker's settings for groups.
type Limits struct {
	MaxGroups int   // in the cluster; a new one gets PolicyViolation
	MaxBytes  int64 // of memory for the broker's groups; see afford

	MinSessionTimeout time.Duration
	MaxSessionTimeout time.Duration
	MaxGatherTime     time.Duration // longest that a classic round waits for more newcomers
	MaxClassicSize    int           // more members get GroupMaxSizeReached
	MaxHalfJoined     int           // for each shard; one more makes it forget the oldest

	ConsumerSessionTimeout    time.Duration
	ConsumerHeartbeatInterval time.Duration
	MaxConsumerSize           int      // more members get GroupMaxSizeReached
	Assignors                 []string // the first is the default

	MaxOffsetMetadataBytes int // more gets OffsetMetadataTooLarge
	OffsetRetention        time.Duration
	RetentionCheckInterval time.Duration
}

// Topic is what groups need to know of a topic.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
}

// Topics is an immutable snapshot of the cluster's topics. Snapshots that
// compare equal hold the same topics.
type Topics interface {
	ByName(name string) (Topic, bool)
	ByID(id [16]byte) (Topic, bool)
	All() iter.Seq[Topic]
}

// Environment is what shards are given. Its functions must not block.
type Environment struct {
	Limits
	Topics func() Topics
	// ClassicOnly keeps consumer groups from forming. Those that have members carry on.
	ClassicOnly func() bool
	NewID       func() string // the unique part of a member id
	Logger      *slog.Logger
	// HidesTopics says that members differ in their Sight.
	HidesTopics bool

	ledger ledger
}

// Client identifies the sender of a request.
type Client struct{ ID, Host string }

// retryWriteAfter is when a timer whose write was refused tries again.
const retryWriteAfter = time.Second

// Shard holds the groups of one partition.
type Shard struct {
	env          *Environment
	core         *coordinator.Core
	groups       map[string]*group
	transactions map[int64]*transaction // by producer id
	roll         coordinator.Roll
	held         holding
	halfJoined   halfJoined
	sweep        coordinator.Timer
	key, value   []byte // scratch space for offset records
}

// NewShard returns a shard with no groups.
func NewShard(core *coordinator.Core, env *Environment) *Shard {
	s := &Shard{env: env, core: core, groups: map[string]*group{}, transactions: map[int64]*transaction{}}
	s.roll = coordinator.Roll{Setting: "group.max.count", Logger: env.Logger}
	s.sweep.Fire = s.expire
	return s
}

// Start gives every loaded member a whole session in which to find this broker.
func (s *Shard) Start() {
	s.enterLedger()
	s.core.Set(&s.sweep, s.env.RetentionCheckInterval)
	for _, g := range inOrder(s.groups) {
		if g.classic != nil && g.consumer != nil {
			// A Kafka broker that skips KIP-848 records ran the group since.
			g.consumer.stageTombstones()
			if err := s.core.Write(); err != nil {
				g.consumer.discard()
			}
		}
		if g.classic != nil {
			g.classic.resume()
		} else if g.consumer != nil {
			g.consumer.resume()
		}
	}
}

// group is everything that is kept under one group id.
type group struct {
	id         string
	shard      *Shard
	offsets    offsetTable
	pending    map[int64]offsetTable // offsets in open transactions, by producer id
	classic    *classicGroup
	consumer   *consumerGroup
	converting bool
	bytes      int // of memory
	usualBytes int // the most that it has taken while memory was not short
}

// group finds or adds a group. It takes bytes so that finding does not allocate.
func (s *Shard) group(id []byte) *group {
	g := s.groups[string(id)]
	if g == nil {
		g = &group{id: string(id), shard: s, offsets: offsetTable{}}
		s.groups[g.id] = g
		s.roll.Add(g.id)
		g.charge(groupBytes + len(id))
	}
	return g
}

// admit refuses a request that would make one group too many.
func (s *Shard) admit(id string) error {
	if s.groups[id] != nil {
		return nil
	}
	if err := s.afford(nil, groupBytes); err != nil {
		return err
	}
	topic, _ := s.env.Topics().ByName(metadata.OffsetsTopic)
	return s.roll.Admit(id, s.env.MaxGroups, topic.Partitions, s.core.Now())
}

// prune forgets the group once nothing is kept under its id.
func (g *group) prune() {
	if !g.converting && g.classic == nil && g.consumer == nil && len(g.offsets) == 0 && len(g.pending) == 0 && g.shard.groups[g.id] == g {
		delete(g.shard.groups, g.id)
		g.shard.roll.Remove(g.id)
		g.charge(-groupBytes - len(g.id))
	}
}

func (g *group) size() (members int) {
	if g.classic != nil {
		members += len(g.classic.members)
	}
	if g.consumer != nil {
		members += len(g.consumer.members)
	}
	return members
}

func (g *group) hasMembers() bool { return g.size() > 0 }

func (g *group) log(message string, args ...any) {
	g.shard.env.Logger.Info(message, append([]any{"group", g.id}, args...)...)
}

func checkGroupID(id string) error {
	if id == "" {
		return kerr.InvalidGroupID
	}
	return nil
}

// inOrder ranges over m by key, so that runs repeat. The body may change m:
// entries that it deletes are skipped.
func inOrder[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if v, ok := m[key]; ok && !yield(key, v) {
				return
			}
		}
	}
}

// orEmpty and orNull convert between nullable strings and ours, in which
// empty means absent.
func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
