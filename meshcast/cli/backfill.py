"""meshcast backfill"""

import argparse
import re
import time
from pathlib import Path

from meshcast.cli.collect import seconds
from meshcast.cli.inputs import add_source_arguments, options_of
from meshcast.cli.progress import progress, warn
from meshcast.cli.publish import add_stdout_argument
from streams.errors import MeshcastError

HEADER = re.compile(r"([A-Za-z0-9_-]+): *([ -~]+)")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="Prometheus or InfluxDB, such as http://localhost:9090")
    parser.add_argument("--database", metavar="NAME", help="InfluxDB's, or NAME/POLICY; none for Prometheus")
    parser.add_argument("--days", type=float, default=14, metavar="D", help="how far back (default: 14)")
    parser.add_argument("--start", metavar="T", help="in place of --days")
    parser.add_argument("--end", metavar="T", help="default: now")
    parser.add_argument(
        "--step", type=int, default=60, metavar="S", help="of Prometheus's readings (default: 60)"
    )
    which = """which series: job="mesh" for Prometheus, or site = 'north' for InfluxDB"""
    parser.add_argument("--match", default="", metavar="LABELS", help=which)
    parser.add_argument("--label", default="instance", help="Prometheus's for a router (default: instance)")
    header = "such as 'X-Scope-OrgID: tenant'; repeatable; @FILE reads them from a file, one a line"
    parser.add_argument("--header", action="append", default=[], metavar="'NAME: VALUE'", help=header)
    parser.add_argument("--tenant", metavar="ID", help="short for --header 'X-Scope-OrgID: ID'")
    parser.add_argument("--timeout", type=seconds, default=120, metavar="S", help="per query (default: 120)")
    add_stdout_argument(parser)
    add_source_arguments(parser, formats=False)


def span_s(args: argparse.Namespace) -> tuple[int, int]:
    from schemas.times import EARLIEST_MS, to_ms

    try:
        end_s = min(to_ms(args.end) / 1000, time.time()) if args.end else time.time()
        start_s = to_ms(args.start) / 1000 if args.start else end_s - args.days * 86_400
    except ValueError as error:
        raise MeshcastError(f"--start and --end {error}.") from None
    if not (EARLIEST_MS / 1000 <= start_s < end_s and 1 <= args.step <= 3600):
        raise MeshcastError(
            "The span should start after 2000 and before its end, with a --step of 1 to 3600."
        )
    # Counted back from the end, so that the newest reading is among the steps.
    return int(end_s) - int(end_s - start_s) // args.step * args.step, int(end_s)


def headers_of(args: argparse.Namespace) -> dict[str, str]:
    lines = [f"X-Scope-OrgID: {args.tenant}"] if args.tenant else []
    for given in args.header:
        lines += (
            Path(given[1:]).read_text("utf-8-sig", "replace").splitlines() if given[:1] == "@" else [given]
        )
    found = [HEADER.fullmatch(line.strip()) for line in lines if line.strip()]
    if not all(found):
        raise MeshcastError("Each --header should look like 'X-Scope-OrgID: tenant'.")
    return {header[1]: header[2] for header in found if header}


def run(args: argparse.Namespace) -> None:
    import asyncio

    from meshcast.inputs import concerns
    from streams.ingest.polling.backfill import (
        Archive,
        InfluxArchive,
        PrometheusArchive,
        QueryApi,
        read_history,
    )
    from streams.ingest.polling.fetch import Endpoint, open_session
    from streams.ingest.resolver import Resolver
    from streams.runtime.kafka.sink import open_sink
    from streams.settings import Settings

    span, server, resolver = span_s(args), Endpoint(args.url), Resolver(options_of(args))
    headers, database = headers_of(args), args.database or server.url.query.get("db")
    if server.url.user and "authorization" in map(str.lower, headers):
        raise MeshcastError("Give the login either in the URL or as a header, not both.")

    async def backfill() -> None:
        async with (
            open_sink(Settings.from_environment(), args.stdout) as sink,
            open_session(args.timeout) as session,
        ):
            api = QueryApi(session, server, headers)
            archive: Archive = (
                InfluxArchive(api, args.match, database)
                if database
                else PrometheusArchive(api, args.match, args.label)
            )
            told = set[str]()
            with progress("Importing") as advance:
                async for inputs, share in read_history(archive, server.name, resolver, *span, args.step):
                    # A span from before the history began is no fault.
                    for message in concerns(inputs) if inputs.batches or inputs.refusals else ():
                        if message not in told:
                            told.add(message)
                            warn(message)
                    await sink.send(inputs.batches)
                    advance(share)
        if not sink.sent["traffic"]:
            raise MeshcastError(f"{server.name} {archive.lacks}.")
        (warn if args.stdout else print)(sink.summary())

    asyncio.run(backfill())
