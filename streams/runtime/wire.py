"""Batches as messages on the internal topic, where they wait for the owner of their mesh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from schemas.columns import compact
from schemas.inputs import RECORDS, Kind, Traffic
from streams.batch import Batch, Readings
from streams.errors import MeshcastError
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES

FORMAT = 1
DTYPES = {name: array.dtype.newbyteorder("<") for name, array in Readings.empty().arrays().items()}
ROWS_PER_MESSAGE = 16_000


class Source(msgspec.Struct, frozen=True):
    """The input partition that a batch came from."""

    topic: str
    partition: int


class Envelope(msgspec.Struct):
    format: int
    source: Source
    behind: bool
    """Whether more was waiting in that partition."""
    mesh: str
    node_ids: list[str]
    interfaces: list[str]
    columns: dict[str, memoryview]
    updates: list[tuple[int, Kind, dict[str, Any]]]
    peers: list[str] = []


def pack(batch: Batch, source: Source, behind: bool) -> Iterator[bytes]:
    if len(batch.readings) <= ROWS_PER_MESSAGE:
        columns = {
            name: compact(a).astype(DTYPES[name], copy=False).data
            for name, a in batch.readings.arrays().items()
        }
        updates: list[tuple[int, Kind, dict[str, Any]]] = [
            (at, one.kind, one.model_dump(by_alias=True, exclude_none=True)) for at, one in batch.updates
        ]
        envelope = Envelope(
            FORMAT,
            source,
            behind,
            batch.mesh,
            batch.node_ids,
            batch.interfaces,
            columns,
            updates,
            batch.peers,
        )
        value = msgspec.msgpack.encode(envelope)
        if len(value) <= MAX_VALUE_BYTES or max(len(batch.readings), len(updates)) <= 1:
            yield value
            return
    first, second = halves(batch)
    yield from pack(first, source, behind=True)
    yield from pack(second, source, behind)


def halves(batch: Batch) -> Iterator[Batch]:
    rows, updates = len(batch.readings) // 2, len(batch.updates) // 2
    for readings, some in (
        (batch.readings[:rows], batch.updates[:updates]),
        (batch.readings[rows:], batch.updates[updates:]),
    ):
        used = np.zeros(len(batch.node_ids), bool)
        used[readings.port] = True
        ports = np.flatnonzero(used).tolist()
        node_ids, interfaces, peers = (
            [names[port] for port in ports] for names in (batch.node_ids, batch.interfaces, batch.peers)
        )
        yield Batch(
            batch.mesh,
            node_ids,
            interfaces,
            replace(readings, port=(np.cumsum(used) - 1)[readings.port]),
            some,
            peers=peers,
        )


def unpack(value: bytes) -> tuple[Batch, Source, bool]:
    """Raises ValueError for a message that no worker wrote."""
    try:
        envelope = msgspec.msgpack.decode(value, type=Envelope)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None
    if envelope.format != FORMAT:
        raise MeshcastError(
            f"Another worker writes batches in format {envelope.format}: upgrade this one too."
        )
    columns = {name: np.frombuffer(column, DTYPES[name]) for name, column in envelope.columns.items()}
    readings = Readings.of(len(columns["port"]), **columns)
    records = ((at, RECORDS[kind].model_validate(fields)) for at, kind, fields in envelope.updates)
    updates = [(at, record) for at, record in records if not isinstance(record, Traffic)]
    return (
        Batch(envelope.mesh, envelope.node_ids, envelope.interfaces, readings, updates, peers=envelope.peers),
        envelope.source,
        envelope.behind,
    )
