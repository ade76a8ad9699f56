"""Puts rounds back together from their records and markers, which arrive in any order and maybe twice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec
from pydantic import ValidationError

from schemas.outputs import SCHEMA, DayAhead, FallbackCause, LinkPrediction, Marker, Prediction
from streams.errors import MeshcastError

Pair = tuple[str, str]

REPEATS_REACH = timedelta(hours=1)
"""A worker that restarts does not repeat a round further back than this."""
FRESH_START_REVISIONS = 10_000
"""A restart skips a thousand revisions at most. A fresh state leaps to the time in milliseconds."""


class ByEnds[OfLink](Mapping[Pair, OfLink]):
    """Links by (source, target). A link is found with its two ends in either order."""

    def __init__(self, links: dict[Pair, OfLink]) -> None:
        self._links: dict[Pair, OfLink] = links

    def __getitem__(self, ends: Pair) -> OfLink:
        return self._links[ends if ends in self._links else ends[::-1]]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._links)

    def __len__(self) -> int:
        return len(self._links)


@dataclass(frozen=True)
class WholeRound[OfRouter: (Prediction, DayAhead), OfLink: (LinkPrediction, DayAhead)]:
    """A forecast for every router and link of one mesh. A later one with the same origin corrects it."""

    mesh: str
    origin: datetime
    window_s: int
    revision: int
    model: str
    predictions: Mapping[str, OfRouter] = field(repr=False)
    """By node_id. Offline routers are included, without quantiles."""
    links: Mapping[Pair, OfLink] = field(default_factory=dict, repr=False)
    """`links["a", "b"]` is `links["b", "a"]`. Its `forward` runs from its `source`, which sorts first."""
    fallback: FallbackCause | None = None


class CompleteRound(WholeRound[Prediction, LinkPrediction]):
    """The next twelve windows."""


class CompleteDay(WholeRound[DayAhead, DayAhead]):
    """The next 24 hours."""


class RecordHeader(msgspec.Struct):
    """Enough to file a record under its round; most of those read on a cold start need no more."""

    schema: int
    mesh: str
    revision: int
    origin: str
    node_id: str | None = None
    source: str | None = None
    target: str = ""
    records: int | None = None
    """The day ahead has no marker: each of its records says how many there are."""


@dataclass
class Unfinished:
    marker: Marker | None = None
    routers: dict[str, bytes] = field(default_factory=dict)
    links: dict[Pair, bytes] = field(default_factory=dict)


def header(value: bytes | None) -> RecordHeader | None:
    """None for a tombstone, or for what some other program wrote."""
    try:
        found = msgspec.json.decode(value or b"", type=RecordHeader)
    except ValueError, RecursionError:
        return None
    if found.schema != SCHEMA:
        raise MeshcastError(f"The forecasts have schema {found.schema}, not {SCHEMA}: upgrade this client.")
    return found


class Assembly:
    def __init__(self, only_mesh: str | None = None) -> None:
        self.only_mesh = only_mesh
        self.reads_links = True
        """Otherwise a round is whole without them."""
        self.has_missed_links = False
        self.first_wanted: dict[str, int] = {}
        """By mesh, the revision before which records that were already stored are passed over."""
        self.unfinished: dict[str, dict[tuple[int, str], Unfinished]] = defaultdict(dict)
        self.last: dict[str, WholeRound[Any, Any]] = {}
        self.held_back: set[str] = set()

    def add(self, value: bytes | None, was_stored: bool = False) -> Iterator[WholeRound[Any, Any]]:
        """Take a record or a marker, and yield the round that it completes, if that is news."""
        found = header(value)
        if not value or not found or self.only_mesh not in (None, found.mesh):
            return
        if was_stored and found.revision < self.first_wanted.get(found.mesh, 0):
            return
        parts = self.unfinished[found.mesh].setdefault((found.revision, found.origin), Unfinished())
        try:
            if found.node_id is not None:
                parts.routers[found.node_id] = value
            elif found.source is not None:
                parts.links[found.source, found.target] = value
            else:
                parts.marker = Marker.model_validate_json(value)
            whole = self.day(parts, found.records) if found.records else self.hour(parts)
        except ValidationError as error:
            raise MeshcastError(
                f"Round {found.revision} of mesh {found.mesh!r} holds a malformed record "
                f"({error.errors()[0]['msg']}): let only Meshcast's workers write to its topics."
            ) from None
        if whole:
            later = self.unfinished[whole.mesh].items()
            self.unfinished[whole.mesh] = {key: each for key, each in later if key[0] > whole.revision}
            if self.is_news(whole):
                self.last[whole.mesh] = whole
                yield whole

    def hour(self, parts: Unfinished) -> CompleteRound | None:
        marker = parts.marker
        if not marker or len(parts.routers) != marker.routers:
            return None
        if len(parts.links) != marker.links:
            if self.reads_links:
                return None
            self.has_missed_links = True
        routers, links = parsed(parts.routers, Prediction), ByEnds(parsed(parts.links, LinkPrediction))
        shared = marker.mesh, marker.origin, marker.window_s, marker.revision, marker.model
        return CompleteRound(*shared, routers, links, marker.fallback)

    def day(self, parts: Unfinished, records: int) -> CompleteDay | None:
        if not parts.routers or len(parts.routers) + len(parts.links) != records:
            return None
        routers, links = parsed(parts.routers, DayAhead), ByEnds(parsed(parts.links, DayAhead))
        first = next(iter(routers.values()))
        shared = first.mesh, first.origin, first.window_s, first.revision, first.model or ""
        return CompleteDay(*shared, routers, links, first.fallback)

    def is_news(self, whole: WholeRound[Any, Any]) -> bool:
        """One round that goes back a little is a repeat by a worker that restarted, or that was replaced.

        A second in a row, a longer way back or a leap in revisions means that the mesh has started again.
        """
        last, was_held_back = self.last.get(whole.mesh), whole.mesh in self.held_back
        self.held_back.discard(whole.mesh)
        if last is None or not last.origin - REPEATS_REACH <= whole.origin <= last.origin:
            return True
        if whole.revision > last.revision + FRESH_START_REVISIONS:
            return True
        if whole.origin == last.origin and content(whole) == content(last):
            return False
        if was_held_back or (whole.origin == last.origin and whole.revision >= last.revision):
            return True
        self.held_back.add(whole.mesh)
        return False


def parsed(values: Mapping[Any, bytes], record: Any) -> dict[Any, Any]:
    return {key: record.model_validate_json(values[key]) for key in sorted(values)}


def content(whole: WholeRound[Any, Any]) -> list[dict[str, Any]]:
    return [{**vars(each), "revision": None} for each in (*whole.predictions.values(), *whole.links.values())]
