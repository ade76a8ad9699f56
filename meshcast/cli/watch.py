"""meshcast watch: the latest round, and each new one."""

import argparse
import sys

from meshcast.cli.progress import warn


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every prediction, as JSON Lines")
    parser.add_argument("--mesh", help="follow only this mesh")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="routers to list (default: 10)")
    parser.add_argument("--rounds", type=int, metavar="N", help="stop after this many rounds")
    parser.add_argument("--timeout", type=float, metavar="S", help="fail if no round comes for S seconds")


def run(args: argparse.Namespace) -> None:
    from contextlib import closing
    from itertools import islice

    from meshcast.cli.round_view import show
    from streams.client import Settings, rounds

    settings = Settings.from_environment()
    if sys.stderr.isatty():
        warn(f"Waiting for forecasts on {settings.topic('rounds')}. Ctrl-C stops.")
    with closing(rounds(settings, mesh=args.mesh, timeout_s=args.timeout)) as source:
        for whole in islice(source, args.rounds and max(args.rounds, 0)):
            if args.json:
                for prediction in whole.predictions.values():
                    print(prediction.model_dump_json(by_alias=True, exclude_unset=True))
            else:
                show(whole, args.top)
            sys.stdout.flush()
