package journal

import (
	"hash/crc32"
	"math/bits"
	"slices"

	"ringlog/segment/disk"
)

// mendAll adds to mended, by sequence, each commit in a synced file that would be
// intact but for one bit.
func mendAll(file []byte, generation uint64, mended map[uint64][]byte) {
	for pos := 0; pos+commitHeaderBytes <= len(file); pos += disk.BlockBytes {
		b := file[pos:]
		if bits.OnesCount64(be.Uint64(b[12:])^generation) > 1 {
			continue
		}
		if intact, _ := parseCommit(b, generation); intact != nil {
			continue
		}
		if commit, sequence := mend(b, generation); commit != nil {
			mended[sequence] = commit
		}
	}
}

// mend returns a copy of the commit at the front of b with one bit flipped, if that
// makes it intact.
func mend(b []byte, generation uint64) (commit []byte, sequence uint64) {
	try := func(bit int) bool {
		b[bit/8] ^= 1 << (bit % 8)
		commit, sequence = parseCommit(b, generation)
		commit = slices.Clone(commit)
		b[bit/8] ^= 1 << (bit % 8)
		return commit != nil
	}
	if length := int(be.Uint32(b[8:])); length > commitHeaderBytes && length <= len(b) {
		difference := crc32.Checksum(b[8:length], castagnoli) ^ be.Uint32(b[4:])
		if bit, found := bitThatChanges(difference, length); found && try(bit) {
			return commit, sequence
		}
	}
	// The checksum cannot point at itself, nor at what says where it ends.
	for bit := range 8 * commitHeaderBytes {
		if try(bit) {
			return commit, sequence
		}
	}
	return nil, 0
}

// bitThatChanges finds the bit among a commit's entries whose flip changes the
// checksum by difference. A CRC is linear, so that change depends only on how many
// bits follow, and is different for each within 256 MiB.
func bitThatChanges(difference uint32, commitBytes int) (bit int, found bool) {
	change := uint32(1)
	for bit = 8*commitBytes - 1; bit >= 8*commitHeaderBytes; bit-- {
		if change = change>>1 ^ crc32.Castagnoli*(change&1); change == difference {
			return bit, true
		}
	}
	return 0, false
}
