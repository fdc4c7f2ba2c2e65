package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
)

func aclCommand() *cobra.Command {
	return parent("acl", "Say who may do what", aclList(), aclAdd("allow", acl.Allow), aclAdd("deny", acl.Deny), aclRemove())
}

type aclRow struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Resource   string `json:"resource"`
	Name       string `json:"name"`
	Pattern    string `json:"pattern"`
	Host       string `json:"host"`
}

// aclWord is how a kind, operation or permission is typed: describe-configs.
func aclWord(value fmt.Stringer) string {
	return strings.ReplaceAll(strings.ToLower(value.String()), "_", "-")
}

func showACLs(cmd *cobra.Command, bindings []acl.Binding) error {
	rows := make([]aclRow, len(bindings))
	for i, b := range slices.SortedFunc(slices.Values(bindings), acl.Binding.Compare) {
		rows[i] = aclRow{b.Principal, aclWord(b.Permission), aclWord(b.Operation), aclWord(b.Kind), b.Name, aclWord(b.Match), b.Host}
	}
	return show(cmd, rows)
}

func aclList() *cobra.Command {
	var chosen aclChoice
	return withJSON(administer(chosen.flags(&cobra.Command{
		Use:   "list [PRINCIPAL]",
		Short: "List ACLs; for a resource, all those that cover it",
		Example: `  ringlog acl list alice
  ringlog acl list --topic orders`,
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error { return chosen.parse(args) },
	}), func(s *session, _ []string) error {
		found, err := s.findACLs(&chosen, kmsg.ACLResourcePatternTypeMatch)
		if err != nil {
			return err
		}
		return showACLs(s.cmd, found)
	}))
}

func aclAdd(verb string, permission kmsg.ACLPermissionType) *cobra.Command {
	var (
		chosen aclChoice
		wanted []acl.Binding
	)
	cmd := chosen.flags(&cobra.Command{
		Use:     verb + " PRINCIPAL",
		Short:   "Deny a principal something, whatever else allows it",
		Example: `  ringlog acl deny '*' --operation all --topic payroll --host 10.0.0.7`,
		Args:    cobra.ExactArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if err = chosen.parse(args); err == nil {
				wanted, err = chosen.bindings(permission)
			}
			return err
		},
	})
	if permission == acl.Allow {
		cmd.Short = "Allow a principal something"
		cmd.Example = `  ringlog acl allow alice --producer --topic orders
  ringlog acl allow bob --consumer --topic orders --group billing
  ringlog acl allow carol --operation describe,create --topic team-a. --prefixed`
		cmd.Flags().BoolVar(&chosen.producer, "producer", false, "what a producer needs: write to each --topic and --transactional-id")
		cmd.Flags().BoolVar(&chosen.consumer, "consumer", false, "what a consumer needs: read each --topic and --group")
	}
	return withJSON(administer(cmd, func(s *session, _ []string) error {
		request := kmsg.NewPtrCreateACLsRequest()
		for _, b := range wanted {
			request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
				ResourceType: b.Kind, ResourceName: b.Name, ResourcePatternType: b.Match,
				Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.Permission,
			})
		}
		response, err := request.RequestWith(s.ctx, s.client)
		if err != nil {
			return err
		}
		var added []acl.Binding
		for i, result := range response.Results[:min(len(wanted), len(response.Results))] {
			if err = cmp.Or(err, refusal("adding ACLs", result.ErrorCode, result.ErrorMessage)); result.ErrorCode == 0 {
				added = append(added, wanted[i])
			}
		}
		return showChangedACLs(s.cmd, added, err)
	}))
}

func showChangedACLs(cmd *cobra.Command, changed []acl.Binding, failure error) error {
	if len(changed) == 0 && failure != nil {
		return failure
	}
	return errors.Join(showACLs(cmd, changed), failure)
}

// refusal is explain for a response's own fields.
func refusal(subject string, code int16, message *string) error {
	return explain(subject, kerr.ErrorForCode(code), *cmp.Or(message, new("")))
}

func aclRemove() *cobra.Command {
	var chosen aclChoice
	return withYes(withJSON(administer(chosen.flags(&cobra.Command{
		Use:   "remove PRINCIPAL",
		Short: "Remove a principal's ACLs, or those of them that the flags name",
		Example: `  ringlog acl remove alice
  ringlog acl remove bob --topic orders --operation read`,
		Args:    cobra.ExactArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) error { return chosen.parse(args) },
	}), func(s *session, _ []string) error {
		doomed, err := s.findACLs(&chosen, acl.Literal)
		if err != nil {
			return err
		}
		if len(doomed) == 0 {
			return errors.New("no ACL matches; see 'ringlog acl list'")
		}
		denials := slices.DeleteFunc(slices.Clone(doomed), func(b acl.Binding) bool { return b.Permission != acl.Deny })
		if err := confirm(s.cmd, "Remove %s of %s, %s among them?", count(len(doomed), "ACL"), *chosen.principal, count(len(denials), "denial")); err != nil {
			return err
		}
		return s.removeACLs(doomed)
	})))
}

// removeACLs names each one, so that none goes that was added after the question.
func (s *session) removeACLs(doomed []acl.Binding) error {
	const filtersPerRequest = 100
	var removed []acl.Binding
	for some := range slices.Chunk(doomed, filtersPerRequest) {
		request := kmsg.NewPtrDeleteACLsRequest()
		for _, b := range some {
			request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
				ResourceType: b.Kind, ResourceName: &b.Name, ResourcePatternType: b.Match,
				Principal: &b.Principal, Host: &b.Host, Operation: b.Operation, PermissionType: b.Permission,
			})
		}
		response, err := request.RequestWith(s.ctx, s.client)
		if err != nil {
			return showChangedACLs(s.cmd, removed, err)
		}
		for i, result := range response.Results[:min(len(some), len(response.Results))] {
			failure := refusal("removing ACLs", result.ErrorCode, result.ErrorMessage)
			for _, m := range result.MatchingACLs {
				failure = cmp.Or(failure, refusal("removing ACLs", m.ErrorCode, m.ErrorMessage))
			}
			if err = cmp.Or(err, failure); failure == nil {
				removed = append(removed, some[i])
			}
		}
		if err != nil {
			return showChangedACLs(s.cmd, removed, err)
		}
	}
	return showACLs(s.cmd, removed)
}

// findACLs matches the chosen names as given, unless they are prefixes.
func (s *session) findACLs(chosen *aclChoice, match kmsg.ACLResourcePatternType) (found []acl.Binding, err error) {
	for _, request := range chosen.searches(match) {
		response, err := request.RequestWith(s.ctx, s.client)
		if err == nil {
			err = refusal("listing ACLs", response.ErrorCode, response.ErrorMessage)
		}
		if err != nil {
			return nil, err
		}
		for _, r := range response.Resources {
			for _, e := range r.ACLs {
				b := acl.Binding{
					Kind: r.ResourceType, Match: r.ResourcePatternType, Name: r.ResourceName,
					Principal: e.Principal, Host: e.Host, Operation: e.Operation, Permission: e.PermissionType,
				}
				if admits(chosen.operations, b.Operation) && admits(chosen.hosts, b.Host) {
					found = append(found, b)
				}
			}
		}
	}
	slices.SortFunc(found, acl.Binding.Compare)
	return slices.Compact(found), nil
}

func admits[T comparable](listed []T, value T) bool {
	return len(listed) == 0 || slices.Contains(listed, value)
}
