package znode

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"ringlog/daemon/cluster/metadata"
)

func TestNodesHaveKafkasFields(t *testing.T) {
	now := time.UnixMilli(1234)
	registration := Registration{ID: 7, Rack: "r", Endpoints: []metadata.Endpoint{
		{Listener: "IN", Host: "::1", Port: 9093, Protocol: "PLAINTEXT"},
	}}
	layout := Layout{ID: [16]byte{255}, Partitions: []Assignment{{Replicas: []int32{2, 1}, Adding: []int32{2}, Removing: []int32{1}}}}
	for want, got := range map[string][]byte{
		`{"version":2,"brokerid":7,"timestamp":"1234","kraftControllerEpoch":-1}`:  EncodeController(7, now),
		`{"version":1,"controller_epoch":0,"leader":-1,"leader_epoch":3,"isr":[]}`: State{Leader: -1, LeaderEpoch: 3}.Encode(),
		`{"version":1,"broker":7,"block_start":"0","block_end":"999"}`:             EncodeProducerIDs(7, 0, 999),
		`{"version":1,"config":{}}`:              EncodeConfig(nil),
		`{"version":2,"entity_path":"topics/t"}`: EncodeConfigChange("topics/t"),
		`{"version":1,"broker":7,"event":1}`:     EncodeLogDirEvent(7),

		`{"version":3,"topic_id":"_wAAAAAAAAAAAAAAAAAAAA","partitions":{"0":[2,1]},"adding_replicas":{"0":[2]},"removing_replicas":{"0":[1]}}`: layout.Encode(),

		`{"version":5,"host":"::1","port":9093,"endpoints":["IN://[::1]:9093"],"listener_security_protocol_map":{"IN":"PLAINTEXT"},` +
			`"jmx_port":-1,"timestamp":"1234","features":{},"rack":"r"}`: registration.Encode(now),
	} {
		if string(got) != want {
			t.Errorf("\n got: %s\nwant: %s", got, want)
		}
	}
	if got, err := DecodeRegistration(7, registration.Encode(now)); err != nil || !reflect.DeepEqual(got, registration) {
		t.Errorf("read back %+v, %v", got, err)
	}
}

func TestUnusableLayoutsAreRefused(t *testing.T) {
	for _, data := range []string{
		``, `null`, `{"partitions":{}}`, `{"partitions":{"1":[1]}}`, `{"partitions":{"0":[]}}`, `{"partitions":{"0":[1,1]}}`,
		`{"partitions":{"0":[-1]}}`, `{"partitions":{"x":[1]}}`, `{"topic_id":"short","partitions":{"0":[1]}}`,
	} {
		if layout, err := DecodeLayout([]byte(data)); err == nil {
			t.Errorf("%s gave %+v", data, layout)
		}
	}
}

func FuzzLayout(f *testing.F) {
	f.Add([]byte("\ufeff{\"version\": 1, \"partitions\": {\"1\": [2], \"0\": [1]}}\r\n"))
	f.Add([]byte(`{"topic_id":"_wAAAAAAAAAAAAAAAAAAAA","partitions":{"0":[2,1]},"adding_replicas":{"0":[2]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		layout, err := DecodeLayout(data)
		if err != nil {
			return
		}
		again, err := DecodeLayout(layout.Encode())
		if err != nil || again.ID != layout.ID || !slices.EqualFunc(again.Partitions, layout.Partitions, Assignment.Equal) {
			t.Fatalf("%+v came back as %+v, %v", layout, again, err)
		}
	})
}
