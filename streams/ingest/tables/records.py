"""Takes a table piece by piece: as records if its rows say outright whose they are, else as an export."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.ingest.names import COUNTERS, TRAFFIC, fold, meaning
from streams.ingest.options import Options, Unreadable
from streams.ingest.tables.exports import LABELS, PLACES, add_export, label_headings, other_labels
from streams.ingest.tables.measures import NoTraffic, is_influx
from streams.ingest.tables.numbers import SHORTENED
from streams.ingest.tables.sheet import Ambiguous, Sheet, group_rows, is_text
from streams.ingest.tables.tidy import Found, columns_by_field, tidy, time_column
from streams.ingest.telemetry import Telemetry

KIND_SHOWN_BY = {
    "route": {"neighbors", "routes"},
    "channel": {"target"},
    "antenna": {"gain_dbi", "tx_power_dbm", "latitude", "faces"},
}
MEASUREMENTS = ({"rx_bytes", "tx_bytes"}, {"rx_bps", "tx_bps"}, {"bps"})
RECORD_KEYS = ("mesh", "node_id", "interface", "peer", "if_index")


class TableReader:
    """Reads one file's table, or the several tables of a database's export."""

    def __init__(self, telemetry: Telemetry, options: Options) -> None:
        self.telemetry, self.options = telemetry, options
        self._labels: dict[tuple[str, ...], list[str] | None] = {}
        """For each table's headings, those of an export's label columns, or None for records."""
        self._no_traffic: NoTraffic | None = None
        self._has_traffic = False

    def read(self, sheets: Iterable[Sheet]) -> None:
        held: list[Sheet] = []
        for sheet in sheets:
            if held and held[0].table.schema != sheet.table.schema:
                self.add(joined(held, is_last=True))
                held = []
            held.append(sheet)
            # Trying again only when the rows have doubled keeps a long ambiguous file from taking for ever.
            if len(held).bit_count() == 1:
                with suppress(Ambiguous):
                    self.add(joined(held, is_last=False))
                    held = []
        if held:
            self.add(joined(held, is_last=True))
        if self._no_traffic and not self._has_traffic:
            raise self._no_traffic

    def add(self, sheet: Sheet) -> None:
        if not len(sheet.table):
            return
        found, headings = columns_by_field(sheet.table), tuple(sheet.table.column_names)
        if "timestamp" not in found:
            hint = "" if found.keys() & TRAFFIC else ", or pass the file as --inventory"
            raise Unreadable(f"the table has no timestamp column: add one{hint}")
        for column in (column for field in COUNTERS for _, column in found.get(field, ()) if is_text(column)):
            if pc.any(pc.match_substring_regex(column[:10_000], SHORTENED)).as_py():
                self.telemetry.warn(
                    "a spreadsheet seems to have rounded counters (5.2375E+11), which spoils the rates"
                )
        if headings not in self._labels:
            self._labels[headings] = None if are_records(found) else label_headings(found, len(sheet.table))
        try:
            if (labels := self._labels[headings]) is None:
                add_records(tidy(sheet, self.options), self.telemetry)
            else:
                add_export(sheet, found, labels, self.options, self.telemetry)
            self._has_traffic = True
        except NoTraffic as error:
            self._no_traffic = error


def joined(sheets: list[Sheet], is_last: bool) -> Sheet:
    table = pa.concat_tables([sheet.table for sheet in sheets])
    positions = np.concatenate([sheet.positions for sheet in sheets])
    return replace(sheets[0], table=table, positions=positions, is_last=is_last)


def are_records(found: Found) -> bool:
    if "kind" in found or not found.keys() & (TRAFFIC | {"value", "quality"}):
        return "kind" in found or any(found.keys() & signs for signs in KIND_SHOWN_BY.values())
    ports = (
        sense.port for field in COUNTERS for heading, _ in found.get(field, ()) if (sense := meaning(heading))
    )
    if any(ports) or "direction" in found or not any(found.keys() >= fields for fields in MEASUREMENTS):
        return "target" in found and not found.keys() & TRAFFIC and "tq" not in dict(found.get("quality", ()))
    # These may hold rates, which only an export's reader looks for.
    if "counter_bits" not in found and any(
        fold(heading) == "inoctets" for heading, _ in found.get("rx_bytes", ())
    ):
        return False
    routers = [fold(heading) for heading, _ in found.get("node_id", ())]
    has_more = (
        found.keys() & {*PLACES, "source", "uptime"}
        or found.get("interface", ())[1:]
        or is_influx(found)
        or other_labels(found)
    )
    if "nodeid" in routers:
        return not (has_more and are_doubled(found))
    return len(routers) == 1 and not has_more


def are_doubled(found: Found) -> bool:
    """Whether any records have a twin that differs from them only in columns which no record has.

    Two ports of one router are such twins too, if they are in different places.
    """
    own = [found[field][0][1] for field in RECORD_KEYS if field in found]
    more = [column for field in LABELS for _, column in found.get(field, ())]
    more += [column for _, column in other_labels(found)]
    time, size = time_column(found), len(own[0])

    def count(columns: list[pa.ChunkedArray]) -> int:
        return len(group_rows(columns, size)[1])

    router = [time, *(found[field][0][1] for field in ("mesh", "node_id") if field in found)]
    places = [column for field in PLACES for _, column in found.get(field, ())]
    is_scattered = places and "counter_bits" not in found and count(router) < count(router + places)
    return bool(is_scattered or count([time, *own]) < count([time, *more])) and count(more) <= size / 2


def add_records(sheet: Sheet, telemetry: Telemetry) -> None:
    table, fields = sheet.table, set(sheet.table.column_names)
    if "kind" not in fields and not fields & TRAFFIC:
        table = table.append_column("kind", pa.repeat(kind_shown(fields), len(table)))
    telemetry.intake.add_table(table, sheet.positions)
    telemetry.intake.flush()


def kind_shown(fields: Iterable[str]) -> str:
    return next((kind for kind, signs in KIND_SHOWN_BY.items() if signs.intersection(fields)), "traffic")
