// Package server owns listeners and connections. It cuts bytes into requests,
// hands them to a Handler, sends the replies in order, and bounds what any
// client can make it hold. A Peer is the other end: this broker asking another.
//
// A connection stays on one loop, and only that loop touches it and its shard.
// Acceptors run on the first loop, and a TLS handshake on a goroutine of its own.
// The budget, the census and the lobbies are shared, and safe from any goroutine.
// Server's methods belong to the goroutine that runs the broker. Slot says what
// handlers may do from where.
//
// A request goes this way:
//
//	input.go     receives bytes, and finds the frames in them
//	judge.go     refuses a frame by its size and key, before the rest arrives
//	requests.go  starts it when it may, and sends its reply when its turn has come
//	slot.go      is what the handler holds meanwhile
//
// Whenever it has to wait, its connection stops receiving. Conn.advance goes on
// from there. Memory is bounded in these places:
//
//	budget.go    large requests and unread replies, which wait for room
//	queues.go    how much the kernel takes for one connection
//	overhead.go  all the rest, which cannot wait, so that connections are closed
//	sweep.go     connections that are idle, or too slow for what they hold
package server
