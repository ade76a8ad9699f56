"""What readers tell of routers, on its way to becoming the four records."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from streams.ingest.collectors.directory import Directory
from streams.ingest.collectors.links import Links, Sighting
from streams.ingest.collectors.loose import dbm, moment_ms, number, objects, text
from streams.ingest.collectors.uptimes import Uptimes, space_by_uptime
from streams.ingest.decoder import Intake

Document = tuple[int, Any]
"""A position, and what stands there."""

EMAIL = re.compile(r"[^@\s]@[^@\s.]+\.\w")
FACTORY_NAMES = {"", "openwrt", "lede", "localhost", "(none)"}


@dataclass(frozen=True)
class Source:
    """Where documents come from, which stands in for a router id or a time that they lack."""

    name: str
    time_ms: int | None = None
    """When the file was written or the endpoint polled."""
    node_id: str | None = None
    polled: bool = False
    overrules_clock: bool = False
    """Whether the poll's time stands in for the router's own, too."""


class Harvest:
    """Traffic goes straight to the intake. Links wait for `close`, when every address is known.

    With no directory, each message stands alone: nothing is joined, so batching cannot change a result.
    """

    def __init__(self, intake: Intake, directory: Directory | None = None) -> None:
        self.intake, self.directory = intake, directory
        self.source, self.position = Source("message"), 0
        self.mesh: str | None = None
        self.links, self.uptimes = Links(), Uptimes()
        self.warnings: dict[str, list[str]] = {}
        self.undated: dict[int, int] = {}
        """The positions of documents that say no time, with the time that they were given."""
        self._undated_counters: list[tuple[int, dict[str, Any]]] = []
        self._announced: set[tuple[str | None, str]] = set()
        self._unnamed: dict[Hashable, str] = {}

    def each(self, documents: Sequence[Document]) -> Iterator[dict[str, Any]]:
        """Yield the documents' objects, keeping `position` at the one in hand."""
        for self.position, document in documents:
            yield from objects(document)

    def warn(self, message: str) -> None:
        sources = self.warnings.setdefault(message, [])
        if self.source.name not in sources[-1:]:
            sources.append(self.source.name)

    def refuse(self, code: str, reason: str) -> None:
        self.intake.refuse(self.position, code, reason)

    def time(self, given: Any = None) -> Any:
        """The time that a document gives, or else its source's."""
        if given not in (None, ""):
            return given
        if self.source.time_ms and not self.source.polled:
            self.undated[self.position] = self.source.time_ms
            self.warn(
                "no time is given, so counters date from when the file was last changed,"
                " and links from the start of the traffic, if there is any"
            )
        return self.source.time_ms

    def identify(self, hostname: str, addresses: Sequence[str], traits: Hashable) -> str:
        """Name a router whose format has no id. Files that agree in `traits` are taken for one router."""
        is_named = hostname.lower() not in FACTORY_NAMES
        if self.source.node_id and not (self.source.polled and is_named):
            if self.directory is not None:
                self.directory.keep(self.source.node_id)
            return self.source.node_id
        if is_named:
            return hostname
        if addresses:
            node_id = min(address.lower() for address in addresses)
        else:
            stem = PurePath(self.source.name).stem
            unique = self.source.name if stem in self._unnamed.values() else stem
            node_id = self._unnamed.setdefault(traits or self.source.name, unique)
        self.warn(f"no router id is given, so it is called {node_id!r}; --node-id gives it another")
        return node_id

    def add(self, record: dict[str, Any]) -> None:
        if self.mesh:
            record["mesh"] = self.mesh
        self.intake.add_records((record,), (self.position,))

    def counters(self, node_id: Any, time: Any, interface: Any, rx: Any, tx: Any, **more: Any) -> None:
        record = {"node_id": node_id, "timestamp": self.time(time), "interface": interface, **more}
        record["rx_bytes"], record["tx_bytes"] = rx, tx
        if time in (None, "") and self.position in self.undated and number(more.get("uptime_s")) is not None:
            self._undated_counters.append((self.position, record | {"mesh": self.mesh}))
        else:
            self.add(record)

    def uptime(self, node_id: Any, time: Any, uptime: Any) -> None:
        """For formats that report uptime apart from the counters."""
        if self.directory is not None:
            self.uptimes.add(self.mesh, text(node_id), moment_ms(self.time(time)), number(uptime))

    def router(self, node_id: Any, time: Any, name: Any = None, **fields: Any) -> None:
        # Some owners put their e-mail address in the host name.
        name = None if EMAIL.search(text(name)) else text(name)
        if self.directory is not None and not (name or any(fields.values())):
            # Such a record says only that the router exists, and once is enough.
            if (self.mesh, text(node_id)) in self._announced:
                return
            self._announced.add((self.mesh, text(node_id)))
        self.add(
            {"kind": "antenna", "node_id": node_id, "timestamp": self.time(time), "name": name, **fields}
        )

    def addresses(self, node_id: Any, *addresses: Any) -> None:
        if self.directory is not None and text(node_id):
            for address in filter(None, map(text, addresses)):
                self.directory.claim(text(node_id), address, self.intake.now_ms / 1000)

    def radio(self, node_id: Any, interface: Any, signal: Any = None, noise: Any = None, **more: Any) -> None:
        """Levels that name no peer."""
        if self.directory is not None:
            levels = {"signal_dbm": dbm(signal), "noise_dbm": dbm(noise), **more}
            self.links.add_radio(text(node_id), text(interface), levels)

    def neighbors(self, node_id: Any, time: Any) -> None:
        """Say that the links told for this router and time are all that it has, even if there are none."""
        if self.directory is not None and text(node_id) and (time_ms := moment_ms(self.time(time))):
            self.links.lists[self.mesh, text(node_id), time_ms] = self.position

    def link(self, node_id: Any, peer: Any, time: Any, quality: float | None = None, **channel: Any) -> None:
        """A link to a router. `channel` takes a channel record's fields."""
        self._sight(node_id, peer, time, quality, channel, is_router=True)

    def station(
        self, node_id: Any, mac: Any, time: Any, quality: float | None = None, **channel: Any
    ) -> None:
        """A link to an address, which may be a client's: it is kept only if a router owns that address."""
        self._sight(node_id, mac, time, quality, channel, is_router=False)

    def _sight(
        self,
        node_id: Any,
        peer: Any,
        time: Any,
        quality: float | None,
        channel: dict[str, Any],
        is_router: bool,
    ) -> None:
        time_ms = moment_ms(self.time(time))
        if not (text(node_id) and text(peer) and time_ms):
            self.refuse("bad_link", "A link lacks one of its ends, or a readable time.")
            return
        known = {name: value for name, value in channel.items() if value is not None}
        ends = text(node_id), text(peer)
        self.links.sightings.append(
            Sighting(self.position, self.mesh, *ends, time_ms, is_router, quality, known)
        )

    def close(self) -> None:
        """Hand the intake everything that had to wait."""
        space_by_uptime([record for _, record in self._undated_counters])
        links = self.links.records(self.directory or Directory(), self.intake.repairs)
        for position, record in (*self._undated_counters, *links):
            self.intake.add_records((record,), (position,))
