"""Public test data, read in place from beside the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("REACH_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")


def shared_data(relative):
    path = ROOT / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no public test data at {path}")
    return path
