"""meshcast graph"""

import argparse

from meshcast.cli.inputs import add_input_arguments, reading
from meshcast.cli.output import write


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.epilog = "Prints one NetJSON NetworkGraph for each mesh, each on a line of its own."


def run(args: argparse.Namespace) -> None:
    import orjson

    from meshcast.inputs import read_graphs
    from topology.netjson import whole_graph

    for mesh in read_graphs(args.inputs, **reading(args)):
        graph = whole_graph(mesh.name, mesh.links, mesh.traffic.index.routers)
        write(orjson.dumps(graph, option=orjson.OPT_APPEND_NEWLINE))
