"""Reads the inputs of a call or a command into meshes, and says what was refused or assumed on the way."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypedDict

import numpy as np
import pyarrow as pa

from streams.batch import Batch, Readings, Refusal
from streams.errors import MeshcastError, MeshcastWarning
from streams.ingest.inputs import LINE_BITS, Inputs, read_inputs
from streams.ingest.options import FORMATS, Options
from streams.ingest.sightings import UNKNOWN_NEIGHBOR
from streams.rounds.mesh import Mesh
from streams.rounds.replay import known_at
from streams.series.windows import Windows
from streams.settings import Settings

MAX_CAUSES = 10
MAX_NAMES = 3
NO_LINKS = "The input has no links: add a map, a routing table or an inventory."
NO_WINDOWS = "The input gives no window: it needs a rate, or two readings of a counter at most an hour apart."


class Tabular(Protocol):
    """A pandas DataFrame or Series, or an Arrow table."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Input = str | os.PathLike[str] | Tabular


class ReadOptions(TypedDict, total=False):
    """The commands' options on reading, under the same names, and the length of a window."""

    format: str
    inventory: str | os.PathLike[str]
    mesh: str
    node_id: str
    dates: Literal["day-first", "month-first", "year-first"]
    decimal: Literal["point", "comma"]
    timezone: str
    unit: str
    window_s: int


def warn(message: str) -> None:
    warnings.warn(message, MeshcastWarning, stacklevel=2)


@dataclass(frozen=True)
class Recording:
    """The inputs' records, with the settings under which they become meshes."""

    inputs: Inputs
    settings: Settings

    @classmethod
    def read(cls, sources: Sequence[Input], **options: Any) -> Self:
        """Warn of what was refused or assumed, and fail if nothing was usable."""
        recording = cls.read_quietly(sources, **options)
        require_usable(recording.inputs)
        for message in concerns(recording.inputs):
            warn(message)
        return recording

    @classmethod
    def read_quietly(cls, sources: Sequence[Input], window_s: int | None = None, **options: Any) -> Self:
        if not sources:
            raise MeshcastError("Give at least one input: a path, or a pandas or Arrow table.")
        if window_s is not None and not (isinstance(window_s, int) and window_s > 0 and 3600 % window_s == 0):
            raise MeshcastError(
                f"window_s cannot be {window_s!r}: an hour must hold a whole number of windows."
            )
        if options.get("inventory"):
            options["inventory"] = Path(options["inventory"])
        settings, chosen = Settings.from_environment(), Options(**options)
        inputs = read_inputs([as_readable(source, chosen) for source in sources], chosen)
        pa.default_memory_pool().release_unused()
        window_s = window_s or inputs.window_s or settings.window_s
        return cls(inputs, settings.model_copy(update={"window_s": window_s}))

    def load(
        self, store: bool, origin_s: int | None = None, report: Callable[[str], None] = warn
    ) -> Iterator[tuple[Mesh, Windows]]:
        """Each mesh's windows, a group of routers at a time; with `store`, they stay in its history.

        With `origin_s`, only what a forecast from then would know is loaded. The readings are used up, since
        they take several times the memory of a history.
        """
        settings = self.settings
        for batch in self.inputs.batches:
            if origin_s is not None:
                vars(batch).update(vars(known_at(batch, origin_s * 1000, settings.window_s * 1000)))
            mesh = Mesh(
                batch.mesh, settings.window_s, settings.interfaces, mesh_interfaces=settings.mesh_interfaces
            )
            yield from ((mesh, windows) for windows in mesh.load(batch, store))
            refusals = [refusal for _, refusal in mesh.traffic.take_refusals()]
            for line in chain(
                refusal_lines(self.inputs, refusals), conflicting_files(self.inputs, batch, refusals)
            ):
                report(line)
            batch.readings = Readings.empty()

    def windows(self) -> Iterator[tuple[Mesh, Windows]]:
        count = 0
        for mesh, windows in self.load(store=False):
            count += len(windows)
            yield mesh, windows
        if not count:
            warn(NO_WINDOWS)

    def meshes(self, origin_s: int | None = None) -> dict[str, Mesh]:
        return {mesh.name: mesh for mesh, _ in self.load(True, origin_s)}


def read_graphs(sources: Sequence[Input], **options: Any) -> Iterator[Mesh]:
    """Each mesh with the links that a worker would hold at the end. Of traffic, only who sent it is read."""
    for mesh in Recording.read(sources, traffic=False, **options).meshes().values():
        mesh.tidy(mesh.front(), now_ms=0)
        yield mesh


def as_readable(source: Input, options: Options) -> Any:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    # Only a caller who brings a table pays for importing pandas.
    from meshcast.frames import long_table

    return long_table(source, "total" if options.unit else "bps")


def require_usable(inputs: Inputs) -> None:
    if not inputs.batches:
        nothing = f"It gives no router's traffic, position or links in a known format: {', '.join(FORMATS)}."
        cause = next(refusal_lines(inputs, inputs.refusals), nothing)
        raise MeshcastError(f"The input holds no usable record. {cause}")


def concerns(inputs: Inputs) -> Iterator[str]:
    yield from inputs.warnings
    yield from refusal_lines(inputs, inputs.refusals)
    for code, count in sorted(inputs.repairs.items()):
        if code == UNKNOWN_NEIGHBOR:
            fix = "if they are routers, add their data, or their MACs to an inventory's aliases"
            yield f"Left out {plural(count, 'link')} to addresses of no known router: {fix}."
        elif code.startswith("unusable_"):
            field = code.removeprefix("unusable_")
            yield f"Left {field} out of {plural(count, 'record')}: not a possible value."


def refusal_lines(inputs: Inputs, refusals: Sequence[Refusal]) -> Iterator[str]:
    """One line for each cause, the commonest first."""
    causes: dict[str, list[Refusal]] = defaultdict(list)
    for refusal in refusals:
        causes[refusal.code].append(refusal)
    for group in sorted(causes.values(), key=len, reverse=True)[:MAX_CAUSES]:
        routers = list(dict.fromkeys(refusal.node_id for refusal in group if refusal.node_id))
        whose = f" of {some(routers)}" if routers else ""
        place = inputs.locate(group[0].position)
        yield f"Refused {plural(len(group), 'record')}{whose}, first at {place}: {group[0].reason}"
    if len(causes) > MAX_CAUSES:
        yield f"Refused {plural(len(refusals), 'record')} in all, for {len(causes)} causes."


def conflicting_files(inputs: Inputs, batch: Batch, refusals: Sequence[Refusal]) -> Iterator[str]:
    """Readings that disagree under one name often come from two files, which a single refusal cannot show."""
    routers = list(dict.fromkeys(refusal.node_id for refusal in refusals if refusal.code == "conflict"))
    for node_id in routers[:MAX_NAMES]:
        is_its = np.array([each == node_id for each in batch.node_ids])[batch.readings.port]
        files = [inputs.files[at].name for at in np.unique(batch.readings[is_its].position >> LINE_BITS)]
        if len(files) > 1:
            yield f"The readings of {node_id!r} come from several inputs: {some(files)}."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str], most: int = MAX_NAMES) -> str:
    """The first few names, quoted so that none can pass for a terminal's control codes."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
