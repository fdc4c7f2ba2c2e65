package api

import (
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/ring"
)

// errorPlaces says where a structure has error codes, by the indexes of its fields.
type errorPlaces struct {
	codes []int
	lists []errorList
}

type errorList struct {
	field int
	errorPlaces
}

// responseErrors is worked out once for each key, so that counting searches nothing.
var responseErrors = func() (places [kmsg.MaxKey + 1]errorPlaces) {
	for key := range places {
		if response := kmsg.ResponseForKey(int16(key)); response != nil {
			places[key] = findErrorPlaces(reflect.TypeOf(response).Elem())
		}
	}
	return places
}()

func findErrorPlaces(structure reflect.Type) (places errorPlaces) {
	for i := range structure.NumField() {
		switch f := structure.Field(i); {
		case f.Name == "ErrorCode":
			places.codes = append(places.codes, i)
		case f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Struct:
			if inner := findErrorPlaces(f.Type.Elem()); len(inner.codes)+len(inner.lists) > 0 {
				places.lists = append(places.lists, errorList{i, inner})
			}
		}
	}
	return places
}

func (p *errorPlaces) each(structure reflect.Value, found func(code int16)) {
	for _, i := range p.codes {
		found(int16(structure.Field(i).Int()))
	}
	for _, l := range p.lists {
		list := structure.Field(l.field)
		for i := range list.Len() {
			l.each(list.Index(i), found)
		}
	}
}

// reply finishes a slot with a response, and counts its errors. Given a reason to,
// it then closes the connection.
func reply(on *ring.Loop, slot *server.Slot, response kmsg.Response, closeFor error) {
	response.SetVersion(slot.Version)
	encoded := response.AppendTo(slot.Reply.Buf)
	if encoded == nil { // no request can bring in such a string, but a znode or a settings file can
		slot.Fail(on, fmt.Errorf("the reply to %s: %w", slot.Key.Name(), protocol.ErrLongString))
		return
	}
	slot.Reply.Buf = encoded
	responseErrors[slot.Key].each(reflect.ValueOf(response).Elem(), slot.CountError)
	if closeFor != nil {
		slot.Reject(on, closeFor)
	} else {
		slot.Finish(on)
	}
}
