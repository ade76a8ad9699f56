"""A mesh's links and routes, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from schemas.columns import Floats, Ints, Mask
from topology.capacity import SOURCES
from topology.graph import GUESSES, Graph

DEFAULT_ROUTES = ("default", "0.0.0.0/0", "::/0")
RANKS = {source: rank for rank, source in enumerate(SOURCES)}
NONE = -1


@dataclass
class Links:
    names: list[str]
    """The routers of the forecast, followed by those that are known from the graph alone."""
    ends: Ints
    """[2, link], as indices into `names`."""
    capacity_bps: Floats
    source: Ints
    """An index into `topology.capacity.SOURCES`."""
    is_radio: Mask
    is_routed: Mask
    """Whether either end's routing table uses the link."""
    has_table: Mask
    """[router]"""
    uplink: Ints
    """[router]: the link that its default route, or its only next hop, takes; otherwise NONE."""

    @property
    def is_guess(self) -> Mask:
        return self.source >= GUESSES

    @property
    def is_spare(self) -> Mask:
        spare: Mask = ~self.is_routed & self.has_table[self.ends].all(axis=0)
        return spare

    def far_end(self, link: Ints, near: Ints) -> Ints:
        far: Ints = self.ends[0, link] + self.ends[1, link] - near
        return far


def read_links(graph: Graph, node_ids: Sequence[str]) -> Links:
    """Sorted, so that the order in which the records came leaves no trace in a sum or a tie."""
    links = graph.links()
    index = {node_id: at for at, node_id in enumerate(node_ids)}
    index |= {name: at for at, name in enumerate(sorted(graph.peers.keys() - index.keys()), len(index))}
    rows = [
        (index[a], index[b], link.capacity_bps, RANKS[link.capacity_source], link.medium in ("radio", None))
        for (a, b), link in links.items()
    ]
    table = np.array(rows, np.float64).reshape(-1, 5)
    ends = np.sort(table[:, :2].T.astype(np.int64), axis=0)
    pairs = ends[0] * len(index) + ends[1]
    order = np.argsort(pairs)
    table = table[order]
    columns = ends[:, order], table[:, 2], table[:, 3].astype(np.int64), table[:, 4] > 0
    return Links(list(index), *columns, *read_routes(graph, index, pairs[order]))


def read_routes(graph: Graph, index: dict[str, int], pairs: Ints) -> tuple[Mask, Mask, Ints]:
    """A table counts only while it names a link that is up. An empty one is a gateway's."""
    hops, gateways = [], []
    for name, reports in graph.reports.items():
        if table := reports.next_hops:
            used = set(table.values())
            default = next((table[each] for each in DEFAULT_ROUTES if each in table), None)
            hops += [
                (index[name], index[hop], len(used) == 1 or hop == default) for hop in used if hop in index
            ]
        elif reports.routed_ms:
            gateways.append(index[name])
    near, far, is_uplink = np.array(hops, np.int64).reshape(-1, 3).T
    wanted = np.minimum(near, far) * len(index) + np.maximum(near, far)
    link = np.searchsorted(pairs, wanted)
    is_up = np.append(pairs, NONE)[link] == wanted

    is_routed, has_table = np.zeros(len(pairs), bool), np.zeros(len(index), bool)
    is_routed[link[is_up]] = has_table[near[is_up]] = True
    # Some collectors send an empty table for every router, and that says nothing.
    has_table[gateways] = is_up.any()
    uplink, taken = np.full(len(index), NONE), is_up & (is_uplink > 0)
    uplink[near[taken]] = link[taken]
    return is_routed, has_table, uplink
