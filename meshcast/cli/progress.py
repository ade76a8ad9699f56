"""Progress bars and warnings, on standard error, and names that are safe to show on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def warn(message: str) -> None:
    print(f"meshcast: {message}", file=sys.stderr)


def printable(text: str) -> str:
    """A name must not pass for a terminal's control codes."""
    return "".join(character if character.isprintable() else "?" for character in text)


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done, from 0 to 1. Only a terminal is shown a bar."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=1.0)
        yield lambda share: bar.update(task, completed=share)
