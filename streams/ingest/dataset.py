"""Writes a DATASET, which is a folder of these files. Only the first is needed.

traffic.parquet    each router's windows
nodes.csv          antenna records, and
links.csv          channel records, which hold at every origin
ports.parquet      the windows of ports and neighbours, from version 2 on
topology.parquet   antenna, channel and route records with their times, from version 2 on
"""

import csv
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Row = dict[str, Any]

VERSIONS = (b"1", b"2")
VERSION_KEY = b"meshcast.dataset"
FILES = ("traffic.parquet", "nodes.csv", "links.csv", "ports.parquet", "topology.parquet")
SUMMARY = "summary"
"""A column of the CSV files. It marks the rows that only sum up topology.parquet, and are not read."""
FORMULA_STARTS = tuple("=+-@\t'")


def as_cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a router's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def traffic_table(start_s: int, window_s: int, node_ids: Sequence[str], **rates: NDArray[Any]) -> pa.Table:
    """Lay out `traffic`, or `rx_bps` and `tx_bps`, each [time, node] with NaN for a gap, as rows."""
    steps = len(next(iter(rates.values())))
    stamps = np.repeat((start_s + window_s * np.arange(steps)) * 1000, len(node_ids))
    nodes = pa.array(node_ids, pa.string()).take(np.tile(np.arange(len(node_ids)), steps))
    columns = {name: values.ravel() for name, values in rates.items()}
    return pa.table({"timestamp": pa.array(stamps, pa.timestamp("ms", "UTC")), "node_id": nodes, **columns})


def write_dataset(
    folder: Path,
    traffic: pa.Table | Iterable[pa.Table],
    nodes: Sequence[Mapping[str, Any]] = (),
    links: Sequence[Mapping[str, Any]] = (),
    ports: Iterable[pa.Table] = (),
    topology: Iterable[pa.Table] = (),
) -> None:
    """`traffic` has timestamp, node_id, rates and maybe mesh. Nothing is replaced until all is written."""
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = {name: folder / f"{name}.part" for name in FILES}
    written = {
        "ports.parquet": write_tables(unfinished["ports.parquet"], ports, VERSIONS[1]),
        "topology.parquet": write_tables(unfinished["topology.parquet"], topology, VERSIONS[1]),
    }
    version = VERSIONS[any(written.values())]
    written["nodes.csv"] = write_rows(unfinished["nodes.csv"], nodes)
    written["links.csv"] = write_rows(unfinished["links.csv"], links)
    tables = [traffic] if isinstance(traffic, pa.Table) else traffic
    written["traffic.parquet"] = write_tables(unfinished["traffic.parquet"], tables, version)
    for name, has_rows in written.items():
        if has_rows:
            unfinished[name].replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def write_tables(path: Path, tables: Iterable[pa.Table], version: bytes) -> bool:
    import pyarrow.parquet as pq

    rest = iter(tables)
    if (first := next(rest, None)) is None:
        return False
    with pq.ParquetWriter(
        path, first.schema.with_metadata({VERSION_KEY: version}), compression="zstd"
    ) as file:
        for table in chain([first], rest):
            file.write_table(table)
    return True


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> bool:
    if rows:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(field for row in rows for field in row)))
            writer.writeheader()
            writer.writerows({field: as_cell(value) for field, value in row.items()} for row in rows)
    return bool(rows)
