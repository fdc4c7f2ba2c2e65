package segment

import (
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/magiconair/properties"

	"ringlog/segment/disk"
)

// The small text files and the folder names that Kafka keeps in a log directory.
const (
	identityFile      = "meta.properties"
	cleanStopFile     = ".kafka_cleanshutdown"
	recoveryPointFile = "recovery-point-offset-checkpoint"
	highWatermarkFile = "replication-offset-checkpoint"
	logStartFile      = "log-start-offset-checkpoint"
	compactedFile     = "cleaner-offset-checkpoint"

	topicIDFile = "partition.metadata"
	epochsFile  = "leader-epoch-checkpoint"
)

// folderRole is what a partition's folder is for, and ends its name.
type folderRole string

const (
	inUse   folderRole = ""
	trash   folderRole = "delete"
	future  folderRole = "future"
	stray   folderRole = "stray"
	maxName            = 255
)

var folderPattern = regexp.MustCompile(`^([a-zA-Z0-9._-]+)-([0-9]+)(?:\.[0-9a-f]{32}-(delete|future|stray))?$`)

func parseFolderName(folder string) (name Name, role folderRole, ok bool) {
	m := folderPattern.FindStringSubmatch(folder)
	if m == nil {
		return name, role, false
	}
	partition, err := strconv.ParseInt(m[2], 10, 32)
	return Name{m[1], int32(partition)}, folderRole(m[3]), err == nil
}

// folderFor makes up a unique name for a folder that is not in use.
func (n Name) folderFor(role folderRole) string {
	id := uuid.New()
	suffix := fmt.Sprintf("-%d.%x-%s", n.Partition, id[:], role)
	return n.Topic[:min(len(n.Topic), maxName-len(suffix))] + suffix
}

// identity is what meta.properties says.
type identity struct {
	brokerID  int32 // -1 in a new directory
	clusterID string
	dirID     [16]byte
	// ours is set if Ringlog made the directory.
	ours bool
}

func formatID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// parseID returns zero for anything but an id.
func parseID(text string) (id [16]byte) {
	if raw, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(text)); err == nil && len(raw) == len(id) {
		copy(id[:], raw)
	}
	return id
}

// ErrForeignDir means that meta.properties is KRaft's, or nobody's.
var ErrForeignDir = errors.New("not a directory of a ZooKeeper-mode broker")

func readIdentity(fsys disk.FS, path string) (identity, error) {
	data, err := disk.ReadFile(fsys, path)
	if isMissing(err) {
		return identity{brokerID: -1}, nil
	} else if err != nil {
		return identity{}, err
	}
	id, err := parseIdentity(data)
	if err != nil {
		return id, fmt.Errorf("%s %w", path, err)
	}
	return id, nil
}

// parseIdentity's errors read on from the file's name.
func parseIdentity(data []byte) (identity, error) {
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	p, err := loader.LoadBytes(data)
	if err != nil {
		return identity{}, fmt.Errorf("is unreadable: %w: %w", ErrForeignDir, err)
	}
	get := func(key string) string { return strings.TrimSpace(p.GetString(key, "")) }
	id, err := strconv.ParseInt(get("broker.id"), 10, 32)
	switch {
	case get("version") == "1":
		return identity{}, fmt.Errorf("was formatted for KRaft: %w", ErrForeignDir)
	case get("version") != "0" || err != nil:
		return identity{}, fmt.Errorf("lacks version=0 and a broker.id: %w", ErrForeignDir)
	}
	return identity{int32(id), get("cluster.id"), parseID(get("directory.id")), get("made.by") == "ringlog"}, nil
}

func (i identity) encode() []byte {
	text := fmt.Appendf(nil, "version=0\nbroker.id=%d\ncluster.id=%s\ndirectory.id=%s\n", i.brokerID, i.clusterID, formatID(i.dirID))
	if i.ours {
		text = append(text, "made.by=ringlog\n"...)
	}
	return text
}

func (l *Log) readTopicID() ([16]byte, error) {
	data, err := disk.ReadFile(l.dir.fs, filepath.Join(l.folder, topicIDFile))
	if isMissing(err) {
		err = nil
	}
	_, id, _ := strings.Cut(string(data), "topic_id:")
	return parseID(id), err
}

func topicIDText(id [16]byte) []byte { return []byte("version: 0\ntopic_id: " + formatID(id)) }

// writeTopicID can wait for a log's first flush, since the state file has the id too.
func (l *Log) writeTopicID() error {
	if l.topicID == [16]byte{} {
		return nil
	}
	l.touch(filepath.Join(l.folder, topicIDFile))
	return disk.WriteFile(l.dir.fs, filepath.Join(l.folder, topicIDFile), topicIDText(l.topicID))
}

// A checkpoint file has a line "0", a line with a count, and that many lines.
func checkpointText(lines []string) []byte {
	return fmt.Appendf(nil, "0\n%d\n%s", len(lines), strings.Join(append(lines, ""), "\n"))
}

// readCheckpoint scans each line into fields and calls row. A missing file is empty.
func readCheckpoint(fsys disk.FS, path string, row func(), fields ...any) error {
	data, err := disk.ReadFile(fsys, path)
	if len(data) == 0 && (err == nil || isMissing(err)) {
		return nil
	} else if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	if len(lines) < 2 || strings.TrimSpace(lines[0]) != "0" || strings.TrimSpace(lines[1]) != strconv.Itoa(len(lines)-2) {
		return fmt.Errorf("%s does not begin with 0 and its number of entries", path)
	}
	for i, line := range lines[2:] {
		if _, err := fmt.Sscan(line, fields...); err != nil {
			return fmt.Errorf("%s, line %d: %w", path, i+3, err)
		}
		row()
	}
	return nil
}

// ReadOffsets reads one of Kafka's files that give an offset for each partition.
func ReadOffsets(fsys disk.FS, path string) (map[Name]int64, error) {
	var name Name
	var offset int64
	offsets := map[Name]int64{}
	return offsets, readCheckpoint(fsys, path, func() { offsets[name] = offset }, &name.Topic, &name.Partition, &offset)
}

// WriteOffsets replaces such a file, stably.
func WriteOffsets(fsys disk.FS, path string, offsets map[Name]int64) error {
	var lines []string
	for name, offset := range offsets {
		lines = append(lines, fmt.Sprintf("%s %d %d", name.Topic, name.Partition, offset))
	}
	slices.Sort(lines)
	return disk.Replace(fsys, path, checkpointText(lines))
}

func (l *Log) readEpochsFile() (es epochs, err error) {
	var e epochStart
	err = readCheckpoint(l.dir.fs, filepath.Join(l.folder, epochsFile), func() { es.assign(e.epoch, e.offset) }, &e.epoch, &e.offset)
	return es, err
}

func (es epochs) text() []byte {
	var lines []string
	for _, e := range es {
		lines = append(lines, fmt.Sprintf("%d %d", e.epoch, e.offset))
	}
	return checkpointText(lines)
}
