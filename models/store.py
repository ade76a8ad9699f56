"""Model files: safetensors with a version, the constructor's arguments and a checksum. Never pickle.

Version 1 holds a network for the hour ahead. Version 2 may hold one for the day ahead beside it.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from models.errors import ModelError
from models.meshhstgt.day import DayNetwork
from models.network import Network
from models.registry import ARCHITECTURES, DEFAULT_ARCH, network_class

BUNDLED = Path(__file__).parent / "meshhstgt" / "weights.safetensors"
VERSION = 2
DAY_PREFIX = "day/"
MAX_FILE_BYTES = 2**30
REMEDY = "use a file written by `meshcast train`"


def checksum(tensors: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(_packed(tensors))).hexdigest()


def _packed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write atomically: a reader, or a crash, finds the old file or the new one, whole."""
    header = {**header, "kind": kind, "version": VERSION, "checksum": checksum(tensors)}
    content = safetensors.torch.save(_packed(tensors), {"meshcast": json.dumps(header)})
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise ModelError(f"Cannot write {path} ({error.strerror}); choose another path.") from error
    finally:
        if os.path.exists(partial):
            partial.unlink()


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header of a file from `write_tensors`, checked."""
    if not os.path.isfile(path):
        raise ModelError(f"There is no {kind} file at {path}; {REMEDY}.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for a {kind}; {REMEDY}.")
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["meshcast"])
            # Copied, so that overwriting the file cannot change a running model.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        found_kind, version, expected = header["kind"], header["version"], header["checksum"]
    except OSError as error:
        raise ModelError(f"Cannot read {path} ({error}); check its permissions.") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} is damaged or is not a Meshcast {kind}; {REMEDY}.") from error
    if found_kind != kind:
        raise ModelError(f"{path} is a {found_kind!r} file, not a {kind}; {REMEDY}.")
    if version not in range(1, VERSION + 1):
        raise ModelError(
            f"{path} has format {version!r}, not 1 to {VERSION}; use the Meshcast that wrote it."
        )
    if checksum(tensors) != expected:
        raise ModelError(f"{path} is damaged (its checksum is wrong); copy or train it again.")
    return tensors, header


def _is_finite(tensors: Mapping[str, Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors.values())


def weights(network: Network, day: Network | None = None) -> dict[str, Tensor]:
    """The tensors of a model file."""
    return {**network.state_dict(), **(day.state_dict(prefix=DAY_PREFIX) if day else {})}


def save(
    network: Network,
    path: Path,
    notes: Mapping[str, Any] | None = None,
    *,
    day: Network | None = None,
    half: bool = False,
) -> None:
    """`notes` (JSON values) say where the weights came from; `half` stores them in 16 bits."""
    tensors = weights(network, day)
    if half:
        tensors = {
            name: value.half() if value.is_floating_point() else value for name, value in tensors.items()
        }
    if not _is_finite(tensors):
        raise ModelError(f"The weights are not finite, so {path} was not written; train at a lower rate.")
    header = {"arch": network.arch, "config": network.config, "day": day and day.config, "notes": notes}
    write_tensors(path, "model", tensors, header)


def load_horizons(path: Path | None = None) -> tuple[Network, Network | None]:
    """The networks in `path`, or the bundled ones, on the CPU: for the hour ahead, and for the day if any."""
    path = path or BUNDLED
    tensors, header = read_tensors(path, "model")
    if (arch := str(header.get("arch"))) not in ARCHITECTURES:
        raise ModelError(f"{path} holds an unknown architecture, {arch!r}; use the Meshcast that wrote it.")
    if not _is_finite(tensors):
        raise ModelError(f"{path} holds weights that are not finite; train it again.")
    build = network_class(arch)
    # Version 1 came before the default network had its analogues.
    options = {"analogues": False} if (header["version"], arch) == (1, DEFAULT_ARCH) else {}
    for_day = {
        name.removeprefix(DAY_PREFIX): tensors.pop(name) for name in [*tensors] if name.startswith(DAY_PREFIX)
    }
    try:
        with torch.random.fork_rng(devices=[]):
            network = build(**header["config"], **options).eval()
            day = DayNetwork(**header["day"]).eval() if for_day else None
        network.load_state_dict(tensors)
        if day:
            day.load_state_dict(for_day)
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"The weights in {path} do not fit the {arch} network; train it again.") from error
    return network, day


def load(path: Path | None = None) -> Network:
    """The network for the hour ahead."""
    return load_horizons(path)[0]


def bundled_day() -> Network:
    """What stands in for the day network of a file that has none."""
    day = load_horizons()[1]
    if day is None:
        raise ModelError(f"{BUNDLED} has no weights for the day ahead; install Meshcast again.")
    return day
