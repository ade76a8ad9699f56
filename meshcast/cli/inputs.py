"""The INPUT arguments that several commands share."""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from meshcast.cli.progress import warn
from streams.errors import MeshcastError
from streams.ingest.options import FORMATS, Options

if TYPE_CHECKING:
    from streams.batch import Refusal
    from streams.ingest.inputs import Inputs

MAX_CAUSES = 10
MAX_NAMES = 3


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file, a data set's folder, or - for stdin"
    )
    group = add_source_arguments(parser)
    group.add_argument("--node-id", metavar="ID", help="the router of files that name none")
    group.add_argument(
        "--dates", choices=("day-first", "month-first", "year-first"), help="how to read 01/02/24"
    )
    group.add_argument(
        "--decimal", choices=("point", "comma"), help="the decimal mark, where 1,234 is unclear"
    )
    group.add_argument(
        "--timezone", metavar="ZONE", help="of a table's times that have no offset (default: UTC)"
    )
    group.add_argument("--unit", help="of rates in a table that gives none, such as bit/s, Mbit/s or B/s")


def add_source_arguments(parser: argparse.ArgumentParser, formats: bool = True) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("reading")
    if formats:
        choices = f"one of {', '.join(FORMATS)} (default: recognised from the content)"
        group.add_argument("--format", type=str.lower, choices=FORMATS, metavar="NAME", help=choices)
    group.add_argument(
        "--inventory", type=Path, metavar="CSV", help="gains, positions, capacities and aliases"
    )
    group.add_argument("--mesh", metavar="NAME", help="the mesh of records that name none")
    return group


def options_of(args: argparse.Namespace) -> Options:
    return Options(**{option.name: getattr(args, option.name, option.default) for option in fields(Options)})


def read_arguments(args: argparse.Namespace) -> Inputs:
    """Read `args.inputs`, warn of what was refused or assumed, and fail if nothing was usable."""
    return read_usable(args.inputs, options_of(args))


def read_dataset_argument(path: str | Path) -> Inputs:
    return read_usable([path], Options())


def read_usable(paths: Sequence[str | Path], options: Options) -> Inputs:
    from streams.ingest.inputs import read_inputs

    do_without_pandas()
    inputs = read_inputs(paths, options)
    require_usable(inputs)
    for message in concerns(inputs):
        warn(message)
    return inputs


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


def require_usable(inputs: Inputs) -> None:
    if not inputs.batches:
        nothing = f"It gives no router's traffic, position or links in a known format: {', '.join(FORMATS)}."
        cause = next(refusal_lines(inputs, inputs.refusals), nothing)
        raise MeshcastError(f"The input holds no usable record. {cause}")


def concerns(inputs: Inputs) -> Iterator[str]:
    from streams.ingest.collectors.links import UNKNOWN_NEIGHBOR

    yield from inputs.warnings
    yield from refusal_lines(inputs, inputs.refusals)
    for code, count in sorted(inputs.repairs.items()):
        if code == UNKNOWN_NEIGHBOR:
            fix = "if they are routers, add their data, or their MACs to an inventory's aliases"
            yield f"Left out {plural(count, 'link')} to addresses of no known router: {fix}."
        elif code.startswith("unusable_"):
            field = code.removeprefix("unusable_")
            yield f"Left {field} out of {plural(count, 'record')}: not a possible value."


def refusal_lines(inputs: Inputs, refusals: Sequence[Refusal]) -> Iterator[str]:
    """One line for each cause, the commonest first."""
    causes: dict[str, list[Refusal]] = defaultdict(list)
    for refusal in refusals:
        causes[refusal.code].append(refusal)
    for group in sorted(causes.values(), key=len, reverse=True)[:MAX_CAUSES]:
        routers = list(dict.fromkeys(refusal.node_id for refusal in group if refusal.node_id))
        whose = f" of {some(routers)}" if routers else ""
        place = inputs.locate(group[0].position)
        yield f"Refused {plural(len(group), 'record')}{whose}, first at {place}: {group[0].reason}"
    if len(causes) > MAX_CAUSES:
        yield f"Refused {plural(len(refusals), 'record')} in all, for {len(causes)} causes."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str]) -> str:
    """The first few names, quoted so that none can pass for a terminal's control codes."""
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return ", ".join(map(repr, names[:MAX_NAMES])) + more
