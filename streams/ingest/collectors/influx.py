"""Telegraf's and yanic's points: as line protocol, as Telegraf's JSON, and as InfluxDB's answers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product, repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from line_protocol_parser import LineFormatError, parse_line  # type: ignore[import-untyped,unused-ignore]

from schemas.columns import Ints
from schemas.text import decode_json
from streams.ingest.decoder import UNDECODABLE
from streams.ingest.labels import FACTORY_NAME, Labels, identify
from streams.ingest.loose import column_of, dig, listed, mapping, objects, text
from streams.ingest.names import Meaning, metric_named
from streams.ingest.options import Unreadable
from streams.ingest.tables.records import TableReader
from streams.ingest.tables.sheet import Sheet
from streams.ingest.telemetry import Document, Telemetry

PLAIN_END = r"^[\w.]+=-?\d{1,18}(i|\.\d+)?(,[\w.]+=-?\d{1,18}(i|\.\d+)?)* [1-8]\d{0,18}$"
"""Fields that are only numbers, with no escapes, and a time."""
FEWEST_FOR_COLUMNS = 200
LONGEST_CACHED = 1_024
"""Longer tags are read anew each time, so that no producer can fill the memory with them."""
NO_POINT = re.compile(rb"\s*(#|$|CREATE DATABASE )")
"""`influx_inspect export` begins with comments and a statement."""
LABEL_FIELDS = frozenset({"sysName", "ifName", "ifDescr", "ifIndex", "ifType"})
"""With SNMP the operator chooses what is a tag and what a field."""
MALFORMED, UNRELATED = -1, -2
OWN_MEASUREMENTS = ("", "system", "wireless")
"""Besides any other, those whose fields have names too common to be known by themselves."""


class Point(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """As Telegraf writes it in JSON. The tags stay text, since every poll repeats them."""

    name: str
    fields: dict[str, Any]
    tags: msgspec.Raw
    timestamp: Any = None


POINT = msgspec.json.Decoder(Point)


def point_of(name: str, fields: dict[str, Any], tags: Any, time: Any) -> Point:
    return Point(name, fields, msgspec.Raw(msgspec.json.encode(tags)), time)


@lru_cache(maxsize=1 << 19)
def series_in_json(measurement: str, tags: bytes, *labels: tuple[str, str]) -> Labels | None:
    """`labels` are those that came as fields."""
    try:
        given = dict(labels) | {key: text(tag) for key, tag in mapping(decode_json(tags)).items()}
    except ValueError:
        return None
    return series_of(measurement, given)


def series_of(measurement: str, tags: dict[str, str]) -> Labels | None:
    """None if the point is about no router or port. Operators rename measurements, so tags decide."""
    series = identify.__wrapped__(tuple(tags.items()), "host")
    if FACTORY_NAME.fullmatch(series.router) and series.router:
        series = series.qualified(key for key, _ in series.others if key not in LABEL_FIELDS)
    is_router = measurement == "system" or series.agent or tags.keys() & {"nodeid", "source.id", "sysName"}
    return series if (is_router or series.interface) and series.interface != "all" else None


@lru_cache(maxsize=1024)
def metrics_of(measurement: str, fields: tuple[str, ...]) -> tuple[list[str], tuple[Meaning, ...], list[str]]:
    """The fields that are values, what they mean, and the fields that are labels."""
    prefix = f"{measurement}." if measurement in OWN_MEASUREMENTS[1:] else ""
    known = {name: metric for name in fields if (metric := metric_named(prefix + name))}
    known = {name: metric for name, metric in known.items() if name not in LABEL_FIELDS}
    return list(known), tuple(known.values()), sorted(LABEL_FIELDS.intersection(fields))


def add_points(points: Sequence[Point], positions: Sequence[int], telemetry: Telemetry) -> None:
    """Points of one measurement with the same fields are taken together, as columns."""
    layouts: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row, point in enumerate(points):
        layouts[point.name, *point.fields].append(row)
    for (name, *fields), rows in layouts.items():
        names, metrics, labels = metrics_of(name, tuple(fields))
        if not (metrics or labels):
            continue
        alike, places = [points[row] for row in rows], [positions[row] for row in rows]
        tags = [bytes(point.tags) for point in alike]
        more = [[(label, text(point.fields[label])) for point in alike] for label in labels]
        size = len(name) + max(map(len, tags)) + sum(max(len(tag) for _, tag in one) for one in more)
        read = series_in_json if size < LONGEST_CACHED else series_in_json.__wrapped__
        series = list(map(read, repeat(name), tags, *more))
        if metrics:
            times = [
                one.timestamp or telemetry.time(one.timestamp, at)
                for one, at in zip(alike, places, strict=True)
            ]
            columns = [[point.fields[field] for point in alike] for field in names]
            telemetry.points.add_points(series, metrics, times, columns, places)
        else:
            # `influx_inspect` gives each field a line of its own.
            for one in filter(None, dict.fromkeys(series)):
                telemetry.points.describe(one)


def is_telegraf(sample: dict[str, Any]) -> bool:
    metric = next(iter(objects(sample["metrics"])), {}) if "metrics" in sample else sample
    return "name" in metric and type(metric.get("fields")) is dict


def read_telegraf(documents: Sequence[Document], telemetry: Telemetry) -> None:
    points, positions = [], []
    for document in telemetry.each(documents):
        for one in objects(document["metrics"]) if "metrics" in document else (document,):
            name, fields = text(one.get("name")), mapping(one.get("fields"))
            points.append(point_of(name, fields, one.get("tags"), one.get("timestamp")))
            positions.append(telemetry.position)
    add_points(points, positions, telemetry)


def add_plain_json(texts: Sequence[bytes], positions: Sequence[int], telemetry: Telemetry) -> bool:
    """Add Telegraf's JSON at twice the speed, if every text is one point. Else add none."""
    try:
        points = list(map(POINT.decode, texts))
    except UNDECODABLE:
        return False
    add_points(points, positions, telemetry)
    return True


def is_line_protocol(lines: list[bytes]) -> bool:
    return any(parse(line) or line.startswith(b"# INFLUXDB EXPORT") for line in lines)


def parse(line: bytes) -> dict[str, Any] | None:
    try:
        point: dict[str, Any] | None = parse_line(line.decode(errors="replace"))
    except LineFormatError, ValueError:
        return None
    return point


def read_line_protocol(pieces: Iterable[Document], telemetry: Telemetry) -> None:
    for first, piece in pieces:
        ends = line_ends(piece)
        add_lines(piece, ends, np.arange(first, first + len(ends)), telemetry)
        telemetry.flush()


def read_texts(texts: Sequence[bytes], starts: Sequence[int], telemetry: Telemetry) -> None:
    """Each text is a Kafka message of one line or several."""
    if texts:
        ends, positions = line_ends(data := b"\n".join(texts)), np.array(starts)
        if len(ends) > len(texts):
            text_ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
            positions = positions[np.searchsorted(text_ends, ends, "right")]
        add_lines(data, ends, positions, telemetry)


def places_of(sign: str, data: bytes) -> Ints:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord(sign))


def line_ends(data: bytes) -> Ints:
    return np.concatenate([places_of("\n", data), [len(data)]])


def slices(data: bytes, starts: Ints, ends: Ints) -> pa.Array:
    """Arrow's strings adjoin, so the stretches between these are strings too, and are then left out."""
    offsets = np.zeros(2 * len(starts) + 1, np.int64)
    offsets[1::2], offsets[2::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    adjoining = pa.Array.from_buffers(pa.large_binary(), 2 * len(starts), buffers)
    return adjoining.take(np.arange(1, len(adjoining), 2))


def add_lines(data: bytes, ends: Ints, positions: Ints, telemetry: Telemetry) -> None:
    starts = np.concatenate([[0], ends[:-1] + 1])
    rest = ends > starts
    if len(ends) >= FEWEST_FOR_COLUMNS:
        rest[add_plain_lines(data, starts, ends, positions, telemetry)] = False
    points, places, refused = [], [], None
    for position, start, end in np.column_stack([positions, starts, ends])[rest].tolist():
        if point := parse(line := data[start:end]):
            points.append(point_of(point["measurement"], point["fields"], point["tags"], point["time"]))
            places.append(position)
        elif position != refused and not NO_POINT.match(line):
            refused = position  # One dead letter points to the whole message.
            telemetry.intake.refuse(position, "bad_line", "The text is neither JSON nor valid line protocol.")
    add_points(points, places, telemetry)


@lru_cache(maxsize=1 << 19)
def parse_key(key: bytes) -> tuple[Labels, int]:
    """The series of a measurement and tags, with the place in OWN_MEASUREMENTS, MALFORMED or UNRELATED."""
    point = parse(key + b" f=0")
    series = point and series_of(name := point["measurement"], point["tags"])
    if not series:
        return Labels(""), UNRELATED if point else MALFORMED
    return series, OWN_MEASUREMENTS.index(name) if name in OWN_MEASUREMENTS else 0


def plain_lines(data: bytes, starts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints]:
    """Which lines need no parser but for their tags, and where their two spaces are."""
    spaces = places_of(" ", data)
    after = np.searchsorted(spaces, ends)
    rows = np.flatnonzero((np.diff(after, prepend=0) == 2) & (ends - starts <= LONGEST_CACHED))
    rest = slices(data, spaces[after[rows] - 2] + 1, ends[rows])
    rows = rows[np.asarray(pc.match_substring_regex(rest, PLAIN_END))]
    return rows, spaces[after[rows] - 2], spaces[after[rows] - 1]


def add_plain_lines(data: bytes, starts: Ints, ends: Ints, positions: Ints, telemetry: Telemetry) -> Ints:
    """Take the bulk of a feed with no loop over its lines, and return which lines those were.

    net,host=a,interface=eth0 bytes_recv=12i,bytes_sent=34i 1717200000
    key                      ^first     ^equals            ^second
                                            ^stop
    """
    rows, first, second = plain_lines(data, starts, ends)
    if not len(rows):
        return rows
    keys = slices(data, starts[rows], first).dictionary_encode()
    known = list(map(parse_key, keys.dictionary.to_pylist()))
    series = telemetry.points.number_all([one[0] for one in known])[keys.indices]
    kind = np.array([one[1] for one in known])[keys.indices]
    times = slices(data, second + 1, ends[rows]).view(pa.large_string()).cast(pa.int64())

    fields = slices(data, first + 1, second + 1).buffers()[2][: (second - first).sum()]
    signs = np.frombuffer(fields, np.uint8)
    equals, stops = places_of("=", fields), np.flatnonzero((signs == ord(",")) | (signs == ord(" ")))
    line = np.cumsum(is_last := signs[stops] == ord(" ")) - is_last
    names = slices(fields, np.concatenate([[0], stops[:-1] + 1]), equals).dictionary_encode()
    codes, is_plain, wanted = names.indices.to_numpy(), kind != MALFORMED, {}
    for code, name in enumerate(map(bytes.decode, names.dictionary.to_pylist())):
        if name in LABEL_FIELDS or any(metrics_of(one, (name,))[0] for one in OWN_MEASUREMENTS):
            entries = wanted[name] = np.flatnonzero(codes == code)
            # Labels among the fields, or a field that is repeated, need a closer look.
            odd = entries if name in LABEL_FIELDS else entries[1:][np.diff(line[entries]) == 0]
            is_plain[line[odd]] = False
    for (name, entries), (place, measurement) in product(wanted.items(), enumerate(OWN_MEASUREMENTS)):
        chosen = entries[(is_plain & (kind == place))[line[entries]]]
        for metric in metrics_of(measurement, (name,))[1] if len(chosen) else ():
            at, stop = line[chosen], stops[chosen]
            values = slices(fields, equals[chosen] + 1, stop - (signs[stop - 1] == ord("i")))
            columns = {metric: values.view(pa.large_string())}
            telemetry.points.add(series[at], times.take(at), columns, positions[rows[at]])
    taken: Ints = rows[is_plain]
    return taken


def is_influx_answer(sample: dict[str, Any]) -> bool:
    return any(result.keys() & {"series", "statement_id"} for result in objects(sample.get("results")))


def read_influx_answer(documents: Sequence[Document], telemetry: Telemetry) -> None:
    """The JSON of InfluxDB's query API and of `influx -format json`, which holds a table for each series."""
    tables: dict[tuple[str, ...], list[list[Any]]] = defaultdict(list)
    for document in telemetry.each(documents):
        for result in objects(document.get("results")):
            if "error" in result:
                raise Unreadable(f"InfluxDB answered with an error, {text(result['error'])[:200]!r}")
            for series in objects(result.get("series")):
                headings = list(map(text, listed(series.get("columns"))))
                tags = {key: tag for key, tag in mapping(series.get("tags")).items() if key not in headings}
                shared = [telemetry.position, text(series.get("name")), *tags.values()]
                rows = [row for row in listed(series.get("values")) if len(listed(row)) == len(headings)]
                tables["_measurement", *tags, *headings] += [shared + row for row in rows]
                if len(rows) < len(listed(series.get("values"))):
                    telemetry.refuse("bad_series", "A row's values do not match its series' columns.")
    if documents and is_partial(documents[-1][1]):
        telemetry.warn("InfluxDB cut its answer short, so history is missing: query with chunked=true")
    sheets = []
    for names, rows in (table for table in tables.items() if table[1]):
        positions, *columns = zip(*rows, strict=True)
        sheets.append(Sheet(pa.table(list(map(column_of, columns)), list(names)), np.array(positions)))
    TableReader(telemetry, replace(telemetry.options, decimal="point", timezone=None)).read(sheets)


def is_partial(answer: Any) -> bool:
    results = objects(dig(answer, "results"))
    return any(
        part.get("partial") for result in results for part in (result, *objects(result.get("series"))[-1:])
    )
