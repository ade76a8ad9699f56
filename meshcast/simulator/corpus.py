"""Districts for pretraining: far more varied than any one mesh, and measured as badly as real ones are."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from meshcast.simulator.demand import demand
from meshcast.simulator.kinds import backbone, blend, households, machines, oscillators, states
from meshcast.simulator.mesh import DISTRICT_ROUTERS, SimulatedMesh, build_mesh
from meshcast.simulator.sampler import Sampler, Series
from meshcast.simulator.traffic import carry, places_m, uplink_ends
from models.context import DAY, HOUR, Horizon
from topology.adjacency import normalised_adjacency

DAYS = {HOUR: 21, DAY: 56}
KINDS = {
    demand: 0.31,
    backbone: 0.22,
    machines: 0.23,
    households: 0.09,
    states: 0.06,
    blend: 0.06,
    oscillators: 0.03,
}
"""Each kind's share of the districts."""
MAX_EDGES = 8 * DISTRICT_ROUTERS
PEAK = 30_000.0


@dataclass(frozen=True)
class District:
    """Arrays of one size for a given window length, so that districts stack.

    rates:   [node, time, 2], received then sent, over `size` [node] so that 16 bits hold them; NaN in gaps
    edges:   [2, edge] with `weights` [edge], padded with weightless self-loops
    failed:  [node, time], True while a router's usual uplink, to `next_hop` [node], is broken
    """

    rates: NDArray[np.float16]
    size: Series
    edges: NDArray[np.int64]
    weights: Series
    failed: NDArray[np.bool_]
    next_hop: NDArray[np.int64]


def district(seed: int, window_s: int, horizon: Horizon = HOUR) -> District:
    """With `DAY`, the rates are each hour's busiest window, as received traffic, with nothing sent."""
    mesh, rng = build_mesh(DISTRICT_ROUTERS, seed), np.random.default_rng([seed, 2])
    steps = DAYS[horizon] * 86_400 // window_s
    draw = Sampler(rng, places_m(mesh, slice(None)), 0, steps, window_s, varied=True)
    _disturb_clock(draw)
    kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
    rates, failed = kind(draw), np.zeros((draw.nodes, draw.steps), np.bool_)
    hops, capacity_bps = uplink_ends(mesh)
    are_links = draw.chance(0.12)
    if are_links:
        rates = _links(draw, rates)
    elif draw.chance(0.3 if kind is demand else 0.08):
        rates, failed = carry(draw, rates, hops, capacity_bps)
    elif draw.chance(0.4 if kind in (demand, backbone) else 0.05):
        rates = _exchanged(draw, rates)
    rates = _with_new_regimes(draw, rates)
    if draw.chance(0.35 if kind is demand else 0.1):
        rates = _congested(draw, rates)
    rates = _with_gaps(draw, _measured(draw, _with_oddities(draw, rates)))
    if horizon == DAY:
        windows = rates.sum(0).reshape(draw.nodes, 24 * DAYS[DAY], -1)
        peaks = functools.reduce(np.fmax, np.moveaxis(windows, 2, 0))
        rates, failed = np.stack([peaks, 0 * peaks]), failed[:, :: windows.shape[2]].copy()
    size = (np.nan_to_num(rates).max((0, 2)) / PEAK + 1e-20).astype(np.float32)
    stored = np.ascontiguousarray((rates / size[:, None]).astype(np.float16).transpose(1, 2, 0))
    return District(stored, size, *_known_graph(draw, mesh, are_links), failed, hops[0])


def _disturb_clock(draw: Sampler) -> None:
    """Summer time moves people's day by an hour; a collector that drops samples shortens every day."""
    if draw.chance(0.03):
        draw.week_h += draw.rng.choice([-1, 1]) * (np.arange(draw.steps) > draw.rng.integers(draw.steps)) + 1
    if draw.chance(0.08):
        draw.week_h *= 1 + draw.rng.choice([-1, 1]) * draw.scalar(0.006, 0.03)


def _links(draw: Sampler, rates: Series) -> Series:
    """Each link carries the traffic of one router or of many. A reroute brings more, or leaves it idle."""

    def summed() -> Series:
        behind = draw.rng.random((draw.nodes, draw.nodes)) < draw.log_uniform(0.01, 1)
        sums: Series = (behind | np.eye(draw.nodes, dtype=np.bool_)).astype(np.float32) @ rates
        return sums

    rerouted_away, rerouted_here = (draw.spells(draw.log_uniform(0.01, 0.6), 0.2, 24) for _ in range(2))
    usual = summed() * ~draw.subset(0.15) * (1 - rerouted_away * draw.subset(0.5))
    links: Series = usual + np.roll(summed(), 1, 1) * rerouted_here * draw.subset(0.5)
    return links


def _exchanged(draw: Sampler, rates: Series) -> Series:
    """Routers with wired backhaul that talk to each other: what one sends, a few others receive."""
    pull = draw.rng.gamma(draw.scalar(0.03, 0.5), size=draw.apart_m.shape) * np.exp(
        -draw.apart_m / draw.scalar(150, 2000)
    )
    shares = (pull / (pull.sum(0) + 1e-30)).astype(np.float32)
    exchanged: Series = rates + shares @ rates[::-1]
    return exchanged


def _with_new_regimes(draw: Sampler, rates: Series) -> Series:
    """For hours or for days, a router turns far noisier, or carries another's kind of traffic."""

    def regime() -> Series:
        during: Series = draw.spells(draw.log_uniform(0.05, 0.4), 6, 150).round() * draw.subset(0.6)
        return during

    if draw.chance(0.1):
        noise = draw.autoregress(draw.normal(), draw.log_uniform(0.01, 0.3)) * draw.log_uniform(0.08, 0.7)
        rates = rates * np.exp(noise * regime())
    if draw.chance(0.1):
        rates = rates + (np.roll(rates, 1, 1) - rates) * regime()
    return rates.clip(0)


def _congested(draw: Sampler, rates: Series) -> Series:
    """Users who share a busy radio each get less, which flattens the day and blunts its bursts."""
    total = rates.sum(0) + 1e-20
    knee = np.nan_to_num(total[:, ::7]).mean(1, keepdims=True) * draw.log_uniform(0.3, 4) + 1e-20
    slowed: Series = rates * (knee * np.log1p(total / knee) / total)
    return slowed


def _with_oddities(draw: Sampler, rates: Series) -> Series:
    """Rate limits, steady feeds, routers switched off or left idle, and constant ones."""
    usual = np.nan_to_num(rates[..., ::7]).mean(2, keepdims=True)
    if draw.chance(0.12):
        limit = usual * np.where(draw.subset(0.4), draw.log_uniform(1.1, 4), 1e6) * (1 + 0.01 * draw.normal())
        rates = np.minimum(rates, limit)
    if draw.chance(0.12):
        rates = rates + usual * draw.subset(0.4) * draw.log_uniform(0.3, 30)
    if draw.chance(0.08):
        rates = (rates - usual * draw.subset(0.5) * draw.log_uniform(0.05, 1.5)).clip(0)
    if draw.chance(0.05):
        hour = (draw.week_h - 24 * draw.uniform(0, 1)) % 24
        rates = rates * np.where(
            draw.subset(0.4) & (hour < draw.uniform(4, 15)), draw.log_uniform(1e-5, 0.2), 1
        )
    if draw.chance(0.05):
        rates = np.where(draw.subset(0.3), usual * (1 + draw.log_uniform(1e-5, 0.03) * draw.normal()), rates)
    return rates * (1 - draw.spells(draw.log_uniform(0.002, 0.06), 0.1, 48))


def _measured(draw: Sampler, rates: Series) -> Series:
    """Polls that straddle windows, come late, come seldom or count in coarse units; and glitches."""
    if draw.chance(0.3):
        rates = rates + draw.uniform(0, 0.5) * (np.roll(rates, 1, 2) - rates)
    if draw.chance(0.25):
        # A poller that runs a little fast or slow gains or loses a window every few days, for good.
        node, start = draw.arrivals(draw.log_uniform(0.04, 0.5))
        slips = draw.pulses(node, start, start + draw.steps, 1).round() * np.sign(draw.normal(1))
        rates = np.take_along_axis(rates, (np.arange(draw.steps) + slips[None].astype(int)) % draw.steps, 2)
    if draw.chance(0.08):
        late = rates * (draw.log_uniform(0.005, 0.1) * draw.normal()).clip(-0.45, 0.45)
        rates = (rates - late + np.roll(late, 1, 2)).clip(0)
    if draw.chance(0.1):
        # The collector stumbles, for every router at once.
        rates = rates * (1 - draw.uniform(0.3, 1) * draw.spells(draw.scalar(0.05, 1), 0.03, 0.5)[:1])
    if draw.chance(0.025):
        held = int(draw.rng.choice([2, 3, 4, 6, 12]))
        rates = rates.reshape(2, draw.nodes, -1, held).mean(3).repeat(held, 2)
    if draw.chance(0.06):
        unit = np.nan_to_num(rates).mean(2, keepdims=True) * draw.log_uniform(0.03, 1) + 1e-20
        rates = (rates / unit).round() * unit
    if draw.chance(0.04):
        # A counter that wraps or resets is read as an absurd rate.
        rates = rates * (1 + draw.log_uniform(30, 1e7) * (draw.spells(draw.scalar(0.03, 0.5), 0.05, 1) > 0.5))
    return rates


def _with_gaps(draw: Sampler, rates: Series) -> Series:
    lost = draw.spells(draw.log_uniform(0.003, 0.3), 0.05, 48) > 0.5
    if draw.chance(0.3):
        lost |= draw.spells(draw.scalar(0.03, 0.4), 0.1, 120)[:1] > 0.5
    if draw.chance(0.15):
        lost |= draw.rng.random(lost.shape, np.float32) < draw.log_uniform(0.002, 0.4)
    if draw.chance(0.01):
        lost |= np.arange(draw.steps) % draw.rng.choice([2, 3, 6, 12, 24]) > 0
    rates[:, lost] = np.nan
    return rates


def _known_graph(draw: Sampler, mesh: SimulatedMesh, are_links: bool) -> tuple[NDArray[np.int64], Series]:
    """Operators know all, some or none of their links, and not always the capacities. Links have none."""
    pairs, capacity_bps = mesh.links.pairs, mesh.links.capacity_bps
    if draw.chance(0.4):
        capacity_bps = np.ones_like(capacity_bps)
    elif draw.chance(0.3):
        capacity_bps = capacity_bps * draw.rng.lognormal(0, 1.5, len(capacity_bps))
    if draw.chance(0.05):
        pairs = draw.rng.permutation(draw.nodes)[pairs]
    share_known = 0 if are_links else draw.rng.choice([0, 0.6, 1], p=[0.22, 0.18, 0.6])
    known = draw.rng.random(len(capacity_bps)) < share_known
    edges, weights = normalised_adjacency(pairs[:, known], capacity_bps[known], draw.nodes)
    spare = MAX_EDGES - len(weights)
    return np.pad(edges, ((0, 0), (0, spare))), np.pad(weights, (0, spare))
