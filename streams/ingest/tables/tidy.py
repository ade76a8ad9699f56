"""The one place where a table's headings and cells become the records' fields."""

import re
import unicodedata
from collections import defaultdict
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.dates import read_dates
from streams.ingest.tables.names import Meaning, fold, meaning, scale_of
from streams.ingest.tables.numbers import read_numbers
from streams.ingest.tables.sheet import Sheet, is_text
from streams.ingest.traffic import distinct

LABELS = {
    "kind",
    "mesh",
    "node_id",
    "interface",
    "peer",
    "name",
    "source",
    "target",
    "medium",
    "aliases",
}
LISTS = {"neighbors", "routes"}
LIST_KEY = re.compile(r'(?<=[{,])\s*"([\w -]+)"\s*:')
RATES = {"rx_bps", "tx_bps", "bps"}
TRAFFIC = RATES | {"rx_bytes", "tx_bytes"}


def tidy(sheet: Sheet, options: Options) -> Sheet:
    """Keep the known columns, under their fields' names and in their units, and the rows with content."""
    columns, scales = choose_columns(sheet.table, options)
    typed = {
        field: column for field, column in columns.items() if field not in LABELS | LISTS | {"timestamp"}
    }
    texts = {field: column for field, column in typed.items() if is_text(column) or scales[field] != 1}
    texts = {field: column.cast(pa.string()) for field, column in texts.items()}
    decimal = options.decimal if any(map(is_text, typed.values())) else "point"
    columns |= read_numbers(texts, scales, sheet.positions, sheet.point_is_decimal, decimal)
    columns |= {field: trimmed(columns[field], field) for field in (LABELS | LISTS) & columns.keys()}
    table, positions = pa.table(columns), sheet.positions
    if columns and all(column.null_count or is_text(column) for column in columns.values()):
        filled = np.asarray(reduce(pc.or_, map(is_filled, columns.values())))
        if not filled.all():
            table, positions = table.filter(filled), positions[filled]
    if "timestamp" in columns and len(table):
        dates = read_dates(table["timestamp"], positions, options)
        table = table.set_column(table.column_names.index("timestamp"), "timestamp", dates)
    return Sheet(table, positions)


def choose_columns(
    table: pa.Table, options: Options
) -> tuple[dict[str, pa.ChunkedArray], dict[str, float | None]]:
    found: dict[str, list[tuple[Meaning, str, pa.ChunkedArray]]] = defaultdict(list)
    for heading, column in zip(table.column_names, table.columns, strict=True):
        if (sense := meaning(heading)) and sense.field not in ("metric", "value"):
            found[sense.field].append((sense, heading, column))
    if "node_id" not in found:
        # With no other name for the router, `device` is the router and not its interface.
        found["node_id"] = [one for one in found["interface"] if fold(one[1]) == "device"]
        found["interface"] = [one for one in found["interface"] if fold(one[1]) != "device"]
    # Beside columns that do measure traffic, one called `Total` or `In` is not worth a question.
    measured = {field for field in TRAFFIC if any(sense.scale for sense, _, _ in found.get(field, ()))}
    spare = RATES if measured - RATES else {"bps"} if found.keys() >= {"rx_bps", "tx_bps"} else set()
    spare = spare | (found.keys() - RATES if measured else set())
    columns, scales = {}, {}
    for field, candidates in found.items():
        candidates.sort(key=lambda one: one[0].rank)
        if not candidates or (field in spare and not candidates[0][0].scale):
            continue
        sense, heading, column = candidates[0]
        for _, other_heading, other in candidates[1:]:
            if fold(other_heading) == fold(heading):
                column = merged(column, other, heading)
            elif (fold(heading), fold(other_heading)) == ("time", "date"):
                column = with_date(column, other)
        columns[field], scales[field] = column, sense.scale or assumed_scale(field, options)
    return columns, scales


def assumed_scale(field: str, options: Options) -> float | None:
    if field.endswith(("_dbi", "_dbm")):
        return 1.0
    return scale_of(options.unit, field) if options.unit and field in RATES else None


def merged(first: pa.ChunkedArray, second: pa.ChunkedArray, heading: str) -> pa.ChunkedArray:
    """JSON records may differ in how they spell a key."""
    first, second = first.cast(pa.string()), second.cast(pa.string())
    if pc.any(pc.and_(pc.and_(is_filled(first), is_filled(second)), pc.not_equal(first, second))).as_py():
        raise Unreadable(f"two columns are called {heading!r}, and they differ: remove one")
    return pc.if_else(is_filled(first), first, second)


def with_date(time: pa.ChunkedArray, date: pa.ChunkedArray) -> pa.ChunkedArray:
    time, date = time.cast(pa.string()), date.cast(pa.string())
    of_day = pc.match_substring_regex(time, r"^\s*\d\d?:\d\d")
    return pc.if_else(of_day, pc.binary_join_element_wise(date, time, " "), time)


def trimmed(column: pa.ChunkedArray, field: str) -> pa.ChunkedArray:
    if not is_text(column):
        return column
    codes, texts = distinct(column)
    cells = texts.to_pylist()
    clean = [unicodedata.normalize("NFC", cell.strip()).replace("\xa0", " ") for cell in cells]
    if field == "kind":
        clean = [cell.lower() for cell in clean]
    elif field in LISTS:
        clean = [LIST_KEY.sub(lambda key: f'"{list_key(key[1])}":', cell) for cell in clean]
    return column if clean == cells else pa.chunked_array([pa.array(clean, pa.string()).take(codes)])


def list_key(key: str) -> str:
    return {"nodeid": "node_id", "nexthop": "next_hop"}.get(fold(key), key.lower())


def is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_text(column):
        return pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False)
    return pc.is_valid(column)
