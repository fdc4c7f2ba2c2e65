package group

import (
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/daemon/coordinator"
)

// never is the expiry time of an offset that follows the broker's retention.
const never = -1

// committed is a group's offset in one partition.
type committed struct {
	offset        int64
	leaderEpoch   int32
	metadata      string
	topicID       [16]byte // zero if the record did not say
	committedAtMs int64
	expiresAtMs   int64
	position      int64 // of its record; of two offsets, the later one stands
}

// belongsTo is false for an offset in an earlier topic of the same name.
func (c *committed) belongsTo(t Topic) bool { return c.topicID == t.ID || c.topicID == [16]byte{} }

// offsetTable holds offsets by topic and partition.
type offsetTable map[string]map[int32]committed

// put returns the bytes of memory that the table has grown by, as do remove and merge.
func (t offsetTable) put(topic []byte, partition int32, c committed) (growth int) {
	partitions := t[string(topic)]
	if partitions == nil {
		partitions, growth = map[int32]committed{}, offsetTopicBytes+len(topic)
		t[string(topic)] = partitions
	}
	if old, ok := partitions[partition]; ok {
		growth -= old.weight()
	}
	partitions[partition] = c
	return growth + c.weight()
}

func (t offsetTable) remove(topic string, partition int32) (growth int) {
	old, ok := t[topic][partition]
	if !ok {
		return 0
	}
	if delete(t[topic], partition); len(t[topic]) == 0 {
		delete(t, topic)
		growth -= offsetTopicBytes + len(topic)
	}
	return growth - old.weight()
}

func (g *group) applyOffset(topic []byte, partition int32, r *coordinator.Record) error {
	if r.Value == nil {
		g.charge(g.offsets.remove(string(topic), partition))
		for _, table := range g.pending {
			g.charge(table.remove(string(topic), partition))
		}
		return nil
	}
	c, err := readOffset(r.Value)
	if err != nil {
		return err
	}
	c.position = r.Position
	if r.ProducerID == coordinator.NoProducer {
		g.charge(g.offsets.put(topic, partition, c))
	} else {
		g.charge(g.pendingOf(r.ProducerID).put(topic, partition, c))
	}
	return nil
}

// Offset is one partition's part in a commit, a fetch or a deletion.
type Offset struct {
	Topic       string // if empty, TopicID names the topic
	TopicID     [16]byte
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	Err         error // set by the shard, which leaves an offset alone that comes with one
}

// resolve fills in the topic's name or id, or sets Err.
func (o *Offset) resolve(topics Topics) {
	if o.Err != nil {
		return
	}
	topic, ok := topics.ByName(o.Topic)
	if o.Topic == "" && o.TopicID != [16]byte{} {
		if topic, ok = topics.ByID(o.TopicID); !ok {
			o.Err = kerr.UnknownTopicID
			return
		}
	}
	if ok {
		o.Topic, o.TopicID = topic.Name, topic.ID
	}
	if o.Partition < 0 || o.Partition >= topic.Partitions {
		o.Err = kerr.UnknownTopicOrPartition
	}
}

// Identity is who a request claims to come from. A client that is no member
// sends generation -1 and no ids.
type Identity struct {
	MemberID   string
	InstanceID string
	Generation int32 // or member epoch
}

func (who Identity) isAnonymous() bool {
	return who.Generation < 0 && who.MemberID == "" && who.InstanceID == ""
}

// Commit asks to store offsets. The shard keeps none of its strings.
type Commit struct {
	Group string
	Identity
	// KnowsMemberEpochs is set for request versions that KIP-848 members use.
	KnowsMemberEpochs bool
	// RetentionMs, if it is not negative, replaces the broker's retention.
	RetentionMs int64
	Offsets     []Offset
}

// Commit stores the offsets that are valid, and sets Err on the others. If it
// returns an error, none was stored.
func (s *Shard) Commit(c *Commit) error {
	if err := s.checkCommitter(c, false); err != nil {
		for i := range c.Offsets { // an unknown partition says so, whoever asks
			c.Offsets[i].resolve(s.env.Topics())
		}
		return err
	}
	if err := s.stageOffsets(c, coordinator.NoProducer); err != nil {
		return err
	}
	return commitError(s.core.Write())
}

func commitError(err error) error {
	if errors.Is(err, kerr.MessageTooLarge) {
		return kerr.InvalidCommitOffsetSize
	}
	return err
}

func (s *Shard) checkCommitter(c *Commit, transactional bool) error {
	g := s.groups[c.Group]
	switch {
	case c.Generation < 0 && (g == nil || !g.hasMembers()):
		return s.admit(c.Group)
	case transactional && c.isAnonymous():
		return nil // before KIP-447, producers did not name the member
	case g == nil && c.KnowsMemberEpochs && !transactional:
		return kerr.GroupIDNotFound
	case g == nil:
		return kerr.IllegalGeneration
	case g.classic != nil:
		return g.classic.checkCommitter(c.Identity, transactional)
	case g.consumer != nil:
		return g.consumer.checkCommitter(c, transactional)
	}
	return kerr.UnknownMemberID
}

func (s *Shard) affordOffsets(c *Commit, producerID int64) error {
	g := s.groups[c.Group]
	if g == nil || !s.memoryIsShort() {
		return nil // a new group has been admitted
	}
	table := g.offsets
	if producerID != coordinator.NoProducer {
		table = g.pending[producerID]
	}
	return s.afford(g, table.growthBy(c.Offsets))
}

func (s *Shard) stageOffsets(c *Commit, producerID int64) error {
	topics := s.env.Topics()
	for i := range c.Offsets {
		s.env.checkOffset(&c.Offsets[i], topics)
	}
	if err := s.affordOffsets(c, producerID); err != nil {
		return err
	}
	stored := committed{committedAtMs: s.core.Now().UnixMilli(), expiresAtMs: never}
	if at := stored.committedAtMs + c.RetentionMs; at >= stored.committedAtMs { // neither negative nor overflowing
		stored.expiresAtMs = at
	}
	for i := range c.Offsets {
		o := &c.Offsets[i]
		if o.Err != nil {
			continue
		}
		stored.offset, stored.leaderEpoch, stored.metadata, stored.topicID = o.Offset, o.LeaderEpoch, o.Metadata, o.TopicID
		s.key = appendOffsetKey(s.key[:0], c.Group, o.Topic, o.Partition)
		s.value = stored.appendTo(s.value[:0])
		s.core.Add(s.key, s.value)
	}
	return nil
}

// checkOffset sets o.Err if o cannot be committed.
func (l *Limits) checkOffset(o *Offset, topics Topics) {
	if o.resolve(topics); o.Err == nil && len(o.Metadata) > l.MaxOffsetMetadataBytes {
		o.Err = kerr.OffsetMetadataTooLarge
	}
}

// Fetch asks for a group's offsets.
type Fetch struct {
	Group string
	Identity
	// RequireStable refuses offsets that an open transaction may yet change.
	RequireStable bool
	// All asks for every offset, instead of those listed in Offsets.
	All     bool
	Offsets []Offset
}

// Fetch fills in f.Offsets, with -1 where nothing is committed.
func (s *Shard) Fetch(f *Fetch) error {
	g := s.groups[f.Group]
	if g == nil {
		g = &group{}
	}
	if g.consumer != nil && !f.isAnonymous() {
		if _, err := g.consumer.memberAtEpoch(f.Identity); err != nil {
			return err
		}
	}
	topics := s.env.Topics()
	if f.All {
		f.Offsets = g.listOffsets(topics)
	}
	for i := range f.Offsets {
		o := &f.Offsets[i]
		if o.Offset, o.LeaderEpoch = -1, -1; o.Err != nil {
			continue
		}
		if o.resolve(topics); errors.Is(o.Err, kerr.UnknownTopicID) {
			continue
		}
		exists := o.Err == nil
		o.Err = nil
		c, ok := g.offsets[o.Topic][o.Partition]
		switch {
		case f.RequireStable && g.isPending(o.Topic, o.Partition):
			o.Err = kerr.UnstableOffsetCommit
		case ok && (!exists || c.belongsTo(Topic{ID: o.TopicID})):
			o.Offset, o.LeaderEpoch, o.Metadata = c.offset, c.leaderEpoch, c.metadata
		}
	}
	return nil
}

// listOffsets names the partitions that have offsets, in order.
func (g *group) listOffsets(topics Topics) []Offset {
	var listed []Offset
	for name, partitions := range inOrder(g.offsets) {
		topic, exists := topics.ByName(name)
		listed = slices.Grow(listed, len(partitions))
		for _, partition := range slices.Sorted(maps.Keys(partitions)) {
			if c := partitions[partition]; !exists || c.belongsTo(topic) {
				listed = append(listed, Offset{Topic: name, Partition: partition})
			}
		}
	}
	return listed
}
