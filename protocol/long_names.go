package protocol

import (
	"fmt"
	"math"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxStringBytes is the longest string in a message or a coordinator's record.
// Flexible versions have room for more, but Kafka refuses it and kmsg encodes nil.
const MaxStringBytes = math.MaxInt16

// ErrLongString is for a message with a string of over MaxStringBytes.
var ErrLongString = fmt.Errorf("%w: a string is longer than %d bytes", ErrMalformed, MaxStringBytes)

// A topic's name is sent once, but looked up for each of its partitions. So that
// the work stays in proportion to the request, a name far longer than any valid
// one may list only a few. It still gets its error code for those.
const (
	longNameBytes         = 512
	maxLongNamePartitions = 16
	// uncheckedBodyBytes is too little to cause much work, whatever it holds.
	uncheckedBodyBytes = 8 << 10
)

var errLongName = fmt.Errorf("%w: a topic name of over %d bytes lists more than %d partitions",
	ErrMalformed, longNameBytes, maxLongNamePartitions)

func overusesName(topic string, partitions int) bool {
	return len(topic) > longNameBytes && partitions > maxLongNamePartitions
}

// CheckLongNames refuses a request, decoded from body, that has a string of over
// MaxStringBytes, or in which an impossibly long topic name has many partitions.
// DecodeRequest has already done this.
func CheckLongNames(request kmsg.Request, body []byte) error {
	if len(body) <= uncheckedBodyBytes {
		return nil
	}
	return checkLengths(reflect.ValueOf(request))
}

func checkLengths(v reflect.Value) (err error) {
	switch v.Kind() {
	case reflect.String:
		if v.Len() > MaxStringBytes {
			return ErrLongString
		}
	case reflect.Pointer:
		return checkLengths(v.Elem())
	case reflect.Slice:
		if element := v.Type().Elem().Kind(); element == reflect.Struct || element == reflect.String {
			for i := 0; i < v.Len() && err == nil; i++ {
				err = checkLengths(v.Index(i))
			}
		}
	case reflect.Struct:
		return checkFields(v)
	}
	return err
}

func checkFields(structure reflect.Value) error {
	var topic string // kmsg declares it before its lists
	for i := range structure.NumField() {
		field := structure.Field(i)
		if field.Kind() == reflect.String && structure.Type().Field(i).Name == "Topic" {
			topic = field.String()
		}
		if field.Kind() == reflect.Slice && overusesName(topic, field.Len()) {
			return errLongName
		}
		if err := checkLengths(field); err != nil {
			return err
		}
	}
	return nil
}
