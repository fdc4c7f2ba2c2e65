package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ringlog/perf"
	"ringlog/protocol/dial"
)

// perfPlan is the flags of perf that are not part of a workload.
type perfPlan struct {
	rates            []int
	duration, warmUp time.Duration
	maxMiB           int32
	noVerify         bool
	label            string
}

func perfCommand() *cobra.Command {
	var plan perfPlan
	cmd := withBrokers(withJSON(&cobra.Command{
		Use:   "perf WORKLOAD...",
		Short: "Measure the throughput and latency of any Kafka cluster",
		Long:  perfHelp(),
		Example: `  ringlog perf bulk
  ringlog perf all --brokers kafka1:9092 --json > kafka.json
  ringlog perf small --rate 100000,200000,400000 --readers 1
  ringlog perf bulk --partitions 64 --record-bytes 4096 --codec zstd --replicas 3`,
		Args:      cobra.ArbitraryArgs,
		ValidArgs: perf.Names(),
		RunE: func(cmd *cobra.Command, names []string) error {
			workloads, err := plan.workloads(cmd.Flags(), names)
			if err != nil {
				return usageError{err}
			}
			return plan.run(cmd, workloads)
		},
	}))
	cmd.AddCommand(perfReportCommand())
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.DurationVarP(&plan.duration, "duration", "d", 10*time.Second, "send for this long")
	flags.DurationVar(&plan.warmUp, "warm-up", 0, "first run for this long, unmeasured")
	flags.Int32Var(&plan.maxMiB, "max-mib", 4096, "end a run early after writing this much; 0 for no limit")
	flags.IntSliceVar(&plan.rates, "rate", nil, "send `N` records per second, or as fast as answered if 0; a list gives one run each")
	flags.BoolVar(&plan.noVerify, "no-verify", false, "do not read everything back after a run")
	flags.StringVar(&plan.label, "label", "", "name these results in JSON and reports (default: the brokers)")
	for _, f := range workloadNumbers(new(perf.Workload)) {
		flags.Int(f.name, 0, f.usage)
	}
	flags.String("codec", "", "none, gzip, snappy, lz4 or zstd")
	flags.String("acks", "all", "1 or all")
	flags.Int32("preload-mib", 0, "write this much first, then measure readers rereading it")
	flags.Bool("skip-payloads", false, "let timed readers check batch headers only")
	flags.StringArray("config", nil, "a topic setting, as `NAME=VALUE`; may be repeated")
	return cmd
}

func perfHelp() string {
	var help strings.Builder
	help.WriteString("Runs each workload on a temporary topic, checks that what comes back is what was\n" +
		"written, and deletes the topic. Flags change the named workloads.\n\n")
	for _, w := range perf.Workloads() {
		fmt.Fprintf(&help, "  %-9s %s\n", w.Name, w)
	}
	help.WriteString("  all       each of the above\n  linkedin  LinkedIn's 2014 benchmark; needs three brokers\n\n" +
		"A request of 4 × 128 × 1024 B holds 4 batches of 128 records.")
	return help.String()
}

type workloadNumber struct {
	name, usage string
	field       *int
}

func workloadNumbers(w *perf.Workload) []workloadNumber {
	return []workloadNumber{
		{"partitions", "partitions in the topic", &w.Partitions},
		{"replicas", "copies of each partition (default: the cluster's)", &w.Replicas},
		{"connections", "producer connections, at least one to each leader", &w.Connections},
		{"in-flight", "unanswered requests per connection", &w.InFlight},
		{"batches", "batches per request, each for a different partition", &w.Batches},
		{"records", "records per batch", &w.Records},
		{"record-bytes", "size of a record's value", &w.RecordBytes},
		{"readers", "consumers, each reading every partition", &w.Readers},
		{"fetch-bytes", "most that a reader asks for, per partition", &w.FetchBytes},
	}
}

// workloads looks up the names and applies the flags, so that a mistake is found before anything runs.
func (p *perfPlan) workloads(flags *pflag.FlagSet, names []string) (workloads []perf.Workload, err error) {
	if len(names) == 0 {
		return nil, fmt.Errorf("name a workload: %s", strings.Join(perf.Names(), ", "))
	}
	if p.duration <= 0 || p.warmUp < 0 || p.maxMiB < 0 {
		return nil, errors.New("--duration must be positive, and --warm-up and --max-mib cannot be negative")
	}
	for _, name := range names {
		named, err := perf.Lookup(name)
		if err != nil {
			return nil, err
		}
		for _, w := range named {
			if p.maxMiB > 0 {
				w.PreloadBytes = min(w.PreloadBytes, int64(p.maxMiB)<<20)
			}
			if err := reshape(&w, flags); err != nil {
				return nil, err
			}
			rates := p.rates
			if len(rates) == 0 {
				rates = []int{w.Rate}
			}
			for _, w.Rate = range rates {
				if err := w.Validate(); err != nil {
					return nil, fmt.Errorf("%s: %w", w.Name, err)
				}
				workloads = append(workloads, w)
			}
		}
	}
	return workloads, nil
}

// reshape applies the flags that were given. Their getters cannot fail: perfCommand defines them.
func reshape(w *perf.Workload, flags *pflag.FlagSet) error {
	for _, f := range workloadNumbers(w) {
		if flags.Changed(f.name) {
			*f.field, _ = flags.GetInt(f.name)
		}
	}
	if flags.Changed("codec") {
		w.Codec, _ = flags.GetString("codec")
	}
	if flags.Changed("acks") {
		acks, _ := flags.GetString("acks")
		w.Acks = map[string]int{"1": perf.AcksLeader, "all": perf.AcksAll, "-1": perf.AcksAll}[acks]
	}
	if flags.Changed("preload-mib") {
		mib, _ := flags.GetInt32("preload-mib")
		w.PreloadBytes = int64(mib) << 20
	}
	if flags.Changed("skip-payloads") {
		w.SkipPayloads, _ = flags.GetBool("skip-payloads")
	}
	settings, _ := flags.GetStringArray("config")
	w.TopicSettings = map[string]string{}
	for _, setting := range settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return fmt.Errorf("--config takes NAME=VALUE, not %q", setting)
		}
		w.TopicSettings[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return nil
}

// run reports the workloads that finished, even if a later one fails.
func (p *perfPlan) run(cmd *cobra.Command, workloads []perf.Workload) error {
	r, err := clientRoute(cmd)
	if err != nil {
		return err
	}
	client, err := r.connect(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	cluster, err := perf.NewCluster(cmd.Context(), client, dial.Dialer{TLS: dial.Always(r.TLS), Login: r.SASL.Login})
	if err != nil {
		return err
	}
	report := perf.Report{Label: cmp.Or(p.label, r.Brokers), Started: time.Now(), Results: []perf.Result{}}
	for _, w := range workloads {
		var result perf.Result
		if result, err = p.measure(cmd, cluster, w); err != nil {
			err = fmt.Errorf("%s: %w", w.Name, err)
			break
		}
		report.Results = append(report.Results, result)
		if !wantsJSON(cmd) {
			writePerfResult(cmd.OutOrStdout(), result)
		}
	}
	return errors.Join(err, showAs(cmd, report, func(io.Writer) error { return nil }))
}

func (p *perfPlan) measure(cmd *cobra.Command, cluster *perf.Cluster, w perf.Workload) (result perf.Result, err error) {
	ctx := cmd.Context()
	status := func(string, ...any) {}
	if isTerminal(cmd.ErrOrStderr()) {
		status = func(format string, args ...any) { fmt.Fprintf(cmd.ErrOrStderr(), "\r\x1b[K"+format, args...) }
		defer status("")
	}
	options := func(doing string, duration time.Duration) perf.Options {
		return perf.Options{Duration: duration, MaxBytes: int64(p.maxMiB) << 20, Progress: func(now perf.Progress) {
			line := fmt.Sprintf("%s: %s, %.0f s, %s records/s", w.Name, doing, now.Elapsed.Seconds(), perf.Figure(now.RecordsPerSecond))
			if now.AckP99Ms > 0 {
				line += ", p99 " + perf.Figure(now.AckP99Ms) + " ms"
			}
			status("%s", line)
		}}
	}

	status("%s: preparing a topic", w.Name)
	session, err := perf.Prepare(ctx, cluster, w)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, session.Close(ctx)) }()
	if p.warmUp > 0 {
		if _, err := session.Run(ctx, options("warming up", p.warmUp)); err != nil {
			return result, err
		}
	}
	if result, err = session.Run(ctx, options("measuring", p.duration)); err != nil || result.Verified || p.noVerify {
		return result, err
	}
	status("%s: reading it all back", w.Name)
	err = session.Verify(ctx)
	result.Verified = err == nil
	return result, err
}

func writePerfResult(out io.Writer, r perf.Result) {
	line := func(name string, value any) { fmt.Fprintf(out, "  %-13s %v\n", name, value) }
	fmt.Fprintf(out, "%s: %s\n", r.Workload.Name, r.Workload)
	line("throughput", fmt.Sprintf("%s records/s, %s MB/s, for %s s", perf.Figure(r.RecordsPerSecond), perf.Figure(r.MBPerSecond), perf.Figure(r.Seconds)))
	if r.Ack != nil {
		line("acknowledged", r.Ack)
	}
	if r.EndToEnd != nil {
		line("end to end", r.EndToEnd)
	}
	line("generator", fmt.Sprintf("%.0f%% of a core", 100*r.GeneratorCPU))
	if r.Verified {
		line("verified", "every record was read back intact")
	}
	for _, warning := range r.Warnings() {
		line("warning", warning)
	}
}
