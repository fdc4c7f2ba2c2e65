package group

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// planPausePerMember spaces out the work that grows with the group, so that n
// members starting together do not cost n assignments.
const planPausePerMember = 200 * time.Microsecond

// plan raises the epoch if the subscribed topics have changed, and brings the
// targets up to the epoch.
func (g *consumerGroup) plan() error {
	core, snapshot := g.shard.core, g.shard.env.Topics()
	if snapshot == g.checkedTopics && g.targetEpoch == g.epoch && !g.sightChanged {
		return nil
	}
	if g.targetEpoch > 0 && core.Now().Sub(g.plannedAt) < time.Duration(len(g.members)-1)*planPausePerMember {
		return nil
	}
	g.plannedAt = core.Now()
	members := g.assignmentOrder()
	problem := g.subscriptions(members, snapshot)
	topics := make([]Topic, len(problem.topics))
	for i, t := range problem.topics {
		topics[i] = t.Topic
	}
	if err := g.shard.afford(g.group, topicsWeight(topics)-topicsWeight(g.topics)); err != nil {
		return err
	}
	epoch := g.epoch
	if !slices.Equal(topics, g.topics) || g.sightChanged && g.wouldMove(members, problem) {
		g.stageTopics(topics)
		if epoch == g.targetEpoch {
			epoch++
			g.stageEpoch(epoch)
		}
	}
	if epoch != g.targetEpoch {
		for i, target := range g.assign(members, problem) {
			if id := members[i].id; !slices.Equal(target, g.targets[id]) {
				g.stageTarget(id, target)
			}
		}
		g.stageTargetEpoch(epoch)
	}
	if err := core.Write(); err != nil {
		return err
	}
	g.checkedTopics, g.sightChanged = snapshot, false
	return nil
}

func (g *consumerGroup) wouldMove(members []*consumerMember, problem *assignment) bool {
	return !slices.EqualFunc(members, g.assign(members, problem), func(m *consumerMember, target partitionSet) bool {
		return slices.Equal(target, g.targets[m.id])
	})
}

// visible keeps those of a regular expression's matches that a member may know of.
// One that this coordinator has not heard from yet keeps to the topics that it has.
func (g *consumerGroup) visible(m *consumerMember, matches []string, snapshot Topics) []string {
	if !g.shard.env.HidesTopics || len(matches) == 0 {
		return matches
	}
	if m.sight != nil {
		return slices.DeleteFunc(slices.Clone(matches), func(name string) bool { return !m.sight.Sees(name) })
	}
	held := maps.Collect(g.targets[m.id].byTopic())
	return slices.DeleteFunc(slices.Clone(matches), func(name string) bool {
		topic, _ := snapshot.ByName(name)
		return held[topic.ID] == nil
	})
}

// assignmentOrder goes by instance id first, which outlasts a restart.
func (g *consumerGroup) assignmentOrder() []*consumerMember {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *consumerMember) int {
		return cmp.Or(cmp.Compare(a.instanceID, b.instanceID), cmp.Compare(a.id, b.id))
	})
}

// subscriptions lists the existing topics that the members subscribe to.
func (g *consumerGroup) subscriptions(members []*consumerMember, snapshot Topics) *assignment {
	subscribers, matches := map[string][]int{}, map[string][]string{"": nil}
	for i, m := range members {
		if _, ok := matches[m.topicRegex]; !ok {
			matches[m.topicRegex] = matchingTopics(m.topicRegex, snapshot)
		}
		for _, name := range slices.Concat(m.topicNames, g.visible(m, matches[m.topicRegex], snapshot)) {
			if list := subscribers[name]; len(list) == 0 || list[len(list)-1] != i {
				subscribers[name] = append(list, i)
			}
		}
	}
	problem := &assignment{members: len(members)}
	for name, list := range inOrder(subscribers) {
		if topic, ok := snapshot.ByName(name); ok {
			problem.topics = append(problem.topics, assignedTopic{Topic: topic, subscribers: list})
		}
	}
	return problem
}

// assign returns each member's next target.
func (g *consumerGroup) assign(members []*consumerMember, problem *assignment) []partitionSet {
	owners := make(map[[16]byte][]int, len(problem.topics))
	for i := range problem.topics {
		t := &problem.topics[i]
		t.owners = slices.Repeat([]int{nobody}, int(t.Partitions))
		owners[t.ID] = t.owners
	}
	for i, m := range members {
		for _, p := range g.targets[m.id] {
			if list := owners[p.topicID]; p.index >= 0 && int(p.index) < len(list) {
				list[p.index] = i
			}
		}
	}
	assignors[g.assignor()](problem)
	targets := make([]partitionSet, len(members))
	for _, t := range problem.topics {
		for index, owner := range t.owners {
			targets[owner] = append(targets[owner], partition{t.ID, int32(index)})
		}
	}
	for i := range targets {
		targets[i] = newPartitionSet(targets[i])
	}
	return targets
}

// assignor is the one that most members ask for, or the broker's default.
func (g *consumerGroup) assignor() string {
	allowed, votes := g.shard.env.Assignors, map[string]int{}
	for _, m := range g.members {
		if slices.Contains(allowed, m.assignor) {
			votes[m.assignor]++
		}
	}
	return cmp.Or(mostVoted(votes), allowed[0])
}

func (g *consumerGroup) subscribedTopics() map[string]bool {
	names := map[string]bool{}
	for _, t := range g.subscriptions(g.assignmentOrder(), g.shard.env.Topics()).topics {
		names[t.Name] = true
	}
	return names
}

// maxRegexSteps bounds the work for each character of each topic's name. A
// larger expression gets InvalidRegularExpression.
const maxRegexSteps = 10_000

// compileTopicRegex compiles an RE2 expression to match whole names.
func compileTopicRegex(expression string) (*regexp.Regexp, error) {
	invalid := func(why any) error { return fmt.Errorf("%v: %w", why, kerr.InvalidRegularExpression) }
	if len(expression) > maxRegexSteps {
		return nil, invalid("the expression is too long")
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, invalid(err)
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxRegexSteps {
		return nil, invalid("the expression repeats too much")
	}
	regex, err := regexp.Compile(`^(?:` + parsed.String() + `)$`)
	if err != nil {
		return nil, invalid(err)
	}
	return regex, nil
}

func matchingTopics(expression string, snapshot Topics) (names []string) {
	regex, err := compileTopicRegex(expression)
	if err != nil {
		return nil // only another kind of broker could have stored it
	}
	for topic := range snapshot.All() {
		if regex.MatchString(topic.Name) {
			names = append(names, topic.Name)
		}
	}
	return names
}
