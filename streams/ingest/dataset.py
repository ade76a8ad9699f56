"""A DATASET: a folder with traffic.parquet, and optionally nodes.csv and links.csv."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

VERSION = b"1"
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
    traffic: pa.Table,
    nodes: Sequence[Mapping[str, Any]] = (),
    links: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Write `traffic` (timestamp, node_id, rates, optionally mesh) and rows of antenna and channel fields."""
    import pyarrow.parquet as pq

    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("nodes.csv", nodes), ("links.csv", links)):
        (folder / name).unlink(missing_ok=True)
        if rows:
            with (folder / name).open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, list(dict.fromkeys(field for row in rows for field in row)))
                writer.writeheader()
                writer.writerows({field: as_cell(value) for field, value in row.items()} for row in rows)
    unfinished = folder / "traffic.parquet.part"
    pq.write_table(
        traffic.replace_schema_metadata({"meshcast.dataset": VERSION}), unfinished, compression="zstd"
    )
    unfinished.replace(folder / "traffic.parquet")
