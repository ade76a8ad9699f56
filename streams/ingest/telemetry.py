"""What readers tell of routers, on its way to becoming the four records."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from schemas.times import EARLIEST_MS
from streams.ingest.addresses import AddressBook
from streams.ingest.decoder import Intake
from streams.ingest.labels import FACTORY_NAME
from streams.ingest.loose import column_of, moment_ms, number, objects
from streams.ingest.options import Options
from streams.ingest.points import Points
from streams.ingest.sightings import Sightings, Stamp

FLUSH_ROWS = 10_000
COUNTER_FIELDS = ("timestamp", "node_id", "uptime_s", "interface", "rx_bytes", "tx_bytes", "if_type")

Document = tuple[int, Any]
"""A position, and what stands there."""


@dataclass(frozen=True)
class Source:
    """Where documents come from, which stands in for a router id or a time that they lack."""

    name: str
    time_ms: int | None = None
    """When the file was written or the endpoint polled."""
    node_id: str | None = None
    polled: bool = False


class Telemetry:
    """Labelled values go to `points` and links to `sightings`, and both wait for `close`.

    With no address book, each message stands alone: nothing is joined, so batching cannot change a result.
    """

    def __init__(
        self, intake: Intake, addresses: AddressBook | None = None, options: Options | None = None
    ) -> None:
        self.intake, self.addresses, self.options = intake, addresses, options or Options()
        self.source, self.position = Source("message"), 0
        self.sightings = Sightings(intake, addresses)
        self.points = Points(intake, self.sightings)
        self.warnings: dict[str, list[str]] = {}
        """The sources that each warning is about."""
        self.undated: dict[int, int] = {}
        """The positions of documents that say no time, with the time that they were given."""
        self.relays: set[str] = set()
        """The routers that have counted relayed bytes, so that a missing count is a zero."""
        self._counters: list[list[Any]] = []
        """Each is a position, and then COUNTER_FIELDS."""
        self._undated_counters: list[list[Any]] = []
        self._unnamed: dict[Hashable, str] = {}

    def each(self, documents: Sequence[Document]) -> Iterator[dict[str, Any]]:
        """Yield the documents' objects, keeping `position` at the one in hand."""
        for position, document in documents:
            self.position = position
            if type(document) is dict:
                yield document
            else:
                yield from objects(document)

    def warn(self, message: str) -> None:
        sources = self.warnings.setdefault(message, [])
        if self.source.name not in sources[-1:]:
            sources.append(self.source.name)

    def refuse(self, code: str, reason: str) -> None:
        self.intake.refuse(self.position, code, reason)

    def time(self, given: Any = None, position: int | None = None) -> Any:
        """The time that a document gives, or else its source's."""
        if given is not None and given != "":
            return given
        if self.source.time_ms and not self.source.polled:
            self.undated[position or self.position] = self.source.time_ms
            self.warn(
                "no time is given, so counters date from when the file was last changed,"
                " and links from the start of the traffic, if there is any"
            )
        return self.source.time_ms

    def stamp(self, given: Any = None) -> Stamp:
        time_ms = moment_ms(self.time(given))
        # As a count of ms, a time early in 1970 would pass for a count of seconds.
        return Stamp(self.position, time_ms if time_ms is None or time_ms >= EARLIEST_MS else 1)

    def name_router(self, hostname: str, macs: Sequence[str], traits: Hashable) -> str:
        """Name a router whose format has no id. Files that agree in `traits` are taken for one router."""
        is_named = not FACTORY_NAME.fullmatch(hostname)
        if self.source.node_id and not (self.source.polled and is_named):
            if self.addresses is not None:
                self.addresses.keep(self.source.node_id)
            return self.source.node_id
        if is_named:
            return hostname
        if macs:
            node_id = min(mac.lower() for mac in macs)
        else:
            stem = PurePath(self.source.name).stem
            unique = self.source.name if stem in self._unnamed.values() else stem
            node_id = self._unnamed.setdefault(traits or self.source.name, unique)
        self.warn(f"no router id is given, so it is called {node_id!r}; --node-id gives it another")
        return node_id

    def counters(
        self, node_id: Any, time: Any, interface: Any, rx: Any, tx: Any, uptime_s: Any, if_type: Any = None
    ) -> None:
        """A reading from a format that says outright whose it is."""
        row = [self.position, time or self.time(time), node_id, uptime_s, interface, rx, tx, if_type]
        waits = not time and self.position in self.undated and number(uptime_s) is not None
        (self._undated_counters if waits else self._counters).append(row)

    def flush(self) -> None:
        """Once much has been gathered, turn it into columns, which take far less memory."""
        if self.points.waiting() + len(self._counters) > FLUSH_ROWS:
            self.points.flush()
            self._add_counters()
            self.intake.flush()

    def _add_counters(self) -> None:
        if self._counters:
            positions, *columns = zip(*self._counters, strict=True)
            cells = zip(COUNTER_FIELDS, columns, strict=True)
            table = pa.table({name: column_of(one) for name, one in cells if one.count(None) < len(one)})
            self.intake.add_table(table, np.array(positions))
            self._counters = []

    def close(self) -> None:
        """Hand the intake everything that had to wait."""
        space_by_uptime(self._undated_counters)
        self._counters += self._undated_counters
        self._add_counters()
        self.points.close()
        self.sightings.close()


def space_by_uptime(rows: list[list[Any]]) -> None:
    """Date each router's readings backwards from its last, by the uptime that passed between them."""
    following: dict[str, tuple[float, float]] = {}
    for row in reversed(rows):
        _, time_ms, node_id, uptime_s, *_ = row
        uptime_ms = float(uptime_s) * 1000
        if str(node_id) in following:
            boot_ms, next_uptime_ms = following[str(node_id)]
            restarted = uptime_ms > next_uptime_ms
            row[1] = time_ms = min(time_ms, boot_ms - 1000) if restarted else boot_ms + uptime_ms
        following[str(node_id)] = time_ms - uptime_ms, uptime_ms
