package ssh_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/waypost/waypost/launch/ssh"
)

func TestHostFilesAsPeopleSaveThem(t *testing.T) {
	const text = "# the pod\n\n  a slots=8 Max_Slots = 8\t\nme@b = 10.0.0.2, ssh://c:2222 # spare\nme@d:22,\nfd00::4=fd00::4"
	want := []ssh.Host{{Name: "a"}, {Name: "me@b", Address: "10.0.0.2"}, {Name: "ssh://c:2222"}, {Name: "ssh://me@d:22"}, {Name: "fd00::4", Address: "fd00::4"}}
	dos := strings.ReplaceAll(text, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(dos)
	path := filepath.Join(t.TempDir(), "hosts")
	for _, saved := range []string{text, "\ufeff" + dos, strings.ReplaceAll(text, "\n", "\r"), wide} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ssh.ReadHosts(path); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", saved, got, err)
		}
	}
}

func TestAHostMayBeNamedLikeACount(t *testing.T) {
	want := []ssh.Host{{Name: "gpu", Address: "10.0.0.1"}, {Name: "cpu", Address: "10.0.0.2"}}
	if got, err := ssh.ParseHosts("gpu=10.0.0.1 cpu=10.0.0.2 cpu=4"); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBadHosts(t *testing.T) {
	var many strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&many, "h%d\n", i)
	}
	for text, want := range map[string]string{
		"# none": "empty", "a,b,a": "a is listed twice", "a:22": "ssh://a:22", "-v": "no host", "a=": "no host", "a;b": "no host", many.String(): "over 4096",
		"a\r\n\r\nA": "line 3: the host A is listed twice", "a 8": "8 is a number", "a port=22": `"port=22" is no host`, "[gpus]\na": "line 1:", "node[01-04]": "range",
	} {
		if _, err := ssh.ParseHosts(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseHosts(f *testing.F) {
	f.Add("a slots=2, me@b=::1 # c\r\nssh://d:22")
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _ := ssh.ParseHosts(text)
		for _, host := range hosts {
			if host.Name == "" || host.Name[0] == '-' || strings.ContainsAny(host.Name+host.Address, " \t\r\n'\"$`;,") {
				t.Errorf("%q gave %q", text, host)
			}
		}
	})
}
