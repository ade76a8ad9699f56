"""meshcast windows"""

import argparse

from meshcast.cli.inputs import add_input_arguments, reading
from meshcast.cli.output import write


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from meshcast.inputs import Recording
    from streams.rounds.window_lines import window_lines

    for mesh, windows in Recording.read(args.inputs, **reading(args)).windows():
        for lines, _ in window_lines(mesh, windows, revision=0):
            write(lines)
