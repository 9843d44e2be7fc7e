package process

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// SignalGroup signals the process group that the process was started to lead, if any of it is left.
func (p *Process) SignalGroup(signal syscall.Signal) {
	if p.groupExists() {
		_ = syscall.Kill(-p.PID(), signal)
	}
}

// groupExists stays false once it is, since the group's id may then become another's.
func (p *Process) groupExists() bool {
	if syscall.Kill(-p.PID(), 0) != nil {
		p.disbanded.Store(true)
	}
	return !p.disbanded.Load()
}

// GroupLives reports whether any process of that group still runs. A container may never reap the dead.
func (p *Process) GroupLives() bool {
	if !p.groupExists() {
		return false
	}
	all, _ := filepath.Glob("/proc/[0-9]*/stat")
	return all == nil || slices.ContainsFunc(all, func(path string) bool {
		state, group := readStat(path)
		return group == p.PID() && state != 'Z'
	})
}

// Suspended reports whether a signal has stopped the process. Only Linux tells.
func (p *Process) Suspended() bool {
	state, _ := readStat(fmt.Sprintf("/proc/%d/stat", p.PID()))
	return state == 'T'
}

// readStat returns zeros for a process that has gone.
func readStat(path string) (state rune, group int) {
	stat, _ := os.ReadFile(path)
	var parent int
	_, _ = fmt.Sscanf(string(stat[bytes.LastIndexByte(stat, ')')+1:]), " %c %d %d", &state, &parent, &group)
	return state, group
}
