"""A rerun keeps what the user has added or corrected, and a slip of the hand is named."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import rasterio
from support.glacier_maps import ICE, LAKE, disc, inventory
from support.input_files import box, save, save_features

from rasterseg import InputError
from rasterseg.glaciers import make_inventory, map_glaciers, measure_change

SHAPE = (60, 60)


def glacier(radius=20, lake=False):
    classes = ICE * disc(SHAPE, 30, 30, radius)
    classes[:12, :12] = LAKE * lake
    return classes


def counts(path):
    names = pyogrio.list_layers(path)[:, 0]
    return {name: pyogrio.read_info(path, layer=name)["features"] for name in names}


def add_notes_and_style(path):
    save_features(path, [box(0, 5, 0, 5)], layer="notes", text=["check"])
    columns = [np.array([text], object) for text in ("glaciers", "<qgis/>")]
    pyogrio.raw.write(path, None, columns, ["f_table_name", "styleQML"], layer="layer_styles")


def test_own_layers_and_styles_are_kept(tmp_path):
    inventory(tmp_path, "a", glacier(lake=True), date="2000-09-01")
    inventory(tmp_path, "b", glacier(15), date="2020-09-01")
    measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / "change")
    outlines, change = tmp_path / "a/outlines.gpkg", tmp_path / "change/change.gpkg"
    for path in (outlines, change):
        add_notes_and_style(path)
    inventory(tmp_path, "a", glacier(15), date="2000-09-01", overwrite=True)
    measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / "change", overwrite=True)
    own = {"notes": 1, "layer_styles": 1}
    assert counts(outlines) == {"glaciers": 1, "lakes": 0, **own}
    assert counts(change) == {"glaciers": 1, "changes": 1, **own}
    assert pyogrio.raw.read(change, layer="glaciers", columns=["change_km2"])[3][0] == [0]


def test_edits_that_are_still_in_the_wal_are_kept(tmp_path):
    inventory(tmp_path, "a", glacier())
    path = tmp_path / "a/outlines.gpkg"
    with closing(sqlite3.connect(path, autocommit=True)) as editor:
        editor.executescript("PRAGMA journal_mode=WAL; CREATE TABLE qgis_projects (name)")
        inventory(tmp_path, "a", glacier(), overwrite=True)
    with closing(sqlite3.connect(path)) as reader:
        assert reader.execute("SELECT * FROM qgis_projects").fetchall() == []


@pytest.mark.parametrize("name", ["lakes", "Lakes"])
def test_an_own_layer_with_one_of_our_names_is_not_replaced(tmp_path, name):
    inventory(tmp_path, "a", glacier())
    path = save_features(tmp_path / "a/outlines.gpkg", [box(0, 5, 0, 5)], layer=name, depth=[3])
    inventory(tmp_path, "a", glacier(), overwrite=True)
    with pytest.raises(InputError, match=f"'{name}' is not rasterseg's"):
        inventory(tmp_path, "a", glacier(lake=True), overwrite=True)
    assert counts(path) == {"glaciers": 1, name: 1}


def test_a_damaged_geopackage_is_replaced(tmp_path):
    inventory(tmp_path, "a", glacier())
    path = tmp_path / "a/outlines.gpkg"
    path.write_bytes(path.read_bytes()[:5000])
    inventory(tmp_path, "a", glacier(), overwrite=True)
    assert counts(path) == {"glaciers": 1}


def edit_in_place(path):
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
        dataset.write(glacier(10).astype("uint8"), 1)


def replace_by_another(path):
    inventory(path.parents[1], "other", glacier(10))
    shutil.copy(path.parents[1] / "other/classes.tif", path)


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("correct", [edit_in_place, replace_by_another])
def test_a_corrected_map_is_never_replaced(tmp_path, correct, has_checksum):
    inventory(tmp_path, "a", glacier())
    folder, dem = tmp_path / "a", tmp_path / "a-dem.tif"
    if not has_checksum:  # as the first release wrote it
        record = json.loads((folder / "inventory.json").read_text())
        del record["map_sha256"]
        (folder / "inventory.json").write_text(json.dumps(record))
        for name in ("classes.tif", "inventory.json"):
            os.utime(folder / name, (1e9, 1e9))
    correct(path := folder / "classes.tif")
    corrected = path.read_bytes()
    options = {"dem": dem, "min_area": 0.02, "overwrite": True}
    for _ in range(2):  # An inventory of the corrected map does not end its protection.
        with pytest.raises(InputError, match="corrected by hand"):
            make_inventory(tmp_path / "a.tif", folder, **options)
        with pytest.raises(InputError, match="corrected by hand"):
            map_glaciers(dem, folder, labels=tmp_path / "a.tif", **options)
        area = make_inventory(path, folder, **options).glaciers["area_km2"].sum()
        assert area == pytest.approx(glacier(10).sum() / 1e4)
    assert path.read_bytes() == corrected


def test_a_map_that_was_only_copied_or_measured_again_is_replaced(tmp_path):
    inventory(tmp_path, "a", glacier())
    path = tmp_path / "a/classes.tif"
    os.utime(path, (path.stat().st_mtime + 60,) * 2)
    make_inventory(path, path.parent, dem=tmp_path / "a-dem.tif", overwrite=True)
    assert inventory(tmp_path, "a", glacier(0), overwrite=True).glaciers.empty


@pytest.mark.parametrize("keyword", ["id_field", "outline_layer"])
def test_options_of_outlines_need_outlines(tmp_path, keyword):
    with pytest.raises(InputError, match=f"`{keyword}` needs `outlines`"):
        inventory(tmp_path, "a", glacier(), **{keyword: "name"})
    inputs = {"dem": tmp_path / "a-dem.tif", "labels": tmp_path / "a.tif", keyword: "name"}
    with pytest.raises(InputError, match=f"`{keyword}` needs `outlines`"):
        map_glaciers(inputs["dem"], tmp_path / "out", **inputs)


@pytest.mark.parametrize(("min_area", "problem"), [(10000, "whole map"), (20, "no glacier")])
def test_a_least_area_in_square_metres(tmp_path, min_area, problem):
    with pytest.raises(InputError, match=f"{problem}.*km², where {min_area} m² is"):
        inventory(tmp_path, "a", np.pad(glacier(), 220), min_area=min_area)
    assert not (tmp_path / "a").exists()


def test_what_the_least_area_leaves_out_is_no_change(tmp_path, caplog):
    classes = np.zeros(SHAPE)
    classes[5:35, 5:35] = classes[40:55, 40:55] = ICE
    shapes = [box(5, 35, 5, 35), box(40, 55, 40, 55)]
    old = save_features(tmp_path / "old.gpkg", shapes, rgi_id=list("ab"), year=[1990] * 2)
    later = inventory(tmp_path, "b", classes, outlines=old, date="2020-09-01", min_area=0.05)
    assert (len(later.glaciers), len(later.vanished)) == (1, 0)
    inventory(tmp_path, "a", classes, date="2000-09-01")
    between = measure_change([tmp_path / "a", tmp_path / "b"], tmp_path / "between")
    since = measure_change(tmp_path / "b", tmp_path / "since", outlines=old)
    assert between.totals["change_km2"][0] == since.totals["change_km2"][0] == 0
    inventory(tmp_path, "c", classes, min_area=1)
    assert "leaves no glacier" in caplog.text


def test_a_raster_as_outlines_is_named(tmp_path):
    raster = save(tmp_path / "mask.tif", glacier().astype("uint8"))
    with pytest.raises(InputError, match="is a raster"):
        inventory(tmp_path, "a", glacier(), outlines=raster)
