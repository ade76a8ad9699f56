"""Where a command's results go: JSON Lines on standard output, or a table in a CSV or Parquet file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from schemas.times import iso
from streams.errors import MeshcastError

if TYPE_CHECKING:
    import pyarrow as pa

# A Parquet file of many tiny row groups is large, and slow to read.
GROUP_ROWS = 250_000


def write(data: bytes | memoryview) -> None:
    sys.stdout.buffer.write(data)


def prepare_output(path: Path) -> None:
    """Fail before the long work rather than after it."""
    if path.is_dir():
        raise MeshcastError(f"{path} is a folder; give the name of a file to write.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise MeshcastError(f"Cannot write in {path.parent} ({error.strerror}); choose another.") from error


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def check_table_name(path: Path | None) -> None:
    if path and not is_csv(path) and path.suffix.lower() not in (".parquet", ".pq"):
        raise MeshcastError(f"--out cannot be {path}: give a name that ends in .csv or .parquet.")


@contextmanager
def table_file(path: Path | None) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that adds rows, to CSV if the name says so and else to Parquet.

    The file appears only once it is whole. With no path, the rows are dropped.
    """
    if path is None:
        yield lambda table: None
        return
    import pyarrow as pa
    from pyarrow.csv import CSVWriter
    from pyarrow.parquet import ParquetWriter

    prepare_output(path)
    partial = path.with_name(f".{path.name}.partial")
    waiting: list[pa.Table] = []
    kind, writer = CSVWriter if is_csv(path) else ParquetWriter, None

    def flush() -> None:
        nonlocal writer
        writer = writer or stack.enter_context(kind(str(partial), waiting[0].schema))
        writer.write_table(pa.concat_tables(waiting))
        waiting.clear()

    def add(table: pa.Table) -> None:
        if sum(map(len, waiting)) >= GROUP_ROWS:
            flush()
        waiting.append(for_spreadsheets(table) if is_csv(path) else table)

    try:
        with ExitStack() as stack:
            yield add
            flush()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def for_spreadsheets(table: pa.Table) -> pa.Table:
    """Names that a spreadsheet will not run as formulas, and times in ISO 8601."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from streams.ingest.dataset import as_cell

    def cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_timestamp(column.type):
            column, show = column.cast(pa.int64()), lambda time_ms: iso(time_ms / 1000)
        elif pa.types.is_string(column.type):
            show = as_cell
        else:
            return column
        distinct = pc.unique(column).drop_null()
        texts = pa.array(map(show, distinct.to_pylist()), pa.string())
        return texts.take(pc.index_in(column, distinct))

    return pa.table(list(map(cells, table.columns)), names=table.column_names)
