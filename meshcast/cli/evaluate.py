"""`meshcast evaluate`: the paper's comparison and ablations on a data set."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from meshcast.cli.learning_options import add_dataset_arguments, load_dataset, positive, seed
from meshcast.cli.output import prepare_output
from meshcast.cli.progress import progress, warn

if TYPE_CHECKING:
    import torch

    from meshcast.learning.experiments import Budget, Result, Study

# Testing every network at this many routers and origins takes half a minute on one core.
CPU_TEST_SERIES = 8000
FEWEST_TEST_ORIGINS = 24


def configure(parser: argparse.ArgumentParser) -> None:
    add_dataset_arguments(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("evaluation"), help="the folder for tables and plots (./evaluation)"
    )
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes",
        type=positive(float),
        default=3.0,
        help="training time, shared equally by all networks (3)",
    )
    budget.add_argument("--steps", type=positive(int), help="train each network for this many steps")
    budget.add_argument(
        "--epochs", type=positive(int), help="train each for this many epochs (the paper: 200)"
    )
    parser.add_argument("--batch", type=positive(int), help="origins in a step (chosen to suit the device)")
    parser.add_argument(
        "--test-origins", type=positive(int), help="how many to test at (all on a GPU or with --epochs)"
    )
    parser.add_argument("--seed", type=seed, default=1, help="for weights and batches (1)")
    parser.add_argument(
        "--mape-floor", type=positive(float), default=10.0, help="MAPE leaves out traffic below this (10)"
    )


def run(args: argparse.Namespace) -> None:
    from dataclasses import asdict

    import orjson

    from meshcast.learning import experiments
    from meshcast.learning.plots import draw_plots
    from meshcast.learning.spans import batch_origins
    from meshcast.learning.tables import evaluation_report
    from models import store
    from models.device import choose_device
    from models.naive import LastValue, SameTimeYesterday
    from streams.settings import Settings

    device = choose_device(Settings.from_environment().device)
    dataset = load_dataset(args)
    panel = dataset.panel()
    test_origins = args.test_origins
    if not (test_origins or args.epochs) and device.type == "cpu":
        test_origins = max(FEWEST_TEST_ORIGINS, CPU_TEST_SERIES // len(panel.node_ids))
    study = experiments.Study.split(panel, dataset.degrees(panel.node_ids), test_origins, args.mape_floor)
    prepare_output(args.out / "tables.md")
    budget = _budget(args, study, args.batch or batch_origins(panel, device))
    results = {
        experiments.LAST_VALUE: study.score(LastValue()),
        experiments.YESTERDAY: study.score(SameTimeYesterday()),
        **_train_all(study, budget, device),
        experiments.BUNDLED: study.score(store.load().to(device)),
    }
    method = f"{budget}, on {device.type}, and was tested at {len(study.test.origins):,} origins."
    report = evaluation_report(results, panel.window_s, method)
    print(report, end="")
    (args.out / "tables.md").write_text(report, encoding="utf-8")
    figures = {name: asdict(result) for name, result in results.items()}
    content = {"version": 1, "method": method, "window_s": panel.window_s, "results": figures}
    (args.out / "results.json").write_bytes(orjson.dumps(content))
    draw_plots(results, panel.window_s, args.dataset.resolve().name, args.out)
    warn(f"Wrote tables.md, results.json, comparison.png and ablations.png in {args.out}.")


def _budget(args: argparse.Namespace, study: Study, batch: int) -> Budget:
    from meshcast.learning.experiments import VARIANTS, Budget

    if args.epochs:
        return Budget.in_steps(args.epochs * -(-len(study.training) // batch), batch, args.seed, args.epochs)
    if args.steps:
        return Budget.in_steps(args.steps, batch, args.seed)
    return Budget.in_seconds(args.minutes * 60 / len(VARIANTS), batch, args.seed)


def _train_all(study: Study, budget: Budget, device: torch.device) -> dict[str, Result]:
    from meshcast.learning.experiments import VARIANTS

    results = {}
    for number, (name, variant) in enumerate(VARIANTS.items(), 1):
        if not study.can_run(variant):
            warn(f"Skipping {name}: nodes.csv gives fewer than two routers a latitude and longitude.")
            continue
        warn(f"Training {name} ({number} of {len(VARIANTS)})")
        with progress(name) as show:
            results[name] = study.run(variant, budget, device, lambda now: show(now.done))
    return results
