package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"time"
)

const serverName = "waypost"

// ErrOtherSecret means that the peer does not hold this secret.
var ErrOtherSecret = errors.New("the peer holds another secret: give every host the same secret file")

// Client returns a configuration for dialling a holder of the full secret.
func (s *Secret) Client() *tls.Config {
	config := s.config(s.member)
	config.InsecureSkipVerify = true // VerifyConnection pins the key in place of a chain and a name
	return config
}

// Server returns a configuration that admits only holders of the full secret.
func (s *Secret) Server() *tls.Config { return s.config(s.member) }

// ServerWithReaders also admits the read-only credential. Tell the two apart with IsMember.
func (s *Secret) ServerWithReaders() *tls.Config { return s.config(s.member, s.reader) }

// IsMember reports whether the peer of a finished handshake holds the full secret.
func (s *Secret) IsMember(state tls.ConnectionState) bool { return holds(state, s.member) }

func (s *Secret) config(admitted ...ed25519.PublicKey) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{s.cert},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, key := range admitted {
				if holds(state, key) {
					return nil
				}
			}
			return ErrOtherSecret
		},
	}
}

// holds relies on the handshake, which proves that the peer has its certificate's private key.
func holds(state tls.ConnectionState, key ed25519.PublicKey) bool {
	return len(state.PeerCertificates) > 0 && key.Equal(state.PeerCertificates[0].PublicKey)
}

// WritePEM stores the certificate and key, as Write does the secret, for other programs' gRPC clients.
// The full secret's certificate is also the one to trust, under the server name "waypost".
func (s *Secret) WritePEM(path string) error {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.cert.Certificate[0]})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(s.cert.PrivateKey))})
	return WritePrivate(path, append(text, key...))
}

func certificate(key ed25519.PrivateKey) tls.Certificate {
	// Only other programs' TLS stacks look at the name and dates. Ed25519 makes the result the same on every host.
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: serverName},
		DNSNames:     []string{serverName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}
