"""One mesh's traffic: samples go in, and the windows that closed or changed come out.

    readings -> samples of each series -> its windows -> history -> each router's total -> history

Windows are never updated in place. A new sample makes a stretch of its series dirty, and the windows there
are computed afresh from all the samples that bear on them. So batching, order and duplicates make no
difference, and history is imported by the same steps as a live poll.

                context       reach       dirty       reach       context
    samples  |-----------|-----------|-----------|-----------|-----------|
    windows              |<-------------- stored ----------->|
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from models.context import PEAK_HISTORY_S
from schemas.columns import Ints, Mask, ranges, run_starts
from schemas.limits import MAX_INTERFACES, MAX_ROUTER_INTERFACES, MAX_ROUTERS, MAX_WINDOW_SAMPLES
from schemas.times import iso
from streams.batch import Batch, Readings, Refusal
from streams.series.history import CELL, PAGE_WINDOWS, Basis, Cells, History, Pages, raw, to_cells, to_windows
from streams.series.index import NEVER, Ports, SeriesIndex
from streams.series.interfaces import Tier
from streams.series.keys import (
    HOUR_MS,
    NO_KEYS,
    TIME_BITS,
    TIME_MASK,
    Intervals,
    coarser,
    finer,
    groups,
    keys,
    union,
)
from streams.series.repeats import is_repeat, review
from streams.series.samples import HOLD_MS, SampleLog, Samples
from streams.series.totals import sum_ports
from streams.series.windows import Windows, WindowStatus, series_windows

DAY_MS = 24 * HOUR_MS
OLDEST_MS = PEAK_HISTORY_S * 1000 + DAY_MS
# How many samples a backlog or an import may hold on to, beyond those of the last hours.
SPARE_SAMPLES = 2_000_000
# Samples that come in no order cannot be thinned, since more may fall between them.
SHUFFLED_SAMPLES = 16_000_000
# How many samples or windows are worked on at a time, which bounds the memory that the work takes.
GROUP_ROWS = 500_000
REASONS = {
    "too_many_routers": f"A mesh may have {MAX_ROUTERS:,} routers and {MAX_INTERFACES:,} interfaces, "
    f"{MAX_ROUTER_INTERFACES:,} of them on one router.",
    "too_old": "timestamp is further behind this interface's newest sample than the history reaches.",
    "too_frequent": f"An interface may send {MAX_WINDOW_SAMPLES:,} samples in one window.",
    "too_scattered": f"Over {SHUFFLED_SAMPLES:,} old samples came in no order: send them sorted by time, "
    "after two hours.",
    "conflict": "Readings of {} keep disagreeing, so its windows are left out: if they are of two routers, "
    "ports or directions, give each its own node_id, interface or column.",
}
NO_WINDOWS = to_windows(NO_KEYS, np.zeros(0, CELL))


class MeshTraffic:
    def __init__(self, mesh: str, window_s: int, chosen_interfaces: str | None = None) -> None:
        self.mesh, self.window_ms = mesh, window_s * 1000
        self.repairs: Counter[str] = Counter()
        self.index = SeriesIndex(chosen_interfaces)
        self.pending: list[Samples] = []
        self.samples = SampleLog(self.window_ms, self.repairs)
        self.dirty = Intervals.empty()
        self.history, self.repeats = History(window_s), Pages(np.dtype(bool))
        self.refusals: list[tuple[int, Refusal]] = []
        """Those that only show once windows are computed, each with its input partition."""
        self.conflicts = NO_KEYS
        """The hours of each series that a refusal has named."""
        self.changed_ports = NO_KEYS, np.zeros(0, CELL), np.zeros(0, CELL), np.zeros(0, bool)
        self.origin = self.added_at_ms = self.scattered_at_ms = self.unsettled = 0
        self.is_urgent = False
        """Whether a window has closed or changed since the last `settle`."""
        self.needs_checkpoint = False
        """Whether the samples that came since the last full save no longer lead to this state."""

    @property
    def history_ms(self) -> int:
        return self.history.kept * self.window_ms

    # Taking samples in.

    def add(self, batch: Batch, now_ms: int, source: int = 0) -> tuple[list[Refusal], bool]:
        """Return the refusals, and whether the batch is mostly a backlog rather than the latest polls."""
        if not len(batch.readings):
            return [], False
        numbers = self.index.number(batch.node_ids, batch.interfaces, batch.peers)
        return self.take(batch.readings, numbers[batch.readings.port], batch, now_ms, source)

    def take(
        self, readings: Readings, series: Ints, batch: Batch, now_ms: int, source: int
    ) -> tuple[list[Refusal], bool]:
        index, refusals = self.index, list[Refusal]()

        def refuse(code: str, refused: Mask) -> None:
            nonlocal readings, series
            if refused.any():
                refusals.extend(explain(batch, readings[refused], code))
                readings, series = readings[~refused], series[~refused]

        refuse("too_many_routers", series < 0)
        # A stray date follows on from no other sample, and must not make the rest look old.
        front_ms = index["sampled_ms"][series] * (index["step_ms"][series] > 0)
        if (is_late := readings.time_ms < front_ms - HOUR_MS).any():
            is_scattered = is_late & (index["shuffled_at_ms"][series] == NEVER)
            is_old = readings.time_ms < front_ms - OLDEST_MS
            refuse("too_old", is_old)
            refuse("too_scattered", is_scattered[~is_old])
        if len(self.samples.crowded) or np.bincount(readings.port).max(initial=0) > MAX_WINDOW_SAMPLES:
            refuse("too_frequent", self.too_frequent(keys(series, readings.time_ms // self.window_ms)))
        if not len(readings):
            return refusals, False

        if readings.if_type.any():
            index.set_types(series, readings.if_type.astype(np.int64))
            self.needs_checkpoint |= bool(index.unclassified)
        index["position"][series], index["source"][series] = readings.position, source
        columns = {name: getattr(readings, name) for name in Samples.__dataclass_fields__ if name != "key"}
        self.pending.append(Samples(**columns, key=keys(series, readings.time_ms)))
        self.unsettled += len(readings)
        return refusals, self.hear(series, readings.time_ms, now_ms)

    def too_frequent(self, window: Ints) -> Mask:
        """Which samples fall in a window that is full already, or that this batch fills."""
        refused, limit = np.isin(window, self.samples.crowded), MAX_WINDOW_SAMPLES
        order = np.argsort(window, kind="stable")
        ordered = window[order]
        refused[order[limit:][ordered[limit:] == ordered[:-limit]]] = True
        self.samples.crowded = union(self.samples.crowded, window[refused])
        return refused

    def hear(self, series: Ints, time_ms: Ints, now_ms: int) -> bool:
        """Note what the round's clock needs at once, and say whether the samples are mostly a backlog."""
        index, router = self.index, self.index["router"][series]
        before_ms, self.added_at_ms = index["newest_ms"][router], now_ms
        index["arrived_ms"][router] = time_ms
        index["heard_ms"][router[time_ms > before_ms]] = now_ms
        np.maximum.at(index["newest_ms"], router, time_ms)
        np.minimum.at(index["oldest_ms"], router, time_ms)
        newest_ms, sampled_ms = index["newest_ms"][router], index["sampled_ms"][series]
        np.maximum.at(index["reported_ms"], series, time_ms)
        self.is_urgent = self.is_urgent or bool(
            (np.minimum(time_ms, sampled_ms) < self.closed(router) * self.window_ms).any()
            or (index["rough_ms"][series] > sampled_ms - HOUR_MS).any()
        )
        is_current = time_ms > before_ms - HOUR_MS
        is_long = np.zeros(len(index), bool)
        is_long[router[is_current & (newest_ms - time_ms >= 6 * self.window_ms)]] = True
        return bool(2 * np.count_nonzero(is_long[router] & is_current) > np.count_nonzero(is_current))

    def closed(self, series: Ints) -> Ints:
        """The first open window. One closes once its router has a later sample, or a round has passed it."""
        return np.maximum(
            self.index["newest_ms"][self.index["router"][series]] // self.window_ms, self.origin
        )

    def merge(self) -> None:
        """Sort the pending samples into the log."""
        if not self.pending:
            return
        came, self.pending = Samples.join(self.pending), []
        order = np.argsort(came.key, kind="stable")
        samples = self.samples.ordered([came[order]])
        # In a shuffle, whether the next sample in time came earlier or later is a toss-up.
        later, series = np.diff(order) > 0, came.key[order[1:]] >> TIME_BITS
        turns = np.bincount(
            series[1:][(later[1:] != later[:-1]) & (series[1:] == series[:-1])], minlength=len(self.index)
        )
        is_shuffled = (turns > 8) & (2 * turns > np.bincount(series, minlength=len(turns)))
        np.maximum.at(self.index["shuffled_at_ms"], np.flatnonzero(is_shuffled), self.added_at_ms)
        if (is_sealed := self.samples.sealed.overlap(samples.key, samples.key)).any():
            self.repairs["old_sample"] += int(is_sealed.sum())
            samples = samples[~is_sealed]
        self.samples.append(samples, self.added_at_ms)
        self.note(samples.key)

    def note(self, key: Ints) -> None:
        """Make dirty what lies between new samples, and back to the one before them."""
        index, key = self.index, key[run_starts(key)]
        if not len(key):
            return
        longest_ms = HOUR_MS + 2 * self.window_ms
        starts = np.flatnonzero(np.diff(key, prepend=-TIME_MASK) > longest_ms)
        ends = np.append(starts[1:], len(key)) - 1
        series, first_ms, last_ms = key[starts] >> TIME_BITS, key[starts] & TIME_MASK, key[ends] & TIME_MASK
        np.minimum.at(index["oldest_ms"], series, first_ms)
        sampled_ms = index["sampled_ms"][series]
        np.maximum.at(
            index["rough_ms"], series, np.where(first_ms < sampled_ms, last_ms.clip(max=sampled_ms), 0)
        )

        before_ms = np.where(first_ms == sampled_ms, sampled_ms - index["step_ms"][series], sampled_ms)
        follows_on = (before_ms < first_ms) & (first_ms - before_ms <= longest_ms)
        since_ms = np.where(follows_on, before_ms, first_ms)
        step_ms = np.where(ends > starts, key[ends] - key[ends - 1], first_ms - since_ms)
        is_newest = last_ms > sampled_ms
        index["sampled_ms"][series[is_newest]] = last_ms[is_newest]
        index["step_ms"][series[is_newest]] = step_ms[is_newest]
        # After something rough, even a sample in the open window may change those that have closed.
        since_ms -= self.window_ms * (since_ms <= index["rough_ms"][series] + HOUR_MS)
        self.dirty = self.dirty.merged(Intervals(keys(series, since_ms), key[ends]))

    # From samples to windows.

    def settle(self, origin: int, now_ms: int) -> Windows:
        """Bring the history up to date, and return the routers' windows that have closed or changed."""
        self.origin = origin
        self.merge()
        news = self.recompute()
        self.history.pack(now_ms)
        self.thin(now_ms)
        return news

    def port_windows(self) -> Windows:
        """The windows of ports and neighbours' shares that closed or changed in the last `settle`."""
        return published(*self.changed_ports)

    def load(self, batch: Batch, store: bool = True) -> Iterator[Windows]:
        """Take all of a mesh's readings from files, a group of routers at a time, and keep no samples.

        Yield each group's windows, open ones too, in order of router name. Without `store`, keep none.
        """
        index, readings = self.index, batch.readings
        numbers = index.number(batch.node_ids, batch.interfaces, batch.peers)
        router = np.append(index["router"], 0)[numbers]
        sizes = np.zeros(len(index) + 1, np.int64)
        np.add.at(sizes, router, np.bincount(readings.port, minlength=len(router)))
        group = ((np.cumsum(sizes) - sizes) // GROUP_ROWS)[router].astype(np.uint16)[readings.port]
        for number in range(group.max(initial=0) + 1):
            some = readings[group == number] if group.any() else readings
            self.refusals += [(0, each) for each in self.take(some, numbers[some.port], batch, 0, 0)[0]]
            windows, self.samples = self.whole(), SampleLog(self.window_ms, self.repairs)
            if not store:
                self.history.windows.clear()
            yield windows

    def whole(self) -> Windows:
        """Store and return the routers' windows of all the samples in hand, open ones too."""
        self.merge()
        self.origin = TIME_MASK // self.window_ms
        windows, self.origin = self.recompute(), 0
        return windows

    def recompute(self) -> Windows:
        index, dirty = self.index, self.dirty
        index.classify()
        self.is_urgent, self.unsettled = False, 0
        open_key = keys(dirty.first >> TIME_BITS, self.closed(dirty.first >> TIME_BITS) * self.window_ms)
        due = dirty[dirty.first < open_key]
        self.dirty = Intervals(np.maximum(dirty.first, open_key), dirty.last)[dirty.last >= open_key]

        key, cells = self.windows_of(due)
        is_total = index["router"][key >> TIME_BITS] == key >> TIME_BITS
        if index.chosen:
            overruled = np.isin(key >> TIME_BITS, index["router"][index["tier"] == Tier.CHOSEN])
            key, cells, is_total = key[~overruled], cells[~overruled], is_total[~overruled]
        raw(cells)[is_total & (cells["status"] == WindowStatus.PARTIAL)] = raw(np.zeros(1, CELL))
        key, cells, before = self.store(key, cells, Basis.SAMPLED)
        is_total = index["router"][key >> TIME_BITS] == key >> TIME_BITS
        news = [published(key, cells, before, is_total)]
        self.changed_ports = key, cells, before, ~is_total
        totals = self.affected_totals(key)
        for some in groups(index["ports"][totals >> TIME_BITS], GROUP_ROWS):
            news.append(published(*self.store(totals[some], self.totals(totals[some]), Basis.SUMMED)))
        return Windows.join(news).ordered()

    def windows_of(self, due: Intervals) -> tuple[Ints, Cells]:
        """The closed windows that the dirty stretches bear on. Those that no sample supports are empty.

        A series that has run smoothly needs only its last few samples. A gap, a glitch or a reset reaches an
        hour each way.
        """
        index, series = self.index, due.first >> TIME_BITS
        start, step_ms = finer(coarser(due.first, self.window_ms), self.window_ms), index["step_ms"][series]
        reach_ms = HOUR_MS + 2 * self.window_ms + 2 * step_ms
        is_smooth = (due.last & TIME_MASK == index["sampled_ms"][series]) & (due.last - start < 2 * reach_ms)
        is_smooth &= (start & TIME_MASK > index["rough_ms"][series] + reach_ms) & (
            np.bincount(series)[series] == 1
        )
        smooth = np.flatnonzero(is_smooth)
        context = Intervals(start - 5 * step_ms // 2, due.last)[smooth]
        samples = self.samples.within(context)
        found = series_windows(samples, self.window_ms)
        second = np.append(samples.key, [NEVER] * 2)[np.searchsorted(samples.key, context.first) + 1]
        is_smooth[smooth] = (second <= start[smooth]) & ~np.isin(series[smooth], found.rough >> TIME_BITS)
        windows = found.windows[~np.isin(found.windows.owner, series[~is_smooth])]

        reach_ms *= ~is_smooth
        if not is_smooth.all():
            context = Intervals(start - 2 * reach_ms, due.last + 2 * reach_ms)[~is_smooth].merged()
            found = series_windows(self.samples.within(context), self.window_ms)
            windows = Windows.join([windows, found.windows]).ordered() if len(windows) else found.windows
            np.maximum.at(index["rough_ms"], found.rough >> TIME_BITS, found.rough & TIME_MASK)
            for reason, at in found.repairs.items():
                self.samples.count(reason, at)
            self.refuse_conflicts(found.conflicts)

        first = np.maximum((start & TIME_MASK) - reach_ms, index["oldest_ms"][series]) // self.window_ms
        last = np.minimum((due.last & TIME_MASK) + reach_ms, index["sampled_ms"][series]) // self.window_ms
        last = np.minimum(last, self.closed(series) - 1)
        spans = Intervals(keys(series, first), keys(series, last))[first <= last].merged()
        key = ranges(spans.first, spans.last - spans.first + 1)
        if len(self.samples.sealed):
            begin = finer(key, self.window_ms)
            key = key[~self.samples.sealed.overlap(begin, begin + self.window_ms - 1)]
        at = np.searchsorted(windows.key, key)
        at[np.append(windows.key, -1)[at] != key] = len(windows)
        return key, np.append(raw(to_cells(windows)), raw(np.zeros(1, CELL)))[at].view(CELL)

    def refuse_conflicts(self, conflicts: Intervals) -> None:
        """Name each series whose readings disagree, and name it again for each hour that this goes on."""
        hours = np.setdiff1d(coarser(conflicts.last, HOUR_MS), self.conflicts)
        self.conflicts = union(self.conflicts, hours)
        index = self.index
        series, at = np.unique(hours >> TIME_BITS, return_index=True)
        for number, hour in zip(series.tolist(), (hours[at] & TIME_MASK).tolist(), strict=True):
            name = " ".join(repr(part) for part in index.labels[number] if part)
            reason, position = REASONS["conflict"].format(name), int(index["position"][number])
            refusal = Refusal(
                position, "conflict", reason, self.mesh, index.labels[number, 0], iso(hour * 3600)
            )
            self.refusals.append((int(index["source"][number]), refusal))

    def store(self, key: Ints, cells: Cells, basis: Basis) -> tuple[Ints, Cells, Cells]:
        """Write the cells that are news, and return them with those that they replaced."""
        before, is_filled = self.history.windows.cells(key), cells["status"] != WindowStatus.EMPTY
        np.minimum.at(self.index["first"], key[is_filled] >> TIME_BITS, key[is_filled] & TIME_MASK)
        # A sum gives way to a reading of the whole router, but not to the lack of one.
        may_replace = (before["basis"] <= basis) & (is_filled | (before["basis"] == basis))
        changed = np.flatnonzero((raw(before) != raw(cells)) & may_replace)
        key, cells = key[changed], cells.take(changed)
        self.history.windows.write(key, cells, len(self.index))
        return key, cells, before.take(changed)

    # From ports to totals.

    def affected_totals(self, changed: Ints) -> Ints:
        """The keys of the routers' windows that must be summed again, now that these have changed."""
        index, series = self.index, changed >> TIME_BITS
        # A port is missed for an hour after each of its stretches of windows.
        is_end = np.diff(changed, append=-1) != 1
        reach = is_end * max(HOUR_MS // self.window_ms, 1)
        router, number = index["router"][series], changed & TIME_MASK
        has_ports = index["ports"][router] > 0
        starts, is_end = np.flatnonzero(np.roll(is_end, 1) & has_ports), is_end & has_ports
        spans = Intervals(keys(router, number)[starts], keys(router, number + reach)[is_end])

        outdated = np.flatnonzero(index["outdated"])
        self.is_urgent |= len(outdated) > (most := GROUP_ROWS // self.history.kept + 1)
        outdated = outdated[:most]
        index["outdated"][outdated] = False
        oldest = min(self.history.windows, default=0) * PAGE_WINDOWS
        whole = Intervals(
            keys(
                outdated,
                index["oldest_ms"][outdated].clip(oldest * self.window_ms, TIME_MASK) // self.window_ms,
            ),
            keys(outdated, TIME_MASK),
        )
        key = self.closed_windows(spans.merged(whole))

        pages = union(coarser(key, PAGE_WINDOWS))
        pages = union(
            coarser(
                self.closed_windows(
                    Intervals(finer(pages + 1, PAGE_WINDOWS), finer(pages + 1, PAGE_WINDOWS))
                ),
                PAGE_WINDOWS,
            ),
            pages,
        )
        judged = review(pages, index, self.history.windows, self.repeats)
        if not len(judged):
            return key
        around = Intervals(finer(judged - 1, PAGE_WINDOWS), finer(judged + 2, PAGE_WINDOWS) - 1)
        return union(key, self.closed_windows(around.merged()))

    def closed_windows(self, spans: Intervals) -> Ints:
        """The keys within stretches of routers' windows, up to each router's last that has closed."""
        router = spans.first >> TIME_BITS
        end = np.minimum(self.closed(router), self.index["newest_ms"][router] // self.window_ms + 1)
        return ranges(spans.first, (np.minimum(spans.last + 1, keys(router, end)) - spans.first).clip(0))

    def totals(self, key: Ints) -> Cells:
        sealed, window_ms = self.samples.sealed, self.window_ms
        dropped = keys(sealed.first >> TIME_BITS, max(self.origin - self.history.kept, 0) & TIME_MASK)
        lost = Intervals(
            coarser(sealed.first, window_ms), np.minimum(coarser(sealed.last, window_ms), dropped)
        )
        hour = max(HOUR_MS // window_ms, 1)
        return sum_ports(key, self.index, self.history.windows, self.repeats, lost, hour)

    def ports(self, origin: int = NEVER) -> Ports:
        """The ports and neighbours' shares that have a window before `origin`, as they were counted then."""
        index = self.index
        index.classify()
        series = index.by_name[(index["router"] != np.arange(len(index)))[index.by_name]]
        series = series[(index["first"][series] < origin) | (origin == NEVER)]
        router = index["router"][series]
        number = np.minimum(index["newest_ms"][router] // self.window_ms, origin) - 1
        counted = (index["parent"][series] < 0) & ~is_repeat(
            self.repeats, keys(series, number), keys(router, number)
        )
        # A reading of the whole router leaves its ports out of the sum, but it is still made of them.
        tier, lowest = index["tier"][series], np.full(len(index), len(Tier))
        np.minimum.at(lowest, router[counted], tier[counted])
        return Ports(
            *index.labels[series].T,
            series,
            router,
            index["if_type"][series],
            counted & (tier == lowest[router]),
        )

    def polling_ms(self) -> int | None:
        """The median time between the last two samples of each series."""
        step_ms = self.index["step_ms"]
        step_ms = step_ms[(step_ms > 0) & (step_ms <= HOUR_MS)]
        return int(np.median(step_ms)) if len(step_ms) else None

    # Letting go.

    def thin(self, now_ms: int) -> None:
        """Thin the samples that came long ago, and all of them if a backlog has brought too many."""
        index, log = self.index, self.samples
        is_live = index["heard_ms"][index["router"]] > now_ms - HOLD_MS
        step_ms = index["step_ms"][is_live]
        usual = int((HOLD_MS // step_ms[step_ms > 0].clip(self.window_ms // MAX_WINDOW_SAMPLES + 1)).sum())
        left = sum(len(run.samples) for run in log.runs if not run.arrived_at_ms)
        is_full = len(log) > SPARE_SAMPLES + 3 * max(usual, left) // 2
        if not is_full and not any(0 < run.arrived_at_ms < now_ms - HOLD_MS * 5 // 4 for run in log.runs):
            return
        keep_from_ms = np.where(is_live, index["sampled_ms"] - HOLD_MS, NEVER)
        np.minimum.at(
            keep_from_ms, self.dirty.first >> TIME_BITS, (self.dirty.first & TIME_MASK) - HOLD_MS // 2
        )
        if self.scattered_at_ms < now_ms - HOLD_MS:
            index["shuffled_at_ms"][index["shuffled_at_ms"] == NEVER] = 0
        keep_from_ms[index["shuffled_at_ms"] > max(now_ms - HOLD_MS, 0)] = 0
        # A mesh that loses many polls would keep most of its samples as the edges of gaps.
        gap_ms = HOUR_MS if left > SPARE_SAMPLES + 2 * usual else min(2 * self.window_ms, HOUR_MS)
        oldest_ms = (index["sampled_ms"] - OLDEST_MS) * (index["step_ms"] > 0)
        log.thin(now_ms - HOLD_MS * (not is_full), keep_from_ms, oldest_ms, gap_ms)
        self.needs_checkpoint = True

    def forget(self, origin: int) -> list[str]:
        """Release the series that were silent for the whole history, and return the routers among them."""
        index, origin_ms = self.index, origin * self.window_ms
        silent = index.is_named & (
            np.maximum(index["reported_ms"], index["newest_ms"]) < origin_ms - self.history_ms
        )
        # Sessions and containers leave a trail of virtual ports, which must not use up their router's limit.
        ports = self.ports()
        is_trail = ~ports.counted & (index["ports"][ports.router] > MAX_ROUTER_INTERFACES // 2)
        silent[ports.series[is_trail]] |= index["reported_ms"][ports.series[is_trail]] < origin_ms - HOLD_MS
        series = np.flatnonzero(silent)
        routers = index.labels[series[index["router"][series] == series], 0].tolist()
        self.needs_checkpoint = True
        if len(series):
            gone = Intervals(keys(series, 0), keys(series, TIME_MASK))
            self.samples.discard(gone)
            self.dirty = self.dirty[~silent[self.dirty.first >> TIME_BITS]]
        index.release(series, origin_ms - OLDEST_MS)
        self.repeats.drop(
            [page for page in self.repeats if (page + 2) * PAGE_WINDOWS**2 < origin - self.history.kept]
        )
        self.samples.crowded = self.samples.crowded[self.samples.crowded & TIME_MASK >= origin]
        self.conflicts = self.conflicts[self.conflicts & TIME_MASK >= origin_ms // HOUR_MS - 5]
        return list(routers)

    def take_refusals(self) -> list[tuple[int, Refusal]]:
        refusals, self.refusals = self.refusals, []
        return refusals


def published(key: Ints, cells: Cells, before: Cells, rows: Mask | slice = slice(None)) -> Windows:
    """A window that was published cannot be taken back, so one that turns out wrong goes out as partial."""
    key, cells, before = key[rows], raw(cells)[rows].copy().view(CELL), raw(before)[rows].view(CELL)
    gone = cells["status"] == WindowStatus.EMPTY
    cells[gone] = before[gone]
    cells["status"][gone], cells["coverage"][gone] = WindowStatus.PARTIAL, 0
    return to_windows(key, cells)


def explain(batch: Batch, refused: Readings, code: str) -> list[Refusal]:
    return [
        Refusal(position, code, REASONS[code], batch.mesh, batch.node_ids[port], iso(time_ms / 1000))
        for position, port, time_ms in zip(
            refused.position.tolist(), refused.port.tolist(), refused.time_ms.tolist(), strict=True
        )
    ]
