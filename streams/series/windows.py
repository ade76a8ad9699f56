"""A series' windows, as a pure function of its samples.

    samples    a-------b-----------c           (silence)           d-------e
    windows  |  a..b, b..c  |    b..c   |  filled  |  filled  |    d..e    |

The bytes of each span between two samples are shared out by time, and then a short gap is filled.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints, compact, ranges, run_starts
from streams.batch import Mode
from streams.series.conflicts import (
    counter_conflicts,
    offset_conflicts,
    rate_conflicts,
    uneven,
    untied,
    with_dead_rows_added,
)
from streams.series.counters import FALL, Repairs, Spans, counter_spans
from streams.series.keys import (
    HOUR_MS,
    NO_KEYS,
    TIME_BITS,
    Intervals,
    coarser,
    finer,
    keys,
    series_of,
    time_of,
    union,
)
from streams.series.samples import Samples

# Series are worked through a few at a time, so that the many passes over their samples stay in the cache.
CHUNK_SAMPLES = 32_768


class WindowStatus(IntEnum):
    EMPTY = 0
    OBSERVED = 1
    INTERPOLATED = 2
    PARTIAL = 3


@dataclass
class Windows(Columns):
    """Sorted by key: a series, above the window's number since the epoch."""

    key: Ints
    total_bps: Floats
    tx_bps: Floats
    """NaN where only a total is known, as is rx_bps."""
    rx_bps: Floats
    coverage: Floats
    status: NDArray[np.uint8]
    lookahead: Ints
    """How many later windows it drew on. A forecast may use it only from an origin past those."""

    @property
    def owner(self) -> Ints:
        return series_of(self.key)

    @property
    def number(self) -> Ints:
        return time_of(self.key)

    def ordered(self) -> Windows:
        return self if (self.key[1:] >= self.key[:-1]).all() else self[np.argsort(self.key, kind="stable")]


def uniform(key: Ints, rates: list[Floats], status: WindowStatus, lookahead: Ints | None = None) -> Windows:
    total_bps, tx_bps, rx_bps = rates
    coverage = np.full(len(key), float(status == WindowStatus.OBSERVED))
    ahead = np.zeros(len(key), np.int64) if lookahead is None else lookahead
    return Windows(key, total_bps, tx_bps, rx_bps, coverage, np.full(len(key), status, np.uint8), ahead)


class Findings(NamedTuple):
    windows: Windows
    repairs: Repairs
    conflicts: Intervals
    rough: Ints
    """The keys of the samples around which windows depend on more than the nearest few others."""


def series_windows(samples: Samples, window_ms: int) -> Findings:
    edges = np.unique(np.searchsorted(samples.key, keys(samples[::CHUNK_SAMPLES].series, 0)))
    chunks = [samples[start:end] for start, end in pairwise([0, *edges[1:].tolist(), len(samples)])]
    windows, repairs, conflicts, rough = zip(
        *(chunk_windows(each, window_ms) for each in chunks), strict=True
    )
    reasons = dict.fromkeys(reason for each in repairs for reason in each if reason != FALL)
    joined = {reason: np.concatenate([each.get(reason, NO_KEYS) for each in repairs]) for reason in reasons}
    return Findings(
        Windows.join(list(windows)), joined, Intervals.join(list(conflicts)), np.concatenate(rough)
    )


def chunk_windows(samples: Samples, window_ms: int) -> Findings:
    measure = measure_each_index if has_several_indexes(samples) else measure_series
    measured, repairs, conflicts, rough = measure(samples, window_ms)
    windows = fill_gaps(measured, window_ms)
    filled = finer(windows.key[windows.coverage == 0] if len(windows) > len(measured) else NO_KEYS, window_ms)
    if len(conflicts):
        key = conflicts.steps(window_ms)
        windows = first_of(uniform(key, [np.zeros(len(key))] * 3, WindowStatus.PARTIAL), windows)
    return Findings(windows, repairs, conflicts, np.concatenate([rough, filled, *repairs.values()]))


def first_of(preferred: Windows, others: Windows) -> Windows:
    both = Windows.join([preferred, others]).ordered()
    return both[run_starts(both.key)]


def measure_series(samples: Samples, window_ms: int) -> Findings:
    is_rate = samples.mode == Mode.RATE
    if is_rate.all():
        rates, ties = untied(samples)
        starts = uneven(rates)
        conflicts = Intervals.join([rate_conflicts(samples), offset_conflicts(rates, starts)])
        return Findings(average(rates, window_ms), {"duplicate": ties}, conflicts, rates.key[starts + 2])
    counters = samples[~is_rate] if is_rate.any() else samples
    living = with_dead_rows_added(counters)
    spans, repairs = counter_spans(untied(living)[0])
    repairs["duplicate"] = counters.key[1:][counters.key[1:] == counters.key[:-1]]
    found = Findings(spread(spans, window_ms), repairs, counter_conflicts(living), NO_KEYS)
    if not is_rate.any():
        return found
    # Counters win where a series has both.
    rated = measure_series(samples[is_rate], window_ms)
    repairs["duplicate"] = union(repairs["duplicate"], rated.repairs["duplicate"])
    mixed = samples.key[1:][(is_rate[1:] != is_rate[:-1]) & (np.diff(samples.series) == 0)]
    mixed = np.append(mixed, rated.rough)
    return Findings(
        first_of(found.windows, rated.windows), repairs, found.conflicts.merged(rated.conflicts), mixed
    )


def has_several_indexes(samples: Samples) -> bool:
    return bool(compact(samples.if_index).any()) and len(changes_of_index(samples)) > 0


def changes_of_index(samples: Samples) -> Ints:
    indexed = samples.if_index > 0
    key, if_index = samples.key[indexed], samples.if_index[indexed]
    changes: Ints = key[1:][(if_index[1:] != if_index[:-1]) & (np.diff(series_of(key)) == 0)]
    return changes


def measure_each_index(samples: Samples, window_ms: int) -> Findings:
    """Readings of one name under different ifIndex are separate counters, whose rates add."""
    changes = changes_of_index(samples)
    if_index = samples.if_index * np.isin(samples.series, series_of(changes))
    owners, counter = np.unique(keys(samples.series, if_index.astype(np.int64)), return_inverse=True)
    apart = replace(samples, key=keys(counter, samples.time_ms))[np.argsort(counter, kind="stable")]
    windows, repairs, conflicts, rough = measure_series(apart, window_ms)

    def restored(key: Ints) -> Ints:
        return keys(owners[series_of(key)] >> TIME_BITS, time_of(key))

    order = np.argsort(restored(windows.key), kind="stable")
    windows, key = windows[order], restored(windows.key[order])
    starts, begins = run_starts(key), run_starts(apart.series)
    total, tx, rx = (
        np.add.reduceat(each, starts) for each in (windows.total_bps, windows.tx_bps, windows.rx_bps)
    )
    status = np.maximum.reduceat(windows.status, starts)
    lookahead = np.maximum.reduceat(windows.lookahead, starts)
    summed = Windows(
        key[starts], total, tx, rx, np.minimum.reduceat(windows.coverage, starts), status, lookahead
    )
    # Where one counter takes over from another, their rates are not of the same seconds.
    first_ms, last_ms = (apart.time_ms[at][windows.owner] for at in (begins, np.append(begins[1:], 0) - 1))
    together = np.maximum.reduceat(first_ms, starts) <= np.minimum.reduceat(last_ms, starts)
    return Findings(
        summed[together],
        {reason: restored(at) for reason, at in repairs.items()},
        Intervals(restored(conflicts.first), restored(conflicts.last)),
        np.append(restored(rough), changes),
    )


def spread(spans: Spans, window_ms: int) -> Windows:
    first = spans.start_ms // window_ms
    count = (spans.end_ms - 1) // window_ms - first + 1
    number = first
    if (count != 1).any():
        spans, number = spans[np.repeat(np.arange(len(spans)), count)], ranges(first, count)
    begin_ms = number * window_ms
    share_ms = np.minimum(spans.end_ms, begin_ms + window_ms) - np.maximum(spans.start_ms, begin_ms)
    key = keys(spans.series, number)
    starts = run_starts(key)
    covered_ms = np.add.reduceat(share_ms, starts)
    measured_ms = np.add.reduceat(share_ms * (spans.end_ms - spans.start_ms <= 2 * window_ms), starts)
    rx_bps, tx_bps = (
        np.add.reduceat(bps * share_ms, starts) / covered_ms for bps in (spans.rx_bps, spans.tx_bps)
    )
    is_observed = 2 * measured_ms >= covered_ms
    status = np.where(is_observed, WindowStatus.OBSERVED, WindowStatus.INTERPOLATED).astype(np.uint8)
    # The sample that closes a window may come up to a window's length after it.
    lookahead = (np.maximum.reduceat(spans.end_ms, starts) - 1) // window_ms - number[starts] - 1
    return Windows(
        key[starts], rx_bps + tx_bps, tx_bps, rx_bps, measured_ms / window_ms, status, lookahead.clip(0)
    )


def average(samples: Samples, window_ms: int) -> Windows:
    key = coarser(samples.key, window_ms)
    total_only = np.isnan(samples.tx)
    rates = [
        np.where(total_only, samples.rx, samples.rx + samples.tx),
        samples.tx,
        np.where(total_only, np.nan, samples.rx),
    ]
    starts = run_starts(key)
    if len(starts) < len(key):
        counts = np.diff(starts, append=len(key))
        key, rates = key[starts], [np.add.reduceat(rate, starts) / counts for rate in rates]
    return uniform(key, rates, WindowStatus.OBSERVED)


def fill_gaps(windows: Windows, window_ms: int) -> Windows:
    missing = np.diff(windows.key) - 1
    before = np.flatnonzero((missing > 0) & (missing <= HOUR_MS // window_ms))
    if not len(before):
        return windows
    key = ranges(windows.key[before] + 1, missing[before])
    before = np.repeat(before, missing[before])
    left, right = windows[before], windows[before + 1]
    along = (key - left.key) / (right.key - left.key)
    ends = (left.total_bps, right.total_bps), (left.tx_bps, right.tx_bps), (left.rx_bps, right.rx_bps)
    rates = [start + (end - start) * along for start, end in ends]
    filled = uniform(key, rates, WindowStatus.INTERPOLATED, right.key - key + right.lookahead)
    return Windows.join([windows, filled]).ordered()
