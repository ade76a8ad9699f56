"""Each router's total, as a pure function of its ports' windows in the history.

A total is summed afresh whenever one of its ports' windows changes, so ports may come in any order.

    eth0     o  o  o  o  o  o  o  ...  o  o
    wlan0    o  o  o  (stops: missed for an hour)
    total    o  o  o  partial  ...     p  o
"""

from dataclasses import dataclass

import numpy as np

from schemas.columns import Columns, Ints, Mask, ranges, run_starts
from streams.series.history import CELL, COVERAGE_STEPS, PAGE_WINDOWS, Basis, Cells, History, Pages
from streams.series.index import SeriesIndex
from streams.series.interfaces import RELAYED, Tier
from streams.series.keys import NO_KEYS, TIME_MASK, Intervals, finer, keys, series_of, time_of
from streams.series.repeats import LEFT_OUT, review, tiers_of
from streams.series.windows import WindowStatus

# When the choice of ports changes, this many windows of the past are summed again at a time.
OUTDATED_WINDOWS = 500_000


@dataclass
class Parts(Columns):
    """Each is one port's window, as a part of the total in row `total`."""

    port: Ints
    number: Ints
    total: Ints


class Totals:
    def __init__(self, index: SeriesIndex, history: History) -> None:
        self.index, self.history, self.window_ms = index, history, history.window_s * 1000
        self.hour = max(3600 // history.window_s, 1)
        self.repeats = Pages(np.dtype(bool))
        """For each series and page of windows, the verdict of `streams.series.repeats`."""

    def affected(self, changed: Ints, origin: int) -> Ints:
        """The keys of the closed totals that must be summed again, now that these windows have changed."""
        index = self.index
        changed = changed[index["ports"][index["router"][series_of(changed)]] > 0]
        changed = keys(index["router"][series_of(changed)], time_of(changed))
        edges = np.append(run_starts(changed - np.arange(len(changed))), len(changed))
        outdated = np.flatnonzero(index["outdated"])[: OUTDATED_WINDOWS // self.history.kept + 1]
        if not len(changed) and not len(outdated):
            return NO_KEYS
        index["outdated"][outdated] = False
        oldest = min(self.history.windows, default=0) * PAGE_WINDOWS
        whole = Intervals(
            keys(outdated, index["first"][outdated].clip(oldest, TIME_MASK)), keys(outdated, TIME_MASK)
        )
        spans = self.closed(
            whole.merged(Intervals(changed[edges[:-1]], changed[edges[1:] - 1] + self.hour)), origin
        )

        # A page's windows are evidence for the next page too.
        evidence = self.closed(Intervals(spans.first, spans.last + PAGE_WINDOWS), origin)
        judged = review(evidence.steps(PAGE_WINDOWS), index, self.history.windows, self.repeats)
        around = Intervals(finer(judged - 1, PAGE_WINDOWS), finer(judged + 2, PAGE_WINDOWS) - 1)
        return spans.merged(self.closed(around, origin)).keys()

    def closed(self, spans: Intervals, origin: int) -> Intervals:
        """Cut stretches of routers' windows short at the last that has samples and has closed."""
        router = series_of(spans.first)
        newest = self.index["newest_ms"][router] // self.window_ms
        closed = np.where(newest < origin, newest, newest - 1)
        last = np.minimum(spans.last, keys(router, closed))
        return Intervals(spans.first, last)[spans.first <= last]

    def sum(self, key: Ints) -> Cells:
        """The totals for sorted keys of routers' windows."""
        index, starts = self.index, run_starts(series_of(key))
        ports, router = index.ports_of(series_of(key[starts]))
        counts = np.diff(starts, append=len(key))[router]
        total = ranges(starts[router], counts)
        parts = Parts(np.repeat(ports, counts), time_of(key)[total], total)
        if not (has_begun := parts.number >= index["first"][parts.port]).all():
            parts = parts[has_begun]
        part = keys(parts.port, parts.number)
        cells = self.history.windows.cells(part)

        status, is_share = np.ascontiguousarray(cells["status"]), (index["is_share"] > 0)[parts.port]
        is_present = (status == WindowStatus.OBSERVED) | (status == WindowStatus.INTERPOLATED)
        is_due = status != WindowStatus.EMPTY
        # Neighbours come and go, so only a whole port is missed.
        if len(empty := np.flatnonzero(~is_due & ~is_share)):
            is_due[empty] = self.is_missed(parts[empty], parts[is_present & ~is_share])
        if is_share.any():
            shares = np.flatnonzero(is_share & (index["parent"] >= 0)[parts.port])
            whole = keys(index["parent"][parts.port[shares]], parts.number[shares])
            is_due[shares] &= ~np.isin(whole, part[is_due & ~is_share])
        is_due = is_lowest(tiers_of(index, self.repeats, part, key[parts.total]), is_due, parts.total)

        expected = np.bincount(parts.total[is_due], minlength=len(key))
        if not (is_counted := is_due & is_present).all():
            parts, cells = parts[is_counted], cells.take(np.flatnonzero(is_counted))
        sums = add_up(cells, parts.total, expected)
        sums["status"][self.handovers(parts, cells)] = WindowStatus.PARTIAL
        return sums

    def is_missed(self, empty: Parts, present: Parts) -> Mask:
        """Whether each port reported in the hour before, and no new port has taken its place."""
        index, key = self.index, keys(empty.port, empty.number)
        starts = run_starts(key - np.arange(len(key)))
        earlier = key[starts, None] - np.arange(1, self.hour + 1)
        is_filled = self.history.windows.cells(earlier.ravel())["status"].reshape(earlier.shape) > 0
        last = np.repeat((time_of(earlier) * is_filled).max(axis=1), np.diff(starts, append=len(key)))
        is_missed = empty.number - last <= self.hour
        # yanic leaves out relayed bytes while there are none, as after a restart.
        ports = np.unique(empty.port[is_missed])
        relays = [name.endswith(RELAYED) for name in index.labels[ports, 1]]
        is_missed &= ~np.isin(empty.port, ports[np.array(relays, bool)])

        # Ports were renamed if as many of their tier have begun since as have stopped.
        lost, found = (each.total * len(Tier) + index["tier"][each.port] for each in (empty, present))
        stopped = np.zeros(max(lost.max(), found.max(initial=0)) + 1, np.int64)
        np.maximum.at(stopped, lost[is_missed], last[is_missed])
        begun = np.bincount(found[index["first"][present.port] >= stopped[found]], minlength=len(stopped))
        is_missed &= (begun < np.bincount(lost[is_missed], minlength=len(stopped)))[lost]
        # The port may well have had a window that has been dropped since.
        is_dropped = empty.number < np.minimum(
            self.history.dropped_before, index["sampled_ms"][empty.port] // self.window_ms
        )
        missed: Mask = is_missed | is_dropped
        return missed

    def handovers(self, parts: Parts, cells: Cells) -> Ints:
        """The totals in which a new port takes over from another, and both rates would stand for it all."""
        is_new = (self.index["first"][parts.port] == parts.number) & (self.index["is_share"][parts.port] == 0)
        near = np.flatnonzero(np.isin(parts.total, parts.total[is_new]))
        totals, total = np.unique(parts.total[near], return_inverse=True)
        coverage, is_new = cells["coverage"][near].astype(np.int64), is_new[near]
        new, old = np.zeros(len(totals), np.int64), np.full(len(totals), COVERAGE_STEPS)
        np.maximum.at(new, total[is_new], coverage[is_new])
        np.minimum.at(old, total[~is_new], coverage[~is_new])
        shared: Ints = totals[(new > 0) & (old > 0) & (new + old <= COVERAGE_STEPS)]
        return shared

    def counted(self, ports: Ints, origin: int) -> Mask:
        """Which of all some routers' ports make up their totals, as of the last window before `origin`."""
        index, router = self.index, self.index["router"][ports]
        number = np.minimum(index["newest_ms"][router] // self.window_ms, origin) - 1
        tiers = tiers_of(index, self.repeats, keys(ports, number), keys(router, number))
        return is_lowest(tiers, index["parent"][ports] < 0, router)

    def forget(self, origin: int) -> None:
        oldest = min(self.history.windows, default=origin // PAGE_WINDOWS) // PAGE_WINDOWS - 1
        self.repeats.drop([number for number in self.repeats if number < oldest])


def is_lowest(tier: Ints, is_due: Mask, group: Ints) -> Mask:
    lowest = np.full(group.max(initial=0) + 1, LEFT_OUT - 1)
    np.minimum.at(lowest, group, np.where(is_due, tier, LEFT_OUT))
    found: Mask = is_due & (tier == lowest[group])
    return found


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
    sums["basis"][present > 0] = Basis.SUMMED
    return sums
