import os
from pathlib import Path

import pytest

for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")  # the test workers already fill the cores


@pytest.fixture(scope="session")
def data():
    """The folder of real models and observations. Without it a test skips, or in CI fails."""
    folder = Path(os.environ.get("POPSYNTH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no test data in {folder}")
    return folder
