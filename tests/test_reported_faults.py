"""Faults that users have reported of other tools, where no test beside the code covers them."""

import pkgutil
import tracemalloc
from importlib import import_module

import numpy as np
import pytest
from affine import Affine
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.gufunc import GUFunc
from support.input_files import NORTH, WEST, noise, save
from support.synthetic_scenes import accuracy, landscape, squares

import rasterseg
from rasterseg import kernels
from rasterseg.chunked.windows import read_windows
from rasterseg.kernels.compile import kernel
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window


def test_a_window_of_a_vast_warp_takes_little_memory(tmp_path):
    """rioxarray#189"""
    world = Affine(0.25, 0, -180, 0, -0.25, 90)
    path = save(tmp_path / "a.tif", np.full((720, 1440), 7, "u1"), crs="EPSG:4326", transform=world)
    crs = rasterseg.open_scene(save(tmp_path / "b.tif", noise((2, 2)))).rio.crs
    grid = Grid((20_000, 40_000), Affine(10, 0, WEST, 0, -10, NORTH), crs)
    scene = rasterseg.open_scene(path, grid=grid)
    read_windows(scene.data, [Window(0, 1, 0, 1)])  # loads the kernel
    tracemalloc.start()
    (part,) = read_windows(scene.data, [Window(9000, 9256, 30_000, 30_256)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(part, 7, rtol=1e-6)
    assert peak < 10 * part.nbytes


def test_kernels_start_no_threads_release_the_gil_and_are_no_gufuncs():
    """numba#9288 and numba#10128: either kind crashes under Dask's threads or on a shared disk."""
    names = [module.name for module in pkgutil.iter_modules(kernels.__path__, "rasterseg.kernels.")]
    members = [value for name in names for value in vars(import_module(name)).values()]
    options = [member.targetoptions for member in members if isinstance(member, Dispatcher)]
    assert options and all(one["nogil"] and not one.get("parallel") for one in options)
    assert not any(isinstance(member, GUFunc | np.ufunc) for member in members)


def test_a_kernel_runs_where_no_cache_can_be_kept():
    """numba#5566. Numba treats a function without a file as it does a read-only install."""
    assert kernel(eval("lambda x: x + 1"))(1) == 2


def test_reflectances_with_tiny_training_areas_and_a_repeated_band_are_not_singular():
    """The manual of GRASS i.gensigset"""
    image, truth = landscape(noise=5)
    labels = squares(truth, count=1, side=2)  # as many pixels per class as there are bands
    reflectance = np.concatenate([image, image[:1]]) / 10_000
    assert accuracy(reflectance, labels, truth) > 0.9


def test_northern_and_southern_codes_of_one_utm_zone_line_up(tmp_path):
    """arosics#6: Landsat keeps the northern code south of the equator."""
    values = noise((40, 50))
    paths = [
        save(tmp_path / f"{code}.tif", values, crs=f"EPSG:{code}", transform=Affine(*place))
        for code, place in {
            32636: (30, 0, WEST, 0, -30, -1_000_000),
            32736: (30, 0, WEST, 0, -30, 9_000_000),
        }.items()
    ]
    np.testing.assert_allclose(rasterseg.open_scene(paths), [values, values], atol=1e-3)


@pytest.mark.parametrize("applied", [False, True])
def test_an_offset_that_was_applied_and_is_still_declared(applied, tmp_path):
    """earth-search#71"""
    counts = noise((40, 50)) + (300 if applied else 1300)
    declared = {"scales": [1e-4], "offsets": [-0.1]}
    for band in "B02", "B03":
        save(tmp_path / f"T33TUN_20230101T100000_{band}.tif", counts, properties=declared)
    expected = (noise((40, 50)) + 300) / 1e4
    np.testing.assert_allclose(rasterseg.open_scene(tmp_path)[0], expected, rtol=1e-6)
