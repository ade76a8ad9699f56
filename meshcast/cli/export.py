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
    from streams.ingest.dataset import FILES
    from streams.runtime.export import Export
    from streams.settings import Settings

    try:
        since_ms = 0 if args.since is None else to_ms(args.since)
    except ValueError as error:
        raise MeshcastError(f"--since {error}, not {args.since!r}.") from None
    # An earlier export may hold windows that Kafka has dropped since.
    if not args.replace and any((args.out / name).exists() for name in FILES):
        raise MeshcastError(f"{args.out} already holds a data set: choose another folder, or pass --replace.")
    settings, export = Settings.from_environment(), Export(args.mesh, since_ms)
    with progress("Reading the windows") as advance:
        asyncio.run(export.read(settings, advance))
    export.write(args.out)
    if not export.has_archive:
        warn(f"This login sees no {settings.topic('archive')}, so ports and routes are left out.")
    if export.skipped:
        warn(f"Left out {export.skipped:,} records that no worker wrote, or that have another window length.")
    print(f"Wrote {export.routers.measured:,} measured windows and {export.links:,} links to {args.out}")
