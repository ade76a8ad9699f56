"""Gives each router one id across all inputs, and lays the inventory over what collectors say."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.inputs import DEFAULT_MESH, MESH_PATTERN
from schemas.limits import MAX_ID_LENGTH
from streams.batch import Batch
from streams.errors import MeshcastError
from streams.ingest.addresses import AddressBook
from streams.ingest.builder import BatchBuilder
from streams.ingest.inventory import Inventory
from streams.ingest.options import Options, Unreadable
from topology.records import Topology


class Resolver:
    """Lives as long as a command, which for `collect` is many replies."""

    def __init__(self, options: Options) -> None:
        self.options, self.addresses = options, AddressBook()
        self.inventory = Inventory(self.addresses)
        self._has_listed: set[str] = set()
        if options.mesh and not (
            len(options.mesh) <= MAX_ID_LENGTH and re.fullmatch(MESH_PATTERN, options.mesh)
        ):
            raise MeshcastError(f"--mesh takes up to {MAX_ID_LENGTH} visible characters, with no slash.")
        try:
            if options.inventory:
                self.inventory.load(options.inventory, options)
        except Unreadable as error:
            line = f", line {error.position}" if error.position else ""
            raise MeshcastError(f"Cannot read the inventory {options.inventory}{line}: {error}.") from None
        except OSError as error:
            raise MeshcastError(f"Cannot read the inventory {options.inventory}: {error.strerror}.") from None

    def apply(self, batches: list[Batch], offline: Collection[str], position: int | None) -> list[Batch]:
        """With a position to give them, the inventory's own records are added."""
        router = self.addresses.router
        for batch in batches:
            if batch.mesh == DEFAULT_MESH:
                batch.mesh = self.options.mesh or DEFAULT_MESH
            if self.addresses:
                batch.node_ids = list(map(router, batch.node_ids))
                batch.peers = [peer and router(peer) for peer in batch.peers]
            batch.topology = self.without_blind_lists(self.revised(batch.topology, batch.mesh), offline)
        if position is not None and self.inventory.records and batches:
            # At the start, to hold at every origin; at the end, to beat what earlier runs published.
            times = sorted(time_ms for batch in batches for time_ms in span_ms(batch))
            batches = batches + self.inventory_batches(sorted({*times[:1], *times[-1:]}), position)
        return [
            joined([one for one in batches if one.mesh == mesh])
            for mesh in sorted({one.mesh for one in batches})
        ]

    def inventory_batches(self, times_ms: list[int], position: int) -> list[Batch]:
        batches = []
        for mesh, records in self.inventory.records.items():
            dated = [one | {"position": position, "timestamp": time} for one in records for time in times_ms]
            batches.append(Batch(mesh, topology=self.revised(Topology.from_records(dated), mesh)))
        return batches

    def revised(self, topology: Topology, mesh: str) -> Topology:
        renamed = topology.renamed(self.addresses.router) if self.addresses else topology
        return self.inventory.overlay(renamed, mesh)

    def without_blind_lists(self, topology: Topology, offline: Collection[str]) -> Topology:
        """A collector that cannot see neighbours lists none, which must not take the inventory's links down.

        An empty list counts once the router has listed a neighbour, or if the collector calls it offline.
        """
        if not (self.inventory.linked and len(topology)):
            return topology
        neighbors, routers = topology.column("neighbors"), topology.router
        counts = np.asarray(pc.list_value_length(neighbors).fill_null(-1))
        self._has_listed.update(routers.filter(counts > 0).unique().to_pylist())
        blind = self.inventory.linked - self._has_listed - set(map(self.addresses.router, offline))
        is_blind = (counts == 0) & np.asarray(pc.is_in(routers, pa.array(blind, pa.string())))
        neighbors = neighbors.take(pa.array(np.arange(len(topology)), mask=is_blind))
        return topology.replace(neighbors=neighbors)[
            ~is_blind | np.asarray(topology.column("routes").is_valid())
        ]


def span_ms(batch: Batch) -> list[int]:
    times = batch.readings.time_ms
    return batch.topology.span_ms() + ([int(times.min()), int(times.max())] if len(times) else [])


def joined(batches: list[Batch]) -> Batch:
    first, *others = [batch for batch in batches if len(batch.readings)] or batches[:1]
    builder = BatchBuilder(first, is_file=True)
    for batch in others:
        builder.add(batch)
    topology, whole = Topology.join(batch.topology for batch in batches), builder.finish()
    whole.topology = topology
    return whole
