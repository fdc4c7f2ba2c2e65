package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
)

const aclOperationWords = "all, read, write, create, delete, alter, describe, describe-configs, alter-configs, cluster-action or idempotent-write"

// aclChoice is the ACLs that a command line speaks of.
type aclChoice struct {
	topics, groups, transactionalIDs []string
	cluster, prefixed                bool
	producer, consumer               bool
	operationWords, hosts            []string

	// Set by parse.
	principal  *string
	patterns   []acl.Pattern
	operations []acl.Operation
}

func (c *aclChoice) flags(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringSliceVar(&c.topics, "topic", nil, "a topic's `NAME`, or '*' for all (repeatable)")
	flags.StringArrayVar(&c.groups, "group", nil, "a group's `ID`, or '*' for all (repeatable)")
	flags.StringArrayVar(&c.transactionalIDs, "transactional-id", nil, "a transactional `ID`, or '*' for all (repeatable)")
	flags.BoolVar(&c.cluster, "cluster", false, "the cluster itself")
	flags.BoolVar(&c.prefixed, "prefixed", false, "the names are prefixes")
	flags.StringSliceVar(&c.operationWords, "operation", nil, "`OPERATION,...`: "+aclOperationWords)
	flags.StringSliceVar(&c.hosts, "host", nil, "only for clients at these `IP,...`")
	return cmd
}

// parse takes a bare name for a user's.
func (c *aclChoice) parse(args []string) error {
	if len(args) > 0 {
		if c.principal = &args[0]; !strings.Contains(args[0], ":") {
			c.principal = new("User:" + args[0])
		}
	}
	match := acl.Literal
	if c.prefixed {
		match = acl.Prefixed
	}
	for kind, names := range map[acl.Kind][]string{acl.Topic: c.topics, acl.Group: c.groups, acl.TransactionalID: c.transactionalIDs} {
		if names != nil && len(names) == 0 { // as from an unset variable, which must not widen a removal
			return fmt.Errorf("--%s is empty", aclWord(kind))
		}
		for _, name := range names {
			c.patterns = append(c.patterns, acl.Pattern{Kind: kind, Match: match, Name: name})
		}
	}
	if c.prefixed && len(c.patterns) == 0 {
		return errors.New("--prefixed needs --topic, --group or --transactional-id")
	}
	if c.cluster {
		c.patterns = append(c.patterns, acl.Pattern{Kind: acl.Cluster, Match: acl.Literal, Name: acl.ClusterName})
	}
	if c.hosts != nil && len(c.hosts) == 0 || c.operationWords != nil && len(c.operationWords) == 0 {
		return errors.New("--host or --operation is empty")
	}
	for _, word := range c.operationWords {
		operation, err := kmsg.ParseACLOperation(word)
		if err != nil || operation < acl.All {
			return fmt.Errorf("unknown operation %q; expected %s", word, aclOperationWords)
		}
		c.operations = append(c.operations, operation)
	}
	return nil
}

func (c *aclChoice) operationsOn(kind acl.Kind) []acl.Operation {
	operations := slices.Clone(c.operations)
	if c.producer && (kind == acl.Topic || kind == acl.TransactionalID) {
		operations = append(operations, acl.Write)
	}
	if c.consumer && (kind == acl.Topic || kind == acl.Group) {
		operations = append(operations, acl.Read)
	}
	return operations
}

// bindings is what there is to add.
func (c *aclChoice) bindings(permission kmsg.ACLPermissionType) (all []acl.Binding, err error) {
	if len(c.patterns) == 0 {
		return nil, errors.New("name a resource with --topic, --group, --transactional-id or --cluster")
	}
	hosts := c.hosts
	if len(hosts) == 0 {
		hosts = []string{acl.Wildcard}
	}
	for _, p := range c.patterns {
		operations := c.operationsOn(p.Kind)
		switch {
		case len(operations) == 0:
			return nil, fmt.Errorf("say with --operation what this is about for --%s", aclWord(p.Kind))
		case strings.HasSuffix(p.Name, acl.Wildcard) && (c.prefixed || p.Name != acl.Wildcard && p.Kind == acl.Topic):
			return nil, fmt.Errorf("* is a wildcard only by itself; for a prefix, leave it out of %q and add --prefixed", p.Name)
		}
		for _, operation := range operations {
			for _, host := range hosts {
				all = append(all, acl.Binding{Pattern: p, Principal: *c.principal, Host: host, Operation: operation, Permission: permission})
			}
		}
	}
	slices.SortFunc(all, acl.Binding.Compare)
	return slices.Compact(all), nil
}

// searches has a request for each resource, or one for all.
func (c *aclChoice) searches(match kmsg.ACLResourcePatternType) (requests []kmsg.DescribeACLsRequest) {
	search := kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: c.principal, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	if len(c.patterns) == 0 {
		return append(requests, search)
	}
	for _, p := range c.patterns {
		if search.ResourceType, search.ResourceName, search.ResourcePatternType = p.Kind, &p.Name, match; p.Match == acl.Prefixed {
			search.ResourcePatternType = acl.Prefixed
		}
		requests = append(requests, search)
	}
	return requests
}
