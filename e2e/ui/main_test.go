// Package ui_test looks at real jobs through the page's API, the metrics and the profiler. With the
// tag browser it also uses Chromium, TensorBoard's reader and promtool.
package ui_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/observe"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// hostile is a name that would run a script if it were read as HTML.
const hostile = `<img src=x onerror="document.title='hacked'">`

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fetch makes a request with headers, given as names and values in turn.
func fetch(t testing.TB, method, link string, headers ...string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, link, nil)
	check(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(text)
}

func get(t testing.TB, link string, headers ...string) string {
	t.Helper()
	status, body := fetch(t, http.MethodGet, link, headers...)
	if status != http.StatusOK {
		t.Fatalf("%s gives %d: %s", link, status, body)
	}
	return body
}

// root returns a link without its token.
func root(link string) string { return link[:strings.LastIndex(link[:len(link)-1], "/")+1] }

// historyOf polls as the page does, since the server waits only briefly for a job's host.
func historyOf(t testing.TB, link, job string) history.View {
	t.Helper()
	var reply struct {
		History history.View
		Problem string
	}
	jobtest.Eventually(t, "the history is served", func() bool {
		reply.Problem = ""
		check(t, json.Unmarshal([]byte(get(t, link+"api/job?"+url.Values{"job": {job}, "q": {`{"buckets":2000}`}}.Encode())), &reply))
		return !strings.Contains(reply.Problem, "no answer within")
	})
	if reply.Problem != "" {
		t.Fatal(reply.Problem)
	}
	return reply.History
}

// serve runs `waypost ui`, and returns its link.
func serve(t testing.TB, args ...string) string {
	return jobtest.Start(t, append([]string{"ui", "--json"}, args...)...).Await("start").Dashboard
}

// A cluster is three nodes in one process.
type cluster struct {
	nodes                   *jobtest.Job
	link, secret, addresses string
	flags                   []string // for its clients
}

func startCluster(t testing.TB) cluster { return startClusterAt(t, t.TempDir(), "0") }

func startClusterAt(t testing.TB, dir, port string) cluster {
	nodes := jobtest.Start(t, "coordinator", "local", "--dir", dir, "--port", port)
	after := func(text string) string {
		_, rest, _ := strings.Cut(nodes.Await("", func(e observe.Event) bool { return strings.Contains(e.Line, text) }).Line, text)
		return rest
	}
	c := cluster{nodes: nodes, secret: filepath.Join(dir, "secret"), addresses: after("--coordinator ")}
	c.flags = []string{"--coordinator=" + c.addresses, "--secret-file=" + c.secret}
	c.link = after("dashboard: ")
	return c
}
