package agent

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// DefaultPort is where an embedded coordinator listens for other hosts, unless told otherwise.
const DefaultPort = 29620

// Locate completes a job on several hosts from the environment that torchrun's conventions, Slurm
// or an Indexed Job give it: this host's rank and, without a cluster, the master's address.
func (c *Config) Locate() error {
	if c.MaxNodes <= 1 && c.NodeRank == nil {
		return nil
	}
	if err := c.findRank(); err != nil {
		return err
	}
	if c.MaxNodes <= 1 || len(c.Coordinator) > 0 {
		return nil
	}
	c.Master = cmp.Or(c.Master, os.Getenv("MASTER_ADDR"),
		firstSlurmNode(cmp.Or(os.Getenv("SLURM_STEP_NODELIST"), os.Getenv("SLURM_JOB_NODELIST"))))
	if index := os.Getenv("JOB_COMPLETION_INDEX"); c.Master == "" && index != "" {
		// The kubelet lists the pod's full name in /etc/hosts.
		name, _ := os.Hostname()
		full, _ := net.LookupCNAME(name)
		c.Master = firstPod(full, index)
	}
	if c.Master == "" {
		return errors.New("a job on several hosts needs a place to meet: pass --master HOST (the first host) or --coordinator, or set MASTER_ADDR")
	}
	if _, _, err := net.SplitHostPort(c.Master); err != nil {
		c.Master = net.JoinHostPort(strings.Trim(c.Master, "[]"), strconv.Itoa(masterPort()))
	}
	return nil
}

func (c *Config) findRank() error {
	source := "--node-rank"
	for _, name := range []string{"NODE_RANK", "GROUP_RANK", "JOB_COMPLETION_INDEX", "SLURM_NODEID"} {
		if text := strings.TrimSpace(os.Getenv(name)); c.NodeRank == nil && text != "" {
			rank, err := strconv.Atoi(text)
			if err != nil {
				return fmt.Errorf("%s is %q; want this host's rank, a whole number", name, text)
			}
			c.NodeRank, source = &rank, name
		}
	}
	if c.NodeRank != nil && (*c.NodeRank < 0 || *c.NodeRank >= c.MaxNodes) {
		return fmt.Errorf("%s is %d, but the ranks of %d hosts run from 0 to %d; check --nodes", source, *c.NodeRank, c.MaxNodes, c.MaxNodes-1)
	}
	return nil
}

// masterPort keeps clear of PyTorch's store, and of other Slurm jobs on the same node.
func masterPort() int {
	if port, err := strconv.Atoi(os.Getenv("MASTER_PORT")); err == nil {
		return port + 1
	}
	if id, err := strconv.Atoi(os.Getenv("SLURM_JOB_ID")); err == nil {
		return 20000 + id%9000
	}
	return DefaultPort
}

var slurmRange = regexp.MustCompile(`\[([^-,\]]*)[^\]]*\]`)

// firstSlurmNode returns the first name in a list like "rack[1-2]-node[05-07,9],login".
func firstSlurmNode(list string) string {
	first, _, _ := strings.Cut(slurmRange.ReplaceAllString(list, "$1"), ",")
	return first
}

// firstPod turns the full name of an Indexed Job's pod, like "job-3.service.ns.svc.cluster.local",
// into that of pod 0. It returns "" for a pod that has no subdomain.
func firstPod(name, index string) string {
	job, domain, ok := strings.Cut(strings.TrimSuffix(name, "."), "-"+index+".")
	if !ok {
		return ""
	}
	return job + "-0." + domain
}
