package ui_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/internal/jobtest"
)

// A sheet gathers timings, with a column for each case, and prints them as a Markdown table.
type sheet struct {
	columns, rows []string
	cells         map[string][]string
}

// time records the median milliseconds of some runs in the latest column.
func (s *sheet) time(row string, runs int, run func()) {
	times := make([]time.Duration, runs)
	for i := range times {
		start := time.Now()
		run()
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	s.note(row, times[runs/2].Seconds()*1e3)
}

func (s *sheet) note(row string, value float64) {
	if s.cells == nil {
		s.cells = map[string][]string{}
	}
	if s.cells[row] == nil {
		s.rows = append(s.rows, row)
	}
	format := map[bool]string{true: "%.3g", false: "%.0f"}[value < 100]
	s.cells[row] = append(append(s.cells[row], make([]string, len(s.columns)-1-len(s.cells[row]))...), fmt.Sprintf(format, value))
}

func (s *sheet) print(title string) {
	fmt.Printf("\n### %s\n\n| | %s |\n|%s\n", title, strings.Join(s.columns, " | "), strings.Repeat(" --- |", len(s.columns)+1))
	for _, row := range s.rows {
		fmt.Printf("| %s | %s |\n", row, strings.Join(s.cells[row], " | "))
	}
}

func (c cluster) client(t testing.TB) *coordinator.Client {
	secret, err := coordinator.LoadSecret(c.secret)
	check(t, err)
	client, err := coordinator.New(coordinator.Options{Addresses: strings.Split(c.addresses, ","), Secret: secret})
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// BenchmarkCoordinator times three nodes in one process through gRPC, the command line and the page's
// server. The jobs are sessions of this process with eight ranks each; the first has a full log and history.
func BenchmarkCoordinator(b *testing.B) {
	var s sheet
	for _, size := range []struct{ jobs, checkpoints int }{{1, 10}, {1, 10_000}, {1000, 10_000}, {1000, 100_000}} {
		s.columns = append(s.columns, fmt.Sprintf("Jobs %d, checkpoints %d", size.jobs, size.checkpoints))
		timeCoordinator(b, &s, size.jobs, size.checkpoints)
	}
	s.print("The coordinator, milliseconds")
}

func timeCoordinator(b *testing.B, s *sheet, jobs, checkpoints int) {
	ctx, dir := b.Context(), b.TempDir()
	const port = "20700" // a restarted node needs its old address
	c := startClusterAt(b, dir, port)
	client := c.client(b)
	ok := func(_ any, err error) { check(b, err) }
	entry := func(job int, step int64) coordinator.Checkpoint {
		return coordinator.Checkpoint{Step: step, URL: fmt.Sprintf("gs://bucket/runs/job%d/step-%08d-e0001-s%06[2]d", job, step), Bytes: 1 << 30, Reason: "interval"}
	}
	sessions := make([]*coordinator.Session, jobs)
	forJobs := func(do func(job int) error) {
		var group errgroup.Group
		for job := range jobs {
			group.Go(func() error { return do(job) })
		}
		check(b, group.Wait())
	}
	s.time("Joining all jobs and recording their checkpoints", 1, func() {
		forJobs(func(job int) (err error) {
			options := coordinator.JoinOptions{Job: fmt.Sprint("job", job), Host: "host", Output: fmt.Sprint("gs://bucket/runs/job", job), Ranks: 8}
			if sessions[job], err = client.Join(ctx, options); err != nil {
				return err
			}
			sessions[job].SetProgress(coordinator.Progress{Step: 1, Workers: make([]coordinator.Worker, 8)})
			var found []coordinator.Checkpoint
			for step := range int64(checkpoints / jobs) {
				found = append(found, entry(job, step))
			}
			return sessions[job].RecordScan(ctx, found)
		})
	})
	first := sessions[0]
	for range 1000 {
		first.Log(strings.Repeat("a line of the log ", 10))
	}
	g, err := first.Next(ctx)
	check(b, err)
	step := int64(checkpoints)
	commit := func() {
		step++
		check(b, first.Record(ctx, entry(0, step), entry(0, step-1).URL))
	}
	// serve plays the host's part in a sync point that saves.
	serve := func() {
		await := func(decided bool) uint64 {
			for {
				view, changed := first.View()
				if view.Round != nil && view.Round.Decided == decided {
					return view.Round.ID
				}
				<-changed
			}
		}
		check(b, g.Answer(ctx, await(false), step+1))
		round := await(true)
		commit()
		check(b, g.Complete(ctx, round))
	}
	s.time("Steer, a sync point and a commit", 101, func() {
		ok(client.Steer(ctx, "job0", coordinator.Save))
		serve()
	})
	s.time("UpdateCatalog", 101, commit)
	s.time("GetJob", 101, func() { ok(client.Job(ctx, "job0")) })
	s.time("ListJobs", 21, func() { ok(client.Jobs(ctx)) })
	s.time("GetCluster", 21, func() { ok(client.Cluster(ctx)) })
	s.time("GetLogs", 21, func() { check(b, client.Logs(ctx, "job0", false, func(*pb.LogLine) error { return nil })) })
	s.time("ListCheckpoints of one job", 5, func() { ok(client.Checkpoints(ctx, coordinator.CatalogQuery{Job: "job0"})) })
	s.time("ListCheckpoints of all", 3, func() { ok(client.Checkpoints(ctx, coordinator.CatalogQuery{})) })
	s.time("`/metrics`", 5, func() { get(b, c.link+"metrics") })
	s.time("The page's list of jobs", 5, func() { get(b, c.link+"api/overview") })

	command := func(line string, runs int, meanwhile func(), more ...string) {
		s.time("`"+line+"`", runs, func() {
			var complaint bytes.Buffer
			cmd := exec.CommandContext(ctx, "waypost", slices.Concat(strings.Fields(line), more, c.flags)...)
			cmd.Stderr = &complaint
			check(b, cmd.Start())
			if meanwhile != nil {
				meanwhile()
			}
			if err := cmd.Wait(); err != nil {
				b.Fatalf("%s: %v: %s", line, err, &complaint)
			}
		})
	}
	for _, line := range []string{"job ls", "job ls --json", "job status job0", "job logs job0", "ckpt ls --job job0", "ckpt ls", "ckpt ls --json"} {
		command(line, 3, nil)
	}
	command("job save job0", 3, serve)
	backup := filepath.Join(dir, "backup")
	command("coordinator snapshot", 1, nil)
	command("coordinator backup", 1, nil, backup)
	info, err := os.Stat(backup)
	check(b, err)
	s.note("The backup's MB", float64(info.Size())/1e6)

	forJobs(func(job int) error {
		defer sessions[job].Close()
		return sessions[job].Abort(ctx, os.ErrClosed)
	})
	command("coordinator restore", 1, nil, backup)
	kill := func() {
		jobtest.Signal(b, c.nodes.PID(), syscall.SIGKILL)
		c.nodes.Wait()
	}
	kill()
	defer kill()
	s.time("From a restart to the first answer", 1, func() {
		c = startClusterAt(b, dir, port)
		ok(c.client(b).Jobs(ctx))
	})
}
