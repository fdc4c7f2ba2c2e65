package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/OneOfOne/xxhash"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func threeRecords() []plain {
	value := bytes.Repeat([]byte("value "), 5)
	return []plain{{now, []byte("a"), value, nil}, {now + 50, nil, value, nil}, {now - 50, []byte("c"), nil, nil}}
}

// withPayload gives b other record bytes, in the given codec.
func withPayload(b Batch, codec Codec, payload []byte) Batch {
	b = slices.Concat(b[:HeaderSize], payload)
	b.setCodec(codec)
	b.Seal()
	return b
}

func TestValidateRefusesBadBatches(t *testing.T) {
	edit := func(change func(Batch)) []byte {
		b := build(None, threeRecords()...)
		change(b)
		b.Seal()
		return b
	}
	good := edit(func(Batch) {})
	for name, tc := range map[string]struct {
		records []byte
		want    error
	}{
		"nothing":         {nil, kerr.InvalidRecord},
		"two batches":     {slices.Concat(good, good), kerr.InvalidRecord},
		"cut short":       {good[:len(good)-1], kerr.InvalidRecord},
		"flipped bit":     {slices.Concat(good[:len(good)-1], []byte{1}), kerr.CorruptMessage},
		"magic 1":         {edit(func(b Batch) { b[magicAt] = 1 }), kerr.UnsupportedForMessageFormat},
		"magic 3":         {edit(func(b Batch) { b[magicAt] = 3 }), kerr.CorruptMessage},
		"no records":      {edit(func(b Batch) { b.setInt32(countAt, 0); b.setInt32(lastDeltaAt, -1) }), kerr.InvalidRecord},
		"offset range":    {edit(func(b Batch) { b.setInt32(lastDeltaAt, 9) }), kerr.InvalidRecord},
		"count too high":  {edit(func(b Batch) { b.setInt32(countAt, 4); b.setInt32(lastDeltaAt, 3) }), kerr.InvalidRecord},
		"count too low":   {edit(func(b Batch) { b.setInt32(countAt, 2); b.setInt32(lastDeltaAt, 1) }), kerr.InvalidRecord},
		"skipped offset":  {edit(func(b Batch) { b[HeaderSize+3] = 2 }), kerr.InvalidRecord},
		"record length":   {edit(func(b Batch) { b[HeaderSize] += 2 }), kerr.InvalidRecord},
		"marker":          {Marker{}.Batch(now), kerr.InvalidRecord},
		"delete horizon":  {edit(func(b Batch) { b[flagsAt] |= flagDeleteHorizon }), kerr.InvalidRecord},
		"append time":     {edit(func(b Batch) { b[flagsAt] |= flagAppendTime }), kerr.InvalidTimestamp},
		"unknown codec":   {edit(func(b Batch) { b.setCodec(5) }), kerr.UnsupportedCompressionType},
		"no sequence":     {edit(func(b Batch) { b.SetProducer(Producer{ID: 1, BaseSequence: -1}) }), kerr.InvalidRecord},
		"anonymous txn":   {edit(func(b Batch) { b.SetProducer(Producer{ID: -1, Transactional: true}) }), kerr.InvalidRecord},
		"not really gzip": {edit(func(b Batch) { b.setCodec(Gzip) }), kerr.InvalidRecord},
	} {
		rules := NoRules()
		if _, err := new(Validator).Validate(tc.records, &rules, now, nil); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

func TestValidateAppliesRules(t *testing.T) {
	size := len(build(None, threeRecords()...))
	for name, tc := range map[string]struct {
		set     func(*Rules)
		records []plain
		want    error
	}{
		"at the size limit": {func(r *Rules) { r.MaxBytes = size }, threeRecords(), nil},
		"over it":           {func(r *Rules) { r.MaxBytes = size - 1 }, threeRecords(), kerr.MessageTooLarge},
		"null key":          {func(r *Rules) { r.RequireKeys = true }, threeRecords(), kerr.InvalidRecord},
		"empty key":         {func(r *Rules) { r.RequireKeys = true }, []plain{{Key: []byte{}}}, nil},
		"within the times":  {func(r *Rules) { r.MaxBeforeMs, r.MaxAfterMs = 50, 50 }, threeRecords(), nil},
		"too old":           {func(r *Rules) { r.MaxBeforeMs = 49 }, threeRecords(), kerr.InvalidTimestamp},
		"too new":           {func(r *Rules) { r.MaxAfterMs = 49 }, threeRecords(), kerr.InvalidTimestamp},
		"overflowing age":   {func(r *Rules) { r.MaxBeforeMs = 49 }, []plain{{Timestamp: math.MinInt64}}, kerr.InvalidTimestamp},
		"no timestamp":      {func(r *Rules) { r.MaxBeforeMs = 0 }, []plain{{Timestamp: NoTimestamp}}, nil},
		"times overwritten": {func(r *Rules) { r.MaxBeforeMs, r.LogAppendTime = 0, true }, threeRecords(), nil},
	} {
		rules := NoRules()
		tc.set(&rules)
		if _, err := new(Validator).Validate(build(None, tc.records...), &rules, now, nil); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

func TestValidateSetsTimestamps(t *testing.T) {
	for _, codec := range codecs {
		rules := NoRules()
		b := build(codec, threeRecords()...)
		b.setInt64(maxTimestampAt, NoTimestamp) // as old sarama sends it
		b.Seal()
		b, err := new(Validator).Validate(b, &rules, now, nil)
		if err != nil || b.MaxTimestamp() != now+50 || b.CheckCRC() != nil {
			t.Fatalf("%v: %v, or a wrong maximum or checksum", codec, err)
		}
		rules.LogAppendTime = true
		if b, err = new(Validator).Validate(b, &rules, now+7, nil); err != nil {
			t.Fatal(err)
		}
		ours, _ := readAll(t, b)
		for _, r := range append(ours, readWithFranz(t, b)...) {
			if r.Timestamp != now+7 {
				t.Errorf("%v: record has time %d, not that of the append", codec, r.Timestamp)
			}
		}
	}
}

func TestValidateRecompresses(t *testing.T) {
	var v Validator
	for _, from := range codecs {
		for _, to := range codecs {
			rules, budget := NoRules(), LoopBudget
			rules.Recompress, rules.Codec = true, to
			b, err := v.Validate(build(from, threeRecords()...), &rules, now, &budget)
			if err != nil || b.Codec() != to || !reflect.DeepEqual(readWithFranz(t, b), threeRecords()) {
				t.Errorf("%v to %v: %v, or other records", from, to, err)
			}
		}
	}
	rules := Rules{MaxBytes: 1000, MaxBeforeMs: now, Recompress: true}
	if _, err := v.Validate(build(Zstd, plain{Value: make([]byte, 1000)}), &rules, now, nil); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("oversized once decompressed: %v", err)
	}
}

func TestBudgetSendsWorkToAWorker(t *testing.T) {
	for _, codec := range codecs[1:] {
		var v Validator
		rules, budget := NoRules(), LoopBudget
		rules.LogAppendTime = true
		big := plain{Value: make([]byte, 300<<10)}
		accepted := 0
		for ; ; accepted++ {
			b := build(codec, big)
			_, err := v.Validate(b, &rules, now, &budget)
			if err == nil {
				continue
			}
			if !errors.Is(err, ErrNeedsWorker) {
				t.Fatalf("%v: %v", codec, err)
			}
			if _, err := v.Validate(b, &rules, now, nil); err != nil {
				t.Errorf("%v, on the worker: %v", codec, err)
			}
			break
		}
		if want := int(LoopBudget) / inflateCost[codec] / len(big.Value); accepted != want {
			t.Errorf("%v: the loop took %d batches, want %d", codec, accepted, want)
		}
		if _, err := v.Validate(build(None, big), &rules, now, &budget); err != nil {
			t.Errorf("an uncompressed batch needs no budget: %v", err)
		}
	}
}

func TestInflateStopsAtItsLimit(t *testing.T) {
	record := plain{Value: make([]byte, 1<<20)}
	size := len(build(None, record)) - HeaderSize
	for _, codec := range codecs[1:] {
		b := build(codec, record)
		if data, err := new(inflater).records(b, size); err != nil || len(data) != size {
			t.Errorf("%v at the limit: %d bytes, %v", codec, len(data), err)
		}
		for _, limit := range []int{size - 1, 1000} {
			var f inflater
			if _, err := f.records(b, limit); !errors.Is(err, kerr.MessageTooLarge) || cap(f.buf) > 2*limit+256<<10 {
				t.Errorf("%v over a limit of %d: %v, with a buffer of %d", codec, limit, err, cap(f.buf))
			}
		}
	}
}

func TestALargeBufferIsKeptOnlyOnRequest(t *testing.T) {
	rules, b := NoRules(), build(Snappy, plain{Value: make([]byte, keptBufferBytes+1)})
	for _, keep := range []bool{false, true} {
		v := Validator{KeepLargeBuffer: keep}
		if _, err := v.Validate(b, &rules, now, nil); err != nil || (cap(v.inflater.buf) > keptBufferBytes) != keep {
			t.Errorf("asked %v, it kept %d bytes: %v", keep, cap(v.inflater.buf), err)
		}
	}
}

func TestCompressedFramings(t *testing.T) {
	b := build(None, plain{Value: bytes.Repeat([]byte("0123456789"), 20_000)}, plain{Value: []byte("x")})
	data := b[HeaderSize:]
	frame := func(options ...lz4.Option) []byte {
		var out bytes.Buffer
		w := lz4.NewWriter(&out)
		must(w.Apply(options...))
		_, err := w.Write(data)
		must(errors.Join(err, w.Close()))
		return out.Bytes()
	}
	flip := func(src []byte, at int, bits byte) []byte {
		src[(at+len(src))%len(src)] ^= bits
		return src
	}
	sized := frame(lz4.SizeOption(uint64(len(data))), lz4.ChecksumOption(false))
	sized[6]++
	sized[14] = byte(xxhash.Checksum32(sized[4:14]) >> 8)
	var streamed bytes.Buffer
	w, err := zstd.NewWriter(&streamed)
	must(err)
	_, err = w.Write(data)
	must(errors.Join(err, w.Close()))

	for name, tc := range map[string]struct {
		codec   Codec
		payload []byte
		ok      bool
	}{
		"bare snappy":         {Snappy, snappy.Encode(nil, data), true},
		"s2 extensions":       {Snappy, s2.Encode(nil, data), false}, //nolint:staticcheck // the case is about this very format
		"snappy boasting":     {Snappy, binary.AppendUvarint(nil, 100<<20), false},
		"streamed zstd":       {Zstd, streamed.Bytes(), true},
		"lz4 with everything": {LZ4, frame(lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(data)))), true},
		"lz4 wrong size":      {LZ4, sized, false},
		"lz4 legacy":          {LZ4, frame(lz4.LegacyOption(true)), false},
		"lz4 linked blocks":   {LZ4, append([]byte("\x04\x22\x4d\x18\x40\x40\xc0"), compress(nil, data, LZ4)[7:]...), false},
		"lz4 two frames":      {LZ4, compress(compress(nil, data[:9], LZ4), data[9:], LZ4), false},
		"lz4 header checksum": {LZ4, flip(frame(), 6, 1), false},
		"lz4 block checksum":  {LZ4, flip(frame(lz4.BlockChecksumOption(true)), -9, 1), false},
		"lz4 frame checksum":  {LZ4, flip(frame(), -1, 1), false},
	} {
		rules := NoRules()
		_, err := new(Validator).Validate(withPayload(b, tc.codec, tc.payload), &rules, now, nil)
		if tc.ok && err != nil || !tc.ok && !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, codec := range codecs {
		whole := build(codec, threeRecords()...)
		for n := HeaderSize; n < len(whole); n++ {
			rules := NoRules()
			if _, err := new(Validator).Validate(withPayload(whole, codec, whole[HeaderSize:n]), &rules, now, nil); !errors.Is(err, kerr.InvalidRecord) {
				t.Errorf("%v cut to %d bytes: %v", codec, n, err)
			}
		}
	}
}

// Java's producer streams zstd, so its frames do not say how large they are.
func TestZstdFramesOfUnknownSize(t *testing.T) {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	must(err)
	for count := 1; count < 3000; count = count*3/2 + 1 {
		b := jsonBatch(None, 1, 1000)
		data := bytes.Repeat(b, count)
		var out bytes.Buffer
		w.Reset(&out)
		_, err = w.Write(data)
		must(errors.Join(err, w.Flush(), w.Close()))
		b = withPayload(b, Zstd, out.Bytes())
		if got, err := new(inflater).records(b, len(data)); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%d bytes: %v", len(data), err)
		}
		if _, err := new(inflater).records(b, len(data)/2); !errors.Is(err, ErrInflatedTooLarge) {
			t.Errorf("%d bytes, over the limit: %v", len(data), err)
		}
	}
}

func TestValidateDoesNotAllocate(t *testing.T) {
	for _, codec := range []Codec{None, Snappy, LZ4} {
		var v Validator
		rules, b := NoRules(), jsonBatch(codec, 128, 1024)
		if n := testing.AllocsPerRun(5, func() {
			budget := LoopBudget
			_, err := v.Validate(b, &rules, now, &budget)
			must(err)
		}); n != 0 {
			t.Errorf("%v: %v allocations", codec, n)
		}
	}
}

// checkWalk holds walk, shortcuts and all, to the plain reading of data.
func checkWalk(t *testing.T, data []byte, baseTimestamp int64) {
	t.Helper()
	want, count, sound := survey{earliest: math.MaxInt64, latest: NoTimestamp}, int32(0), true
	for rest := data; len(rest) > 0; count++ {
		var r Record
		if sound = r.decode(rest) && r.offsetDelta == count; !sound {
			break
		}
		var theirs kmsg.Record
		if err := theirs.ReadFrom(r.encoded); err != nil || !bytes.Equal(theirs.Value, r.Value) {
			t.Fatalf("kmsg reads %x otherwise: %v", r.encoded, err)
		}
		want.note(baseTimestamp+r.timestampDelta, r.Key == nil)
		rest = rest[len(r.encoded):]
	}
	got, err := walk(data, count, baseTimestamp)
	if sound && (err != nil || got != want) || !sound && (err == nil || errors.Is(err, errCount)) {
		t.Fatalf("walk gave %+v, %v; want %+v, sound %v, for %x", got, err, want, sound, data)
	}
}

func TestWalkAgreesWithPlainDecoding(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		records := randomRecords(rng)
		data := build(None, records[:min(len(records), 6)]...)[HeaderSize:]
		checkWalk(t, data, now)
		for range 100 {
			at := rng.IntN(min(len(data), 200))
			was := data[at]
			data[at] = []byte{was + 1, was + 2, was - 2, was ^ 0x80, 0, 1}[rng.IntN(6)]
			checkWalk(t, data, now)
			data[at] = was
		}
	}
}

func FuzzWalk(f *testing.F) {
	f.Add([]byte(build(None, threeRecords()...)[HeaderSize:]), int64(now))
	f.Add([]byte(jsonBatch(None, 3, 100)[HeaderSize:]), int64(NoTimestamp))
	f.Fuzz(checkWalk)
}

// FuzzValidate checks that whatever is accepted can be read back in full.
func FuzzValidate(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(build(codec, threeRecords()...)))
	}
	var v Validator
	f.Fuzz(func(t *testing.T, records []byte) {
		if records = bytes.Clone(records); len(records) >= HeaderSize {
			Batch(records).Seal()
		}
		rules, budget := NoRules(), LoopBudget
		if b, err := v.Validate(records, &rules, now, &budget); err == nil {
			if got, _ := readAll(t, b); len(got) != int(b.Count()) || b.CheckCRC() != nil {
				t.Errorf("accepted %d records, read %d; checksum: %v", b.Count(), len(got), b.CheckCRC())
			}
		}
	})
}

func jsonBatch(codec Codec, count, valueBytes int) Batch {
	rng := rand.New(rand.NewPCG(2, 0))
	records := make([]plain, count)
	for i := range records {
		var value []byte
		for len(value) < valueBytes {
			value = fmt.Appendf(value, `{"id":%d,"user":"u%x","state":"active"},`, rng.Uint32(), rng.Uint32())
		}
		records[i] = plain{Timestamp: now + int64(i/16), Value: value[:valueBytes]}
	}
	return build(codec, records...)
}

func BenchmarkValidate(b *testing.B) {
	for _, shape := range []struct {
		codec             Codec
		count, valueBytes int
	}{{None, 1, 100}, {None, 148, 100}, {None, 128, 1024}, {LZ4, 128, 1024}, {Snappy, 128, 1024}, {Zstd, 128, 1024}, {Gzip, 128, 1024}} {
		b.Run(fmt.Sprintf("%v/%dx%d", shape.codec, shape.count, shape.valueBytes), func(b *testing.B) {
			var v Validator
			rules, records := NoRules(), jsonBatch(shape.codec, shape.count, shape.valueBytes)
			b.SetBytes(int64(shape.count * shape.valueBytes))
			b.ReportAllocs()
			for b.Loop() {
				budget := LoopBudget
				_, err := v.Validate(records, &rules, now, &budget)
				must(err)
			}
		})
	}
}
