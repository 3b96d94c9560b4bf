import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Transformer
from rasterio.vrt import WarpedVRT
from support.input_files import NORTH, UTM, WEST, noise, save

from rasterseg import open_scene, running
from rasterseg.chunked.windows import read_windows
from rasterseg.io.sources import opened
from rasterseg.io.xarrays import grid_of
from rasterseg.raster.window import Window

SHAPE = (270, 300)


def grid_round_scene(crs, size):
    """A square of pixels that covers the usual grid, as a transform and UTM pixel centres."""
    x, y = Transformer.from_crs(UTM, crs, always_xy=True).transform(WEST + 1500, NORTH - 1350)
    transform = Affine(size, 0, x - 100 * size, 0, -size, y + 100 * size)
    steps = (np.arange(200) - 99.5) * size
    back = Transformer.from_crs(crs, UTM, always_xy=True)
    return transform, *back.transform(*np.meshgrid(x + steps, y - steps))


@pytest.fixture
def image(tmp_path):
    return save(tmp_path / "image.tif", noise(SHAPE))


def test_a_warp_ignores_chunks_and_windows(tmp_path, image):
    heights = noise((200, 200), "int16")
    heights[np.random.default_rng(1).random(heights.shape) < 0.05] = -32768
    transform = grid_round_scene("EPSG:4326", 0.00015)[0]
    dem = save(tmp_path / "dem.tif", heights, crs="EPSG:4326", transform=transform)
    whole = open_scene(image, dem=dem).values
    assert 0.3 < np.isfinite(whole[2]).mean() < 0.95
    with running(chunk=128):
        chunked = open_scene(image, dem=dem)
    assert_array_equal(chunked, whole)
    window = Window(33, 170, 101, 102)
    assert_array_equal(read_windows(chunked.data, [window])[0], whole[window.slices])


@pytest.mark.parametrize(("crs", "size"), [("EPSG:4326", 0.0005), (UTM, 30), (UTM, 4)])
def test_a_warp_agrees_with_gdal(tmp_path, image, crs, size):
    transform = grid_round_scene(crs, size)[0]
    path = save(tmp_path / "a.tif", noise((200, 200), "float32"), crs=crs, transform=transform)
    ours = open_scene(path, grid=image)
    scale = 0.4 if size == 4 else 1
    options = {"resampling": 1, "tolerance": 1e-9, "XSCALE": scale, "YSCALE": scale}
    target = {"crs": UTM, "transform": grid_of(ours).transform, "height": 270, "width": 300}
    with opened(str(path)) as source, WarpedVRT(source, nodata=np.nan, **target, **options) as vrt:
        # Interpolated coordinates are off by up to a thousandth of a pixel, in noise of 250.
        assert_allclose(ours, vrt.read(), atol=0.25)


@pytest.mark.parametrize(
    ("crs", "size"),
    [
        (UTM, 30),
        ("EPSG:4326", 0.0005),
        ("EPSG:3857", 50),
        ("+proj=utm +zone=33 +datum=WGS84 +units=ft", 100),
    ],
)
def test_a_plane_has_its_slope_in_any_units_and_beside_voids(tmp_path, image, crs, size):
    transform, x, y = grid_round_scene(crs, size)
    heights = 2000 + 0.3 * (x - WEST) + 0.4 * (y - NORTH)
    heights[95:99, 95:105] = -9999  # not declared
    dem = save(tmp_path / "dem.tif", heights, crs=crs, transform=transform)
    _, elevation, slope = open_scene(image, dem=dem).values
    assert_array_equal(np.isnan(slope), np.isnan(elevation))
    assert 0 < np.isnan(slope).mean() < 0.05
    # Web Mercator takes the Earth for a sphere.
    assert_allclose(slope[np.isfinite(slope)], np.degrees(np.arctan(0.5)), atol=0.06)


def test_a_scene_across_the_antimeridian(tmp_path):
    image = save(
        tmp_path / "a.tif",
        noise((50, 50)),
        crs="EPSG:32660",
        transform=Affine(1000, 0, 800_000, 0, -1000, 100_000),
    )
    dem = save(
        tmp_path / "dem.tif",
        np.full((40, 40), 7, "int16"),
        crs="EPSG:4326",
        transform=Affine(0.1, 0, 178, 0, -0.1, 2),
    )
    assert (open_scene(image, dem=dem).sel(band="elevation") == 7).all()
