package ring

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These govern the kernel's memory for a socket. They are thrift, not correctness,
// so a socket that has ended or a kernel that lacks an option is no error.

// Receive buffers, in the kernel's reckoning: twice what is asked for.
const (
	narrowBufferBytes = 8 << 10
	// UsualBufferBytes is what Linux starts a socket with.
	UsualBufferBytes = 128 << 10
)

// Queued is the memory that the kernel holds for the socket, in both directions, as
// a cgroup is charged for it. For small packets that is several times their bytes.
func (s *Socket) Queued() int {
	var info [unix.SK_MEMINFO_VARS]int32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return max(0, int(info[unix.SK_MEMINFO_RMEM_ALLOC])+int(info[unix.SK_MEMINFO_WMEM_QUEUED])+int(info[unix.SK_MEMINFO_FWD_ALLOC]))
}

// LimitUnsent bounds what the kernel takes ahead of the peer's window, to within a packet.
func (s *Socket) LimitUnsent(bytes int) {
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, min(bytes, math.MaxInt32))
}

// ResetOnClose makes Close drop what the peer has not taken. Otherwise the kernel
// keeps that for minutes.
func (s *Socket) ResetOnClose() {
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

// Narrow gives a listener's future connections a small receive buffer.
func (s *Socket) Narrow() {
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, narrowBufferBytes/2)
}

// FixReceiveBuffer gives a connection the usual buffer, which the kernel may not grow.
func (s *Socket) FixReceiveBuffer() {
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, UsualBufferBytes/2)
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, math.MaxUint16<<14)
}

// Widen undoes Narrow, for a listener or for one of its connections. The window of
// a connection that began narrow can never pass 64 KiB.
func (s *Socket) Widen() {
	if size, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF); size != narrowBufferBytes {
		return
	}
	s.FixReceiveBuffer()
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0) // the kernel tunes it again
}
