"""Finds the routers that have fallen silent, and which of them are only cut off behind another."""

from collections.abc import Container

import msgspec
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from schemas.columns import Ints, Mask, Names
from streams.rounds.mesh import Mesh
from streams.rounds.round import Round
from topology.links import NO_ROUTE

# A router that was measured in fewer of its recent windows than this is polled less often than the rest.
RECENT_LAGS, USUALLY_MEASURED = np.arange(1, 25), 0.4


class Silence(msgspec.Struct, frozen=True):
    since_s: int
    """The time of its last sample."""
    via: str
    """The neighbour through which it was reached when it fell silent, or "" if that is unknown."""
    behind: str | None = None
    """The silent router that it is reported under."""


def find_silences(
    mesh: Mesh, round: Round, before: dict[str, Silence], wrong_clocks: Container[str]
) -> dict[str, Silence]:
    """By name, the routers that have missed two polls. `before` is the answer for the round before."""
    index = mesh.traffic.index
    poll_s = max(mesh.window_s, mesh.clock.punctuality.polling_ms // 1000)
    newest_s = index["newest_ms"][round.routers.series] // 1000
    # An id that was seen in one window only has not fallen silent: it never spoke.
    was_regular = index["first"][round.routers.series] < newest_s // mesh.window_s
    rows = np.flatnonzero(was_regular & (newest_s < round.origin_s - 1.5 * poll_s))
    if not len(rows):
        return {}
    rows = rows[is_polled_often(mesh, round, rows) | (round.routers.status[rows] == "offline")]
    found = {}
    for name, since_s, via in zip(
        round.routers.node_id[rows], newest_s[rows].tolist(), ways_in(round, rows), strict=True
    ):
        if name not in wrong_clocks:
            # The graph soon forgets the links of a dead router, so the first answer is kept.
            found[name] = Silence(since_s, (name in before and before[name].via) or via)

    def is_behind(name: str, via: str) -> bool:
        """A router that was silent well before its neighbour has a fault of its own."""
        return via in found and found[via].since_s <= found[name].since_s + poll_s

    def cause_of(name: str) -> str:
        path = [name]
        while is_behind(path[-1], via := found[path[-1]].via):
            if via in path:
                return min(path[path.index(via) :])
            path.append(via)
        return path[-1]

    causes = {name: cause_of(name) for name in found}
    return {
        name: each if causes[name] == name else Silence(each.since_s, each.via, causes[name])
        for name, each in found.items()
    }


def is_polled_often(mesh: Mesh, round: Round, rows: Ints) -> Mask:
    origin = round.origin_s // mesh.window_s
    values, observed = mesh.traffic.history.read(origin, RECENT_LAGS, round.routers.series[rows])
    is_often: Mask = observed.sum(axis=0) >= USUALLY_MEASURED * (~np.isnan(values[..., 0])).sum(axis=0)
    return is_often


def ways_in(round: Round, silent_rows: Ints) -> Names:
    """Each one's reported next hop, or else its neighbour on the way to a router that is still heard."""
    graph, numbers = round.graph, round.graph.find(round.routers.node_id)
    heard, count = np.delete(numbers, silent_rows), len(graph.routers)
    next_hop = graph.next_hop
    if (heard >= 0).any():
        adjacency = csr_array((np.ones(len(graph)), tuple(graph.ends)), (count, count))
        nearest = dijkstra(adjacency, False, heard[heard >= 0], return_predecessors=True, min_only=True)[1]
        next_hop = np.where(next_hop == NO_ROUTE, nearest, next_hop)
    ways: Names = np.append(graph.routers, "")[np.append(next_hop, -1)[numbers[silent_rows]].clip(-1)]
    return ways
