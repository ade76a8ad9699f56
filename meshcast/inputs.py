"""Reads the inputs of a call or a command into meshes, and says what was refused or assumed on the way."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from inspect import currentframe
from itertools import chain, takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any, Literal, Protocol, Self, TypedDict

import numpy as np
import pyarrow as pa

from models.context import DAY, Horizon
from streams.batch import Batch, Readings, Refusal
from streams.errors import MeshcastError, MeshcastWarning
from streams.ingest.inputs import Inputs, read_inputs
from streams.ingest.names import scale_of
from streams.ingest.options import CHOICES, FORMATS, LINE_BITS, Options
from streams.ingest.sightings import UNKNOWN_NEIGHBOR
from streams.rounds.mesh import Mesh
from streams.rounds.replay import cut_at
from streams.series.windows import Windows
from streams.settings import Settings

MAX_CAUSES = 10
MAX_NAMES = 3
SAMPLED_PORTS, FEW_READINGS = 20, 3
WINDOW_LENGTHS_S = [length_s for length_s in range(1, 3601) if 3600 % length_s == 0]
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
    """Python shows a warning's place, which should be the caller's own line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    ours = sum(1 for _ in takewhile(lambda name: name.startswith("meshcast."), modules))
    warnings.warn(message, MeshcastWarning, stacklevel=ours + 1)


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
        if unknown := options.keys() - {"traffic", "poll_time", *ReadOptions.__annotations__}:
            known = ", ".join(ReadOptions.__annotations__)
            raise MeshcastError(
                f"{min(unknown)!r} is no option: inputs come first, unnamed, and then {known}."
            )
        if not (sources := [source for source in sources if source is not None]):
            raise MeshcastError("Give at least one input: a path, or a pandas or Arrow table.")
        if window_s is not None and window_s not in WINDOW_LENGTHS_S:
            raise MeshcastError(
                f"window_s cannot be {window_s!r}: an hour must hold a whole number of windows."
            )
        for name, choices in CHOICES.items():
            if options.get(name) not in (None, *choices):
                raise MeshcastError(
                    f"{name} cannot be {options[name]!r}: choose one of {', '.join(choices)}."
                )
        if options.get("unit") and not scale_of(options["unit"], "bps"):
            raise MeshcastError(f"The unit {options['unit']!r} is unknown: give one such as Mbit/s or B/s.")
        if options.get("inventory") is not None:
            options["inventory"] = Path(options["inventory"])
        settings, chosen = Settings.from_environment(), Options(**options)
        inputs = read_inputs([as_readable(source, chosen) for source in sources], chosen)
        pa.default_memory_pool().release_unused()
        window_s = window_s or inputs.window_s or settings.window_s
        return cls(inputs, settings.model_copy(update={"window_s": int(window_s)}))

    def suited_to(self, horizon: Horizon) -> Self:
        """An hour's peak needs most of its windows measured, so their length must fit the polling."""
        window_s, polling_s = self.settings.window_s, max(map(usual_polling_s, self.inputs.batches))
        fitting_s = min(WINDOW_LENGTHS_S, key=lambda length_s: abs(length_s - polling_s))
        if 1.25 * window_s < polling_s < 1.25 * 3600 and fitting_s > window_s:
            apart = f"Readings are about {polling_s:.0f} s apart"
            if horizon == DAY:
                warn(f"{apart}, so windows of {fitting_s} s are used, not of {window_s} s.")
                return replace(self, settings=self.settings.model_copy(update={"window_s": fitting_s}))
            warn(f"{apart}, and windows {window_s} s: set MESHCAST_WINDOW_S, or window_s, to {fitting_s}.")
        elif horizon != DAY and polling_s >= 1.25 * 3600:
            warn(f"Readings are about {polling_s:.0f} s apart, which is too rare for a useful forecast.")
        if horizon == DAY and (3600 % window_s or polling_s >= 1.25 * 3600):
            raise MeshcastError("The day ahead needs windows that divide an hour, and a reading every hour.")
        return self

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
                cut_at(batch, origin_s * 1000, settings.window_s * 1000)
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


def usual_polling_s(batch: Batch) -> float:
    """The median time between two readings of a port, from the first few ports; 0 if none has several."""
    some = batch.readings[batch.readings.port < SAMPLED_PORTS]
    some = some[np.lexsort([some.time_ms, some.port])]
    apart_ms = np.diff(some.time_ms)[(np.diff(some.port) == 0) & (np.diff(some.time_ms) > 0)]
    return float(np.median(apart_ms)) / 1000 if len(apart_ms) > FEW_READINGS else 0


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
        if all(file.format in ("table", "csv", "parquet") for file in inputs.files):
            nothing = "It has no rows, or only gaps."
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
