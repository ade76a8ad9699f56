"""What the link table knows at one moment, as arrays that never change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from schemas.columns import Columns, Floats, Ints, Mask, Names
from schemas.inputs import Faces
from schemas.outputs import CapacitySource

SOURCES: tuple[CapacitySource, ...] = get_args(CapacitySource)
GUESSES = SOURCES.index("quality")
"""A capacity from this source or a later one is a guess."""

GATEWAY = -1
"""The next hop of a router whose table is empty, or whose default route leaves the mesh."""
NO_ROUTE = -2
"""The next hop of a router that has sent no table, or one with several next hops and no default route."""


@dataclass
class RouteLog(Columns):
    """Each change of next hop, the first report included, sorted by router and time."""

    router: Ints
    time_ms: Ints
    next_hop: Ints


@dataclass(frozen=True)
class Links:
    """The links that are up, sorted by their ends. A router is an index into `routers`."""

    routers: Names
    """[router]: the sorted names of everyone whom the graph knows."""
    ends: Ints
    """[2, link]: the source, and the target, which sorts after it."""
    capacity_bps: Floats
    """[link]: in the weaker direction."""
    directed_bps: Floats
    """[2, link]: from source to target, and back."""
    capacity_source: Ints
    """[link]: an index into SOURCES."""
    duplex: Mask
    is_radio: Mask
    quality: Floats
    """[link]: NaN if unknown."""
    interface: Names
    """[2, link]: the port at each end, or "" if unknown."""
    next_hop: Ints
    """[router]: of its default route, or its only next hop; as reported, even if that link is down."""
    route_log: RouteLog
    faces: Mapping[tuple[str, str], Faces]
    """By router's name and interface."""
    label: Names
    """[router]: its `name`, or "" if unknown."""
    position: Floats
    """[router, (latitude, longitude)]: NaN if unknown."""

    def __len__(self) -> int:
        return len(self.capacity_bps)

    @property
    def is_guess(self) -> Mask:
        return self.capacity_source >= GUESSES

    def find(self, names: Names) -> Ints:
        """The index of each name in `routers`, or -1 for one that the graph does not know."""
        at = np.searchsorted(self.routers, names)
        return np.where(np.append(self.routers, "")[at] == names, at, -1)
