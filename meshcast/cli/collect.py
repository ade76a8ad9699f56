"""meshcast collect"""

import argparse
from pathlib import Path

from meshcast.cli.inputs import add_source_arguments, options_of
from meshcast.cli.progress import warn
from meshcast.cli.publish import add_stdout_argument
from streams.errors import MeshcastError

MAX_ENDPOINTS = 20_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("urls", nargs="*", metavar="URL", help="http://, https:// or file://")
    parser.add_argument("--urls", dest="url_file", type=Path, metavar="FILE", help="more of them, one a line")
    parser.add_argument(
        "--interval", type=seconds, default=60, metavar="S", help="between polls (default: 60)"
    )
    parser.add_argument(
        "--timeout", type=seconds, default=10, metavar="S", help="for one reply (default: 10)"
    )
    parser.add_argument("--once", action="store_true", help="poll once, and fail if any endpoint does")
    parser.add_argument(
        "--poll-time", action="store_true", help="ignore Prometheus exporters' clocks, where they are not set"
    )
    add_stdout_argument(parser)
    add_source_arguments(parser)


def seconds(text: str) -> float:
    if not 0.1 <= float(text) <= 86_400:
        raise argparse.ArgumentTypeError("should be from 0.1 to 86400 seconds")
    return float(text)


def run(args: argparse.Namespace) -> None:
    import asyncio
    import resource
    import signal
    from contextlib import suppress

    from meshcast.inputs import concerns, plural
    from streams.ingest.polling.fetch import Endpoint
    from streams.ingest.polling.poller import Poller
    from streams.ingest.resolver import Resolver
    from streams.runtime.kafka.sink import open_sink
    from streams.settings import Settings

    lines = args.url_file.read_text("utf-8-sig", "replace").splitlines() if args.url_file else []
    urls = dict.fromkeys(url for url in map(str.strip, args.urls + lines) if url and not url.startswith("#"))
    if not 0 < len(urls) <= MAX_ENDPOINTS:
        raise MeshcastError(f"Give from 1 to {MAX_ENDPOINTS:,} URLs, such as http://10.0.0.1:9100/metrics.")
    endpoints, resolver = list(map(Endpoint, urls)), Resolver(options_of(args))
    settings = Settings.from_environment()
    # Every endpoint may hold a socket at once.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def collect() -> int:
        # A collector outlasts a broker's outage; its counters make up for the polls that it missed.
        async with open_sink(settings, args.stdout, 60 if args.once else None) as sink:
            if not args.once:
                warn(f"Polling {plural(len(endpoints), 'endpoint')} every {args.interval:g} s; Ctrl-C stops.")
            poller = Poller(resolver, sink.send, args.timeout, warn, concerns)
            polling = asyncio.create_task(poller.run(endpoints, None if args.once else args.interval))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, polling.cancel)
            await asyncio.wait([polling])
            warn(sink.summary())
            return 0 if polling.cancelled() else polling.result()

    if failed := asyncio.run(collect()):
        raise MeshcastError(f"{failed:,} of {plural(len(endpoints), 'endpoint')} gave nothing usable.")
