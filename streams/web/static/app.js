// Polls the workers, and shows what the address asks for. A mesh is fetched only when it has a new round.

import { addressWith, chosen, query, roundQuery } from "./address.js";
import { showCard, showLink, showRouter } from "./detail.js";
import { Graph } from "./graph.js";
import { showAlerts, showFullest, showProblems, showReroutes, showScenario } from "./lists.js";
import { MeshMap } from "./map.js";
import { byId } from "./page.js";
import { RouterSearch } from "./search.js";
import { showHeader, showNotices, showTiles, showWorkers, warnings } from "./summary.js";

const POLL_MS = 2000,
  PATIENCE_MS = 30_000;
const map = new MeshMap(),
  search = new RouterSearch();

// What the page shows: a `mesh` and its `refusals`; the `graph` of a `round` at a `revision`; and the card
// of a `subject`, as drawn for an `address`.
let shown = { refusals: [] };
let refreshing = null,
  timer = 0,
  goesToCard = true;

class Refused extends Error {}

async function get(path, values, signal) {
  const deadline = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  const response = await fetch(`api/${path}?${query(values)}`, { signal: deadline });
  const body = await response.json();
  signal.throwIfAborted();
  if (!response.ok) throw new Refused(body.error);
  return body;
}

// Whatever belongs to another choice goes at once, since the new one's answer may be slow or never come.
function forgetOthers(wanted) {
  const round = String(query(roundQuery(wanted))),
    subject = String(query({ router: wanted.router, link: wanted.link }));
  if (shown.mesh !== wanted.mesh) {
    if (shown.mesh != null) search.clear();
    shown = { mesh: wanted.mesh, refusals: [] };
  }
  if (shown.round !== round) {
    shown.round = round;
    showGraph(null);
    showPanels(wanted);
  }
  if (shown.subject !== subject || !shown.graph) {
    [shown.subject, shown.address] = [subject, null];
    showCard({});
  }
  document.body.classList.toggle("has-subject", Boolean(subject));
}

function showGraph(graph) {
  [shown.graph, shown.address] = [graph, null];
  document.body.classList.toggle("has-round", Boolean(graph));
  search.show(graph);
  if (graph) map.show(graph);
}

function showPanels(wanted) {
  for (const show of [showHeader, showTiles, showScenario, showAlerts, showFullest, showReroutes])
    show(shown.graph, wanted);
  showProblems(shown.graph, shown.refusals);
}

async function load(signal, notices) {
  forgetOthers(chosen());
  const status = await get("status", {}, signal);
  const names = [...new Set([...status.meshes.map(({ mesh }) => mesh), ...status.meshes_with_refusals])];
  // The first mesh is written into the address, so that the page stays on it when others come and go.
  if (chosen().mesh == null && names.length) {
    const first = status.meshes.some(({ mesh }) => mesh === "default") ? "default" : names[0];
    history.replaceState(null, "", addressWith({ mesh: first }));
    forgetOthers(chosen());
  }
  const wanted = chosen(),
    newest = status.meshes.find(({ mesh }) => mesh === wanted.mesh);
  showWorkers(status, names, wanted.mesh);
  notices.push(...warnings(status, wanted.mesh, newest));
  if (wanted.mesh == null) return;
  shown.refusals = (await get("refusals", { mesh: wanted.mesh }, signal)).refusals;
  showProblems(shown.graph, shown.refusals);
  const revision = `${newest?.sent_at} ${newest?.revision} ${newest?.day_revision}`;
  if (newest && (!shown.graph || shown.revision !== revision)) {
    showGraph(new Graph(await get("map", roundQuery(wanted), signal)));
    shown.revision = revision;
  }
  showPanels(wanted);
  if (!newest || shown.address === location.hash) return;
  await loadCard(shown.graph, wanted, signal);
  shown.address = location.hash;
  if (goesToCard && shown.subject) revealCard();
  goesToCard = false;
}

// The page stays where it is if the card begins in the upper half of the window.
function revealCard() {
  const card = byId("detail"),
    { top, height } = card.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) card.scrollIntoView({ block: height < innerHeight ? "nearest" : "start" });
}

async function loadCard(graph, wanted, signal) {
  if (wanted.router != null) {
    const node = graph.numbers.get(wanted.router);
    map.mark({ node }, goesToCard);
    if (node == null) return showCard({ title: ["Not found"], remark: `This mesh has no router “${wanted.router}”.` });
    if (graph.nodes.status[node] == null) return showRouter(graph, wanted, {});
    return showRouter(graph, wanted, await get("router", { ...roundQuery(wanted), node_id: wanted.router }, signal));
  }
  const link = wanted.link.length ? graph.linkBetween(wanted.link) : graph.fullest(1)[0];
  map.mark({ link }, goesToCard && wanted.link.length);
  if (link == null) {
    if (wanted.link.length)
      return showCard({
        title: ["Not found"],
        remark: `This mesh has no link ${graph.linkName(wanted.link)} that is up.`,
      });
    return showCard({ remark: "Choose a link or a router on the map to see its forecast." });
  }
  const [source, target] = graph.ends(link);
  if (graph.links.failed[link]) {
    return showCard({ title: [graph.linkName([source, target])], remark: "In this what-if, this link has failed." });
  }
  showLink(graph, wanted, await get("link", { ...roundQuery(wanted), source, target }, signal));
}

async function refresh() {
  clearTimeout(timer);
  refreshing?.abort();
  const { signal } = (refreshing = new AbortController()),
    notices = [];
  try {
    await load(signal, notices);
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof Refused)) console.error(error);
    notices.unshift(
      error instanceof Refused ? error.message : "The worker does not answer, so this page is out of date.",
    );
  }
  showNotices(notices);
  timer = setTimeout(() => document.hidden || refresh(), POLL_MS);
}

onhashchange = ({ oldURL }) => {
  const before = chosen(new URL(oldURL).hash),
    now = chosen();
  const changed = (...names) => names.some((name) => String(before[name]) !== String(now[name]));
  goesToCard = changed("router", "link");
  showNotices([]);
  refresh();
  if (changed("fail_link", "fail_router", "route")) {
    scrollTo(0, 0);
    byId("scenario").focus();
  }
};
document.onvisibilitychange = () => document.hidden || refresh();
matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  shown.address = null;
  refresh();
};
byId("mesh").onchange = (event) => (location.hash = query({ mesh: event.target.value, horizon: chosen().horizon }));
refresh();
