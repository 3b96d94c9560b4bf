"""What a run does to a fresh process, with Dask's array expressions and without."""

import os
import subprocess
import sys

import pytest
from support.input_files import noise, save
from support.labelled_files import patchwork, pixels

RUN = """
import copy, logging, os, pkgutil, sys, threading, warnings
import dask, dask.array, numpy as np, psutil, rasterio.env, rasterseg

# Libraries may do as they like when they are imported.
for module in pkgutil.walk_packages(rasterseg.__path__, "rasterseg."):
    if not module.name.endswith(("__main__", ".cluster")):
        __import__(module.name)

def state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    changed = {
        log.name: (log.level, log.filters[:], log.handlers[:])
        for log in loggers
        if isinstance(log, logging.Logger) and (log.level or log.filters or log.handlers)
    }
    files = [file.path for file in psutil.Process().open_files() if file.path.endswith(".tif")]
    config = copy.deepcopy(dask.config.config), rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    return changed, warnings.filters[:], config, dict(os.environ), files, threading.active_count()

before = state()
with rasterseg.running(chunk=128, memory="1GB"):
    scene = rasterseg.open_scene("scene.tif", dem="dem.tif").isel(y=slice(3, None))
    model = rasterseg.fit(scene, "labels/scene.tif", shading="shared", em_rounds=1)
    result = rasterseg.segment(scene.isel(band=[1, 0, 2, 3]), model)
    rasterseg.write({"map.tif": result.labels, "p.tif": result.probabilities})
rasterseg.save_model(model, "model.json")
for was, now in zip(before, state()):
    assert was == now, (was, now)
assert "distributed" not in sys.modules
np.save("values.npy", result.confidence.values)
np.save("foreign.npy", rasterseg.segment(scene.compute(), model).confidence.values)
for other in (scene[:, ::-1].compute(), scene.chunk({"y": 64})):
    assert rasterseg.segment(other, model).labels.values.dtype == np.uint8
assert dask.array.array_expr_enabled() == (sys.argv[1] == "True")
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder and the end of a run without array expressions, and of one with them."""
    runs = []
    for enabled in ("False", "True"):
        folder = tmp_path_factory.mktemp(enabled)
        patchwork(folder, shape=(270, 300))
        save(folder / "dem.tif", noise((270, 300), "f4"))
        environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": enabled}
        command = [sys.executable, "-c", RUN, enabled]
        ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        runs.append((folder, ended))
    return runs


def test_a_run_leaves_the_process_as_it_was(runs):
    for _, ended in runs:
        assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("name", ["model.json", "values.npy", "foreign.npy", "map.tif", "p.tif"])
def test_array_expressions_change_no_bit(runs, name):
    paths = [folder / name for folder, _ in runs]
    first, second = (pixels(p).tobytes() if p.suffix == ".tif" else p.read_bytes() for p in paths)
    assert first == second
