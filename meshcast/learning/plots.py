"""The plots of `evaluate`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meshcast.learning.experiments import BUNDLED, FULL, LAST_VALUE, YESTERDAY, Result
from meshcast.learning.tables import GROUPS, horizons

METRICS = ("MAE", "RMSE", "MAPE")
STYLES: dict[str, dict[str, str | float]] = {
    FULL: {"color": "black", "linewidth": 2.5},
    BUNDLED: {"color": "teal", "linestyle": "--", "linewidth": 2},
    LAST_VALUE: {"color": "black", "linestyle": ":"},
}


def _curves(axes: Axes, results: Mapping[str, Result], group: str, metric: str, window_s: int) -> None:
    """Errors as ratios to a yardstick: on their own scale, the growth with the horizon hides all else."""
    yardstick = LAST_VALUE if group == "Comparison" else FULL
    columns = horizons(window_s)
    steps = np.array(list(columns.values()))
    base = np.array(results[yardstick].errors[metric])[steps]
    for name in GROUPS[group]:
        # Same time yesterday is often several times worse, and would flatten the other curves.
        if name in results and name != YESTERDAY:
            ratio = np.array(results[name].errors[metric])[steps] / np.where(base > 0, base, np.nan)
            axes.plot(steps, ratio, marker="o", markersize=4, label=name)[0].set(**STYLES.get(name, {}))
    axes.set_xticks(steps, [label.removesuffix(" min") for label in columns])
    axes.set_xlabel("minutes ahead")
    axes.set_title(f"{metric} relative to {yardstick}", fontsize=10)
    axes.grid(alpha=0.3)


def draw_plots(results: Mapping[str, Result], window_s: int, title: str, folder: Path) -> None:
    """Write comparison.png and ablations.png."""
    comparison, *ablations = GROUPS
    for name, groups, height in (("comparison", [comparison], 3.8), ("ablations", ablations, 7.5)):
        figure = Figure(figsize=(12, height), layout="constrained")
        figure.suptitle(f"{title}: {name} (lower is better)", parse_math=False)
        for row, group in zip(figure.subplots(len(groups), len(METRICS), squeeze=False), groups, strict=True):
            for axes, metric in zip(row, METRICS, strict=True):
                _curves(axes, results, group, metric, window_s)
            row[-1].legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
        figure.savefig(folder / f"{name}.png", dpi=80)
