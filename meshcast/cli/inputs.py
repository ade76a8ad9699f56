"""The INPUT arguments that several commands share."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from streams.ingest.options import CHOICES, FORMATS, Options

DEFAULT_MESH_MEANS = "the mesh of records that name none"


def add_input_arguments(parser: argparse.ArgumentParser, mesh_means: str = DEFAULT_MESH_MEANS) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file, a data set's folder, or - for stdin"
    )
    group = add_source_arguments(parser, mesh_means=mesh_means)
    group.add_argument("--node-id", metavar="ID", help="the router of files that name none")
    group.add_argument("--dates", choices=CHOICES["dates"], help="how to read 01/02/24")
    group.add_argument(
        "--decimal", choices=CHOICES["decimal"], help="the decimal mark, where 1,234 is unclear"
    )
    group.add_argument(
        "--timezone", metavar="ZONE", help="of origins and tables' times with no offset (default: UTC)"
    )
    group.add_argument("--unit", help="of rates in a table that gives none, such as bit/s, Mbit/s or B/s")


def add_source_arguments(
    parser: argparse.ArgumentParser, formats: bool = True, mesh_means: str = DEFAULT_MESH_MEANS
) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("reading")
    if formats:
        choices = f"one of {', '.join(FORMATS)} (default: recognised from the content)"
        group.add_argument("--format", type=str.lower, choices=FORMATS, metavar="NAME", help=choices)
    group.add_argument(
        "--inventory", type=Path, metavar="CSV", help="gains, positions, capacities and aliases"
    )
    group.add_argument("--mesh", metavar="NAME", help=mesh_means)
    return group


def add_horizon_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "the next 12 windows, or the busiest window of each of the next 24 hours (default: hour)"
    parser.add_argument("--horizon", choices=("hour", "day"), default="hour", help=meaning)


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "a model file (default: MESHCAST_MODEL, or else the bundled one)"
    parser.add_argument("--model", type=Path, metavar="M", help=meaning)


def options_of(args: argparse.Namespace) -> Options:
    return Options(**reading(args))


def reading(args: argparse.Namespace) -> dict[str, Any]:
    """The options on reading that were given, as keywords of the Python API."""
    do_without_pandas()
    given = {option.name: getattr(args, option.name, None) for option in fields(Options)}
    return {name: value for name, value in given.items() if value is not None}


def do_without_pandas() -> None:
    """Arrow imports pandas on first use, only to recognise its types, which doubles a small job's time.

    Having failed once, it tries again only when asked for a data frame.
    """
    import pyarrow as pa

    class Veto:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, veto := Veto())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(veto)
