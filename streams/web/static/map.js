// The mesh on a canvas, which stays quick where ten thousand SVG elements would not.

import { linkAddress, routerAddress } from "./address.js";
import { LOAD_STEPS, SHADES } from "./graph.js";
import { bounds, layOut } from "./layout.js";
import { bold, byId, colour, element, fill, legendKey } from "./page.js";
import { percent, rate } from "./words.js";

const MARGIN_PX = 18,
  REACH_PX = 14;
// A router wins a click from its own links within this distance.
const ROUTER_PX = 6;
// Names are drawn in a small mesh, and in one that is zoomed in until its routers are this far apart.
const FEW_ROUTERS = 30,
  NAME_PX = 90;

export class MeshMap {
  canvas = byId("map");
  zoom = 1;
  marked = {};

  constructor() {
    const canvas = this.canvas;
    let dragged = 0,
      last = null;
    new ResizeObserver(() => this.redraw()).observe(canvas);
    canvas.onpointerdown = (event) => {
      [dragged, last] = [0, event];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointerup = canvas.onpointercancel = () => (last = null);
    canvas.onpointermove = (event) => {
      if (!last) return this.describe(event);
      if (event.pointerId !== last.pointerId) return;
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      [dragged, last] = [dragged + Math.hypot(right, down), event];
      this.move(1, -right, -down);
    };
    canvas.onpointerleave = () => (byId("tip").hidden = true);
    canvas.onclick = (event) => {
      const { node, link } = dragged < 5 ? this.nearest(event) : {};
      if (node != null) location.hash = routerAddress(this.graph.nodes.id[node]);
      if (link != null) location.hash = linkAddress(this.graph.ends(link));
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      const factor = event.deltaY < 0 ? 1.2 : 1 / 1.2,
        towards = 1 - 1 / factor;
      const [right, down] = [event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2];
      this.move(factor, right * towards, down * towards);
    };
    byId("zoom-in").onclick = () => this.move(1.8);
    byId("zoom-out").onclick = () => this.move(1 / 1.8);
    byId("zoom-fit").onclick = () => this.fit();
  }

  show(graph) {
    const isNew = graph.mesh !== this.graph?.mesh;
    this.graph = graph;
    this.places = layOut(graph);
    this.box = bounds(this.places.x, this.places.y);
    this.busiest = graph.nodes.peak_bps.reduce((most, bps) => Math.max(most, bps), 1);
    [this.pixels, this.marked] = [null, {}];
    showLegend(graph);
    if (isNew || !this.isMoved) this.fit();
    this.redraw();
  }

  // Outlines a `node` or a `link`. A map that is zoomed in moves to it if asked to.
  mark(marked, goesThere) {
    this.marked = marked;
    const node = marked.node ?? this.graph.links.source[marked.link];
    if (goesThere && node != null && this.zoom > 1) this.centre = [this.places.x[node], this.places.y[node]];
    this.redraw();
  }

  fit() {
    const { left, top, width, height } = this.box;
    [this.zoom, this.centre, this.isMoved] = [1, [left + width / 2, top + height / 2], false];
    this.redraw();
  }

  move(factor, rightPx = 0, downPx = 0) {
    this.centre = [this.centre[0] + rightPx / this.scale, this.centre[1] + downPx / this.scale];
    [this.zoom, this.isMoved] = [Math.min(1e4, Math.max(0.01, this.zoom * factor)), true];
    this.redraw();
  }

  redraw() {
    cancelAnimationFrame(this.frame);
    // Until it is zoomed in, a finger on the map scrolls the page.
    this.canvas.style.touchAction = this.zoom > 1 ? "none" : "";
    if (this.graph) this.frame = requestAnimationFrame(() => this.draw());
  }

  get scale() {
    const room = (px) => Math.max(px - 2 * MARGIN_PX, 1);
    const { clientWidth, clientHeight } = this.canvas;
    return this.zoom * Math.min(room(clientWidth) / this.box.width, room(clientHeight) / this.box.height);
  }

  draw() {
    const { canvas, scale } = this,
      pen = canvas.getContext("2d");
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    const x = this.places.x.map((value) => (value - this.centre[0]) * scale + width / 2);
    const y = this.places.y.map((value) => (value - this.centre[1]) * scale + height / 2);
    this.pixels = { x, y };
    const apart = scale * Math.sqrt((this.box.width * this.box.height) / x.length);
    const unit = Math.min(4, Math.max(x.length < 100 ? 3.5 : 1, apart / 11));
    this.drawLinks(pen, unit);
    this.drawRouters(pen, unit);
    if (x.length <= FEW_ROUTERS || apart > NAME_PX) this.drawNames(pen, width, height);
    canvas.dataset.routers = x.length;
  }

  drawLinks(pen, unit) {
    const { links } = this.graph,
      { x, y } = this.pixels;
    const stroke = (some, colourName, width, alpha = 1, dashes = []) => {
      Object.assign(pen, { strokeStyle: colour(colourName), lineWidth: width, globalAlpha: alpha });
      pen.setLineDash(dashes);
      pen.beginPath();
      for (const link of some) {
        pen.moveTo(x[links.source[link]], y[links.source[link]]);
        pen.lineTo(x[links.target[link]], y[links.target[link]]);
      }
      pen.stroke();
    };
    // Failed and idle links recede, and the fullest come last, so that nothing covers them.
    const kind = (link) =>
      links.failed[link] ? "failed" : links.peak_bps[link] === 0 ? "idle" : this.graph.shade(link);
    const groups = Object.groupBy(links.source.keys(), kind);
    if (this.marked.link != null) stroke([this.marked.link], "accent", 5 * unit, 0.3);
    stroke(groups.failed ?? [], "text", unit / 2, 1, [3, 3]);
    stroke(groups.idle ?? [], "unknown", unit / 3, 0.4);
    SHADES.forEach((shade, rank) => stroke(groups[shade] ?? [], shade, unit * (0.45 + 0.2 * rank)));
  }

  drawRouters(pen, unit) {
    const { nodes } = this.graph,
      { x, y } = this.pixels;
    const radius = (node) => unit * (0.8 + 0.9 * Math.sqrt((nodes.peak_bps[node] ?? 0) / this.busiest));
    const circle = (node, size) => {
      pen.beginPath();
      pen.arc(x[node], y[node], size, 0, 2 * Math.PI);
    };
    const [grey, white, red] = ["quiet", "card", "load4"].map(colour);
    pen.lineWidth = unit / 2;
    nodes.id.forEach((_, node) => {
      const isInTrouble = nodes.alert[node] || nodes.cut_off[node];
      pen.strokeStyle = isInTrouble ? red : grey;
      pen.fillStyle = nodes.peak_bps[node] == null ? white : pen.strokeStyle;
      circle(node, Math.max(radius(node), isInTrouble ? 3 : 0));
      pen.fill();
      pen.stroke();
    });
    if (this.marked.node != null) {
      [pen.lineWidth, pen.strokeStyle] = [2.5, colour("accent")];
      circle(this.marked.node, radius(this.marked.node) + 5);
      pen.stroke();
    }
  }

  drawNames(pen, width, height) {
    const { x, y } = this.pixels;
    Object.assign(pen, {
      font: "11px system-ui",
      fillStyle: colour("text"),
      strokeStyle: colour("card"),
      lineWidth: 3,
    });
    this.graph.nodes.id.forEach((id, node) => {
      if (x[node] < 0 || y[node] < 0 || x[node] > width || y[node] > height) return;
      const isLeft = x[node] < width / 2,
        place = [x[node] + (isLeft ? 8 : -8), y[node] - 7, 2 * NAME_PX];
      pen.textAlign = isLeft ? "left" : "right";
      pen.strokeText(this.graph.name(id), ...place);
      pen.fillText(this.graph.name(id), ...place);
    });
  }

  nearest({ offsetX, offsetY }) {
    if (!this.pixels) return {};
    const { x, y } = this.pixels,
      { source, target } = this.graph.links;
    let found = {},
      least = REACH_PX;
    const consider = (away, what) => {
      if (away < least) [found, least] = [what, away];
    };
    x.forEach((_, node) => consider(Math.hypot(x[node] - offsetX, y[node] - offsetY) - ROUTER_PX, { node }));
    source.forEach((from, link) => {
      const [right, down] = [x[target[link]] - x[from], y[target[link]] - y[from]];
      const along = ((offsetX - x[from]) * right + (offsetY - y[from]) * down) / (right ** 2 + down ** 2);
      const away = Math.hypot(x[from] + along * right - offsetX, y[from] + along * down - offsetY);
      if (along > 0 && along < 1) consider(away, { link });
    });
    return found;
  }

  describe(event) {
    const { node, link } = this.nearest(event),
      tip = byId("tip"),
      { graph } = this,
      { nodes, links } = graph;
    tip.hidden = node == null && link == null;
    this.canvas.style.cursor = tip.hidden ? "" : "pointer";
    if (tip.hidden) return;
    const bps = node == null ? links.peak_bps[link] : nodes.peak_bps[node];
    const share = links.load[link] == null ? "" : `, ${percent(links.load[link])} full`;
    tip.replaceChildren(
      bold(node == null ? graph.linkName(graph.ends(link)) : graph.name(nodes.id[node])),
      element("div", {}, bps == null ? "No forecast" : `Up to ${rate(bps)}${share}`),
    );
    tip.style.left = `${Math.max(0, Math.min(event.offsetX + 12, this.canvas.clientWidth - tip.offsetWidth - 2))}px`;
    tip.style.top = `${Math.min(event.offsetY + 12, this.canvas.clientHeight - tip.offsetHeight - 2)}px`;
  }
}

function showLegend({ links, cut_off: cutOff }) {
  const [first, ...steps] = [LOAD_STEPS[0], ...LOAD_STEPS].map(percent);
  const labels = [`under ${first}`, ...steps.slice(0, -1).map((step) => `${step}+`), `${steps.at(-1)}+ or alert`];
  fill("legend", [
    ...labels.map((label, rank) => legendKey(label, SHADES[rank + 1], "line")),
    legendKey("idle or unknown", "unknown", "line"),
    links.failed.includes(true) && legendKey("failed", "text", "line dashed"),
    legendKey(cutOff.length ? "router cut off" : "router with an alert", "load4"),
    legendKey("no data", "quiet", "ring"),
  ]);
}
