"""meshcast plan"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meshcast.cli.inputs import add_input_arguments, add_model_argument, reading
from meshcast.cli.output import check_table_name, table_file
from meshcast.cli.progress import printable, warn

if TYPE_CHECKING:
    from meshcast.planning import Plan

HEADINGS = ("Link", "Capacity", "95th percentile", "Over 80%", "Growth", "Tomorrow's peak", "Worst failure")
LEGEND = """\
Percentages are of a link's tightest limit. Growth is for a week, and needs eight days of history.
The worst failure comes with the 95th percentile that it would give the link.
A capacity with ? is a guess, and a load with ~ an estimate: `meshcast check` says how to mend either."""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_model_argument(parser)
    parser.add_argument("--top", type=int, default=25, metavar="N", help="print this many links; 0 for all")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write every link to a .csv or .parquet file"
    )


def run(args: argparse.Namespace) -> None:
    from meshcast.api import plans

    check_table_name(args.out)
    with table_file(args.out) as add_rows:
        for plan in plans(args.inputs, args.model, **reading(args)):
            add_rows(plan.table)
            print(*describe(plan, args.top if args.top > 0 else None), "", sep="\n")
    print(LEGEND)
    if args.out:
        warn(f"Wrote every link to {args.out}.")


def describe(plan: Plan, top: int | None) -> Iterator[str]:
    from meshcast.inputs import plural, some
    from schemas.times import iso

    shown = plan.table.drop_columns("tomorrow_peak_at").slice(0, top).to_pylist()
    which = f"the fullest {len(shown):,} of " * (len(shown) < len(plan.table))
    span = f"from {iso(plan.first_s)} to {iso(plan.end_s)}"
    yield f"Mesh {plan.mesh!r}: {which}{plural(len(plan.table), 'link')}, {span}\n"
    rows = [HEADINGS, *map(cells, shown)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for link, *figures, failure in rows:
        yield "  ".join(
            [link.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=False), failure]
        ).rstrip()
    yield "\nFailures that cut routers off:" if plan.cuts else "\nNo single failure cuts a router off."
    for cut in plan.cuts[:top]:
        names = list(cut.cut_off)
        yield f"  {printable(str(cut))} cuts off {plural(len(names), 'router')}: {some(names)}"
    if top and len(plan.cuts) > top:
        yield f"  and {len(plan.cuts) - top:,} more"


def cells(link: dict[str, Any]) -> tuple[str, ...]:
    from schemas.outputs import GUESSED_SOURCES
    from schemas.units import rate

    def load(bps: str, share: str) -> str:
        if link[bps] is None:
            return "unknown"
        return f"{'~' * (link['basis'] == 'estimated')}{rate(link[bps])} {link[share]:4.0%}"

    hours, growth, failure = link["hours_over_80"], link["growth_per_week"], link["worst_failure"]
    return (
        printable(f"{link['source']} - {link['target']}"),
        f"{'?' * (link['capacity_source'] in GUESSED_SOURCES)}{rate(link['capacity_bps'])}",
        load("p95_bps", "p95_utilisation"),
        "" if hours is None else f"{hours:,.1f} h",
        "" if growth is None else f"{growth:+z.0%}",
        load("tomorrow_peak_bps", "tomorrow_utilisation"),
        f"{link['failure_utilisation']:4.0%} without {printable(failure)}" if failure else "",
    )
