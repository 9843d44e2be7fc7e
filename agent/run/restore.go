package run

import (
	"context"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
)

func (r *run) restore(c *call, m *manager) {
	head := c.requests[0]
	r.task(func() func() {
		ctx, cancel := context.WithTimeout(r.waits, c.timeout)
		defer cancel()
		accept := func(reader *checkpoint.Reader) error {
			if head.Verify && r.generation.Index == 0 {
				if err := reader.Verify(ctx, nil); err != nil {
					return err
				}
			}
			return r.transfer(ctx, c, reader)
		}
		var result checkpoint.Restored
		err := r.agree(c)
		switch {
		case err != nil:
		case head.Source != "":
			var reader *checkpoint.Reader
			if reader, err = checkpoint.Open(ctx, head.Source); err == nil {
				defer reader.Close()
				result.Info, err = reader.Info(), accept(reader)
			}
		default:
			result, err = m.Restore(ctx, checkpoint.Ranks{}, checkpoint.RestoreOptions{Step: head.Step, Finite: head.Finite, Accept: accept})
		}
		reply := protocol.Reply{Step: result.Step, URL: result.URL}
		for _, skipped := range result.Skipped {
			reply.Skipped = append(reply.Skipped, skipped.Error())
		}
		return func() {
			if result.Found {
				r.saved, r.progress.Step = result.Step, result.Step
				r.host.Session.SetProgress(r.progress)
				r.host.Emit(event.Restored{Step: result.Step, URL: result.URL})
			}
			r.finish(c, reply, err)
		}
	})
}
