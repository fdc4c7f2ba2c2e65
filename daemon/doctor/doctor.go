// Package doctor finds what would keep a broker from starting or from serving well,
// and says what to do about it. It changes nothing that it inspects, so it may run
// beside a live broker.
//
// It keeps no state. The checks run one after another on the caller's goroutine.
package doctor

import (
	"context"
	"fmt"
	"strings"

	"ringlog/daemon/config"
)

// Severity says how much a finding matters.
type Severity string

// The severities. Only Fail makes `ringlog doctor` exit with an error.
const (
	OK   Severity = "ok"
	Warn Severity = "warn" // the broker would run, but worse or less safely than it could
	Fail Severity = "fail" // the broker would not start, or would not do its job
)

// A Finding is one thing that a check saw. Unless it is OK, it has a remedy.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Detail   string   `json:"detail"`
	Remedy   string   `json:"remedy,omitempty"`
}

func okf(format string, args ...any) Finding {
	return Finding{Severity: OK, Detail: fmt.Sprintf(format, args...)}
}

func warnf(remedy, format string, args ...any) Finding {
	return Finding{Severity: Warn, Detail: fmt.Sprintf(format, args...), Remedy: remedy}
}

func failf(remedy, format string, args ...any) Finding {
	return Finding{Severity: Fail, Detail: fmt.Sprintf(format, args...), Remedy: remedy}
}

func one(f Finding) []Finding { return []Finding{f} }

// A check inspects one subject, given settings that load. Its findings take its name.
type check struct {
	name string
	run  func(context.Context, *config.Broker) []Finding
}

func checks() []check {
	return []check{
		{"kernel", checkKernel},
		{"limits", checkLimits},
		{"disks", checkDisks},
		{"listeners", checkListeners},
		{"certificates", checkCertificates},
		{"metadata", checkMetadata},
		{"swap", SwapFindings},
	}
}

// Run inspects this host as `ringlog serve` would find it with the same file and
// overrides. If the settings do not load, their faults are all that it reports.
func Run(ctx context.Context, path string, overrides []string) []Finding {
	cfg, notes, err := config.Load(path, overrides)
	if err != nil {
		var faults []Finding
		for fault := range strings.SplitSeq(err.Error(), "\n") {
			faults = append(faults, failf("Correct that, and run doctor again for the other checks.", "%s", fault))
		}
		return named("settings", faults)
	}
	findings := named("settings", checkNotes(notes))
	for _, c := range checks() {
		findings = append(findings, named(c.name, c.run(ctx, cfg))...)
	}
	return findings
}

func named(check string, findings []Finding) []Finding {
	for i := range findings {
		findings[i].Check = check
	}
	return findings
}
