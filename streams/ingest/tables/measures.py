"""Finds the cells of an export that measure something, and what they measure.

long    time, host, metric, value           a legend for each distinct `metric`
tall    time, host, bytes_recv, bytes_sent  a known metric in each column
wide    time, roof eth0 rx, roof eth0 tx    a legend in each heading
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from schemas.columns import Ints
from streams.ingest.names import COUNTERS, RATES, TRAFFIC, Meaning, fold, meaning, scale_of
from streams.ingest.options import Unreadable
from streams.ingest.tables.legends import TOTAL, Legend, as_rate, read_legends
from streams.ingest.tables.numbers import first_number, upright
from streams.ingest.tables.sheet import group_rows, texts_at
from streams.ingest.tables.tidy import Found

NAME_FULLY = "name the router, the port and the direction in each heading, as in `roof-1 eth0 tx`"
SUMS = ("total", "sum")
MEASURED = TRAFFIC | {"uptime", "uptime_s", "boot_s", "quality"}


class NoTraffic(Unreadable):
    """This table has none, which is a fault only if no other table of its file has any."""


@dataclass
class Measure:
    """The cells of one legend: a column, or some rows of the `value` column."""

    heading: str
    legend: Legend
    rows: Ints
    cells: pa.ChunkedArray

    @property
    def metric(self) -> Meaning:
        return self.legend.metric

    @property
    def whose(self) -> tuple[str, ...]:
        return self.legend.name, *self.legend.labels.values()

    @property
    def cells_have_unit(self) -> bool:
        number = first_number(self.cells)
        return bool(number and scale_of(number[1], "bps"))


def is_influx(found: Found) -> bool:
    """InfluxDB's exports name the measurement, and may hold any metric at all."""
    return any(heading in ("name", "_measurement") for group in found.values() for heading, _ in group)


def metric_columns(found: Found) -> list[pa.ChunkedArray]:
    """In a long table, those that say what each row's value is."""
    names = found.get("metric") or (found.get("name", []) if "value" in found else [])
    is_long = "value" in found or "bps" in found
    return [column for _, column in names[:1] + found.get("direction", [])[:1]] if is_long else []


def measures_of(found: Found, size: int, has_router: bool, unit: str | None) -> list[Measure]:
    names, values = metric_columns(found), found.get("value") or found.get("bps")
    measures = in_rows(names, *values[0]) if names and values else in_columns(found, size, has_router)
    measures = [one for one in measures if is_traffic(one, has_router)]
    if is_influx(found) and "metric" in found:
        # A database's field names no port, so `traffic.mgmt_rx.bytes` is some other metric.
        measures = [one for one in measures if not one.legend.name]
    measures = without_asides([with_unit(one, unit) for one in measures])
    # Beside counters, or among a database's other metrics, a column called `In` is not worth a question.
    if is_influx(found) or any(one.metric.field in COUNTERS for one in measures):
        measures = [one for one in measures if one.metric.scale or one.cells_have_unit]
    if not measures:
        raise NoTraffic(
            "no column or metric is known as traffic: call them rx_bytes and tx_bytes, or the like"
        )
    return without_twins(measures)


def without_asides(measures: list[Measure]) -> list[Measure]:
    """Leave out a panel's sum of its routers, and what it shows of a router beside its two directions."""
    if any(one.legend.name.lower() not in ("", *SUMS) or one.legend.labels for one in measures):
        measures = [one for one in measures if one.legend.name.lower() not in SUMS]
    if not {one.metric.field for one in measures} >= {"rx_bps", "tx_bps"}:
        return measures
    directed = {("",), *(one.whose for one in measures if one.metric.field == "rx_bps")}
    of_routers = tuple(f"{name}{joint}" for whose in directed for name in whose if name for joint in " :")
    return [
        one
        for one in measures
        if one.metric.field != "bps" or not (one.whose in directed or one.legend.name.startswith(of_routers))
    ]


def is_traffic(measure: Measure, has_router: bool) -> bool:
    """Where a column names the router, a legend that names no direction is some other metric."""
    return not (has_router and measure.metric == TOTAL and measure.legend.name)


def in_columns(found: Found, size: int, has_router: bool) -> list[Measure]:
    rows = np.arange(size)
    known = [
        Measure(heading, Legend({}, metric), rows, column)
        for field, columns in found.items()
        for heading, column in columns
        if field in MEASURED and (metric := meaning(heading))
    ]
    if any(one.metric.field in TRAFFIC - {"bps"} for one in known):
        return known
    unknown = [one for one in found.get("", ()) if fold(one[0]) not in ("", "index")]
    wide = [
        Measure(heading, legend, rows, column)
        for (heading, column), legend in zip(unknown, read_legends([one[0] for one in unknown]), strict=True)
        if legend and (legend.metric != TOTAL or first_number(column))
    ]
    totals = [Measure(heading, Legend({}, TOTAL), rows, column) for heading, column in found.get("value", ())]
    return [one for one in wide if is_traffic(one, has_router)] or known or totals


def in_rows(names: list[pa.ChunkedArray], heading: str, values: pa.ChunkedArray) -> list[Measure]:
    group, examples = group_rows(names, len(values))
    rows_of = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    column, measures = meaning(heading), []
    texts = list(map(" ".join, texts_at(names, examples)))
    for text, legend, rows in zip(texts, read_legends(texts), rows_of, strict=True):
        if legend:
            if column and column.field == "bps" and legend.metric.scale is None:
                legend = legend._replace(metric=legend.metric._replace(scale=column.scale))
            measures.append(Measure(text, legend, rows, values.take(rows)))
    return measures


def with_unit(measure: Measure, unit: str | None) -> Measure:
    """Cells in bit/s show a rate, even under a counter's name. So does a unit for `Bytes received`."""
    metric, is_in_words = measure.metric, "bytes" in measure.heading.lower().split()
    if metric.field in COUNTERS and (measure.cells_have_unit or (unit and is_in_words)):
        metric = as_rate(metric)
    if metric.scale is None and unit:
        metric = metric._replace(scale=scale_of(unit, "bps"))
    return replace(measure, legend=measure.legend._replace(metric=metric))


def without_twins(measures: list[Measure]) -> list[Measure]:
    """Of two spellings of one thing the first counts, but two columns of one heading must agree."""
    kept: dict[str, Measure] = {}
    for one in measures:
        name = repr(one.heading[:200])
        number = first_number(one.cells) if one.metric.field in RATES else None
        if number and one.metric.field == "bps" and upright(one.cells) is not one.cells:
            raise Unreadable(f"{name} is negative, as graphs draw sent traffic: if it is, {NAME_FULLY}")
        # In a long table, two spellings stand in different rows, and both count.
        meant = one.legend._replace(metric=one.metric._replace(scale=None))
        first = kept.setdefault(f"{meant} from row {one.rows[0]}", one)
        is_twin = first is not one and (one.legend.labels or fold(first.heading) == fold(one.heading))
        if is_twin and not first.cells.equals(one.cells):
            both = name if first.heading == one.heading else f"{first.heading[:200]!r} and {name}"
            raise Unreadable(f"two columns are called {both}, and they differ: {NAME_FULLY}")
        if first is one and one.metric.scale is None and number and not number[1] and number[0].strip("0.,"):
            raise Unreadable(f"{name} gives no unit: pass --unit, such as bit/s or B/s")
    return list(kept.values())
