"""Turns a table of records, however it is headed and typed, into the records' fields and units."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.text import clean_label
from streams.ingest.names import (
    FIELDS,
    RATES,
    TRAFFIC,
    field_of,
    fold,
    if_type_of,
    is_direction,
    meaning,
    rank,
    scale_of,
)
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.dates import read_dates
from streams.ingest.tables.numbers import read_numbers, upright
from streams.ingest.tables.sheet import Sheet, is_filled, is_text
from streams.ingest.traffic import distinct

INVENTORY_ONLY = {"aliases", "source_interface", "target_interface"}
TEXTS = {"kind", "mesh", "node_id", "interface", "peer", "name", "source", "target", "medium", "faces"}
TEXTS |= INVENTORY_ONLY | {"duplex", "if_type", "neighbors", "routes"}
DUPLEX = {"full": "true", "half": "false"}

Found = dict[str, list[tuple[str, pa.ChunkedArray]]]
"""A table's headings and columns by what they mean, the best first. The unknown ones are under ''."""


def columns_by_field(table: pa.Table) -> Found:
    found: Found = defaultdict(list)
    pairs = zip(table.column_names, table.columns, strict=True)
    for heading, column in sorted(pairs, key=lambda pair: rank(pair[0])):
        # Outside Telegraf's tags, `index` is more often a row's number than a port's.
        found["" if fold(heading) == "index" else field_of(heading)].append((heading, column))
    # In a long table, the column that says `rx` or `tx` may be called anything.
    for pair in found.get("", ()) if found.keys() & {"value", "bps"} else ():
        if is_text(pair[1]) and all(is_direction(cell or "") for cell in pair[1][:100].to_pylist()):
            found["direction"].append(pair)
            found[""] = [other for other in found[""] if other is not pair]
    return dict(found)


def tidy(sheet: Sheet, options: Options) -> Sheet:
    """Keep the known columns, under their fields' names and in their units, and the rows with content."""
    columns, scales = choose_columns(columns_by_field(sheet.table), options.unit or sheet.conventions.unit)
    numbers = {field: column for field, column in columns.items() if field not in TEXTS | {"timestamp"}}
    numbers |= {field: upright(numbers[field]) for field in numbers.keys() & {"rx_bps", "tx_bps"}}
    columns |= read_numbers(numbers, scales, sheet.positions, sheet.conventions, options.decimal)
    columns |= {field: trimmed(columns[field], field) for field in TEXTS & columns.keys()}
    sheet = replace(sheet, table=pa.table(columns))
    if columns and all(column.null_count or is_text(column) for column in columns.values()):
        filled = np.asarray(reduce(pc.or_, map(is_filled, columns.values())))
        if not filled.all():
            sheet = replace(sheet, table=sheet.table.filter(filled), positions=sheet.positions[filled])
    if "timestamp" in columns and len(table := sheet.table):
        keys = [table[field] for field in columns.keys() & (TEXTS | {"if_index"}) - {"neighbors", "routes"}]
        dates = read_dates(table["timestamp"], sheet, options, keys)
        sheet.table = table.set_column(table.column_names.index("timestamp"), "timestamp", dates)
    return sheet


def choose_columns(
    found: Found, unit: str | None
) -> tuple[dict[str, pa.ChunkedArray], dict[str, float | None]]:
    if "node_id" not in found:
        # With no other name for the router, `device` is the router and not its interface.
        devices = [one for one in found.get("interface", ()) if fold(one[0]) == "device"]
        found["node_id"] = found.get("agent") or devices
        found["interface"] = [one for one in found.get("interface", ()) if one not in found["node_id"]]
    found.setdefault("uptime_s", [one for one in found.get("uptime", ()) if fold(one[0]) == "uptime"])
    found = {field: group for field, group in found.items() if group and field in FIELDS | INVENTORY_ONLY}
    scales = {field: sense.scale for field, group in found.items() if (sense := meaning(group[0][0]))}
    # Beside columns that do measure traffic, one called `Total` or `In` is not worth a question.
    measured = {field for field in TRAFFIC if scales.get(field)}
    spare = RATES if measured - RATES else {"bps"} if found.keys() >= {"rx_bps", "tx_bps"} else set()
    spare = spare | (found.keys() - RATES if measured else set())
    columns = {}
    for field, ((heading, column), *others) in found.items():
        if scales[field] or field not in spare:
            for twin in (other for other_heading, other in others if fold(other_heading) == fold(heading)):
                column = merged(column, twin, heading)
            columns[field] = time_column(found, column) if field == "timestamp" else column
            scales[field] = scales[field] or assumed_scale(field, unit)
    return columns, scales


def assumed_scale(field: str, unit: str | None) -> float | None:
    if field.endswith(("_dbi", "_dbm")):
        return 1.0
    return scale_of(unit, field) if unit and field in RATES else None


def merged(first: pa.ChunkedArray, second: pa.ChunkedArray, heading: str) -> pa.ChunkedArray:
    first, second = first.cast(pa.string()), second.cast(pa.string())
    if pc.any(pc.and_(pc.and_(is_filled(first), is_filled(second)), pc.not_equal(first, second))).as_py():
        raise Unreadable(f"two columns are called {heading!r}, and they differ: remove one")
    return pc.if_else(is_filled(first), first, second)


def time_column(found: Found, time: pa.ChunkedArray | None = None) -> pa.ChunkedArray:
    """The date may stand in a column of its own."""
    (heading, first), *others = found["timestamp"]
    time = first if time is None else time
    date = next(
        (column for other, column in others if (fold(heading), fold(other)) == ("time", "date")), None
    )
    if date is None:
        return time
    time, date = time.cast(pa.string()), date.cast(pa.string())
    of_day = pc.match_substring_regex(time, r"^\s*\d\d?:\d\d")
    return pc.if_else(of_day, pc.binary_join_element_wise(date, time, " "), time)


def trimmed(column: pa.ChunkedArray, field: str) -> pa.ChunkedArray:
    if not is_text(column):
        return column
    codes, texts = distinct(column)
    cells = texts.to_pylist()
    clean = list(map(clean_label, cells))
    if field == "if_type":
        return pa.chunked_array([pa.array(map(if_type_of, clean), pa.int64()).take(codes)])
    if field in ("kind", "duplex"):
        clean = [DUPLEX.get(cell.lower(), cell.lower()) for cell in clean]
    return column if clean == cells else pa.chunked_array([pa.array(clean, pa.string()).take(codes)])
