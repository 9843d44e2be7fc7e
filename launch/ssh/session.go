package ssh

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/ssh/internal/remote"
)

const chunkBytes = 64 << 10

// A session is the connection over which a host gets its order and runs its agent.
type session struct {
	*conn
	decoder *gob.Decoder
	sending sync.Mutex
	encoder *gob.Encoder
}

// open starts the binary on a host and gives it its order.
func (p *plan) open(ctx context.Context, host Host, order *remote.Order) (*session, error) {
	k, err := p.dial(ctx, p.command(host, serveScript, p.binary.remote), nil)
	if err != nil {
		return nil, err
	}
	s := &session{conn: k, decoder: gob.NewDecoder(k.output), encoder: gob.NewEncoder(k)}
	s.send(remote.Request{Step: remote.Prepare, Order: order})
	go func() {
		for {
			select {
			case <-time.After(p.Timeout / 8):
				s.send(remote.Request{Step: remote.Ping})
			case <-k.done:
				return
			}
		}
	}()
	_, err = s.answer()
	return s, err
}

// send reports success. After a failure the host sees its input end, and the next read says why.
func (s *session) send(request remote.Request) bool {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.encoder.Encode(request) != nil {
		s.stdin.Close()
		return false
	}
	return true
}

// next returns the host's next report. A failure that it reports is an error too.
func (s *session) next() (remote.Report, error) {
	var report remote.Report
	if err := s.decoder.Decode(&report); err != nil {
		return report, s.fail(err)
	}
	if report.Kind == remote.Failed {
		return report, errors.New(report.Text)
	}
	return report, nil
}

// answer is next, with a deadline.
func (s *session) answer() (remote.Report, error) {
	_ = s.stdout.SetReadDeadline(time.Now().Add(2 * s.timeout)) // the host may use up one timeout itself
	defer s.stdout.SetReadDeadline(time.Time{})                 //nolint:errcheck // fails only once closed
	return s.next()
}

// supply has the host check its way to the coordinators, and sends it the files that it lacks.
func (s *session) supply(files []launch.File) error {
	s.send(remote.Request{Step: remote.Reach})
	report, err := s.answer()
	if err != nil {
		return err
	}
	buffer := make([]byte, chunkBytes)
	for _, i := range report.Needed {
		if i < 0 || i >= len(files) {
			return fmt.Errorf("it asked for file %d of %d", i, len(files))
		}
		if err := s.sendFile(files[i], buffer); err != nil {
			return fmt.Errorf("send %s: %w", files[i].Path, err)
		}
	}
	s.send(remote.Request{Step: remote.Store})
	_, err = s.answer()
	return err
}

func (s *session) sendFile(file launch.File, buffer []byte) error {
	in, err := os.Open(file.Path)
	if err != nil {
		return err
	}
	defer in.Close()
	for left := file.Size; left > 0; left -= chunkBytes {
		chunk := buffer[:min(left, chunkBytes)]
		if _, err := io.ReadFull(in, chunk); err != nil {
			return fmt.Errorf("has it changed? %w", err)
		}
		if !s.send(remote.Request{Step: remote.Chunk, Data: chunk}) {
			break // the host's answer says why
		}
	}
	return nil
}
