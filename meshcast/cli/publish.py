"""meshcast publish"""

import argparse

from meshcast.cli.inputs import add_input_arguments, reading
from meshcast.cli.progress import progress, warn


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_stdout_argument(parser)


def add_stdout_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stdout", action="store_true", help="print the records as JSON Lines, with no broker"
    )


def run(args: argparse.Namespace) -> None:
    import asyncio

    from meshcast.inputs import Recording
    from streams.runtime.kafka.sink import open_sink
    from streams.settings import Settings

    settings, inputs = Settings.from_environment(), Recording.read(args.inputs, **reading(args)).inputs
    if inputs.window_s not in (None, settings.window_s) and not args.stdout:
        warn(
            f"The data set's step is {inputs.window_s} s, but windows are {settings.window_s} s long:"
            f" run the worker with MESHCAST_WINDOW_S={inputs.window_s}, or its forecasts will differ."
        )

    async def publish() -> None:
        async with open_sink(settings, args.stdout) as sink:
            with progress("Publishing") as advance:
                await sink.send(inputs.batches, advance)
        (warn if args.stdout else print)(sink.summary())

    asyncio.run(publish())
