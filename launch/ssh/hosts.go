package ssh

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/waypost/waypost/launch"
)

const (
	maxHosts         = 4096
	maxHostFileBytes = 1 << 20
)

// A Host is a machine that ssh can log in to.
type Host struct {
	// Name is what ssh is given: an alias, [user@]host, or ssh://[user@]host:port.
	Name string
	// Address is what the other hosts know it by. The default is the host name in ssh's configuration.
	Address string
}

var (
	namePattern    = regexp.MustCompile(`^(ssh://)?[\w\[:][\w.@:%+\[\]-]*$`)
	addressPattern = regexp.MustCompile(`^\w[\w.-]*$`)
	slotsPattern   = regexp.MustCompile(`(?i)^((max[_-]?)?slots|cpu|count)=\d+$`)
	equalsPattern  = regexp.MustCompile(`\s*=\s*`)
	numberPattern  = regexp.MustCompile(`^\d+$`)
	groupPattern   = regexp.MustCompile(`^\[[^:]*\]$`) // as in Ansible's inventories
	rangePattern   = regexp.MustCompile(`\w\[\d`)
	lineEnd        = regexp.MustCompile(`\r\n?|\n`)
)

// ParseHosts reads hosts, each as NAME or NAME=ADDRESS, apart by commas, spaces or line breaks. It
// passes over comments and the slots of an MPI host file.
func ParseHosts(text string) ([]Host, error) {
	var hosts []Host
	seen := map[string]bool{}
	lines := lineEnd.Split(text, -1)
	for number, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		line = equalsPattern.ReplaceAllString(line, "=")
		for i, word := range strings.Fields(strings.ReplaceAll(line, ",", " ")) {
			if i > 0 && slotsPattern.MatchString(word) {
				continue
			}
			host, err := parseHost(word)
			switch name := strings.ToLower(host.Name); {
			case err != nil:
			case seen[name]:
				err = fmt.Errorf("the host %s is listed twice; each host gets one agent, so list it once", host.Name)
			case len(hosts) == maxHosts:
				err = fmt.Errorf("there are over %d hosts, the limit of a job", maxHosts)
			default:
				seen[name], hosts = true, append(hosts, host)
				continue
			}
			if len(lines) > 1 {
				return nil, launch.Usagef("line %d: %w", number+1, err)
			}
			return nil, launch.Usagef("%w", err)
		}
	}
	if len(hosts) == 0 {
		return nil, launch.Usagef("the list of hosts is empty")
	}
	return hosts, nil
}

func parseHost(word string) (Host, error) {
	name, address, addressed := strings.Cut(word, "=")
	switch {
	case !namePattern.MatchString(name) || groupPattern.MatchString(name) ||
		addressed && (numberPattern.MatchString(address) || !addressPattern.MatchString(address) && net.ParseIP(address) == nil):
		return Host{}, fmt.Errorf("%.100q is no host: want NAME, USER@NAME, ssh://NAME:PORT or NAME=ADDRESS", word)
	case numberPattern.MatchString(name):
		return Host{}, fmt.Errorf("%.100s is a number, not a host: a port goes in ssh://NAME:PORT, and a count in --workers", name)
	case rangePattern.MatchString(name):
		return Host{}, fmt.Errorf("%.100s looks like a range: list each host, as `scontrol show hostnames` does", name)
	case strings.HasPrefix(name, "ssh://") || strings.Count(name, ":") != 1:
	case strings.Contains(name, "@"): // no MPI names a user, so this is a port
		name = "ssh://" + name
	default:
		return Host{}, fmt.Errorf("%.100s may give a port or MPI's slots: write ssh://%.100[1]s for a port, or else only the name", name)
	}
	return Host{name, address}, nil
}

// ReadHosts reads a file in the format of ParseHosts.
func ReadHosts(path string) ([]Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, launch.Usagef("host file: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxHostFileBytes+1))
	if err != nil {
		return nil, launch.Usagef("host file: %w", err)
	}
	if len(text) > maxHostFileBytes {
		return nil, launch.Usagef("%s has over 1 MiB, so it is no host file", path)
	}
	hosts, err := ParseHosts(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return hosts, nil
}

// A TPU names a Cloud TPU pod. Zone and Project default to gcloud's settings.
type TPU struct {
	Name, Zone, Project string
	// Internal logs in at the workers' internal addresses even if they have external ones.
	Internal bool
}

// Hosts asks gcloud for the pod's workers, in order. It also returns the arguments with which ssh
// offers gcloud's key, if there is one.
func (t TPU) Hosts(ctx context.Context) (hosts []Host, sshArgs []string, err error) {
	if !addressPattern.MatchString(filepath.Base(t.Name)) || strings.HasPrefix(t.Name, "-") {
		return nil, nil, launch.Usagef("%q is not the name of a TPU", t.Name)
	}
	command := []string{"gcloud", "compute", "tpus", "tpu-vm", "describe", t.Name, "--format=json"}
	if t.Zone != "" {
		command = append(command, "--zone="+t.Zone)
	}
	if t.Project != "" {
		command = append(command, "--project="+t.Project)
	}
	output, err := launch.Call(ctx, nil, command...)
	if err != nil {
		return nil, nil, err
	}
	var node struct {
		State            string
		NetworkEndpoints []struct {
			IPAddress    string
			AccessConfig struct{ ExternalIP string }
		}
	}
	if err := json.Unmarshal([]byte(output), &node); err != nil {
		return nil, nil, fmt.Errorf("read gcloud's description of the TPU %s: %w", t.Name, err)
	}
	if node.State != "READY" {
		return nil, nil, fmt.Errorf("the TPU %s is %s, not READY", t.Name, cmp.Or(node.State, "in no known state"))
	}
	var list []string
	for _, worker := range node.NetworkEndpoints {
		name := worker.AccessConfig.ExternalIP
		if t.Internal || name == "" {
			name = worker.IPAddress
		}
		list = append(list, name+"="+worker.IPAddress)
	}
	if hosts, err = ParseHosts(strings.Join(list, ",")); err != nil {
		return nil, nil, fmt.Errorf("the workers of the TPU %s: %w", t.Name, err)
	}
	if home, err := os.UserHomeDir(); err == nil {
		key := filepath.Join(home, ".ssh", "google_compute_engine")
		if _, err := os.Stat(key); err == nil {
			sshArgs = []string{"-i", key}
		}
	}
	return hosts, sshArgs, nil
}
