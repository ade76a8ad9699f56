"""Kinds of traffic beyond a neighbourhood's users, so that pretraining meets whatever a network may carry.

Each kind returns [direction, node, time], as `demand` does. All else here is [node, time].
"""

import numpy as np

from meshcast.simulator.demand import demand, log_level, log_noise, split_directions, transfers
from meshcast.simulator.rhythm import rhythm
from meshcast.simulator.sampler import Floats, Sampler, Series

FREQUENT_PERIODS_H = (1 / 6, 1 / 4, 1 / 3, 1 / 2, 1 / 2, 1, 1, 1, 1, 1, 2)
OCCASIONAL_PERIODS_H = (1, 2, 2, 3, 4, 4, 6, 6, 8, 12)
NIGHTLY_PERIODS_H = (12, 24, 24, 24, 24, 24, 24, 24, 48, 168)


def backbone(draw: Sampler) -> Series:
    """Sums of thousands of users: little noise, steep days, and often weekdays far above weekends."""
    activity = rhythm(draw, draw.scalar(0.15, 1.2), offices=draw.scalar(0.5, 40))
    activity = activity * draw.uniform(0.6, 1.3) + _timetable(draw)
    roughness = draw.log_uniform(0.006, 0.09)
    # Many users' sessions overlap, so their sum bends smoothly instead of jumping.
    bends = draw.autoregress(
        draw.drift(draw.scalar(0.5, 5), draw.uniform(0, 0.9)), draw.log_uniform(0.2, 1.5)
    )
    noise = roughness * (log_noise(draw, activity) + draw.log_uniform(0.2, 3) * bends)
    level = log_level(draw) * draw.uniform(0.05, 1) + _daily_heights(draw, activity)
    parts = (
        np.exp((activity + level + noise).clip(-14, 8)),
        roughness * transfers(draw, activity, draw.log_uniform(0.3, 30), draw.log_uniform(0.4, 2.5)),
        roughness * transfers(draw, activity, draw.log_uniform(0.02, 1.5), draw.log_uniform(2, 14)),
        roughness * _jobs(draw, NIGHTLY_PERIODS_H, 0.2, 1, 20),
    )
    return split_directions(draw, parts, activity, roughness)


def machines(draw: Sampler) -> Series:
    """Servers, cameras and sensors: a steady floor under strict jobs, sessions and rare, huge bursts."""
    draw.diversity = draw.scalar(0.25, 1)
    activity, roughness = rhythm(draw, draw.scalar(0.2, 1), offices=10), draw.log_uniform(0.004, 0.4)
    wander = draw.autoregress(draw.normal(), draw.log_uniform(0.1, 12)) * draw.log_uniform(0.05, 1.5)
    floor = roughness * (draw.shocks() + wander) + log_level(draw) * draw.uniform(-1, 1).clip(0)
    floor += activity * draw.subset(0.4) * draw.log_uniform(0.02, 0.6)
    busy = activity - activity.max(1, keepdims=True)
    users = np.exp(busy * draw.uniform(1, 4) + draw.log_uniform(0.1, 0.9) * log_noise(draw, 0 * activity))
    bursts = transfers(draw, activity, draw.log_uniform(0.05, 25), draw.log_uniform(0.1, 300))
    bursts *= np.where(draw.subset(0.4), _switch(draw), 1) * draw.subset(0.7)
    sessions = _switch(draw) * draw.subset(0.3) * draw.log_uniform(0.2, 300)
    sessions *= np.exp(
        draw.log_uniform(0.005, 0.5) * draw.normal() + draw.uniform(-0.6, 1).clip(0) * draw.drift(12)
    )
    jobs = _jobs(draw, FREQUENT_PERIODS_H, 0.45, 0.05, 40) + _jobs(draw, OCCASIONAL_PERIODS_H, 0.3, 0.1, 100)
    parts = (
        np.exp(floor.clip(-14, 8))
        + _chatter(draw)
        + users.clip(0, 30) * draw.subset(0.35) * draw.log_uniform(0.5, 200),
        sessions + jobs,
        bursts + _spikes(draw),
        _jobs(draw, NIGHTLY_PERIODS_H, 0.5, 1, 2000) + _jobs(draw, NIGHTLY_PERIODS_H, 0.25, 0.3, 100),
    )
    powered = np.where(draw.subset(0.08), np.maximum(_switch(draw), draw.log_uniform(1e-4, 0.1)), 1)
    both: Series = split_directions(draw, parts, activity, roughness) * powered
    return both


def households(draw: Sampler) -> Series:
    """A few users each: traffic that spans orders of magnitude, and is often next to nothing."""
    activity = rhythm(draw, offices=draw.scalar(0.5, 20)) * draw.log_uniform(0.3, 3.5)
    roughness = draw.log_uniform(0.1, 0.65)
    noise = draw.normal() * draw.uniform(0.3, 1) + log_noise(draw, 0 * activity) * draw.uniform(0.1, 0.7)
    background = np.exp((activity + log_level(draw) + 2 * roughness * noise).clip(-14, 9))
    if draw.chance(0.3):
        # A handful of flows arrive in each window, and sometimes none.
        flows = draw.log_uniform(0.3, 10)
        background *= (draw.rng.gamma(draw.rng.poisson(flows, background.shape)) / flows).astype(np.float32)
    activity = activity.clip(-6, 2)
    parts = (
        background * np.where(draw.subset(0.3), draw.log_uniform(1e-4, 0.3), 1),
        transfers(draw, activity, draw.log_uniform(1, 40), draw.log_uniform(0.5, 10)),
        transfers(draw, activity, draw.log_uniform(0.05, 3), draw.log_uniform(3, 100)) + _spikes(draw),
        _jobs(draw, OCCASIONAL_PERIODS_H + NIGHTLY_PERIODS_H, 0.15, 1, 100),
    )
    at_home = np.where(draw.subset(0.15), np.maximum(_switch(draw), draw.log_uniform(1e-4, 0.05)), 1)
    both: Series = split_directions(draw, parts, activity, roughness) * at_home
    return both


def oscillators(draw: Sampler) -> Series:
    """What follows no human clock: waves and saw teeth of any period, on trends and random walks."""
    draw.diversity = 1.0
    hours = np.arange(draw.steps, dtype=np.float32) * draw.window_h
    phase = hours / draw.log_uniform(4 * draw.window_h, 60) + draw.uniform(0, 1)
    phase += draw.log_uniform(0.003, 0.3) * draw.drift(48)
    wave = np.tanh(draw.log_uniform(0.3, 8) * (np.sin(2 * np.pi * phase) + draw.uniform(-0.7, 0.7)))
    cycle = np.where(draw.subset(0.3), phase % 1, wave) * draw.subset(0.7) * draw.log_uniform(0.05, 1.5)
    walk = draw.normal().cumsum(1) * draw.log_uniform(0.0005, 0.03) + hours * draw.normal(1) / 1000
    roughness = draw.log_uniform(0.003, 0.3)
    total = np.exp((cycle + walk + roughness * draw.shocks()).clip(-14, 8))
    return split_directions(draw, (total, *[0 * total] * 3), 0 * total, roughness)


def states(draw: Sampler) -> Series:
    """A few modes of work, such as idle, streaming and copying. Each has its own height, noise and stay.

    Only a router's own history tells whether a jump will be over in a window, or last for a day.
    """
    draw.diversity, rng = 1.0, draw.rng
    modes, each = rng.integers(2, 5), (draw.nodes, 4)
    height = np.exp(draw.log_uniform(0.3, 9) * np.sort(rng.random(each)))
    stay = draw.durations(0.03, 30, 4 * draw.nodes).reshape(each)
    # Mostly the lowest mode lasts longest, and the highest is a burst.
    stay = np.where(draw.subset(0.6), -np.sort(-stay), stay)
    mode = rng.integers(1, modes, (draw.nodes, 2 * draw.steps)).cumsum(1) % modes
    length = np.take_along_axis(stay, mode, 1) * rng.lognormal(0, draw.log_uniform(0.1, 1.5), mode.shape)
    start = length.cumsum(1) - length - 24 / draw.window_h
    node, turn = np.nonzero(start < draw.steps)
    stays, mode = (node, start[node, turn], length[node, turn]), mode[node, turn]
    level = draw.pulses(*stays, height[node, mode] * rng.lognormal(0, draw.log_uniform(0.005, 1)[node, 0]))
    roughness = draw.pulses(*stays, np.exp(rng.uniform(np.log(0.004), np.log(0.8), each))[node, mode])
    noise = draw.autoregress(draw.normal(), draw.log_uniform(0.01, 0.5))
    activity = rhythm(draw, offices=10) * draw.subset(0.3) * draw.log_uniform(0.05, 1)
    parts = (
        level.clip(0) * np.exp(roughness * noise + activity) + _chatter(draw),
        _jobs(draw, FREQUENT_PERIODS_H + OCCASIONAL_PERIODS_H, 0.3, 0.1, 40),
        _spikes(draw) * draw.subset(0.6),
        _jobs(draw, NIGHTLY_PERIODS_H, 0.3, 1, 2000),
    )
    return split_directions(draw, parts, activity, draw.log_uniform(0.004, 0.2))


def blend(draw: Sampler) -> Series:
    """Users and machines behind the same router."""
    users, automatic = (backbone if draw.chance(0.5) else demand)(draw), machines(draw)
    share = users.mean((0, 2))[:, None] / automatic.mean((0, 2))[:, None] * draw.log_uniform(0.02, 1)
    both: Series = users + share * automatic
    return both


def _timetable(draw: Sampler) -> Series:
    """The logarithm of sharp changes at fixed times of day: opening hours, breaks and tariffs."""
    day = np.zeros((draw.nodes, draw.steps), np.float32)
    for _ in range(draw.rng.integers(4) if draw.chance(0.5) else 0):
        height = draw.normal(1, draw.uniform(0, 1)) * draw.scalar(0.03, 0.3)
        day += height * _daily_hours(draw, draw.log_uniform(0.3, 10), draw.scalar(0.05, 0.6))
    return day


def _daily_heights(draw: Sampler, activity: Series) -> Series:
    """The logarithm of how much busier than usual each day's busy hours are. It changes in the night."""
    day = ((draw.week_h - 4) // 24).astype(np.int64) + 1
    heights = draw.normal(int(day[-1]) + 1, draw.uniform(0.2, 0.95)) * draw.log_uniform(0.01, 0.12)
    above_night = activity - activity.min(1, keepdims=True)
    busier: Series = heights[:, day] * above_night / (above_night.mean(1, keepdims=True) + 0.1)
    return busier


def _daily_hours(draw: Sampler, length_h: Series, edge_h: float) -> Series:
    """1 for `length_h` of each day or of each weekday, and 0 otherwise, with edges `edge_h` long."""
    week_h = draw.week_h.astype(np.float32)
    hour = (week_h - draw.uniform(0, 24)) % 24
    inside = (np.minimum(hour, length_h - hour) / edge_h).clip(0, 1)
    hours: Series = inside * ~(draw.subset(0.5) & ((week_h - hour) % 168 >= 120))
    return hours


def _switch(draw: Sampler) -> Series:
    """1 while something is on and 0 while it is off: at random, or at about the same hours each day."""
    random = draw.drift(draw.scalar(0.5, 150)) - draw.uniform(-1, 1.5)
    daily = _daily_hours(draw, draw.uniform(4, 20), 2) - 0.5 + draw.log_uniform(0.01, 0.5) * draw.drift(24)
    return (np.where(draw.subset(0.4), daily, random) > 0).astype(np.float32)


def _chatter(draw: Sampler) -> Series:
    """Messages of one size, so that a window takes one of a few levels: by a timer, or at random."""
    beats = np.arange(draw.steps + 1) / draw.log_uniform(0.6, 9) + draw.uniform(0, 1)
    beats = beats + draw.log_uniform(0.001, 0.3) * draw.normal(draw.steps + 1)
    noise = draw.autoregress(draw.normal(), draw.log_uniform(0.01, 0.5))
    random = (noise * draw.log_uniform(0.2, 1.5) + draw.uniform(0.3, 1.5)).clip(0)
    count = np.where(draw.subset(0.5), np.diff(np.floor(beats)).clip(0), np.floor(random)).astype(np.float32)
    return count * draw.subset(0.35) * draw.log_uniform(0.02, 10)


def _spikes(draw: Sampler) -> Series:
    """Lone bursts of a window or two, up to thousands of times the usual traffic."""
    node, start = draw.arrivals(draw.log_uniform(0.02, 6))
    height = draw.log_uniform(0.3, 100)[node, 0] * draw.rng.lognormal(0, 1.4, len(node))
    return draw.pulses(node, start, draw.durations(0.01, 0.15, len(node)), height).clip(0)


def _jobs(draw: Sampler, periods_h: tuple[float, ...], share: float, low: float, high: float) -> Series:
    """Jobs on about `share` of the routers, from `low` to `high` in height, each with its own period."""
    rng = draw.rng
    by_clock = rng.random(draw.nodes) < 0.85
    any_period = draw.durations(min(periods_h), min(max(periods_h), 30), draw.nodes)
    period = np.where(by_clock, rng.choice(periods_h, draw.nodes) / draw.window_h, any_period)
    turns = (draw.steps / period + 2).astype(np.int64) * draw.subset(share)[:, 0]
    node = np.repeat(np.arange(draw.nodes), turns)
    turn = np.arange(len(node)) - np.repeat(turns.cumsum() - turns, turns) - 1

    def varied(low: float, high: float) -> Floats:
        """[turn]: noise whose size is a trait of the router."""
        noise: Floats = draw.log_uniform(low, high)[node, 0] * rng.normal(size=len(node))
        return noise

    first = rng.random(draw.nodes) * period
    first = np.where(rng.random(draw.nodes) < 0.5, first.round(), first)
    length = draw.log_uniform(0.015, 0.55)[node, 0] * np.minimum(period[node], 6 / draw.window_h)
    # A job that sleeps between its runs, instead of following the clock, drifts.
    drift = (varied(0.001, 0.05) * ~by_clock[node]).cumsum()
    # One that follows the clock is now and then moved to another time, where it stays.
    moves = (draw.subset(0.3) * draw.log_uniform(0.03, 0.4))[node, 0] * period[node] * draw.window_h / 24
    drift += ((rng.random(len(node)) < moves) * varied(0.05, 1.5) / draw.window_h / period[node]).cumsum()
    start = first[node] + (turn + drift % 1) * period[node] + length * varied(0.002, 0.6)
    height = draw.log_uniform(low, high)[node, 0] * np.exp(varied(0.01, 0.6))
    height *= rng.random(len(node)) < draw.uniform(0.7, 1.8)[node, 0]
    length *= np.exp(varied(0.01, 0.4))
    # Many jobs have a second phase, such as a check after a copy.
    second = height * (draw.subset(0.4) * draw.log_uniform(0.05, 1.5))[node, 0]
    jobs = draw.pulses(node, start, length, height)
    jobs += draw.pulses(node, start + length * draw.log_uniform(1, 4)[node, 0], length, second)
    weekend_off = draw.subset(0.2) & (draw.week_h % 168 >= 120)
    running = (draw.drift(draw.scalar(48, 600)) > draw.uniform(-4, 0)) & ~weekend_off
    # Jobs are set up and removed, so some have run only a few times.
    set_up = np.where(draw.subset(0.25), draw.drift(60) > 0, True)
    on: Series = set_up * jobs.clip(0) * running * np.where(draw.subset(0.15), _switch(draw), 1)
    return on
