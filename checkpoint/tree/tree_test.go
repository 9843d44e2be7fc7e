package tree_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"testing"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

func Example() {
	flat, err := tree.Flatten(map[string]any{
		"betas": tree.Tuple{0.9, 1.0},
		"state": tree.Dict{{Key: 0, Value: tensor.Of([]float32{1, 2}, 2)}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(flat.JSON), flat.Names)
	// Output: {"map":{"betas":{"tuple":[0.9,1.0]},"state":{"dict":[0,{"tensor":0}]}}} [state.0]
}

func TestNamesAreEscapedOnlyWhereTheyCollide(t *testing.T) {
	type object = map[string]any
	x := func() *tensor.Tensor { return tensor.Of([]bool{true}) }
	for _, test := range []struct {
		state any
		want  []string
	}{
		{object{"a.b%": object{"c@1": []any{x()}}}, []string{"a.b%.c@1.0"}},
		{object{"a": object{"b": x()}, "a.b": x(), "a.c": x()}, []string{"a.b", "a%2Eb", "a.c"}},
		{object{"a": object{"b": x()}, "a.b": x(), "a%2Eb": x()}, []string{"a.b", "a%252Eb", "a%2Eb"}},
		{tree.Dict{{Key: 0, Value: x()}, {Key: "0", Value: x()}, {Key: 1, Value: x()}}, []string{"%=0", "0", "1"}},
		{object{"__metadata__": x(), "": x(), "\xff": x()}, []string{`%=""`, "%5F_metadata__", "%FF"}},
		{object{"a": x().With(sharding.Layout{Kind: sharding.PerRank}), "a@1": x(), "b": x(), "b@1": x()}, []string{"a", "a%401", "b", "b@1"}},
	} {
		if flat, err := tree.Flatten(test.state); err != nil || !slices.Equal(flat.Names, test.want) {
			t.Errorf("got %+v, %v; want %q", flat, err, test.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"map":{"a":[1,-0.0,"x",null,true,{"tensor":0},{"tensor":0}],"b":{"dict":[0,{"bytes":"AA=="},"0",{"float":"NaN"}]}}}`))
	f.Add([]byte(`{"tuple":[{"int":"-ffffffffffffffffff"},{"text":"/w=="},{"per_rank":1}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := tree.Decode(data, []*tensor.Tensor{tensor.Of([]bool{true}), tensor.Of([]byte("[1]"), 3)})
		if err != nil {
			return
		}
		flat, err := tree.Flatten(state)
		if err != nil {
			return
		}
		names := map[string]bool{}
		for _, node := range flat.Nodes {
			names[node.Name] = true
		}
		if state, err = tree.Decode(flat.JSON, flat.Tensors); err != nil || !json.Valid(flat.JSON) || len(names) != len(flat.Nodes) {
			t.Fatalf("%s has names %v and decodes with %v", flat.JSON, names, err)
		}
		if parsed, err := tree.Parse(flat.JSON, flat.Tensors); err != nil || !slices.Equal(parsed.Names, flat.Names) {
			t.Fatalf("%s parses as %+v, %v", flat.JSON, parsed, err)
		}
		if again, err := tree.Flatten(state); err != nil || !bytes.Equal(again.JSON, flat.JSON) {
			t.Fatalf("%s came back as %+v, %v", flat.JSON, again, err)
		}
	})
}
