"""The tables that `backtest` and `evaluate` print, in Markdown that also lines up in a terminal."""

import math
from collections.abc import Mapping, Sequence

from meshcast.learning.experiments import BASELINES, BUNDLED, FULL, LAST_VALUE, YESTERDAY, Result
from models.context import HORIZON_STEPS
from models.metrics import Scores

HORIZONS_MINUTES = (10, 15, 30, 45, 60)
GROUPS = {
    "Comparison": (LAST_VALUE, YESTERDAY, *BASELINES, FULL, BUNDLED),
    "Branches": (FULL, "TimesNet only", "Graph branch only", "Cascade"),
    "Graphs": (FULL, "Distance graph", "DTW-similarity graph"),
    "Fusion": (FULL, "Concatenation fusion", "Sum fusion"),
}


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names on the left, figures on the right."""
    first, *widths = (max(3, *map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    lines = [
        [name.ljust(first), *map(str.rjust, cells, widths, strict=False)]
        for name, *cells in (header, rule, *rows)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float, pattern: str) -> str:
    return format(value, pattern) if math.isfinite(value) else "n/a"


def scores_table(scores: Mapping[str, Scores]) -> str:
    rows = [
        [
            name,
            *map(
                figure,
                (s.pinball, s.mae, s.coverage, s.above_p99),
                (".4f", ".4f", ".1%", ".1%"),
                strict=False,
            ),
        ]
        for name, s in scores.items()
    ]
    return markdown(["Forecaster", "Pinball", "MAE", "Coverage, p10 to p90", "Above p99"], rows)


def horizons(window_s: int) -> dict[str, int]:
    """The paper's horizons that fall on a step, as positions in a forecast; else its first and last step."""
    steps = [n for n in range(1, HORIZON_STEPS + 1) if n * window_s / 60 in HORIZONS_MINUTES]
    return {f"{n * window_s / 60:g} min": n - 1 for n in steps or (1, HORIZON_STEPS)}


def unit(results: Mapping[str, Result]) -> float:
    """The power of a thousand in which errors are easiest to read."""
    typical = results[LAST_VALUE].errors["MAE"][0]
    return float(1000 ** math.floor(math.log(typical, 1000))) if typical > 0 else 1.0


def errors_table(results: Mapping[str, Result], names: Sequence[str], window_s: int) -> str:
    """A cell is MAE / RMSE / MAPE."""
    columns, scale = horizons(window_s), unit(results)

    def cell(errors: Mapping[str, Sequence[float]], step: int) -> str:
        mae, rmse, mape = errors["MAE"][step] / scale, errors["RMSE"][step] / scale, errors["MAPE"][step]
        return " / ".join(map(figure, (mae, rmse, mape), (".2f", ".2f", ".1f"), strict=False))

    rows = [[n, *(cell(results[n].errors, step) for step in columns.values())] for n in names if n in results]
    return markdown(["Model", *columns], rows)


def evaluation_report(results: Mapping[str, Result], window_s: int, method: str) -> str:
    scale = unit(results)
    units = "the data's units" + (f" times {scale:,.12g}" if scale != 1 else "")
    trained = [
        [name, f"{result.parameters:,}", f"{result.steps:,}", f"{result.best_step:,}"]
        for name, result in results.items()
        if result.parameters
    ]
    parts = [f"{method} Each cell is MAE / RMSE / masked MAPE in percent; the first two in {units}."]
    for title, names in GROUPS.items():
        parts += [f"## {title}", errors_table(results, names, window_s)]
    parts += ["## Training", markdown(["Model", "Parameters", "Steps", "Best step on validation"], trained)]
    return "\n\n".join(parts) + "\n"
