import { call, complain, latest } from "./api.js";
import { card, el, pill, row, show, soft, table, wrap } from "./dom.js";
import { clock, count, number } from "./format.js";

export function clusterView() {
  const nodes = el("div", { class: "row", id: "nodes" });
  const jobs = el("div", { id: "jobs", style: { overflow: "auto" } });

  function draw({ cluster, jobs: { jobs: all = [] } }) {
    complain();
    show(nodes, cluster.members?.map((member) => {
      const [tone, role] = member.leader ? ["blue", "leader"] : member.reachable ? ["green", "follower"] : ["red", "unreachable"];
      return el("span", { class: `pill ${tone}` }, `${member.address} · ${role}`);
    }), el("span", { class: "soft" }, `term ${count(cluster.term)}`));
    const newest = [...new Map(all.map((job) => [job.name, job])).values()].sort((a, b) => !!a.end - !!b.end || b.id - a.id);
    show(jobs, newest.length === 0 ? soft("No jobs yet. Start one with `waypost train --coordinator`.") : table(
      ["Job", "State", "Step", "Loss", "Hosts", "Last checkpoint", "Started", "Output"],
      newest.map((job) => row({},
        wrap(el("a", { href: `#${new URLSearchParams({ job: job.name })}` }, job.name)), pill(job.state),
        count(job.step) + (job.steps ? ` / ${count(job.steps)}` : ""), number(Number(job.loss)), count(job.host_count),
        job.last_checkpoint ? `step ${count(job.last_checkpoint.step)}` : "–", clock(job.started), wrap(job.output ?? "–")))));
  }

  return {
    nodes: [el("h1", {}, "Cluster"), card("", "Nodes", null, nodes), card("", "Jobs", null, jobs)],
    refresh: latest(() => call("overview"), draw, (error) => complain(error.message)),
  };
}
