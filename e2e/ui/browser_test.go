//go:build browser

package ui_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/waypost/waypost/internal/jobtest"
)

// A browser is a tab of the Chromium on the PATH. An exception in a page fails the test.
type browser struct {
	t   testing.TB
	ctx context.Context
}

func newBrowser(t testing.TB) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1280, 1000), chromedp.WSURLReadTimeout(jobtest.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithErrorf(func(string, ...any) {})) // of events that it does not know
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
	})
	chromedp.ListenTarget(ctx, func(event any) {
		if thrown, ok := event.(*runtime.EventExceptionThrown); ok {
			t.Error(thrown.ExceptionDetails)
		}
	})
	check(t, chromedp.Run(ctx))
	return browser{t, ctx}
}

func (b browser) run(actions ...chromedp.Action) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, jobtest.Patience)
	defer cancel()
	check(b.t, chromedp.Run(ctx, actions...))
}

func (b browser) open(link string) {
	b.t.Helper()
	b.run(chromedp.Navigate(link))
}

// await waits for an element that matches a selector and holds a text, and then runs a script on it as e.
func (b browser) await(selector, text string, script ...string) {
	b.t.Helper()
	arguments, _ := json.Marshal([]string{selector, text})
	expression := fmt.Sprintf(`(([selector, text]) => {
		const e = [...document.querySelectorAll(selector)].find((e) => e.textContent.includes(text));
		if (e) { %s }
		return !!e;
	})(%s)`, strings.Join(script, ";"), arguments)
	for deadline, found := time.Now().Add(jobtest.Patience), false; ; time.Sleep(10 * time.Millisecond) {
		if b.run(chromedp.Evaluate(expression, &found)); found {
			return
		} else if time.Now().After(deadline) {
			var page string
			b.run(chromedp.Evaluate("document.body.innerText", &page))
			b.t.Fatalf("no %s with %q in:\n%s", selector, text, page)
		}
	}
}

func (b browser) click(selector, text string) {
	b.t.Helper()
	b.await(selector, text, "e.click()")
}

func (b browser) requireNoInjection() {
	b.t.Helper()
	var injected bool
	if b.run(chromedp.Evaluate(`document.title === "hacked" || !!document.querySelector("main img")`, &injected)); injected {
		b.t.Error("a name was read as HTML")
	}
}

// photograph writes the page, light and dark, to the folder in WAYPOST_SCREENSHOTS, if that is set.
func (b browser) photograph(name string) {
	for _, scheme := range []string{"light", "dark"} {
		if dir := os.Getenv("WAYPOST_SCREENSHOTS"); dir != "" {
			var picture []byte
			b.run(emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}), chromedp.FullScreenshot(&picture, 100))
			check(b.t, os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), picture, 0o666))
		}
	}
}

func TestThePageFollowsAJobThroughAPreemption(t *testing.T) {
	b, out := newBrowser(t), jobtest.Out(t)
	args := []string{
		"train", "--json", "--ui-steer", "--job=gpt2", "--out", out, "--data", "../../LICENSE", "--set=train.steps=100000", "--set=mesh.fsdp=2",
		"--set=model.width=32", "--set=model.context=32", "--set=train.micro_batch=4", "--set=checkpoint.every=0", "--set=timeouts.heartbeat=1m",
	}
	job := jobtest.Start(t, args...)
	start := job.Await("start")
	b.open(start.Dashboard)
	b.await("#header .pill", "running")
	b.await("#loss .curve", "")
	b.await(".rank", "rank 3")
	b.await("#buffers", "optimizer state")

	b.click("#save", "")
	b.await("#checkpoints", "demand")
	job.Await("step", jobtest.From(120))
	jobtest.Signal(t, start.Workers[0].PID, syscall.SIGKILL)
	b.await("#loss .mark[data-kind=recovering]", "")
	job.Await("step", jobtest.From(job.Await("start").Step+120))
	b.click("#preempt", "")
	stopped := job.Exits(75).Last("preempted").Step
	b.await("#problem", "has exited")

	job = jobtest.Start(t, args...)
	b.open(job.Await("start").Dashboard)
	job.Await("step", jobtest.From(stopped+120))
	b.await("#loss .mark[data-kind=preempted]", "")
	b.await("#loss .mark[data-kind=checkpoint]", "")
	b.await("#events", "Recovering: worker 0")
	b.await("#time", "Lost to preemptions1")
	b.await("#time", "Lost to failures1")
	b.await("#placement .box", "ranks 1, 3")
	b.photograph("job")
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Exits(75)

	b.open(serve(t, out, "--steer"))
	b.await("#header .pill", "preempted")
	b.await("#buffers", "optimizer state")
	b.click(".pin", "Pin")
	b.await(".pin", "Unpin")
	if listed := jobtest.Run(t, 0, "ckpt", "ls", out, "--json").Stdout(); !strings.Contains(listed, `"pinned":true`) {
		t.Errorf("nothing is pinned in %s", listed)
	}
}

func TestTheClusterPageShowsNamesAsText(t *testing.T) {
	b, c := newBrowser(t), startCluster(t)
	jobtest.Run(t, 0, jobtest.Tiny(filepath.Join(t.TempDir(), hostile), append(c.flags, "--job="+hostile, "train.steps=5")...)...)
	b.open(c.link)
	b.await("#nodes", "leader")
	b.await("#jobs a", hostile)
	b.requireNoInjection()
	b.photograph("cluster")
	b.click("#jobs a", hostile)
	b.await("h1", hostile)
	b.await("#step", "5")
	b.await(".pin:disabled", "")
	b.requireNoInjection()
}

func TestALongRunWithManyTensors(t *testing.T) {
	out := jobtest.Out(t)
	run{checkpoints: 1, tensors: 10_000, ranks: 2, steps: 100_000}.write(t, out)
	b, link := newBrowser(t), serve(t, out)
	b.open(link)
	b.await("#step", "100,000")
	b.await("#shown", "of 10,000")
	b.await("#placement .box", "rank 1")
	b.await("#filter", "", `e.value = ">9999"`, `e.dispatchEvent(new Event("input"))`)
	b.await("#shown", "1–1 of 1")
	b.click("#tensors tr[tabindex]", hostile+"9999")
	b.await("#placement h2", hostile+"9999")
	b.requireNoInjection()

	b.await("#loss", "", `for (const [type, x] of [["pointerdown", 300], ["pointerup", 320]]) e.dispatchEvent(new PointerEvent(type, {clientX: x}))`)
	b.await("button:not([hidden])", "All steps")
	var elements int
	if b.run(chromedp.Evaluate(`document.querySelectorAll("*").length`, &elements)); elements > 2000 {
		t.Errorf("the page has %d elements", elements)
	}
	b.photograph("long")
}
