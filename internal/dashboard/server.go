// Package dashboard serves the web page, Prometheus metrics and pprof, to holders of a token.
package dashboard

import (
	"cmp"
	"context"
	"crypto/rand"
	"embed"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/netutil"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/inquiry"
)

// AnyPort is a free port on the loopback interface.
const AnyPort = "127.0.0.1:0"

// poll is how often an open page asks for news.
const poll = time.Second

//go:embed page
var files embed.FS

// Options say what to show, and where. Give Client or Out.
type Options struct {
	Address string

	Client *coordinator.Client
	Job    string // if set, the only job of Client that is shown
	Out    string // the absolute path or URL of an output

	// Secret, if set, admits the tokens derived from it, beside those of the links.
	Secret *coordinator.Secret
	// Metrics are served in place of those of Client's cluster.
	Metrics prometheus.Gatherer
}

// A Server is a page that is being served.
type Server struct {
	options           Options
	address           *net.TCPAddr
	http              *http.Server
	viewing, steering string       // the links' tokens
	polled            atomic.Int64 // when the latest finished request for the job began

	mu      sync.Mutex
	outputs []*inquiry.Output // the latest used, last
}

// Serve listens, and serves until Close.
func Serve(options Options) (*Server, error) {
	listener, err := net.Listen("tcp", options.Address)
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, address: listener.Addr().(*net.TCPAddr), viewing: rand.Text(), steering: rand.Text()}
	s.http = &http.Server{
		Handler: s.guard(sync.OnceValue(s.routes)), ErrorLog: log.New(io.Discard, "", 0),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
	}
	go s.http.Serve(netutil.LimitListener(listener, maxConnections)) //nolint:errcheck // it ends with Close
	return s, nil
}

// maxConnections keeps strangers from using up a job's file descriptors.
const maxConnections = 128

func (s *Server) routes() http.Handler {
	page, _ := fs.Sub(files, "page") // it is embedded
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /metrics", s.metrics())
	mux.Handle("GET /api/overview", api(s.overview))
	mux.Handle("GET /api/job", api(s.job))
	for _, topic := range []string{inquiry.Memory, inquiry.Checkpoints, inquiry.Tensors, inquiry.Placement} {
		mux.Handle("GET /api/"+topic, api(s.relay(topic)))
	}
	for path, handler := range map[string]http.Handler{
		"POST /api/save":           api(s.steer(coordinator.Save)),
		"POST /api/preempt":        api(s.steer(coordinator.Preempt)),
		"POST /api/pin":            api(s.relay(inquiry.Pin)),
		"POST /api/unpin":          api(s.relay(inquiry.Unpin)),
		"GET /debug/pprof/":        http.HandlerFunc(pprof.Index),
		"GET /debug/pprof/profile": http.HandlerFunc(pprof.Profile),
		"GET /debug/pprof/trace":   http.HandlerFunc(pprof.Trace),
	} {
		mux.Handle(path, steeringOnly(handler))
	}
	return mux
}

// Link returns a URL that opens the page, to look or also to steer. Its token is random, and is
// good for this server alone.
func (s *Server) Link(steering bool) string {
	address, token := s.address.String(), s.viewing
	if s.address.IP.IsUnspecified() {
		name, _ := os.Hostname()
		_, port, _ := net.SplitHostPort(address)
		address = net.JoinHostPort(cmp.Or(name, "localhost"), port)
	}
	if steering {
		token = s.steering
	}
	return "http://" + address + "/" + token + "/"
}

// Linger lets an open page fetch the job's state once more. With none open it returns at once.
func (s *Server) Linger() {
	now := time.Now()
	if now.Sub(time.Unix(0, s.polled.Load())) > 3*poll {
		return
	}
	for s.polled.Load() < now.UnixNano() && time.Since(now) < 2*poll {
		time.Sleep(10 * time.Millisecond)
	}
}

// Close stops serving. Replies under way get a moment to go out.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, output := range s.outputs {
		output.Close()
	}
}
