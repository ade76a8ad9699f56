"""Each router's next hop over time, as facts: the key is the router and the time of a report.

A late report can split a run of repeats in two, so the repeats are kept for as long as there is room:

    reports       A   A   A   A            and then, late, B
    changes       A     B A                the third report tells when A was back

A large log joins each run of older repeats into one fact, whose `time_ms` is that of the last of them. A late
report inside such a run is ignored, as a late sample is in a window that is already full.
"""

import numpy as np

from schemas.columns import Ints, Mask, run_starts
from schemas.limits import MAX_ROUTE_CHANGES
from topology.facts import FIRST, Facts
from topology.links import RouteLog

TIME = (1 << FIRST) - 1
ROOM_FOR_REPEATS = 100_000
RECENT_MS = 15 * 60_000
"""Repeats this close to their router's newest report are never joined."""
LONGEST_PAUSE_MS = 60 * 60_000
"""A longer silence ends a run, and late reports may fill it."""


def changes(log: Facts) -> RouteLog:
    """The reports that differ from the one before."""
    rows = np.flatnonzero(~is_ignored(log))
    router, next_hop = log.key[rows] >> FIRST, log.value[rows].astype(np.int64)
    return without_repeats(RouteLog(router, log.key[rows] & TIME, next_hop))


def without_repeats(log: RouteLog) -> RouteLog:
    return log[(np.diff(log.router, prepend=-1) != 0) | (np.diff(log.next_hop, prepend=0) != 0)]


def is_ignored(log: Facts) -> Mask:
    reached = np.maximum.accumulate(log.key & ~TIME | log.time_ms)
    return log.key <= np.append(-1, reached)[:-1]


def last_rows(log: Facts) -> Ints:
    """For each fact, the row of its router's newest."""
    starts = run_starts(log.key >> FIRST)
    counts = np.diff(starts, append=len(log))
    return np.repeat(starts + counts - 1, counts)


def thin(log: Facts) -> None:
    """Join the runs. If the log is still past its limit, those who flap most lose their oldest changes."""
    log.drop(is_ignored(log))
    last = last_rows(log)
    repeats = np.zeros(len(log), bool)
    repeats[1:] = (last[1:] == last[:-1]) & (log.value[1:] == log.value[:-1])
    repeats[1:] &= (log.key[1:] & TIME) - log.time_ms[:-1] <= LONGEST_PAUSE_MS
    repeats &= log.time_ms < log.time_ms[last] - RECENT_MS
    until_ms = np.maximum.reduceat(log.time_ms, np.flatnonzero(~repeats))
    log.drop(repeats)
    log.unsaved |= until_ms > log.time_ms
    log.time_ms = until_ms
    if len(log) > MAX_ROUTE_CHANGES:
        last = last_rows(log)
        log.drop(last - np.arange(len(log)) >= MAX_ROUTE_CHANGES // len(run_starts(last)))


def expire(log: Facts, before_ms: int) -> None:
    """Drop what is older than the report that was in force at that time."""
    log.drop(is_ignored(log))
    log.drop(np.flatnonzero((np.diff(log.key >> FIRST) == 0) & (log.key[1:] & TIME <= before_ms)))
