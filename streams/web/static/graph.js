// One answer of /api/map: the routers and links of a round, in columns, with what every panel asks of them.

export const LOAD_STEPS = [0.25, 0.5, 0.75, 0.9];
export const SHADES = ["unknown", "load0", "load1", "load2", "load3", "load4"];

// A link is fuller than its own traffic would make it only if other links take some of its radio's time.
export const sharesRadio = (load, bps, capacityBps) => load > (1.05 * bps) / capacityBps + 0.01;

export class Graph {
  constructor(answer) {
    Object.assign(this, answer);
    this.numbers = new Map(this.nodes.id.map((id, node) => [id, node]));
    this.linksOf = this.nodes.id.map(() => []);
    this.links.source.forEach((source, link) => {
      this.linksOf[source].push(link);
      this.linksOf[this.links.target[link]].push(link);
    });
  }

  name = (id) => this.nodes.name[this.numbers.get(id)] ?? id;
  ends = (link) => [this.links.source[link], this.links.target[link]].map((node) => this.nodes.id[node]);
  linkName = (ends) => ends.map(this.name).join(" ↔ ");
  peer = (link, node) => this.links.source[link] + this.links.target[link] - node;

  linkBetween([one, other]) {
    const node = this.numbers.get(one);
    return this.linksOf[node]?.find((link) => this.nodes.id[this.peer(link, node)] === other);
  }

  // Known capacities come before guessed ones. A what-if has only the links that would be fuller.
  fullest(count) {
    const { load, load_before: before, capacity_is_guess: isGuess } = this.links;
    return [...load.keys()]
      .filter((link) => load[link] != null && (!before || load[link] > before[link] + 0.005))
      .sort((a, b) => isGuess[a] - isGuess[b] || load[b] - load[a])
      .slice(0, count);
  }

  // A link under an alert is red whatever its load, and a load against a guessed capacity has no colour.
  shade(link) {
    const { load, alert, capacity_is_guess: isGuess } = this.links;
    if (alert[link]) return SHADES.at(-1);
    if (load[link] == null || isGuess[link]) return "unknown";
    return SHADES[1 + LOAD_STEPS.filter((step) => load[link] >= step).length];
  }
}
