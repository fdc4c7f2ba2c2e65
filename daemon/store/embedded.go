package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// The embedded tree is one bucket, whose sequence is the last transaction id.
// A key is the parent's path, a zero byte and the name, so that siblings are
// adjacent. A value is:
//
//	format u8 | version i32 | next child number i32 | created i64 | modified i64 | owner i64 | data | CRC-32C u32
//
// The checksum covers the key and all of the value before it. The second bucket
// lists the ephemeral nodes, which the next opening removes.
var (
	nodesBucket     = []byte("nodes")
	ephemeralBucket = []byte("ephemeral")
	castagnoli      = crc32.MakeTable(crc32.Castagnoli)
)

const (
	recordFormat     = 1
	recordHeaderSize = 33
	embeddedSession  = 1
)

// ErrLocked means that another process has the embedded store open.
var ErrLocked = errors.New("another process is using it")

type embedded struct {
	db      *bbolt.DB
	watches watches
}

// OpenEmbedded opens the tree in file, creating both if need be. Every write is
// on disk when it returns.
func OpenEmbedded(file string) (Store, error) { return openEmbedded(file, false) }

// PeekAtEmbedded is OpenEmbedded for a caller that must change nothing.
func PeekAtEmbedded(file string) (Store, error) { return openEmbedded(file, true) }

func openEmbedded(file string, readOnly bool) (Store, error) {
	s := &embedded{}
	err := guarded(func() (err error) {
		// Any timeout makes bbolt give up on a lock; none makes it wait for ever.
		if s.db, err = bbolt.Open(file, 0o600, &bbolt.Options{Timeout: time.Nanosecond, ReadOnly: readOnly}); err != nil || readOnly {
			return err
		}
		return s.db.Update(startSession)
	})
	if err == nil && !readOnly {
		err = SyncDir(filepath.Dir(file))
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrLocked
	}
	if err != nil {
		if s.db != nil {
			_ = s.db.Close() // the first error is the one to report
		}
		return nil, fmt.Errorf("metadata store %s: %w", file, err)
	}
	return s, nil
}

// guarded turns bbolt's panics and faults on a damaged file into errors.
func guarded(do func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the file is damaged: %v", cause)
		}
	}()
	return do()
}

// SyncDir makes the creation or renaming of an embedded store in dir durable.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func startSession(tx *bbolt.Tx) error {
	if tx.Bucket(nodesBucket) == nil {
		nodes, err := tx.CreateBucket(nodesBucket)
		if err != nil {
			return err
		}
		if err := (tree{nodes}).put("/", record{}); err != nil {
			return err
		}
	} else {
		err := tx.Bucket(ephemeralBucket).ForEach(func(key, _ []byte) error { return tx.Bucket(nodesBucket).Delete(key) })
		if err = errors.Join(err, tx.DeleteBucket(ephemeralBucket)); err != nil {
			return err
		}
	}
	_, err := tx.CreateBucket(ephemeralBucket)
	return err
}

func (s *embedded) view(p string, read func(tree) error) error {
	if !ValidPath(p) {
		return ErrPath
	}
	return guarded(func() error {
		return s.db.View(func(tx *bbolt.Tx) error { return read(tree{tx.Bucket(nodesBucket)}) })
	})
}

func (s *embedded) Get(path string, w *Watcher) (node Node, err error) {
	s.watches.arm(watchKey{path: path}, w)
	err = s.view(path, func(t tree) error {
		r, err := t.get(path)
		node = r.Node
		return err
	})
	return node, err
}

func (s *embedded) Children(path string, w *Watcher) (names []string, err error) {
	s.watches.arm(watchKey{path, true}, w)
	err = s.view(path, func(t tree) error {
		if _, err := t.get(path); err != nil {
			return err
		}
		prefix, cursor := childPrefix(path), t.nodes.Cursor()
		for key, _ := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = cursor.Next() {
			names = append(names, string(key[len(prefix):]))
		}
		return nil
	})
	return names, err
}

func (s *embedded) Multi(ops ...Op) error {
	if err := checkOps(ops); err != nil || len(ops) == 0 {
		return err
	}
	var touched []watchKey
	err := guarded(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			t := tree{tx.Bucket(nodesBucket)}
			id, err := t.nodes.NextSequence()
			if err != nil {
				return err
			}
			for _, op := range ops {
				keys, err := t.apply(op, int64(id))
				if err != nil {
					return &OpError{op.path, err}
				}
				touched = append(touched, keys...)
			}
			return nil
		})
	})
	if err == nil {
		s.watches.fire(touched...)
	}
	return err
}

func (s *embedded) Sync() error     { return nil }
func (s *embedded) Session() int64  { return embeddedSession }
func (s *embedded) Connected() bool { return true }
func (s *embedded) Close() error    { return s.db.Close() }

// tree is the znodes as one transaction sees them.
type tree struct{ nodes *bbolt.Bucket }

type record struct {
	Node
	nextChild int32
}

func childPrefix(parent string) []byte { return []byte(parent + "\x00") }

func keyOf(p string) []byte {
	if p == "/" {
		return []byte(p)
	}
	return append(childPrefix(path.Dir(p)), path.Base(p)...)
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

func (t tree) get(p string) (record, error) {
	key, be := keyOf(p), binary.BigEndian
	value := t.nodes.Get(key)
	if value == nil {
		return record{}, ErrNoNode
	}
	end := len(value) - crc32.Size
	if end < recordHeaderSize || be.Uint32(value[end:]) != checksum(key, value[:end]) {
		return record{}, fmt.Errorf("node %q is damaged", p)
	}
	if value[0] != recordFormat {
		return record{}, fmt.Errorf("node %q has the unknown format %d", p, value[0])
	}
	return record{nextChild: int32(be.Uint32(value[5:])),
		Version:  int32(be.Uint32(value[1:])),
		Created:  int64(be.Uint64(value[9:])),
		Modified: int64(be.Uint64(value[17:])),
		Owner:    int64(be.Uint64(value[25:])),
		Data:     bytes.Clone(value[recordHeaderSize:end])}, nil
}

func (t tree) put(p string, r record) error {
	key, be := keyOf(p), binary.BigEndian
	value := append(make([]byte, 0, recordHeaderSize+len(r.Data)+crc32.Size), recordFormat)
	value = be.AppendUint32(be.AppendUint32(value, uint32(r.Version)), uint32(r.nextChild))
	for _, field := range []int64{r.Created, r.Modified, r.Owner} {
		value = be.AppendUint64(value, uint64(field))
	}
	value = append(value, r.Data...)
	return t.nodes.Put(key, be.AppendUint32(value, checksum(key, value)))
}

// apply returns the watches that op fires.
func (t tree) apply(op Op, id int64) ([]watchKey, error) {
	if op.kind < opSet {
		return t.create(op, id)
	}
	r, err := t.get(op.path)
	switch {
	case err != nil:
		return nil, err
	case op.version != AnyVersion && op.version != r.Version:
		return nil, ErrVersion
	case op.kind == opCheck:
		return nil, nil
	case op.kind == opSet:
		r.Data, r.Version, r.Modified = op.data, r.Version+1, id
		return []watchKey{{path: op.path}}, t.put(op.path, r)
	}
	prefix, key := childPrefix(op.path), keyOf(op.path)
	if first, _ := t.nodes.Cursor().Seek(prefix); bytes.HasPrefix(first, prefix) {
		return nil, ErrNotEmpty
	}
	return []watchKey{{path: op.path}, {op.path, true}, {path.Dir(op.path), true}},
		errors.Join(t.nodes.Delete(key), t.ephemerals().Delete(key))
}

func (t tree) ephemerals() *bbolt.Bucket { return t.nodes.Tx().Bucket(ephemeralBucket) }

func (t tree) create(op Op, id int64) ([]watchKey, error) {
	name, dir := op.path, path.Dir(op.path)
	parent, err := t.get(dir)
	if err != nil {
		return nil, err
	}
	if parent.Owner != 0 {
		return nil, ErrEphemeralParent
	}
	if op.kind == opCreateSequential {
		name = fmt.Sprintf("%s%010d", name, parent.nextChild)
		parent.nextChild++
		err = t.put(dir, parent)
	}
	if t.nodes.Get(keyOf(name)) != nil {
		return nil, ErrExists
	}
	node := Node{Data: op.data, Created: id, Modified: id}
	if op.kind == opCreateEphemeral {
		node.Owner = embeddedSession
		err = t.ephemerals().Put(keyOf(name), nil)
	}
	return []watchKey{{path: name}, {dir, true}}, errors.Join(err, t.put(name, record{Node: node}))
}
