import { call, complain } from "./api.js";
import { clusterView } from "./cluster.js";
import { jobView } from "./job.js";

const pollMilliseconds = 1000;
let view, overview;

function route() {
  const name = overview.only ?? new URLSearchParams(location.hash.slice(1)).get("job");
  view = name ? jobView(name, overview.steering) : clusterView();
  document.title = `${name ?? "Cluster"} · waypost`;
  document.querySelector("main").replaceChildren(...view.nodes);
}

async function start() {
  overview = await call("overview");
  document.getElementById("access").textContent = overview.steering ? "" : "read-only link";
  route();
  window.onhashchange = () => {
    route();
    view.refresh();
  };
  window.onresize = () => view.redraw?.();
}

for (;;) {
  try {
    if (!view) await start();
    if (!document.hidden) await view.refresh();
  } catch (error) {
    complain(error.message);
  }
  await new Promise((resolve) => setTimeout(resolve, pollMilliseconds));
}
