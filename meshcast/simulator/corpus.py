"""Districts for pretraining: far more varied than any one mesh, and measured as badly as real ones are."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from meshcast.simulator.demand import demand
from meshcast.simulator.dice import Dice, Series
from meshcast.simulator.mesh import DISTRICT_ROUTERS, Mesh, build_mesh
from meshcast.simulator.traffic import carry, places_m, uplink_ends
from topology.adjacency import normalised_adjacency

DAYS = 21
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


def district(seed: int, window_s: int, congested_share: float = 0.0) -> District:
    mesh, rng = build_mesh(DISTRICT_ROUTERS, seed), np.random.default_rng([seed, 2])
    dice = Dice(rng, places_m(mesh, slice(None)), 0, DAYS * 86_400 // window_s, window_s, varied=True)
    rates, failed = demand(dice), np.zeros((dice.nodes, dice.steps), np.bool_)
    hops, capacity_bps = uplink_ends(mesh)
    if dice.sometimes(0.3):
        rates, failed = carry(dice, rates, hops, capacity_bps)
    elif dice.sometimes(0.4):
        rates = _exchanged(dice, rates)
    if congested_share and dice.sometimes(congested_share):
        rates = _congested(dice, rates)
    rates = _with_gaps(dice, _measured(dice, _with_oddities(dice, rates)))
    size = (np.nan_to_num(rates).max((0, 2)) / PEAK + 1e-20).astype(np.float32)
    stored = np.ascontiguousarray((rates / size[:, None]).astype(np.float16).transpose(1, 2, 0))
    return District(stored, size, *_known_graph(dice, mesh), failed, hops[0])


def _exchanged(dice: Dice, rates: Series) -> Series:
    """Routers with wired backhaul that talk to each other: what one sends, a few others receive."""
    pull = dice.rng.gamma(dice.one(0.03, 0.5), size=dice.apart_m.shape) * np.exp(
        -dice.apart_m / dice.one(150, 2000)
    )
    shares = (pull / (pull.sum(0) + 1e-30)).astype(np.float32)
    exchanged: Series = rates + shares @ rates[::-1]
    return exchanged


def _congested(dice: Dice, rates: Series) -> Series:
    """Users who share a busy radio each get less, which flattens the day and blunts its bursts."""
    total = rates.sum(0) + 1e-20
    knee = np.nan_to_num(total[:, ::7]).mean(1, keepdims=True) * dice.spread(0.3, 4) + 1e-20
    slowed: Series = rates * (knee * np.log1p(total / knee) / total)
    return slowed


def _with_oddities(dice: Dice, rates: Series) -> Series:
    """Rate limits, steady feeds, routers switched off or left idle, and constant ones."""
    usual = np.nan_to_num(rates[..., ::7]).mean(2, keepdims=True)
    if dice.sometimes(0.12):
        limit = usual * np.where(dice.some(0.4), dice.spread(1.1, 4), 1e6) * (1 + 0.01 * dice.normal())
        rates = np.minimum(rates, limit)
    if dice.sometimes(0.12):
        rates = rates + usual * dice.some(0.4) * dice.spread(0.3, 30)
    if dice.sometimes(0.08):
        rates = (rates - usual * dice.some(0.5) * dice.spread(0.05, 1.5)).clip(0)
    if dice.sometimes(0.05):
        hour = (dice.week_h - 24 * dice.between(0, 1)) % 24
        rates = rates * np.where(dice.some(0.4) & (hour < dice.between(4, 15)), dice.spread(1e-5, 0.2), 1)
    if dice.sometimes(0.05):
        rates = np.where(dice.some(0.3), usual * (1 + dice.spread(1e-5, 0.03) * dice.normal()), rates)
    return rates * (1 - dice.spells(dice.spread(0.002, 0.06), 0.1, 48))


def _measured(dice: Dice, rates: Series) -> Series:
    """Polls that straddle windows, come late, come seldom or count in coarse units."""
    if dice.sometimes(0.3):
        rates = rates + dice.between(0, 0.5) * (np.roll(rates, 1, 2) - rates)
    if dice.sometimes(0.08):
        late = rates * (dice.spread(0.005, 0.1) * dice.normal()).clip(-0.45, 0.45)
        rates = (rates - late + np.roll(late, 1, 2)).clip(0)
    if dice.sometimes(0.1):
        # The collector stumbles, for every router at once.
        rates = rates * (1 - dice.between(0.3, 1) * dice.spells(dice.one(0.05, 1), 0.03, 0.5)[:1])
    if dice.sometimes(0.015):
        held = int(dice.rng.choice([2, 3, 4]))
        rates = rates.reshape(2, dice.nodes, -1, held).mean(3).repeat(held, 2)
    if dice.sometimes(0.03):
        unit = np.nan_to_num(rates).mean(2, keepdims=True) * dice.spread(0.03, 1) + 1e-20
        rates = (rates / unit).round() * unit
    return rates


def _with_gaps(dice: Dice, rates: Series) -> Series:
    lost = dice.spells(dice.spread(0.003, 0.3), 0.05, 48) > 0.5
    if dice.sometimes(0.3):
        lost |= dice.spells(dice.one(0.03, 0.4), 0.1, 120)[:1] > 0.5
    if dice.sometimes(0.15):
        lost |= dice.rng.random(lost.shape, np.float32) < dice.spread(0.002, 0.4)
    if dice.sometimes(0.01):
        lost |= np.arange(dice.steps) % dice.rng.choice([2, 3]) > 0
    rates[:, lost] = np.nan
    return rates


def _known_graph(dice: Dice, mesh: Mesh) -> tuple[NDArray[np.int64], Series]:
    """Operators know all, some or none of their links, and not always the capacities."""
    pairs, capacity_bps = mesh.links.pairs, mesh.links.capacity_bps
    if dice.sometimes(0.4):
        capacity_bps = np.ones_like(capacity_bps)
    elif dice.sometimes(0.3):
        capacity_bps = capacity_bps * dice.rng.lognormal(0, 1.5, len(capacity_bps))
    if dice.sometimes(0.05):
        pairs = dice.rng.permutation(dice.nodes)[pairs]
    share_known = dice.rng.choice([0, 0.6, 1], p=[0.22, 0.18, 0.6])
    known = dice.rng.random(len(capacity_bps)) < share_known
    edges, weights = normalised_adjacency(pairs[:, known], capacity_bps[known], dice.nodes)
    spare = MAX_EDGES - len(weights)
    return np.pad(edges, ((0, 0), (0, spare))), np.pad(weights, (0, spare))
