"""From counter samples to spans of known traffic. What cannot be known is left out, and becomes a gap."""

from dataclasses import dataclass

import numpy as np

from schemas.columns import Columns, Floats, Ints, Mask
from schemas.limits import MAX_RATE_BPS
from streams.batch import Mode
from streams.series.glitches import find_glitches
from streams.series.samples import Samples
from streams.series.steps import LEEWAY, WRAP_32, CounterSteps, shifted

Repairs = dict[str, Ints]
"""For each reason, the keys of the samples at which it applied."""
FALL = "fall"
"""This is no repair, since a fall may still wait for the sample that explains it."""

# A lone step above this, and a hundred times its neighbours, is a swapped counter rather than a burst.
JUMP_BYTES_PER_S = 10e9 / 8
CLOCK_SLACK_S = 10.0


@dataclass
class Spans(Columns):
    series: Ints
    start_ms: Ints
    end_ms: Ints
    rx_bps: Floats
    tx_bps: Floats


def counter_spans(samples: Samples) -> tuple[Spans, Repairs]:
    repairs: Repairs = {}
    steps, disordered = without_wrong_readings(samples, repairs)
    key, end_ms = steps.samples.key[1:], steps.samples.time_ms[1:]
    start_ms, rate = steps.samples.time_ms[:-1], steps.rate.copy()

    if len(steps.falls):
        wrap, reset = steps.confirmed & steps.wrapped, steps.confirmed & ~steps.wrapped
        rate[:, steps.falls[wrap]] = steps.unwrapped[:, wrap] / steps.seconds[steps.falls[wrap]]
        repairs["wrap"], repairs["reset"] = key[steps.falls[wrap]], key[steps.falls[reset]]
    if steps.restarted.any():
        at = np.flatnonzero(steps.restarted)
        up_s = np.minimum(steps.samples.uptime_s[at + 1], steps.seconds[at])
        rate[:, at] = rate_since_boot(steps, at, up_s)
        start_ms[at] = end_ms[at] - np.rint(up_s * 1000)
        repairs["restart"] = key[at]

    total = rate[0] + rate[1]
    faults = {"jump": jumped(total, disordered), "unseen_wrap": may_hide_a_wrap(steps, rate)}
    if steps.has_uptime:
        faults["clock_step"] = clock_stepped(steps)
    known = ~np.isnan(total)
    for reason, is_faulty in faults.items():
        repairs[reason] = key[is_faulty]
        known &= ~is_faulty
    return Spans(steps.samples.series[1:], start_ms, end_ms, rate[0] * 8, rate[1] * 8)[known], repairs


def without_wrong_readings(samples: Samples, repairs: Repairs) -> tuple[CounterSteps, Mask]:
    """Return the steps between the samples that remain, and which of them a wrong clock may have bent."""
    steps = CounterSteps(samples)
    if steps.has_uptime:
        # A collector that serves its cache stamps an old reading with a new time.
        stood_still = steps.joined & (np.diff(samples.uptime_s) == 0) & (samples.uptime_s[1:] > 0)
        stale = np.append(False, stood_still & ~steps.change.any(axis=0))
        if stale.any():
            repairs["stale_reading"], samples = samples.key[stale], samples[~stale]
            steps = CounterSteps(samples)
    near_disorder = np.zeros(len(samples), bool)
    repairs[FALL] = samples.key[steps.falls + 1]
    if len(steps.falls):
        glitches = find_glitches(steps)
        repairs["dip"], repairs["spike"] = samples.key[glitches.dips], samples.key[glitches.spikes]
        near_disorder[glitches.disordered] = True
        right = np.ones(len(samples), bool)
        right[glitches.dips] = right[glitches.spikes] = False
        if not right.all():
            steps, near_disorder = CounterSteps(samples[right]), near_disorder[right]
    return steps, near_disorder[:-1] | near_disorder[1:]


def rate_since_boot(steps: CounterSteps, at: Ints, up_s: Floats) -> Floats:
    """NaN where the counters outlived the restart, as they do when only the reporting agent restarts."""
    rate = steps.values[:, at + 1] / np.where(up_s >= 1, up_s, np.nan)
    expected = np.fmax(shifted(steps.total, 1)[at], steps.total[at])
    outlived = ~steps.fell[:, at].any(axis=0) & (rate.sum(axis=0) > LEEWAY * expected)
    return np.where(outlived, np.nan, rate)


def jumped(total: Floats, disordered: Mask) -> Mask:
    if not (disordered.any() or (total > JUMP_BYTES_PER_S).any()):
        return disordered
    around = np.fmax(shifted(total, 1), shifted(total, -1))
    swapped = (total > JUMP_BYTES_PER_S) & (total > 100 * around)
    jumps: Mask = swapped | (total > MAX_RATE_BPS / 8) | (disordered & (total > 3 * around))
    return jumps


def may_hide_a_wrap(steps: CounterSteps, rate: Floats) -> Mask:
    """Missed polls can give a 32-bit counter the time to go all the way round."""
    narrow: Mask = steps.samples.mode[1:] == Mode.COUNTER_32
    if not narrow.any():
        return narrow
    missed_polls = steps.seconds > 1.5 * shifted(steps.seconds, 1)
    short_by = (np.fmin(shifted(rate, 1), shifted(rate, -1)) - rate) * steps.seconds
    hidden: Mask = narrow & missed_polls & (short_by > WRAP_32 / 2).any(axis=0)
    return hidden


def clock_stepped(steps: CounterSteps) -> Mask:
    """The clock moved by another amount than uptime did, though the two agree in a step nearby."""
    ran_s = np.diff(steps.samples.uptime_s)
    excess_s = np.abs(ran_s - steps.seconds) - np.maximum(CLOCK_SLACK_S, steps.seconds / 4)
    # Uptime in another unit never agrees with the clock, and must not cost every span.
    agrees_nearby = np.fmin(shifted(excess_s, 1), shifted(excess_s, -1)) <= 0
    stepped: Mask = (excess_s > 0) & (ran_s != 0) & agrees_nearby & ~steps.restarted
    return stepped
