"""Keeps track of which windows new samples may have changed, and computes those again.

Windows are never updated in place. A new sample makes a stretch of its series dirty, and the windows there
are computed afresh from all the samples that bear on them. So batching, order and duplicates make no
difference, and history is imported by the same steps as a live poll.

                context       reach       dirty       reach       context
    samples  |-----------|-----------|-----------|-----------|-----------|
    windows              |<------------- computed ---------->|

A gap, a glitch or a reset reaches an hour each way. A series that runs smoothly, as most do, has no reach,
and two samples of context.
"""

from collections import Counter

import numpy as np

from models.context import PEAK_HISTORY_S
from schemas.columns import Ints, Mask, run_starts
from streams.series.history import CELL, Basis, Cells, raw, to_cells
from streams.series.index import NEVER, SeriesIndex
from streams.series.keys import (
    HOUR_MS,
    NO_KEYS,
    TIME_MASK,
    Intervals,
    coarser,
    finer,
    keys,
    series_of,
    sorting,
    time_of,
    union,
)
from streams.series.samples import HOLD_MS, SampleLog, Samples
from streams.series.windows import Windows, WindowStatus, series_windows

OLDEST_MS = PEAK_HISTORY_S * 1000 + 24 * HOUR_MS
# How many samples a backlog or an import may hold on to, beyond those of the last hours.
SPARE_SAMPLES = 2_000_000
# The same, of samples that come in no order. Thinning those loses windows, since more will fall between them.
SHUFFLED_SAMPLES = 16_000_000
# So many are kept around short gaps, or as many more as the last hours have, in case those are filled later.
GAP_SAMPLES = 100_000


class WindowBuilder:
    def __init__(self, index: SeriesIndex, window_ms: int, repairs: Counter[str]) -> None:
        self.index, self.window_ms = index, window_ms
        self.pending: list[Samples] = []
        self.pending_at_ms = 0
        self.log = SampleLog(window_ms, repairs)
        self.dirty = Intervals.empty()
        self.spoilt = NO_KEYS
        """The sealed windows that turn out to have lacked samples."""
        self.conflicts = NO_KEYS
        """Where readings were found to keep disagreeing, until the caller takes these keys."""

    def merge(self) -> None:
        """Sort the pending samples into the log."""
        if not self.pending:
            return
        index, came, self.pending = self.index, Samples.join(self.pending), []
        came = came[sorting(came.series)]
        disordered = shuffled(came.key)
        index["shuffled_at_ms"][disordered] = self.pending_at_ms
        index["doubtful_ms"][disordered] = index["reported_ms"][disordered]
        samples = self.log.ordered([came])
        if len(self.log.sealed) and (is_sealed := self.log.sealed.overlap(samples.key, samples.key)).any():
            key, samples = samples.key[is_sealed], samples[~is_sealed]
            self.log.repairs["old_sample"] += len(key)
            # A stretch that came in order, and had its time to fill up, was whole: this is a copy.
            doubtful_ms = index["doubtful_ms"] * (index["shuffled_at_ms"] > 0)
            window = coarser(key[time_of(key) <= doubtful_ms[series_of(key)]], self.window_ms)
            self.spoilt = union(self.spoilt, *(window + shift for shift in range(-2, 3)))
        self.log.append(samples, self.pending_at_ms)
        self.note(samples.key)

    def note(self, key: Ints) -> None:
        """Make dirty what lies between new samples, and back to the one before them."""
        if not len(key := key[run_starts(key)]):
            return
        index, longest_ms = self.index, HOUR_MS + 2 * self.window_ms
        starts = np.flatnonzero(np.diff(key, prepend=-TIME_MASK) > longest_ms)
        ends = np.append(starts[1:], len(key)) - 1
        series, first_ms, last_ms = series_of(key[starts]), time_of(key[starts]), time_of(key[ends])
        sampled_ms = index["sampled_ms"][series]
        np.minimum.at(index["oldest_ms"], series, first_ms)
        np.maximum.at(index["rough_ms"], series, np.minimum(last_ms, sampled_ms) * (first_ms < sampled_ms))

        before_ms = sampled_ms - index["step_ms"][series] * (first_ms == sampled_ms)
        since_ms = np.where(
            (before_ms < first_ms) & (first_ms - before_ms <= longest_ms), before_ms, first_ms
        )
        step_ms = np.where(ends > starts, key[ends] - key[ends - 1], first_ms - since_ms)
        is_newest = last_ms > sampled_ms
        index["sampled_ms"][series[is_newest]] = last_ms[is_newest]
        index["step_ms"][series[is_newest]] = step_ms[is_newest]
        # After something rough, even a sample in the open window may change those that have closed.
        since_ms -= self.window_ms * (since_ms <= index["rough_ms"][series] + HOUR_MS)
        self.dirty = self.dirty.merged(Intervals(keys(series, since_ms), key[ends]))

    def build(self, origin: int) -> tuple[Ints, Cells]:
        """The closed windows that may have changed, with their keys. Those that have no samples are empty."""
        self.merge()
        index, window_ms, dirty = self.index, self.window_ms, self.dirty
        series = series_of(dirty.first)
        open_key = keys(series, index.first_open(series, origin, window_ms) * window_ms)
        self.dirty = Intervals(np.maximum(dirty.first, open_key), dirty.last)[dirty.last >= open_key]
        is_due = dirty.first < open_key
        if not is_due.any() and not len(self.spoilt):
            return NO_KEYS, np.zeros(0, CELL)
        due = Intervals(finer(coarser(dirty.first, window_ms), window_ms), dirty.last)[is_due]
        series, open_key = series[is_due], open_key[is_due]

        reach_ms = HOUR_MS + 2 * window_ms + 2 * index["step_ms"][series]
        windows, is_smooth = self.smooth_windows(due, reach_ms)
        reach_ms[is_smooth] = 0
        if not is_smooth.all():
            context = Intervals(due.first - 2 * reach_ms, due.last + 2 * reach_ms)
            rough = self.rough_windows(context[~is_smooth])
            windows = Windows.join([windows, rough]).ordered() if len(windows) else rough

        first = np.maximum(due.first - reach_ms, keys(series, index["oldest_ms"][series]))
        last = np.minimum(due.last + reach_ms, keys(series, index["sampled_ms"][series]))
        last = np.minimum(last, open_key - 1)
        key = Intervals(coarser(first, window_ms), coarser(last, window_ms))[first <= last].merged().keys()
        if len(self.log.sealed):
            key = key[~self.is_sealed(key)]
        at = np.searchsorted(windows.key, key)
        at[np.append(windows.key, -1)[at] != key] = len(windows)
        cells = np.append(raw(to_cells(windows)), raw(np.zeros(1, CELL)))[at].view(CELL)
        if len(spoilt := self.spoilt[self.is_sealed(self.spoilt)]):
            at, partial = np.searchsorted(key, spoilt), np.zeros(1, CELL)
            partial["status"], partial["basis"] = WindowStatus.PARTIAL, Basis.SAMPLED
            key, cells = np.insert(key, at, spoilt), np.insert(cells, at, partial)
        self.spoilt = NO_KEYS
        return key, cells

    def is_sealed(self, window: Ints) -> Mask:
        begin = finer(window, self.window_ms)
        return self.log.sealed.overlap(begin, begin + self.window_ms - 1)

    def smooth_windows(self, due: Intervals, reach_ms: Ints) -> tuple[Windows, Mask]:
        """Try the stretches that go on from a smooth past, and say for which that was enough."""
        index, series = self.index, series_of(due.first)
        is_smooth = (time_of(due.last) == index["sampled_ms"][series]) & (np.bincount(series)[series] == 1)
        is_smooth &= time_of(due.first) > index["rough_ms"][series] + reach_ms
        # A long stretch gains little by this, and would be computed twice if it turned out rough.
        is_smooth &= due.last - due.first < 10 * reach_ms
        is_smooth &= time_of(due.first) > index["oldest_ms"][series]
        context = Intervals(due.first - 5 * index["step_ms"][series] // 2, due.last)[is_smooth]
        samples = self.log.within(context)
        windows, _, _, rough = series_windows(samples, self.window_ms)
        second = np.append(samples.key, [NEVER] * 2)[np.searchsorted(samples.key, context.first) + 1]
        is_enough = (second <= due.first[is_smooth]) & ~np.isin(series[is_smooth], series_of(rough))
        if not is_enough.all():
            windows = windows[np.isin(windows.owner, series[is_smooth][is_enough])]
        is_smooth[is_smooth] = is_enough
        return windows, is_smooth

    def rough_windows(self, context: Intervals) -> Windows:
        found = series_windows(self.log.within(context.merged()), self.window_ms)
        np.maximum.at(self.index["rough_ms"], series_of(found.rough), time_of(found.rough))
        for reason, key in found.repairs.items():
            self.log.count(reason, key)
        self.conflicts = union(self.conflicts, found.conflicts.last)
        return found.windows

    def thin(self, now_ms: int) -> bool:
        """Thin the samples that came long ago, or all if a backlog has brought too many. Say if it did."""
        index, log = self.index, self.log
        is_stale = any(0 < run.arrived_at_ms < now_ms - HOLD_MS * 5 // 4 for run in log.runs)
        if not is_stale and len(log) <= SPARE_SAMPLES:
            return False
        is_live = index["heard_ms"][index["router"]] > now_ms - HOLD_MS
        usual = int((HOLD_MS / index["step_ms"][is_live & (index["step_ms"] > 0)].clip(1_000)).sum())
        left = sum(len(run.samples) for run in log.runs if not run.arrived_at_ms)
        is_full = len(log) > SPARE_SAMPLES + 3 * max(usual, left) // 2
        if not (is_stale or is_full):
            return False
        keep_from_ms = np.where(is_live, index["sampled_ms"] - HOLD_MS, NEVER)
        np.minimum.at(keep_from_ms, series_of(self.dirty.first), time_of(self.dirty.first) - HOLD_MS // 2)
        index["shuffled_at_ms"][index["shuffled_at_ms"] < now_ms - 12 * HOLD_MS] = 0
        if len(log) < SHUFFLED_SAMPLES:
            keep_from_ms[index["shuffled_at_ms"] > max(now_ms - HOLD_MS, 0)] = 0
        if is_full:
            for run in log.runs:
                # Samples that came on time are no backlog, however early they are thinned.
                if run.arrived_at_ms > now_ms - HOLD_MS:
                    series, time_ms = run.samples.series, run.samples.time_ms
                    is_hasty = time_ms < np.minimum(keep_from_ms, run.arrived_at_ms - HOUR_MS)[series]
                    np.maximum.at(index["doubtful_ms"], series, time_ms * is_hasty)
        else:
            index["doubtful_ms"][index["shuffled_at_ms"] == 0] = 0
        arrived_by_ms = now_ms if is_full else now_ms - HOLD_MS
        log.thin(arrived_by_ms, keep_from_ms, self.oldest_ms(slice(None)), GAP_SAMPLES + usual)
        return True

    def oldest_ms(self, series: Ints | slice) -> Ints:
        """How far back the history reaches. A stray date follows no other sample, and sets no such limit."""
        return (self.index["sampled_ms"][series] - OLDEST_MS) * (self.index["step_ms"][series] > 0)

    def forget(self, series: Ints) -> None:
        gone = Intervals(keys(series, 0), keys(series, TIME_MASK))
        self.log.discard(gone)
        self.dirty = self.dirty[~gone.overlap(self.dirty.first, self.dirty.last)]


def shuffled(key: Ints) -> Ints:
    """The series in which it is a toss-up whether the next sample to come is earlier or later.

    The keys are grouped by series, and otherwise as they came. Disorder within an hour is only lateness.
    """
    if (is_later := key[1:] >= key[:-1]).all():
        return NO_KEYS
    series, is_turn = series_of(key), np.zeros(len(key), bool)
    is_turn[1:-1] = (is_later[1:] != is_later[:-1]) & (series[2:] == series[:-2])
    starts = run_starts(series)
    turns, counts = np.add.reduceat(is_turn, starts, dtype=np.int64), np.diff(starts, append=len(key))
    span_ms = np.maximum.reduceat(key, starts) - np.minimum.reduceat(key, starts)
    return series[starts[(turns > 1) & (3 * turns > counts) & (span_ms > HOUR_MS)]]
