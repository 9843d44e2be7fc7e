import { el, svg } from "./dom.js";
import { count, number } from "./format.js";

export const margin = { left: 58, right: 10, top: 10, bottom: 22 };
export const markTones = { checkpoint: "green", preempted: "amber", notice: "amber", recovering: "red", failed: "red" };

// ticks returns about n round numbers between low and high.
export function ticks(low, high, n, least = 0) {
  const rough = Math.max((high - low) / n, least);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const gap = decade * [1, 2, 5, 10].find((multiple) => multiple * decade >= rough * 0.999);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
}

export const gridLine = (width, y, label) => [
  svg("line", { class: "grid", x1: margin.left, x2: width - margin.right, y1: y, y2: y }),
  svg("text", { x: margin.left - 8, y: y + 4, "text-anchor": "end" }, label),
];

// gather merges neighbouring points until there are at most n.
function gather(points, n) {
  const size = Math.ceil(points.length / n);
  return Array.from({ length: Math.ceil(points.length / size) }, (_, i) => {
    const part = points.slice(i * size, (i + 1) * size), column = (k) => part.map((point) => point[k]);
    return [part.at(-1)[0], Math.min(...column(1)), column(2).reduce((a, b) => a + b) / part.length, Math.max(...column(3))];
  });
}

// chart plots curves over steps. A curve's points are [step, lowest, mean, highest].
// Dragging calls zoom with a range of steps, and a double click with none.
export function chart(id, height, zoom) {
  const canvas = svg("svg", { height, width: "100%", role: "img", "aria-label": id });
  const tip = el("div", { class: "tip", hidden: true });
  const selection = svg("rect", { class: "selection blue", y: margin.top, height: height - margin.top - margin.bottom });
  const node = el("div", { class: "chart", id }, canvas, tip);
  let describe = () => "", stepAt = () => 0, anchor = null;

  const position = (event) => event.clientX - canvas.getBoundingClientRect().left;
  node.onpointerdown = (event) => (anchor = position(event));
  node.onpointermove = (event) => {
    const at = position(event), onLeft = at > node.clientWidth / 2;
    tip.textContent = describe(at);
    tip.hidden = !tip.textContent;
    Object.assign(tip.style, { left: onLeft ? "" : `${at + 14}px`, right: onLeft ? `${node.clientWidth - at + 14}px` : "" });
    selection.setAttribute("x", Math.min(anchor ?? at, at));
    selection.setAttribute("width", Math.max(1, Math.abs(at - (anchor ?? at))));
  };
  node.onpointerup = (event) => {
    const at = position(event);
    if (anchor !== null && Math.abs(at - anchor) > 5) {
      zoom({ from: Math.floor(stepAt(Math.min(anchor, at))), to: Math.max(1, Math.ceil(stepAt(Math.max(anchor, at)))) });
    }
    anchor = null;
  };
  node.onpointerleave = () => {
    anchor = null;
    tip.hidden = true;
    selection.setAttribute("width", 0);
  };
  node.ondblclick = () => zoom(null);

  function draw(curves, marks, [from, to], fromZero = false) {
    const width = node.clientWidth, floor = height - margin.bottom, inner = width - margin.left - margin.right;
    curves = curves.filter((curve) => curve.points).map((curve) => ({ ...curve, points: gather(curve.points, Math.max(1, inner / 3)) }));
    if (curves.length === 0) {
      describe = () => "";
      canvas.replaceChildren(svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "Nothing reported"));
      return;
    }
    const all = curves.flatMap((curve) => curve.points);
    let low = Math.min(...all.map((point) => point[1])), high = Math.max(...all.map((point) => point[3]));
    const pad = (high - low) * 0.06 || Math.abs(high) * 0.1 || 1;
    [low, high, to] = [fromZero ? 0 : low - pad, high + pad, Math.max(to, from + 1)];
    const x = (step) => margin.left + ((step - from) / (to - from)) * inner;
    const y = (value) => floor - ((value - low) / (high - low)) * (floor - margin.top);
    const path = (points, column) => points.map((point) => `${x(point[0]).toFixed(1)},${y(point[column]).toFixed(1)}`).join(" ");
    marks = marks.filter((mark) => markTones[mark.kind] && mark.step >= from && mark.step <= to);
    const saves = new Set(new Map(marks.filter((mark) => mark.kind === "checkpoint").map((mark) => [Math.round(x(mark.step) / 10), mark])).values());

    stepAt = (at) => from + Math.min(1, Math.max(0, (at - margin.left) / inner)) * (to - from);
    describe = (at) => {
      const nearest = (points) => points.reduce((a, b) => (Math.abs(x(b[0]) - at) < Math.abs(x(a[0]) - at) ? b : a));
      return [
        `step ${count(nearest(curves[0].points)[0])}`,
        ...curves.map((curve) => `${curve.name}: ${number(nearest(curve.points)[2])}`),
        ...marks.filter((mark) => Math.abs(x(mark.step) - at) < 5).slice(-3).map(describeMark),
      ].join("\n");
    };
    canvas.replaceChildren(
      ...ticks(low, high, height / 50).flatMap((value) => gridLine(width, y(value), number(value))),
      ...ticks(from, to, inner / 100, 1).map((step) => svg("text", { x: x(step), y: height - 5, "text-anchor": x(step) > width - 30 ? "end" : "middle" }, count(step))),
      ...curves.map(({ tone, points }) => svg("g", { class: tone },
        svg("polygon", { class: "band", points: `${path(points, 1)} ${path(points.toReversed(), 3)}` }),
        svg("polyline", { class: "curve", points: path(points, 2) }),
        points.length <= 40 && points.map((point) => svg("circle", { class: "dot", cx: x(point[0]), cy: y(point[2]), r: 2.5 })))),
      ...marks.filter((mark) => mark.kind !== "checkpoint" || saves.has(mark)).map((mark) => svg("g", { class: `mark ${markTones[mark.kind]}`, "data-kind": mark.kind },
        mark.kind === "checkpoint"
          ? svg("path", { d: `M${x(mark.step)},${floor - 7}l4,7h-8z` })
          : [svg("line", { x1: x(mark.step), x2: x(mark.step), y1: margin.top, y2: floor }), svg("path", { d: `M${x(mark.step)},${margin.top}l4,-7h-8z` })])),
      selection);
  }
  return { node, draw };
}

export function describeMark({ kind, step, text }) {
  const at = `step ${count(step)}`;
  return {
    start: `Started at ${at}` + (text ? `, from ${text.split("/").at(-1)}` : ""),
    restored: `Restored ${at}`,
    checkpoint: `Saved ${at} (${text})`,
    notice: `Preemption notice: ${text}`,
    stop: `All ranks stop after ${at}`,
    recovering: `Recovering: ${text}`,
    failed: `Failed: ${text}`,
  }[kind] ?? `${kind[0].toUpperCase()}${kind.slice(1)} at ${at}`;
}
