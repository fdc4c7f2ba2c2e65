package segment

import (
	"path/filepath"
	"slices"
	"strings"

	"ringlog/segment/disk"
)

const (
	// damageFile marks a log that may lack acknowledged records. It holds the reason.
	damageFile = "ringlog-damaged"
	// damageFolder keeps Kafka from starting in a directory that has such a log.
	damageFolder = "ringlog-has-damaged-logs"
	// stateLost is the one damage that may lie anywhere, so no other takes its place.
	stateLost = stateFile + " was damaged or missing, so nothing shows whether the log is complete"
	// SetAsideSuffix ends the names of the files that keep what followed damage.
	SetAsideSuffix = ".set-aside"
	// setAsideFormat names one by its first offset and the time.
	setAsideFormat = "from-%020d-at-%d" + SetAsideSuffix
)

// Damage says why the log may lack records that were acknowledged, or is empty.
// A damaged log holds the sound records before the damage and can be appended to,
// but must not lead until it is repaired. A loop may call it.
func (l *Log) Damage() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.damage
}

// MayHaveHoles reports whether the damage may also be whole segments missing before the
// log's end. Then only Reset leaves a log that appends can repair. A loop may call it.
func (l *Log) MayHaveHoles() bool { return l.Damage() == stateLost }

// MarkDamaged sets Damage, stably.
func (l *Log) MarkDamaged(reason string) error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if err := l.Err(); err != nil {
		return err
	}
	return l.dir.check(l.markDamaged(reason))
}

func (l *Log) markDamaged(reason string) error {
	if l.MayHaveHoles() {
		reason = stateLost
	}
	return l.writeDamage(reason)
}

func (l *Log) writeDamage(reason string) error {
	l.rewrites++
	if err := disk.Replace(l.dir.fs, filepath.Join(l.folder, damageFile), []byte(reason+"\n")); err != nil {
		return err
	}
	l.mu.Lock()
	l.damage = reason
	l.mu.Unlock()
	return l.syncFolder()
}

func (l *Log) readDamage() error {
	reason, err := disk.ReadFile(l.dir.fs, filepath.Join(l.folder, damageFile))
	if l.damage = strings.TrimSpace(string(reason)); l.damage == "" {
		l.damage = "marked as damaged"
	}
	return err
}

// MarkRepaired syncs the log and clears Damage. Files that were set aside stay.
func (l *Log) MarkRepaired() error {
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	if err := l.dir.flush([]*Log{l}); err != nil {
		return err
	}
	if err := l.dir.fs.RemoveAll(filepath.Join(l.folder, damageFile)); err != nil {
		return l.dir.check(err)
	}
	l.mu.Lock()
	l.damage = ""
	l.mu.Unlock()
	return l.syncFolder()
}

// guardDamage comes before the journal goes, which has kept Kafka out so far.
// Kafka knows nothing of damageFile, and would lead with what is left of the log.
func (d *dir) guardDamage(logs []*Log) error {
	if slices.ContainsFunc(logs, func(l *Log) bool { return l.Damage() != "" }) {
		return disk.MkdirStably(d.fs, d.join(damageFolder))
	}
	return d.fs.RemoveAll(d.join(damageFolder))
}

// Quarantine is Truncate for damage found at offset: it sets the rest aside
// rather than deleting it, and sets Damage.
func (l *Log) Quarantine(offset int64, reason string) error {
	return l.rewrite(func() error { return l.truncate(max(offset, l.allSegments()[0].base), reason) })
}
