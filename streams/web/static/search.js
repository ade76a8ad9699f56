// Finds routers by id or name, whatever the case and the accents.

import { routerAddress } from "./address.js";
import { byId, fill, row, small } from "./page.js";
import { count } from "./words.js";

const SHOWN = 8;
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const spaced = (text) => ` ${text.replace(/[-_.]/g, " ")} `;
const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;

export class RouterSearch {
  box = byId("search");

  constructor() {
    this.box.oninput = () => this.list();
    this.box.parentElement.addEventListener("keydown", (event) => this.press(event));
    byId("matches").addEventListener("click", () => this.clear());
  }

  show(graph) {
    this.graph = graph;
    this.list();
  }

  clear() {
    this.box.value = "";
    this.list();
  }

  press(event) {
    const stops = [this.box, ...byId("matches").querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Enter" && event.target === this.box) {
      stops[1]?.click();
    } else if (event.key === "Escape") {
      this.box.focus();
      this.clear();
    }
  }

  list() {
    const text = this.box.value.trim();
    if (!text || !this.graph) return fill("matches", []);
    const found = matches(this.graph.nodes, text),
      more = found.length - SHOWN;
    fill("matches", [
      ...found
        .slice(0, SHOWN)
        .map(({ id, name }) => row({ key: id, href: routerAddress(id) }, name ?? id, small(name && id))),
      more > 0 && small(`${count(more)} more: keep typing.`),
      !found.length && small("No router matches."),
    ]);
  }
}

// The best first: the very id; then an id or name that is the text, has it as whole words, starts so, or contains it.
function matches(nodes, text) {
  const wanted = plain(text);
  const tests = [
    (label) => label === wanted,
    (label) => spaced(label).includes(spaced(wanted)),
    (label) => label.startsWith(wanted),
    (label) => label.includes(wanted),
  ];
  return nodes.id
    .map((id, node) => {
      const name = nodes.name[node],
        labels = [id, name ?? id].map(plain);
      return { id, name, rank: id === text ? 1 : 2 * (1 + tests.findIndex((test) => labels.some(test))) };
    })
    .filter(({ rank }) => rank)
    .sort((a, b) => a.rank - b.rank || inNaturalOrder(a.name ?? a.id, b.name ?? b.id));
}
