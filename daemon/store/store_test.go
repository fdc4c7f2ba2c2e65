package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ringlog/daemon/store"
	"ringlog/perf/rig"
)

func TestMain(m *testing.M) {
	defer rig.Cleanup()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func get(t *testing.T, s store.Store, path string) store.Node {
	t.Helper()
	node, err := s.Get(path, nil)
	check(t, err)
	return node
}

func wantChildren(t *testing.T, s store.Store, path string, want ...string) {
	t.Helper()
	if got, err := s.Children(path, nil); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%s has %q (%v), want %q", path, got, err, want)
	}
}

func awaitFired(t *testing.T, w *store.Watcher, want ...string) {
	t.Helper()
	var got []string
	for len(got) < len(want) {
		select {
		case <-w.Ready():
			got = append(got, w.Take()...)
		case <-time.After(time.Minute):
			t.Fatalf("%q fired, want %q", got, want)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("%q fired, want %q", got, want)
	}
}

func openZooKeeper(t *testing.T, connect string, session time.Duration) store.Store {
	t.Helper()
	s, err := store.OpenZooKeeper(t.Context(), store.ZooKeeperOptions{
		Connect: connect, SessionTimeout: session, ConnectTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler),
	})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func sharedZooKeeper(t *testing.T) *rig.ZooKeeper {
	t.Helper()
	zk, err := rig.SharedZooKeeper()
	check(t, err)
	return zk
}

// backends return a function that starts a session with one new, empty tree.
var backends = map[string]func(*testing.T) func() store.Store{
	"embedded": func(t *testing.T) func() store.Store {
		file := filepath.Join(t.TempDir(), "tree")
		return func() store.Store {
			s, err := store.OpenEmbedded(file)
			check(t, err)
			t.Cleanup(func() { s.Close() })
			return s
		}
	},
	"zookeeper": func(t *testing.T) func() store.Store {
		connect := sharedZooKeeper(t).Chroot() + "/two/deep/"
		return func() store.Store { return openZooKeeper(t, connect, time.Minute) }
	},
}

var contract = map[string]func(t *testing.T, s store.Store, reopen func() store.Store){
	"versions and transaction ids rise": func(t *testing.T, s store.Store, _ func() store.Store) {
		check(t, s.Multi(store.Create("/a", []byte("one"))))
		first := get(t, s, "/a")
		check(t, s.Multi(store.Set("/a", []byte("two"), 0), store.Create("/b", nil)))
		a, b := get(t, s, "/a"), get(t, s, "/b")
		if first.Version != 0 || a.Version != 1 || string(a.Data) != "two" || a.Owner != 0 ||
			a.Created != first.Created || a.Modified <= a.Created || b.Created != a.Modified {
			t.Fatalf("first %+v, then %+v and %+v", first, a, b)
		}
	},
	"a failed multi changes nothing and names the culprit": func(t *testing.T, s store.Store, _ func() store.Store) {
		check(t, s.Multi(store.Create("/a", nil), store.Create("/a/b", nil), store.CreateEphemeral("/e", nil)))
		for _, tc := range []struct {
			op   store.Op
			path string
			want error
		}{
			{store.Create("/a", nil), "/a", store.ErrExists},
			{store.Create("/x/y", nil), "/x/y", store.ErrNoNode},
			{store.Create("/e/y", nil), "/e/y", store.ErrEphemeralParent},
			{store.Set("/a", nil, 7), "/a", store.ErrVersion},
			{store.Set("/x", nil, store.AnyVersion), "/x", store.ErrNoNode},
			{store.Check("/a", 1), "/a", store.ErrVersion},
			{store.Check("/x", store.AnyVersion), "/x", store.ErrNoNode},
			{store.Delete("/a", 0), "/a", store.ErrNotEmpty},
			{store.Delete("/a/b", 3), "/a/b", store.ErrVersion},
		} {
			err := s.Multi(store.Create("/before", nil), tc.op, store.Create("/after", nil))
			if wantError(t, err, tc.want); !store.Blames(err, tc.path) {
				t.Fatalf("%v does not blame %s", err, tc.path)
			}
		}
		wantChildren(t, s, "/", "a", "e")
	},
	"bad paths and huge writes are refused": func(t *testing.T, s store.Store, _ func() store.Store) {
		for _, path := range []string{"", "a", "/a/", "//a", "/a/../b", "/..", "/a\x00", "/a\n", "/\xff", "/😀"} {
			wantError(t, s.Multi(store.Create(path, nil)), store.ErrPath)
			_, err := s.Get(path, nil)
			wantError(t, err, store.ErrPath)
		}
		wantError(t, s.Multi(store.Create("/big", make([]byte, store.MaxWriteBytes))), store.ErrTooLarge)
		check(t, s.Multi(store.Create("/big", make([]byte, store.MaxWriteBytes-200))))
		check(t, s.Multi(store.Create("/é ..", nil)))
		wantChildren(t, s, "/", "big", "é ..")
	},
	"sequential names rise across deletions": func(t *testing.T, s store.Store, _ func() store.Store) {
		check(t, s.Multi(store.Create("/q", nil), store.CreateSequential("/q/n_", nil)))
		wantChildren(t, s, "/q", "n_0000000000")
		check(t, s.Multi(store.Delete("/q/n_0000000000", 0)))
		check(t, s.Multi(store.CreateSequential("/q/n_", nil)))
		wantChildren(t, s, "/q", "n_0000000001")
	},
	"only ephemeral nodes end with the session": func(t *testing.T, s store.Store, reopen func() store.Store) {
		check(t, s.Multi(store.Create("/kept", []byte("x")), store.CreateEphemeral("/gone", nil), store.CreateEphemeral("/reused", nil)))
		check(t, s.Multi(store.Delete("/reused", 0), store.Create("/reused", nil)))
		before := get(t, s, "/gone")
		if before.Owner != s.Session() {
			t.Fatalf("owner %d, session %d", before.Owner, s.Session())
		}
		check(t, s.Close())
		s = reopen()
		wantChildren(t, s, "/", "kept", "reused")
		check(t, s.Multi(store.CreateEphemeral("/gone", nil)))
		if after := get(t, s, "/gone"); after.Created <= before.Created {
			t.Fatalf("transaction %d follows %d", after.Created, before.Created)
		}
	},
	"watches fire once, for their own kind of change": func(t *testing.T, s store.Store, _ func() store.Store) {
		w := store.NewWatcher()
		watch := func(path string) { _, err := store.Find(s, path, w); check(t, err) }
		watchChildren := func(path string) { _, err := s.Children(path, w); check(t, err) }
		watch("/a")
		watch("/a")
		watchChildren("/")
		check(t, s.Multi(store.Create("/a", nil), store.Create("/marker", nil)))
		awaitFired(t, w, "/", "/a")

		watch("/marker")
		watchChildren("/a")
		check(t, s.Multi(store.Set("/a", nil, 0), store.Create("/b", nil), store.Set("/marker", nil, 0)))
		awaitFired(t, w, "/marker")

		watch("/b")
		check(t, s.Multi(store.Delete("/a", 1), store.Delete("/b", 0)))
		awaitFired(t, w, "/a", "/b")
	},
	"bulk helpers span transactions": func(t *testing.T, s store.Store, _ func() store.Store) {
		check(t, store.Put(s, "/deep/down/leaf", []byte("1")))
		check(t, s.Multi(store.Check("/deep/down/leaf", 0))) // written once
		check(t, store.Put(s, "/deep/down/leaf", []byte("2")))
		var groups [][]store.Op
		paths := []string{"/deep/down/leaf", "/deep/missing"}
		for i := range 30 {
			paths = append(paths, fmt.Sprint("/deep/", i))
			groups = append(groups, []store.Op{store.Create(paths[i+2], make([]byte, 50_000))})
		}
		errs := store.MultiEach(s, append(groups, groups[3]))
		check(t, errors.Join(errs[:30]...))
		wantError(t, errs[30], store.ErrExists)
		nodes, err := store.GetAll(s, paths, nil)
		if check(t, err); string(nodes[0].Data) != "2" || nodes[1] != nil || slices.Contains(nodes[2:], nil) {
			t.Fatalf("read %v", nodes[:2])
		}
		check(t, store.DeleteAll(s, "/deep", "/absent"))
		wantChildren(t, s, "/")
	},
}

func TestContract(t *testing.T) {
	for backend, prepare := range backends {
		for name, test := range contract {
			t.Run(backend+"/"+name, func(t *testing.T) {
				t.Parallel()
				open := prepare(t)
				test(t, open(), open)
			})
		}
	}
}

func TestEmbeddedRefusesLockedAndDamagedFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tree")
	s, err := store.OpenEmbedded(file)
	check(t, err)
	check(t, s.Multi(store.Create("/a", []byte("precious"))))
	_, err = store.OpenEmbedded(file)
	wantError(t, err, store.ErrLocked)
	check(t, s.Close())

	good, err := os.ReadFile(file)
	check(t, err)
	for name, damaged := range map[string][]byte{
		"a changed value": bytes.ReplaceAll(good, []byte("precious"), []byte("previous")),
		"a cut file":      good[:2*os.Getpagesize()],
		"foreign bytes":   bytes.Repeat([]byte("text"), 5000),
	} {
		file := filepath.Join(t.TempDir(), "tree")
		check(t, os.WriteFile(file, damaged, 0o600))
		s, err := store.OpenEmbedded(file)
		if err == nil {
			_, err = s.Get("/a", nil)
			check(t, s.Close())
		}
		if err == nil || errors.Is(err, store.ErrNoNode) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestConnectStrings(t *testing.T) {
	port, err := rig.ReservePort()
	check(t, err)
	nobody := fmt.Sprint("127.0.0.1:", port)
	for connect, want := range map[string]string{
		"/only-a-chroot":               "names no host",
		nobody + "/a," + nobody + "/a": "after the last host",
		nobody + "/a/../b":             "the chroot must be one path",
		nobody:                         "no answer from " + nobody,
	} {
		_, err := store.OpenZooKeeper(t.Context(), store.ZooKeeperOptions{
			Connect: connect, SessionTimeout: time.Second, ConnectTimeout: 10 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", connect, err, want)
		}
	}
	wantChildren(t, openZooKeeper(t, nobody+" , "+sharedZooKeeper(t).Chroot(), time.Minute), "/")
}
