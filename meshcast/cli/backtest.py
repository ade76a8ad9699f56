"""`meshcast backtest`: forecasts at past origins, written to a file and scored."""

from __future__ import annotations

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from meshcast.cli.learning_options import add_dataset_arguments, load_dataset, prepare_output
from meshcast.cli.progress import progress, warn

if TYPE_CHECKING:
    from models.metrics import Scores


def configure(parser: argparse.ArgumentParser) -> None:
    add_dataset_arguments(parser)
    parser.add_argument(
        "--origins", type=Path, metavar="CSV", help="a column named origin (picked from the newest fifth)"
    )
    parser.add_argument("--out", type=Path, metavar="PARQUET", help="write the forecasts here")
    parser.add_argument(
        "--model", type=Path, metavar="M", help="a model file (MESHCAST_MODEL, or the bundled one)"
    )


def run(args: argparse.Namespace) -> None:
    import numpy as np
    import pyarrow as pa

    from meshcast.learning.backtest import as_table, backtest, parquet_writer
    from meshcast.learning.origins import pick_origins, read_origins
    from models.forecaster import load_forecaster
    from models.metrics import scores
    from models.naive import LastValue, SameTimeYesterday
    from streams.settings import Settings

    settings = Settings.from_environment()
    model = load_forecaster(args.model or settings.model, settings.device)
    dataset = load_dataset(args)
    panel = dataset.panel()
    origins_s = read_origins(args.origins, panel) if args.origins else pick_origins(panel)
    if args.out:
        prepare_output(args.out)
    forecasters, node_ids = [model, LastValue(), SameTimeYesterday()], pa.array(panel.node_ids, pa.string())
    sums = {each.name: np.zeros(()) for each in forecasters}
    with parquet_writer(args.out) if args.out else nullcontext() as writer, progress("Backtest") as show:
        for done, result in enumerate(backtest(dataset.mesh, panel, origins_s, forecasters), 1):
            if writer:
                writer.write_table(as_table(result.origin_s, node_ids, result.forecasts[model.name]))
            sums = {name: total + result.sums(name) for name, total in sums.items()}
            show(done / len(origins_s))
    _print_scores({name: scores(total) for name, total in sums.items()}, origins_s)
    if args.out:
        warn(f"Wrote the forecasts to {args.out}.")


def _print_scores(scores: dict[str, Scores], origins_s: list[int]) -> None:
    from meshcast.learning.tables import scores_table
    from schemas.times import iso

    targets = next(iter(scores.values())).targets
    print(
        f"{len(origins_s):,} origins from {iso(origins_s[0])} to {iso(origins_s[-1])}; {targets:,} targets.\n"
    )
    print(scores_table(scores))
    print("\nPinball and MAE are ratios to the last value's error, per router; lower is better.")
    print("Honest quantiles cover 80% of targets from p10 to p90, and 1% lie above p99.")
