// Package jsonscan reads and writes JSON a token at a time. Headers and manifests describe up to
// millions of tensors, and encoding/json's reflection and maps would dominate a restore.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"unicode/utf8"
)

// maxDepth limits the nesting of arrays and objects.
const maxDepth = 400

// Scanner reads one JSON document. After the first error every method returns a zero value and
// every loop ends, so callers check once, with End.
type Scanner struct {
	data  []byte
	at    int
	depth int
	err   error
	ints  []int // backs the slices that Ints returns
}

// New returns a scanner at the start of data.
func New(data []byte) *Scanner { return &Scanner{data: data} }

// Fail records err, unless it is nil or an error came before.
func (s *Scanner) Fail(err error) {
	if s.err == nil && err != nil {
		s.err = fmt.Errorf("at byte %d: %w", s.at, err)
		s.at = len(s.data)
	}
}

// Failf formats an error and records it.
func (s *Scanner) Failf(format string, args ...any) { s.Fail(fmt.Errorf(format, args...)) }

// End checks that only white space remains, and returns the first error.
func (s *Scanner) End() error {
	if s.Peek(); s.at < len(s.data) {
		s.Failf("unexpected text after the end")
	}
	return s.err
}

// Peek returns the first byte of the next token, or 0 at the end.
func (s *Scanner) Peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *Scanner) take(c byte) bool {
	if s.Peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *Scanner) expect(c byte) {
	if !s.take(c) {
		s.Failf("expected %q", c)
	}
}

// Word consumes the literal word (null, true or false) if it is next.
func (s *Scanner) Word(word string) bool { return s.Skip([]byte(word)) }

// open enters an array or object and reports whether it has a first member.
func (s *Scanner) open(opening, closing byte) bool {
	s.expect(opening)
	if s.take(closing) {
		return false
	}
	if s.depth++; s.depth > maxDepth {
		s.Failf("nested more than %d deep", maxDepth)
	}
	return s.err == nil
}

func (s *Scanner) more(closing byte) bool {
	if s.take(',') {
		return true
	}
	s.expect(closing)
	s.depth--
	return false
}

// Array yields the index of each element, which the loop's body must consume.
func (s *Scanner) Array() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, ok := 0, s.open('[', ']'); ok && yield(i); i, ok = i+1, s.more(']') {
		}
	}
}

// Object yields each key; the loop's body must consume its value.
func (s *Scanner) Object() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for ok := s.open('{', '}'); ok && yield(s.key()); ok = s.more('}') {
		}
	}
}

// Tag enters an object of one member and returns its key. EndTag follows the value.
func (s *Scanner) Tag() []byte {
	if !s.open('{', '}') {
		s.Failf("expected a key")
	}
	return s.key()
}

// EndTag leaves the object that Tag entered.
func (s *Scanner) EndTag() {
	s.expect('}')
	s.depth--
}

// Skip consumes text if exactly that is next. It is quicker than parsing a value seen before.
func (s *Scanner) Skip(text []byte) bool {
	s.Peek()
	found := len(text) > 0 && bytes.HasPrefix(s.data[s.at:], text)
	if found {
		s.at += len(text)
	}
	return found
}

func (s *Scanner) key() []byte {
	key := s.Text()
	s.expect(':')
	return key
}

// ordinary tells the bytes that stand for themselves in a string and need no check.
var ordinary = func() (table [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

// Text reads a string. The result may share the document's memory.
func (s *Scanner) Text() []byte {
	s.expect('"')
	start, escapes, others, wide := s.at, false, false, false
	for i := start; i < len(s.data); i++ {
		switch c := s.data[i]; {
		case ordinary[c]:
		case c == '"':
			s.at = i + 1
			return s.unescape(start, escapes, others, wide)
		case c == '\\':
			i++
			escapes = true
			others = others || i < len(s.data) && s.data[i] != '"'
		case c < ' ':
			i = len(s.data)
		case c >= utf8.RuneSelf:
			wide = true
		}
	}
	s.Failf("a string does not end")
	return nil
}

func (s *Scanner) unescape(start int, escapes, notOnlyQuotes, wide bool) []byte {
	raw := s.data[start : s.at-1]
	switch {
	case wide && !utf8.Valid(raw):
		s.Failf("a string is not UTF-8")
		return nil
	case notOnlyQuotes:
		var text string
		s.Fail(json.Unmarshal(s.data[start-1:s.at], &text))
		return []byte(text)
	case escapes:
		return slices.DeleteFunc(bytes.Clone(raw), func(c byte) bool { return c == '\\' })
	}
	return raw
}

// Number reads the text of a number.
func (s *Scanner) Number() []byte {
	s.Peek()
	start := s.at
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; (c < '0' || c > '9') && c != '-' && c != '+' && c != '.' && c|0x20 != 'e' {
			break
		}
	}
	number := s.data[start:s.at]
	if len(number) == 0 {
		s.Failf("expected a value")
	}
	return number
}

// Int reads an integer that is not negative.
func (s *Scanner) Int() int {
	n, err := strconv.Atoi(string(s.Number()))
	if err != nil || n < 0 {
		s.Failf("expected a whole number")
		return 0
	}
	return n
}

// Ints reads an array of at most limit integers that are not negative.
func (s *Scanner) Ints(limit int) []int {
	if cap(s.ints) < limit+1 {
		s.ints = make([]int, 0, limit+256)
	}
	ints := s.ints
	for i := range s.Array() {
		if i == limit {
			s.Failf("more than %d numbers in a list", limit)
		}
		ints = append(ints, s.Int())
	}
	s.ints = ints[len(ints):]
	return ints[:len(ints):len(ints)]
}

// Raw skips a value of any type and returns its text.
func (s *Scanner) Raw() []byte {
	first := s.Peek()
	start := s.at
	switch first {
	case '{':
		for range s.Object() {
			s.Raw()
		}
	case '[':
		for range s.Array() {
			s.Raw()
		}
	case '"':
		s.Text()
	default:
		if !s.Word("null") && !s.Word("true") && !s.Word("false") {
			s.Number()
		}
	}
	return s.data[start:s.at]
}

// Decode reads a value with encoding/json.
func (s *Scanner) Decode(value any) { s.Fail(json.Unmarshal(s.Raw(), value)) }
