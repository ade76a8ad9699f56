"""A producer that sends whole batches, and returns only once the broker has acknowledged them.

| The broker | The outbox |
| --- | --- |
| is away, or busy | tries again, for as long as its patience lasts |
| finds a batch too large | learns the topic's limit, sends smaller batches and splits what can be split |
| finds one message too large | sends the others, and then raises `TooLarge` |
| refuses a topic as such | raises `Undeliverable`; in a worker, only after some time to put it right |
| has lost a topic | in a worker, creates it again |
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from streams.errors import MeshcastError
from streams.runtime.kafka.connection import check_broker, client_options
from streams.runtime.kafka.topics import ensure_topics, largest_batch
from streams.settings import Settings

log = logging.getLogger(__name__)

Value = bytes | memoryview
Split = Callable[[bytes], Sequence[bytes]]
"""Makes several messages of one, or returns it alone if it cannot."""

MAX_VALUE_BYTES = 900_000
"""Safely under the 1 MB that a broker accepts by default."""
LEAST_LIMIT_BYTES = 1_024
"""A topic that takes less than this takes nothing that is of use."""
LONGEST_PAUSE_S = 2.0
REFUSAL_PATIENCE_S = 120
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
"""In the order of Kafka's numbers for them."""


class Outgoing(NamedTuple):
    key: bytes
    value: Value | None
    split: Split | None


class Undeliverable(MeshcastError):
    """Nothing can be stored on a topic."""


class TooLarge(MeshcastError):
    """These messages, each with its topic's name after the prefix, were not stored. All the others were."""

    def __init__(self, messages: list[tuple[str, Outgoing]], settings: Settings) -> None:
        self.messages = messages
        name, (key, value, _) = messages[0]
        super().__init__(
            f"A message of {len(value or b''):,} bytes for {key.decode(errors='replace')!r} is too large for "
            f"{settings.topic(name)}: raise that topic's max.message.bytes."
        )


@lru_cache(maxsize=1 << 20)
def key_hash(key: bytes) -> int:
    """The hash by which Kafka's Java client chooses a partition."""
    return int(murmur2(key)) & 0x7FFFFFFF


def halve_lines(lines: bytes) -> list[bytes]:
    """A `Split` for JSON Lines."""
    found = lines.splitlines()
    return [b"\n".join(half) for half in (found[: len(found) // 2], found[len(found) // 2 :]) if half]


class Outbox:
    """Messages with one key, or for one partition, are stored in the order in which they were added.

    A failed delivery is tried again for `patience_s`, or for ever if None, so one may be stored twice.
    A worker passes `problems`, in which a topic has a sentence for as long as deliveries to it fail.
    """

    def __init__(
        self,
        settings: Settings,
        compression: str = "none",
        patience_s: float | None = 60,
        problems: dict[str, str] | None = None,
    ) -> None:
        self.settings, self.patience_s, self.problems = settings, patience_s, problems
        self.codec = settings.compression or compression
        self.waiting: dict[tuple[str, int | None], list[Outgoing]] = defaultdict(list)
        self.limits: dict[str, int] = {}
        """The size of a batch, for each topic that has refused a larger one."""
        self.ends: dict[tuple[str, int], int] = {}
        """For each partition, the offset after the last batch that it acknowledged."""
        self.truncated: set[tuple[str, int]] = set()
        """The partitions whose offsets have gone back, so that what was stored on them is gone."""

    async def __aenter__(self) -> Self:
        self.producer = AIOKafkaProducer(
            **client_options(self.settings), acks="all", request_timeout_ms=15_000
        )
        try:
            await self.persist("the broker", self.producer.start)
        except BaseException:
            await self.producer.stop()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.producer.stop()

    def limit(self, topic: str) -> int:
        """The size of a value that the topic takes, for all that is known."""
        return self.limits.get(topic, MAX_VALUE_BYTES)

    def add(
        self,
        topic: str,
        key: bytes,
        value: Value | None,
        partition: int | None = None,
        split: Split | None = None,
    ) -> None:
        """`topic` is the name after the prefix. A value of None is a tombstone."""
        if split and value and len(value) > self.limit(topic) and len(parts := split(bytes(value))) > 1:
            for part in parts:
                self.add(topic, key, part, partition, split)
        else:
            self.waiting[topic, partition].append(Outgoing(key, value, split))

    async def flush(self) -> None:
        waiting, self.waiting = self.waiting, defaultdict(list)
        refused = await asyncio.gather(*(self.send(*place, some) for place, some in waiting.items()))
        found = [(topic, each) for (topic, _), some in zip(waiting, refused, strict=True) for each in some]
        if found:
            raise TooLarge(found, self.settings)

    async def send(self, topic: str, partition: int | None, messages: list[Outgoing]) -> list[Outgoing]:
        """Return the messages that are too large."""
        if partition is not None:
            return await self.send_in_order(topic, partition, messages)
        name = self.settings.topic(topic)
        count = len(await self.persist(name, partial(self.producer.partitions_for, name)))
        by_partition: dict[int, list[Outgoing]] = defaultdict(list)
        for message in messages:
            by_partition[key_hash(message.key) % count].append(message)
        refused = await asyncio.gather(*(self.send_in_order(topic, *each) for each in by_partition.items()))
        return [message for some in refused for message in some]

    async def send_in_order(self, topic: str, partition: int, messages: list[Outgoing]) -> list[Outgoing]:
        name, sent, refused = self.settings.topic(topic), 0, []

        async def send_batch() -> int:
            """Return how many more messages are dealt with. None are, if they have to be packed again."""
            if partition not in await self.producer.partitions_for(name):
                await self.producer.client.force_metadata_update()
                raise errors.UnknownTopicOrPartitionError
            batch = BatchBuilder(self.limit(topic), CODECS.index(self.codec), is_transactional=False)
            # A batch takes its first message whatever the size.
            for at in range(sent, len(messages)):
                if batch.append(key=messages[at].key, value=messages[at].value, timestamp=None) is None:
                    break
            count: int = batch.record_count()
            size = batch.size()
            try:
                stored = await (await self.producer.send_batch(batch, name, partition=partition))
            except errors.MessageSizeTooLargeError, errors.RecordListTooLargeError:
                if not await self.learn_limit(topic, size):
                    raise
                key, value, split = messages[sent]
                if count > 1:
                    return 0
                if split and len(parts := split(bytes(value or b""))) > 1:
                    messages[sent : sent + 1] = [Outgoing(key, part, split) for part in parts]
                    return 0
                refused.append(messages[sent])
                return 1
            if stored.offset < self.ends.get((name, partition), 0):
                self.truncated.add((topic, partition))
            self.ends[name, partition] = stored.offset + count
            return count

        while sent < len(messages):
            sent += await self.persist(name, send_batch)
        return refused

    async def learn_limit(self, topic: str, refused_bytes: int) -> bool:
        """Return whether the topic takes batches of any use."""
        if refused_bytes > self.limit(topic) and topic in self.limits:
            return True
        told = None
        with suppress(MeshcastError):
            told = await largest_batch(self.settings, self.settings.topic(topic))
        # A broker may compress a batch anew, or have a lower limit than the one that it tells.
        limit = told if told and told < refused_bytes else refused_bytes // 2
        if limit < LEAST_LIMIT_BYTES:
            self.limits.pop(topic, None)
            return False
        # This leaves room for a key and for Kafka's own headers.
        self.limits[topic] = min(limit * 9 // 10 - 200, MAX_VALUE_BYTES)
        return True

    async def persist(self, target: str, attempt: Callable[[], Awaitable[Any]]) -> Any:
        began, pause_s, fault = monotonic(), 0.05, None
        refused_since: float | None = None
        while True:
            try:
                result = await attempt()
            except errors.KafkaError as error:
                fault = await self.diagnose(error)
            else:
                if fault and self.problems:
                    self.problems.pop(target, None)
                return result
            sentence = f"Cannot deliver to {target} ({type(fault).__name__}): {self.advice(fault)}."
            is_missing = isinstance(fault, errors.UnknownTopicOrPartitionError)
            is_refusal = isinstance(fault, errors.BrokerResponseError) and (is_missing or not fault.retriable)
            refused_since = (refused_since or monotonic()) if is_refusal else None
            if (refused_since and monotonic() - refused_since >= self.refusal_patience_s(target, fault)) or (
                self.patience_s is not None and monotonic() - began > self.patience_s
            ):
                raise Undeliverable(sentence)
            log.warning("%s Trying again.", sentence)
            if self.problems is not None:
                self.problems[target] = sentence
                if is_missing:
                    with suppress(MeshcastError):
                        await ensure_topics(self.settings, is_running=True)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    async def diagnose(self, error: errors.KafkaError) -> errors.KafkaError:
        """aiokafka also calls a topic unknown when it could reach no broker to ask."""
        if isinstance(error, errors.UnknownTopicOrPartitionError):
            try:
                await check_broker(self.settings)
            except MeshcastError:
                return errors.KafkaConnectionError()
        return error

    def refusal_patience_s(self, topic: str, fault: errors.BrokerResponseError) -> float:
        """Someone may be changing a topic that has worked. A login that never could write there is wrong."""
        has_worked = any(name == topic for name, _ in self.ends)
        if isinstance(fault, errors.TopicAuthorizationFailedError) and not has_worked:
            return 0
        return REFUSAL_PATIENCE_S if has_worked or fault.retriable or self.problems is not None else 0

    def advice(self, fault: errors.KafkaError) -> str:
        match fault:
            case errors.TopicAuthorizationFailedError():
                return "grant this login Write on that topic"
            case errors.MessageSizeTooLargeError() | errors.RecordListTooLargeError():
                return "raise that topic's max.message.bytes"
            case errors.UnknownTopicOrPartitionError():
                return "create that topic, or let a worker do so"
            # aiokafka has no name for the code with which a broker turns a codec down.
            case errors.UnknownError() | errors.UnsupportedForMessageFormatError():
                return f"if the broker does not take {self.codec}, choose another MESHCAST_COMPRESSION"
        return f"check Kafka at {self.settings.broker}"
