import pickle

import dask
import msgspec
import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import Transformer
from rasterio.crs import CRS
from scipy.ndimage import correlate
from support.input_files import NORTH, TRANSFORM, UTM, WEST, noise, save

from rasterseg.chunked.windows import read_windows, reader_source
from rasterseg.errors import InputError
from rasterseg.glaciers.features import Features, add_features, available_features
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene, on_grid
from rasterseg.scenes.open import open_scene

SMALL = Features(terrain_scales=(100, 300), texture_scales=(30, 200))
GRID = Grid((150, 170), TRANSFORM, CRS.from_user_input(UTM))
INNER = np.s_[55:-55, 55:-55]


def metres(grid):
    """East and north of the usual grid's centre, for each pixel of any grid."""
    rows, columns = np.mgrid[: grid.shape[0], : grid.shape[1]] + 0.5
    to_utm = Transformer.from_crs(grid.crs, UTM, always_xy=True)
    x, y = to_utm.transform(*(grid.transform @ (columns, rows)))
    return x - GRID.centre[0], y - GRID.centre[1]


def scene_of(grid=GRID, **bands):
    scene = on_grid(np.array(list(bands.values()), np.float32), grid, band=list(bands))
    return scene.assign_coords(derived=("band", [name == "elevation" for name in bands]))


def computed(scene, features=SMALL):
    result = add_features(scene, features=features)
    return dict(zip(result.band.values.tolist(), result.values, strict=True))


def in_degrees(step, shape):
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(*GRID.centre)
    corner = lon - step * shape[1] / 2, lat + step * shape[0] / 2
    return Grid(shape, Affine(step, 0, corner[0], 0, -step, corner[1]), CRS.from_epsg(4326))


GRIDS = {
    "metres": GRID,
    "rotated": Grid(GRID.shape, TRANSFORM @ Affine.rotation(25), GRID.crs),
    "south-up": Grid(GRID.shape, Affine(10, 0, WEST, 0, 10, NORTH - 1500), GRID.crs),
    "degrees": in_degrees(1 / 7200, (150, 170)),
}


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_a_plane_is_right_up_to_voids_and_edges(grid):
    x, y = metres(grid)
    heights = 6000 + 0.3 * x - 0.4 * y
    heights[40:70, 50:90] = heights[100, 100] = np.nan
    scene = scene_of(grid, elevation=heights).assign_attrs(sun_azimuth=140, sun_elevation=35)
    found, void = computed(scene), np.isnan(heights)
    assert all((np.isnan(values) == void).all() for values in found.values())
    # True north lies 0.96 degrees east of this grid's.
    azimuth, height = np.radians([140.96, 35])
    sun = np.cos(height) * np.sin(azimuth), np.cos(height) * np.cos(azimuth), np.sin(height)
    lit = np.dot(sun, (-0.3, 0.4, 1)) / np.sqrt(1.25)
    assert_allclose(found["illumination"][~void], lit, atol=1e-3)
    for scale in SMALL.terrain_scales:
        # UTM's own scale is 0.9997 here.
        assert_allclose(found[f"slope_{scale}m"][~void], np.degrees(np.arctan(0.5)), atol=0.02)
        for name in ("plan_curvature", "profile_curvature", "ruggedness"):
            assert_allclose(found[f"{name}_{scale}m"][~void], 0, atol=2e-3)


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_a_quadric_has_its_curvatures(grid):
    x, y = metres(grid)
    xx, xy, yy = -4e-4, 1e-4, 2e-4
    found = computed(scene_of(grid, elevation=0.6 * x + xx * x**2 / 2 + xy * x * y + yy * y**2 / 2))
    p, q = (0.6 + xx * x + xy * y)[INNER], (xy * x + yy * y)[INNER]
    profile = -1000 * (xx * p**2 + 2 * xy * p * q + yy * q**2) / (p**2 + q**2)
    for scale in SMALL.terrain_scales:
        slope = np.degrees(np.arctan(np.hypot(p, q)))
        assert_allclose(found[f"slope_{scale}m"][INNER], slope, atol=0.03)
        assert_allclose(found[f"profile_curvature_{scale}m"][INNER], profile, atol=3e-3)
        plan = -1000 * (xx + yy) - profile
        assert_allclose(found[f"plan_curvature_{scale}m"][INNER], plan, atol=3e-3)
        # The weights have a variance of 0.1307 r² along each axis.
        position = -(xx + yy) / 2 * 0.1307 * scale**2
        assert_allclose(found[f"position_{scale}m"][INNER], position, rtol=0.3)
        relief = np.hypot(p, q) * 0.1307**0.5 * scale
        assert_allclose(found[f"relief_{scale}m"][INNER], relief, rtol=0.08)


def test_fine_texture_equals_brute_force():
    values = 5000 + np.random.default_rng(0).normal(size=GRID.shape).astype(np.float32)
    values[noise(GRID.shape) < 50] = np.nan
    found, seen = computed(scene_of(a=values)), np.isfinite(values)
    taps = np.cos(np.arange(-2, 3) * np.pi / 6) ** 2
    count, total, squares = (
        correlate(
            np.where(seen, values - 5000.0, 0) ** k * seen, np.outer(taps, taps), float, "constant"
        )
        for k in range(3)
    )
    mean = total[seen] / count[seen]
    assert_allclose(found["a_mean_30m"][seen], 5000 + mean, rtol=2e-7)
    deviation = np.sqrt(np.abs(squares[seen] / count[seen] - mean**2))
    assert_allclose(found["a_deviation_30m"][seen], deviation, atol=1e-3)
    assert_allclose(np.nanmedian(found["a_deviation_200m"]), 1, atol=0.03)
    assert (np.isnan(found["a_mean_200m"]) == ~seen).all()


def test_features_carry_over_between_resolutions():
    results = []
    for side in (10, 30):
        grid = Grid((3000 // side,) * 2, Affine(side, 0, WEST, 0, -side, NORTH), GRID.crs)
        x, y = metres(grid)
        hills = 100 * np.sin(x / 200) * np.cos(y / 300) + 0.7 * x
        found = computed(scene_of(grid, a=hills, elevation=hills))
        step = 30 // side
        results.append(
            {k: v[step // 2 :: step, step // 2 :: step][20:-20, 20:-20] for k, v in found.items()}
        )
    for name, fine in results[0].items():
        if not name.endswith("_30m"):
            # Interpolating between cells of 3 pixels moves `position` by up to 1 / 3².
            assert np.abs(fine - results[1][name]).mean() < 0.15 * np.abs(fine).mean(), name


def test_a_coarse_dem_in_degrees_leaves_no_pattern(tmp_path):
    coarse = in_degrees(1 / 1200, (40, 50))
    x, y = metres(coarse)
    heights = (3000 + 0.5 * x - 2e-4 * (x**2 + y**2)).astype(np.float32)
    dem = save(tmp_path / "dem.tif", heights, crs=coarse.crs, transform=coarse.transform)
    found = computed(open_scene(save(tmp_path / "a.tif", noise(GRID.shape)), dem=dem))
    for name in ("plan_curvature_100m", "profile_curvature_100m"):
        assert_allclose(found[name][INNER], 0.4, rtol=0.02)


def test_a_dem_saved_in_steps_leaves_no_pattern():
    x, y = metres(GRID)
    steps = (0.5 * x + 0.2 * y)[1::3, 1::3].repeat(3, 0).repeat(3, 1)[:150, :170]
    found = computed(scene_of(elevation=steps))
    assert_allclose(found["slope_100m"][INNER], np.degrees(np.arctan(np.hypot(0.5, 0.2))), atol=0.1)
    # The steps are 15 m high.
    assert_allclose(found["position_100m"][INNER], 0, atol=0.5)
    assert_allclose(found["profile_curvature_100m"][INNER], 0, atol=0.1)


def test_indices():
    green, nir, swir = np.array(
        [[0.8, 0.1, -0.02, np.nan], [0.6, 0.02, 0.01, 1], [0.1, 0.3, -0.1, 1]]
    )
    scene = scene_of(Grid((1, 4), TRANSFORM, GRID.crs), green=[green], nir=[nir], swir1=[swir])
    found = computed(scene)
    assert_allclose(found["ndsi"][0], [7 / 9, -0.5, 0, np.nan], rtol=1e-6)
    assert_allclose(found["ndwi"][0], [1 / 7, 2 / 3, -1, np.nan], rtol=1e-6)


@pytest.mark.parametrize("grid", ["metres", "degrees"])
def test_chunks_and_windows_change_no_bit(tmp_path, grid):
    shape, rng = (391, 300), np.random.default_rng(1)
    where = {"crs": GRIDS[grid].crs, "transform": GRIDS[grid].transform, "nodata": 0}
    image, heights = noise((2, *shape)), rng.normal(4000, 30, shape).astype(np.float32)
    image[0, 120:135, 100:260] = heights[250:262, 120:140] = heights[noise(shape) < 9] = 0
    paths = save(tmp_path / "a.tif", image, **where), save(tmp_path / "z.tif", heights, **where)
    scene = open_scene(paths[0], dem=paths[1], date="2020-08-01T10:00")
    features = Features(terrain_scales=(40, 130, 900), texture_scales=(20, 60, 250))
    lazy = add_features(scene, features=features)
    whole = lazy.values
    assert "illumination" in lazy.band
    assert reader_source(as_scene(lazy).data)
    windows = [Window(0, 1, 0, 1), Window(101, 158, 77, 290), Window(390, 391, 3, 300)]
    windows += [Window(190 + i, 200 + i, 140 + i, 151 + i) for i in range(9)]
    parts = read_windows(pickle.loads(pickle.dumps(lazy.data)), windows)
    for window, part in zip(windows, parts, strict=True):
        assert_array_equal(part, whole[window.slices])
    with dask.config.set({"rasterseg.chunk": 128}):
        for source in (scene, scene.compute()):
            assert_array_equal(add_features(source, features=features), whole)
    # Without terrain, the texture's own margin has to suffice.
    alone = msgspec.structs.replace(features, groups=("texture",))
    counts = add_features(open_scene(paths[0]), features=alone)
    for window, part in zip(windows, read_windows(counts.data, windows), strict=True):
        assert_array_equal(part[2:], whole[-12:][window.slices])


def test_the_record_rebuilds_the_same_bands():
    ones = np.ones(GRID.shape)
    first = scene_of(green=ones, red=ones, nir=ones, tir_b10=ones, elevation=ones)
    stored = msgspec.json.encode(available_features(first))
    record = msgspec.json.decode(stored, type=Features)
    assert record.texture_bands == ("green", "red", "nir")
    richer = scene_of(green=ones, red=ones, nir=ones, swir1=ones, elevation=ones)
    result = add_features(richer.assign_attrs(sun_azimuth=1, sun_elevation=1), features=record)
    assert_array_equal(result.band[5:], add_features(first).band[5:])
    assert result.derived[4:].all() and result.named.all() and not result.derived[:4].any()
    assert np.isfinite(result).all()


def test_refusals():
    scene = scene_of(a=np.ones(GRID.shape))
    with pytest.raises(InputError, match="already has"):
        add_features(add_features(scene))
    with pytest.raises(InputError, match="smaller scales"):
        add_features(scene, features=Features(texture_scales=(50_000,)))
    with pytest.raises(InputError, match="georeferencing"):
        add_features(as_scene(np.ones((4, 4))))
    with pytest.raises(InputError, match="above 0"):
        Features(terrain_scales=(0,))
    with pytest.raises(InputError, match="no group"):
        Features(groups=("colour",))


def test_a_real_noisy_dem_with_voids(real_data):
    dem = real_data / "aster" / "AST_L1A_00303182012144228_Z.tif"
    found = computed(open_scene(dem, dem=dem), Features(groups=("slope", "curvature", "relief")))
    void = np.isnan(found["elevation"])
    assert 0.02 < void.mean() < 0.04
    assert all(np.isnan(values[void]).all() for values in found.values())
    slope = found["slope_100m"][~void]
    assert np.isnan(slope).mean() < 1e-3
    assert 0 <= np.nanmin(slope) < np.nanmedian(slope) < np.nanmedian(found["slope"])
