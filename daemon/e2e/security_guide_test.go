package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/magiconair/properties"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/config"
	"ringlog/daemon/store"
	"ringlog/perf/rig"
)

// guide is docs/security.md, with its directories moved to dir and its hosts to loopback.
type guide struct {
	t         *testing.T
	dir, text string
}

func openGuide(t *testing.T) guide {
	page, err := os.ReadFile("../../docs/security.md")
	check(t, err)
	dir := t.TempDir()
	text := strings.NewReplacer("/etc/ringlog/", dir+"/", "/etc/zookeeper/conf/", dir+"/", "runuser -u ringlog -- ", "").Replace(string(page))
	return guide{t, dir, regexp.MustCompile(`node\d\.example\.com`).ReplaceAllString(text, "localhost")}
}

// block returns the code whose opening comment ends with title.
func (g guide) block(title string) string {
	g.t.Helper()
	m := regexp.MustCompile("(?s)```\\w+\n# [^\n]*" + regexp.QuoteMeta(title) + "\n(.*?)```").FindStringSubmatch(g.text)
	if m == nil {
		g.t.Fatalf("the guide has no block %q", title)
	}
	return m[1]
}

func (g guide) settings(title string) settings {
	g.t.Helper()
	p, err := properties.LoadString(g.block(title))
	check(g.t, err)
	return p.Map()
}

func (g guide) shell(script, stdin string, env ...string) error {
	binary := ringlogCommand(g.t)
	env = append(env, append(binary.Env, "PATH="+filepath.Dir(binary.Argv[0])+":"+os.Getenv("PATH"))...)
	// The commands' own patience is short for a loaded machine.
	script = fmt.Sprintf("ringlog() { command ringlog \"$@\" --timeout %v; }\n", patience) + script
	_, _, err := rig.Command{Argv: []string{"bash", "-euc", script}, Dir: g.dir, Stdin: stdin, Env: env}.Run(patiently(g.t))
	return err
}

func reservePort(t testing.TB) int {
	t.Helper()
	port, err := rig.ReservePort()
	check(t, err)
	return port
}

// startZooKeepers returns the secure addresses, and the rig's plain one of a server.
func (g guide) startZooKeepers(count int) (secure []string, plain string) {
	shared := g.settings("zoo.cfg")
	for _, name := range []string{"dataDir", "server.1", "server.2", "server.3"} {
		delete(shared, name)
	}
	for id := 1; id <= count && count > 1; id++ {
		shared[fmt.Sprint("server.", id)] = fmt.Sprintf("localhost:%d:%d", reservePort(g.t), reservePort(g.t))
	}
	var servers []*rig.ZooKeeper
	for id := 1; id <= count; id++ {
		shared["secureClientPortAddress"], shared["secureClientPort"] = "127.0.0.1", fmt.Sprint(reservePort(g.t))
		options := rig.Options{Dir: g.t.TempDir(), Settings: shared}
		if count > 1 {
			options.ID = int32(id)
		}
		zk, err := rig.NewZooKeeper(options)
		check(g.t, err)
		supervise(g.t, zk.Process)
		check(g.t, zk.Launch())
		servers, secure = append(servers, zk), append(secure, "localhost:"+shared["secureClientPort"])
	}
	for _, zk := range servers {
		check(g.t, zk.AwaitReady())
	}
	return secure, servers[0].Addr
}

func TestSecurityGuide(t *testing.T) {
	t.Parallel()
	followSecurityGuide(t, 1)
}

func followSecurityGuide(t *testing.T, zooKeepers int) (*cluster, guide) {
	g := openGuide(t)
	check(t, g.shell(g.block("certificates")+"cp localhost.pem node.pem", ""))
	secure, plain := g.startZooKeepers(zooKeepers)

	c := newCluster(t, strings.Join(secure, ",")+"/ringlog")
	admin := security{Protocol: config.SASLSSL, Authority: filepath.Join(g.dir, "ca.pem"), Mechanism: config.SCRAM512, User: "admin", Password: "ADMIN-PASSWORD"}
	c.login = admin.franz(t)
	for range 3 {
		own := g.settings("server.properties")
		for _, name := range []string{"broker.id", "log.dirs", "zookeeper.connect"} {
			delete(own, name)
		}
		b := c.add(rig.Options{Settings: merged(own, patientWithZooKeeper, patientWithLogins)})
		b.Addr = strings.Replace(b.Addr, "127.0.0.1", "localhost", 1) // the name in its certificate
		ports := strings.NewReplacer(":9093", strings.TrimPrefix(b.Addr, "localhost"), ":9094", fmt.Sprint(":", reservePort(t)))
		check(t, b.Configure(settings{
			"listeners": strings.ReplaceAll(ports.Replace(own["listeners"]), "//", "//127.0.0.1"), "advertised.listeners": ports.Replace(own["advertised.listeners"]),
		}))
	}
	check(t, os.Symlink(c.brokers[0].ConfigPath, filepath.Join(g.dir, "server.properties")))
	for i, line := range strings.Split(strings.TrimSpace(g.block("first users")), "\n") {
		check(t, g.shell(line, []string{"BROKER-PASSWORD", admin.Password}[i]))
	}
	c.start(c.brokers...)

	saveFile(t, g.dir, "admin.properties", g.block("admin.properties")+"bootstrap.servers="+c.bootstrap())
	check(t, g.shell(g.block("an application"), ""))
	c.awaitInSync("orders")
	password, err := os.ReadFile(filepath.Join(g.dir, "shop.password"))
	check(t, err)
	shop := " --command-config " + security{
		Protocol: admin.Protocol, Authority: admin.Authority, User: "shop", Password: strings.TrimSpace(string(password)),
	}.librdkafkaFile(t)
	eventually(t, "the ACL to reach the leader", func() error {
		return g.shell(g.block("its first record"), "", "RINGLOG_CLIENT_CONFIG=admin.properties")
	})
	if records := c.consume("orders"); len(records) != 1 || string(records[0].Value) != "hello" {
		t.Fatalf("the topic holds %v", records)
	}
	c.operator(t).typing("mine").fails("user set admin"+shop, "listing users")

	c.createTopic("load", 3, 3, nil)
	l := c.startLoad("load")
	l.awaitProgress(500)
	victim := c.controller()
	victim.Kill()
	l.awaitProgress(500)
	c.start(victim)
	c.awaitInSync("load")
	l.verify()

	stranger := newCluster(t, plain+"/ringlog").znodes()
	znodeAt(t, stranger, znode.Topic("orders"))
	_, errRead := stranger.Get(znode.UserConfigs+"/admin", nil)
	wantForbidden(t, errRead, stranger.Multi(store.Create(znode.UserConfigs+"/mallory", nil)), stranger.Multi(store.Delete(znode.Controller, store.AnyVersion)))
	for _, b := range c.brokers {
		if output := b.Output(); strings.Contains(output, "-PASSWORD") || strings.Contains(output, strings.TrimSpace(string(password))) {
			t.Errorf("%s logged a password", b.Name)
		}
	}
	return c, g
}
