package cli

import (
	"os"
	"testing"
)

func TestRootMayNotCreateFilesForAnotherUsersBroker(t *testing.T) {
	const root, broker = 0, 1
	dir := t.TempDir()
	if os.Geteuid() == root {
		if err := os.Chown(dir, broker, broker); err != nil {
			t.Fatal(err)
		}
	}
	if checkMayCreateIn(dir, root) == nil {
		t.Error("root was let in")
	}
	if err := checkMayCreateIn(dir, broker); err != nil {
		t.Error(err)
	}
}
