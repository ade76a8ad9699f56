"""What an operator knows and no collector reports: gains, positions, configured capacities, aliases."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from schemas.inputs import Antenna, Channel, parse
from schemas.times import EARLIEST_MS
from streams.ingest.addresses import AddressBook, spelled
from streams.ingest.content import Text
from streams.ingest.dataset import from_cell
from streams.ingest.decoder import explain
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.csv_text import Refuse, find_header, read_csv
from streams.ingest.tables.tidy import tidy
from topology.records import Topology

ANTENNA_FIELDS = Antenna.model_fields.keys() - {"mesh", "time_ms", "node_id", "peer"}
CHANNEL_FIELDS = Channel.model_fields.keys() - {"mesh", "time_ms", "source", "target"}
RADIO_FIELDS = {"bandwidth_mhz", "frequency_mhz", "noise_dbm", "signal_dbm", "distance_m"}


def read_rows(path: Path, options: Options, refuse: Refuse) -> Iterator[tuple[int, dict[str, Any]]]:
    """The filled cells of each row of a small CSV file, with its line."""
    with path.open("rb") as file:
        text = Text(file, file.read(), 0)
        data = b"".join(piece for _, piece in text.strictly(iter(text)))
    header = find_header(data if re.search(rb"[,;\t|]", data) else data.replace(b"\n", b",\n") + b",")
    if header is None:
        raise Unreadable("no line has known headings: it needs node_id, or source and target")
    for sheet in (tidy(sheet, options) for sheet in read_csv([(1, data)], header, refuse)):
        for line, row in zip(sheet.positions.tolist(), sheet.table.to_pylist(), strict=True):
            yield line, {name: from_cell(str(cell)) for name, cell in row.items() if cell not in (None, "")}


def reject(line: int, code: str, reason: str) -> None:
    raise Unreadable(reason.rstrip("."), line)


class Inventory:
    """A row is a router (`node_id`) or a two-way link (`source`, `target`). Any fault is an error."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        self.records: list[Antenna | Channel] = []
        self._values: dict[str, dict[str, Any]] = {}

    def load(self, path: Path, options: Options) -> AddressBook:
        """Read the file, and return a directory that knows its aliases."""
        rows = list(read_rows(path, options, reject))
        for line, row in rows:
            for alias in re.findall(r"[^\s,;|]+", row.get("aliases", "")) if "node_id" in row else ():
                if self.aliases.setdefault(spelled(alias), row["node_id"]) != row["node_id"]:
                    raise Unreadable(f"the alias {alias!r} belongs to two routers: keep it for one", line)
        directory = AddressBook()
        for alias, node_id in self.aliases.items():
            directory.pin(node_id, alias)
        for line, row in rows:
            self.add_row(line, {"mesh": options.mesh, **row, "timestamp": EARLIEST_MS}, directory)
        return directory

    def add_row(self, line: int, row: dict[str, Any], directory: AddressBook) -> None:
        row |= {
            name: directory.router(row[name]) for name in row.keys() & {"node_id", "peer", "source", "target"}
        }
        is_link = bool(row.keys() & (CHANNEL_FIELDS | {"source", "target"}))
        if not is_link or row.keys() & ANTENNA_FIELDS:
            self.add(Antenna, line, {"node_id": row.get("source"), "peer": row.get("target"), **row})
        if is_link:
            ends = row.get("source") or row.get("node_id"), row.get("target") or row.get("peer")
            if row.keys() & RADIO_FIELDS:
                row = {"medium": "radio", **row}
            for source, target in (ends, ends[::-1]):
                self.add(Channel, line, row | {"source": source, "target": target})

    def add(self, model: type[Antenna | Channel], line: int, row: dict[str, Any]) -> None:
        def dropped(name: str) -> None:
            raise Unreadable(
                f"{name} {row[name][:80]!r} is not a possible value: mend it, or leave it empty", line
            )

        try:
            record = parse(model, row, dropped)
        except ValidationError as error:
            raise Unreadable(explain(error, [])[1].rstrip("."), line) from None
        self.records.append(record)
        values = record.model_dump(
            include=CHANNEL_FIELDS if model is Channel else ANTENNA_FIELDS - {"interface", "faces"},
            exclude_none=True,
        )
        self._values.setdefault(key_of(record), {}).update(values)

    def overlay(self, topology: Topology, mesh: str) -> Topology:
        """Put the inventory's values in place of a collector's, so that they win whatever the timestamps."""
        if not (self._values and len(topology)):
            return topology
        known, values = pa.array(self._values.keys()), Topology.from_records(list(self._values.values()))
        ends = mesh, topology.column("kind"), topology.router, topology.peer
        # A row that names no medium holds for them all.
        for medium in ("", topology.column("medium")):
            row = pc.index_in(
                pc.binary_join_element_wise(*ends, medium, "\t", null_handling="replace"), known
            )
            names = values.table.column_names
            topology = topology.replace(
                **{name: pc.coalesce(values.column(name).take(row), topology.column(name)) for name in names}
            )
        return topology


def key_of(record: Antenna | Channel) -> str:
    if isinstance(record, Antenna):
        return "\t".join((record.mesh, record.kind, record.node_id, record.peer or "", ""))
    return "\t".join((record.mesh, record.kind, record.source, record.target, record.medium or ""))
