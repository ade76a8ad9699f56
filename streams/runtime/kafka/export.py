"""Reads the windows and topology topics back as the parts of a data set."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from aiokafka import ConsumerRecord
from pydantic import ValidationError

from schemas.inputs import DEFAULT_MESH
from schemas.outputs import SCHEMA, NetworkGraph
from streams.errors import MeshcastError
from streams.runtime.kafka.connection import check_broker, consumer_of, existing, read_until
from streams.settings import Settings

RATES = ("rx_bps", "tx_bps", "total_bps")
COLUMNS = pa.schema(
    {"schema": pa.int64(), "mesh": pa.string(), "node_id": pa.string(), "start": pa.timestamp("s", "UTC")}
    | {"window_s": pa.int64(), "status": pa.string(), "revision": pa.int64()}
    | dict.fromkeys(RATES, pa.float64())
)
ROW = np.dtype(
    [("start_s", "i8"), ("revision", "i8"), ("router", "i4"), ("window_s", "i4"), ("rates", "f4", 3)]
)
CHUNK_BYTES = 32 << 20
Row = dict[str, Any]


@dataclass
class Export:
    traffic: pa.Table
    nodes: list[Row]
    links: list[Row]
    measured: int
    skipped: int


async def export(
    settings: Settings, mesh: str | None, since_ms: int, advance: Callable[[float], None]
) -> Export:
    await check_broker(settings, "windows", "topology")
    windows, graphs = Windows(mesh, since_ms), {}
    async for message in stored(settings, "windows", advance):
        windows.add(message.value or b"")
    async for message in stored(settings, "topology", lambda share: None):
        graphs[message.key] = message.value
    traffic = windows.table()
    meshes = {name for name, _ in windows.routers}
    nodes, links = [], []
    for value in filter(None, graphs.values()):
        try:
            graph = NetworkGraph.model_validate_json(value)
        except ValidationError:
            windows.skipped += 1
            continue
        if graph.mesh in meshes:
            label = {} if meshes == {DEFAULT_MESH} else {"mesh": graph.mesh}
            nodes += [label | row for row in node_rows(graph)]
            links += [label | row for row in link_rows(graph)]
    for rows in (nodes, links):
        rows.sort(key=lambda row: [row.get(name, "") for name in ("mesh", "node_id", "source", "target")])
    return Export(traffic, nodes, links, windows.measured, windows.skipped)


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
        total, done = sum(ends.values()) - sum(starts.values()), 0
        async for message in read_until(consumer, ends):
            done += 1
            advance(min(done / total, 1))
            yield message


def node_rows(graph: NetworkGraph) -> list[Row]:
    return [
        {"node_id": node.id, "name": node.label, **node.properties.model_dump()}
        for node in graph.nodes
        if node.id == graph.router_id
    ]


def link_rows(graph: NetworkGraph) -> list[Row]:
    """A guessed capacity is left out: read back, it would pass for a configured one."""
    return [
        {"source": link.source, "target": link.target, "medium": known.medium}
        | {"capacity_bps": None if known.capacity_source in ("quality", "default") else known.capacity_bps}
        for link in graph.links
        for known in [link.properties]
    ]


class Windows:
    """Keeps 36 bytes of each published window, and in the end only its highest revision."""

    def __init__(self, mesh: str | None, since_ms: int) -> None:
        self.mesh, self.since_ms = mesh, since_ms
        self.routers: dict[tuple[str, str], int] = {}
        self.values: list[bytes] = []
        self.parts = [np.empty(0, ROW)]
        self.waiting_bytes = self.skipped = self.measured = 0

    def add(self, value: bytes) -> None:
        self.values.append(value)
        self.waiting_bytes += len(value)
        if self.waiting_bytes >= CHUNK_BYTES:
            self.decode(self.values)
            self.values, self.waiting_bytes = [], 0

    def decode(self, values: list[bytes]) -> None:
        options = pyarrow.json.ParseOptions(explicit_schema=COLUMNS, unexpected_field_behavior="ignore")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(b"\n".join(values)), parse_options=options)
        except pa.ArrowException:
            # Halving finds what some other program wrote, and loses nothing beside it.
            if half := len(values) // 2:
                self.decode(values[:half])
                self.decode(values[half:])
            self.skipped += len(values) == 1
            return
        whole = table.filter(~pc.is_null(pc.field("total_bps")) & (pc.field("schema") == SCHEMA))
        for name in ("mesh", "node_id", "start", "window_s", "status", "revision"):
            whole = whole.filter(pc.field(name).is_valid())
        self.skipped += len(table) - len(whole)
        wanted = pc.field("start").cast(pa.int64()) >= -(-self.since_ms // 1000)
        self.keep(whole.filter(wanted if self.mesh is None else wanted & (pc.field("mesh") == self.mesh)))

    def keep(self, table: pa.Table) -> None:
        names = (
            pc.binary_join_element_wise(table["mesh"], table["node_id"], "/")
            .combine_chunks()
            .dictionary_encode()
        )
        numbers = [
            self.routers.setdefault(name.partition("/")[::2], len(self.routers))
            for name in names.dictionary.to_pylist()
        ]
        rows = np.empty(len(table), ROW)
        rows["router"] = np.array(numbers, np.int32)[np.asarray(names.indices)]
        rows["start_s"] = table["start"].cast(pa.int64())
        rows["revision"], rows["window_s"] = table["revision"], table["window_s"]
        rows["rates"] = np.stack([np.asarray(table[name]) for name in RATES], axis=1)
        # As NaN and not absent, a gap still overrules an earlier revision, and keeps the data set's step.
        rows["rates"][np.asarray(pc.not_equal(table["status"], "observed"), bool)] = np.nan
        self.parts.append(rows)

    def final_rows(self) -> Any:
        self.decode(self.values)
        rows, self.parts = np.concatenate(self.parts), []
        if not len(rows):
            raise MeshcastError(
                "No window matches: check --mesh and --since, and that a worker gets traffic."
            )
        is_current = rows["window_s"] == rows["window_s"][rows["start_s"].argmax()]
        self.skipped += int((~is_current).sum())
        order = np.lexsort([rows["revision"], rows["router"], rows["start_s"]])
        rows = rows[order[is_current[order]]]
        return rows[np.append((np.diff(rows["router"]) != 0) | (np.diff(rows["start_s"]) != 0), True)]

    def table(self) -> pa.Table:
        rows = self.final_rows()
        rx_bps, tx_bps, total_bps = rows["rates"].T
        is_measured, is_split = ~np.isnan(total_bps), ~np.isnan(rx_bps)
        self.measured = int(is_measured.sum())
        meshes, node_ids = zip(*self.routers, strict=True)
        columns = {"timestamp": pa.array(rows["start_s"] * 1000, pa.timestamp("ms", "UTC"))}
        if set(meshes) != {DEFAULT_MESH}:
            columns["mesh"] = pa.array(meshes, pa.large_string()).take(rows["router"])
        columns["node_id"] = pa.array(node_ids, pa.large_string()).take(rows["router"])
        if is_split.any():
            columns |= {"rx_bps": rx_bps, "tx_bps": tx_bps}
        if not is_split.any() or (is_measured & ~is_split).any():
            columns["traffic"] = total_bps
        return pa.table(columns)
