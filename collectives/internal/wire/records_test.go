package wire

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// sealedBy returns what a stream would send for each message.
func sealedBy(t *testing.T, s *Stream, messages ...string) (sent [][]byte) {
	for _, message := range messages {
		s.Send([]byte(message))
		if err := s.records.write(-1, &s.out); !errors.Is(err, unix.EBADF) {
			t.Fatal(err)
		}
		sent, s.records.unsent = append(sent, slices.Clone(s.records.unsent)), nil
	}
	return sent
}

func TestOnlyThePeersRecordsOpenInOrder(t *testing.T) {
	meshes, _ := pair(t, true)
	others, _ := pair(t, true)
	from, to := meshes[1].Stream(0), meshes[0].Stream(1)
	const start = recordsPerKey - 1 // the second record has a new key
	for _, d := range []*direction{&from.records.sealer, &to.records.opener, &to.records.sealer, &others[1].Stream(0).records.sealer} {
		if err := d.next(); err != nil {
			t.Fatal(err)
		}
		d.count = start
	}
	firstKey := from.records.sealer.aead
	sent := sealedBy(t, from, "first", "again")
	if from.records.sealer.aead == firstKey {
		t.Error("the key was kept")
	}
	flipped := slices.Clone(sent[1])
	flipped[headerBytes] ^= 1
	shortened := slices.Clone(sent[1])
	shortened[0]--
	for name, arrived := range map[string][][]byte{
		"whole":                 sent,
		"changed":               {sent[0], flipped},
		"shortened":             {sent[0], shortened},
		"repeated":              {sent[0], sent[0]},
		"reordered":             {sent[1], sent[0]},
		"reflected":             sealedBy(t, to, "first", "again"),
		"of another connection": sealedBy(t, others[1].Stream(0), "first", "again"),
	} {
		receiver, got := records{opener: to.records.opener, unopened: bytes.Join(arrived, nil)}, make([]byte, 10)
		var into queue
		into.push(got[:7])
		into.push(got[7:])
		err := receiver.deliver(&into)
		if name == "whole" && (err != nil || string(got) != "firstagain") || name != "whole" && !errors.Is(err, errForged) {
			t.Errorf("records that are %s gave %q and %v", name, got, err)
		}
	}
}
