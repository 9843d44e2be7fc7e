package auth

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
)

// Token returns a bearer token for the dashboard's port, from which nothing else can be derived.
// A read-only credential has no steering token, and returns none.
func (s *Secret) Token(steering bool) string {
	source, role := s.readerSeed, "viewing"
	if steering {
		if s.readOnly {
			return ""
		}
		source, role = s.text, "steering"
	}
	return hex.EncodeToString(must(hkdf.Key(sha256.New, source, nil, "waypost 1 token for "+role, 24)))
}
