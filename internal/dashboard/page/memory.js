import { call, latest } from "./api.js";
import { gridLine, margin, ticks } from "./chart.js";
import { bar, card, el, key, row, show, soft, svg, table, wrap } from "./dom.js";
import { bytes, count, percent } from "./format.js";

const height = 220;
const tones = { parameters: "blue", "optimizer state": "violet", gradients: "green" };

export function memoryViewer(job) {
  const plot = el("div", { id: "memory" }), buffers = el("div", { id: "buffers", class: "scroll", style: { maxHeight: "250px" } });
  const summary = el("span", { class: "soft" });
  let rank = 0, usage, started;

  const load = latest(() => call("show/memory", job, { rank }), (reply) => {
    usage = reply;
    if (!usage) say(rank > 0 ? "Once a run has ended only rank 0, which uses the most, is known." : "Only `waypost train` reports its devices' memory.");
    redraw();
  }, (error) => say(error.message));

  function say(text) {
    usage = null;
    show(plot, soft(text));
    buffers.replaceChildren();
    summary.textContent = "";
  }

  function redraw() {
    if (!usage) return;
    summary.textContent = `rank ${rank} peaks at ${bytes(usage.peak)}` + (usage.limit ? `, ${percent(usage.peak / usage.limit)} of ${bytes(usage.limit)}` : "");
    show(plot, drawUse(usage, plot.clientWidth), el("div", { class: "row" },
      Object.entries(tones).map(([name, tone]) => key(tone, name)), key("grey", "layers in use and scratch"), key("amber", "activations")));
    show(buffers, table([`Live at the peak: the largest of ${count(usage.buffers)}`, "Size", ""], usage.largest.map((buffer) =>
      row({}, wrap(buffer.name), bytes(buffer.bytes), bar([[buffer.stage ? "amber" : tones[buffer.name] ?? "grey", buffer.bytes]], usage.largest[0].bytes)))));
  }

  return {
    node: card("", "Device memory over a step", summary, el("div", { class: "split" }, plot, buffers)),
    redraw,
    rank: () => rank,
    choose(next) {
      rank = next;
      load();
    },
    follow(start = 0) {
      if (start !== started) load();
      started = start;
    },
  };
}

// drawUse stacks the activations on what is always held: up through the forward pass, and down again.
function drawUse({ held, stages, peak }, width) {
  const floor = height - margin.bottom, inner = Math.max(0, width - margin.left - margin.right);
  const y = (amount) => floor - (amount / peak) * (floor - margin.top), slot = inner / (2 * stages.length + 1);
  const block = (tone, title, x, across, base, amount) =>
    svg("rect", { class: `area ${tone}`, x, width: across, y: y(base + amount), height: y(base) - y(base + amount) }, svg("title", {}, title));
  const unit = 1024 ** Math.floor(Math.log2(peak) / 10);
  const parts = ticks(0, peak / unit, 4).map((tick) => gridLine(width, y(tick * unit), bytes(tick * unit)));
  let base = 0, live = 0;
  for (const buffer of held) {
    parts.push(block(tones[buffer.name] ?? "grey", `${buffer.name}: ${bytes(buffer.bytes)}`, margin.left, inner, base, buffer.bytes));
    base += buffer.bytes;
  }
  stages.forEach((stage, i) => {
    live += stage.bytes;
    for (const [pass, place] of [["forward", i], ["backward", 2 * stages.length - 1 - i]]) {
      parts.push(block("amber", `${stage.name}, ${pass}: ${bytes(base + live)} live`, margin.left + place * slot, slot - (slot > 6), base, live));
    }
  });
  for (const [label, place] of [["forward", 0.5], ["backward", 1.5]]) {
    parts.push(svg("text", { x: margin.left + place * stages.length * slot, y: height - 5, "text-anchor": "middle" }, label));
  }
  parts.push(svg("text", { x: margin.left + inner, y: height - 5, "text-anchor": "end" }, "update"));
  return svg("svg", { height, width: "100%", role: "img", "aria-label": "memory over a step" }, parts);
}
