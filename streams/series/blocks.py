"""A mesh's traffic as named blocks of bytes, of which only those that changed need saving.

    series/names            every series, by number
    series/state            what is known of each, and the dirty and sealed stretches
    series/samples/N        one run of samples
    series/TIER/N/cells     one page of the windows, hours or repeats; `packed` if it is
    series/TIER/N/series    the series that a sparse page holds

Every save has the new samples. The rest is large and changes with each poll, so a large mesh saves it only in
a checkpoint, once a round. A restore takes the later samples in again, which leads to the same windows.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from safetensors.numpy import load, save

from schemas.columns import compact
from streams.errors import MeshcastError
from streams.series import version1
from streams.series.history import PACKED, PAGE_WINDOWS, Page
from streams.series.index import COLUMNS, Name
from streams.series.keys import Intervals
from streams.series.samples import Samples
from streams.series.traffic import MeshTraffic

Block = bytes | memoryview
Changes = dict[str, Block | None]
"""None removes a block."""

VERSION = 2
# With fewer series than this, a checkpoint is small enough to make whenever a window has changed.
FEW_SERIES = 2_000


class TrafficBlocks:
    def __init__(self, traffic: MeshTraffic) -> None:
        self.traffic = traffic
        self.tiers = {
            "windows": traffic.history.windows,
            "hours": traffic.history.hours,
            "repeats": traffic.totals.repeats,
        }
        self.saved: dict[str, Any] = {}
        """The array or run that each block was made from. Neither changes once it has been saved."""
        self.origin = traffic.origin

    def changes(self) -> Changes:
        traffic, index = self.traffic, self.traffic.index
        traffic.builder.merge()
        changes: Changes = {}
        runs = {f"series/samples/{run.number}": run for run in traffic.builder.log.runs}
        for name in runs.keys() - self.saved.keys():
            columns = {column: compact(array) for column, array in runs[name].samples.arrays().items()}
            changes[name] = save(columns | {"run": np.array([runs[name].arrived_at_ms, runs[name].merges])})
        pages = {name: array for name, array in self.saved.items() if not name.startswith("series/samples/")}
        is_due = index.renamed or traffic.needs_checkpoint
        is_due |= len(traffic.builder.spoilt) > 0 or traffic.origin != self.origin
        if is_due or len(index) < FEW_SERIES:
            pages = dict(self.pages())
            for name, array in pages.items():
                if self.saved.get(name) is not array:
                    array.flags.writeable = False
                    changes[name], is_due = array.reshape(-1).view(np.uint8).data, True
        if is_due:
            changes |= self.checkpoint()
        changes |= dict.fromkeys(self.saved.keys() - pages.keys() - runs.keys())
        self.saved = {**pages, **runs}
        return changes

    def pages(self) -> dict[str, Any]:
        arrays = {}
        for tier, pages in self.tiers.items():
            for number, page in pages.items():
                form = "packed" if page.cells.dtype == PACKED else "cells"
                arrays[f"series/{tier}/{number}/{form}"] = page.cells
                if page.series is not None:
                    arrays[f"series/{tier}/{number}/series"] = page.series
        return arrays

    def checkpoint(self) -> Changes:
        traffic, index, log = self.traffic, self.traffic.index, self.traffic.builder.log
        changes: Changes = {"series/names": msgspec.msgpack.encode(index.names)} if index.renamed else {}
        # A column that holds one value throughout, as many do, is saved as that value.
        state = {name: index[name][: None if np.diff(index[name]).any() else 1] for name in COLUMNS}
        state |= {
            "marks": np.array([VERSION, traffic.origin, log.numbered, traffic.history.dropped_before]),
            "spoilt": traffic.builder.spoilt,
            "dirty": np.stack([traffic.builder.dirty.first, traffic.builder.dirty.last]),
            "sealed": np.stack([log.sealed.first, log.sealed.last]),
            "written": np.array([*traffic.history.written_at_ms.items()], np.int64).reshape(-1, 2),
        }
        index.renamed, traffic.needs_checkpoint, self.origin = False, False, traffic.origin
        return changes | {"series/state": save(state)}

    def restore(self, blocks: Mapping[str, Block]) -> None:
        """Fill new traffic from all the blocks that were saved."""
        traffic, log = self.traffic, self.traffic.builder.log
        if "series/state" not in blocks:
            self.saved = dict.fromkeys(version1.migrate(blocks, traffic))
            return
        state = load(bytes(blocks["series/state"]))
        if state["marks"][0] != VERSION:
            raise MeshcastError(f"The saved traffic has version {state['marks'][0]}: upgrade this worker.")
        _, traffic.origin, checkpointed, traffic.history.dropped_before = state["marks"].tolist()
        names = msgspec.msgpack.decode(blocks["series/names"], type=list[Name | None])
        index = traffic.index
        index.restore(names)
        for column in COLUMNS:
            index[column][:] = state[column]
        traffic.builder.dirty, log.sealed = Intervals(*state["dirty"]), Intervals(*state["sealed"])
        traffic.builder.spoilt = state["spoilt"]
        traffic.history.written_at_ms = dict(state["written"].tolist())

        for name, block in blocks.items():
            match name.split("/"):
                case ["series", "samples", number]:
                    columns, log.numbered = load(bytes(block)), int(number) - 1
                    arrived_at_ms, merges = columns.pop("run").tolist()
                    log.runs += log.run(Samples.of(len(columns["key"]), **columns), arrived_at_ms, merges)
                case ["series", tier, number, "cells" | "packed" as form]:
                    cells = np.frombuffer(block, PACKED if form == "packed" else self.tiers[tier].dtype)
                    members = blocks.get(f"series/{tier}/{number}/series")
                    series = None if members is None else np.frombuffer(members, np.int64)
                    self.tiers[tier][int(number)] = Page(series, cells.reshape(-1, PAGE_WINDOWS))
        log.runs.sort(key=lambda run: (run.arrived_at_ms, run.number))
        log.numbered = max([checkpointed, *(run.number for run in log.runs)])
        for run in log.runs:
            if run.number > checkpointed:
                traffic.hear(run.samples.series, run.samples.time_ms, run.arrived_at_ms)
                traffic.builder.note(run.samples.key)
        self.saved = self.pages() | {f"series/samples/{run.number}": run for run in log.runs}
        self.origin, index.renamed, traffic.is_urgent = traffic.origin, False, True
