"""meshcast forecast"""

import argparse
from pathlib import Path

from meshcast.cli.inputs import add_input_arguments
from meshcast.cli.offline import NO_WINDOWS, read_job, warn_of, write
from meshcast.cli.progress import warn
from streams.errors import MeshcastError


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "--origin", metavar="T", help="when the forecast starts (default: the end of the newest window)"
    )
    parser.add_argument("--model", metavar="M", type=Path, help="a model file (default: the bundled one)")


def run(args: argparse.Namespace) -> None:
    from streams.rounds.forecast import encode, forecast
    from streams.rounds.outlook import assess
    from streams.rounds.replay import replay

    job = read_job(args)
    origin_s = None if args.origin is None else read_origin(args.origin, job.window_s)
    meshes = replay(job.batches, job.window_s, job.settings.interfaces, origin_s, warn_of)
    spans = [(mesh, span) for mesh in meshes.values() if (span := mesh.span_s())]
    contexts = [(mesh, mesh.context(origin_s or end_s)) for mesh, (_, end_s) in spans]
    if not any(context.node_ids for _, context in contexts):
        before = f"The input has no traffic in the two weeks before {args.origin}: choose another --origin."
        raise MeshcastError(NO_WINDOWS if origin_s is None else before)

    from models.forecaster import load_forecaster

    forecaster = load_forecaster(args.model or job.settings.model, job.settings.device)
    for mesh, context in contexts:
        if context.node_ids:
            outlook = assess(mesh, forecast(mesh, context, forecaster), job.settings.mesh_interfaces)
            for prediction in outlook.predictions(revision=0):
                write(encode(prediction) + b"\n")


def read_origin(text: str, window_s: int) -> int:
    from schemas.times import EARLIEST_MS, LATEST_MS, iso, to_ms

    try:
        origin_ms = to_ms(text)
    except ValueError:
        origin_ms = 0
    if not EARLIEST_MS <= origin_ms < LATEST_MS:
        raise MeshcastError(f"--origin cannot be {text!r}: give a time such as 2026-03-01T12:00:00Z.")
    origin_s = origin_ms // 1000 // window_s * window_s
    if origin_s * 1000 != origin_ms:
        warn(f"Forecasting from {iso(origin_s)}, the start of the window that holds --origin.")
    return origin_s
