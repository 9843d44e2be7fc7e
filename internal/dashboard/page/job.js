import { call, complain, latest } from "./api.js";
import { chart, describeMark, markTones } from "./chart.js";
import { checkpointBrowser } from "./checkpoints.js";
import { bar, card, el, key, pill, row, show, soft, table, wrap } from "./dom.js";
import { clock, count, duration, number, percent } from "./format.js";
import { memoryViewer } from "./memory.js";
import { drawMesh } from "./mesh.js";

const noHistory = { first: 0, last: 0, series: {}, latest: {}, marks: [], time: {} };

export function jobView(name, steering) {
  const [header, figures, mesh, time, events] = [["header", "row"], ["figures", "figures"], ["mesh"], ["time"], ["events", "scroll"]]
    .map(([id, classes]) => el("div", { id, class: classes }));
  const memory = memoryViewer(name), checkpoints = checkpointBrowser(name, steering);
  let job, history = noHistory, range = null, asked = "";

  const zoom = (next) => {
    range = next;
    refresh();
  };
  const loss = chart("loss", 260, zoom), speed = chart("speed", 260, zoom);
  const speedTitle = el("span"), whole = el("button", { hidden: true, onclick: () => zoom(null) }, "All steps");

  const refresh = latest(
    () => call("job", name, { ...range, buckets: 500 }),
    (reply) => {
      complain(reply.problem);
      [job, history] = [reply.job, reply.history ?? history];
      redraw();
      memory.follow(history.start?.time);
      checkpoints.follow(`${history.time.save_count} ${job.last_checkpoint?.url}`);
    },
    (error) => complain(error.message));

  async function steer(action) {
    try {
      await call(action, name, {}, "POST");
      asked = `Asked to ${action}.`;
    } catch (error) {
      asked = error.message;
    }
    drawHeader();
    setTimeout(() => (asked = ""), 4000);
  }

  function drawHeader() {
    const button = (action, label) => job.state && el("button", {
      id: action, disabled: !steering || !!job.end, onclick: () => steer(action),
      title: !steering && "This link is read-only. `waypost ui --steer` gives one that can steer.",
    }, label);
    show(header, el("h1", {}, job.state ? name : history.start?.job ?? name), pill(job.state ?? history.end?.kind ?? "not ended"),
      el("span", { class: "soft grow" }, job.output ?? ""), el("span", { class: "soft", role: "status" }, asked),
      button("save", "Save now"), button("preempt", "Preempt"));
  }

  function redraw() {
    if (!job) return;
    const { series, marks } = history, steps = range ? [range.from, range.to] : [Math.max(0, history.first - 1), history.last];
    const tokens = series["speed/tokens_per_second"];
    drawHeader();
    drawFigures(figures, job, history);
    whole.hidden = !range;
    loss.draw([
      { name: "loss", tone: "blue", points: series["train/loss"] },
      { name: "validation", tone: "violet", points: series["validation/loss"] },
    ], marks, steps);
    speedTitle.textContent = tokens ? "Tokens a second" : "Seconds a step";
    speed.draw([{ name: speedTitle.textContent.toLowerCase(), tone: "blue", points: tokens ?? series["speed/step_seconds"] }], marks, steps, true);
    drawMesh(mesh, job, history, memory.rank(), (rank) => {
      memory.choose(rank);
      redraw();
    });
    drawTime(time, history.time);
    drawEvents(events, marks);
    memory.redraw();
  }

  const legend = [whole, key("blue", "training"), key("violet", "validation"), key("green", "checkpoint"), key("amber", "preemption"), key("red", "failure")];
  events.style.maxHeight = "190px";
  return {
    refresh, redraw,
    nodes: [
      header, figures, card("two-thirds", "Loss", legend, loss.node), card("third", speedTitle, null, speed.node),
      card("third", "Mesh", null, mesh), card("third", "Where the time went", null, time), card("third", "Events", null, events),
      memory.node, checkpoints.node,
    ],
  };
}

function drawFigures(node, job, { latest, last, start, time, marks }) {
  const figure = (id, label, value, note) =>
    el("div", { class: "card" }, el("span", { class: "soft" }, label), el("b", {}, el("span", { id }, value), " ", el("small", {}, note)));
  const steps = Number(job.steps ?? start?.steps ?? 0), step = last || Number(job.step ?? 0);
  const saved = job.last_checkpoint ?? marks.findLast((mark) => mark.kind === "checkpoint");
  const lost = time.saves + time.failures + time.preemptions, seconds = latest["speed/step_seconds"];
  show(node,
    figure("step", "Step", count(step), steps > 0 && `of ${count(steps)}`),
    figure("last-loss", "Loss", number(latest["train/loss"]), "validation/loss" in latest && `validation ${number(latest["validation/loss"])}`),
    figure("pace", "A step takes", duration(seconds), job.state === "running" && steps > step && seconds > 0 && `${duration((steps - step) * seconds)} left`),
    figure("saved", "Last checkpoint", saved ? count(saved.step) : "–"),
    figure("goodput", "Time spent training", time.training ? percent(time.training / (time.training + lost)) : "–"));
}

function drawTime(node, time) {
  const parts = [
    ["blue", time.training, "Training", ""], ["green", time.saves, "Held up by saves", count(time.save_count)],
    ["amber", time.preemptions, "Lost to preemptions", count(time.preemption_count)], ["red", time.failures, "Lost to failures", count(time.failure_count)],
  ];
  const total = parts.reduce((sum, [, seconds]) => sum + seconds, 0);
  show(node, total > 0 ? [
    bar(parts, total),
    table(["", "Count", "Time", "Share"], parts.map(([tone, seconds, label, times]) => row({}, key(tone, label), times, duration(seconds), percent(seconds / total)))),
  ] : soft("Nothing recorded yet."));
}

function drawEvents(node, marks) {
  const shown = marks.filter((mark) => mark.kind !== "stop" && !(mark.kind === "checkpoint" && mark.text === "interval")).slice(-100).reverse();
  show(node, shown.length === 0 ? soft("None yet.") : el("table", {}, shown.map((mark) =>
    row({}, el("span", { title: clock(mark.time * 1000) }, key(markTones[mark.kind] ?? "grey", clock(mark.time * 1000).slice(-8))), wrap(describeMark(mark))))));
}
