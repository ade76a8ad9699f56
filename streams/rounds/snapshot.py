"""A mesh as named blocks of bytes, of which only those that changed need saving.

names        the routers and ports, by number
columns      what is known of each, the import under way, and the schedule
samples/N    the samples that were new at save N; together they hold the recent ones
page/N       one page of the history
links/N      what was new in the link table at save N
"""

from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np
from safetensors.numpy import load, save

from streams.rounds.mesh import Mesh
from streams.series.history import CELL, PAGE_WINDOWS
from streams.series.interfaces import tier
from streams.series.lane import Lane
from streams.series.roster import PORT, ROUTER, Slots
from streams.series.samples import Samples
from topology.journal import Journal

Block = bytes | memoryview
Changes = dict[str, Block | None]
"""None removes a block."""

MAX_SAMPLE_BLOCKS = 400


class Names(msgspec.Struct):
    routers: list[str | None]
    ports: list[tuple[str, str] | None]


class Snapshot:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.journal = mesh, Journal(mesh.links)
        self.lanes = {"samples": mesh.traffic.recent, "imported": mesh.traffic.imported}
        self.saved: dict[str, list[int]] = {name: [] for name in self.lanes}
        """For each lane, how many samples each of its blocks holds."""
        self.tidied = mesh.tidied

    def traffic_changes(self) -> Changes:
        mesh, traffic, roster = self.mesh, self.mesh.traffic, self.mesh.traffic.roster
        traffic.merge()
        changes: Changes = {}
        if roster.routers.renamed or roster.ports.renamed:
            changes["names"] = msgspec.msgpack.encode(Names(roster.routers.names, roster.ports.names))
            roster.routers.renamed = roster.ports.renamed = False
        changes["columns"] = save(
            {f"router.{name}": roster.routers[name] for name in ROUTER}
            | {f"port.{name}": roster.ports[name] for name in PORT}
            | {f"schedule.{name}": np.array([value]) for name, value in mesh.clock.saved().items()}
            | {"filled": traffic.filled, "times": np.array([mesh.tidied, traffic.imported_at_ms])}
        )
        for name, lane in self.lanes.items():
            changes |= self.sample_changes(name, lane)
        self.tidied = mesh.tidied
        for number in traffic.history.unsaved:
            if (page := traffic.history.pages.get(number)) is not None:
                page.flags.writeable = False
            changes[f"page/{number}"] = None if page is None else page.reshape(-1).view(np.uint8).data
        traffic.history.unsaved = set()
        return changes

    def sample_changes(self, name: str, lane: Lane) -> Changes:
        changes: Changes = {}
        samples, saved = lane.samples, self.saved[name]
        # Tidying frees port numbers, and an old block must not hand its samples to their next holders.
        if (
            self.tidied != self.mesh.tidied
            or sum(saved) > 2 * len(samples)
            or len(saved) >= MAX_SAMPLE_BLOCKS
        ):
            changes = {f"{name}/{number}": None for number in range(len(saved))}
            saved.clear()
        elif not samples.unsaved.all():
            samples = samples[samples.unsaved]
        if len(samples):
            columns = samples.arrays()
            del columns["unsaved"]
            changes[f"{name}/{len(saved)}"] = save(columns)
            saved.append(len(samples))
        lane.samples = replace(lane.samples, unsaved=np.zeros(len(lane.samples), bool))
        return changes

    def graph_changes(self) -> Changes:
        return {**self.journal.changes()}

    def restore(self, blocks: Mapping[str, Block]) -> None:
        """Fill a new mesh from all the blocks that were saved."""
        traffic = self.mesh.traffic
        self.journal.restore(blocks)
        if "columns" in blocks:
            self.restore_roster(msgspec.msgpack.decode(blocks["names"], type=Names), bytes(blocks["columns"]))
        for name, block in blocks.items():
            kind, _, number = name.partition("/")
            if kind == "page":
                traffic.history.pages[int(number)] = np.frombuffer(block, CELL).reshape(PAGE_WINDOWS, -1)
            elif kind in self.lanes:
                columns = load(bytes(block))
                self.lanes[kind].pending.append(
                    Samples(**columns, unsaved=np.zeros(len(columns["key"]), bool))
                )
                self.saved[kind].append(len(columns["key"]))
        for lane in self.lanes.values():
            lane.merge()

    def restore_roster(self, names: Names, block: bytes) -> None:
        mesh, roster, columns = self.mesh, self.mesh.traffic.roster, load(block)
        roster.routers, roster.ports = Slots(ROUTER, names.routers), Slots(PORT, names.ports)
        for name in ROUTER:
            roster.routers[name][:] = columns[f"router.{name}"]
        for name in PORT:
            roster.ports[name][:] = columns[f"port.{name}"]
        # The choice of interfaces is a setting, which may have changed since.
        roster.ports["tier"][:] = [
            tier(port[1], roster.chosen_interfaces) if port else 0 for port in names.ports
        ]
        saved = {name: each for name, each in columns.items() if name.startswith("schedule.")}
        mesh.clock.restore({name.removeprefix("schedule."): each.item() for name, each in saved.items()})
        mesh.traffic.filled = columns["filled"]
        mesh.tidied, mesh.traffic.imported_at_ms = columns["times"].tolist()
        self.tidied = mesh.tidied
