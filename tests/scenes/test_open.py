import os
import pickle

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from numpy.testing import assert_array_equal
from support.input_files import NORTH, TRANSFORM, WEST, floats, noise, save

from rasterseg import InputError, open_scene, running
from rasterseg.chunked.plan import plan_reading
from rasterseg.chunked.windows import read_windows, select_bands
from rasterseg.io.read.reader import BandReader
from rasterseg.io.xarrays import grid_of
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene

PIXELS = noise((3, 150, 300), "uint8")
HOLE = np.zeros(PIXELS.shape[1:], bool)
HOLE[100:140, 120:135] = True


def filled(value, dtype):
    return np.where(HOLE, np.dtype(dtype).type(value), PIXELS.astype(dtype))


def converted(folder, name, driver):
    rasterio.shutil.copy(
        save(folder / "a.tif", filled(0, "int16"), nodata=0), folder / name, driver
    )
    return folder / name


def as_zarr(folder):
    scene = open_scene(save(folder / "a.tif", filled(0, "uint8"), nodata=0))
    scene.compute().drop_vars("band").to_dataset(name="image").to_zarr(
        folder / "a.zarr", zarr_format=2
    )
    return folder / "a.zarr"


SAVINGS = {
    "strips": lambda f: save(f / "a b é.tif", filled(0, "uint8"), nodata=0, compress="lzw"),
    "tiles": lambda f: save(
        f / "a.tif", filled(-9, "int16"), nodata=-9, tiled=True, interleave="band"
    ),
    "nan": lambda f: save(f / "a.tif", filled(np.nan, "float64")),
    "inf": lambda f: save(f / "a.tif", filled(np.inf, "float32")),
    "huge": lambda f: save(f / "a.tif", filled(-3.4028235e38, "float32"), nodata=-3.4e38),
    "mask": lambda f: save(f / "a.tif", PIXELS, mask=~HOLE),
    "alpha": lambda f: save(f / "a.tif", np.concatenate([PIXELS, [~HOLE * np.uint8(255)]])),
    "scaled": lambda f: save(
        f / "a.tif",
        (filled(0, "uint16") * np.uint16([[[2]], [[4]], [[1]]]) + 8) * ~HOLE,
        nodata=0,
        properties={"scales": (0.5, 0.25, 1), "offsets": (-4, -2, -8)},
    ),
    "files": lambda f: [
        save(f / f"{i}.tif", filled(value, dtype)[i], nodata=value)
        for i, (value, dtype) in enumerate([(0, "uint8"), (-1, "int32"), (-99, "float32")])
    ],
    "vrt": lambda f: converted(f, "a.vrt", "VRT"),
    "netcdf": lambda f: converted(f, "a.nc", "netCDF"),
    "zarr": as_zarr,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_the_same_ground_gives_the_same_values_however_it_is_saved(tmp_path, saving):
    with running(chunk=128):
        scene = open_scene(SAVINGS[saving](tmp_path))
    assert_array_equal(floats(scene), filled(np.nan, "float32"))
    assert grid_of(scene).transform == TRANSFORM
    assert grid_of(scene).crs.to_epsg() == 32633
    assert scene.chunks == ((3,), (128, 22), (128, 128, 44))


def test_integers_stay_narrow_with_their_nodata(tmp_path):
    scene = open_scene(SAVINGS["tiles"](tmp_path))
    assert (scene.dtype, scene.rio.nodata) == (np.int16, -9)


def test_an_infrared_band_marked_as_alpha_is_kept(tmp_path):
    data = noise((4, 40, 40), "uint8")
    assert_array_equal(open_scene(save(tmp_path / "a.tif", data)), data)


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(10, 0, WEST, 0, 10, NORTH), "EPSG:32633"),
        (Affine(9, 2, WEST, 2, -9, NORTH), "EPSG:32633"),
        (Affine(1 / 3600, 0, 86.1234567, 0, -1 / 3600, 28.7654321), "EPSG:4326"),
        (Affine.identity(), None),
    ],
)
def test_any_grid_is_kept_exactly_and_follows_a_slice(tmp_path, transform, crs):
    scene = open_scene(save(tmp_path / "a.tif", PIXELS, transform=transform, crs=crs))
    assert_array_equal(scene, PIXELS)
    assert grid_of(scene).transform == transform
    part = grid_of(as_scene(scene[:, 10:50, 20:90]))
    assert part.transform.almost_equals(grid_of(scene).part(Window(10, 50, 20, 90)).transform, 1e-9)


def test_undeclared_fill_is_found_and_can_be_overruled(tmp_path):
    data = PIXELS.copy()
    data[:, :20, :30] = 0
    path = save(tmp_path / "a.tif", data)
    assert open_scene(path).rio.nodata == 0
    assert open_scene(path, nodata="none").rio.nodata is None
    assert open_scene(path, nodata=7).rio.nodata == 7
    assert open_scene(save(tmp_path / "drawing.tif", data // 100)).rio.nodata is None
    data[:, :20, :30] = 255
    assert open_scene(save(tmp_path / "snow.tif", data)).rio.nodata is None


def test_a_mask_hides_the_image_but_not_the_terrain(tmp_path):
    dem = save(
        tmp_path / "dem.tif",
        noise((60, 110)),
        transform=Affine(30, 0, WEST - 60, 0, -30, NORTH + 60),
    )
    mask = save(tmp_path / "mask.tif", HOLE.astype("uint8"), nodata=0)
    scene = open_scene(save(tmp_path / "a.tif", PIXELS), dem=dem, mask=mask)
    assert_array_equal(scene[:3], filled(np.nan, "float32"))
    assert np.isfinite(scene[3:]).all()
    assert scene["band"].values.tolist() == ["band1", "band2", "band3", "elevation", "slope"]
    assert scene["derived"].values.tolist() == scene["named"].values.tolist() == [0, 0, 0, 1, 1]


def test_the_finest_image_sets_the_grid_and_others_may_cover_part_of_it(tmp_path):
    coarse = Affine(20, 0, WEST, 0, -20, NORTH)
    paths = [
        save(tmp_path / "x_B11.tif", np.full((75, 100), 5, "uint8"), transform=coarse),
        save(tmp_path / "x_B02.tif", PIXELS[0]),
        save(tmp_path / "x_B03.tif", PIXELS[1, :, :250]),
    ]
    scene = open_scene(paths)
    expected = np.array([np.full(HOLE.shape, 5), *PIXELS[:2]], np.float32)
    expected[0, :, 200:] = expected[2, :, 250:] = np.nan
    assert_array_equal(scene, expected)
    part = open_scene(
        paths, bands=["b03", 1], bounds=(WEST + 105, NORTH - 500, WEST + 400, NORTH + 99)
    )
    assert part["band"].values.tolist() == ["B03", "B11"]
    assert_array_equal(part, expected[[2, 0], :50, 10:40])
    assert open_scene(paths, grid=paths[0]).shape == (3, 75, 100)


def test_dates(tmp_path):
    paths = [save(tmp_path / f"B4_{day}.tif", PIXELS[0]) for day in ("20200101", "2021-03-04")]
    assert open_scene(paths[1]).attrs["date"] == "2021-03-04"
    assert open_scene(paths[1], date="1999-12-31").attrs["date"] == "1999-12-31"
    with pytest.raises(InputError, match="2021-03-04.*2020-01-01.*`stack=True`"):
        open_scene(paths)
    assert list(open_scene(paths, stack=True)["band"]) == ["B4_2020-01-01", "B4_2021-03-04"]


def test_the_graph_name_follows_the_file_and_the_options(tmp_path, monkeypatch):
    path = save(tmp_path / "a.tif", PIXELS)
    monkeypatch.chdir(tmp_path)
    data = open_scene("a.tif").data
    assert data.name == open_scene(path).data.name != open_scene(path, nodata=3).data.name
    os.utime(path, (0, 0))
    assert data.name != open_scene(path).data.name
    monkeypatch.chdir("/")
    assert len(pickle.dumps(data)) < 5000
    assert_array_equal(pickle.loads(pickle.dumps(data)), PIXELS)


def test_windows_are_read_without_their_chunks(tmp_path, monkeypatch):
    data = open_scene(save(tmp_path / "a.tif", PIXELS)).data
    windows = [Window(0, 9, 5, 20), Window(100, 150, 120, 140)]
    for found, window in zip(read_windows(data.rechunk(64) + 1, windows), windows, strict=True):
        assert_array_equal(found, PIXELS[window.slices] + 1)
    asked, read = [], BandReader.__call__
    monkeypatch.setattr(BandReader, "__call__", lambda r, w: asked.append(w) or read(r, w))
    assert_array_equal(
        read_windows(select_bands(data, [2]), windows)[1], PIXELS[2:][windows[1].slices]
    )
    assert asked == [Window(0, 150, 5, 140)]  # One read, as both lie in one of a file's blocks.


@pytest.mark.parametrize(("width", "most_columns"), [(8192, 1), (32768, 4), (100_000, 13)])
def test_strips_are_decoded_few_times_in_bounded_chunks(width, most_columns):
    with running(workers=2, memory="1GB"):
        rows, columns = plan_reading((9000, width), 12, striped=True)
    assert len(columns) <= most_columns
    assert rows[0] * columns[0] <= 2 * 1024**2
    assert not any(length % 128 for length in rows[:-1] + columns[:-1])


def test_truncation_is_named_at_open_or_in_a_task(tmp_path):
    path = save(tmp_path / "cut.tif", PIXELS, driver="COG", blocksize=128)
    scene = open_scene(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match="cut.tif: cannot be read"):
        scene.compute()
    with pytest.raises(InputError, match="cut.tif: is truncated"):
        open_scene(path)


@pytest.mark.parametrize(
    ("data", "profile", "cause"),
    [
        (PIXELS, {"transform": Affine(10, 0, 0, 0, -10, 0)}, "does not overlap"),
        (PIXELS[:, :9], {"transform": None, "crs": None}, "no georeferencing"),
        (PIXELS.astype("complex64"), {}, "complex"),
        (noise((513, 2, 2)), {}, "limit of 512"),
    ],
)
def test_a_file_that_cannot_work_is_named(tmp_path, data, profile, cause):
    paths = [save(tmp_path / "a.tif", PIXELS), save(tmp_path / "odd.tif", data, **profile)]
    with pytest.raises(InputError, match=f"odd.tif: .*{cause}"):
        open_scene(paths)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bands": [0]}, "no band '0'"),
        ({"bands": [1, 1]}, "only once"),
        ({"bounds": (0, 0, 1, 1)}, "off the scene"),
        ({"date": "01/02/2020"}, "YYYY-MM-DD"),
        ({"nodata": "zero"}, "a number"),
        ({"dem": "absent.tif"}, "no such file"),
    ],
)
def test_an_option_that_cannot_work_is_named(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        open_scene(save(tmp_path / "a.tif", PIXELS), **options)


def test_netcdf_variables_are_named_bands(tmp_path):
    scene = open_scene(save(tmp_path / "a.tif", PIXELS[:2].astype("int16"))).compute()
    del scene.attrs["sources"]
    scene = scene.drop_vars(["named", "derived"]).assign_coords(band=["red", "nir"])
    scene.to_dataset("band").rio.write_coordinate_system().rio.write_crs(32633).to_netcdf(
        tmp_path / "a.nc", engine="scipy"
    )
    found = open_scene(tmp_path / "a.nc", bands=["red", "nir"])
    assert_array_equal(found, PIXELS[:2])
    assert grid_of(found) == grid_of(scene)


def test_real_aster_fill_is_missing(real_data):
    scene = open_scene(next((real_data / "aster").glob("AST_L1T*.tif")))
    assert 0.4 < np.isnan(floats(scene)).all(axis=0).mean() < 0.6
    assert scene.attrs["date"] == "2006-10-01"
