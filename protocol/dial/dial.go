// Package dial opens connections to brokers, through TLS and a login where they ask
// for those, and exchanges requests on them. A request goes out at the version that
// it carries.
//
// Everything here blocks, so nothing may run on an event loop. A Conn belongs to one
// goroutine at a time.
package dial

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
	"ringlog/zerocopy/stream"
)

const (
	// connectTimeout is for TCP, and setUpTimeout for that, TLS and the login together.
	connectTimeout, setUpTimeout = 5 * time.Second, 30 * time.Second
	// maxResponseBytes bounds a response; a larger one closes the connection.
	maxResponseBytes = 64 << 20
)

// Dialer says how to connect. The zero value does so in the clear, and anonymously.
type Dialer struct {
	ClientID string
	// TLS returns the configuration for a new connection. The host is its default ServerName.
	TLS func() *tls.Config
	// Login authenticates a new connection. Its time is as for Conn.RenewAt.
	Login func(ctx context.Context, roundTrip func(kmsg.Request) (kmsg.Response, error)) (time.Time, error)
}

// Always is the Dialer.TLS of a configuration that never changes, or nil for none.
func Always(config *tls.Config) func() *tls.Config {
	if config == nil {
		return nil
	}
	return func() *tls.Config { return config }
}

// Conn is a connection that is ready for any request.
type Conn struct {
	*stream.Blocking

	// RenewAt, unless zero, is when the login is about to run out. Start no request after that.
	RenewAt time.Time

	header protocol.Header
}

// Dial connects to host:port.
func (d Dialer) Dial(ctx context.Context, address string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &Conn{Blocking: stream.NewBlocking(socket.(*net.TCPConn)), header: protocol.Header{ClientID: d.ClientID}}
	if d.TLS != nil {
		config := d.TLS().Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialled
		}
		_, err = c.Handshake(ctx, tls.Client, config)
	}
	if err == nil && d.Login != nil {
		c.RenewAt, err = d.Login(ctx, func(r kmsg.Request) (kmsg.Response, error) { return c.RoundTrip(ctx, r) })
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("connecting to %s: %w", address, err)
	}
	return c, nil
}

// Greet is Dial, and returns only a connection on which a broker has answered.
func (d Dialer) Greet(ctx context.Context, address string) (*Conn, error) {
	c, err := d.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	if _, err := c.RoundTrip(ctx, kmsg.NewPtrApiVersionsRequest()); err != nil {
		c.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return c, nil
}

// Due reports whether a connection with this RenewAt should be replaced.
func Due(renewAt, now time.Time) bool { return !renewAt.IsZero() && now.After(renewAt) }

// RoundTrip leaves the connection unusable if it fails.
func (c *Conn) RoundTrip(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	stop := context.AfterFunc(ctx, c.Close)
	resp, err := c.exchange(req)
	if !stop() {
		return nil, ctx.Err()
	}
	return resp, err
}

func (c *Conn) exchange(req kmsg.Request) (kmsg.Response, error) {
	c.header.Key, c.header.Version = kmsg.Key(req.Key()), req.GetVersion()
	c.header.CorrelationID++
	frame := req.AppendTo(c.header.BeginRequest(nil))
	if frame == nil {
		return nil, protocol.ErrLongString
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-protocol.SizeBytes))
	if _, err := c.Write(frame); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(c, frame[:protocol.SizeBytes]); err != nil {
		return nil, err
	}
	size := protocol.FrameSize(frame)
	if size < 0 || size > maxResponseBytes {
		return nil, fmt.Errorf("%w: a response of %d bytes", protocol.ErrMalformed, size)
	}
	var received bytes.Buffer // grows only as bytes really arrive
	if _, err := io.CopyN(&received, c, int64(size)); err != nil {
		return nil, err
	}
	body, err := c.header.ResponseBody(received.Bytes())
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(body)
}
