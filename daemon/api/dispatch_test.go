package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/protocol/dial"
	"ringlog/ring"
	"ringlog/ring/ringtest"
)

// serveTable serves the given requests, and returns a function that sends a
// body on a new connection and decodes the answer into response.
func serveTable(t *testing.T, apis ...api) func(version int16, body []byte, response kmsg.Response) error {
	t.Helper()
	loops := ringtest.Loops(t, 2)
	listener, err := server.Listen("CLIENTS", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s, err := server.Start(loops, []*server.Listener{listener}, newHandler(&Dependencies{}, loops, apis), server.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close(context.Background()) })
	return func(version int16, body []byte, response kmsg.Response) error {
		done := make(chan error, 1)
		conn, err := dial.Dialer{}.Dial(t.Context(), listener.Address.String())
		if err != nil {
			return err
		}
		loose, err := conn.Loosen()
		if err != nil {
			return err
		}
		options := server.PeerOptions{
			ClientID: "app", MaxResponseBytes: 1 << 20,
			Done: func(body []byte, err error) {
				if err == nil {
					err = response.ReadFrom(body)
				}
				done <- err
			},
		}
		loops[0].Call(func() {
			server.NewPeer(loops[0], loose, options).Send(kmsg.Key(response.Key()), version, body, ringtest.Patience)
		})
		return ringtest.Await(t, done)
	}
}

func TestTableIsWellFormed(t *testing.T) {
	seen := map[kmsg.Key]bool{}
	for _, a := range table {
		if seen[a.key] || a.min < 0 || a.min > a.max || a.max > a.key.Request().MaxVersion() {
			t.Errorf("%s is listed twice, or with impossible versions %d to %d", a.key.Name(), a.min, a.max)
		}
		seen[a.key] = true
	}
}

func TestAPIVersionsFollowTheTable(t *testing.T) {
	ask := serveTable(t, apiVersionsAPI, api{key: kmsg.Heartbeat, min: 1, max: 3, access: anyClient, serve: apiVersionsAPI.serve})
	for _, tc := range []struct {
		asked, answered int16
		software, want  string
	}{
		{0, 0, "", "<nil> 12:1-3 18:0-4"},
		{4, 4, "kcat", "<nil> 12:1-3 18:0-4"},
		{3, 3, "no spaces", kerr.InvalidRequest.Error()},
		{99, 0, "future", kerr.UnsupportedVersion.Error() + " 18:0-4"},
	} {
		request := kmsg.ApiVersionsRequest{Version: tc.asked, ClientSoftwareName: tc.software, ClientSoftwareVersion: "1.0"}
		response := kmsg.ApiVersionsResponse{Version: tc.answered}
		err := ask(tc.asked, request.AppendTo(nil), &response)
		got := fmt.Sprint(kerr.ErrorForCode(response.ErrorCode))
		for _, k := range response.ApiKeys {
			got += fmt.Sprintf(" %d:%d-%d", k.ApiKey, k.MinVersion, k.MaxVersion)
		}
		if err != nil || got != tc.want {
			t.Errorf("version %d: got %q, %v; want %q", tc.asked, got, err, tc.want)
		}
	}
}

func TestDispatch(t *testing.T) {
	describe := func(c *call, r *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
		if r.CoordinatorKey == "nothing" {
			return nil
		}
		if r.CoordinatorKey == "too much" {
			return &kmsg.FindCoordinatorResponse{Host: strings.Repeat("h", protocol.MaxStringBytes+1)}
		}
		return &kmsg.FindCoordinatorResponse{Host: fmt.Sprintln(r.CoordinatorKey, c.listener, c.clientID, c.host, c.ctx.Err())}
	}
	ownLoop := func(_ *Dependencies, _ *access, loop *ring.Loop) loopHandler {
		return func(slot *server.Slot, _ []byte) error {
			if slot.Loop() != loop {
				return errors.New("served by another loop's handler")
			}
			slot.Reply.Buf = new(kmsg.HeartbeatResponse).AppendTo(slot.Reply.Buf)
			slot.Finish(loop)
			return nil
		}
	}
	ask := serveTable(t,
		api{key: kmsg.FindCoordinator, min: 1, max: 3, access: anyClient, serve: typed(describe)},
		api{key: kmsg.Heartbeat, access: beforeLogin, serve: onLoop(ownLoop)})
	body := func(version int16, key string) []byte {
		return (&kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: key}).AppendTo(nil)
	}

	response := kmsg.FindCoordinatorResponse{Version: 3}
	if err := ask(3, body(3, "group"), &response); err != nil || response.Host != "group CLIENTS app 127.0.0.1 <nil>\n" {
		t.Errorf("got %q, %v", response.Host, err)
	}
	for range 3 {
		if err := ask(0, nil, new(kmsg.HeartbeatResponse)); err != nil {
			t.Error(err)
		}
	}
	for name, err := range map[string]error{
		"an old version":  ask(0, body(0, "group"), &response),
		"a new version":   ask(4, body(4, "group"), &response),
		"a short body":    ask(3, body(3, "group")[:3], &response),
		"no answer":       ask(3, body(3, "nothing"), &response),
		"a long answer":   ask(3, body(3, "too much"), &response),
		"an unlisted key": ask(0, nil, new(kmsg.MetadataResponse)),
	} {
		if !errors.Is(err, io.EOF) {
			t.Errorf("%s gave %v, not a closed connection", name, err)
		}
	}
}

func TestOffsetFetchOfTooManyPartitionsIsRefused(t *testing.T) {
	ask, partitions := serveTable(t, offsetFetchAPI), make([]int32, protocol.MaxPartitions+1)
	request := kmsg.OffsetFetchRequest{
		Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: partitions}},
		Groups: []kmsg.OffsetFetchRequestGroup{{Topics: []kmsg.OffsetFetchRequestGroupTopic{{Partitions: partitions}}}},
	}
	for _, version := range []int16{1, firstOffsetFetchWithBatches} {
		request.Version = version
		if err := ask(version, request.AppendTo(nil), request.ResponseKind()); !errors.Is(err, io.EOF) {
			t.Errorf("version %d gave %v, not a closed connection", version, err)
		}
	}
}
