"""The records that Meshcast publishes. Times are ISO 8601 UTC, and rates are in bit/s."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from schemas.inputs import Medium

SCHEMA: Literal[1] = 1
WindowStatus = Literal["observed", "interpolated", "partial"]
PredictionStatus = Literal["ok", "warming", "imputed", "stale", "offline"]
CapacitySource = Literal["configured", "phy_rate", "signal", "friis", "quality", "default"]
GUESSED_SOURCES = ("quality", "default")
Basis = Literal["measured", "routed", "estimated"]
CapacityBasis = Literal["routes", "interfaces", "neighbors"]
AlertReason = Literal["overload_expected", "load_fell", "offline", "forgotten", "capacity_unknown"]
AlertKind = Literal["overload", "silent", "unusual"]
ClearedBecause = Literal[
    "load_fell",
    "link_down",
    "capacity_unknown",
    "reporting",
    "behind_another",
    "usual",
    "offline",
    "forgotten",
]
Direction = Literal["both", "forward", "reverse"]
FallbackCause = Literal["failed", "inaccurate"]
Fallback = Annotated[
    FallbackCause | None,
    Field(description="Why last value stands in for the model: it raised an error, or has long been worse."),
]
TWELVE = Field(min_length=12, max_length=12)
TWENTY_FOUR = Field(min_length=24, max_length=24)
Share = Annotated[float, Field(ge=0, le=1)]
Steps = Annotated[list[Annotated[float, Field(ge=0)]], TWELVE]
Hours = Annotated[list[Annotated[float, Field(ge=0)]], TWENTY_FOUR]
MAX_LISTED_LINKS = 32
MAX_LISTED_BEHIND = 1_000


class OutputPart(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Output(OutputPart):
    schema_version: Literal[1] = Field(SCHEMA, alias="schema")


class Window(Output):
    """What one router carried in one window. The highest revision holds."""

    mesh: str
    node_id: str
    start: datetime
    window_s: int
    rx_bps: float | None
    tx_bps: float | None
    total_bps: float
    coverage: float = Field(ge=0, le=1, description="The share of the window that was measured.")
    status: WindowStatus
    revision: int


class Quantiles(OutputPart):
    """One value for each of the twelve windows from the origin on."""

    p10: Steps
    p50: Steps
    p90: Steps
    p99: Steps


class LinkShare(OutputPart):
    """One of a router's links. Its load is `share` times the router's `total`."""

    peer: str
    capacity_bps: float = Field(gt=0, description="The link's own, for both directions together.")
    capacity_source: CapacitySource
    share: Share
    uplink: bool = Field(description="Whether the router's default route, or its only next hop, takes it.")


class Prediction(Output):
    """One router's forecast. A later one with the same mesh, node_id and origin replaces it."""

    mesh: str
    node_id: str
    origin: datetime
    window_s: int
    revision: int = Field(description="The same as in the round marker that announces it.")
    model: str
    status: PredictionStatus
    total: Quantiles | None = None
    rx: Quantiles | None = None
    tx: Quantiles | None = None
    fallback: Fallback = None
    capacity_bps: float | None = Field(
        None, gt=0, description="The `total` at which its tightest link is full. Absent if it has no link."
    )
    capacity_source: CapacitySource | None = Field(None, description="That link's.")
    capacity_basis: CapacityBasis | None = Field(None, description="How `total` was apportioned to links.")
    headroom_bps: Annotated[list[float], TWELVE] | None = Field(None, description="Capacity less p90.")
    overload_probability: Annotated[list[Share], TWELVE] | None = Field(
        None, description="Of `total` passing the capacity, in each step."
    )
    links: list[LinkShare] = Field([], max_length=MAX_LISTED_LINKS, description="The tightest comes first.")


class LinkPrediction(Output):
    """One link's forecast. A later one with the same mesh, source, target and origin replaces it."""

    mesh: str
    origin: datetime
    window_s: int
    revision: int = Field(description="The same as in the round marker that announces it.")
    source: str = Field(description="Sorts before `target`.")
    target: str
    total: Quantiles | None = Field(None, description="Both directions. Absent while nothing is known of it.")
    forward: Quantiles | None = Field(None, description="From source to target, where that can be told.")
    reverse: Quantiles | None = None
    basis: Basis
    capacity_bps: float = Field(gt=0)
    capacity_source: CapacitySource
    utilisation: Quantiles | None = Field(None, description="Of its tightest limit, where 1 is full.")
    overload_probability: Annotated[list[Share], TWELVE] | None = Field(
        None, description="That utilisation passes 1, in each step."
    )
    overload_chance: Share | None = Field(None, description="That it does so in any of the steps.")


class DayQuantiles(OutputPart):
    """One value for each of the 24 hours from the origin on: that of the hour's busiest window."""

    p10: Hours
    p50: Hours
    p90: Hours
    p99: Hours


class DayAhead(Output):
    """A router's next 24 hours if it has `node_id`, and a link's if it has `source` and `target`."""

    mesh: str
    origin: datetime = Field(description="A whole hour.")
    window_s: int = Field(description="Of the windows whose peak is forecast; a step is an hour.")
    revision: int
    records: int | None = Field(
        None, description="How many this revision has, of routers and links together."
    )
    node_id: str | None = None
    model: str | None = None
    status: PredictionStatus | None = None
    fallback: Fallback = None
    source: str | None = None
    target: str | None = None
    total: DayQuantiles | None = None
    forward: DayQuantiles | None = None
    reverse: DayQuantiles | None = None
    basis: Basis | None = None
    capacity_bps: float | None = Field(None, gt=0)
    capacity_source: CapacitySource | None = None
    utilisation: DayQuantiles | None = None
    overload_probability: Annotated[list[Share], TWENTY_FOUR] | None = None
    overload_chance: Share | None = None


class Marker(Output):
    """Sent once all of a round's predictions, of routers and of links, are stored."""

    mesh: str
    origin: datetime
    window_s: int
    revision: int
    model: str
    routers: int
    links: int = 0
    fallback: Fallback = None


class AlertFields(Output):
    mesh: str
    origin: datetime = Field(description="Of the round that decided it.")
    state: Literal["raised", "cleared"]
    message: str | None = Field(None, description="What was raised, in a sentence.")
    peer: str | None = Field(None, description="The other end of the link.")
    direction: Direction | None = Field(None, description="`forward` is from `node_id` to `peer`.")
    expected_at: datetime | None = Field(None, description="The first window in which the link is at risk.")
    forecast_bps: float | None = Field(None, description="The median; a link's is in that direction.")
    capacity_bps: float | None = Field(None, description="The link's own, in that direction.")
    capacity_source: CapacitySource | None = None
    load: float | None = Field(None, description="The highest median of the link's utilisation.")
    overload_probability: Share | None = Field(None, description="The highest of any step.")
    overload_chance: Share | None = None


class Alert(AlertFields):
    """Whether any of a router's links has an overload alert. Its last record holds; any may come twice."""

    node_id: str
    reason: AlertReason


class AlertEvent(AlertFields):
    """An alert of any kind was raised or cleared. The last record for a kind, router and peer holds."""

    kind: AlertKind
    node_id: str | None = Field(None, description="The router, or a link's source. Absent for a whole mesh.")
    reason: ClearedBecause | None = None
    raised_at: datetime | None = None
    since: datetime | None = Field(None, description="When the silence or the unusual traffic began.")
    observed_bps: float | None = Field(None, description="The router's total in the last window.")
    behind: list[str] = Field([], max_length=MAX_LISTED_BEHIND, description="Silent behind this router.")


class NodeProperties(OutputPart):
    gain_dbi: float | None = None
    tx_power_dbm: float | None = None
    latitude: float | None = None
    longitude: float | None = None


class Node(OutputPart):
    id: str
    label: str | None = None
    properties: NodeProperties = NodeProperties()


class LinkProperties(OutputPart):
    capacity_bps: float = Field(gt=0)
    capacity_source: CapacitySource
    shannon_bps: float | None
    medium: Medium | None
    quality: float | None
    distance_m: float | None
    duplex: bool | None = None
    forward_bps: float | None = Field(None, description="The capacity from source to target.")
    reverse_bps: float | None = None
    source_interface: str | None = None
    target_interface: str | None = None


class Link(OutputPart):
    source: str
    target: str
    cost: float = Field(description="Seconds to carry one gigabit.")
    properties: LinkProperties


class NetworkGraph(Output):
    """A NetJSON NetworkGraph. On the topic each holds one router, and the links of which it is the source."""

    type: Literal["NetworkGraph"] = "NetworkGraph"
    protocol: str
    version: str | None
    metric: str
    mesh: str
    router_id: str | None = None
    nodes: list[Node]
    links: list[Link]


class DeadLetter(Output):
    """A refused record. Topic, partition and offset locate the message that held it."""

    reason: str = Field(description="A sentence that names the cause.")
    code: str = Field(description="The kind of cause, under which it is counted.")
    topic: str
    partition: int
    offset: int
    records: int = Field(1, description="How many of the message's records this letter stands for.")
    mesh: str | None = None
    node_id: str | None = None
    timestamp: str | None = None
