"""Antenna, channel and route records as columns, on their way from the decoder to the link table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Floats, Ints, Mask

ANTENNA_NUMBERS = ("gain_dbi", "tx_power_dbm", "latitude", "longitude")
CHANNEL_NUMBERS = (
    "capacity_bps",
    "throughput_bps",
    "phy_rate_bps",
    "signal_dbm",
    "noise_dbm",
    "bandwidth_mhz",
    "frequency_mhz",
    "distance_m",
)
ROUTER_NAMES = ("node_id", "source", "target", "peer")
TYPES: dict[str, pa.DataType] = {
    "position": pa.int64(),
    "kind": pa.string(),
    "timestamp": pa.int64(),
    **dict.fromkeys((*ROUTER_NAMES, "name", "interface", "faces", "medium"), pa.string()),
    "duplex": pa.bool_(),
    **dict.fromkeys(ANTENNA_NUMBERS + CHANNEL_NUMBERS, pa.float64()),
    "neighbors": pa.list_(pa.struct({"node_id": pa.string(), "quality": pa.float64()})),
    "routes": pa.list_(pa.struct({"destination": pa.string(), "next_hop": pa.string()})),
}
DEFAULT_ROUTES = ("default", "0.0.0.0/0", "::/0")
NO_RECORDS = pa.table({})


class Topology:
    """Valid records of one mesh, which never change.

    `table` has a column for each field that is in use, with `timestamp` in ms. A record's `position` is its
    line, row or Kafka offset.
    """

    def __init__(self, table: pa.Table = NO_RECORDS) -> None:
        self.table = table

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, Any]]) -> Self:
        used = set().union(*records)
        schema = pa.schema({name: kind for name, kind in TYPES.items() if name in used})
        return cls(pa.Table.from_pylist(records, schema))

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        tables = [part.table for part in parts if len(part)]
        return cls(pa.concat_tables(tables, promote_options="default")) if tables else cls()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Ints | Mask | slice) -> Topology:
        if isinstance(rows, slice):
            return Topology(self.table[rows])
        return Topology(self.table.filter(rows) if rows.dtype == bool else self.table.take(rows))

    def column(self, name: str) -> pa.Array:
        if name not in self.table.schema.names:
            return pa.nulls(len(self), TYPES[name])
        return self.table[name].combine_chunks()

    def numbers(self, name: str) -> Floats:
        """NaN stands for a value that is not given."""
        return np.asarray(self.column(name).cast(pa.float64()))

    def entries(self, name: str) -> tuple[Ints, pa.StructArray]:
        """The entries of every record's `neighbors` or `routes`, end to end, with the row of each."""
        lists = self.column(name)
        return np.asarray(pc.list_parent_indices(lists)), lists.flatten()

    @property
    def position(self) -> Ints:
        return np.asarray(self.column("position"))

    @cached_property
    def time_ms(self) -> Ints:
        return np.asarray(self.column("timestamp"))

    @property
    def router(self) -> pa.Array:
        """Whose record each one is."""
        return pc.coalesce(self.column("node_id"), self.column("source"))

    @property
    def peer(self) -> pa.Array:
        """The other end of a channel, or the neighbour toward which an antenna's gain holds."""
        return pc.coalesce(self.column("target"), self.column("peer"))

    @cached_property
    def by_time(self) -> Topology:
        return self[np.argsort(self.time_ms, kind="stable")]

    def between(self, after_ms: float, until_ms: float) -> Topology:
        """The records with after < time <= until. All cuts share one sorting."""
        first, end = self.by_time.time_ms.searchsorted([after_ms, until_ms], "right").tolist()
        return self.by_time[first:end] if end > first else Topology()

    def span_ms(self) -> list[int]:
        """The first and the last time, if there are any."""
        return [int(self.time_ms.min()), int(self.time_ms.max())] if len(self) else []

    def records(self) -> Iterator[dict[str, Any]]:
        """Each as it would be sent, but for its mesh."""
        for row in self.table.to_pylist():
            yield {
                name: value for name, value in row.items() if value not in (None, "") and name != "position"
            }

    def replace(self, **columns: Any) -> Topology:
        if not len(self):
            return self
        kept = dict(zip(self.table.schema.names, self.table.columns, strict=True))
        return Topology(pa.table(kept | columns))

    def renamed(self, rename: Callable[[str], str]) -> Topology:
        """Give routers other names, and drop each channel that then joins a router to itself."""

        def names(array: pa.Array) -> pa.Array:
            coded = array.dictionary_encode()
            new = [name and rename(name) for name in coded.dictionary.to_pylist()]
            return pa.array(new, pa.string()).take(coded.indices)

        used = set(self.table.schema.names)
        columns = {name: names(self.column(name)) for name in used.intersection(ROUTER_NAMES)}
        for name in used & {"neighbors", "routes"}:
            row, entries = self.entries(name)
            fields = [names(field) if field.type == pa.string() else field for field in entries.flatten()]
            columns[name] = self.lists(name, row, pa.StructArray.from_arrays(fields, type=entries.type))
        new = self.replace(**columns)
        return new[np.asarray(pc.not_equal(new.column("source"), new.column("target")).fill_null(True))]

    def with_short_routes(self) -> Topology:
        """Cut each routing table down to what decides its router's next hop.

        That is its default route; or one route, if all have the same next hop; or else two that differ.
        """
        if "routes" not in self.table.schema.names:
            return self
        row, routes = self.entries("routes")
        is_first = np.diff(row, prepend=-1) > 0
        if is_first.all():
            return self
        hops = routes.field("next_hop").dictionary_encode()
        hop = np.asarray(pc.rank(hops.dictionary).take(hops.indices), np.int64)
        other = len(DEFAULT_ROUTES)
        rank = np.asarray(pc.index_in(routes.field("destination"), pa.array(DEFAULT_ROUTES)).fill_null(other))
        order = np.lexsort((-hop, rank, row))
        best, worst = order[is_first], order[np.roll(is_first, -1)]
        kept = np.union1d(best, worst[(rank[best] == other) & (hop[best] != hop[worst])])
        return self.replace(routes=self.lists("routes", row[kept], routes.take(kept)))

    def lists(self, name: str, row: Ints, entries: pa.StructArray) -> pa.Array:
        """The reverse of `entries`."""
        offsets = pa.array(np.searchsorted(row, np.arange(len(self) + 1)), pa.int32())
        return pa.ListArray.from_arrays(offsets, entries, mask=self.column(name).is_null())

    def halves(self) -> tuple[Topology, Topology]:
        """A lone record is halved by its neighbours, since lists with one timestamp count as one list."""
        row, neighbors = self.entries("neighbors")
        if len(self) != 1 or len(row) < 2:
            return self[: len(self) // 2], self[len(self) // 2 :]
        parts = slice(len(row) // 2), slice(len(row) // 2, None)
        first, second = (
            self.replace(neighbors=self.lists("neighbors", row[at], neighbors[at])) for at in parts
        )
        return first, second

    def to_bytes(self) -> bytes:
        """An Arrow stream."""
        if not len(self):
            return b""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table.combine_chunks())
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError for bytes that `to_bytes` did not write."""
        if not data:
            return cls()
        try:
            table = pa.ipc.open_stream(data).read_all()
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(str(error)) from None
        if "timestamp" not in table.schema.names or any(TYPES.get(f.name) != f.type for f in table.schema):
            raise ValueError("its columns are not those of records")
        return cls(table)
