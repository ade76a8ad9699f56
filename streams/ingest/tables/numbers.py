"""Numbers as they are typed: decimal commas, grouped thousands, units."""

import re
import unicodedata
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Ints
from streams.ingest.options import Unreadable
from streams.ingest.tables.names import scale_of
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


def read_numbers(
    columns: dict[str, pa.ChunkedArray],
    scales: dict[str, float | None],
    positions: Ints,
    point_is_decimal: bool,
    decimal: str | None,
) -> dict[str, pa.ChunkedArray]:
    """Respell text columns as plain numbers in their fields' units. Other text stays, to be refused."""
    odd = {field: odd_cells(column) for field, column in columns.items()}
    if not any(odd.values()) and set(scales.values()) <= {1}:
        return columns
    shown = {field: styles_shown(columns[field], cells) for field, cells in odd.items()}
    everywhere = set().union(*shown.values())
    respelled = {}
    for field, column in columns.items():
        marks = {decimal} if decimal else shown[field] or everywhere
        scale, plain = scales[field], []
        cells = odd[field] if scale else column.unique().drop_null().to_pylist()
        for cell in cells:
            try:
                plain.append(respell(cell, field, scale, marks, point_is_decimal))
            except ValueError as error:
                position = positions[pc.index(column, cell).as_py()]
                raise Unreadable(f"{field} {cell[:80]!r} {error}", position) from None
        index = pc.index_in(column, pa.array(cells, column.type))
        if scale not in (None, 1):
            column = pc.multiply(pc.if_else(pc.is_null(index), column, None).cast(pa.float64()), scale)
        replacements = pa.array(plain, pa.string()).take(index)
        respelled[field] = pc.if_else(pc.is_null(index), column.cast(pa.string()), replacements)
    return respelled


def respell(
    cell: str, field: str, scale: float | None, marks: set[str], point_is_decimal: bool
) -> str | None:
    digits, unit = split(cell) or ("", "")
    styles = styles_of(digits)
    if not digits or not styles:
        return None if cell.strip().lower() in ABSENT else cell
    if unit and (scale := scale_of(unit, field)) is None:
        return cell
    if scale is None:
        raise ValueError("has no unit: name the column as in `rx_bps` or `rx (Mbit/s)`, or pass --unit")
    if len(styles) > 1 and ("," in digits or "." in digits):
        written = {"comma" if "," in digits else "point"}
        styles = written if field in SMALL or (not marks and point_is_decimal and "." in digits) else marks
        if len(styles) != 1:
            raise ValueError(
                "could have a decimal mark or a thousands mark: pass --decimal point or --decimal comma"
            )
    return repr(float(ungrouped(digits, styles)) * scale)


def ungrouped(digits: str, styles: set[str]) -> str:
    return digits.replace(",", "") if "point" in styles else digits.replace(".", "").replace(",", ".")
