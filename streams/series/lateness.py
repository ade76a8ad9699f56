"""Tells late samples, which correct their windows, from old ones, which only fill empty windows."""

import numpy as np

from schemas.columns import Ints, Mask, run_starts
from streams.series.roster import Roster
from streams.series.samples import HOUR_MS, TIME_MASK, keys

LATE_LIMIT_MS = HOUR_MS


class Lateness:
    """A router's front is its newest sample that followed on from another, which a stray date does not.

    Order means something only within one source (an input partition), so each has its own fronts. While a
    backlog is read, a router's floor follows the slowest source that carries it.
    """

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.fronts: dict[int, Ints] = {}

    def judge(self, source: int, router: Ints, time_ms: Ints) -> Mask:
        """Return which samples are old. They must be grouped by router, and otherwise as they came."""
        starts = run_starts(router)
        ends = np.append(starts[1:], len(router)) - 1
        previous_ms = np.roll(time_ms, 1)
        previous_ms[starts] = self.roster.routers["arrived_ms"][router[starts]]
        self.roster.routers["arrived_ms"][router[ends]] = time_ms[ends]
        step_ms = time_ms - previous_ms
        front_ms = np.where((step_ms > 0) & (step_ms <= 2 * HOUR_MS), time_ms, 0)

        fronts = self.fronts_of(source)
        front_ms[starts] = np.maximum(front_ms[starts], fronts[router[starts]])
        front_ms = np.maximum.accumulate(keys(router, front_ms)) & TIME_MASK
        fronts[router[ends]] = front_ms[ends]
        old: Mask = time_ms < np.maximum(front_ms - LATE_LIMIT_MS, self.roster.routers["floor_ms"][router])
        return old

    def fronts_of(self, source: int) -> Ints:
        fronts = self.fronts.get(source, np.zeros(0, np.int64))
        if missing := len(self.roster.routers.names) - len(fronts):
            fronts = self.fronts[source] = np.pad(fronts, (0, missing))
        return fronts

    def raise_floors(self, patient: bool) -> None:
        if not self.fronts:
            return
        fronts = np.stack([self.fronts_of(source) for source in self.fronts])
        front_ms = fronts.max(axis=0)
        if patient:
            front_ms = np.where(fronts > 0, fronts, front_ms).min(axis=0)
        else:
            self.fronts = {}
        np.maximum(
            self.roster.routers["floor_ms"], front_ms - LATE_LIMIT_MS, out=self.roster.routers["floor_ms"]
        )
