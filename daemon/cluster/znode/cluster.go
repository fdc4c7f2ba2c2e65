package znode

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
	"uuid"

	"ringlog/daemon/cluster/metadata"
)

func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err) // all our types can be encoded
	}
	return data
}

func decode[T any](what string, data []byte) (v T, err error) {
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &v); err != nil {
		return v, fmt.Errorf("unreadable %s: %w", what, err)
	}
	return v, nil
}

// NewID returns a random id whose text cannot be taken for a command-line flag.
func NewID() [16]byte {
	for {
		if id := uuid.New(); IDText(id)[0] != '-' {
			return id
		}
	}
}

// IDText is an id as Kafka writes it.
func IDText(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

type clusterIDJSON struct {
	Version string `json:"version"`
	ID      string `json:"id"`
}

// DecodeClusterID reads the ClusterID node.
func DecodeClusterID(data []byte) (string, error) {
	v, err := decode[clusterIDJSON]("cluster id", data)
	if err == nil && v.ID == "" {
		err = errors.New("the cluster id is empty")
	}
	return v.ID, err
}

type decoyJSON struct {
	Secret []byte `json:"ringlog_decoy_secret"`
}

// EncodeDecoySecret is the UserConfigs node itself, which Kafka leaves empty.
func EncodeDecoySecret(secret []byte) []byte { return encode(decoyJSON{secret}) }

// DecodeDecoySecret returns nothing if the UserConfigs node holds no secret.
func DecodeDecoySecret(data []byte) []byte {
	v, _ := decode[decoyJSON]("decoy secret", data)
	return v.Secret
}

type controllerJSON struct {
	Version    int   `json:"version"`
	Broker     int32 `json:"brokerid"`
	Timestamp  int64 `json:"timestamp,string"`
	KRaftEpoch int32 `json:"kraftControllerEpoch"`
}

// EncodeController is the Controller node of a broker.
func EncodeController(id int32, now time.Time) []byte {
	return encode(controllerJSON{Version: 2, Broker: id, Timestamp: now.UnixMilli(), KRaftEpoch: -1})
}

// DecodeController returns the controller's id.
func DecodeController(data []byte) (int32, error) {
	v, err := decode[controllerJSON]("controller", data)
	return v.Broker, err
}

// Disks lists the ids of a broker's log directories.
type Disks struct {
	Version     int      `json:"version"`
	Directories []string `json:"directories"`
	Rack        string   `json:"rack,omitempty"`
	// Restored says that the broker has not joined since a backup was restored.
	Restored bool `json:"restored,omitempty"`
}

// Encode is the contents of a KnownBroker node.
func (d Disks) Encode() []byte {
	d.Version = 1
	return encode(d)
}

// DecodeDisks reads a KnownBroker node.
func DecodeDisks(data []byte) (Disks, error) { return decode[Disks]("broker record", data) }

// Registration is a live broker.
type Registration struct {
	metadata.Broker
	// Directories is empty for a Kafka broker.
	Directories []string
}

type registrationJSON struct {
	Version     int               `json:"version"`
	Host        *string           `json:"host"`
	Port        int32             `json:"port"`
	Endpoints   []string          `json:"endpoints"`
	Protocols   map[string]string `json:"listener_security_protocol_map"`
	JMXPort     int               `json:"jmx_port"`
	Timestamp   int64             `json:"timestamp,string"`
	Features    struct{}          `json:"features"`
	Rack        string            `json:"rack,omitempty"`
	Directories []string          `json:"ringlog_directories,omitempty"`
}

// Encode is the contents of a Broker node.
func (r Registration) Encode(now time.Time) []byte {
	v := registrationJSON{
		Version: 5, Port: -1, JMXPort: -1, Timestamp: now.UnixMilli(), Protocols: map[string]string{},
		Rack: r.Rack, Directories: r.Directories,
	}
	for _, e := range r.Endpoints {
		v.Endpoints = append(v.Endpoints, e.Listener+"://"+e.Address())
		v.Protocols[e.Listener] = e.Protocol
		if v.Host == nil && e.Protocol == "PLAINTEXT" {
			v.Host, v.Port = &e.Host, e.Port
		}
	}
	return encode(v)
}

// DecodeRegistration reads a Broker node.
func DecodeRegistration(id int32, data []byte) (Registration, error) {
	v, err := decode[registrationJSON]("broker registration", data)
	r := Registration{ID: id, Rack: v.Rack, Directories: v.Directories}
	for _, text := range v.Endpoints {
		listener, address, _ := strings.Cut(text, "://")
		host, portText, hostErr := net.SplitHostPort(address)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if hostErr != nil || portErr != nil {
			return r, fmt.Errorf("unreadable endpoint %q", text)
		}
		r.Endpoints = append(r.Endpoints, metadata.Endpoint{Listener: listener, Host: host, Port: int32(port), Protocol: v.Protocols[listener]})
	}
	return r, err
}

type logDirEventJSON struct {
	Version int   `json:"version"`
	Broker  int32 `json:"broker"`
	Event   int   `json:"event"`
}

// EncodeLogDirEvent says that one of a broker's log directories has failed.
func EncodeLogDirEvent(broker int32) []byte {
	return encode(logDirEventJSON{Version: 1, Broker: broker, Event: 1})
}

// DecodeLogDirEvent returns the broker that a LogDirEvent node is about.
func DecodeLogDirEvent(data []byte) (int32, error) {
	v, err := decode[logDirEventJSON]("log directory event", data)
	return v.Broker, err
}

type producerIDsJSON struct {
	Version int   `json:"version"`
	Broker  int32 `json:"broker"`
	First   int64 `json:"block_start,string"`
	Last    int64 `json:"block_end,string"`
}

// EncodeProducerIDs says that a broker has claimed the ids from first to last.
func EncodeProducerIDs(broker int32, first, last int64) []byte {
	return encode(producerIDsJSON{Version: 1, Broker: broker, First: first, Last: last})
}

// NextProducerID is the first id that the ProducerIDBlock node leaves unclaimed.
func NextProducerID(data []byte) (int64, error) {
	if len(data) == 0 {
		return 0, nil
	}
	v, err := decode[producerIDsJSON]("producer id block", data)
	return v.Last + 1, err
}

type configJSON struct {
	Version int               `json:"version"`
	Config  map[string]string `json:"config"`
}

// EncodeConfig is the contents of a node under Config.
func EncodeConfig(settings map[string]string) []byte {
	if settings == nil {
		settings = map[string]string{}
	}
	return encode(configJSON{Version: 1, Config: settings})
}

// DecodeConfig reads a node under Config.
func DecodeConfig(data []byte) (map[string]string, error) {
	if len(data) == 0 {
		return nil, nil
	}
	v, err := decode[configJSON]("settings", data)
	return v.Config, err
}

type configChangeJSON struct {
	Version int    `json:"version"`
	Path    string `json:"entity_path,omitempty"`
	Type    string `json:"entity_type,omitempty"`
	Name    string `json:"entity_name,omitempty"`
}

// EncodeConfigChange announces new settings for an entity, such as "topics/orders".
func EncodeConfigChange(entity string) []byte {
	return encode(configChangeJSON{Version: 2, Path: entity})
}

// DecodeConfigChange returns the entity that a ConfigChange node is about.
func DecodeConfigChange(data []byte) (string, error) {
	v, err := decode[configChangeJSON]("settings notification", data)
	if v.Version == 1 {
		return v.Type + "/" + v.Name, err
	}
	return v.Path, err
}
