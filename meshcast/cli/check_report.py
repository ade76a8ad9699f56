"""Puts into words what an input holds, and what it lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from meshcast.inputs import plural, some
from schemas.columns import Ints, run_starts
from schemas.outputs import CapacitySource
from schemas.times import iso
from streams.ingest.inputs import Inputs
from streams.rounds.mesh import Mesh
from streams.rounds.view import WARM_WINDOWS, MeshView
from streams.series.keys import HOUR_MS
from streams.series.windows import Windows, WindowStatus
from topology.flows import LoadEvidence
from topology.links import SOURCES

WEEK_S = 7 * 86_400
MAX_INTERFACES = 12
MAX_LINKS_NAMED = 250
LINE_WIDTH = 96
CAPACITY_SOURCES: dict[CapacitySource, str] = {
    "configured": "given by you",
    "phy_rate": "from the radio's bit rate",
    "signal": "from measured signal",
    "friis": "from distance and antenna gain",
    "quality": "guessed from routing quality",
    "default": "nothing known",
}


class WindowTally:
    """What a report needs of a mesh's windows, which are too many to keep."""

    def __init__(self) -> None:
        self.statuses = np.zeros(len(WindowStatus), np.int64)
        self._stretches: list[Ints] = []

    def add(self, windows: Windows) -> None:
        self.statuses += np.bincount(windows.status, minlength=len(WindowStatus))
        starts = run_starts(windows.key - np.arange(len(windows)))
        first = windows[starts]
        self._stretches.append(np.stack([first.owner, first.number, np.diff(starts, append=len(windows))]))

    def stretches(self) -> Ints:
        """[(router, first window, length), stretch]: the unbroken runs of windows, by router and time."""
        return np.concatenate(self._stretches, axis=1)


def paragraph(title: str, lines: list[str]) -> str:
    return "\n".join(f"{'' if at else title:<12}{line}" for at, line in enumerate(lines))


def duration(seconds: float) -> str:
    size, unit = next(
        pair for pair in ((86_400, "days"), (3_600, "h"), (60, "min"), (0, "s")) if seconds >= 2 * pair[0]
    )
    return f"{seconds / (size or 1):.3g} {unit}"


def describe_files(inputs: Inputs) -> list[str]:
    names = defaultdict(list)
    for file in inputs.files:
        names[file.format or "nothing usable"].append(file.name)
    records = Counter[str](
        kind for batch in inputs.batches for kind in batch.topology.column("kind").to_pylist()
    )
    records["traffic"] = sum(len(batch.readings) for batch in inputs.batches)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in records.most_common() if count)
    return [*(f"{name}: {some(files)}" for name, files in names.items()), f"records: {counts or 'none'}"]


def describe_mesh(mesh: Mesh, tally: WindowTally, every_link: bool) -> Iterator[tuple[str, list[str]]]:
    stretches, links = tally.stretches(), mesh.links.snapshot()
    reporting, linked = set(mesh.traffic.index.routers), set(links.routers[links.ends].ravel())
    routers = reporting | set(links.routers)
    yield "Routers", [f"{len(routers):,}: {len(reporting):,} with traffic, {len(linked):,} with links"]
    if reporting:
        index, polling_ms = mesh.traffic.index, usual_interval_ms(mesh)
        first_s, last_s = index["oldest_ms"].min() / 1000, index["newest_ms"].max() / 1000
        yield "Span", [f"{iso(first_s)} to {iso(last_s)} ({duration(last_s - first_s)})"]
        yield (
            "Polling",
            [f"every {duration(polling_ms / 1000)}" if polling_ms else "one reading of each interface"],
        )
        yield "Interfaces", describe_interfaces(mesh)
    if (statuses := tally.statuses).any():
        counts = ", ".join(
            f"{statuses[one]:,} {one.name.lower()}" for one in WindowStatus if one is not WindowStatus.EMPTY
        )
        yield "Windows", [f"{statuses.sum():,} of {mesh.window_s} s: {counts}"]
        yield "Gaps", list(describe_gaps(mesh, stretches)) or ["none left unfilled"]
    repairs = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in (+mesh.repairs).most_common()]
    yield "Repairs", [", ".join(repairs) or "none needed"]
    sources = Counter(SOURCES[source] for source in links.capacity_source)
    origins = [
        f"{sources[name]:,} {name} ({gloss})" for name, gloss in CAPACITY_SOURCES.items() if sources[name]
    ]
    yield "Links", [f"{len(links):,}, by the source of their capacity:", *origins] if links else ["none"]
    if links and (span := mesh.span_s()):
        yield "Link loads", list(describe_loads(mesh, span[1], None if every_link else MAX_LINKS_NAMED))
    yield "Next step", [*traffic_advice(mesh, stretches), *graph_advice(reporting, linked, sources)]


def usual_interval_ms(mesh: Mesh) -> float | None:
    step_ms = mesh.traffic.index["step_ms"]
    return float(np.median(step_ms[step_ms > 0])) if step_ms.any() else None


def describe_interfaces(mesh: Mesh) -> list[str]:
    index, ports = mesh.traffic.index, mesh.traffic.ports()
    names: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    is_whole = (index["newest_ms"] > 0) & (index["reported_ms"] > 0)
    names[True] += Counter({"the whole router": int(is_whole.sum())})
    shown = zip(ports.router.tolist(), ports.interface, ports.peer != "", ports.counted, strict=True)
    for router, interface, is_share, counted in dict.fromkeys(shown):
        if counted or not is_share:
            names[bool(counted and not is_whole[router])][repr(interface)] += 1

    def listed(counts: Counter[str]) -> str:
        shown = [f"{name} ({plural(count, 'router')})" for name, count in counts.most_common(MAX_INTERFACES)]
        return ", ".join(shown) + (
            f" and {len(counts) - len(shown):,} more" if len(counts) > len(shown) else ""
        )

    left_out = (
        [f"left out: {listed(names[False])}; MESHCAST_INTERFACES chooses others"] if names[False] else []
    )
    return [f"counted: {listed(names[True])}", *left_out]


def describe_loads(mesh: Mesh, origin_s: int, most: int | None) -> Iterator[str]:
    """The links, grouped by what their forecasts would rest on at the end of the input."""
    flows = MeshView(mesh, origin_s).flows
    for evidence in LoadEvidence:
        if pairs := flows.links.routers[flows.links.ends[:, flows.evidence == evidence]].T.tolist():
            yield f"{len(pairs):,} {evidence.basis}, from {evidence.rests_on}:"
            names = [f"{a!r} - {b!r}" for a, b in pairs[:most]]
            across = max(LINE_WIDTH // (max(map(len, names)) + 2), 1)
            yield from (f"  {', '.join(names[at : at + across])}" for at in range(0, len(names), across))
            if len(pairs) > len(names):
                yield f"  and {len(pairs) - len(names):,} more, which --all names"
            if evidence.remedy:
                yield f"  To have {'them' if pairs[1:] else 'it'} measured, {evidence.remedy}."


def describe_gaps(mesh: Mesh, stretches: Ints) -> Iterator[str]:
    names, (owner, first, length) = mesh.traffic.index.labels[:, 0], stretches
    end = first + length
    missing = np.where(np.diff(owner) == 0, first[1:] - end[:-1], 0)
    if missing.any():
        at = missing.argmax()
        lasts, start = duration(missing[at] * mesh.window_s), iso(end[at] * mesh.window_s)
        longest = f"the longest is {lasts} from {start}, at {names[owner[at]]!r}"
        yield f"{np.count_nonzero(missing):,} too long to fill; {longest}"
    last = np.append(run_starts(owner)[1:], len(owner)) - 1
    silent = owner[last][(end.max() - end[last]) * mesh.window_s * 1000 > HOUR_MS]
    if len(silent):
        yield f"silent for the last hour or more: {some([str(names[router]) for router in silent])}"


def traffic_advice(mesh: Mesh, stretches: Ints) -> Iterator[str]:
    owner, _, length = stretches
    if not mesh.traffic.index.routers:
        yield "There is no traffic to forecast: add counters from yanic, Prometheus, Telegraf or collectd."
    elif not len(owner):
        yield "A rate takes two readings within an hour: add a later one, or run `meshcast collect`."
    else:
        yield "Run `meshcast forecast` on these inputs, or send them to a worker with `meshcast publish`."
        usual = np.median(np.add.reduceat(length, run_starts(owner)))
        if usual * mesh.window_s < WEEK_S:
            need = (
                f"Forecasts say `warming` until a router has {WARM_WINDOWS} windows"
                if usual < WARM_WINDOWS
                else "A week of history shows the weekly rhythm"
            )
            yield f"{need}: import more from an export, or from Prometheus with `meshcast backfill`."
        if (usual_interval_ms(mesh) or 0) > 1.5 * mesh.traffic.window_ms:
            yield f"Poll at least every {mesh.window_s} s, or set MESHCAST_WINDOW_S to the polling interval."


def graph_advice(reporting: set[str], linked: set[str], sources: Counter[CapacitySource]) -> Iterator[str]:
    if not linked:
        yield "Forecasts need no links, but alerts do: add a map, a routing table or an --inventory."
    elif alone := sorted(reporting - linked):
        yield f"No link reaches {some(alone)}: if the map uses other ids, give aliases in an --inventory."
    if guessed := sources["quality"] + sources["default"]:
        yield f"The capacity of {plural(guessed, 'link')} is a guess: give capacity_bps in an --inventory."
