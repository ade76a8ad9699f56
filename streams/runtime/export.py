"""Reads the windows, archive and topology topics back into a data set."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from aiokafka import ConsumerRecord
from numpy.typing import NDArray
from pydantic import ValidationError

from schemas.columns import run_starts
from schemas.inputs import DEFAULT_MESH
from schemas.outputs import GUESSED_SOURCES, SCHEMA, NetworkGraph
from streams.errors import MeshcastError
from streams.ingest.dataset import SUMMARY, Row, write_dataset
from streams.runtime.archive import PORT_WINDOW, unpack
from streams.runtime.kafka.connection import check_broker, consumer_of, existing, read_until
from streams.settings import Settings
from topology.records import TYPES, Topology

LINE = pa.schema(
    {"schema": pa.int64(), "mesh": pa.string(), "node_id": pa.string(), "start": pa.timestamp("s", "UTC")}
    | {"window_s": pa.int64(), "status": pa.string(), "revision": pa.int64()}
    | dict.fromkeys(("rx_bps", "tx_bps", "total_bps"), pa.float32())
)
"""What is read of a line on the `windows` topic."""
ROW = np.dtype([("series", "u4"), ("slot", "u1"), ("revision", "i8"), ("rx", "f4"), ("tx", "f4")])
PAGE_WINDOWS = 32
CHUNK_BYTES = 4 << 20
CHUNK_RECORDS = 250_000


class FinalWindows:
    """Keeps 21 bytes of each published window, and gives the highest revisions a page of time at a time."""

    def __init__(self, name_columns: Sequence[str], since_ms: int) -> None:
        self.name_columns, self.since_ms = name_columns, since_ms
        self.series: dict[tuple[str, ...], int] = {}
        self.pages: dict[tuple[int, int], bytearray] = defaultdict(bytearray)
        """By the window length and the page's number."""
        self.if_types: dict[tuple[str, ...], int] = {}
        self.has_split = self.has_totals = False
        self.measured = 0

    def add(
        self, names: Sequence[tuple[str, ...]], window_s: int, revision: Any, windows: NDArray[Any]
    ) -> None:
        """`windows` are PORT_WINDOW rows, whose `port` is an index into `names`."""
        rows = np.empty(len(windows), ROW)
        series = np.array([self.series.setdefault(name, len(self.series)) for name in names], np.uint32)
        rows["series"], rows["revision"] = series[windows["port"]], revision
        rows["rx"], rows["tx"] = windows["rx"], windows["tx"]
        page, rows["slot"] = np.divmod(windows["number"], PAGE_WINDOWS)
        self.has_split |= not np.isnan(rows["tx"]).all()
        self.has_totals |= bool((np.isnan(rows["tx"]) & ~np.isnan(rows["rx"])).any())
        wanted = np.flatnonzero(windows["number"].astype(np.int64) * (window_s * 1000) >= self.since_ms)
        order = wanted[np.argsort(page[wanted], kind="stable")]
        for some in np.split(order, run_starts(page[order]))[1:]:
            self.pages[window_s, int(page[some[0]])] += rows[some].tobytes()

    def newest_window_s(self) -> int:
        def last_start_s(key: tuple[int, int]) -> int:
            return key[0] * (key[1] * PAGE_WINDOWS + int(np.frombuffer(self.pages[key], ROW)["slot"].max()))

        return max(self.pages, key=last_start_s)[0]

    def keep_only(self, window_s: int) -> int:
        """Return how many windows had another length."""
        return sum(len(self.pages.pop(key)) for key in list(self.pages) if key[0] != window_s) // ROW.itemsize

    def tables(self, with_mesh: bool) -> Iterator[pa.Table]:
        texts = zip(self.name_columns, zip(*self.series, strict=True), strict=False)
        names = {column: pa.array([name or None for name in each], pa.string()) for column, each in texts}
        if self.if_types:
            names["if_type"] = pa.array(map(self.if_types.get, self.series), pa.int16())
        if not with_mesh:
            names.pop("mesh", None)
        for window_s, page in sorted(self.pages):
            rows = np.frombuffer(self.pages.pop((window_s, page)), ROW)
            key = rows["slot"].astype(np.int64) << 32 | rows["series"]
            order = np.lexsort([rows["revision"], key])
            rows = rows[order[np.diff(key[order], append=-1) != 0]]
            start_ms = (page * PAGE_WINDOWS + rows["slot"].astype(np.int64)) * window_s * 1000
            columns = {"timestamp": pa.array(start_ms, pa.timestamp("ms", "UTC"))}
            columns |= {column: each.take(rows["series"]) for column, each in names.items()}
            rx_bps, tx_bps = rows["rx"], rows["tx"]
            if self.has_split:
                columns |= {"rx_bps": np.where(np.isnan(tx_bps), tx_bps, rx_bps), "tx_bps": tx_bps}
            if self.has_totals or not self.has_split:
                columns["traffic"] = rx_bps + np.nan_to_num(tx_bps)
            self.measured += int((~np.isnan(rx_bps)).sum())
            yield pa.table(columns)


class Export:
    def __init__(self, mesh: str | None, since_ms: int) -> None:
        self.mesh = mesh
        self.routers = FinalWindows(["mesh", "node_id"], since_ms)
        self.ports = FinalWindows(["mesh", "node_id", "interface", "peer"], since_ms)
        self.window_s = self.skipped = self.links = 0
        self.has_archive = False
        self.graphs: dict[bytes | None, bytes | None] = {}
        self.unsorted: dict[str, list[Topology]] = defaultdict(list)
        self.unsorted_records = 0
        self.topology: list[tuple[str, pa.Buffer]] = []
        """Each mesh's records, in compressed Arrow streams."""
        self.described: set[tuple[str, ...]] = set()
        """Of what those records speak: the mesh, their kind, and a router or the two ends of a link."""

    async def read(self, settings: Settings, advance: Callable[[float], None]) -> None:
        await check_broker(settings, "windows", "topology")
        values, size = [], 0
        async for message in stored(settings, "windows", lambda share: advance(share / 2)):
            values.append(message.value or b"")
            if (size := size + len(values[-1])) >= CHUNK_BYTES:
                self.add_lines(values)
                values, size = [], 0
        self.add_lines(values)
        self.choose_window_length()
        # An older worker keeps none, and a login may have no right to see it.
        self.has_archive = bool(await existing(settings, "archive"))
        if self.has_archive:
            async for message in stored(settings, "archive", lambda share: advance((1 + share) / 2)):
                try:
                    self.add_archived(message.value or b"")
                except ValueError, IndexError:
                    self.skipped += 1
        self.graphs |= {
            each.key: each.value async for each in stored(settings, "topology", lambda share: None)
        }

    def add_lines(self, values: list[bytes]) -> None:
        options = pyarrow.json.ParseOptions(explicit_schema=LINE, unexpected_field_behavior="ignore")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(b"\n".join(values)), parse_options=options)
        except pa.ArrowException:
            # Halving finds what some other program wrote, and loses nothing beside it.
            if half := len(values) // 2:
                self.add_lines(values[:half])
                self.add_lines(values[half:])
            self.skipped += len(values) == 1
            return
        is_whole = (pc.field("schema") == SCHEMA) & (pc.field("window_s") > 0)
        for name in ("mesh", "node_id", "start", "status", "revision", "total_bps"):
            is_whole &= pc.field(name).is_valid()
        whole = table.filter(is_whole)
        self.skipped += len(table) - len(whole)
        whole = whole if self.mesh is None else whole.filter(pc.field("mesh") == self.mesh)
        for window_s in whole["window_s"].unique().to_pylist():
            self.add_windows(whole.filter(pc.field("window_s") == window_s), window_s)

    def add_windows(self, table: pa.Table, window_s: int) -> None:
        keys = pc.binary_join_element_wise(table["mesh"], table["node_id"], "/")
        keys, rows = keys.combine_chunks().dictionary_encode(), np.empty(len(table), PORT_WINDOW)
        rows["port"], rows["number"] = keys.indices, np.asarray(table["start"].cast(pa.int64())) // window_s
        rows["rx"], rows["tx"] = pc.coalesce(table["rx_bps"], table["total_bps"]), table["tx_bps"]
        # As NaN and not absent, a gap still overrules an earlier revision, and keeps the data set's step.
        is_gap = np.asarray(pc.not_equal(table["status"], "observed"), bool)
        rows["rx"][is_gap] = rows["tx"][is_gap] = np.nan
        names = [tuple(key.split("/", 1)) for key in keys.dictionary.to_pylist()]
        self.routers.add(names, window_s, table["revision"], rows)

    def choose_window_length(self) -> None:
        if not self.routers.pages:
            raise MeshcastError(
                "No window matches: check --mesh and --since, and that a worker gets traffic."
            )
        self.window_s = self.routers.newest_window_s()
        self.skipped += self.routers.keep_only(self.window_s)

    def add_archived(self, value: bytes) -> None:
        found = unpack(value)
        if self.mesh not in (None, found.mesh):
            return
        if found.window_s == self.window_s:
            names = [(found.mesh, *port[:3]) for port in found.ports]
            self.ports.if_types |= {
                name: port[3] for name, port in zip(names, found.ports, strict=True) if port[3]
            }
            self.ports.add(names, found.window_s, found.revision, np.frombuffer(found.windows, PORT_WINDOW))
        if found.topology:
            self.unsorted[found.mesh].append(Topology.from_bytes(found.topology))
            # A table of a few rows takes as much memory as one of fifty.
            self.unsorted_records += len(self.unsorted[found.mesh][-1]) + 50
            if self.unsorted_records >= CHUNK_RECORDS:
                self.compress_topology()

    def compress_topology(self) -> None:
        for mesh, parts in self.unsorted.items():
            topology = without_overtaken(Topology.join(parts), self.window_s * 1000)
            self.described |= {(mesh, *each) for each in subjects(topology)}
            table = pa.table({name: topology.column(name) for name in TYPES if name != "position"})
            sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table)
            self.topology.append((mesh, sink.getvalue()))
        self.unsorted, self.unsorted_records = defaultdict(list), 0

    def write(self, folder: Path) -> None:
        self.compress_topology()
        meshes = {mesh for mesh, _ in self.routers.series}
        with_mesh, nodes, links = meshes != {DEFAULT_MESH}, [], []
        for _, value in sorted((key or b"", value) for key, value in self.graphs.items() if value):
            try:
                graph = NetworkGraph.model_validate_json(value)
            except ValidationError:
                self.skipped += 1
                continue
            if graph.mesh in meshes:
                label = {"mesh": graph.mesh} if with_mesh else {}
                nodes += [label | row for row in self.node_rows(graph)]
                links += [label | row for row in self.link_rows(graph)]

        def topology() -> Iterator[pa.Table]:
            for mesh, stream in (each for each in self.topology if each[0] in meshes):
                table = pa.ipc.open_stream(stream).read_all()
                table = table.append_column("mesh", pa.repeat(mesh, len(table))) if with_mesh else table
                times = table["timestamp"].cast(pa.timestamp("ms", "UTC"))
                yield table.drop_columns("timestamp").add_column(0, "timestamp", times)

        self.links = len(links)
        write_dataset(
            folder, self.routers.tables(with_mesh), nodes, links, self.ports.tables(with_mesh), topology()
        )

    def node_rows(self, graph: NetworkGraph) -> Iterator[Row]:
        for node in (node for node in graph.nodes if node.id == graph.router_id):
            row = {"node_id": node.id, "name": node.label, **node.properties.model_dump()}
            is_bare = node.label is None and not node.properties.model_dump(exclude_none=True)
            is_summary = (graph.mesh, "antenna", node.id) in self.described or (is_bare and self.described)
            yield row | {SUMMARY: "true"} if is_summary else row

    def link_rows(self, graph: NetworkGraph) -> Iterator[Row]:
        """A guessed capacity is left out: read back, it would pass for a configured one."""
        for link in graph.links:
            known, ends = link.properties, (link.source, link.target)
            row: Row = {"source": link.source, "target": link.target, "medium": known.medium}
            row["capacity_bps"] = None if known.capacity_source in GUESSED_SOURCES else known.capacity_bps
            # Any other capacity comes of a channel record, which may be older than the archive.
            kinds = (
                ("channel", "route") if known.capacity_source in (*GUESSED_SOURCES, "friis") else ("channel",)
            )
            is_summary = any((graph.mesh, kind, *ends) in self.described for kind in kinds)
            yield row | {SUMMARY: "true"} if is_summary else row


async def stored(
    settings: Settings, name: str, advance: Callable[[float], None]
) -> AsyncIterator[ConsumerRecord]:
    """What a topic holds now, in order within each partition."""
    if not await existing(settings, name):
        raise MeshcastError(
            f"There is no topic {settings.topic(name)}: start a worker, or check MESHCAST_TOPIC_PREFIX."
        )
    async with consumer_of(settings, name) as consumer:
        ends = await consumer.end_offsets(list(consumer.assignment()))
        starts = await consumer.beginning_offsets(list(ends))
        total, done = max(sum(ends.values()) - sum(starts.values()), 1), 0
        async for message in read_until(consumer, ends):
            done += 1
            advance(min(done / total, 1))
            yield message


def without_overtaken(topology: Topology, window_ms: int) -> Topology:
    """Drop each record that a like one replaces before the next origin, unless it changes a next hop."""
    names = [topology.router, topology.peer, *map(topology.column, ("kind", "interface", "medium"))]
    fields = sum(
        np.asarray(column.is_valid(), np.int64) << at for at, column in enumerate(topology.table.columns)
    )
    subject = codes(pc.binary_join_element_wise(*names, "\n", null_handling="replace")) << 32 | fields
    row, routes = topology.entries("routes")
    hops = codes(pc.binary_join(topology.lists("routes", row, routes.field("next_hop")), "\n").fill_null(""))
    order = np.lexsort([topology.time_ms, subject])
    subject, hops, time_ms = subject[order], hops[order], topology.time_ms[order]
    is_last = (np.diff(subject, append=-1) != 0) | (np.diff(-(-time_ms // window_ms), append=-1) != 0)
    # Lists with one timestamp count as one list, so all of them stay.
    is_kept = time_ms == time_ms[is_last][np.cumsum(is_last) - is_last]
    is_change = (np.diff(subject, prepend=-1) != 0) | (np.diff(hops, prepend=-1) != 0)
    is_kept |= is_change & np.asarray(topology.column("routes").is_valid())[order]
    return topology[np.sort(order[is_kept])]


def codes(texts: pa.Array) -> NDArray[np.int64]:
    return np.asarray(texts.dictionary_encode().indices, np.int64)


def subjects(topology: Topology) -> Iterator[tuple[str, ...]]:
    """The routers that these records describe, and their links with the ends in order."""
    is_general = pc.and_(topology.peer.is_null(), topology.column("interface").is_null())
    antennas = topology.router.filter(pc.and_(pc.equal(topology.column("kind"), "antenna"), is_general))
    yield from (("antenna", name) for name in antennas.unique().to_pylist())
    row, neighbors = topology.entries("neighbors")
    for kind, near, far in (
        ("channel", topology.column("source"), topology.column("target")),
        ("route", topology.router.take(row), neighbors.field("node_id")),
    ):
        pairs = pc.binary_join_element_wise(near, far, "\n").drop_null().unique().to_pylist()
        yield from ((kind, *sorted(pair.split("\n"))) for pair in pairs)
