package jsonscan

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAgainstEncodingJSON(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-2.5e3,{"b":null}],"c":true}`, `"q\"\\\/\ud83d\ude00"`, `"q\"x"`, `[1,]`, `"\`, "é\x01\"\\"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := New([]byte(text))
		s.Raw()
		if !utf8.ValidString(text) {
			return
		}
		if json.Valid([]byte(text)) && s.End() != nil && strings.Count(text, "[")+strings.Count(text, "{") <= maxDepth {
			t.Fatalf("valid JSON is refused: %v", s.End())
		}
		var want string
		if s := New([]byte(text)); s.Peek() == '"' {
			got, err := s.Text(), json.Unmarshal([]byte(text), &want)
			if (err == nil) != (s.End() == nil) || err == nil && string(got) != want {
				t.Fatalf("got %q, %v; want %q, %v", got, s.End(), want, err)
			}
		}
		if err := json.Unmarshal(AppendString(nil, text), &want); err != nil || want != text {
			t.Fatalf("the string came back as %q, %v", want, err)
		}
	})
}
