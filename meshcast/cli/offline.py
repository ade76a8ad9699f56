"""What the commands that need no broker share."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from meshcast.cli.inputs import read_arguments
from meshcast.cli.progress import warn

if TYPE_CHECKING:
    from streams.batch import Batch, Refusal
    from streams.settings import Settings

NO_WINDOWS = "The input gives no window: it needs a rate, or two readings of a counter at most an hour apart."


class Job(NamedTuple):
    batches: list[Batch]
    window_s: int
    settings: Settings


def read_job(args: argparse.Namespace) -> Job:
    from streams.settings import Settings

    settings = Settings.from_environment()
    inputs = read_arguments(args)
    return Job(inputs.batches, inputs.window_s or settings.window_s, settings)


def warn_of(refusals: list[Refusal]) -> None:
    for reason, count in Counter(refusal.reason for refusal in refusals).items():
        warn(f"Refused {count:,} records. {reason}")


def write(data: bytes | memoryview) -> None:
    sys.stdout.buffer.write(data)
