package wire

import (
	"net"
	"os"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOnlyTheOwnerPasses(t *testing.T) {
	t.Setenv(ScopeEnv, t.TempDir())
	listener, err := ListenLocal()
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := DialLocal(t.Context(), listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := peerIs(conn.(*net.UnixConn), os.Geteuid()+1); err == nil || !strings.Contains(err.Error(), "peer is user") {
		t.Errorf("to another user the peer gives %v", err)
	}
}

func FuzzText(f *testing.F) {
	f.Add("caf\u00e9\u00e9\u00e9\u00e9 \xff")
	f.Fuzz(func(t *testing.T, text string) {
		got := Text(text, 9)
		if !utf8.ValidString(got) || len(got) > 9 || utf8.ValidString(text) && len(text) <= 9 && got != text {
			t.Errorf("%q gives %q", text, got)
		}
	})
}
