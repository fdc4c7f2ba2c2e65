package disk

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePageBytes = 2 << 20

// Memory is aligned for direct writes, and lies on huge pages where the kernel
// allows. A device then gets a megabyte as one extent, not as 256, which makes a
// virtual disk five times as fast. Only the pages that are touched take up room.
type Memory struct {
	Bytes   []byte
	mapping []byte
}

// NewMemory maps n bytes outside Go's heap.
func NewMemory(n int) (*Memory, error) {
	mapping, err := unix.Mmap(-1, 0, n+hugePageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANONYMOUS|unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	aligned := mapping[-address(mapping)%hugePageBytes:][:n:n]
	PreferHugePages(aligned)
	return &Memory{Bytes: aligned, mapping: mapping}, nil
}

// Close gives the memory back. No write from it may be in flight.
func (m *Memory) Close() error { return os.NewSyscallError("munmap", unix.Munmap(m.mapping)) }

// NewBlocks returns n aligned bytes of Go's heap.
func NewBlocks(n int) []byte {
	if b := make([]byte, n); IsAligned(b) { // as large allocations are, without a promise
		return b
	}
	b := make([]byte, n+BlockBytes)
	return b[-address(b)%BlockBytes:][:n:n]
}

// PreferHugePages asks for huge pages under b, and so under its neighbours.
func PreferHugePages(b []byte) {
	from := address(b) &^ (hugePageBytes - 1)
	to := (address(b) + uintptr(len(b)) + hugePageBytes - 1) &^ (hugePageBytes - 1)
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_HUGEPAGE) // only advice
}

// IsAligned reports whether a direct read or write may start with b.
func IsAligned(b []byte) bool { return address(b)%BlockBytes == 0 }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
