"""Arguments that `backtest`, `train` and `evaluate` share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from streams.errors import MeshcastError

if TYPE_CHECKING:
    from meshcast.learning.dataset import Dataset


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="a folder that holds traffic.parquet")
    parser.add_argument("--mesh", help="which mesh to use, if the data set holds several")


def load_dataset(args: argparse.Namespace) -> Dataset:
    from meshcast.cli.inputs import read_dataset_argument
    from meshcast.cli.offline import warn_of
    from meshcast.learning.dataset import Dataset

    return Dataset.of(read_dataset_argument(args.dataset), args.mesh, warn_of)


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def seed(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**32:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to {2**32 - 1}")
    return value


def prepare_output(path: Path) -> None:
    """Fail before the long work rather than after it."""
    if path.is_dir():
        raise MeshcastError(f"{path} is a folder; give --out the name of a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise MeshcastError(
            f"Cannot write in {path.parent} ({error.strerror}); choose another --out."
        ) from error
