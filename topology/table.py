"""The link table."""

import numpy as np

from schemas.columns import run_starts
from topology.graph import Graph
from topology.links import GATEWAY, NO_ROUTE, SOURCES, Links, RouteLog
from topology.reports import NOTHING


class LinkTable:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def snapshot(self) -> Links:
        graph = self.graph
        pairs = sorted(graph.links())
        links, names = [graph.links()[pair] for pair in pairs], sorted(graph.peers)
        index = {name: at for at, name in enumerate(names)}
        codes = index | {"": GATEWAY, " ": NO_ROUTE}
        hops = [
            (index[name], time_ms, codes.get(hop, GATEWAY))
            for name in names
            for time_ms, hop in sorted(graph.of(name).hops.items())
        ]
        log = RouteLog(*np.array(hops, np.int64).reshape(-1, 3).T)
        log = log[np.union1d(run_starts(log.router), run_starts(log.next_hop))]
        next_hop = np.full(len(names), NO_ROUTE)
        next_hop[log.router] = log.next_hop
        capacity_bps = np.array([link.capacity_bps for link in links], float)
        is_radio = np.array([link.medium in ("radio", None) for link in links], bool)
        stated = [graph.of(a).duplex.get(b, graph.of(b).duplex.get(a, NOTHING))[1] for a, b in pairs]
        ports = [[graph.of(a).ports.get(b, (0, ""))[1] for a, b in (pair, pair[::-1])] for pair in pairs]
        return Links(
            routers=np.array(names, object),
            ends=np.array([(index[a], index[b]) for a, b in pairs], np.int64).reshape(-1, 2).T,
            capacity_bps=capacity_bps,
            directed_bps=np.stack([capacity_bps, capacity_bps]),
            capacity_source=np.array([SOURCES.index(link.capacity_source) for link in links], np.int64),
            duplex=np.where([one is None for one in stated], ~is_radio, np.array(stated, bool)),
            is_radio=is_radio,
            quality=np.array([link.quality for link in links], float),
            interface=np.array(ports, object).reshape(-1, 2).T,
            next_hop=next_hop,
            route_log=log,
            faces={(name, port): fact[1] for name in names for port, fact in graph.of(name).faces.items()},
            label=np.array([graph.of(name).value("name") or "" for name in names], object),
            position=np.array(
                [graph.of(name).value("position") or (np.nan, np.nan) for name in names], float
            ).reshape(-1, 2),
        )
