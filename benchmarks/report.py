"""The table of results, and its place in the docs."""

import platform
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

DOC = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADINGS = "| Measure | Now | Commit 42535cf | Goal | Least |\n| --- | --- | --- | --- | --- |"
GIB = 2**30


class WrongResult(Exception):
    """A program's output was not what its input calls for, so its timing means nothing."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongResult(otherwise)


@dataclass
class Row:
    measure: str
    now: str
    released: str = ""
    goal: str = ""
    least: str = ""
    meets: tuple[bool | None, bool | None] = None, None
    """The goal, and the least that is accepted."""
    leads: bool = False
    """Whether it is one of the few that a user needs."""

    def __str__(self) -> str:
        marks = ("" if met is None else ": met" if met else ": **missed**" for met in self.meets)
        goal, least = (bound + mark for bound, mark in zip((self.goal, self.least), marks, strict=True))
        return f"| {self.measure} | {self.now} | {self.released} | {goal} | {least} |"


def at_most(value: float, goal: float, least: float) -> tuple[bool, bool]:
    return bool(value <= goal), bool(value <= least)


def at_least(value: float, goal: float, least: float) -> tuple[bool, bool]:
    return bool(value >= goal), bool(value >= least)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{named[1] if named else platform.machine()}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )


def write(results: Mapping[str, list[Row]], order: Sequence[str], conditions: str) -> None:
    """Replace these sections' rows in the page. Each line there ends with its section's name, hidden."""
    page, is_whole = DOC.read_text(), results.keys() >= set(order)

    def replace(block: str, new: Callable[[str], str]) -> str:
        pattern = rf"(?s)(?<=<!-- {block} -->\n).*?(?=<!-- end -->)"
        return re.sub(pattern, lambda old: new(old[0]), page, count=1)

    def table(old: str, leads: bool) -> str:
        lines = [HEADINGS]
        for name in order:
            tag = f"<!-- {name} --> |"
            fresh = [str(row)[:-1] + tag for row in results.get(name, ()) if row.leads == leads]
            lines += fresh if name in results else [line for line in old.splitlines() if line.endswith(tag)]
        return "\n".join(lines) + "\n\n"

    page = replace("leading rows", lambda old: table(old, leads=True))
    page = replace("other rows", lambda old: table(old, leads=False))
    apart = f"The rows of {', '.join(f'`{name}`' for name in results)} are from one run: "
    DOC.write_text(replace("conditions", lambda old: f"{'' if is_whole else old + apart}{conditions}\n"))


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
