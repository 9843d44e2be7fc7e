// Package auth turns one shared secret into mutual TLS.
//
// Two Ed25519 keys are derived from the secret. The member key proves that its holder has the
// secret. The reader key is handed out in a read-only credential, together with the public half
// of the member key. Peers are recognised by key alone, so names, addresses and clocks play no part.
package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
)

// Env is the environment variable that names the secret file when no flag does.
const Env = "WAYPOST_SECRET_FILE"

const (
	readOnlyFamily = "waypost-read-only-"
	readOnlyPrefix = readOnlyFamily + "1:"
	minSecretBytes = 16
	maxFileBytes   = 4096
)

// ErrNoSecret means that neither a path nor the environment names a secret file.
var ErrNoSecret = errors.New("no secret: pass --secret-file or set " + Env + " (`waypost secret new FILE` makes one)")

// Secret is a job's or a cluster's secret, or a read-only credential derived from one.
// Printing it reveals nothing.
type Secret struct {
	text           []byte // the file's content
	member, reader ed25519.PublicKey
	readerSeed     []byte
	cert           tls.Certificate
	readOnly       bool
}

// New returns a random secret.
func New() *Secret {
	return derive([]byte(rand.Text() + rand.Text()))
}

// Load reads the file at path or, if path is empty, the one that Env names.
func Load(path string) (*Secret, error) {
	if path == "" {
		path = os.Getenv(Env)
	}
	if path == "" {
		return nil, ErrNoSecret
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the secret: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the secret: %w", err)
	}
	secret, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("secret file %s: %w", path, err)
	}
	return secret, nil
}

// Parse reads a secret file's content. A byte order mark and surrounding space are ignored.
func Parse(text []byte) (*Secret, error) {
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it has over %d bytes, so it is probably another file", maxFileBytes)
	}
	text = bytes.Clone(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if encoded, ok := bytes.CutPrefix(text, []byte(readOnlyPrefix)); ok {
		keys, err := hex.DecodeString(string(encoded))
		if err != nil || len(keys) != ed25519.SeedSize+ed25519.PublicKeySize {
			return nil, errors.New("the read-only credential is damaged: make it again with `waypost secret read-only`")
		}
		return readOnly(keys[:ed25519.SeedSize], keys[ed25519.SeedSize:]), nil
	}
	if bytes.HasPrefix(text, []byte(readOnlyFamily)) {
		return nil, errors.New("the read-only credential is in a newer format: upgrade waypost")
	}
	if len(text) < minSecretBytes {
		return nil, fmt.Errorf("a secret needs at least %d bytes: make one with `waypost secret new FILE`", minSecretBytes)
	}
	return derive(text), nil
}

func derive(text []byte) *Secret {
	seed := func(role string) []byte {
		return must(hkdf.Key(sha256.New, text, nil, "waypost 1 "+role, ed25519.SeedSize))
	}
	key, readerSeed := ed25519.NewKeyFromSeed(seed("member")), seed("reader")
	return &Secret{
		text:       text,
		member:     public(key),
		reader:     public(ed25519.NewKeyFromSeed(readerSeed)),
		readerSeed: readerSeed,
		cert:       certificate(key),
	}
}

func readOnly(seed []byte, member ed25519.PublicKey) *Secret {
	key := ed25519.NewKeyFromSeed(seed)
	return &Secret{
		text:       fmt.Appendf(nil, "%s%x%x", readOnlyPrefix, seed, []byte(member)),
		member:     member,
		reader:     public(key),
		readerSeed: seed,
		cert:       certificate(key),
		readOnly:   true,
	}
}

// ReadOnly returns the credential that can look at jobs and checkpoints, and do nothing else.
func (s *Secret) ReadOnly() *Secret { return readOnly(s.readerSeed, s.member) }

// IsReadOnly reports whether s is a read-only credential.
func (s *Secret) IsReadOnly() bool { return s.readOnly }

// Bytes returns what Parse reads, for handing the secret to a child process over a pipe.
func (s *Secret) Bytes() []byte { return bytes.Clone(s.text) }

// Format keeps the secret out of logs and errors, whatever the verb.
func (Secret) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[secret]") }

// Write stores s with WritePrivate.
func (s *Secret) Write(path string) error { return WritePrivate(path, append(s.Bytes(), '\n')) }

// WritePrivate stores data durably in a new file that only its owner can read. It never replaces a file.
func WritePrivate(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%w: remove it, or choose another name", err)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// must unwraps calls that fail only on arguments this package never passes.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
