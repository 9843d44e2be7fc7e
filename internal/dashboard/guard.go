package dashboard

import (
	"context"
	"crypto/subtle"
	"net"
	"net/http"
	"strings"
)

// A right is what a token allows.
type right int

const (
	none right = iota
	viewing
	steering
)

type rightKey struct{}

func maySteer(r *http.Request) bool { return r.Context().Value(rightKey{}) == steering }

func (s *Server) rightOf(token string) right {
	is := func(other string) bool {
		return other != "" && subtle.ConstantTimeCompare([]byte(token), []byte(other)) == 1
	}
	switch secret := s.options.Secret; {
	case is(s.steering), secret != nil && is(secret.Token(true)):
		return steering
	case is(s.viewing), secret != nil && is(secret.Token(false)):
		return viewing
	}
	return none
}

// guard admits a token as the first element of the path, or as a bearer token. There are no
// cookies, which a browser would also send to every other port of the host.
func (s *Server) guard(routes func() http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy":      "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
			"Cross-Origin-Opener-Policy":   "same-origin",
			"Cross-Origin-Resource-Policy": "same-origin",
			"Referrer-Policy":              "no-referrer",
			"X-Content-Type-Options":       "nosniff",
			"Cache-Control":                "no-store",
		} {
			w.Header().Set(name, value)
		}
		first, _, slash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		right, prefix := s.rightOf(first), "/"+first
		if right == none {
			right, prefix = s.rightOf(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")), ""
		}
		switch {
		case s.foreign(r, r.URL.Path == prefix+"/"):
			http.Error(w, "Requests from other origins, or under other host names, are refused.", http.StatusForbidden)
		case right == none:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "Open the whole link that waypost printed. Each run has a new one.", http.StatusUnauthorized)
		case prefix != "" && !slash:
			http.Redirect(w, r, first+"/", http.StatusFound)
		default:
			http.StripPrefix(prefix, routes()).ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), rightKey{}, right)))
		}
	})
}

// foreign reports whether another site is behind a request. A link on one may open the page
// itself, of which that site learns nothing.
func (s *Server) foreign(r *http.Request, isPage bool) bool {
	host := r.Host
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	if s.address.IP.IsLoopback() && host != "localhost" && !net.ParseIP(strings.Trim(host, "[]")).IsLoopback() {
		return true // a name that has been rebound to this host
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "":
		origin := r.Header.Get("Origin")
		return origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host
	}
	return !isPage || r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Dest") != "document"
}

func steeringOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !maySteer(r) {
			http.Error(w, "This link is read-only. `waypost ui --steer` gives one that can do this.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
