"""Choosing where a network runs, and in what precision."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from models.errors import ModelError

log = logging.getLogger(__name__)

Each = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Does some work on each of some pieces, and returns the results in order."""
# More would mostly wait for Python's lock.
MOST_THREADS = 8


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or CUDA if there is a GPU that works, or else the CPU."""
    gpus = 0 if name == "cpu" else torch.cuda.device_count()
    known = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name and name not in known:
        raise ModelError(f"There is no device {name!r} here; choose one of {', '.join(known)}.")
    device = torch.device(name or ("cuda" if gpus else "cpu"))
    if device.type == "cpu" or not (fault := _fault(device)):
        return device
    if name:
        raise ModelError(f"This build of torch cannot run on {name} ({fault}); choose cpu.")
    log.warning("This build of torch cannot run on the GPU (%s), so the CPU is used.", fault)
    return torch.device("cpu")


def _fault(device: torch.device) -> str | None:
    """Torch lists a GPU that is too old or too new for its kernels, and fails only once one of them runs."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def in_turn(work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    return list(map(work, pieces))


def side_by_side(threads: int, work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    """An `Each` for inference on a CPU, where a piece's tensors are too small to be worth sharing out."""

    def use_one_core() -> None:
        # Torch gives a thread the process's default at its first use, so that has to come first.
        torch.get_num_threads()
        torch.set_num_threads(1)

    if min(threads, len(pieces)) < 2:
        return in_turn(work, pieces)
    try:
        with ThreadPoolExecutor(min(threads, MOST_THREADS), initializer=use_one_core) as pool:
            return list(pool.map(lambda piece: torch.inference_mode()(work)(piece), pieces))
    finally:
        torch.set_num_threads(threads)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """bfloat16 matrix products. It has float32's range, so no loss scaling is due."""
    enabled = (on_cpu or device.type == "cuda") and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)
