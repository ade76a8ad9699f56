"""Whose timestamps set a mesh's clock, which routers a round waits for, and whose clocks are wrong."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from schemas.columns import Columns, Ints, Mask
from streams.series.index import SeriesIndex

HOUR_MS = 3_600_000
# A clock is right if it is no further off than this. Delivery may add a polling interval on the slow side.
SKEW_MS = 90_000
# A router has missed a poll once the others are this much further than a polling interval ahead of it.
POLL_MARGIN_MS = 30_000


class Survey(NamedTuple):
    """What the routers' timestamps say. It holds until more samples come."""

    offset_ms: int
    """The mesh's clock less the wall clock."""
    front_ms: int
    """How far the routers that set the mesh's clock have reported."""
    quorum_ms: int
    """How far nearly all of the usual routers have."""
    usual: Ints
    """The routers that a round waits for."""
    overdue_at_ms: int
    """When those of them that are a window behind the front will all have missed a poll."""


@dataclass
class Habits(Columns):
    """What the last rounds showed of each router, by series. It is not saved, as two rounds teach it."""

    delay_ms: Ints
    """How long after nearly all the others it came in."""
    missed: Mask
    """Whether the newest round went out without it."""
    always_late: Mask
    """Whether the round before did so too, although it keeps reporting."""
    arrived_ms: Ints
    """The timestamp of the sample that had come last, by which another is noticed."""
    noticed_at_ms: Ints
    error_ms: Ints
    """How far its clock was ahead of the mesh's."""
    wrong_clock: Mask

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(*(np.zeros(count, kind) for kind in (int, bool, bool, int, int, int, bool)))


def lead(values: Ints) -> int:
    """The most that over a third of the values reach. Clocks are slow far more often than they are fast."""
    at = len(values) - 1 - len(values) // 3
    return int(np.partition(values, at)[at])


class Punctuality:
    def __init__(self, window_ms: int) -> None:
        self.window_ms = self.polling_ms = window_ms
        self.habits, self.reviewed_at_ms = Habits.blank(0), 0

    @property
    def tolerance_ms(self) -> int:
        return self.polling_ms + SKEW_MS

    def survey(self, index: SeriesIndex, origin: int, grace_ms: int, now_ms: int) -> Survey:
        """`origin` is that of the newest round, or 0 before the first."""
        if more := len(index) - len(self.habits):
            self.habits = Habits.join([self.habits, Habits.blank(more)])
        # Most series are ports', and only routers' have a `newest_ms`.
        routers = np.flatnonzero(index["newest_ms"] > 0)
        newest_ms, heard_at_ms, oldest_ms = (
            index[name][routers] for name in ("newest_ms", "heard_ms", "oldest_ms")
        )
        # An id that has been seen in one window only may never come again.
        is_regular = oldest_ms < newest_ms // self.window_ms * self.window_ms
        voters = self.voters(newest_ms, heard_at_ms, is_regular, now_ms)
        front_ms = lead(newest_ms[voters])

        is_plausible = (newest_ms <= front_ms + HOUR_MS) & ~self.habits.wrong_clock[routers]
        patience_ms = max(grace_ms, self.polling_ms + POLL_MARGIN_MS)
        is_near = newest_ms >= front_ms - patience_ms
        usual = is_plausible & is_regular & (newest_ms >= origin * self.window_ms)
        if not origin or not (usual & is_near).any():
            usual = is_plausible
        ranked_ms = np.sort(newest_ms[usual & is_near]) if (usual & is_near).any() else np.array([front_ms])
        # Nearly all is nine in ten, or all but one.
        quorum_ms = min(int(max(ranked_ms[len(ranked_ms) // 10], ranked_ms[:2][-1])), front_ms)
        is_out = usual & (newest_ms < front_ms // self.window_ms * self.window_ms)
        overdue_at_ms = int(heard_at_ms[is_out].max(initial=0)) + patience_ms
        offset_ms = lead((newest_ms - heard_at_ms)[voters])
        return Survey(offset_ms, front_ms, quorum_ms, routers[usual], overdue_at_ms)

    def voters(self, newest_ms: Ints, heard_at_ms: Ints, is_regular: Mask, now_ms: int) -> Ints:
        """Which routers set the mesh's clock. However few agree with the wall clock, they are right."""
        offset_ms = newest_ms - heard_at_ms
        is_current = is_regular & (newest_ms > now_ms - HOUR_MS)
        is_punctual = is_current & (offset_ms >= -self.tolerance_ms) & (offset_ms <= SKEW_MS)
        best = next(some for some in (is_punctual, is_current, is_regular, newest_ms > 0) if some.any())
        lately_at_ms = heard_at_ms[best].max() - 2 * self.polling_ms - POLL_MARGIN_MS
        voters = np.flatnonzero(best & (heard_at_ms >= lately_at_ms))
        # In replayed history, routers that died long ago have only just been heard.
        while (is_left := newest_ms[voters] < lead(newest_ms[voters]) - HOUR_MS).any():
            voters = voters[~is_left]
        return voters

    def review(self, index: SeriesIndex, survey: Survey, origin: int, now_ms: int) -> None:
        """Compare each router, as the round for `origin` goes out, with how it stood at the one before."""
        habits = self.habits
        has_reported = index["arrived_ms"] != habits.arrived_ms
        missed = index["newest_ms"] < origin * self.window_ms
        # In a quick replay a router is behind because its partition is, and will catch up.
        is_live = now_ms - self.reviewed_at_ms >= self.window_ms // 2
        habits.always_late = missed & habits.missed & has_reported & is_live
        habits.noticed_at_ms[has_reported] = now_ms

        error_ms = self.errors_ms(index, survey, now_ms)
        is_fast = error_ms > min(self.tolerance_ms, SKEW_MS - survey.offset_ms)
        is_off = is_fast | (missed & (error_ms < -self.tolerance_ms))
        # A wrong clock is off by the same amount each time, unlike a backlog or a stray timestamp.
        is_steady = has_reported & (np.abs(error_ms - habits.error_ms) <= self.tolerance_ms)
        is_alive = now_ms - habits.noticed_at_ms <= 3 * self.tolerance_ms
        habits.wrong_clock = is_off & is_alive & (habits.wrong_clock | (is_steady & (habits.arrived_ms > 0)))
        habits.missed, habits.error_ms, habits.arrived_ms = missed, error_ms, index["arrived_ms"].copy()
        self.reviewed_at_ms = now_ms

    def is_behind(self, index: SeriesIndex, survey: Survey, origin: int, now_ms: int) -> Mask:
        """The routers whose samples come too late for every round."""
        is_out = index["newest_ms"] < origin * self.window_ms
        is_slow = self.errors_ms(index, survey, now_ms) < -self.tolerance_ms
        is_behind: Mask = self.habits.always_late | (is_out & (is_slow | self.habits.wrong_clock))
        return is_behind

    def errors_ms(self, index: SeriesIndex, survey: Survey, now_ms: int) -> Ints:
        """How far each router's last sample was ahead of the mesh's clock when it came."""
        arrived_ms, heard_at_ms = index["arrived_ms"], index["heard_ms"]
        # `heard_ms` stands still while a clock that has stepped back makes up the lost time.
        is_newest = (arrived_ms == index["newest_ms"]) & (heard_at_ms >= self.reviewed_at_ms)
        error_ms = arrived_ms - np.where(is_newest, heard_at_ms, now_ms) - survey.offset_ms
        return np.where(arrived_ms == self.habits.arrived_ms, self.habits.error_ms, error_ms)

    def wrong_clocks(self, index: SeriesIndex) -> dict[str, int]:
        """By router, how many seconds its clock is ahead of the mesh's. A slow clock's figure is negative."""
        names, error_ms = index.labels[:, 0], self.habits.error_ms
        wrong = np.flatnonzero(self.habits.wrong_clock).tolist()
        return {name: round(error_ms[number] / 1000) for number in wrong if (name := names[number])}
