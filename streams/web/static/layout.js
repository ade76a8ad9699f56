// Where each router is drawn: at its position, else beside a neighbour that has one, else in a tree.

const GOLDEN_ANGLE = 2.39996;

export function layOut(graph) {
  const { nodes } = graph,
    peers = graph.linksOf.map((links, node) => links.map((link) => graph.peer(link, node)));
  const all = [...peers.keys()];
  const x = new Float64Array(all.length).fill(NaN),
    y = x.slice();
  const located = all.filter((node) => nodes.latitude[node] != null);
  if (located.length) placeOnMap(nodes, located, peers, x, y);

  const loose = all.filter((node) => isNaN(x[node])).sort((a, b) => peers[b].length - peers[a].length);
  const seen = new Set(),
    trees = [];
  for (const root of loose) if (!seen.has(root)) trees.push(radialTree(root, peers, seen));
  shelve(trees, x, y, located.length ? bounds(x, y) : null);
  return { x, y };
}

function placeOnMap(nodes, located, peers, x, y) {
  const latitudes = Float64Array.from(located, (node) => nodes.latitude[node]).sort();
  const squeeze = Math.cos((latitudes[located.length >> 1] * Math.PI) / 180);
  for (const node of located) [x[node], y[node]] = [nodes.longitude[node] * squeeze, -nodes.latitude[node]];
  const box = bounds(x, y),
    apart = Math.max(box.width, box.height) / Math.sqrt(x.length) / 3;
  const queue = [...located];
  for (const node of queue) {
    for (const peer of peers[node].filter((each) => isNaN(x[each]))) {
      x[peer] = x[node] + apart * Math.cos(GOLDEN_ANGLE * peer);
      y[peer] = y[node] + apart * Math.sin(GOLDEN_ANGLE * peer);
      queue.push(peer);
    }
  }
}

// Each router gets a wedge as wide as the number of leaves below it.
function radialTree(root, peers, seen) {
  const members = [{ node: root, depth: 0, leaves: 0 }];
  seen.add(root);
  for (const parent of members) {
    for (const node of peers[parent.node].filter((each) => !seen.has(each))) {
      seen.add(node);
      members.push({ node, parent, depth: parent.depth + 1, leaves: 0 });
    }
  }
  for (const member of [...members].reverse()) {
    member.leaves ||= 1;
    if (member.parent) member.parent.leaves += member.leaves;
  }
  const size = 1.5 * Math.sqrt(members.length),
    ring = (size - 1) / 2 / (members.at(-1).depth || 1);
  for (const member of members) {
    member.free = member.parent?.free ?? 0;
    if (member.parent) member.parent.free += member.leaves;
    const angle = (2 * Math.PI * (member.free + member.leaves / 2)) / members[0].leaves;
    [member.x, member.y] = [Math.cos, Math.sin].map((f) => size / 2 + ring * member.depth * f(angle));
  }
  return { members, size };
}

// In rows, largest first; below the map, if there is one.
function shelve(trees, x, y, map) {
  const area = trees.reduce((sum, tree) => sum + tree.size ** 2, 0);
  const width = 1.5 * Math.sqrt(map ? area + 2 * x.length : area);
  const unit = map ? Math.max(map.width, map.height) / width : 1;
  const [left, top] = map ? [map.left, map.top + map.height + unit] : [0, 0];
  let across = 0,
    down = 0,
    tallest = 0;
  for (const { members, size } of trees.sort((a, b) => b.size - a.size)) {
    if (across && across + size > width) [across, down, tallest] = [0, down + tallest, 0];
    for (const member of members) {
      x[member.node] = left + unit * (across + member.x);
      y[member.node] = top + unit * (down + member.y);
    }
    [across, tallest] = [across + size, Math.max(tallest, size)];
  }
}

// A few routers with positions far from the rest must not shrink the others to a dot.
export function bounds(x, y) {
  const [[left, width], [top, height]] = [x, y].map((axis) => {
    const sorted = axis.filter((value) => !isNaN(value)).sort();
    const trim = Math.floor(sorted.length / 20),
      reach = 2 * (sorted.at(-1 - trim) - sorted[trim]) || Infinity;
    const near = sorted.filter((value) => value >= sorted[trim] - reach && value <= sorted.at(-1 - trim) + reach);
    const extent = near.at(-1) - near[0];
    return extent ? [near[0], extent] : [near[0] - 5e-4, 1e-3];
  });
  return { left, top, width, height };
}
