"""A simulated mesh as the records that its routers would publish."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from meshcast.simulator.mesh import NO_HOP, SimulatedMesh
from meshcast.simulator.traffic import SimulatedTraffic

Record = dict[str, Any]
LINK_FIELDS = ("distance_m", "frequency_mhz", "bandwidth_mhz", "signal_dbm", "noise_dbm")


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


def route_records(traffic: SimulatedTraffic, step: int) -> Iterator[Record]:
    """Each live router's neighbours in that window, and its next hop to its gateway."""
    mesh, ids = traffic.mesh, traffic.mesh.node_ids
    neighbors: list[list[Record]] = [[] for _ in ids]
    for outer, inner in mesh.links.pairs[:, traffic.links_up(step)].T.tolist():
        neighbors[outer].append({"node_id": ids[inner]})
        neighbors[inner].append({"node_id": ids[outer]})
    hops, gateways = traffic.next_hops(step), mesh.gateway
    for node in np.flatnonzero(np.isfinite(traffic.rates_bps[step, :, 0])).tolist():
        routes = [{"destination": ids[gateways[node]], "next_hop": ids[hops[node]]}]
        yield {
            "kind": "route",
            "node_id": ids[node],
            "timestamp": traffic.start_s + step * traffic.window_s,
            "neighbors": neighbors[node],
            "routes": [] if hops[node] == NO_HOP else routes,
        }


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
