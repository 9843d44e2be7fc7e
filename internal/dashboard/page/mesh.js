import { el, show, soft } from "./dom.js";
import { count } from "./format.js";

const slowRatio = 1.5, silentSeconds = 2, labelled = 32, drawn = 384;

const parseMesh = (text) => (text ? text.split(",").map((axis) => axis.split("=")).map(([name, size]) => ({ name, size: Number(size) })) : []);

// coordinates gives a rank's place on each axis that has several. The last axis varies fastest.
export function coordinates(axes, rank) {
  const parts = [];
  for (const { name, size } of axes.toReversed()) {
    if (size > 1) parts.unshift(`${name} ${rank % size}`);
    rank = Math.floor(rank / size);
  }
  return parts.join(", ");
}

function health(job, host, pace, usualPace) {
  if (job.end || !job.state) return ["grey", "stopped"];
  if (!host) return job.state === "starting" ? ["grey", "starting"] : ["red", "missing"];
  if (parseFloat(host.silent ?? 0) > silentSeconds) return ["red", "silent"];
  if (job.state === "recovering") return ["red", "recovering"];
  if (host.notice) return ["amber", "noticed"];
  if (host.state !== "running") return ["amber", host.state];
  if (pace === 0) return ["grey", "idle"];
  if (pace > slowRatio * usualPace) return ["amber", `${(pace / usualPace).toFixed(1)}× slower`];
  return ["green", "healthy"];
}

export function drawMesh(node, job, { start, pace = [] }, chosen, choose) {
  const axes = parseMesh(start?.mesh), workers = new Map();
  for (const host of job.hosts ?? []) {
    for (const worker of host.progress?.workers ?? []) workers.set(worker.rank ?? 0, { host, pid: worker.pid });
  }
  const size = axes.length > 0 ? axes.reduce((product, axis) => product * axis.size, 1) : workers.size;
  if (size === 0) return show(node, soft("No ranks are known."));
  const working = pace.filter((time) => time > 0).sort((a, b) => a - b), usual = working[(working.length - 1) >> 1];
  const dense = size > labelled, inner = size / (axes[0]?.size ?? 1), most = dense ? 32 : 4;

  const ranks = Array.from({ length: size }, (_, rank) => [rank, ...health(job, workers.get(rank)?.host, pace[rank], usual)]);
  const troubled = ["red", "amber"].flatMap((tone) => ranks.filter((rank) => rank[1] === tone));
  const cells = (size > drawn ? [...new Set([...troubled, ...ranks])].slice(0, drawn) : ranks).map(([rank, tone, word]) => {
    const worker = workers.get(rank);
    return el("button", {
      class: `rank ${tone} ${rank === chosen ? "chosen" : ""}`, onclick: () => choose(rank),
      title: [`rank ${rank}: ${word}`, coordinates(axes, rank), worker && `pid ${worker.pid} on ${worker.host.host.name}`].filter(Boolean).join("\n"),
    }, `rank ${rank}`, el("small", {}, word));
  });
  const columns = Math.min(inner > 1 && !dense ? inner : size, most);
  show(node,
    el("div", { class: `mesh ${dense ? "dense" : ""}`, style: { gridTemplateColumns: `repeat(${columns}, 1fr)` } }, cells),
    soft([
      axes.map((axis) => `${axis.name} ${axis.size}`).join(" × "),
      job.host_count && `${count(job.host_count)} ${job.host_count > 1 ? "hosts" : "host"}`,
      dense && troubled.length > 0 && `${count(troubled.length)} in trouble`,
      size > drawn && `${drawn} of ${count(size)} ranks, any in trouble first`,
    ].filter(Boolean).join(" · ")));
}
