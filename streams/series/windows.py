"""Windows as a pure function of a set of samples.

    samples    a-------b-----------c           (silence)           d-------e
    windows  |  a..b, b..c  |    b..c   |  filled  |  filled  |    d..e    |

Each span's bytes are shared out by time; a short gap is filled per port; then a router's ports are summed.
"""

from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints, ranges, run_starts
from streams.batch import Mode
from streams.series.counters import Repairs, Spans, counter_spans
from streams.series.interfaces import Tier
from streams.series.samples import HOUR_MS, TIME_BITS, TIME_MASK, Samples, keys

# Ports are worked through a few at a time, so that the many passes over their samples stay in the cache.
CHUNK_SAMPLES = 32_768


class Status(IntEnum):
    """A sum takes the highest status of its parts."""

    EMPTY = 0
    OBSERVED = 1
    INTERPOLATED = 2
    PARTIAL = 3


@dataclass
class Windows(Columns):
    """Sorted by key: a port or router, above the window's number since the epoch."""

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
        return self.key >> TIME_BITS

    @property
    def number(self) -> Ints:
        return self.key & TIME_MASK

    def ordered(self) -> "Windows":
        return self if (self.key[1:] >= self.key[:-1]).all() else self[np.argsort(self.key, kind="stable")]


def uniform(key: Ints, rates: list[Floats], status: Status, lookahead: Ints | None = None) -> Windows:
    total_bps, tx_bps, rx_bps = rates
    coverage = np.full(len(key), float(status == Status.OBSERVED))
    ahead = np.zeros(len(key), np.int64) if lookahead is None else lookahead
    return Windows(key, total_bps, tx_bps, rx_bps, coverage, np.full(len(key), status, np.uint8), ahead)


def router_windows(
    samples: Samples, routers: Ints, tiers: NDArray[np.uint8], window_ms: int
) -> tuple[Windows, Repairs]:
    """`routers` and `tiers` give each port's router and tier."""
    edges = np.unique(np.searchsorted(samples.key, keys(2 * samples[::CHUNK_SAMPLES].port, np.zeros(1, int))))
    chunks = [samples[start:end] for start, end in pairwise([0, *edges[1:].tolist(), len(samples)])]
    parts, found = zip(*(port_windows(chunk, window_ms) for chunk in chunks), strict=True)
    repairs = {
        reason: np.concatenate([each[reason] for each in found if reason in each])
        for reason in dict.fromkeys(chain(*found))
    }
    return sum_ports(Windows.join(list(parts)), routers, tiers, window_ms), repairs


def port_windows(samples: Samples, window_ms: int) -> tuple[Windows, Repairs]:
    is_rate = samples.mode == Mode.RATE
    repairs: Repairs = {}
    if is_rate.all():
        measured = average(samples, window_ms)
    else:
        spans, repairs = counter_spans(samples[~is_rate] if is_rate.any() else samples)
        measured = spread(spans, window_ms)
        if is_rate.any():
            # Counters come first, and so win where a port has both.
            both = Windows.join([measured, average(samples[is_rate], window_ms)]).ordered()
            measured = both[run_starts(both.key)]
    return fill_gaps(measured, window_ms), repairs


def spread(spans: Spans, window_ms: int) -> Windows:
    first = spans.start_ms // window_ms
    count = (spans.end_ms - 1) // window_ms - first + 1
    number = first
    if (count != 1).any():
        spans, number = spans[np.repeat(np.arange(len(spans)), count)], ranges(first, count)
    begin_ms = number * window_ms
    share_ms = np.minimum(spans.end_ms, begin_ms + window_ms) - np.maximum(spans.start_ms, begin_ms)
    key = keys(spans.port, number)
    starts = run_starts(key)
    covered_ms = np.add.reduceat(share_ms, starts)
    measured_ms = np.add.reduceat(share_ms * (spans.end_ms - spans.start_ms <= 2 * window_ms), starts)
    rx_bps, tx_bps = (
        np.add.reduceat(bps * share_ms, starts) / covered_ms for bps in (spans.rx_bps, spans.tx_bps)
    )
    status = np.where(2 * measured_ms >= covered_ms, Status.OBSERVED, Status.INTERPOLATED).astype(np.uint8)
    # The sample that closes a window may come up to a window's length after it.
    lookahead = (np.maximum.reduceat(spans.end_ms, starts) - 1) // window_ms - number[starts] - 1
    return Windows(
        key[starts], rx_bps + tx_bps, tx_bps, rx_bps, measured_ms / window_ms, status, lookahead.clip(0)
    )


def average(samples: Samples, window_ms: int) -> Windows:
    key = keys(samples.port, samples.time_ms // window_ms)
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
    return uniform(key, rates, Status.OBSERVED)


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
    filled = uniform(key, rates, Status.INTERPOLATED, right.key - key + right.lookahead)
    return Windows.join([windows, filled]).ordered()


def absences(windows: Windows, window_ms: int) -> Windows:
    """An empty stand-in for each window in the hour after a port stopped reporting."""
    missing = np.diff(windows.key, append=np.iinfo(np.int64).max) - 1
    last = np.flatnonzero(missing > 0)
    key = ranges(windows.key[last] + 1, np.minimum(missing[last], max(HOUR_MS // window_ms, 1)))
    return uniform(key, [np.zeros(len(key))] * 3, Status.PARTIAL)


def sum_ports(windows: Windows, routers: Ints, tiers: NDArray[np.uint8], window_ms: int) -> Windows:
    port = windows.owner
    reporting = routers[port[run_starts(port)]]
    if len(np.unique(reporting)) == len(reporting):
        windows.key = keys(routers[port], windows.number)
        return windows.ordered()

    absent = absences(windows, window_ms)
    windows = Windows.join([windows, absent[tiers[absent.owner] != Tier.WHOLE_ROUTER]])
    tier, key = tiers[windows.owner], keys(routers[windows.owner], windows.number)
    order = np.argsort(key, kind="stable")
    starts = run_starts(key[order])
    lowest = np.repeat(np.minimum.reduceat(tier[order], starts), np.diff(starts, append=len(key)))
    order = order[tier[order] == lowest]
    windows, key = windows[order], key[order]

    starts = run_starts(key)
    summed = Windows(
        key[starts],
        np.add.reduceat(windows.total_bps, starts),
        np.add.reduceat(windows.tx_bps, starts),
        np.add.reduceat(windows.rx_bps, starts),
        np.add.reduceat(windows.coverage, starts) / np.diff(starts, append=len(key)),
        np.maximum.reduceat(windows.status, starts),
        np.maximum.reduceat(windows.lookahead, starts),
    )
    return summed[np.minimum.reduceat(windows.status, starts) != Status.PARTIAL]
