package certs

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/sha1"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"ringlog/daemon/config"
)

// maxStoreBytes stops a wrong path from being read whole.
const maxStoreBytes = 4 << 20

// contents is what a store of any format holds.
type contents struct {
	keys         []any
	certificates []*x509.Certificate
}

// reading says how to open a store.
type reading struct {
	password, keyPassword string
	forTrust              bool // keys are not wanted
}

// loadKey returns no key if the settings name none.
func loadKey(s config.TLS) (key crypto.Signer, chain []*x509.Certificate, err error) {
	r := reading{password: string(s.Keystore.Password), keyPassword: string(cmp.Or(s.KeyPassword, s.Keystore.Password))}
	var found contents
	source := "ssl.keystore.key"
	if s.Chain == s.Key { // a client has named one file for both
		s.Chain = ""
	}
	switch inline := s.Key + s.Chain; {
	case inline == "" && s.Keystore.Location == "":
		return nil, nil, nil
	case inline == "":
		source = "key store " + s.Keystore.Location
		found, err = r.file(s.Keystore.Location)
	case s.Keystore.Location != "":
		return nil, nil, errors.New("set either ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	default:
		found, err = r.pem([]byte(inline))
	}
	if err == nil {
		key, chain, err = found.identity()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", source, err)
	}
	return key, chain, nil
}

// loadAuthorities returns nil, which stands for the system's, if the settings name none.
func loadAuthorities(s config.TLS) (*x509.CertPool, error) {
	r := reading{password: string(s.Truststore.Password), forTrust: true}
	var found contents
	var err error
	source := "ssl.truststore.certificates"
	switch {
	case s.Trusted == "" && s.Truststore.Location == "":
		return nil, nil //nolint:nilnil // crypto/tls gives a nil pool its meaning
	case s.Trusted == "":
		source = "trust store " + s.Truststore.Location
		found, err = r.file(s.Truststore.Location)
	case s.Truststore.Location != "":
		return nil, errors.New("set either ssl.truststore.location or ssl.truststore.certificates")
	default:
		found, err = r.pem([]byte(s.Trusted))
	}
	if err == nil && len(found.certificates) == 0 {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return poolOf(found.certificates), nil
}

// identity finds the key's certificate and those of its issuers, in any order.
func (c contents) identity() (crypto.Signer, []*x509.Certificate, error) {
	if len(c.keys) != 1 {
		return nil, nil, fmt.Errorf("it holds %d private keys; it needs one, and that key's certificate", len(c.keys))
	}
	key, signs := c.keys[0].(crypto.Signer)
	if !signs {
		return nil, nil, errors.New("its key is not an RSA, ECDSA or Ed25519 key")
	}
	next := slices.IndexFunc(c.certificates, func(own *x509.Certificate) bool {
		public, known := own.PublicKey.(interface {
			Equal(other crypto.PublicKey) bool
		})
		return known && public.Equal(key.Public())
	})
	if next < 0 {
		return nil, nil, errors.New("it holds no certificate for its private key")
	}
	var chain []*x509.Certificate
	for next >= 0 {
		last := c.certificates[next]
		chain = append(chain, last)
		next = slices.IndexFunc(c.certificates, func(issuer *x509.Certificate) bool {
			return bytes.Equal(issuer.RawSubject, last.RawIssuer) && !slices.ContainsFunc(chain, issuer.Equal)
		})
	}
	return key, chain, nil
}

// file goes by a store's first bytes. Java also reads PKCS#12 when told JKS, so
// ssl.keystore.type is often wrong.
func (r reading) file(path string) (contents, error) {
	f, err := os.Open(path)
	if err != nil {
		return contents{}, errors.Unwrap(err) // the caller names the file
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxStoreBytes+1))
	const asn1Sequence, longLength = 0x30, 0x80
	switch {
	case err != nil:
		return contents{}, err
	case len(data) > maxStoreBytes:
		return contents{}, fmt.Errorf("it is over %d bytes", maxStoreBytes)
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")):
		return r.jks(data)
	case len(data) > 1 && data[0] == asn1Sequence && data[1]&longLength != 0:
		return r.pkcs12(data)
	}
	return r.pem(data)
}

var (
	errStorePassword = errors.New("its password is wrong or missing, or the file is damaged")
	errKeyPassword   = errors.New("its key is encrypted, and ssl.key.password is wrong or missing")
)

func (r reading) pkcs12(data []byte) (contents, error) {
	if lone, err := x509.ParseCertificate(data); err == nil {
		return contents{certificates: []*x509.Certificate{lone}}, nil
	}
	trusted, errTrusted := pkcs12.DecodeTrustStore(data, r.password)
	if errTrusted == nil {
		return contents{certificates: trusted}, nil
	}
	key, own, others, err := pkcs12.DecodeChain(data, r.password)
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return contents{}, errStorePassword
	case err != nil && r.forTrust:
		return contents{}, fmt.Errorf("%w; make it with keytool, or use PEM", errTrusted)
	case err != nil:
		return contents{}, err
	}
	return contents{[]any{key}, append([]*x509.Certificate{own}, others...)}, nil
}

func (r reading) jks(data []byte) (found contents, err error) {
	store := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	if r.forTrust && r.password == "" { // Java reads a trust store without its password
		data = resealed(data)
	}
	switch err := store.Load(bytes.NewReader(data), []byte(r.password)); {
	case err == nil:
	case err.Error() == "got invalid digest":
		return found, errStorePassword
	default:
		return found, fmt.Errorf("damaged JKS file: %w", err)
	}
	var own, trusted [][]byte
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			trusted = append(trusted, entry.Certificate.Content)
			continue
		}
		chain, err := store.GetPrivateKeyEntryCertificateChain(alias)
		if err != nil {
			return found, err
		}
		for _, c := range chain {
			own = append(own, c.Content)
			if r.forTrust {
				break // as in Java, a key's issuers are not trusted for being there
			}
		}
		if r.forTrust {
			continue
		}
		entry, err := store.GetPrivateKeyEntry(alias, []byte(r.keyPassword))
		if err != nil {
			return found, errKeyPassword
		}
		key, err := x509.ParsePKCS8PrivateKey(entry.PrivateKey)
		if err != nil {
			return found, err
		}
		found.keys = append(found.keys, key)
	}
	found.certificates, err = parseCertificates(slices.Concat(own, trusted))
	return found, err
}

// resealed gives a JKS file the closing digest of an empty password, since the
// library yields nothing unless that matches. The phrase is part of the format.
func resealed(jks []byte) []byte {
	body := jks[:max(0, len(jks)-sha1.Size)]
	digest := sha1.Sum(append([]byte("Mighty Aphrodite"), body...))
	return slices.Concat(body, digest[:])
}

func parseCertificates(encoded [][]byte) ([]*x509.Certificate, error) {
	var parsed []*x509.Certificate
	for _, der := range encoded {
		c, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, c)
	}
	return parsed, nil
}
