package auth

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// connect shakes hands over loopback and returns the server's view.
func connect(t *testing.T, client, server *tls.Config) (tls.ConnectionState, error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	dialled := make(chan error, 1)
	go func() {
		conn, err := tls.Dial("tcp", listener.Addr().String(), client)
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
			conn.Close()
		}
		dialled <- err
	}()
	raw, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	conn := tls.Server(raw, server)
	_, err = conn.Write([]byte{1})
	conn.Close()
	return conn.ConnectionState(), errors.Join(err, <-dialled)
}

func TestWhoGetsIn(t *testing.T) {
	secret, other := New(), New()
	reader := must(Parse(secret.ReadOnly().Bytes()))
	for _, c := range []struct {
		name           string
		client, server *tls.Config
		in, member     bool
	}{
		{"member", secret.Client(), secret.Server(), true, true},
		{"member among readers", secret.Client(), secret.ServerWithReaders(), true, true},
		{"reader among readers", reader.Client(), secret.ServerWithReaders(), true, false},
		{"reader among members", reader.Client(), secret.Server(), false, false},
		{"reader as a server", secret.Client(), reader.Server(), false, false},
		{"another secret", other.Client(), secret.ServerWithReaders(), false, false},
		{"no certificate", &tls.Config{InsecureSkipVerify: true}, secret.ServerWithReaders(), false, false},
	} {
		state, err := connect(t, c.client, c.server)
		if (err == nil) != c.in || c.in && secret.IsMember(state) != c.member {
			t.Errorf("%s: error %v, member %v", c.name, err, secret.IsMember(state))
		}
	}
}

func TestFile(t *testing.T) {
	path, secret := filepath.Join(t.TempDir(), "secret"), New()
	if err := secret.Write(path); err != nil {
		t.Fatal(err)
	}
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("mode %v", mode)
	}
	if err := New().Write(path); !errors.Is(err, os.ErrExist) {
		t.Errorf("second write: %v", err)
	}
	t.Setenv(Env, path)
	edited := must(Parse(fmt.Appendf(nil, "\ufeff  %s \r\n", secret.Bytes())))
	if !secret.member.Equal(must(Load("")).member) || !secret.member.Equal(edited.member) {
		t.Error("the file gives other keys")
	}
	t.Setenv(Env, "")
	if _, err := Load(""); !errors.Is(err, ErrNoSecret) {
		t.Errorf("no file: %v", err)
	}
	for _, bad := range []string{"", "short", readOnlyPrefix + "00", readOnlyFamily + "2:00", strings.Repeat("x", 5000)} {
		if _, err := Parse([]byte(bad)); err == nil {
			t.Errorf("%.30q was accepted", bad)
		}
	}
}

func TestPEMServesAStockClient(t *testing.T) {
	path, secret := filepath.Join(t.TempDir(), "pem"), New()
	if err := secret.WritePEM(path); err != nil {
		t.Fatal(err)
	}
	stock := &tls.Config{ServerName: "waypost", RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(path, path))}}
	stock.RootCAs.AppendCertsFromPEM(must(os.ReadFile(path)))
	if _, err := connect(t, stock, must(Parse(secret.Bytes())).Server()); err != nil {
		t.Error(err)
	}
}

func TestNeverPrinted(t *testing.T) {
	secret := New()
	if got := fmt.Sprintf("%v %+v %#v %s", secret, *secret, secret, secret); got != "[secret] [secret] [secret] [secret]" {
		t.Error(got)
	}
	if bytes.Contains(secret.ReadOnly().Bytes(), secret.Bytes()) {
		t.Error("the read-only credential holds the secret")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(New().Bytes())
	f.Add(New().ReadOnly().Bytes())
	f.Fuzz(func(t *testing.T, text []byte) {
		if secret, err := Parse(text); err == nil && !must(Parse(secret.ReadOnly().Bytes())).member.Equal(secret.member) {
			t.Error("the read-only credential trusts another key")
		}
	})
}
