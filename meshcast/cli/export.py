"""meshcast export"""

import argparse
from pathlib import Path

from meshcast.cli.progress import progress, warn
from streams.errors import MeshcastError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DATASET", help="the folder to write")
    parser.add_argument("--mesh", help="only this mesh (default: all)")
    parser.add_argument("--since", metavar="T", help="only the windows that start at this time or later")
    parser.add_argument("--replace", action="store_true", help="write over a data set that is already there")


def run(args: argparse.Namespace) -> None:
    import asyncio

    from schemas.times import to_ms
    from streams.ingest.dataset import write_dataset
    from streams.runtime.kafka.export import export
    from streams.settings import Settings

    try:
        since_ms = 0 if args.since is None else to_ms(args.since)
    except ValueError as error:
        raise MeshcastError(f"--since {error}, not {args.since!r}.") from None
    # An earlier export may hold windows that Kafka has dropped since.
    if not args.replace and any(
        (args.out / name).exists() for name in ("traffic.parquet", "nodes.csv", "links.csv")
    ):
        raise MeshcastError(f"{args.out} already holds a data set: choose another folder, or pass --replace.")
    with progress("Reading the windows") as advance:
        found = asyncio.run(export(Settings.from_environment(), args.mesh, since_ms, advance))
    if found.skipped:
        warn(f"Left out {found.skipped:,} records that no worker wrote, or that have another window length.")
    write_dataset(args.out, found.traffic, found.nodes, found.links)
    print(f"Wrote {found.measured:,} measured windows and {len(found.links):,} links to {args.out}")
