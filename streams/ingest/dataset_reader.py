"""Reads a DATASET's files, which `streams.ingest.dataset` lists."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from schemas.times import EARLIEST_MS, iso
from streams.ingest.dataset import SUMMARY, VERSION_KEY, VERSIONS
from streams.ingest.decoder import Intake
from streams.ingest.inventory import read_rows
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.sheet import Sheet, read_parquet
from streams.ingest.tables.tidy import tidy
from streams.ingest.traffic import floats, times_ms

SIDE_FILES = {"nodes.csv": ("antenna", ("node_id",)), "links.csv": ("channel", ("source", "target"))}


def read_traffic(path: Path, intake: Intake, base: int, options: Options) -> tuple[int, int | None]:
    """Add traffic.parquet or ports.parquet, and return its first time in ms and its step in seconds."""
    if not path.is_file():
        raise Unreadable("there is no such file, and a folder is read as a data set: name the files instead")
    stamps = [add_piece(sheet, intake, options) for sheet in read_parquet(path, base)]
    return grid_of(np.concatenate(stamps))


def add_piece(sheet: Sheet, intake: Intake, options: Options) -> Any:
    """Return the times that it holds."""
    if (sheet.table.schema.metadata or {}).get(VERSION_KEY, VERSIONS[0]) not in VERSIONS:
        raise Unreadable("a newer Meshcast wrote it: upgrade this one")
    sheet = tidy(sheet, options)
    table, positions, fields = sheet.table, sheet.positions, set(sheet.table.column_names)
    measures = [names for names in (("rx_bps", "tx_bps"), ("bps",)) if fields >= set(names)]
    if not (measures and fields >= {"timestamp", "node_id"}):
        raise Unreadable("it needs the columns timestamp, node_id, and traffic or else rx_bps and tx_bps")
    try:
        stamps = pa.array(times_ms(table["timestamp"])).unique().to_numpy()
        gaps = np.all([np.isnan(sum(floats(table[name]) for name in names)) for names in measures], axis=0)
    except pa.ArrowNotImplementedError:
        raise Unreadable("its timestamps and rates must be times and numbers, one in each row") from None
    if gaps.any():
        table, positions = table.filter(~gaps), positions[~gaps]
    intake.add_table(table, positions)
    return stamps


def read_topology(path: Path, intake: Intake, base: int) -> None:
    for sheet in read_parquet(path, base):
        intake.add_table(sheet.table, sheet.positions)


def grid_of(time_ms: Any) -> tuple[int, int | None]:
    stamps = np.unique(time_ms[time_ms >= EARLIEST_MS])
    if not len(stamps):
        raise Unreadable("it has no row with a timestamp from 2000 on")
    steps, counts = np.unique(np.diff(stamps), return_counts=True)
    if not len(steps):
        return int(stamps[0]), None
    step_ms, usual_ms = int(steps[0]), int(steps[counts.argmax()])
    # One stray timestamp would otherwise pass for a much finer grid, with gaps nearly everywhere.
    if (steps % step_ms).any() or step_ms % 1000 or counts[0] * 20 < counts.max():
        stray = stamps[1:][np.diff(stamps) % max(usual_ms - usual_ms % 1000, 1000) != 0][0]
        raise Unreadable(
            f"its rows are mostly {usual_ms / 1000:g} s apart, but {iso(stray / 1000)} is off that grid:"
            " stamp each row with its window's start, or pass the file itself to have windows made"
        )
    return int(stamps[0]), step_ms // 1000


def read_side_file(path: Path, intake: Intake, base: int, options: Options, time_ms: int) -> None:
    """Stamped with the data set's first time, nodes and links hold at every origin."""
    kind, keys = SIDE_FILES[path.name]
    rows = list(read_rows(path, options, lambda line, code, reason: intake.refuse(base + line, code, reason)))
    for key in keys:
        if rows and not any(key in row for _, row in rows):
            raise Unreadable(f"it has no {key} column: add one")
    rows = [(line, row) for line, row in rows if str(row.get(SUMMARY)).lower() != "true"]
    # A direction with a row of its own keeps it.
    listed = {(row.get("mesh"), row.get("source"), row.get("target"), row.get("medium")) for _, row in rows}
    for line, row in rows:
        records = [row | {"kind": kind, "timestamp": time_ms}]
        source, target = row.get("source"), row.get("target")
        back = row.get("mesh"), target, source, row.get("medium")
        if kind == "channel" and source and target and back not in listed:
            records.append(records[0] | {"source": target, "target": source})
        intake.add_records(records, [base + line] * len(records))
