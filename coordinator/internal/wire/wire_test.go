package wire

import (
	"testing"
	"unicode/utf8"
)

func FuzzText(f *testing.F) {
	f.Add("caf\u00e9\u00e9\u00e9\u00e9 \xff")
	f.Fuzz(func(t *testing.T, text string) {
		got := Text(text, 9)
		if !utf8.ValidString(got) || len(got) > 9 || utf8.ValidString(text) && len(text) <= 9 && got != text {
			t.Errorf("%q gives %q", text, got)
		}
	})
}
