//go:build browser

package ui_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/internal/inquiry"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

// A run is the sizes of a made-up job's output.
type run struct{ checkpoints, tensors, ranks, steps int }

// write saves one checkpoint, copies its manifest to make the others, and stores a history.
func (r run) write(t testing.TB, out string) {
	ctx, mesh, state, ranks := t.Context(), sharding.Mesh{{Name: "tensor", Size: r.ranks}}, map[string]any{}, checkpoint.Ranks{}
	for i := range r.tensors {
		state[fmt.Sprint(hostile, i)] = tensor.Of([]float32{1, 2}, 2, r.ranks).With(sharding.Shard(1, "tensor"))
	}
	for rank := range r.ranks {
		ranks[rank] = state
	}
	manager, err := checkpoint.NewManager(ctx, jobtest.Out(t), checkpoint.Options{Mesh: mesh})
	check(t, err)
	saved, err := manager.Save(ctx, int64(r.steps), ranks, checkpoint.SaveOptions{})
	check(t, err)
	check(t, manager.Close())
	store, err := storage.Open(ctx, out)
	check(t, err)
	defer store.Close()
	files, err := os.ReadDir(saved.URL)
	check(t, err)
	for _, file := range files {
		source := filepath.Join(saved.URL, file.Name())
		data, err := os.ReadFile(source)
		check(t, err)
		for i := range r.checkpoints {
			if file.Name() != "manifest.json" && i < r.checkpoints-1 {
				continue // the page opens only the last
			}
			if name := fmt.Sprintf("step-%08d-e0001-s%06d/%s", r.steps, i+1, file.Name()); storage.IsLocal(out) {
				check(t, os.MkdirAll(filepath.Dir(store.URL(name)), 0o777))
				check(t, os.Link(source, store.URL(name)))
			} else {
				check(t, store.Put(ctx, name, data))
			}
		}
	}

	writer := history.NewWriter()
	writer.Mark(history.Mark{Kind: "start", Time: 1, Job: "job", Mesh: fmt.Sprint("tensor=", r.ranks), Steps: int64(r.steps)})
	for step := 1; step <= r.steps; step++ {
		p := history.NewPoint(int64(step), float64(step+1))
		p.Values = [...]float32{1000/float32(step+200) + float32(step%7)/10, p.Values[history.ValidationLoss], 1, 1, 1000}
		if writer.Add(p); step%(r.steps/r.checkpoints) == 0 {
			writer.Mark(history.Mark{Kind: "checkpoint", Step: p.Step, Time: p.Time, Text: "interval"})
		}
		if step%20_000 == 0 || step == r.steps { // about the size at which a job starts another file
			check(t, writer.Flush(ctx, store))
		}
	}
}

// pretend has hosts of eight ranks join a cluster as the job that writes to out. The last rank is slow.
func (r run) pretend(t testing.TB, c cluster, out string) {
	client, output := c.client(t), &inquiry.Output{URL: out}
	t.Cleanup(output.Close)
	respond := func(ctx context.Context, topic string, body []byte) ([]byte, error) {
		var request inquiry.Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, err
		}
		answer, err := output.Answer(ctx, topic, request)
		if err != nil {
			return nil, err
		}
		if chart, ok := answer.(inquiry.Chart); ok {
			chart.Pace = append(slices.Repeat([]int64{1}, r.ranks-1), 2)
			answer = chart
		}
		return json.Marshal(answer)
	}
	for host := range r.ranks / 8 {
		options := coordinator.JoinOptions{Job: "job", Output: out, MinHosts: r.ranks / 8, Host: fmt.Sprint("host", host), Ranks: 8, Responder: respond, Lease: jobtest.Patience}
		session, err := client.Join(t.Context(), options)
		check(t, err)
		t.Cleanup(session.Close)
		var progress coordinator.Progress
		for i := range 8 {
			progress.Workers = append(progress.Workers, coordinator.Worker{Rank: 8*host + i, PID: os.Getpid()})
		}
		session.SetProgress(progress)
	}
}

// BenchmarkPage opens large runs in Chromium. The times of the first views count from the navigation.
func BenchmarkPage(b *testing.B) {
	var s sheet
	bucket, tab := gcstest.Start(b), newBrowser(b)
	for _, c := range []struct {
		name string
		run
		live, remote bool
	}{
		{name: "Small", run: run{3, 100, 2, 300}},
		{name: "10,000 checkpoints", run: run{10_000, 100, 2, 100_000}},
		{name: "100,000 tensors", run: run{1, 100_000, 2, 300}},
		{name: "1,000,000 steps", run: run{10, 100, 2, 1_000_000}},
		{name: "4,096 live ranks", run: run{1, 10, 4096, 300}, live: true},
		{name: "Bucket, 50 ms, 1,500 checkpoints, 300,000 steps", run: run{1500, 10, 2, 300_000}, remote: true},
	} {
		s.columns = append(s.columns, c.name)
		out := jobtest.Out(b)
		if c.remote {
			out = bucket.URL("run")
		}
		c.write(b, out)
		args := []string{out}
		if c.live {
			nodes := startCluster(b)
			c.pretend(b, nodes, out)
			args = append(nodes.flags, "--job=job")
		} else if c.remote {
			bucket.Inject(func(gcstest.Request) gcstest.Fault {
				time.Sleep(50 * time.Millisecond)
				return gcstest.Pass
			})
		}
		var link string
		s.time("`waypost ui` to its link", 1, func() { link = serve(b, args...) })
		start := time.Now()
		shown := func(view, selector, text string) {
			tab.await(selector, text)
			s.note(view, time.Since(start).Seconds()*1e3)
		}
		tab.open(link)
		shown("Charts and mesh", "#loss .curve", "")
		shown("Checkpoints", "#checkpoints .pin", "")
		shown("Tensors", "#shown", "of "+humanize.Comma(int64(c.tensors)))
		shown("A tensor's boxes", "#placement .box", "")
		var paint float64
		tab.run(chromedp.Evaluate(`performance.getEntriesByName("first-contentful-paint")[0].startTime`, &paint))
		s.note("First paint", paint)
		s.time("Filtering tensors, and the first one's row", 1, func() {
			tab.await("#filter", "", `e.value = ">9"`, `e.dispatchEvent(new Event("input"))`)
			tab.await("#tensors tr:nth-child(2)", hostile+"9")
		})
		s.time("Choosing another tensor", 1, func() {
			tab.click("#tensors tr[tabindex]", hostile+"9")
			tab.await("#placement h2", hostile+"9")
		})
		s.time("The poll of each second", 5, func() { get(b, link+`api/job?q={"buckets":500}`) })
		s.time("The checkpoints again, as after a commit", 1, func() { get(b, link+"api/show/checkpoints") })
		s.time("`/metrics`", 5, func() { get(b, link+"metrics") })
		tab.photograph(fmt.Sprint("large", len(s.columns)))
		tab.open("about:blank")
	}
	s.print("The page, milliseconds")
}

func TestALargeMeshShowsTroubleFirst(t *testing.T) {
	r, out, c := run{checkpoints: 200, tensors: 1, ranks: 400, steps: 200}, jobtest.Out(t), startCluster(t)
	r.write(t, out)
	r.pretend(t, c, out)
	b := newBrowser(t)
	b.open(serve(t, append(c.flags, "--job=job")...))
	b.await("#mesh", "384 of 400 ranks")
	b.await("#mesh .rank:first-child", "rank 3992.0× slower")
	b.await("#placement", "the first 64 of 400 boxes")
	var marks int
	if b.run(chromedp.Evaluate(`document.querySelectorAll("#loss .mark").length`, &marks)); marks == 0 || marks > 100 {
		t.Errorf("the chart has %d marks for 200 saves", marks)
	}
}
