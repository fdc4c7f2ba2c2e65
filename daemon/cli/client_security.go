package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"ringlog/daemon/auth/certs"
	"ringlog/daemon/auth/sasl"
	"ringlog/daemon/config"
)

// withSecurity gives cmd the flags that clientRoute reads. None takes a password,
// which every user of the machine could read.
func withSecurity(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.String("command-config", os.Getenv("RINGLOG_CLIENT_CONFIG"), "a Kafka client's properties `FILE`, for TLS and SASL (or set RINGLOG_CLIENT_CONFIG)")
	flags.Bool("tls", false, "connect over TLS")
	flags.String("tls-ca", "", "connect over TLS, trusting the authorities in this `FILE`")
	flags.String("tls-cert", "", "connect over TLS with the certificate in this PEM `FILE`")
	flags.String("tls-key", "", "the certificate's key, if it has its own PEM `FILE`")
	flags.String("sasl-user", "", "log in as `NAME`, with the password from RINGLOG_PASSWORD or the terminal")
	flags.String("sasl-password-file", "", "read that password from `FILE`")
	flags.String("sasl-mechanism", "", "`NAME`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 (default SCRAM-SHA-512)")
}

// A route is where a cluster is, and how to be let in.
type route struct {
	Brokers string
	Seeds   []string
	TLS     *tls.Config  // nil for plain text
	SASL    *sasl.Client // nil for no login
}

func flagText(cmd *cobra.Command, name string) string {
	text, _ := cmd.Flags().GetString(name) // empty for a command without the flag
	return text
}

// clientRoute puts the flags over the properties file.
func clientRoute(cmd *cobra.Command) (r route, err error) {
	c := &config.Client{Protocol: config.Plaintext}
	if path := flagText(cmd, "command-config"); path != "" {
		if c, err = config.LoadClient(path); err != nil {
			return r, err
		}
	}
	if r.Brokers = flagText(cmd, "brokers"); !cmd.Flags().Changed("brokers") && os.Getenv("RINGLOG_BROKERS") == "" {
		r.Brokers = cmp.Or(c.Brokers, r.Brokers)
	}
	if r.TLS, err = clientTLS(cmd, c); err != nil {
		return r, err
	}
	if r.SASL, err = clientLogin(cmd, c); err != nil {
		return r, err
	}
	for _, seed := range strings.FieldsFunc(r.Brokers, func(r rune) bool { return r == ',' || r == ' ' }) {
		if scheme, address, found := strings.Cut(seed, "://"); found {
			if seed = address; config.Protocol(strings.ToUpper(scheme)) != r.protocol() {
				return r, usagef("--brokers takes HOST:PORT, not %q; --tls and --sasl-user choose the protocol, which is now %s", r.Brokers, r.protocol())
			}
		}
		r.Seeds = append(r.Seeds, seed)
	}
	return r, nil
}

func clientTLS(cmd *cobra.Command, c *config.Client) (_ *tls.Config, err error) {
	on, _ := cmd.Flags().GetBool("tls") // withSecurity defines it
	ca, certificate, key := flagText(cmd, "tls-ca"), flagText(cmd, "tls-cert"), flagText(cmd, "tls-key")
	if !on && !c.Protocol.TLS() && ca+certificate+key == "" {
		return nil, nil
	}
	if ca != "" {
		c.TLS.Truststore, c.TLS.Trusted = config.KeyStore{Location: ca}, ""
	}
	switch {
	case certificate == "" && key != "":
		return nil, usagef("--tls-key needs --tls-cert")
	case key != "":
		var errChain, errKey error
		c.TLS.Keystore = config.KeyStore{}
		c.TLS.Chain, errChain = config.ReadSecret(certificate)
		c.TLS.Key, errKey = config.ReadSecret(key)
		if err := errors.Join(errChain, errKey); err != nil {
			return nil, err
		}
	case certificate != "":
		c.TLS.Keystore, c.TLS.Chain, c.TLS.Key = config.KeyStore{Location: certificate}, "", ""
	}
	return certs.ClientConfig(c.TLS)
}

func clientLogin(cmd *cobra.Command, c *config.Client) (_ *sasl.Client, err error) {
	user, mechanism, file := flagText(cmd, "sasl-user"), flagText(cmd, "sasl-mechanism"), flagText(cmd, "sasl-password-file")
	if !c.Protocol.SASL() && user+mechanism+file == "" {
		return nil, nil
	}
	login := c.Login
	if user != "" && user != login.User {
		login.User, login.Password = user, ""
	}
	if login.User == "" {
		return nil, usagef("SASL needs a user; give --sasl-user, or sasl.jaas.config in --command-config")
	}
	if login.Mechanism, err = config.ParseMechanism(cmp.Or(mechanism, string(login.Mechanism), string(config.SCRAM512))); err != nil {
		return nil, usageError{err}
	}
	if login.Password = cmp.Or(login.Password, config.Secret(os.Getenv("RINGLOG_PASSWORD"))); file != "" {
		login.Password, err = passwordFromFile(file)
	} else if login.Password == "" {
		if login.Password, err = askPassword(cmd, "Password of "+login.User); errors.Is(err, errNoTerminal) {
			err = usagef("there is no password for %q; set RINGLOG_PASSWORD, or give --sasl-password-file", login.User)
		}
	}
	return sasl.NewClient(login), err
}

func (r route) protocol() config.Protocol {
	switch {
	case r.TLS != nil && r.SASL != nil:
		return config.SASLSSL
	case r.TLS != nil:
		return config.SSL
	case r.SASL != nil:
		return config.SASLPlaintext
	}
	return config.Plaintext
}

func (r route) options() []kgo.Opt {
	options := []kgo.Opt{kgo.SeedBrokers(r.Seeds...)}
	if r.TLS != nil {
		options = append(options, kgo.DialTLSConfig(r.TLS))
	}
	if r.SASL != nil {
		options = append(options, kgo.SASL(r.SASL.Mechanism()))
	}
	return options
}

// advise restates a failed first contact, with the flag that would most likely mend it.
func (r route) advise(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("wrong user or password, or the user has no %s credential", r.SASL.Mechanism().Name())
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return fmt.Errorf("the listener does not offer %s; choose another with --sasl-mechanism", r.SASL.Mechanism().Name())
	case errors.Is(err, kerr.IllegalSaslState):
		return errors.New("the listener takes no login; leave out --sasl-user")
	case untrusted:
		return fmt.Errorf("%w; check --tls-ca and the broker's name", err)
	case strings.Contains(err.Error(), "remote error: tls:"):
		return fmt.Errorf("%w; the listener may need a certificate that it trusts (--tls-cert)", err)
	case hungUp:
		err = io.EOF // without the library's own guess
		fallthrough
	case notTLS, errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE), errors.Is(err, errNoAnswer):
		advice := "--tls and --sasl-user choose the protocol"
		if r.TLS != nil && !notTLS { // a reset can overtake the alert that refuses a certificate
			advice += ", and it may need a certificate that it trusts (--tls-cert)"
		}
		return fmt.Errorf("%w; is it a Kafka broker's %s listener? %s", err, r.protocol(), advice)
	}
	return err
}
