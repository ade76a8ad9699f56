"""meshcast windows"""

import argparse

from meshcast.cli.inputs import add_input_arguments
from meshcast.cli.offline import NO_WINDOWS, read_job, warn_of, write
from meshcast.cli.progress import warn


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from streams.rounds.replay import load
    from streams.rounds.window_lines import window_lines

    job, printed = read_job(args), 0
    for mesh in load(job.batches, job.window_s, job.settings.interfaces, warn_of).values():
        windows = mesh.traffic.whole()
        printed += len(windows)
        for lines, _ in window_lines(mesh, windows, revision=0):
            write(lines)
    if not printed:
        warn(NO_WINDOWS)
