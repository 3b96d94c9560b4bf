import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support.input_files import floats, legend_tag, noise, save

from rasterseg import InputError, open_map, running
from rasterseg.io.xarrays import legend_of
from rasterseg.labels.maps import open_probabilities
from rasterseg.raster.legend import MapClass

SHARES = np.random.default_rng(0).dirichlet([0.2] * 4, (140, 300)).transpose(2, 0, 1)
CLASSES = SHARES.argmax(axis=0).astype(np.uint8)
TAGS = legend_tag(*((i, name, "#00000" + name) for i, name in enumerate("abcd")))


def test_a_map_keeps_its_integers_and_names(tmp_path):
    found = open_map(save(tmp_path / "a.tif", CLASSES, nodata=255, tags=TAGS))
    assert_array_equal(found, CLASSES)
    assert (found.dims, found.dtype, found.rio.nodata) == (("y", "x"), np.uint8, 255)
    assert legend_of(found)[1] == MapClass(1, "b", "#00000b")


def test_a_map_of_floats_becomes_integers(tmp_path):
    data = np.where(CLASSES == 3, np.nan, CLASSES)
    found = open_map(save(tmp_path / "a.tif", data))
    assert found.dtype == np.int32 and legend_of(found) is None
    assert_array_equal(floats(found), data)
    with pytest.raises(InputError, match="whole numbers"):
        open_map(save(tmp_path / "b.tif", SHARES[0]))


def test_zero_in_one_band_is_a_probability_and_a_fourth_band_is_not_alpha(tmp_path):
    stored = (SHARES * 255).round().astype(np.uint8)
    found = open_probabilities(save(tmp_path / "a.tif", stored, nodata=0), class_names=list("wxyz"))
    assert_array_equal(found, stored)
    assert (found.dtype, found.rio.nodata) == (np.uint8, None)
    assert [(entry.value, entry.name) for entry in legend_of(found)] == list(enumerate("wxyz", 1))


def test_our_own_file_keeps_its_legend_and_its_integers(tmp_path):
    stored = (SHARES * 10000).astype(np.uint16)
    path = save(
        tmp_path / "a.tif", stored, nodata=65535, tags=TAGS, properties={"scales": [1e-4] * 4}
    )
    found = open_probabilities(path)
    assert (found.dtype, found.rio.nodata) == (np.uint16, 65535)
    assert legend_of(found)[0] == MapClass(0, "a", "#00000a")
    xr.testing.assert_identical(open_probabilities(found), found)


def test_an_array_names_its_classes():
    array = xr.DataArray(SHARES, {"class": list("abcd")}, ("class", "y", "x"))
    assert open_probabilities(array.transpose("y", "x", "class")).attrs["class_names"] == list(
        "abcd"
    )


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1, "float32"), (100, "uint8"), (255, "uint8"), (10000, "int16"), (65535, "uint16")],
)
def test_one_band_is_two_classes_on_the_scale_of_its_rarest_pixel(tmp_path, scale, dtype):
    share = SHARES[0] / 200
    share[70, 150] = 0.99
    with running(chunk=128):
        found = open_probabilities(save(tmp_path / "a.tif", (share * scale).astype(dtype)))
    assert found.dtype == dtype
    assert_allclose(found.sum("band"), scale, rtol=1e-6)
    assert_array_equal(found[1], (share * scale).astype(dtype))


def test_one_band_tells_fill_from_probability_zero(tmp_path):
    stored = (SHARES[0] * 100).astype(np.uint8)
    assert open_probabilities(save(tmp_path / "a.tif", stored, nodata=0)).sum("band").all()
    stored = stored.clip(min=1)
    stored[:, :50] = 0
    found = open_probabilities(save(tmp_path / "b.tif", stored, nodata=0))
    assert_array_equal(found.sum("band") == 0, stored == 0)


@pytest.mark.parametrize(
    ("data", "names", "cause"),
    [
        (CLASSES, None, "class map"),
        (noise((3, 50, 50)), None, "not class probabilities"),
        (np.log(SHARES + 1e-9), None, "negative"),
        (SHARES, ["a", "b"], "has 4 classes"),
        (SHARES, ["a", "b", "c", "A"], "name of its own"),
    ],
)
def test_what_is_not_probabilities_is_refused(tmp_path, data, names, cause):
    with pytest.raises(InputError, match=cause):
        open_probabilities(save(tmp_path / "a.tif", data), class_names=names)


def test_a_real_classifiers_cube(real_data):
    found = open_probabilities(next((real_data / "rondonia").glob("*probs*")))
    assert (found.shape, found.dtype, found.rio.nodata) == ((6, 500, 500), np.uint16, 65535)
