"""Puts rounds back together from predictions and markers, which arrive in any order and maybe twice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec
from pydantic import ValidationError

from schemas.outputs import SCHEMA, Marker, Prediction
from streams.errors import MeshcastError


@dataclass(frozen=True)
class CompleteRound:
    """A forecast for every router of one mesh. A later one with the same origin corrects it."""

    mesh: str
    origin: datetime
    window_s: int
    revision: int
    model: str
    predictions: Mapping[str, Prediction] = field(repr=False)
    """By node_id. Offline routers are included, without quantiles."""


class Envelope(msgspec.Struct):
    """Enough to file a record under its round; most of those read on a cold start need no more."""

    schema: int
    mesh: str
    revision: int
    node_id: str | None = None


@dataclass
class Parts:
    marker: Marker | None = None
    predictions: dict[str, bytes] = field(default_factory=dict)


def envelope(value: bytes | None) -> Envelope | None:
    """None for a tombstone, or for what some other program wrote."""
    try:
        found = msgspec.json.decode(value or b"", type=Envelope)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    if found.schema != SCHEMA:
        raise MeshcastError(f"The forecasts have schema {found.schema}, not {SCHEMA}: upgrade this client.")
    return found


class Assembly:
    def __init__(self, only_mesh: str | None = None) -> None:
        self._only_mesh = only_mesh
        self._first_wanted: dict[str, int] = {}
        self._open: dict[str, dict[int, Parts]] = defaultdict(dict)
        self._last: dict[str, CompleteRound] = {}

    def start_from(self, marker: bytes | None) -> None:
        """Ignore the rounds before this one."""
        if found := envelope(marker):
            self._first_wanted[found.mesh] = max(found.revision, self._first_wanted.get(found.mesh, 0))

    def add(self, value: bytes | None) -> Iterator[CompleteRound]:
        """Take a prediction or a marker, and yield the round that it completes, if that is news."""
        found = envelope(value)
        if not value or not found or self._only_mesh not in (None, found.mesh):
            return
        if found.revision < self._first_wanted.get(found.mesh, 0):
            return
        parts = self._open[found.mesh].setdefault(found.revision, Parts())
        try:
            if found.node_id is None:
                parts.marker = Marker.model_validate_json(value)
            else:
                parts.predictions[found.node_id] = value
            if parts.marker and len(parts.predictions) == parts.marker.routers:
                yield from self._close(parts.marker, parts.predictions)
        except ValidationError as error:
            raise MeshcastError(
                f"Round {found.revision} of mesh {found.mesh!r} holds a malformed record "
                f"({error.errors()[0]['msg']}): let only Meshcast's workers write to its topics."
            ) from None

    def _close(self, marker: Marker, values: Mapping[str, bytes]) -> Iterator[CompleteRound]:
        mesh = marker.mesh
        self._first_wanted[mesh] = marker.revision + 1
        self._open[mesh] = {at: parts for at, parts in self._open[mesh].items() if at > marker.revision}
        predictions = {node: Prediction.model_validate_json(values[node]) for node in sorted(values)}
        whole = CompleteRound(
            mesh, marker.origin, marker.window_s, marker.revision, marker.model, predictions
        )
        if is_news(whole, self._last.get(mesh)):
            self._last[mesh] = whole
            yield whole


def is_news(candidate: CompleteRound, last: CompleteRound | None) -> bool:
    """A worker that restarts may repeat its last rounds, under new revisions."""
    if last is None or candidate.origin != last.origin:
        return last is None or candidate.origin > last.origin
    return content(candidate) != content(last)


def content(whole: CompleteRound) -> list[dict[str, Any]]:
    return [{**vars(prediction), "revision": None} for prediction in whole.predictions.values()]
