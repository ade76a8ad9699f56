"""Saves many blocks to a Faust table as one atomic change, in values under 1 MB.

A block is written as pieces under keys that are never used again, and so is the index that names the blocks,
which grows with the meshes. Once the broker has them all, the partition's manifest is replaced to name the
index. A crash before that leaves the previous manifest, and all that it leads to, intact.

Each owner of a partition writes its manifest under a later epoch than those before it, and the latest holds.
So a worker that was given up for dead, and whose last write lands late, cannot undo its successor's saves.

    3/manifest/1767571200000  {"format": 2, "index": [id, pieces]}
    3/9f2c41d07a5e6b18/0      a piece
"""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import faust
import msgspec

from streams.errors import MeshcastError
from streams.rounds.snapshot import Block
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES, Outbox

FORMAT = 2
"""A worker reads every earlier format, and refuses a later one."""
Entry = tuple[str, int]
"""A block's id, and the number of its pieces."""


class Manifest(msgspec.Struct):
    format: int = FORMAT
    index: Entry | None = None


class AcknowledgedTable(faust.Table[bytes, Any]):
    """Faust only logs a changelog write that fails. These go through an outbox, whose flush insists."""

    outbox: Outbox

    def on_key_set(self, key: bytes, value: Any) -> None:
        self.outbox.add(f"{self.name}-changelog", key, value, partition_of(key))

    def on_key_del(self, key: bytes) -> None:
        self.on_key_set(key, None)

    def keep_only(self, partitions: set[int]) -> None:
        """Faust's memory store holds on to the keys of partitions that have moved to another worker."""
        for key in [key for key in self.data if partition_of(key) not in partitions]:
            del self.data[key]


def partition_of(key: bytes) -> int:
    return int(key.partition(b"/")[0])


class Store:
    """One partition of one table."""

    def __init__(self, table: AcknowledgedTable, partition: int) -> None:
        self.table, self.partition = table, partition
        prefix = b"%d/manifest/" % partition
        latest = max(
            (int(key.removeprefix(prefix)) for key in table.data if key.startswith(prefix)), default=0
        )
        # The clock tells two owners apart if the first had stored nothing yet when the second took over.
        self.manifest_key = prefix + b"%d" % max(latest + 1, time.time_ns() // 1_000_000)
        stored = table.get(prefix + b"%d" % latest)
        self.manifest = msgspec.json.decode(stored, type=Manifest) if stored else Manifest()
        if self.manifest.format > FORMAT:
            raise MeshcastError(
                f"The state has format {self.manifest.format}, not {FORMAT}: upgrade this worker."
            )
        index = self.manifest.index
        self.entries = msgspec.msgpack.decode(self.read(index), type=dict[str, Entry]) if index else {}
        named = {key for entry in (index, *self.entries.values()) for key in self.keys(entry)}
        self.garbage = [key for key in table.data if partition_of(key) == partition and key not in named]

    def keys(self, entry: Entry | None) -> list[bytes]:
        block_id, count = entry or ("", 0)
        return [f"{self.partition}/{block_id}/{piece}".encode() for piece in range(count)]

    def read(self, entry: Entry) -> Block:
        keys = self.keys(entry)
        if not all(key in self.table.data for key in keys):
            raise MeshcastError(
                f"Part of the state is missing from {self.table.changelog_topic.get_topic_name()}: "
                "restore that topic, or start afresh under another MESHCAST_TOPIC_PREFIX."
            )
        block = b"".join(self.table.data[key] for key in keys)
        # The table and the mesh then share one copy of the history.
        self.table.data.update(zip(keys, pieces(block), strict=True))
        return block

    def write(self, block: Block) -> Entry:
        parts = pieces(block)
        entry = secrets.token_hex(8), len(parts)
        for key, piece in zip(self.keys(entry), parts, strict=True):
            self.table[key] = piece
        return entry

    def load(self) -> dict[str, Block]:
        return {name: self.read(entry) for name, entry in self.entries.items()}

    async def save(self, changes: Mapping[str, Block | None]) -> None:
        if not changes:
            return
        # Garbage outlives one more save, in case a retried write of the manifest before lands late.
        stale, self.garbage = self.garbage, self.keys(self.manifest.index)
        for name, block in changes.items():
            self.garbage += self.keys(self.entries.pop(name, None))
            if block is not None:
                self.entries[name] = self.write(block)
        self.manifest = Manifest(FORMAT, self.write(msgspec.msgpack.encode(self.entries)))
        await self.table.outbox.flush()
        self.table[self.manifest_key] = msgspec.json.encode(self.manifest)
        for key in stale:
            del self.table[key]
        await self.table.outbox.flush()


def pieces(block: Block) -> list[memoryview]:
    return [memoryview(block)[at : at + MAX_VALUE_BYTES] for at in range(0, len(block), MAX_VALUE_BYTES)]
