"""Rounds and alerts as a few lines for people."""

from collections import Counter
from collections.abc import Iterable
from heapq import nlargest

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from meshcast.cli.progress import printable
from schemas.outputs import GUESSED_SOURCES, AlertEvent, Quantiles
from schemas.units import rate
from streams.client import CompleteRound

BARS = "▁▂▃▄▅▆▇█"
CLEARED = {
    "load_fell": "the load has fallen",
    "link_down": "the link is down",
    "capacity_unknown": "its capacity is no longer known",
    "reporting": "it is reporting again",
    "behind_another": "it is now reported under another router",
    "usual": "the traffic is as expected again",
    "offline": "there is no longer a forecast",
    "forgotten": "it has been forgotten",
}


def duration(seconds: int) -> str:
    return f"{seconds} s" if seconds % 60 else f"{seconds // 60} min"


def trend(values: list[float]) -> str:
    """The bars span at least a tenth of the peak, so that a flat hour looks flat."""
    span = max(max(values) - min(values), max(values) / 10) or 1.0
    return "".join(BARS[round((value - min(values)) / span * (len(BARS) - 1))] for value in values)


def headline(whole: CompleteRound) -> str:
    statuses = Counter(prediction.status for prediction in whole.predictions.values())
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    return printable(
        f"{whole.origin:%Y-%m-%d %H:%M:%S} UTC  mesh {whole.mesh}: "
        f"forecasts for {len(whole.predictions)} routers ({counts}) by {whole.model}"
    )


def table_of(names: str, *figures: str) -> Table:
    columns = (Column(title, justify="right", no_wrap=True) for title in figures)
    return Table(Column(names, overflow="fold"), *columns, box=None, header_style="dim", padding=(0, 0, 0, 2))


def busiest(whole: CompleteRound, count: int, draw: bool) -> Table:
    totals: dict[str, Quantiles] = {
        node_id: prediction.total for node_id, prediction in whole.predictions.items() if prediction.total
    }
    first, last = duration(whole.window_s), duration(12 * whole.window_s)
    table = table_of("busiest routers", f"next {first}", f"in {last}", "peak p90", "trend" if draw else "")
    for node_id in nlargest(count, totals, key=lambda node_id: max(totals[node_id].p50)):
        total = totals[node_id]
        figures = (rate(bps) for bps in (total.p50[0], total.p50[-1], max(total.p90)))
        table.add_row(Text(printable(node_id)), *figures, trend(total.p50) if draw else "")
    return table


def fullest(whole: CompleteRound, count: int) -> Table:
    """Known capacities come before guessed ones, and then the likeliest to overflow."""
    table = table_of("fullest links", "peak", "capacity", "full", "overload", "basis")
    rows = [
        (link.capacity_source not in GUESSED_SOURCES, link.overload_chance or 0, max(used.p50), total, link)
        for link in whole.links.values()
        if (used := link.utilisation) and (total := link.total)
    ]
    for is_known, chance, load, total, link in nlargest(count, rows, key=lambda row: row[:3]):
        limit = [rate(link.capacity_bps), f"{load:.0%}", f"{chance:.0%}"] if is_known else ["unknown", "", ""]
        name = Text(printable(f"{link.source} - {link.target}"))
        table.add_row(name, rate(max(total.p50)), *limit, link.basis)
    return table


def show(whole: CompleteRound, routers: int, links: int = 5) -> None:
    console = Console(highlight=False)
    console.print(Text(headline(whole), style="bold"), soft_wrap=True)
    for table in (fullest(whole, links), busiest(whole, routers, draw=not console.options.ascii_only)):
        if table.row_count:
            console.print(table, "")
    console.file.flush()


def show_alerts(events: Iterable[AlertEvent]) -> None:
    console = Console(highlight=False)
    for event in events:
        if event.state == "raised":
            word, time = ("Expected from", event.expected_at) if event.expected_at else ("Since", event.since)
            text = f"ALERT {event.message} {word} {time or event.origin:%Y-%m-%d %H:%M} UTC."
        else:
            subject = " - ".join(filter(None, (event.node_id, event.peer))) or "the mesh"
            text = f"Cleared the {event.kind} alert on {subject}: {CLEARED[event.reason or 'usual']}."
        line = printable(f"{event.origin:%Y-%m-%d %H:%M:%S} UTC  mesh {event.mesh}: {text}")
        console.print(Text(line, "bold red" if event.state == "raised" else "green"), soft_wrap=True)
    console.file.flush()
