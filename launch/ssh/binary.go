package ssh

import (
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/waypost/waypost/launch"
)

const (
	// probeScript names the platform, and says whether the binary $1 is there.
	probeScript = `uname -sm; if [ -x "$1" ]; then echo present; else echo absent; fi`
	// installScript stores its input as $1, if all $2 bytes arrive.
	installScript = `mkdir -p "${1%/*}" && t=$(mktemp "$1.XXXXXX") || exit; ` +
		`cat >"$t" && [ $(wc -c <"$t") -eq "$2" ] && chmod 700 "$t" && mv "$t" "$1" || { rm -f "$t"; exit 1; }`
	serveScript = `exec "$1" launch ` + HostCommand
)

// A binary is the waypost that the hosts run.
type binary struct {
	local, remote string
	size          int64
	platform      string // like linux/amd64
}

// findBinary describes the file at local, or else this program. Each build has its own folder under dir.
func findBinary(local, dir string) (b binary, err error) {
	if b.local = local; local == "" {
		if b.local, err = os.Executable(); err != nil {
			return b, err
		}
	}
	file, err := os.Open(b.local)
	if err != nil {
		return b, launch.Usagef("--binary: %w", err)
	}
	defer file.Close()
	info, err := buildinfo.Read(file)
	if err != nil {
		return b, launch.Usagef("--binary %s is no build of waypost: %w", b.local, err)
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	hash := sha256.New()
	b.size, err = io.Copy(hash, file)
	b.remote, b.platform = path.Join(dir, "bin", fmt.Sprintf("%.8x", hash.Sum(nil)), "waypost"), settings["GOOS"]+"/"+settings["GOARCH"]
	return b, err
}

var unameWords = strings.NewReplacer(" ", "/", "x86_64", "amd64", "aarch64", "arm64")

// probe checks that a host lets the user in and can run the binary, and reports whether it has it.
func (c *client) probe(ctx context.Context, host Host, b binary) (present bool, err error) {
	k, err := c.dial(ctx, c.command(host, probeScript, b.remote), nil)
	if err != nil {
		return false, err
	}
	_ = k.stdout.SetReadDeadline(time.Now().Add(c.Timeout))
	var system, machine, state string
	if _, err := fmt.Fscan(k.output, &system, &machine, &state); err != nil {
		return false, k.fail(err)
	}
	k.close(c.Timeout)
	if platform := unameWords.Replace(strings.ToLower(system + " " + machine)); platform != b.platform {
		return false, fmt.Errorf("it is %s, and the binary is for %s: pass --binary with a build for the hosts, which must all be alike", platform, b.platform)
	}
	return state == "present", nil
}

func (c *client) install(ctx context.Context, host Host, b binary) error {
	file, err := os.Open(b.local)
	if err != nil {
		return err
	}
	defer file.Close()
	k, err := c.dial(ctx, c.command(host, installScript, b.remote, fmt.Sprint(b.size)), nil)
	if err != nil {
		return err
	}
	if _, err = io.Copy(k, file); err != nil {
		err = k.fail(err)
	} else {
		err = k.finish()
	}
	if err != nil {
		return fmt.Errorf("copy the binary to %s (--dir chooses another place): %w", b.remote, err)
	}
	return nil
}
