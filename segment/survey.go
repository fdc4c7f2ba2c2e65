package segment

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"ringlog/segment/disk"
)

// survey is what a log directory holds at start-up, before any log is opened.
type survey struct {
	dir *dir
	// crashed is set if the journal is still there.
	crashed bool
	// state is nil unless Ringlog was the last to run here.
	state *dirState
	// closedByKafka is set if Kafka was, and stopped cleanly.
	closedByKafka bool
	// damage is why no log here can be trusted to be complete.
	damage string

	known   map[Name]*logState
	folders map[Name]bool
	futures map[Name]string
}

const cleanStopField = `"ringlog"`

// cleanStopText carries the journal's generation, which Kafka ignores. Kafka
// writes the marker anew, and so shows that our state file is out of date.
func cleanStopText(generation uint64) []byte {
	return fmt.Appendf(nil, `{"version":0,"brokerEpoch":-1,%s:"%016x"}`, cleanStopField, generation)
}

func (d *dir) survey() (*survey, error) {
	// What a killed broker renamed must not be undone once we have acted on it.
	if err := d.fs.SyncDir(d.path); err != nil {
		return nil, err
	}
	_, folders, err := d.fs.List(d.path)
	if err != nil {
		return nil, err
	}
	s := &survey{
		dir: d, crashed: slices.Contains(folders, journalFolder),
		known: map[Name]*logState{}, folders: map[Name]bool{}, futures: map[Name]string{},
	}
	for _, folder := range folders {
		switch name, role, ok := parseFolderName(folder); {
		case ok && role == inUse && name.String() == folder:
			s.folders[name] = true
		case ok && role == future:
			s.futures[name] = folder
		}
	}
	if err := s.readState(); err != nil || s.state == nil {
		return s, err
	}
	for i, l := range s.state.logs {
		s.known[l.name] = &s.state.logs[i]
	}
	return s, nil
}

func (s *survey) readState() error {
	d := s.dir
	data, err := disk.ReadFile(d.fs, d.join(stateFile))
	if err != nil && !isMissing(err) {
		return err
	}
	marker, err := disk.ReadFile(d.fs, d.join(cleanStopFile))
	if err != nil && !isMissing(err) {
		return err
	}
	closedByUs := bytes.Contains(marker, []byte(cleanStopField))
	s.closedByKafka = err == nil && !s.crashed && !closedByUs
	switch state, err := parseState(data); {
	case errors.Is(err, errNewerState):
		return err
	case err != nil && (s.crashed || closedByUs || len(data) > 0 && !s.closedByKafka):
		s.damage = stateLost
	case err == nil && (s.crashed || bytes.Equal(marker, cleanStopText(state.generation))):
		s.state = state
	}
	return nil
}

// settleMoves finishes or undoes moves between directories that a crash cut short,
// and refuses a partition that is in two of them.
func settleMoves(surveys []*survey) error {
	holders := map[Name]*dir{}
	for _, s := range surveys {
		for name := range s.folders {
			if other := holders[name]; other != nil {
				return fmt.Errorf("partition %s is in both %s and %s: remove the stale copy", name, other.path, s.dir.path)
			}
			holders[name] = s.dir
		}
	}
	for _, s := range surveys {
		for name, folder := range s.futures {
			// A directory lists a log only once its copy is complete.
			to := name.folderFor(trash)
			if s.known[name] != nil && holders[name] == nil {
				to, holders[name], s.folders[name] = name.String(), s.dir, true
			}
			_ = s.dir.check(s.dir.fs.Rename(s.dir.join(folder), s.dir.join(to))) // a failure takes the directory offline
		}
	}
	for _, s := range surveys {
		for name := range s.known {
			if holders[name] == nil {
				holders[name] = s.dir // it is lost, and will be made anew here
			} else if holders[name] != s.dir {
				delete(s.known, name)
			}
		}
	}
	return nil
}
