import dask
import numpy as np
import pytest
import rioxarray
import xarray as xr
from affine import Affine
from numpy.testing import assert_array_equal
from support.input_files import TRANSFORM, floats, noise, save

from rasterseg import InputError, open_scene, running
from rasterseg.io.xarrays import grid_of
from rasterseg.scenes.arrays import as_scene

DATA = noise((2, 140, 300), "int16")
DATA[0, 5, 7] = -1
TRUTH = np.where(DATA == -1, np.nan, DATA * np.array([[[0.5]], [[2]]]))


@pytest.fixture
def path(tmp_path):
    properties = {"scales": (0.5, 2), "descriptions": ("red", "nir")}
    return save(tmp_path / "a.tif", DATA, nodata=-1, properties=properties)


@pytest.mark.filterwarnings("ignore:Scales differ")
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"chunks": {"band": 1, "x": 77}}])
def test_rioxarray_gives_what_open_scene_gives(path, options):
    with rioxarray.open_rasterio(path, **options) as array, running(chunk=128):
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
            scene = as_scene(array)
        assert_array_equal(scene, TRUTH)
        assert as_scene(scene).data.name == scene.data.name
    assert scene.chunks == ((2,), (128, 12), (128, 128, 44))
    assert list(scene["band"]) == ["red", "nir"]
    assert grid_of(scene) == grid_of(open_scene(path))


def test_a_scene_passes_unchanged_also_after_selection(path):
    scene = open_scene(path, date="2020-01-02")
    assert as_scene(scene).data.name == scene.data.name
    xr.testing.assert_identical(as_scene(scene), scene)
    part = as_scene(scene.sel(band="nir").isel(x=slice(10, None, 2)))
    assert_array_equal(part, TRUTH[1:, :, 10::2])
    assert list(part["band"]) == ["nir"]
    assert grid_of(part).transform[:3] == (20, 0, TRANSFORM.c + 95)


def test_a_slice_of_a_rotated_rioxarray_keeps_its_place(tmp_path):
    path = save(tmp_path / "a.tif", DATA, transform=Affine(9, 2, 1000, 2, -9, 5000))
    with rioxarray.open_rasterio(path) as array:
        assert grid_of(as_scene(array[:, 5:, 7:])) == grid_of(open_scene(path)[:, 5:, 7:])


def test_a_dataset_with_a_time_and_degrees():
    dims = ("lon", "time", "lat")
    red, nir = (band.T[:, None] for band in DATA)
    coords = {
        "lat": 40 + np.arange(140, dtype="float32") / 100,
        "lon": np.arange(300) / 100,
        "time": np.array(["2021-05-06"], "datetime64[s]"),
    }
    variables = {"red": (dims, red, {"nodata": -1}), "nir": (dims, nir, {"nodata": -1})}
    scene = as_scene(xr.Dataset(variables, coords))
    assert_array_equal(scene, DATA)
    assert (scene.dtype, scene.rio.nodata, scene.attrs["date"]) == (np.int16, -1, "2021-05-06")
    assert list(scene["band"]) == ["red", "nir"]
    assert grid_of(scene).crs.to_epsg() == 4326
    assert grid_of(scene).transform[:6] == pytest.approx((0.01, 0, -0.005, 0, 0.01, 39.995), 1e-4)


def test_a_bare_plane_with_infinity():
    scene = as_scene(xr.DataArray([[1.0, np.inf], [3, 4]]))
    assert_array_equal(floats(scene), [[[1, np.nan], [3, 4]]])
    assert scene.dtype == np.float32 and not scene["named"].any()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (xr.DataArray(np.ones((2, 2, 3, 3)), dims=("time", "band", "y", "x")), "select one time"),
        (xr.DataArray(np.ones(3)), "needs y and x"),
        (xr.DataArray(np.ones((513, 2, 2))), "limit"),
        (xr.DataArray(np.ones((2, 3)), {"y": [0, 1], "x": [0, 1, 5]}), "not evenly spaced"),
        ("a.tif", "open_scene"),
    ],
)
def test_refusals(array, cause):
    with pytest.raises(InputError, match=cause):
        as_scene(array)
