"""meshcast backfill"""

import argparse
import time

from meshcast.cli.collect import seconds
from meshcast.cli.inputs import add_source_arguments, options_of
from meshcast.cli.progress import progress, warn
from meshcast.cli.publish import add_stdout_argument
from streams.errors import MeshcastError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the Prometheus server, such as http://localhost:9090")
    parser.add_argument("--days", type=float, default=14, metavar="D", help="how far back (default: 14)")
    parser.add_argument("--start", metavar="T", help="in place of --days")
    parser.add_argument("--end", metavar="T", help="default: now")
    parser.add_argument("--step", type=int, default=60, metavar="S", help="between readings (default: 60)")
    parser.add_argument("--match", default="", metavar="LABELS", help='which series, such as job="mesh"')
    parser.add_argument("--label", default="instance", help="the one that names a router (default: instance)")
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


def run(args: argparse.Namespace) -> None:
    import asyncio

    from meshcast.inputs import concerns
    from streams.ingest.collectors.prometheus_range import RECEIVED
    from streams.ingest.polling.backfill import Backfill
    from streams.ingest.polling.fetch import Endpoint, open_session
    from streams.ingest.roster import Roster
    from streams.runtime.kafka.sink import open_sink
    from streams.settings import Settings

    span, server, roster = span_s(args), Endpoint(args.url), Roster(options_of(args))

    async def backfill() -> None:
        async with (
            open_sink(Settings.from_environment(), args.stdout) as sink,
            open_session(args.timeout) as session,
        ):
            history = Backfill(session, server, roster, args.step, args.match, args.label)
            with progress("Importing") as advance:
                async for inputs, share in history.spans(*span):
                    for message in concerns(inputs):
                        warn(message)
                    await sink.send(inputs.batches)
                    advance(share)
        if not sink.sent["traffic"]:
            raise MeshcastError(
                f"{server.name} has no usable {RECEIVED} then: check the span, --match and --label."
            )
        (warn if args.stdout else print)(sink.summary())

    asyncio.run(backfill())
