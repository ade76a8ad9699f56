"""Messages packed once, so that the same bytes can be put on a topic in a second or two."""

import asyncio
from collections.abc import Iterable

from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder

from benchmarks.polls import Message
from benchmarks.rig import PARTITIONS, Trial
from streams.runtime.kafka.outbox import key_hash

BATCH_BYTES = 128 << 10


def new_batch() -> BatchBuilder:
    return BatchBuilder(batch_size=BATCH_BYTES, compression_type=0, is_transactional=False)


class Backlog:
    def __init__(self, messages: Iterable[Message]) -> None:
        self.partitions = [[new_batch()] for _ in range(PARTITIONS)]
        for key, value in messages:
            batches = self.partitions[key_hash(key) % PARTITIONS]
            while batches[-1].append(key=key, value=value, timestamp=None) is None:
                batches.append(new_batch())

    def send(self, trial: Trial, topic: str = "traffic") -> list[int]:
        """Return the broker's time, in ms, at which it stored each batch."""
        stored_ms: list[int] = []

        async def send_partition(producer: AIOKafkaProducer, number: int) -> None:
            for batch in self.partitions[number]:
                if batch.record_count():
                    receipt = await producer.send_batch(batch, trial.topic(topic), partition=number)
                    stored_ms.append((await receipt).timestamp)

        async def send_all() -> None:
            async with AIOKafkaProducer(bootstrap_servers=trial.address, acks="all") as producer:
                await asyncio.gather(*(send_partition(producer, number) for number in range(PARTITIONS)))

        asyncio.run(send_all())
        return stored_ms
