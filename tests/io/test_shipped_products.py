"""Products as their makers and archives ship them."""

import shutil

import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from support.exports import MSI, counts, reflectance, save_export, save_hls
from support.input_files import TRANSFORM, save
from support.sensor_products import SUN, save_landsat, save_sentinel2

import rasterseg
from rasterseg import InputError, open_scene
from rasterseg.io.sensors.find import files_read_beside

COVERS = "water", "forest", "snow"
SHARED = ["blue", "green", "red", "nir", "swir1", "swir2"]
SURFACE = [code for code in MSI if code not in ("B1", "B9", "B10")]


def names(scene):
    return scene.band.values.tolist()


def row(*values):
    return np.tile(np.array(values, float), (4, 1))


def level_2(green, swir, kelvin=None):
    found = {"SR_B3": (green + 0.2) / 2.75e-5, "SR_B6": (swir + 0.2) / 2.75e-5}
    found |= {"QA_PIXEL": np.full(green.shape, 8)}
    if kelvin is not None:
        found["ST_B10"] = np.nan_to_num((kelvin - 149) / 0.00341802)
    return {code: np.rint(numbers).astype("u2") for code, numbers in found.items()}


def test_flagged_cloud_is_kept_as_snow_only_if_it_cannot_be_ice_cloud(tmp_path):
    green, swir = row(1, 1, 1, 1, 1, 1), row(0.17, 0.17, 0.05, 0.05, 0.17, 0.05)
    kelvin = row(262, 238, 262, 215, np.nan, np.nan)
    scene = open_scene(save_landsat(tmp_path / "a", level_2(green, swir, kelvin)))
    assert scene[0, 0].notnull().values.tolist() == [True, False, True, False, False, True]
    scene = open_scene(save_landsat(tmp_path / "b", level_2(green, swir)))
    assert_array_equal(scene[0].notnull(), swir < 0.1)


def test_cloud_too_cold_for_snow_needs_no_flag(tmp_path):
    bands = level_2(row(1, 1), row(0.1, 0.1), row(250, 220))
    bands["SR_B5"] = bands["SR_B3"]
    del bands["QA_PIXEL"]
    assert open_scene(save_landsat(tmp_path, bands))[0, 0].notnull().values.tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(("mission", "numbers"), [("LM05", "1234"), ("LM02", "4567")])
def test_mss_begins_with_green(tmp_path, mission, numbers):
    bands = {f"B{n}": np.full((4, 4), 10 * int(n), "u1") for n in numbers}
    scene = open_scene(save_landsat(tmp_path, bands, mission=mission, level="L1TP"))
    assert names(scene) == ["green", "red", "nir07", "nir"]
    assert scene[0, 0, 0] == 10 * int(numbers[0])


@pytest.mark.parametrize("kind", ["zip", None])
def test_a_safe_keeps_its_metadata_among_folders_and_previews(tmp_path, kind):
    green = counts(reflectance("desert", codes=["B3"])[0], 1000)
    safe = save_sentinel2(tmp_path / "in", {"B03_10m": green, "B08_10m": green})
    (safe / f"{safe.stem}-ql.jpg").touch()
    given = shutil.make_archive(tmp_path / "a", kind, safe.parent, safe.name) if kind else safe
    assert open_scene(given).sun_azimuth == SUN[0]


def loose(folder, pattern, numbers, codes, **profile):
    folder.mkdir(exist_ok=True)
    for code, plane in zip(codes, numbers, strict=True):
        save(folder / pattern.format(f"B{code[1:]:0>2}"), plane, **profile)
    return folder


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("covers", [COVERS, ("forest",)])
@pytest.mark.parametrize(
    ("folder", "pattern", "tags"),
    [
        ("a", "S2A_MSIL2A_20230613T101031_N9999_R022_T33UUP_{}.tif", {}),
        ("S2B_33UUP_20230613_0_L2A", "{}.tif", {}),
        ("S2B_T33UUP_20230613T101031_L2A", "{}.tif", {"scales": [1e-4], "offsets": [-0.1]}),
        ("a", "S2A_MSIL2A_20230613T101031_N0509_R022_T33UUP_{}.tif", {}),
    ],
)
def test_the_offset_is_removed_once(tmp_path, caplog, offset, covers, folder, pattern, tags):
    codes = ["B2", "B3", "B4", "B8", "B11"]
    truth = reflectance(*covers, codes=codes)
    scene = open_scene(
        loose(tmp_path / folder, pattern, counts(truth, offset), codes, properties=tags)
    )
    assert_allclose(scene, truth, atol=1e-6)
    assert scene.date == "2023-06-13"
    is_guess = offset and "water" not in covers and not tags and "N0509" not in pattern
    assert "is hazy or has an offset" in caplog.text if is_guess else not caplog.text


@pytest.mark.parametrize("day", ["20190701", "20230701"])
def test_a_town_with_a_few_trees_has_no_offset(tmp_path, caplog, day):
    truth = reflectance("desert", codes=SURFACE) / 2 + 0.03
    truth[:3, :2] = np.array([0.096, 0.083, 0.055])[:, None, None]
    scene = open_scene(save_export(tmp_path / f"a_{day}.tif", counts(truth), SURFACE))
    assert_allclose(scene, truth, atol=1e-4)
    assert not caplog.text


@pytest.mark.parametrize(("covers", "removed"), [(("forest",), False), (COVERS, True)])
def test_an_early_date_has_an_offset_only_on_firm_evidence(tmp_path, caplog, covers, removed):
    truth = reflectance(*covers, codes=SURFACE)
    scene = open_scene(save_export(tmp_path / "a_20190701.tif", counts(truth, 1000), SURFACE))
    assert_allclose(scene, truth + (0 if removed else 0.1), atol=1e-6)
    assert ("without the offset" in caplog.text) != removed


@pytest.mark.parametrize(
    ("name", "codes", "mask", "clear", "cloud"),
    [
        ("a", ["B4", "B3", "B2"], "QA60", 0, 1024),
        ("with_QA60", ["B8", "B11"], "QA60", 0, 1024),
        ("a", ["B4_median", "B8_median"], "SCL_median", 4, 9),
        ("HLSL30_2020200", ["B2", "B3", "B4", "B5"], "Fmask", 0, 2),
        ("a", ["B3", "B4", "B8A", "B12"], "Fmask", 64, 66),
    ],
)
def test_a_stack_is_screened_by_its_own_mask(tmp_path, name, codes, mask, clear, cloud):
    truth = reflectance("forest", codes=[code.removesuffix("_median") for code in codes])
    flags = np.full((40, 20), clear)
    flags[:10] = cloud
    path = save_export(tmp_path / f"{name}.tif", counts(truth), codes, height=7, **{mask: flags})
    truth[:, :10] = np.nan
    scene = open_scene(path)
    assert_allclose(scene[:-1], truth, atol=1e-6)
    assert names(scene)[-1] == "height"


def test_the_classes_of_the_program_fmask_are_not_hls(tmp_path):
    numbers = counts(reflectance("snow", codes=MSI[:5]))
    assert (
        "sensor" not in open_scene(save_export(tmp_path / "a.tif", numbers, MSI[:5], Fmask=3)).attrs
    )


def test_a_desert_is_not_taken_for_an_offset(tmp_path, caplog):
    truth = reflectance("desert", codes=SURFACE)
    folder = loose(tmp_path / "S2A_29RKH_20200219_0_L2A", "{}.tif", counts(truth), SURFACE)
    assert_allclose(open_scene(folder, keep_clouds=True), truth, atol=1e-6)
    assert not caplog.text
    assert_allclose(
        open_scene(save_export(tmp_path / "a.tif", counts(truth), SURFACE)), truth, 1e-6
    )
    assert "no dark ground" in caplog.text


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("dtype", ["uint16", "int32", "float64", "divided"])
def test_an_export_is_reflectance_without_its_quality_bands(tmp_path, caplog, offset, dtype):
    numbers = counts(reflectance(*COVERS), offset)
    numbers[:, 0] = 0
    numbers = (numbers / 1e4).astype("f4") if dtype == "divided" else numbers.astype(dtype)
    flags = np.zeros((40, 60))
    flags[10:20], flags[20:30] = 1024, 2048
    scene = open_scene(save_export(tmp_path / "a.tif", numbers, QA10=0, QA20=0, QA60=flags))
    truth = reflectance(*COVERS)[[MSI.index(code) for code in SURFACE]]
    truth[:, 0] = truth[:, 10:20, :40] = np.nan  # Snow and cirrus stay.
    assert_allclose(scene, truth, atol=1e-6)
    assert scene.sensor == "sentinel2"
    assert not caplog.text


def test_earth_searchs_files_saved_under_their_assets_names(tmp_path):
    (folder := tmp_path / "S2B_33UUP_20230613_0_L2A").mkdir()
    truth = reflectance("forest", "snow", codes=["B3", "B8", "B11"])
    for name, plane in zip(("green", "nir", "swir16"), counts(truth), strict=True):
        save(folder / f"{name}.tif", plane)
    save(folder / "scl.tif", np.full((40, 40), 9, "u1"))
    save(folder / "visual.tif", np.ones((3, 40, 40), "u1"))
    truth[..., :20] = np.nan
    assert_allclose(open_scene(folder), truth, atol=1e-6)


def test_the_parts_of_an_export_share_one_offset(tmp_path, caplog):
    truth = reflectance("desert", "forest", codes=SURFACE)
    for left in 0, 20:
        place = {"transform": TRANSFORM @ Affine.translation(left, 0)}
        numbers = counts(truth[..., left : left + 20], 1000)
        name = f"a-0000000000-{left:010}.tif"
        save(tmp_path / name, numbers, properties={"descriptions": SURFACE}, **place)
    assert_allclose(open_scene(sorted(tmp_path.iterdir())), truth, atol=1e-6)
    assert "no dark ground" not in caplog.text


def test_bands_of_an_export_are_chosen_by_code_or_number(tmp_path):
    path = save_export(tmp_path / "a.tif", counts(reflectance(*COVERS)), QA60=0)
    assert names(open_scene(path, bands="B8A,b02,1,red")) == ["nir08", "blue", "coastal", "red"]


def test_an_export_keeps_its_order_and_what_its_user_added(tmp_path):
    codes = ["B8", "B4", "B3", "B1"]
    numbers = counts(reflectance(*COVERS, codes=codes))
    path = save_export(tmp_path / "a.tif", numbers, codes, SCL=4, height=1234, TCI_R=3)
    scene = open_scene(path)
    assert names(scene) == ["nir", "red", "green", "height"]
    assert (scene[3] == 1234).all()
    assert open_scene(path, sensor="none").sizes["band"] == 7


@pytest.mark.parametrize(
    "codes",
    [[f"B{n}" for n in range(1, last)] for last in (8, 12, 13, 40)]
    + [["B2", "B5", "B7", "QA_PIXEL"]],
)
def test_other_numbered_bands_are_no_export(tmp_path, codes):
    scene = open_scene(save_export(tmp_path / "a.tif", np.ones((len(codes), 4, 4), "u2"), codes))
    assert "sensor" not in scene.attrs


def test_a_model_of_l30_maps_s30(tmp_path, caplog):
    truth = reflectance(*COVERS)
    truth[-2, 0, :2] = 0, -0.01
    fmask = np.full((40, 60), 64)
    fmask[10:13] += np.array([[2], [4], [8]])
    landsat = open_scene(save_hls(tmp_path / "l", "L30", truth))
    sentinel = open_scene(sorted(save_hls(tmp_path / "s", "S30", truth, fmask, 253).iterdir()))
    assert names(landsat) == names(sentinel) == SHARED
    assert (sentinel.date, sentinel.sun_azimuth, sentinel.sun_elevation) == (
        "2020-09-09",
        150.5,
        50,
    )
    assert_allclose(landsat, truth[[1, 2, 3, 8, 11, 12]], atol=1e-6)
    classes = np.repeat([1, 2, 3], 20) * np.ones((40, 1), "u1")
    model = rasterseg.fit(landsat, labels=save(tmp_path / "labels.tif", classes.astype("u1")))
    classes[10:13, :40] = 255
    assert_array_equal(rasterseg.segment(sentinel, model).labels, classes)
    assert not caplog.text
    thermal = open_scene(sorted((tmp_path / "l").glob("*B1?.tif")), keep_clouds=True)
    assert_allclose(thermal, 278.15)
    beside = files_read_beside(str(next((tmp_path / "s").glob("*B02.tif"))))
    assert any(path.endswith("Fmask.tif") for path in beside)


@pytest.mark.parametrize(
    ("name", "number", "expected"),
    [
        ("AST_07_00310302004043500_2019_1.SurfaceReflectanceVNIR.Band3N.tif", 420, 0.42),
        ("AST_07XT_00410302004043500_2025_SRF_SWIR_B04.tif", 150, 0.15),
        ("AST_09T_00410302004043500_2025_SRA_TIR_B13.tif", 9010, 295),
        ("AST_L1B_00310302004043500_2025_TIR_B13.tif", 1584, 295),
        ("AST_05_00410302004043500_2025_SRE_TIR_B13.tif", 980, "product 05"),
        ("AST_09_00410302004043500_2025_SRA_VNIR_B01.tif", 200, "product 09"),
        ("AST_L1A_00410302004043500_2025_TIR_B13.tif", 1584, "product L1A"),
        ("renamed_B13.tif", 9010, "not L1T"),
    ],
)
def test_asters_product_level_decides_its_units(tmp_path, name, number, expected):
    path = save(tmp_path / name, np.full((4, 4), number, "u2"))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            open_scene(path, sensor="aster")
    else:
        assert_allclose(open_scene(path, sensor="aster"), expected, rtol=2e-4)


def test_real_downloads(real_data, caplog):
    folder = real_data / "products"
    assert open_scene(folder / "landsat-ice-cloud").isnull().all()
    packed = open_scene(next(folder.glob("sentinel2-esa-zip/*.zip")))
    assert packed.sun_azimuth == pytest.approx(62.94, abs=0.01)
    assert open_scene(folder / "sentinel2-n9999").sel(band="blue").min() > 0
    assert open_scene(folder / "earth-search").date == "2020-02-19"
    for year in range(2019, 2024):
        scene = open_scene(real_data / "vinciguerra" / f"total_{year}.tif")
        assert 0.003 < np.nanquantile(scene.sel(band="swir2"), 0.01) < 0.015
    for pattern, sensor in (("*L30.tif", None), ("*S30.tif", None), ("*0911.tif", "hls")):
        paths = sorted((real_data / "athabasca").glob(pattern))
        scene = open_scene(paths, sensor=sensor)
        assert names(scene) == SHARED
        assert scene.count() == open_scene(paths, sensor="none").count()
    assert not caplog.text
