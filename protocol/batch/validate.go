package batch

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Rules are the topic settings that bear on a produced batch. Start from
// NoRules: zero limits are real limits.
type Rules struct {
	MaxBytes      int   // max.message.bytes, before and after recompression
	RequireKeys   bool  // cleanup.policy includes compact
	LogAppendTime bool  // message.timestamp.type
	MaxBeforeMs   int64 // message.timestamp.before.max.ms
	MaxAfterMs    int64 // message.timestamp.after.max.ms
	Recompress    bool  // compression.type is not "producer"
	Codec         Codec // what to recompress to
}

// NoRules accepts every well-formed batch and stores it as it came.
func NoRules() Rules {
	return Rules{MaxBytes: math.MaxInt32, MaxBeforeMs: math.MaxInt64, MaxAfterMs: math.MaxInt64}
}

// Budget is how much more compression work an event loop will do for one
// request, counted in bytes of lz4 output. Slower work counts for more.
type Budget int

// LoopBudget is a request's budget: two milliseconds or so.
const LoopBudget Budget = 4 << 20

// What one uncompressed byte takes from a Budget.
var (
	inflateCost  = [codecMask + 1]int{Gzip: 6, Snappy: 2, LZ4: 1, Zstd: 3}
	compressCost = [codecMask + 1]int{Gzip: 32, Snappy: 4, LZ4: 6, Zstd: 16}
)

var (
	// ErrNeedsWorker means that the budget did not cover a batch. The batch is
	// untouched: validate it again, off the loop and without a budget.
	ErrNeedsWorker = errors.New("record batch is too much work for an event loop")

	errNotOneBatch = fmt.Errorf("a produce request must hold exactly one record batch per partition: %w", kerr.InvalidRecord)
	errReserved    = fmt.Errorf("only brokers write control batches and delete horizons: %w", kerr.InvalidRecord)
	errProducer    = fmt.Errorf("record batch has an incomplete producer id, epoch or sequence: %w", kerr.InvalidRecord)
	errKeyless     = fmt.Errorf("a compacted topic needs a key on every record: %w", kerr.InvalidRecord)
	errAppendTime  = fmt.Errorf("only brokers set the timestamp type to LogAppendTime: %w", kerr.InvalidTimestamp)
)

// Validator checks what producers send.
type Validator struct {
	// MaxInflatedBytes, unless it is zero, lowers the limit of that name for work without a budget.
	MaxInflatedBytes int
	// KeepLargeBuffer reuses a buffer of any size for such work. It suits a Validator that is soon dropped.
	KeepLargeBuffer bool

	inflater     inflater
	recompressed []byte
}

// Validate checks one partition's records from a Produce request and returns the
// batch to store. That is records itself, with its maximum timestamp corrected
// in place, unless rules ask for another codec.
//
// An event loop passes the request's budget and may get ErrNeedsWorker; a
// recompressed batch then lasts until the next call. With a nil budget the only
// limit is MaxInflatedBytes, and a recompressed batch is the caller's to keep.
func (v *Validator) Validate(records []byte, rules *Rules, nowMs int64, budget *Budget) (Batch, error) {
	b, err := checkEnvelope(records, rules)
	if err != nil {
		return nil, err
	}
	data := b[HeaderSize:]
	recompress := rules.Recompress && rules.Codec != b.Codec()
	if recompress || b.Codec() != None {
		if data, err = v.inflate(b, rules, recompress, budget); err != nil {
			return nil, err
		}
	}
	found, err := walk(data, b.Count(), b.BaseTimestamp())
	if err != nil {
		return nil, err
	}
	if err := rules.checkRecords(found, nowMs); err != nil {
		return nil, err
	}

	if rules.LogAppendTime {
		b[flagsAt] |= flagAppendTime
		found.latest = nowMs
	}
	if rules.LogAppendTime || found.latest != b.MaxTimestamp() {
		b.setInt64(maxTimestampAt, found.latest)
		b.Seal()
	}
	if recompress {
		b = v.recompress(b, data, rules.Codec, budget != nil)
		return b, rules.checkSize(b)
	}
	return b, nil
}

// checkEnvelope checks all that can be checked without reading the records.
func checkEnvelope(records []byte, rules *Rules) (Batch, error) {
	b, rest, err := Next(records)
	if errors.Is(err, ErrTruncated) { // as it was sent, so a retry cannot help
		return nil, errNotOneBatch
	}
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 {
		return nil, errNotOneBatch
	}
	if err := rules.checkSize(b); err != nil {
		return nil, err
	}
	if err := b.CheckCRC(); err != nil {
		return nil, err
	}
	switch {
	case b.Count() < 1 || b.LastOffsetDelta() != b.Count()-1:
		return nil, errCount
	case b[flagsAt]&(flagControl|flagDeleteHorizon) != 0:
		return nil, errReserved
	case b.LogAppendTime():
		return nil, errAppendTime
	case b.Codec() > Zstd:
		return nil, errCodec
	case b.ProducerID() < 0 && b.Transactional(), b.ProducerID() >= 0 && (b.BaseSequence() < 0 || b.ProducerEpoch() < 0):
		return nil, errProducer
	}
	return b, nil
}

// inflate returns b's uncompressed records, and charges the budget for that and
// for any recompression to come.
func (v *Validator) inflate(b Batch, rules *Rules, recompress bool, budget *Budget) ([]byte, error) {
	if budget == nil {
		v.inflater.keepsLarge = v.KeepLargeBuffer
		return v.inflater.records(b, min(cmp.Or(v.MaxInflatedBytes, MaxInflatedBytes), MaxInflatedBytes))
	}
	cost := inflateCost[b.Codec()]
	if recompress {
		cost += compressCost[rules.Codec]
	}
	limit := min(int(*budget)/cost, MaxInflatedBytes)
	if limit <= 0 {
		return nil, ErrNeedsWorker
	}
	data, err := v.inflater.records(b, limit)
	if err == nil && len(data) <= limit {
		*budget -= Budget(cost * len(data))
		return data, nil
	}
	*budget = 0 // a failure may have cost all of it
	if err == nil || errors.Is(err, ErrInflatedTooLarge) {
		err = ErrNeedsWorker
	}
	return nil, err
}

func (v *Validator) recompress(b Batch, data []byte, codec Codec, reuse bool) Batch {
	header := [HeaderSize]byte(b)
	Batch(header[:]).setCodec(codec)
	if !reuse {
		return assemble(nil, header[:], data)
	}
	v.recompressed = assemble(v.recompressed[:0], header[:], data)
	return v.recompressed
}

func (r *Rules) checkSize(b Batch) error {
	if len(b) <= r.MaxBytes {
		return nil
	}
	return fmt.Errorf("record batch of %d bytes exceeds max.message.bytes (%d): %w", len(b), r.MaxBytes, kerr.MessageTooLarge)
}

func (r *Rules) checkRecords(found survey, nowMs int64) error {
	// Unsigned differences are exact for any two timestamps.
	switch {
	case r.RequireKeys && found.keyless:
		return errKeyless
	case r.LogAppendTime:
		return nil
	case found.earliest < nowMs && uint64(nowMs-found.earliest) > uint64(r.MaxBeforeMs):
		return fmt.Errorf("timestamp %d is more than message.timestamp.before.max.ms (%d) before the broker's time, %d: %w",
			found.earliest, r.MaxBeforeMs, nowMs, kerr.InvalidTimestamp)
	case found.latest > nowMs && uint64(found.latest-nowMs) > uint64(r.MaxAfterMs):
		return fmt.Errorf("timestamp %d is more than message.timestamp.after.max.ms (%d) after the broker's time, %d: %w",
			found.latest, r.MaxAfterMs, nowMs, kerr.InvalidTimestamp)
	}
	return nil
}
