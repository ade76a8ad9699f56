"""Reads the INPUTs of one command, or one endpoint's reply, into validated batches."""

import gc
import gzip
import io
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
import pyarrow as pa

from streams.batch import Batch, Refusal
from streams.errors import MeshcastError
from streams.ingest import dataset_reader
from streams.ingest.content import Content
from streams.ingest.decoder import Intake
from streams.ingest.options import LINE_BITS, Options, Unreadable
from streams.ingest.plausibility import implausibilities
from streams.ingest.resolver import Resolver
from streams.ingest.tables.records import TableReader
from streams.ingest.tables.sheet import pieces_of
from streams.ingest.telemetry import Source, Telemetry

GAVE_NOTHING = "it gave no record, since it holds no traffic, position or link of any router"


@dataclass
class File:
    name: str
    format: str = ""
    counts: str = "line"
    is_read: bool = False

    def locate(self, position: int | None) -> str:
        return f"{self.name}, {self.counts} {position % (1 << LINE_BITS)}" if position else self.name


@dataclass
class Inputs:
    batches: list[Batch]
    refusals: list[Refusal]
    repairs: Counter[str]
    window_s: int | None = None
    """A DATASET's own step."""
    warnings: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)

    def locate(self, position: int) -> str:
        """The file and line of a record."""
        return self.files[position >> LINE_BITS].locate(position)


@contextmanager
def no_cycle_collection() -> Iterator[None]:
    """Decoded JSON has no cycles, yet Python would spend a third of the time searching it for some."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@no_cycle_collection()
def read_inputs(paths: Sequence[str | Path | pa.Table], options: Options | None = None) -> Inputs:
    """Read files, data sets, tables and `-`. All of them together resolve the addresses in each."""
    reader = InputReader(Resolver(options or Options()))
    for number, path in enumerate(paths, 1):
        if isinstance(path, pa.Table):
            reader.add_table(path, f"table {number}")
        elif str(path) != "-" and Path(path).is_dir():
            reader.add_dataset(Path(path))
        else:
            reader.add_file(str(path))
    return reader.finish()


class InputReader:
    def __init__(self, resolver: Resolver) -> None:
        self.resolver, self.options = resolver, resolver.options
        self.intake = Intake(int(time.time() * 1000), ends_only=not self.options.traffic)
        self.telemetry = Telemetry(self.intake, resolver.addresses, self.options)
        self.files: list[File] = []
        self.window_s: int | None = None

    @contextmanager
    def opened(self, name: str, counts: str = "line", format: str = "") -> Iterator[int]:
        """Yield the file's first position, and put its name to any fault."""
        self.files.append(File(name, format, counts))
        try:
            yield (len(self.files) - 1) << LINE_BITS
            self.files[-1].is_read = True
        except Unreadable as error:
            raise MeshcastError(f"Cannot read {self.files[-1].locate(error.position)}: {error}.") from None
        except pa.ArrowException, OverflowError:
            raise MeshcastError(f"Cannot read {name}: a column's type does not suit its field.") from None
        except gzip.BadGzipFile, EOFError, zlib.error:
            raise MeshcastError(f"Cannot read {name}: its gzip data is damaged or cut short.") from None
        except OSError as error:
            raise MeshcastError(f"Cannot read {name}: {error.strerror}.") from None

    def add_file(self, path: str) -> None:
        with self.opened("standard input" if path == "-" else path) as base:
            if path == "-":
                self.read(
                    unpacked(sys.stdin.buffer),
                    Source("stdin", self.intake.now_ms, self.options.node_id),
                    base,
                )
                return
            with open(path, "rb") as file:
                time_ms = min(int(Path(path).stat().st_mtime * 1000), self.intake.now_ms)
                self.read(unpacked(file), Source(path, time_ms, self.options.node_id), base)

    def add_table(self, table: pa.Table, name: str) -> None:
        with self.opened(name, "row", "table") as base:
            self.telemetry.source = Source(name, node_id=self.options.node_id)
            TableReader(self.telemetry, self.options).read(pieces_of(table, base))

    def add_reply(self, data: bytes, source: Source) -> None:
        # A reader for `collect` may have been waiting for its first reply for a long time.
        self.intake.now_ms = int(time.time() * 1000)
        with self.opened(source.name) as base:
            self.read(io.BytesIO(data), source, base)

    def read(self, file: BinaryIO, source: Source, base: int) -> None:
        self.telemetry.source, content = source, Content(self.telemetry, self.options, base)
        try:
            content.read(file)
        finally:
            self.files[-1].format, self.files[-1].counts = ", ".join(sorted(content.formats)), content.counts

    def add_dataset(self, folder: Path) -> None:
        path = folder / "traffic.parquet"
        with self.opened(str(path), "row", "data set") as base:
            first_ms, step_s = dataset_reader.read_traffic(path, self.intake, base, self.options)
            if step_s and self.window_s not in (None, step_s):
                raise Unreadable(
                    f"its step is {step_s} s and another data set's {self.window_s} s: give them apart"
                )
            self.window_s = step_s or self.window_s
            if step_s and (offset_s := first_ms / 1000 % step_s):
                message = f"windows are aligned to the epoch, so each starts {offset_s:g} s before its row"
                self.telemetry.warnings[message] = [str(path)]
        if (path := folder / "ports.parquet").exists():
            with self.opened(str(path), "row", "data set") as base:
                dataset_reader.read_traffic(path, self.intake, base, self.options)
        if (path := folder / "topology.parquet").exists():
            with self.opened(str(path), "row", "data set") as base:
                dataset_reader.read_topology(path, self.intake, base)
        for path in filter(Path.exists, (folder / name for name in dataset_reader.SIDE_FILES)):
            with self.opened(str(path), format="csv") as base:
                dataset_reader.read_side_file(path, self.intake, base, self.options, first_ms)

    def finish(self, with_inventory: bool = True) -> Inputs:
        """`with_inventory` adds the inventory's own records, beside its aliases and values."""
        self.telemetry.close()
        batches = self.intake.batches()
        backdate(batches, self.telemetry.undated)
        for file in self.unused_files(batches):
            self.telemetry.warnings.setdefault(GAVE_NOTHING, []).append(file.name)
        if self.options.inventory:
            self.files.append(File(str(self.options.inventory), "inventory"))
        position = (len(self.files) - 1) << LINE_BITS if with_inventory else None
        batches = self.resolver.apply(batches, self.telemetry.sightings.offline, position)
        warnings = [
            f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {message}."
            for message, names in self.telemetry.warnings.items()
        ]
        warnings += self.telemetry.points.warnings
        warnings += (warning for batch in batches for warning in implausibilities(batch))
        if namesakes := self.resolver.addresses.namesakes:
            (_, name, port), labels = next(iter(namesakes.items()))
            name = f"{name} {port}" if port else name
            warnings.append(
                f"Different series share the name {name!r}{' and others' * (len(namesakes) > 1)}, so their"
                f" {', '.join(map(repr, sorted(labels)))} is added to it: give each a name of its own."
            )
        return Inputs(batches, self.intake.refusals, self.intake.repairs, self.window_s, warnings, self.files)

    def unused_files(self, batches: list[Batch]) -> list[File]:
        """Those that gave neither a record, nor a part of one, nor a refusal."""
        starts = np.arange(len(self.files) + 1) << LINE_BITS
        used = self.telemetry.points.files | {one.position >> LINE_BITS for one in self.intake.refusals}
        for batch in batches:
            used.update(np.unique(batch.topology.position >> LINE_BITS))
            used.update(np.flatnonzero(np.diff(np.searchsorted(batch.readings.position, starts))))
        return [file for number, file in enumerate(self.files) if file.is_read and number not in used]


def unpacked(file: BinaryIO) -> BinaryIO:
    """Gzip is unpacked as it is read, so the limits on lines and documents hold for what comes out."""
    is_gzip = isinstance(file, io.BufferedReader) and file.peek().startswith(b"\x1f\x8b")
    return cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file


def backdate(batches: list[Batch], undated: dict[int, int]) -> None:
    """Move topology that has no time of its own to just before the traffic, keeping its order."""
    first_ms = min(
        (int(batch.readings.time_ms.min()) for batch in batches if len(batch.readings)), default=None
    )
    if first_ms is None:
        return
    positions = np.array([*sorted(undated), np.iinfo(np.int64).max])
    given_ms = np.array([*map(undated.get, positions[:-1].tolist()), 0])
    for batch in batches:
        topology = batch.topology
        rank = positions.searchsorted(topology.position)
        is_undated = (positions[rank] == topology.position) & (given_ms[rank] == topology.time_ms)
        batch.topology = topology.replace(
            timestamp=np.where(is_undated, first_ms - len(undated) + rank, topology.time_ms)
        )
