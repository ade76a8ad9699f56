"""Finds the table in a CSV file, whatever its separator and whatever stands above it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from schemas.columns import Ints
from streams.ingest.names import field_of
from streams.ingest.options import MAX_COLUMNS, Unreadable
from streams.ingest.tables.sheet import Conventions, Sheet

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_HEADER_BYTES = 4 << 20
TITLE_UNIT = re.compile(rb"\b(bits?|bytes?)( per second|/s|/sec)\b", re.IGNORECASE)
"""Cacti gives the unit above the headings."""

ISO_DATE = re.compile(rb'"?\d{4}-\d\d-\d\d')

Refuse = Callable[[int, str, str], None]


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(data: bytes) -> Header | None:
    """Choose, among the first lines and the separators, whichever gives the most known headings."""
    lines = islice(io.BytesIO(data[:MAX_HEADER_BYTES]), MAX_TITLE_LINES)
    candidates = []
    for line, (text, below) in enumerate(pairwise(chain(lines, [b""])), 1):
        heading = text.decode(errors="replace").removeprefix("#")
        for separator in filter(heading.__contains__, SEPARATORS):
            with suppress(csv.Error):
                names = next(csv.reader([heading], delimiter=separator, skipinitialspace=True))
                # pandas saves a time index without a heading.
                if not names[0] and all(names[1:]) and ISO_DATE.match(below):
                    names[0] = "timestamp"
                candidates.append(Header(line, separator, [name.strip() for name in names]))
    best = max(candidates, key=likelihood, default=None)
    return best if best and likelihood(best)[0] else None


def fields_of(header: Header) -> set[str]:
    return set(map(field_of, header.names[:100])) - {""}


def likelihood(header: Header) -> tuple[int, bool, int]:
    return len(fields := fields_of(header)), "timestamp" in fields, len(header.names)


def is_table(header: Header) -> bool:
    """Any prose may have a word such as `name` between commas, but a wide export has only its time."""
    fields = fields_of(header)
    return "timestamp" in fields or len(fields) > 1


def read_csv(pieces: Iterable[tuple[int, bytes]], header: Header, refuse: Refuse) -> Iterator[Sheet]:
    """Each piece has whole lines, with Unix ends, and comes with the position of its first."""
    pieces = iter(pieces)
    line, piece = next(pieces)
    *title, heading, piece = (piece + b"\n" * (piece.count(b"\n") < header.line)).split(b"\n", header.line)
    unit = TITLE_UNIT.search(b"".join(title))
    conventions, line = Conventions(header.separator == ",", unit and unit[0].decode()), line + header.line
    # InfluxDB heads each series' rows anew, with annotations in version 2, and so do files that were joined.
    opening = b"".join(re.split(rb"(?<=[,;\t|])", heading, maxsplit=2)[:2])
    starts = (b"name,time,", b"name,tags,") if heading.startswith(b"name,") else (opening,)
    again = re.compile(
        rb"\n(?:#(?:group|datatype|default),.*\n)*((?:%s).*)" % b"|".join(map(re.escape, starts))
    )
    while line:
        # A quoted cell may hold a line end.
        for _, more in islice(pieces, piece.count(b'"') % 2):
            piece += more
        bodies: list[bytes] = []
        piece, at = b"\n" + piece, 0
        for found in again.finditer(piece) if any(b"\n" + start in piece for start in starts) else ():
            bodies += piece[at : found.start()], b"\n" * found[0].count(b"\n")
            at = found.end()
            if found[1] != heading and (other := find_header(found[1])):
                body = b"".join(bodies)[1:]
                yield read_rows(body + b"\n", line, header, conventions, refuse)
                bodies, line, heading, header = [], line + body.count(b"\n") + 1, found[1], other
        yield read_rows(b"".join([*bodies, piece[at:]])[1:], line, header, conventions, refuse)
        line, piece = next(pieces, (0, b""))


def read_rows(body: bytes, line: int, header: Header, conventions: Conventions, refuse: Refuse) -> Sheet:
    if len(header.names) > MAX_COLUMNS:
        raise Unreadable(f"it has over {MAX_COLUMNS:,} columns: export it with a row for each reading")
    table = read_regular(body, header)
    if table is None:
        table, lines = read_ragged(body.decode(), line, header, refuse)
    else:
        lines = line + np.arange(len(table))
    return Sheet(table.rename_columns(header.names), lines, conventions)


def read_regular(body: bytes, header: Header) -> pa.Table | None:
    """Arrow is far faster, but knows only rows of one line and equal width, quoted by the book."""
    if body.count(b'"') % 2 or f'{header.separator} "'.encode() in body:
        return None
    columns = [str(at) for at in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=columns, block_size=len(body) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table if len(table) == body.count(b"\n") + (not body.endswith(b"\n")) else None


def read_ragged(body: str, first: int, header: Header, refuse: Refuse) -> tuple[pa.Table, Ints]:
    reader = csv.reader(io.StringIO(body), delimiter=header.separator, skipinitialspace=True, strict=True)
    rows, line = {}, first
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows[line] = row
            line = first + reader.line_num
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
