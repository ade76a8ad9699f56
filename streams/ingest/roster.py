"""Gives each router one id across all inputs, and lays the inventory over what collectors say."""

import re
from collections import defaultdict
from itertools import product
from typing import Any

from schemas.inputs import DEFAULT_MESH, MESH_PATTERN
from schemas.limits import MAX_ID_LENGTH
from streams.batch import Batch, Readings
from streams.errors import MeshcastError
from streams.ingest.addresses import AddressBook
from streams.ingest.inventory import Inventory
from streams.ingest.options import Options, Unreadable
from topology.records import Topology


class Roster:
    """Lives as long as a command, which for `collect` is many replies."""

    def __init__(self, options: Options) -> None:
        self.options, self.inventory, self.directory = options, Inventory(), AddressBook()
        if options.mesh and not (
            len(options.mesh) <= MAX_ID_LENGTH and re.fullmatch(MESH_PATTERN, options.mesh)
        ):
            raise MeshcastError(f"--mesh takes up to {MAX_ID_LENGTH} visible characters, with no slash.")
        if options.inventory:
            try:
                self.directory = self.inventory.load(options.inventory, options)
            except Unreadable as error:
                line = f", line {error.position}" if error.position else ""
                raise MeshcastError(
                    f"Cannot read the inventory {options.inventory}{line}: {error}."
                ) from None
            except OSError as error:
                raise MeshcastError(
                    f"Cannot read the inventory {options.inventory}: {error.strerror}."
                ) from None

    def apply(self, batches: list[Batch], inventory_position: int | None) -> list[Batch]:
        """With a position to give them, the inventory's own records are added."""
        for batch in batches:
            if batch.mesh == DEFAULT_MESH:
                batch.mesh = self.options.mesh or DEFAULT_MESH
            if self.directory:
                batch.node_ids = list(map(self.router, batch.node_ids))
                batch.peers = [peer and self.router(peer) for peer in batch.peers]
            batch.topology = self.revised(batch.topology, batch.mesh)
        if inventory_position is not None and self.inventory.records and batches:
            # At the start, to hold at every origin; at the end, to beat what earlier runs published.
            times = sorted(time_ms for batch in batches for time_ms in span_ms(batch))
            batches = batches + self.inventory_batches(sorted({*times[:1], *times[-1:]}), inventory_position)
        meshes: dict[str, Batch] = {}
        for batch in batches:
            meshes[batch.mesh] = joined(meshes[batch.mesh], batch) if batch.mesh in meshes else batch
        return [meshes[mesh] for mesh in sorted(meshes)]

    def inventory_batches(self, times_ms: list[int], position: int) -> list[Batch]:
        meshes: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for record, time_ms in product(self.inventory.records, times_ms):
            place = {"kind": record.kind, "position": position, "timestamp": time_ms}
            meshes[record.mesh].append(record.model_dump(exclude_none=True) | place)
        return [
            Batch(mesh, topology=self.revised(Topology.from_records(some), mesh))
            for mesh, some in meshes.items()
        ]

    def revised(self, topology: Topology, mesh: str) -> Topology:
        return self.inventory.overlay(topology.renamed(self.router) if self.directory else topology, mesh)

    def router(self, name: str) -> str:
        return self.directory.router(name)


def span_ms(batch: Batch) -> list[int]:
    times = batch.readings.time_ms
    return batch.topology.span_ms() + ([int(times.min()), int(times.max())] if len(times) else [])


def joined(first: Batch, second: Batch) -> Batch:
    second.readings.port += len(first.node_ids)
    ports = first.node_ids + second.node_ids, first.interfaces + second.interfaces
    return Batch(
        first.mesh,
        *ports,
        Readings.join([first.readings, second.readings]),
        Topology.join([first.topology, second.topology]),
        peers=first.peers + second.peers,
    )
