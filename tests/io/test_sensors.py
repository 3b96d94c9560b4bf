import pickle
import shutil
import sys
from datetime import datetime

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.input_files import floats, noise, save
from support.sensor_products import (
    ASTER_BANDS,
    ASTER_GAINS,
    CRS,
    SUN,
    WEST,
    aster_counts,
    aster_transform,
    save_aster,
    save_landsat,
    save_sentinel2,
)

from rasterseg.chunked.windows import read_windows
from rasterseg.errors import InputError
from rasterseg.io.sensors.clouds import _bright_in_swir
from rasterseg.raster.sun import sun_distance, sun_position
from rasterseg.raster.window import Window
from rasterseg.scenes.open import open_scene

LATE = datetime(2015, 10, 30, 4, 55)
# Green, near infrared, SWIR and kelvin, in stripes of 24 pixels.
COVERS = {
    "rock": (0.15, 0.2, 0.25, 285),
    "snow": (1.1, 0.9, 0.08, 266),
    "sand": (0.3, 0.4, 0.5, 280),
    "cloud": (0.6, 0.62, 0.45, 236),
    "fill": (np.nan,) * 4,
}


def stripes(column, height=25):
    values = [cover[column] for cover in COVERS.values()]
    return np.tile(np.append(np.repeat(values, 24), np.nan), (height, 1))


def aster(folder, **how):
    columns = dict(zip(ASTER_BANDS, [0, 0, 1] + [2] * 6 + [3] * 5, strict=True))
    return save_aster(folder, aster_counts({c: stripes(i) for c, i in columns.items()}), **how)


def at(scene, band, cover):
    column = int((list(COVERS).index(cover) + 0.5) / len(COVERS) * scene.sizes["x"])
    return floats(scene.sel(band=band))[scene.sizes["y"] // 2, column]


@pytest.mark.parametrize("layout", ["bands", "telescopes", "hdf"])
def test_aster_is_calibrated_and_screened(tmp_path, layout):
    if layout == "hdf":
        pytest.importorskip("pyhdf")
    scene = open_scene(aster(tmp_path, layout=layout)).compute()
    assert scene.shape == (14, 25, 121)
    assert scene.rio.transform() == aster_transform(15)
    assert (scene.attrs["sensor"], scene.attrs["date"]) == ("aster", "2004-10-30")
    # Without a stated sun, that of the time in the name is within two degrees of SUN.
    assert_allclose(
        (scene.sun_azimuth, scene.sun_elevation), SUN, atol=2 * (layout == "telescopes")
    )
    for band, value in zip(("green", "nir", "swir1"), COVERS["rock"], strict=False):
        assert at(scene, band, "rock") == pytest.approx(value, rel=0.04)
    for band in ("tir_b10", "tir_b11", "tir_b12", "thermal", "tir_b14"):
        assert at(scene, band, "rock") == pytest.approx(285, abs=0.1)  # a count is 0.05 K
    assert at(scene, "nir", "snow") > 0.8  # saturated
    assert np.isfinite(at(scene, "green", "sand"))
    for cover in ("cloud", "fill"):
        assert all(np.isnan(at(scene, band, cover)) for band in scene.band.values)
    assert at(open_scene(tmp_path, keep_clouds=True), "green", "cloud") > 0.5
    assert_array_equal(open_scene(sorted(tmp_path.iterdir(), reverse=True)), scene)
    assert np.isnan(at(open_scene(tmp_path, bands=["red"]), "red", "cloud"))


def test_aster_telescopes_line_up_and_ignore_chunks(tmp_path):
    rows, columns = np.mgrid[:271, :301]
    warmth = 250 + 0.1 * rows + 0.05 * columns
    save_aster(tmp_path, aster_counts({"1": warmth / 2000, "13": warmth}), moment=LATE)
    whole = open_scene(tmp_path).values
    assert_allclose(whole[1], warmth, atol=0.05)
    with dask.config.set({"rasterseg.chunk": 128}):
        data = pickle.loads(pickle.dumps(open_scene(tmp_path).data))
    assert_array_equal(data, whole)
    assert_array_equal(read_windows(data, [Window(7, 140, 99, 201)])[0], whole[:, 7:140, 99:201])


def test_gain_is_read_and_never_guessed(tmp_path, caplog):
    normal = at(open_scene(aster(tmp_path / "normal")), "green", "rock")
    high = open_scene(aster(tmp_path / "high", gains=ASTER_GAINS | {"01": "HGH"}))
    assert at(high, "green", "rock") == pytest.approx(normal * 0.676 / 1.688)
    assert "counts" not in caplog.text
    bare = open_scene(aster(tmp_path / "bare", gains=None))
    assert "working in counts" in caplog.text
    assert at(bare, "nir", "snow") == 255
    assert at(bare, "thermal", "rock") == pytest.approx(285, abs=0.1)
    assert np.isnan(at(bare, "green", "fill"))


def test_late_aster_has_no_swir_and_screens_cold_cloud(tmp_path, caplog):
    folder = aster(tmp_path / "scene", moment=LATE)
    heights = np.full((25, 121), 5000, "int16")
    dem = save(tmp_path / "dem.tif", heights, crs=CRS, transform=aster_transform(15))
    scene = open_scene(folder, dem=dem).compute()
    assert not any("swir" in name for name in scene.band.values)
    assert "only high, cold cloud" in caplog.text
    assert np.isnan(at(scene, "green", "cloud"))
    assert at(scene, "elevation", "cloud") == 5000
    assert at(scene, "green", "snow") > 0.9
    assert open_scene(folder, dem=dem).data.name == open_scene(folder, dem=dem).data.name
    assert np.isfinite(at(open_scene(folder), "green", "cloud"))
    open_scene(sorted(folder.glob("*VNIR*")))
    assert "cloud is not screened" in caplog.text


def test_a_mask_and_a_cloud_screen_both_hide(tmp_path):
    folder = aster(tmp_path / "scene")
    area = np.zeros((25, 121), "uint8")
    area[:5] = 1
    mask = save(tmp_path / "mask.tif", area, crs=CRS, transform=aster_transform(15))
    expected = np.where(area, np.nan, open_scene(folder, bands=["green"]))
    scene = open_scene(folder, bands=["green"], mask=mask)
    assert_array_equal(scene, expected)
    assert np.isnan(at(scene, "green", "cloud")) and np.isfinite(at(scene, "green", "rock"))


def test_southern_granule(tmp_path):
    pytest.importorskip("pyhdf")
    scene = open_scene(aster(tmp_path, layout="hdf", crs="EPSG:32618", corner=(WEST, -5_100_000)))
    assert scene.rio.crs == "EPSG:32718"
    assert scene.rio.transform() == aster_transform(15, WEST, 4_900_000)


def test_bad_granules_name_the_remedy(tmp_path):
    pytest.importorskip("pyhdf")
    (path,) = aster(tmp_path, layout="hdf").iterdir()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="complete"):
        open_scene(path)


def test_hdf4_without_pyhdf_says_what_to_do(tmp_path, monkeypatch):
    path = tmp_path / "AST_L1T_00310302005045012_20150511.hdf"
    path.write_bytes(b"\x0e\x03\x13\x01")
    monkeypatch.setitem(sys.modules, "pyhdf.SD", None)
    with pytest.raises(InputError, match=r"rasterseg\[hdf4\] under Python 3.14"):
        open_scene(path)


def test_pictures_and_strangers_are_not_bands(tmp_path):
    folder = aster(tmp_path)
    stem = next(folder.glob("*.xml")).stem
    picture = save(folder / f"{stem}_VNIR.tif", noise((3, 25, 121), "uint8"))
    for name in (f"{stem}_labels.tif", "dem.tif", f"._{stem}_VNIR_B01.tif"):
        save(folder / name, noise((25, 121)))
    assert open_scene(folder).sizes["band"] == 14
    with pytest.raises(InputError, match="picture"):
        open_scene(picture)
    assert open_scene(picture, sensor="none").dtype == np.uint8
    aster(folder, moment=LATE)
    with pytest.raises(InputError, match="holds 2 products"):
        open_scene(folder)


def test_sensor_names_renamed_files(tmp_path):
    folder = aster(tmp_path)
    expected = open_scene(folder).values
    for path in list(folder.iterdir()):
        path.rename(folder / (path.name.rpartition("_")[2] if path.suffix == ".tif" else "a.xml"))
    with pytest.raises(InputError, match="name the raster files"):
        open_scene(folder)
    assert_array_equal(open_scene(folder, sensor="aster", date="2004-10-30"), expected)
    with pytest.raises(InputError, match="give one of"):
        open_scene(folder, sensor="spot")


def test_a_neighbour_lends_no_gains(tmp_path):
    aster(tmp_path, moment=LATE)
    mine = set(aster(tmp_path, gains=None).glob("*10302004*"))
    assert at(open_scene(sorted(mine)), "nir", "snow") == 255


def flags(snow, cloud, other):
    return np.tile(np.repeat([other, snow, other, cloud, 1], 24), (24, 1))


def scaled(column, scale, offset):
    return np.nan_to_num(np.rint((stripes(column, 24)[:, :120] - offset) / scale)).astype("uint16")


@pytest.mark.parametrize(
    ("mission", "numbers"), [("LC08", ("3", "5", "6", "10")), ("LE07", ("2", "4", "5", "6"))]
)
def test_landsat_level_2(tmp_path, mission, numbers):
    counts = {f"SR_B{n}": scaled(i, 2.75e-5, -0.2) for i, n in enumerate(numbers[:3])}
    counts[f"ST_B{numbers[3]}"] = scaled(3, 0.00341802, 149)
    # The producer took the snow for cloud.
    counts["QA_PIXEL"] = counts["ST_QA"] = flags(8, 8, 64).astype("uint16")
    folder = save_landsat(tmp_path / "scene", counts, mission=mission)
    scene = open_scene(folder).compute()
    assert scene.band.values.tolist() == ["green", "nir", "swir1", "thermal"]
    assert (scene.sun_azimuth, scene.sun_elevation, scene.date) == (*SUN, "2020-10-29")
    for cover in ("rock", "snow"):
        assert_allclose([at(scene, b, cover) for b in scene.band.values], COVERS[cover], rtol=1e-3)
    assert np.isnan([at(scene, "nir", "cloud"), at(scene, "nir", "fill")]).all()
    packed = shutil.make_archive(tmp_path / "download", "tar", folder)
    for same in (packed, list(folder.glob("*_B*.TIF")), next(folder.glob("*MTL.txt"))):
        assert_array_equal(open_scene(same), scene)
        assert open_scene(same).sun_azimuth == SUN[0]
    lone = open_scene(
        [
            next(folder.glob("*SR_B5.TIF")),
            save(tmp_path / "a.tif", counts["SR_B5"], crs=CRS, transform=scene.rio.transform()),
        ]
    )
    assert lone.band.values.tolist() == ["B5", "band1"]
    assert lone.dtype == np.uint16


def test_landsat_level_1(tmp_path, caplog):
    counts = {f"B{n}": np.full((8, 8), 20000, "uint16") for n in (3, 8, 10)}
    metadata = {
        "RADIANCE_MULT_BAND_3": "1.2E-02",
        "RADIANCE_ADD_BAND_3": -60,
        "REFLECTANCE_MULT_BAND_3": "2.0000E-05",
        "REFLECTANCE_ADD_BAND_3": "-0.100000",
        "RADIANCE_MULT_BAND_10": "3.3420E-04",
        "RADIANCE_ADD_BAND_10": 0.1,
        "K1_CONSTANT_BAND_10": 774.8853,
        "K2_CONSTANT_BAND_10": 1321.0789,
    }
    scene = open_scene(save_landsat(tmp_path, counts, level="L1TP", metadata=metadata))
    expected = [0.3 / np.sin(np.radians(SUN[1])), 1321.0789 / np.log(774.8853 / 6.784 + 1)]
    assert_allclose(scene[:, 0, 0], expected, rtol=1e-5)
    next(tmp_path.glob("*MTL.txt")).unlink()
    assert (open_scene(tmp_path) == 20000).all()
    assert "working in counts" in caplog.text


@pytest.mark.parametrize("offset", [0, -1000])
def test_sentinel2(tmp_path, offset, caplog):
    green, nir, swir = (scaled(i, 1e-4, offset / 1e4) for i in range(3))
    nir[:, 24:48] = 65535
    classes = flags(9, 9, 5).astype("uint8")
    counts = {"B03_10m": green, "B08_10m": nir, "B03_20m": green[::2, ::2]}
    counts |= {"B11_20m": swir[::2, ::2], "SCL_20m": classes[::2, ::2], "B01_60m": nir[::6, ::6]}
    safe = save_sentinel2(tmp_path, counts, offset=offset)
    scene = open_scene(safe).compute()
    assert scene.band.values.tolist() == ["green", "nir", "swir1"]
    assert (scene.sun_azimuth, scene.sun_elevation, scene.date) == (*SUN, "2020-10-29")
    assert_allclose(
        [at(scene, b, "rock") for b in scene.band.values], COVERS["rock"][:3], rtol=1e-5
    )
    assert at(scene, "nir", "snow") == 2
    assert np.isnan([at(scene, "nir", "cloud"), at(scene, "nir", "fill")]).all()
    packed = shutil.make_archive(tmp_path / "download", "zip", tmp_path, safe.name)
    chosen = [*safe.rglob("*_10m.jp2"), *safe.rglob("*B11*.jp2")]
    for same in (packed, chosen, tmp_path):
        assert_array_equal(open_scene(same), scene)
    (loose := tmp_path / "loose").mkdir()
    for path in safe.rglob("*.jp2"):
        shutil.copy(path, loose)
    bare = open_scene(loose)
    assert "offset of its numbers is unknown" in caplog.text
    assert at(bare, "green", "rock") == 1500 - offset
    assert np.isnan(at(bare, "green", "cloud"))
    shutil.copy(safe / "MTD_MSIL2A.xml", loose)
    assert_array_equal(open_scene(loose), scene)
    assert_array_equal(open_scene(list(loose.iterdir()))[1:], scene)  # B01 was named too


def test_each_screen_keeps_to_its_product(tmp_path):
    cloudy = aster(tmp_path / "a")
    clear = save_aster(tmp_path / "b", aster_counts({"1": np.full((25, 121), 0.1)}), moment=LATE)
    with pytest.raises(InputError, match="`stack=True`"):
        open_scene([cloudy, clear])
    scene = open_scene([cloudy, clear], stack=True)
    assert np.isnan(at(scene, "green_2004-10-30", "cloud"))
    assert np.isfinite(at(scene, "green_2015-10-30", "cloud"))


def test_a_date_with_a_time_gives_the_sun(tmp_path):
    path = save(tmp_path / "a.tif", noise((8, 8)), crs=CRS, transform=aster_transform(15))
    assert "sun_azimuth" not in open_scene(path, date="2000-10-30").attrs
    scene = open_scene(path, date="2000-10-30T04:35")
    assert scene.date == "2000-10-30"
    expected = sun_position(datetime(2000, 10, 30, 4, 35), 86.797, 28.025)
    assert_allclose((scene.sun_azimuth, scene.sun_elevation), expected, atol=0.02)


def test_sun_agrees_with_a_landsat_scene():
    # The time, centre and angles of LT52240631988227CUB02.
    found = sun_position(datetime(1988, 8, 14, 13, 0, 47), -50.0732, -4.3318)
    assert_allclose(found, (61.967, 49.756), atol=0.2)
    assert sun_distance(datetime(2020, 1, 4)) == pytest.approx(0.9833, abs=1e-4)


def test_real_products(real_data, caplog):
    swir = open_scene(next((real_data / "aster").glob("AST_L1T*.tif")))
    assert swir.band.values.tolist()[:3] == ["swir1", "swir_b5", "swir2"]
    assert "working in counts" in caplog.text
    folder = real_data / "amazon" / "landsat5"
    scene = open_scene(folder)
    assert scene.band.values.tolist() == [
        "blue",
        "green",
        "red",
        "nir",
        "swir1",
        "swir2",
        "thermal",
    ]
    assert "working in radiance" in caplog.text
    counts = open_scene(next(folder.glob("*_B1.TIF")))
    assert_allclose(scene[0], counts[0] * 0.671 - 2.19134, rtol=1e-6)
    everest = open_scene(sorted((real_data / "everest").glob("LE7*.tif")))
    assert everest.dtype == np.uint8
    assert "sensor" not in everest.attrs


def test_real_pale_debris_is_not_cloud(real_data):
    for tile in (151, 157):
        reflectance = open_scene(real_data / "debris" / f"image{tile}.tif", bands=[2, 4, 5]) / 1e4
        debris = open_scene(real_data / "debris" / f"label{tile}.tif").values[0] == 1
        assert _bright_in_swir(*reflectance.values)[debris].mean() < 0.005
