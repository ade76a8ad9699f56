"""Finds readings that keep disagreeing under one name, as when two routers share a factory name.

    two counters:  900  10  905  30  910  50        a dead and a live one:  900  10  900  30  900  50

Neither of two live series is the right one, so their windows are withheld. A lone disagreement is only a
duplicate or a glitch.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from schemas.columns import Ints, Mask, run_starts
from streams.series.keys import HOUR_MS, Intervals
from streams.series.samples import Samples
from streams.series.steps import WRAP_32

# Two rates of one instant disagree if the smaller is below this share of the greater.
AGREEING_SHARE = 0.95
# When more than two counters share a name, each fall comes again after up to this many others.
LONGEST_CYCLE = 8
# Two steps between readings are even if the shorter is at least this share of the longer.
EVEN_SHARE = 0.8
# So many senders of rates are looked for, each of whose periods varies by at most this share.
MOST_CLOCKS, JITTER = 4, 0.1
# After so many turns, the gap between two senders' rates must exceed this multiple of their own ranges.
TURNS_AND_MARGINS = (4, 2), (12, 0)
# Long and short steps must differ by as much as either wavers, times this over the number of turns seen.
RHYTHM_TURNS = 24


def untied(samples: Samples) -> tuple[Samples, Ints]:
    """The greatest reading of each instant, and the keys of the instants that had more."""
    starts = run_starts(samples.key)
    if len(starts) == len(samples):
        return samples, starts[:0]
    return samples[starts], samples.key[starts[np.diff(starts, append=len(samples)) > 1]]


def rate_conflicts(samples: Samples) -> Intervals:
    key, total = samples.key, samples.rx + np.nan_to_num(samples.tx)
    tied = np.flatnonzero(key[1:] == key[:-1])
    low, high = np.sort([total[tied], total[tied + 1]], axis=0)
    at = np.unique(key[tied[low < AGREEING_SHARE * high]])
    return Intervals(at[:-2], at[2:])[at[2:] - at[:-2] <= 2 * HOUR_MS]


def uneven(samples: Samples) -> Ints:
    """The rows from which two steps of unlike length follow, as when two pollers take turns."""
    step = np.diff(samples.key)
    short, long = np.minimum(step[:-1], step[1:]), np.maximum(step[:-1], step[1:])
    return np.flatnonzero((short < EVEN_SHARE * long) & (long <= HOUR_MS))


def offset_conflicts(rates: Samples, starts: Ints) -> Intervals:
    """Where rates come in turn from several clocks, and those of one keep clear of another's.

    One router's traffic may well go up and down in turn, so only the rhythm of the times shows a second.
    `starts` are the rows that `uneven` gives.
    """
    key, found = rates.key, [Intervals.empty()]
    for clocks, (turns, margin) in product(
        range(2, MOST_CLOCKS + 1), TURNS_AND_MARGINS if len(starts) else ()
    ):
        first = starts[starts + clocks * turns <= len(key)]
        first = first[key[first + clocks * turns - 1] - key[first] <= HOUR_MS]
        rows = first[:, None, None] + np.arange(clocks * turns).reshape(turns, clocks)
        periods = np.diff(key[rows], axis=1)
        rows = rows[np.ptp(periods, axis=(1, 2)) <= JITTER * periods.min(axis=(1, 2))]
        # One poller's jitter makes some steps uneven too, but not the same ones turn after turn.
        turns_ms = key[rows].reshape(len(rows), turns * clocks)[:, : (turns - 1) * clocks + 1]
        steps = np.diff(turns_ms).reshape(len(rows), turns - 1, clocks)
        usual, shortest, longest = steps.mean(axis=1), steps.min(axis=1), steps.max(axis=1)
        wavers_ms = (longest - shortest).max(axis=1)
        is_uneven = usual.min(axis=1) < EVEN_SHARE * usual.max(axis=1)
        rows = rows[is_uneven & (turns * np.ptp(usual, axis=1) > RHYTHM_TURNS * wavers_ms)]
        values = np.nan_to_num(np.stack([rates.rx[rows], rates.tx[rows]]))
        # These are [direction, case, clock].
        low, high = values.min(axis=2), values.max(axis=2)
        floor, ceiling, spread = low.max(axis=2), high.min(axis=2), (high - low).max(axis=2)
        rows = rows[((ceiling < AGREEING_SHARE * floor) & (floor - ceiling > margin * spread)).any(axis=0)]
        found.append(Intervals(near(key, rows[:, 0, 0], -1), near(key, rows[:, -1, -1], 1)))
    return Intervals.join(found)


def with_dead_rows_added(samples: Samples) -> Samples:
    """Join the readings of an instant if at most one of them moves. A dead counter adds no traffic."""
    starts = run_starts(samples.key)
    if len(starts) == len(samples):
        return samples
    sizes = np.diff(starts, append=len(samples))
    row, size, stands = np.arange(len(samples)), np.repeat(sizes, sizes), np.zeros(len(samples), bool)
    for other in ((row - size).clip(0), (row + size).clip(max=row[-1])):
        apart_ms = np.abs(samples.key[other] - samples.key)
        is_alike = (samples.rx[other] == samples.rx) & (samples.tx[other] == samples.tx)
        stands |= is_alike & (size[other] == size) & (apart_ms > 0) & (apart_ms <= HOUR_MS)
    is_joined = (sizes > 1) & (np.add.reduceat(stands, starts, dtype=np.int64) >= sizes - 1)
    # A reading that comes alone beside joined ones lacks the dead count, which must not pass for traffic.
    is_near, is_alone = np.diff(samples.key[starts]) <= HOUR_MS, sizes == 1
    is_alone &= np.append(is_joined[1:] & is_near, False) | np.append(False, is_joined[:-1] & is_near)
    joined = replace(samples, rx=samples.rx.copy(), tx=samples.tx.copy())
    for counts in (joined.rx, joined.tx):
        counts[starts[is_joined]] = np.add.reduceat(counts, starts)[is_joined]
        counts[starts[is_alone]] = np.nan
    return joined[~np.repeat(is_joined, sizes) | (row == np.repeat(starts, sizes))]


def counter_conflicts(samples: Samples) -> Intervals:
    """Where the readings fall from one rising course to another, three times running."""
    key = samples.key
    fell = (samples.rx[1:] < samples.rx[:-1]) | (samples.tx[1:] < samples.tx[:-1])
    top = np.flatnonzero(fell & (np.diff(key) <= HOUR_MS))
    if len(top) < 3:
        return Intervals.empty()
    values = np.stack([samples.rx, samples.tx])
    high, low, is_tie = values[:, top], values[:, top + 1], key[top] == key[top + 1]
    # A fast 32-bit counter also falls again and again, but at the pace of the step before.
    may_wrap = ((low >= high) | (high < WRAP_32)).all(axis=0) & ~is_tie
    before, during = (
        ((values[:, at + 1] - values[:, at]) % WRAP_32).sum(axis=0) / (key[at + 1] - key[at]).clip(1)
        for at in ((top - 1).clip(0), top)
    )
    is_wrap = may_wrap & (during < 1.5 * before) & (before < 1.5 * during)
    found, fell_at = [], key[top]
    run = np.cumsum(np.diff(top, prepend=0) > LONGEST_CYCLE)
    for cycle in range(1, min(LONGEST_CYCLE, (len(top) - 1) // 2) + 1):
        now, then = slice(cycle, None), slice(None, -cycle)
        rise = np.stack([high[:, now] - high[:, then], low[:, now] - low[:, then]])
        gap = np.abs(high[:, then] - low[:, then])
        # Two pollers of one counter disagree too, but by less than it gains from poll to poll.
        is_apart = np.where(
            may_wrap[now], (8 * rise <= gap).all(axis=(0, 1)), (2 * rise < gap).any(axis=(0, 1))
        )
        apart_ms = fell_at[now] - fell_at[then]
        is_close = (top[now] - top[then] <= 7 * cycle) & (apart_ms <= HOUR_MS)
        # A clock that stepped back lays a counter's course over itself, at the same pace and not far ahead.
        paces = rise.sum(axis=1) / apart_ms.clip(1)
        is_own = (paces.max(axis=0) < 2 * paces.min(axis=0)) & (gap.sum(axis=0) < paces[1] * HOUR_MS)
        is_own = (is_own & ~is_tie[now] & (high[:, now] >= low[:, now]).all(axis=0)) | is_wrap[now]
        recurs: Mask = (rise >= 0).all(axis=(0, 1)) & rise[1].any(axis=0) & is_apart & is_close & ~is_own
        first = np.flatnonzero(recurs[cycle:] & recurs[:-cycle])
        last = first + 2 * cycle
        # Courses that start together, or that cross, are close for a while. Those falls are theirs too.
        since = np.maximum(run.searchsorted(run[first]), fell_at.searchsorted(fell_at[last] - HOUR_MS))
        until = np.minimum(run.searchsorted(run[last] + 1), fell_at.searchsorted(fell_at[first] + HOUR_MS))
        first, last = np.minimum(first, since), np.maximum(last, until - 1)
        found.append(Intervals(near(key, top[first], -1), near(key, top[last] + 1, 1)))
    return Intervals.join(found)


def near(key: Ints, rows: Ints, side: int) -> Ints:
    """The key of each row's neighbour on one side, or its own if the series has none there."""
    other = key[(rows + side).clip(0, len(key) - 1)]
    return np.where(np.abs(other - key[rows]) <= HOUR_MS, other, key[rows])
