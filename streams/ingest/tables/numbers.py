"""Numbers as they are typed: decimal commas, grouped thousands, units."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Ints
from streams.ingest.names import scale_of
from streams.ingest.options import Unreadable
from streams.ingest.tables.sheet import Ambiguous, Conventions, is_text
from streams.ingest.traffic import DECIMAL

STYLES = {
    "point": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?([eE][+-]?\d+)?"),
    "comma": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}
EITHER = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
CELL = re.compile(r"([+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?) ?([A-Za-z/]*)")
GROUPING = re.compile("(?<=\\d)[ '\u2019](?=\\d{3}(?!\\d))")
MINUS_SIGNS = str.maketrans("\u2212\u2013", "--")
ABSENT = {"", "-", "nan", "null", "none", "n/a", "na", "undefined"}
POSITIVE = r"^\s*\+?[0.,]*[1-9]"
SMALL = {"latitude", "longitude", "gain_dbi", "tx_power_dbm", "noise_dbm", "signal_dbm"}
"""These never reach a thousand, so a lone mark in them is the decimal one."""
SHORTENED = r"^\d([.,]\d{0,5})?E\+\d\d$"
"""How a spreadsheet saves a long number that it showed in a narrow column."""


def split(cell: str) -> tuple[str, str] | None:
    """A cell's digits and unit."""
    plain = unicodedata.normalize("NFKC", cell[:100]).translate(MINUS_SIGNS).strip()
    parts = CELL.fullmatch(GROUPING.sub("", plain))
    return (parts[1], parts[2]) if parts else None


def styles_of(digits: str) -> set[str]:
    return {style for style, pattern in STYLES.items() if pattern.fullmatch(digits)}


def first_number(column: pa.ChunkedArray) -> tuple[str, str] | None:
    """The digits and unit of the first cell that is a number other than zero, or else of a zero."""
    if not (is_text(column) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return None
    for cells in (column[:20], column):
        cells = cells.cast(pa.string())
        cells = cells.filter(pc.match_substring_regex(cells, r"^\s*[-+\x{2212}]?[.,]?\d"))
        if found := cells.filter(pc.match_substring_regex(cells, "^[^eE]*[1-9]"))[:1].to_pylist():
            break
    parts = next(map(split, found or cells[:1].to_pylist()), None)
    return parts if parts and styles_of(parts[0]) else None


def odd_cells(column: pa.ChunkedArray) -> list[str]:
    """The distinct cells that cannot be taken as they are."""
    odd = pc.or_(
        pc.invert(pc.match_substring_regex(column, DECIMAL)), pc.match_substring_regex(column, EITHER)
    )
    cells: list[str] = column.filter(odd).unique().to_pylist()
    return cells


def styles_shown(column: pa.ChunkedArray, cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves."""
    fits = [styles_of(parts[0]) for parts in map(split, cells) if parts]
    shown = {style for styles in fits if len(styles) == 1 for style in styles}
    if pc.any(pc.match_substring_regex(column, r"^-?(\d+\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+)$")).as_py():
        shown.add("point")
    return shown


def upright(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dashboard negates one direction, to draw it below the axis. A lone -1 marks a gap instead."""
    if not (is_text(column) or pa.types.is_signed_integer(column.type) or pa.types.is_floating(column.type)):
        return column
    if not is_text(column):
        low, high = pc.min_max(column).as_py().values()
        return pc.abs(column) if low and low < 0 and low != -1 and high <= 0 else column
    if pc.any(pc.match_substring_regex(column[:100], POSITIVE)).as_py():
        return column
    is_flipped = not pc.any(pc.match_substring_regex(column, POSITIVE)).as_py()
    is_flipped &= not pc.all(pc.match_substring_regex(column, r"^\s*(-1|[^1-9]*)\s*$")).as_py()
    return pc.utf8_ltrim(column, " -\u2212\u2013") if is_flipped else column


def read_numbers(
    columns: dict[str, pa.ChunkedArray],
    scales: dict[str, float | None],
    positions: Ints,
    conventions: Conventions,
    decimal: str | None,
) -> dict[str, pa.ChunkedArray]:
    """Respell columns as plain numbers in their fields' units. Other text stays, to be refused."""
    done = {field: plain(column) for field, column in columns.items() if scales[field] == 1}
    texts = {field: column.cast(pa.string()) for field, column in columns.items() if done.get(field) is None}
    odd = {field: odd_cells(column) for field, column in texts.items()}
    shown = {field: styles_shown(texts[field], odd[field]) for field in texts if is_text(columns[field])}
    conventions.decimal_marks.update(*shown.values())
    for field, column in texts.items():
        marks = (
            ({decimal} if decimal else shown[field] or conventions.decimal_marks)
            if field in shown
            else {"point"}
        )
        scale, respelled = scales[field], []
        cells = odd[field] if scale else column.unique().drop_null().to_pylist()
        for cell in cells:
            try:
                respelled.append(respell(cell, field, scale, marks, conventions.point_is_decimal))
            except Unreadable as error:
                position = positions[pc.index(column, cell).as_py()]
                raise type(error)(f"{field} {cell[:80]!r} {error}", position) from None
        index = pc.index_in(column, pa.array(cells, column.type))
        if scale not in (None, 1):
            column = pc.multiply(pc.if_else(pc.is_null(index), column, None).cast(pa.float64()), scale)
        replacements = pa.array(respelled, pa.string()).take(index)
        done[field] = pc.if_else(pc.is_null(index), column.cast(pa.string()), replacements)
    return done


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The column as numbers, if it has a type or only digits, which is far quicker to find out."""
    if is_text(column):
        with suppress(pa.ArrowInvalid):
            column[:1].cast(pa.uint64())
            return column.cast(pa.uint64())
        return None
    return column


def respell(
    cell: str, field: str, scale: float | None, marks: set[str], point_is_decimal: bool
) -> str | None:
    digits, unit = split(cell) or ("", "")
    styles = styles_of(digits)
    if not digits or not styles:
        return None if cell.strip().lower() in ABSENT else cell
    if unit and (scale := scale_of(unit, field)) is None:
        return cell
    if scale is None and digits.strip("0.,-"):
        raise Unreadable("has no unit: name the column as in `rx_bps` or `rx (Mbit/s)`, or pass --unit")
    if len(styles) > 1 and ("," in digits or "." in digits):
        written = {"comma" if "," in digits else "point"}
        styles = written if field in SMALL or (not marks and point_is_decimal and "." in digits) else marks
        if len(styles) != 1:
            raise Ambiguous(
                "could have a decimal mark or a thousands mark: pass --decimal point or --decimal comma"
            )
    number = ungrouped(digits, styles)
    return number if scale == 1 else repr(float(number) * (scale or 0))


def ungrouped(digits: str, styles: set[str]) -> str:
    return digits.replace(",", "") if "point" in styles else digits.replace(".", "").replace(",", ".")
