import { call, latest } from "./api.js";
import { card, choice, el, row, show, soft, svg, table, wrap } from "./dom.js";
import { bytes, clock, count, number } from "./format.js";
import { coordinates } from "./mesh.js";

const tones = ["blue", "green", "amber", "violet", "red", "grey"];
const mostBoxes = 64;

export function checkpointBrowser(job, steering) {
  const [list, tensors, drawing] = [["checkpoints", "scroll"], ["tensors", "scroll"], ["placement"]].map(([id, classes]) => el("div", { id, class: classes }));
  const pager = el("div", { class: "row" }), status = el("span", { class: "soft", role: "status" });
  const filter = el("input", { id: "filter", type: "search", placeholder: "Filter tensors", "aria-label": "Filter tensors", oninput: () => turn(0) });
  const lower = el("div", { class: "split", hidden: true, style: { marginTop: "14px" } }, el("div", {}, el("div", { class: "row" }, filter, pager), tensors), drawing);
  let infos = [], chosen, page, offset = 0, tensor, known;

  const loadList = latest(() => call("show/checkpoints", job), (reply) => {
    infos = reply.reverse();
    if (!infos.some((info) => info.url === chosen?.url)) choose(infos[0]);
    drawList();
  }, (error) => {
    known = null;
    show(list, soft(error.message));
  });

  const loadTensors = latest(() => call("show/tensors", job, { checkpoint: chosen.url, tensor: filter.value, offset }), (reply) => {
    page = reply;
    chooseTensor(tensor ?? page.tensors.find((one) => one.shape.length > 1)?.name ?? page.tensors[0]?.name);
  }, (error) => show(tensors, soft(error.message)));

  const loadPlacement = latest(() => call("show/placement", job, { checkpoint: chosen.url, tensor }),
    (reply) => show(drawing, drawPlacement(reply, chosen.mesh ?? [])), (error) => show(drawing, soft(error.message)));

  function choose(info) {
    chosen = info;
    lower.hidden = !info;
    if (info) loadTensors();
    drawList();
  }

  function chooseTensor(name) {
    tensor = name;
    if (name !== undefined) loadPlacement();
    drawTensors();
  }

  function turn(to) {
    offset = to;
    loadTensors();
  }

  async function togglePin(event, info) {
    event.stopPropagation();
    status.textContent = await call(info.pinned ? "unpin" : "pin", job, { checkpoint: info.url }, "POST").then(() => "", (error) => error.message);
    loadList();
  }

  function drawList() {
    show(list, infos.length === 0 ? soft("None yet.") : table(["Step", "Saved", "Reason", "Loss", "Size", "Mesh", ""], infos.map((info) => row(
      { ...choice(info.url === chosen?.url, () => choose(info)), title: info.url },
      count(info.step), clock(info.time), wrap(info.problem ?? info.reason), number(Number(info.metrics?.loss)), bytes(info.bytes),
      (info.mesh ?? []).map((axis) => `${axis.name} ${axis.size}`).join(" × "),
      el("button", { class: "pin", disabled: !steering, onclick: (event) => togglePin(event, info) }, info.pinned ? "Unpin" : "Pin")))));
  }

  function drawTensors() {
    const last = offset + page.tensors.length;
    show(pager, el("span", { class: "soft", id: "shown" }, `${count(Math.min(offset + 1, last))}–${count(last)} of ${count(page.total)}`),
      el("button", { disabled: offset === 0, onclick: () => turn(offset - page.page) }, "Previous"),
      el("button", { disabled: last >= page.total, onclick: () => turn(offset + page.page) }, "Next"));
    show(tensors, table(["Tensor", "Type", "Shape", "Size"], page.tensors.map((one) =>
      row(choice(one.name === tensor, () => chooseTensor(one.name)), wrap(one.name), one.dtype, shapeOf(one.shape), bytes(one.bytes)))));
  }

  list.style.maxHeight = "180px";
  return {
    node: card("", "Checkpoints", status, list, lower),
    // follow reads the list again when the sign of the last commit has changed.
    follow(sign) {
      if (sign !== known) loadList();
      known = sign;
    },
  };
}

const shapeOf = (shape) => shape.join(" × ") || "scalar";

// drawPlacement shows each box of a tensor with the ranks that held it, in the two dimensions
// that are cut the most. Of very many it shows the first, enlarged.
function drawPlacement({ name, shape, sharding, placement: all = [] }, mesh) {
  const placement = all.slice(0, mostBoxes);
  const reach = (dim) => (all.length > mostBoxes ? Math.max(...placement.map(({ box }) => box.offset[dim] + box.shape[dim])) : shape[dim]);
  const [width, height, edge] = [560, 270, 18];
  const pieces = (dim) => new Set(placement.map(({ box }) => box.offset[dim])).size;
  const [down, across] = shape.map((_, dim) => dim).sort((a, b) => pieces(b) - pieces(a)).slice(0, 2).sort((a, b) => a - b);
  const extent = (box, dim, room) => (dim === undefined ? [0, room] : [box.offset[dim], box.shape[dim]].map((n) => (n / reach(dim)) * room));
  const stacked = sharding.kind === "per-rank";
  const boxes = placement.map(({ box, ranks }, i) => {
    const [x, w] = stacked ? [(i * (width - edge)) / placement.length, (width - edge) / placement.length] : extent(box, across, width - edge);
    const [y, h] = stacked ? [0, height - edge] : extent(box, down, height - edge);
    const holders = `${ranks.length > 1 ? "ranks" : "rank"} ${ranks.slice(0, 6).join(", ")}${ranks.length > 6 ? ` and ${count(ranks.length - 6)} more` : ""}`;
    const range = `[${(box.offset ?? []).map((start, dim) => `${start}:${start + box.shape[dim]}`).join(", ")}]`;
    return svg("g", { class: `box ${tones[i % tones.length]}` },
      svg("title", {}, [range, ...ranks.slice(0, 16).map((rank) => `rank ${rank} ${coordinates(mesh, rank)}`)].join("\n")),
      svg("rect", { x: edge + x + 1, y: edge + y + 1, width: Math.max(w - 2, 1), height: Math.max(h - 2, 1), rx: 3 }),
      h > 14 && w > 6.5 * holders.length && svg("text", { x: edge + x + w / 2, y: edge + y + h / 2 }, w > 6.5 * (holders + range).length + 20 ? `${holders} · ${range}` : holders));
  });
  const cuts = (sharding.spec ?? []).flatMap((axes, dim) => (axes?.length ? `dimension ${dim} over ${axes.join(" and ")}` : []));
  const label = (dim) => dim !== undefined && !stacked && `dimension ${dim}: ${reach(dim) < shape[dim] ? `the first ${count(reach(dim))} of ` : ""}${count(shape[dim])}`;
  return [
    el("h2", { style: { overflowWrap: "anywhere" } }, name),
    soft([shapeOf(shape), sharding.kind, ...cuts, all.length > mostBoxes && `the first ${count(mostBoxes)} of ${count(all.length)} boxes`].filter(Boolean).join(" · ")),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "the tensor over the mesh" }, boxes,
      svg("text", { x: width / 2, y: 12, "text-anchor": "middle" }, label(across)),
      svg("text", { transform: `translate(11 ${height / 2}) rotate(-90)`, "text-anchor": "middle" }, label(down))),
  ];
}
