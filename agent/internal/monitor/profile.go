package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/internal/profile"
	"github.com/waypost/waypost/internal/trace"
)

const (
	savesKept = 1024
	// warmUp is how many steps a profile at the start leaves out, if the job has them to spare.
	warmUp = 3
)

func (m *Monitor) noteSave(e event.Checkpoint) {
	now := time.Now()
	save := trace.Save{Step: e.Step, Start: now.Add(-time.Duration(e.Seconds * float64(time.Second))), End: now}
	m.saves = append(m.saves[max(0, len(m.saves)-savesKept):], save)
}

func (m *Monitor) respondToProfile(ctx context.Context, subject Subject, topic string, body []byte) ([]byte, error) {
	if topic == profile.RecordTopic {
		first, err := subject.Record(ctx)
		if err != nil {
			return nil, err
		}
		return profile.Encode(first)
	}
	order, err := profile.Decode[trace.Order](body)
	if err != nil {
		return nil, err
	}
	ranks, err := subject.Collect(ctx, order)
	if err != nil {
		return nil, err
	}
	offset, err := m.Client.ClockOffset(ctx)
	if err != nil {
		return nil, err
	}
	for i := range ranks {
		ranks[i].Host, ranks[i].Origin = m.Host, ranks[i].Origin.Add(offset)
	}
	m.mu.Lock()
	saves := slices.Clone(m.saves)
	m.mu.Unlock()
	for _, save := range saves {
		ranks[0].Saves = append(ranks[0].Saves, trace.Save{Step: save.Step, Start: save.Start.Add(offset), End: save.End.Add(offset)})
	}
	return profile.Encode(ranks)
}

// AwaitsProfile reports whether the workers are to record from their first step.
func (m *Monitor) AwaitsProfile() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.Profile != "" && !m.started
}

// takeProfile ends, at the latest, with the generation.
func (m *Monitor) takeProfile(start event.Start) {
	spare := min(max(start.Steps-start.Step-m.ProfileSteps, 0), warmUp)
	capture, err := profile.Take(m.ctx, m.Client, m.Job, trace.Order{First: start.Step + 1 + spare, Steps: m.ProfileSteps})
	if err == nil {
		err = profile.Write(m.Profile, capture)
	}
	if err != nil {
		m.warnf("no profile: %v", err)
		return
	}
	m.Emit(event.Profile{Path: m.Profile, Report: capture.Report()})
}
