"""A caller's pandas or Arrow table, as the long Arrow table that the readers take.

A long table has a record's columns, and is read as a file with those headings would be. A wide one has
times, and a column of rates for each router:

                  roof   mast            timestamp  node_id  bps
    12:00          5.0    7.0            12:00      roof     5.0
    12:05          6.0    NaN     ->     12:05      roof     6.0
                                         12:00      mast     7.0
"""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from schemas.times import EARLIEST_MS
from streams.errors import MeshcastError
from streams.ingest.names import field_of


def long_table(table: Any, rate_heading: str) -> pa.Table:
    """`rate_heading` is what a wide table's rates come to be called."""
    if isinstance(table, pd.DataFrame | pd.Series):
        is_unnamed = isinstance(table, pd.Series) and table.name is None
        table = from_pandas(pd.DataFrame({rate_heading: table} if is_unnamed else table))
    elif hasattr(table, "__arrow_c_stream__"):
        table = pa.table(table)
    else:
        raise MeshcastError(
            f"An input must be a path, or a pandas or Arrow table, not {type(table).__name__!r}:"
            " pass each input as an argument of its own."
        )
    fields = set(map(field_of, table.column_names))
    if "timestamp" not in fields and {"source", "target"} <= fields:
        # Links that have no time of their own hold at every origin.
        return table.append_column("timestamp", pa.repeat(EARLIEST_MS, len(table)))
    time_at = wide_time_column(table)
    return table if time_at is None else melt(table, time_at, rate_heading)


def from_pandas(frame: pd.DataFrame) -> pa.Table:
    """An index of times, or a named one, becomes a column. So does any other if the times must be in it."""
    if frame.columns.nlevels > 1:
        raise MeshcastError("The table's columns have several levels: stack it, to get a record's columns.")
    # A pivot over ids that had a gap has made floats of them.
    headings = [str(int(name) if isinstance(name, float) and name.is_integer() else name) for name in frame]
    columns: list[pd.Series[Any] | pd.Index[Any]] = [column for _, column in frame.items()]
    needs_no_times = not {"timestamp", "target"}.isdisjoint(map(field_of, headings))
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if isinstance(index, pd.PeriodIndex):
            index = index.to_timestamp()
        is_row_number = isinstance(index, pd.RangeIndex) or needs_no_times or frame.index.nlevels > 1
        if isinstance(index, pd.DatetimeIndex) or (name is None and not is_row_number):
            name = "timestamp"
        elif name is None and frame.index.nlevels > 1 and "node_id" not in map(field_of, headings):
            name = "node_id"
        if name is not None and str(name) not in headings:
            headings.append(str(name))
            columns.append(index)
    return pa.table(list(map(as_array, columns)), names=headings)


def as_array(column: pd.Series[Any] | pd.Index[Any]) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:
        # Cells of mixed types are read as text, like a CSV file's, so that a bad one costs only its row.
        return pa.array(column.astype("string"), pa.string(), from_pandas=True)


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def wide_time_column(table: pa.Table) -> int | None:
    """Which column holds a wide table's times, or None if the table is long."""
    schema = list(table.schema)
    times = [at for at, column in enumerate(schema) if is_time(column.type)]
    times = times or [at for at, column in enumerate(schema) if field_of(column.name) == "timestamp"]
    others = [column for at, column in enumerate(schema) if at not in times[:1]]
    # A router may well be called "host" or "source", but then its column holds rates, not names.
    names_routers = any(
        column.name in ("node_id", "bps", "rx_bps", "rx_bytes")
        or (field_of(column.name) in ("node_id", "source") and not pa.types.is_floating(column.type))
        for column in others
    )
    # Headings such as "roof eth0 rx_bps" or 'metric{labels}' are a dashboard's, which the readers know.
    names_measures = all(
        "{" in column.name or field_of(column.name.rpartition(" ")[2]).endswith(("bps", "bytes"))
        for column in others
    )
    return None if not times or names_routers or names_measures else times[0]


def melt(table: pa.Table, time_at: int, rate_heading: str) -> pa.Table:
    """A piece for each router. Unless it has gaps, it shares its memory with the wide table."""
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise MeshcastError(f"Two of the table's columns are called {twice[0]!r}: give each router one.")
    pieces, first = [], pa.array(np.zeros(len(table), np.int32))
    for at, (heading, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if at == time_at:
            continue
        try:
            if pa.types.is_boolean(column.type):
                raise pa.ArrowTypeError
            rates = column.cast(pa.float64(), safe=False)
        except pa.ArrowException:
            raise MeshcastError(
                f"The table has no node_id column, so each column must be a router's rates, but {heading!r}"
                " holds something other than numbers: drop it, or name the routers' column node_id."
            ) from None
        node_ids = pa.DictionaryArray.from_arrays(first, [heading])
        piece = pa.table({"timestamp": table.column(time_at), "node_id": node_ids, rate_heading: rates})
        gaps = pc.is_null(rates, nan_is_null=True)
        pieces.append(piece.filter(pc.invert(gaps)) if pc.any(gaps).as_py() else piece)
    return pa.concat_tables(pieces)
