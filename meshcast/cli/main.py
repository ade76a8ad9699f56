"""Finds the subcommand and turns failures into one sentence.

A subcommand's module has `configure(parser)` and `run(args)`. It imports anything heavy inside `run`,
so that `--help` answers at once.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from meshcast.cli.progress import warn
from models.errors import ModelError
from streams.errors import MeshcastError, MeshcastWarning

COMMANDS = {
    "demo": "Forecast a simulated mesh, with nothing else to install",
    "broker": "Run a local Apache Kafka",
    "simulate": "Write or publish a simulated mesh",
    "publish": "Send files or a data set to the input topics",
    "collect": "Poll collectors' endpoints and publish what they return",
    "backfill": "Import past traffic from a Prometheus server",
    "watch": "Follow the forecasts",
    "check": "Say what an input holds, and what was repaired, refused or is missing",
    "windows": "Print the traffic windows of an input",
    "graph": "Print the capacity graph of an input",
    "forecast": "Forecast each router or link of an input, as it is or after a failure",
    "plan": "Say which links to upgrade",
    "export": "Write a data set from the windows and topology topics",
    "train": "Fine-tune the bundled model, or train another from scratch",
    "backtest": "Forecast past origins of an input, and score the result",
    "evaluate": "Reproduce the paper's comparison and ablations",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="meshcast", description="Traffic forecasts for a wireless mesh.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.")
        if argv and argv[0] == name:
            module = import_module(f"meshcast.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings(action="always", category=MeshcastWarning):
            warnings.showwarning = lambda message, *place: warn(str(message))
            status: int | None = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; without this Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (MeshcastError, ModelError, OSError) as error:
        warn(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0
