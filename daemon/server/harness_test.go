package server_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/protocol/dial"
	"ringlog/ring"
	"ringlog/ring/ringtest"
)

// The test handler's keys. What it does depends on the body: see Serve.
const (
	produce = kmsg.Produce
	fetch   = kmsg.Fetch
	admin   = kmsg.Metadata
	login   = kmsg.SASLAuthenticate
)

const keptBytes = 1 << 20

// Sweep intervals.
const often, never = 20 * time.Millisecond, time.Hour

// rig is a server whose handler answers with a checksum of the request's body.
type rig struct {
	*server.Server
	t        *testing.T
	loops    []*ring.Loop
	address  map[string]string // by listener
	parked   chan *server.Slot
	released hold
	log      logBuffer
	dialer   dial.Dialer
}

type hold chan struct{}

func (h hold) Release() { close(h) }

type logBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(b []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(b)
}

func start(t *testing.T, o server.Options, edits ...func(*server.Listener)) *rig {
	t.Helper()
	return startOn(t, ringtest.Loops(t, 2), o, edits...)
}

func startOn(t *testing.T, loops []*ring.Loop, o server.Options, edits ...func(*server.Listener)) *rig {
	t.Helper()
	r := &rig{t: t, loops: loops, address: map[string]string{}, parked: make(chan *server.Slot, 1024), released: make(hold)}
	var listeners []*server.Listener
	for _, name := range []string{"OUTSIDE", "INSIDE"} {
		l, err := server.Listen(name, "127.0.0.1:0")
		check(t, err)
		for _, edit := range edits {
			edit(l)
		}
		listeners, r.address[name] = append(listeners, l), l.Address.String()
	}
	o.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	var err error
	r.Server, err = server.Start(loops, listeners, r, o)
	check(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), ringtest.Patience)
		defer cancel()
		if r.Close(ctx); ctx.Err() != nil || r.Connections() != 0 || r.BufferedBytes() != 0 {
			t.Errorf("draining ended with %v, %d connections and %d bytes", ctx.Err(), r.Connections(), r.BufferedBytes())
		}
	})
	return r
}

func (*rig) Policy(key kmsg.Key) server.Policy {
	return map[kmsg.Key]server.Policy{
		produce: {MaxBytes: 1 << 30, Produces: true},
		fetch:   {MaxBytes: 1 << 20},
		login:   {MaxBytes: 1 << 20, BeforeAuthentication: true},
		admin:   {MaxBytes: 1 << 20, Expansion: 16},
	}[key]
}

var bigReply = ringtest.Noise(9, 12<<20)

func checksum(body []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(body))
}

func (r *rig) Serve(slot *server.Slot, body []byte) error {
	slot.Reply.Buf = append(slot.Reply.Buf, checksum(body)...)
	switch string(body[:min(len(body), 8)]) {
	case "refuse":
		return errors.New("told to refuse")
	case "silent":
		slot.FinishSilently(slot.Loop())
	case "alone":
		slot.RunAlone()
		r.parked <- slot
	case "keep":
		slot.Keep(keptBytes)
		r.parked <- slot
	case "park":
		r.parked <- slot
	case "poll":
		slot.OnCancel = func() { slot.Finish(slot.Loop()) }
		r.parked <- slot
	case "borrow":
		slot.Reply.AddBytes(bigReply, r.released)
		slot.Finish(slot.Loop())
	case "who":
		slot.Reply.Buf = append(slot.Reply.Buf, slot.Conn.Principal...)
		slot.Finish(slot.Loop())
	case "alice", "briefly":
		lifetime := map[string]time.Duration{"briefly": time.Nanosecond}[string(body)]
		go func() {
			slot.Conn.Authenticate(nil, "User:alice", lifetime)
			slot.Finish(nil)
		}()
	case "token":
		slot.Conn.ExpectToken(slot.Loop())
		slot.Finish(slot.Loop())
	case "reject":
		slot.Reject(slot.Loop(), errors.New("told to reject"))
	case "medium":
		slot.Reply.AddBytes(bigReply[:600_000], nil)
		slot.Finish(slot.Loop())
	case "big":
		slot.Reply.AddBytes(bigReply, nil)
		slot.Finish(slot.Loop())
	default:
		slot.Finish(slot.Loop())
	}
	return nil
}

func (r *rig) nextParked() *server.Slot {
	r.t.Helper()
	return ringtest.Await(r.t, r.parked)
}

// expectNoneParked waits until the loops have served what has reached them.
func (r *rig) expectNoneParked() {
	r.t.Helper()
	for range 2 * len(r.loops) {
		r.dial().call(fetch, nil)
	}
	if len(r.parked) > 0 {
		r.t.Fatal("a request started out of turn")
	}
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	ringtest.Until(r.t, "the log says "+text, func() bool {
		r.log.Lock()
		defer r.log.Unlock()
		return strings.Contains(r.log.text.String(), text)
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type client struct {
	net.Conn

	tcp    *net.TCPConn
	t      *testing.T
	lastID int32
}

// sent is a request that has been encoded.
type sent struct {
	header      protocol.Header
	body, frame []byte
}

func (r *rig) dial() *client { return r.dialListener("OUTSIDE") }

func (r *rig) dialListener(name string) *client {
	r.t.Helper()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.address[name])
	check(r.t, err)
	check(r.t, conn.SetDeadline(time.Now().Add(ringtest.Patience)))
	r.t.Cleanup(func() { _ = conn.Close() })
	return &client{Conn: conn, tcp: conn.(*net.TCPConn), t: r.t}
}

func (c *client) encode(key kmsg.Key, body []byte) sent {
	c.lastID++
	s := sent{header: protocol.Header{Key: key, CorrelationID: c.lastID, ClientID: "tester"}, body: body}
	s.frame = append(s.header.BeginRequest(nil), body...)
	binary.BigEndian.PutUint32(s.frame, uint32(len(s.frame)-protocol.SizeBytes))
	return s
}

func (c *client) write(b []byte) {
	c.t.Helper()
	_, err := c.Write(b)
	check(c.t, err)
}

func (c *client) send(key kmsg.Key, body string) sent {
	c.t.Helper()
	s := c.encode(key, []byte(body))
	c.write(s.frame)
	return s
}

// read checks that the next reply answers s, and returns what follows the checksum.
func (c *client) read(s sent) ([]byte, error) {
	size := make([]byte, protocol.SizeBytes)
	if _, err := io.ReadFull(c, size); err != nil {
		return nil, err
	}
	frame := make([]byte, protocol.FrameSize(size))
	if _, err := io.ReadFull(c, frame); err != nil {
		return nil, err
	}
	body, err := s.header.ResponseBody(frame)
	rest, intact := bytes.CutPrefix(body, checksum(s.body))
	if err == nil && !intact {
		err = errors.New("the handler saw other bytes than were sent")
	}
	return rest, err
}

func (c *client) expect(requests ...sent) {
	c.t.Helper()
	for _, s := range requests {
		_, err := c.read(s)
		check(c.t, err)
	}
}

func (c *client) call(key kmsg.Key, body []byte) {
	c.t.Helper()
	c.expect(c.send(key, string(body)))
}

func (c *client) expectClosed() {
	c.t.Helper()
	if n, err := c.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection is open: read %d, %v", n, err)
	}
}
