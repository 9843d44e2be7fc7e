package ckptcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/storage"
)

// catalogFlags turn `ckpt ls` from storage to a coordinator's catalog.
type catalogFlags struct {
	*connect.Flags
	job   string
	watch bool
}

func addCatalogFlags(cmd *cobra.Command) *catalogFlags {
	f := &catalogFlags{Flags: connect.AddFlags(cmd, connect.Patience)}
	cmd.Flags().StringVar(&f.job, "job", "", "list the catalog's entries for the job of this `NAME`")
	cmd.Flags().BoolVar(&f.watch, "watch", false, "list the catalog's entries, and then each new commit, one a line")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if f.given() && len(args) == 0 {
			return nil
		}
		return ui.Args("OUT")(cmd, args)
	}
	return f
}

func (f *catalogFlags) given() bool { return len(f.Addresses) > 0 || f.job != "" || f.watch }

var catalogField = regexp.MustCompile(`^\s*(step|age|bytes|reason)\s*($|[<=!>])`)

func (f *catalogFlags) check(query inspect.Query) error {
	for _, use := range append([]string{cmp.Or(query.Sort, "step")}, query.Where...) {
		if !catalogField.MatchString(use) {
			return fmt.Errorf("%q: the catalog has only step, age, bytes and reason; `waypost ckpt ls OUT` has the rest", use)
		}
	}
	if f.watch && (query.Sort != "" || query.Reverse) {
		return errors.New("--watch prints in commit order, so it takes neither --sort nor --reverse")
	}
	_, err := query.Apply(nil, time.Now())
	return err
}

func (f *catalogFlags) list(ctx context.Context, c *call, query inspect.Query) error {
	if err := f.check(query); err != nil {
		return ui.Usage(err)
	}
	client, selection, err := f.open(ctx, c)
	if err != nil {
		return err
	}
	defer client.Close()
	if f.watch {
		return f.follow(ctx, c, client, selection, query)
	}
	entries, err := client.Checkpoints(ctx, selection)
	if err == nil {
		entries, err = filter(entries, query)
	}
	if err != nil {
		return err
	}
	rows := [][]string{{"JOB", "STEP", "SAVED", "SIZE", "REASON", "URL"}}
	for _, e := range entries {
		rows = append(rows, []string{e.Job, strconv.FormatInt(e.Step, 10), humanize.Time(e.Time), size(e.Bytes), brief(e.Reason), e.URL})
	}
	return c.report(entries, table(rows))
}

// open finds the coordinator, which without --coordinator is that of a job on this host.
func (f *catalogFlags) open(ctx context.Context, c *call) (*coordinator.Client, coordinator.CatalogQuery, error) {
	selection := coordinator.CatalogQuery{Job: f.job}
	if len(c.args) > 0 {
		store, err := storage.Open(ctx, c.args[0])
		if err != nil {
			return nil, selection, err
		}
		defer store.Close()
		selection.Output = store.URL("")
	}
	if len(f.Addresses) > 0 {
		client, err := f.Client()
		return client, selection, err
	}
	job, err := f.JobAt(ctx, f.job, selection.Output, func(err error) { c.warnf("skipping a job: %v", err) })
	return job.Client, coordinator.CatalogQuery{Job: job.GetName(), Output: job.GetOutput()}, err
}

// follow prints entries until --limit, an interrupt, or the end of a job on this host.
func (f *catalogFlags) follow(ctx context.Context, c *call, client *coordinator.Client, selection coordinator.CatalogQuery, query inspect.Query) error {
	var failure error
	var lastURL string
	printed := 0
	show := func(e coordinator.Checkpoint) bool {
		var kept []coordinator.Checkpoint
		if kept, failure = filter([]coordinator.Checkpoint{e}, query); len(kept) > 0 {
			failure = c.report(e, fmt.Sprintf("%s  step %d  %s  %s  %s\n", e.Job, e.Step, size(e.Bytes), brief(e.Reason), e.URL))
			printed++
		}
		lastURL = e.URL
		return failure == nil && (query.Limit == 0 || printed < query.Limit)
	}
	err := client.WatchCheckpoints(ctx, selection, show)
	if ctx.Err() != nil {
		return nil
	}
	if len(f.Addresses) > 0 || !errors.Is(err, coordinator.ErrUnreachable) {
		return cmp.Or(err, failure)
	}
	// The job has exited, perhaps right after a commit that only storage can still tell of.
	infos, err := checkpoint.List(ctx, selection.Output)
	for _, i := range infos[slices.IndexFunc(infos, func(i checkpoint.Info) bool { return i.URL == lastURL })+1:] {
		if i.Problem == "" && !show(coordinator.Checkpoint{Step: i.Step, URL: i.URL, Bytes: i.Bytes, Reason: i.Reason, Time: i.Time, Job: selection.Job, Output: selection.Output}) {
			break
		}
	}
	return cmp.Or(err, failure)
}

func filter(entries []coordinator.Checkpoint, query inspect.Query) ([]coordinator.Checkpoint, error) {
	infos := make([]checkpoint.Info, len(entries))
	for i, e := range entries {
		infos[i] = checkpoint.Info{Step: e.Step, Bytes: e.Bytes, Reason: e.Reason, Time: e.Time, Sequence: int64(i)}
	}
	infos, err := query.Apply(infos, time.Now())
	kept := make([]coordinator.Checkpoint, len(infos))
	for i, info := range infos {
		kept[i] = entries[info.Sequence]
	}
	return kept, err
}
