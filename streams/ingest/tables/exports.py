"""Dashboards' exports of past traffic, with a column or a row for each series, turned into records."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.ingest.collectors.prometheus import MAX_SERIES_BYTES, address_id
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.names import fold, meaning
from streams.ingest.tables.sheet import Sheet
from streams.ingest.tables.tidy import TRAFFIC, is_filled
from streams.ingest.traffic import distinct

LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
KEYS = ("timestamp", "mesh", "node_id", "interface")
HINT = "name it as in `roof-1 eth0 rx_bps`, or pass --unit if each column is one router's total rate"


class Series(NamedTuple):
    node_id: str
    interface: str
    measure: str
    """A heading that `names.meaning` understands."""


def as_records(sheet: Sheet, options: Options) -> Sheet:
    """Reshape a table if it is such an export."""
    senses = {heading: meaning(heading) for heading in sheet.table.column_names}
    fields = {sense.field for sense in senses.values() if sense}
    if "timestamp" not in fields or len(senses) < sheet.table.num_columns:
        return sheet
    if "value" in fields and not fields & TRAFFIC:
        return from_long(sheet)
    if fields <= {"timestamp", "bps"} and None in senses.values():
        return from_wide(
            sheet, next(h for h, sense in senses.items() if sense and sense.field == "timestamp"), options
        )
    return sheet


def series_of(heading: str, options: Options) -> Series:
    """Read Prometheus's `metric{labels}`, a legend such as `roof-1 eth0 rx_bps`, or a bare router id."""
    metric, brace, rest = heading.partition("{")
    if brace:
        labels = dict(LABEL.findall(rest[:MAX_SERIES_BYTES]))
        measure = metric.strip() or labels.get("__name__", "")
        if is_measure(measure) and "instance" in labels:
            return Series(address_id(labels["instance"]), labels.get("device", ""), measure)
        raise Unreadable(f"the column {heading[:200]!r} names no router, direction or unit: {HINT}")
    words = [word for word in heading.split() if word != "-"]
    for length in (2, 1):
        if length < len(words) <= length + 2 and is_measure(measure := " ".join(words[-length:])):
            return Series(address_id(words[0]), "".join(words[1:-length]), measure)
    if not options.unit:
        raise Unreadable(
            f"the table has no node_id column, and {heading[:200]!r} gives no unit: add one, {HINT}"
        )
    return Series(address_id(heading), "", "total")


def is_measure(heading: str) -> bool:
    sense = meaning(heading)
    return sense is not None and sense.field in TRAFFIC


def has_numbers(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(column.cast(pa.string()), r"^\s*\d")).as_py())


def from_wide(sheet: Sheet, time_heading: str, options: Options) -> Sheet:
    ports: dict[tuple[str, str], dict[str, pa.ChunkedArray]] = defaultdict(dict)
    for heading, column in zip(sheet.table.column_names, sheet.table.columns, strict=True):
        if heading and not meaning(heading) and has_numbers(column):
            node_id, interface, measure = series_of(heading, options)
            ports[node_id, interface][measure] = column.cast(pa.string())
    tables, positions = [], []
    for (node_id, interface), measures in ports.items():
        # An empty cell is a gap.
        rows = np.flatnonzero(np.any([is_filled(column) for column in measures.values()], axis=0))
        labels = {"node_id": pa.repeat(node_id, len(rows)), "interface": pa.repeat(interface, len(rows))}
        values = pa.table({"timestamp": sheet.table[time_heading], **measures}).take(rows)
        tables.append(pa.table(dict(zip(values.column_names, values.columns, strict=True)) | labels))
        positions.append(sheet.positions[rows])
    if not tables:
        return sheet
    return Sheet(
        pa.concat_tables(tables, promote_options="default"), np.concatenate(positions), sheet.point_is_decimal
    )


def from_long(sheet: Sheet) -> Sheet:
    """Rows of a time, labels, a metric and its value: put each reading's metrics side by side."""
    table = sheet.table
    headings = {fold(heading): heading for heading in table.column_names}
    metric = headings.get("metric") or headings.get("name") or headings.get("field")
    if metric is None:
        return Sheet(
            table.rename_columns({headings["value"]: "total"}), sheet.positions, sheet.point_is_decimal
        )
    keys = [heading for heading in table.column_names if (sense := meaning(heading)) and sense.field in KEYS]
    codes, metrics = distinct(table[metric])
    reading = np.zeros(len(table), np.int64)
    for key in keys:
        _, first, reading = np.unique(reading * len(table) + distinct(table[key])[0], True, True)
    wide, measured = table.select(keys).take(first), np.zeros(len(first), bool)
    for code, name in enumerate(metrics.to_pylist()):
        if is_measure(name):
            rows = np.full(len(first), -1)
            rows[reading[codes == code]] = np.flatnonzero(codes == code)
            wide = wide.append_column(name, table[headings["value"]].take(pa.array(rows, mask=rows < 0)))
            measured |= rows >= 0
    if not measured.any():
        raise Unreadable(f"its {metric} column names no traffic metric, such as rx_bytes or rx_bps")
    return Sheet(wide.filter(measured), sheet.positions[first[measured]], sheet.point_is_decimal)
