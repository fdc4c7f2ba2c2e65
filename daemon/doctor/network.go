package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ringlog/daemon/auth/certs"
	"ringlog/daemon/config"
	"ringlog/daemon/server"
)

const (
	// lookupTimeout bounds each wait for a name server.
	lookupTimeout = 5 * time.Second
	// renewalNotice is how long before a certificate expires that is worth a warning.
	renewalNotice = 30 * 24 * time.Hour
)

var exposures = map[config.Protocol]string{
	config.Plaintext:     "lets in whoever can reach it, unencrypted",
	config.SASLPlaintext: "carries logins and records unencrypted",
}

func checkListeners(ctx context.Context, cfg *config.Broker) (findings []Finding) {
	running := slices.ContainsFunc(cfg.Storage.Dirs, inUse)
	for i, l := range cfg.Network.Listeners {
		addresses, _ := resolve(ctx, l.Host) // checkPort says so if it does not
		local := onlyLoopback(addresses)
		findings = append(findings, checkPort(l.String(), l.Address(), "listeners", running),
			checkAdvertised(ctx, cfg.Network.Advertised[i], local && namesLoopback(l.Host)))
		if exposure := exposures[cfg.Network.Security[l.Name].Protocol]; !local && exposure != "" {
			findings = append(findings, warnf("Keep it on a trusted network, or require TLS and SASL as security.md describes.", "%s %s", l, exposure))
		}
	}
	if address := cfg.HTTP.Listener; address != "" {
		findings = append(findings, checkPort("http://"+address, address, "http.listener", running))
	}
	return findings
}

// inUse asks after a broker's lock without taking it.
func inUse(dir string) bool {
	f, err := os.Open(filepath.Join(dir, ".lock"))
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func checkPort(name, address, setting string, running bool) Finding {
	bound, err := server.Listen(name, address)
	switch {
	case err == nil:
		bound.Close()
		return okf("%s is free to listen on", name)
	case errors.Is(err, unix.EADDRINUSE) && running:
		return okf("%s is in use, and a broker is running on these log directories", name)
	case errors.Is(err, unix.EADDRINUSE):
		return failf("Find the program with ss -ltnp and stop it, or set "+setting+" to another port.", "%s is in use", name)
	}
	return failf("Set "+setting+" to an address of this machine, and a port above 1023.", "%v", err)
}

// namesLoopback tells a host that is meant to be local from the machine's own name,
// which /etc/hosts may map to 127.0.1.1.
func namesLoopback(host string) bool {
	return net.ParseIP(host).IsLoopback() || strings.Contains(strings.ToLower(host), "localhost")
}

func checkAdvertised(ctx context.Context, l config.Listener, meantForLoopback bool) Finding {
	const remedy = "Set advertised.listeners to a name or address at which clients and other brokers reach this one, or correct DNS or /etc/hosts."
	addresses, err := resolve(ctx, l.Host)
	switch {
	case err != nil:
		return failf(remedy, "%s is advertised, and does not resolve: %v", l, err)
	case onlyLoopback(addresses) && !meantForLoopback:
		return warnf(remedy, "%s is advertised, and here means %v, which no other machine can reach", l, addresses)
	}
	return okf("%s is advertised, and resolves to %v", l, addresses)
}

func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses, err
}

func onlyLoopback(addresses []netip.Addr) bool {
	return len(addresses) > 0 && !slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !a.IsLoopback() })
}

func checkCertificates(_ context.Context, cfg *config.Broker) (findings []Finding) {
	for _, l := range cfg.Network.Advertised {
		if security := cfg.Network.Security[l.Name]; security.Protocol.TLS() {
			credentials, err := certs.LoadListener(cfg, l, security.TLS)
			if err != nil {
				findings = append(findings, failf("Correct the ssl settings, and let the broker's user read the files.", "%v", err))
			} else {
				findings = append(findings, checkDates(l.Name, credentials))
			}
		}
	}
	if security := cfg.ZooKeeper.Security; security.UseTLS {
		// checkZooKeeper says so if they do not load.
		if credentials, err := certs.Load(security.TLS); err == nil && len(credentials.Client.Certificates) > 0 {
			findings = append(findings, checkDates("zookeeper.ssl", credentials))
		}
	}
	return findings
}

func checkDates(use string, credentials *certs.Credentials) Finding {
	const renew = "Renew it, and run systemctl reload ringlog."
	if err := credentials.CheckDates(time.Now()); err != nil {
		return failf("Check the clock. "+renew, "%s: %v", use, err)
	}
	expires := credentials.Expires()
	if time.Until(expires) < renewalNotice {
		return warnf(renew, "%s: the certificate expires on %s", use, expires.Format(time.DateOnly))
	}
	return okf("%s: the certificate is valid until %s", use, expires.Format(time.DateOnly))
}
