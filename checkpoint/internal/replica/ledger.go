// Package replica checks that ranks which should hold the same value do, while each host sends one
// number however many values it has.
//
// The holders of a value sit in a ring. Each adds a hash of its value and its own seat, and
// subtracts a hash of its value and the next seat. Over all hosts the terms cancel if and only if,
// barring a 64-bit collision, all agree. If they do not, a few rounds of sums by the names' hashes
// narrow down to a name.
package replica

import (
	"slices"

	"github.com/zeebo/xxh3"
)

// Seat is a rank's position among the Count holders of a value.
type Seat struct{ Index, Count int }

// Ledger holds one host's terms.
type Ledger struct{ terms []term }

type term struct {
	name       string
	key, value uint64
}

// Add enters the hash of the value that the holder in seat has under name.
func (l *Ledger) Add(name string, hash uint64, seat Seat) {
	if seat.Count > 1 {
		key := xxh3.HashString(name)
		hash = Mix(key, hash)
		value := Mix(hash, uint64(seat.Index)) - Mix(hash, uint64((seat.Index+1)%seat.Count))
		l.terms = append(l.terms, term{name, key, value})
	}
}

// Mix combines a hash with a number.
func Mix(hash, n uint64) uint64 {
	x := hash + (n+1)*0x9E3779B97F4A7C15
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}

// Sum returns this host's share of a total that is zero if all agree.
func (l *Ledger) Sum() (sum uint64) {
	for _, t := range l.terms {
		sum += t.value
	}
	return sum
}

// Search is the state of the search for a name whose holders disagree. It starts as the zero value.
type Search struct {
	Prefix uint64 // the low Bits of the name's hash
	Bits   int
	Found  bool
	Name   string
}

// Probe is one host's answer in a round of a search.
type Probe struct {
	Sums  [256]uint64 // by the next byte of the names' hashes
	Names []string    // up to two of the names still in question
}

// Probe returns this host's answer in the given round.
func (l *Ledger) Probe(s Search) (probe Probe) {
	for _, t := range l.terms {
		if t.key&(1<<s.Bits-1) == s.Prefix {
			probe.Sums[uint8(t.key>>s.Bits)] += t.value
			probe.note(t.name)
		}
	}
	return probe
}

func (p *Probe) note(name string) {
	const limit = 1000
	if name = name[:min(len(name), limit)]; len(p.Names) < 2 && !slices.Contains(p.Names, name) {
		p.Names = append(p.Names, name)
	}
}

// Next advances the search, given every host's answer.
func (s Search) Next(probes []Probe) Search {
	var total Probe
	for _, probe := range probes {
		for i, sum := range probe.Sums {
			total.Sums[i] += sum
		}
		for _, name := range probe.Names {
			total.note(name)
		}
	}
	bucket := slices.IndexFunc(total.Sums[:], func(sum uint64) bool { return sum != 0 })
	if len(total.Names) < 2 || s.Bits == 64 || bucket < 0 {
		return Search{Found: true, Name: append(total.Names, "")[0]}
	}
	return Search{Prefix: s.Prefix | uint64(bucket)<<s.Bits, Bits: s.Bits + 8}
}
