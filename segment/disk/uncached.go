package disk

import (
	"cmp"
	"io"
)

// Uncached returns fsys for reading files as the device has them, without adding
// to the page cache or trusting it. One goroutine may use each file.
func Uncached(fsys FS) FS { return uncachedFS{fsys} }

type uncachedFS struct{ FS }

func (u uncachedFS) Open(path string, _ Mode) (File, error) {
	f, err := u.FS.Open(path, ReadDirect)
	if err != nil {
		return nil, err
	}
	return &uncachedFile{File: f}, nil
}

type uncachedFile struct {
	File
	blocks []byte
}

// ReadAt reads the whole blocks around p.
func (f *uncachedFile) ReadAt(p []byte, pos int64) (int, error) {
	skip := int(pos % BlockBytes)
	size := (skip + len(p) + BlockBytes - 1) / BlockBytes * BlockBytes
	if len(f.blocks) < size {
		f.blocks = NewBlocks(size)
	}
	got, err := f.File.ReadAt(f.blocks[:size], pos-int64(skip))
	if n := copy(p, f.blocks[min(skip, got):got]); n < len(p) {
		return n, cmp.Or(err, io.EOF)
	}
	return len(p), nil // the last block may be short
}
