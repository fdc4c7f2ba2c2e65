package group

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"ringlog/daemon/coordinator"
)

// The values of KIP-848 records have version 0 and the flexible encoding:
//
//	epoch, target epoch  epoch i32
//	topics               [id, name, partition count i32, racks []]
//	profile              instance id?, rack?, client id, client host, [topic], regex?,
//	                     rebalance timeout i32, assignor?;
//	                     tag 0, if classic: session timeout i32, [protocol, metadata]
//	target               partitions
//	progress             epoch i32, previous epoch i32, step i8, assigned, revoking
//
// A set of partitions is [topic id, [i32]].

func newValue() []byte { return kbin.AppendInt16(nil, 0) }

func (g *consumerGroup) stageEpoch(epoch int32) {
	g.shard.core.Add(recordKey(kindGroupEpoch, g.id), append(kbin.AppendInt32(newValue(), epoch), noTags))
}

func (g *consumerGroup) stageTargetEpoch(epoch int32) {
	g.shard.core.Add(recordKey(kindTargetEpoch, g.id), append(kbin.AppendInt32(newValue(), epoch), noTags))
}

func (g *consumerGroup) stageTopics(topics []Topic) {
	v := kbin.AppendCompactArrayLen(newValue(), len(topics))
	for _, t := range topics {
		v = kbin.AppendCompactString(kbin.AppendUuid(v, t.ID), t.Name)
		v = append(kbin.AppendCompactArrayLen(kbin.AppendInt32(v, t.Partitions), 0), noTags)
	}
	g.shard.core.Add(recordKey(kindGroupTopics, g.id), append(v, noTags))
}

func readTopics(r *kbin.Reader) (topics []Topic) {
	for range r.CompactArrayLen() {
		topics = append(topics, Topic{ID: r.Uuid(), Name: r.CompactString(), Partitions: r.Int32()})
		for range r.CompactArrayLen() {
			r.Int32()
			readStrings(r)
			readFirstTag(r)
		}
		readFirstTag(r)
	}
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics
}

func (g *consumerGroup) stageProfile(memberID string, p *profile) {
	v := kbin.AppendCompactNullableString(newValue(), orNull(p.instanceID))
	v = kbin.AppendCompactNullableString(v, orNull(p.rackID))
	v = kbin.AppendCompactString(kbin.AppendCompactString(v, p.client.ID), p.client.Host)
	v = kbin.AppendCompactArrayLen(v, len(p.topicNames))
	for _, name := range p.topicNames {
		v = kbin.AppendCompactString(v, name)
	}
	v = kbin.AppendCompactNullableString(v, orNull(p.topicRegex))
	v = kbin.AppendInt32(v, int32(p.rebalanceTimeout.Milliseconds()))
	v = kbin.AppendCompactNullableString(v, orNull(p.assignor))
	if p.isClassic() {
		const notNull = 1
		classic := kbin.AppendInt32([]byte{notNull}, int32(p.sessionTimeout.Milliseconds()))
		classic = kbin.AppendCompactArrayLen(classic, len(p.protocols))
		for _, offered := range p.protocols {
			classic = append(kbin.AppendCompactBytes(kbin.AppendCompactString(classic, offered.name), offered.metadata), noTags)
		}
		v = appendFirstTag(v, append(classic, noTags))
	} else {
		v = append(v, noTags)
	}
	g.shard.core.Add(recordKey(kindMemberProfile, g.id, memberID), v)
}

func readProfile(r *kbin.Reader) (profile, error) {
	p := profile{
		instanceID:       orEmpty(r.CompactNullableString()),
		rackID:           orEmpty(r.CompactNullableString()),
		client:           Client{r.CompactString(), r.CompactString()},
		topicNames:       sortedSet(readStrings(r)),
		topicRegex:       orEmpty(r.CompactNullableString()),
		rebalanceTimeout: millis(r.Int32()),
		assignor:         orEmpty(r.CompactNullableString()),
	}
	classic := kbin.Reader{Src: readFirstTag(r)}
	if classic.Int8() <= 0 {
		return p, nil
	}
	p.sessionTimeout = millis(classic.Int32())
	for range classic.CompactArrayLen() {
		offered := protocol{classic.CompactString(), slices.Clone(classic.CompactBytes())}
		if readFirstTag(&classic); !p.protocols.has(offered.name) {
			p.protocols = append(p.protocols, offered)
		}
	}
	return p, classic.Complete()
}

func readStrings(r *kbin.Reader) (list []string) {
	for range r.CompactArrayLen() {
		list = append(list, r.CompactString())
	}
	return list
}

func (g *consumerGroup) stageTarget(memberID string, target partitionSet) {
	g.shard.core.Add(recordKey(kindMemberTarget, g.id, memberID), append(target.appendTo(newValue()), noTags))
}

func (g *consumerGroup) stageProgress(memberID string, p *progress) {
	v := kbin.AppendInt32(kbin.AppendInt32(newValue(), p.epoch), p.previousEpoch)
	v = p.revoking.appendTo(p.assigned.appendTo(kbin.AppendInt8(v, int8(p.step))))
	g.shard.core.Add(recordKey(kindMemberProgress, g.id, memberID), append(v, noTags))
}

func readProgress(r *kbin.Reader) progress {
	return progress{
		epoch: r.Int32(), previousEpoch: r.Int32(), step: step(r.Int8()), assigned: readPartitions(r), revoking: readPartitions(r),
	}
}

func (s partitionSet) appendTo(dst []byte) []byte {
	var body []byte
	topics := 0
	for id, indexes := range s.byTopic() {
		topics++
		body = kbin.AppendCompactArrayLen(kbin.AppendUuid(body, id), len(indexes))
		for _, index := range indexes {
			body = kbin.AppendInt32(body, index)
		}
		body = append(body, noTags)
	}
	return append(kbin.AppendCompactArrayLen(dst, topics), body...)
}

func readPartitions(r *kbin.Reader) partitionSet {
	var list []partition
	for range r.CompactArrayLen() {
		id := r.Uuid()
		for range r.CompactArrayLen() {
			list = append(list, partition{id, r.Int32()})
		}
		readFirstTag(r)
	}
	return newPartitionSet(list)
}

func (g *consumerGroup) stageDeparture(m *consumerMember) {
	for _, kind := range []int16{kindMemberProgress, kindMemberTarget, kindMemberProfile} {
		g.shard.core.Add(recordKey(kind, g.id, m.id), nil)
	}
}

func (g *consumerGroup) stageTombstones() {
	for _, m := range inOrder(g.members) {
		g.stageDeparture(m)
	}
	for _, kind := range []int16{kindTargetEpoch, kindGroupTopics, kindGroupEpoch} {
		g.shard.core.Add(recordKey(kind, g.id), nil)
	}
}

// applyConsumer takes records in any order, since compaction keeps only the
// last of each key.
func (g *group) applyConsumer(kind int16, memberID string, record *coordinator.Record) error {
	if record.Value == nil {
		if g.consumer != nil {
			g.consumer.applyTombstone(kind, memberID)
		}
		return nil
	}
	r := &kbin.Reader{Src: record.Value}
	if r.Int16() != 0 {
		return errUnknownVersion
	}
	c := g.makeConsumer()
	switch kind {
	case kindGroupEpoch:
		c.epoch, c.changedAt = r.Int32(), time.UnixMilli(record.TimestampMs)
	case kindGroupTopics:
		c.setTopics(readTopics(r))
	case kindTargetEpoch:
		c.targetEpoch = r.Int32()
	case kindMemberTarget:
		c.targets[memberID] = readPartitions(r)
	case kindMemberProgress:
		c.setProgress(c.member(memberID), readProgress(r))
	case kindMemberProfile:
		p, err := readProfile(r)
		if err != nil {
			return err
		}
		c.setProfile(c.member(memberID), p)
	}
	return r.Complete()
}

func (g *consumerGroup) applyTombstone(kind int16, memberID string) {
	switch m := g.members[memberID]; {
	case kind == kindGroupEpoch:
		g.discard()
	case kind == kindGroupTopics:
		g.setTopics(nil)
	case kind == kindTargetEpoch:
		g.targetEpoch = 0
	case kind == kindMemberTarget:
		delete(g.targets, memberID)
	case kind == kindMemberProgress && m != nil:
		g.setProgress(m, progress{})
	case kind == kindMemberProfile && m != nil:
		g.forget(m)
	}
}
