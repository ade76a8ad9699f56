"""What the consumer hands to an agent: everything that one poll brought, as a single event."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field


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
