package cli

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
)

func commands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if !sub.Hidden && sub.Name() != "completion" { // whose help is cobra's
			all = append(all, commands(sub)...)
		}
	}
	return all
}

var commandLine = regexp.MustCompile(`(?m)^\s*(?:\$ |\w+=\S+ )*waypost (.*)$`)

// checkCommands requires each waypost command in a text to have flags and arguments that exist.
func checkCommands(t *testing.T, where, text string) int {
	t.Helper()
	lines := commandLine.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", " "), -1)
	for _, line := range lines {
		args, err := shlex.Split(line[1])
		if end := slices.IndexFunc(args, func(arg string) bool { return arg != "" && strings.ContainsAny(arg[:1], "|&<>") }); end >= 0 {
			args = args[:end]
		}
		if err = errors.Join(err, parse(args)); err != nil {
			t.Errorf("%s: waypost %s: %v", where, line[1], err)
		}
	}
	return len(lines)
}

func parse(args []string) error {
	root := rootCommand()
	root.InitDefaultVersionFlag()
	cmd, args, err := root.Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(args); err != nil || cmd.Flags().Changed("help") {
		return err
	}
	return errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func TestEveryCommandHasAValidExample(t *testing.T) {
	for _, cmd := range commands(rootCommand()) {
		if checkCommands(t, cmd.CommandPath(), cmd.Example) == 0 && !cmd.HasSubCommands() {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	}
}

// e2e/manual runs the manual's blocks. This checks the commands and flags that its sentences name.
func TestCommandsInTheManualExist(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	found := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, span := range regexp.MustCompile("`waypost ([a-z-][^`]*)`").FindAllStringSubmatch(string(text), -1) {
			found++
			words := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(span[1]))
			cmd, rest, _ := rootCommand().Find(words)
			cmd.InitDefaultHelpFlag()
			cmd.InitDefaultVersionFlag()
			for _, word := range rest {
				if word == "--" {
					break
				}
				flag, isFlag := strings.CutPrefix(word, "--")
				flag, _, _ = strings.Cut(flag, "=")
				if isFlag && cmd.Flags().Lookup(flag) == nil || !isFlag && cmd.HasSubCommands() {
					t.Errorf("%s: %s has no %s", filepath.Base(page), cmd.CommandPath(), word)
				}
			}
		}
	}
	if found == 0 {
		t.Error("the manual names no commands")
	}
}
