"""Arguments that `train` and `evaluate` share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meshcast.learning.dataset import Dataset


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="a folder that holds traffic.parquet")
    parser.add_argument("--mesh", help="which mesh to use, if the data set holds several")


def load_dataset(args: argparse.Namespace) -> Dataset:
    from meshcast.learning.dataset import Dataset

    return Dataset.read([args.dataset], args.mesh)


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
