//go:build torture

package torture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	storage "ringlog/segment/disk"
)

// filesystem is a kind that a disk can be formatted with.
type filesystem struct {
	name  string
	bytes int64
	mkfs  []string
}

var filesystems = []filesystem{
	// With its journal below soundBytes, ext4 can outlive failed writes of data.
	{"ext4", 128 << 20, []string{"mkfs.ext4", "-qF", "-b4096", "-N4096", "-Jsize=4", "-Epacked_meta_blocks=1"}},
	{"xfs", 320 << 20, []string{"mkfs.xfs", "-qf"}},
}

// soundBytes of a failing disk, at its start, go on working.
const soundBytes = 5376 << 10

// disk is a filesystem on a loop device. One goroutine may use it at a time.
type disk struct {
	filesystem
	// dir is where it is mounted.
	dir string
	// device is detached by the kernel once it is closed and unmounted.
	device *os.File
}

func newDisk(kind filesystem, dir string) (*disk, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	image, err := os.Create(dir + ".img")
	if err != nil {
		return nil, err
	}
	defer image.Close()
	if err := errors.Join(image.Truncate(kind.bytes), os.Remove(image.Name())); err != nil {
		return nil, err
	}
	d := &disk{filesystem: kind, dir: dir}
	if err := whileBusy(func() error { return d.attach(image) }); err != nil {
		return nil, err
	}
	return d, d.format()
}

// attach fails with EBUSY if somebody else takes the free device first.
func (d *disk) attach(image *os.File) error {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return err
	}
	if d.device, err = os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0); err != nil {
		return err
	}
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if err := unix.IoctlLoopConfigure(int(d.device.Fd()), &config); err != nil {
		return errors.Join(err, d.device.Close())
	}
	return nil
}

// whileBusy repeats attempt until it stops failing with EBUSY.
func whileBusy(attempt func() error) (err error) {
	_ = eventually(context.Background(), func() error { // err keeps the outcome
		if err = attempt(); errors.Is(err, unix.EBUSY) {
			return err
		}
		return nil
	})
	return err
}

func (d *disk) format() error {
	if err := command("", slices.Concat(d.mkfs, []string{d.device.Name()})...); err != nil {
		return err
	}
	return d.mount()
}

func (d *disk) mount() error {
	return os.NewSyscallError("mount", whileBusy(func() error { return unix.Mount(d.device.Name(), d.dir, d.name, 0, "") }))
}

// unmount waits for a dead broker's io_uring to let go of its files.
func (d *disk) unmount() error {
	return os.NewSyscallError("umount", whileBusy(func() error { return unix.Unmount(d.dir, 0) }))
}

func (d *disk) close() error { return errors.Join(d.unmount(), d.device.Close()) }

// losePower drops all that the filesystem has not written to the device: dirty
// pages and its own unflushed log.
func (d *disk) losePower() error {
	const shutdown, withoutLogFlush = 0x8004587d, 2 // FS_IOC_SHUTDOWN
	root, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), shutdown, withoutLogFlush), root.Close())
}

// remount is what a reboot does to the disk.
func (d *disk) remount() error {
	if err := d.unmount(); err != nil {
		return err
	}
	if err := d.mount(); err != nil {
		return err
	}
	return os.RemoveAll(d.ballast()) // its removal may have been lost
}

func (d *disk) ballast() string { return filepath.Join(d.dir, "ballast") }

func (d *disk) wipe() error {
	if err := d.unmount(); err != nil {
		return err
	}
	return d.format()
}

// failing makes the device answer with I/O errors while during runs.
func (d *disk) failing(during func() error) error {
	limit := func(bytes uint64) error {
		return unix.IoctlLoopSetStatus64(int(d.device.Fd()), &unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR, Sizelimit: bytes})
	}
	if err := limit(soundBytes); err != nil {
		return err
	}
	return errors.Join(during(), limit(0))
}

// writable reports whether the filesystem still takes writes.
func (d *disk) writable() bool {
	probe, err := os.Create(filepath.Join(d.dir, "probe"))
	if err != nil {
		return false
	}
	return errors.Join(probe.Sync(), probe.Close(), os.Remove(probe.Name())) == nil
}

// readable reports whether every file can be read from the device. After failed
// writes, ext4 can go on refusing one although the device works again.
func (d *disk) readable() bool {
	return filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			_, err = storage.ReadFile(storage.Uncached(storage.OS), path)
		}
		return err
	}) == nil
}

// full takes all but spareBytes of the free space while during runs.
func (d *disk) full(spareBytes int64, during func() error) error {
	ballast, err := os.Create(d.ballast())
	if err != nil {
		return err
	}
	var size int64
	for step := d.bytes; step >= 4096; {
		if unix.Fallocate(int(ballast.Fd()), 0, size, step) == nil {
			size += step
		} else {
			step /= 2
		}
	}
	if err := errors.Join(ballast.Truncate(max(0, size-spareBytes)), ballast.Close()); err != nil {
		return err
	}
	return errors.Join(during(), os.Remove(ballast.Name()))
}

// pick returns one of the files that have contents and that want accepts, or "".
func (d *disk) pick(random *rand.Rand, want func(path string) bool) string {
	var paths []string
	_ = filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, err error) error { // the broker may be removing files
		if err == nil && entry.Type().IsRegular() && want(path) {
			if info, err := entry.Info(); err == nil && info.Size() > 0 {
				paths = append(paths, path)
			}
		}
		return nil
	})
	if len(paths) == 0 {
		return ""
	}
	return paths[random.IntN(len(paths))]
}

// flipBit changes one bit of a file, and returns the position of its byte. Zeros
// at the file's end are left alone, being mostly room for later.
func flipBit(random *rand.Rand, path string) (int, error) {
	contents, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	used := len(strings.TrimRight(string(contents), "\x00"))
	if used == 0 {
		return 0, fs.ErrNotExist
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	at := random.IntN(used)
	_, err = file.WriteAt([]byte{contents[at] ^ 1<<random.IntN(8)}, int64(at))
	return at, errors.Join(err, file.Sync(), file.Close())
}
