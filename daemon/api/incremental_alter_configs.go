package api

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/acl"
	"ringlog/daemon/config"
	"ringlog/protocol"
)

// IncrementalAlterConfigs edits a resource's dynamic settings, all or none. Any broker takes it.
var incrementalAlterConfigsAPI = api{
	key: kmsg.IncrementalAlterConfigs, min: 0, max: 1, serve: typed(incrementalAlterConfigs),
	access: each(acl.Topic, acl.AlterConfigs),
}

// maxConfigEdits is well above the number of settings that a resource has.
const maxConfigEdits = 1000

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// An alteration is what either request asks of one resource.
type alteration struct {
	configResource
	fromScratch bool
	edits       []configEdit
}

func incrementalAlterConfigs(c *call, r *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	var alterations []alteration
	for _, resource := range r.Resources {
		alterations = append(alterations, alteration{configResource: configResource{resource.ResourceType, resource.ResourceName}, edits: resource.Configs})
	}
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range alterAll(c, alterations, r.ValidateOnly) {
		response.Resources = append(response.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: alterations[i].kind, ResourceName: alterations[i].name,
			ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		})
	}
	return response
}

// alterAll returns each alteration's outcome.
func alterAll(c *call, alterations []alteration, validateOnly bool) []error {
	named := map[configResource]int{}
	for _, a := range alterations {
		named[a.configResource]++
	}
	outcomes := make([]error, len(alterations))
	for i, a := range alterations {
		entity, err := a.entity(c)
		edit := func(current map[string]string) (map[string]string, error) {
			return a.apply(c.Cluster.BrokerConfig(), current)
		}
		switch {
		case named[a.configResource] > 1:
			err = fmt.Errorf("the request repeats this resource: %w", kerr.InvalidRequest)
		case err != nil:
		case validateOnly:
			_, err = edit(c.Cluster.Overrides(entity))
		default:
			err = c.Cluster.AlterSettings(c.ctx, entity, edit)
		}
		outcomes[i] = err
	}
	return outcomes
}

// apply returns the validated settings that follow from the current ones.
func (a alteration) apply(broker *config.Broker, current map[string]string) (map[string]string, error) {
	if len(a.edits) > maxConfigEdits {
		return nil, fmt.Errorf("more than %d settings: %w", maxConfigEdits, kerr.InvalidRequest)
	}
	next, edited := map[string]string{}, map[string]bool{}
	if !a.fromScratch {
		maps.Copy(next, current)
	}
	for _, edit := range a.edits {
		var err error
		switch {
		case edited[edit.Name]:
			err = fmt.Errorf("%.100q is given twice: %w", edit.Name, kerr.InvalidRequest)
		case edit.Op == kmsg.IncrementalAlterConfigOpDelete:
			delete(next, edit.Name)
		case edit.Value == nil:
			err = fmt.Errorf("%.100q has no value: %w", edit.Name, kerr.InvalidRequest)
		case edit.Op == kmsg.IncrementalAlterConfigOpSet:
			next[edit.Name] = *edit.Value
		case edit.Op == kmsg.IncrementalAlterConfigOpAppend || edit.Op == kmsg.IncrementalAlterConfigOpSubtract:
			next[edit.Name], err = a.editList(broker, next, edit)
		default:
			err = fmt.Errorf("unknown operation %d: %w", edit.Op, kerr.InvalidRequest)
		}
		if err != nil {
			return nil, err
		}
		edited[edit.Name] = true
	}
	if a.kind == kmsg.ConfigResourceTypeTopic {
		return next, broker.ValidateTopic(next)
	}
	return next, broker.ValidateDynamic(next)
}

// editList starts from the resource's own value, or else from the one that it inherits.
func (a alteration) editList(broker *config.Broker, own map[string]string, edit configEdit) (string, error) {
	inherited := broker.Describe()
	if a.kind == kmsg.ConfigResourceTypeTopic {
		inherited = broker.DescribeTopic(nil)
	}
	i := slices.IndexFunc(inherited, func(e config.Entry) bool { return e.Name == edit.Name })
	if i < 0 {
		return "", fmt.Errorf("unknown setting %.100q: %w", edit.Name, kerr.InvalidConfig)
	}
	entry := inherited[i]
	if value, ok := own[edit.Name]; ok {
		entry.Value = value
	}
	list, err := entry.EditList(*edit.Value, edit.Op == kmsg.IncrementalAlterConfigOpAppend)
	if len(list) > protocol.MaxStringBytes {
		return "", fmt.Errorf("%s would be longer than %d bytes: %w", edit.Name, protocol.MaxStringBytes, kerr.InvalidConfig)
	}
	return list, err
}
