"""A table, or a piece of a long one, before its headings and cells are understood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Ints
from streams.ingest.options import MAX_COLUMNS, MAX_ROWS, Unreadable
from streams.ingest.traffic import distinct

PIECE_ROWS = 100_000


@dataclass
class Conventions:
    """How a file spells things, as far as its pieces have shown so far."""

    point_is_decimal: bool = True
    """False for semicolons and tabs, which come from lands where 1.234 may be over a thousand."""
    unit: str | None = None
    """Of the rates, where a line above the headings gives it."""
    counters_are_rates: bool = False
    """Whether the values under counters' names have shown that they are rates."""
    date_order: str | None = None
    decimal_marks: set[str] = field(default_factory=set)


@dataclass
class Sheet:
    table: pa.Table
    positions: Ints
    """Each row's line in the file, or else its number."""
    conventions: Conventions = field(default_factory=Conventions)
    is_last: bool = True


class Ambiguous(Unreadable):
    """A cell could mean two things, which later rows may still settle."""


def read_parquet(source: Any, base: int = 0) -> Iterator[Sheet]:
    """Yield one piece or more. `source` is a path, an open file or an Arrow buffer."""
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(source)
        if metadata.num_rows > MAX_ROWS or metadata.num_columns > MAX_COLUMNS:
            raise Unreadable(f"it has over {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns: split it")
        labels = [name for name in ("node_id", "interface", "mesh", "kind") if name in metadata.schema.names]
        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=labels, pre_buffer=False)
        if not metadata.num_rows:
            yield from pieces_of(file.read(), base)
        for rows in file.iter_batches(PIECE_ROWS, use_threads=False):
            yield from pieces_of(pa.table(rows).replace_schema_metadata(metadata.metadata), base)
            base += len(rows)
    except pa.ArrowException, OSError, UnicodeError:
        raise Unreadable("it is not a whole Parquet file: write or copy it again") from None


def pieces_of(table: pa.Table, base: int) -> Iterator[Sheet]:
    for start in range(0, max(len(table), 1), PIECE_ROWS):
        piece = table.slice(start, PIECE_ROWS)
        yield Sheet(piece, base + start + 1 + np.arange(len(piece)))


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_text(column):
        return pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False)
    return pc.is_valid(column)


def group_rows(columns: Sequence[pa.ChunkedArray], size: int) -> tuple[Ints, Ints]:
    """A number for each row, the same where the columns agree, and a row for each number."""
    group = np.zeros(size, np.int64)
    for codes, texts in map(distinct, columns):
        group = pa.array(group * len(texts) + codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    example = np.empty(group.max() + 1, np.int64)
    example[group] = np.arange(size)
    return group, example


def texts_at(columns: Sequence[pa.ChunkedArray], rows: Ints) -> Iterator[tuple[str, ...]]:
    return zip(*(one.take(rows).cast(pa.string()).fill_null("").to_pylist() for one in columns), strict=True)
