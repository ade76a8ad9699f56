"""Finds the table in a CSV file, whatever its separator and whatever stands above it."""

import csv
import io
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from schemas.columns import Ints
from streams.ingest.options import MAX_COLUMNS, Unreadable
from streams.ingest.tables.names import meaning
from streams.ingest.tables.sheet import Sheet

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_HEADER_BYTES = 4 << 20

Refuse = Callable[[int, str, str], None]


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(data: bytes) -> Header | None:
    """Choose, among the first lines and the separators, whichever gives the most known headings."""
    lines = islice(io.BytesIO(data[:MAX_HEADER_BYTES]), MAX_TITLE_LINES)
    candidates = []
    for line, text in enumerate(lines, 1):
        heading = text.decode(errors="replace").removeprefix("#")
        for separator in filter(heading.__contains__, SEPARATORS):
            with suppress(csv.Error):
                names = next(csv.reader([heading], delimiter=separator, skipinitialspace=True))
                candidates.append(Header(line, separator, [name.strip() for name in names]))
    best = max(candidates, key=likelihood, default=None)
    return best if best and likelihood(best)[0] else None


def fields_of(header: Header) -> set[str]:
    return {sense.field for name in header.names[:100] if (sense := meaning(name))}


def likelihood(header: Header) -> tuple[int, int]:
    return len(fields_of(header)), len(header.names)


def is_table(header: Header) -> bool:
    """Any prose may have a word such as `name` between commas, but a wide export has only its time."""
    fields = fields_of(header)
    return "timestamp" in fields or len(fields) > 1


def read_csv(data: bytes, header: Header, refuse: Refuse) -> Sheet:
    """`data` has Unix line ends."""
    if len(header.names) > MAX_COLUMNS:
        raise Unreadable(f"it has over {MAX_COLUMNS:,} columns: export it with a row for each reading")
    body = b"".join(data.split(b"\n", header.line)[header.line :])
    table = read_regular(body, header)
    if table is None:
        table, lines = read_ragged(body.decode(), header, refuse)
    else:
        lines = np.arange(len(table)) + header.line + 1
    return Sheet(table.rename_columns(header.names), lines, header.separator == ",")


def read_regular(body: bytes, header: Header) -> pa.Table | None:
    """Arrow is far faster, but knows only rows of one line and equal width, quoted by the book."""
    if body.count(b'"') % 2 or f'{header.separator} "'.encode() in body:
        return None
    columns = [str(at) for at in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=columns, block_size=16 << 20),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table if len(table) == body.count(b"\n") + (not body.endswith(b"\n")) else None


def read_ragged(body: str, header: Header, refuse: Refuse) -> tuple[pa.Table, Ints]:
    reader = csv.reader(io.StringIO(body), delimiter=header.separator, skipinitialspace=True, strict=True)
    rows, line = {}, header.line + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows[line] = row
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"the row is not valid CSV ({error}): check its quotes", line) from None
    width, widths = len(header.names), Counter(map(len, rows.values()))
    if width * len(rows) > max(20 * len(body), 1_000_000):
        raise Unreadable(f"its rows are far shorter than its {width:,} headings: check the separator")
    usual = max(widths, key=widths.__getitem__, default=width)
    unfinished = None if body.endswith("\n") else next(reversed(rows), None)
    for line, row in list(rows.items()):
        # A decimal comma without quotes moves every later cell along, and a file cut short ends mid-number.
        shifted = len(row) > width and (len(row) != usual or any(map(str.strip, row[width:])))
        if shifted or (line == unfinished and len(row) < min(width, usual)):
            fix = f"complete it, and quote any cell that holds a {header.separator!r}"
            refuse(line, "bad_row", f"The row has {len(row)} cells under {width} headings: {fix}.")
            del rows[line]
    cells = [[row[at] if at < len(row) else "" for row in rows.values()] for at in range(width)]
    table = pa.table({str(at): pa.array(column, pa.string()) for at, column in enumerate(cells)})
    return table, np.array(list(rows), np.int64)
