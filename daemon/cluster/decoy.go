package cluster

import (
	"crypto/rand"
	"errors"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
)

// DecoySecret is what the SCRAM salts of unknown users derive from. It is the same for every member.
func (c *Cluster) DecoySecret() []byte { return c.decoySecret }

// shareDecoySecret reads the secret, or is the first to make one. It lies in the parent
// of the users' credentials, so whatever guards or copies those does the same for it,
// Kafka's tools included.
func shareDecoySecret(s store.Store) ([]byte, error) {
	for {
		node, err := s.Get(znode.UserConfigs, nil)
		if err != nil {
			return nil, err
		}
		if secret := znode.DecodeDecoySecret(node.Data); len(secret) > 0 {
			return secret, nil
		}
		secret := []byte(rand.Text())
		if err := s.Multi(store.Set(znode.UserConfigs, znode.EncodeDecoySecret(secret), node.Version)); !errors.Is(err, store.ErrVersion) {
			return secret, err
		}
	}
}
