"""Numbers a mesh's routers and ports, and holds what is known of each in columns.

A port is one interface of one router.
"""

from collections.abc import Hashable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Ints
from schemas.limits import MAX_INTERFACES, MAX_ROUTER_INTERFACES, MAX_ROUTERS
from streams.series.interfaces import tier

NEVER = np.iinfo(np.int64).max >> 2
Name = TypeVar("Name", bound=Hashable)

ROUTER = {
    "ports": 0,
    "newest_ms": 0,
    "heard_ms": 0,  # the wall clock when newest_ms last moved
    "arrived_ms": 0,  # the time of the sample that came last
    "floor_ms": 0,  # samples before this are too late to correct anything
    "since_ms": NEVER,  # the earliest sample that the history does not reflect yet
    "imported_since_ms": NEVER,  # the same, of the samples from before floor_ms
    "withheld": NEVER,  # the number of a window that is still open
    "first": NEVER,  # the number of its earliest window
    "urgent": 0,  # whether a window has closed or changed
}
PORT = {"router": 0, "tier": 0, "newest_ms": 0}


class Slots(Generic[Name]):
    """Gives each name a small number, which is free for another once the name is released."""

    def __init__(self, defaults: dict[str, int], names: Iterable[Name | None] = ()) -> None:
        self.defaults = defaults
        self.names = list(names)
        self.numbers = {name: number for number, name in enumerate(self.names) if name is not None}
        self.free = [number for number, name in enumerate(self.names) if name is None]
        self.columns = {column: np.full(len(self.names), value) for column, value in defaults.items()}
        self.renamed = True

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column][: len(self.names)]

    def add(self, name: Name) -> int:
        if self.free:
            number = self.free.pop()
            self.names[number] = name
        else:
            number = len(self.names)
            self.names.append(name)
        for column, values in self.columns.items():
            if len(values) > number:
                break
            self.columns[column] = np.append(values, np.full(number + 16, self.defaults[column]))
        self.numbers[name], self.renamed = number, True
        return number

    def release(self, numbers: Ints) -> list[Name]:
        released = []
        for number in numbers.tolist():
            if (name := self.names[number]) is not None:
                del self.numbers[name]
                self.names[number], self.renamed = None, True
                self.free.append(number)
                released.append(name)
        for column, value in self.defaults.items():
            self[column][numbers] = value
        return released


class Roster:
    def __init__(self, chosen_interfaces: str | None = None) -> None:
        self.chosen_interfaces = chosen_interfaces
        self.routers: Slots[str] = Slots(ROUTER)
        self.ports: Slots[tuple[str, str]] = Slots(PORT)

    def number_ports(self, node_ids: list[str], interfaces: list[str]) -> Ints:
        """Return -1 for a port that would pass a limit."""
        known = self.ports.numbers.get
        numbers = np.array([known(name, -1) for name in zip(node_ids, interfaces, strict=True)], np.int64)
        for at in np.flatnonzero(numbers < 0).tolist():
            number = known((node_ids[at], interfaces[at]))
            numbers[at] = self.admit(node_ids[at], interfaces[at]) if number is None else number
        return numbers

    def admit(self, node_id: str, interface: str) -> int:
        router = self.routers.numbers.get(node_id)
        if len(self.ports.numbers) >= MAX_INTERFACES or (
            router is None and len(self.routers.numbers) >= MAX_ROUTERS
        ):
            return -1
        if router is None:
            router = self.routers.add(node_id)
        if self.routers.columns["ports"][router] >= MAX_ROUTER_INTERFACES:
            return -1
        port = self.ports.add((node_id, interface))
        self.routers.columns["ports"][router] += 1
        self.ports.columns["router"][port] = router
        self.ports.columns["tier"][port] = tier(interface, self.chosen_interfaces)
        return port

    def release_ports(self, ports: Ints) -> None:
        for node_id, _ in self.ports.release(ports):
            self.routers["ports"][self.routers.numbers[node_id]] -= 1
