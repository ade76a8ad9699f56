"""Holds recent samples, and works out again the windows that new ones may have changed.

Windows are never updated in place. They are computed afresh from all the samples that bear on them, which
is why batching, order and duplicates make no difference.

                context            windows that may change
    samples  |------------------|------------------------|---------->
                              reach                    since
"""

import numpy as np

from schemas.columns import Ints, Mask, ranges
from schemas.limits import MAX_WINDOW_SAMPLES
from streams.series.counters import Repairs
from streams.series.roster import NEVER, Roster
from streams.series.samples import HOUR_MS, TIME_MASK, Samples, keys
from streams.series.windows import Windows, router_windows


class Lane:
    def __init__(self, roster: Roster, window_ms: int) -> None:
        self.roster, self.window_ms = roster, window_ms
        self.samples = Samples.empty()
        self.pending: list[Samples] = []

    def __len__(self) -> int:
        return len(self.samples) + sum(map(len, self.pending))

    def merge(self) -> tuple[int, Samples]:
        """Take in the pending samples. Return the number of duplicates, and those past the rate limit."""
        if not self.pending:
            return 0, Samples.empty()
        self.samples, duplicates = Samples.join([self.samples, *self.pending]).ordered()
        self.pending = []
        key, limit = self.samples.key, MAX_WINDOW_SAMPLES
        crowded = np.flatnonzero(key[limit:] - key[:-limit] < self.window_ms) + limit
        window_start = key[crowded] - (key[crowded] & TIME_MASK) % self.window_ms
        crowded = crowded[key[crowded - limit] >= window_start]
        excess = self.samples[crowded]
        if len(crowded):
            self.samples = self.samples[np.delete(np.arange(len(key)), crowded)]
        return duplicates, excess

    def recompute(self, since_ms: Ints) -> tuple[Windows, Repairs]:
        """Return the windows that samples from each router's `since_ms` on may bear on."""
        reach_ms, rows = self.reach(since_ms)
        ports = self.roster.ports
        windows, repairs = router_windows(self.samples[rows], ports["router"], ports["tier"], self.window_ms)
        # Nearer the edge of its context a window could come out wrong.
        sound: Mask = windows.number >= (reach_ms // self.window_ms)[windows.owner]
        return windows if sound.all() else windows[sound], repairs

    def trim(self, floor_ms: Ints) -> None:
        """Drop the samples that no sample from `floor_ms` on will need."""
        self.samples = self.samples[self.reach(floor_ms)[1]]

    def reach(self, since_ms: Ints) -> tuple[Ints, Ints | slice]:
        """Return the time from which each router's windows may change, and the rows that decide them."""
        key, router = self.samples.key, np.repeat(self.roster.ports["router"], 2)
        series = np.flatnonzero(since_ms[router] < NEVER)
        router = router[series]
        if not len(key):
            return since_ms, slice(None)
        # A gap, a glitch and an absent port each reach back an hour; a fall waits two samples more.
        span_ms = HOUR_MS + self.window_ms
        reach_ms = since_ms - span_ms
        second_last = self.two_before(series, since_ms[router])
        earlier_ms = key[np.minimum(second_last, len(key) - 1)] - keys(series, np.zeros_like(series))
        np.minimum.at(reach_ms, router, np.where(earlier_ms >= 0, earlier_ms, NEVER))
        reach_ms = np.maximum(reach_ms - self.window_ms, 0) // self.window_ms * self.window_ms
        first = self.two_before(series, reach_ms[router] - span_ms)
        counts = np.searchsorted(key, keys(series + 1, np.zeros_like(series))) - first
        return reach_ms, slice(None) if counts.sum() == len(key) else ranges(first, counts)

    def two_before(self, series: Ints, time_ms: Ints) -> Ints:
        """The row two samples before each time, if that is within two hours of it."""
        key = self.samples.key
        at = np.searchsorted(key, keys(series, time_ms.clip(0)))
        return np.maximum(at - 2, np.searchsorted(key, keys(series, (time_ms - 2 * HOUR_MS).clip(0))))
