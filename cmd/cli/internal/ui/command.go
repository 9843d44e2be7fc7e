package ui

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// Group returns a command that only holds others.
func Group(use, short string, commands ...*cobra.Command) *cobra.Command {
	group := MakeGroup(&cobra.Command{Use: use, Short: short})
	group.AddCommand(commands...)
	return group
}

// MakeGroup has a command print its help, and take an unknown subcommand for a usage error.
func MakeGroup(group *cobra.Command) *cobra.Command {
	group.SuggestionsMinimumDistance = 2
	group.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	group.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		hint := ""
		if near := meant(cmd, args[0]); len(near) > 0 {
			hint = fmt.Sprintf("; did you mean %s?", strings.Join(near, " or "))
		}
		return fmt.Errorf("unknown command %q%s", args[0], hint)
	}
	return group
}

// meant returns the commands of that name one level down, or else those of a similar name.
func meant(group *cobra.Command, name string) (near []string) {
	for _, middle := range group.Commands() {
		for _, cmd := range middle.Commands() {
			if cmd.Name() == name && !cmd.Hidden {
				near = append(near, middle.Name()+" "+name)
			}
		}
	}
	if near == nil {
		return group.SuggestionsFor(name)
	}
	return near
}

// Args requires exactly the named arguments, and names the one that is missing.
func Args(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing: %s", names[len(args)], cmd.UseLine())
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q: %s", args[len(names)], cmd.UseLine())
		}
		return nil
	}
}

// JSONFlag adds --json to cmd.
func JSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}
