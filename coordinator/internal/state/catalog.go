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
		m.state.Catalog = slices.DeleteFunc(m.state.Catalog, func(entry *pb.Checkpoint) bool {
			gone := entry.Output == update.Output && !found[entry.Url]
			if gone {
				delete(m.byURL, entry.Url)
			}
			return gone
		})
	}
	for _, entry := range update.Committed {
		if m.byURL[entry.Url] != nil {
			continue
		}
		m.state.LastSequence++
		entry.Job, entry.Output, entry.Sequence, entry.Time = update.Job, update.Output, m.state.LastSequence, cmp.Or(entry.Time, m.now)
		if len(m.state.Catalog) == maxCatalog {
			delete(m.byURL, m.state.Catalog[0].Url)
		}
		m.state.Catalog, m.byURL[entry.Url] = appendLatest(m.state.Catalog, entry, maxCatalog), entry
	}
	for _, url := range update.DeletedUrls {
		if entry := m.byURL[url]; entry != nil {
			i := m.position(entry.Sequence)
			m.state.Catalog = slices.Delete(m.state.Catalog, i, i+1)
			delete(m.byURL, url)
		}
	}
	if j, ok := m.byName(update.Job); ok && j.End == nil && j.Spec.Output == update.Output && len(update.Committed) > 0 {
		if step := update.Committed[len(update.Committed)-1].Step; step > j.SavedStep {
			j.SavedStep, j.Restarts = step, 0
		}
	}
	m.changed = append(m.changed, Topic{})
	return Result{}
}

// position is the index of the first entry with at least that sequence.
func (m *Machine) position(sequence uint64) int {
	i, _ := slices.BinarySearchFunc(m.state.Catalog, sequence, func(e *pb.Checkpoint, s uint64) int { return cmp.Compare(e.Sequence, s) })
	return i
}

// Checkpoints returns a page of the catalog.
func (m *Machine) Checkpoints(query *pb.ListCheckpointsRequest) *pb.ListCheckpointsResponse {
	page := &pb.ListCheckpointsResponse{}
	for _, entry := range m.state.Catalog[m.position(query.After):] {
		if entry.Sequence > query.After && cmp.Or(query.Job, entry.Job) == entry.Job && cmp.Or(query.Output, entry.Output) == entry.Output {
			if page.More = len(page.Checkpoints) == catalogPage; page.More {
				break
			}
			page.Checkpoints = append(page.Checkpoints, entry)
		}
	}
	return page
}

// lastCheckpoints returns the latest entry of each of the outputs.
func (m *Machine) lastCheckpoints(outputs ...string) map[string]*pb.Checkpoint {
	last := map[string]*pb.Checkpoint{}
	for _, output := range outputs {
		last[output] = nil
	}
	for i, open := len(m.state.Catalog)-1, len(last); i >= 0 && open > 0; i-- {
		entry := m.state.Catalog[i]
		if found, wanted := last[entry.Output]; wanted && found == nil {
			last[entry.Output] = entry
			open--
		}
	}
	return last
}
