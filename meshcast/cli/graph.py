"""meshcast graph"""

import argparse

from meshcast.cli.inputs import add_input_arguments
from meshcast.cli.offline import read_job, warn_of, write


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.epilog = "Prints one NetJSON NetworkGraph for each mesh, each on a line of its own."


def run(args: argparse.Namespace) -> None:
    import orjson

    from streams.rounds.replay import load
    from topology.netjson import whole_graph

    job = read_job(args)
    for mesh in load(job.batches, job.window_s, refused=warn_of).values():
        mesh.tidy(mesh.front(), now_ms=0)
        graph = whole_graph(mesh.name, mesh.graph, mesh.traffic.roster.routers.numbers)
        write(orjson.dumps(graph, option=orjson.OPT_APPEND_NEWLINE))
