import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scenes, which are not ours to distribute."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("RASTERSEG_DATA", default))
    if not folder.is_dir():
        pytest.skip("real scenes are absent; set RASTERSEG_DATA")
    return folder
