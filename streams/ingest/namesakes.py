"""Tells apart routers and ports that share a name, by their other labels.

Labels may differ for one series, too: two Prometheus servers scrape one router, or an upgrade changes a tag.
So series of one name are kept apart only where their values show that they measure different things.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from schemas.columns import Floats, run_starts
from streams.errors import MeshcastError
from streams.ingest.addresses import AddressBook
from streams.ingest.labels import Labels, is_of_port
from streams.ingest.names import IF_TYPE, field_of, rank

if TYPE_CHECKING:
    from streams.ingest.points import Pair

ORIGIN = "exported as"
"""The label that says which file and column a total rate came from, since its heading may not tell it all."""
RATE_TOLERANCE, COUNTER_TOLERANCE = 0.05, 0.001
ROUNDING = 0.01
"""Two exports of one series differ by no more, while a relay's two directions may differ by little more."""
NO_ADDRESS = ("0.0.0.0", "::", "00:00:00:00:00:00")
BORROWS_ADDRESS = re.compile(r"(br|bond|vlan|[lw]an).*|.*[._:]\d+", re.IGNORECASE)
"""A bridge, bundle or VLAN has another port's MAC, and so have the sockets of a built-in switch."""
DEVICE_TYPES = (None, IF_TYPE["ethernet"], IF_TYPE["wireless"])
PORT_OF = attrgetter("interface", "if_index", "peer", "station")

Track = tuple[bool, Floats]
"""Whether they are counters, and [(time, received, sent), reading] in order of time."""


def tell_apart(
    series: list[Labels], pairs: list[Pair], addresses: AddressBook, now_ms: int, warnings: list[str]
) -> list[Labels]:
    """Return the series under names that tell them apart, and enter each agent's address in the book."""
    # Most routers have the same labels on all their series, and so no namesake.
    variants = Counter(name[:2] for name in set(map(attrgetter("mesh", "router", "agent", "others"), series)))
    ports: dict[tuple[str, str], dict[tuple[Any, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    has_traffic = np.zeros(len(series), bool)
    for _, values, _ in pairs:
        has_traffic[values.series] = True
    for number in np.flatnonzero(has_traffic).tolist() if variants.total() > len(variants) else ():
        if variants[name := (series[number].mesh, series[number].router)] > 1:
            ports[name][PORT_OF(series[number])].append(number)
    rivals = [group for router in ports.values() for group in router.values() if len(group) > 1]
    tracks = tracks_of([number for group in rivals for number in group], pairs) if rivals else {}
    namesakes, doubts = addresses.namesakes, dict[tuple[str, str], str]()
    for name, router in ports.items():
        for key, parts in divisions([[series[number] for number in group] for group in router.values()]):
            if are_routers(key, parts):
                namesakes.setdefault((*name, None), set()).add(key)
                break
            # Three or more ports with a value each are hardly as many routers with no port in common.
            if len(parts) == 2 or min(map(len, parts)) > 1:
                doubts.setdefault(name, key)
        for a, b in (pair for group in router.values() for pair in pairwise(group)):
            is_exported = ORIGIN in series[a].extras()
            if disagree(tracks[a], tracks[b], ROUNDING if is_exported else RATE_TOLERANCE):
                keys = difference(series[a], series[b])
                of_router = {key for key in keys if not is_of_port(key)}
                namesakes.setdefault((*name, None if of_router else series[a].interface), set()).update(
                    of_router or keys
                )
    if doubted := [(name[1], key) for name, key in doubts.items() if (*name, None) not in namesakes]:
        warnings.append(
            f"The ports of {doubted[0][0]!r}{' and others' * (len(doubted) > 1)} differ in {doubted[0][1]!r},"
            " and count as one router's: if they belong to several routers, call that label `site`."
        )
    for number, one in enumerate(series if namesakes else ()):
        for port in (one.interface, None):
            series[number] = series[number].qualified(namesakes.get((one.mesh, one.router, port), ()))
    return named_by_agent(series, addresses, now_ms)


def divisions(ports: list[list[Labels]]) -> Iterator[tuple[str, list[list[Labels]]]]:
    """Each label that divides one name's ports, with the ports of each of its values.

    A port that has two values divides nothing: the label has changed, or else the port's readings decide.
    """
    labels = [list(map(places_of, port)) for port in ports]
    for key in sorted(
        {key for port in labels for one in port for key in one}, key=lambda key: (rank(key), key)
    ):
        values = [{one[key] for one in port if key in one} for port in labels]
        parts = defaultdict(list)
        for port, own in zip(ports, values, strict=True):
            for value in own:
                parts[value].append(port[0])
        if len(parts) > 1 and max(map(len, values)) == 1:
            yield key, list(parts.values())


def are_routers(key: str, parts: list[list[Labels]]) -> bool:
    """A place or another name is a router's. So is an address, if each is on several physical devices."""
    if field_of(key) not in ("address", "mac"):
        return field_of(key) in ("agent", "site", "node_id")
    devices = ({one.interface for one in part if one.if_type in DEVICE_TYPES} for part in parts)
    return all(sum(not BORROWS_ADDRESS.fullmatch(name) for name in names) > 1 for names in devices)


def places_of(series: Labels) -> dict[str, str]:
    """The labels that may say where a router is, or what else it is called."""
    places = {
        key: value
        for key, value in series.others
        if key != ORIGIN and not is_of_port(key) and value not in NO_ADDRESS
    }
    is_remote = series.agent and not series.agent.startswith(("localhost", "127."))
    return places | {"agent": series.agent} if is_remote else places


def difference(a: Labels, b: Labels) -> set[str]:
    first, second = a.extras(), b.extras()
    keys = {key for key in first | second if first.get(key) != second.get(key)}
    if keys == {ORIGIN}:
        origins = " and ".join(one.get(ORIGIN, "another table") for one in (first, second))
        raise MeshcastError(
            f"{origins} give {a.router!r} different rates for the same times. If they are two directions"
            " or two ports, say so in the headings, as in `roof-1 eth0 rx`."
        )
    return {"agent"} if "agent" in keys else keys - {ORIGIN}


def named_by_agent(series: list[Labels], addresses: AddressBook, now_ms: int) -> list[Labels]:
    """A router's name may stand on only some of its points. Its agent's address is on all."""
    names, agents = defaultdict(set), defaultdict(set)
    for router, agent in {(one.router, one.agent) for one in series if one.agent not in ("", one.router)}:
        names[agent].add(router)
        agents[router].add(agent)
    found = {agent: name for agent, (name, *more) in names.items() if not more and len(agents[name]) == 1}
    for agent, name in found.items():
        addresses.claim(name, agent, now_ms)
    return [one._replace(router=found[one.router]) if one.router in found else one for one in series]


def tracks_of(numbers: list[int], pairs: list[Pair]) -> dict[int, Track]:
    tracks: dict[int, Track] = {}
    for measure in dict.fromkeys(metric for metric, _, _ in pairs):
        parts = []
        for _, rx, tx in (pair for pair in pairs if pair[0] == measure):
            rows = np.isin(rx.series, numbers)
            columns = rx.series, rx.time_ms, rx.value, rx.value if tx is None else tx
            parts.append(np.array([column[rows] for column in columns], float))
        table = np.concatenate(parts, axis=1)
        table = table[:, np.lexsort(table[1::-1])]
        for track in np.split(table, run_starts(table[0])[1:], axis=1) if table.size else ():
            # Relayed bytes are often none at all, and then show nothing.
            if measure.port != "bat0.forward" or int(track[0, 0]) not in tracks:
                tracks.setdefault(int(track[0, 0]), (measure.field == "rx_bytes", track[1:]))
    return tracks


def disagree(a: Track, b: Track, rate_tolerance: float) -> bool:
    """Whether two series run side by side, and mostly differ by more than their timing explains."""
    (are_counters, (times, *values)), (_, (other_times, *others)) = a, b
    if a[0] != b[0]:
        return False
    after = np.minimum(np.searchsorted(other_times, times), len(other_times) - 1)
    apart = abs(other_times[[after, (after - 1).clip(0)]] - times).min(axis=0)
    step = np.median(np.diff(other_times)) if len(other_times) > 1 else 0
    beside = (apart == 0) | (apart <= step / 2 if are_counters else apart < step / 2)
    if not beside.any():
        return False
    for mine, theirs in zip(values, others, strict=True):
        expected = np.interp(times, other_times, theirs)
        slack = (COUNTER_TOLERANCE if are_counters else rate_tolerance) * np.maximum(mine, expected)
        if are_counters and step:
            # Two pollers that round their times may read one counter up to a whole poll apart.
            around = np.array([np.interp(times + shift, other_times, theirs) for shift in (-step, step)])
            slack = abs(around - expected).max(axis=0)
        if (np.abs(mine - expected) > slack)[beside].mean() > 0.5:
            return True
    return False
