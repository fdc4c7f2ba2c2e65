package server

import (
	"context"
	"time"

	"ringlog/ring"
)

const (
	// Anonymous is the principal of a client that has not said who it is.
	Anonymous = "User:ANONYMOUS"
	// RawToken is the Version of a SASLAuthenticate slot whose body is a bare
	// token. Its reply is one too: it has no header.
	RawToken = -1
)

// session is what a connection's client has proved, and what it may do now.
type session struct {
	authenticated bool
	expires       time.Time // zero for never
	tokenNext     bool
	mutedUntil    time.Time
	unmute        *ring.Timer
}

// beginSession lets the client in, or else gives it until its place in the lobby ends.
func (c *Conn) beginSession() {
	if c.authenticated = !c.Protocol.SASL(); c.authenticated {
		c.visitor.leaveLobby()
		return
	}
	stay := c.visitor.place.ctx
	context.AfterFunc(stay, func() {
		c.shard.loop.Post(func() {
			if !c.authenticated && c.shard.server.life.Err() == nil {
				c.refuse(context.Cause(stay))
				c.close()
			}
		})
	})
}

// Authenticated reports whether the client has passed all that its listener asks
// for, even if its session has since expired. It is as safe as Principal.
func (c *Conn) Authenticated() bool { return c.authenticated }

// Authenticate lets the client make every request, as principal, for lifetime or,
// if that is zero, for good. Call it before finishing a request that runs alone.
// As in Slot's methods, on is the caller's loop or nil.
func (c *Conn) Authenticate(on *ring.Loop, principal string, lifetime time.Duration) {
	c.onLoop(on, func() {
		c.Principal, c.authenticated, c.expires = principal, true, time.Time{}
		c.visitor.leaveLobby()
		if lifetime > 0 {
			c.expires = c.shard.loop.Now().Add(lifetime)
		}
	})
}

// ExpectToken makes the next frame a RawToken, as follows SaslHandshake v0. It is
// called as Authenticate is.
func (c *Conn) ExpectToken(on *ring.Loop) { c.onLoop(on, func() { c.tokenNext = true }) }

// Mute starts no further request of the connection for d. Replies still go out.
// on is the caller's loop or nil.
func (c *Conn) Mute(on *ring.Loop, d time.Duration) {
	c.onLoop(on, func() {
		until := c.shard.loop.Now().Add(d)
		if c.state != serving || !until.After(c.mutedUntil) {
			return
		}
		if c.unmute == nil {
			c.unmute = c.shard.loop.NewTimer(func() {
				c.mutedUntil, c.active = time.Time{}, c.shard.loop.Now()
				c.advance()
			})
		}
		c.mutedUntil = until
		c.unmute.Reset(d)
	})
}

func (c *Conn) muted() bool { return !c.mutedUntil.IsZero() }

func (c *Conn) onLoop(on *ring.Loop, f func()) {
	if on == c.shard.loop {
		f()
	} else {
		c.shard.loop.Post(f)
	}
}

// trusted reports whether the client may make any request now.
func (c *Conn) trusted() bool {
	return c.authenticated && (c.expires.IsZero() || c.shard.loop.Now().Before(c.expires))
}
