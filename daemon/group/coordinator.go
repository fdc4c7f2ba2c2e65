package group

import (
	"iter"
	"log/slog"
	"uuid"

	"ringlog/daemon/cluster/metadata"
	"ringlog/daemon/config"
	"ringlog/daemon/coordinator"
)

// Coordinator runs a Shard for each partition of __consumer_offsets that this
// broker leads. It is safe for concurrent use.
type Coordinator struct {
	*coordinator.Runtime[*Shard]
	env *Environment
}

// NewCoordinator returns a coordinator that leads nothing yet. The functions must not block.
func NewCoordinator(cfg *config.Broker, view func() *metadata.View, classicOnly func() bool, logger *slog.Logger) *Coordinator {
	groups, offsets := cfg.Groups, cfg.Offsets
	env := &Environment{
		MaxGroups: groups.MaxCount, MaxBytes: groups.MaxTotalBytes,
		MinSessionTimeout: groups.MinSessionTimeout, MaxSessionTimeout: groups.MaxSessionTimeout,
		MaxGatherTime: groups.InitialRebalanceDelay, MaxClassicSize: groups.MaxSize, MaxHalfJoined: groups.MaxPendingMembers,
		ConsumerSessionTimeout: groups.ConsumerSessionTimeout, ConsumerHeartbeatInterval: groups.ConsumerHeartbeatInterval,
		MaxConsumerSize: groups.ConsumerMaxSize, Assignors: groups.ConsumerAssignors,
		MaxOffsetMetadataBytes: offsets.MaxMetadataBytes,
		OffsetRetention:        offsets.Retention, RetentionCheckInterval: offsets.RetentionCheckInterval,
		Topics:      func() Topics { return viewTopics{view()} },
		ClassicOnly: classicOnly,
		NewID:       func() string { return uuid.New().String() },
		Logger:      logger,
		HidesTopics: cfg.Access.Authorize,
	}
	return &Coordinator{env: env, Runtime: coordinator.New(coordinator.Options[*Shard]{
		Partitions: func() int32 {
			topic, _ := env.Topics().ByName(metadata.OffsetsTopic)
			return topic.Partitions
		},
		NewMachine:    func(core *coordinator.Core, _, _ int32) *Shard { return NewShard(core, env) },
		Unloaded:      (*Shard).Stop,
		CommitTimeout: offsets.CommitTimeout,
		Logger:        logger.With("topic", metadata.OffsetsTopic),
	})}
}

// TopicDeleted removes a topic's offsets. A shard that cannot write now leaves
// them to expire, and hides them from a new topic of the same name.
func (c *Coordinator) TopicDeleted(name string) {
	for _, partition := range c.Led() {
		if err := c.Peek(partition, func(s *Shard) error { return s.DeleteTopic(name) }); err != nil {
			c.env.Logger.Debug("a deleted topic's offsets are left to expire", "topic", name, "error", err)
		}
	}
}

// CheckOffset sets o.Err if o cannot be committed.
func (c *Coordinator) CheckOffset(o *Offset) { c.env.checkOffset(o, c.env.Topics()) }

// viewTopics is the Topics of a metadata view.
type viewTopics struct{ view *metadata.View }

func (v viewTopics) ByName(name string) (Topic, bool) { return topicOf(v.view.Topic(name)) }
func (v viewTopics) ByID(id [16]byte) (Topic, bool)   { return topicOf(v.view.TopicByID(id)) }

func (v viewTopics) All() iter.Seq[Topic] {
	return func(yield func(Topic) bool) {
		for _, t := range v.view.Topics() {
			if topic, _ := topicOf(t); !yield(topic) {
				return
			}
		}
	}
}

func topicOf(t *metadata.Topic) (Topic, bool) {
	if t == nil {
		return Topic{}, false
	}
	return Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions))}, true
}
