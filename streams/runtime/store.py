"""Saves many blocks to a Faust table as one atomic change, in values that fit its changelog.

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
from itertools import accumulate, pairwise

import msgspec
import pyarrow as pa

from streams.errors import MeshcastError
from streams.rounds.snapshot import Block
from streams.runtime.internals import AcknowledgedTable
from streams.runtime.kafka.outbox import TooLarge

FORMAT = 2
"""A worker reads every earlier format, and refuses a later one."""
RELEASE_EVERY_BYTES = 32 << 20
Entry = tuple[str, int]
"""A block's id, and the number of its pieces."""


class Manifest(msgspec.Struct):
    format: int = FORMAT
    index: Entry | None = None


def keep_only(table: AcknowledgedTable, partitions: set[int]) -> None:
    """Faust's memory store holds on to the keys of partitions that have moved to another worker."""
    prefixes = tuple(b"%d/" % partition for partition in partitions)
    for key in [key for key in table.data if not key.startswith(prefixes)]:
        del table.data[key]


class Store:
    """One partition of one table."""

    def __init__(self, table: AcknowledgedTable, partition: int) -> None:
        self.table, self.partition, self.topic = table, partition, f"{table.name}-changelog"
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
        self.garbage = [key for key in self.held() if key not in named]

    def held(self) -> list[bytes]:
        prefix = b"%d/" % self.partition
        return [key for key in self.table.data if key.startswith(prefix)]

    def keys(self, entry: Entry | None) -> list[bytes]:
        block_id, count = entry or ("", 0)
        return [f"{self.partition}/{block_id}/{piece}".encode() for piece in range(count)]

    def read(self, entry: Entry) -> Block:
        keys = self.keys(entry)
        if not all(key in self.table.data for key in keys):
            raise MeshcastError(
                f"Part of the state is missing from {self.table.changelog_topic.get_topic_name()}: "
                "restore that topic, or stop all workers and delete it with the other changelog and batches."
            )
        pieces = [self.table.data[key] for key in keys]
        block = b"".join(pieces)
        # The table's pieces become views of the block, so that the table and the mesh share one copy.
        bounds = pairwise(accumulate(map(len, pieces), initial=0))
        self.table.data.update(zip(keys, (memoryview(block)[a:b] for a, b in bounds), strict=True))
        return block

    def write(self, block: Block, piece_bytes: int) -> Entry:
        starts = range(0, len(block), piece_bytes)
        entry = secrets.token_hex(8), len(starts)
        for key, start in zip(self.keys(entry), starts, strict=True):
            self.table[key] = memoryview(block)[start : start + piece_bytes]
        return entry

    def load(self) -> dict[str, Block]:
        blocks, joined_bytes = {}, 0
        for name, entry in self.entries.items():
            blocks[name] = self.read(entry)
            # The heap would keep the space of the pieces, and so hold the state twice.
            if (joined_bytes := joined_bytes + len(blocks[name])) >= RELEASE_EVERY_BYTES:
                pa.system_memory_pool().release_unused()
                joined_bytes = 0
        return blocks

    async def save(self, changes: Mapping[str, Block | None]) -> None:
        if not changes:
            return
        # Garbage outlives one more save, in case a retried write of the manifest before lands late.
        stale, self.garbage = self.garbage, []
        while not await self.write_blocks(changes):
            pass
        self.table[self.manifest_key] = msgspec.json.encode(self.manifest)
        for key in stale:
            del self.table[key]
        await self.table.outbox.flush()

    async def write_blocks(self, changes: Mapping[str, Block | None]) -> bool:
        """Return False if the topic turns out to need smaller pieces."""
        piece_bytes = self.table.outbox.limit(self.topic)
        self.garbage += self.keys(self.manifest.index)
        for name, block in changes.items():
            self.garbage += self.keys(self.entries.pop(name, None))
            if block is not None:
                self.entries[name] = self.write(block, piece_bytes)
        self.manifest = Manifest(FORMAT, self.write(msgspec.msgpack.encode(self.entries), piece_bytes))
        try:
            await self.table.outbox.flush()
        except TooLarge:
            if self.table.outbox.limit(self.topic) >= piece_bytes:
                raise
            return False
        return True

    def probe(self) -> None:
        """Queue a write that changes nothing, whose offset shows whether the changelog is still the same."""
        self.table.on_key_del(b"%d/probe" % self.partition)

    async def store_again(self) -> None:
        """The table holds all that its changelog did. As in a save, manifests go last."""
        for key in sorted(self.held(), key=lambda key: b"/manifest/" in key):
            self.table.on_key_set(key, self.table.data[key])
        await self.table.outbox.flush()
