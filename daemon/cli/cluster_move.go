package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
)

const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
)

func clusterBalance() *cobra.Command {
	cmd := moveCommand(&cobra.Command{
		Use:   "balance",
		Short: "Spread replicas and leaders evenly over the brokers",
		Long: `Spread replicas evenly over racks and brokers, by number, and give each broker
its share of leaders. Shows the plan and asks before it moves anything.`,
		Example: `  ringlog cluster balance --dry-run
  ringlog cluster balance --throttle 50
  ringlog cluster balance --replicas 3`,
		Args: takes(0, 0),
	})
	cmd.Flags().Uint16P("replicas", "r", 0, "also raise every partition with fewer copies to `N`")
	return cmd
}

func clusterDrain() *cobra.Command {
	return moveCommand(&cobra.Command{
		Use:   "drain BROKER...",
		Short: "Move every replica off a broker, live or dead",
		Long: `Move every replica off a broker, live or dead, so that it can be removed. Shows
the plan and asks before it moves anything. A drained broker that stays up may
be given replicas of new topics.`,
		Example:           "  ringlog cluster drain 3 --throttle 50",
		Args:              takes(1, many),
		ValidArgsFunction: cobra.NoFileCompletions,
	})
}

// moveCommand drains the brokers that its arguments name, or balances if there are none.
func moveCommand(cmd *cobra.Command) *cobra.Command {
	throttle := cmd.Flags().Uint32("throttle", 0, "limit each broker's copying to this many `MiB` a second")
	var leaving []int32
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			id, err := parseBrokerID(arg)
			if err != nil {
				return err
			}
			leaving = append(leaving, id)
		}
		return nil
	}
	return administer(withPlan(cmd), func(s *session, _ []string) error {
		if moving, err := s.moving(); err != nil || len(moving) > 0 {
			return cmp.Or(err, fmt.Errorf("%s still moving; see 'ringlog cluster wait' and 'ringlog cluster cancel'", count(len(moving), "partition")))
		}
		metadata, err := s.admin.Metadata(s.ctx)
		if err != nil {
			return err
		}
		copies, _ := cmd.Flags().GetUint16("replicas") // zero for drain
		moves, err := plan(metadata, leaving, int(copies))
		if err != nil {
			return err
		}
		total := s.measure(moves)
		if len(moves) > 0 || wantsJSON(cmd) {
			if err := show(cmd, moves); err != nil {
				return err
			}
		}
		if len(moves) == 0 {
			notef(cmd, "No replica needs to move.")
		}
		if dryRun(cmd) {
			return nil
		}
		if len(moves) > 0 {
			if err := confirm(cmd, "Move %s, copying %v?", count(len(moves), "partition"), total); err != nil {
				return err
			}
			if err := s.carryOut(moves, int64(*throttle)<<20); err != nil {
				return err
			}
		}
		if len(leaving) > 0 {
			return s.electPreferred(partitionsOf(moves))
		}
		return s.electPreferred(metadata.Topics.TopicsSet())
	})
}

func plan(m kadm.Metadata, leaving []int32, leastCopies int) ([]move, error) {
	racks := map[int32]string{}
	for _, b := range m.Brokers {
		if !slices.Contains(leaving, b.NodeID) {
			racks[b.NodeID] = *cmp.Or(b.Rack, new(""))
		}
	}
	known := map[int32]bool{}
	for _, b := range reportCluster(m, nil).Brokers {
		if known[b.ID] = true; b.State != "up" && len(leaving) == 0 {
			return nil, fmt.Errorf("broker %d is down; start it, or drain it", b.ID)
		}
	}
	for _, id := range leaving {
		if !known[id] {
			return nil, fmt.Errorf("there is no broker %d", id)
		}
	}
	var current []move
	for _, t := range m.Topics.Sorted() {
		for _, p := range t.Partitions.Sorted() {
			affected := len(leaving) == 0 || slices.ContainsFunc(p.Replicas, func(id int32) bool { return slices.Contains(leaving, id) })
			if p.Leader < 0 && affected {
				return nil, fmt.Errorf("%s-%d has no leader to copy from; start one of its brokers, %v", t.Topic, p.Partition, p.Replicas)
			}
			current = append(current, move{Topic: t.Topic, Partition: p.Partition, From: p.Replicas})
		}
	}
	planner := newPlanner(racks, current)
	if err := planner.grow(leastCopies); err != nil {
		return nil, err
	}
	if len(leaving) == 0 {
		planner.balance()
	} else if err := planner.drain(leaving); err != nil {
		return nil, err
	}
	return planner.moves(), nil
}

func partitionsOf(moves []move) kadm.TopicsSet {
	set := kadm.TopicsSet{}
	for _, m := range moves {
		set.Add(m.Topic, m.Partition)
	}
	return set
}

func replicaSize(sizes kadm.DescribedAllLogDirs, broker int32, m move) byteSize {
	replica, _ := sizes[broker].LookupPartition(m.Topic, m.Partition)
	return byteSize(replica.Size)
}

// measure fills in how much each move copies, and returns the sum.
func (s *session) measure(moves []move) (total byteSize) {
	sizes := s.replicaSizes(partitionsOf(moves))
	for i, m := range moves {
		for _, id := range m.From {
			moves[i].Copy = max(moves[i].Copy, replicaSize(sizes, id, m)*byteSize(len(m.gained())))
		}
		total += moves[i].Copy
	}
	return total
}

// moving lists the reassignments under way.
func (s *session) moving() (moves []move, err error) {
	var response *kmsg.ListPartitionReassignmentsResponse
	err = s.retry(func() (err error) {
		ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
		defer cancel()
		if response, err = kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, s.client); err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err != nil {
		return nil, fmt.Errorf("asking the controller what is moving: %w", err)
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			without := func(others []int32) []int32 {
				return slices.DeleteFunc(slices.Clone(p.Replicas), func(id int32) bool { return slices.Contains(others, id) })
			}
			moves = append(moves, move{Topic: t.Topic, Partition: p.Partition, From: without(p.AddingReplicas), To: without(p.RemovingReplicas)})
		}
	}
	return moves, nil
}

func (s *session) carryOut(moves []move, bytesPerSecond int64) error {
	var err error
	if bytesPerSecond > 0 {
		err = s.throttle(moves, bytesPerSecond)
	}
	if err == nil {
		err = s.reassign(moves, func(m move) []int32 { return m.To })
	}
	if err == nil {
		err = s.await(moves)
	}
	if err != nil {
		return fmt.Errorf("%w\nmoves that have begun go on; see 'ringlog cluster wait' and 'ringlog cluster cancel'", err)
	}
	if bytesPerSecond > 0 {
		err = s.unthrottle()
	}
	return errors.Join(err, s.verify(moves))
}

func (s *session) reassign(moves []move, target func(move) []int32) error {
	var request kadm.AlterPartitionAssignmentsReq
	for _, m := range moves {
		request.Assign(m.Topic, m.Partition, target(m))
	}
	responses, err := s.admin.AlterPartitionAssignments(s.ctx, request)
	for _, r := range responses.Sorted() {
		if r.Err != nil && !errors.Is(r.Err, kerr.NoReassignmentInProgress) {
			return explain(fmt.Sprintf("%s-%d", r.Topic, r.Partition), r.Err, r.ErrMessage)
		}
	}
	return err
}

// verify makes sure that the moves ended because they were done, not cancelled.
func (s *session) verify(moves []move) error {
	return s.retry(func() error {
		details, err := s.admin.ListTopicsWithInternal(s.ctx)
		for _, m := range moves {
			if p, ok := details[m.Topic].Partitions[m.Partition]; ok && !slices.Equal(p.Replicas, m.To) {
				return fmt.Errorf("%s-%d ended on brokers %v, not %v", m.Topic, m.Partition, p.Replicas, m.To)
			}
		}
		return err
	})
}

func (s *session) electPreferred(partitions kadm.TopicsSet) error {
	if len(partitions) == 0 {
		return nil
	}
	return s.retry(func() error {
		results, err := s.admin.ElectLeaders(s.ctx, kadm.ElectPreferredReplica, partitions)
		for _, topic := range results {
			for _, r := range topic {
				if r.Err != nil && !errors.Is(r.Err, kerr.ElectionNotNeeded) && !errors.Is(r.Err, kerr.UnknownTopicOrPartition) {
					return explain(fmt.Sprintf("electing the leader of %s-%d", r.Topic, r.Partition), r.Err, r.ErrMessage)
				}
			}
		}
		return err
	})
}

// throttle sets the same settings as kafka-reassign-partitions.
func (s *session) throttle(moves []move, bytesPerSecond int64) error {
	senders, receivers := map[string][]string{}, map[string][]string{}
	for _, m := range moves {
		for _, id := range m.From {
			senders[m.Topic] = append(senders[m.Topic], fmt.Sprintf("%d:%d", m.Partition, id))
		}
		for _, id := range m.gained() {
			receivers[m.Topic] = append(receivers[m.Topic], fmt.Sprintf("%d:%d", m.Partition, id))
		}
	}
	for topic := range receivers {
		if err := s.applySettings(entity{topic: topic}, []kadm.AlterConfig{
			{Name: leaderReplicas, Value: new(throttledList(senders[topic]))},
			{Name: followerReplicas, Value: new(throttledList(receivers[topic]))},
		}); err != nil {
			return err
		}
	}
	rate := strconv.FormatInt(bytesPerSecond, 10)
	return s.applyToBrokers([]kadm.AlterConfig{{Name: leaderRate, Value: &rate}, {Name: followerRate, Value: &rate}})
}

// throttledList names all of a topic's replicas if a request cannot list those that move.
func throttledList(replicas []string) string {
	if list := strings.Join(replicas, ","); len(list) <= protocol.MaxStringBytes {
		return list
	}
	return "*"
}

func (s *session) unthrottle() error {
	details, err := s.admin.ListTopicsWithInternal(s.ctx)
	if err != nil {
		return err
	}
	described, err := s.admin.DescribeTopicConfigs(s.ctx, details.Names()...)
	unset, _ := parseChanges(nil, []string{leaderReplicas, followerReplicas, leaderRate, followerRate}) // names alone always parse
	for _, topic := range described {
		if slices.ContainsFunc(topic.Configs, func(c kadm.Config) bool {
			return (c.Key == leaderReplicas || c.Key == followerReplicas) && c.MaybeValue() != ""
		}) {
			err = errors.Join(err, s.applySettings(entity{topic: topic.Name}, unset[:2]))
		}
	}
	return errors.Join(err, s.applyToBrokers(unset[2:]))
}

func (s *session) applyToBrokers(changes []kadm.AlterConfig) error {
	brokers, err := s.admin.ListBrokers(s.ctx)
	for _, b := range brokers {
		err = errors.Join(err, s.applySettings(entity{broker: []int32{b.NodeID}}, changes))
	}
	return err
}

func clusterWait() *cobra.Command {
	return administer(&cobra.Command{
		Use:     "wait",
		Short:   "Follow the moves under way to their end, then lift all replication throttles",
		Example: "  ringlog cluster wait",
		Args:    takes(0, 0),
	}, func(s *session, _ []string) error {
		moves, err := s.moving()
		if err != nil {
			return err
		}
		s.measure(moves)
		if err := s.await(moves); err != nil {
			return err
		}
		return errors.Join(s.unthrottle(), s.verify(moves), s.electPreferred(partitionsOf(moves)))
	})
}

func clusterCancel() *cobra.Command {
	return administer(withYes(&cobra.Command{
		Use:     "cancel",
		Short:   "Undo the moves under way, then lift all replication throttles",
		Example: "  ringlog cluster cancel",
		Args:    takes(0, 0),
	}), func(s *session, _ []string) error {
		moves, err := s.moving()
		if err != nil {
			return err
		}
		if len(moves) > 0 {
			if err := confirm(s.cmd, "Cancel %s, discarding what has been copied?", count(len(moves), "move")); err != nil {
				return err
			}
			if err := s.reassign(moves, func(move) []int32 { return nil }); err != nil {
				return err
			}
		}
		notef(s.cmd, "Cancelled %s.", count(len(moves), "move"))
		return s.unthrottle()
	})
}
