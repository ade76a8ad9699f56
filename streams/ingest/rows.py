"""Records as msgspec structs, which take only what needs no repair, and topology's way from those to columns.

The bounds are those of `schemas.inputs`, whose pydantic models repair or refuse all that does not pass here.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from schemas.columns import Mask
from schemas.inputs import Antenna, Channel, Faces, Hop, Medium, Neighbor, Record
from schemas.limits import MAX_NEIGHBORS, MAX_ROUTES
from streams.ingest.traffic import Row, cleaned, times_ms
from topology.records import ANTENNA_NUMBERS, CHANNEL_NUMBERS, TYPES


def number(model: type[BaseModel], name: str) -> tuple[str, Any, None]:
    rules = model.model_fields[name].metadata
    bounds = {op: getattr(rule, op) for rule in rules for op in ("ge", "gt", "le", "lt") if hasattr(rule, op)}
    if not bounds.keys() & {"le", "lt"}:
        bounds["le"] = sys.float_info.max
    return name, Annotated[float, msgspec.Meta(**bounds)] | None, None


def struct(name: str, *fields: Any) -> Any:
    return msgspec.defstruct(name, fields, kw_only=True, gc=False)


def record(kind: Any, *fields: Any) -> Any:
    common = ("timestamp", float | str), ("kind", Literal[kind] | None, None), ("mesh", str | None, None)
    return struct(f"{kind.title()}Row", *fields, *common)


# Names are checked once they are columns, where it costs next to nothing.
ID, OPTIONAL_ID = str, str | None
NEIGHBOR = struct("NeighborRow", ("node_id", ID), number(Neighbor, "quality"))
HOP = struct("HopRow", ("destination", ID), ("next_hop", ID))
ROWS: dict[str, Any] = {
    "traffic": Row,
    "antenna": record(
        "antenna",
        ("node_id", ID),
        *((name, OPTIONAL_ID, None) for name in ("peer", "name", "interface")),
        ("faces", Faces | None, None),
        *(number(Antenna, name) for name in ANTENNA_NUMBERS),
    ),
    "channel": record(
        "channel",
        ("source", ID),
        ("target", ID),
        ("medium", Medium | None, None),
        ("interface", OPTIONAL_ID, None),
        ("duplex", bool | None, None),
        *(number(Channel, name) for name in CHANNEL_NUMBERS),
    ),
    "route": record(
        "route",
        ("node_id", ID),
        ("neighbors", Annotated[list[NEIGHBOR | str], msgspec.Meta(max_length=MAX_NEIGHBORS)] | None, None),  # type: ignore[valid-type]
        ("routes", Annotated[list[HOP], msgspec.Meta(max_length=MAX_ROUTES)] | None, None),  # type: ignore[valid-type]
    ),
}
FIELDS = frozenset(chain(*(row.__struct_fields__ for row in (*ROWS.values(), NEIGHBOR, HOP))))
SPELLINGS = {name.replace("_", ""): name for name in FIELDS} | {"neighbours": "neighbors"}
NAMES = {"node_id", "source", "target", "peer", "name", "interface", "mesh", *Hop.model_fields}
ENTRY_KEYS = {"neighbors": {"node_id"}, "routes": set(Hop.model_fields)}


def field_for(key: str) -> str | None:
    """`Node ID` and `nodeId` are `node_id`. But `rx_Bps` counts bytes, and is not `rx_bps`."""
    if key.endswith(("_Bps", " Bps")) and key[0].islower():
        return None
    return SPELLINGS.get(key.strip().lower().replace("_", "").replace(" ", "").replace("-", ""))


def is_ignorable(key: str, kind: str) -> bool:
    """Whether a shape may pass over this key: it is no field of that kind, and msgspec can match it."""
    return field_for(key) not in ROWS[kind].__struct_fields__ and bool(re.fullmatch(r"[\w @.:/-]{1,64}", key))


def respelled(given: Mapping[str, Any]) -> dict[str, Any]:
    """The known fields under their own names. Of two spellings, the right one holds."""
    fields = {name: value for key, value in given.items() if (name := field_for(key))}
    fields |= {key: given[key] for key in given.keys() & FIELDS}
    for name, needed in ENTRY_KEYS.items():
        if isinstance(entries := fields.get(name), list):
            fields[name] = [
                respelled({key: cell for key, cell in one.items() if not isinstance(cell, list)})
                if isinstance(one, dict) and not needed <= one.keys()
                else one
                for one in entries
            ]
    return fields


def as_row(valid: Record) -> Any:
    fields = valid.model_dump(exclude={"time_ms"})
    for name, row in (("neighbors", NEIGHBOR), ("routes", HOP)):
        if fields.get(name):
            fields[name] = [row(**entry) for entry in fields[name]]
    return ROWS[valid.kind](timestamp=float(valid.time_ms), **fields)


class Shape:
    """Decodes records of one kind that have no other keys than its fields and those that are `ignored`.

    Any other key might be a field in another spelling, so such a record has to be looked at more closely.
    """

    def __init__(self, kind: Any, is_default: bool, ignored: frozenset[str]) -> None:
        names = {f"ignored_{at}": key for at, key in enumerate(ignored)}
        fields: list[Any] = [] if is_default else [("kind", Literal[kind])]
        fields += [(name, Any, None) for name in names]
        self.kind, self.ignored = kind, ignored
        self.row = msgspec.defstruct(
            "Row", fields, bases=(ROWS[kind],), rename=names, forbid_unknown_fields=True, kw_only=True
        )
        self.one = msgspec.json.Decoder(self.row, strict=False)
        self.array = msgspec.json.Decoder(list[self.row], strict=False)  # type: ignore[name-defined]


shape = lru_cache(maxsize=256)(Shape)


def tabulate_topology(kind: str, rows: Sequence[Any], positions: Sequence[int]) -> tuple[pa.Table, Mask]:
    """The records' columns, and which records need no closer look. A time that cannot be read is zero."""
    stamps = [row.timestamp for row in rows]
    try:
        times = pa.array(stamps, pa.float64())
    except pa.ArrowInvalid, pa.ArrowTypeError:
        times = pa.array(list(map(str, stamps)))
    columns = {
        "position": pa.array(positions, pa.int64()),
        "kind": pa.repeat(kind, len(rows)),
        "timestamp": pa.array(times_ms(pa.chunked_array([times]))),
    }
    is_clean = np.ones(len(rows), bool)
    for name in ROWS[kind].__struct_fields__:
        values = [] if name in columns else list(map(attrgetter(name), rows))
        if values and (values[0] is not None or values.count(None) < len(values)):
            columns[name], is_valid = (lists if name in ENTRY_KEYS else column)(values, name)
            is_clean &= is_valid
    if kind == "channel":
        is_clean &= np.asarray(pc.not_equal(columns["source"], columns["target"]))
    if kind == "route":
        is_clean &= np.any([np.asarray(columns[name].is_valid()) for name in columns.keys() & ENTRY_KEYS], 0)
    return pa.table(columns), is_clean


def column(values: Sequence[Any], name: str) -> tuple[pa.Array, Mask]:
    """One field's values, and which of them are valid. Numbers have been checked already."""
    if name in NAMES:
        return cleaned(pa.array(values, pa.string()), name, name not in ("peer", "name", "interface", "mesh"))
    return pa.array(values, TYPES.get(name, pa.float64())), np.ones(len(values), bool)


def lists(values: Sequence[list[Any] | None], name: str) -> tuple[pa.Array, Mask]:
    """The same for `neighbors` or `routes`."""
    kind, rows = TYPES[name].value_type, list(chain.from_iterable(filter(None, values)))
    if str in set(map(type, rows)):
        rows = [NEIGHBOR(node_id=row) if type(row) is str else row for row in rows]
    fields, are_valid = zip(
        *(column(list(map(attrgetter(field.name), rows)), field.name) for field in kind), strict=True
    )
    counts = np.array([-1 if value is None else len(value) for value in values])
    offsets, is_valid = np.append(0, counts.clip(0).cumsum()), np.ones(len(values), bool)
    is_valid[offsets.searchsorted(np.flatnonzero(~np.all(are_valid, axis=0)), "right") - 1] = False
    entries = pa.StructArray.from_arrays(fields, type=kind)
    return pa.ListArray.from_arrays(offsets.astype(np.int32), entries, mask=pa.array(counts < 0)), is_valid
