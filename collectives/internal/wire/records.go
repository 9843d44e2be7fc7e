package wire

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// A record is its plaintext's length in two bytes, then the plaintext sealed with AES-128-GCM, with
// the length as additional data and the record's number as the nonce. That is how TLS 1.3 protects
// its records, but crypto/tls would copy every byte twice at each end.
const (
	headerBytes  = 2
	overhead     = headerBytes + 16
	maxPlaintext = 1<<16 - 512
	// recordsPerKey keeps a key under 2^36 bytes, a fifth of the limit in RFC 8446, section 5.5.
	recordsPerKey = 1 << 20
)

var errForged = errors.New("encrypted data was changed on its way")

// records encrypts a data connection, with keys from its TLS handshake.
type records struct {
	sealer, opener direction

	sealed, unsent []byte // unsent is the end of sealed
	arrived        []byte
	unopened       []byte // the end of arrived
	opened         []byte // plaintext that no receiver had room for; it lies in arrived
}

func newRecords(state tls.ConnectionState, self, peer int) (*records, error) {
	const label = "EXPERIMENTAL waypost collectives data"
	out, outErr := state.ExportKeyingMaterial(label, fmt.Append(nil, self), sha256.Size)
	in, inErr := state.ExportKeyingMaterial(label, fmt.Append(nil, peer), sha256.Size)
	return &records{sealer: direction{secret: out}, opener: direction{secret: in}}, cmp.Or(outErr, inErr)
}

// A direction numbers the records that one end sends.
type direction struct {
	secret []byte
	count  uint64
	aead   cipher.AEAD
	nonce  [12]byte
}

// next sets aead and nonce for one more record.
func (d *direction) next() error {
	if d.count%recordsPerKey == 0 {
		key, err := hkdf.Expand(sha256.New, d.secret, fmt.Sprint("key ", d.count/recordsPerKey), 16)
		if err != nil {
			return err
		}
		block, err := aes.NewCipher(key)
		if err != nil {
			return err
		}
		if d.aead, err = cipher.NewGCM(block); err != nil {
			return err
		}
	}
	binary.LittleEndian.PutUint64(d.nonce[:], d.count)
	d.count++
	return nil
}

// write seals the front of the queue, once the kernel has all that was sealed before, and sends.
func (r *records) write(fd int, from *queue) error {
	if len(r.unsent) == 0 {
		r.sealed = r.sealed[:0]
		for from.bytes > 0 && len(r.sealed)+overhead < burstBytes {
			plain := from.first()
			plain = plain[:min(len(plain), maxPlaintext, burstBytes-overhead-len(r.sealed))]
			if err := r.sealer.next(); err != nil {
				return err
			}
			r.sealed = binary.LittleEndian.AppendUint16(slices.Grow(r.sealed, overhead+len(plain)), uint16(len(plain)))
			r.sealed = r.sealer.aead.Seal(r.sealed, r.sealer.nonce[:], plain, r.sealed[len(r.sealed)-headerBytes:])
			from.advance(len(plain))
		}
		r.unsent = r.sealed
	}
	n, err := unix.Write(fd, r.unsent)
	r.unsent = r.unsent[max(n, 0):]
	return err
}

// read fills the queue from what has arrived, and asks the kernel only if that gives nothing.
func (r *records) read(fd int, to *queue) error {
	before := to.bytes
	if err := r.deliver(to); err != nil || to.bytes < before {
		return err
	}
	kept := len(r.unopened)
	r.arrived = slices.Grow(append(r.arrived[:0], r.unopened...), min(2*len(r.arrived)+4096, burstBytes))
	n, err := unix.Read(fd, r.arrived[kept:cap(r.arrived)])
	r.arrived = r.arrived[:kept+max(n, 0)]
	r.unopened = r.arrived
	if err := endOfFile(n, err); err != nil {
		return err
	}
	return r.deliver(to)
}

// deliver opens whole records, straight into the queue's slices where they fit.
func (r *records) deliver(to *queue) error {
	for to.bytes > 0 {
		if len(r.opened) > 0 {
			n := copy(to.first(), r.opened)
			r.opened = r.opened[n:]
			to.advance(n)
			continue
		}
		if len(r.unopened) < headerBytes {
			return nil
		}
		n := int(binary.LittleEndian.Uint16(r.unopened))
		if len(r.unopened) < overhead+n {
			return nil
		}
		header, body := r.unopened[:headerBytes], r.unopened[headerBytes:overhead+n]
		r.unopened = r.unopened[overhead+n:]
		into, fits := body, n <= len(to.first())
		if fits {
			into = to.first()
		}
		if err := r.opener.next(); err != nil {
			return err
		}
		plain, err := r.opener.aead.Open(into[:0], r.opener.nonce[:], body, header)
		switch {
		case err != nil:
			return errForged
		case fits:
			to.advance(n)
		default:
			r.opened = plain
		}
	}
	return nil
}
