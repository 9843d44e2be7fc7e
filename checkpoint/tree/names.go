package tree

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/waypost/waypost/checkpoint/internal/safetensors"
	"github.com/waypost/waypost/sharding"
)

// RankName returns the name under which rank's copy of a per-rank value is stored.
func RankName(name string, rank int) string { return name + "@" + strconv.Itoa(rank) }

// Path returns node i's path with every key escaped. No other path gives the same string.
func (f *Flat) Path(i int) string {
	switch node := f.Nodes[i]; node.Parent {
	case -1:
		return ""
	case 0:
		return escapeKey(node.Key)
	default:
		return f.Path(node.Parent) + "." + escapeKey(node.Key)
	}
}

func (f *flattener) join(parent int, key any) string {
	switch {
	case parent < 0:
		return ""
	case parent == 0:
		return keyText(key)
	}
	return f.Nodes[parent].Name + "." + keyText(key)
}

func keyText(key any) string {
	switch key := key.(type) {
	case string:
		return key
	case Index:
		return strconv.Itoa(int(key))
	}
	text, _ := encodePlain(key, 0) // the key's container reports the error
	return string(text)
}

// escapeKey percent-encodes a string. Other keys, and the empty string, become "%=" and their JSON.
func escapeKey(key any) string {
	var b []byte
	text := keyText(key)
	if _, isIndex := key.(Index); key == "" {
		return `%=""`
	} else if _, isText := key.(string); !isText && !isIndex {
		b = []byte("%=")
	}
	valid := utf8.ValidString(text)
	for i := range len(text) {
		if c := text[i]; c == '%' || c == '.' || c == '@' || c >= utf8.RuneSelf && !valid || i == 0 && text == safetensors.MetadataKey {
			b = fmt.Appendf(b, "%%%02X", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}

// separate gives its escaped path to each node whose name is taken twice or cannot be stored.
func (f *flattener) separate() error {
	owners := make(map[string]int, len(f.Nodes))
	var clashing []int
	claim := func(i int) {
		if other, taken := owners[f.Nodes[i].Name]; taken && other != i {
			clashing = append(clashing, other, i)
		}
		owners[f.Nodes[i].Name] = i
	}
	for i := range f.Nodes {
		claim(i)
	}
	for i := range f.Nodes {
		if name := f.Nodes[i].Name; name == safetensors.MetadataKey || !utf8.ValidString(name) || f.likeRankName(name, owners) {
			clashing = append(clashing, i)
		}
	}
	paths := map[string]bool{}
	for len(clashing) > 0 {
		i := clashing[0]
		if clashing = clashing[1:]; f.Nodes[i].Escaped {
			continue
		}
		path := f.Path(i)
		if paths[path] {
			return fmt.Errorf("%.200q: the key appears twice", f.Nodes[i].Name)
		}
		f.Nodes[i].Name, f.Nodes[i].Escaped, paths[path] = path, true, true
		claim(i)
	}
	return nil
}

// likeRankName reports whether name could be the RankName of another node.
func (f *flattener) likeRankName(name string, owners map[string]int) bool {
	rest := strings.TrimRight(name, "0123456789")
	base, found := strings.CutSuffix(rest, "@")
	if !found || rest == name {
		return false
	}
	other, taken := owners[base]
	if !taken {
		return strings.Contains(base, "%") // it may become another node's escaped path
	}
	index := f.Nodes[other].Tensor
	return index >= 0 && f.Tensors[index].Layout.Kind == sharding.PerRank || strings.Contains(base, "%")
}
