"""What each router's own users ask for: a restless crowd, single transfers and scheduled jobs."""

from collections.abc import Sequence

import numpy as np

from meshcast.simulator.rhythm import rhythm
from meshcast.simulator.sampler import Sampler, Series

JOB_PERIODS_H = (1 / 6, 0.25, 1 / 3, 0.5, 0.5, 1, 1, 1, 1, 2, 3, 4, 6, 12, 24, 24, 24, 24)


def demand(draw: Sampler) -> Series:
    """[direction, node, time], download then upload, in a unit that makes a typical router about 1."""
    activity = rhythm(draw)
    # Longer windows average more away.
    roughness = draw.log_uniform(0.025, 0.4) * (draw.window_h * 6) ** -0.15
    level = log_level(draw)
    crowd = np.exp((activity + level + roughness * log_noise(draw, activity)).clip(-14, 8))
    # A router with a handful of users shows little but their transfers.
    sparse = draw.subset(0.1)
    crowd *= np.where(sparse, draw.log_uniform(0.001, 0.4), 1)
    scale = np.where(sparse, 0.5, roughness) * np.exp(level * draw.uniform(0, 1))
    parts = (
        crowd,
        scale * transfers(draw, activity, draw.log_uniform(0.3, 30), draw.log_uniform(0.5, 2.5)),
        scale * transfers(draw, activity, draw.log_uniform(0.02, 1.5), draw.log_uniform(2, 14)),
        scale * _jobs(draw),
    )
    return split_directions(draw, parts, activity, roughness)


def split_directions(draw: Sampler, parts: Sequence[Series], activity: Series, roughness: Series) -> Series:
    """Add four parts of the traffic up to [direction, node, time]. Later parts are more one-sided."""
    upload_odds = draw.log_uniform(0.07, 1.5) * np.exp(
        draw.log_uniform(0.05, 0.4) * draw.drift(draw.scalar(1, 24))
    )
    upload_odds *= np.exp(
        roughness * draw.uniform(0.2, 1.5) * draw.normal() - draw.uniform(0, 0.4) * activity
    )
    odds = [upload_odds * np.exp(unlike * draw.normal(1)) for unlike in (0, 1, 2, 2.5)]
    download = sum(part / (1 + ratio) for part, ratio in zip(parts, odds, strict=True))
    size = np.exp(draw.scalar(0.4, 1.3) * draw.normal(1, draw.uniform(0, 0.8)))
    both: Series = size * np.stack([download, np.maximum(sum(parts) - download, 0)])
    return both


def log_noise(draw: Sampler, activity: Series) -> Series:
    """Noise at every time scale from one window to half a day, which gives traffic its long memory."""
    shared: Series = np.square(draw.uniform(0, 0.9))
    quick = draw.log_uniform(0.25, 1) * draw.shocks(shared * draw.uniform(0, 1))
    quick += draw.log_uniform(0.25, 1.2) * draw.autoregress(
        draw.shocks(shared * draw.uniform(0.3, 1)), draw.log_uniform(0.06, 0.5)
    )
    slow = draw.log_uniform(0.25, 1.3) * draw.autoregress(
        draw.shocks(np.sqrt(0.81 * shared)), draw.log_uniform(0.5, 3)
    )
    slow += draw.log_uniform(0.2, 1.2) * draw.autoregress(
        draw.normal(shared=draw.uniform(0.1, 0.9)), draw.log_uniform(3, 16)
    )
    # Few users make a rough sum, so quiet hours are often the noisier ones; and calm comes in spells.
    temper = draw.uniform(0, 0.35) * draw.drift(draw.scalar(0.5, 6), shared)
    temper += draw.uniform(0, 0.25) * draw.drift(draw.scalar(12, 150)) - draw.uniform(-0.2, 0.5) * activity
    noise: Series = quick * np.exp(temper) + slow * np.exp(temper * draw.uniform(0, 1))
    return noise


def log_level(draw: Sampler) -> Series:
    """The logarithm of slow growth, lasting shifts, brief dips and gatherings."""
    level = draw.log_uniform(0.02, 0.3) * draw.drift(draw.scalar(20, 300), draw.uniform(0, 0.9))
    node, start = draw.arrivals(draw.log_uniform(0.01, 0.6))
    shift = draw.rng.normal(size=len(node)) * draw.log_uniform(0.1, 0.6)[node, 0]
    level += draw.pulses(node, start, draw.durations(0.5, 300, len(node)), shift)
    level += np.log1p(-draw.uniform(0.2, 0.99) * draw.spells(draw.log_uniform(0.003, 0.3), 0.03, 1.5))
    reach_m = draw.scalar(60, 600)
    for centre, peak in zip(*draw.arrivals(draw.scalar(0.001, 0.05)), strict=True):
        width = draw.durations(0.4, 3, 1)[0]
        near = slice(max(0, int(peak - 3 * width)), int(peak + 3 * width) + 1)
        swell = np.exp(-(np.abs((np.arange(draw.steps)[near] - peak) / width) ** draw.rng.uniform(1.5, 4)))
        nearness = np.exp(-draw.apart_m[centre, :, None] / reach_m)
        level[:, near] += np.log1p(draw.rng.lognormal(-0.2, 0.9) * nearness * swell)
    return level


def transfers(draw: Sampler, activity: Series, per_day: Series, height: Series) -> Series:
    """Flows of heavy-tailed length and size. They favour busy hours, and one often brings more like it."""
    rng = draw.rng
    node, start = draw.arrivals(2 * per_day)
    appetite = activity * draw.uniform(0, 1.3) + draw.uniform(0, 1) * draw.drift(draw.scalar(3, 72))
    kept = rng.random(len(node)) < np.exp(appetite[node, start.astype(np.int64)]) / 2.5
    node, start = node[kept], start[kept]
    size = height[node, 0] * rng.lognormal(0, draw.uniform(0.4, 1.1)[node, 0])
    size *= np.exp(activity[node, start.astype(np.int64)] * draw.uniform(0, 0.9)[node, 0])
    usual_h, tail = draw.log_uniform(0.03, 0.4)[node, 0], draw.uniform(1.1, 2.2)[node, 0]
    length_h = (usual_h * (0.3 + rng.pareto(tail))).clip(max=24)
    repeats = rng.geometric(1 / draw.log_uniform(1, 3)[node, 0])
    first = np.repeat(np.arange(len(node)), repeats)
    length = length_h[first] * rng.lognormal(0, 0.5, len(first)) / draw.window_h
    delay = rng.exponential(repeats[first] - 1) * (
        length + draw.log_uniform(0.1, 1.5)[node[first], 0] / draw.window_h
    )
    flows = draw.pulses(
        node[first], start[first] + delay, length, size[first] * rng.lognormal(0, 0.25, len(first))
    )
    wavering: Series = flows.clip(0) * np.exp(draw.log_uniform(0.03, 0.4) * draw.normal())
    return wavering


def _jobs(draw: Sampler) -> Series:
    """Backups, polls and updates: on the clock, though some run late, skip a turn or stop for days."""
    rng = draw.rng
    jobs = np.zeros((draw.nodes, draw.steps), np.float32)
    for _ in range(2):
        period_h = (
            rng.choice(JOB_PERIODS_H) if rng.random() < 0.85 else draw.durations(0.2, 6, 1)[0] * draw.window_h
        )
        period, runners = period_h / draw.window_h, np.flatnonzero(draw.subset(0.16))
        turns = np.arange(-1, draw.steps / period + 1)
        node, turn = np.repeat(runners, len(turns)), np.tile(turns, len(runners))
        length = draw.log_uniform(0.03, 0.4)[node, 0] * min(period_h, 4) / draw.window_h
        start = (turn + draw.uniform(0, 1)[node, 0]) * period
        start += length * draw.log_uniform(0.01, 0.6)[node, 0] * rng.normal(size=len(node))
        height = (
            draw.log_uniform(0.5, 6)[node, 0]
            * period_h**0.25
            * rng.lognormal(0, draw.log_uniform(0.05, 0.6)[node, 0])
        )
        height *= rng.random(len(node)) < draw.uniform(0.7, 1.3)[node, 0]
        if len(runners):
            running = draw.drift(draw.scalar(24, 400)) > draw.uniform(-3, 0.5)
            jobs += draw.pulses(node, start, length, height).clip(0) * running
    return jobs
