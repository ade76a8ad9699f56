"""Finds counter readings that were simply wrong: dips below the true count, and spikes above it.

    dip:    10  20  30  [0  0]  60        spike:  10  20  [900]  40  50

Both show as a fall. A sample with a wrong timestamp is one or the other, depending on which way it moved.
"""

from typing import NamedTuple

import numpy as np

from schemas.columns import Floats, Ints, Mask, ranges
from streams.series.keys import HOUR_MS
from streams.series.steps import LEEWAY, CounterSteps, shifted

LONGEST_GLITCH = 400


class Glitches(NamedTuple):
    dips: Ints
    spikes: Ints
    disordered: Ints
    """Samples next to a fall that a wrong clock would explain."""


def search(steps: CounterSteps, anchors: Ints, direction: int, wrap_rate: Floats) -> Ints:
    """From each anchor, the nearest sample within an hour that is in order with it; else the anchor.

    A sample past a wrap is in order too, if getting there took no more than `wrap_rate`.
    """
    found, key = anchors.copy(), steps.samples.key
    open_ = np.arange(len(anchors))
    for distance in range(2, LONGEST_GLITCH):
        at = anchors[open_] + direction * distance
        apart_ms = np.abs(key[at.clip(0, len(key) - 1)] - key[anchors[open_]])
        inside = (at >= 0) & (at < len(key)) & (apart_ms <= HOUR_MS)
        open_, at, apart_ms = open_[inside], at[inside], apart_ms[inside]
        first, last = (anchors[open_], at)[::direction]
        believable = steps.carried(first, last) <= wrap_rate[:, open_] * apart_ms / 1000
        in_order = ((steps.values[:, last] >= steps.values[:, first]) | believable).all(axis=0)
        found[open_[in_order]] = at[in_order]
        if not len(open_ := open_[~in_order]):
            break
    return found


def nearer(rate: Floats, other: Floats, usual: Floats) -> Mask:
    """Whether `rate` is nearer the usual one, by ratio, than `other` is."""
    closer: Mask = (rate - other) * (rate * other - usual**2) < 0
    return closer


def is_dip(steps: CounterSteps, recovery: Ints) -> Mask:
    """Whether the counter leapt back to where it was, rather than climbed there after a wrap or reset."""
    top, low, values = steps.falls, steps.falls + 1, steps.values
    usual = steps.usual.sum(axis=0)
    bridged, leap = steps.mean_rate(top, recovery), steps.mean_rate(recovery - 1, recovery)
    lost = -np.minimum(steps.change[:, top], 0).sum(axis=0)
    stayed_low = ((values[:, recovery - 1] - values[:, low]) * steps.fell[:, top]).sum(axis=0) <= lost / 2
    from_zero = values[:, low].sum(axis=0) / steps.seconds[top]
    reset = (
        (np.maximum(from_zero, leap) <= LEEWAY * usual)
        & nearer(leap, bridged, usual)
        & ~steps.slipped.any(axis=0)
    )
    wrap_fits_better = nearer(steps.unwrapped.sum(axis=0) / steps.seconds[top], bridged, usual)
    leapt = leap > LEEWAY * np.fmax(usual, bridged)
    wrap = steps.wrapped & np.where(recovery > low + 1, ~leapt, wrap_fits_better)
    booted = np.append(0, np.cumsum(steps.restarted))
    dip: Mask = (recovery > top) & stayed_low & ~reset & ~wrap & (booted[recovery] == booted[top])
    return dip


def is_spike(steps: CounterSteps, before: Ints) -> Mask:
    """Whether the counter had leapt up, and has now come back to where it should be."""
    top, low = steps.falls, steps.falls + 1
    first, following = np.minimum(before + 1, top), steps.following.sum(axis=0)
    lost = -np.minimum(steps.change[:, top], 0).sum(axis=0)
    leap, climb = (steps.carried(*ends).sum(axis=0) for ends in ((before, first), (first, top)))
    reset = steps.values[:, low].sum(axis=0) <= LEEWAY * following * steps.seconds[top]
    # The spike itself passes for the usual rate, so only the step after it can vouch for a wrap.
    wrap_rate = steps.unwrapped.sum(axis=0) / steps.seconds[top]
    wrap = steps.wrapped & ~(wrap_rate * steps.mean_rate(before, low) > 1.5 * following**2)
    spike: Mask = (before < top) & (lost > leap / 10) & (climb <= lost / 2) & steps.confirmed & ~reset & ~wrap
    return spike


def find_glitches(steps: CounterSteps) -> Glitches:
    top, low = steps.falls, steps.falls + 1
    # A glitch may straddle a wrap, but a fall that is a wrap itself needs no other.
    leeway = np.where(steps.wrapped, 0, LEEWAY / 2)
    recovery = search(steps, top, 1, leeway * steps.usual)
    before = search(steps, low, -1, leeway * steps.following)
    dip, spike = is_dip(steps, recovery), is_spike(steps, before)
    disordered = np.concatenate([top[spike], low[spike]])
    # Where leaving out either would restore the order, keep the one that makes for smoother traffic.
    peak_if_dip = np.fmax(shifted(steps.total, 1)[top], steps.mean_rate(top, recovery))
    peak_if_spike = np.fmax(steps.mean_rate(before, low), steps.following.sum(axis=0))
    spike &= ~dip | (peak_if_spike < 0.75 * peak_if_dip)
    dip &= ~spike
    return Glitches(
        dips=ranges(low[dip], (recovery - low)[dip]),
        spikes=ranges(before[spike] + 1, (top - before)[spike]),
        disordered=disordered,
    )
