"""Reads the inputs of a call or a command into meshes, and says what was refused or assumed on the way."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypedDict

from streams.batch import Refusal
from streams.errors import MeshcastError, MeshcastWarning
from streams.ingest.inputs import Inputs, read_inputs
from streams.ingest.options import FORMATS, Options
from streams.ingest.sightings import UNKNOWN_NEIGHBOR
from streams.rounds.mesh import Mesh
from streams.rounds.replay import load, replay, windows_of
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
        window_s = window_s or inputs.window_s or settings.window_s
        return cls(inputs, settings.model_copy(update={"window_s": window_s}))

    def windows(self) -> Iterator[tuple[Mesh, Windows]]:
        """Each mesh's windows, by router and time."""
        count = 0
        for mesh, windows in windows_of(
            self.inputs.batches, self.settings.window_s, self.settings.interfaces, warn_of
        ):
            count += len(windows)
            yield mesh, windows
        if not count:
            warn(NO_WINDOWS)

    def meshes(self, origin_s: int | None = None) -> dict[str, Mesh]:
        """Each mesh with its whole history, or as a forecast from `origin_s` would know it."""
        settings = self.settings
        meshes = replay(self.inputs.batches, settings.window_s, settings.interfaces, origin_s, warn_of)
        for mesh in meshes.values():
            mesh.mesh_interfaces = settings.mesh_interfaces
        return meshes


def read_graphs(sources: Sequence[Input], **options: Any) -> Iterator[Mesh]:
    """Each mesh with the links that a worker would hold at the end. Of traffic, only who sent it is read."""
    recording = Recording.read(sources, traffic=False, **options)
    for mesh in load(recording.inputs.batches, recording.settings.window_s, refused=warn_of).values():
        mesh.tidy(mesh.front(), now_ms=0)
        yield mesh


def as_readable(source: Input, options: Options) -> Any:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    # Only a caller who brings a table pays for importing pandas.
    from meshcast.frames import long_table

    return long_table(source, "total" if options.unit else "bps")


def warn_of(refusals: list[Refusal]) -> None:
    for reason, count in Counter(refusal.reason for refusal in refusals).items():
        warn(f"Refused {plural(count, 'record')}. {reason}")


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


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str], most: int = MAX_NAMES) -> str:
    """The first few names, quoted so that none can pass for a terminal's control codes."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
