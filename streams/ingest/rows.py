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
from pydantic import BaseModel

from schemas.inputs import Antenna, Channel, Faces, Hop, Medium, Neighbor, Record
from schemas.limits import MAX_ID_LENGTH, MAX_NEIGHBORS, MAX_ROUTES
from schemas.text import CLEAN_LABEL
from streams.ingest.traffic import Row, times_ms
from topology.records import ANTENNA_NUMBERS, CHANNEL_NUMBERS, TYPES, Topology


def text(pattern: str) -> Any:
    return Annotated[str, msgspec.Meta(max_length=MAX_ID_LENGTH, pattern=rf"\A{pattern}\Z")]


def number(model: type[BaseModel], name: str) -> tuple[str, Any, None]:
    rules = model.model_fields[name].metadata
    bounds = {op: getattr(rule, op) for rule in rules for op in ("ge", "gt", "le", "lt") if hasattr(rule, op)}
    if not bounds.keys() & {"le", "lt"}:
        bounds["le"] = sys.float_info.max
    return name, Annotated[float, msgspec.Meta(**bounds)] | None, None


def struct(name: str, *fields: Any, **methods: Any) -> Any:
    return msgspec.defstruct(name, fields, namespace=methods, kw_only=True, gc=False)


def record(kind: Any, *fields: Any, **methods: Any) -> Any:
    mesh = "mesh", text(f"(?!.*/)(?:{CLEAN_LABEL})?") | None, None
    common = ("timestamp", float | str), ("kind", Literal[kind] | None, None), mesh
    return struct(f"{kind.title()}Row", *fields, *common, **methods)


def joins_two_routers(row: Any) -> None:
    if row.source == row.target:
        raise ValueError


def lists_something(row: Any) -> None:
    if row.neighbors is None and row.routes is None:
        raise ValueError


ID, OPTIONAL_ID = text(CLEAN_LABEL), text(f"(?:{CLEAN_LABEL})?") | None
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
        __post_init__=joins_two_routers,
    ),
    "route": record(
        "route",
        ("node_id", ID),
        ("neighbors", Annotated[list[NEIGHBOR], msgspec.Meta(max_length=MAX_NEIGHBORS)] | None, None),  # type: ignore[valid-type]
        ("routes", Annotated[list[HOP], msgspec.Meta(max_length=MAX_ROUTES)] | None, None),  # type: ignore[valid-type]
        __post_init__=lists_something,
    ),
}
FIELDS = frozenset(chain(*(row.__struct_fields__ for row in (*ROWS.values(), NEIGHBOR, HOP))))
SPELLINGS = {name.replace("_", ""): name for name in FIELDS} | {"neighbours": "neighbors"}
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


def tabulate_topology(kind: str, rows: Sequence[Any], positions: Sequence[int]) -> Topology:
    """A time that cannot be read becomes zero."""
    cells = {
        name: list(map(attrgetter(name), rows))
        for name in ROWS[kind].__struct_fields__
        if name not in ("kind", "mesh")
    }
    stamps = cells.pop("timestamp")
    try:
        times = pa.array(stamps, pa.float64())
    except pa.ArrowInvalid, pa.ArrowTypeError:
        times = pa.array(list(map(str, stamps)))
    columns = {
        "position": pa.array(positions, pa.int64()),
        "kind": pa.repeat(kind, len(rows)),
        "timestamp": pa.array(times_ms(pa.chunked_array([times]))),
    }
    for name, values in cells.items():
        if values[0] is not None or values.count(None) < len(values):
            columns[name] = (
                lists(values, TYPES[name]) if name in ENTRY_KEYS else pa.array(values, TYPES[name])
            )
    return Topology(pa.table(columns))


def lists(values: Sequence[list[Any] | None], kind: pa.ListType) -> pa.Array:
    rows = list(chain.from_iterable(filter(None, values)))
    fields = [pa.array(list(map(attrgetter(field.name), rows)), field.type) for field in kind.value_type]
    entries = pa.StructArray.from_arrays(fields, type=kind.value_type)
    counts = np.array([-1 if value is None else len(value) for value in values])
    offsets = pa.array(np.append(0, counts.clip(0).cumsum()), pa.int32())
    return pa.ListArray.from_arrays(offsets, entries, mask=pa.array(counts < 0))
