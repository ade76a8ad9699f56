"""A mesh's links and routes, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from schemas.columns import Floats, Ints, Mask
from topology import links as table
from topology.links import GATEWAY, GUESSES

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


def read_links(graph: table.Links, node_ids: Sequence[str]) -> Links:
    """Sorted, so that the order in which the records came leaves no trace in a sum or a tie."""
    index = {node_id: at for at, node_id in enumerate(node_ids)}
    index |= {name: at for at, name in enumerate(sorted(set(graph.routers) - index.keys()), len(index))}
    place = np.array([index[name] for name in graph.routers], np.int64)
    ends = np.sort(place[graph.ends], axis=0)
    order = np.lexsort(ends[::-1])
    end, link = np.nonzero((graph.next_hop[graph.ends] == graph.ends[::-1])[:, order])
    uplink = np.full(len(index), NONE)
    uplink[place[graph.ends[end, order[link]]]] = link
    has_table = uplink != NONE
    has_table[place[graph.next_hop == GATEWAY]] = len(link) > 0
    columns = graph.capacity_bps[order], graph.capacity_source[order], graph.is_radio[order]
    return Links(
        list(index), ends[:, order], *columns, np.isin(np.arange(len(order)), link), has_table, uplink
    )
