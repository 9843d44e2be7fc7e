// Package waypost keeps training jobs alive on machines that get taken away.
//
// The command is in cmd/waypost. Go programs save and restore state with package checkpoint,
// communicate with package collectives, and train their own models through package cmd/cli.
package waypost
