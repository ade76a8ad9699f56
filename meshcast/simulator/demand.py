"""What each router's own users ask for: a restless crowd, single transfers and scheduled jobs."""

import numpy as np

from meshcast.simulator.dice import Dice, Series
from meshcast.simulator.rhythm import rhythm

JOB_PERIODS_H = (1 / 6, 0.25, 1 / 3, 0.5, 0.5, 1, 1, 1, 1, 2, 3, 4, 6, 12, 24, 24, 24, 24)


def demand(dice: Dice) -> Series:
    """[direction, node, time], download then upload, in a unit that makes a typical router about 1."""
    activity = rhythm(dice)
    # Longer windows average more away.
    roughness = dice.spread(0.025, 0.4) * (dice.window_h * 6) ** -0.15
    level = _level(dice)
    crowd = np.exp((activity + level + roughness * _restlessness(dice, activity)).clip(-14, 8))
    # A router with a handful of users shows little but their transfers.
    sparse = dice.some(0.1)
    crowd *= np.where(sparse, dice.spread(0.001, 0.4), 1)
    scale = np.where(sparse, 0.5, roughness) * np.exp(level * dice.between(0, 1))
    parts = (
        crowd,
        scale * _transfers(dice, activity, dice.spread(0.3, 30), dice.spread(0.5, 2.5)),
        scale * _transfers(dice, activity, dice.spread(0.02, 1.5), dice.spread(2, 14)),
        scale * _jobs(dice),
    )
    upload_odds = dice.spread(0.07, 1.5) * np.exp(dice.spread(0.05, 0.4) * dice.drift(dice.one(1, 24)))
    upload_odds *= np.exp(
        roughness * dice.between(0.2, 1.5) * dice.normal() - dice.between(0, 0.4) * activity
    )
    odds = [upload_odds * np.exp(unlike * dice.normal(1)) for unlike in (0, 1, 2, 2.5)]
    download = sum(part / (1 + ratio) for part, ratio in zip(parts, odds, strict=True))
    size = np.exp(dice.one(0.4, 1.3) * dice.normal(1, dice.between(0, 0.8)))
    both: Series = size * np.stack([download, np.maximum(sum(parts) - download, 0)])
    return both


def _restlessness(dice: Dice, activity: Series) -> Series:
    """Noise at every time scale from one window to half a day, which gives traffic its long memory."""
    shared: Series = np.square(dice.between(0, 0.9))
    quick = dice.spread(0.25, 1) * dice.shocks(shared * dice.between(0, 1))
    quick += dice.spread(0.25, 1.2) * dice.fade(
        dice.shocks(shared * dice.between(0.3, 1)), dice.spread(0.06, 0.5)
    )
    slow = dice.spread(0.25, 1.3) * dice.fade(dice.shocks(np.sqrt(0.81 * shared)), dice.spread(0.5, 3))
    slow += dice.spread(0.2, 1.2) * dice.fade(dice.normal(shared=dice.between(0.1, 0.9)), dice.spread(3, 16))
    # Few users make a rough sum, so quiet hours are often the noisier ones; and calm comes in spells.
    temper = dice.between(0, 0.35) * dice.drift(dice.one(0.5, 6), shared)
    temper += dice.between(0, 0.25) * dice.drift(dice.one(12, 150)) - dice.between(-0.2, 0.5) * activity
    noise: Series = quick * np.exp(temper) + slow * np.exp(temper * dice.between(0, 1))
    return noise


def _level(dice: Dice) -> Series:
    """The logarithm of slow growth, lasting shifts, brief dips and gatherings."""
    level = dice.spread(0.02, 0.3) * dice.drift(dice.one(20, 300), dice.between(0, 0.9))
    node, start = dice.moments(dice.spread(0.01, 0.6))
    shift = dice.rng.normal(size=len(node)) * dice.spread(0.1, 0.6)[node, 0]
    level += dice.pulses(node, start, dice.lasting(0.5, 300, len(node)), shift)
    level += np.log1p(-dice.between(0.2, 0.99) * dice.spells(dice.spread(0.003, 0.3), 0.03, 1.5))
    reach_m = dice.one(60, 600)
    for centre, peak in zip(*dice.moments(dice.one(0.001, 0.05)), strict=True):
        width = dice.lasting(0.4, 3, 1)[0]
        near = slice(max(0, int(peak - 3 * width)), int(peak + 3 * width) + 1)
        swell = np.exp(-(np.abs((np.arange(dice.steps)[near] - peak) / width) ** dice.rng.uniform(1.5, 4)))
        level[:, near] += np.log1p(
            dice.rng.lognormal(-0.2, 0.9) * np.exp(-dice.apart_m[centre, :, None] / reach_m) * swell
        )
    return level


def _transfers(dice: Dice, activity: Series, per_day: Series, height: Series) -> Series:
    """Flows of heavy-tailed length and size. They favour busy hours, and one often brings more like it."""
    rng = dice.rng
    node, start = dice.moments(2 * per_day)
    appetite = activity * dice.between(0, 1.3) + dice.between(0, 1) * dice.drift(dice.one(3, 72))
    kept = rng.random(len(node)) < np.exp(appetite[node, start.astype(np.int64)]) / 2.5
    node, start = node[kept], start[kept]
    size = height[node, 0] * rng.lognormal(0, dice.between(0.4, 1.1)[node, 0])
    size *= np.exp(activity[node, start.astype(np.int64)] * dice.between(0, 0.9)[node, 0])
    length_h = np.minimum(
        dice.spread(0.03, 0.4)[node, 0] * (0.3 + rng.pareto(dice.between(1.1, 2.2)[node, 0])), 24
    )
    repeats = rng.geometric(1 / dice.spread(1, 3)[node, 0])
    first = np.repeat(np.arange(len(node)), repeats)
    length = length_h[first] * rng.lognormal(0, 0.5, len(first)) / dice.window_h
    delay = rng.exponential(repeats[first] - 1) * (
        length + dice.spread(0.1, 1.5)[node[first], 0] / dice.window_h
    )
    flows = dice.pulses(
        node[first], start[first] + delay, length, size[first] * rng.lognormal(0, 0.25, len(first))
    )
    wavering: Series = flows.clip(0) * np.exp(dice.spread(0.03, 0.4) * dice.normal())
    return wavering


def _jobs(dice: Dice) -> Series:
    """Backups, polls and updates: on the clock, though some run late, skip a turn or stop for days."""
    rng = dice.rng
    jobs = np.zeros((dice.nodes, dice.steps), np.float32)
    for _ in range(2):
        period_h = (
            rng.choice(JOB_PERIODS_H) if rng.random() < 0.85 else dice.lasting(0.2, 6, 1)[0] * dice.window_h
        )
        period, runners = period_h / dice.window_h, np.flatnonzero(dice.some(0.16))
        turns = np.arange(-1, dice.steps / period + 1)
        node, turn = np.repeat(runners, len(turns)), np.tile(turns, len(runners))
        length = dice.spread(0.03, 0.4)[node, 0] * min(period_h, 4) / dice.window_h
        start = (turn + dice.between(0, 1)[node, 0]) * period
        start += length * dice.spread(0.01, 0.6)[node, 0] * rng.normal(size=len(node))
        height = (
            dice.spread(0.5, 6)[node, 0] * period_h**0.25 * rng.lognormal(0, dice.spread(0.05, 0.6)[node, 0])
        )
        height *= rng.random(len(node)) < dice.between(0.7, 1.3)[node, 0]
        if len(runners):
            running = dice.drift(dice.one(24, 400)) > dice.between(-3, 0.5)
            jobs += dice.pulses(node, start, length, height).clip(0) * running
    return jobs
