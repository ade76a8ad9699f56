"""Prometheus's text and its API's answers, with node_exporter's, OpenWrt's or snmp_exporter's series."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from schemas.columns import Floats, Mask, run_starts
from streams.ingest.labels import Labels, identify
from streams.ingest.lookback import fresh_steps
from streams.ingest.loose import column_of, dig, listed, mapping, number, objects, text
from streams.ingest.names import COUNTERS, METRIC, Meaning, metric_named
from streams.ingest.options import Unreadable
from streams.ingest.points import floats
from streams.ingest.telemetry import Document, Telemetry

SAMPLE = re.compile(rb"# (TYPE|HELP) \w+ |((node|wifi|snmp)_|if[A-Z]|sysUpTime)\w*(\{.*\})? +[-+\d]")
WANTED = re.compile(
    rf"[ \t]*((?:node_|net_|interface_)?(?:{'|'.join(METRIC)}|time))(?=[{{ \t])".encode(), re.I
)
LABEL = re.compile(r'\s*(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"\s*,?')
SSID = re.compile(r'\bssid=".*?"(?=,\s*\w+="|\s*}$),?')
"""OpenWrt writes a network's name as it is, quotes and all."""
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
    samples: dict[bytes, tuple[Metric, str, str | None]] = field(default_factory=dict)


def metric_of(name: str, labels: Mapping[str, str], first: str = "instance") -> Metric | None:
    meaning = CLOCK if name == "node_time" else metric_named(name)
    if meaning is None:
        return None
    series = identify(labels, first, of_station="wifi_station" in name)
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
def parse_series(series: bytes) -> Metric | None:
    """Every scrape repeats the same series."""
    name, _, rest = series.decode(errors="replace").partition("{")
    rest = SSID.sub("", rest).removesuffix("}")
    if LABEL.sub("", rest).strip():
        raise ValueError
    return metric_of(
        name.strip(), {key: re.sub(r'\\([\\"])', r"\1", tag) for key, tag in LABEL.findall(rest)}
    )


def read_exposition(pieces: Iterable[Document], telemetry: Telemetry) -> None:
    """One scrape or several in a row, or a federation's answer."""
    scrapes: dict[str, Scrape] = {}
    described: set[bytes] = set()
    for first, piece in pieces:
        for position, line in enumerate(piece.split(b"\n"), first):
            if not (name := WANTED.match(line)):
                continue
            end = line.rfind(b"}", 0, MAX_SERIES_BYTES) + 1 or name.end()
            try:
                metric, (value, *rest) = parse_series(key := line[:end]), line[end:].decode().split()
                time = rest[0] if rest and rest[0] != "#" else None
                float(value), float(time or 0)
            except ValueError:
                telemetry.intake.refuse(position, "bad_line", "The line is not a valid Prometheus sample.")
                continue
            if metric and time and metric.series.router:
                if key not in described:
                    described.add(key)
                    telemetry.position = position
                    describe(metric, metric.series, time, telemetry)
                telemetry.points.add_point(metric.series, (metric.meaning,), float(time), (value,), position)
            elif metric:
                scrape = scrapes.get(router := metric.series.agent)
                if scrape is None or key in scrape.samples:
                    read_scrape(scrape, telemetry)
                    scrape = scrapes[router] = Scrape(position)
                scrape.samples[key] = metric, value, time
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
        telemetry.points.add_value(Labels(router), UPTIME, time, clock_s - boot_s, scrape.position)
    for metric, value, stamp in samples:
        series = metric.series if metric.series.agent else metric.series._replace(router=router)
        describe(metric, series, time, telemetry)
        if metric.meaning.field not in ("labels", "clock_s") and (metric.meaning != BOOT or stamp):
            telemetry.points.add_value(series, metric.meaning, number(stamp) or time, value, scrape.position)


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
    if source.overrules_clock:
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
    targets: dict[tuple[str, ...], list[tuple[Metric, Floats, Floats]]] = defaultdict(list)
    scraped: dict[tuple[str, ...], list[tuple[Floats, Floats]]] = defaultdict(list)
    for result in scrape_times:
        scraped[target_of(result)].append(points_of(result, telemetry))
    for result in results:
        labels = {key: text(value) for key, value in mapping(result.get("metric")).items()}
        if metric := metric_of(labels.pop("__name__", ""), labels, first):
            targets[target_of(result)].append((metric, *points_of(result, telemetry)))
    columns: dict[Meaning, list[tuple[Any, ...]]] = defaultdict(list)
    for target, found in targets.items():
        counters = [(steps, values) for metric, steps, values in found if metric.meaning.field in COUNTERS]
        grid, times = true_times(scraped[target], counters)
        for metric, steps, values in found:
            series = metric.series._replace(router=metric.series.router or telemetry.source.node_id or "")
            kept, at = lookup(grid, steps)
            if kept.any():
                describe(metric, series, float(times[at][0]), telemetry)
                numbers = np.full(len(at), telemetry.points.number(series))
                columns[metric.meaning].append((numbers, times[at], values[kept]))
    for meaning, parts in columns.items():
        numbers, times, values = map(np.concatenate, zip(*parts, strict=True))
        positions = np.full(len(numbers), telemetry.position)
        telemetry.points.add(numbers, pa.array(times), {meaning: pa.array(values)}, positions)
    return any(meaning.field in COUNTERS for meaning in columns)


def target_of(result: dict[str, Any]) -> tuple[str, ...]:
    """What was scraped as one. Replicas and sites that a server federates have labels of their own."""
    return tuple(
        text(dig(result, "metric", key)) for key in ("instance", "job", "replica", "prometheus_replica")
    )


def points_of(result: dict[str, Any], telemetry: Telemetry) -> tuple[Floats, Floats]:
    try:
        steps, values = zip(*result.get("values") or [result.get("value")], strict=True)
        return np.array(steps, np.float64).reshape(len(steps)), floats(column_of(values))
    except (ValueError, TypeError, OverflowError):
        telemetry.refuse("bad_series", "A series' values are not pairs of a time and a number.")
        return np.empty(0), np.empty(0)


def true_times(
    scraped: list[tuple[Floats, Floats]], counters: list[tuple[Floats, Floats]]
) -> tuple[Floats, Floats]:
    """The steps that show a new scrape of one target, and the time of each such scrape."""
    if scraped:
        steps, times = map(np.concatenate, zip(*scraped, strict=True))
        if len(steps) and (np.abs(steps - times) <= STALEST_S).all():
            order = np.lexsort((-times, steps))
            newest = order[run_starts(steps[order])]
            new = newest[run_starts(times[newest])]
            return steps[new], times[new]
    fresh = fresh_steps(counters)
    return fresh, fresh


def lookup(grid: Floats, steps: Floats) -> tuple[Mask, Any]:
    """Which steps are on the grid, and where."""
    at = np.searchsorted(grid, steps)
    found = np.append(grid, np.nan)[at] == steps
    return found, at[found]
