package api

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/server"
	"ringlog/daemon/txn"
	"ringlog/protocol"
	"ringlog/ring"
)

// maxOnLoopBytes is the largest request that prompt decodes on its loop.
const maxOnLoopBytes = 8 << 10

// exchange is a request that is answered from a callback.
type exchange struct {
	*Dependencies
	*guard
	slot *server.Slot
}

// prompt declares a handler that never blocks, and so needs no goroutine. It ends
// its exchange once, from wherever the outcome becomes known.
func prompt[Request kmsg.Request](handle func(on *ring.Loop, x exchange, r Request)) serving {
	return serving{prompt: func(on *ring.Loop, x exchange, r kmsg.Request) { handle(on, x, r.(Request)) }}
}

// offLoop gives a prompt handler a goroutine after all, where it and its gates may take their time.
func (s serving) offLoop() serving {
	s.slow = true
	return s
}

func (x exchange) answer(on *ring.Loop, response kmsg.Response) {
	reply(on, x.slot, response, nil)
}

// answerAfter returns a function to call once for each of a response's parts,
// and once more. The last call answers.
func (x exchange) answerAfter(parts int, response kmsg.Response) func(on *ring.Loop) {
	var calls atomic.Int64
	return func(on *ring.Loop) {
		if calls.Add(1) > int64(parts) {
			x.answer(on, response)
		}
	}
}

func (x exchange) caller(id string, producerID int64, epoch int16) txn.Caller {
	return txn.Caller{ID: id, Producer: txn.Producer{ID: producerID, Epoch: epoch}, Connection: x.slot.Conn.Serial}
}

// code is protocol.Code for a request whose older versions lack PRODUCER_FENCED.
func (x exchange) code(err error, firstWithFenced int16) int16 {
	if x.slot.Version < firstWithFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return protocol.Code(err)
}

// abortable tells a client that knows the code that it can abort and go on.
// INVALID_TXN_STATE is the end of a producer.
func abortable(err error, known bool) error {
	if known && errors.Is(err, kerr.InvalidTxnState) {
		return fmt.Errorf("%s: %w", *protocol.Message(err), kerr.TransactionAbortable)
	}
	return err
}
