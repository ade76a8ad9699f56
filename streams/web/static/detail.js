// The card for one link or one router.

import { addressWith, changeAddress, routerAddress } from "./address.js";
import { drawChart } from "./chart.js";
import { sharesRadio } from "./graph.js";
import { linkRow } from "./lists.js";
import { button, byId, element, fact, fill, small } from "./page.js";
import { baseline, chance, duration, moment, percent, rate } from "./words.js";

const BASES = { measured: "Measured", routed: "Routed", estimated: "Estimated" };
const CAPACITY_SOURCES = {
  configured: "as configured",
  phy_rate: "from the radio's data rate",
  signal: "from the measured signal",
  friis: "calculated from the distance",
  quality: "a guess from the link's quality",
  default: "a guess: nothing is known",
};
const STATUSES = {
  ok: ["Reporting"],
  warming: ["New", "little history so far"],
  imputed: ["Reporting", "with recent gaps"],
  stale: ["Late", "its newest reports are missing"],
  offline: ["Silent", "too long to forecast"],
};
// How many steps of history the short chart shows. The long one shows all that the API gives.
const SHORT_STEPS = 48;

const explained = (term, [value, ...notes]) => fact(term, value, ...notes.filter(Boolean).map(small));
const peak = (quantiles) => Math.max(...quantiles.p50);

// Every part of the card is set each time, so that nothing of the one before is left.
export function showCard({
  title = [],
  remark = "",
  actions = [],
  facts = [],
  directions = [],
  neighbours = [],
  figure,
}) {
  fill(
    "title",
    title.map((part) => (part instanceof Element ? part : element("span", {}, part))),
  );
  byId("remark").textContent = remark;
  for (const [id, children] of Object.entries({ actions, facts, directions, neighbours })) fill(id, children);
  drawChart(figure);
}

export function showLink(graph, wanted, { prediction, history, duplex, rests_on: restsOn, remedy }) {
  const ends = [prediction.source, prediction.target],
    [source, target] = ends.map(graph.name);
  const labels = { total: "Both ways", forward: `${source} → ${target}`, reverse: `${target} → ${source}` };
  const known = Object.keys(labels).filter((each) => prediction[each]),
    oneWay = known.filter((each) => each !== "total");
  // A duplex link is as full as its busier direction, so that is the one to see against its capacity.
  const usual = (duplex && oneWay.toSorted((a, b) => peak(prediction[b]) - peak(prediction[a]))[0]) || "total";
  const direction = known.includes(wanted.direction) ? wanted.direction : usual;
  const link = graph.linkBetween(ends),
    isGuess = graph.links.capacity_is_guess[link];
  const capacity = `${rate(prediction.capacity_bps)}${duplex ? " each way" : ""}`;
  const [one, other] = ends.map((id) => element("a", { key: id, href: routerAddress(id) }, graph.name(id)));
  showCard({
    title: [one, " ↔ ", other],
    remark: [
      prediction.total ? "" : "No traffic data: nothing is known of this link's load.",
      prediction.basis === "estimated" ? `For a better forecast, ${remedy.replaceAll("`", "")}.` : "",
    ]
      .join(" ")
      .trim(),
    actions: [button("fail", "What if this link fails?", changeAddress("fail_link", ends))],
    facts: [
      explained("Capacity", [capacity, CAPACITY_SOURCES[prediction.capacity_source]]),
      prediction.total &&
        explained("Expected peak", [
          `${rate(peak(prediction[usual]))}, ${percent(peak(prediction.utilisation))} full`,
          sharesRadio(peak(prediction.utilisation), peak(prediction[usual]), prediction.capacity_bps) &&
            !duplex &&
            "counting the other links on its radio",
          ...oneWay.map((each) => `${rate(peak(prediction[each]))} to ${each === "forward" ? target : source}`),
        ]),
      prediction.total &&
        explained("Chance of overload", [
          isGuess ? "Unknown" : chance(prediction.overload_chance),
          isGuess ? "until its capacity is known" : "at any time in this forecast",
        ]),
      explained("Basis", [BASES[prediction.basis], `from ${restsOn}`]),
    ],
    directions: oneWay.length
      ? known.map((each) => button(each, labels[each], addressWith({ direction: each }), each === direction))
      : [],
    figure: prediction.total && {
      ...timeline(graph, wanted, history, history[`${direction}_bps`]),
      pastName: prediction.basis === "measured" ? "history" : "history, as if routed as now",
      quantiles: prediction[direction],
      capacityBps: duplex && direction === "total" && oneWay.length ? undefined : prediction.capacity_bps,
    },
  });
}

// A router that is known only from its links has no `prediction`.
export function showRouter(graph, wanted, { prediction, history, accuracy, last_heard: lastHeard }) {
  const id = wanted.router,
    node = graph.numbers.get(id),
    name = graph.name(id),
    nextHop = graph.nodes.next_hop[node];
  const fullestFirst = graph.linksOf[node].toSorted((a, b) => graph.links.load[b] - graph.links.load[a]);
  const hasFailed = wanted.fail_router.includes(id),
    mayFail = !hasFailed && fullestFirst.length > 0;
  showCard({
    title: [name, element("span", { className: "quiet" }, name === id ? "" : ` ${id}`)],
    remark: hasFailed
      ? "In this what-if, this router has failed."
      : graph.nodes.cut_off[node]
        ? "This router has no way to a gateway."
        : prediction
          ? ""
          : "No traffic data: this router is known only from its links.",
    actions: [mayFail && button("fail", "What if this router fails?", changeAddress("fail_router", [id]))],
    facts: [
      prediction && explained("Status", STATUSES[prediction.status]),
      lastHeard && explained("Last heard", [moment(lastHeard)]),
      prediction?.total && explained("Expected peak", [rate(peak(prediction.total)), "received and sent"]),
      nextHop && explained("Routes through", [graph.name(nextHop)]),
      accuracy?.model_mae_bps != null &&
        explained("Typical forecast error", [
          rate(accuracy.model_mae_bps),
          `${rate(baseline(accuracy).errorBps)} by ${baseline(accuracy).method}`,
        ]),
    ],
    neighbours: fullestFirst.map((link) =>
      linkRow(graph, link, `Link to ${graph.name(graph.nodes.id[graph.peer(link, node)])}`),
    ),
    figure: prediction && {
      ...timeline(graph, wanted, history, history.total_bps),
      pastName: "measured",
      quantiles: prediction.total,
    },
  });
}

// The past that the chart shows, and the buttons that choose how much of it.
function timeline(graph, wanted, history, values) {
  const stepMs = 1000 * graph.step_s,
    originMs = Date.parse(graph.origin),
    startMs = Date.parse(history.start);
  const spans = { short: SHORT_STEPS * stepMs, long: originMs - startMs },
    span = wanted.span === "long" ? "long" : "short";
  fill(
    "spans",
    Object.entries(spans).map(([each, ms]) =>
      button(each, `Last ${duration(ms / 1000)}`, addressWith({ span: each }), each === span),
    ),
  );
  const past = values.map((bps, at) => ({ ms: startMs + at * stepMs, bps, status: history.status?.[at] }));
  return { stepMs, originMs, past: past.filter(({ ms }) => ms >= originMs - spans[span]) };
}
