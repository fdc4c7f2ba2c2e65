package api

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/auth/sasl"
	"ringlog/daemon/cluster"
	"ringlog/daemon/config"
	"ringlog/daemon/server"
	"ringlog/protocol"
	"ringlog/ring"
)

// SaslHandshake: after v0 the tokens come as bare frames, and after v1 in
// SaslAuthenticate. A session that expires is renewed by a further v1 (KIP-368).
var saslHandshakeAPI = api{key: kmsg.SASLHandshake, min: 0, max: 1, maxBytes: loginFrameBytes, access: beforeLogin, serve: prompt(saslHandshake)}

const loginFrameBytes = 8 << 10

// login is a connection's latest attempt to authenticate.
type login struct {
	mechanism config.Mechanism
	bare      bool          // tokens come without a header
	exchange  sasl.Exchange // nil once it has succeeded
}

var errNoLogins = fmt.Errorf("this listener takes no SASL logins: %w", kerr.IllegalSaslState)

func (d *Dependencies) saslSettings(conn *server.Conn) *config.SASL {
	return &d.Cluster.BrokerConfig().Network.Security[conn.Listener].SASL
}

func saslHandshake(on *ring.Loop, x exchange, r *kmsg.SASLHandshakeRequest) {
	conn, response := x.slot.Conn, kmsg.NewPtrSASLHandshakeResponse()
	if !conn.Protocol.SASL() {
		response.ErrorCode = protocol.Code(errNoLogins)
		x.answer(on, response)
		return
	}
	settings := x.saslSettings(conn)
	for _, m := range settings.Mechanisms {
		response.SupportedMechanisms = append(response.SupportedMechanisms, string(m))
	}
	next := &login{mechanism: config.Mechanism(r.Mechanism), bare: r.Version == 0}
	previous, _ := conn.Login.(*login)
	if err := next.checkAfter(previous, settings); err != nil {
		response.ErrorCode = protocol.Code(err)
		reply(on, x.slot, response, err)
		return
	}
	next.exchange = sasl.Begin(next.mechanism, sasl.Users{
		Plain: settings.PlainUsers,
		SCRAM: func(user string) map[string]string { return x.Cluster.Overrides(cluster.UserEntity(user)) },
		Decoy: x.Cluster.DecoySecret(),
	})
	if conn.Login = next; next.bare {
		conn.ExpectToken(on)
	}
	x.answer(on, response)
}

func (l *login) checkAfter(previous *login, settings *config.SASL) error {
	switch {
	case !slices.Contains(settings.Mechanisms, l.mechanism):
		return fmt.Errorf("the client asked for SASL mechanism %.40q: %w", l.mechanism, kerr.UnsupportedSaslMechanism)
	case previous == nil:
		return nil
	case previous.exchange != nil, l.bare, l.mechanism != previous.mechanism, settings.Lifetime(l.mechanism) == 0:
		return fmt.Errorf("a second SASL handshake renews no session: %w", kerr.IllegalSaslState)
	}
	return nil
}
