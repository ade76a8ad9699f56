"""The samples that windows may still need, kept so that their order of arrival leaves no trace.

Samples are held whole for two hours after they come. Then each unbroken stretch is thinned to its two ends.
Its middle is sealed: the windows there are final. The ends let a later import join up with it exactly.

    as they came    a b c d e f g h i j        (a gap)        s t u v w x y z
    thinned         a b c [ sealed ] h i j                    s t u v w x y z
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Ints, Mask, ranges, run_starts
from schemas.limits import MAX_WINDOW_SAMPLES
from streams.batch import Measurements
from streams.series.keys import (
    HOUR_MS,
    NO_KEYS,
    TIME_MASK,
    Intervals,
    coarser,
    series_of,
    time_of,
    union,
)

HOLD_MS = 2 * HOUR_MS
# Small runs are merged this many at a time, for as long as they came within this time of each other.
MERGED_RUNS, MERGED_WITHIN_MS, MERGED_SAMPLES = 8, 900_000, 1_000_000


@dataclass
class Samples(Measurements):
    key: Ints

    @property
    def series(self) -> Ints:
        return series_of(self.key)

    @property
    def time_ms(self) -> Ints:
        return time_of(self.key)


class Run(NamedTuple):
    """Sorted samples that came together. A run never changes, so it is saved once."""

    number: int
    samples: Samples
    arrived_at_ms: int
    """Zero for what thinning has left."""
    merges: int
    first_ms: int
    last_ms: int


class SampleLog:
    def __init__(self, window_ms: int, repairs: Counter[str]) -> None:
        self.window_ms, self.repairs = window_ms, repairs
        self.runs: list[Run] = []
        self.numbered = 0
        self.sealed = Intervals.empty()
        self.crowded = NO_KEYS
        """The windows that have reached the limit on samples."""
        self.counted = NO_KEYS

    def __len__(self) -> int:
        return sum(len(run.samples) for run in self.runs)

    def count(self, reason: str, key: Ints) -> None:
        """Samples are looked at many times over, but a repair counts once."""
        if len(key) and len(new := np.setdiff1d(key, self.counted)):
            self.repairs[reason] += len(new)
            self.counted = union(self.counted, new)

    def run(self, samples: Samples, arrived_at_ms: int, merges: int = 0) -> list[Run]:
        if not len(samples):
            return []
        self.numbered, time_ms = self.numbered + 1, samples.time_ms
        return [Run(self.numbered, samples, arrived_at_ms, merges, int(time_ms.min()), int(time_ms.max()))]

    def append(self, samples: Samples, now_ms: int) -> None:
        self.runs += self.run(samples, max(now_ms, 1))
        while len(last := self.runs[-MERGED_RUNS:]) == MERGED_RUNS:
            if last[0].merges != last[-1].merges or now_ms - last[0].arrived_at_ms > MERGED_WITHIN_MS:
                break
            if sum(len(run.samples) for run in last) > MERGED_SAMPLES:
                break
            merged = self.ordered([run.samples for run in last])
            self.runs[-MERGED_RUNS:] = self.run(merged, last[-1].arrived_at_ms, last[-1].merges + 1)

    def ordered(self, parts: list[Samples]) -> Samples:
        """Sort, and drop copies and floods. Readings that differ under one key stay, the greatest first."""
        samples = Samples.join(parts or [Samples.empty()])
        if (samples.key[1:] < samples.key[:-1]).any():
            # The stable sort merges the stretches that are in order already, which is most of the work.
            samples = samples[np.argsort(samples.key, kind="stable")]
        samples = self.without_copies(samples)
        key, limit = samples.key, MAX_WINDOW_SAMPLES
        if (key[limit:] - key[:-limit] < self.window_ms).any():
            window = coarser(key, self.window_ms)
            excess = np.append(np.zeros(limit, bool), window[limit:] == window[:-limit])
            self.repairs["too_frequent"] += int(excess.sum())
            self.crowded, samples = union(self.crowded, window[excess]), samples[~excess]
        return samples

    def overflow(self, window: Ints) -> Mask:
        """Which samples of one batch, given their windows' keys, come after those have reached the limit."""
        order, excess = np.argsort(window, kind="stable"), np.zeros(len(window), bool)
        later, earlier = order[MAX_WINDOW_SAMPLES:], order[:-MAX_WINDOW_SAMPLES]
        excess[later] = window[later] == window[earlier]
        self.crowded = union(self.crowded, window[excess])
        return excess

    def without_copies(self, samples: Samples) -> Samples:
        repeated = samples.key[1:] == samples.key[:-1]
        if not repeated.any():
            return samples
        tied = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
        rivals, order = samples[tied], np.arange(len(samples))
        tx, uptime_s = (np.nan_to_num(each, nan=-1) for each in (rivals.tx, rivals.uptime_s))
        rank = np.array([rivals.tx_rest, tx, rivals.rx_rest, rivals.rx, rivals.mode > 0, rivals.if_index])
        precedence: list[NDArray[Any]] = [~rivals.mode, -uptime_s, *-rank, rivals.key]
        best = np.lexsort(precedence)
        order[tied] = tied[best]
        copies = tied[1:][~np.diff(rank[:, best]).any(axis=0) & (np.diff(rivals.key) == 0)]
        self.count("duplicate", samples.key[copies])
        return samples[np.delete(order, copies)]

    def within(self, wanted: Intervals) -> Samples:
        parts, first_ms, last_ms = [], time_of(wanted.first), time_of(wanted.last)
        for run in self.runs:
            near = (first_ms <= run.last_ms) & (last_ms >= run.first_ms)
            if near.any():
                start = np.searchsorted(run.samples.key, wanted.first[near])
                counts = np.searchsorted(run.samples.key, wanted.last[near], "right") - start
                is_whole = counts.sum() == len(run.samples)
                parts.append(run.samples if is_whole else run.samples[ranges(start, counts)])
        return self.ordered(parts)

    def thin(self, arrived_by_ms: int, keep_from_ms: Ints, drop_before_ms: Ints, spare: int) -> None:
        """Thin the runs that came by a time. The two limits are by series; see `near_gaps` for `spare`."""
        old = [run.samples for run in self.runs if run.arrived_at_ms <= arrived_by_ms]
        self.runs = [run for run in self.runs if run.arrived_at_ms > arrived_by_ms]
        samples = self.ordered(old)
        is_wanted = samples.time_ms >= drop_before_ms[samples.series]
        is_wanted &= ~self.sealed.overlap(samples.key, samples.key)
        samples = samples if is_wanted.all() else samples[is_wanted]
        key = samples.key
        kept = np.flatnonzero(self.near_gaps(key, spare) | (samples.time_ms >= keep_from_ms[samples.series]))
        cuts = np.flatnonzero(np.diff(kept) > 1)
        sealed = self.sealed.merged(Intervals(key[kept[cuts]] + 1, key[kept[cuts + 1]] - 1))
        self.sealed = sealed[time_of(sealed.last) >= drop_before_ms[series_of(sealed.last)]]
        self.runs[:0] = self.run(samples[kept], 0)
        self.counted = self.counted[time_of(self.counted) >= keep_from_ms[series_of(self.counted)]]

    def near_gaps(self, key: Ints, spare: int) -> Mask:
        """The samples in a window at the edge of a gap, and two more on each side, which bear on it.

        Even one missed poll is a gap. Of the gaps up to an hour, the widest get about `spare` samples in all.
        """
        step_ms = np.diff(key, prepend=-HOUR_MS, append=key[-1:] + TIME_MASK if len(key) else 0)
        polling_ms = np.minimum(step_ms[:-2], step_ms[2:])
        gaps = np.flatnonzero(step_ms[1:-1] > np.minimum(polling_ms * 3 // 2, HOUR_MS)) + 1
        gaps = gaps[~self.sealed.overlap(key[gaps - 1] + 1, key[gaps - 1] + 1)]
        gaps = gaps[np.argsort(-step_ms[gaps], kind="stable")]
        cost = 4 + 2 * self.window_ms // polling_ms[gaps - 1].clip(self.window_ms // 30)
        gaps = gaps[np.cumsum(cost * (step_ms[gaps] <= HOUR_MS)) <= spare]
        edge = np.zeros(len(key), bool)
        edge[gaps] = edge[gaps - 1] = edge[:1] = edge[-1:] = True
        starts = run_starts(coarser(key, self.window_ms))
        near: Mask = np.repeat(np.logical_or.reduceat(edge, starts), np.diff(starts, append=len(key)))
        for _ in range(2):
            near = near | np.roll(near, 1) | np.roll(near, -1)
        return near

    def discard(self, unwanted: Intervals) -> None:
        """Drop the samples in some stretches, and unseal those."""
        runs, self.runs = self.runs, []
        for run in runs:
            gone = unwanted.overlap(run.samples.key, run.samples.key)
            self.runs += self.run(run.samples[~gone], run.arrived_at_ms, run.merges) if gone.any() else [run]
        self.sealed = self.sealed[~unwanted.overlap(self.sealed.first, self.sealed.last)]
