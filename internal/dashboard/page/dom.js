// Builds elements. Strings always become text nodes, so no name is ever read as HTML.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show replaces a node's children unless they would look the same, which keeps focus and selections.
export function show(node, ...children) {
  const next = fill(node.cloneNode(), {}, children);
  if (!next.isEqualNode(node)) node.replaceChildren(...next.childNodes);
}

export const card = (classes, title, extras, ...body) =>
  el("section", { class: `card ${classes}` }, el("div", { class: "row" }, el("h2", {}, title), extras), ...body);
export const soft = (...text) => el("p", { class: "soft" }, ...text);
export const key = (tone, text) => el("span", { class: `key ${tone}` }, text);
export const wrap = (...text) => el("td", { class: "wrap" }, ...text);
export const table = (heads, rows) => el("table", {}, el("tr", {}, heads.map((head) => el("th", {}, head))), rows);
export const row = (attributes, ...cells) =>
  el("tr", attributes, cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : el("td", {}, cell))));

// choice gives the attributes of a row that the mouse or the keyboard can choose.
export const choice = (chosen, choose) => ({
  class: chosen && "chosen", tabindex: 0, onclick: choose,
  onkeydown: (event) => event.key === "Enter" && event.target === event.currentTarget && choose(),
});

// bar draws [tone, amount] parts, as shares of a total.
export const bar = (parts, total) => el("div", { class: "bar" },
  parts.filter(([, amount]) => amount > 0).map(([tone, amount]) => el("span", { class: tone, style: { width: `${(100 * amount) / total}%` } })));

const stateTones = { running: "green", done: "blue", failed: "red", recovering: "red", preempted: "amber", stopping: "amber" };
export const pill = (state) => el("span", { class: `pill ${stateTones[state] ?? "grey"}` }, state);
