package ckptcmd

import (
	"strings"
	"testing"

	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/sharding"
)

func TestDraw(t *testing.T) {
	for _, c := range []struct {
		mesh  string
		spec  sharding.Spec
		shape []int
		want  string
	}{
		{"a=2", sharding.Spec{nil, nil, {"a"}}, []int{2, 3, 4}, "dim 2 0:2   dim 2 2:4\n"},
		{"a=2,b=2,c=2", sharding.Spec{{"a"}, {"b"}, {"c"}}, []int{2, 2, 2}, "  [1:2, 1:2, 1:2]  rank 7\n"},
		{"a=100", sharding.Spec{{"a"}}, []int{100}, "  [63:64]  rank 63\n  and 36 more"},
		{"a=1", nil, nil, "  []  rank 0\n"},
	} {
		mesh, _ := sharding.ParseMesh(c.mesh)
		described := inspect.Tensor{Shape: c.shape}
		for rank := range mesh.Size() {
			described.Placement = append(described.Placement, inspect.Place{Box: c.spec.Box(mesh, c.shape, rank), Ranks: []int{rank}})
		}
		if got := draw(described); !strings.Contains(got, c.want) {
			t.Errorf("%v on %v: got\n%swant %q in it", c.spec, mesh, got, c.want)
		}
	}
	if got, want := rankList([]int{0, 1, 2, 4, 6, 8, 10}), "ranks 0-2,4,6,8,... (7)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStoredNamesCannotSteerTheTerminal(t *testing.T) {
	if got := printable("a\x1b[2J\tb"); got != `"a\x1b[2J\tb"` {
		t.Errorf("got %s", got)
	}
}
