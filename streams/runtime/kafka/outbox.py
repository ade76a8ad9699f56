"""A producer that sends whole batches, and returns only once the broker has acknowledged them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2

from streams.errors import MeshcastError
from streams.runtime.kafka.connection import client_options
from streams.settings import Settings

log = logging.getLogger(__name__)
Message = tuple[bytes | None, bytes | memoryview | None]

MAX_VALUE_BYTES = 900_000
"""Safely under the 1 MB that a broker accepts by default."""
LONGEST_PAUSE_S = 2.0


@lru_cache(maxsize=1 << 19)
def key_hash(key: bytes) -> int:
    """The hash by which Kafka's Java client chooses a partition."""
    return int(murmur2(key)) & 0x7FFFFFFF


class Outbox:
    """Messages with one key, or for one partition, are stored in the order in which they were added.

    A failed delivery is tried again for `patience_s`, or for ever if None, so one may be stored twice.
    """

    def __init__(
        self, settings: Settings, compression: str | None = None, patience_s: float | None = 60
    ) -> None:
        self.settings, self.compression, self.patience_s = settings, compression, patience_s
        self.waiting: dict[str, list[tuple[int, Message]]] = defaultdict(list)
        self.failures = 0

    async def __aenter__(self) -> Self:
        self.producer = AIOKafkaProducer(
            **client_options(self.settings),
            acks="all",
            compression_type=self.compression,
            max_batch_size=MAX_VALUE_BYTES,
            request_timeout_ms=15_000,
        )
        await self.persist("the broker", self.producer.start)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.producer.stop()

    def add(
        self, topic: str, key: bytes, value: bytes | memoryview | None, partition: int | None = None
    ) -> None:
        """`topic` is the name after the prefix. A value of None is a tombstone."""
        self.waiting[topic].append((key_hash(key) if partition is None else partition, (key, value)))

    async def flush(self) -> None:
        waiting, self.waiting = self.waiting, defaultdict(list)
        await asyncio.gather(
            *(self.send(self.settings.topic(topic), some) for topic, some in waiting.items())
        )

    async def send(self, topic: str, messages: list[tuple[int, Message]]) -> None:
        count = len(await self.persist(topic, lambda: self.producer.partitions_for(topic)))
        partitions: dict[int, list[Message]] = defaultdict(list)
        for choice, message in messages:
            partitions[choice % count].append(message)
        await asyncio.gather(*(self.send_in_order(topic, *entry) for entry in partitions.items()))

    async def send_in_order(self, topic: str, partition: int, messages: list[Message]) -> None:
        sent = 0

        async def send_batch() -> int:
            batch = self.producer.create_batch()
            for at in range(sent, len(messages)):
                key, value = messages[at]
                if batch.append(key=key, value=value, timestamp=None) is None:
                    break
            await (await self.producer.send_batch(batch, topic, partition=partition))
            return int(batch.record_count())

        while sent < len(messages):
            sent += await self.persist(topic, send_batch)

    async def persist(self, target: str, attempt: Callable[[], Awaitable[Any]]) -> Any:
        clock, pause_s = asyncio.get_running_loop().time, 0.05
        began = clock()
        while True:
            try:
                return await attempt()
            except KafkaError as error:
                self.failures += 1
                cause = f"Cannot deliver to {target} ({type(error).__name__})"
                if self.patience_s is not None and clock() - began > self.patience_s:
                    raise MeshcastError(f"{cause}: check Kafka at {self.settings.broker}.") from None
                log.warning("%s; trying again.", cause)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
