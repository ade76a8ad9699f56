import os

import pytest
import safetensors.torch
import torch

from models import store
from models.device import choose_device
from models.errors import ModelError
from models.forecaster import load_forecaster
from models.meshhstgt.day import DayNetwork
from models.meshhstgt.network import MeshHSTGT


@pytest.fixture
def small():
    return MeshHSTGT(width=16, hidden=8, blocks=(0, 0))


@pytest.fixture
def path(small, tmp_path):
    store.save(small, tmp_path / "model", day=DayNetwork(width=8, hidden=8))
    return tmp_path / "model"


def rewrite(path, kind="model", spoil=lambda tensors: None, **changes):
    tensors, header = store.read_tensors(path, "model")
    spoil(tensors)
    store.write_tensors(path, kind, tensors, header | changes)


DAMAGE = {
    "missing": (lambda path: path.unlink(), "no model file"),
    "empty": (lambda path: path.write_bytes(b""), "damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
    "changed": (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4"), "checksum"),
    "pickled": (lambda path: torch.save({}, path), "not a Meshcast model"),
    "foreign": (lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path), "not a Meshcast model"),
    "oversized": (lambda path: os.truncate(path, store.MAX_FILE_BYTES + 1), "too large"),
    "checkpoint": (lambda path: rewrite(path, "checkpoint"), "not a model"),
    "unknown arch": (lambda path: rewrite(path, arch="oracle"), "unknown architecture"),
    "other shape": (lambda path: rewrite(path, config={"width": 24}), "do not fit"),
    "other day": (lambda path: rewrite(path, day={"width": 24}), "do not fit"),
    "nan": (lambda path: rewrite(path, spoil=lambda t: t["embed.bias"].fill_(torch.nan)), "not finite"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_unusable_file_is_refused_with_its_cause(path, damage, cause):
    damage(path)
    with pytest.raises(ModelError, match=cause):
        store.load(path)


def test_file_of_another_version_is_refused(path, monkeypatch):
    monkeypatch.setattr(store, "VERSION", 1)
    with pytest.raises(ModelError, match="has format 2, not 1"):
        store.load(path)


def test_failed_write_keeps_the_old_file(small, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ModelError, match="No space left"):
        store.save(small, path, half=True)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("horizon", ["hour", "day"])
def test_name_follows_the_weights(small, path, horizon):
    name = load_forecaster(path, "cpu").name
    assert name == load_forecaster(path, "cpu").name
    _, day = store.load_horizons(path)
    (day if horizon == "day" else small).embed.bias.data += 1
    store.save(small, path, day=day)
    assert name.startswith("meshhstgt-")
    assert name != load_forecaster(path, "cpu").name


def test_absent_device_is_refused():
    with pytest.raises(ModelError, match="choose one of cpu"):
        choose_device("cuda:99")


def test_gpu_that_torch_cannot_run_on_means_the_cpu(monkeypatch, caplog):
    """Torch is told of a GPU on which every tensor fails, as they do on one that its kernels do not fit."""
    ones = torch.ones

    def fail_on_gpu(*size, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return ones(*size, device=device, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail_on_gpu)
    assert load_forecaster().network.device.type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(ModelError, match=r"cannot run on cuda .*no kernel image"):
        choose_device("cuda")
