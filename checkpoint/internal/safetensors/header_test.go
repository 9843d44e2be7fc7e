package safetensors

import (
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
)

func framed(header string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}

const sound = ` {"b\u00e9":{"shape":[2, 1],"dtype":"F16","data_offsets":[4,8],"other":null},
"a":{"dtype":"F32","shape":[],"data_offsets":[0,4]},
"__metadata__":{"format":"pt","DCP_SHARDING_INFO":"{\"b\\u00e9\": {\"saved_offsets\": [4, 0]}}"}}  `

func TestDecode(t *testing.T) {
	h, index, err := Decode(framed(sound))
	if err != nil || h.Entries[index["bé"]].Box.String() != "[4:6, 0:1]" || index["a"] != 0 || h.DataSize() != 8 {
		t.Fatalf("got %+v, %v", h, err)
	}
	for _, test := range []struct{ old, new, want string }{
		{`"a"`, `"bé"`, "appears twice"},
		{"[4,8]", "[6,10]", "starts at byte 6"},
		{"[4,8]", "[2,6]", "starts at byte 2"},
		{"[4,8]", "[4,9]", "does not fill"},
		{"[4,8]", "[4,8,9]", "more than 2"},
		{"[2, 1]", "[-2, -1]", "whole number"},
		{"[2, 1]", "[4294967296, 4294967296]", "2^50"},
		{`"shape":[],`, "", "needs dtype, shape"},
		{"F16", "F17", "unknown dtype"},
		{"[4, 0]", "[4]", "cannot be at"},
		{`"pt"`, "1", "expected"},
		{"null", strings.Repeat("[", 1000), "nested"},
		{"}}  ", "}} x", "after the end"},
	} {
		if _, _, err := Decode(framed(strings.Replace(sound, test.old, test.new, 1))); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %.30s: got %v, want %q", test.new, err, test.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sound)
	f.Fuzz(func(t *testing.T, header string) {
		h, _, err := Decode(framed(header))
		if err != nil {
			return
		}
		encoded, err := h.Encode(8)
		if err != nil {
			t.Fatal(err)
		}
		if again, _, err := Decode(encoded); err != nil || !reflect.DeepEqual(again.Entries, h.Entries) {
			t.Fatalf("%+v came back as %+v, %v", h, again, err)
		}
	})
}
