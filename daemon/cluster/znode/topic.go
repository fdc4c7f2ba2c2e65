package znode

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
)

// Assignment is the brokers that hold a partition, the preferred leader first.
// During a reassignment Replicas includes both Adding and Removing.
type Assignment struct {
	Replicas, Adding, Removing []int32
}

// Moving reports whether a reassignment is under way.
func (a Assignment) Moving() bool { return len(a.Adding)+len(a.Removing) > 0 }

// Equal reports whether the two list the same brokers in the same order.
func (a Assignment) Equal(b Assignment) bool {
	return slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Adding, b.Adding) && slices.Equal(a.Removing, b.Removing)
}

// CheckReplicas refuses a list that is empty, or has a negative or repeated id.
func CheckReplicas(replicas []int32) error {
	sorted := slices.Sorted(slices.Values(replicas))
	switch {
	case len(sorted) == 0:
		return errors.New("the list of replicas is empty")
	case sorted[0] < 0:
		return fmt.Errorf("%d is not a broker id", sorted[0])
	case len(slices.Compact(sorted)) < len(replicas):
		return errors.New("the list of replicas names a broker twice")
	}
	return nil
}

// Layout is the contents of a Topic node. Old tools leave the ID zero.
type Layout struct {
	ID         [16]byte
	Partitions []Assignment
}

type layoutJSON struct {
	Version  int             `json:"version"`
	ID       string          `json:"topic_id,omitempty"`
	Replicas map[int][]int32 `json:"partitions"`
	Adding   map[int][]int32 `json:"adding_replicas"`
	Removing map[int][]int32 `json:"removing_replicas"`
}

// Encode is the contents of a Topic node.
func (l Layout) Encode() []byte {
	v := layoutJSON{Version: 3, Replicas: map[int][]int32{}, Adding: map[int][]int32{}, Removing: map[int][]int32{}}
	if l.ID != [16]byte{} {
		v.ID = IDText(l.ID)
	}
	for i, a := range l.Partitions {
		v.Replicas[i] = a.Replicas
		if len(a.Adding) > 0 {
			v.Adding[i] = a.Adding
		}
		if len(a.Removing) > 0 {
			v.Removing[i] = a.Removing
		}
	}
	return encode(v)
}

// DecodeLayout reads a Topic node.
func DecodeLayout(data []byte) (l Layout, err error) {
	v, err := decode[layoutJSON]("topic", data)
	if err != nil {
		return l, err
	}
	if v.ID != "" {
		id, err := base64.RawURLEncoding.DecodeString(v.ID)
		if err != nil || len(id) != len(l.ID) {
			return l, fmt.Errorf("unreadable topic id %q", v.ID)
		}
		l.ID = [16]byte(id)
	}
	if len(v.Replicas) == 0 {
		return l, errors.New("the topic has no partitions")
	}
	for i := range len(v.Replicas) {
		if err := CheckReplicas(v.Replicas[i]); err != nil {
			return l, fmt.Errorf("partition %d: %w", i, err)
		}
		l.Partitions = append(l.Partitions, Assignment{Replicas: v.Replicas[i], Adding: v.Adding[i], Removing: v.Removing[i]})
	}
	return l, nil
}

// State is the contents of a PartitionState node. The node's version is the
// partition epoch.
type State struct {
	ControllerEpoch int32   `json:"controller_epoch"`
	Leader          int32   `json:"leader"`
	LeaderEpoch     int32   `json:"leader_epoch"`
	ISR             []int32 `json:"isr"`
	// Recovery is 1 from an unclean election until the leader says that it has recovered.
	Recovery int8 `json:"leader_recovery_state,omitempty"`

	// Eligible replicas left an ISR that was then too small to commit anything
	// more, so they still hold every committed record (KIP-966).
	Eligible []int32 `json:"ringlog_eligible,omitempty"`
	// Lapsed replicas were eligible until they restarted or their logs failed. Still
	// nothing has been committed, so one whose log proves intact lacks nothing.
	Lapsed []int32 `json:"ringlog_lapsed,omitempty"`
	// Doubted replicas have said, since there was last a leader, that they may
	// have lost records.
	Doubted []int32 `json:"ringlog_doubted,omitempty"`
	// UncleanEpoch is the leader epoch of the last unclean election, or 0.
	UncleanEpoch int32 `json:"ringlog_unclean_epoch,omitempty"`
	// RestoredEpoch is the leader epoch at which a backup was last restored, or 0.
	RestoredEpoch int32 `json:"ringlog_restored_epoch,omitempty"`
}

// Encode is the contents of a PartitionState node.
func (s State) Encode() []byte {
	if s.ISR == nil {
		s.ISR = []int32{}
	}
	return encode(struct {
		Version int `json:"version"`
		State
	}{1, s})
}

// DecodeState reads a PartitionState node.
func DecodeState(data []byte) (State, error) {
	s, err := decode[State]("partition state", data)
	if err == nil && s.ISR == nil {
		err = errors.New("the partition state has no ISR")
	}
	return s, err
}

// Request is one entry of a Reassignment or PreferredElection node.
type Request struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
}

// DecodeRequests reads a Reassignment or PreferredElection node.
func DecodeRequests(data []byte) ([]Request, error) {
	v, err := decode[struct {
		Partitions []Request `json:"partitions"`
	}]("request", data)
	return v.Partitions, err
}
