package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ringlog/daemon/auth/certs/certtest"
	"ringlog/daemon/config"
)

func TestSyncsAreJudgedByTheirMedian(t *testing.T) {
	const quick, slow = time.Millisecond, 30 * time.Millisecond
	for want, times := range map[Severity][]time.Duration{OK: {quick, slow, quick}, Warn: {slow, quick, slow}} {
		if f := judgeSyncs("/data", times); f.Severity != want {
			t.Errorf("%v: got %+v", times, f)
		}
	}
}

func TestAdvertisingLoopbackSuitsOnlyALoopbackListener(t *testing.T) {
	for want, meantForLoopback := range map[Severity]bool{OK: true, Warn: false} {
		if f := checkAdvertised(t.Context(), config.Listener{Name: "A", Host: "127.0.1.1", Port: 1}, meantForLoopback); f.Severity != want {
			t.Errorf("want %s, got %+v", want, f)
		}
	}
}

func TestAMachinesOwnNameIsNotMeantForLoopback(t *testing.T) {
	for host, want := range map[string]bool{"localhost": true, "ip6-localhost": true, "127.0.0.2": true, "::1": true, "node1": false, "": false} {
		if namesLoopback(host) != want {
			t.Errorf("%q: want %v", host, want)
		}
	}
}

func TestTheCertificateForZooKeeperIsCheckedIfThereIsOne(t *testing.T) {
	expired := certtest.NewAuthority().Issue("broker", certtest.Expired).Keystore(t.TempDir(), certtest.PEM)
	for keystore, want := range map[string]string{"": "[]", expired: "fail zookeeper.ssl: the certificate of CN=broker is valid only"} {
		cfg, err := config.New(map[string]string{
			"zookeeper.connect": "localhost:1", "zookeeper.ssl.client.enable": "true", "zookeeper.ssl.keystore.location": keystore,
		})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(checkCertificates(t.Context(), cfg)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
