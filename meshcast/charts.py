"""Draws one router's or link's recent traffic, with its forecast as a fan."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from models.context import DAY
from schemas.columns import Singles
from schemas.units import rate
from streams.errors import MeshcastError
from streams.rounds.round import P50, Round

# Six hours of five-minute windows, or three days of hourly peaks.
LAGS = np.arange(1, 73)
COLOUR = "tab:blue"
# With no traffic the axis would count in thousandths of a bit.
IDLE_TOP_BPS = 1e3


def draw_router(round: Round, node_id: str, ax: Axes | None) -> Axes:
    if (row := round.routers.find(node_id)) < 0:
        raise MeshcastError(f"{node_id!r} reports no traffic, so there is nothing to draw.")
    status, past = round.routers.status[row], round.view.router_history(LAGS, np.array([row]))[0][:, 0, 0]
    title = node_id if status == "ok" else f"{node_id} ({status})"
    return draw_fan(round, title, past, round.routers.quantiles[row, 0], ax)


def draw_link(round: Round, a: str, b: str, ax: Axes | None) -> Axes:
    links = round.links
    if (row := links.find(a, b)) < 0:
        raise MeshcastError(f"There is no working link between {a!r} and {b!r}.")
    source, target, peaks_bps = links.source[row], links.target[row], links.quantiles[row, :, P50].max(axis=1)
    # A duplex link is as full as its busier direction, so that is the one to draw against its capacity.
    feature = 1 + int(peaks_bps[1:].argmax()) if links.duplex[row] and peaks_bps[1:].max() > 0 else 0
    way = (f"{source} to {target} and back", f"{source} to {target}", f"{target} to {source}")[feature]
    past = round.link_history(np.array([row]), LAGS)[:, 0, feature]
    ax = draw_fan(round, f"{way} ({links.basis[row]})", past, links.quantiles[row, feature], ax)
    # A capacity far above the traffic would flatten the curves, so then only the legend gives it.
    capacity_bps, top_bps = links.capacity_bps[row], ax.get_ylim()[1]
    if feature:
        capacity_bps = round.graph.directed_bps[feature - 1, links.number[row]]
    if capacity_bps < 3 * top_bps or top_bps == IDLE_TOP_BPS:
        ax.set_ylim(0, max(top_bps, 1.05 * capacity_bps))
    label = f"capacity{' each way' * bool(links.duplex[row] and not feature)}, {rate(capacity_bps)}"
    ax.axhline(
        capacity_bps, color="tab:red", linewidth=1, label=label + " (a guess)" * bool(links.is_guess[row])
    )
    ax.legend(fontsize="small")
    return ax


def draw_fan(round: Round, title: str, past: Singles, quantiles: Singles, ax: Axes | None) -> Axes:
    """`past` is [lag] and `quantiles` [quantile, step]."""
    ax = ax or plt.subplots(figsize=(9, 4), layout="constrained")[1]
    before, ahead = (
        (round.origin_s + steps * round.step_s).astype("datetime64[s]")
        for steps in (-LAGS, np.arange(round.horizon.steps))
    )
    p10, p50, p90, p99 = quantiles
    with plt.rc_context({"date.converter": "concise"}):
        ax.plot(before, past, ".-", color="black", linewidth=1, markersize=2, label="history")
    ax.plot(ahead, p50, color=COLOUR, label="median")
    ax.fill_between(ahead, p10, p90, color=COLOUR, alpha=0.25, linewidth=0, label="p10 to p90")
    ax.plot(ahead, p99, ":", color=COLOUR, linewidth=1, label="p99")
    ax.set_title(title, parse_math=False)
    ax.set(xlabel="UTC", ylabel="Each hour's busiest window" if round.horizon == DAY else "Traffic")
    ax.set_ylim(0, max(1.05 * float(np.nanmax([*past, *p99, 0])), IDLE_TOP_BPS))
    ax.yaxis.set_major_formatter(EngFormatter("bit/s"))
    ax.legend(fontsize="small")
    return ax
