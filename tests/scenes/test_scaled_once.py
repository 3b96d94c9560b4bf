"""A scale and an offset are applied exactly once, however arrays and files were made."""

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support.input_files import floats, save
from support.sensor_products import save_landsat

from rasterseg import InputError, open_scene, write
from rasterseg.scenes.arrays import as_scene

pytestmark = pytest.mark.filterwarnings("ignore:(Scales|Offsets) differ")
# Type, nodata, scale, offset and the range of the counts.
PACKINGS = {
    "landsat": ("u2", 0, 2.75e-5, -0.2, (7500, 40000)),
    "kelvin": ("u2", 0, 0.00341802, 149.0, (30000, 45000)),
    "hls": ("i2", -9999, 1e-4, 0.0, (-300, 9000)),
    "sentinel2": ("u2", 0, 1e-4, -0.1, (1001, 9000)),
    "decimetres": ("i2", -32768, 0.1, 0.0, (1, 3000)),
    "doubled": ("u1", 255, 2.0, 0.0, (1, 200)),
}


@pytest.fixture(params=PACKINGS)
def packed(request, tmp_path):
    """An array, and its true values."""
    dtype, nodata, scale, offset, limits = PACKINGS[request.param]
    numbers = np.random.default_rng(0).integers(*limits, (2, 40, 60)).astype(dtype)
    numbers[:, :4, :6] = nodata
    tags = {"scales": [scale] * 2, "offsets": [offset] * 2}
    path = save(tmp_path / "a.tif", numbers, nodata=nodata, properties=tags)
    with rioxarray.open_rasterio(path) as array:
        yield array, np.where(numbers == nodata, np.nan, numbers * scale + offset)


def masked(array):
    return array.where(array != array.rio.nodata)


def applied(array):
    return array * array.scale_factor + array.add_offset


WAYS = {
    "as opened": lambda a: a,
    "cast": lambda a: a.astype("f4"),
    "widened": lambda a: a.astype("i4"),
    "masked": masked,
    "applied": applied,
    "applied to masked chunks": lambda a: applied(masked(a.chunk(x=25))),
    "applied in float32": lambda a: applied(a.astype("f4")),
}


@pytest.mark.parametrize("way", WAYS)
def test_arrays_and_their_files(tmp_path, packed, way):
    array, truth = WAYS[way](packed[0]), packed[1]
    write(array, tmp_path / "ours.tif")
    array.rio.to_raster(tmp_path / "theirs.tif")
    for scene in (
        as_scene(array),
        *map(open_scene, (tmp_path / "ours.tif", tmp_path / "theirs.tif")),
    ):
        assert_allclose(floats(scene), truth, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("first", [lambda a: a, applied])
def test_resampled_numbers_are_refused_unless_they_are_too_small_for_counts(packed, first):
    array = first(masked(packed[0])).coarsen(x=3).mean()
    if array.scale_factor > 0.02 or array.max() > 16:
        with pytest.raises(InputError, match="do not tell"):
            as_scene(array)
    else:
        truth = packed[1].reshape(2, 40, 20, 3).mean(-1)
        assert_allclose(as_scene(array), truth, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "limits", "scale", "offset", "way"),
    [
        ("u1", (20, 240), 0.004, -0.08, lambda a: a.coarsen(x=2, y=2).mean()),
        ("i4", (100_000, 300_000), 0.01, 0, lambda a: applied(a).coarsen(x=2, y=2).mean()),
        ("u2", (8000, 30000), 2.75e-5, -0.2, lambda a: applied(a) * 100),
    ],
    ids=["bytes coarsened", "centimetres scaled and coarsened", "percent"],
)
def test_size_alone_decides_nothing(tmp_path, caplog, dtype, limits, scale, offset, way):
    numbers = np.random.default_rng(0).integers(*limits, (1, 40, 60)).astype(dtype)
    path = save(tmp_path / "a.tif", numbers, properties={"scales": [scale], "offsets": [offset]})
    with rioxarray.open_rasterio(path) as opened:
        array = way(opened)
    with pytest.raises(InputError, match="do not tell"):
        as_scene(array)
    array.rio.to_raster(tmp_path / "b.tif")
    assert_allclose(open_scene(tmp_path / "b.tif"), applied(array), rtol=1e-5, atol=1e-6)
    assert "remove those tags" in caplog.text


def test_renamed_bands_get_no_other_bands_scale(tmp_path):
    tags = {"scales": (0.5, 2, 0.25), "descriptions": ("red", "nir", "pan")}
    path = save(tmp_path / "a.tif", np.arange(1800, dtype="u2").reshape(3, 20, 30), properties=tags)
    with rioxarray.open_rasterio(path) as array:
        named = array.assign_coords(band=["red", "nir", "pan"])
        assert_array_equal(as_scene(named[::-1]), open_scene(path)[::-1])
        for names in list("rgb"), [2, 3, 4]:
            with pytest.raises(InputError, match="mask_and_scale"):
                as_scene(array.assign_coords(band=names)[::-1])
    with rioxarray.open_rasterio(path, mask_and_scale=True) as array:
        renamed = array.assign_coords(band=list("rgb"))[::-1]
        assert_array_equal(as_scene(renamed), open_scene(path)[::-1])


@pytest.mark.parametrize("way", [lambda a: a + 0, lambda a: a.assign_coords(band=["a", "b"])])
@pytest.mark.parametrize("decoded", [False, True])
def test_joined_files_have_lost_their_scales(tmp_path, caplog, way, decoded):
    numbers = np.arange(600, dtype="u2").reshape(20, 30)
    paths = [save(tmp_path / f"{s}.tif", numbers, properties={"scales": [s]}) for s in (2, 3)]
    parts = [rioxarray.open_rasterio(path, mask_and_scale=decoded).load() for path in paths]
    scene = as_scene(way(xr.concat(parts, "band")))
    assert ("mask_and_scale" in caplog.text) != decoded
    assert not decoded or (scene[1] == 3 * numbers).all()


def test_a_mask_made_of_packed_numbers_has_no_scale(tmp_path):
    numbers = np.arange(12000, dtype="i2").reshape(100, 120)
    path = save(tmp_path / "a.tif", numbers, properties={"scales": [1e-4]})
    with rioxarray.open_rasterio(path) as array:
        write({tmp_path / "b.tif": array > 5000, tmp_path / "c.tif": (array > 5000).astype("u1")})
    for name in "b.tif", "c.tif":
        assert_array_equal(open_scene(tmp_path / name)[0], numbers > 5000)


@pytest.mark.parametrize("order", [[3, 2, 1], [2, 3], [3], 2])
def test_selected_bands_keep_their_own_scales_and_names(tmp_path, order):
    tags = {"scales": (0.5, 2, 0.25), "offsets": (1, 2, 3), "descriptions": ("red", "nir", "pan")}
    numbers = np.arange(3 * 20 * 30, dtype="u2").reshape(3, 20, 30)
    path = save(tmp_path / "a.tif", numbers, properties=tags)
    truth = open_scene(path, bands=np.ravel(order).tolist())
    with rioxarray.open_rasterio(path) as array:
        chosen = array.sel(band=order)
        write({tmp_path / "b.tif": chosen, tmp_path / "b.zarr": chosen})
        assert_array_equal(as_scene(chosen).band, truth.band)
        for scene in as_scene(chosen), *map(open_scene, tmp_path.glob("b.*")):
            assert_array_equal(scene, truth)
    with rasterio.open(tmp_path / "b.tif") as written:
        assert written.dtypes[0] == "uint16"


TRUTH = np.random.default_rng(0).uniform(0.05, 0.9, (2, 30, 40)).round(4)
COUNTS = np.rint((TRUTH + 0.2) / 2.75e-5)
STALE = {"scales": [2.75e-5], "offsets": [-0.2]}


@pytest.mark.parametrize(
    ("numbers", "fill", "tags"),
    [
        (COUNTS.astype("u2"), 0, STALE),
        (COUNTS.astype("f4"), 0, {}),
        (COUNTS.astype("f4") + 0.25, np.nan, STALE),
        (TRUTH.astype("f4"), 0, {}),
        (TRUTH.astype("f4"), -0.2, {}),
        (TRUTH, np.nan, STALE),
        (np.rint(TRUTH * 1e4).astype("u2"), 0, {"scales": [1e-4]}),
        (np.rint(TRUTH * 1e4).astype("i2"), -9999, {"scales": [1e-4]}),
    ],
)
def test_files_under_landsats_names(tmp_path, numbers, fill, tags):
    numbers, truth = numbers.copy(), TRUTH.copy()
    numbers[:, 3], truth[:, 3] = fill, np.nan
    save_landsat(tmp_path, dict.fromkeys(["SR_B3", "SR_B5"], numbers[0]))
    for path, plane in zip(sorted(tmp_path.glob("*.TIF")), numbers, strict=True):
        save(path, plane, properties=tags)
    assert_allclose(open_scene(tmp_path), truth, atol=3e-5)


def test_zero_and_negative_reflectance_are_values(tmp_path):
    numbers = np.arange(-600, 600, dtype="i2").reshape(30, 40)
    numbers[0, 0] = -9999
    path = save(tmp_path / "a_B11.tif", numbers, nodata=-9999, properties={"scales": [1e-4]})
    scene = open_scene(path, sensor="sentinel2")
    assert_allclose(scene[0], np.where(numbers == -9999, np.nan, numbers / 1e4), atol=1e-7)
