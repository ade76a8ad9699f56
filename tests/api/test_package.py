"""What `import meshcast` does in a process of its own."""

import inspect
import json
import pkgutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import meshcast
from tests.support.pipeline import ROOT, environment

THREE_LINES = """
import meshcast, pandas as pd
traffic = pd.read_csv("wide.csv", index_col=0, parse_dates=True)
print(meshcast.forecast(traffic).routers.p50.tolist())
print(meshcast.forecast(pd.read_csv("long.csv")).routers.p50.tolist())
import sys
print([sys.modules[name].__file__ for name in ("meshcast", "models", "schemas", "streams", "topology")])
"""


def python(*arguments, cwd=ROOT, path=ROOT):
    env = environment() | {"PYTHONPATH": str(path)}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True)


def test_the_api_loads_neither_torch_nor_faust_and_the_package_alone_loads_nothing():
    program = """
import sys, meshcast
print(*{"numpy", "pydantic"} & sys.modules.keys())
from meshcast import *
print(*{"torch", "faust", "matplotlib"} & sys.modules.keys())
"""
    done = python("-c", program)
    assert (done.stdout, done.stderr) == ("\n\n", "")


def test_no_submodule_can_shadow_a_function():
    assert not {each.name for each in pkgutil.iter_modules(meshcast.__path__)} & set(meshcast.__all__)
    for name in ("forecast", "windows", "graph", "backtest", "plan", "rounds"):
        assert inspect.isfunction(getattr(meshcast, name))


def test_a_notebook_can_show_each_signature():
    calls = [getattr(meshcast, name) for name in ("forecast", "windows", "graph", "backtest", "plan")]
    assert [next(iter(inspect.signature(call).parameters)) for call in calls] == ["inputs"] * 5
    assert "ax" in inspect.signature(meshcast.Forecast.plot).parameters
    assert "scores" in inspect.signature(meshcast.Backtest).parameters


@pytest.mark.parametrize("own", ["models.py", "schemas.py", "topology/__init__.py"])
def test_a_user_s_module_that_hides_ours_is_named_in_one_sentence(own, tmp_path):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("print('theirs ran')")
    imported, run = python("-c", "import meshcast", cwd=tmp_path), python("-m", "meshcast", cwd=tmp_path)
    assert f"{own} hides Meshcast's own package" in imported.stderr.splitlines()[-1]
    assert [f"{own} hides" in line for line in run.stderr.splitlines()] == [True]
    assert imported.stdout == run.stdout == ""


def test_a_user_s_folder_of_model_files_hides_nothing(tmp_path):
    (tmp_path / "models").mkdir()
    assert python("-c", "import meshcast; meshcast.ModelError", cwd=tmp_path).returncode == 0


def test_a_wheel_outside_the_checkout_gives_the_command_s_numbers(wide, long, printed, tmp_path):
    assert python("-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path)).returncode == 0
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    wide.to_csv(tmp_path / "wide.csv")
    long.to_csv(tmp_path / "long.csv", index=False)
    done = python("-c", THREE_LINES, cwd=tmp_path, path=site)
    assert done.returncode == 0, done.stderr
    *medians, files = (json.loads(line.replace("'", '"')) for line in done.stdout.splitlines())
    expected = np.ravel([each["total"]["p50"] for each in printed("forecast", tmp_path / "long.csv")])
    np.testing.assert_allclose(medians, [expected, expected], rtol=1e-6)
    assert all(file.startswith(str(site)) for file in files)
    assert (site / "meshcast" / "py.typed").exists()
