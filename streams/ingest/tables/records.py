"""Tables of records, from any file, on their way into the intake."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.prometheus import EXPORTER_PORT
from streams.ingest.options import MAX_COLUMNS, MAX_ROWS, Options, Unreadable
from streams.ingest.tables.exports import as_records
from streams.ingest.tables.names import is_field, meaning
from streams.ingest.tables.numbers import SHORTENED
from streams.ingest.tables.sheet import Sheet, is_text
from streams.ingest.tables.tidy import TRAFFIC, tidy

MAX_KEYS = 200
KIND_SHOWN_BY = {
    "route": {"neighbors"},
    "channel": {"target"},
    "antenna": {"gain_dbi", "tx_power_dbm", "latitude"},
}


def read_parquet(source: Any) -> Sheet:
    """`source` is a path or an Arrow buffer."""
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(source)
        if metadata.num_rows > MAX_ROWS or metadata.num_columns > MAX_COLUMNS:
            raise Unreadable(f"it has over {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns: split it")
        labels = [name for name in ("node_id", "interface", "mesh", "kind") if name in metadata.schema.names]
        table = pq.ParquetFile(source, metadata=metadata, read_dictionary=labels).read()
    except (pa.ArrowException, OSError, UnicodeError):
        raise Unreadable("it is not a whole Parquet file: write or copy it again") from None
    return Sheet(table, np.arange(1, len(table) + 1))


def tabulate(documents: Sequence[Document]) -> Sheet:
    """Lay JSON objects out as columns. A list becomes its JSON, as in a CSV cell."""
    positions, records = zip(*documents, strict=True)
    keys = sorted(filter(is_field, set().union(*records)))
    if len(keys) > MAX_KEYS:
        raise Unreadable(f"its records spell their fields in over {MAX_KEYS} ways: keep to one")
    if len(records) == 1 and all(isinstance(records[0][key], dict | list) for key in keys):
        raise Unreadable('it holds whole columns: save an object for each record (pandas: orient="records")')
    columns = {key: column_of([record.get(key) for record in records]) for key in keys}
    return Sheet(pa.table(columns), np.array(positions))


def column_of(values: list[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pa.array(values, pa.string())
    if types <= {int, float}:
        try:
            return pa.array(values, pa.int64() if types == {int} else pa.float64())
        except (OverflowError, pa.ArrowInvalid):
            pass
    return pa.array([value if value is None else cell_of(value) for value in values], pa.string())


def cell_of(value: Any) -> str:
    if isinstance(value, list):
        return to_json(value).decode()
    if isinstance(value, float):
        return f"{value:.17e}"  # Unlike a typed 1.234, this cannot be taken for thousands.
    # An object could hold anything, and is no field's value: the NUL has it refused, unquoted.
    return "\0" if isinstance(value, dict | bool) else str(value)


def add_sheet(sheet: Sheet, harvest: Harvest, options: Options, by_record: bool = False) -> None:
    """`by_record` leaves missing fields to be refused one record at a time, as in JSON."""
    if not len(sheet.table):
        return
    from_prometheus = "instance" in sheet.table.column_names
    sheet = sheet if by_record else as_records(sheet, options)
    warn_of_rounding(sheet.table, harvest)
    sheet = tidy(sheet, options)
    table, fields = sheet.table, set(sheet.table.column_names)
    if "kind" not in fields and not fields & TRAFFIC:
        kind = next((kind for kind, signs in KIND_SHOWN_BY.items() if fields & signs), "traffic")
        table = table.append_column("kind", pa.repeat(kind, len(table)))
    if not by_record and not ("timestamp" in fields and fields & {"node_id", "source"}):
        missing = "node_id" if "timestamp" in fields else "timestamp"
        hint = "" if "timestamp" in fields or fields & TRAFFIC else ", or pass the file as --inventory"
        raise Unreadable(f"the table has no {missing} column: add one{hint}")
    if from_prometheus and "node_id" in fields:
        node_ids = pc.replace_substring_regex(table["node_id"].cast(pa.string()), f"{EXPORTER_PORT}$", "")
        table = table.set_column(table.column_names.index("node_id"), "node_id", node_ids)
    harvest.intake.add_table(table, sheet.positions)


def warn_of_rounding(table: pa.Table, harvest: Harvest) -> None:
    for heading, column in zip(table.column_names, table.columns, strict=True):
        is_counter = (sense := meaning(heading)) and sense.field.endswith("_bytes") and is_text(column)
        if is_counter and pc.any(pc.match_substring_regex(column, SHORTENED)).as_py():
            harvest.warn("a spreadsheet seems to have rounded counters (5.2375E+11), which spoils the rates")
