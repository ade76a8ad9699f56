"""Works out what-ifs beside the rounds, within a share of the worker's time.

The budget is a token bucket of seconds: it fills at TIME_SHARE, up to BURST_S, and each what-if takes out
the time that it took. While it is empty, questions are refused at once.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import msgspec

from streams.errors import MeshcastError
from streams.rounds.round import Round

TIME_SHARE, BURST_S = 0.25, 10.0
MAX_CHANGES = 100
MAX_WAITING = 8
# The pages of one answer, and a dashboard's map and charts, all ask for the same what-if.
KEPT_PER_ROUND = 4


class OverBudgetError(MeshcastError):
    pass


class Changes(msgspec.Struct, frozen=True):
    """Links and routes are pairs of names, end to end. They need no separator, so a name may be anything."""

    fail_link: tuple[str, ...] = ()
    fail_router: tuple[str, ...] = ()
    route: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.fail_link) % 2:
            raise ValueError("a link takes fail_link twice, once for each of its ends")
        if len(self.route) % 2:
            raise ValueError("a route takes route twice, for the router and then for its next hop")
        if len(self) > MAX_CHANGES:
            raise ValueError(f"a what-if may have {MAX_CHANGES} changes, not {len(self)}")

    def __len__(self) -> int:
        return len(self.fail_router) + (len(self.fail_link) + len(self.route)) // 2


def pairs(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return list(zip(names[::2], names[1::2], strict=True))


class WhatIfs:
    def __init__(self) -> None:
        self.thread, self.waiting = ThreadPoolExecutor(1, "what-if"), 0
        self.budget_s, self.counted_at_s = BURST_S, time.monotonic()
        self.kept: WeakKeyDictionary[Round, dict[Changes, Round]] = WeakKeyDictionary()

    async def ask(self, actual: Round, changes: Changes) -> Round:
        if not changes:
            return actual
        if self.waiting >= MAX_WAITING:
            raise OverBudgetError(f"{MAX_WAITING} what-ifs are waiting already: try again in a moment.")
        self.waiting += 1
        try:
            return await asyncio.wrap_future(self.thread.submit(self.work_out, actual, changes))
        finally:
            self.waiting -= 1

    def work_out(self, actual: Round, changes: Changes) -> Round:
        kept = self.kept.setdefault(actual, {})
        if changes in kept:
            return kept[changes]
        began_s = time.monotonic()
        self.budget_s = min(BURST_S, self.budget_s + TIME_SHARE * (began_s - self.counted_at_s))
        self.counted_at_s = began_s
        if self.budget_s < 0:
            raise OverBudgetError(
                f"What-ifs may take {TIME_SHARE:.0%} of a worker's time, and have had that: "
                f"try again in {1 - self.budget_s / TIME_SHARE:.0f} s."
            )
        try:
            outcome = actual.what_if(
                pairs(changes.fail_link), changes.fail_router, dict(pairs(changes.route))
            )
            # A round makes its tables when they are first read, which belongs in the budget too.
            outcome.marker(0)
        finally:
            self.budget_s -= time.monotonic() - began_s
        if len(kept) == KEPT_PER_ROUND:
            del kept[next(iter(kept))]
        return kept.setdefault(changes, outcome)
