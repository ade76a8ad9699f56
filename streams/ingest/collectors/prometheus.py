"""Prometheus's text and its API's answers, with node_exporter's, OpenWrt's or snmp_exporter's series."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from schemas.columns import Floats, Ints
from streams.ingest.labels import Labels, identify
from streams.ingest.lookback import is_fresh
from streams.ingest.loose import column_of, dig, listed, mapping, number, objects, text
from streams.ingest.names import COUNTERS, Meaning, metric_named
from streams.ingest.options import Unreadable
from streams.ingest.telemetry import Document, Telemetry
from streams.ingest.traffic import floats

SAMPLE = re.compile(
    rb'# (TYPE|HELP) \w+ |(((node|wifi|snmp)_|if[A-Z]|sysUpTime)\w*(\{.*\})?|\w+\{\w+=".*\}) +[-+\d]'
)
NAME = re.compile(r"[ \t]*(\w+)(?=[{ \t])", re.ASCII)
LABEL = re.compile(r'\s*(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"\s*,?')
SSID = re.compile(r'\bssid=".*?"(?=,\s*\w+="|\s*}$),?')
"""OpenWrt writes a network's name as it is, quotes and all."""
TARGET = ("instance", "job", "replica", "prometheus_replica")
"""The labels of what is scraped as one."""
MAX_SERIES_BYTES = 4_096
MAX_SKEW_S = 120
STALEST_S = 3_600
OWN_BSSID = ("Master", "Mesh Point", "AP")
CLOCK, BOOT, UPTIME = Meaning("clock_s"), Meaning("boot_s"), Meaning("uptime_s")
RAW_COUNTERS = (
    '{__name__=~"node_network_(receive|transmit)_bytes_total|node_boot_time_seconds|ifHC(In|Out)Octets"}'
)


class Metric(NamedTuple):
    """One series of one metric."""

    meaning: Meaning
    series: Labels
    labels: Mapping[str, str]
    mac: str
    """The router's own, if the labels give one."""


@dataclass
class Scrape:
    """The samples of one reply that lack a router or a time, which other samples of it supply."""

    position: int
    samples: dict[str, tuple[Metric, str, str | None]] = field(default_factory=dict)


def metric_of(name: str, labels: Mapping[str, str], first: str = "instance") -> Metric | None:
    if (meaning := metric_named(name)) is None:
        return None
    series = identify(tuple(labels.items()), first, "wifi_station" in name)
    mac = labels.get("bssid", "") if labels.get("mode") in OWN_BSSID else labels.get("address", "")
    return Metric(meaning, series, labels, mac if len(mac) == 17 and mac.strip("0:") else "")


def describe(metric: Metric, series: Labels, time: Any, telemetry: Telemetry) -> None:
    """Take what only the labels say."""
    telemetry.sightings.claim(series.router, metric.mac)
    if "frequency" in metric.labels:
        telemetry.sightings.radio(series.router, series.interface, frequency_mhz=metric.labels["frequency"])
    if metric.meaning.field in COUNTERS and not metric.meaning.bits:
        telemetry.points.omitting_zeros.add(telemetry.points.number(series))
    elif metric.meaning.field == "labels" and series.if_index:
        telemetry.points.describe(series)
    elif metric.meaning.field == "labels" and "nodename" in metric.labels:
        telemetry.sightings.router(telemetry.stamp(time), series.router, metric.labels["nodename"])


def is_exposition(lines: list[bytes]) -> bool:
    return any(SAMPLE.match(line) for line in lines)


@lru_cache(maxsize=1 << 15)
def parse_series(series: str) -> Metric | None:
    """Every scrape repeats the same series."""
    name, _, rest = series.partition("{")
    rest = SSID.sub("", rest).removesuffix("}")
    if LABEL.sub("", rest).strip():
        raise ValueError
    return metric_of(
        name.strip(), {key: re.sub(r'\\([\\"])', r"\1", tag) for key, tag in LABEL.findall(rest)}
    )


def read_exposition(pieces: Iterable[Document], telemetry: Telemetry) -> None:
    """One scrape or several in a row, or a federation's answer."""
    scrapes: dict[str, Scrape] = {}
    complete: dict[str, tuple[Meaning, int]] = {}
    """For the series whose lines name their router and time, what they measure, and their numbers."""
    for first, piece in pieces:
        rows: dict[Meaning, list[Any]] = defaultdict(list)
        for position, line in enumerate(piece.decode().split("\n"), first):
            if complete and len(parts := line.rsplit(" ", 2)) == 3 and (known := complete.get(parts[0])):
                rows[known[0]] += known[1], parts[1], parts[2], position
            elif (name := NAME.match(line)) and metric_named(name[1]):
                telemetry.position, end = position, line.rfind("}", 0, MAX_SERIES_BYTES) + 1 or name.end()
                try:
                    metric, (value, *rest) = parse_series(key := line[:end]), line[end:].split()
                    time = rest[0] if rest and rest[0] != "#" else None
                    float(value), float(time or 0)
                except ValueError:
                    telemetry.refuse("bad_line", "The line is not a valid Prometheus sample.")
                    continue
                if metric and time and metric.series.router:
                    describe(metric, metric.series, time, telemetry)
                    complete[key] = metric.meaning, telemetry.points.number(metric.series)
                    rows[metric.meaning] += complete[key][1], value, time, position
                elif metric:
                    scrape = scrapes.get(router := metric.series.agent)
                    if scrape is None or key in scrape.samples:
                        read_scrape(scrape, telemetry)
                        scrape = scrapes[router] = Scrape(position)
                    scrape.samples[key] = metric, value, time
        for meaning, cells in rows.items():
            values, times = pa.array(cells[1::4]), pa.array(floats(pa.array(cells[2::4])))
            telemetry.points.add(np.array(cells[::4]), times, {meaning: values}, np.array(cells[3::4]))
        telemetry.flush()
    for scrape in scrapes.values():
        read_scrape(scrape, telemetry)


def read_scrape(scrape: Scrape | None, telemetry: Telemetry) -> None:
    if scrape is None:
        return
    telemetry.position, samples = scrape.position, scrape.samples.values()
    values = {metric.meaning: value for metric, value, _ in samples}
    clock_s, boot_s = number(values.get(CLOCK)), number(values.get(BOOT))
    first, _, stamp = next(iter(samples))
    time = telemetry.time(number(stamp) or trusted(clock_s, telemetry))
    router = first.series.agent or name_router([metric for metric, _, _ in samples], boot_s, telemetry)
    # Without the router's own clock, a boot time cannot be compared with ours.
    if clock_s and boot_s:
        telemetry.points.add_point(Labels(router), (UPTIME,), time, (clock_s - boot_s,), scrape.position)
    for metric, value, stamp in samples:
        series = metric.series if metric.series.agent else metric.series._replace(router=router)
        describe(metric, series, time, telemetry)
        if metric.meaning.field not in ("labels", "clock_s") and (metric.meaning != BOOT or stamp):
            telemetry.points.add_point(
                series, (metric.meaning,), number(stamp) or time, (value,), scrape.position
            )


def name_router(metrics: list[Metric], boot_s: float | None, telemetry: Telemetry) -> str:
    names = (metric.labels.get("nodename") or metric.series.router for metric in metrics)
    # A polled router goes by its address, as in a Prometheus server, so that imported history joins up.
    hostname = "" if telemetry.source.polled else next(filter(None, names), "")
    ports = sorted({metric.series.interface for metric in metrics if metric.meaning.field in COUNTERS})
    return telemetry.name_router(
        hostname, [one.mac for one in metrics if one.mac], boot_s and (boot_s, *ports)
    )


def trusted(clock_s: float | None, telemetry: Telemetry) -> float | None:
    """Most routers have no battery for their clock, and some meshes no time server."""
    source = telemetry.source
    if source.polled and telemetry.options.poll_time:
        return None
    if source.polled and source.time_ms and clock_s and abs(clock_s - source.time_ms / 1000) > MAX_SKEW_S:
        telemetry.warn(f"its clock is over {MAX_SKEW_S} s off this machine's: set it, or pass --poll-time")
    return clock_s


def is_prometheus_answer(sample: dict[str, Any]) -> bool:
    return dig(sample, "data", "resultType") in ("matrix", "vector") or "errorType" in sample


def read_prometheus_answer(documents: Sequence[Document], telemetry: Telemetry) -> None:
    found = []
    for answer in telemetry.each(documents):
        if "errorType" in answer:
            raise Unreadable(f"Prometheus answered with an error, {text(answer.get('error'))[:200]!r}")
        if reason := why_partial(answer):
            telemetry.warn(f"the answer is partial ({reason}), so history may be missing")
        found += objects(dig(answer, "data", "result"))
    if not add_results(found, [], telemetry):
        reason = f"The answer has no raw byte counters, which rate() and sum() lose: query {RAW_COUNTERS}."
        telemetry.refuse("missing_counters", reason)


def why_partial(answer: dict[str, Any]) -> str | None:
    """Thanos and Prometheus warn of a store that did not answer, and VictoriaMetrics has a flag for it."""
    warnings = [text(one) for one in listed(answer.get("warnings")) if not text(one).startswith("PromQL ")]
    return repr(warnings[0][:200]) if warnings else "isPartial" if answer.get("isPartial") else None


def add_results(
    results: list[dict[str, Any]],
    scrape_times: list[dict[str, Any]],
    telemetry: Telemetry,
    first: str = "instance",
) -> bool:
    """Add a query's series, and return whether any was a byte counter.

    A range query dates each value by its step, though the scrape may be minutes older. `scrape_times` holds
    the series of `timestamp()`, which say how old; without them, only repeated values give it away.
    """
    found = [(result, metric) for result in results if (metric := metric_in(result, first))]
    targets: dict[tuple[str, ...], int] = {}
    index, target, time_s, value = points_of([result for result, _ in found], targets, telemetry)
    if not len(index):
        return False
    meanings = {meaning: code for code, meaning in enumerate(dict.fromkeys(one.meaning for _, one in found))}
    code = np.array([meanings[metric.meaning] for _, metric in found])[index]
    is_counter = np.array([meaning.field in COUNTERS for meaning in meanings])[code]
    scraped_s = scraped_at(target, time_s, *points_of(scrape_times, targets, telemetry)[1:])
    is_dated = np.abs(time_s - scraped_s) <= STALEST_S
    is_new = (np.diff(index, prepend=-1) != 0) | (np.diff(scraped_s, prepend=np.nan) != 0)
    kept = np.where(is_dated, is_new, is_dated.all() or is_fresh(target, index, time_s, value, is_counter))
    time_s, numbers = np.where(is_dated, scraped_s, time_s), []
    for _, metric in found:
        series = metric.series.with_default_router(telemetry.source.node_id)
        describe(metric, series, float(time_s[0]), telemetry)
        numbers.append(telemetry.points.number(series))
    for meaning, wanted in meanings.items():
        rows = np.flatnonzero(kept & (code == wanted))
        columns, positions = {meaning: pa.array(value[rows])}, np.full(len(rows), telemetry.position)
        telemetry.points.add(np.array(numbers)[index[rows]], pa.array(time_s[rows]), columns, positions)
    return bool(is_counter.any())


def metric_in(result: dict[str, Any], first: str) -> Metric | None:
    labels = {key: text(value) for key, value in mapping(result.get("metric")).items()}
    is_named = first in labels or first == "instance"
    return metric_of(labels.pop("__name__", ""), labels, first) if is_named else None


def points_of(
    results: list[dict[str, Any]], targets: dict[tuple[str, ...], int], telemetry: Telemetry
) -> tuple[Ints, Ints, Floats, Floats]:
    """All points end to end: the index of each one's result, its target's number, its time and value."""
    counts, numbers, steps, values = [], [], list[Any](), list[Any]()
    for result in results:
        try:
            own_steps, own_values = zip(*result.get("values") or [result.get("value")], strict=True)
        except ValueError, TypeError:
            telemetry.refuse("bad_series", "A series' values are not pairs of a time and a number.")
            own_steps = own_values = ()
        labels = mapping(result.get("metric"))
        numbers.append(targets.setdefault(tuple(map(text, map(labels.get, TARGET))), len(targets)))
        counts.append(len(own_steps))
        steps += own_steps
        values += own_values
    index = np.repeat(np.arange(len(results)), counts)
    time_s = np.nan_to_num(floats(column_of(steps)), posinf=0, neginf=0).clip(0, 1e11)
    return index, np.array(numbers, np.int64)[index], time_s, floats(column_of(values))


def scraped_at(target: Ints, step_s: Floats, known: Ints, known_step_s: Floats, scraped_s: Floats) -> Floats:
    """The time of the target's last scrape at each step, or NaN."""
    steps, rank = np.unique(np.append(step_s, known_step_s), return_inverse=True)
    keys, at = np.unique(np.append(target, known) * len(steps) + rank, return_inverse=True)
    newest = np.full(len(keys), np.nan)
    np.fmax.at(newest, at[len(target) :], scraped_s)
    return newest[at[: len(target)]]
