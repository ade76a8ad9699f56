"""Dates as they are typed, and as spreadsheets and dashboards write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Ints, run_starts
from schemas.times import to_ms
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.numbers import SHORTENED, split, styles_of, ungrouped
from streams.ingest.tables.sheet import Ambiguous, Sheet, group_rows, is_text
from streams.ingest.traffic import DECIMAL, distinct, times_ms

DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
YEAR_MONTH_DAY = {"day-first": (4, 3, 1), "month-first": (4, 1, 3), "year-first": (1, 3, 4)}
YEAR_FIRST = re.compile(r"\d{4}[/.-] ?\d\d?[/.-] ?\d")
NAMED_MONTH = re.compile(r"(?=.*\b\d{4}\b|\d\d?-\w{3}-\d\d\b)(?=.*\b\d\d?(st|nd|rd|th)?[ ,.-]).*[A-Za-z]{3}")
COMPACT = r"^(20\d\d)(0[1-9]|1[0-2])([0-3]\d)(\d{4}|\d{6})?$"
"""As Unix time, these would be before 2000 or centuries ahead."""
DOTTED_TIME = re.compile(r"(?<=\d[ T])(\d\d?)\.(\d\d)(?:\.(\d\d))?(?![\d.:])")
ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*(Z|[+-]\d\d:?\d\d)?")
HOUR_MS = 3_600_000
UNCLEAR = " (unclear as clocks change)"
SERIAL_DAYS = (36_526, 73_051)
"""The years 2000 to 2099, as a spreadsheet numbers their days."""


def read_dates(
    column: pa.ChunkedArray, sheet: Sheet, options: Options, keys: Sequence[pa.ChunkedArray]
) -> pa.ChunkedArray:
    """Respell what is not ISO 8601 or Unix time. What is no date stays, to be refused.

    `keys` are the columns that say which series a row belongs to.
    """
    zone, positions = zone_of(options.timezone), sheet.positions
    if is_text(column) and (form := ISO.fullmatch(column[0].as_py() or "")) and (form[1] or zone is UTC):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("us", "UTC" if form[1] else None))
    if pa.types.is_floating(column.type):
        reject_serials(column, positions)
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)  # As fine as Python's dates go.
    if not (is_text(column) or (zone is not UTC and pa.types.is_timestamp(column.type))):
        return column
    codes, texts = distinct(column)
    if pc.all(pc.match_substring_regex(texts, COMPACT)).as_py():
        texts = pc.utf8_rtrim(pc.replace_substring_regex(texts, COMPACT, r"\1-\2-\3T\4"), "T")
    elif pc.all(pc.match_substring_regex(texts, DECIMAL)).as_py():
        if pc.all(pc.match_substring_regex(texts, SHORTENED)).as_py():
            fix = "format the column as a number with all its digits, and save it again"
            raise Unreadable(f"timestamp {texts[0]} was rounded by a spreadsheet: {fix}", positions[0])
        return reject_serials(column.cast(pa.float64()), positions)
    cells = [cell.strip() for cell in texts.to_pylist()]
    order = sheet.conventions.date_order = options.dates or sheet.conventions.date_order or order_shown(cells)
    respelled = []
    for code, cell in enumerate(cells):
        try:
            respelled.append(respell(cell, order, zone))
        except Unreadable as error:
            raise type(error)(f"timestamp {cell!r} {error}", positions[(codes == code).argmax()]) from None
    with suppress(pa.ArrowInvalid):
        reject_serials(pa.array(respelled, pa.string()).cast(pa.float64()), positions)
    if any(cell.endswith(UNCLEAR) for cell in respelled):
        codes = settle_repeated_hour(codes, respelled, zone, sheet, keys)
    return pa.chunked_array([pa.array(respelled, pa.string()).take(codes)])


def settle_repeated_hour(
    codes: Ints, cells: list[str], zone: tzinfo, sheet: Sheet, keys: Sequence[pa.ChunkedArray]
) -> Ints:
    """When clocks go back an hour comes twice, and a series' rows turn back where the second one begins.

    Return new codes, into `cells` with each time's first and second reading appended.
    """
    count, passes = len(cells), [list(cells), list(cells)]
    for code, cell in enumerate(cells):
        if cell.endswith(UNCLEAR):
            moment = datetime.fromisoformat(cell.removesuffix(UNCLEAR)).replace(tzinfo=zone)
            if moment.timestamp() < moment.replace(fold=1).timestamp():  # Or else it never came, in spring.
                passes[0][code], passes[1][code] = moment.isoformat(), moment.replace(fold=1).isoformat()
    is_twice = (np.array(passes[0]) != np.array(passes[1]))[codes]
    if is_twice[-1] and not sheet.is_last:
        raise Ambiguous("ends within the hour that comes twice")
    time_ms, series = times_ms(pa.chunked_array([passes[0]]))[codes], group_rows(keys, len(codes))[0]
    order = np.argsort(series, kind="stable")
    if np.sign(np.diff(time_ms[order])).sum() < 0:
        order = order[::-1]  # The newest row comes first.
    cells += passes[0] + passes[1]
    codes, twice = codes.copy(), np.flatnonzero(is_twice[order])
    starts = np.union1d(run_starts(twice - np.arange(len(twice))), run_starts(series[order[twice]]))
    for run in np.split(twice, starts[1:]) if len(twice) else ():
        rows = order[run]
        turns = np.flatnonzero(np.diff(time_ms[rows]) <= 0) + 1
        # Rows that pass through the hour only once may still adjoin what came before it, or what came after.
        near = order[max(run[0] - 1, 0) : run[-1] + 2]
        near_ms = time_ms[near][series[near] == series[rows[0]]]
        follows = 0 < time_ms[rows[0]] - near_ms[0] <= HOUR_MS
        leads = 0 < near_ms[-1] - time_ms[rows[-1]] <= 2 * HOUR_MS
        if len(turns) == 1:
            codes[rows] += count * (1 + (np.arange(len(rows)) >= turns[0]))
        elif not len(turns) and follows != leads:
            codes[rows] += count * (1 + leads)
    return codes


def zone_of(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(str(name)) if name else UTC
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise Unreadable(f"--timezone {name!r} is unknown: give a name such as Europe/Berlin") from None


def reject_serials(column: pa.ChunkedArray, positions: Ints) -> pa.ChunkedArray:
    low, high = pc.min_max(column).as_py().values()
    if low and SERIAL_DAYS[0] <= low <= high < SERIAL_DAYS[1]:
        fix = "format the column as a date and time, and save it again"
        raise Unreadable(f"timestamp {column[0]} looks like a spreadsheet's day number: {fix}", positions[0])
    return column


def order_shown(cells: list[str]) -> str | None:
    """Whether days or months come first, if the dates prove it. Nobody writes month.day.year."""
    shown, dates = set(), list(filter(None, map(DAY_AND_MONTH.match, cells)))
    if could_start_with_year(dates):
        return None
    for date in dates:
        if int(date[3]) > 12:
            shown.add("month-first")
        elif int(date[1]) > 12 or date[2] == ".":
            shown.add("day-first")
    return shown.pop() if len(shown) == 1 else None


def could_start_with_year(dates: list[re.Match[str]]) -> bool:
    """Read day first, 25-03-14 and 25-03-15 are a year apart, and both are older than read year first."""
    if not dates or any(len(date[4]) > 2 or int(date[3]) > 12 for date in dates):
        return False
    firsts, lasts = ({int(date[at]) for date in dates} for at in (1, 4))
    return len(lasts) > max(len(firsts), 2) or min(lasts) < min(firsts) <= datetime.now(UTC).year % 100


def respell(cell: str, order: str | None, zone: tzinfo) -> str:
    # ISO 8601 would take the minutes of 10.05 for a fraction.
    cell = DOTTED_TIME.sub(lambda time: ":".join(filter(None, time.groups())), cell)
    if zone is UTC or not YEAR_FIRST.match(cell):
        with suppress(ValueError, OverflowError):
            to_ms(cell)
            return cell
    if date := DAY_AND_MONTH.match(cell):
        if order is None and int(date[1]) != int(date[3]):
            raise Ambiguous("could be read in two ways: pass --dates day-first, month-first or year-first")
        year, month, day = date.group(*YEAR_MONTH_DAY[order or "day-first"])
        year = f"20{year:0>2}"[-4:]
        return parse(f"{year}-{month:0>2}-{day:0>2}{cell[date.end() :]}", zone) or cell
    if YEAR_FIRST.match(cell) or NAMED_MONTH.match(cell[:100]):
        return parse(cell, zone) or cell
    digits, unit = split(cell) or ("", "")
    styles = styles_of(digits)
    return ungrouped(digits, styles) if digits and styles and not unit else cell


def parse(text: str, zone: tzinfo) -> str | None:
    from dateutil import parser

    def offset(name: str | None, seconds: int | None) -> tzinfo | int | None:
        if not name or seconds is not None:
            return seconds
        if name not in {datetime(datetime.now(UTC).year, month, 1, tzinfo=zone).tzname() for month in (1, 7)}:
            fix = "pass its --timezone, or write it as in +01:00"
            raise Unreadable(f"names the zone {name}, which is not one offset: {fix}")
        return zone

    try:
        # dateutil reads GMT+2 as POSIX does, two hours behind.
        moment: datetime = parser.parse(re.sub(r"(GMT|UTC)(?=[+-])", "", text[:100]), tzinfos=offset)
    except ValueError, OverflowError:
        return None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            return moment.replace(tzinfo=None).isoformat() + UNCLEAR
    return moment.isoformat()
