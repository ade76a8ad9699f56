"""What the consumer hands to an agent: everything that one poll brought, as a single event; and how often."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

# A fetch spends one point of a pace's allowance, and up to three if it has many messages.
POINTS_PER_S, MOST_POINTS = 10, 150
MESSAGES_PER_POINT = 10
STEADY_MESSAGES = 20
"""A rest that gathers this many is followed by another."""
MESSAGES_PER_REST, MOST_RESTS = 100, 5
"""A stream rests once for each so many messages a second, up to that many times in a row."""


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
    rest_s: float = 0
    """How long the partition now goes unread; see `Pace`."""
    commit: int | None = None
    """Set by the agent, once the broker holds everything that the messages before this offset caused.

    Zero has the partition read again from its start.
    """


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

    async def handle(self, handler: Callable[[Delivery], Awaitable[None]]) -> None:
        """Faust would restart an agent that raises and carry on. The consumer must hear of it instead."""
        try:
            await handler(self)
        except Exception as error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)


@dataclass
class Pace:
    """Lets a steady stream gather between reads, since a fetch costs as much as a thousand records.

    A small mesh, a single poll of many routers and a backlog are all read at once, as they need few fetches.
    Other streams rest for `rest_s`, and a thick one longer: by degrees, so that a burst's end is soon read.
    """

    rest_s: float
    allowance: float = MOST_POINTS
    read_at_s: float = 0.0
    rests_until_s: float = 0.0

    def count(self, fetches: list[Fetch], now_s: float) -> None:
        """Take note of one poll of the partitions that share this pace, and tell each how long it rests."""
        sizes = [len(fetch.values) for fetch in fetches if fetch.values]
        if sizes and not any(fetch.lag for fetch in fetches):
            since_s = now_s - self.read_at_s
            has_just_rested = self.read_at_s < self.rests_until_s > now_s - self.rest_s
            spent = sum(min(1 + size // MESSAGES_PER_POINT, 3) for size in sizes)
            left = min(self.allowance + since_s * POINTS_PER_S, MOST_POINTS) - spent
            self.allowance, self.read_at_s = max(left, 0), now_s
            if has_just_rested and sum(sizes) >= STEADY_MESSAGES:
                rests = min(sum(sizes) / max(since_s, 1e-3) / MESSAGES_PER_REST, MOST_RESTS)
                rest_s = max(min(rests * self.rest_s, 2 * since_s), self.rest_s)
                self.rests_until_s = max(now_s + rest_s, self.rests_until_s)
            elif left < 0:
                self.rests_until_s = now_s + self.rest_s
        for fetch in fetches:
            fetch.rest_s = max(self.rests_until_s - now_s, 0)
