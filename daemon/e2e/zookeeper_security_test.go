package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"ringlog/daemon/auth/certs/certtest"
	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
	"ringlog/perf/rig"
)

const (
	digestModule = "org.apache.zookeeper.server.auth.DigestLoginModule required "
	// zooKeeperPassword is hashed as Latin-1, where the rest of the exchange is UTF-8.
	zooKeeperPassword = "hunter2é"
)

// patientWithZooKeeper allows for a JVM's first handshakes on a loaded machine.
var patientWithZooKeeper = settings{"zookeeper.connection.timeout.ms": "60000", "zookeeper.session.timeout.ms": "60000"}

func clientSection(password string) string {
	return fmt.Sprintf(`Client { %s username="kafka" password="%s"; };`, digestModule, password)
}

// startSecuredZooKeeper runs a server that knows the SASL user "kafka". It returns
// the address of its TLS port, and a broker's settings for that.
func startSecuredZooKeeper(t *testing.T, authority *certtest.Identity) (zk *rig.ZooKeeper, secure string, overTLS settings) {
	dir, port := t.TempDir(), reservePort(t)
	own := authority.Settings(dir, "zookeeper", certtest.JKS)
	logins := saveFile(t, dir, "jaas.conf", fmt.Sprintf(`Server { %s user_kafka="%s"; };`, digestModule, zooKeeperPassword))
	zk, err := rig.NewZooKeeper(rig.Options{Dir: dir, JVM: rig.JVM{Flags: []string{"-Djava.security.auth.login.config=" + logins}}, Settings: settings{
		"secureClientPortAddress": "127.0.0.1", "secureClientPort": fmt.Sprint(port),
		"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory", "authProvider.sasl": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
		"ssl.keyStore.location": own["ssl.keystore.location"], "ssl.keyStore.password": certtest.Password, "ssl.keyStore.type": "JKS",
		"ssl.trustStore.location": own["ssl.truststore.location"], "ssl.trustStore.password": certtest.Password, "ssl.trustStore.type": "JKS",
	}})
	check(t, err)
	supervise(t, zk.Process)
	check(t, zk.Start())
	return zk, fmt.Sprint("127.0.0.1:", port), zooKeeperTLS(t, authority, "broker")
}

func zooKeeperTLS(t *testing.T, authority *certtest.Identity, name string) settings {
	overTLS := settings{"zookeeper.ssl.client.enable": "true", "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty"}
	for setting, value := range authority.Settings(t.TempDir(), name, certtest.JKS) {
		overTLS["zookeeper."+setting] = value
	}
	return overTLS
}

func merged(layers ...settings) settings {
	all := settings{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

func wantForbidden(t *testing.T, errs ...error) {
	t.Helper()
	for i, err := range errs {
		if !errors.Is(err, store.ErrForbidden) {
			t.Errorf("a stranger's attempt %d: %v", i, err)
		}
	}
}

// wantNoStart requires a broker to end at once, with a message that holds no password.
func (c *cluster) wantNoStart(overrides settings, want string) {
	c.t.Helper()
	b := newCluster(c.t, c.zooKeeper).add(rig.Options{Settings: merged(settings{"broker.id": "9"}, patientWithZooKeeper, overrides)})
	_, stderr, err := ringlogCommand(c.t, "serve", b.ConfigPath).Run(patiently(c.t))
	if wantText(c.t, stderr, want); err == nil || strings.Contains(stderr, "hunter2") {
		c.t.Fatalf("it ended with %v:\n%s", err, stderr)
	}
}

func TestSecuredZooKeeper(t *testing.T) {
	t.Parallel()
	authority := certtest.NewAuthority()
	zk, secure, overTLS := startSecuredZooKeeper(t, authority)
	loginFile := func(password string) settings {
		return settings{"java.security.auth.login.config": saveFile(t, t.TempDir(), "jaas.conf", clientSection(password))}
	}
	digest := func(password string) settings {
		return settings{"zookeeper.digest.username": "ringlog", "zookeeper.digest.password": password}
	}
	guarding := merged(settings{"zookeeper.set.acl": "true"}, patientWithZooKeeper)

	var clusters []*cluster
	for name, tc := range map[string]struct {
		addr            string
		identity, other settings
		refusal         string
	}{
		"sasl":   {zk.Addr, loginFile(zooKeeperPassword), loginFile("hunter2"), `SASL as "kafka": ZooKeeper refused the login`},
		"digest": {zk.Addr, digest("hunter2"), digest("hunter2!"), "ACLs forbid access"},
		"x509":   {secure, overTLS, zooKeeperTLS(t, authority, "other"), "ACLs forbid access"},
	} {
		c := newCluster(t, tc.addr+"/"+name)
		c.start(c.add(rig.Options{Settings: merged(tc.identity, guarding)}))
		c.operator(t).typing("secret").run("user set alice")
		stranger := newCluster(t, zk.Addr+"/"+name).znodes()
		znodeAt(t, stranger, znode.Broker(0))
		_, errUser := stranger.Get(znode.UserConfigs+"/alice", nil)
		_, errBrokers := stranger.Children(znode.BrokerConfigs, nil)
		wantForbidden(t, errUser, errBrokers, stranger.Multi(store.Create("/intruder", nil)), stranger.Multi(store.Set(znode.Broker(0), nil, store.AnyVersion)))
		c.wantNoStart(tc.other, tc.refusal)
		clusters = append(clusters, c)
	}
	newCluster(t, secure+"/x509").wantNoStart(zooKeeperTLS(t, certtest.NewAuthority(), "broker"), "unknown authority")
	newCluster(t, newChroot(t)).wantNoStart(loginFile(zooKeeperPassword), "Server section")

	// Each connection must log in anew.
	zk.Kill()
	check(t, zk.Start())
	for _, c := range clusters {
		eventually(t, "a write to ZooKeeper", func() error {
			if _, stderr, code := c.operator(t).typing("secret").try("user set bob"); code != 0 {
				return errors.New(stderr)
			}
			return nil
		})
	}
}

func TestSecuringAnOpenCluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, settings{"zookeeper.digest.username": "ringlog", "zookeeper.digest.password": "hunter2"})
	broker, stranger := c.brokers[0], c.znodes()
	c.operator(t).typing("secret").run("user set alice")
	c.stop(broker)
	check(t, broker.Configure(settings{"zookeeper.set.acl": "true"}))
	c.start(broker)
	wantText(t, broker.Output(), "ringlog zookeeper secure")

	wantText(t, run(t, ringlogCommand(t, "zookeeper", "secure", broker.ConfigPath)), "Secured")
	_, err := stranger.Get(znode.UserConfigs+"/alice", nil)
	_, errSecret := stranger.Get(znode.UserConfigs, nil)
	wantForbidden(t, err, errSecret, stranger.Multi(store.Create(znode.Topic("intruder"), nil)))
	c.createTopic("t", 1, 1, nil)

	run(t, ringlogCommand(t, "zookeeper", "secure", "--undo", broker.ConfigPath, "--override", "zookeeper.set.acl=false"))
	znodeAt(t, stranger, znode.UserConfigs+"/alice")
	check(t, stranger.Multi(store.Create("/guest", nil)))
}
