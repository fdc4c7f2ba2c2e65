package config

import "strconv"

// memoryShares lowers defaults on a small machine: each is at most the memory
// divided by this.
var memoryShares = map[string]int64{
	"socket.request.max.bytes":       32,
	"queued.max.request.bytes":       16,
	"log.tail.bytes":                 16,
	"log.cleaner.dedupe.buffer.size": 32,
	"group.max.total.bytes":          8,
	"producer.id.max.count":          2 << 10,
	"max.connections":                32 << 10,
}

// WithMemory returns the settings of a broker that may use so many bytes. What the
// operator has set stays as it is.
func (b *Broker) WithMemory(bytes int64) (*Broker, error) {
	l := b.layers
	l.memory = bytes
	return resolve(l)
}

// fitted returns a setting's default, given the one in the table.
func (l layers) fitted(name, fallback string) string {
	divisor, shared := memoryShares[name]
	if !shared || l.memory == 0 {
		return fallback
	}
	most, _ := strconv.ParseInt(fallback, 10, 64)
	fitted := min(l.memory/divisor, most)
	if name == "queued.max.request.bytes" { // it must hold the largest request
		largest, _ := strconv.ParseInt(l.static["socket.request.max.bytes"], 10, 64)
		fitted = max(fitted, min(largest, most))
	}
	return strconv.FormatInt(fitted, 10)
}
