"""Each router's total, as a pure function of its ports' windows in the history.

A total is summed afresh whenever one of its ports' windows changes, so ports may come in any order.
"""

import numpy as np

from schemas.columns import Ints, Mask, ranges, run_starts
from streams.series.history import CELL, COVERAGE_STEPS, Cells, Pages
from streams.series.index import SeriesIndex
from streams.series.interfaces import Tier
from streams.series.keys import TIME_BITS, TIME_MASK, Intervals, keys
from streams.series.repeats import is_repeat
from streams.series.windows import WindowStatus


def sum_ports(
    key: Ints, index: SeriesIndex, windows: Pages, repeats: Pages, lost: Intervals, hour: int
) -> Cells:
    """The totals for sorted keys of routers' windows. An hour has `hour` windows.

    `lost` holds ports' windows that were measured, and have since been dropped.
    """
    starts = run_starts(key >> TIME_BITS)
    ports, router = index.ports_of(key[starts] >> TIME_BITS)
    counts = np.diff(starts, append=len(key))[router]
    # Each part is one port's share in one total, and `total` says in which.
    port, total = np.repeat(ports, counts), ranges(starts[router], counts)
    number = key[total] & TIME_MASK
    if not (has_begun := number >= index["first"][port]).all():
        port, total, number = port[has_begun], total[has_begun], number[has_begun]
    part = keys(port, number)
    cells = windows.cells(part)

    is_share, is_empty = index["is_share"][port] > 0, cells["status"] == WindowStatus.EMPTY
    is_absent = cells["status"] == WindowStatus.PARTIAL
    is_present = ~is_empty & ~is_absent
    # Neighbours come and go, so only a whole port is missed.
    if len(empty := np.flatnonzero(is_empty & ~is_share)):
        last = last_windows(part[empty], windows, hour)
        is_missed = number[empty] - last <= hour
        is_missed &= ~is_renamed(index, port, total, is_present & ~is_share, empty, last, is_missed)
        is_absent[empty] = is_missed | lost.overlap(part[empty], part[empty])
    counts_in = (is_present | is_absent) & ~is_repeat(repeats, part, key[total])
    if len(shares := np.flatnonzero(is_share & (index["parent"][port] >= 0))):
        whole = keys(index["parent"][port[shares]], number[shares])
        counts_in[shares] &= ~np.isin(whole, part[~is_share & (is_present | is_absent)])
    tier, lowest = index["tier"][port], np.full(len(key), len(Tier))
    np.minimum.at(lowest, total[counts_in], tier[counts_in])
    counts_in &= tier == lowest[total]

    rows = np.flatnonzero(counts_in & is_present)
    sums = add_up(cells.take(rows), total[rows], np.bincount(total[counts_in], minlength=len(key)))
    is_new = (index["first"][port[rows]] == number[rows]) & ~is_share[rows]
    if is_new.any():
        # A port that hands over to another within a window would be counted twice, at its rate while it ran.
        new, old = np.zeros(len(key), np.int64), np.full(len(key), COVERAGE_STEPS)
        np.maximum.at(new, total[rows[is_new]], cells["coverage"][rows[is_new]])
        np.minimum.at(old, total[rows[~is_new]], cells["coverage"][rows[~is_new]])
        sums["status"][(new > 0) & (new + old <= COVERAGE_STEPS)] = WindowStatus.PARTIAL
    return sums


def last_windows(empty: Ints, windows: Pages, hour: int) -> Ints:
    """For each empty window, the number of its port's last one before, or 0 if that is over an hour back."""
    starts = run_starts(empty - np.arange(len(empty)))
    earlier = empty[starts, None] - np.arange(1, hour + 1)
    is_filled = windows.cells(earlier.ravel())["status"].reshape(earlier.shape) != WindowStatus.EMPTY
    return np.repeat(((earlier & TIME_MASK) * is_filled).max(axis=1), np.diff(starts, append=len(empty)))


def is_renamed(
    index: SeriesIndex, port: Ints, total: Ints, is_present: Mask, empty: Ints, last: Ints, is_missed: Mask
) -> Mask:
    """For the empty parts, whether as many new ports of their tier have begun since as are missed."""
    group = total * len(Tier) + index["tier"][port]
    stopped = np.zeros(group.max() + 1, np.int64)
    np.maximum.at(stopped, group[empty[is_missed]], last[is_missed])
    begun = np.bincount(group[is_present & (index["first"][port] >= stopped[group])], minlength=len(stopped))
    renamed: Mask = (begun >= np.bincount(group[empty[is_missed]], minlength=len(stopped)))[group[empty]]
    return renamed


def add_up(parts: Cells, total: Ints, expected: Ints) -> Cells:
    """A sum takes the highest status of its parts, and is partial if it has fewer than `expected`."""
    sums = np.zeros(len(expected), CELL)
    rx, tx, coverage = (np.bincount(total, parts[name], len(sums)) for name in ("rx", "tx", "coverage"))
    if (total_only := np.isnan(tx)).any():
        rx += total_only * np.bincount(total, np.nan_to_num(parts["tx"]), len(sums))
    sums["rx"], sums["tx"] = rx, np.where(total_only, np.nan, tx)
    sums["coverage"] = np.ceil(coverage / np.maximum(expected, 1))
    for name in ("status", "lookahead"):
        highest = np.zeros(len(sums), np.uint8)
        np.maximum.at(highest, total, np.ascontiguousarray(parts[name]))
        sums[name] = highest
    present = np.bincount(total, minlength=len(sums))
    sums["status"][(present > 0) & (present < expected)] = WindowStatus.PARTIAL
    return sums
