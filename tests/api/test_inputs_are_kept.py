"""`write` replaces no file that its rasters were made from."""

import numpy as np
import pytest
import rasterio.shutil
import rioxarray
from support.input_files import noise, save
from support.sensor_products import save_landsat

from rasterseg import InputError, fit, open_scene, segment, write


def assert_kept(raster, path):
    before = path.read_bytes()
    with pytest.raises(InputError, match="input"):
        write(raster, path, overwrite=True)
    assert path.read_bytes() == before


def test_the_parts_of_a_vrt(tmp_path):
    path = save(tmp_path / "a.tif", noise((8, 8)))
    rasterio.shutil.copy(path, tmp_path / "inner.vrt", driver="VRT")
    text = (tmp_path / "inner.vrt").read_text().replace("a.tif", "inner.vrt")
    (tmp_path / "outer.vrt").write_text(text)
    assert_kept(open_scene(tmp_path / "outer.vrt"), path)


def test_a_band_in_a_products_folder(tmp_path):
    scene = open_scene(save_landsat(tmp_path, {"SR_B3": noise((8, 8)), "SR_B4": noise((8, 8))}))
    assert_kept(scene, next(tmp_path.glob("*B4.TIF")))
    for _ in range(2):
        write(scene, tmp_path / "own.tif", overwrite=True)


@pytest.mark.parametrize("spelling", ["~/a.tif", "file://{}/a.tif"])
def test_other_spellings(tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = save(tmp_path / "a.tif", noise((8, 8)))
    assert_kept(open_scene(spelling.format(tmp_path)), path)


def test_the_image_that_rioxarray_opened_and_the_labels(tmp_path):
    classes = np.repeat([1, 2], 20).astype("u1") * np.ones((40, 1), "u1")
    image = save(tmp_path / "a.tif", noise((2, 40, 40)) + 300 * classes.astype("u2"))
    labels = save(tmp_path / "labels.tif", classes)
    with rioxarray.open_rasterio(image) as array:
        result = segment(array, fit(array, labels=labels))
        for path in image, labels:
            assert_kept(result.labels, path)
