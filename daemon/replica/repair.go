package replica

import (
	"time"

	"ringlog/daemon/replica/replication"
	"ringlog/segment"
)

// A replica whose log is damaged is repaired in these steps:
//
//  1. It ends its role, and has the controller repeat its word (giveUp).
//  2. It refuses that word, so the controller takes it out of the ISR and, if it
//     led, elects another. Meanwhile it sets the damaged records aside.
//  3. It is told to follow from outside the ISR (runRefusals), and copies the rest.
//  4. It clears the log's mark (markRepaired), and asks to rejoin the ISR.

// refusalInterval is how often replicas that refused their role look for a leader.
const refusalInterval = time.Second

// runRepairs gives up each log that the scrubber has found flawed, as soon as another
// replica can supply its records.
func (m *Manager) runRepairs() {
	for m.mayRepair.await(m.ctx) {
		for key, value := range m.flaws.Range {
			log, flaw := key.(*segment.Log), value.(*segment.Flaw)
			p := m.table.Load().named(log.Name())
			if !flaw.Stands() || p != nil && p.log == log && m.giveUp(p, replication.None, flaw.Offset, flaw.Cause) {
				m.flaws.CompareAndDelete(log, flaw)
			}
		}
	}
}

// giveUp makes a replica whose log is damaged at offset set the rest aside and
// copy it again, and reports whether it did. An epoch other than None must be the
// current one. It blocks, but holds up no other partition.
func (m *Manager) giveUp(p *Partition, epoch int32, offset int64, damage error) bool {
	if !m.stepAside(p, epoch, offset, damage) {
		return false
	}
	defer p.quarantining.Done()
	m.logger.Error("a log is damaged; copying it again from another replica", "partition", p.log.Name(), "offset", offset, "error", damage)
	m.cluster.AskForRecheck() // so that it leaves the ISR now, however long the files take
	err := p.log.Quarantine(offset, damage.Error())
	if p.rewound(); err != nil {
		m.logger.Error("cannot set damaged records aside", "partition", p.log.Name(), "error", err)
	}
	m.cluster.AskForRecheck() // until now it has refused every role
	return err == nil
}

// stepAside ends a damaged replica's role, if another has every committed record.
// Otherwise it carries on, since the records after the damage are better than none.
func (m *Manager) stepAside(p *Partition, epoch int32, offset int64, damage error) bool {
	m.control.Lock()
	defer m.control.Unlock()
	p.mu.Lock()
	leads := p.state.Role() == replication.Leader
	replaceable := m.ctx.Err() == nil && p.offline == nil && p.state.CheckEpoch(epoch) == nil && p.state.Replaceable()
	p.mu.Unlock()
	if !replaceable {
		if leads {
			p.damageWarnings.Do(func() {
				m.logger.Warn("a log is damaged; stop the broker and run `ringlog log repair`", "partition", p.log.Name(), "offset", offset, "error", damage)
			})
		}
		return false
	}
	pending := orders{}
	m.retire(p, nil, pending) // which waits for any other cut of the log to end
	pending.send()
	p.rewriting.Lock() // so that an earlier repair cannot clear the new mark
	p.mu.Lock()
	p.state.Damaged()
	p.mu.Unlock()
	p.rewriting.Unlock()
	p.quarantining.Add(1)
	return true
}

// markRepaired clears the mark of a log that has caught up, unless it has been found
// damaged again since. It blocks.
func (p *Partition) markRepaired() {
	p.rewriting.Lock()
	defer p.rewriting.Unlock()
	p.mu.Lock()
	intact := p.state.Integrity() == replication.Intact
	p.mu.Unlock()
	if !intact {
		return
	}
	if err := p.clearMark(); err != nil {
		p.m.logger.Warn("cannot record that a log is repaired", "partition", p.log.Name(), "error", err)
	}
}

func (p *Partition) clearMark() error {
	if p.log.Damage() == "" {
		return nil
	}
	err := p.log.MarkRepaired()
	if err == nil {
		p.m.logger.Info("repaired a log from its leader", "partition", p.log.Name())
	}
	return err
}

// runRefusals gets replicas that refused their role a leader to repair from, and logs
// that could not be created another try. The controller takes both for offline, and
// may tell them nothing until asked to recheck.
func (m *Manager) runRefusals() {
	for sleep(m.ctx, refusalInterval) {
		m.control.Lock()
		recheck := m.unmade
		m.unmade = false
		view := m.cluster.View()
		for p, refused := range m.refusing {
			leader, epoch := view.Leader(p.topic.Name, p.index)
			recheck = recheck || leader >= 0 && (leader != m.id || epoch > refused)
		}
		m.control.Unlock()
		if recheck {
			m.cluster.AskForRecheck()
		}
	}
}
