"""meshcast demo: a broker, a worker and a simulated mesh, with nothing to set up."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, metavar="N", help="stop after this long (default: Ctrl-C)")


def run(args: argparse.Namespace) -> None:
    from meshcast.cli.showcase import showcase
    from streams.runtime.kafka.child import exit_on_termination

    exit_on_termination()
    showcase(args.seconds)
