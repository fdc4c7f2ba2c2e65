package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// MaxInflatedBytes bounds one batch's records after decompression. A batch
	// that holds more is refused with ErrInflatedTooLarge.
	MaxInflatedBytes = 128 << 20

	// firstBufferBytes is the least that a decompression buffer starts with.
	firstBufferBytes = 64 << 10
	// keptBufferBytes is the largest buffer worth keeping for the next batch.
	keptBufferBytes = 8 << 20
)

var (
	// ErrInflatedTooLarge refuses a batch that inflates past MaxInflatedBytes.
	ErrInflatedTooLarge = fmt.Errorf("record batch decompresses to more than %d MiB, or than the broker's memory allows: %w", MaxInflatedBytes>>20, kerr.MessageTooLarge)

	errCodec = fmt.Errorf("record batch has an unknown codec: %w", kerr.UnsupportedCompressionType)
)

// inflater decompresses batches into one reused buffer.
type inflater struct {
	buf        []byte
	keepsLarge bool // even beyond keptBufferBytes
	source     bytes.Reader
	gzip       *gzip.Reader
	zstd       *zstd.Decoder
}

// records returns b's encoded records, which last until the next call. It gives
// ErrInflatedTooLarge soon after decompressing more than limit bytes.
func (f *inflater) records(b Batch, limit int) ([]byte, error) {
	src := b[HeaderSize:]
	if b.Codec() == None || len(src) == 0 {
		return src, nil
	}
	var out []byte
	var err error
	switch b.Codec() {
	case Gzip:
		out, err = f.inflateGzip(f.buf[:0], src, limit)
	case Snappy:
		out, err = inflateSnappy(f.buf[:0], src, limit)
	case LZ4:
		out, err = inflateLZ4(f.buf[:0], src, limit)
	case Zstd:
		out, err = f.inflateZstd(f.buf[:0], src, limit)
	default:
		return nil, errCodec
	}
	if cap(out) > cap(f.buf) && (cap(out) <= keptBufferBytes || f.keepsLarge) {
		f.buf = out
	}
	switch {
	case len(out) > limit || errors.Is(err, ErrInflatedTooLarge):
		return nil, ErrInflatedTooLarge
	case err != nil:
		return nil, fmt.Errorf("bad %v data in record batch (%w): %w", b.Codec(), err, kerr.InvalidRecord)
	}
	return out, nil
}

// reserve makes room for n more bytes. It doubles, so that a batch is copied
// only a few times however large it turns out to be.
func reserve(dst []byte, n int) []byte {
	if cap(dst)-len(dst) >= n {
		return dst
	}
	size := max(len(dst)+n, min(2*cap(dst), MaxInflatedBytes+keptBufferBytes), firstBufferBytes)
	return append(make([]byte, 0, size), dst...)
}

func (f *inflater) inflateGzip(dst, src []byte, limit int) ([]byte, error) {
	if f.gzip == nil {
		f.gzip = new(gzip.Reader)
	}
	f.source.Reset(src)
	defer f.source.Reset(nil)
	if err := f.gzip.Reset(&f.source); err != nil {
		return dst, err
	}
	for len(dst) <= limit {
		dst = reserve(dst, 1)
		n, err := f.gzip.Read(dst[len(dst):min(cap(dst), limit+1)])
		dst = dst[:len(dst)+n]
		if errors.Is(err, io.EOF) {
			return dst, nil
		} else if err != nil {
			return dst, err
		}
	}
	return dst, ErrInflatedTooLarge
}

// inflateZstd decodes in one call, which needs no window of its own. Frames need
// not state their size, so it starts again when the buffer proves too small.
func (f *inflater) inflateZstd(dst, src []byte, limit int) ([]byte, error) {
	if f.zstd == nil {
		var err error
		f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxWindow(MaxInflatedBytes))
		must(err)
	}
	// The decoder has no one error for running out of room in mid-block, so any
	// failure within a block of the buffer's end is taken for that.
	const blockBytes = 128 << 10
	limit += blockBytes
	dst = reserve(dst, min(4*len(src)+blockBytes, limit))
	for {
		room := min(cap(dst), limit)
		out, err := f.zstd.DecodeAll(src, dst[:0:room])
		switch {
		case err == nil:
			return append(dst, out...), nil // in place, and with dst's whole capacity
		case len(out)+blockBytes <= room && !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return dst, err
		case room == limit:
			return dst, ErrInflatedTooLarge
		}
		dst = slices.Grow(dst[:0:0], min(4*room, limit))
	}
}

// inflateSnappy takes a bare block, as librdkafka sends, or xerial's framing.
func inflateSnappy(dst, src []byte, limit int) ([]byte, error) {
	if len(src) < len(xerialHeader) || string(src[:len(xerialMagic)]) != xerialMagic {
		return inflateSnappyBlock(dst, src, limit)
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int(binary.BigEndian.Uint32(src)) > len(src)-4 {
			return dst, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		var err error
		if dst, err = inflateSnappyBlock(dst, src[4:end], limit); err != nil {
			return dst, err
		}
		src = src[end:]
	}
	return dst, nil
}

func inflateSnappyBlock(dst, block []byte, limit int) ([]byte, error) {
	const bestRatio = 22 // a three-byte copy yields at most 64 bytes
	n, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return dst, err
	case n > bestRatio*len(block):
		return dst, snappy.ErrCorrupt
	case n > limit-len(dst):
		return dst, ErrInflatedTooLarge
	}
	dst = reserve(dst, n)
	// Strict, because consumers cannot read the extensions that Decode accepts.
	_, err = snappy.DecodeStrict(dst[len(dst):len(dst)+n], block)
	return dst[:len(dst)+n], err
}
