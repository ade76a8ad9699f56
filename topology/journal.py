"""Saves the link table as blocks, each with the facts that changed since the one before.

Facts merge in any order, so loading is merging all the blocks. Once those hold twice as many facts as the
table does, one block replaces them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from topology.facts import Statements
from topology.records import Topology
from topology.reports import LAYOUTS, UNKNOWN_QUALITY
from topology.table import LinkTable

FORMAT = 2
MAX_BLOCKS = 200
DTYPES = "<i8", "<i8", "<f8"


class JournalBlock(msgspec.Struct):
    format: int
    clock_ms: int
    names: list[str]
    """Those that this block's facts use, which are numbered for it alone."""
    facts: dict[str, list[memoryview]]


class Journal:
    def __init__(self, table: LinkTable) -> None:
        self.table = table
        self.blocks: dict[str, int] = {}
        """The number of facts in each saved block."""
        self.erasures = table.erasures

    def changes(self) -> dict[str, bytes | None]:
        """The blocks to write, with None for each one to remove."""
        table, changes = self.table, dict[str, bytes | None]()
        table.update()
        if (
            self.erasures != table.erasures
            or len(self.blocks) >= MAX_BLOCKS
            or sum(self.blocks.values()) > 2 * sum(map(len, table.facts.values()))
        ):
            changes, self.blocks, self.erasures = dict.fromkeys(self.blocks), {}, table.erasures
            for facts in table.facts.values():
                facts.unsaved[:] = True
        new = {name: facts[np.flatnonzero(facts.unsaved)] for name, facts in table.facts.items()}
        if count := sum(map(len, new.values())):
            used = np.zeros(len(table.names), bool)
            for name, layout in LAYOUTS.items():
                layout.mark(new[name], used)
                table.facts[name].unsaved[:] = False
            columns = {}
            for name, facts in new.items():
                LAYOUTS[name].renumber(facts, np.cumsum(used) - 1)
                arrays = map(np.asarray, (facts.key, facts.time_ms, facts.value), DTYPES, strict=False)
                columns[name] = [array.data for array in arrays]
            block = JournalBlock(FORMAT, table.clock_ms, table.names.filter(used).to_pylist(), columns)
            changes[name := f"links/{len(self.blocks)}"] = msgspec.msgpack.encode(block)
            self.blocks[name] = count
        return changes

    def restore(self, blocks: Mapping[str, bytes | memoryview]) -> None:
        """Fill an empty table from a mesh's blocks, of which those named `graph/N` have format 1."""
        table, parts = self.table, {name: list[Statements]() for name in LAYOUTS}
        saved = {
            name: msgspec.msgpack.decode(block, type=JournalBlock)
            for name, block in blocks.items()
            if name.startswith("links/")
        }
        if any(block.format > FORMAT for block in saved.values()):
            raise ValueError("A newer worker saved this link table: upgrade this one.")
        if saved:
            numbers = table.number([pa.array(block.names) for block in saved.values()])
            for (block_name, block), own_numbers in zip(saved.items(), numbers, strict=True):
                table.clock_ms = max(table.clock_ms, block.clock_ms)
                for name, columns in block.facts.items():
                    parts[name].append(Statements(*map(np.frombuffer, columns, DTYPES, strict=False)))
                    LAYOUTS[name].renumber(parts[name][-1], own_numbers)
                self.blocks[block_name] = sum(len(some[-1]) for some in parts.values())
            table.merge({name: Statements.join(some) for name, some in parts.items()})
            for facts in table.facts.values():
                facts.unsaved[:] = False
        for name, old in blocks.items():
            if name.startswith("graph/"):
                table.apply(Topology.from_records(list(records_of_format_1(msgspec.msgpack.decode(old)))))
                self.blocks[name], self.erasures = 0, -1


def records_of_format_1(block: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A record for each field that a router had reported, which was kept as a time and a value."""
    for router, reports in block.items():
        # A router that reported no field at all is known just the same.
        own = {"node_id": router, "timestamp": 1}
        yield own
        for name, (time_ms, value) in reports.get("antenna", {}).items():
            fields = {"latitude": value[0], "longitude": value[1]} if name == "position" else {name: value}
            yield own | fields | {"timestamp": time_ms}
        for peer, (time_ms, gain_dbi) in reports.get("gains", {}).items():
            yield own | {"peer": peer, "gain_dbi": gain_dbi, "timestamp": time_ms}
        for target, media in reports.get("channels", {}).items():
            for medium, facts in media.items():
                channel = {"source": router, "target": target, "medium": medium, "timestamp": 1}
                yield channel
                yield from (channel | {name: value, "timestamp": at} for name, (at, value) in facts.items())
        if time_ms := reports.get("listed_ms"):
            neighbors = reports.get("neighbors", {}).items()
            listed = [(peer, None if quality == UNKNOWN_QUALITY else quality) for peer, quality in neighbors]
            yield own | {"neighbors": listed, "timestamp": time_ms}
        if time_ms := reports.get("routed_ms"):
            yield own | {"routes": list(reports.get("next_hops", {}).items()), "timestamp": time_ms}
