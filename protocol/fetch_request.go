package protocol

import "math"

// MaxFetchVersion is the newest Fetch that the codec knows.
const MaxFetchVersion = 18

const (
	firstFlexibleFetch = 12
	// firstTaggedReplica is where the replica id moves into a tagged field.
	firstTaggedReplica = 15
	replicaStateTag    = 1
	// These tags are Ringlog's own, far above Kafka's, which skips them.
	compactedToTag = 10017
	repairingTag   = 10018
)

// FetchRequest is a reusable Fetch request. Fields that a version lacks decode
// to what Kafka implies, and are not encoded.
type FetchRequest struct {
	Version        int16
	ReplicaID      int32 // -1 for a consumer
	ReplicaEpoch   int64 // the follower's broker epoch, or -1
	MaxWaitMillis  int32
	MinBytes       int32
	MaxBytes       int32
	IsolationLevel int8
	SessionID      int32
	SessionEpoch   int32 // -1 without a session
	Partitions     []FetchPartition
	Forgotten      []ForgottenPartition
	Rack           string
}

// FetchPartition is one partition's part of a FetchRequest. Epochs and the log
// start offset are -1 when unknown.
type FetchPartition struct {
	Topic              Topic
	Partition          int32
	CurrentLeaderEpoch int32
	FetchOffset        int64
	LastFetchedEpoch   int32
	MaxBytes           int32
	LogStartOffset     int64
	CompactedTo        int64 // how far the follower has compacted; 0 if untold
	Repairing          bool  // the follower does not yet trust its log
}

// ForgottenPartition is a partition to drop from a fetch session.
type ForgottenPartition struct {
	Topic     Topic
	Partition int32
}

// Decode overwrites the request. Nothing in it refers to body.
func (f *FetchRequest) Decode(body []byte, version int16) error {
	r := reader{src: body, flexible: version >= firstFlexibleFetch}
	rack := f.Rack
	*f = FetchRequest{Version: version, ReplicaEpoch: -1, Partitions: f.Partitions[:0], Forgotten: f.Forgotten[:0]}
	f.ReplicaID = r.int32If(version < firstTaggedReplica, -1)
	f.MaxWaitMillis, f.MinBytes = r.int32(), r.int32()
	f.MaxBytes = r.int32If(version >= 3, math.MaxInt32)
	if version >= 4 {
		f.IsolationLevel = r.int8()
	}
	f.SessionID, f.SessionEpoch = r.int32If(version >= 7, 0), r.int32If(version >= 7, -1)
	for walk := walkTopics(&r, version); ; {
		part := extend(&f.Partitions)
		if !walk.next(&r, part.Topic.Name) {
			f.Partitions = f.Partitions[:len(f.Partitions)-1]
			break
		}
		part.Topic = walk.topic
		part.read(&r, version)
	}
	if version >= 7 {
		for walk := walkTopics(&r, version); walk.next(&r, ""); {
			f.Forgotten = append(f.Forgotten, ForgottenPartition{walk.topic, r.int32()})
		}
	}
	if version >= 11 {
		f.Rack = r.name(rack)
	}
	for range r.tags() {
		if tag, value := r.tag(); tag == replicaStateTag && version >= firstTaggedReplica {
			f.ReplicaID, f.ReplicaEpoch = value.int32(), value.int64()
			r.endTag(&value)
		}
	}
	return r.err
}

func (p *FetchPartition) read(r *reader, version int16) {
	p.Partition = r.int32()
	p.CurrentLeaderEpoch = r.int32If(version >= 9, -1)
	p.FetchOffset = r.int64()
	p.LastFetchedEpoch = r.int32If(version >= 12, -1)
	p.LogStartOffset = r.int64If(version >= 5, -1)
	p.MaxBytes, p.CompactedTo, p.Repairing = r.int32(), 0, false
	for range r.tags() {
		switch tag, value := r.tag(); tag {
		case compactedToTag:
			p.CompactedTo = value.int64()
			r.endTag(&value)
		case repairingTag:
			p.Repairing = true
		}
	}
}

// AppendTo appends the request's body at its Version.
func (f *FetchRequest) AppendTo(dst []byte) []byte {
	version := f.Version
	w := writer{buf: dst, flexible: version >= firstFlexibleFetch}
	w.int32If(version < firstTaggedReplica, f.ReplicaID)
	w.int32(f.MaxWaitMillis)
	w.int32(f.MinBytes)
	w.int32If(version >= 3, f.MaxBytes)
	if version >= 4 {
		w.int8(f.IsolationLevel)
	}
	w.int32If(version >= 7, f.SessionID)
	w.int32If(version >= 7, f.SessionEpoch)
	writeTopics(&w, version, len(f.Partitions),
		func(i int) *Topic { return &f.Partitions[i].Topic },
		func(i int) { f.Partitions[i].write(&w, version) })
	if version >= 7 {
		writeTopics(&w, version, len(f.Forgotten),
			func(i int) *Topic { return &f.Forgotten[i].Topic },
			func(i int) { w.int32(f.Forgotten[i].Partition) })
	}
	if version >= 11 {
		w.text(f.Rack)
	}
	if follower := version >= firstTaggedReplica && f.ReplicaID != -1; w.tags(follower) && follower {
		w.tag(replicaStateTag, 4+8+1)
		w.int32(f.ReplicaID)
		w.int64(f.ReplicaEpoch)
		w.tags()
	}
	return w.buf
}

func (p *FetchPartition) write(w *writer, version int16) {
	w.int32(p.Partition)
	w.int32If(version >= 9, p.CurrentLeaderEpoch)
	w.int64(p.FetchOffset)
	w.int32If(version >= 12, p.LastFetchedEpoch)
	w.int64If(version >= 5, p.LogStartOffset)
	w.int32(p.MaxBytes)
	if !w.tags(p.CompactedTo != 0, p.Repairing) {
		return
	}
	w.compactedTag(p.CompactedTo)
	if p.Repairing {
		w.tag(repairingTag, 0)
	}
}

func (w *writer) compactedTag(offset int64) {
	if offset != 0 {
		w.tag(compactedToTag, 8)
		w.int64(offset)
	}
}
