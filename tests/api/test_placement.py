"""Outputs lie where their inputs do."""

from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from affine import Affine
from support.input_files import TRANSFORM, UTM, noise, save

from rasterseg import InputError, open_scene, write
from rasterseg.io.xarrays import grid_of
from rasterseg.scenes.arrays import as_scene

ROTATED = Affine(14.778, -2.571, 734158.171, -2.571, -14.778, 4415549.613)
# What is done to an array, and where its pixels then lie among the earlier ones.
CHANGES = {
    "kept": (lambda a: a, Affine.identity()),
    "sliced": (lambda a: a[..., 7:, 11:40], Affine.translation(11, 7)),
    "strided": (lambda a: a[..., 1::2, ::3], Affine(3, 0, -1, 0, 2, 0.5)),
    "flipped": (lambda a: a[..., ::-1, :], Affine(1, 0, 0, 0, -1, 48)),
    "mirrored": (lambda a: a[..., ::-1].transpose(..., "x", "y"), Affine(-1, 0, 60, 0, 1, 0)),
    "coarsened": (lambda a: a.coarsen(y=2, x=4).mean(), Affine.scale(4, 2)),
    "cut and coarsened": (
        lambda a: a[..., 3:, 6:].coarsen(y=3, x=3).mean(),
        Affine(3, 0, 6, 0, 3, 3),
    ),
}


def assert_written_at(array, transform, folder):
    write({folder / "out.tif": array, folder / "out.zarr": array})
    for scene in as_scene(array), open_scene(folder / "out.tif"), open_scene(folder / "out.zarr"):
        assert grid_of(scene).transform.almost_equals(transform, 1e-6)
        assert grid_of(scene).crs == UTM


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("opener", [open_scene, rioxarray.open_rasterio])
def test_a_rotated_raster(tmp_path, opener, change):
    function, inner = CHANGES[change]
    with opener(save(tmp_path / "a.tif", noise((2, 48, 60)), transform=ROTATED)) as array:
        assert_written_at(function(array), ROTATED @ inner, tmp_path)


@pytest.mark.filterwarnings("ignore:Transform that is non-rectilinear")
def test_a_window_that_rioxarray_cuts_from_a_rotated_scene(tmp_path):
    scene = open_scene(save(tmp_path / "a.tif", noise((2, 48, 60)), transform=ROTATED))
    part = scene.rio.isel_window(rasterio.windows.Window(11, 7, 20, 20))
    assert_written_at(part, ROTATED @ Affine.translation(11, 7), tmp_path)


def stacked(within):
    """As stackstac gives it, with coordinates that far within each pixel."""
    x, y = TRANSFORM.c + 10 * (np.arange(60) + within), TRANSFORM.f - 10 * (np.arange(48) + within)
    coords = {"band": ["red", "nir"], "y": y, "x": x, "epsg": 32633}
    attrs = {
        "spec": SimpleNamespace(transform=TRANSFORM, shape=(48, 60)),
        "crs": UTM,
        "transform": TRANSFORM,
    }
    return xr.DataArray(noise((2, 48, 60), "f8"), coords, ("band", "y", "x"), attrs=attrs)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("within", [0, 0.5])
def test_stackstacs_corners_and_centres(tmp_path, within, change):
    function, inner = CHANGES[change]
    assert_written_at(function(stacked(within)), TRANSFORM @ inner, tmp_path)


def test_stackstacs_corners_without_attributes(tmp_path):
    assert_written_at(stacked(0).drop_attrs(), TRANSFORM, tmp_path)


def test_a_stack_without_coordinates_is_placed_only_if_whole(tmp_path):
    bare = stacked(0).drop_vars(["x", "y"])
    assert_written_at(bare, TRANSFORM, tmp_path)
    with pytest.raises(InputError, match="no coordinates"):
        as_scene(bare[:, 5:])


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    "crs",
    [
        "EPSG:32651+4326",
        "EPSG:32633+5773",
        "+proj=ob_tran +o_proj=longlat +o_lat_p=39 +lon_0=18 +datum=WGS84",
        "+proj=eqearth +lon_0=11 +datum=WGS84",
        "EPSG:32633",
    ],
)
def test_any_crs_is_kept(tmp_path, crs, dtype):
    source = save(tmp_path / "a.tif", noise((5, 5), dtype), crs=crs)
    write(open_scene(source), tmp_path / "b.tif")
    with rasterio.open(source) as given, rasterio.open(tmp_path / "b.tif") as written:
        assert written.crs and written.crs == given.crs
        assert len(written.files) == len(given.files)
