import json
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp
from support.output_rasters import LEGEND, UTM, as_labels, random_labels, random_probabilities

import rasterseg
from rasterseg.api.write import write
from rasterseg.errors import InputError
from rasterseg.io.write import tiff_header as cog_header
from rasterseg.io.xarrays import grid_of, legend_of
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass, with_colors
from rasterseg.scenes.arrays import on_grid

GDAL_PYTHON = "/usr/bin/python3"
VALIDATOR = "osgeo_utils.samples.validate_cloud_optimized_geotiff"


def read(path, **options):
    with rasterio.open(path, **options) as raster:
        return raster.read()


def test_labels_keep_their_grid_legend_and_tags(tmp_path):
    labels = random_labels((300, 530)).assign_attrs(provenance='{"a": "<b>"}', date="2020-10-01")
    write(labels, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        np.testing.assert_array_equal(raster.read(1), labels)
        assert (raster.transform, raster.crs, raster.nodata) == (*UTM, 255)
        structure = raster.tags(ns="IMAGE_STRUCTURE")
        assert (structure["LAYOUT"], structure["COMPRESSION"]) == ("COG", "DEFLATE")
        assert raster.colormap(1)[4] == (0x12, 0x34, 0x56, 255)
        tags = raster.tags()
    assert json.loads(tags["RASTERSEG_CLASSES"])[1] == {
        "value": 4,
        "name": LEGEND[1].name,
        "color": "#123456",
    }
    assert tags["RASTERSEG_PROVENANCE"] == '{"a": "<b>"}'
    assert tags["RASTERSEG_DATE"] == "2020-10-01"
    assert tags["RASTERSEG_VERSION"] == rasterseg.__version__
    names = [c.text for c in ElementTree.parse(tmp_path / "map.tif.aux.xml").iter("Category")]
    assert [names[entry.value] for entry in LEGEND] == [entry.name for entry in LEGEND]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map.tif", "map.tif.aux.xml"]


def test_label_overviews_are_the_mode_of_the_observed_pixels(tmp_path):
    labels = random_labels((31, 601))
    write(labels.chunk(256), tmp_path / "map.tif")
    finer = labels.values
    for level in range(2):
        (coarser,) = read(tmp_path / "map.tif", overview_level=level)
        for y, x in np.ndindex(coarser.shape):
            seen = Counter(v for v in finer[2 * y : 2 * y + 2, 2 * x : 2 * x + 2].flat if v != 255)
            assert coarser[y, x] == max(seen, key=seen.get, default=255)
        finer = coarser


def test_probabilities_are_described_and_averaged(tmp_path):
    probabilities = random_probabilities((40, 520))
    write(probabilities.astype(np.float64), tmp_path / "p.tif")
    with rasterio.open(tmp_path / "p.tif") as raster:
        np.testing.assert_array_equal(raster.read(), probabilities, strict=True)
        assert np.isnan(raster.nodata)
        assert raster.descriptions == tuple(entry.name for entry in LEGEND)
        assert len(json.loads(raster.tags()["RASTERSEG_CLASSES"])) == 3
    means = np.ma.masked_invalid(probabilities.values).reshape(3, 20, 2, 260, 2).mean(axis=(2, 4))
    overview = read(tmp_path / "p.tif", overview_level=0)
    np.testing.assert_allclose(overview, means.filled(np.nan), rtol=1e-6)  # float32 rounding


def test_four_bands_of_bytes_are_not_a_picture(tmp_path):
    bands = on_grid(np.zeros((4, 5, 5), np.uint8), Grid((5, 5), *UTM), band=list("abcd"))
    write(bands, tmp_path / "bands.tif")
    with rasterio.open(tmp_path / "bands.tif") as raster:
        assert not {ColorInterp.red, ColorInterp.alpha} & set(raster.colorinterp)


@pytest.mark.parametrize("make", [random_labels, random_probabilities])
def test_bytes_do_not_depend_on_chunks(tmp_path, make):
    array = make((600, 2100))
    write(array.chunk(-1), tmp_path / "whole.tif")
    for chunks in (128, 384, 1000, {"x": (1024, 1076)}, {"y": 70}):
        with rasterseg.running(workers=3):
            write(array.chunk(chunks), tmp_path / "parts.tif", overwrite=True)
        assert (tmp_path / "parts.tif").read_bytes() == (tmp_path / "whole.tif").read_bytes()


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 300), (np.int16, -5)])
@pytest.mark.parametrize("shape", [(1, 1), (1, 513)])
def test_wide_values_and_thin_rasters(tmp_path, dtype, value, shape):
    labels = as_labels(np.full(shape, value, dtype), (MapClass(value, "ice"),))
    write(labels, tmp_path / "map.tif")
    np.testing.assert_array_equal(read(tmp_path / "map.tif")[0], labels, strict=True)


def test_a_rotated_grid_is_kept(tmp_path):
    place = (UTM[0] @ rasterio.Affine.rotation(20), UTM[1])
    write(as_labels(np.zeros((4, 6), np.uint8), place=place), tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert (raster.transform, raster.crs) == place


@pytest.fixture
def classic_and_big(tmp_path, monkeypatch):
    arrays = {"map": random_labels((600, 700)), "p": random_probabilities((600, 700))}
    write({tmp_path / f"{name}.tif": array for name, array in arrays.items()})
    monkeypatch.setattr(cog_header, "_CLASSIC_LIMIT", 1000)
    write({tmp_path / f"big-{name}.tif": array for name, array in arrays.items()})
    return tmp_path


def test_large_files_are_bigtiff(classic_and_big):
    for name in ("map.tif", "p.tif"):
        classic, big = classic_and_big / name, classic_and_big / f"big-{name}"
        assert (classic.read_bytes()[2], big.read_bytes()[2]) == (42, 43)
        for options in ({}, {"overview_level": 1}):
            np.testing.assert_array_equal(read(big, **options), read(classic, **options))


def test_gdal_accepts_the_layout(classic_and_big):
    probe = f"{GDAL_PYTHON} -c 'import {VALIDATOR}'"
    if subprocess.run(probe, shell=True, capture_output=True).returncode:
        pytest.skip("GDAL's Python utilities are absent")
    for path in classic_and_big.glob("*.tif"):
        subprocess.run([GDAL_PYTHON, "-m", VALIDATOR, "--full-check=yes", path], check=True)


def test_shared_work_runs_once(tmp_path):
    calls = []

    def infer(block):
        calls.append(block.shape)
        return block

    labels = random_labels((130, 5000)).chunk(384)
    shared = labels.copy(data=labels.data.map_blocks(infer, meta=labels.data._meta))
    write({tmp_path / "a.tif": shared, tmp_path / "b.tif": shared.astype(np.float32) / 2})
    assert len(calls) == labels.data.npartitions


def test_outputs_may_differ_in_shape(tmp_path):
    arrays = {tmp_path / "a.tif": random_labels((9, 9)), tmp_path / "b.tif": random_labels((3, 4))}
    write(arrays)
    for path, array in arrays.items():
        np.testing.assert_array_equal(read(path)[0], array)


@pytest.mark.parametrize("make", [random_labels, random_probabilities])
def test_zarr_is_read_by_xarray_and_gdal(tmp_path, make):
    array = make((600, 1100))
    write(array.chunk(384), tmp_path / "out.zarr")
    stored = xr.open_zarr(tmp_path / "out.zarr", mask_and_scale=False)[array.name]
    np.testing.assert_array_equal(stored, array, strict=True)
    np.testing.assert_equal(stored.rio.nodata, array.rio.nodata)
    assert grid_of(stored) == grid_of(array)
    assert legend_of(stored) == with_colors(LEGEND)
    layer = f'ZARR:"{tmp_path / "out.zarr"}":/{array.name}' + ":0" * (array.ndim - 2)
    with rasterio.open(layer) as raster:
        assert (raster.transform, raster.crs) == UTM
        np.testing.assert_array_equal(raster.read(1), array.values.reshape(-1, 600, 1100)[0])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (xr.DataArray(np.zeros(3)), "give numbers as"),
        (xr.DataArray(np.zeros((3, 3))), "must include y and x"),
        (xr.Dataset(), "takes a DataArray"),
        (as_labels(np.zeros((2, 2), np.uint8), (MapClass(300, "a"),)), "cannot hold"),
        (as_labels(np.zeros((2, 2), np.uint8), (MapClass(0, "a", "red"),)), "#rrggbb"),
    ],
    ids=range(5),
)
def test_unsuitable_arrays_are_refused(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        write(array, tmp_path / "out.tif")
    assert not list(tmp_path.iterdir())


def test_default_colours_are_natural_and_distinct():
    names = ["Debris-covered ice", "glacial lakes", "ice", "glacier", *map(str, range(300))]
    colors = [c.color for c in with_colors(tuple(MapClass(*pair) for pair in enumerate(names)))]
    assert len(set(colors)) == len(names)
    debris, lake = (bytes.fromhex(color[1:]) for color in colors[:2])
    assert debris[0] > debris[1] > debris[2]
    assert lake[2] > lake[1] > lake[0]


def test_other_peoples_arrays_keep_their_place_and_gaps(tmp_path):
    coords = {"longitude": [10.5, 11.5, 12.5], "latitude": [46.5, 45.5]}
    array = xr.DataArray([[1.0, 2], [3, -9], [5, 6]], coords, dims=list(coords))
    array = array.rio.write_crs(4326).rio.write_nodata(-9)
    write(array.rio.set_spatial_dims("longitude", "latitude"), tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as raster:
        assert (raster.bounds, raster.crs) == ((10, 45, 13, 47), "EPSG:4326")
        np.testing.assert_array_equal(raster.read(1), [[1, 3, 5], [2, np.nan, 6]])
