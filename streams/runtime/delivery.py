"""What the consumer hands to an agent: everything that one poll brought, as a single event; and how often."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

FETCHES_PER_S, FETCHES_AT_ONCE = 10, 200
STEADY_MESSAGES = 100


@dataclass
class Fetch:
    """The new messages of one partition, of which there may be none."""

    topic: str
    partition: int
    values: list[bytes] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    oversized: list[int] = field(default_factory=list)
    """The first offset of each batch that was passed over, because it does not unpack within the limit."""
    next_offset: int | None = None
    lag: int | None = None
    """How many more messages wait, if the broker has said."""
    commit: int | None = None
    """Set by the agent, once the broker holds everything that the messages before this offset caused."""


@dataclass
class Delivery:
    fetches: list[Fetch]
    backlog: bool
    """Whether this worker knows of input that has not reached the meshes yet."""
    still_member: Callable[[], Awaitable[bool]]
    """Asks the broker whether this worker's partitions are still its own."""
    is_last: bool = False
    """The partitions are about to move, or the worker to stop."""
    done: asyncio.Future[None] = field(default_factory=asyncio.Future)

    async def handle(self, handler: Callable[["Delivery"], Awaitable[None]]) -> None:
        """Faust would restart an agent that raises and carry on. The consumer must hear of it instead."""
        try:
            await handler(self)
        except Exception as error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)


@dataclass
class Pace:
    """Lets a steady stream gather for `rest_s` between reads: a fetch costs as much as some hundred records.

    A small mesh, a single poll of many routers and a backlog are all read at once, as they need few fetches.
    """

    rest_s: float
    allowance: float = FETCHES_AT_ONCE
    read_at_s: float = 0.0
    rests_until_s: float = 0.0

    def count(self, fetches: list[Fetch], now_s: float) -> None:
        """Take note of one poll of the partitions that share this pace."""
        if not (sizes := [len(fetch.values) for fetch in fetches if fetch.values]):
            return
        has_just_rested = self.read_at_s < self.rests_until_s > now_s - self.rest_s
        earned = (now_s - self.read_at_s) * FETCHES_PER_S
        self.allowance, self.read_at_s = min(self.allowance + earned, FETCHES_AT_ONCE) - len(sizes), now_s
        is_steady = self.allowance < 0 or (has_just_rested and sum(sizes) >= STEADY_MESSAGES)
        self.allowance = max(self.allowance, 0)
        if is_steady and not any(fetch.lag for fetch in fetches):
            self.rests_until_s = now_s + self.rest_s
