"""The stateless stage: input messages in, batches and dead letters out."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence

from schemas.inputs import TOPICS, Kind
from schemas.limits import MAX_BATCH_BYTES
from streams.batch import Batch, Refusal
from streams.ingest.decoder import Intake
from streams.ingest.messages import read_messages
from streams.runtime.dead_letters import flush_what_fits, refuse_batch, send_dead_letters
from streams.runtime.delivery import Delivery, Fetch
from streams.runtime.kafka.outbox import Outbox, TooLarge, key_hash
from streams.runtime.status import WorkerStatus
from streams.runtime.wire import InputPartition, halve_batch, pack, unpack

log = logging.getLogger(__name__)
KINDS = {topic: kind for kind, topic in TOPICS.items()}
OVERSIZED = f"Messages that are compressed together must unpack to at most {MAX_BATCH_BYTES >> 20} MiB."


class Ingest:
    def __init__(self, public: Outbox, internal: Outbox, status: WorkerStatus) -> None:
        self.public, self.internal, self.status = public, internal, status

    async def handle(self, delivery: Delivery) -> None:
        # Topology goes first, so that a round sees the graph that was sent along with its traffic.
        for fetch in sorted(delivery.fetches, key=lambda fetch: fetch.topic.endswith(".traffic")):
            if fetch.values or fetch.oversized:
                self.pass_on(fetch)
                await asyncio.sleep(0)
        try:
            await self.internal.flush()
        except TooLarge as error:
            reason = f"The record is too large for {self.internal.settings.topic('batches')}."
            for _, message in error.messages:
                batch, source, _ = unpack(bytes(message.value or b""))
                send_dead_letters(self.public, self.status, source, refuse_batch(batch, "too_large", reason))
        await flush_what_fits(self.public, self.status)
        for fetch in delivery.fetches:
            fetch.commit = fetch.next_offset

    def pass_on(self, fetch: Fetch) -> None:
        source = InputPartition(fetch.topic, fetch.partition, round(fetch.rest_s * 1000))
        kind = KINDS[fetch.topic.rpartition(".")[2]]
        refusals = (Refusal(offset, "batch_too_large", OVERSIZED) for offset in fetch.oversized)
        send_dead_letters(self.public, self.status, source, refusals)
        for intake, batches in decode(fetch.values, fetch.offsets, kind, time.time_ns() // 1_000_000):
            for batch in batches:
                self.status.records += len(batch.readings) + len(batch.topology)
                # A mesh stays with its state, whatever becomes of the topic's partitions meanwhile.
                partition = key_hash(key := batch.mesh.encode()) % self.internal.settings.partitions
                for value in pack(batch, source, behind=bool(fetch.lag)):
                    self.internal.add("batches", key, value, partition, halve_batch)
            self.status.repairs += intake.repairs
            send_dead_letters(self.public, self.status, source, intake.refusals)


def decode(
    values: Sequence[bytes], offsets: Sequence[int], kind: Kind, now_ms: int
) -> Iterator[tuple[Intake, list[Batch]]]:
    """Should a message ever make a reader raise, find it by halving, so that it stops no other."""
    intake = Intake(now_ms, kind)
    try:
        read_messages(intake, values, offsets)
        yield intake, intake.batches()
    except Exception as error:
        if half := len(values) // 2:
            yield from decode(values[:half], offsets[:half], kind, now_ms)
            yield from decode(values[half:], offsets[half:], kind, now_ms)
            return
        log.warning("A message made its reader raise %s.", type(error).__name__)
        intake = Intake(now_ms, kind)
        intake.refuse(offsets[0], "unreadable", f"The message could not be read ({type(error).__name__}).")
        yield intake, []
