// Package ckptcmd is `waypost ckpt`.
package ckptcmd

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

// Command returns `waypost ckpt`.
func Command() *cobra.Command {
	group := ui.Group("ckpt", "List, check, compare and convert checkpoints",
		lsCommand(), showCommand(), verifyCommand(), diffCommand(),
		pinCommand(), unpinCommand(), rmCommand(), gcCommand(),
		importCommand(), exportCommand(), cpCommand())
	group.Long = `List, check, compare and convert checkpoints.

OUT is a job's output: a folder or gs://bucket/prefix.
REF is OUT (its latest checkpoint), OUT@STEP, or a checkpoint's own URL.`
	return group
}

// call is one run of a command.
type call struct {
	cmd    *cobra.Command
	args   []string
	asJSON bool
	bar    *progressBar
}

// withRun gives cmd --json and its action. The first interrupt ends the action's context, so that
// it can clean up, and the second ends the process.
func withRun(cmd *cobra.Command, run func(context.Context, *call) error) *cobra.Command {
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The heap is mostly I/O buffers, which are cheap to mark and would otherwise double it.
		debug.SetGCPercent(25)
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop)
		c := &call{cmd, args, *asJSON, newProgressBar(cmd.ErrOrStderr(), cmd.Name())}
		defer c.bar.clear()
		return run(ctx, c)
	}
	return cmd
}

// report prints value as JSON, or else the text.
func (c *call) report(value any, text string) error {
	c.bar.clear()
	if c.asJSON {
		return ui.JSON(c.cmd.OutOrStdout(), value)
	}
	_, err := fmt.Fprint(c.cmd.OutOrStdout(), text)
	return err
}

func (c *call) warnf(format string, args ...any) {
	c.bar.clear()
	c.cmd.PrintErrf("waypost: "+format+"\n", args...)
}

// ranksFlag adds --ranks to a command that calls openWhole.
func ranksFlag(cmd *cobra.Command) *uint32 {
	return cmd.Flags().Uint32("ranks", 0, "confirm that `N` ranks wrote a sharded folder from PyTorch")
}

// openWhole is open for the commands that make something of a source, which refuse one in doubt.
func (c *call) openWhole(ctx context.Context, ref string, ranks uint32) (*convert.Source, error) {
	source, err := convert.Open(ctx, ref)
	if err != nil {
		return nil, err
	}
	if c.warnPassed(source.Reader); ranks > 0 {
		err = source.Confirm(int(ranks))
	} else if source.Doubt() != "" {
		err = fmt.Errorf("%s. Give the number of ranks that saved, as --ranks N", source.Doubt())
	}
	if err != nil {
		source.Close()
		return nil, err
	}
	return source, nil
}

// open opens a checkpoint or a foreign model.
func (c *call) open(ctx context.Context, ref string) (*convert.Source, error) {
	source, err := convert.Open(ctx, ref)
	if err != nil {
		return nil, err
	}
	if c.warnPassed(source.Reader); source.Doubt() != "" {
		c.warnf("%s", source.Doubt())
	}
	return source, nil
}

func (c *call) warnPassed(r *checkpoint.Reader) {
	for _, url := range r.Passed() {
		c.warnf("using step %d, since %s is missing: a newer save is under way or died", r.Info().Step, url)
	}
}

// list lists an output, and names the folders that have no manifest.
func (c *call) list(ctx context.Context, out string) ([]checkpoint.Info, error) {
	infos, missing, err := checkpoint.Survey(ctx, out)
	for _, url := range missing {
		c.warnf("%s is missing: that save is under way or died", url)
	}
	return infos, err
}

func table(rows [][]string) string {
	var aligned, trimmed strings.Builder
	_ = ui.Table(&aligned, rows) // a Builder does not fail
	for line := range strings.Lines(aligned.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

func size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

func count(n int, noun string) string { return english.Plural(n, noun, "") }

// printable quotes a stored name if it would not show as itself on a terminal.
func printable(text string) string {
	if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return !strconv.IsPrint(c) }) {
		return strconv.Quote(text)
	}
	return text
}

// brief cuts a stored value down to fit on a line.
func brief(text string) string {
	const limit = 60
	if utf8.RuneCountInString(text) > limit {
		text = fmt.Sprintf("%.*s...", limit-3, text)
	}
	return printable(text)
}
