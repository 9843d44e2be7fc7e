package floatzip

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"pgregory.net/rapid"
)

type kind struct {
	name  string
	width int
	limit float64 // of the encoded size over the original
	value func(r *rand.Rand) uint64
}

func weight(r *rand.Rand) uint64 { return uint64(math.Float32bits(float32(r.NormFloat64() * 0.02))) }

var kinds = []kind{
	{"bf16", 2, 0.68, func(r *rand.Rand) uint64 { return weight(r) >> 16 }},
	{"fp32", 4, 0.85, weight},
	{"fp32 from bf16", 4, 0.34, func(r *rand.Rand) uint64 { return weight(r) &^ 0xffff }},
	{"fp64", 8, 0.93, func(r *rand.Rand) uint64 { return math.Float64bits(r.NormFloat64()) }},
	{"token ids", 8, 0.26, func(r *rand.Rand) uint64 { return r.Uint64N(50257) }},
	{"bool", 1, 0.13, func(r *rand.Rand) uint64 { return r.Uint64N(2) }},
	{"zeros", 4, 0.001, func(*rand.Rand) uint64 { return 0 }},
	{"noise", 4, 1.001, (*rand.Rand).Uint64},
}

func (k kind) block(size int) []byte {
	r := rand.New(rand.NewPCG(1, 2))
	data := make([]byte, 0, size+8)
	for len(data) < size {
		data = binary.LittleEndian.AppendUint64(data, k.value(r))[:len(data)+k.width]
	}
	return data[:size]
}

func TestSizes(t *testing.T) {
	for _, k := range kinds {
		data := k.block(1 << 20)
		if ratio := float64(len(Encode(nil, data, k.width))) / float64(len(data)); ratio > k.limit {
			t.Errorf("%s: %.4f of the size is left, want at most %v", k.name, ratio, k.limit)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.IntRange(0, 300), rapid.IntRange(0, 600_000)).Draw(t, "size")
		data := kinds[rapid.IntRange(0, len(kinds)-1).Draw(t, "kind")].block(size)
		if err := roundTrip(data, rapid.IntRange(0, 9).Draw(t, "width")); err != nil {
			t.Fatal(err)
		}
	})
}

func roundTrip(data []byte, width int) error {
	coded := Encode([]byte("before"), data, width)[len("before"):]
	if len(coded) > Bound(len(data)) {
		return errors.New("the bound is exceeded")
	}
	got := bytes.Repeat([]byte{0xa5}, len(data))
	if err := Decode(got, coded); err != nil {
		return err
	}
	if !bytes.Equal(got, data) {
		return errors.New("the bytes differ")
	}
	if !errors.Is(Decode(got, coded[:len(coded)-1]), errCorrupt) || !errors.Is(Decode(got, append(coded, 0)), errCorrupt) {
		return errors.New("a block of the wrong length is accepted")
	}
	return nil
}

// The sample has all three kinds of plane, and a tail.
func TestStoredSampleDecodes(t *testing.T) {
	coded, err := os.ReadFile("testdata/sample.bin")
	if err != nil {
		t.Fatal(err)
	}
	want := sample()
	got := make([]byte, len(want))
	if err := Decode(got, coded); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the sample decodes to other bytes (%v)", err)
	}
}

func sample() (data []byte) {
	for i := range 203 {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(i*i*7919%1000-500)/7)&^0xff)
	}
	return data
}

func FuzzDecode(f *testing.F) {
	for _, k := range kinds {
		f.Add(Encode(nil, k.block(2051), k.width), uint16(2051))
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint16) {
		guarded := make([]byte, int(size)+64)
		if err := Decode(guarded[:size], data); err != nil && !errors.Is(err, errCorrupt) {
			t.Fatal(err)
		}
		if !bytes.Equal(guarded[size:], make([]byte, 64)) {
			t.Fatal("wrote past the destination")
		}
		if err := roundTrip(data, int(size%9)); err != nil {
			t.Fatal(err)
		}
	})
}

// BenchmarkCodec works through 64 MiB in blocks of 1 MiB, on one core.
func BenchmarkCodec(b *testing.B) {
	const block, blocks = 1 << 20, 64
	for _, k := range kinds[:2] {
		data, coded, total := k.block(block*blocks), make([][]byte, blocks), 0
		for i := range coded {
			coded[i] = Encode(nil, data[i*block:][:block], k.width)
			total += len(coded[i])
		}
		b.Run(k.name+"/encode", func(b *testing.B) {
			b.SetBytes(block)
			for i := 0; b.Loop(); i = (i + 1) % blocks {
				Encode(coded[i][:0], data[i*block:][:block], k.width)
			}
			b.ReportMetric(100*float64(total)/float64(len(data)), "%left")
		})
		b.Run(k.name+"/decode", func(b *testing.B) {
			b.SetBytes(block)
			for i := 0; b.Loop(); i = (i + 1) % blocks {
				if err := Decode(data[i*block:][:block], coded[i]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
