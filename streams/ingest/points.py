"""Labelled values on their way to becoming traffic readings and links.

Every format with labels ends here: line protocol, InfluxDB's and Prometheus's answers, scrapes, dashboards'
exports. A value may come on a line, in a column or in a file of its own, so nothing is joined before `close`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import compress, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints, Mask, run_starts
from schemas.times import EARLIEST_MS, LATEST_MS
from streams.ingest.addresses import AddressBook
from streams.ingest.decoder import Intake, excerpt
from streams.ingest.labels import Labels
from streams.ingest.loose import column_of, dbm
from streams.ingest.names import COUNTERS, TRAFFIC, Meaning
from streams.ingest.namesakes import tell_apart
from streams.ingest.options import LINE_BITS
from streams.ingest.sightings import MEDIA, Sightings, Stamp
from streams.ingest.traffic import floats, times_ms

SAME_POLL_MS = 10_000
TIME_BITS, SERIES_BITS = 43, 22
LARGEST_COUNT = 2**64 - 1
MEASURES = [("bytes", 64), ("bytes", 0), ("bytes", 32), ("bps", 0), ("", 0)]
"""A unit and a width, in the order of preference where a reading has several. The last is a total rate."""
OF_LINKS = ("quality", "signal_dbm", "phy_rate_bps", "throughput_bps")
HALF = [
    f"There is {given} traffic, but no {missing} traffic for the same series and time: give both directions."
    for given, missing in (("sent", "received"), ("received", "sent"))
]


@dataclass
class Values(Columns):
    """Of one metric."""

    series: Ints
    time_ms: Ints
    position: Ints
    value: NDArray[Any]
    """Counters are uint64, which keeps them exact."""


Pair = tuple[Meaning, Values, NDArray[Any] | None]
"""The metric of the received traffic, its values, and the sent traffic beside them; None for a total."""


class Points:
    def __init__(self, intake: Intake, sightings: Sightings) -> None:
        self.intake, self.sightings, self.addresses = intake, sightings, sightings.addresses
        self.numbers: dict[Labels, int] = {}
        self.omitting_zeros: set[int] = set()
        """The series whose exporter may leave out a counter that is zero."""
        self.descriptions: dict[tuple[str, str, int | str], Labels] = {}
        """Ports' names and types that came as metrics of their own."""
        self.files: set[int] = set()
        """The numbers of those that gave any value."""
        self.warnings: list[str] = []
        self._values: dict[Meaning, list[Values]] = defaultdict(list)
        self._last_rows: tuple[Ints, ...] = (np.empty(0, np.int64),) * 3
        self._rows: dict[tuple[Meaning, ...], list[tuple[Any, ...]]] = defaultdict(list)

    def number(self, series: Labels) -> int:
        return self.numbers.setdefault(series, len(self.numbers))

    def number_all(self, series: Sequence[Labels]) -> Ints:
        """As `number`, with no Python call for each: the count is taken anew before each is entered."""
        counts = map(len, repeat(self.numbers))
        return np.fromiter(map(self.numbers.setdefault, series, counts, strict=False), np.int64, len(series))

    def add_point(
        self, series: Labels, metrics: tuple[Meaning, ...], time: Any, values: Iterable[Any], position: int
    ) -> None:
        self._rows[metrics].append((self.number(series), time, position, *values))

    def add_points(
        self,
        series: Sequence[Labels | None],
        metrics: tuple[Meaning, ...],
        times: Sequence[Any],
        columns: Sequence[Sequence[Any]],
        positions: Sequence[int],
    ) -> None:
        """As `add_point`, for many. Those with no series are left out."""
        if not all(series):
            times, positions, *columns = (list(compress(one, series)) for one in (times, positions, *columns))
        if len(times):
            values = dict(zip(metrics, map(column_of, columns), strict=True))
            self.add(
                self.number_all(list(filter(None, series))), column_of(times), values, np.array(positions)
            )

    def describe(self, series: Labels) -> None:
        key = series.mesh, series.router, series.if_index or series.interface
        known = self.descriptions.get(key, series)
        name = known.interface if series.interface == str(series.if_index) else series.interface
        self.descriptions[key] = series._replace(interface=name, if_type=series.if_type or known.if_type)

    def waiting(self) -> int:
        return sum(map(len, self._rows.values()))

    def flush(self) -> None:
        while self._rows:
            metrics, rows = self._rows.popitem()
            series, times, positions, *values = zip(*rows, strict=True)
            columns = dict(zip(metrics, map(column_of, values), strict=True))
            self.add(np.array(series), column_of(times), columns, np.array(positions))

    def add(
        self,
        series: Ints,
        times: pa.ChunkedArray,
        columns: Mapping[Meaning, pa.ChunkedArray],
        positions: Ints,
    ) -> None:
        """Take rows of a series' number, a time and values. A null or NaN is a gap."""
        time_ms = np.minimum(times_ms(times), LATEST_MS)
        # A table's metrics come one after another for the same rows, which need to be kept only once.
        series, time_ms, positions = self._last_rows = tuple(
            old if np.array_equal(old, new) else new
            for old, new in zip(self._last_rows, (series, time_ms, positions), strict=True)
        )
        reasons: dict[int, tuple[str, str]] = {}
        for metric, column in columns.items():
            values = floats(column) * (1 if metric.field == "uptime" else metric.scale or 1)
            usable = np.isfinite(values) & (time_ms > 0)
            if metric.field in COUNTERS:
                usable &= (values >= 0) & (values <= LARGEST_COUNT)
            is_faulty = ~(usable | np.isnan(values)) & (metric.field in TRAFFIC)
            for row in np.flatnonzero(is_faulty).tolist():
                name, cell = (metric.field, column[row]) if time_ms[row] > 0 else ("timestamp", times[row])
                fault = (
                    f"{excerpt(cell.as_py())!r} is not a possible value" if cell.is_valid else "is missing"
                )
                reasons[row] = f"{'bad' if cell.is_valid else 'missing'}_{name}", f"{name} {fault}."
            kept = exact(column, values, usable) if metric.field in COUNTERS else values
            found = Values(series, time_ms, positions, kept)
            files = positions[usable] >> LINE_BITS
            self.files.update(files[run_starts(files)].tolist())
            self._values[metric].append(found if usable.all() else found[usable])
        self._refuse([(series[row], positions[row], *reason) for row, reason in reasons.items()])

    def _refuse(self, faults: list[tuple[int, int, str, str]]) -> None:
        series = list(self.numbers) if faults else []
        for number, position, code, reason in faults:
            self.intake.refuse(
                position, code, reason, {"mesh": series[number].mesh, "node_id": series[number].router}
            )

    def close(self) -> None:
        self.flush()
        series = list(self.numbers)
        pairs = [
            pair for port in sorted({metric.port for metric in self._values}) for pair in self._pairs(port)
        ]
        if self.addresses is not None:
            for values in self._values.pop(Meaning("if_type"), ()):
                for number, if_type in dict(zip(values.series.tolist(), values.value, strict=True)).items():
                    self.describe(
                        series[number]._replace(if_type=int(if_type) if 0 < if_type < 999 else None)
                    )
            series = tell_apart(
                self._described(series), pairs, self.addresses, self.intake.now_ms, self.warnings
            )
        self._add_links(series)
        if pairs:
            self._add_traffic(series, pairs)

    def _described(self, series: list[Labels]) -> list[Labels]:
        for number, one in enumerate(series if self.descriptions else ()):
            if known := self.descriptions.get((one.mesh, one.router, one.if_index or one.interface)):
                name = known.interface if one.interface == str(one.if_index) else one.interface
                series[number] = one._replace(interface=name, if_type=one.if_type or known.if_type)
        return series

    def _scope(self, values: Values) -> Ints:
        """A number for each value, which is the same for those that may be joined, whatever their time."""
        return values.series if self.addresses is not None else values.position << SERIES_BITS | values.series

    def _keys(self, parts: Sequence[Values]) -> list[Ints]:
        """A number for each series and time in these parts, which sorts by both."""
        scopes = np.unique(np.concatenate(list(map(self._scope, parts))), return_inverse=True)[1]
        times, ranks = np.unique(np.concatenate([part.time_ms for part in parts]), return_inverse=True)
        return np.split(scopes * len(times) + ranks, np.cumsum(list(map(len, parts)))[:-1])

    def _take(self, field: str, bits: int = 0, port: str = "") -> list[Values]:
        metrics = [one for one in self._values if (one.field, one.bits, one.port) == (field, bits, port)]
        return [part for metric in metrics for part in self._values.pop(metric) if len(part)]

    def _pairs(self, port: str) -> list[Pair]:
        """Put received and sent side by side, in the best measure that each reading has."""
        found: list[Pair] = [
            (Meaning("rx_bytes", port=port), part, part.value)
            for part in self._take("forward_bytes", 0, port)
        ]
        for unit, bits in MEASURES:
            metric = Meaning(f"rx_{unit}" if unit else "bps", 1, bits, port)
            received, sent = self._take(metric.field, bits, port), self._take(f"tx_{unit}", bits, port)
            if found and (received or sent):
                keys = self._keys([*received, *sent, Values.join([values for _, values, _ in found])])
                fresh = [
                    part[~np.isin(key, keys[-1])] for part, key in zip([*received, *sent], keys, strict=False)
                ]
                received, sent = fresh[: len(received)], fresh[len(received) :]
            if not unit:
                found += [(metric, part, None) for part in received]
            elif len(received) == len(sent) and all(map(self._are_aligned, received, sent, strict=False)):
                found += [(metric, rx, tx.value) for rx, tx in zip(received, sent, strict=True)]
            else:
                nothing = [(received or sent)[0][:0]]
                found.append(
                    (metric, *self._match(Values.join(received or nothing), Values.join(sent or nothing)))
                )
        return [pair for pair in found if len(pair[1])]

    def _are_aligned(self, rx: Values, tx: Values) -> bool:
        return np.array_equal(self._scope(rx), self._scope(tx)) and np.array_equal(rx.time_ms, tx.time_ms)

    def _match(self, rx: Values, tx: Values) -> tuple[Values, NDArray[Any]]:
        """Join by series and time. Where those repeat, the values pair off in their order."""
        (rx, rx_keys), (tx, tx_keys) = (
            (part[order := np.argsort(keys, kind="stable")], keys[order])
            for part, keys in zip((rx, tx), self._keys([rx, tx]), strict=True)
        )
        first, end = np.searchsorted(tx_keys, rx_keys), np.searchsorted(tx_keys, rx_keys, "right")
        repeat = np.arange(len(rx)) - np.searchsorted(rx_keys, rx_keys)
        zero = np.zeros(1, tx.value.dtype)
        partner = np.minimum(first + repeat, end - 1)
        partner[end == first] = -1
        sent = np.append(tx.value, zero)[partner]
        lone = ~np.isin(tx_keys, rx_keys)
        if (end > first).all() and not lone.any():
            return rx, sent
        order = np.argsort(np.append(rx_keys, tx_keys[lone]), kind="stable")
        rows, sent = Values.join([rx, tx[lone]])[order], np.append(sent, tx.value[lone])[order]
        has_rx, has_tx = order < len(rx), np.append(end > first, lone[lone])[order]
        rows.value[~has_rx] = 0
        kept = has_rx & has_tx
        if len(rx) and len(tx) and self.omitting_zeros:
            kept |= np.isin(rows.series, list(self.omitting_zeros)) & could_be_zero(rows, sent, kept)
        lost = np.flatnonzero(~kept)
        firsts = lost[np.unique(self._scope(rows[lost]), return_index=True)[1]].tolist()
        self._refuse(
            [(rows.series[at], rows.position[at], "one_direction", HALF[bool(has_rx[at])]) for at in firsts]
        )
        return rows[kept], sent[kept]

    def _add_traffic(self, series: list[Labels], pairs: list[Pair]) -> None:
        routers, interfaces, meshes, indices, types, peers, stations, *_ = zip(*series, strict=True)
        is_kept = np.ones(len(series), bool)
        if any(stations):
            # Only a router's share of a radio is kept, and never a client's.
            owner = (self.addresses or AddressBook()).owner
            peers = tuple(owner(mac) if mac else peer for mac, peer in zip(stations, peers, strict=True))
            is_kept = np.array([peer is not None for peer in peers])
        texts = {"interface": interfaces, "mesh": meshes, "peer": peers}
        codes = {"if_index": indices, "if_type": types}
        texts = {"node_id": routers} | {name: one for name, one in texts.items() if any(one)}
        labels = {name: pa.array(one, pa.string()).dictionary_encode() for name, one in texts.items()}
        labels |= {name: pa.array(one, pa.int64()) for name, one in codes.items() if any(one)}
        uptimes = self._uptimes(series)
        while pairs:
            metric, rx, tx = pairs.pop(0)
            columns = {name: one.take(rx.series) for name, one in labels.items()}
            columns |= {"timestamp": pa.array(rx.time_ms, pa.timestamp("ms", "UTC")), metric.field: rx.value}
            if tx is not None:
                columns[metric.field.replace("rx", "tx")] = tx
            if metric.bits and tx is not None:
                # Some exports put 64-bit counts under the 32-bit name.
                fits = (rx.value | tx) >> np.uint64(metric.bits - 1) <= 1
                columns["counter_bits"] = pa.array(np.full(len(rx), metric.bits), mask=~fits)
            if metric.port:
                columns["interface"] = pa.repeat(metric.port, len(rx))
                self._name_routers(series, rx)
            if uptimes:
                columns["uptime_s"] = pa.array(uptimes.at(rx), from_pandas=True)
            table, kept = pa.table(columns), is_kept[rx.series]
            self.intake.add_table(table if kept.all() else table.filter(kept), rx.position[kept])

    def _name_routers(self, series: list[Labels], values: Values) -> None:
        """yanic gives a router's name beside its id."""
        for row in np.unique(self._scope(values), return_index=True)[1].tolist():
            one = series[values.series[row]]
            names = {key.lower(): value for key, value in one.others}
            self.sightings.router(stamp(one, values, row), one.router, names.get("hostname"))

    def _uptimes(self, series: list[Labels]) -> Uptimes | None:
        metrics = [metric for metric in self._values if metric.field in ("uptime_s", "uptime", "boot_s")]
        # One message does not show whether SNMP's uptime is in seconds.
        metrics = [metric for metric in metrics if self.addresses is not None or metric.field != "uptime"]
        found = {metric: Values.join(self._values.pop(metric)) for metric in metrics}
        if not any(map(len, found.values())):
            return None
        return Uptimes(series, found, by_message=self.addresses is None)

    def _add_links(self, series: list[Labels]) -> None:
        links: dict[tuple[int, int | None], tuple[Stamp, dict[str, Any]]] = {}
        for field in (*OF_LINKS, "noise_dbm", "frequency_mhz"):
            for one, at, number, value in rows_of(series, self._take(field)):
                if one.station or one.peer:
                    key = number, at.time_ms if self.addresses is not None else at.position
                    links.setdefault(key, (at, {}))[1][field] = value if field == "quality" else dbm(value)
                elif field.endswith(("dbm", "mhz")):
                    self.sightings.radio(one.router, one.interface, **{field: value})
        for (number, _), (at, channel) in links.items():
            one, tags = series[number], dict(series[number].others)
            if one.station:
                channel |= {"medium": "radio", "interface": one.interface or None}
                self.sightings.station(at, one.router, one.station, **channel)
            else:
                self.sightings.claim(one.router, tags.get("source.addr"))
                self.sightings.claim(one.peer, tags.get("target.addr"))
                self.sightings.neighbors(at, one.router)
                medium, mac = MEDIA.get(tags.get("type", "")), tags.get("source.addr", "")
                self.sightings.link(at, one.router, one.peer, medium=medium, mac=mac, **channel)


class Uptimes:
    """Uptime reveals a restart that the counters hide, but mostly comes as a metric of its own."""

    def __init__(self, series: list[Labels], metrics: dict[Meaning, Values], by_message: bool) -> None:
        routers: dict[tuple[str, str], int] = {}
        self.router = np.array([routers.setdefault((one.mesh, one.router), len(routers)) for one in series])
        self.by_message = by_message
        found = Values.join([self.in_seconds(metric, values) for metric, values in metrics.items()])
        self.owners, owner = np.unique(self.owner(found), return_inverse=True)
        order = np.argsort(keys := owner << TIME_BITS | found.time_ms, kind="stable")
        self.keys, self.seconds = keys[order], found.value[order]

    def owner(self, values: Values) -> Ints:
        router: Ints = self.router[values.series]
        return values.position << SERIES_BITS | router if self.by_message else router

    def in_seconds(self, metric: Meaning, values: Values) -> Values:
        if metric.field == "boot_s":
            values.value = values.time_ms / 1000 - values.value
        elif metric.field == "uptime":
            # SNMP counts hundredths of a second unless the operator converts them, which shows in their pace.
            values = values[np.lexsort((values.time_ms, values.series))]
            gained, passed = np.diff(values.value), np.diff(values.time_ms) / 1000
            counts = (np.diff(values.series) == 0) & (gained > 0) & (passed > 0)
            is_fast = counts * np.sign(gained - 10 * passed)
            votes = np.bincount(values.series[1:], is_fast, len(self.router))
            scales = np.where(votes == 0, metric.scale or 1, np.where(votes > 0, 0.01, 1))
            values.value = values.value * scales[values.series]
        return values

    def at(self, values: Values) -> Floats:
        """The router's uptime in the same poll, or NaN."""
        owner = np.minimum(np.searchsorted(self.owners, owners := self.owner(values)), len(self.owners) - 1)
        wanted = owner << TIME_BITS | values.time_ms
        nearest = np.searchsorted(self.keys[:-1] + np.diff(self.keys) // 2, wanted)
        later_ms = wanted - self.keys[nearest]
        found = self.seconds[nearest] + later_ms / 1000
        usable = (self.owners[owner] == owners) & (np.abs(later_ms) <= SAME_POLL_MS)
        seconds: Floats = np.where(usable & (found >= 0) & (found <= 1e9), found, np.nan)
        return seconds


def exact(column: pa.ChunkedArray, values: Floats, usable: Mask) -> NDArray[np.uint64]:
    large = usable & (values >= 2**53)
    counts = np.where(usable & ~large, np.rint(values), 0).astype(np.uint64)
    if large.any():
        counts[large] = [min(int(Decimal(cell)), LARGEST_COUNT) for cell in column.filter(large).to_pylist()]
    return counts


def could_be_zero(rx: Values, tx: NDArray[Any], is_whole: Mask) -> Mask:
    """A counter that is missing is zero only if it has not counted yet, or the other shows a restart."""
    last = np.maximum.accumulate(np.where(is_whole, np.arange(len(rx)), 0))
    has_counted = is_whole[last] & (rx.series[last] == rx.series)
    has_restarted = (rx.value < rx.value[last]) & (tx < tx[last])
    is_zero: Mask = ~has_counted | has_restarted | (np.minimum(rx.value, tx)[last] == 0)
    return is_zero


def stamp(series: Labels, values: Values, row: int) -> Stamp:
    time_ms = int(values.time_ms[row])
    return Stamp(int(values.position[row]), time_ms if time_ms >= EARLIEST_MS else 1, series.mesh or None)


def rows_of(series: list[Labels], parts: list[Values]) -> Iterator[tuple[Labels, Stamp, int, float]]:
    for part in parts:
        for row, (number, value) in enumerate(zip(part.series.tolist(), part.value.tolist(), strict=True)):
            yield series[number], stamp(series[number], part, row), number, value
