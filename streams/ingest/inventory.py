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
from topology.records import ROUTER_NAMES, Topology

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
    """A row is a router or a port (`node_id`), or a link (`source`, `target`). Any fault is an error."""

    def __init__(self, addresses: AddressBook) -> None:
        self.addresses = addresses
        self.records: dict[str, list[dict[str, Any]]] = {}
        """By mesh."""
        self.linked: set[str] = set()
        self._values: dict[str, dict[str, Any]] = {}

    def load(self, path: Path, options: Options) -> None:
        rows, owners = list(read_rows(path, options, reject)), dict[str, str]()
        for line, row in rows:
            for alias in re.findall(r"[^\s,;|]+", row.get("aliases", "")) if "node_id" in row else ():
                if owners.setdefault(spelled(alias), row["node_id"]) != row["node_id"]:
                    raise Unreadable(f"the alias {alias!r} belongs to two routers: keep it for one", line)
                self.addresses.pin(row["node_id"], alias)
        for line, row in rows:
            row |= {name: self.addresses.router(row[name]) for name in row.keys() & set(ROUTER_NAMES)}
            self.add_row(line, {"mesh": options.mesh, **row, "timestamp": EARLIEST_MS})

    def add_row(self, line: int, row: dict[str, Any]) -> None:
        names_port = row.keys() >= {"peer", "interface"}
        is_link = names_port or bool(row.keys() & (CHANNEL_FIELDS - {"interface"} | {"source", "target"}))
        source, target = row.get("source") or row.get("node_id"), row.get("target") or row.get("peer")
        row["interface"] = row.get("source_interface") or row.get("interface")
        if "faces" in row and not row["interface"]:
            raise Unreadable("faces says nothing without a port: give its interface", line)
        if not is_link or row.keys() & (ANTENNA_FIELDS - {"interface"}):
            self.add(Antenna, line, {"node_id": source, "peer": target, **row})
        if is_link:
            row = {"medium": "radio", **row} if row.keys() & RADIO_FIELDS else row
            self.add(Channel, line, row | {"source": source, "target": target})
            back = {"source": target, "target": source, "interface": row.get("target_interface")}
            self.add(Channel, line, row | back, is_mirrored=True)
            self.linked.update((str(source), str(target)))

    def add(
        self, model: type[Antenna | Channel], line: int, row: dict[str, Any], is_mirrored: bool = False
    ) -> None:
        def dropped(name: str) -> None:
            fix = "mend it, or leave it empty"
            raise Unreadable(f"{name} {row[name][:80]!r} is not a possible value: {fix}", line)

        try:
            record = parse(model, row, dropped)
        except ValidationError as error:
            raise Unreadable(explain(error, [])[1].rstrip("."), line) from None
        self.records.setdefault(record.mesh, []).append(
            record.model_dump(exclude_none=True) | {"kind": record.kind}
        )
        fields = CHANNEL_FIELDS if model is Channel else ANTENNA_FIELDS - {"interface", "faces"}
        values, known = (
            record.model_dump(include=fields, exclude_none=True),
            self._values.get(key_of(record), {}),
        )
        # A link's row holds for both directions, except where the other one has a row of its own.
        self._values[key_of(record)] = values | known if is_mirrored else known | values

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
