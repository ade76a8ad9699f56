"""One mesh's traffic: readings go in, and the windows that closed or changed come out.

readings -> each series' samples -> its windows -> history -> each router's total -> history
  add           builder.py          windows.py                    totals.py
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from schemas.columns import Columns, Ints, Mask, Names
from schemas.limits import MAX_INTERFACES, MAX_ROUTER_INTERFACES, MAX_ROUTERS, MAX_WINDOW_SAMPLES
from schemas.times import iso
from streams.batch import Batch, Readings, Refusal
from streams.series.builder import OLDEST_MS, WindowBuilder
from streams.series.history import Basis, Cells, History, raw, to_windows
from streams.series.index import NEVER, SeriesIndex
from streams.series.interfaces import Tier
from streams.series.keys import HOUR_MS, NO_KEYS, TIME_MASK, coarser, groups, keys, series_of, time_of, union
from streams.series.samples import HOLD_MS, Samples
from streams.series.totals import Totals
from streams.series.windows import Windows, WindowStatus

# How many samples or windows are worked on at a time, which bounds the memory that the work takes.
GROUP_ROWS = 200_000
REASONS = {
    "too_many_routers": f"A mesh may have {MAX_ROUTERS:,} routers and {MAX_INTERFACES:,} interfaces, "
    f"{MAX_ROUTER_INTERFACES:,} of them on one router.",
    "too_old": "timestamp is further behind this interface's newest sample than the history reaches.",
    "too_frequent": f"An interface may send {MAX_WINDOW_SAMPLES:,} samples in one window.",
    "conflict": "Readings of {} keep disagreeing, so its windows are left out: if they are of two routers, "
    "ports or directions, give each its own node_id, interface or column.",
}


@dataclass
class Ports(Columns):
    """The series other than totals, sorted by name. `peer` is empty for a whole port."""

    node_id: Names
    interface: Names
    peer: Names
    series: Ints
    router: Ints
    if_type: Ints
    counted: Mask
    """Whether it is part of its router's total."""


@dataclass
class Rewrites(Columns):
    """The cells of the history that have changed."""

    key: Ints
    after: Cells
    before: Cells

    def windows(self) -> Windows:
        """A published window cannot be taken back, so one that turns out wrong goes out again as partial."""
        cells = self.after
        if (gone := cells["status"] == WindowStatus.EMPTY).any():
            cells = np.where(gone, self.before, cells)
            cells["status"][gone], cells["coverage"][gone] = WindowStatus.PARTIAL, 0
        return to_windows(self.key, cells)


class MeshTraffic:
    def __init__(self, mesh: str, window_s: int, chosen_interfaces: str | None = None) -> None:
        self.mesh, self.window_ms = mesh, window_s * 1000
        self.repairs: Counter[str] = Counter()
        self.index, self.history = SeriesIndex(chosen_interfaces), History(window_s)
        self.builder = WindowBuilder(self.index, self.window_ms, self.repairs)
        self.totals = Totals(self.index, self.history)
        self.refusals: list[tuple[int, Refusal]] = []
        """Those that only show once windows are computed, each with its input partition."""
        self.named_conflicts = NO_KEYS
        self.origin = 0
        self.unsettled = 0
        """How many samples have come since the last `settle`."""
        self.is_urgent = False
        """Whether one of those has closed or changed a window."""
        self.needs_checkpoint = False
        """Whether the samples since the last checkpoint no longer lead from it to this state."""

    @property
    def history_ms(self) -> int:
        return self.history.kept * self.window_ms

    def add(self, batch: Batch, now_ms: int, source: int = 0) -> tuple[list[Refusal], bool]:
        """Return the refusals, and whether the batch is mostly a backlog rather than the latest polls."""
        if not len(batch.readings):
            return [], False
        numbers = self.index.number(batch.node_ids, batch.interfaces, batch.peers)
        readings, series, refusals = self.screen(batch, batch.readings, numbers)
        return refusals, self.take(readings, series, now_ms, source)

    def screen(self, batch: Batch, readings: Readings, numbers: Ints) -> tuple[Readings, Ints, list[Refusal]]:
        """The readings within the limits, with the series of each, and the refusals of the rest."""
        series, refusals, log = numbers[readings.port], list[Refusal](), self.builder.log

        def refuse(code: str, refused: Mask) -> None:
            nonlocal readings, series
            if refused.any():
                refusals.extend(explain(batch, readings[refused], code))
                readings, series = readings[~refused], series[~refused]

        refuse("too_many_routers", series < 0)
        refuse("too_old", readings.time_ms < self.builder.oldest_ms(series))
        if len(log.crowded):
            refuse("too_frequent", np.isin(keys(series, readings.time_ms // self.window_ms), log.crowded))
        if np.bincount(readings.port).max(initial=0) > MAX_WINDOW_SAMPLES:
            refuse("too_frequent", log.overflow(keys(series, readings.time_ms // self.window_ms)))
        return readings, series, refusals

    def take(self, readings: Readings, series: Ints, now_ms: int, source: int) -> bool:
        index = self.index
        if readings.if_type.any():
            index.set_types(series, readings.if_type.astype(np.int64))
            self.needs_checkpoint |= bool(index.unclassified)
        # A backlog that is spread over partitions is in no order either, if they are read unevenly.
        if (has_moved := index["source"][series] != source).any():
            is_late = readings.time_ms < index["reported_ms"][series] - HOUR_MS
            index["shuffled_at_ms"][series[has_moved & is_late]] = now_ms
        index["position"][series], index["source"][series] = readings.position, source
        columns = {name: getattr(readings, name) for name in Samples.__dataclass_fields__ if name != "key"}
        self.builder.pending.append(Samples(**columns, key=keys(series, readings.time_ms)))
        self.builder.pending_at_ms, self.unsettled = now_ms, self.unsettled + len(readings)
        return self.hear(series, readings.time_ms, now_ms)

    def hear(self, series: Ints, time_ms: Ints, now_ms: int) -> bool:
        """Note what the round's clock needs at once, and say whether the samples are mostly a backlog."""
        index, router = self.index, self.index["router"][series]
        before_ms = index["newest_ms"][router]
        index["arrived_ms"][router] = time_ms
        index["heard_ms"][router[time_ms > before_ms]] = now_ms
        np.maximum.at(index["newest_ms"], router, time_ms)
        np.minimum.at(index["oldest_ms"], router, time_ms)
        np.maximum.at(index["reported_ms"], series, time_ms)
        if not self.is_urgent:
            since_ms = np.minimum(time_ms, index["sampled_ms"][series])
            reaches_back = since_ms < index.first_open(series, self.origin, self.window_ms) * self.window_ms
            self.is_urgent = bool((reaches_back | (since_ms <= index["rough_ms"][series] + HOUR_MS)).any())
        is_current, is_long = time_ms > before_ms - HOUR_MS, np.zeros(len(index), bool)
        is_long[router[is_current & (index["newest_ms"][router] - time_ms >= 6 * self.window_ms)]] = True
        return bool(2 * np.count_nonzero(is_long[router] & is_current) > np.count_nonzero(is_current))

    def settle(self, origin: int, now_ms: int) -> tuple[Windows, Windows]:
        """Bring the history up to date. Return the windows that closed or changed: routers', and ports'."""
        self.origin = origin
        routers, ports = self.update(origin)
        self.history.pack(now_ms)
        self.needs_checkpoint |= self.builder.thin(now_ms)
        return routers, ports.windows()

    def whole(self) -> Windows:
        """Store and return the routers' windows of all the samples in hand, open ones too."""
        return self.update(TIME_MASK // self.window_ms)[0]

    def load(self, batch: Batch, store: bool = True) -> Iterator[Windows]:
        """Take all of a mesh's readings from files, a group of routers at a time, and keep no samples.

        Yield each group's windows, open ones too, in order of router name. Without `store`, keep none.
        """
        index, readings = self.index, batch.readings
        numbers = index.number(batch.node_ids, batch.interfaces, batch.peers)
        router, sizes = np.append(index["router"], 0)[numbers], np.zeros(len(index) + 1, np.int64)
        parts = [readings.port[at : at + GROUP_ROWS] for at in range(0, len(readings) + 1, GROUP_ROWS)]
        for part in parts:
            np.add.at(sizes, router[part], 1)
        group_of = ((np.cumsum(sizes) - sizes) // GROUP_ROWS)[router].astype(np.uint16)
        group = np.concatenate([group_of[part] for part in parts])
        for number in np.unique(group_of).tolist() or [0]:
            some, series, refusals = self.screen(batch, readings[group == number], numbers)
            self.refusals += [(0, refusal) for refusal in refusals]
            self.take(some, series, 0, 0)
            windows, self.builder = self.whole(), WindowBuilder(index, self.window_ms, self.repairs)
            if not store:
                self.history.windows.clear()
            yield windows

    def update(self, origin: int) -> tuple[Windows, Rewrites]:
        index, self.unsettled = self.index, 0
        index.classify()
        key, cells = self.builder.build(origin)
        self.name_conflicts()
        if index.chosen:
            is_wanted = ~np.isin(series_of(key), index["router"][index["tier"] == Tier.CHOSEN])
            key, cells = key[is_wanted], cells[is_wanted]
        # A partial port makes its router's total partial. A router that is partial by itself has no window.
        partial = np.flatnonzero(cells["status"] == WindowStatus.PARTIAL)
        cells[partial[index.is_total(series_of(key[partial]))]] = 0
        first = index["first"].copy()
        sampled = self.store(key, cells, Basis.SAMPLED)
        is_total = index.is_total(series_of(sampled.key))
        news = [(sampled if is_total.all() else sampled[is_total]).windows()]

        # Whether a port took over from another depends on which window is its first.
        moved = np.flatnonzero((index["first"] < first) & (first < NEVER))
        totals = self.totals.affected(union(sampled.key, keys(moved, first[moved])), origin)
        for some in groups(index["ports"][series_of(totals)], GROUP_ROWS):
            news.append(self.store(totals[some], self.totals.sum(totals[some]), Basis.SUMMED).windows())
        self.is_urgent = bool(index["outdated"].any())
        return Windows.join([each for each in news if len(each)] or news).ordered(), sampled[~is_total]

    def store(self, key: Ints, cells: Cells, basis: Basis) -> Rewrites:
        before, is_filled = self.history.windows.cells(key), cells["status"] != WindowStatus.EMPTY
        np.minimum.at(self.index["first"], series_of(key), np.where(is_filled, time_of(key), NEVER))
        # A sum gives way to a reading of the whole router. A cell is emptied only by what filled it.
        may_replace = (before["basis"] <= basis) & (is_filled | (before["basis"] == basis))
        changed = np.flatnonzero(may_replace & (raw(before) != raw(cells)))
        rewrites = Rewrites(key[changed], cells.take(changed), before.take(changed))
        self.history.windows.write(rewrites.key, rewrites.after, len(self.index))
        return rewrites

    def name_conflicts(self) -> None:
        """Refuse each series whose readings disagree, and again in each hour that this goes on."""
        index, found, self.builder.conflicts = self.index, self.builder.conflicts, NO_KEYS
        found = found[~np.isin(coarser(found, HOUR_MS), self.named_conflicts)]
        self.named_conflicts = union(self.named_conflicts, coarser(found, HOUR_MS))
        series, at = np.unique(series_of(found), return_index=True)
        for number, time_ms in zip(series.tolist(), time_of(found[at]).tolist(), strict=True):
            name = index.labels[number]
            reason = REASONS["conflict"].format(" ".join(repr(part) for part in name if part))
            refusal = Refusal(
                int(index["position"][number]), "conflict", reason, self.mesh, name[0], iso(time_ms / 1000)
            )
            self.refusals.append((int(index["source"][number]), refusal))

    def take_refusals(self) -> list[tuple[int, Refusal]]:
        refusals, self.refusals = self.refusals, []
        return refusals

    def ports(self, origin: int = NEVER) -> Ports:
        """The ports and neighbours' shares, or those with a window before `origin`, as they counted then."""
        index = self.index
        index.classify()
        series = index.by_name[~index.is_total(index.by_name)]
        series = series[(index["first"][series] < origin) | (origin == NEVER)]
        node_id, interface, peer = index.labels[series].T
        counted = self.totals.counted(series, origin)
        return Ports(
            node_id, interface, peer, series, index["router"][series], index["if_type"][series], counted
        )

    def polling_ms(self) -> int | None:
        """The median time between the last two samples of each series."""
        step_ms = self.index["step_ms"]
        step_ms = step_ms[(step_ms > 0) & (step_ms <= HOUR_MS)]
        return int(np.median(step_ms)) if len(step_ms) else None

    def forget(self, origin: int) -> list[str]:
        """Release the series that were silent for the whole history, and return the routers among them."""
        index, origin_ms, log = self.index, origin * self.window_ms, self.builder.log
        silent_ms = origin_ms - np.maximum(index["reported_ms"], index["newest_ms"])
        is_gone = index.is_named & (silent_ms > self.history_ms)
        # Sessions and containers leave a trail of virtual ports, which must not use up their router's limit.
        many, _ = index.ports_of(np.flatnonzero(index["ports"] > MAX_ROUTER_INTERFACES // 2))
        is_gone[many] |= ~self.totals.counted(many, origin) & (silent_ms[many] > HOLD_MS)
        series = np.flatnonzero(is_gone)
        routers: list[str] = index.node_ids(series[index.is_total(series)]).tolist()
        if len(series):
            self.builder.merge()
            self.builder.forget(series)
        index.release(series, origin_ms - OLDEST_MS)
        self.totals.forget(origin)
        log.crowded = log.crowded[time_of(log.crowded) >= origin]
        self.named_conflicts = self.named_conflicts[time_of(self.named_conflicts) >= origin_ms // HOUR_MS - 5]
        self.needs_checkpoint = True
        return routers


def explain(batch: Batch, refused: Readings, code: str) -> list[Refusal]:
    return [
        Refusal(position, code, REASONS[code], batch.mesh, batch.node_ids[port], iso(time_ms / 1000))
        for position, port, time_ms in zip(
            refused.position.tolist(), refused.port.tolist(), refused.time_ms.tolist(), strict=True
        )
    ]
