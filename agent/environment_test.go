package agent

import (
	"fmt"
	"strings"
	"testing"
)

func TestLocate(t *testing.T) {
	for environment, want := range map[string]string{
		"MASTER_ADDR=a": "a:29620",
		"MASTER_ADDR=::1 MASTER_PORT=500 NODE_RANK=1":                            "[::1]:501 rank 1",
		"SLURM_JOB_NODELIST=r[1-2]n[05-07,9],x SLURM_JOB_ID=9001 SLURM_NODEID=2": "r1n05:20001 rank 2",
		"SLURM_JOB_NODELIST=a,b[1-2] SLURM_STEP_NODELIST=b[1,2]":                 "b1:29620",
		"MASTER_ADDR=a GROUP_RANK=0 SLURM_NODEID=2":                              "a:29620 rank 0",
		"MASTER_ADDR=a NODE_RANK=3":                                              "NODE_RANK is 3",
		"MASTER_ADDR=a NODE_RANK=x":                                              "whole number",
		"NODE_RANK=0":                                                            "place to meet",
	} {
		t.Run(environment, func(t *testing.T) {
			for assignment := range strings.FieldsSeq(environment) {
				name, value, _ := strings.Cut(assignment, "=")
				t.Setenv(name, value)
			}
			c := Config{MinNodes: 3, MaxNodes: 3}
			err := c.Locate()
			got := c.Master
			if c.NodeRank != nil {
				got += fmt.Sprint(" rank ", *c.NodeRank)
			}
			if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("got %q and %v, want %q", got, err, want)
			}
		})
	}
}

func TestFirstPod(t *testing.T) {
	for name, want := range map[string]string{
		"gpt-3-3.gpt-3.ml.svc.cluster.local.": "gpt-3-0.gpt-3.ml.svc.cluster.local",
		"gpt-3.":                              "",
	} {
		if got := firstPod(name, "3"); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
