// The lists beside the map: alerts, the fullest links, reroutes and data problems; and a what-if's outcome.

import { NO_CHANGES, addressWith, isWhatIf, linkAddress, pairs, routerAddress } from "./address.js";
import { sharesRadio } from "./graph.js";
import { bar, bold, button, byId, element, fill, row, small } from "./page.js";
import { chance, count, counted, duration, listed, moment, percent, rate } from "./words.js";

const FULLEST_SHOWN = 8;
// When a collector fails, every router is silent. Each one's own card says since when.
const SILENT_SHOWN = 200;

// "Nearly full, with no chance of overload" would read as a contradiction.
const risk = (load, odds) =>
  load >= 0.9 && odds < 0.05 ? "nearly full but steady" : `${chance(odds)} chance of overload`;

export function linkRow(graph, link, title = graph.linkName(graph.ends(link))) {
  const { links } = graph,
    load = links.load[link],
    before = links.load_before?.[link];
  const outlook = load == null || links.capacity_is_guess[link] ? [] : [risk(load, links.overload_chance[link])];
  const capacity = `${rate(links.capacity_bps[link])} link${links.capacity_is_guess[link] ? " (a guess)" : ""}`;
  const change = before != null && load != null && percent(before) !== percent(load) ? `${percent(before)} → ` : "";
  const state = links.failed[link] ? "failed" : load == null ? "no data" : `${change}${percent(load)} full`;
  return row(
    { key: JSON.stringify(graph.ends(link)), href: linkAddress(graph.ends(link)) },
    bold(title),
    bold(state, links.alert[link] ? "bad" : ""),
    small([capacity, ...outlook].join(", ")),
    bar(load, graph.shade(link)),
  );
}

export function showFullest(graph, wanted) {
  byId("fullest-title").textContent = isWhatIf(wanted)
    ? "Links that would take the load"
    : "Fullest links, at their expected peak";
  if (!graph) return fill("fullest", []);
  // The row that has the focus stays in the list, even when other links have become fuller.
  const focused = byId("fullest").contains(document.activeElement) && document.activeElement.key;
  const links = new Set([
    ...graph.fullest(FULLEST_SHOWN),
    focused ? graph.linkBetween(JSON.parse(focused)) : undefined,
  ]);
  links.delete(undefined);
  const none = isWhatIf(wanted)
    ? "No link would be fuller."
    : graph.links.load.length
      ? "No link's load is known yet."
      : "No link is known. Send channel or route records to see links.";
  fill("fullest", links.size ? [...links].map((link) => linkRow(graph, link)) : [small(none)]);
}

const ALERTS = {
  overload(graph, alert) {
    const receiver = { forward: alert.peer, reverse: alert.node_id }[alert.direction];
    const way = receiver ? ` to ${graph.name(receiver)}` : "";
    const shared = sharesRadio(alert.load, alert.forecast_bps, alert.capacity_bps) ? " that shares its radio" : "";
    const traffic = `${rate(alert.forecast_bps)}${way} on a ${rate(alert.capacity_bps)} link${shared}`;
    const text = `Expected from ${moment(alert.expected_at)}: ${traffic}, ${risk(alert.load, alert.overload_chance)}.`;
    return [`${percent(alert.load)} full`, text];
  },
  silent(graph, { since, behind = [] }) {
    const others = behind.length ? ` Also silent behind it: ${listed(behind.map(graph.name))}.` : "";
    return ["silent", `No traffic report since ${moment(since)}.${others}`];
  },
  unusual(graph, { since, observed_bps: observed, forecast_bps: bps }) {
    const now = observed == null ? "" : ` It now carries ${rate(observed)}.`;
    return ["unusual traffic", `Far from the expected ${rate(bps)} since ${moment(since)}.${now}`];
  },
};

export function showAlerts(graph, wanted) {
  byId("alerts-title").textContent = isWhatIf(wanted) ? "Alerts on the mesh as it is" : "Alerts";
  const rows = graph?.raised.toReversed().map((alert) => {
    const [kind, text] = ALERTS[alert.kind](graph, alert),
      ends = [alert.node_id, alert.peer];
    const href = alert.peer ? linkAddress(ends) : alert.node_id && routerAddress(alert.node_id);
    return row(
      { key: JSON.stringify([alert.kind, ...ends]), href },
      bold(alert.peer ? graph.linkName(ends) : graph.name(alert.node_id ?? "All routers")),
      bold(kind, "bad"),
      small(`${text} Raised ${moment(alert.raised_at)}.`),
    );
  });
  fill("alerts", rows?.length ? rows : [graph && small("None.")]);
}

const routerRow = (graph, key, id, state, text) =>
  row(
    { key: JSON.stringify([key, id]), href: graph?.numbers.has(id) && routerAddress(id) },
    bold(id == null ? "Unknown router" : (graph?.name(id) ?? id)),
    state,
    small(text),
  );

export function showReroutes(graph) {
  const rows = graph?.reroutes.map(({ node_id: id, time, next_hop: hop, previous }) =>
    routerRow(graph, time, id, moment(time), `Now through ${graph.name(hop)}, instead of ${graph.name(previous)}.`),
  );
  fill("reroutes", rows ?? []);
  byId("reroutes-card").hidden = !rows?.length;
}

export const refusalRow = ({ node_id: id, code, reason, records, since, last }, graph) =>
  routerRow(
    graph,
    code,
    id,
    `${counted(records, "record")} refused`,
    `${reason} Since ${moment(since)}, last at ${moment(last)}.`,
  );

export function showProblems(graph, refusals) {
  const silent = graph?.silent.slice(0, SILENT_SHOWN).map(({ node_id: id, since, behind }) => {
    const why = behind
      ? `It routes through ${graph.name(behind)}, which is silent too.`
      : refusals.some((each) => each.node_id === id)
        ? "Some of its records were refused."
        : "It, or its collector, may be down.";
    return routerRow(graph, "silent", id, "silent", `No traffic report since ${moment(since)}. ${why}`);
  });
  const clocks = graph?.wrong_clocks.map(({ node_id: id, ahead_s: aheadS }) =>
    routerRow(
      graph,
      "clock",
      id,
      "wrong clock",
      `Its clock is ${duration(Math.abs(aheadS))} ${aheadS > 0 ? "ahead" : "behind"}.`,
    ),
  );
  const rows = [...refusals.map((each) => refusalRow(each, graph)), ...(clocks ?? []), ...(silent ?? [])];
  if (graph?.silent.length > SILENT_SHOWN)
    rows.push(small(`${count(graph.silent.length - SILENT_SHOWN)} more are silent.`));
  fill("problems", rows.length ? rows : [graph && small("None.")]);
}

export function showScenario(graph, wanted) {
  byId("scenario").hidden = !isWhatIf(wanted);
  if (!isWhatIf(wanted)) return;
  const name = graph?.name ?? String;
  const changes = [
    ...pairs(wanted.fail_link).map((ends) => `the link ${ends.map(name).join(" ↔ ")} failed`),
    ...wanted.fail_router.map((id) => `${name(id)} failed`),
    ...pairs(wanted.route).map(([id, hop]) => `${name(id)} routed through ${name(hop)}`),
  ];
  fill("scenario", [
    element("p", {}, bold(`What if ${changes.join(" and ")}? `), graph && outcome(graph)),
    button("back", "Back to the mesh as it is", addressWith(NO_CHANGES)),
  ]);
}

function outcome({ cut_off: cutOff, links, name }) {
  const overfull = links.load.filter(
    (load, link) => load >= 1 && !(links.load_before[link] >= 1) && !links.capacity_is_guess[link],
  );
  return [
    cutOff.length
      ? `${counted(cutOff.length, "router")} would be cut off: ${listed(cutOff.map(name))}.`
      : "No router would be cut off.",
    overfull.length
      ? `${counted(overfull.length, "link")} would become overloaded.`
      : "No link would become overloaded.",
  ].join(" ");
}
