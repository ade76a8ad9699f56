"""Where `publish`, `collect` and `backfill` send their records: to Kafka, or to standard output."""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import chain

from streams.batch import Batch
from streams.ingest.polling.encode import Message, topology_messages, traffic_slices
from streams.runtime.kafka.connection import check_broker
from streams.runtime.kafka.outbox import Outbox, halve_lines
from streams.runtime.kafka.topics import ensure_inputs
from streams.settings import Settings


class Sink:
    def __init__(self, outbox: Outbox | None) -> None:
        self.outbox = outbox
        self.sent: Counter[str] = Counter()
        """Records, by topic."""
        self._flushing = asyncio.Lock()

    async def send(
        self, batches: Sequence[Batch], advance: Callable[[float], None] = lambda share: None
    ) -> None:
        """Return once all is stored. Topology goes first, so that the first forecast has its graph."""
        total, done = sum(len(batch.readings) + len(batch.topology) for batch in batches), 0
        topology = [message for batch in batches for message in topology_messages(batch)]
        for messages in chain([topology], *map(traffic_slices, batches)):
            if messages:
                await self.deliver(messages)
                done += sum(message.records for message in messages)
                advance(done / total)

    async def deliver(self, messages: Sequence[Message]) -> None:
        if self.outbox is None:
            sys.stdout.buffer.writelines(message.value for message in messages)
            sys.stdout.buffer.flush()
        else:
            for message in messages:
                self.outbox.add(message.topic, message.key, message.value, split=halve_lines)
            # Whoever flushes takes along what others have added meanwhile.
            async with self._flushing:
                await self.outbox.flush()
        for message in messages:
            self.sent[message.topic] += message.records

    def summary(self) -> str:
        if self.outbox is None:
            return f"Wrote {self.sent.total():,} records."
        topic = self.outbox.settings.topic
        counts = ", ".join(f"{count:,} to {topic(name)}" for name, count in sorted(self.sent.items()))
        return f"Published {self.sent.total():,} records{': ' if counts else ''}{counts}."


@asynccontextmanager
async def open_sink(
    settings: Settings, to_stdout: bool = False, patience_s: float | None = 60
) -> AsyncIterator[Sink]:
    if to_stdout:
        yield Sink(None)
        return
    await check_broker(settings)
    await ensure_inputs(settings)
    async with Outbox(settings, "zstd", patience_s) as outbox:
        yield Sink(outbox)
