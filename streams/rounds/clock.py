"""Decides when a mesh's round goes out, and for which origin.

Two clocks are in play. The *wall clock* is the worker's, and names that end in `_at_ms` are read from it. The
*mesh's clock* is what its routers' timestamps say; it runs on with the wall clock when they fall quiet, so
replayed history has rounds just as live traffic does. A router is *in* once it has a sample at or after the
origin.

    time
     |   what happens                             event          state after it
     |   the mesh's clock passes the origin                      SENT
     |   nine routers in ten are in               NEW_ORIGIN     LINGERING
     |   a second passes, and `j` is still out    TIMEOUT        DUE          (or it comes: ALL_IN)
     |   the round goes out                       ROUND_SENT     SENT
     |   the sample of `j` arrives                LATE_TRAFFIC   AMENDED      (this would wait for the grace)
     |   a next hop changes                       REROUTE        REROUTED
     |   a second passes                          TIMEOUT        DUE
     v   the round goes out again                 ROUND_SENT     SENT

A new origin begins when nearly all of the usual routers are in, or the others have missed a poll, or else
when the grace is over. The round then lingers for the rest, but only while they are coming in or are known
to come a moment later. A router that missed the round before, because it is dead or its clock is slow, is
not waited for at all.
`streams.rounds.punctuality` tells which routers those are, and what the mesh's clock reads.

Every change of state is in `TRANSITIONS`, and `RoundClock.timeout_at_ms` says how long each state may last.
"""

from enum import Enum, auto

import numpy as np

from schemas.columns import Ints
from streams.rounds.punctuality import HOUR_MS, POLL_MARGIN_MS, Punctuality, Survey
from streams.series.index import SeriesIndex

# What belongs to one poll arrives with no longer pauses than this.
MOMENT_MS = 1_000
LONGEST_LINGER_MS = 10_000
# History is taken to be complete once it has stopped pouring in for a lull.
LULL_MS = 1_500
LONGEST_LULL_WAIT_MS = 60_000
# A round costs time in proportion to its routers, so a large mesh is amended less often.
AMEND_MS_PER_ROUTER = 2
# When so many windows of one series change at once, that is its history and not just a late sample.
BULK_WINDOWS = 6


class State(Enum):
    SENT = auto()
    """The newest round is out, and nothing has changed its input."""
    AMENDED = auto()
    """Late traffic has changed its input."""
    REROUTED = auto()
    """The routes have changed, which cannot wait as long."""
    LINGERING = auto()
    """A new origin has begun, and the last few routers may still come in."""
    DUE = auto()
    """The round goes out, unless the worker is catching up."""


class Event(Enum):
    NEW_ORIGIN = auto()
    ALL_IN = auto()
    LATE_TRAFFIC = auto()
    REROUTE = auto()
    TIMEOUT = auto()
    ROUND_SENT = auto()


# An event that a state does not list changes nothing.
TRANSITIONS = {
    State.SENT: {
        Event.NEW_ORIGIN: State.LINGERING,
        Event.LATE_TRAFFIC: State.AMENDED,
        Event.REROUTE: State.REROUTED,
    },
    State.AMENDED: {
        Event.NEW_ORIGIN: State.LINGERING,
        Event.REROUTE: State.REROUTED,
        Event.TIMEOUT: State.DUE,
    },
    State.REROUTED: {Event.NEW_ORIGIN: State.LINGERING, Event.TIMEOUT: State.DUE},
    State.LINGERING: {Event.NEW_ORIGIN: State.LINGERING, Event.ALL_IN: State.DUE, Event.TIMEOUT: State.DUE},
    State.DUE: {Event.NEW_ORIGIN: State.LINGERING, Event.ROUND_SENT: State.SENT},
}


class RoundClock:
    def __init__(self, window_ms: int, grace_ms: int | None) -> None:
        self.window_ms, self.chosen_grace_ms = window_ms, grace_ms
        self.punctuality = Punctuality(window_ms)
        self.state, self.entered_at_ms = State.SENT, 0

        self.origin = 0
        """The number of the newest round's first window."""
        self.front_ms = self.sent_at_ms = 0
        """The survey's front when that round went out, and when that was."""
        self.repeats = 0
        """How often that origin has gone out again."""
        self.routes = 0
        """A digest of the next hops and links that it saw, or 0 if that is unknown."""

        self.next_origin = 0
        """That of the round being prepared, or else `origin`."""
        self.begun_at_ms = self.last_in_at_ms = self.waiting_at_ms = 0
        """When that origin began, when a router last came in, and since when some round has been pending."""
        self.awaited = np.empty(0, np.int64)
        """The usual routers that are not in yet."""

        self.backlog, self.history_at_ms = False, -LULL_MS
        self.rest_ms = 0
        """How long the input goes unread between two fetches. That much quiet says nothing of the routers."""
        self.survey: Survey | None = None

    @property
    def grace_ms(self) -> int:
        usual_ms = self.punctuality.polling_ms + POLL_MARGIN_MS
        return usual_ms if self.chosen_grace_ms is None else self.chosen_grace_ms

    def surveyed(self, index: SeriesIndex, now_ms: int) -> Survey:
        self.survey = self.survey or self.punctuality.survey(index, self.origin, self.grace_ms, now_ms)
        return self.survey

    def catching_up(self, now_ms: int) -> bool:
        return self.backlog or now_ms < self.history_at_ms + LULL_MS

    def fire(self, event: Event, now_ms: int) -> None:
        if state := TRANSITIONS[self.state].get(event):
            self.state, self.entered_at_ms = state, now_ms

    # What the mesh tells its clock.

    def hear(self, is_history: bool, now_ms: int) -> None:
        self.survey = None
        if is_history:
            self.history_at_ms = now_ms

    def amend(self, index: SeriesIndex, changed: Ints, now_ms: int) -> None:
        """`changed` has the series of each window of the newest round's input that has changed.

        A router that is behind in every round would have every round sent twice, so it waits for the next.
        """
        if self.origin and len(changed):
            is_behind = self.punctuality.is_behind(index, self.surveyed(index, now_ms), self.origin, now_ms)
            if not is_behind[index["router"][changed]].all() or np.bincount(changed).max() >= BULK_WINDOWS:
                self.fire(Event.LATE_TRAFFIC, now_ms)

    def route(self, routes: int, now_ms: int) -> None:
        """`routes` is the digest as it is now."""
        if self.routes not in (0, routes):
            self.fire(Event.REROUTE, now_ms)

    def sent(self, index: SeriesIndex, routes: int, now_ms: int) -> None:
        survey, is_repeat = self.surveyed(index, now_ms), self.next_origin == self.origin
        if not is_repeat:
            self.punctuality.review(index, survey, self.next_origin, now_ms)
        self.origin, self.front_ms, self.sent_at_ms = self.next_origin, survey.front_ms, now_ms
        self.repeats, self.waiting_at_ms, self.survey = self.repeats + 1 if is_repeat else 0, 0, None
        self.routes = routes
        self.fire(Event.ROUND_SENT, now_ms)

    def skip(self) -> None:
        """The round that is due has no routers yet. It stays due, but has not been kept waiting."""
        self.waiting_at_ms = 0

    # The passing of time.

    def due(self, index: SeriesIndex, backlog: bool, now_ms: int) -> int | None:
        """The origin of the round to send now, if any. `backlog` says that more input is waiting."""
        self.backlog = backlog
        if not self.survey and not index["newest_ms"].any():
            return None
        survey = self.surveyed(index, now_ms)
        clock_ms = now_ms + min(survey.offset_ms, 0)
        reached_ms = survey.quorum_ms if now_ms < survey.overdue_at_ms else survey.front_ms
        origin = max(reached_ms, clock_ms - self.grace_ms) // self.window_ms
        # The origin goes back only when the clock had followed routers that turn out to be a few.
        is_new = origin > self.origin or survey.front_ms < self.front_ms - HOUR_MS
        if is_new and origin != self.next_origin:
            self.begin(index, survey, origin, now_ms)
        self.admit(index, now_ms)
        if self.state is State.LINGERING and not len(self.awaited) and not self.lacks_ports(index):
            self.fire(Event.ALL_IN, now_ms)
        if Event.TIMEOUT in TRANSITIONS[self.state] and now_ms >= self.timeout_at_ms(
            survey, len(index.routers)
        ):
            self.fire(Event.TIMEOUT, now_ms)
        return self.next_origin if self.state is State.DUE and not self.is_held(now_ms) else None

    def begin(self, index: SeriesIndex, survey: Survey, origin: int, now_ms: int) -> None:
        newest_ms, heard_at_ms = index["newest_ms"], index["heard_ms"]
        is_in = newest_ms >= origin * self.window_ms
        # A router that missed an origin that was skipped is no more waited for than if it had missed a round.
        skipped_ms = self.next_origin * self.window_ms if self.next_origin != self.origin else 0
        self.awaited = survey.usual[~is_in[survey.usual] & (newest_ms[survey.usual] >= skipped_ms)]
        self.punctuality.habits.delay_ms[is_in] = 0
        self.last_in_at_ms = int(heard_at_ms[is_in].max(initial=0))
        self.next_origin, self.begun_at_ms = origin, now_ms
        self.waiting_at_ms = self.waiting_at_ms or now_ms
        self.fire(Event.NEW_ORIGIN, now_ms)

    def admit(self, index: SeriesIndex, now_ms: int) -> None:
        """Note who has come in. This goes on after the round, so that the next knows whom to wait for."""
        is_in = index["newest_ms"][self.awaited] >= self.next_origin * self.window_ms
        if is_in.any():
            self.punctuality.habits.delay_ms[self.awaited[is_in]] = now_ms - self.begun_at_ms
            self.awaited, self.last_in_at_ms = self.awaited[~is_in], now_ms

    def lacks_ports(self, index: SeriesIndex) -> bool:
        """A router's interfaces are read together, but may arrive a moment apart."""
        newest_ms, origin_ms = index["reported_ms"], self.next_origin * self.window_ms
        behind = (newest_ms < origin_ms) & (newest_ms >= origin_ms - 1.5 * self.punctuality.polling_ms)
        return bool((index["newest_ms"][index["router"][behind]] >= origin_ms).any())

    def timeout_at_ms(self, survey: Survey, routers: int) -> int:
        if self.state is State.AMENDED:
            return self.sent_at_ms + self.grace_ms
        if self.state is State.REROUTED:
            # The pause doubles with each repeat, so that flapping routes cost a few rounds in a window.
            pause_ms = min(MOMENT_MS << self.repeats, self.grace_ms)
            pause_ms = max(pause_ms, AMEND_MS_PER_ROUTER * routers)
            return max(self.entered_at_ms + MOMENT_MS, self.sent_at_ms + pause_ms)
        delay_ms = self.punctuality.habits.delay_ms[self.awaited]
        # Over a tenth of the routers, such as one in a small mesh, are worth the whole grace.
        is_few = 10 * len(delay_ms) <= len(survey.usual)
        delay_ms = delay_ms[delay_ms <= (LONGEST_LINGER_MS if is_few else self.grace_ms)]
        usual_at_ms = self.begun_at_ms + int(delay_ms.max(initial=0)) + MOMENT_MS
        grace_over_at_ms = self.next_origin * self.window_ms + self.grace_ms - min(survey.offset_ms, 0)
        quiet_at_ms = min(self.last_in_at_ms + MOMENT_MS, self.waiting_at_ms + LONGEST_LINGER_MS)
        return max(min(usual_at_ms, grace_over_at_ms) if delay_ms.any() else 0, quiet_at_ms + self.rest_ms)

    def is_held(self, now_ms: int) -> bool:
        """A worker that is catching up skips outdated rounds, but sends one in each window's length."""
        self.waiting_at_ms = self.waiting_at_ms or now_ms
        if self.backlog and now_ms - (self.sent_at_ms or self.waiting_at_ms) < self.window_ms:
            return True
        # After a long stop the first round would come from the first fetch; give the backlog a moment.
        longest_ms = min(LONGEST_LULL_WAIT_MS, self.window_ms // 2)
        return self.catching_up(now_ms) and now_ms - self.waiting_at_ms < longest_ms

    # Saving.

    def saved(self) -> dict[str, int]:
        return {
            "origin": self.origin,
            "front_ms": self.front_ms,
            "sent_at_ms": self.sent_at_ms,
            "polling_ms": self.punctuality.polling_ms,
            "routes": self.routes,
            "amended": self.state is not State.SENT,
        }

    def restore(self, saved: dict[str, int]) -> None:
        self.origin = self.next_origin = saved["origin"]
        self.front_ms, self.sent_at_ms = saved["front_ms"], saved["sent_at_ms"]
        self.punctuality.polling_ms = saved["polling_ms"]
        # Version 1 kept no digest.
        self.routes = saved.get("routes", 0)
        self.state = State.AMENDED if saved["amended"] and self.origin else State.SENT
