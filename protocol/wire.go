package protocol

import (
	"encoding/binary"
	"errors"
	"math"
	"unique"
	"unsafe"
)

// ErrMalformed is wrapped by every error about bytes that cannot be decoded.
var ErrMalformed = errors.New("malformed message")

// reader decodes primitives. After the first error it returns zeros, so callers
// check once at the end. No count that it returns exceeds the bytes left.
type reader struct {
	src      []byte
	flexible bool
	err      error
}

var zeros [16]byte

func (r *reader) fail(err error) {
	if r.src = nil; r.err == nil {
		r.err = err
	}
}

// fixed returns the next n bytes, where n is at most 16.
func (r *reader) fixed(n int) []byte {
	if len(r.src) < n {
		r.src = nil
		if r.err == nil {
			r.err = ErrMalformed
		}
		return zeros[:]
	}
	b := r.src
	r.src = b[n:]
	return b
}

func (r *reader) int8() int8     { return int8(r.fixed(1)[0]) }
func (r *reader) int16() int16   { return int16(binary.BigEndian.Uint16(r.fixed(2))) }
func (r *reader) int32() int32   { return int32(binary.BigEndian.Uint32(r.fixed(4))) }
func (r *reader) int64() int64   { return int64(binary.BigEndian.Uint64(r.fixed(8))) }
func (r *reader) uuid() [16]byte { return [16]byte(r.fixed(16)) }

// int32If and int64If read a field that some versions lack.
func (r *reader) int32If(present bool, otherwise int32) int32 {
	if present {
		return r.int32()
	}
	return otherwise
}

func (r *reader) int64If(present bool, otherwise int64) int64 {
	if present {
		return r.int64()
	}
	return otherwise
}

func (r *reader) uvarint() int {
	v, n := binary.Uvarint(r.src)
	if n <= 0 || n > binary.MaxVarintLen32 || v > math.MaxInt32 {
		r.fail(ErrMalformed)
		return 0
	}
	r.src = r.src[n:]
	return int(v)
}

// span returns the next n bytes, or nil for the null length.
func (r *reader) span(n int) []byte {
	if n == -1 {
		return nil
	}
	if n < 0 || n > len(r.src) {
		r.fail(ErrMalformed)
		return nil
	}
	b := r.src[:n:n]
	r.src = r.src[n:]
	return b
}

// length reads the size of an array or byte field: -1 for null.
func (r *reader) length() int {
	var n int
	if r.flexible {
		n = r.uvarint() - 1
	} else {
		n = int(r.int32())
	}
	if n < -1 || n > len(r.src) {
		r.fail(ErrMalformed)
		return 0
	}
	return n
}

func (r *reader) bytes() []byte { return r.span(r.length()) }

// text returns a string's bytes, or nil for null.
func (r *reader) text() []byte {
	if !r.flexible {
		return r.span(int(r.int16()))
	}
	b := r.bytes()
	if len(b) > MaxStringBytes {
		r.fail(ErrLongString)
		return nil
	}
	return b
}

// name reads a string that outlives the input. It allocates only for one that
// is neither the caller's guess nor recently seen.
func (r *reader) name(guess string) string {
	b := r.text()
	switch {
	case len(b) == 0:
		return ""
	case string(b) == guess:
		return guess
	}
	return unique.Make(unsafe.String(&b[0], len(b))).Value() // Make copies what it keeps
}

// tags reads the number of tagged fields that follow.
func (r *reader) tags() int {
	if !r.flexible {
		return 0
	}
	n := r.uvarint()
	if n > maxTags {
		r.fail(ErrMalformed)
		return 0
	}
	return n
}

// tag returns the next tagged field. Pass the value to endTag after reading it.
func (r *reader) tag() (tag int, value reader) {
	tag = r.uvarint()
	return tag, reader{src: r.span(r.uvarint()), flexible: true}
}

func (r *reader) endTag(value *reader) {
	if value.err != nil {
		r.fail(value.err)
	}
}

func (r *reader) skipTags() {
	for range r.tags() {
		r.tag()
	}
}

// writer appends primitives.
type writer struct {
	buf      []byte
	flexible bool
}

func (w *writer) int8(v int8)   { w.buf = append(w.buf, byte(v)) }
func (w *writer) int16(v int16) { w.buf = binary.BigEndian.AppendUint16(w.buf, uint16(v)) }
func (w *writer) int32(v int32) { w.buf = binary.BigEndian.AppendUint32(w.buf, uint32(v)) }
func (w *writer) int64(v int64) { w.buf = binary.BigEndian.AppendUint64(w.buf, uint64(v)) }
func (w *writer) uvarint(v int) { w.buf = binary.AppendUvarint(w.buf, uint64(v)) }

func (w *writer) int32If(present bool, v int32) {
	if present {
		w.int32(v)
	}
}

func (w *writer) int64If(present bool, v int64) {
	if present {
		w.int64(v)
	}
}

// length writes the size of an array or byte field: -1 for null.
func (w *writer) length(n int) {
	if w.flexible {
		w.uvarint(n + 1)
	} else {
		w.int32(int32(n))
	}
}

func (w *writer) textLength(n int) {
	if w.flexible {
		w.uvarint(n + 1)
	} else {
		w.int16(int16(n))
	}
}

func (w *writer) text(s string) {
	w.textLength(len(s))
	w.buf = append(w.buf, s...)
}

// textOrNull writes the empty string as null.
func (w *writer) textOrNull(s string) {
	if s == "" {
		w.textLength(-1)
	} else {
		w.text(s)
	}
}

// tags writes how many of a structure's tagged fields are present, and reports
// whether this version has any.
func (w *writer) tags(present ...bool) bool {
	if w.flexible {
		var n int8
		for _, p := range present {
			if p {
				n++
			}
		}
		w.int8(n)
	}
	return w.flexible
}

func (w *writer) tag(tag, size int) {
	w.uvarint(tag)
	w.uvarint(size)
}
