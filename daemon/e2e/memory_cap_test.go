//go:build soak

package e2e

import (
	"context"
	"crypto/tls"
	"flag"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"ringlog/perf/rig"
	"ringlog/protocol"
	"ringlog/protocol/batch"
)

const (
	memoryCap        = 512 << 20
	floodConnections = 10_000
	// maxFootprintBytes leaves room for the program's text, pages on their way to the disk, and peaks between samples.
	maxFootprintBytes = memoryCap / 8 * 7
	// maxFloodBytes bounds what all senders write together.
	maxFloodBytes = 4 << 30
)

var floodFor = flag.Duration("flood", 15*time.Second, "how long TestMemoryCap floods each listener")

func TestMemoryCap(t *testing.T) {
	t.Run("plain", func(t *testing.T) { floodUnderCap(t, false) })
	t.Run("TLS", func(t *testing.T) { floodUnderCap(t, true) })
}

func floodUnderCap(t *testing.T, secure bool) {
	m := prepareMonitored(newCluster(t, ""), 1, rig.Options{Wrapper: capMemory(t)})
	b := m.brokers[0]
	m.addTLSListener(b)
	m.start(b)
	awaitOutput(t, b, "memory_mib=512")
	peak := watchFootprint(t, b)
	w := m.wireTo(t, "flood", 16, nil)
	m.createTopic("honest", 1, 1, nil)
	kinds := floodKinds(m, w)

	conns := make([]net.Conn, floodConnections)
	var dialing errgroup.Group
	dialing.SetLimit(32)
	for i := range conns {
		dialing.Go(func() (err error) {
			conns[i], err = m.dialNarrow(t.Context(), secure)
			return err
		})
	}
	hangUp := func() {
		for _, conn := range conns {
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			if conn != nil {
				_ = conn.(*net.TCPConn).SetLinger(0) // or the kernel would go on trying to deliver
				_ = conn.Close()
			}
		}
	}
	defer hangUp()
	check(t, dialing.Wait())
	m.awaitAtLeast(floodConnections, "ringlog_connections")

	var senders sync.WaitGroup
	var sent atomic.Int64
	for i, conn := range conns {
		senders.Go(func() { repeat(conn, kinds[i%len(kinds)], &sent) })
	}
	served, fewest := 0, float64(floodConnections)
	for began := time.Now(); time.Since(began) < *floodFor || served < 3; served++ {
		if !b.Running() {
			t.Fatalf("the broker has died: %v", b.Wait())
		}
		m.produce(numbered("honest", 0, 1)...)
		fewest = min(fewest, m.scrape().value(t, "ringlog_connections"))
		time.Sleep(100 * time.Millisecond)
	}
	// One such request came before the flood.
	m.awaitAtLeast(1.5*float64(len(kinds[0])), "ringlog_topic_bytes_in_total", "topic", w.topic)
	t.Logf("%d MiB sent, %d rounds of an ordinary client, at least %.0f connections kept", sent.Load()>>20, served, fewest)

	hangUp()
	senders.Wait()
	m.awaitSum(0, "ringlog_buffered_bytes")
	m.produce(&kgo.Record{Topic: "honest", Value: make([]byte, 500_000)})
	if got := len(m.consume("honest")); got != served+1 {
		t.Errorf("%d of the ordinary client's %d records are there", got, served+1)
	}
	if t.Logf("at its peak the broker took %v", peak()); peak().total() > maxFootprintBytes {
		t.Errorf("that is over %d MiB", maxFootprintBytes>>20)
	}
	m.stop(b)
}

// floodKinds returns the bytes that each kind of connection sends, without ever reading.
func floodKinds(m *monitored, w *wire) [][]byte {
	frame := func(r kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, r, 0) }
	build := func(codec batch.Codec, valueBytes int) []byte {
		var builder batch.Builder
		builder.Add(time.Now().UnixMilli(), nil, make([]byte, valueBytes))
		return builder.AppendTo(nil, codec, nil)
	}
	configs, err := m.admin.DescribeBrokerConfigs(patiently(m.t), 0)
	check(m.t, err)
	var maxBytes int
	for _, c := range configs[0].Configs {
		if c.Key == "socket.request.max.bytes" {
			maxBytes, err = strconv.Atoi(c.MaybeValue())
			check(m.t, err)
		}
	}

	// Sixteen real batches, and a client id that brings the request to exactly the largest size.
	batches := slices.Repeat([][]byte{build(batch.None, maxBytes/16-100)}, 16)
	padding := strings.Repeat("x", maxBytes+protocol.SizeBytes-len(frame(w.producing(7, batches...))))
	largest := kmsg.NewRequestFormatter(kmsg.FormatterClientID(padding)).AppendRequest(nil, w.producing(7, batches...), 0)
	if len(largest) != maxBytes+protocol.SizeBytes {
		m.t.Fatalf("the largest request has %d bytes, not %d", len(largest), maxBytes)
	}
	w.ask(w.producing(7, batches...))

	everything := w.fetching(11, 0)
	everything.MaxBytes = 50 << 20
	for i := 1; i < len(batches); i++ {
		p := everything.Topics[0].Partitions[0]
		p.Partition = int32(i)
		everything.Topics[0].Partitions = append(everything.Topics[0].Partitions, p)
	}
	longList := &kmsg.ListOffsetsRequest{Version: 1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: w.topic, Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 170_000)},
	}}
	described := &kmsg.DescribeConfigsRequest{Version: 3, IncludeDocumentation: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: w.topic},
	}}
	common := [][]byte{largest, frame(everything), largest, frame(everything), frame(longList), frame(described)}
	return append(slices.Repeat(common, 40), frame(w.producing(7, build(batch.Zstd, 200<<20))))
}

// repeat sends the same bytes until the connection ends, or the flood has sent enough.
func repeat(conn net.Conn, request []byte, sent *atomic.Int64) {
	const maxRepeats, stepBytes = 5, 16 << 10
	for range maxRepeats {
		for rest := request; len(rest) > 0; {
			n, err := conn.Write(rest[:min(len(rest), stepBytes)])
			if rest = rest[n:]; err != nil || sent.Add(int64(n)) > maxFloodBytes {
				return
			}
		}
	}
}

// dialNarrow keeps our own end's socket buffers small, which spares the machine.
func (m *monitored) dialNarrow(ctx context.Context, secure bool) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: patience, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<10)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10)
		})
	}}
	if secure {
		return (&tls.Dialer{NetDialer: dialer, Config: m.tlsClient}).DialContext(ctx, "tcp", m.tlsAddr)
	}
	return dialer.DialContext(ctx, "tcp", m.brokers[0].Addr)
}
