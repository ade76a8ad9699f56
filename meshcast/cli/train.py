"""`meshcast train`: fine-tune a model on a data set, or train one from scratch."""

from __future__ import annotations

import argparse
import hashlib
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from meshcast.cli.learning_options import add_dataset_arguments, load_dataset, positive, seed
from meshcast.cli.output import prepare_output
from meshcast.cli.progress import progress, warn
from models.registry import ARCHITECTURES, DEFAULT_ARCH, network_class
from schemas.times import iso, to_ms

if TYPE_CHECKING:
    from meshcast.learning.train import Job
    from models.network import Network
    from models.panel import Panel
    from models.training import Progress


def configure(parser: argparse.ArgumentParser) -> None:
    add_dataset_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="M", help="the model file to write")
    parser.add_argument("--until", type=timestamp, metavar="T", help="use only data before this time")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--arch", choices=ARCHITECTURES, help="train this network from scratch")
    start.add_argument("--model", type=Path, help="fine-tune this file rather than the bundled model")
    parser.add_argument(
        "--minutes", type=positive(float), default=5.0, metavar="N", help="for the whole command (5)"
    )
    parser.add_argument("--seed", type=seed, default=1, help="for weights and batches (1)")


def timestamp(text: str) -> int:
    try:
        return to_ms(text) // 1000
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from error


def run(args: argparse.Namespace) -> None:
    deadline = time.monotonic() + 60 * args.minutes
    prepare_output(args.out)
    from meshcast.learning.train import Job
    from models import store

    network, panel = _prepare(args)
    checkpoint = _checkpoint_path(args.out, network, panel, args.seed)
    if checkpoint.exists():
        warn(f"Resuming from {checkpoint}.")
    with _reporting(checkpoint) as report:
        job = Job(panel, deadline, checkpoint, args.seed, report)
        network, summary = _from_scratch(network, job) if args.arch else _fine_tune(network, job)
    until_s = panel.start_s + len(panel.values) * panel.window_s
    store.save(network, args.out, {"until": iso(until_s), "seed": args.seed, "summary": summary})
    checkpoint.unlink(missing_ok=True)
    print(f"{summary}\nWrote {args.out}; use it with --model or MESHCAST_MODEL.")


def _prepare(args: argparse.Namespace) -> tuple[Network, Panel]:
    import torch

    from meshcast.learning.sample import sample_routers
    from meshcast.learning.train import split
    from models import store
    from models.device import choose_device
    from models.forecaster import NetworkForecaster
    from streams.settings import Settings

    device = choose_device(Settings.from_environment().device)
    panel = load_dataset(args).panel(args.until)
    _, validation = split(panel)
    torch.manual_seed(args.seed)
    network = (
        network_class(args.arch).for_panel(panel.until(validation[0]))
        if args.arch
        else store.load(args.model)
    )
    if network.arch == DEFAULT_ARCH:
        panel = sample_routers(panel, args.seed)
    else:
        # This refuses a model that is tied to other routers or to another window length.
        NetworkForecaster(network).forecast(panel.context(validation[0]))
    warn(f"Training {network.arch} on {len(panel.node_ids):,} routers, for up to {args.minutes:g} minutes.")
    return network.to(device), panel


def _checkpoint_path(out: Path, network: Network, panel: Panel, seed: int) -> Path:
    """Named after its inputs: resuming another run could bring in data from beyond --until."""
    from models.store import checksum

    digest = hashlib.sha256(f"{checksum(network.state_dict())} {panel.start_s} {seed}".encode())
    digest.update(panel.values.tobytes())
    return out.with_name(f"{out.name}.{digest.hexdigest()[:8]}.checkpoint")


@contextmanager
def _reporting(checkpoint: Path) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal; in a log, a line for each tenth."""
    tenths = 0

    def report(now: Progress) -> None:
        nonlocal tenths
        show(now.done)
        if int(now.done * 10) > tenths and not sys.stderr.isatty():
            tenths = int(now.done * 10)
            warn(f"{now.done:.0%} done: step {now.step:,}, loss {now.loss:.4f}")

    try:
        with progress("Training") as show:
            yield report
    except KeyboardInterrupt:
        if checkpoint.exists():
            warn("Interrupted; the same command resumes from the last checkpoint.")
        raise


def _from_scratch(network: Network, job: Job) -> tuple[Network, str]:
    from meshcast.learning.train import from_scratch

    done, scores = from_scratch(network, job)
    if not done.best_step:
        warn("Training did not improve on the random starting weights; give it more --minutes or more data.")
    return network, (
        f"Trained {network.arch} to step {done.step:,}, and kept step {done.best_step:,}: on the newest "
        f"span its MAE is {scores.mae:.3f} times the last value's."
    )


def _fine_tune(start: Network, job: Job) -> tuple[Network, str]:
    from meshcast.learning.tables import scores_table
    from meshcast.learning.train import fine_tune

    network, done, verdict = fine_tune(start, job)
    table = scores_table({"starting model": verdict.before, "fine-tuned": verdict.after})
    choice = "fine-tuned model: its" if verdict.accepted else "starting model: the fine-tuned one's"
    return network, f"{table}\n\nTraining steps: {done.step:,}.\nKept the {choice} {verdict.reason}."
