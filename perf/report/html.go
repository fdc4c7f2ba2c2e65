// Package report draws the generator's results: a self-contained HTML page that
// compares runs, and an SVG chart of ratios. It keeps no state.
// Any goroutine may call it.
package report

import (
	"cmp"
	"embed"
	"html/template"
	"io"
	"slices"

	"ringlog/perf"
)

// colours is how many runs the page can tell apart before it repeats itself.
const colours = 6

//go:embed page.html ratios.svg
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"figure": perf.Figure,
	"whole":  func(n int) string { return perf.Figure(float64(n)) },
	"colour": func(run int) int { return run % colours },
}).ParseFS(files, "*"))

// A runResult is a result and the report that it came from.
type runResult struct {
	perf.Result
	Run   int
	Label string
	// Percent compares its throughput with the best of its section.
	Percent float64
}

// A section is one shape of workload, at every rate and in every run.
type section struct {
	Name, Description string
	Results           []runResult
	Charts            []*lineChart
}

// HTML writes a page that compares the reports, workload by workload. It needs no script and no network.
func HTML(w io.Writer, reports []perf.Report) error {
	var sections []*section
	for run, report := range reports {
		for _, result := range report.Results {
			shape := result.Workload
			shape.Rate = 0
			i := slices.IndexFunc(sections, func(s *section) bool { return s.Name == shape.Name && s.Description == shape.String() })
			if i < 0 {
				i, sections = len(sections), append(sections, &section{Name: shape.Name, Description: shape.String()})
			}
			sections[i].Results = append(sections[i].Results, runResult{Result: result, Run: run, Label: report.Label})
		}
	}
	for _, s := range sections {
		s.draw(len(reports))
	}
	return templates.ExecuteTemplate(w, "page.html", struct {
		Reports  []perf.Report
		Sections []*section
	}{reports, sections})
}

func (s *section) draw(runs int) {
	slices.SortStableFunc(s.Results, func(a, b runResult) int { return cmp.Compare(a.Workload.Rate, b.Workload.Rate) })
	best := slices.MaxFunc(s.Results, func(a, b runResult) int { return cmp.Compare(a.RecordsPerSecond, b.RecordsPerSecond) })
	for i := range s.Results {
		s.Results[i].Percent = 100 * s.Results[i].RecordsPerSecond / max(best.RecordsPerSecond, 1)
	}
	for rest := s.Results; len(rest) > 0; {
		rate, suffix := rest[0].Workload.Rate, ", in ms"
		n := slices.IndexFunc(rest, func(r runResult) bool { return r.Workload.Rate != rate })
		if n < 0 {
			n = len(rest)
		}
		if rate > 0 {
			suffix = " at " + perf.Figure(float64(rate)) + " records/s" + suffix
		}
		s.Charts = append(s.Charts,
			percentileChart("Acknowledgement"+suffix, rest[:n], func(r perf.Result) *perf.Latency { return r.Ack }),
			percentileChart("End to end"+suffix, rest[:n], func(r perf.Result) *perf.Latency { return r.EndToEnd }))
		rest = rest[n:]
	}
	s.Charts = slices.DeleteFunc(append(s.Charts, loadChart(s.Results, runs)), func(c *lineChart) bool { return c == nil })
}
