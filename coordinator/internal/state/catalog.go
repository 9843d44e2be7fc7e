package state

import (
	"cmp"
	"slices"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
)

const catalogPage = 1000

func (m *Machine) updateCatalog(update *pb.UpdateCatalogRequest) Result {
	if update.Replace {
		found := map[string]bool{}
		for _, entry := range update.Committed {
			found[entry.Url] = true
		}
		m.forget(slices.DeleteFunc(slices.Clone(m.byOutput[update.Output]), func(entry *pb.Checkpoint) bool { return found[entry.Url] }))
	}
	for _, entry := range update.Committed {
		if m.byURL[entry.Url] != nil {
			continue
		}
		m.state.LastSequence++
		entry.Job, entry.Output, entry.Sequence, entry.Time = update.Job, update.Output, m.state.LastSequence, cmp.Or(entry.Time, m.now)
		if len(m.state.Catalog) == maxCatalog {
			m.forget([]*pb.Checkpoint{m.state.Catalog[0]})
		}
		m.state.Catalog = append(m.state.Catalog, entry)
		m.indexEntry(entry)
	}
	var deleted []*pb.Checkpoint
	for _, url := range update.DeletedUrls {
		if entry := m.byURL[url]; entry != nil {
			deleted = append(deleted, entry)
		}
	}
	slices.SortFunc(deleted, func(a, b *pb.Checkpoint) int { return cmp.Compare(a.Sequence, b.Sequence) })
	m.forget(slices.Compact(deleted))
	if j, ok := m.byName(update.Job); ok && j.End == nil && j.Spec.Output == update.Output && len(update.Committed) > 0 {
		if step := update.Committed[len(update.Committed)-1].Step; step > j.SavedStep {
			j.SavedStep, j.Restarts = step, 0
		}
	}
	m.changed = append(m.changed, Topic{})
	return Result{}
}

func (m *Machine) indexEntry(entry *pb.Checkpoint) {
	m.byURL[entry.Url], m.byOutput[entry.Output] = entry, append(m.byOutput[entry.Output], entry)
}

// forget removes entries, which are in order of sequence.
func (m *Machine) forget(gone []*pb.Checkpoint) {
	m.state.Catalog = without(m.state.Catalog, gone)
	outputs := map[string][]*pb.Checkpoint{}
	for _, entry := range gone {
		delete(m.byURL, entry.Url)
		outputs[entry.Output] = append(outputs[entry.Output], entry)
	}
	for output, gone := range outputs {
		if m.byOutput[output] = without(m.byOutput[output], gone); len(m.byOutput[output]) == 0 {
			delete(m.byOutput, output)
		}
	}
}

// without removes some of the entries in place. Old ones go most often, so it closes each gap by
// moving the older entries up.
func without(entries, gone []*pb.Checkpoint) []*pb.Checkpoint {
	if len(gone) == 0 {
		return entries
	}
	end := position(entries, gone[len(gone)-1].Sequence)
	for removed := 1; removed <= len(gone); removed++ {
		at := -1
		if removed < len(gone) {
			at = position(entries[:end], gone[len(gone)-1-removed].Sequence)
		}
		copy(entries[at+1+removed:], entries[at+1:end])
		end = at
	}
	clear(entries[:len(gone)])
	return entries[len(gone):]
}

// position is the index of the first entry with at least that sequence.
func position(entries []*pb.Checkpoint, sequence uint64) int {
	i, _ := slices.BinarySearchFunc(entries, sequence, func(e *pb.Checkpoint, s uint64) int { return cmp.Compare(e.Sequence, s) })
	return i
}

// Checkpoints returns a page of the catalog.
func (m *Machine) Checkpoints(query *pb.ListCheckpointsRequest) *pb.ListCheckpointsResponse {
	page, entries := &pb.ListCheckpointsResponse{}, m.state.Catalog
	if query.Output != "" {
		entries = m.byOutput[query.Output]
	}
	for _, entry := range entries[position(entries, query.After):] {
		if entry.Sequence > query.After && (query.Job == "" || query.Job == entry.Job) {
			if page.More = len(page.Checkpoints) == catalogPage; page.More {
				break
			}
			page.Checkpoints = append(page.Checkpoints, entry)
		}
	}
	return page
}

// lastCheckpoint returns the latest entry of an output, or nil.
func (m *Machine) lastCheckpoint(output string) *pb.Checkpoint {
	if entries := m.byOutput[output]; len(entries) > 0 {
		return entries[len(entries)-1]
	}
	return nil
}
