package usersock

import (
	"crypto/rand"
	"net"
	"os"
	"strings"
	"testing"
)

func TestOnlyTheOwnerPasses(t *testing.T) {
	address := &net.UnixAddr{Net: "unix", Name: Dir() + rand.Text()[:10]}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := SameUser(conn); err != nil {
		t.Error(err)
	}
	if err := peerIs(conn, os.Geteuid()+1); err == nil || !strings.Contains(err.Error(), "peer is user") {
		t.Errorf("to another user the peer gives %v", err)
	}
}
