package preemption

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// await checks the first notice's source, and that its deadline lies warning after its arrival.
func await(t *testing.T, source Source, name string, warning time.Duration) {
	t.Helper()
	start := time.Now()
	notice := <-Watch(t.Context(), func(err error) { t.Error(err) }, source)
	if notice.Source != name || notice.Deadline.Before(start.Add(warning)) || notice.Deadline.After(time.Now().Add(warning)) {
		t.Errorf("got %+v, want %s with %v to go", notice, name, warning)
	}
}

func TestSignals(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"SIGTERM": syscall.SIGTERM, "SIGINT": syscall.SIGINT, "SIGUSR1": syscall.SIGUSR1} {
		source := Signals(t.Context(), time.Hour)
		if err := syscall.Kill(os.Getpid(), signal); err != nil {
			t.Fatal(err)
		}
		await(t, source, name, time.Hour)
	}
}

func TestFile(t *testing.T) {
	for text, warning := range map[string]time.Duration{"": time.Hour, "go away": time.Hour, "\ufeff90s\r\n": 90 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "notice")
			notices := Watch(t.Context(), func(err error) { t.Error(err) }, File(file, time.Hour))
			time.Sleep(time.Second)
			synctest.Wait()
			if len(notices) > 0 {
				t.Fatal("a notice with no file")
			}
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			if notice := <-notices; time.Until(notice.Deadline) != warning {
				t.Errorf("%q gives %v", text, time.Until(notice.Deadline))
			}
		})
	}
}

func TestTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, format := range []func(time.Time) string{
			func(time.Time) string { return "4h" },
			func(limit time.Time) string { return limit.Format(time.RFC3339) },
		} {
			limit := time.Now().Add(4 * time.Hour)
			source, err := Parse("time-limit="+format(limit), time.Minute)
			if err != nil {
				t.Fatal(err)
			}
			if notice := <-Watch(t.Context(), nil, source); !notice.Deadline.Equal(limit) || time.Until(limit) != time.Minute {
				t.Errorf("%+v came %v before the limit", notice, time.Until(limit))
			}
		}
	})
	if got, ok := parseDeadline("1900000000", time.Now()); !ok || got.Unix() != 1900000000 {
		t.Errorf("seconds since 1970 give %v", got)
	}
}

func mock(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestGCE(t *testing.T) {
	for key, c := range map[string]struct {
		values  []string // the middle one is a poll that timed out, or a live migration
		warning time.Duration
	}{
		"preempted":         {[]string{"FALSE", "FALSE", "TRUE"}, 30 * time.Second},
		"maintenance-event": {[]string{"NONE", "MIGRATE_ON_HOST_MAINTENANCE", "TERMINATE_ON_HOST_MAINTENANCE"}, time.Minute},
	} {
		var polls atomic.Int32
		url := mock(t, func(w http.ResponseWriter, r *http.Request) {
			if path.Base(r.URL.Path) != key {
				<-r.Context().Done()
				return
			}
			n := polls.Add(1)
			if r.Header.Get("Metadata-Flavor") != "Google" || n > 1 && r.FormValue("last_etag") != fmt.Sprint(n-1) {
				t.Errorf("poll %d: %v %v", n, r.URL, r.Header)
			}
			w.Header().Set("ETag", fmt.Sprint(n))
			fmt.Fprint(w, c.values[n-1])
		})
		source, err := Parse("gce="+url, 0)
		if err != nil {
			t.Fatal(err)
		}
		if await(t, source, "GCE "+key, c.warning); polls.Load() != 3 {
			t.Errorf("%s: a notice after %d polls", key, polls.Load())
		}
	}
}

func TestEC2(t *testing.T) {
	var tokens, polls atomic.Int32
	url := mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") != "" {
			fmt.Fprint(w, tokens.Add(1))
			return
		}
		switch n := polls.Add(1); {
		case n == 1:
			w.WriteHeader(http.StatusNotFound)
		case n == 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.Header.Get("X-aws-ec2-metadata-token") != "3":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprint(w, `{"action": "terminate", "time": "2030-01-02T03:04:05Z"}`)
		}
	})
	var warnings []error
	notice := <-Watch(t.Context(), func(err error) { warnings = append(warnings, err) }, ec2(url, time.Millisecond))
	if notice.Deadline != time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC) || len(warnings) != 1 || !strings.Contains(warnings[0].Error(), "503") {
		t.Errorf("notice %+v, warnings %v", notice, warnings)
	}
}

func TestParseRefusesBadValues(t *testing.T) {
	for _, bad := range []string{"", "azure", "file", "file=", "gce=", "ec2=localhost", "time-limit", "time-limit=3600", "time-limit=10s"} {
		if _, err := Parse(bad, DefaultGrace); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

// FuzzParse only builds sources; it never waits on them.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"file=x", "time-limit=1h", "time-limit=1900000000", "ec2=http://127.0.0.1:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if source, err := Parse(value, DefaultGrace); err == nil && (source.Wait == nil || source.Warning <= 0) {
			t.Errorf("%q gives %+v", value, source)
		}
	})
}
