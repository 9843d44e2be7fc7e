package jsonscan

import (
	"fmt"
	"strconv"
)

// AppendString appends text, which must be UTF-8, as a JSON string.
func AppendString[T string | []byte](b []byte, text T) []byte {
	b = append(b, '"')
	start := 0
	for i := range len(text) {
		if c := text[i]; ordinary[c] {
			continue
		} else if c == '"' || c == '\\' {
			b, start = append(append(b, text[start:i]...), '\\'), i
		} else if c < ' ' {
			b, start = fmt.Appendf(append(b, text[start:i]...), `\u%04x`, c), i+1
		}
	}
	return append(append(b, text[start:]...), '"')
}

// AppendInt appends n.
func AppendInt(b []byte, n int) []byte { return strconv.AppendInt(b, int64(n), 10) }

// AppendInts appends a JSON array.
func AppendInts(b []byte, ints ...int) []byte {
	b = append(b, '[')
	for i, n := range ints {
		b = AppendInt(Comma(b, i), n)
	}
	return append(b, ']')
}

// Comma appends the separator that goes before element i.
func Comma(b []byte, i int) []byte {
	if i == 0 {
		return b
	}
	return append(b, ',')
}
