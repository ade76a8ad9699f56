// The frame of the page: the header, the notices, the tiles and the workers' own figures.

import { addressWith } from "./address.js";
import { refusalRow } from "./lists.js";
import { bold, button, byId, element, fact, fill, row, small } from "./page.js";
import { baseline, count, counted, duration, moment, percent, zone } from "./words.js";

const FALLBACKS = {
  failed: "The model failed, so this forecast only repeats the last measurement. The worker's log has the error.",
  inaccurate: "Until the model does better on this mesh, the forecast only repeats the last measurement.",
};
const sum = (workers, name) => workers.reduce((total, worker) => total + worker[name], 0);

export function showHeader(graph, wanted) {
  const isDay = wanted.horizon === "day";
  const near = graph && graph.window_s !== 300 ? duration(12 * graph.window_s) : "hour";
  fill("horizons", [
    button("hour", `Next ${near}`, addressWith({ horizon: null }), !isDay),
    button("day", "Next day", addressWith({ horizon: "day" }), isDay),
  ]);
  byId("period").textContent = graph ? period(graph, isDay) : `Times are in ${zone(Date.now())}.`;
}

function period({ origin, step_s: stepS, window_s: windowS, sent_at: sentAt }, isDay) {
  const endMs = Date.parse(origin) + 1000 * stepS * (isDay ? 24 : 12);
  const step = isDay ? `each hour's busiest ${duration(windowS)}` : `in steps of ${duration(windowS)}`;
  const age = duration(Math.max(0, Date.now() - Date.parse(sentAt)) / 1000);
  const updated = isDay ? "Made once an hour" : `Updated ${age} ago`;
  return `Forecast for ${moment(origin)} to ${moment(endMs)}, ${step}. ${updated}. Times are in ${zone(origin)}.`;
}

// What is wrong with the workers, or with this mesh. Another mesh's troubles are left to its own page.
export function warnings({ workers, problems }, mesh, newest) {
  const all = workers.flatMap((worker) => worker.problems);
  const elsewhere = all.filter((each) => ![null, mesh].includes(each.mesh)).map((each) => each.sentence);
  const troubles = [
    ...problems,
    ...all.map((each) => each.sentence),
    ...workers.map((worker) => worker.model_problem),
  ].filter((sentence) => !elsewhere.includes(sentence));
  if (newest) return [...troubles, FALLBACKS[newest.fallback]];
  if (mesh == null) return [...troubles, "No forecasts yet. They appear once routers have sent a window of traffic."];
  return [...troubles, `Mesh “${mesh}” was not found. Either it has no forecast yet, or its worker is away.`];
}

export function showNotices(sentences) {
  fill(
    "notices",
    [...new Set(sentences)].map((text) => text && element("p", {}, text)),
  );
}

export function showTiles(graph) {
  if (!graph) return fill("tiles", []);
  const { links, statuses, raised, accuracy } = graph;
  const unheard = graph.silent.length
    ? `${count(graph.silent.length)} silent`
    : statuses.offline
      ? `${count(statuses.offline)} with no recent data`
      : "all reporting";
  const nearlyFull = links.load.filter((load, link) => load >= 0.75 && !links.capacity_is_guess[link]).length;
  fill("tiles", [
    fact(
      "Alerts",
      bold(count(raised.length), raised.length ? "bad" : ""),
      small(raised.length ? "listed below" : "all is calm"),
    ),
    fact("Links", bold(count(links.load.length)), small(`${count(nearlyFull)} expected to pass 75% full`)),
    fact("Routers", bold(count(graph.routers)), small(unheard)),
    fact("Forecast accuracy", ...comparison(accuracy)),
  ]);
}

function comparison(accuracy) {
  const model = accuracy.model_mae_bps,
    { errorBps, method } = baseline(accuracy);
  if (model == null) return [bold("Not known yet"), small("no forecast has been scored")];
  if (!errorBps) return [bold("No comparison"), small("the traffic has not varied")];
  const verdict = `${percent(Math.abs(model / errorBps - 1))} ${model <= errorBps ? "less" : "more"} error`;
  return [bold(verdict), small(`than ${method}`)];
}

export function showWorkers({ workers, refusals_without_mesh: unreadable }, names, mesh) {
  const choices = [...new Set([...names, mesh ?? []].flat())].sort();
  fill(
    "mesh",
    choices.map((name) => element("option", { value: name }, name)),
  );
  Object.assign(byId("mesh"), { value: mesh, hidden: choices.length < 2 });

  const broken = sum(unreadable, "records");
  byId("workers-summary").textContent =
    `All meshes together: ${counted(workers.length, "worker")}, ${counted(sum(workers, "lag"), "message")} waiting` +
    (broken ? `, ${counted(broken, "unreadable record")}` : "");
  const repairs = Object.groupBy(
    workers.flatMap((worker) => Object.entries(worker.repairs)),
    ([reason]) => reason,
  );
  fill("workers-rows", [
    row({}, "Model", [...new Set(workers.map(({ model }) => model))].join(", ")),
    row({}, "Records accepted since the workers started", count(sum(workers, "records"))),
    ...Object.entries(repairs).map(([reason, counts]) =>
      row({}, `Measurements repaired: ${reason.replaceAll("_", " ")}`, count(sum(counts, 1))),
    ),
    ...unreadable.map((each) => refusalRow(each)),
  ]);
}
