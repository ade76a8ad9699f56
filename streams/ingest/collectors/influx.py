"""Telegraf's and yanic's points: as line protocol, as Telegraf's JSON, and as InfluxDB's answers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from line_protocol_parser import LineFormatError, parse_line  # type: ignore[import-untyped,unused-ignore]
from pyarrow import csv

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

PLAIN_LINE = (
    r"^[!$-\[\]-~][!#-\[\]-~]* [\w.]+=-?\d{1,18}(i|\.\d+)?(,[\w.]+=-?\d{1,18}(i|\.\d+)?)* [1-8]\d{0,18}\n"
)
"""A point in printable ASCII, with no escapes and only numbers."""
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
        lines = split_lines(piece)
        add_lines(lines, np.arange(first, first + len(lines)), telemetry)
        telemetry.flush()


def read_texts(texts: Sequence[bytes], starts: Sequence[int], telemetry: Telemetry) -> None:
    """Each text is a Kafka message of one line or several."""
    if texts:
        lines = split_lines(b"\n".join(texts))
        text_ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
        owner = np.searchsorted(text_ends, np.cumsum(pc.binary_length(lines)))
        add_lines(lines, np.array(starts)[owner], telemetry)


def split_lines(data: bytes) -> pa.Array:
    """Each keeps its line end, so that any choice of them is a text again."""
    data += b"\n"
    ends = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
    return pa.Array.from_buffers(pa.large_binary(), len(ends) - 1, [None, *map(pa.py_buffer, (ends, data))])


def add_lines(lines: pa.Array, positions: Ints, telemetry: Telemetry) -> None:
    rest = pc.binary_length(lines).to_numpy() > 1
    if len(lines) >= FEWEST_FOR_COLUMNS:
        rest[add_plain_lines(lines, positions, telemetry)] = False
    points, places, refused = [], [], None
    for position, line in zip(positions[rest].tolist(), lines.filter(rest).to_pylist(), strict=True):
        if point := parse(line[:-1]):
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


def split_parts(lines: pa.Array) -> list[pa.Array]:
    """Plain lines' measurements with their tags, their fields, and their times."""
    data = lines.buffers()[2][: lines.total_values_length]
    types = {"key": pa.dictionary(pa.int32(), pa.binary()), "fields": pa.string(), "time": pa.int64()}
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=list(types), block_size=len(data) + 1, use_threads=False),
        csv.ParseOptions(delimiter=" ", quote_char=False),
        csv.ConvertOptions(column_types=types, check_utf8=False, null_values=[]),
    )
    return [column.chunk(0) for column in table.columns]


def add_plain_lines(lines: pa.Array, positions: Ints, telemetry: Telemetry) -> Ints:
    """Take the bulk of a feed with no loop over its lines, and return which lines those were."""
    is_short = pc.less_equal(pc.binary_length(lines), LONGEST_CACHED)
    rows: Ints = np.flatnonzero(pc.and_(is_short, pc.match_substring_regex(lines, PLAIN_LINE)))
    if not len(rows):
        return rows
    keys, field_sets, times = split_parts(lines.take(rows))
    known = list(map(parse_key, keys.dictionary.to_pylist()))
    labels, kinds = [one[0] for one in known], [one[1] for one in known]
    series, kind = np.array([telemetry.points.number_all(labels), np.fromiter(kinds, int)])[:, keys.indices]
    fields = pc.split_pattern(field_sets, ",")
    line, sides = pc.list_parent_indices(fields).to_numpy(), pc.split_pattern(fields.flatten(), "=")
    names = pc.list_element(sides, 0).dictionary_encode()
    codes, is_plain, wanted = names.indices.to_numpy(), kind != MALFORMED, []
    for code, name in enumerate(names.dictionary.to_pylist()):
        if name in LABEL_FIELDS or any(metrics_of(one, (name,))[0] for one in OWN_MEASUREMENTS):
            entries = np.flatnonzero(codes == code)
            # Labels among the fields, or a field that is repeated, need a closer look.
            is_plain[line[entries if name in LABEL_FIELDS else entries[1:][np.diff(line[entries]) == 0]]] = (
                False
            )
            wanted.append((name, entries))
    for name, entries in wanted:
        for place, measurement in enumerate(OWN_MEASUREMENTS):
            chosen = entries[(is_plain & (kind == place))[line[entries]]]
            for metric in metrics_of(measurement, (name,))[1] if len(chosen) else ():
                values, at = pc.ascii_rtrim(sides.values.take(2 * chosen + 1), "i"), line[chosen]
                telemetry.points.add(series[at], times.take(at), {metric: values}, positions[rows[at]])
    return rows[np.flatnonzero(is_plain)]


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
