package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"ringlog/daemon/cluster"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
)

func metadataCommand() *cobra.Command {
	return parent("metadata", "Back up and restore topics' placement, settings, users and ACLs", backupCommand(), restoreCommand())
}

func backupCommand() *cobra.Command {
	return withSettings(&cobra.Command{
		Use:   "backup BACKUP [FILE.properties]",
		Short: "Copy the metadata to a new file",
		Long: `Copy a cluster's metadata to a new file, which only you can read. Records and
committed offsets are not in it: they are in the logs. A cluster on ZooKeeper may
be running. A broker without ZooKeeper must be stopped.`,
		Example: `  ringlog metadata backup metadata.json.gz /etc/ringlog/server.properties`,
	}, 1, func(cmd *cobra.Command, args []string, cfg *config.Broker, logger *slog.Logger) error {
		backup, err := cluster.TakeBackup(cmd.Context(), cfg, logger)
		if err != nil {
			return err
		}
		if err := saveBackup(args[0], backup); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Saved %s of cluster %s.\n", count(backup.Topics(), "topic"), printable(backup.Cluster))
		return err
	})
}

func saveBackup(path string, backup *cluster.Backup) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists; name a new file for the backup", path)
	} else if err != nil {
		return err
	}
	if err := errors.Join(backup.Encode(f), f.Sync(), f.Close(), store.SyncDir(filepath.Dir(path))); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func restoreCommand() *cobra.Command {
	return withSettings(&cobra.Command{
		Use:   "restore BACKUP FILE.properties",
		Short: "Write a backup to a ZooKeeper, or a lone broker, that has lost its metadata",
		Long: `Write a backup to the ZooKeeper that the settings name, or without one to the
first log directory. Stop every broker first, and start them all afterwards: each
partition waits for all its replicas, and the longest log leads. Metadata that is
in use is never overwritten. If this is interrupted, run it again. A BACKUP of -
is standard input. Without ZooKeeper, run it as the broker's user.`,
		Example: `  ringlog metadata restore metadata.json.gz /etc/ringlog/server.properties`,
	}, 1, func(cmd *cobra.Command, args []string, cfg *config.Broker, logger *slog.Logger) error {
		if len(args) == 1 && !cmd.Flags().Changed("override") {
			return usagef("name the broker's settings file too, which says where to restore to")
		}
		if err := checkMayCreateStore(cfg); err != nil {
			return err
		}
		source := cmd.InOrStdin()
		if args[0] != "-" {
			f, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer f.Close()
			source = f
		}
		backup, err := cluster.DecodeBackup(source)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if err := backup.Restore(cmd.Context(), cfg, logger); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Restored %s of cluster %s, as of %s. Start every broker.\n",
			count(backup.Topics(), "topic"), printable(backup.Cluster), backup.Taken.Format(time.RFC3339))
		return err
	})
}
