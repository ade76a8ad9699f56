"""Batches as messages on the internal topic, where they wait for the owner of their mesh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from schemas.columns import compact
from schemas.inputs import Kind
from streams.batch import Batch, Readings
from streams.errors import MeshcastError
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES
from topology.records import Topology

FORMAT = 2
"""A worker reads every earlier format, and stops at a later one."""
DTYPES = {name: array.dtype.newbyteorder("<") for name, array in Readings.empty().arrays().items()}
ROWS_PER_MESSAGE = 16_000


class InputPartition(msgspec.Struct, frozen=True):
    """The input partition that a batch came from."""

    topic: str
    partition: int
    rest_ms: int = 0
    """How long it went unread after that."""


class Envelope(msgspec.Struct):
    format: int
    source: InputPartition
    behind: bool
    """Whether more was waiting in that partition."""
    mesh: str
    node_ids: list[str]
    interfaces: list[str]
    columns: dict[str, memoryview]
    peers: list[str] = []
    topology: bytes = b""
    updates: list[tuple[int, Kind, dict[str, Any]]] = []
    """Format 1 had these in place of `topology`. A worker of that time needs the field to read `format`."""


def pack(batch: Batch, source: InputPartition, behind: bool) -> Iterator[bytes]:
    """Halve the batch until each part fits a message."""
    batch = replace(batch, topology=batch.topology.with_short_routes())
    if len(batch.readings) <= ROWS_PER_MESSAGE:
        # A constant column travels as one value, except for `port`, which tells the number of readings.
        arrays = batch.readings.arrays() | {"port": batch.readings.port.copy()}
        columns = {name: compact(a).astype(DTYPES[name], copy=False).data for name, a in arrays.items()}
        ports, topology = (batch.node_ids, batch.interfaces), batch.topology.to_bytes()
        value = msgspec.msgpack.encode(
            Envelope(FORMAT, source, behind, batch.mesh, *ports, columns, batch.peers, topology)
        )
        if len(value) <= MAX_VALUE_BYTES:
            yield value
            return
    first, second = halves(batch)
    yield from pack(first, source, behind=True)
    yield from pack(second, source, behind)


def halve_batch(value: bytes) -> list[bytes]:
    """For a topic that takes less than most. One reading, or a record with one neighbour, stays whole."""
    batch, source, behind = unpack(value)
    if max(len(batch.readings), len(batch.topology), len(batch.topology.entries("neighbors")[0])) <= 1:
        return [value]
    first, second = halves(batch)
    return [*pack(first, source, behind=True), *pack(second, source, behind)]


def halves(batch: Batch) -> Iterator[Batch]:
    rows = len(batch.readings) // 2
    for readings, some in zip(
        (batch.readings[:rows], batch.readings[rows:]), batch.topology.halves(), strict=True
    ):
        used = np.zeros(len(batch.node_ids), bool)
        used[readings.port] = True
        ports = np.flatnonzero(used).tolist()
        node_ids, interfaces, peers = (
            [names[port] for port in ports] for names in (batch.node_ids, batch.interfaces, batch.peers)
        )
        renumbered = replace(readings, port=(np.cumsum(used) - 1)[readings.port])
        yield Batch(batch.mesh, node_ids, interfaces, renumbered, some, peers)


def unpack(value: bytes) -> tuple[Batch, InputPartition, bool]:
    """Raises ValueError for a message that no worker wrote."""
    envelope = msgspec.msgpack.decode(value, type=Envelope)
    if envelope.format > FORMAT:
        raise MeshcastError(
            f"Another worker writes batches in format {envelope.format}: upgrade this one too."
        )
    # `ufunc.at` takes thirty times as long over columns that are unaligned, or whose type names a byte order.
    columns = {
        name: np.frombuffer(column, DTYPES[name]).astype(DTYPES[name].type)
        for name, column in envelope.columns.items()
    }
    readings = Readings.of(len(columns["port"]), **columns)
    topology = Topology.from_bytes(envelope.topology)
    if envelope.updates:
        topology = Topology.from_records(
            [fields | {"position": at, "kind": kind} for at, kind, fields in envelope.updates]
        )
    batch = Batch(envelope.mesh, envelope.node_ids, envelope.interfaces, readings, topology, envelope.peers)
    return batch, envelope.source, envelope.behind
