"""Dashboards' and databases' exports, whose series are named by label columns, by legends, or by both."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Ints, run_starts
from streams.ingest.labels import identify
from streams.ingest.lookback import fresh_steps
from streams.ingest.names import COUNTERS, RATES, TRAFFIC, Meaning, field_of, fold, meaning, scale_of
from streams.ingest.namesakes import ORIGIN
from streams.ingest.options import Options, Unreadable
from streams.ingest.points import floats
from streams.ingest.tables.dates import group_rows, read_dates
from streams.ingest.tables.legends import PORT, Legend, as_rate, read_legend
from streams.ingest.tables.numbers import read_numbers, split, styles_of, upright
from streams.ingest.tables.sheet import Sheet, is_text
from streams.ingest.tables.tidy import Found, time_column
from streams.ingest.telemetry import Telemetry
from streams.ingest.traffic import times_ms

LABELS = ("node_id", "agent", "interface", "if_index", "if_type", "mesh", "peer", "source", "target")
MEASURED = TRAFFIC | {"uptime", "uptime_s", "boot_s", "quality"}
TAG = re.compile(r"((?:[^,=\\]|\\.)+)=((?:[^,\\]|\\.)*)")


class NoTraffic(Unreadable):
    """This table has none, which is a fault only if no other table of its file has any."""


class Measure(NamedTuple):
    """The cells of one legend: a column, or some rows of the `value` column."""

    heading: str
    legend: Legend
    rows: Ints
    cells: pa.ChunkedArray


def is_influx(found: Found) -> bool:
    """InfluxDB's exports name the measurement, and may hold any metric at all."""
    return any(heading in ("name", "_measurement") for group in found.values() for heading, _ in group)


def first_number(column: pa.ChunkedArray) -> tuple[str, str] | None:
    """The digits and unit of the first cell that is a number other than zero, or else of a zero."""
    cells = column.cast(pa.string())
    cells = cells.filter(pc.match_substring_regex(cells, r"^\s*[-+\x{2212}]?[.,]?\d"))
    cells = [*cells.filter(pc.match_substring_regex(cells, "[1-9]"))[:1].to_pylist(), *cells[:1].to_pylist()]
    parts = split(cells[0]) if cells else None
    return parts if parts and styles_of(parts[0]) else None


def other_labels(found: Found) -> list[tuple[str, pa.ChunkedArray]]:
    """Text under unknown headings may tell series apart, as a site's name does."""
    unknown = [(heading, column) for heading, column in found.get("", ()) if heading]
    texts = [
        (heading, column)
        for heading, column in unknown
        if is_text(column) or pa.types.is_dictionary(column.type)
    ]
    indices = [(heading, column) for heading, column in unknown if heading == "index" and is_influx(found)]
    return indices + [(heading, column) for heading, column in texts if not first_number(column[:1000])]


def label_headings(found: Found, size: int) -> list[str]:
    """Leave out what changes from row to row, and what only repeats the metric, as a unit does."""
    known = [pair for field in LABELS for pair in found.get(field, ())]
    metrics = [column for field in ("metric", "direction") for _, column in found.get(field, ())]
    for heading, column in other_labels(found):
        before, after = (len(group_rows([c for _, c in known] + more, size)[1]) for more in ([], [column]))
        by_metric = [len(group_rows(metrics + more, size)[1]) for more in ([], [column])]
        is_tag = heading == "tags" or after <= max(before, size / 2)
        if is_tag and (not metrics or by_metric[1] > by_metric[0]):
            known.append((heading, column))
    return [heading for heading, _ in known]


def add_export(
    sheet: Sheet, found: Found, headings: list[str], options: Options, telemetry: Telemetry
) -> None:
    """`headings` are those of the label columns."""
    columns = {
        heading: column for group in found.values() for heading, column in group if heading in headings
    }
    group, first_rows = group_rows(list(columns.values()), len(sheet.table))
    cells = [
        column.take(first_rows).cast(pa.string()).fill_null("").to_pylist() for column in columns.values()
    ]
    labels = [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)] or [{}]
    labels = [row_labels(row, options.node_id) for row in labels]
    has_router = any(identify(row).router for row in labels)
    measures = measures_of(sheet, found, has_router, options)
    keys = [*columns.values(), *(column for f in ("metric", "direction") for _, column in found.get(f, ()))]
    times = read_dates(time_column(found), sheet, options, keys)
    are_ports = any(PORT.fullmatch(measure.legend.name) for measure in measures)
    parts: dict[Meaning, list[tuple[Ints, Ints, pa.ChunkedArray]]] = defaultdict(list)
    numbers: dict[tuple[int, str], int] = {}
    for measure in measures:
        own, groups = legend_labels(measure, has_router, are_ports, options, telemetry), group[measure.rows]
        series = np.zeros(len(labels), np.int64)
        for code in np.flatnonzero(np.bincount(groups)).tolist():
            if (key := (code, repr(own))) not in numbers:
                one = identify(labels[code] | own, "instance" if own else "")
                if not (one.router or options.node_id or has_router):
                    raise Unreadable(no_router(measure, list(columns)))
                numbers[key] = telemetry.points.number(
                    one._replace(router=one.router or options.node_id or "")
                )
            series[code] = numbers[key]
        parts[measure.legend.metric].append((series[groups], measure.rows, measure.cells))
    add_values(
        parts, times, sheet, options, telemetry, is_stepped=any("{" in one.heading for one in measures)
    )


def row_labels(row: dict[str, str], node_id: str | None) -> dict[str, str]:
    """InfluxDB puts the tags of a grouped query in one cell."""
    row |= {key: re.sub(r"\\(.)", r"\1", tag) for key, tag in TAG.findall(row.pop("tags", ""))}
    if not (node_id or identify(row).router):
        # With no other name for the router, `device` is the router and not its interface.
        return {"node_id" if fold(key) == "device" else key: tag for key, tag in row.items()}
    return row


def legend_labels(
    measure: Measure, has_router: bool, are_ports: bool, options: Options, telemetry: Telemetry
) -> dict[str, str]:
    labels, metric, name = measure.legend
    if name and (has_router or (options.node_id and (are_ports or metric.field != "bps"))):
        labels = {"interface": name}
    elif name:
        labels = {"interface" if metric.field != "bps" and PORT.fullmatch(name) else "node_id": name}
    if metric.field == "bps":
        return labels | {ORIGIN: f"{telemetry.source.name} ({measure.heading[:80]!r})"}
    return labels


def no_router(measure: Measure, headings: list[str]) -> str:
    others = [heading for heading in headings if not field_of(heading)]
    rename = f"if {others[0]!r} names the router, call it node_id" if others else "add a node_id column"
    return f"{measure.heading[:200]!r} names no router: {rename}, or pass --node-id if all is of one router"


def measures_of(sheet: Sheet, found: Found, has_router: bool, options: Options) -> list[Measure]:
    everywhere = np.arange(len(sheet.table))
    known = [
        Measure(heading, Legend({}, metric), everywhere, column)
        for field, columns in found.items()
        for heading, column in columns
        if field in MEASURED and (metric := meaning(heading))
    ]
    values = [*found.get("value", ()), *found.get("bps", ())]
    names = found.get("metric") or found.get("direction") or (found.get("name") if "value" in found else None)
    if names and values:
        measures = long_measures(
            [names[0][1], *(c for _, c in found.get("direction", ())[:1] if "metric" in found)], *values[0]
        )
    elif any(one.legend.metric.field in TRAFFIC - {"bps"} for one in known):
        measures = known
    else:
        wide = [
            (heading, column) for heading, column in found.get("", ()) if heading and first_number(column)
        ]
        legends = [(heading, read_legend(heading), column) for heading, column in wide if heading != "index"]
        measures = [
            Measure(heading, legend, everywhere, column) for heading, legend, column in legends if legend
        ]
        measures = [one for one in measures if is_named(one, has_router)] or known
        total = Legend({}, Meaning("bps", None))
        measures = measures or [Measure(heading, total, everywhere, column) for heading, column in values[:1]]
    unit = options.unit or sheet.conventions.unit
    measures = [with_unit(one, unit) for one in measures if is_named(one, has_router)]
    # Beside counters, or among a database's other metrics, a column called `Total` is not worth a question.
    if is_influx(found) or any(one.legend.metric.field in COUNTERS for one in measures):
        measures = [one for one in measures if one.legend.metric.scale or has_unit(one)]
    if any(one.legend.metric.field == "rx_bps" for one in measures):
        measures = [
            one for one in measures if one.legend[::2] != ({}, "") or one.legend.metric.field != "bps"
        ]
    if not measures:
        raise NoTraffic(
            "no column or metric in it is known as traffic: call them rx_bytes and tx_bytes, or the like"
        )
    return distinct_measures(measures)


def is_named(measure: Measure, has_router: bool) -> bool:
    """Where a column names the router, a legend that names no direction is some other metric."""
    return not (has_router and measure.legend.metric == Meaning("bps", None) and measure.legend.name)


def long_measures(names: list[pa.ChunkedArray], heading: str, values: pa.ChunkedArray) -> list[Measure]:
    """Rows of a metric's name and its value."""
    group, first_rows = group_rows(names, len(values))
    texts = zip(
        *(name.take(first_rows).cast(pa.string()).fill_null("").to_pylist() for name in names), strict=True
    )
    order, column = np.argsort(group, kind="stable"), meaning(heading)
    measures = []
    for words, rows in zip(texts, np.split(order, np.cumsum(np.bincount(group))[:-1]), strict=True):
        if legend := read_legend(text := " ".join(words)):
            if column and column.field == "bps" and legend.metric.scale is None:
                legend = legend._replace(metric=legend.metric._replace(scale=column.scale))
            measures.append(Measure(text, legend, rows, values.take(rows)))
    return measures


def has_unit(measure: Measure) -> bool:
    number = first_number(measure.cells) if is_text(measure.cells) else None
    return bool(number and scale_of(number[1], "bps"))


def with_unit(measure: Measure, unit: str | None) -> Measure:
    """Cells in bit/s show a rate, even under a counter's name."""
    metric = measure.legend.metric
    if metric.field in COUNTERS and has_unit(measure._replace(cells=measure.cells[:1000])):
        metric = as_rate(metric)
    if metric.scale is None and unit:
        metric = metric._replace(scale=scale_of(unit, "bps"))
    return measure._replace(legend=measure.legend._replace(metric=metric))


def distinct_measures(measures: list[Measure]) -> list[Measure]:
    """Of two spellings of one thing the first counts, but two columns of one heading must agree."""
    kept: dict[str, Measure] = {}
    for one in measures:
        first = kept.setdefault(repr(one.legend._replace(metric=one.legend.metric._replace(scale=None))), one)
        if (
            first is not one
            and fold(first.heading) == fold(one.heading)
            and not first.cells.equals(one.cells)
        ):
            raise Unreadable(
                f"two columns are called {one.heading[:200]!r}, and they differ: name the router, the port"
                " and the direction in each, as in `roof-1 eth0 rx`"
            )
        number = first_number(one.cells) if one.legend.metric.scale is None else None
        if number and not number[1] and number[0].strip("0.,"):
            raise Unreadable(f"{one.heading[:200]!r} gives no unit: pass --unit, such as bit/s or B/s")
    return list(kept.values())


def add_values(
    parts: dict[Meaning, list[tuple[Ints, Ints, pa.ChunkedArray]]],
    times: pa.ChunkedArray,
    sheet: Sheet,
    options: Options,
    telemetry: Telemetry,
    is_stepped: bool,
) -> None:
    """Each part has its cells' series, their rows and the cells. All are read before any is added."""
    ready = []
    for metric, measures in parts.items():
        series, rows, cells = zip(*measures, strict=True)
        at = np.concatenate(rows) if len(rows) > 1 else rows[0]
        cells = [upright(part) if metric.field in RATES - {"bps"} else part for part in cells]
        column = (
            cells[0]
            if len(cells) == 1
            else pa.chunked_array([c for one in cells for c in one.cast(pa.string()).chunks], pa.string())
        )
        scale = 1.0 if metric.field == "uptime" else metric.scale
        columns = read_numbers(
            {metric.field: column},
            {metric.field: scale},
            sheet.positions[at],
            sheet.conventions,
            options.decimal,
        )
        ready.append(
            (
                metric if metric.field == "uptime" else metric._replace(scale=1.0),
                np.concatenate(series),
                at,
                columns[metric.field],
            )
        )
    if is_stepped:
        ready = without_repeats(ready, times, telemetry)
    for metric, series, at, column in ready:
        telemetry.points.add(series, times.take(at), {metric: column}, sheet.positions[at])


Part = tuple[Meaning, Ints, Ints, pa.ChunkedArray]


def without_repeats(parts: list[Part], times: pa.ChunkedArray, telemetry: Telemetry) -> list[Part]:
    """Prometheus's counters, as a dashboard exports them, repeat after scraping has stopped."""
    steps, series = times_ms(times) / 1000, list(telemetry.points.numbers)
    routers: dict[str, list[tuple[int, Ints]]] = defaultdict(list)
    values = [floats(column) for *_, column in parts]
    for part, (metric, numbers, at, _) in enumerate(parts):
        cells = np.flatnonzero(np.isfinite(values[part]))
        cells = cells[np.lexsort((steps[at[cells]], numbers[cells]))]
        for run in (
            np.split(cells, run_starts(numbers[cells])[1:]) if metric.field in COUNTERS and len(cells) else ()
        ):
            routers[series[numbers[run[0]]].router].append((part, run))
    kept = [np.ones(len(part), bool) for part in values]
    for runs in routers.values():
        fresh = fresh_steps([(steps[parts[part][2][run]], values[part][run]) for part, run in runs])
        for part, run in runs:
            kept[part][run] = np.isin(steps[parts[part][2][run]], fresh)
    return [
        (m, s[keep], at[keep], column.filter(keep))
        for (m, s, at, column), keep in zip(parts, kept, strict=True)
    ]
