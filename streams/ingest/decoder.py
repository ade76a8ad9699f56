"""Turns messages, records and tables into validated batches, and says why it refused the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from schemas.columns import Ints
from schemas.inputs import RECORDS, Kind, Traffic, Update, parse
from schemas.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_RECORDS
from schemas.text import decode_json
from schemas.times import EARLIEST_MS, MAX_AHEAD_MS
from streams.batch import Batch, Readings, Refusal
from streams.ingest.traffic import Row, TrafficTable, tabulate

ONE = msgspec.json.Decoder(Row, strict=False)
MANY = msgspec.json.Decoder(list[Row], strict=False)
UNDECODABLE = (msgspec.MsgspecError, RecursionError, UnicodeDecodeError)
OWN_FIELDS = frozenset({"node_id", "source", "target", "rx_bytes", "rx_bps", "bps", "neighbors", "kind"})
NO_ROW = Row("", 0.0)
# Rows become columns while they are still in the processor's cache, and the next ones reuse their memory.
CHUNK_ROWS = 2_048


def excerpt(value: object) -> str | None:
    """Enough of a value to recognise it by; nothing of a list or object, which could hold anything."""
    return str(value)[:80].encode(errors="replace").decode() if isinstance(value, str | float | int) else None


class Intake:
    """Collects one file, or one fetch from one partition.

    A position says where a record came from: a line, a row or an offset. `topic_kind` is what the topic
    carries, and None for a file, where a record's `kind` has to be a known one.
    """

    def __init__(self, now_ms: int, topic_kind: Kind | None = None) -> None:
        self.now_ms, self.topic_kind = now_ms, topic_kind
        self.kind = topic_kind or "traffic"
        self.refusals: list[Refusal] = []
        self.repairs: Counter[str] = Counter()
        self._traffic: dict[str, list[Batch]] = defaultdict(list)
        self._updates: dict[str, list[tuple[int, Update]]] = defaultdict(list)
        self._rows: list[Any] = []
        self._positions: list[int] = []
        self._chunks: list[tuple[pa.Table, Ints]] = []

    def refuse(self, position: int, code: str, reason: str, record: Mapping[str, Any] | None = None) -> None:
        known = record or {}
        names = known.get("mesh"), known.get("node_id", known.get("source")), known.get("timestamp")
        self.refusals.append(Refusal(int(position), code, reason, *map(excerpt, names)))

    def add_messages(self, values: Sequence[bytes], positions: Sequence[int]) -> list[tuple[int, bytes]]:
        """Take Kafka values or a file's lines. Return those in other formats, with their positions."""
        odd: Iterable[int] = range(len(values))
        if self.kind == "traffic" and values and max(map(len, values)) <= MAX_MESSAGE_BYTES:
            chunks = (slice(start, start + CHUNK_ROWS) for start in range(0, len(values), CHUNK_ROWS))
            odd = [
                rows.start + at for rows in chunks for at in self._add_plain(values[rows], positions[rows])
            ]
        foreign: list[tuple[int, bytes]] = []
        for at in odd:
            value, position = values[at], positions[at]
            if len(value) > MAX_MESSAGE_BYTES:
                self.refuse(position, "too_large", f"The message has over {MAX_MESSAGE_BYTES:,} bytes.")
            else:
                foreign += [(position, text) for text in self._add_message(value, position)]
        return foreign

    def add_records(self, records: Iterable[Any], positions: Iterable[int]) -> None:
        """Take decoded records of any kind."""
        for record, position in zip(records, positions, strict=False):
            if not isinstance(record, Mapping):
                self.refuse(position, "not_a_record", "A record must be a JSON object.")
            elif record.get("kind", self.kind) != "traffic":
                self._validate(record, position)
            else:
                try:
                    self._add_rows([msgspec.convert(record, Row, strict=False)], position)
                except (msgspec.MsgspecError, UnicodeError):
                    self._validate(record, position)

    def add_table(self, table: pa.Table, positions: Ints) -> None:
        """Take records of any kind as columns, typed or as text, named as the records' fields are."""
        doubtful = np.arange(len(table))
        if {"node_id", "timestamp"} <= set(table.column_names) and len(table):
            try:
                traffic = TrafficTable(table, positions, self.now_ms)
            except pa.ArrowNotImplementedError:
                pass  # A column of lists, say: the models name it, row by row.
            else:
                doubtful = np.flatnonzero(~traffic.clean)
                for batch in traffic.batches():
                    self._traffic[batch.mesh].append(batch)
        if len(doubtful):
            for record, at in zip(table.take(doubtful).to_pylist(), doubtful, strict=True):
                self._validate(record, int(positions[at]))

    def batches(self) -> list[Batch]:
        """One batch for each mesh. Call it before reading `refusals` and `repairs`."""
        # Rows that need repair come back as new rows, which are then clean.
        while self._rows or self._chunks:
            self._close_chunk()
            chunks, self._chunks = self._chunks, []
            for _, alike in groupby(chunks, lambda chunk: chunk[0].schema):
                tables, positions = zip(*alike, strict=True)
                self.add_table(pa.concat_tables(tables), np.concatenate(positions))
        self.refusals.sort(key=lambda refusal: refusal.position)
        return [self._merge(mesh) for mesh in sorted({*self._traffic, *self._updates})]

    def _merge(self, mesh: str) -> Batch:
        merged = Batch(mesh, updates=self._updates.pop(mesh, []))
        parts = self._traffic.pop(mesh, [])
        for part in parts:
            part.readings.port += len(merged.node_ids)
            merged.node_ids += part.node_ids
            merged.interfaces += part.interfaces
            merged.peers += part.peers
        if parts:
            merged.readings = Readings.join([part.readings for part in parts])
        if len(parts) > 1:
            merged.readings = merged.readings[np.argsort(merged.readings.position, kind="stable")]
        return merged

    def _add_plain(self, values: Sequence[bytes], positions: Sequence[int]) -> list[int]:
        """Decode the values that are one well-typed traffic record each, and return the others' indices."""
        rows: list[Any] = []
        odd: list[int] = []
        remaining = map(ONE.decode, values)
        while len(rows) < len(values):
            try:
                rows.extend(remaining)
            except UNDECODABLE:
                odd.append(len(rows))
                rows.append(NO_ROW)
        if odd:
            positions = np.delete(positions, odd).tolist()
            rows = [row for row in rows if row is not NO_ROW]
        self._add_rows(rows, positions)
        return odd

    def _add_message(self, value: bytes, position: int, split: bool = True) -> list[bytes]:
        """Add an object, an array or JSON Lines, and return what is in some other format."""
        value = value.removeprefix(b"\xef\xbb\xbf").strip()
        if not value.startswith((b"{", b"[")) and b"\n{" not in value:
            return [value]
        if self.kind == "traffic":
            try:
                self._add_rows(MANY.decode(value) if value[:1] == b"[" else ONE.decode_lines(value), position)
                return []
            except UNDECODABLE:
                pass
        try:
            decoded = decode_json(value)
        except ValueError as error:
            lines = [line for line in value.splitlines() if line.strip()]
            if split and 1 < len(lines) <= MAX_MESSAGE_RECORDS:
                return [rest for line in lines for rest in self._add_message(line, position, split=False)]
            self.refuse(position, "bad_json", f"The text is not valid JSON: {error}.")
            return []
        records = decoded if isinstance(decoded, list) else [decoded]
        if len(records) > MAX_MESSAGE_RECORDS:
            self.refuse(position, "too_large", f"The message has over {MAX_MESSAGE_RECORDS:,} records.")
            return []
        if records and not any(isinstance(one, dict) and OWN_FIELDS & one.keys() for one in records):
            return [value]
        self.add_records(records, [position] * len(records))
        return []

    def _add_rows(self, rows: list[Any], positions: Sequence[int] | int) -> None:
        self._rows += rows
        self._positions += positions if isinstance(positions, Sequence) else [positions] * len(rows)
        if len(self._rows) >= CHUNK_ROWS // 2:
            self._close_chunk()

    def _close_chunk(self) -> None:
        if self._rows:
            self._chunks.append((tabulate(self._rows), np.array(self._positions, np.int64)))
            self._rows, self._positions = [], []

    def _validate(self, record: Mapping[str, Any], position: int) -> None:
        kind = (excerpt(record.get("kind")) or self.kind).strip().lower()
        model = RECORDS.get(kind) or RECORDS.get(self.topic_kind or "")
        if model is None:
            self.refuse(position, "bad_kind", f"kind {kind!r} is none of {', '.join(RECORDS)}.", record)
            return
        dropped: list[str] = []
        try:
            valid = parse(model, record, dropped.append)
        except ValidationError as error:
            self.refuse(position, *explain(error, dropped), record)
            return
        if valid.time_ms < EARLIEST_MS:
            self.refuse(position, "clock_unset", "timestamp is before 2000: set the router's clock.", record)
        elif valid.time_ms > self.now_ms + MAX_AHEAD_MS:
            reason = "timestamp is over ten minutes in the future: set the router's clock."
            self.refuse(position, "clock_ahead", reason, record)
        else:
            self.repairs.update(f"unusable_{name}" for name in dropped)
            if isinstance(valid, Traffic):
                fields = valid.model_dump(exclude={"time_ms"})
                self._add_rows([Row(timestamp=float(valid.time_ms), **fields)], position)
            else:
                self._updates[valid.mesh].append((position, valid))


def explain(error: ValidationError, dropped: list[str]) -> tuple[str, str]:
    """Return the code and the reason of a refusal."""
    fault = error.errors(include_url=False)[0]
    message = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        unusable = f" ({', '.join(sorted(dropped))}: not a usable number)" if dropped else ""
        return "bad_record", f"Unusable record: {message}{unusable}."
    name = str(fault["loc"][0])
    if fault["type"] == "missing":
        return f"missing_{name}", f"{name} is missing."
    if fault["type"] == "string_pattern_mismatch":
        message = "should be visible text" + (", with no slash" if name == "mesh" else "")
    value = excerpt(fault["input"])
    return f"bad_{name}", f"{name}{f' {value!r}' if value else ''} is unusable: {message}."
