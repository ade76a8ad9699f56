"""A simulated mesh's traffic: demand carried hop by hop to the gateways, around failures."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from meshcast.simulator.demand import demand
from meshcast.simulator.mesh import DISTRICT_ROUTERS, NO_HOP, Indices, SimulatedMesh
from meshcast.simulator.sampler import Sampler, Series

METRES_PER_DEGREE = 111_200
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class SimulatedTraffic:
    """rates_bps:     [time, node, 2], received then sent; NaN while a router is down
    uplink_failed: [time, node], True while a router's usual link towards its gateway is broken
    """

    mesh: SimulatedMesh
    start_s: int
    window_s: int
    rates_bps: Series
    uplink_failed: Flags

    def links_up(self, step: int) -> Flags:
        """[link]: which links work in that window."""
        outer, inner = np.isfinite(self.rates_bps[step, :, 0])[self.mesh.links.pairs]
        up: Flags = outer & inner
        up[self.mesh.uplinks[0, self.uplink_failed[step]]] = False
        return up

    def next_hops(self, step: int) -> Indices:
        """[node]: where each router sends in that window; `NO_HOP` for a gateway or if it has no way."""
        usable = np.append(self.links_up(step), False)[self.mesh.uplinks]
        return self.mesh.far_end(np.select(list(usable), list(self.mesh.uplinks), NO_HOP))


def simulate(
    mesh: SimulatedMesh, start_s: int, steps: int, window_s: int = 300, seed: int = 0
) -> SimulatedTraffic:
    """`steps` windows from `start_s`. Districts are made one by one, so only the result takes much memory."""
    routers = len(mesh.node_ids)
    rates_bps, failed = np.empty((steps, routers, 2), np.float32), np.empty((steps, routers), np.bool_)
    hops, capacity_bps = uplink_ends(mesh)
    for first in range(0, routers if steps else 0, DISTRICT_ROUTERS):
        district = slice(first, first + DISTRICT_ROUTERS)
        rng = np.random.default_rng([seed, 1, first])
        draw = Sampler(rng, places_m(mesh, district), start_s, steps, window_s, varied=False)
        carried, broken = carry(draw, demand(draw), hops[:, district], capacity_bps[:, district])
        rates_bps[:, district], failed[:, district] = carried.T, broken.T
    return SimulatedTraffic(mesh, start_s, window_s, rates_bps, failed)


def places_m(mesh: SimulatedMesh, district: slice) -> NDArray[np.float64]:
    latitude, longitude = mesh.latitude[district], mesh.longitude[district]
    narrowing = np.cos(np.radians(latitude[0]))
    return np.stack([latitude, longitude * narrowing], axis=1) * METRES_PER_DEGREE


def uplink_ends(mesh: SimulatedMesh) -> tuple[Indices, NDArray[np.float64]]:
    """For the usual and the spare uplink [2, node]: the next hop's place in its district, and capacity."""
    hops = np.where(mesh.uplinks == NO_HOP, NO_HOP, mesh.far_end(mesh.uplinks) % DISTRICT_ROUTERS)
    return hops, np.append(mesh.links.capacity_bps, np.inf)[mesh.uplinks]


def carry(
    draw: Sampler, wanted: Series, hops: Indices, capacity_bps: NDArray[np.float64]
) -> tuple[Series, Flags]:
    """Route one district's demand. Return rates [rx and tx, node, time] and uplink failures [node, time]."""
    alive = draw.spells(draw.scalar(0.005, 0.04), 0.1, 8) < 0.5
    failed = (draw.spells(draw.scalar(0.02, 0.2), 0.2, 12) > 0.5) & (hops[0, :, None] != NO_HOP)
    usable = alive & alive[hops] & (hops[..., None] != NO_HOP)
    usual = usable[0] & ~failed
    taken = np.stack([usual, usable[1] & ~usual]).astype(np.float32)
    offered = _gather(wanted.sum(0), hops, taken)
    # Meshes grow until their busiest link is about full at the peak.
    strain = (np.quantile(offered[:, ::3], 0.98, axis=1) / capacity_bps[0]).max()
    unit_bps = np.float32(draw.scalar(0.5, 1.3) / strain if strain else 1e6)
    room = (capacity_bps / unit_bps).astype(np.float32)
    own = wanted * _served(offered, hops, taken, room, alive[0])
    through = _gather(own, hops, taken)
    # What a router relays it both receives and sends; routing chatter goes on even with no users.
    chatter_bps = draw.log_uniform(500, 5000) * np.exp(0.1 * draw.normal())
    rates_bps = (through + (through - own).clip(0)[::-1]) * unit_bps + chatter_bps
    rates_bps[:, ~alive] = np.nan
    return rates_bps, failed


def _gather(own: Series, hops: Indices, taken: Series) -> Series:
    """Each router's own traffic [..., node, time] plus that of everyone who routes through it."""
    through = own.copy()
    for node in range(hops.shape[1] - 1, 0, -1):
        for way in np.flatnonzero(hops[:, node] != NO_HOP):
            through[..., hops[way, node], :] += through[..., node, :] * taken[way, node]
    return through


def _served(offered: Series, hops: Indices, taken: Series, room: Series, gateway_alive: Flags) -> Series:
    """The share of each router's demand that the tightest link on its path lets through."""
    served = np.zeros_like(offered)
    served[0] = gateway_alive
    for node in range(1, len(served)):
        fits = room[:, node, None] / (offered[node] + 1e-9)
        onward = served[hops[:, node]]
        served[node] = (np.minimum(onward, fits) * taken[:, node]).sum(0)
    return served
