package api

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/peer"
	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/ring"
)

// SaslAuthenticate: v1 adds the session's lifetime. It also takes the bare tokens
// that follow SaslHandshake v0, so it decodes its requests itself.
var saslAuthenticateAPI = api{
	key: kmsg.SASLAuthenticate, min: 0, max: 2, maxBytes: loginFrameBytes, access: beforeLogin,
	serve: onLoop(func(d *Dependencies, _ *access, _ *ring.Loop) loopHandler {
		return func(slot *server.Slot, body []byte) error {
			go d.saslAuthenticate(slot, bytes.Clone(body))
			return nil
		}
	}),
}

var (
	// errLoginFailed is all that a client learns, whatever was wrong.
	errLoginFailed = fmt.Errorf("authentication failed: wrong user or password: %w", kerr.SaslAuthenticationFailed)
	errNoHandshake = fmt.Errorf("a SASL token came without its handshake: %w", kerr.IllegalSaslState)
)

func (d *Dependencies) saslAuthenticate(slot *server.Slot, token []byte) {
	conn, bare := slot.Conn, slot.Version == server.RawToken
	if !bare {
		request, err := protocol.DecodeRequest(slot.Header, token)
		if err != nil {
			slot.Fail(nil, err)
			return
		}
		token = request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes
	}
	l, _ := conn.Login.(*login)
	if l == nil || l.exchange == nil || l.bare != bare {
		refuseLogin(slot, errNoHandshake, errNoHandshake)
		return
	}
	settings := d.saslSettings(conn)
	challenge, user, err := l.exchange.Step(token)
	principal := "User:" + user
	if user != "" && conn.Authenticated() && principal != conn.Principal {
		err = errors.New("the session was renewed as another user")
	}
	var lifetime time.Duration
	switch {
	case err != nil:
		peer.Sleep(conn.Context(), settings.FailureDelay)
		refuseLogin(slot, errLoginFailed, fmt.Errorf("%s login failed: %w", l.mechanism, err))
		return
	case user != "":
		l.exchange, lifetime = nil, settings.Lifetime(l.mechanism)
		conn.Authenticate(nil, principal, lifetime)
	case bare:
		conn.ExpectToken(nil)
	}
	if bare {
		slot.Reply.Buf = append(slot.Reply.Buf, challenge...)
		slot.Finish(nil)
		return
	}
	reply(nil, slot, &kmsg.SASLAuthenticateResponse{SASLAuthBytes: challenge, SessionLifetimeMillis: lifetime.Milliseconds()}, nil)
}

// refuseLogin closes the connection. A bare token has no way to say why.
func refuseLogin(slot *server.Slot, told, logged error) {
	if slot.Version == server.RawToken {
		slot.CountError(protocol.Code(told))
		slot.Fail(nil, logged)
		return
	}
	reply(nil, slot, &kmsg.SASLAuthenticateResponse{ErrorCode: protocol.Code(told), ErrorMessage: protocol.Message(told)}, logged)
}
