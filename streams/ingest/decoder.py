"""The one decoder, for topics, files and tables: it makes batches, and says why it refused the rest.

Each record takes the quickest of three ways, and gives the same result on all of them:

    1. Text that looks like the records before it is decoded straight into rows, and those into columns.
    2. Other text is decoded into a dict, whose keys are respelled and whose look is noted for way 1.
    3. A record that fits no row goes to its pydantic model, which repairs it or names the fault.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from schemas.columns import Ints
from schemas.inputs import DEFAULT_MESH, RECORDS, Kind, as_label, parse
from schemas.limits import MAX_ID_LENGTH, MAX_MESSAGE_BYTES, MAX_MESSAGE_RECORDS
from schemas.text import decode_json
from schemas.times import EARLIEST_MS, MAX_AHEAD_MS
from streams.batch import Batch, Refusal
from streams.ingest.builder import BatchBuilder
from streams.ingest.rows import ROWS, as_row, field_for, is_ignorable, respelled, shape, tabulate_topology
from streams.ingest.traffic import TrafficTable, distinct, tabulate
from topology.records import Topology

UNDECODABLE = (msgspec.MsgspecError, RecursionError, UnicodeError)
OWN_FIELDS = frozenset({"node_id", "source", "target", "rx_bytes", "rx_bps", "bps", "neighbors", "kind"})
# Rows become columns while they are still in the processor's cache, and the next ones reuse their memory.
CHUNK_ROWS = 2_048
MAX_IGNORED_KEYS = 64


def excerpt(value: object, length: int = 80) -> str | None:
    """Enough of a value to recognise it by; nothing of a list or object, which could hold anything."""
    return (
        str(value)[:length].encode(errors="replace").decode()
        if isinstance(value, str | float | int)
        else None
    )


class Intake:
    """Collects one file, or one fetch from one partition.

    A position says where a record came from: a line, a row or an offset. `topic_kind` is what the topic
    carries, and None for a file, where a record's `kind` has to be a known one. With `ends_only`, each
    port's first and last reading are all that is kept of the traffic.
    """

    def __init__(self, now_ms: int, topic_kind: Kind | None = None, ends_only: bool = False) -> None:
        self.now_ms, self.topic_kind, self.ends_only = now_ms, topic_kind, ends_only
        self.kind = topic_kind or "traffic"
        self.refusals: list[Refusal] = []
        self.repairs: Counter[str] = Counter()
        self._shapes = {kind: shape(kind, kind == self.kind, frozenset()) for kind in ROWS}
        self._expected = self._shapes[self.kind]
        self._rows: dict[str, tuple[list[Any], list[int]]] = {kind: ([], []) for kind in ROWS}
        self._chunks: list[tuple[pa.Table, Ints]] = []
        self._traffic: dict[str, BatchBuilder] = {}
        self._topology: dict[str, list[Topology]] = defaultdict(list)

    def refuse(self, position: int, code: str, reason: str, record: Mapping[str, Any] | None = None) -> None:
        known = record or {}
        mesh = known.get("mesh") or (DEFAULT_MESH if record is not None else None)
        router = known.get("node_id") or known.get("source")
        mesh, router = (excerpt(as_label(name), MAX_ID_LENGTH) for name in (mesh, router))
        stamp = excerpt(known.get("timestamp"))
        self.refusals.append(Refusal(int(position), code, reason, mesh, router, stamp))

    def add_messages(self, values: Sequence[bytes], positions: Sequence[int]) -> list[tuple[int, bytes]]:
        """Take Kafka values or a file's lines. Return those in other formats, with their positions."""
        foreign: list[tuple[int, bytes]] = []
        for start in range(0, len(values), CHUNK_ROWS):
            chunk = values[start : start + CHUNK_ROWS]
            at, end, remaining = start, start + len(chunk), iter(chunk)
            is_small = max(map(len, chunk)) <= MAX_MESSAGE_BYTES
            while at < end:
                rows: list[Any] = []
                with suppress(*UNDECODABLE):
                    rows.extend(map(self._expected.one.decode, remaining) if is_small else ())
                if rows:
                    self._add_rows(self._expected.kind, rows, positions[at : at + len(rows)])
                    at += len(rows)
                if at < end:
                    foreign += [
                        (positions[at], text) for text in self._add_message(values[at], positions[at])
                    ]
                    at += 1
        return foreign

    def add_records(self, records: Iterable[Any], positions: Iterable[int]) -> None:
        """Take decoded records of any kind."""
        for record, position in zip(records, positions, strict=False):
            if not isinstance(record, dict):
                self.refuse(position, "not_a_record", "A record must be a JSON object.")
                continue
            try:
                self._expected = self._shapes[record.get("kind") or self.kind]
                row = msgspec.convert(record, self._expected.row, strict=False)
            except (KeyError, TypeError, *UNDECODABLE):
                self._add_unusual(record, position)
            else:
                self._add_rows(self._expected.kind, (row,), (position,))

    def add_table(self, table: pa.Table, positions: Ints) -> None:
        """Take records of any kind as columns, typed or as text, named as the records' fields are."""
        others = np.arange(len(table))
        if {"node_id", "timestamp"} <= set(table.column_names) and len(table):
            # That error comes of a column of lists, say, which the models name row by row.
            with suppress(pa.ArrowNotImplementedError):
                traffic = TrafficTable(table, positions, self.now_ms)
                others = np.flatnonzero(~traffic.clean)
                for batch in traffic.batches():
                    self.add_batch(batch)
        for start in range(0, len(others), 16 * CHUNK_ROWS):
            some = others[start : start + 16 * CHUNK_ROWS]
            for cells, position in zip(table.take(some).to_pylist(), positions[some].tolist(), strict=True):
                record = {
                    name: cell for name, cell in cells.items() if cell not in (None, "") and cell == cell
                }
                if isinstance(record.get("timestamp"), datetime):
                    record["timestamp"] = record["timestamp"].isoformat()
                if record.get("kind") in ("antenna", "channel", "route"):
                    self.add_records((record,), (position,))
                else:
                    self._validate(record, position)

    def add_batch(self, batch: Batch) -> None:
        """Take what is valid already."""
        if len(batch.topology):
            self._topology[batch.mesh].append(batch.topology)
        if len(batch.readings) and batch.mesh in self._traffic:
            self._traffic[batch.mesh].add(batch)
        elif len(batch.readings):
            self._traffic[batch.mesh] = BatchBuilder(batch, self.ends_only, is_file=not self.topic_kind)

    def flush(self) -> None:
        """Turn the rows so far into readings, which take less memory."""
        # Rows that need repair come back as new rows, which are then clean.
        while self._chunks or any(rows for rows, _ in self._rows.values()):
            for kind in ROWS:
                self._close_chunk(kind)
            chunks, self._chunks = self._chunks, []
            for _, alike in groupby(chunks, lambda chunk: chunk[0].schema):
                tables, positions = zip(*alike, strict=True)
                self.add_table(pa.concat_tables(tables), np.concatenate(positions))

    def batches(self) -> list[Batch]:
        """One batch for each mesh. Call it before reading `refusals` and `repairs`."""
        self.flush()
        self.refusals.sort(key=lambda refusal: refusal.position)
        return [self._merge(mesh) for mesh in sorted({*self._traffic, *self._topology})]

    def _merge(self, mesh: str) -> Batch:
        merged = self._traffic.pop(mesh).finish() if mesh in self._traffic else Batch(mesh)
        merged.topology = Topology.join(self._topology.pop(mesh, []))
        return merged

    def _add_message(self, value: bytes, position: int, split: bool = True) -> list[bytes]:
        """Add an object, an array or JSON Lines, and return what is in some other format."""
        if len(value) > MAX_MESSAGE_BYTES:
            self.refuse(position, "too_large", f"The message has over {MAX_MESSAGE_BYTES:,} bytes.")
            return []
        value = value.removeprefix(b"\xef\xbb\xbf").strip()
        if not value.startswith((b"{", b"[")) and b"\n{" not in value:
            return [value]
        if value.startswith(b"[") or b"\n" in value or not split:
            expected = self._expected
            with suppress(*UNDECODABLE):
                rows = expected.array.decode(value) if value[:1] == b"[" else expected.one.decode_lines(value)
                self._add_rows(expected.kind, rows, repeat(position, len(rows)))
                return []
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
        if records and all(
            not isinstance(one, dict) or OWN_FIELDS.isdisjoint(map(field_for, one)) for one in records
        ):
            return [value]
        self.add_records(records, repeat(position))
        return []

    def _add_unusual(self, given: dict[str, Any], position: int) -> None:
        record, expected = respelled(given), self._expected
        ignored = expected.ignored.union(key for key in given if is_ignorable(key, expected.kind))
        if len(expected.ignored) < len(ignored) <= MAX_IGNORED_KEYS:
            self._expected = self._shapes[expected.kind] = shape(
                expected.kind, expected.kind == self.kind, ignored
            )
        try:
            kind = record.get("kind") or self.kind
            row = msgspec.convert(record, ROWS[kind], strict=False)
        except (KeyError, TypeError, *UNDECODABLE):
            self._validate(record, position)
        else:
            self._add_rows(kind, (row,), (position,))

    def _add_rows(self, kind: str, rows: Iterable[Any], positions: Iterable[int]) -> None:
        waiting, places = self._rows[kind]
        waiting += rows
        places += positions
        if len(waiting) >= CHUNK_ROWS // 2:
            self._close_chunk(kind)

    def _close_chunk(self, kind: str) -> None:
        (rows, positions), self._rows[kind] = self._rows[kind], ([], [])
        if not rows:
            return
        if kind == "traffic":
            self._chunks.append((tabulate(rows), np.array(positions, np.int64)))
            return
        table, is_clean = tabulate_topology(kind, rows, positions)
        topology = Topology(table.select([name for name in table.column_names if name != "mesh"]))
        is_clean &= (topology.time_ms >= EARLIEST_MS) & (topology.time_ms <= self.now_ms + MAX_AHEAD_MS)
        for at in np.flatnonzero(~is_clean).tolist():
            self._validate(msgspec.to_builtins(rows[at]) | {"kind": kind}, positions[at])
        codes, meshes = distinct(table["mesh"]) if "mesh" in table.column_names else (0, pa.array([""]))
        for code, mesh in enumerate(meshes.to_pylist()):
            if (is_own := is_clean & (codes == code)).any():
                self._topology[mesh or DEFAULT_MESH].append(topology if is_own.all() else topology[is_own])

    def _validate(self, record: Mapping[str, Any], position: int) -> None:
        kind = (excerpt(record.get("kind")) or "").strip().lower() or self.kind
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
            self._add_rows(valid.kind, (as_row(valid),), (position,))


def explain(error: ValidationError, dropped: list[str]) -> tuple[str, str]:
    """Return the code and the reason of a refusal."""
    faults = error.errors(include_url=False)
    fault = next((each for each in faults if each["type"] == "too_long"), faults[0])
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
