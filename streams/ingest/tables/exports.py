"""Dashboards' and databases' exports, whose series are named by label columns, by legends, or by both."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from schemas.columns import Ints
from streams.ingest.labels import identify
from streams.ingest.lookback import is_fresh
from streams.ingest.names import COUNTERS, PORT, RATES, Meaning, field_of, fold, scale_of
from streams.ingest.namesakes import ORIGIN
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.dates import read_dates
from streams.ingest.tables.legends import as_rate, may_be_ports
from streams.ingest.tables.measures import Measure, is_influx, measures_of, metric_columns
from streams.ingest.tables.numbers import first_number, read_numbers, upright
from streams.ingest.tables.sheet import Sheet, group_rows, is_text, texts_at
from streams.ingest.tables.tidy import Found, time_column
from streams.ingest.telemetry import Telemetry
from streams.ingest.traffic import floats, times_ms

PLACES = ("agent", "site", "address", "mac")
LABELS = ("node_id", *PLACES, "interface", "if_index", "if_type", "mesh", "peer", "source", "target")
TAG = re.compile(r"((?:[^,=\\]|\\.)+)=((?:[^,\\]|\\.)*)")
FEWEST_FALLS, FALLING_SHARE, LONGEST_LAG = 3, 0.2, 4

Pairs = tuple[tuple[str, str], ...]


class Cells(NamedTuple):
    """All the values of one metric, each with its series' number and its row."""

    metric: Meaning
    series: Ints
    rows: Ints
    values: pa.ChunkedArray


def other_labels(found: Found) -> list[tuple[str, pa.ChunkedArray]]:
    """Text under an unknown heading may tell series apart, as a site's name does."""
    return [
        (heading, column)
        for heading, column in found.get("", ())
        if (heading == "index" and (is_influx(found) or "ifName" in dict(found.get("interface", ()))))
        or (heading and (is_text(column) or pa.types.is_dictionary(column.type)) and is_words(column))
    ]


def is_words(column: pa.ChunkedArray) -> bool:
    return not first_number(column) and column.null_count < len(column) and any(column[:1000].to_pylist())


def label_headings(found: Found, size: int) -> list[str]:
    """Leave out what changes from row to row, and what only repeats the metric, as a unit does."""
    labels, metrics = dict(pair for field in LABELS for pair in found.get(field, ())), metric_columns(found)

    def count(*columns: pa.ChunkedArray) -> int:
        return len(group_rows(columns, size)[1])

    for heading, column in other_labels(found):
        is_steady = count(*labels.values(), column) <= max(count(*labels.values()), size / 2)
        if heading == "tags" or (is_steady and (not metrics or count(*metrics, column) > count(*metrics))):
            labels[heading] = column
    return list(labels)


def add_export(
    sheet: Sheet, found: Found, headings: list[str], options: Options, telemetry: Telemetry
) -> None:
    """`headings` are those of the label columns. All cells are read before any is added."""
    by_heading = dict(pair for group in found.values() for pair in group)
    columns, size = [by_heading[heading] for heading in headings], len(sheet.table)
    if not (options.node_id or found.keys() & {"node_id", "agent", "source"} or "tags" in headings):
        # With no other name for the router, `device` is the router and not its interface.
        headings = ["node_id" if fold(heading) == "device" else heading for heading in headings]
    group, examples = group_rows(columns, size)
    labels = [row_labels(headings, row) for row in texts_at(columns, examples)] or [()]
    has_router = any(identify(row).router for row in labels)
    measures = measures_of(found, size, has_router, options.unit or sheet.conventions.unit)
    times = read_dates(time_column(found), sheet, options, columns + metric_columns(found))
    are_ports = any(PORT.fullmatch(measure.legend.name) for measure in measures)
    if not (has_router or options.node_id) and (doubt := may_be_ports([one.legend.name for one in measures])):
        telemetry.warn(doubt)
    by_metric: dict[Meaning, list[tuple[Ints, Measure]]] = defaultdict(list)
    for measure in measures:
        own, groups = legend_labels(measure, has_router, are_ports, options, telemetry), group[measure.rows]
        numbers = np.zeros(len(labels), np.int64)
        for code in np.flatnonzero(np.bincount(groups)).tolist():
            series = identify(labels[code] + own, "instance" if own else "")
            if not (series.router or options.node_id or has_router):
                raise Unreadable(no_router(measure, headings))
            numbers[code] = telemetry.points.number(series.with_default_router(options.node_id))
        by_metric[measure.metric].append((numbers[groups], measure))
    found_cells = [read_cells(metric, parts, sheet, options) for metric, parts in by_metric.items()]
    counters = [one for one in found_cells if one.metric.field in COUNTERS]
    if counters and (sheet.conventions.counters_are_rates or are_rates(counters, times_ms(times), sheet)):
        sheet.conventions.counters_are_rates = True
        found_cells = [in_rate_s_unit(one, options.unit or sheet.conventions.unit) for one in found_cells]
    elif any(one.metric.field in COUNTERS and (one.legend.labels or one.legend.name) for one in measures):
        found_cells = without_repeats(found_cells, times, telemetry)
    for metric, numbers, rows, values in found_cells:
        telemetry.points.add(numbers, times.take(rows), {metric: values}, sheet.positions[rows])


def row_labels(headings: list[str], cells: tuple[str, ...]) -> Pairs:
    """InfluxDB puts the tags of a grouped query in one cell."""
    row = dict(zip(headings, cells, strict=True))
    tags = ((key, re.sub(r"\\(.)", r"\1", tag)) for key, tag in TAG.findall(row.pop("tags", "")))
    return (*row.items(), *tags)


def legend_labels(
    measure: Measure, has_router: bool, are_ports: bool, options: Options, telemetry: Telemetry
) -> Pairs:
    """A lone name is a port's if the router is known otherwise, or if it can hardly be a router's."""
    labels, metric, name = measure.legend
    is_total = metric.field == "bps"
    if name:
        is_port = (options.node_id and are_ports) if is_total else (options.node_id or PORT.fullmatch(name))
        labels = {"interface" if has_router or is_port else "node_id": name}
    origin = {ORIGIN: f"{telemetry.source.name} ({measure.heading[:80]!r})"} if is_total else {}
    return tuple((labels | origin).items())


def no_router(measure: Measure, headings: list[str]) -> str:
    others = " or ".join(repr(heading) for heading in headings if field_of(heading) in ("", *PLACES))
    rename = f"if {others} names the router, call it node_id" if others else "add a node_id column"
    return f"{measure.heading[:200]!r} names no router: {rename}, or pass --node-id if all is of one router"


def read_cells(metric: Meaning, parts: list[tuple[Ints, Measure]], sheet: Sheet, options: Options) -> Cells:
    series, rows = np.concatenate([one for one, _ in parts]), np.concatenate([one.rows for _, one in parts])
    columns = [upright(one.cells) if metric.field in RATES - {"bps"} else one.cells for _, one in parts]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.string()) for column in columns]
    cells = pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)
    # A rate's unit may stand in its cells, so it is converted here.
    scale, metric = (metric.scale, metric._replace(scale=1.0)) if metric.field in RATES else (1.0, metric)
    field, positions = metric.field, sheet.positions[rows]
    values = read_numbers({field: cells}, {field: scale}, positions, sheet.conventions, options.decimal)
    return Cells(metric, series, rows, values[field])


def are_rates(counters: list[Cells], time_ms: Ints, sheet: Sheet) -> bool:
    """RRD keeps rates under the names of the counters that they came from, and Cacti exports them so."""
    moves, falls = np.zeros((2, LONGEST_LAG), np.int64)
    has_fraction = False
    for cells in counters:
        order = np.lexsort((time_ms[cells.rows], cells.series))
        order = order[np.isfinite(values := floats(cells.values))[order]]
        series, times, values = cells.series[order], time_ms[cells.rows[order]], values[order]
        has_fraction |= bool((values % 1).any())
        # Counters that share a name fall too, but not from one reading of a counter to its own next.
        for lag in range(1, LONGEST_LAG + 1):
            is_step = (series[lag:] == series[:-lag]) & (times[lag:] > times[:-lag])
            moves[lag - 1] += (is_step & (values[lag:] != values[:-lag])).sum()
            # A 32-bit counter that wraps mostly falls from the top half of its range.
            falls[lag - 1] += (is_step & (values[lag:] < values[:-lag]) & (values[:-lag] < 2**31)).sum()
    if not moves.any():
        # An idle counter stands still too, but at a whole number, and --unit may be meant for another file.
        return bool(sheet.conventions.unit or (has_fraction and len(np.unique(time_ms)) > 2))
    keeps_falling = falls[0] >= FEWEST_FALLS and (falls >= FALLING_SHARE * moves).all()
    return bool(keeps_falling or sheet.conventions.unit)


def in_rate_s_unit(cells: Cells, unit: str | None) -> Cells:
    if cells.metric.field not in COUNTERS:
        return cells
    if not (scale := unit and scale_of(unit, "bps")):
        raise Unreadable(
            "its byte counters do not count up. If they are rates, as Cacti and RRD write them, pass"
            " --unit B/s, or bit/s if they were converted; if they are bytes per interval, make them rates"
        )
    return cells._replace(metric=as_rate(cells.metric)._replace(scale=scale))


def without_repeats(parts: list[Cells], times: pa.ChunkedArray, telemetry: Telemetry) -> list[Cells]:
    """A dashboard's counters repeat after scraping has stopped, as Prometheus's do."""
    routers = np.unique([series.router for series in telemetry.points.numbers], return_inverse=True)[1]
    part = np.repeat(np.arange(len(parts)), [len(one.rows) for one in parts])
    series, rows = np.concatenate([one.series for one in parts]), np.concatenate([one.rows for one in parts])
    values = np.concatenate([floats(one.values) for one in parts])
    kept, at = np.ones(len(rows), bool), np.flatnonzero(np.isfinite(values))
    is_counter = np.array([one.metric.field in COUNTERS for one in parts])[part[at]]
    time_s = times_ms(times)[rows[at]] / 1000
    kept[at] = is_fresh(routers[series[at]], (series * len(parts) + part)[at], time_s, values[at], is_counter)
    masks = (kept[part == number] for number in range(len(parts)))
    return [
        Cells(one.metric, one.series[mask], one.rows[mask], one.values.filter(mask))
        for one, mask in zip(parts, masks, strict=True)
    ]
