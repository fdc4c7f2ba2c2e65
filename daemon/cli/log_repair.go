package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"ringlog/segment"
)

func logVerifyCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "verify PATH",
		Short: "Check a log directory, or one partition, for damage",
		Long: `Read every record and index entry under PATH, which is a log directory or a
partition's folder. It changes nothing, and exits with 1 if anything is damaged.`,
		Example: `  ringlog log verify ringlog-data
  ringlog log verify /var/lib/ringlog/orders-3 --json`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := findLogTarget(args[0])
			if err != nil {
				return err
			}
			return target.withStore(func(_ *segment.Store, auditor *segment.Auditor) error {
				if auditor.Unclean {
					notef(cmd, "The broker did not stop cleanly. What it wrote after its last checkpoint awaits recovery, and is not checked.")
				}
				audits, err := target.audit(cmd, auditor)
				if err != nil {
					return err
				}
				if err := showAudits(cmd, audits); err != nil {
					return err
				}
				if n := len(damaged(audits)); n > 0 {
					return fmt.Errorf("found damage in %s; see 'ringlog log repair --help'", count(n, "partition"))
				}
				return nil
			})
		},
	})
}

func logRepairCommand() *cobra.Command {
	cmd := withYes(withJSON(&cobra.Command{
		Use:   "repair PATH",
		Short: "Mend damaged partitions, after showing what would be lost",
		Long: `Mend the damaged partitions under PATH, which is a log directory or a partition's
folder. It shows which offsets cannot be saved, and asks before it changes anything.
Every sound batch keeps its offsets, and the damaged files stay as *.set-aside.

If another replica is sound, use --refetch, which loses nothing.`,
		Example: `  ringlog log repair ringlog-data
  ringlog log repair /var/lib/ringlog/orders-3 --refetch`,
		Args: takes(1, 1),
	}))
	refetch := cmd.Flags().Bool("refetch", false, "only set the damage aside, for the broker to copy those records from another replica")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target, err := findLogTarget(args[0])
		if err != nil {
			return err
		}
		if err := checkMayCreateIn(target.dir, os.Geteuid()); err != nil {
			return err
		}
		if err := target.withStore(func(store *segment.Store, auditor *segment.Auditor) error {
			return recoverFirst(cmd, store, auditor)
		}); err != nil {
			return err
		}
		return target.withStore(func(store *segment.Store, auditor *segment.Auditor) error {
			audits, err := target.audit(cmd, auditor)
			if err != nil {
				return err
			}
			return repair(cmd, store, damaged(audits), *refetch)
		})
	}
	return cmd
}

// recoverFirst replays what a crash left, since records may be in the journal alone.
func recoverFirst(cmd *cobra.Command, store *segment.Store, auditor *segment.Auditor) error {
	switch {
	case auditor.Moving:
		return errors.New("a partition was being moved between log directories: start and stop the broker once, so that it settles that")
	case !auditor.Unclean:
		return nil
	}
	if err := confirm(cmd, "The broker did not stop cleanly. Recover the directory first, as its next start would?"); err != nil {
		return err
	}
	return store.Load()
}

func repair(cmd *cobra.Command, store *segment.Store, audits []*segment.Audit, refetch bool) error {
	if len(audits) == 0 {
		notef(cmd, "Nothing is damaged.")
		return showAs(cmd, []auditRow{}, func(io.Writer) error { return nil })
	}
	if err := showAudits(cmd, audits); err != nil {
		return err
	}
	partitions := count(len(audits), "partition")
	question, outcome := "Repair "+partitions+"? No record is lost.", "Repaired "+partitions+"."
	switch {
	case refetch:
		question = "Set aside the damage in " + partitions + ", to be copied from another replica?"
		outcome = "Start the broker. It will not lead what is damaged until it has caught up."
	case slices.ContainsFunc(audits, func(a *segment.Audit) bool { return len(a.Losses) > 0 }):
		notef(cmd, "If another replica has these records, use --refetch instead.")
		question = "Repair " + partitions + ", and give up the lost offsets for good?"
	}
	if err := confirm(cmd, "%s", question); err != nil {
		return err
	}
	if err := errors.Join(store.Repair(audits, !refetch), store.Close()); err != nil {
		return err
	}
	notef(cmd, "%s", outcome)
	return nil
}

func damaged(audits []*segment.Audit) []*segment.Audit {
	return slices.DeleteFunc(slices.Clone(audits), func(a *segment.Audit) bool { return len(a.Faults) == 0 })
}

type auditRow struct {
	Partition string      `json:"partition"`
	Damaged   bool        `json:"damaged"`
	Records   int64       `json:"sound_records"`
	End       int64       `json:"end"`
	Lost      []lostRange `json:"lost_offsets"`
	Faults    []faultRow  `json:"faults"       table:"-"`
}

type faultRow struct {
	File     string `json:"file"`
	Position int64  `json:"position"`
	Cause    string `json:"cause"`
}

// A lostRange includes both ends. Last is null if the log's true end is not known.
type lostRange struct {
	First         int64  `json:"first"`
	Last          *int64 `json:"last"`
	InTransaction bool   `json:"in_transaction"`
}

func (r lostRange) String() string {
	if r.Last == nil {
		return fmt.Sprintf("any from %d", r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, *r.Last)
}

func showAudits(cmd *cobra.Command, audits []*segment.Audit) error {
	rows := make([]auditRow, len(audits))
	for i, a := range audits {
		row := auditRow{a.Name.String(), len(a.Faults) > 0, a.Records, a.End, []lostRange{}, []faultRow{}}
		for _, f := range a.Faults {
			row.Faults = append(row.Faults, faultRow{f.File, f.Position, withoutKafkaError(f.Cause)})
		}
		for _, loss := range a.Losses {
			lost := lostRange{First: loss.From, InTransaction: loss.InTransaction}
			if loss.To >= 0 {
				lost.Last = new(loss.To - 1)
			}
			row.Lost = append(row.Lost, lost)
		}
		rows[i] = row
	}
	return showAs(cmd, rows, func(w io.Writer) error {
		err := writeTable(w, rows)
		for _, row := range rows {
			for _, f := range row.Faults {
				if f.Position > 0 {
					f.File += fmt.Sprint(" at position ", f.Position)
				}
				fmt.Fprintln(w, printable(f.File+": "+f.Cause))
			}
			if slices.ContainsFunc(row.Lost, func(r lostRange) bool { return r.InTransaction }) {
				fmt.Fprintf(w, "%s: a transaction was open at the loss. If its marker is lost, it stays open or ends as its producer's next one does.\n", row.Partition)
			}
		}
		return err
	})
}

// withoutKafkaError leaves out the part of a message that is meant for a Kafka client.
func withoutKafkaError(err error) string {
	text, _, _ := strings.Cut(err.Error(), ": "+kerr.CorruptMessage.Message)
	text, _, _ = strings.Cut(text, ": "+kerr.InvalidRecord.Message)
	return text
}
