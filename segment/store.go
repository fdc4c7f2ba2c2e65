package segment

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"uuid"

	"ringlog/ring/meter"
	"ringlog/segment/disk"
)

// Store is a broker's log directories and the logs in them.
type Store struct {
	opts  Options
	dirs  []*dir
	files *fileCache

	// changing is held while logs are created, deleted or switched to another
	// directory. It comes before every other lock.
	changing sync.Mutex
	loaded   bool
	// stayUnclean keeps a repair from hiding a crash, which the broker has to tell its controller of.
	stayUnclean bool

	mu        sync.Mutex
	logs      map[Name]*Log
	onFailure func(dir string)

	chores     sync.WaitGroup
	stopChores context.CancelFunc
}

// Open creates and locks the log directories, and reads whose they are. One that
// cannot be used is offline, as long as another can. Load comes next.
func Open(opts Options) (*Store, error) {
	s := &Store{
		opts: opts, logs: map[Name]*Log{}, stopChores: func() {},
		files: &fileCache{limit: opts.MaxOpenFiles, open: map[fileKey]*handle{}},
	}
	for i, path := range opts.Dirs {
		d := &dir{
			store: s, fs: patientFS{opts.FS, s.files}, path: path, home: opts.Loops[i%len(opts.Loops)],
			identity: identity{brokerID: -1}, generation: rand.Uint64(), replayFrom: 1,
			checkpointSoon: make(signal, 1), writeSoon: make(signal, 1), tidySoon: make(signal, 1),
		}
		d.synced, d.cached, d.writer.dir = newLane(d, true, d.checkpointSoon), newLane(d, false, d.writeSoon), d
		d.writer.rate.perTick = opts.CachedBytesPerSecond
		s.dirs = append(s.dirs, d)
	}
	if err := s.eachDir((*dir).open); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// eachDir runs a step of start-up in all directories that are online. A fault in
// one takes it offline, unless it is the last or the operator has to decide.
func (s *Store) eachDir(step func(*dir) error) error {
	online := slices.DeleteFunc(slices.Clone(s.dirs), func(d *dir) bool { return d.err() != nil })
	errs := make([]error, len(online))
	_ = inParallel(online, func(i int, d *dir) error {
		errs[i] = step(d)
		return nil
	})
	if len(online) == 0 {
		return ErrOffline
	}
	for i, err := range errs {
		fatal := errors.Is(err, disk.ErrLocked) || errors.Is(err, ErrForeignDir) || errors.Is(err, errNewerState)
		if fatal || !slices.Contains(errs, nil) {
			return fmt.Errorf("log directory %s: %w", online[i].path, err)
		}
		if err != nil {
			_ = online[i].fail(err)
		}
	}
	return nil
}

func (d *dir) open() (err error) {
	if d.path, err = filepath.Abs(d.path); err != nil {
		return err
	}
	if err := disk.MkdirStably(d.fs, d.path); err != nil {
		return err
	}
	if d.lock, err = d.fs.Lock(d.join(lockFile)); errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("%w: stop the broker that uses it, or set log.dirs", disk.ErrLocked)
	} else if err != nil {
		return err
	}
	d.identity, err = readIdentity(d.fs, d.join(identityFile))
	return err
}

// Identity returns the broker and cluster that the directories belong to, or -1
// and "" if they are new.
func (s *Store) Identity() (brokerID int32, clusterID string) {
	for _, d := range s.dirs {
		if d.identity.brokerID >= 0 {
			return d.identity.brokerID, d.identity.clusterID
		}
	}
	return -1, ""
}

// Claim gives the directories to a broker of a cluster, and an id each. It refuses
// those of another.
func (s *Store) Claim(brokerID int32, clusterID string) error {
	for _, d := range s.dirs {
		switch was := d.identity; {
		case was.brokerID >= 0 && was.brokerID != brokerID:
			return fmt.Errorf("log directory %s belongs to broker %d, not %d: check broker.id and log.dirs", d.path, was.brokerID, brokerID)
		case was.clusterID != "" && was.clusterID != clusterID:
			return fmt.Errorf("log directory %s belongs to cluster %s, not %s: check zookeeper.connect and log.dirs",
				d.path, was.clusterID, clusterID)
		}
	}
	return s.eachDir(func(d *dir) error {
		id := identity{brokerID, clusterID, d.identity.dirID, d.identity.ours || d.identity.brokerID < 0}
		if id.dirID == [16]byte{} {
			id.dirID = uuid.New()
		}
		if id == d.identity {
			return nil
		}
		d.identity = id
		return disk.Replace(d.fs, d.join(identityFile), id.encode())
	})
}

// Load recovers and opens the logs, and starts housekeeping.
func (s *Store) Load() error {
	var mu sync.Mutex
	surveys := map[*dir]*survey{}
	err := s.eachDir(func(d *dir) error {
		found, err := d.survey()
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			surveys[d] = found
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := settleMoves(slices.Collect(maps.Values(surveys))); err != nil {
		return err
	}
	if err := s.eachDir(func(d *dir) error { return surveys[d].load() }); err != nil {
		return err
	}
	var ctx context.Context
	ctx, s.stopChores = context.WithCancel(context.Background())
	s.loaded = true
	for _, d := range s.dirs {
		_ = d.holdRoom() // housekeeping tries again
		d.measureRoom()
		d.tidySoon.raise()
		d.startHousekeeping(ctx)
	}
	return nil
}

// OnFailure sets the function that is told, on a goroutine of its own, when a
// directory goes offline.
func (s *Store) OnFailure(report func(dir string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onFailure = report
}

func (s *Store) reportFailure(d *dir) {
	s.mu.Lock()
	report := s.onFailure
	s.mu.Unlock()
	if report != nil {
		report(d.path)
	}
}

// Lookup returns a partition's log, which may be offline, or nil.
func (s *Store) Lookup(name Name) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logs[name]
}

// Logs lists all logs, by name.
func (s *Store) Logs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.logs), byName)
}

func (s *Store) list(d *dir, logs []*Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range logs {
		s.logs[l.name] = l
	}
	d.relist(logs, nil)
}

// Congested reports whether producers should pause, because tails have used up
// their budget and are being written. A loop may call it.
func (s *Store) Congested() bool {
	for _, d := range s.dirs {
		// A full or failed directory refuses appends instead.
		if d.tailBytes.Load() > d.tailBudget() && !d.stalled.Load() && d.err() == nil {
			return true
		}
	}
	return false
}

// Dir describes a log directory.
type Dir struct {
	Path string
	// ID is zero until the directory has been claimed.
	ID [16]byte
	// Err is set if the directory is offline.
	Err                   error
	FreeBytes, TotalBytes int64
	TailBytes             int64
	// JournalSyncs and SegmentSyncs time the two ways in which records become durable.
	JournalSyncs, SegmentSyncs meter.Totals
}

// Dirs describes the log directories, in the order in which they were given.
func (s *Store) Dirs() []Dir {
	dirs := make([]Dir, len(s.dirs))
	for i, d := range s.dirs {
		dirs[i] = Dir{Path: d.path, ID: d.identity.dirID, Err: d.err(), TailBytes: d.tailBytes.Load()}
		dirs[i].JournalSyncs.Add(&d.journalSyncs)
		dirs[i].SegmentSyncs.Add(&d.segmentSyncs)
		if dirs[i].Err == nil {
			free, total, err := d.fs.Space(d.path)
			dirs[i].FreeBytes, dirs[i].TotalBytes, dirs[i].Err = free, total, d.check(err)
		}
	}
	return dirs
}
