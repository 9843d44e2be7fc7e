package jobcmd

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
)

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List running and recently ended jobs",
		Example: "  waypost job ls\n  waypost job ls --coordinator a:7070,b:7070 --json",
		Args:    ui.Args(),
	}
	flags, asJSON := connect.AddFlags(cmd, connect.Patience), ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		jobs, err := flags.Jobs(ctx, warner(cmd))
		if err != nil {
			return err
		}
		objects, rows := []any{}, [][]string{{"JOB", "STATE", "STEP", "HOSTS", "STARTED", "OUTPUT"}}
		for _, job := range jobs {
			object := connect.Plain(job.Job)
			delete(object, "hosts")
			delete(object, "history")
			object["coordinator"] = job.Address
			objects = append(objects, object)
			rows = append(rows, []string{job.Name, job.State, steps(job.Job), fmt.Sprint(job.HostCount), humanize.Time(job.Started.AsTime()), job.Output})
		}
		if *asJSON {
			return ui.JSON(cmd.OutOrStdout(), objects)
		}
		return ui.Table(cmd.OutOrStdout(), rows)
	}
	return cmd
}

func steps(job *pb.Job) string {
	if job.Steps == 0 {
		return fmt.Sprint(job.Step)
	}
	return fmt.Sprintf("%d/%d", job.Step, job.Steps)
}

func status(ctx context.Context, c call) error {
	job, err := c.Client.Job(ctx, c.Name)
	if err != nil {
		return err
	}
	w := c.cmd.OutOrStdout()
	if c.asJSON {
		return ui.JSON(w, connect.Plain(job))
	}
	if err := ui.Table(w, facts(job)); err != nil {
		return err
	}
	hosts := [][]string{{"HOST", "STATE", "STEP", "SILENT", "RANKS (PID)"}}
	for _, host := range job.Hosts {
		hosts = append(hosts, []string{host.Host.Name, hostState(host), fmt.Sprint(host.Progress.GetStep()), host.Silent.AsDuration().String(), ranks(host)})
	}
	history := [][]string{{"TIME", "EVENT"}}
	for _, event := range job.History {
		history = append(history, []string{clock(event.Time.AsTime()), strings.Join(strings.Fields(event.Text), " ")})
	}
	return sections(w, hosts, history)
}

// sections prints the tables that have rows below their heading.
func sections(w io.Writer, tables ...[][]string) error {
	for _, table := range tables {
		if len(table) > 1 {
			fmt.Fprintln(w)
			if err := ui.Table(w, table); err != nil {
				return err
			}
		}
	}
	return nil
}

func facts(job *pb.Job) [][]string {
	state := job.State
	if cause := job.End.GetCause(); cause != "" {
		state += ": " + cause
	}
	rows := [][]string{{"job", job.Name}, {"state", state}, {"generation", fmt.Sprint(job.Generation)}, {"step", steps(job)}}
	if job.Loss != nil {
		rows = append(rows, []string{"loss", strconv.FormatFloat(*job.Loss, 'f', 4, 64)})
	}
	if round := job.Round; round != nil {
		where := "being agreed"
		if round.Step != nil {
			where = fmt.Sprint("at step ", *round.Step)
		}
		rows = append(rows, []string{"sync point", fmt.Sprintf("%s, to %v", where, coordinator.Action(round.Action))})
	}
	saved := "none"
	if last := job.LastCheckpoint; last != nil {
		saved = fmt.Sprintf("step %d, %s: %s", last.Step, humanize.Time(last.Time.AsTime()), last.Url)
	}
	return append(rows, []string{"output", job.Output}, []string{"last checkpoint", saved})
}

func hostState(host *pb.HostStatus) string {
	if deadline := host.Notice.GetDeadline(); deadline != nil {
		return fmt.Sprintf("%s, going in %v", host.State, max(0, time.Until(deadline.AsTime()).Round(time.Second)))
	}
	return host.State
}

// ranks writes each run of consecutive ranks in one process as "0-3 (4242)".
func ranks(host *pb.HostStatus) string {
	var runs []string
	for workers := host.Progress.GetWorkers(); len(workers) > 0; {
		first, n := workers[0], 1
		for n < len(workers) && workers[n].Pid == first.Pid && workers[n].Rank == first.Rank+int32(n) {
			n++
		}
		run := fmt.Sprint(first.Rank)
		if n > 1 {
			run += fmt.Sprint("-", workers[n-1].Rank)
		}
		runs, workers = append(runs, fmt.Sprintf("%s (%d)", run, first.Pid)), workers[n:]
	}
	return strings.Join(runs, ", ")
}
