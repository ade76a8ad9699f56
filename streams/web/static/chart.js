// A history and its forecast. Plotly reads markup in its labels, so it is given no router's name.

import { byId, colour, element, fill, legendKey } from "./page.js";
import { rate } from "./words.js";

// With no traffic the axis would count in thousandths of a bit.
const IDLE_BPS = 1000;

let script = null,
  wanted = null;

// The library is large and may fail to load, so nothing waits for it. It draws what is wanted by then.
export function drawChart(figure) {
  wanted = figure;
  byId("figure").hidden = !figure;
  if (window.Plotly && figure) draw(figure);
  else if (window.Plotly) Plotly.purge(byId("chart"));
  else if (!script) loadLibrary();
}

function loadLibrary() {
  const settle = () => {
    byId("chart-failure").hidden = Boolean(window.Plotly);
    if (window.Plotly) drawChart(wanted);
  };
  script?.remove();
  script = document.head.appendChild(
    element("script", { src: "static/plotly.min.js", onload: settle, onerror: settle }),
  );
}
byId("chart-retry").onclick = loadLibrary;

// Plotly knows no time zones, and shows a time as it is written.
const stamp = (ms) => new Date(ms - 60_000 * new Date(ms).getTimezoneOffset()).toISOString().slice(0, -1);

function trace(name, points, style) {
  return {
    name,
    mode: "lines",
    hovertemplate: `%{text}<extra>${name}</extra>`,
    ...style,
    x: points.map(({ ms }) => stamp(ms)),
    y: points.map(({ bps }) => bps),
    text: points.map(({ bps }) => (bps == null ? "" : rate(bps))),
  };
}

function pastTraces(past, name) {
  const whole = past.map((point) =>
    (point.status ?? "observed") === "observed" ? point : { ms: point.ms, bps: null },
  );
  const isAlone = (at) => whole[at - 1]?.bps == null && whole[at + 1]?.bps == null;
  const marked = (label, status, marker) =>
    trace(
      label,
      past.filter((point) => point.status === status),
      { mode: "markers", marker: { color: colour("load3"), size: 7, ...marker } },
    );
  return [
    trace(name, whole, {
      mode: "lines+markers",
      line: { color: colour("text"), width: 1.5 },
      marker: { size: whole.map((_, at) => (isAlone(at) ? 4 : 0)), line: { width: 0 }, opacity: 1 },
    }),
    marked("gap filled in", "interpolated", { symbol: "circle-open", line: { width: 1.5 } }),
    marked("partly measured", "partial", { symbol: "diamond" }),
  ];
}

function forecastTraces(quantiles, originMs, stepMs) {
  const accent = colour("accent");
  const ahead = (level) => quantiles[level].map((bps, step) => ({ ms: originMs + step * stepMs, bps }));
  const band = (alpha) => ({ line: { width: 0, color: accent }, fill: alpha && "tonexty", fillcolor: accent + alpha });
  return [
    trace("low (p10)", ahead("p10"), band("")),
    trace("high (p90)", ahead("p90"), band("4d")),
    trace("rare peak (p99)", ahead("p99"), band("1f")),
    trace("expected", ahead("p50"), { line: { color: accent, width: 2.5 } }),
  ];
}

function draw({ past, pastName, quantiles, originMs, stepMs, capacityBps }) {
  // A far-off capacity, or the tail of the forecast, would flatten everything else.
  const highest = Math.max(IDLE_BPS, ...past.map(({ bps }) => bps), ...(quantiles?.p90 ?? []));
  const showsCapacity = capacityBps < 2.5 * highest,
    top = 1.15 * Math.max(highest, showsCapacity ? capacityBps : 0);
  const rule = (where, color, dash) => ({ type: "line", ...where, line: { color: colour(color), width: 1.2, dash } });
  const shapes = [rule({ yref: "paper", y0: 0, y1: 1, x0: stamp(originMs), x1: stamp(originMs) }, "unknown", "dot")];
  if (showsCapacity) shapes.push(rule({ xref: "paper", x0: 0, x1: 1, y0: capacityBps, y1: capacityBps }, "load4"));

  const axis = {
    gridcolor: colour("line"),
    zerolinecolor: colour("line"),
    fixedrange: true,
    automargin: true,
    ticklabelstandoff: 5,
  };
  const layout = {
    shapes,
    showlegend: false,
    hovermode: "x unified",
    dragmode: false,
    margin: { l: 10, r: 6, t: 6, b: 24 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("quiet") },
    xaxis: {
      ...axis,
      type: "date",
      showgrid: false,
      hoverformat: "%e %b, %H:%M:%S",
      tickformat: stepMs < 60_000 ? "%H:%M:%S" : stepMs < 3_600_000 ? "%H:%M" : "%H:%M<br>%e %b",
      range: [stamp(past[0].ms), stamp(originMs + ((quantiles?.p50.length ?? 1) - 1) * stepMs)],
    },
    yaxis: { ...axis, range: [0, top], tickformat: "~s", ticksuffix: "bit/s" },
  };
  const traces = [...(quantiles ? forecastTraces(quantiles, originMs, stepMs) : []), ...pastTraces(past, pastName)];
  Plotly.react(byId("chart"), traces, layout, { displayModeBar: false, responsive: true });

  const has = (status) => past.some((point) => point.status === status);
  fill("chart-legend", [
    legendKey(pastName, "text", "line"),
    has("interpolated") && legendKey("gap filled in", "load3", "ring"),
    has("partial") && legendKey("partly measured", "load3", "diamond"),
    quantiles && legendKey("expected", "accent", "line"),
    quantiles && legendKey("likely range (8 times in 10)", "accent", "band"),
    quantiles && legendKey("rare peaks (to 1 in 100)", "accent", "band faint"),
    showsCapacity && legendKey("capacity", "load4", "line"),
  ]);
}
