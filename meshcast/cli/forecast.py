"""meshcast forecast"""

import argparse
from pathlib import Path

import meshcast
from meshcast.cli.inputs import add_horizon_argument, add_input_arguments, add_model_argument, reading
from meshcast.cli.output import check_table_name, table_file, write
from meshcast.cli.progress import warn


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--links", action="store_true", help="forecast links, not routers")
    add_horizon_argument(parser)
    parser.add_argument(
        "--origin", metavar="T", help="when the forecast starts (default: the end of the newest window)"
    )
    add_model_argument(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write a .csv or .parquet table, with a row for each step"
    )
    group = parser.add_argument_group("what if (each may be repeated)")
    for flag, names, meaning in (
        ("--fail-link", ("A", "B"), "the link between these routers fails"),
        ("--fail-router", ("R",), "this router fails"),
        ("--route", ("ROUTER", "NEXT_HOP"), "this router takes another next hop"),
    ):
        group.add_argument(flag, action="append", default=[], nargs=len(names), metavar=names, help=meaning)


def run(args: argparse.Namespace) -> None:
    from meshcast.inputs import NO_LINKS, plural, some
    from streams.rounds.round import encode

    check_table_name(args.out)
    with table_file(args.out) as add_rows:
        result = meshcast.forecast(
            *args.inputs, origin=args.origin, horizon=args.horizon, model=args.model, **reading(args)
        )
        if args.fail_link or args.fail_router or args.route:
            result = result.what_if(args.fail_link, [name for (name,) in args.fail_router], dict(args.route))
            if cut_off := result.cut_off:
                warn(f"{plural(len(cut_off), 'router')} would be cut off: {some(cut_off, 100)}.")
        if args.links and not any(result.records(links=True)):
            warn(NO_LINKS)
        if args.out:
            add_rows(result.to_arrow(links=args.links))
        else:
            for record in result.records(links=args.links):
                write(encode(record) + b"\n")
