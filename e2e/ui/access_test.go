package ui_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestStrangersGetNothing(t *testing.T) {
	t.Parallel()
	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out, "--job=closed")...)
	link := job.Await("start").Dashboard
	steering := serve(t, "--job=closed", "--steer")
	for _, path := range []string{"", "app.js", "metrics", "api/overview", "api/job", "api/show/checkpoints", "debug/pprof/heap"} {
		for _, refused := range []struct {
			link    string
			headers []string
		}{
			{root(steering), nil},
			{root(steering) + strings.TrimPrefix(link, root(link)), nil}, // another server's token
			{root(steering), []string{"Authorization", "Bearer "}},
			{steering, []string{"Origin", "http://other.example"}},
			{steering, []string{"Sec-Fetch-Site", "same-site"}},
			{steering, []string{"Host", "rebound.example"}},
		} {
			if status, body := fetch(t, http.MethodGet, refused.link+path, refused.headers...); status != http.StatusUnauthorized && status != http.StatusForbidden {
				t.Errorf("%v at %q gets %d: %.100s", refused, path, status, body)
			}
		}
		get(t, steering+path)
	}
	for path, method := range map[string]string{"api/save": "POST", "api/preempt": "POST", "api/pin": "POST", "api/unpin": "POST", "debug/pprof/heap": "GET"} {
		if status, _ := fetch(t, method, link+path); status != http.StatusForbidden {
			t.Errorf("the link in piped output gets %d at %s", status, path)
		}
	}
	other := jobtest.Run(t, 0, jobtest.Tiny(jobtest.Out(t), "train.steps=1")...).Last("checkpoint").URL
	if _, body := fetch(t, "POST", steering+"api/pin?q="+url.QueryEscape(`{"checkpoint":"`+other+`"}`)); !strings.Contains(body, "no checkpoint of this job") {
		t.Errorf("pinning in another output gives %s", body)
	}

	fetch(t, "POST", steering+"api/preempt")
	job.Exits(75)
}

func TestAClusterShowsItsJobs(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), append(c.flags, "--job="+hostile)...)...)
	link := job.Await("start").Dashboard
	job.Await("step", jobtest.From(12))
	jobtest.Run(t, 0, append([]string{"job", "save"}, c.flags...)...)
	if view := historyOf(t, c.link, hostile); view.Last < 12 || view.Time.SaveCount != 1 {
		t.Errorf("the cluster's page has %d steps and %d saves", view.Last, view.Time.SaveCount)
	}
	logs := jobtest.Run(t, 0, append([]string{"job", "logs"}, c.flags...)...).Stdout()
	if token := strings.Trim(strings.TrimPrefix(link, root(link)), "/"); strings.Contains(logs, token) {
		t.Error("the job's log holds its token")
	}

	path := filepath.Join(t.TempDir(), "token")
	jobtest.Run(t, 0, "secret", "token", path, "--secret-file", c.secret)
	token, err := os.ReadFile(path)
	check(t, err)
	bearer := []string{"Authorization", "Bearer " + strings.TrimSpace(string(token))}
	for server, name := range map[string]string{link: "waypost_checkpoint_step", c.link: "waypost_job_checkpoint_step"} {
		var text string
		jobtest.Eventually(t, "a scrape falls outside an election", func() bool {
			text = get(t, root(server)+"metrics", bearer...)
			return server == link || strings.Contains(text, "waypost_job_state")
		})
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(text))
		check(t, err)
		if metrics := families[name].GetMetric(); len(metrics) != 1 || metrics[0].Gauge.GetValue() < 12 || metrics[0].Label[0].GetValue() != hostile {
			t.Errorf("%s is %v", name, metrics)
		}
		if status, _ := fetch(t, "POST", root(server)+"api/preempt", bearer...); status != http.StatusForbidden {
			t.Errorf("the scraper's token gets %d for a preemption", status)
		}
	}

	jobtest.Run(t, 0, append([]string{"job", "preempt"}, c.flags...)...)
	last := job.Exits(75).Last("preempted").Step
	if view := historyOf(t, c.link, hostile); view.Last != last || view.End.Kind != "preempted" {
		t.Errorf("after step %d, the cluster's page has step %d and %+v", last, view.Last, view.End)
	}
}
