"""Slope in any projection, against planes that are laid out by geodesic distance."""

import subprocess
import sys

import numpy as np
import pytest
from affine import Affine
from pyproj import CRS as ProjCRS
from pyproj import Transformer
from rasterio.crs import CRS

from rasterseg.raster.grid import Grid
from rasterseg.raster.slope import gradient, pixel_sides, slope_degrees
from rasterseg.raster.window import Window

WHOLE = Window(0, 40, 0, 50)


def plane(name, place, azimuth, turn=0):
    """A grid at a longitude and latitude, and heights that rise at 20° towards an azimuth."""
    crs = ProjCRS(name)
    project = Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True).transform
    size = 3e-4 if crs.is_geographic else 30
    transform = Affine.translation(*project(*place)) @ Affine.rotation(turn)
    grid = Grid(WHOLE.shape, transform @ Affine.scale(size, -size), CRS.from_wkt(crs.to_wkt()))
    points = project(*grid.coordinates(*np.indices(grid.shape) + 0.5), direction="INVERSE")
    bearings, _, metres = crs.get_geod().inv(*(np.full(grid.shape, c) for c in place), *points)
    heights = np.tan(np.radians(20)) * metres * np.cos(np.radians(bearings - azimuth))
    return grid, heights.astype(np.float32)


@pytest.mark.parametrize(("azimuth", "turn"), [(0, 0), (70, 0), (135, 25)])
@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("EPSG:4326", (10, 60)),
        ("EPSG:32632", (10, 60)),
        ("EPSG:32632", (30, 20)),  # far outside its zone
        ("EPSG:3395", (10, 60)),
        ("EPSG:3857", (10, 60)),
        ("EPSG:3413", (-40, 88)),
        ("EPSG:4087", (10, 60)),  # stretched along x only
        ("ESRI:54008", (80, 45)),  # sinusoidal: its axes are not at right angles
        ("+proj=merc +units=ft +datum=WGS84", (10, 60)),
        ("+proj=eqc +R=3396190", (10, 60)),  # Mars
    ],
)
def test_a_plane_has_its_slope(name, place, azimuth, turn):
    grid, heights = plane(name, place, azimuth, turn)
    # UTM's scale of 0.9996 is ignored, which is 0.007°.
    assert slope_degrees(heights, grid, WHOLE) == pytest.approx(20, abs=0.015)


def test_pixels_of_mercator_are_half_their_nominal_size_at_60_degrees():
    assert pixel_sides(plane("EPSG:3395", (10, 60), 0)[0]) == pytest.approx((15, 15), rel=0.005)


@pytest.mark.parametrize(("name", "place"), [("EPSG:32632", (10, 60)), ("EPSG:2056", (8, 47))])
def test_grids_that_are_nearly_true_keep_their_nominal_size(name, place):
    assert pixel_sides(plane(name, place, 0)[0]) == (30, 30)


def test_windows_do_not_change_the_gradient():
    grid = Grid((90, 90), Affine(900, 0, 6e6, 0, -900, 5e6), CRS.from_string("ESRI:54008"))
    heights = np.random.default_rng(0).normal(size=grid.shape).astype(np.float32)
    whole = np.array(gradient(heights, grid, Window.of(grid.shape)))
    part = Window(23, 71, 45, 88)
    found = np.array(gradient(heights[part.slices], grid, part))
    assert np.array_equal(found[:, 1:-1, 1:-1], whole[part.grown(-1).slices])


def test_utm_needs_no_pyproj():
    program = """
import sys, affine, rasterio.crs
from rasterseg.raster import grid, slope
where = affine.Affine(30, 0, 4e5, 0, -30, 5e6), rasterio.crs.CRS.from_epsg(32632)
slope.pixel_sides(grid.Grid((99, 99), *where))
assert "pyproj" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
