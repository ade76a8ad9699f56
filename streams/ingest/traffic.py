"""Checks traffic records a column at a time, by the bounds that `schemas.inputs.Traffic` declares.

Only clean rows pass here. The rest go to the pydantic model, which repairs them or says what is wrong.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Floats, Ints, Mask
from schemas.inputs import DEFAULT_MESH, ID_PATTERN, MESH_PATTERN, Traffic
from schemas.limits import MAX_ID_LENGTH
from schemas.times import EARLIEST_MS, MAX_AHEAD_MS, UNIT_BOUNDS, UNIT_MS, to_ms
from streams.batch import Batch, Mode, Readings

LABELS = ("mesh", "node_id", "interface")
NUMBERS = tuple(name for name in Traffic.model_fields if name not in (*LABELS, "time_ms"))
UPPER = {
    name: next((rule.le for rule in Traffic.model_fields[name].metadata if hasattr(rule, "le")), np.inf)
    for name in NUMBERS
}
DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

Row: Any = msgspec.defstruct(
    "Row",
    [
        ("node_id", str),
        ("timestamp", float | str),
        ("kind", Literal["traffic"] | None, None),
        *[(name, str | None, None) for name in ("mesh", "interface")],
        *[(name, float | None, None) for name in NUMBERS],
    ],
    gc=False,
)


def tabulate(rows: Sequence[Any]) -> pa.Table:
    # Spelled out, because the interpreter reads a named attribute faster than `attrgetter` does.
    fields = {
        "mesh": [row.mesh for row in rows],
        "node_id": [row.node_id for row in rows],
        "interface": [row.interface for row in rows],
        "timestamp": [row.timestamp for row in rows],
        "rx_bytes": [row.rx_bytes for row in rows],
        "tx_bytes": [row.tx_bytes for row in rows],
        "rx_bps": [row.rx_bps for row in rows],
        "tx_bps": [row.tx_bps for row in rows],
        "bps": [row.bps for row in rows],
        "uptime_s": [row.uptime_s for row in rows],
        "counter_bits": [row.counter_bits for row in rows],
    }
    columns = {}
    for name, values in fields.items():
        if values[0] is None and values.count(None) == len(values):
            continue
        try:
            columns[name] = pa.array(values, pa.string() if name in LABELS else pa.float64())
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            columns[name] = pa.array(list(map(str, values)))
    return pa.table(columns)


def distinct(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """Return a code for each row, and the text that each code stands for; null reads as empty."""
    array = column.combine_chunks()
    if not pa.types.is_dictionary(array.type) or array.null_count:
        array = array.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return array.indices.to_numpy().astype(np.int64), array.dictionary.cast(pa.string()).fill_null("")


def numbers(column: pa.ChunkedArray) -> Floats:
    """NaN stands for an absent value, and -1 for one that is no number."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        text = column.cast(pa.string())
        column = pc.if_else(pc.match_substring_regex(text, DECIMAL), text, "-1")
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    return values


def times_ms(column: pa.ChunkedArray) -> Ints:
    """Zero stands for a time that cannot be read."""
    if pa.types.is_timestamp(column.type):
        stamps = column.cast(pa.timestamp("ms", column.type.tz), safe=False).cast(pa.int64())
        return np.asarray(stamps.fill_null(0))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = numbers(column)
        values = np.where(np.abs(values) < 1e20, values, 0)
        unit_ms = np.take(UNIT_MS, np.searchsorted(UNIT_BOUNDS, values, "right"))
        time_ms: Ints = np.rint(values * unit_ms).astype(np.int64)
        return time_ms
    codes, texts = distinct(column)
    parsed = np.zeros(len(texts), np.int64)
    for at, text in enumerate(texts.to_pylist()):
        with suppress(ValueError):
            parsed[at] = max(to_ms(text), 0)
    return parsed.take(codes)


class TrafficTable:
    """A table of traffic records, with `clean` marking the rows that need no closer look."""

    def __init__(self, table: pa.Table, positions: Ints, now_ms: int) -> None:
        self.table, self.size = table, len(table)
        self.clean = np.ones(self.size, bool)
        self.labels = {name: self.read_label(name) for name in LABELS}
        time_ms = times_ms(table["timestamp"])
        self.clean &= (time_ms >= EARLIEST_MS) & (time_ms <= now_ms + MAX_AHEAD_MS)
        if "kind" in table.column_names:
            codes, kinds = distinct(table["kind"])
            self.clean &= np.isin(kinds.to_pylist(), ["", "traffic"])[codes]
        rx, tx, mode = self.read_measurement()
        self.readings = Readings(
            self.labels["node_id"][0], time_ms, rx, tx, self.read("uptime_s"), mode, positions
        )

    def read_label(self, name: str) -> tuple[Ints, pa.Array]:
        if name not in self.table.column_names:
            return np.zeros(self.size, np.int64), pa.array([""])
        codes, texts = distinct(self.table[name])
        lengths = pc.utf8_length(texts).to_numpy()
        fits = np.asarray(pc.match_substring_regex(texts, MESH_PATTERN if name == "mesh" else ID_PATTERN))
        valid = (fits & (lengths <= MAX_ID_LENGTH)) | ((lengths == 0) & (name != "node_id"))
        if not valid.all():
            self.clean &= valid[codes]
        return codes, texts

    def read(self, name: str) -> Floats:
        if name not in self.table.column_names:
            return np.full(self.size, np.nan)
        values = numbers(self.table[name])
        self.clean &= ~((values < 0) | (values > UPPER[name]))
        return values

    def read_measurement(self) -> tuple[Floats, Floats, np.typing.NDArray[np.uint8]]:
        """Counters come before rates, and rates before a total."""
        rx, tx = self.read("bps"), np.full(self.size, np.nan)
        mode = np.full(self.size, Mode.RATE, np.uint8)
        for unit in ("bps", "bytes"):
            if f"rx_{unit}" in self.table.column_names:
                pair = self.read(f"rx_{unit}"), self.read(f"tx_{unit}")
                given = ~np.isnan(pair[0] + pair[1])
                rx, tx = pair if given.all() else (np.where(given, pair[0], rx), np.where(given, pair[1], tx))
                mode[given] = Mode.COUNTER if unit == "bytes" else Mode.RATE
        self.clean &= ~np.isnan(rx)
        if "counter_bits" in self.table.column_names:
            bits = self.read("counter_bits")
            declared = (bits == Mode.COUNTER_32) | (bits == Mode.COUNTER_64)
            self.clean &= declared | np.isnan(bits)
            declared &= mode == Mode.COUNTER
            mode[declared] = bits[declared]
        return rx, tx, mode

    def batches(self) -> Iterator[Batch]:
        codes, meshes = self.labels["mesh"]
        if len(meshes) == 1:
            groups: list[Ints | Mask | slice] = [slice(None) if self.clean.all() else self.clean]
        else:
            rows = np.flatnonzero(self.clean)
            rows = rows[np.argsort(codes[rows], kind="stable")]
            groups = [*np.split(rows, np.searchsorted(codes[rows], np.arange(1, len(meshes))))]
        for mesh, chosen in zip(meshes.to_pylist(), groups, strict=True):
            if len(readings := self.readings[chosen]):
                yield self.name_ports(mesh or DEFAULT_MESH, readings, self.labels["interface"][0][chosen])

    def name_ports(self, mesh: str, readings: Readings, interface: Ints) -> Batch:
        node_ids, interfaces = self.labels["node_id"][1], self.labels["interface"][1]
        ports = pa.array(readings.port * len(interfaces) + interface).dictionary_encode()
        readings.port = ports.indices.to_numpy().astype(np.int64)
        node, interface = np.divmod(ports.dictionary.to_numpy(), len(interfaces))
        return Batch(mesh, node_ids.take(node).to_pylist(), interfaces.take(interface).to_pylist(), readings)
