"""`meshcast train`: fine-tune a model on a data set, or train one from scratch."""

import argparse
import hashlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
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
    from meshcast.learning.train import MIN_DAYS, Job, day_job
    from models import store

    network, day, panel = _prepare(args)
    checkpoint = _checkpoint_path(args.out, store.checksum(store.weights(network, day)), panel, args.seed)
    if checkpoint.exists():
        warn(f"Resuming from {checkpoint}.")
    job = Job(panel, deadline, checkpoint, args.seed)
    for_day = day_job(job) if day else None
    day_summary = f"Unchanged: tuning it takes {MIN_DAYS + 1} days of whole hours in which traffic varies."
    if day and for_day:
        day, day_summary = _fine_tune(day, for_day)
    network, summary = _from_scratch(network, job) if args.arch else _fine_tune(network, job)
    if day:
        summary = f"An hour ahead\n\n{summary}\n\nA day ahead\n\n{day_summary}\n"
    until_s = panel.start_s + len(panel.values) * panel.window_s
    store.save(network, args.out, {"until": iso(until_s), "seed": args.seed, "summary": summary}, day=day)
    for each in job, for_day or job:
        each.checkpoint.unlink(missing_ok=True)
    print(f"{summary}\nWrote {args.out}; use it with --model or MESHCAST_MODEL.")


def _prepare(args: argparse.Namespace) -> tuple[Network, Network | None, Panel]:
    """The networks to start from, for the hour and for the day ahead, and the data."""
    import torch

    from meshcast.learning.spans import sample_routers
    from meshcast.learning.train import split
    from models import store
    from models.device import choose_device
    from models.forecaster import NetworkForecaster
    from streams.settings import Settings

    device = choose_device(Settings.from_environment().device)
    panel = load_dataset(args).panel(args.until)
    _, validation = split(panel)
    torch.manual_seed(args.seed)
    if args.arch:
        network, day = network_class(args.arch).for_panel(panel.until(validation[0])), None
    else:
        network, day = store.load_horizons(args.model)
        day = (day or store.bundled_day()).to(device)
    if network.arch == DEFAULT_ARCH:
        panel = sample_routers(panel, args.seed)
    else:
        # This refuses a model that is tied to other routers or to another window length.
        NetworkForecaster(network).forecast(panel.context(validation[0]))
    warn(f"Training {network.arch} on {len(panel.node_ids):,} routers, for up to {args.minutes:g} minutes.")
    return network.to(device), day, panel


def _checkpoint_path(out: Path, weights: str, panel: Panel, seed: int) -> Path:
    """Named after its inputs: resuming another run could bring in data from beyond --until."""
    digest = hashlib.sha256(f"{weights} {panel.start_s} {seed}".encode())
    digest.update(panel.values.tobytes())
    return out.with_name(f"{out.name}.{digest.hexdigest()[:8]}.checkpoint")


@contextmanager
def _reporting(job: Job) -> Iterator[Job]:
    """`job`, showing its progress: a bar on a terminal; in a log, a line for each tenth."""
    tenths = 0

    def report(now: Progress) -> None:
        nonlocal tenths
        show(now.done)
        if int(now.done * 10) > tenths and not sys.stderr.isatty():
            tenths = int(now.done * 10)
            warn(f"{now.done:.0%} done: step {now.step:,}, loss {now.loss:.4f}")

    try:
        with progress(f"Training the {job.panel.horizon.name} ahead") as show:
            yield replace(job, report=report)
    except KeyboardInterrupt:
        if job.checkpoint.exists():
            warn("Interrupted; the same command resumes from the last checkpoint.")
        raise


def _from_scratch(network: Network, job: Job) -> tuple[Network, str]:
    from meshcast.learning.train import from_scratch

    with _reporting(job) as shown:
        done, scores = from_scratch(network, shown)
    if not done.best_step:
        warn("Training did not improve on the random starting weights; give it more --minutes or more data.")
    return network, (
        f"Trained {network.arch} to step {done.step:,}, and kept step {done.best_step:,}: on the newest "
        f"span its MAE is {scores.mae:.3f} times the last value's."
    )


def _fine_tune(start: Network, job: Job) -> tuple[Network, str]:
    from meshcast.learning.tables import scores_table
    from meshcast.learning.train import fine_tune

    with _reporting(job) as shown:
        network, done, verdict = fine_tune(start, shown)
    table = scores_table({"starting model": verdict.before, "fine-tuned": verdict.after})
    choice = "fine-tuned model: its" if verdict.accepted else "starting model: the fine-tuned one's"
    return network, f"{table}\n\nTraining steps: {done.step:,}.\nKept the {choice} {verdict.reason}."
