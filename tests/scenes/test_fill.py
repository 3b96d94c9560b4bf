"""Fill that no file declares is missing wherever it lies. Measurements that end there are not."""

from itertools import product

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter
from support.input_files import floats, save

from rasterseg import open_scene, running

ROWS, COLUMNS = np.mgrid[:200, :260]
PLACES = {
    "cloud": (ROWS - 90) ** 2 + (COLUMNS - 120) ** 2 < 30**2,
    "stripes": ((ROWS + COLUMNS // 9) % 17 == 5) & (COLUMNS > 20),
    "collar": np.abs(ROWS - 100) / 100 + np.abs(COLUMNS - 130) / 130 > 1.4,
}


def relief(shape=ROWS.shape, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 8)
    return field / field.std()


def ground(bands=4, shape=ROWS.shape):
    grain = np.random.default_rng(1).normal(0, 3, (bands, *shape))
    return (110 + 15 * relief(shape) + grain).round()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("dtype", "value", "declared"),
    [
        ("u1", 0, None),
        ("u1", 0, 255),
        ("u1", 255, None),
        ("u2", 65535, None),
        ("i2", -9999, None),
        ("i2", 0, -32768),
        ("f4", -9999, np.nan),
        ("f8", 0, None),
    ],
)
@pytest.mark.parametrize("bands", [1, 4])
def test_fill_is_missing(tmp_path, caplog, place, dtype, value, declared, bands):
    image, fill = ground(bands), PLACES[place]
    path = save(tmp_path / "a.tif", np.where(fill, value, image).astype(dtype), nodata=declared)
    if (bands, value, place) == (1, 0, "cloud"):  # It could be a clearing in a canopy model.
        assert not np.isnan(floats(open_scene(path))).any()
        assert "keeping its areas of 0" in caplog.text
        return
    with running(chunk=128):
        assert_array_equal(floats(open_scene(path)), np.where(fill, np.nan, image))
    assert f"taking {value} as nodata" in caplog.text
    assert np.isfinite(floats(open_scene(path, nodata="none"))).all()


@pytest.mark.parametrize("apart", [False, True])
def test_a_dark_band_keeps_its_zeros_beside_fill(tmp_path, apart):
    image, fill = ground(), PLACES["cloud"]
    image[3] = (image[3] - 95).clip(0)
    stored = np.where(fill, 0, image).astype("u2")
    parts = stored if apart else [stored]
    paths = [save(tmp_path / f"B{i}.tif", part) for i, part in enumerate(parts)]
    assert_array_equal(floats(open_scene(paths)), np.where(fill, np.nan, image))


def test_stripes_may_differ_from_band_to_band(tmp_path):
    image = ground()
    fill = np.stack([np.roll(PLACES["stripes"], 3 * band, 0) for band in range(4)])
    scene = open_scene(save(tmp_path / "a.tif", np.where(fill, 0, image).astype("u1")))
    assert_array_equal(floats(scene), np.where(fill, np.nan, image))


@pytest.mark.parametrize(("dtype", "value"), [("u2", 0), ("i2", -9999), ("f4", -9999)])
@pytest.mark.parametrize("tiled", [True, False])
def test_a_hole_outside_the_sample_of_a_large_image_is_missing(tmp_path, dtype, value, tiled):
    image = np.tile(ground(3), (1, 6, 6))
    image[:, 300:305, 400:405] = np.nan
    stored = np.nan_to_num(image, nan=value).astype(dtype)
    scene = open_scene(save(tmp_path / "a.tif", stored, tiled=tiled))
    assert scene.dtype == dtype
    assert_array_equal(floats(scene), image)


@pytest.mark.parametrize("bands", [1, 3])
def test_shadow_and_saturation_are_kept(tmp_path, caplog, bands):
    image = (4 * (ground(bands) - 110) + 128).clip(0, 255).astype("u1")
    assert (image == 0).all(axis=0).sum() > 100 < (image == 255).all(axis=0).sum()
    assert_array_equal(floats(open_scene(save(tmp_path / "a.tif", image))), image)
    assert not caplog.text


@pytest.mark.parametrize("collar", [False, True])
def test_a_declared_nodata_does_not_hide_saturation(tmp_path, caplog, collar):
    image = (ground(3) * [[[2.2]], [[2.0]], [[1.2]]]).round().clip(0, 255)
    fill = PLACES["collar"] & collar
    path = save(tmp_path / "a.tif", np.where(fill, 255, image).astype("u1"), nodata=255)
    assert_array_equal(floats(open_scene(path)), np.where(fill, np.nan, image))
    assert "is also saturation" in caplog.text
    assert np.isnan(floats(open_scene(path, nodata=255))[image == 255]).all()


def test_a_nodata_that_the_writer_kept_free_stays(tmp_path, caplog):
    image = (ground(1) * 2.2).round().clip(0, 254)
    image[:, PLACES["cloud"]] = np.nan
    path = save(tmp_path / "a.tif", np.nan_to_num(image, nan=255).astype("u1"), nodata=255)
    assert_array_equal(floats(open_scene(path)), image)
    assert not caplog.text


def heights_read(folder, heights):
    image = save(folder / "a.tif", ground(1).astype("u1"))
    return open_scene(image, dem=save(folder / "dem.tif", heights)).values[1:]


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize(("level", "value"), [(5000, 0), (250, 0), (900, 32767), (900, 9999)])
def test_a_missing_tile_is_a_void(tmp_path, dtype, level, value):
    heights, tile = (level + 40 * relief()).round(), COLUMNS > 150
    elevation, slope = heights_read(tmp_path, np.where(tile, value, heights).astype(dtype))
    assert_array_equal(elevation, np.where(tile, np.nan, heights))
    assert np.nanmax(slope) < 75


@pytest.mark.parametrize("scale", [8, 200])
def test_the_sea_keeps_its_level(tmp_path, caplog, scale):
    heights = (scale * relief()).clip(0).astype("i2")
    assert_array_equal(heights_read(tmp_path, heights)[0], heights)
    assert not caplog.text


@pytest.mark.parametrize("left", [10, 150])
def test_a_missing_tile_on_a_coast_is_told_from_the_sea(tmp_path, left):
    heights = (8 * (COLUMNS - 40) + 10 * relief()).clip(0).round()
    tile = (ROWS > 60) & (ROWS < 140) & (left < COLUMNS) & (COLUMNS < 220)
    elevation = heights_read(tmp_path, np.where(tile, 0, heights).astype("i2"))[0]
    assert_array_equal(elevation[~tile], heights[~tile])
    assert np.isnan(elevation[tile & (heights > 200)]).all()


def test_no_real_scene_gets_a_warning_of_fill(real_data, caplog):
    for path in [*real_data.glob("scenes/*/image.tif"), *real_data.glob("everest/LE*.tif")]:
        open_scene(path)
    assert not caplog.text


@pytest.mark.parametrize(("place", "value"), [("cloud", 0), ("collar", 0), ("collar", 255)])
@pytest.mark.parametrize("flipped", [False, True])
def test_fill_is_told_from_measurements_of_its_value(tmp_path, place, value, flipped):
    image, fill = (4 * (ground(3) - 110) + 128).clip(0, 255), PLACES[place]
    transform = Affine(10, 0, 4e5, 0, 10 if flipped else -10, 5e6)
    path = save(tmp_path / "a.tif", np.where(fill, value, image).astype("u1"), transform=transform)
    with running(chunk=128):
        missing = np.isnan(floats(open_scene(path))).any(axis=0)
    real = (image == value).all(axis=0) & ~fill
    # What touches the fill cannot always be told from it.
    assert missing[fill].all() and missing[real].mean() < 0.6 and not missing[~fill & ~real].any()


BARE = {
    "clearings": relief(seed=5) > 1,
    "groves": relief(seed=5) < 0.5,
    "between houses": (ROWS % 40 > 15) | (COLUMNS % 50 > 24),
    "between vines": COLUMNS % 6 > 1,
}


@pytest.mark.parametrize(
    ("bare", "others", "collar"),
    # In a lone band, rows of vines look like stripes of fill.
    [*product(BARE, [3], [False, True]), *product(list(BARE)[:-1], [0], [False])],
)
def test_heights_of_zero_are_kept(tmp_path, caplog, bare, others, collar):
    image = ground(others + 1)
    image[-1] = np.where(BARE[bare], 0, image[-1] / 10)
    fill = PLACES["collar"] & collar
    path = save(tmp_path / "a.tif", np.where(fill, 0, image).astype("f4"))
    assert_array_equal(open_scene(path), np.where(fill, np.nan, image).astype("f4"))
    assert ("keeping its areas of 0" in caplog.text) == (not others)


def test_the_edge_of_fill_may_differ_from_band_to_band(tmp_path):
    image = ground()
    fill = np.stack([30 + 2 * band + ROWS % 3 > COLUMNS for band in range(4)])
    scene = open_scene(save(tmp_path / "a.tif", np.where(fill, 0, image).astype("u1")))
    assert_array_equal(floats(scene), np.where(fill, np.nan, image))


@pytest.mark.parametrize(("masked", "apart"), [(3, False), (2, True)])
def test_clouds_may_be_masked_in_the_optical_bands_only(tmp_path, caplog, masked, apart):
    image = ground(5)
    image[:masked, PLACES["cloud"]] = np.nan
    image[-1, :2] = [[np.nan], [120]]  # A sliver must not silence the warning.
    parts = np.split(np.nan_to_num(image).astype("u1"), [masked] if apart else [])
    paths = [save(tmp_path / f"{i}.tif", part) for i, part in enumerate(parts)]
    assert_array_equal(floats(open_scene(paths)), image)
    assert "taking 0 as nodata" in caplog.text


@pytest.mark.parametrize("cliff", [15, 60, 150])
def test_the_sea_below_a_cliff_keeps_its_level(tmp_path, caplog, cliff):
    heights = np.where(relief() > 0, cliff + 30 * relief(), 0).astype("f4")
    assert_array_equal(heights_read(tmp_path, heights)[0], heights)
    assert not caplog.text


@pytest.mark.parametrize("slant", [0, 0.1, 1])
def test_a_missing_tile_in_a_plain_is_a_void(tmp_path, slant):
    heights, tile = (40 + 5 * relief()).astype("f4"), COLUMNS + slant * ROWS > 190
    elevation = heights_read(tmp_path, np.where(tile, 0, heights))[0]
    assert_array_equal(elevation, np.where(tile, np.nan, heights))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *(("i4", value) for value in (-(2**31), 2**31 - 1, 123456789)),
        *(("f4", value) for value in (-9998, -999.9, 99999, 1e20, -8888.8)),
        *(("u4", 2**32 - 1), ("i1", -128), ("i2", -28672), ("f8", -999.9), ("f8", 1e20)),
    ],
)
def test_any_far_number_is_fill(tmp_path, dtype, value):
    image, fill = ground() // 2, PLACES["cloud"]
    path = save(tmp_path / "a.tif", np.where(fill, value, image).astype(dtype))
    assert_array_equal(floats(open_scene(path)), np.where(fill, np.nan, image))


@pytest.mark.parametrize("top", [300, 550])
@pytest.mark.parametrize("clipped", [False, True])
def test_a_hole_in_a_large_image_with_shadows(tmp_path, top, clipped):
    grain = np.random.default_rng(2).normal(0, 20, (3, *ROWS.shape))
    image = np.tile((1500 * (relief() + 1).clip(0) + grain + 30).round(), (1, 6, 6))
    if clipped:
        image = image.clip(0)
    else:
        image[:, (image == 0).all(axis=0)] = 1
        image[:, top : top + 100, 700:800] = np.nan
    path = save(tmp_path / "a.tif", np.nan_to_num(image).astype("i2"), tiled=True)
    assert_array_equal(floats(open_scene(path)), image)
