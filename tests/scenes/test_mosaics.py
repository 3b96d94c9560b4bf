"""Several files are a mosaic where they are neighbours, and a stack where they are bands."""

from contextlib import chdir

import numpy as np
import pytest
import rasterio.warp
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from support.input_files import TRANSFORM, UTM, box, floats, noise, save, save_features

from rasterseg import InputError, open_scene, running
from rasterseg.io.xarrays import grid_of
from rasterseg.scenes.dates import open_dates

IMAGE = noise((3, 150, 300))
NAMES = ("red", "green", "blue")
ROWS, COLUMNS = np.mgrid[:150, :300]
HEIGHTS = (3000 + 200 * np.sin(ROWS / 20) * np.cos(COLUMNS / 30)).astype("f4")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path):
    with chdir(tmp_path), running(chunk=128):
        yield


def part(name, left, right, data=IMAGE, names=None, **profile):
    transform = TRANSFORM @ Affine.translation(left, 0)
    properties = names and {"descriptions": names}
    return save(name, data[..., left:right], transform=transform, properties=properties, **profile)


@pytest.mark.parametrize("names", [None, NAMES])
@pytest.mark.parametrize("edges", [(150, 150), (160, 140), (260, 40)])
def test_neighbours_are_one_image(edges, names):
    part("tile_w.tif", 0, edges[0], names=names), part("tile_e.tif", edges[1], 300, names=names)
    for given in (["tile_w.tif", "tile_e.tif"], "tile_*.tif"):
        scene = open_scene(given)
        assert_array_equal(scene, IMAGE)
        assert grid_of(scene).transform == TRANSFORM
    assert_array_equal(open_scene("tile_*.tif", bands=[3]), IMAGE[2:])


def test_neighbours_may_differ_in_date_order_of_bands_type_and_fill():
    west = IMAGE.copy()
    west[..., 150:] = 0
    part("a_2020-01-01.tif", 0, 170, west, NAMES)
    part("a_2020-01-08.tif", 140, 300, IMAGE[::-1].astype("f4"), NAMES[::-1])
    scene = open_scene("a_*.tif")
    assert_array_equal(scene, IMAGE)
    assert "date" not in scene.attrs


@pytest.mark.parametrize("names", [("B1", "B2", "B3"), ("first", "other", "third")])
def test_tiles_of_band_files_in_any_order(names):
    spans = {"w": (0, 100), "m": (100, 210), "e": (200, 300)}
    order = zip("wemwmeewm", (0, 1, 2, 1, 0, 2, 0, 2, 1), strict=True)
    paths = [part(f"{tile}_{names[i]}.tif", *spans[tile], IMAGE[i]) for tile, i in order]
    assert_array_equal(open_scene(paths), IMAGE)


def test_a_mosaic_takes_further_bands_and_keeps_its_gaps():
    paths = [part("w.tif", 0, 100), part("e.tif", 200, 300), part("more.tif", 0, 300, IMAGE[0])]
    expected = np.where((COLUMNS < 100) | (COLUMNS >= 200), IMAGE, np.nan)
    assert_array_equal(open_scene(paths), [*expected, IMAGE[0]])


def in_other_crs(name, left, data):
    own = TRANSFORM @ Affine.translation(left, 0)
    how = {"src_transform": own, "src_crs": UTM, "dst_crs": "EPSG:32632", "dst_nodata": -1}
    values, transform = rasterio.warp.reproject(data[..., left:], resampling=1, **how)
    return save(name, values, transform=transform, crs="EPSG:32632", nodata=-1)


def test_a_neighbour_in_another_crs():
    scene = open_scene([part("w.tif", 0, 160, HEIGHTS), in_other_crs("e.tif", 140, HEIGHTS)])
    top, left = grid_of(open_scene("w.tif")).offset_in(grid_of(scene))
    inner = scene.values[0, top : top + 150, left : left + 300][3:-3, :-3]
    assert_allclose(inner, HEIGHTS[3:-3, :-3], atol=2)  # twice resampled, on slopes of 10 m a pixel


@pytest.mark.parametrize("nodata", [0, None])
@pytest.mark.parametrize("names", [NAMES, NAMES[:1]])
def test_neighbours_may_be_padded_to_one_extent(nodata, names):
    image = IMAGE[: len(names)] + 2000
    halves = [image * (i == COLUMNS // 150) for i in (0, 1)]
    paths = [part(f"{i}.tif", 0, 300, half, names, nodata=nodata) for i, half in enumerate(halves)]
    assert_array_equal(open_scene(paths), image)


@pytest.mark.parametrize("names", [("ndvi", "temperature"), ("ortho", "sar"), ("t_1", "t_2")])
@pytest.mark.parametrize("count", [1, 2])
def test_other_values_on_much_the_same_ground_are_bands(names, count):
    one = part(f"{names[0]}.tif", 0, 250, IMAGE[:count])
    scene = open_scene([one, part(f"{names[1]}.tif", 50, 300, IMAGE[-count:])])
    assert_array_equal(
        scene[..., 50:], np.concatenate([IMAGE[:count], IMAGE[-count:]])[..., 50:250]
    )


def test_the_same_ground_stays_a_stack():
    assert len(open_scene([part("a.tif", 0, 300), part("b.tif", 0, 300)])) == 6
    assert len(open_scene([part("a.tif", 0, 300), part("b.tif", 4, 298)])) == 6


def test_two_dates_of_tiles_are_stacked_on_request():
    for day, data in (("2020229", IMAGE), ("2020253", IMAGE + 1)):
        part(f"x_{day}_w.tif", 0, 150, data), part(f"x_{day}_e.tif", 150, 300, data)
    with pytest.raises(InputError, match="2020-09-09.*2020-08-16"):
        open_scene("x_*")
    assert_array_equal(open_scene("x_*", stack=True), [*IMAGE, *IMAGE + 1])
    dates = open_dates("x_*", {})
    assert_array_equal(dates["2020-09-09"](), IMAGE + 1)


def test_a_series_covers_a_row_of_tiles():
    for day in ("2020-01-01", "2020-02-01"):
        for left in (0, 100, 200):
            part(f"{day}_{left}.tif", left, left + 100)
    assert_array_equal(open_dates("2020*", {})["2020-02-01"](), IMAGE)


def test_a_neighbour_with_other_bands_is_refused():
    with pytest.raises(InputError, match="e.tif: lies beside .*w.tif, but has other bands"):
        open_scene([part("w.tif", 0, 160), part("e.tif", 140, 300, IMAGE[:2])])


def test_tiles_of_a_dem_have_no_seam_and_may_miss_the_scene():
    image = part("image.tif", 0, 300)
    whole = open_scene(image, dem=part("whole.tif", 0, 300, HEIGHTS))
    part("dem_w.tif", 0, 140, HEIGHTS), part("dem_e.tif", 140, 300, HEIGHTS)
    save("dem_far.tif", HEIGHTS, transform=TRANSFORM @ Affine.translation(9000, 0))
    assert_array_equal(open_scene(image, dem="dem_*.tif"), whole)
    part("dem_e.tif", 140, 300, 0 * HEIGHTS)
    elevation = open_scene(image, dem="dem_*.tif").sel(band="elevation")
    assert_array_equal(elevation, np.where(COLUMNS < 140, HEIGHTS, np.nan))


def test_an_image_is_no_dem_but_a_band_may_be_named_as_heights():
    image = part("image.tif", 0, 300)
    with pytest.raises(InputError, match="image.tif: has 3 bands.*DEM"):
        open_scene(image, dem=image)
    both = part("both.tif", 0, 300, np.stack([0 * HEIGHTS, HEIGHTS]), ("slope", "Elevation"))
    assert_array_equal(open_scene(image, dem=both)[3], HEIGHTS)


def test_masks_add_up(tmp_path):
    rasters = [(ROWS < 10).astype("u1"), (ROWS > 140).astype("u1")]
    masks = [part("m1.tif", 0, 200, rasters[0]), part("m2.tif", 100, 300, rasters[1])]
    masks += [save_features(tmp_path / f"{i}.gpkg", [box(50, 60, i, i + 9)]) for i in (0, 20)]
    hidden = (ROWS < 10) & (COLUMNS < 200) | (ROWS > 140) & (COLUMNS >= 100)
    hidden[50:60, :9] = hidden[50:60, 20:29] = True
    scene = open_scene(part("image.tif", 0, 300), mask=masks)
    assert_array_equal(floats(scene), np.where(hidden, np.nan, IMAGE))


def test_a_neighbouring_product_shows_the_ground_under_a_cloud(tmp_path):
    green, cloud = 12_000 + IMAGE[0], (ROWS < 20) & (COLUMNS >= 100)
    for row, (left, right) in enumerate([(0, 200), (150, 300)]):
        stem = f"LC08_L2SP_14004{row}_20201029_20201106_02_T1"
        for code in ("B3", "B6"):
            part(f"{stem}_SR_{code}.TIF", left, right, green)
        flags = np.where(cloud & (row == 0), 8, 64).astype("u2")
        part(f"{stem}_QA_PIXEL.TIF", left, right, flags)
    scene = open_scene("LC08*")
    assert scene["band"].values.tolist() == ["green", "swir1"]
    expected = np.where(cloud & (COLUMNS < 150), np.nan, green * 2.75e-5 - 0.2)
    assert_allclose(scene[0], expected, rtol=1e-6)  # float32


def test_athabascas_files_are_two_dates(real_data):
    with pytest.raises(InputError, match="2020-09-09.*2020-08-16"):
        open_scene(real_data / "athabasca/athabasca_2020*")
