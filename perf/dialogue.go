package perf

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/protocol"
	"ringlog/protocol/dial"
)

// A Dialogue is a client with one request in flight. Given the reply to its
// last request, or nil at first, it takes its next step. It runs on an event
// loop and must not block, nor keep the reply's byte fields.
type Dialogue func(reply kmsg.Response) (Step, error)

// A Step is a Dialogue's next move.
type Step struct {
	// Completed says that the reply finished one unit of the work being counted.
	Completed bool
	// Request, with its version set, is sent after Pause.
	Request kmsg.Request
	Pause   time.Duration
}

// Converse runs each dialogue on a connection of its own, until it completes
// a unit after the time is up. The result's records are those units.
func Converse(ctx context.Context, addr string, dialogues []Dialogue, duration time.Duration) (Result, error) {
	d, err := newDriver(dial.Dialer{ClientID: clientID})
	if err != nil {
		return Result{}, err
	}
	defer d.close()
	links := make([]*link, len(dialogues))
	for i := range links {
		if links[i], err = d.dial(ctx, addr); err != nil {
			return Result{}, err
		}
	}
	talking := len(dialogues)
	leave := func() {
		if talking--; talking == 0 {
			d.end(nil)
		}
	}
	err = d.run(ctx, nil, func() {
		for i, l := range links {
			converse(l, dialogues[i], duration, leave)
		}
	})
	return d.result(Workload{}), err
}

func converse(l *link, next Dialogue, duration time.Duration, leave func()) {
	var (
		header    = protocol.Header{ClientID: clientID}
		request   kmsg.Request
		encoded   []byte
		unitBegan time.Duration
		pause     = l.loop.NewTimer(func() { l.send(encoded) })
	)
	respond := func(reply kmsg.Response, now time.Duration) error {
		step, err := next(reply)
		if err != nil {
			return err
		}
		if step.Completed {
			l.records++
			l.ack.add(now-unitBegan, 1)
			if unitBegan = now; now >= duration {
				leave()
				return nil
			}
		}
		request = step.Request
		header.Key, header.Version = kmsg.Key(request.Key()), request.GetVersion()
		if encoded = request.AppendTo(header.BeginRequest(encoded[:0])); encoded == nil {
			return protocol.ErrLongString
		}
		sealFrame(encoded)
		if step.Pause > 0 {
			pause.Reset(step.Pause)
		} else {
			l.send(encoded)
		}
		return nil
	}
	l.receiveReplies(func(frame []byte, now time.Duration) error {
		reply := request.ResponseKind()
		if body, err := header.ResponseBody(frame); err != nil || reply.ReadFrom(body) != nil {
			return errMalformedReply
		}
		return respond(reply, now)
	}, nil)
	l.alive(respond(nil, 0))
}
