package e2e

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ringlog/daemon/cluster/znode"
	"ringlog/daemon/store"
	"ringlog/perf/rig"
)

func (w *wire) handshake(version int16, mechanism string, want error) []string {
	w.t.Helper()
	response := w.ask(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}).(*kmsg.SASLHandshakeResponse)
	w.wantCode(response.ErrorCode, want)
	return response.SupportedMechanisms
}

func (w *wire) token(token string, want error) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	response := w.ask(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(token)}).(*kmsg.SASLAuthenticateResponse)
	w.wantCode(response.ErrorCode, want)
	return response
}

// wantHangUp requires the broker to close the connection without another byte.
func (w *wire) wantHangUp() {
	w.t.Helper()
	if n, err := w.conn.Read(make([]byte, 1)); n > 0 || !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		w.t.Fatalf("read %d bytes, %v; want the end", n, err)
	}
}

func TestSASLOnTheWire(t *testing.T) {
	t.Parallel()
	const users, delay = plainModule + `user_alice="hunter2" user_bob="hunter2";`, 150 * time.Millisecond
	const alice, bob = "\x00alice\x00hunter2", "\x00bob\x00hunter2"
	c := newCluster(t, "")
	broker := c.add(rig.Options{Settings: settings{
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,FOREVER:SASL_PLAINTEXT,HOUR:SASL_PLAINTEXT,INSTANT:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256", "logging.level": "debug",
		"connections.max.login.ms": fmt.Sprint(patience.Milliseconds()), "connection.failed.authentication.delay.ms": fmt.Sprint(delay.Milliseconds()),
		"java.security.auth.login.config":              saveFile(t, t.TempDir(), "jaas.conf", "KafkaServer { "+users+" };"),
		"listener.name.hour.connections.max.reauth.ms": "3600000", "listener.name.instant.connections.max.reauth.ms": "1",
	}})
	addrs := addListeners(t, broker, "FOREVER", "HOUR", "INSTANT")
	addrs["PLAINTEXT"] = broker.Addr
	c.start(broker)
	metadata := &kmsg.MetadataRequest{Version: 4}
	loggedIn := func(w *wire, lifetime time.Duration) {
		w.t.Helper()
		w.handshake(1, "PLAIN", nil)
		if got := w.token(alice, nil).SessionLifetimeMillis; got != lifetime.Milliseconds() {
			w.t.Fatalf("a session of %d ms, want %v", got, lifetime)
		}
	}
	for name, story := range map[string]func(*wire){
		"PLAINTEXT takes no login": func(w *wire) {
			w.handshake(1, "PLAIN", kerr.IllegalSaslState)
			w.token(alice, kerr.IllegalSaslState)
		},
		"FOREVER names its mechanisms": func(w *wire) {
			if got := w.handshake(1, "SCRAM-SHA-512", kerr.UnsupportedSaslMechanism); fmt.Sprint(got) != "[PLAIN SCRAM-SHA-256]" {
				w.t.Errorf("it offers %v", got)
			}
		},
		"FOREVER wants a handshake first": func(w *wire) { w.token(alice, kerr.IllegalSaslState) },
		"FOREVER serves nobody half-way": func(w *wire) {
			w.handshake(1, "SCRAM-SHA-256", nil)
			w.token("n,,n=alice,r=abc", nil)
			w.send(metadata)
		},
		"FOREVER gives one try, slowly": func(w *wire) {
			w.handshake(1, "PLAIN", nil)
			began := time.Now()
			w.send(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(alice + "!")}, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(alice)})
			wrong, other := w.next().(*kmsg.SASLAuthenticateResponse), dialWire(w.t, addrs["FOREVER"])
			took := time.Since(began)
			w.wantCode(wrong.ErrorCode, kerr.SaslAuthenticationFailed)
			other.handshake(1, "PLAIN", nil)
			if unknown := other.token("\x00carol\x00hunter2", kerr.SaslAuthenticationFailed); *unknown.ErrorMessage != *wrong.ErrorMessage || took < delay {
				w.t.Errorf("it said %q after %v, and %q", *wrong.ErrorMessage, took, *unknown.ErrorMessage)
			}
		},
		"FOREVER takes a bare token, and one login": func(w *wire) {
			w.handshake(0, "PLAIN", nil)
			_, err := w.conn.Write(append([]byte{0, 0, 0, byte(len(alice))}, alice...))
			check(w.t, err)
			reply := []byte("full")
			if _, err := io.ReadFull(w.conn, reply); err != nil || string(reply) != "\x00\x00\x00\x00" {
				w.t.Fatalf("got %q, %v; want an empty frame", reply, err)
			}
			w.ask(metadata)
			w.handshake(1, "PLAIN", kerr.IllegalSaslState)
		},
		"FOREVER refuses a wrong bare token": func(w *wire) {
			w.handshake(0, "PLAIN", nil)
			_, err := w.conn.Write([]byte("\x00\x00\x00\x08\x00alice\x00x"))
			check(w.t, err)
		},
		"HOUR renews only the same user": func(w *wire) {
			loggedIn(w, time.Hour)
			loggedIn(w, time.Hour)
			w.ask(metadata)
			w.handshake(1, "PLAIN", nil)
			w.token(bob, kerr.SaslAuthenticationFailed)
		},
		"INSTANT expires": func(w *wire) {
			loggedIn(w, time.Millisecond)
			time.Sleep(10 * time.Millisecond)
			loggedIn(w, time.Millisecond) // an expired session can still be renewed
			time.Sleep(10 * time.Millisecond)
			w.send(metadata)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := dialWire(t, addrs[strings.Fields(name)[0]])
			story(w)
			w.wantHangUp()
		})
	}
	if strings.Contains(broker.Output(), "hunter2") {
		t.Error("a password is in the log")
	}
}

// A salt that changed, or that a stranger could work out, would show that its user does not exist.
func TestDecoySaltsAreStableAndSecret(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newChroot(t))
	addrs := map[*rig.Broker]string{}
	for range 2 {
		broker := c.add(rig.Options{Settings: settings{"sasl.enabled.mechanisms": "SCRAM-SHA-256"}})
		addrs[broker] = addListeners(t, broker, "SASL_PLAINTEXT")["SASL_PLAINTEXT"]
	}
	saltFrom := func(broker *rig.Broker) string {
		w := dialWire(t, addrs[broker])
		w.handshake(1, "SCRAM-SHA-256", nil)
		return strings.Split(string(w.token("n,,n=nobody,r=abc", nil).SASLAuthBytes), ",")[1]
	}
	c.start(c.brokers...)
	first, other := c.brokers[0], c.brokers[1]
	salt := saltFrom(first)
	c.stop(first)
	c.start(first)
	if restarted, elsewhere := saltFrom(first), saltFrom(other); restarted != salt || elsewhere != salt {
		t.Errorf("%s became %s after a restart, and is %s on another broker", salt, restarted, elsewhere)
	}

	// All that is public stays, as in a cluster that Kafka founded with the same id.
	c.stop(first)
	check(t, c.znodes().Multi(store.Set(znode.UserConfigs, nil, store.AnyVersion)))
	c.start(first)
	if saltFrom(first) == salt {
		t.Error("the salt does not depend on the secret")
	}
}

func TestUserCommands(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	broker := c.add(rig.Options{Settings: merged(patientWithLogins, settings{"sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512"})})
	secured := addListeners(t, broker, "SASL_PLAINTEXT")["SASL_PLAINTEXT"]
	check(t, broker.Configure(settings{"inter.broker.listener.name": "SASL_PLAINTEXT"}))
	first := ringlogCommand(t, "user", "set", "admin", "--server-config", broker.ConfigPath)
	first.Stdin = "\ufeffone\r\n"
	wantText(t, run(t, first), `Created user "admin"`)
	c.start(broker)
	if _, stderr, err := first.Run(patiently(t)); err == nil || !strings.Contains(stderr, "--server-config") {
		t.Errorf("beside a running broker: %v, %s", err, stderr)
	}

	dir, o := t.TempDir(), operator{t: t, brokers: secured}
	as := func(user, password string) string {
		return fmt.Sprintf(" --sasl-user %s --sasl-password-file %s", user, saveFile(t, dir, password, password+"\n"))
	}
	admin := as("admin", "one")
	o.fails("user list"+as("admin", "two"), "wrong user or password")
	o.fails("user list --sasl-mechanism plain"+admin, "does not offer PLAIN")
	o.fails("user list", "PLAINTEXT listener?")
	c.operator(t).fails("user list"+admin, "takes no login")
	o.typing("a\nb\n").fails("user set ../b/c"+admin, "on one line")
	o.typing("two").fails("user set .."+admin, "name")
	o.typing("two").prints("user set ../b/c --iterations 8192"+admin, `Created user "../b/c".`)
	o.prints("user list"+as("../b/c", "two"), "USER MECHANISM ITERATIONS",
		"../b/c SCRAM-SHA-256 8192", "../b/c SCRAM-SHA-512 8192", "admin SCRAM-SHA-256 4096", "admin SCRAM-SHA-512 4096")

	if stderr, code := o.answering("three\nthere", "user set ../b/c"+admin); code != 1 || !strings.Contains(stderr, "differ") {
		t.Errorf("a mistyped password: exit %d, %s", code, stderr)
	}
	if stderr, code := o.answering("one\nthree\nthree", "user set ../b/c --mechanism scram-sha-512 --sasl-user admin"); code != 0 || !strings.Contains(stderr, "keeps the old password") {
		t.Fatalf("at a terminal: exit %d, %s", code, stderr)
	}
	o.fails("topic list"+as("../b/c", "two"), "wrong user or password")
	o.run("topic list" + as("../b/c", "three"))
	o.fails("user delete ../b/c"+admin, "--yes")
	o.prints("user delete ../b/c --yes"+admin, `Deleted 2 credentials of user "../b/c".`)
	o.fails("user delete ../b/c --yes"+admin, "no such credential")
	o.fails("topic list"+as("../b/c", "three"), "wrong user or password")

	// A lone broker has no login of its own, and must not need one to end a transaction.
	c.createTopic("t", 1, 1, nil)
	producer := c.client(kgo.TransactionalID("t"))
	check(t, producer.BeginTransaction())
	check(t, producer.ProduceSync(patiently(t), numbered("t", 0, 1)...).FirstErr())
	check(t, producer.EndTransaction(patiently(t), kgo.TryCommit))
	committed := c.client(kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	check(t, committed.PollFetches(patiently(t)).Err())
}

func TestCommandsPassSecuredListeners(t *testing.T) {
	t.Parallel()
	c, ways := startSecured(t)
	c.createTopic("t", 1, 1, nil)
	for n, way := range ways {
		o, s := operator{t: t, brokers: way.Bootstrap}, way.Security
		o.typing(fmt.Sprint(n)).run("produce t --command-config " + s.librdkafkaFile(t))
		var flags string
		if s.Protocol.TLS() {
			flags += " --tls-ca " + s.Authority
		}
		if s.Protocol.SASL() {
			flags += fmt.Sprint(" --sasl-user ", s.User, " --sasl-mechanism ", s.Mechanism, " --sasl-password-file ", saveFile(t, t.TempDir(), "password", s.Password))
		} else {
			o.fails("topic list --tls", "--tls-ca")
			o.fails("topic list"+flags, "--tls")
			flags += " --tls-cert " + s.Keystore
		}
		o.prints(fmt.Sprint("consume t --count 1 --from ", n, flags), fmt.Sprint(n))
	}
	described := c.operator(t).run("config get broker 0 listener.name.sasl_ssl.plain.sasl.jaas.config")
	if wantText(t, described, "plain.sasl.jaas.config"); strings.Contains(described, matrixPassword) {
		t.Error("a password is among the settings")
	}
}

// Sessions between brokers end many times while records are copied.
func TestBrokersLogInAgain(t *testing.T) {
	t.Parallel()
	const lifetime = 500 * time.Millisecond
	c := newCluster(t, newChroot(t))
	for range 2 {
		addListeners(t, c.add(rig.Options{Settings: settings{
			"security.inter.broker.protocol": "SASL_PLAINTEXT", "sasl.enabled.mechanisms": "PLAIN", "connections.max.reauth.ms": fmt.Sprint(lifetime.Milliseconds()),
			"listener.name.sasl_plaintext.plain.sasl.jaas.config": plainModule + `username="broker" password="hunter2" user_broker="hunter2";`,
		}}), "SASL_PLAINTEXT")
	}
	c.start(c.brokers...)
	c.createTopic("before", 2, 2, settings{"min.insync.replicas": "2"})
	l := c.startLoad("before")
	for began := time.Now(); time.Since(began) < 3*lifetime; time.Sleep(lifetime / 10) {
		l.awaitProgress(10)
	}
	c.createTopic("after", 2, 2, nil)
	l.verify()
}
