"""The evaluation data and samples beside the checkout, which the project may not ship."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir() and os.environ.get("CI") != "true", reason="needs the data in ../shared"
)
"""CI must not pass by skipping, so there a test with this mark runs, and fails if the folder is absent."""
