"""A workflow notices a changed side file, and not what a viewer leaves behind."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
import rasterio
import rasterio.shutil
from support.input_files import box, noise, save, save_features

from rasterseg import InputError
from rasterseg.io.sources import stamp
from rasterseg.jobs.job import Job
from rasterseg.jobs.records import Step, due, record_of, remember
from rasterseg.jobs.side_files import state_of

BAND = '<PAMRasterBand band="1">{}</PAMRasterBand>'
NOTES = [
    "<GeoTransform>1,2,0,3,0,-2</GeoTransform>",
    "<SRS>EPSG:32632</SRS>",
    BAND.format("<NoDataValue>7</NoDataValue>"),
    BAND.format("<Scale>0.5</Scale>"),
    BAND.format("<CategoryNames><Category>ice</Category></CategoryNames>"),
]


def write_notes(path, text):
    path.with_name(f"{path.name}.aux.xml").write_text(f"<PAMDataset>{text}</PAMDataset>")


def view(path):
    """As QGIS does when it shows a raster."""
    with rasterio.open(path) as dataset:
        dataset.stats()


@pytest.fixture
def image(tmp_path):
    (tmp_path / "scene").mkdir()
    properties = {"descriptions": ("red", "nir")}
    return save(tmp_path / "scene/a.tif", noise((2, 8, 8)), nodata=0, properties=properties)


@pytest.fixture(params=["file", "folder", "vrt"])
def source(request, image):
    if request.param == "vrt":
        rasterio.shutil.copy(image, vrt := image.parents[1] / "a.vrt", driver="VRT")
        return str(vrt)
    return str(image if request.param == "file" else image.parent)


@pytest.mark.parametrize("text", NOTES)
def test_notes_count_but_not_their_statistics(image, source, text):
    plain = state_of(source)
    view(image)
    assert os.path.exists(f"{image}.aux.xml") and state_of(source) == plain
    write_notes(image, text)
    noted = state_of(source)
    view(image)
    assert state_of(source) == noted != plain


@pytest.mark.parametrize("driver", ["VRT", "ENVI", "PNG"])
def test_statistics_of_other_formats_do_not_count(image, driver):
    rasterio.shutil.copy(image, path := image.with_name(f"b.{driver.lower()}"), driver=driver)
    before = state_of(str(path))
    view(path)
    assert state_of(str(path)) == before


@pytest.mark.parametrize(
    "name", ["a.tfw", "a.TFW", "a.tifw", "a.wld", "a.hdr", "a.prj", "a.tif.msk", "a.tif.vat.dbf"]
)
def test_a_side_file_is_added_changed_and_removed(image, source, name):
    states = [state_of(source)]
    for text in ("1", "22"):
        image.with_name(name).write_text(text)
        states.append(state_of(source))
    image.with_name(name).unlink()
    assert len(set(states)) == 3 and state_of(source) == states[0]


def test_overviews_and_styles_do_not_count(image, source):
    before = state_of(source)
    with (
        rasterio.Env(TIFF_USE_OVR=True),
        rasterio.open(save(image.parents[1] / "b.tif", noise((2, 8, 8))), "r+") as other,
    ):
        other.build_overviews([2])
    os.rename(f"{other.name}.ovr", f"{image}.ovr")
    image.with_suffix(".qml").write_text("<qgis/>")
    assert state_of(source) == before


@pytest.mark.parametrize("name", ["MTL.txt", "QA_PIXEL.TIF"])
def test_the_metadata_and_quality_of_a_product_count(tmp_path, name):
    product = tmp_path / "LC08_L2SP_140041_20201012_20201016_02_T1"
    band, other = (save(f"{product}_SR_B{n}.TIF", noise((8, 8))) for n in (2, 3))
    before = state_of(band)
    view(other)
    assert state_of(band) == before
    save(f"{product}_{name}", noise((8, 8)))
    assert state_of(band) != before


def test_edits_to_an_open_geopackage_count(tmp_path):
    path = save_features(tmp_path / "a.gpkg", [box(0, 1, 0, 1)], cover=["ice"])
    with closing(sqlite3.connect(path, autocommit=True)) as editor:
        editor.execute("PRAGMA journal_mode=WAL")
        before = state_of(str(path))
        editor.execute("SELECT * FROM a").fetchall()
        assert os.path.exists(f"{path}-wal") and state_of(str(path)) == before
        editor.execute("DELETE FROM a")
        assert state_of(str(path)) != before


def is_due(output, job):
    return bool(due([Step({"map": output})], [job], record_of([job]), overwrite=True))


def test_each_of_several_files_counts(image, tmp_path):
    tiles = [save(tmp_path / f"{name}.tif", noise((8, 8))) for name in "we"]
    job = Job.of(str(image), dem=list(map(str, tiles)))
    (output := tmp_path / "map.tif").touch()
    remember([Step({"map": output})], ["map"], record_of([job]))
    assert not is_due(output, job)
    write_notes(tiles[1], NOTES[0])
    with pytest.raises(InputError, match=r"input e\.tif has changed"):
        due([Step({"map": output})], [job], record_of([job]), overwrite=False)


def test_a_record_of_version_1_holds_until_a_side_file_changes(image, source, tmp_path):
    image.with_suffix(".tfw").write_text("1")
    (output := tmp_path / "map.tif").touch()
    (record := tmp_path / ".finished/map.tif.json").parent.mkdir()
    name = os.path.basename(source)
    first = str(stamp([source, *([str(image)] if name == "a.vrt" else [])]))
    fields = {"version": 1, "inputs": [[name, first]], "options": [{"images": [name]}]}
    record.write_text(json.dumps(fields))
    later = (record.stat().st_mtime + 60,) * 2
    view(image)
    os.utime(f"{image}.aux.xml", later)
    assert not is_due(output, Job.of(source))
    write_notes(image, NOTES[0])
    os.utime(f"{image}.aux.xml", later)
    assert is_due(output, Job.of(source))
