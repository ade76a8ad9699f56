"""The four records that routers and collectors publish."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    field_validator,
    model_validator,
)

from schemas.limits import MAX_COUNT, MAX_ID_LENGTH, MAX_NEIGHBORS, MAX_RATE_BPS, MAX_ROUTES
from schemas.text import clean_label, decode_json
from schemas.times import to_ms

Kind = Literal["traffic", "antenna", "channel", "route"]
Medium = Literal["radio", "cable", "vpn"]
Faces = Literal["clients", "mesh", "uplink"]
DEFAULT_MESH = "default"
ID_PATTERN = r"^[^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f][^\x00-\x1f\x7f-\x9f]*$"
# A prediction's key is mesh/node_id, which a slash in the mesh's name would make ambiguous.
MESH_PATTERN = ID_PATTERN.replace("[^", "[^/")


def as_label(value: object) -> object:
    """A data frame with a gap in a column of numbered routers writes 7 as 7.0."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return clean_label(value) if isinstance(value, str) else value


def not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def keep_whole(value: object, as_float: Callable[[object], float]) -> float:
    """A whole number stays one, because a float would round a counter above 2^53."""
    rounded = as_float(value)
    return int(str(value)) if str(value).strip().isdecimal() else rounded


Cleaned = BeforeValidator(as_label)
AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Id = Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH, pattern=ID_PATTERN), Cleaned]
Timestamp = Annotated[int, BeforeValidator(to_ms), WithJsonSchema({"type": ["string", "number"]})]
Number = Annotated[float, BeforeValidator(not_a_flag)]
Count = Annotated[Number, Field(ge=0, le=MAX_COUNT), WrapValidator(keep_whole), PlainSerializer(lambda n: n)]


class InputPart(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class Record(InputPart):
    kind: ClassVar[Kind]
    mesh: Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH, pattern=MESH_PATTERN), Cleaned] = (
        DEFAULT_MESH
    )
    time_ms: Timestamp = Field(alias="timestamp", description="ISO 8601, or Unix time in s, ms, us or ns.")


class Traffic(Record):
    """One reading of one interface: both counters, both rates, or a total rate."""

    kind = "traffic"
    node_id: Id
    interface: Id | None = Field(None, description="Left out for the whole router.")
    peer: Id | None = Field(None, description="Only what is exchanged with this neighbour.")
    rx_bytes: Count | None = None
    tx_bytes: Count | None = None
    rx_bps: Number | None = Field(None, ge=0, le=MAX_RATE_BPS)
    tx_bps: Number | None = Field(None, ge=0, le=MAX_RATE_BPS)
    bps: Number | None = Field(None, ge=0, le=MAX_RATE_BPS)
    uptime_s: Number | None = Field(None, ge=0, le=1e9)
    counter_bits: Annotated[int, Field(ge=32, le=64, multiple_of=32)] | None = None
    if_type: int | None = Field(None, ge=1, le=32_767, description="SNMP's ifType, as a number.")
    if_index: int | None = Field(
        None, ge=1, le=2**31 - 1, description="Tells apart counters that share a name."
    )

    @model_validator(mode="after")
    def measures_something(self) -> Self:
        if None in (self.rx_bytes, self.tx_bytes) and None in (self.rx_bps, self.tx_bps) and self.bps is None:
            raise ValueError("needs rx_bytes and tx_bytes, or rx_bps and tx_bps, or bps")
        return self


class Antenna(Record):
    """A router's radio, position and name."""

    kind = "antenna"
    node_id: Id
    peer: Id | None = Field(None, description="The gain holds toward this neighbour only.")
    gain_dbi: Number | None = Field(None, ge=-30, le=60)
    tx_power_dbm: Number | None = Field(None, ge=-30, le=60)
    latitude: Number | None = Field(None, ge=-90, le=90)
    longitude: Number | None = Field(None, ge=-180, le=180)
    name: Id | None = None
    interface: Id | None = Field(None, description="The port that `faces` describes.")
    faces: Annotated[Faces, AnyCase] | None = Field(
        None, description="What is at the other end of that port."
    )


class Channel(Record):
    """One direction of a link, on one medium."""

    kind = "channel"
    source: Id
    target: Id
    medium: Annotated[Medium, AnyCase] | None = None
    interface: Id | None = Field(None, description="The port or radio of `source` that the link uses.")
    duplex: bool | None = Field(None, description="Each direction has its own capacity. Default: no radio.")
    bandwidth_mhz: Number | None = Field(None, ge=0.005, le=10_000)
    frequency_mhz: Number | None = Field(None, ge=30, le=300_000)
    noise_dbm: Number | None = Field(None, ge=-150, le=-10)
    signal_dbm: Number | None = Field(None, gt=-128, lt=0)
    distance_m: Number | None = Field(None, gt=0)
    phy_rate_bps: Number | None = Field(None, ge=1, le=MAX_RATE_BPS)
    throughput_bps: Number | None = Field(
        None, ge=1, le=MAX_RATE_BPS, description="A driver's own estimate of the usable throughput."
    )
    capacity_bps: Number | None = Field(None, ge=1, le=MAX_RATE_BPS)

    @field_validator("noise_dbm", mode="before")
    @classmethod
    def signed(cls, noise: object) -> object:
        """Some drivers report the noise floor as an unsigned byte."""
        level = float(noise) if isinstance(noise, str) else noise
        return level - 256 if isinstance(level, int | float) and 128 <= level <= 255 else level

    @model_validator(mode="after")
    def joins_two_routers(self) -> Self:
        if self.source == self.target:
            raise ValueError("source and target are the same router")
        return self


class Neighbor(InputPart):
    node_id: Id
    quality: Number | None = Field(None, ge=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def from_bare_id(cls, given: object) -> object:
        return {"node_id": given} if isinstance(given, str | int) else given


class Hop(InputPart):
    destination: Id
    next_hop: Id


class Route(Record):
    """A router's whole list of neighbours, its whole routing table, or both."""

    kind = "route"
    node_id: Id
    neighbors: list[Neighbor] | None = Field(None, max_length=MAX_NEIGHBORS)
    routes: list[Hop] | None = Field(None, max_length=MAX_ROUTES)

    @field_validator("neighbors", "routes", mode="before")
    @classmethod
    def from_cell(cls, given: object) -> object:
        """A CSV cell holds the list as JSON."""
        return decode_json(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def lists_something(self) -> Self:
        if self.neighbors is None and self.routes is None:
            raise ValueError("needs neighbors or routes")
        return self


RECORDS: dict[str, type[Record]] = {model.kind: model for model in (Traffic, Antenna, Channel, Route)}
TOPICS: dict[Kind, str] = {
    "traffic": "traffic",
    "antenna": "antennas",
    "channel": "channels",
    "route": "routes",
}
# Without one of these a record would be filed under the wrong mesh, interface or link.
IDENTITY = {"mesh", "interface", "peer"}


def parse[Model: Record](
    model: type[Model], record: Mapping[str, Any], dropped: Callable[[str], None]
) -> Model:
    """Validate a record, leaving out each unusable optional field and telling `dropped` its name."""
    fields = {name: value for name, value in record.items() if not is_blank(value)}
    while True:
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            faults = error.errors(include_url=False, include_input=False)
            places = {fault["loc"][:3] for fault in faults}
            # A list past its limit is refused, since dropping it would leave the old one in force unnoticed.
            if any(fault["type"] == "too_long" for fault in faults) or not all(
                is_optional(model, place) for place in places
            ):
                raise
            for name in {str(place[0]) for place in places}:
                dropped(name)
                fields[name] = without(fields[name], {place[1:] for place in places if place[0] == name})


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_optional(model: type[Record], place: tuple[int | str, ...]) -> bool:
    field = model.model_fields.get(str(place[0])) if place else None
    if field is None or (place[0] in IDENTITY and (model, place[0]) != (Channel, "interface")):
        return False
    return len(place) > 1 or not (field.is_required() or place[0] == "neighbors")


def without(value: Any, places: set[tuple[int | str, ...]]) -> Any:
    """Drop a whole value or, from a list, only the entries and qualities at `places`."""
    if () in places:
        return None
    broken = {place[0] for place in places if place[1:] != ("quality",)}
    return [
        {**entry, "quality": None} if (at, "quality") in places else entry
        for at, entry in enumerate(decode_json(value) if isinstance(value, str) else value)
        if at not in broken
    ]
