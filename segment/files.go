package segment

import (
	"container/list"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"ringlog/segment/disk"
)

// fileKind is one of the files that are named after a segment's base offset.
type fileKind int

const (
	offsetIndex fileKind = iota
	timeIndex
	abortIndex
	logFile
	snapshotFile
	// directLogFile is logFile again, opened for direct writes.
	directLogFile

	indexKinds = int(logFile)
)

var suffixes = [...]string{".index", ".timeindex", ".txnindex", ".log", ".snapshot", ".log"}

func fileName(base int64, kind fileKind) string { return fmt.Sprintf("%020d%s", base, suffixes[kind]) }

func parseFileName(name string) (base int64, kind fileKind, ok bool) {
	for k, suffix := range suffixes {
		if digits, found := strings.CutSuffix(name, suffix); found && len(digits) == 20 {
			n, err := strconv.ParseUint(digits, 10, 63)
			return int64(n), fileKind(k), err == nil
		}
	}
	return 0, 0, false
}

// segmentsNamed returns an undescribed segment for each log file among sorted names.
func segmentsNamed(names []string) (segments []*segment) {
	for _, name := range names {
		if base, kind, ok := parseFileName(name); ok && kind == logFile {
			segments = append(segments, &segment{base: base})
		}
	}
	return segments
}

func (l *Log) path(base int64, kind fileKind) string {
	return filepath.Join(l.folder, fileName(base, kind))
}

// open returns one of a segment's files, which the caller must release.
func (l *Log) open(s *segment, kind fileKind, mode disk.Mode) (*handle, error) {
	cache := l.dir.store.files
	if h := cache.peek(s, kind); h != nil {
		return h, nil
	}
	f, err := l.dir.fs.Open(l.path(s.base, kind), mode)
	if err != nil {
		return nil, err
	}
	return cache.add(s, kind, f), nil
}

// removeFiles removes all of a segment's files. Once the log file has gone the
// rest are orphans, which loading removes.
func (l *Log) removeFiles(base int64) error {
	var errs []error
	for _, kind := range []fileKind{logFile, offsetIndex, timeIndex, abortIndex, snapshotFile} {
		errs = append(errs, l.dir.fs.RemoveAll(l.path(base, kind)))
	}
	return errors.Join(errs...)
}

func (l *Log) truncateFile(path string, size int64) error {
	l.touch(path)
	return disk.With(l.dir.fs, path, disk.Existing, func(f disk.File) error { return f.Truncate(size) })
}

func (l *Log) snapshotOffsets() (offsets []int64, err error) {
	names, _, err := l.dir.fs.List(l.folder)
	for _, name := range names {
		if offset, kind, ok := parseFileName(name); ok && kind == snapshotFile {
			offsets = append(offsets, offset)
		}
	}
	return offsets, err
}

func (l *Log) removeSnapshots(unwanted func(offset int64) bool) error {
	offsets, err := l.snapshotOffsets()
	for _, offset := range offsets {
		if unwanted(offset) {
			err = errors.Join(err, l.dir.fs.RemoveAll(l.path(offset, snapshotFile)))
		}
	}
	return err
}

// syncFolder makes the names of the log's folder and files stable.
func (l *Log) syncFolder() error {
	return l.dir.syncFolder(l.folder)
}

func (d *dir) syncFolder(folder string) error {
	// Judged apart, so that a passing error cannot hide a failed sync.
	return errors.Join(d.checkSync(d.fs.SyncDir(folder)), d.checkSync(d.fs.SyncDir(d.path)))
}

// fileCache keeps recently used files open. Beyond its limit it closes those that
// nobody holds, least recently used first.
type fileCache struct {
	limit int

	mu      sync.Mutex
	open    map[fileKey]*handle
	recency list.List
}

// fileKey names a segment by identity, since another may take over its base offset.
type fileKey struct {
	segment *segment
	kind    fileKind
}

// handle is an open file that is closed only after its last holder has let go.
type handle struct {
	disk.File
	cache   *fileCache
	key     fileKey
	holders int
	place   *list.Element // nil once the cache has dropped it
}

// peek returns a file if it is open. A loop may call it.
func (c *fileCache) peek(s *segment, kind fileKind) *handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.open[fileKey{s, kind}]
	if h != nil {
		h.holders++
		c.recency.MoveToBack(h.place)
	}
	return h
}

func (c *fileCache) add(s *segment, kind fileKind, f disk.File) *handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &handle{File: f, cache: c, key: fileKey{s, kind}, holders: 1}
	if c.open[h.key] != nil {
		return h // somebody else was quicker; this one closes on release
	}
	c.open[h.key], h.place = h, c.recency.PushBack(h)
	c.shrinkTo(c.limit)
	return h
}

// shed closes all the files that nobody holds.
func (c *fileCache) shed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shrinkTo(0)
}

func (c *fileCache) shrinkTo(limit int) {
	for e := c.recency.Front(); e != nil && len(c.open) > limit; {
		oldest := e.Value.(*handle)
		if e = e.Next(); oldest.holders == 0 {
			c.drop(oldest)
		}
	}
}

// forget closes the segments' files, as soon as reads in flight are done with them.
func (c *fileCache) forget(segments []*segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range segments {
		for kind := range directLogFile + 1 {
			if h := c.open[fileKey{s, kind}]; h != nil {
				c.drop(h)
			}
		}
	}
}

func (c *fileCache) drop(h *handle) {
	delete(c.open, h.key)
	c.recency.Remove(h.place)
	h.place = nil
	h.closeIfUnused()
}

// hold adds a holder, on behalf of one that the file already has.
func (h *handle) hold() *handle {
	h.cache.mu.Lock()
	defer h.cache.mu.Unlock()
	h.holders++
	return h
}

// Release implements zerocopy.Releaser.
func (h *handle) Release() {
	h.cache.mu.Lock()
	defer h.cache.mu.Unlock()
	h.holders--
	h.closeIfUnused()
}

func (h *handle) closeIfUnused() {
	if h.holders == 0 && h.place == nil {
		// The last close of a deleted file frees its blocks, which is slow. Write
		// errors are not lost here: they surface in the sync that durability waits for.
		go func() { _ = h.Close() }()
	}
}
