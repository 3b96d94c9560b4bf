"""Bands that are URLs come with the metadata and cloud masks beside them."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import failing_server
from support.exports import counts, reflectance, save_hls
from support.sensor_products import save_landsat, save_sentinel2

from rasterseg import open_scene

FOREST = reflectance("forest", "forest")
CLOUD = np.tile(np.arange(40) < 20, (40, 1))


def landsat(folder):
    bands = dict.fromkeys(["B3", "B5"], counts(FOREST[2], 5000)) | {
        "QA_PIXEL": CLOUD * np.uint16(8)
    }
    gains = {"RADIANCE_MULT": 0.01, "RADIANCE_ADD": -50, "REFLECTANCE_MULT": 2e-5}
    gains["REFLECTANCE_ADD"] = -0.1
    metadata = {f"{key}_BAND_{n}": gain for key, gain in gains.items() for n in (3, 5)}
    return save_landsat(folder, bands, level="L1TP", metadata=metadata).glob("*_B?.TIF")


def sentinel2(folder):
    bands = dict.fromkeys(["B03_10m", "B08_10m"], counts(FOREST[2], 1000))
    bands["SCL_20m"] = np.where(CLOUD, 9, 4).astype("u1")[::2, ::2]
    return save_sentinel2(folder, bands).rglob("*_10m.jp2")


def hls(folder):
    return save_hls(folder, "L30", FOREST, CLOUD * 2).glob("*.B0[35].tif")


@pytest.mark.parametrize("product", [landsat, sentinel2, hls])
def test_urls_give_what_local_files_give(tmp_path, monkeypatch, caplog, product):
    paths = sorted(product(tmp_path))
    local = open_scene(paths)
    assert_array_equal(local[0].isnull(), CLOUD)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, failing_server.__file__, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            root = f"http://127.0.0.1:{int(server.stdout.readline())}/well"
            remote = open_scene([f"{root}/{path.relative_to(tmp_path)}" for path in paths])
            assert_array_equal(remote, local)
        finally:
            server.terminate()
    assert remote.sun_azimuth == local.sun_azimuth
    assert not caplog.text
