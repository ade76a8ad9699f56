"""`meshcast backtest`: forecasts at past origins, written to files and scored."""

import argparse
from pathlib import Path

from meshcast.cli.inputs import add_horizon_argument, add_input_arguments, add_model_argument, reading
from meshcast.cli.output import table_file
from meshcast.cli.progress import progress, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser, mesh_means="which mesh to test, if the input holds several")
    add_horizon_argument(parser)
    parser.add_argument(
        "--origins", type=Path, metavar="CSV", help="a column named origin (picked from the newest fifth)"
    )
    parser.add_argument("--out", type=Path, metavar="PARQUET", help="write the routers' forecasts here")
    parser.add_argument("--links-out", type=Path, metavar="PARQUET", help="write the links' forecasts here")
    add_model_argument(parser)


def run(args: argparse.Namespace) -> None:
    options = reading(args)

    from meshcast.api import backtester
    from meshcast.inputs import plural
    from meshcast.learning.tables import scores_table
    from schemas.times import iso

    with table_file(args.out) as add_routers, table_file(args.links_out) as add_links:
        tester = backtester(args.inputs, args.origins, args.horizon, args.model, **options)
        origins_s = tester.origins_s
        with progress("Backtest") as show:
            for done, (routers, links) in enumerate(tester.run(), 1):
                add_routers(routers)
                add_links(links)
                show(done / len(origins_s))
    scores = tester.scores()
    span, targets = f"from {iso(origins_s[0])} to {iso(origins_s[-1])}", next(iter(scores.values())).targets
    print(f"{plural(len(origins_s), 'origin')} {span}; {targets:,} targets.\n\n{scores_table(scores)}\n")
    print("Pinball and MAE are ratios to the last value's error, per router; lower is better.")
    print("Honest quantiles cover 80% of targets from p10 to p90, and 1% lie above p99.")
    for path in filter(None, (args.out, args.links_out)):
        warn(f"Wrote the forecasts to {path}.")
