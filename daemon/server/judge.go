package server

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
)

const (
	// prefixBytes is enough of a request to judge it: its size and key.
	prefixBytes = protocol.SizeBytes + 2
	// maxStrangerBytes is the largest frame before authentication. It fits a
	// connection's allowance, so strangers never touch the budget.
	maxStrangerBytes = 8 << 10
)

// judge checks the frame that data begins with, and returns its whole size, or
// zero if too little has arrived to tell.
func (c *Conn) judge(data []byte) (int, Policy, error) {
	if len(data) < protocol.SizeBytes {
		return 0, Policy{}, nil
	}
	if c.tokenNext {
		return judgeToken(data)
	}
	size, server := protocol.FrameSize(data), c.shard.server
	if size < protocol.MinRequestBytes || size > server.options.MaxRequestBytes {
		return 0, Policy{}, badSize(data, server.options.MaxRequestBytes)
	}
	if len(data) < prefixBytes {
		return 0, Policy{}, nil
	}
	key := protocol.RequestKey(data[protocol.SizeBytes:])
	policy := server.handler.Policy(key)
	if policy.MaxBytes == 0 {
		return 0, policy, fmt.Errorf("request %d (%s) is not supported", key, key.Name())
	}
	if !c.trusted() {
		if err := c.judgeStranger(key, size, policy); err != nil {
			return 0, policy, err
		}
	}
	if size > policy.MaxBytes {
		return 0, policy, fmt.Errorf("a %s request of %d bytes is over the limit of %d", key.Name(), size, policy.MaxBytes)
	}
	return protocol.SizeBytes + size, policy, nil
}

func badSize(data []byte, limit int) error {
	size := protocol.FrameSize(data)
	switch start := string(data[:protocol.SizeBytes]); {
	case start[:2] == "\x16\x03":
		return errors.New("the client speaks TLS, but this listener does not")
	case start == "GET " || start == "POST" || start == "HEAD":
		return errors.New("the client speaks HTTP, but this listener speaks Kafka's protocol")
	case size > limit:
		return fmt.Errorf("a request of %d bytes is over socket.request.max.bytes (%d)", size, limit)
	}
	return fmt.Errorf("%w: a request cannot have %d bytes", protocol.ErrMalformed, size)
}

// judgeStranger checks a request from a client that is not trusted.
func (c *Conn) judgeStranger(key kmsg.Key, size int, policy Policy) error {
	switch {
	case !policy.BeforeAuthentication && c.authenticated:
		return errors.New("its SASL session has expired")
	case !policy.BeforeAuthentication:
		return fmt.Errorf("a %s request came before SASL authentication; is the client's security.protocol %s?", key.Name(), c.Protocol)
	case size > maxStrangerBytes:
		return fmt.Errorf("a %s request of %d bytes is over the limit of %d before authentication", key.Name(), size, maxStrangerBytes)
	}
	return nil
}

// judgeToken is judge for a RawToken.
func judgeToken(data []byte) (int, Policy, error) {
	size := protocol.FrameSize(data)
	if size < 0 || size > maxStrangerBytes {
		return 0, Policy{}, fmt.Errorf("a SASL token is over the limit of %d bytes", maxStrangerBytes)
	}
	return protocol.SizeBytes + size, Policy{}, nil
}
