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
from numpy.typing import NDArray

from schemas.columns import Floats, Ints, Mask, constant, select
from schemas.inputs import DEFAULT_MESH, ID_PATTERN, MESH_PATTERN, Traffic
from schemas.limits import MAX_COUNT, MAX_ID_LENGTH
from schemas.text import clean_label
from schemas.times import EARLIEST_MS, MAX_AHEAD_MS, UNIT_BOUNDS, UNIT_MS, to_ms
from streams.batch import Batch, Mode, Readings

LABELS = ("mesh", "node_id", "interface", "peer")
COUNTERS = ("rx_bytes", "tx_bytes")
NUMBERS = tuple(name for name in Traffic.model_fields if name not in (*LABELS, "time_ms"))
UPPER = {
    name: next((rule.le for rule in Traffic.model_fields[name].metadata if hasattr(rule, "le")), MAX_COUNT)
    for name in NUMBERS
}
DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

Row: Any = msgspec.defstruct(
    "Row",
    [
        ("node_id", str),
        ("timestamp", float | str),
        ("kind", Literal["traffic"] | None, None),
        *[(name, str | None, None) for name in ("mesh", "interface", "peer")],
        *[(name, int | float | None if name in COUNTERS else float | None, None) for name in NUMBERS],
    ],
    gc=False,
)


def tabulate(rows: Sequence[Any]) -> pa.Table:
    # Spelled out, because the interpreter reads a named attribute faster than `attrgetter` does.
    fields = {
        "mesh": [row.mesh for row in rows],
        "node_id": [row.node_id for row in rows],
        "interface": [row.interface for row in rows],
        "peer": [row.peer for row in rows],
        "timestamp": [row.timestamp for row in rows],
        "rx_bytes": [row.rx_bytes for row in rows],
        "tx_bytes": [row.tx_bytes for row in rows],
        "rx_bps": [row.rx_bps for row in rows],
        "tx_bps": [row.tx_bps for row in rows],
        "bps": [row.bps for row in rows],
        "uptime_s": [row.uptime_s for row in rows],
        "counter_bits": [row.counter_bits for row in rows],
        "if_type": [row.if_type for row in rows],
        "if_index": [row.if_index for row in rows],
    }
    columns = {}
    for name, values in fields.items():
        if values[0] is None and values.count(None) == len(values):
            continue
        try:
            columns[name] = pa.array(values, pa.string() if name in LABELS else pa.float64())
        except pa.ArrowInvalid, pa.ArrowTypeError, OverflowError:
            # Dates come here, and so do counters that a float would round.
            columns[name] = pa.array([None if value is None else str(value) for value in values])
    return pa.table(columns)


def distinct(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """Return a code for each row, and the text that each code stands for; null reads as empty."""
    array = column.combine_chunks()
    if not pa.types.is_dictionary(array.type) or array.null_count:
        array = array.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return array.indices.to_numpy().astype(np.int64), array.dictionary.cast(pa.string()).fill_null("")


def cleaned(texts: pa.Array, field: str, is_required: bool) -> tuple[pa.Array, Mask]:
    """Names as `schemas.inputs` cleans them, and which of them it takes. Null counts as empty."""
    lengths = np.asarray(pc.binary_length(texts).fill_null(0))
    codes = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    # Most names are visible ASCII throughout, which one look at all their bytes shows.
    if field != "mesh" and codes.min(initial=ord("!")) >= ord("!") and codes.max(initial=0) <= ord("~"):
        return texts, (lengths >= is_required) & (lengths <= MAX_ID_LENGTH)
    coded = texts.fill_null("").dictionary_encode()
    names = pa.array(map(clean_label, coded.dictionary.to_pylist()), pa.string())
    fits = np.asarray(pc.match_substring_regex(names, MESH_PATTERN if field == "mesh" else ID_PATTERN))
    lengths = np.asarray(pc.utf8_length(names))
    is_valid = np.where(lengths == 0, not is_required, fits & (lengths <= MAX_ID_LENGTH))
    return pc.if_else(texts.is_null(), texts, names.take(coded.indices)), is_valid[np.asarray(coded.indices)]


def floats(column: pa.ChunkedArray) -> Floats:
    """NaN stands for an absent value, and infinity for one that is no number."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = column.cast(pa.string())
        try:
            column = column.cast(pa.float64())
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(column, f"{DECIMAL}|^[+-]?nan$", ignore_case=True)
            column = pc.if_else(is_number, column, "inf")
    values: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def rests(column: pa.ChunkedArray, rounded: Floats) -> NDArray[np.int16]:
    """What each whole number lost when it was rounded to a float."""
    large = np.flatnonzero((rounded >= 2.0**53) & (rounded <= MAX_COUNT))
    if not len(large) or pa.types.is_floating(column.type):
        return np.zeros(1, np.int16)
    text = pc.utf8_lpad(column.take(large).cast(pa.string()), 20, "0")
    whole = pc.and_(pc.match_substring_regex(text, r"^\d{20}$"), pc.less(text, str(2**64)))
    large, exact = large[np.asarray(whole)], text.filter(whole).cast(pa.uint64()).to_numpy()
    rest = np.zeros(len(rounded), np.int16)
    # Each half of the number fits a float exactly.
    rest[large] = ((exact >> 32) * 2.0**32 - rounded[large]) + (exact & 0xFFFFFFFF)
    return rest


def times_ms(column: pa.ChunkedArray) -> Ints:
    """Zero stands for a time that cannot be read."""
    if pa.types.is_timestamp(column.type):
        stamps = column.cast(pa.timestamp("ms", column.type.tz), safe=False).cast(pa.int64())
        return np.asarray(stamps.fill_null(0))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = floats(column)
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
        self.readings = Readings.of(
            self.size,
            time_ms=time_ms,
            position=positions,
            uptime_s=self.read("uptime_s"),
            if_type=self.read_code("if_type", np.int16),
            if_index=self.read_code("if_index", np.int32),
            **self.read_measurement(),
        )

    def read_label(self, name: str) -> tuple[Ints, pa.Array]:
        if name not in self.table.column_names:
            return constant(np.zeros(1, np.int64), self.size), pa.array([""])
        codes, texts = distinct(self.table[name])
        texts, valid = cleaned(texts, name, is_required=name == "node_id")
        if not valid.all():
            self.clean &= valid[codes]
        return codes, texts

    def read(self, name: str) -> Floats:
        """A single NaN stands for a whole column that is absent."""
        if name not in self.table.column_names:
            return np.full(1, np.nan)
        values = floats(self.table[name])
        self.clean &= ~((values < 0) | (values > UPPER[name]))
        return values

    def read_code(self, name: str, dtype: type[np.signedinteger]) -> NDArray[Any]:
        """A positive whole number, or zero where there is none."""
        values = self.read(name)
        usable = (values >= 1) & (values <= UPPER[name]) & (np.floor(values) == values)
        self.clean &= usable | np.isnan(values)
        return np.where(usable, values, 0).astype(dtype)

    def read_measurement(self) -> dict[str, NDArray[Any]]:
        """Counters come before rates, and rates before a total."""
        rx, tx, given = self.read("bps"), np.full(1, np.nan), np.zeros(1, bool)
        for unit in ("bps", "bytes"):
            pair = self.read(f"rx_{unit}"), self.read(f"tx_{unit}")
            given = ~(np.isnan(pair[0]) | np.isnan(pair[1]))
            if given.any():
                rx, tx = pair if given.all() else (np.where(given, pair[0], rx), np.where(given, pair[1], tx))
        self.clean &= ~np.isnan(rx)
        bits = self.read_code("counter_bits", np.int16)
        self.clean &= (bits == 0) | (bits == Mode.COUNTER_32) | (bits == Mode.COUNTER_64)
        mode = (given * np.maximum(bits, Mode.COUNTER)).astype(np.uint8)
        columns = {"rx": rx, "tx": tx, "mode": mode[:1] if (mode == mode[0]).all() else mode}
        if given.any():
            columns["rx_rest"], columns["tx_rest"] = map(
                rests, self.table.select(COUNTERS).columns, (rx, tx), strict=False
            )
        return columns

    def batches(self) -> Iterator[Batch]:
        codes, meshes = self.labels["mesh"]
        if len(meshes) == 1:
            groups: list[Ints | slice] = [slice(None) if self.clean.all() else np.flatnonzero(self.clean)]
        else:
            rows = np.flatnonzero(self.clean)
            rows = rows[np.argsort(codes[rows], kind="stable")]
            groups = [*np.split(rows, np.searchsorted(codes[rows], np.arange(1, len(meshes))))]
        for mesh, chosen in zip(meshes.to_pylist(), groups, strict=True):
            if len(readings := self.readings[chosen]):
                yield self.name_ports(mesh or DEFAULT_MESH, readings, chosen)

    def name_ports(self, mesh: str, readings: Readings, rows: Ints | slice) -> Batch:
        """Number each distinct router, interface and peer."""
        labels = [(select(self.labels[name][0], rows), self.labels[name][1]) for name in LABELS[1:]]
        port = labels[0][0]
        for codes, texts in labels[1:]:
            if len(texts) > 1 or port is labels[0][0]:
                port = pa.array(port * len(texts) + codes).dictionary_encode().indices.to_numpy().astype(int)
        example = np.empty(port.max() + 1, np.int64)
        example[port] = np.arange(len(port))
        readings.port = port
        node_ids, interfaces, peers = (texts.take(codes[example]).to_pylist() for codes, texts in labels)
        return Batch(mesh, node_ids, interfaces, readings, peers=peers)
