//go:build browser

package ui_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestTensorBoardReadsEachStepOnce(t *testing.T) {
	out, losses := rolledBack(t)
	reader := exec.Command(os.Getenv("WAYPOST_TENSORBOARD_PYTHON"), "testdata/scalars.py", out+"/tensorboard", "train/loss")
	reader.Stderr = new(strings.Builder)
	printed, err := reader.Output()
	if err != nil {
		t.Fatalf("%v (`make test-ui` sets WAYPOST_TENSORBOARD_PYTHON): %s", err, reader.Stderr)
	}
	var got, want [][2]float64
	check(t, json.Unmarshal(printed, &got))
	for i, loss := range losses {
		want = append(want, [2]float64{float64(i + 1), loss})
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("TensorBoard reads\n%v, want\n%v", got, want)
	}
}

func TestPromtoolAcceptsTheMetricsAndAlerts(t *testing.T) {
	c := startCluster(t)
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), append(c.flags, "checkpoint.every=20")...)...)
	link := job.Await("start").Dashboard
	job.Await("checkpoint", jobtest.From(40))
	promtool := func(input string, args ...string) {
		cmd := exec.Command("promtool", args...)
		cmd.Stdin = strings.NewReader(input)
		if printed, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, printed)
		}
	}
	agent, nodes := get(t, link+"metrics"), get(t, c.link+"metrics")
	promtool(agent, "check", "metrics")
	promtool(nodes, "check", "metrics")
	promtool("", "test", "rules", "testdata/alerts_test.yaml")
	rules, err := os.ReadFile("../../deploy/alerts.yaml")
	check(t, err)
	for _, name := range regexp.MustCompile(`waypost_\w+`).FindAllString(string(rules), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(agent + nodes) {
			t.Errorf("an alert uses %s, which nothing exports", name)
		}
	}
}
