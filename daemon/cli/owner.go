package cli

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"ringlog/daemon/config"
)

// checkMayCreateIn keeps root from leaving files in a directory whose broker could not use them.
func checkMayCreateIn(dir string, user int) error {
	var info unix.Stat_t
	if err := unix.Stat(dir, &info); err == nil && user == 0 && info.Uid != 0 {
		return fmt.Errorf("run this as the owner of %s (user %d): its broker could not write files that root makes", dir, info.Uid)
	}
	return nil
}

// checkMayCreateStore is checkMayCreateIn for a command that may make a lone broker's embedded store.
func checkMayCreateStore(cfg *config.Broker) error {
	if cfg.ZooKeeper.Connect != "" {
		return nil
	}
	return checkMayCreateIn(cfg.Storage.Dirs[0], os.Geteuid())
}
