package rig

import "syscall"

// childAttributes keep a child from the terminal's Ctrl-C, and end it if the drill is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
