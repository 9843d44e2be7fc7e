// Package gcstest serves a Cloud Storage bucket on loopback for tests. It is fake-gcs-server behind
// a proxy that injects faults and enforces the preconditions that the fake ignores.
package gcstest

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/fsouza/fake-gcs-server/fakestorage"
)

const (
	// Bucket is the one bucket that a Server has. Its objects are held in memory.
	Bucket = "bucket"
	// HostVariable names the environment variable that points clients at a Server.
	HostVariable = "STORAGE_EMULATOR_HOST"
)

// A Server is a fake Cloud Storage service.
type Server struct {
	fake   *fakestorage.Server
	http   *httptest.Server
	closed chan struct{}
	serial sync.Mutex // makes a precondition and its request one step

	mu     sync.Mutex
	inject func(Request) Fault
	count  int
}

// New starts a server. The caller sets HostVariable to its Host, and closes it.
func New() *Server {
	fake, err := fakestorage.NewServerWithOptions(fakestorage.Options{NoListener: true})
	if err != nil {
		panic(err) // only a listener or a folder can fail, and there is neither
	}
	fake.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: Bucket})
	s := &Server{fake: fake, closed: make(chan struct{})}
	s.http = httptest.NewServer(http.HandlerFunc(s.serve))
	return s
}

// Start runs a server until the test ends, and points this process and its children at it.
func Start(t testing.TB) *Server {
	s := New()
	t.Cleanup(s.Close)
	t.Setenv(HostVariable, s.Host())
	return s
}

// Host returns the server's address.
func (s *Server) Host() string { return s.http.Listener.Addr().String() }

// URL returns the gs:// URL of a prefix in the bucket.
func (s *Server) URL(prefix string) string { return "gs://" + Bucket + "/" + prefix }

// Close stops the server.
func (s *Server) Close() {
	close(s.closed)
	s.http.CloseClientConnections()
	s.http.Close()
	s.fake.Stop()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // like the service, keep nothing of a broken upload
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	request := describe(r)
	fault := s.decide(request)
	switch fault {
	case Pass, LoseReply, CutReply:
	case Stall:
		select {
		case <-r.Context().Done():
		case <-s.closed:
		}
		fallthrough
	case Cut:
		panic(http.ErrAbortHandler)
	default:
		refuse(w, int(fault))
		return
	}
	reply := s.forward(r, request)
	if fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	if fault == CutReply {
		_, _ = w.Write(reply.Body.Next(reply.Body.Len() / 2))
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = reply.Body.WriteTo(w)
}

func (s *Server) forward(r *http.Request, request Request) *httptest.ResponseRecorder {
	s.serial.Lock()
	defer s.serial.Unlock()
	reply := httptest.NewRecorder()
	if want := r.URL.Query().Get("ifGenerationMatch"); want != "" {
		var generation int64
		if object, err := s.fake.GetObjectStreaming(Bucket, request.Object); err == nil {
			generation = object.Generation
			_ = object.Close()
		}
		if missing := generation == 0 && request.Kind == Delete; !missing && want != strconv.FormatInt(generation, 10) {
			refuse(reply, http.StatusPreconditionFailed)
			return reply
		}
	}
	s.fake.HTTPHandler().ServeHTTP(reply, r)
	return reply
}

func refuse(w http.ResponseWriter, code int) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, `{"error":{"code":`+strconv.Itoa(code)+`,"message":"`+http.StatusText(code)+`"}}`)
}

// describe reads a request of the JSON API: .../b/BUCKET/o[/OBJECT[/compose|/rewriteTo/b/BUCKET/o/OBJECT]].
func describe(r *http.Request) Request {
	_, rest, _ := strings.Cut(r.URL.EscapedPath(), "/b/")
	path := strings.Split(rest, "/")
	object := func(i int) string {
		name, _ := url.PathUnescape(path[i])
		return name
	}
	switch {
	case strings.HasPrefix(r.URL.Path, "/upload/"):
		return Request{Kind: Upload, Object: r.URL.Query().Get("name")}
	case len(path) < 3:
		return Request{Kind: List, Object: r.URL.Query().Get("prefix")}
	case len(path) == 4:
		return Request{Kind: Compose, Object: object(2)}
	case len(path) > 4:
		return Request{Kind: Copy, Object: object(len(path) - 1)}
	case r.Method == http.MethodDelete:
		return Request{Kind: Delete, Object: object(2)}
	case r.URL.Query().Get("alt") == "media":
		return Request{Kind: Read, Object: object(2)}
	}
	return Request{Kind: Stat, Object: object(2)}
}
