package replica

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/segment"
)

const lostWithDisk = "the log was on a disk that has been replaced or wiped, or had gone before the metadata was restored"

// provide finds or makes each duty's partition.
func (m *Manager) provide(duties []*duty) {
	m.setAsideNamesakes(duties)
	current := m.table.Load()
	var added, replaced []*Partition
	adopt := func(d *duty, log *segment.Log) {
		if d.err == nil {
			d.partition = newPartition(m, log, d.settings)
			added = append(added, d.partition)
		}
	}
	var missing []*duty
	for _, d := range duties {
		if d.err != nil {
			continue
		}
		log, known := m.store.Lookup(d.name), current.named(d.name)
		switch {
		case log == nil:
			missing = append(missing, d)
		case known != nil && (known.topic.ID == d.topicID || d.topicID == [16]byte{}):
			d.partition = known
		default:
			if d.err = prepare(log, d); d.err == nil && known != nil { // its topic has been given an id
				m.remove(known)
				replaced = append(replaced, known)
			}
			adopt(d, log)
		}
	}
	for i, log := range m.create(missing) {
		adopt(missing[i], log)
	}
	m.table.Store(current.with(added, replaced))
}

func prepare(log *segment.Log, d *duty) error {
	if err := log.Err(); err != nil {
		return err
	}
	if log.TopicID() != d.topicID && d.topicID != [16]byte{} {
		if err := log.SetTopicID(d.topicID); err != nil {
			return err
		}
	}
	return log.Configure(d.settings.log)
}

// setAsideNamesakes keeps the logs of an earlier topic of the same name from passing for the new one's.
func (m *Manager) setAsideNamesakes(duties []*duty) {
	for _, d := range duties {
		log := m.store.Lookup(d.name)
		if d.err != nil || log == nil || d.topicID == [16]byte{} || log.TopicID() == [16]byte{} || log.TopicID() == d.topicID {
			continue
		}
		m.logger.Warn("setting aside the log of an earlier topic of the same name", "partition", d.name)
		if p := m.table.Load().named(d.name); p != nil {
			m.remove(p)
			m.table.Store(m.table.Load().with(nil, []*Partition{p}))
		}
		d.err = m.store.SetAside(log)
	}
}

// create returns a new log for each duty, or sets its error.
func (m *Manager) create(duties []*duty) []*segment.Log {
	logs := make([]*segment.Log, len(duties))
	if len(duties) == 0 {
		return logs
	}
	degraded := slices.ContainsFunc(m.store.Dirs(), func(d segment.Dir) bool { return d.Err != nil })
	var specs []segment.Spec
	var places []int
	for i, d := range duties {
		if degraded && !d.isNew {
			d.err = fmt.Errorf("the log may be in a directory that is offline: %w", kerr.KafkaStorageError)
			continue
		}
		spec := segment.Spec{Name: d.name, TopicID: d.topicID, Config: d.settings.log, Dir: m.moves.takePreference(d.name)}
		if !d.isNew && m.cluster.DiskReplaced() {
			spec.Damage = lostWithDisk
		}
		specs, places = append(specs, spec), append(places, i)
	}
	made, errs := m.store.Create(specs)
	for n, i := range places {
		logs[i], duties[i].err = made[n], errs[n]
		m.unmade = m.unmade || errs[n] != nil && !degraded
	}
	return logs
}
