"""A simulated mesh as the records that its routers would publish."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from meshcast.simulator.mesh import NO_HOP, SimulatedMesh
from meshcast.simulator.traffic import SimulatedTraffic
from schemas.columns import Mask
from streams.ingest.dataset import traffic_table
from topology.records import Topology

Record = dict[str, Any]
LINK_FIELDS = ("distance_m", "frequency_mhz", "bandwidth_mhz", "signal_dbm", "noise_dbm")
# A data set is written in pieces, since one Arrow column of names holds at most 2 GB.
TABLE_WINDOWS, TABLE_RECORDS = 288, 100_000


def node_rows(mesh: SimulatedMesh) -> list[Record]:
    """The antenna fields of each router."""
    columns = {
        "node_id": mesh.node_ids,
        "name": [f"{role} {index}" for index, role in enumerate(mesh.roles.tolist())],
        "latitude": mesh.latitude.round(6).tolist(),
        "longitude": mesh.longitude.round(6).tolist(),
        "gain_dbi": mesh.gain_dbi.tolist(),
        "tx_power_dbm": mesh.tx_power_dbm.tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def link_rows(mesh: SimulatedMesh) -> list[Record]:
    """The channel fields of each link, which are the same both ways."""
    values = np.stack([getattr(mesh.links, name) for name in LINK_FIELDS], axis=1).round(1).tolist()
    return [
        {"source": mesh.node_ids[outer], "target": mesh.node_ids[inner], "medium": "radio"}
        | dict(zip(LINK_FIELDS, row, strict=True))
        for (outer, inner), row in zip(mesh.links.pairs.T.tolist(), values, strict=True)
    ]


def inventory_records(mesh: SimulatedMesh, time_s: float) -> Iterator[Record]:
    """Antenna records, and a channel record for each direction of each link."""
    for node in node_rows(mesh):
        yield {"kind": "antenna", "timestamp": time_s, **node}
    for link in link_rows(mesh):
        channel = {"kind": "channel", "timestamp": time_s, **link}
        yield channel
        yield channel | {"source": link["target"], "target": link["source"]}


def route_records(traffic: SimulatedTraffic, step: int, reporting: Mask | bool = True) -> Iterator[Record]:
    """The neighbours and the default route, in that window, of each live router that is `reporting`."""
    mesh, ids = traffic.mesh, traffic.mesh.node_ids
    reporting = reporting & np.isfinite(traffic.rates_bps[step, :, 0])
    up = mesh.links.pairs[:, traffic.links_up(step)]
    both_ways = np.concatenate([up, up[::-1]], axis=1)
    neighbors = defaultdict(list)
    for node, peer in both_ways[:, reporting[both_ways[0]]].T.tolist():
        neighbors[node].append({"node_id": ids[peer]})
    # An empty table means a gateway, so a router that has lost every way keeps its usual route.
    hops = traffic.next_hops(step)
    hops = np.where(hops == NO_HOP, mesh.next_hop, hops)
    for node in np.flatnonzero(reporting).tolist():
        yield {
            "kind": "route",
            "node_id": ids[node],
            "timestamp": traffic.start_s + step * traffic.window_s,
            "neighbors": neighbors[node],
            "routes": []
            if hops[node] == NO_HOP
            else [{"destination": "default", "next_hop": ids[hops[node]]}],
        }


def route_updates(traffic: SimulatedTraffic, steps: range) -> Iterator[Record]:
    """Every router's routes in the first of these windows, and later those at a link that came or went."""
    yield from route_records(traffic, steps[0])
    for step, (before, now) in enumerate(pairwise(map(traffic.links_up, steps)), steps.start + 1):
        if (before != now).any():
            ends = traffic.mesh.links.pairs[:, before != now]
            yield from route_records(traffic, step, np.isin(np.arange(len(traffic.mesh.node_ids)), ends))


def traffic_records(traffic: SimulatedTraffic, steps: range, node: int) -> list[Record]:
    """One router's rate samples, each stamped with its window's start; none while it is down."""
    node_id = traffic.mesh.node_ids[node]
    rates = traffic.rates_bps[steps.start : steps.stop, node]
    up = np.flatnonzero(np.isfinite(rates[:, 0]))
    times_s = traffic.start_s + (steps.start + up) * traffic.window_s
    return [
        {"node_id": node_id, "timestamp": time_s, "rx_bps": rx_bps, "tx_bps": tx_bps}
        for time_s, (rx_bps, tx_bps) in zip(
            times_s.tolist(), rates[up].astype(np.int64).tolist(), strict=True
        )
    ]


def traffic_tables(traffic: SimulatedTraffic) -> Iterator[pa.Table]:
    for first in range(0, len(traffic.rates_bps), TABLE_WINDOWS):
        rx_bps, tx_bps = traffic.rates_bps[first : first + TABLE_WINDOWS].round().transpose(2, 0, 1)
        start_s = traffic.start_s + first * traffic.window_s
        yield traffic_table(start_s, traffic.window_s, traffic.mesh.node_ids, rx_bps=rx_bps, tx_bps=tx_bps)


def route_tables(traffic: SimulatedTraffic) -> Iterator[pa.Table]:
    updates = route_updates(traffic, range(len(traffic.rates_bps)))
    while records := list(islice(updates, TABLE_RECORDS)):
        yield Topology.from_records(
            [each | {"timestamp": 1000 * each["timestamp"]} for each in records]
        ).table
