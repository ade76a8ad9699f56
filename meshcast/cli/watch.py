"""meshcast watch: the latest round and the raised alerts, and then each new one."""

import argparse
import asyncio
import sys
from collections.abc import Iterable
from contextlib import aclosing
from itertools import count
from typing import TYPE_CHECKING

from meshcast.cli.progress import warn
from meshcast.cli.tasks import until_one_ends
from streams.errors import MeshcastError

if TYPE_CHECKING:
    from schemas.outputs import Output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every router's prediction, as JSON Lines")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--links", action="store_true", help="only links; with --json, every link's record")
    only.add_argument("--alerts", action="store_true", help="only alerts; with --json, their records")
    parser.add_argument("--mesh", help="follow only this mesh")
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="links and routers to list (default: 10)"
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="stop after this many rounds")
    parser.add_argument("--timeout", type=float, metavar="S", help="fail if no round comes for S seconds")


def run(args: argparse.Namespace) -> None:
    asyncio.run(watch(args))


async def watch(args: argparse.Namespace) -> None:
    from meshcast.cli.round_view import show, show_alerts
    from streams.client import Settings, follow, follow_alerts
    from streams.runtime.kafka.connection import check_broker

    def print_json(records: Iterable[Output]) -> None:
        for record in records:
            print(record.model_dump_json(by_alias=True, exclude_unset=True))
        sys.stdout.flush()

    async def print_alerts() -> None:
        try:
            async with aclosing(follow_alerts(settings, mesh=args.mesh)) as alerts:
                async for events in alerts:
                    (print_json if args.json else show_alerts)(events)
                    rounds_may_start.set()
        except MeshcastError as error:
            # A login may have the right to read forecasts and not alerts.
            if args.alerts:
                raise
            warn(f"Alerts are not shown. {error}")
            rounds_may_start.set()
            await asyncio.Future()

    async def print_rounds() -> None:
        async with aclosing(follow(settings, mesh=args.mesh)) as rounds:
            for _ in count() if args.rounds is None else range(args.rounds):
                try:
                    whole = await asyncio.wait_for(anext(rounds), args.timeout)
                except TimeoutError:
                    advice = "check that a worker is getting traffic"
                    raise MeshcastError(f"No round came within {args.timeout} s: {advice}.") from None
                await rounds_may_start.wait()
                if not args.alerts and args.json:
                    print_json(whole.links.values() if args.links else whole.predictions.values())
                elif not args.alerts:
                    show(whole, routers=0 if args.links else args.top, links=args.top)

    settings, rounds_may_start = Settings.from_environment(), asyncio.Event()
    await check_broker(settings)
    if sys.stderr.isatty():
        warn(f"Waiting for forecasts on {settings.topic('rounds')}. Ctrl-C stops.")
    if args.json and not args.alerts:
        rounds_may_start.set()
        await print_rounds()
    else:
        await until_one_ends(print_rounds(), print_alerts())
