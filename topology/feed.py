"""Decides which routers' NetJSON goes to `mesh.topology`, and when, in messages that fit the topic."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints, Mask, run_starts
from topology.links import SOURCES
from topology.netjson import document, links, nodes
from topology.records import ANTENNA_NUMBERS
from topology.reports import HEARD, LinkRows
from topology.table import LinkTable

LINK_BYTES, SPARE_BYTES = 450, 20_000
"""The most that a link takes beside its names, and that a message takes beside all but its last link."""
# Looking for news costs time in proportion to the mesh, and so does sending every figure that has drifted.
NEWS_MS_PER_LINK, NEWS_EVERY_MS = 0.5, (1_000, 30_000)
DRIFT_MS_PER_LINK, DRIFT_EVERY_MS = 15, (0, 300_000)


@dataclass
class Digests(Columns):
    """Enough of each router's messages to tell whether they have changed, and how much."""

    pages: Ints
    shape: NDArray[np.uint64]
    """A hash of all but the figures that drift."""
    figures: NDArray[np.uint64]
    level: Floats
    """The sum of the base-2 logarithms of its links' capacities."""


class TopologyFeed:
    """The messages of `mesh.topology`: one for each router, with the links of which it is the source.

    News goes out first: a link that comes, goes or changes its kind, or whose capacity halves or doubles.
    Signals and qualities drift with every report, so in a large mesh smaller changes wait for their turn.
    """

    def __init__(self, mesh: str, table: LinkTable) -> None:
        self.mesh, self.table, self.max_bytes = mesh, table, 0
        self.version, self.news_at_ms, self.drift_at_ms, self.has_drifted = -1, 0, 0, False
        self.names = pa.array([], pa.string())
        self.sent = Digests(
            np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint64), np.empty(0)
        )

    def resume(self, max_bytes: int) -> None:
        """Say that the table was restored: its routers are on the topic, but with figures of unknown age."""
        rows, self.max_bytes = self.table.rows(), max_bytes
        self.follow_names()
        self.sent.pages = self.digests(*self.laid_out(rows)).pages

    def messages(
        self, now_ms: int, max_bytes: int, at_once: bool = False
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """Keys and values, with None for a tombstone. `at_once` leaves no news unsent."""
        if now_ms < self.news_at_ms and not at_once:
            return
        rows = self.table.rows()
        self.news_at_ms = now_ms + int(np.clip(len(rows) * NEWS_MS_PER_LINK, *NEWS_EVERY_MS))
        with_drift = now_ms >= self.drift_at_ms
        is_unchanged = (self.version, self.max_bytes) == (self.table.version, max_bytes)
        if is_unchanged and not (self.has_drifted and with_drift):
            return
        self.version, self.max_bytes = self.table.version, max_bytes
        if with_drift:
            self.drift_at_ms = now_ms + int(np.clip(len(rows) * DRIFT_MS_PER_LINK, *DRIFT_EVERY_MS))
        for name, pages in self.follow_names():
            yield from ((self.key(name, page), None) for page in range(pages))

        rows, page = self.laid_out(rows)
        now, sent = self.digests(rows, page), self.sent
        is_due = (now.pages != sent.pages) | (now.shape != sent.shape) | (np.abs(now.level - sent.level) >= 1)
        drifted = (now.figures != sent.figures) & ~is_due
        is_due |= drifted & with_drift
        self.has_drifted = bool(drifted.any()) and not with_drift
        is_due &= now.pages + sent.pages > 0
        if is_due.any():
            yield from self.encoded(rows, page, is_due, now.pages)
            for name, column in sent.arrays().items():
                column[is_due] = getattr(now, name)[is_due]

    def key(self, router: str, page: int) -> bytes:
        """No id holds a tab."""
        return f"{self.mesh}/{router}\t{page + 1}".encode() if page else f"{self.mesh}/{router}".encode()

    def follow_names(self) -> list[tuple[str, int]]:
        """Take over the table's numbering, and return the routers that it has dropped, with their pages."""
        old, new, sent = self.names, self.table.names, self.sent
        if old is new:
            return []
        is_lost = ~np.asarray(pc.is_in(old, new)) & (sent.pages > 0)
        at = np.asarray(pc.index_in(new, old).fill_null(-1))
        self.sent = Digests(
            *(np.append(column, column.dtype.type(0))[at] for column in sent.arrays().values())
        )
        self.names, self.texts = new, new.to_numpy(zero_copy_only=False)
        self.hashes = np.fromiter(map(hash, self.texts), np.int64)
        self.sizes = 2 * np.asarray(pc.binary_length(new), np.int64)  # Every byte might need an escape.
        return list(zip(old.filter(is_lost).to_pylist(), sent.pages[is_lost].tolist(), strict=True))

    def laid_out(self, rows: LinkRows) -> tuple[LinkRows, Ints]:
        """The links by their source, with the page of each.

        A hub whose links would not fit in a message hands them to its neighbours, as their source. Only where
        those are crowded too does a router need further pages.
        """
        room = max(self.max_bytes - SPARE_BYTES, self.max_bytes // 2)
        ends, count = (rows.source, rows.target), len(self.names)
        # A message names each end of a link twice at most.
        names = np.stack([*ends, *ends, rows.source_interface, rows.target_interface])
        size = LINK_BYTES + self.sizes[names].sum(axis=0)
        held, named = (np.bincount(end, size, count) for end in ends)
        if held.max() <= room:
            return rows, np.zeros(len(rows), np.int64)
        turns = (held[rows.source] > room) & ((held + named)[rows.target] < (held + named)[rows.source])
        turned = {}
        for one, other in (
            ("source", "target"),
            ("forward_bps", "reverse_bps"),
            ("source_interface", "target_interface"),
        ):
            both = np.stack([getattr(rows, one), getattr(rows, other)])
            turned[one], turned[other] = np.where(turns, both[::-1], both)
        order = np.lexsort((turned["target"], turned["source"]))
        rows, size = replace(rows, **turned)[order], size[order]
        before = np.cumsum(size) - size
        return rows, (before - before[rows.source.searchsorted(rows.source)]) // room

    def digests(self, rows: LinkRows, page: Ints) -> Digests:
        known, hashes = self.table.node_values(), self.hashes
        pages = (self.table.node_times(HEARD) > 0).astype(np.int64)
        np.maximum.at(pages, rows.source, page + 1)
        shape = hashed(hashes[np.nan_to_num(known["name"]).astype(np.int64)])
        names = hashes[rows.target], hashes[rows.source_interface], hashes[rows.target_interface]
        bps = rows.forward_bps, rows.reverse_bps
        configured = (np.where(rows.capacity_source == SOURCES.index("configured"), one, 0.0) for one in bps)
        kind = rows.capacity_source << 3 | rows.medium << 1 | rows.duplex
        np.add.at(shape, rows.source, hashed(*names, *configured, kind, page))
        figures = hashed(*(known[name] for name in ANTENNA_NUMBERS))
        np.add.at(
            figures, rows.source, hashed(names[0], *bps, rows.quality, rows.shannon_bps, rows.distance_m)
        )
        level = np.bincount(rows.source, np.log2(np.minimum(*bps)), len(hashes))
        return Digests(pages, shape, figures, level.astype(np.float64))

    def encoded(
        self, rows: LinkRows, page: Ints, is_due: Mask, pages: Ints
    ) -> Iterator[tuple[bytes, bytes | None]]:
        routers, chosen = np.flatnonzero(is_due), np.flatnonzero(is_due[rows.source])
        rows, page = rows[chosen], page[chosen]
        listed, starts = links(rows, self.texts), run_starts(rows.source << 32 | page)
        places = zip(rows.source[starts].tolist(), page[starts].tolist(), strict=True)
        spans = dict(zip(places, map(slice, starts, [*starts[1:], len(rows)], strict=False), strict=True))
        counts = zip(
            routers.tolist(), pages[routers].tolist(), self.sent.pages[routers].tolist(), strict=True
        )
        for node, (router, count, before) in zip(nodes(self.table, self.texts, routers), counts, strict=True):
            for number in range(count):
                own = listed[spans.get((router, number), slice(0))]
                graph = document(self.mesh, [node, *({"id": link["target"]} for link in own)], own)
                yield self.key(node["id"], number), msgspec.json.encode(graph | {"router_id": node["id"]})
            for number in range(count, before):
                yield self.key(node["id"], number), None


def hashed(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    """A hash of each row of some columns of 8 bytes."""
    state = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        state = (state ^ column.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(32)
    return state
