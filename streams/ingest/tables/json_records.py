"""A file's JSON records. They go through the topics' decoder, after what was typed in them has been read."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from streams.ingest.decoder import MAX_IGNORED_KEYS, Intake
from streams.ingest.names import FIELDS, TRAFFIC, field_of
from streams.ingest.options import Options, Unreadable
from streams.ingest.rows import field_for, respelled
from streams.ingest.tables.dates import read_dates
from streams.ingest.tables.numbers import read_numbers
from streams.ingest.tables.records import MEASUREMENTS, kind_shown
from streams.ingest.tables.sheet import Conventions, Sheet
from streams.ingest.tables.tidy import TEXTS
from streams.ingest.telemetry import Document

NUMBERS = FIELDS - TEXTS - {"timestamp"}


def add_plain(texts: Sequence[bytes], first: int, intake: Intake) -> bool:
    """Add JSON texts at the topics' speed, if every one is a record that needs no repair. Else add none."""
    trial = Intake(intake.now_ms)
    foreign, batches = trial.add_messages(texts, range(first, first + len(texts))), trial.batches()
    if trial.refusals or trial.repairs or any(line for _, line in foreign):
        return False
    for batch in batches:
        intake.add_batch(batch)
    return True


def are_rows(keys: Collection[str], options: Options) -> bool:
    """Whether objects with these keys are a database's rows of traffic, which only a table's reader knows."""
    own, meant = set(map(field_for, keys)), set(map(field_of, keys))
    are_records = own >= {"timestamp", "node_id"} and any(own >= fields for fields in MEASUREMENTS)
    is_traffic = (
        "timestamp" in meant and meant & TRAFFIC and (options.node_id or meant & {"node_id", "agent"})
    )
    return bool(is_traffic) and not are_records and "kind" not in own and len(keys) <= MAX_IGNORED_KEYS


def add_typed(
    documents: Sequence[Document], intake: Intake, options: Options, conventions: Conventions
) -> None:
    """Text such as `1234,5` or `21.06.2024 10:00` is read as in a table's cells."""
    positions, records = np.array([at for at, _ in documents]), [respelled(one) for _, one in documents]
    if len(records) == 1 and all(isinstance(value, dict | list) for value in records[0].values()):
        raise Unreadable('it holds whole columns: save an object for each record (pandas: orient="records")')
    typed = {field for record in records for field, value in record.items() if type(value) is str}
    cells = {
        field: pa.chunked_array(
            [[v if type(v := one.get(field)) is str else None for one in records]], pa.string()
        )
        for field in typed & (NUMBERS | {"timestamp", "node_id", "interface"})
    }
    texts = {field: cells[field] for field in typed & NUMBERS}
    numbers = read_numbers(texts, dict.fromkeys(texts, 1.0), positions, conventions, options.decimal)
    for field, column in numbers.items():
        for record, value in zip(records, column.to_pylist(), strict=True):
            if type(record.get(field)) is str:
                record[field] = value
    if "timestamp" in cells:
        rows = np.flatnonzero(cells["timestamp"].is_valid())
        table = pa.table(cells).take(rows)
        keys = [table[field] for field in typed & {"node_id", "interface"}]
        times = read_dates(table["timestamp"], Sheet(table, positions[rows], conventions), options, keys)
        for row, time in zip(rows.tolist(), times.cast(pa.string()).to_pylist(), strict=True):
            records[row]["timestamp"] = time
    for record in records:
        if "kind" not in record and TRAFFIC.isdisjoint(record):
            record["kind"] = kind_shown(record.keys())
    intake.add_records(records, positions.tolist())
