package server

import "github.com/twmb/franz-go/pkg/kmsg"

// Handler serves requests. Its methods run on the loops and must not block.
type Handler interface {
	// Policy says how to treat requests with this key.
	Policy(key kmsg.Key) Policy
	// Serve starts a request, whose body is valid only during the call. It
	// either finishes the slot, now or later, or returns an error, which closes
	// the connection.
	Serve(slot *Slot, body []byte) error
}

// Policy is what the server must know about a request before it has all arrived.
type Policy struct {
	// MaxBytes is the largest frame; zero refuses the key.
	MaxBytes int
	// Expansion is the bytes of memory, per byte of frame, that the handler is
	// reckoned to keep until it finishes. It must be zero if Produces is set.
	Expansion int
	// Produces marks requests that may overlap each other, and that wait while
	// the store is congested. Any other request runs alone on its connection.
	Produces bool
	// BeforeAuthentication marks the requests that a client needs to log in. Any
	// other closes a connection that has not, or whose session has expired.
	BeforeAuthentication bool
}
