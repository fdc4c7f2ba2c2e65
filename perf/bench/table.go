package main

import (
	"fmt"
	"slices"
	"strings"

	"ringlog/perf"
	"ringlog/perf/rig"
)

// A line is one metric with both sides' figures. A side without rounds was not measured, or failed.
type line struct {
	metric
	row                      row
	ours, theirs             figure
	oursFailed, theirsFailed bool
}

func (r *results) lines() (lines []line) {
	for _, row := range allRows() {
		ours, haveOurs := r.Outcomes[ringlog][row.name]
		theirs, haveTheirs := r.Outcomes[kafka][row.nameFor(kafka)]
		if !haveOurs && (!haveTheirs || row.kafkaAs != "") {
			continue
		}
		for i, m := range row.metrics {
			l := line{metric: m, row: row, ours: ours.figure(i), theirs: theirs.figure(i), oursFailed: ours.Error != "", theirsFailed: theirs.Error != ""}
			if m.versus != "" {
				l.theirs.Rounds = l.ours.Baseline
			}
			lines = append(lines, l)
		}
	}
	return lines
}

func (o outcome) figure(i int) figure {
	if o.Error != "" || i >= len(o.Figures) {
		return figure{}
	}
	return o.Figures[i]
}

func (l line) achieved() (float64, bool) {
	if len(l.ours.Rounds) == 0 || len(l.theirs.Rounds) == 0 {
		return 0, false
	}
	return l.advantage(median(l.ours.Rounds).Value, median(l.theirs.Rounds).Value), true
}

// verdict states the target, and whether it was met if that is known.
func (l line) verdict() string {
	ratio, known := l.achieved()
	target, met := perf.Figure(l.ratio)+"×", ratio >= l.ratio
	if l.limit > 0 {
		target, known = "under "+perf.Figure(l.limit), len(l.ours.Rounds) > 0
		met = known && median(l.ours.Rounds).Value < l.limit
	}
	switch {
	case !known:
		return target
	case met:
		return target + ", met"
	}
	return target + ", **missed**"
}

func (l line) cells() []string {
	theirs, ratio := roundsCell(l.theirs.Rounds, l.theirsFailed), ""
	if l.versus != "" && theirs != "" {
		theirs += " (" + l.versus + ")"
	}
	if value, ok := l.achieved(); ok {
		ratio = "**" + perf.Figure(value) + "×**"
	}
	return []string{l.title, l.unit, roundsCell(l.ours.Rounds, l.oursFailed), theirs, ratio, l.verdict()}
}

func roundsCell(rounds []sample, failed bool) string {
	switch {
	case failed:
		return "**failed**"
	case len(rounds) == 0:
		return ""
	}
	middle := median(rounds)
	cell := perf.Figure(middle.Value)
	if len(rounds) > 1 {
		cell += fmt.Sprintf(" ±%.0f%%", 100*spread(rounds))
	}
	if middle.Result != nil && middle.Result.GeneratorBound() {
		cell += " †"
	}
	return cell
}

// pair shows something of Ringlog's beside the same of Kafka's.
func (l line) pair(show func(figure) (float64, bool)) string {
	cells := []string{"–", "–"}
	for i, f := range []figure{l.ours, l.theirs} {
		if value, ok := show(f); ok {
			cells[i] = perf.Figure(value)
		}
	}
	return strings.Join(cells, " / ")
}

func cpuPerRecord(f figure) (float64, bool) {
	if len(f.Rounds) == 0 {
		return 0, false
	}
	return median(f.Rounds).CPUPerRecord, true
}

func longRound(f figure) (float64, bool) {
	if f.Long == nil {
		return 0, false
	}
	return f.Long.Value, true
}

func (l line) longCell() string {
	if l.ours.Long == nil || l.theirs.Long == nil {
		return l.pair(longRound)
	}
	return fmt.Sprintf("%s, **%s×**", l.pair(longRound), perf.Figure(l.advantage(l.ours.Long.Value, l.theirs.Long.Value)))
}

func (r *results) markdown() string {
	lines := r.lines()
	workloads := [][]string{{"Workload", "Unit", "Ringlog", "Kafka", "Ratio", "Target", "CPU µs per record, Ringlog / Kafka"}}
	others := [][]string{{"Also", "Unit", "Ringlog", "Kafka", "Ratio", "Target"}}
	long := slices.ContainsFunc(lines, func(l line) bool { return l.ours.Long != nil || l.theirs.Long != nil })
	if long {
		workloads[0] = append(workloads[0], "Ten times as long, Ringlog / Kafka")
	}
	for _, l := range lines {
		switch {
		case l.row.shape:
		case !l.row.workload:
			others = append(others, l.cells())
		case long:
			workloads = append(workloads, append(l.cells(), l.pair(cpuPerRecord), l.longCell()))
		default:
			workloads = append(workloads, append(l.cells(), l.pair(cpuPerRecord)))
		}
	}
	tables := markdownTable(workloads) + markdownTable(others) + markdownTable(r.shapeTable())
	return tables + strings.Join(r.notes(strings.Contains(tables, "†")), "\n") + "\n"
}

func markdownTable(rows [][]string) string {
	if len(rows) == 1 {
		return ""
	}
	rule := append([]string{"---", "---"}, slices.Repeat([]string{"--:"}, len(rows[0])-2)...)
	var table strings.Builder
	for _, cells := range slices.Insert(rows, 1, rule) {
		table.WriteString("| " + strings.Join(cells, " | ") + " |\n")
	}
	return table.String() + "\n"
}

func (r *results) notes(generatorBound bool) []string {
	notes := []string{
		fmt.Sprintf("- Measured on %s by `%s`: %s.", r.Started.Format("2 January 2006"), strings.Join(r.Commands, "`, then `"), r.Machine),
		fmt.Sprintf("- Kafka is %s, and %s on ZooKeeper for three brokers. Figures are medians, ± half the range of the rounds.", rig.Kafka4, rig.Kafka3),
	}
	if r.Smoke {
		notes = append(notes, "- **This was a smoke run. Its figures mean nothing.**")
	}
	if generatorBound {
		notes = append(notes, "- † The generator's core was saturated, so the broker may be faster than this.")
	}
	var reused []string
	for _, row := range allRows() {
		if r.Outcomes[kafka][row.name].Reused {
			reused = append(reused, row.name)
		}
		if o := r.Outcomes[kafka][row.name]; o.Rushed || o.figure(0).StillWarming {
			notes = append(notes, "- Kafka was not fully warm for "+row.name+", so that ratio flatters Ringlog.")
		}
		for _, product := range []string{ringlog, kafka} {
			if problem := r.Outcomes[product][row.name].Error; problem != "" {
				notes = append(notes, fmt.Sprintf("- %s failed on %s: %s", row.name, product, strings.Join(strings.Fields(problem), " ")))
			}
		}
	}
	if len(reused) > 0 {
		notes = append(notes, "- Kafka's figures come from an earlier run for "+strings.Join(reused, ", ")+".")
	}
	return notes
}
