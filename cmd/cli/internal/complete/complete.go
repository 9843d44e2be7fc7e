// Package complete completes values in a shell. It goes by what help already says: the names of a
// command's arguments, and the names of its flags and of their values.
package complete

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/drill"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/trainer/job"
)

// patience bounds the wait of someone who has pressed Tab.
const patience = 5 * time.Second

// Install gives completion to cmd and all below it.
func Install(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		Install(sub)
	}
	if !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = arguments
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.NoOptDefVal == "" { // it takes a value
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, forFlag(flag)) // fails only for a second one, and the first then stays
		}
	})
}

func arguments(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case slices.Contains(names, "train|run"):
		return launched(cmd, args, word)
	case slices.Contains(names, "--"): // a program and its arguments
		return paths(cmd, args, word)
	case len(args) >= len(names):
		return cobra.NoFileCompletions(cmd, args, word)
	}
	switch strings.Trim(names[len(args)], "[]") {
	case "REF":
		return refs(cmd, args, word)
	case "OUT", "DIR":
		return folders(cmd, args, word)
	case "NAME":
		return jobs(cmd, args, word)
	case "JOB.yaml", "FILE", "PATH":
		return paths(cmd, args, word)
	}
	return cobra.NoFileCompletions(cmd, args, word)
}

// launched completes the command after a launcher's "--".
func launched(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	switch {
	case len(args) == 0:
		return among("train", "run")(cmd, args, word)
	case args[len(args)-1] == "--set":
		return settings(cmd, args, word)
	}
	return paths(cmd, args, word)
}

// choices matches a list like "a, b or c" that begins or ends a flag's help.
var choices = regexp.MustCompile(`(?:^|: )((?:[\w-]+, )*[\w-]+ or [\w-]+)$`)

func forFlag(flag *pflag.Flag) cobra.CompletionFunc {
	value, usage := pflag.UnquoteUsage(flag)
	switch list := choices.FindStringSubmatch(usage); {
	case flag.Name == "set":
		return settings
	case flag.Name == "job":
		return jobs
	case flag.Name == "scenario":
		var all []string
		for _, s := range drill.Scenarios() {
			all = append(all, cobra.CompletionWithDesc(s.Name, s.Description))
		}
		return among(all...)
	case list != nil:
		return among(strings.Split(strings.Replace(list[1], " or ", ", ", 1), ", ")...)
	case flag.Name == "dir", value == "OUT":
		return folders
	case value == "FILE", value == "PATH":
		return paths
	}
	return cobra.NoFileCompletions
}

var (
	paths   = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	folders = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
)

func among(words ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
		return slices.DeleteFunc(slices.Clone(words), func(w string) bool { return !strings.HasPrefix(w, word) }), cobra.ShellCompDirectiveNoFileComp
	}
}

// settings completes KEY=VALUE.
func settings(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	var all []string
	if key, _, valued := strings.Cut(word, "="); valued {
		for _, choice := range job.Choices(key) {
			all = append(all, key+"="+choice)
		}
		if all == nil {
			return paths(cmd, args, word)
		}
		return among(all...)(cmd, args, word)
	}
	for _, key := range job.Keys() {
		all = append(all, key+"=")
	}
	all, directive := among(all...)(cmd, args, word)
	return all, directive | cobra.ShellCompDirectiveNoSpace
}

// jobs completes the names of this user's jobs on this host. A key press reaches no other.
func jobs(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), patience)
	defer cancel()
	found, _ := (&connect.Flags{Timeout: patience}).Jobs(ctx, func(error) {})
	var names []string
	for _, j := range found {
		names = append(names, j.Name)
	}
	return among(names...)(cmd, args, word)
}

// refs completes paths, and the steps of an output on disk.
func refs(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	at := strings.LastIndex(word, "@")
	if at < 1 || !storage.IsLocal(word) {
		return paths(cmd, args, word)
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), patience)
	defer cancel()
	infos, _ := checkpoint.List(ctx, word[:at])
	var all []string
	for _, info := range infos {
		all = append(all, fmt.Sprintf("%s@%d", word[:at], info.Step))
	}
	return among(slices.Compact(all)...)(cmd, args, word)
}
