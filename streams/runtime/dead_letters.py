"""Publishes refusals; `schemas.outputs.DeadLetter` describes the result."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from schemas.outputs import SCHEMA
from streams.batch import Batch, Refusal
from streams.runtime.kafka.outbox import Outbox, TooLarge
from streams.runtime.status import WorkerStatus
from streams.runtime.wire import InputPartition

# One message can hold a million bad lines, and must not cause a million letters.
LETTERS_PER_CAUSE = 1_000


def send_dead_letters(
    outbox: Outbox, status: WorkerStatus, source: InputPartition, refusals: Iterable[Refusal]
) -> None:
    for refusal, records in condensed(refusals):
        status.refusals[refusal.code] += records
        status.refused.add(refusal, records, time.time())
        known = {name: value for name, value in refusal._asdict().items() if value is not None}
        place = {"topic": source.topic, "partition": source.partition, "offset": known.pop("position")}
        letter = msgspec.json.encode({"schema": SCHEMA, **known, **place, "records": records})
        outbox.add("dead-letters", source.topic.encode(), letter)


def refuse_batch(batch: Batch, code: str, reason: str) -> Iterator[Refusal]:
    for position in [*batch.readings.position.tolist(), *batch.topology.position.tolist()]:
        yield Refusal(position, code, reason, batch.mesh)


def condensed(refusals: Iterable[Refusal]) -> Iterator[tuple[Refusal, int]]:
    """Past the limit, one letter stands for the rest of a message's records that have the same cause."""
    counts: Counter[tuple[int, str]] = Counter()
    rest: dict[tuple[int, str], Refusal] = {}
    for refusal in refusals:
        cause = refusal.position, refusal.code
        counts[cause] += 1
        if counts[cause] <= LETTERS_PER_CAUSE:
            yield refusal, 1
        else:
            rest.setdefault(cause, refusal)
    for cause, refusal in rest.items():
        yield refusal, counts[cause] - LETTERS_PER_CAUSE


async def flush_what_fits(outbox: Outbox, status: WorkerStatus) -> None:
    """For messages on which no others depend: one that is too large is reported, and left out."""
    try:
        await outbox.flush()
    except TooLarge as error:
        status.report(f"/size/{error.messages[0][0]}", str(error))
