"""The Makefile's install, with real pip, on a stand-in project and two stand-in indexes on loopback."""

import os
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.pipeline import ROOT

pytestmark = pytest.mark.slow
BACKEND = """
import shutil
def build_editable(folder, *_, **__):
    return shutil.copy("project-1-py3-none-any.whl", folder).rpartition("/")[2]
"""


def write_wheel(folder, name, version, *metadata, scripts=""):
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "METADATA": "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "entry_points.txt": f"[console_scripts]\n{scripts}",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)


@pytest.fixture
def make(tmp_path):
    """Run make with torch's CPU index at a path of the server, and return what was installed."""
    write_wheel(tmp_path / "default/torch", "torch", "2.0", "Requires-Dist: cuda")
    write_wheel(tmp_path / "default/cuda", "cuda", "1")
    write_wheel(tmp_path / "default/tools", "tools", "1")
    write_wheel(tmp_path / "cpu/torch", "torch", "2.0+cpu")
    needs = "Requires-Dist: torch", "Provides-Extra: dev", "Requires-Dist: tools; extra == 'dev'"
    write_wheel(project := tmp_path / "project", "project", "1", *needs, scripts="meshcast = builtins:print")
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    for name, text in {
        "pyproject.toml": build,
        "backend.py": BACKEND,
        "constraints.txt": "torch==2.0",
    }.items():
        (project / name).write_text(text)
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, project)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{address}/default"}
    env |= {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def run(target, index, cuda):
        settings = f"PYTHON={sys.executable}", f"TORCH_CPU_INDEX={address}/{index}", f"CUDA={cuda}"
        subprocess.run(["make", target, *settings], cwd=project, env=env, check=True)
        found = {path.stem for path in project.glob(".venv/lib/*/site-packages/*.dist-info")}
        return {name for name in found if not name.startswith(("pip-", "setuptools-", "project-"))}

    yield run
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("target", "index", "cuda", "installed"),
    [
        ("install", "cpu", "", {"torch-2.0+cpu", "tools-1"}),
        ("install", "cpu", "yes", {"torch-2.0", "cuda-1", "tools-1"}),
        ("demo", "missing", "", {"torch-2.0", "cuda-1"}),
    ],
    ids=["the CPU build without a driver", "CUDA with a driver", "the demo, with the CPU index away"],
)
def test_only_what_the_machine_can_use_is_installed(make, target, index, cuda, installed):
    assert make(target, index, cuda) == installed
