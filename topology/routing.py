"""Routes as a forest: each router has one next hop, and each gateway is a root."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from schemas.columns import Floats, Ints, Mask
from topology.links import GATEWAY, NO_ROUTE, Links

NO_LINK = -1
# A packet's time to live ends its journey here, and so a very long chain cannot cost much.
MAX_HOPS = 64
LOWEST_QUALITY = 0.01


@dataclass(frozen=True)
class Routes:
    """Routes with no loop, over links that are up."""

    links: Links
    next_hop: Ints
    """[router]: another router, GATEWAY, or NO_ROUTE for one that is cut off."""

    @cached_property
    def uplink(self) -> Ints:
        """[router]: the link to its next hop, or NO_LINK."""
        return find_links(self.links, np.arange(len(self.next_hop)), self.next_hop)

    @cached_property
    def sender(self) -> Ints:
        """[link]: the router whose uplink it is, or NO_ROUTE for a link that no route takes."""
        sender, routed = np.full(self.links.ends.shape[1], NO_ROUTE), np.flatnonzero(self.uplink != NO_LINK)
        sender[self.uplink[routed]] = routed
        return sender

    @cached_property
    def behind(self) -> csr_array:
        """[router, router]: a row has a 1 for its own router, and for each that routes through it."""
        count = len(self.next_hop)
        relays, origins = [np.arange(count)], [np.arange(count)]
        while len(relays[-1]) and len(relays) <= MAX_HOPS:
            onward = self.next_hop[relays[-1]]
            relays.append(onward[onward >= 0])
            origins.append(origins[-1][onward >= 0])
        cells = np.concatenate(relays), np.concatenate(origins)
        return csr_array((np.ones(len(cells[0]), np.float32), cells), (count, count))

    def on_the_way_from(self, routers: Ints) -> Mask:
        """[router]: these routers, and all that relay for them. Negative numbers are passed over."""
        chosen = np.zeros(len(self.next_hop), np.float32)
        chosen[routers[routers >= 0]] = 1
        found: Mask = self.behind @ chosen > 0
        return found


def find_links(links: Links, a: Ints, b: Ints) -> Ints:
    """The link between each pair of routers, in either order, or NO_LINK."""
    count = len(links.routers)
    keys, wanted = links.ends[0] * count + links.ends[1], np.minimum(a, b) * count + np.maximum(a, b)
    at = np.searchsorted(keys, wanted)
    return np.where((np.append(keys, -1)[at] == wanted) & (a >= 0) & (b >= 0), at, NO_LINK)


def hop_costs(links: Links) -> Floats:
    """[link]: 1 over its quality, or 1 where that is unknown."""
    costs: Floats = 1 / np.nan_to_num(links.quality, nan=1.0).clip(LOWEST_QUALITY)
    return costs


def on_a_loop(next_hop: Ints) -> Mask:
    """After more hops than there are routers, a packet is either at a root or on a loop."""
    reached = np.where(next_hop >= 0, next_hop, np.arange(len(next_hop)))
    for _ in range(len(next_hop).bit_length()):
        reached = reached[reached]
    looped = np.zeros(len(next_hop), bool)
    looped[reached] = next_hop[reached] >= 0
    return looped


def converge(links: Links, wanted: Ints, costs: Floats) -> Routes:
    """Keep each wanted next hop that works, and give the other routers the cheapest way to any gateway.

    A link whose cost is infinite is down. Where the cheapest way runs back through a router that had been
    routing through the loser, that one has to turn round as well.
    """
    count, is_up = len(wanted), np.isfinite(costs)
    works = np.append(is_up, False)[find_links(links, np.arange(count), wanted)]
    turned = ~works & (wanted != GATEWAY)
    if not (turned.any() or on_a_loop(wanted).any()):
        return Routes(links, wanted)
    cheapest, gateways = np.full(count, NO_ROUTE), np.flatnonzero(wanted == GATEWAY)
    if len(gateways):
        graph = csr_array((costs[is_up], tuple(links.ends[:, is_up])), (count, count))
        previous = dijkstra(graph, directed=False, indices=gateways, min_only=True, return_predecessors=True)[
            1
        ]
        cheapest = np.where(previous >= 0, previous, NO_ROUTE).astype(np.int64)
        cheapest[gateways] = GATEWAY
    turned |= cheapest == NO_ROUTE
    while (looped := on_a_loop(next_hop := np.where(turned, cheapest, wanted))).any():
        in_the_way = np.zeros(count, bool)
        in_the_way[next_hop[looped & turned]] = True
        in_the_way &= ~turned
        # A loop that the routers themselves reported has nobody who turned first.
        turned |= in_the_way if in_the_way.any() else looped
    return Routes(links, next_hop)
