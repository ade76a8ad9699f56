"""A newcomer who searches for a class finds one."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_each_class_name_is_defined_once():
    places = defaultdict(list)
    for package in ("meshcast", "models", "schemas", "streams", "topology"):
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert "Round" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
