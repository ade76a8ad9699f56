"""The daily and weekly rhythm of a district's users."""

import numpy as np

from meshcast.simulator.sampler import Floats, Sampler, Series

SLOTS_PER_HOUR = 6
WEEK_H = np.arange(168 * SLOTS_PER_HOUR) / SLOTS_PER_HOUR
DAWN_H = 4
SUNDAY = 6


def rhythm(draw: Sampler, irregularity: float = 1.0, offices: float = 1.5) -> Series:
    """The logarithm of each router's usual activity, averaging zero.

    `irregularity` scales how much days differ. `offices` weighs office workers against 3 for homes.
    """
    table = _week(draw, offices)
    shared = draw.uniform(0.1, 0.9)
    hour = _with_holidays(draw) + irregularity * draw.log_uniform(0.03, 0.5) * draw.drift(
        draw.scalar(4, 24), shared
    )
    slot = (hour + draw.log_uniform(0.02, 0.6) * draw.normal(1)) * SLOTS_PER_HOUR
    left = np.floor(slot).astype(np.int64)
    cell = left % len(WEEK_H) + np.arange(draw.nodes)[:, None] * len(WEEK_H)
    activity = table.take(cell) + (np.roll(table, -1, 1) - table).take(cell) * (slot - left).astype(
        np.float32
    )
    # Nights are more alike than days, so the swing varies from a low anchor rather than from the mean.
    anchor = table.min(1, keepdims=True) * draw.uniform(0, 1)
    swing = irregularity * draw.log_uniform(0.02, 0.25) * draw.drift(draw.scalar(5, 48), shared)
    varied: Series = activity + (activity - anchor) * swing
    return varied


def _with_holidays(draw: Sampler) -> Floats:
    """The hour of the week that people act as if it were."""
    day = ((draw.week_h - DAWN_H) // 24).astype(np.int64) + 1
    holiday = draw.rng.random(day.max() + 1) < 0.025
    hour: Floats = draw.week_h + holiday[day] * 24 * (SUNDAY - (day - 1) % 7)
    return hour


def _week(draw: Sampler, offices: float) -> Series:
    """[node, slot]: a blend of homes, offices and night life, with quirks of each router's own."""
    rng = draw.rng
    crowds = np.stack([_crowd(rng, 7, 23.8, 1.05), _crowd(rng, 8, 18.5, 0.35), _crowd(rng, 10, 25, 1.2)])
    taste = np.log([3, offices, 0.5]) + draw.varied * 1.3 * rng.normal(size=3)
    blend = np.exp(taste + 4 * draw.diversity * rng.normal(size=(draw.nodes, 3)))
    busy = blend / blend.sum(1, keepdims=True) @ crowds
    if draw.chance(0.35):
        # Users in many time zones, and machines, blur the day.
        radians_per_h = 2 * np.pi * np.fft.rfftfreq(len(WEEK_H), 1 / SLOTS_PER_HOUR)
        blur = np.exp(-0.5 * (radians_per_h * draw.scalar(0.7, 3)) ** 2)
        busy = np.fft.irfft(np.fft.rfft(busy) * blur).clip(0)
    table = np.log(busy + draw.log_uniform(0.04, 1.6))
    weekend = np.clip(1.5 - np.abs((WEEK_H - DAWN_H - 60) % 168 - 84) / 24, 0, 1) ** 0.5
    quirks = _daily_wiggle(draw) + draw.uniform(0, 1.2) * weekend * _daily_wiggle(draw)
    table += (
        table.std(1, keepdims=True) * draw.log_uniform(0.05, 0.5) * np.where(draw.subset(0.08), 4, 1) * quirks
    )
    table *= np.where(draw.subset(0.1), draw.uniform(0, 0.5), 1) * np.where(
        draw.subset(0.08), draw.uniform(1, 2), 1
    )
    centred: Series = (table - table.mean(1, keepdims=True)).astype(np.float32)
    return centred


def _crowd(rng: np.random.Generator, wake_h: float, sleep_h: float, weekend_height: float) -> Floats:
    """One kind of user's activity through the week, averaging about one by day."""
    day = np.arange(7)[:, None]
    off, late = day >= 5, (day == 4) | (day == 5)
    hour = (WEEK_H - 24 * day + 72) % 168 - 72
    wake = wake_h + rng.normal(0, 0.8) + off * rng.uniform(0, 2.5)
    sleep = sleep_h + rng.normal(0, 1.0) + late * rng.uniform(-0.5, 1.5)
    awake = (1 + np.tanh((hour - wake) / rng.uniform(0.4, 2.5))) * (
        1 + np.tanh((sleep - hour) / rng.uniform(0.7, 3))
    )
    shape = rng.normal(0.015, 0.03) * (hour.clip(4, 28) - 15)
    for peak_h in (8.5, 13, 18, 21.5):
        height = rng.normal(0.12, 0.25) * np.where(off, rng.uniform(-0.2, 1.2), 1)
        shape += height * np.exp(-0.5 * ((hour - peak_h - rng.normal(0, 0.8)) / rng.uniform(0.5, 2.2)) ** 2)
    rest = (weekend_height * rng.lognormal(0, 0.3)) ** (off * np.where(day == SUNDAY, 1, rng.uniform(0.5, 1)))
    activity: Floats = (awake / 4 * np.exp(shape) * rest * rng.lognormal(0, 0.04, (7, 1))).sum(0)
    return activity


def _daily_wiggle(draw: Sampler) -> Floats:
    harmonic = np.arange(1, 25)
    size = harmonic ** -draw.uniform(0.8, 2.2)
    terms = size * (draw.normal(24, draw.uniform(0, 0.8)) + 1j * draw.normal(24, draw.uniform(0, 0.8)))
    day = np.fft.irfft(np.pad(terms, ((0, 0), (1, 0))), 24 * SLOTS_PER_HOUR, norm="forward")
    week: Floats = np.tile(day / day.std(1, keepdims=True), 7)
    return week
