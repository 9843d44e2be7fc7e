package trainer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/device"
)

// Liveness describes a device's memory over one pass. All of it is reserved before the first step. A
// buffer that is named after a stage holds live data from that stage's forward pass to its backward
// pass, and any other counts as live throughout, so the peak is all that is reserved.
type Liveness struct {
	Limit int64 `json:"limit"`
	Peak  int64 `json:"peak"`
	// Held are the live bytes of state, gradients and scratch, which do not vary.
	Held   []Buffer `json:"held"`
	Stages []Buffer `json:"stages"` // each one's activations, in forward order
	// Largest are the largest of the Buffers that are live at the peak.
	Largest []Buffer `json:"largest"`
	Buffers int      `json:"buffers"`
}

// A Buffer is some named memory.
type Buffer struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	Stage string `json:"stage,omitempty"` // whose activations it holds
}

const largestShown = 30

// Liveness describes a rank's memory, and allocates none of it.
func (p *Plan) Liveness(rank int) Liveness {
	dev := device.DryRun(int64(p.Job.Mesh.DeviceMemory))
	p.charge(dev, rank)
	charged, stages := len(dev.Buffers()), map[string]int{}
	l := Liveness{Limit: int64(p.Job.Mesh.DeviceMemory)}
	for i, stage := range p.Model.Plan(dev, p.setup(rank)) {
		stages[stage.Name], l.Stages = i, append(l.Stages, Buffer{Name: stage.Name})
	}
	scratch := Buffer{Name: "scratch and shared buffers"}
	for i, b := range dev.Buffers() {
		if b.Bytes == 0 {
			continue
		}
		buffer := Buffer{Name: b.Name, Bytes: b.Bytes}
		stage, owned := stages[b.Name]
		// Recomputed stages take turns in the buffers that are named after the first of them.
		for name := b.Name; !owned && !p.Job.Train.Recompute && name != ""; {
			name = name[:max(0, strings.LastIndexByte(name, '.'))]
			stage, owned = stages[name]
		}
		switch {
		case i < charged:
			l.Held = append(l.Held, buffer)
		case owned:
			l.Stages[stage].Bytes += b.Bytes
			buffer.Stage = l.Stages[stage].Name
		default:
			scratch.Bytes += b.Bytes
		}
		l.Largest = append(l.Largest, buffer)
	}
	slices.SortStableFunc(l.Largest, func(a, b Buffer) int { return cmp.Compare(b.Bytes, a.Bytes) })
	l.Peak, l.Held, l.Buffers = dev.Used(), append(l.Held, scratch), len(l.Largest)
	l.Largest = l.Largest[:min(len(l.Largest), largestShown)]
	return l
}

// largestActivations names the first few of Largest that the model allocated, for a message.
func (l Liveness) largestActivations() string {
	var names []string
	for _, b := range l.Largest {
		if len(names) < 3 && !slices.Contains(l.Held, b) {
			names = append(names, fmt.Sprintf("%s (%s)", b.Name, humanize.IBytes(uint64(b.Bytes))))
		}
	}
	return strings.Join(names, ", ")
}
