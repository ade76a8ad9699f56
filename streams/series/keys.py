"""Keys, which let one sort or search serve every series at once, and intervals of them.

A key holds the number of a series above a time. The time is in ms, windows or hours since the epoch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from schemas.columns import Columns, Ints, Mask, ranges, run_starts

HOUR_MS = 3_600_000
TIME_BITS = 42
TIME_MASK = (1 << TIME_BITS) - 1
NO_KEYS = np.empty(0, np.int64)


def keys(series: Ints, time: Ints | int) -> Ints:
    return series << TIME_BITS | time


def series_of(key: Ints) -> Ints:
    return key >> TIME_BITS


def time_of(key: Ints) -> Ints:
    return key & TIME_MASK


def coarser(key: Ints, step: int) -> Ints:
    """The keys of the steps that hold these keys, such as the windows of samples."""
    return keys(series_of(key), time_of(key) // step)


def finer(key: Ints, step: int) -> Ints:
    """The keys at which these steps begin."""
    return keys(series_of(key), time_of(key) * step)


def union(*parts: Ints) -> Ints:
    """The distinct keys, sorted. The stable sort is quick on parts that are in order already."""
    key = np.sort(np.concatenate(parts), kind="stable")
    return key[run_starts(key)]


def sorting(numbers: Ints) -> Ints:
    """The stable order of numbers. If they span 16 bits at most, a quick radix sort finds it."""
    above = numbers - numbers.min(initial=TIME_MASK)
    return np.argsort(above.astype(np.min_scalar_type(above.max(initial=0))), kind="stable")


def groups(sizes: Ints, limit: int) -> Iterator[slice]:
    """Cut a list of things into slices whose sizes add up to about `limit`."""
    edges = run_starts((np.cumsum(sizes) - sizes) // limit).tolist()
    return (slice(*ends) for ends in pairwise([*edges, len(sizes)]))


@dataclass
class Intervals(Columns):
    """Stretches of keys, both ends included."""

    first: Ints
    last: Ints

    @classmethod
    def empty(cls) -> Self:
        return cls(NO_KEYS, NO_KEYS)

    def merged(self, *others: Self) -> Self:
        """The union, sorted and disjoint, as `overlap` needs it."""
        joined = self.join([self, *others])
        order = np.argsort(joined.first, kind="stable")
        first, last = joined.first[order], np.maximum.accumulate(joined.last[order])
        edges = np.ones(len(first) + 1, bool)
        edges[1:-1] = first[1:] > last[:-1]
        return type(self)(first[edges[:-1]], last[edges[1:]])

    def keys(self) -> Ints:
        return ranges(self.first, self.last - self.first + 1)

    def steps(self, step: int) -> Ints:
        """The sorted keys of the steps that these touch, such as the windows of stretches of time."""
        return Intervals(coarser(self.first, step), coarser(self.last, step)).merged().keys()

    def overlap(self, first: Ints, last: Ints) -> Mask:
        """Which of the given stretches share a key with these."""
        overlaps: Mask = np.append(self.last, -1)[np.searchsorted(self.first, last, "right") - 1] >= first
        return overlaps
