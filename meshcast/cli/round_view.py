"""A round as a few lines for people."""

from collections import Counter
from heapq import nlargest

from rich.console import Console
from rich.table import Table
from rich.text import Text

from schemas.outputs import Quantiles
from streams.client import CompleteRound

BARS = "▁▂▃▄▅▆▇█"


def rate(bps: float) -> str:
    for unit, size in (("Gbit/s", 1e9), ("Mbit/s", 1e6), ("kbit/s", 1e3)):
        if bps >= size:
            return f"{bps / size:.1f} {unit}"
    return f"{bps:.0f} bit/s"


def duration(seconds: int) -> str:
    return f"{seconds} s" if seconds % 60 else f"{seconds // 60} min"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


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


def busiest(whole: CompleteRound, count: int, draw: bool) -> Table:
    totals: dict[str, Quantiles] = {
        node_id: prediction.total for node_id, prediction in whole.predictions.items() if prediction.total
    }
    first, last = duration(whole.window_s), duration(12 * whole.window_s)
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    table.add_column("busiest routers", overflow="fold")
    for title in (f"next {first}", f"in {last}", "peak p90", "trend" if draw else ""):
        table.add_column(title, justify="right", no_wrap=True)
    for node_id in nlargest(count, totals, key=lambda node_id: max(totals[node_id].p50)):
        total = totals[node_id]
        figures = (rate(bps) for bps in (total.p50[0], total.p50[-1], max(total.p90)))
        table.add_row(Text(printable(node_id)), *figures, trend(total.p50) if draw else "")
    return table


def show(whole: CompleteRound, routers: int) -> None:
    console = Console(highlight=False)
    console.print(Text(headline(whole), style="bold"), soft_wrap=True)
    if routers and any(prediction.total for prediction in whole.predictions.values()):
        console.print(busiest(whole, routers, draw=not console.options.ascii_only), "")
