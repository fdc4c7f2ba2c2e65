package cli

import (
	"crypto/tls"
	"strings"
	"syscall"
	"testing"
)

func TestAResetSuggestsACertificateOnlyUnderTLS(t *testing.T) {
	var plain, secured route
	secured.TLS = new(tls.Config)
	for want, r := range map[bool]route{false: plain, true: secured} {
		if advice := r.advise(syscall.ECONNRESET).Error(); strings.Contains(advice, "--tls-cert") != want {
			t.Error(advice)
		}
	}
}
