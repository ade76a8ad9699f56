"""Numbers every series of a mesh, and holds what is known of each in columns.

("roof-1", "", "")            the router's total, which also takes readings that name no interface
("roof-1", "wlan0", "")       a port
("roof-1", "wlan0", "church") what that port exchanges with one neighbour
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import repeat

import numpy as np

from schemas.columns import Ints, Mask, Names, ranges
from schemas.limits import MAX_INTERFACES, MAX_ROUTER_INTERFACES, MAX_ROUTERS
from streams.series.interfaces import Evidence, Roles, classify
from streams.series.keys import TIME_BITS

NEVER = np.iinfo(np.int64).max >> 2
Name = tuple[str, str, str]

# Each column, with the value that a new series has in it.
COLUMNS = {
    "router": 0,  # The number of its router's total.
    "if_type": 0,
    **dict.fromkeys(Roles._fields, -1),
    "first": NEVER,  # The number of its earliest window.
    "oldest_ms": NEVER,  # The time of its earliest sample. A total has its ports' earliest too.
    "reported_ms": 0,  # The time of its own newest sample.
    "sampled_ms": 0,  # The same, of the samples that have been sorted in.
    "step_ms": 0,  # How long before that the previous one was taken.
    "rough_ms": 0,  # The time of the newest sample that needed a repair or came out of order.
    "shuffled_at_ms": 0,  # The wall clock when its samples last came in no order at all.
    "doubtful_ms": 0,  # Up to this time, its stretches may be sealed before all their samples have come.
    "position": 0,  # The line or offset of the record that came last, for a refusal to point at.
    "source": 0,  # The input partition of that record.
    # The rest are kept for totals only, and speak for all the router's series.
    "newest_ms": 0,
    "heard_ms": 0,  # The wall clock when `newest_ms` last moved.
    "arrived_ms": 0,  # The time of the sample that came last.
    "ports": 0,  # How many other series the router has.
    "outdated": 0,  # Whether its history was summed from another choice of ports than today's.
}


class SeriesIndex:
    """`chosen` holds the operator's glob patterns of the interfaces to count, separated by commas."""

    def __init__(self, chosen: str | None = None) -> None:
        self.chosen = chosen
        self.faced: set[tuple[str, str]] = set()
        self.restore([])

    def restore(self, names: list[Name | None]) -> None:
        """Begin again with these names, by number, and with blank columns."""
        self.names, self.free = names, list[int]()
        self.numbers = {name: number for number, name in enumerate(names) if name}
        self.routers = {name[0]: number for name, number in self.numbers.items() if name[1:] == ("", "")}
        self.columns = {column: np.full(len(names), value) for column, value in COLUMNS.items()}
        self.unclassified = set(self.routers.values())
        self.rename()

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, column: str) -> Ints:
        return self.columns[column][: len(self.names)]

    def number(self, node_ids: list[str], interfaces: list[str], peers: list[str]) -> Ints:
        """Return the number of each name, or -1 for a new one that would pass a limit."""
        names, known = zip(node_ids, interfaces, peers, strict=True), len(self.numbers)
        numbers = np.fromiter(map(self.numbers.get, names, repeat(-1)), np.int64, len(node_ids))
        # In order of name, a router's series get neighbouring numbers.
        for at in sorted(np.flatnonzero(numbers < 0).tolist(), key=node_ids.__getitem__):
            numbers[at] = self.admit((node_ids[at], interfaces[at], peers[at]))
        if len(self.numbers) > known:
            self.rename()
        return numbers

    def node_ids(self, series: Ints) -> Names:
        names: Names = self.labels[series, 0]
        return names

    def is_total(self, series: Ints) -> Mask:
        is_total: Mask = self["router"][series] == series
        return is_total

    def first_open(self, series: Ints, origin: int, window_ms: int) -> Ints:
        """A window closes once its router has a later sample, or a round's origin has passed it."""
        return np.maximum(self["newest_ms"][self["router"][series]] // window_ms, origin)

    def admit(self, name: Name) -> int:
        if name in self.numbers:
            return self.numbers[name]
        router = self.routers.get(name[0], -1)
        has_no_key = len(self.names) - len(self.free) + 2 >= 1 << (63 - TIME_BITS)
        if has_no_key or len(self.numbers) - len(self.routers) >= MAX_INTERFACES:
            return -1
        if router < 0 and len(self.routers) < MAX_ROUTERS:
            router = self.routers[name[0]] = self.append((name[0], "", ""))
        if router < 0 or name in self.numbers:
            return router
        if self.columns["ports"][router] >= MAX_ROUTER_INTERFACES:
            return -1
        self.columns["ports"][router] += 1
        self.unclassified.add(router)
        return self.append(name)

    def append(self, name: Name) -> int:
        number = self.numbers[name] = self.free.pop() if self.free else len(self.names)
        self.names[number : number + 1] = [name]
        if number == len(self.columns["router"]):
            for column, value in COLUMNS.items():
                self.columns[column] = np.append(self.columns[column], np.full(number // 4 + 16, value))
        self.columns["router"][number] = self.routers.get(name[0], number)
        return number

    def release(self, series: Ints, reusable_before_ms: int) -> None:
        """Forget series. A number waits for another holder until its last sample has left all history."""
        for number in series.tolist():
            if name := self.names[number]:
                del self.numbers[name]
                self.names[number] = None
                if name[1:] == ("", ""):
                    del self.routers[name[0]]
                self.unclassified.add(int(self["router"][number]))
                self.rename()
        np.subtract.at(self["ports"], self["router"][series], 1)
        last_ms = np.maximum(self["sampled_ms"], self["newest_ms"])[series]
        for column, value in COLUMNS.items():
            self[column][series] = value
        self["sampled_ms"][series] = last_ms
        free = np.flatnonzero(~self.is_named & (self["sampled_ms"] < reusable_before_ms))
        self["sampled_ms"][free], self.free = 0, free.tolist()

    def rename(self) -> None:
        self.renamed = True
        for cached in ("is_named", "by_name", "by_router", "labels"):
            self.__dict__.pop(cached, None)

    @cached_property
    def is_named(self) -> Mask:
        return np.fromiter(map(bool, self.names), bool, len(self.names))

    @cached_property
    def labels(self) -> Names:
        """[series, (node_id, interface, peer)]"""
        return np.array([name or ("", "", "") for name in self.names], object).reshape(-1, 3)

    @cached_property
    def by_name(self) -> Ints:
        return np.array([self.numbers[name] for name in sorted(self.numbers)], np.int64)

    @cached_property
    def by_router(self) -> Ints:
        """The series other than totals, sorted by their router's number and then by name."""
        ports: Ints = self.by_name[~self.is_total(self.by_name)]
        return ports[np.argsort(self["router"][ports], kind="stable")]

    def ports_of(self, routers: Ints) -> tuple[Ints, Ints]:
        """The routers' other series end to end, and for each of them its router's place in `routers`."""
        counts = self["ports"][routers]
        starts = np.cumsum(self["ports"])[routers] - counts
        return self.by_router[ranges(starts, counts)], np.repeat(np.arange(len(routers)), counts)

    def face(self, faced: Iterable[tuple[str, str]]) -> None:
        """Take all the (node_id, interface) of which the inventory says what they face."""
        before, self.faced = self.faced, set(faced)
        self.unclassified.update(
            self.routers[name] for name, _ in before ^ self.faced if name in self.routers
        )

    def set_types(self, series: Ints, if_type: Ints) -> None:
        """Of two types the greater is kept, so that their order does not matter."""
        self.unclassified.update(self["router"][series[if_type > self["if_type"][series]]].tolist())
        np.maximum.at(self["if_type"], series, if_type)

    def classify(self) -> None:
        """Give their roles to the ports of each router of which something new is known."""
        if not self.unclassified:
            return
        routers, self.unclassified = np.array(list(self.unclassified)), set()
        ports, _ = self.ports_of(routers)
        evidence = [
            Evidence(interface, peer, if_type, (node_id, interface) in self.faced)
            for (node_id, interface, peer), if_type in zip(
                self.labels[ports].tolist(), self["if_type"][ports].tolist(), strict=True
            )
        ]
        ends = np.cumsum(self["ports"][routers]).tolist()
        each = (tuple(evidence[start:end]) for start, end in zip([0, *ends], ends, strict=False))
        roles = np.array([role for one in each for role in classify(one, self.chosen)], np.int64)
        found = dict(zip(Roles._fields, roles.reshape(-1, len(Roles._fields)).T, strict=True))
        found["parent"] = np.where(found["parent"] > 0, ports[np.arange(len(ports)) - found["parent"]], -1)
        changed = (found["tier"] != self["tier"][ports]) & (self["first"][ports] < NEVER)
        self["outdated"][self["router"][ports[changed]]] = True
        for column, values in found.items():
            self[column][ports] = values
