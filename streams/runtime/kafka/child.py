"""Child processes that cannot outlive their parent."""

import asyncio
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# The pipe closes however the parent ends, `kill -9` included, when no handler of its own would run.
WATCHDOG = "trap '' INT TERM HUP; read _; kill -9 \"$0\""


class Child:
    """A running program whose output is appended to `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd=log.parent,
            )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self, patience_s: float = 30) -> int:
        """Ask it to end, kill it if it has not within `patience_s`, and return its exit status."""
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience_s)
        finally:
            self.kill()
        return self.process.returncode

    def kill(self) -> None:
        self.process.kill()
        with self._watchdog:
            self._watchdog.kill()
        self.process.wait()


def exit_on_termination() -> None:
    """Let SIGTERM and a closed terminal unwind the stack as Ctrl-C does, so that children stop in order."""
    # A shell script starts its background jobs with SIGINT ignored, and Ctrl-C would leave them running.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, exit_soon)


def exit_soon(*_: object) -> None:
    """An exception from a signal handler is lost if it lands in a finaliser, as it may during an import."""
    try:
        asyncio.get_running_loop().call_soon_threadsafe(sys.exit, 0)
    except RuntimeError:
        sys.exit(0)


def free_port(wanted: int = 0) -> int:
    """Return `wanted`, or any port for 0. Raises OSError if it is taken on loopback."""
    with socket.create_server(("127.0.0.1", wanted)) as listener:
        return int(listener.getsockname()[1])
