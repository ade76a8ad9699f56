"""Decides when a round goes out, and for which origin."""

from dataclasses import dataclass

import numpy as np

from schemas.columns import Ints
from schemas.times import MAX_AHEAD_MS
from streams.series.roster import Roster
from streams.series.samples import HOUR_MS

GRACE_MARGIN_MS = 30_000
# How long history must stop pouring in before it is taken to be complete, and the longest that this may
# hold a round back.
LULL_MS = 1_500
LONGEST_LULL_WAIT_MS = 60_000
# A router's interfaces are read together, but may arrive a moment apart.
STRAGGLER_MS = 1_000


@dataclass
class Schedule:
    """Times named `_at_ms` are on the wall clock, and all others on the mesh's."""

    window_ms: int
    polling_ms: int
    origin: int = 0
    """The number of the newest round's first window."""
    front_ms: int = 0
    """How far the majority had reported when that round went out."""
    sent_at_ms: int = 0
    amended: bool = False
    """Whether that round's input has changed since."""
    due_at_ms: int = 0
    backlog: bool = False
    history_until_ms: int = 0

    def catching_up(self, now_ms: int) -> bool:
        return self.backlog or now_ms < self.history_until_ms

    def due(self, roster: Roster, grace_ms: int | None, now_ms: int) -> tuple[int, int] | None:
        """Return the origin of the round to send now, if any, and how far the majority has reported."""
        newest_ms, heard_ms = roster.routers["newest_ms"], roster.routers["heard_ms"]
        if not newest_ms.any():
            return None
        grace_ms = self.polling_ms + GRACE_MARGIN_MS if grace_ms is None else grace_ms
        voters = self.voters(newest_ms, heard_ms, now_ms)
        front_ms = median(newest_ms[voters])
        clock_ms = min(median(newest_ms[voters] - heard_ms[voters]) + now_ms, now_ms)
        live_ms = newest_ms[newest_ms > clock_ms - HOUR_MS]
        complete_ms = min(int(live_ms.min()), clock_ms + MAX_AHEAD_MS, front_ms) if len(live_ms) else 0
        timed = (clock_ms - grace_ms) // self.window_ms
        origin = max(complete_ms // self.window_ms, timed)

        # The origin goes back only when the clock had followed routers that turn out to be a minority.
        if origin <= self.origin and front_ms >= self.front_ms - HOUR_MS:
            if not (self.amended and now_ms - self.sent_at_ms >= grace_ms):
                self.due_at_ms = 0
                return None
            origin = timed = self.origin
        self.due_at_ms = self.due_at_ms or now_ms
        waited_ms = now_ms - self.due_at_ms
        if self.backlog and now_ms - (self.sent_at_ms or self.due_at_ms) < self.window_ms:
            return None
        # After a long stop the first round would come from the first fetch; give the backlog a moment.
        if self.catching_up(now_ms) and waited_ms < min(LONGEST_LULL_WAIT_MS, self.window_ms // 2):
            return None
        if origin > timed and waited_ms < STRAGGLER_MS and self.has_stragglers(roster, origin):
            return None
        return origin, front_ms

    def sent(self, origin: int, front_ms: int, now_ms: int) -> None:
        self.origin, self.front_ms, self.sent_at_ms = origin, front_ms, now_ms
        self.amended, self.due_at_ms = False, 0

    def voters(self, newest_ms: Ints, heard_ms: Ints, now_ms: int) -> Ints:
        """The routers that the clock follows: those still being heard, less those long left behind."""
        heard = heard_ms >= heard_ms.max() - 2 * self.polling_ms - GRACE_MARGIN_MS
        current = newest_ms > now_ms - HOUR_MS
        # Once the wall clock bears a mesh out, imported history cannot outvote it.
        voters = np.flatnonzero(
            current if self.front_ms > now_ms - HOUR_MS and current.any() else heard & (newest_ms > 0)
        )
        while (behind := newest_ms[voters] < median(newest_ms[voters]) - HOUR_MS).any():
            voters = voters[~behind]
        return voters

    def has_stragglers(self, roster: Roster, origin: int) -> bool:
        newest_ms, origin_ms = roster.ports["newest_ms"], origin * self.window_ms
        return bool(((newest_ms < origin_ms) & (newest_ms >= origin_ms - 1.5 * self.polling_ms)).any())


def median(values: Ints) -> int:
    return int(np.partition(values, len(values) // 2)[len(values) // 2])
