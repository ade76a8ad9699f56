"""Choosing where a network runs, and in what precision."""

import logging

import torch

from models.errors import ModelError

log = logging.getLogger(__name__)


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


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """bfloat16 matrix products. It has float32's range, so no loss scaling is due."""
    enabled = (on_cpu or device.type == "cuda") and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)
