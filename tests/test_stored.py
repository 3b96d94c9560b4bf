"""What users stored with any release still opens, and means the same. See stored/make.py."""

import json
import lzma
import os
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import rasterio
import shapely

import rasterseg
from rasterseg import glaciers
from rasterseg.cli.main import run
from rasterseg.glaciers.features import add_features

STORED = Path(__file__).parent / "stored" / "0.1.0"
FORMAT_2 = STORED.parent / "format-2"
SAME_MODEL, REFITTED = 0.999, 0.98  # the least shares of equal labels
UNSHADED = ["gaussian", "student", "histogram", "segments", "committee", "features"]
SHADED = ["histogram-shaded", "zero-mean", "shading-mean"]
DATES = {"2000": "2000-10-30T04:35", "2020": "2020-10-12T04:50"}
OUTLINES = {"outlines": "inputs/outlines.geojson", "id_field": "code"}
WORKFLOW_MAPS = {
    "batch": ["batch/patches-a.tif", "batch/patches-b.tif"],
    "monitoring": ["monitoring/2000/classes.tif", "monitoring/2020/classes.tif"],
}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """The files as the release left them, with their times."""
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("stored") / "project")
    for path in list(folder.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    for name, time in json.loads((folder / "times.json").read_text()).items():
        os.utime(folder / name, ns=(time, time))
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "project"))


def pixels(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def saved_again(path):
    rasterseg.save_model(rasterseg.load_model(path), "again.json")
    return "again.json"


def assert_same_table(made, stored):
    """A later version may add columns."""
    pd.testing.assert_frame_equal(made[stored.columns], stored, rtol=1e-5, atol=1e-9)


def layer(path, name):
    meta, _, geometries, columns = pyogrio.raw.read(path, layer=name)
    table = pd.DataFrame(dict(zip(meta["fields"], columns, strict=True)))
    return table, shapely.from_wkb(geometries)


@pytest.mark.parametrize(
    ("name", "which"), [(name, "a") for name in UNSHADED + SHADED] + [(n, "b") for n in SHADED]
)
def test_a_model_gives_its_map(name, which):
    dem = "inputs/dem.tif" if name in ("gaussian", "features") else None
    scene = rasterseg.open_scene(f"inputs/patches-{which}.tif", dem=dem)
    if name == "features":
        scene = add_features(scene)

    def mapped(path):
        return rasterseg.segment(scene, rasterseg.load_model(path)).labels.values

    labels = mapped(f"models/{name}.json")
    assert (labels == pixels(f"maps/{name}-{which}.tif")).mean() >= SAME_MODEL
    np.testing.assert_array_equal(mapped(saved_again(f"models/{name}.json")), labels)


@pytest.mark.parametrize(
    ("model", "year", "stored"),
    [
        ("monitoring/2000/model.json", "2000", "monitoring/2000/classes.tif"),
        ("monitoring/2000/model.json", "2020", "maps/glacier-committee-2020.tif"),
        ("models/glacier-student.json", "2000", "maps/glacier-student-2000.tif"),
        ("models/glacier-student.json", "2020", "maps/glacier-student-2020.tif"),
    ],
)
def test_a_glacier_model_gives_its_map(model, year, stored):
    def mapped(path, folder):
        glaciers.map_glaciers(
            f"inputs/valleys-{year}.tif",
            folder,
            model=path,
            dem="inputs/dem.tif",
            band_names="green,nir,swir1",
            date=DATES[year],
            nodata=0,
        )
        return pixels(f"{folder}/classes.tif")

    labels = mapped(model, "first")
    assert (labels == pixels(stored)).mean() >= SAME_MODEL
    np.testing.assert_array_equal(mapped(saved_again(model), "second"), labels)


def test_a_glacier_model_of_format_1_keeps_its_features_and_roles():
    notes = json.loads(Path("monitoring/2000/model.json").read_text())["glaciers"]
    model = rasterseg.load_model("monitoring/2000/model.json")
    assert json.loads(msgspec.json.encode(model.features)) == notes["features"]
    assert {role: list(values) for role, values in model.class_roles.items()} == notes["classes"]
    radii = {band.name: band.radius for band in model.bands}
    assert (radii["slope"], radii["slope_300m"], radii["nir_mean_60m"]) == (0, 300, 60)


def test_segment_takes_a_glacier_model():
    scene = f"inputs/valleys-2020.tif --band-names green,nir,swir1 --date {DATES['2020']}"
    command = f"segment {scene} --nodata 0 --model monitoring/2000/model.json -o made.tif"
    assert run([*command.split(), "--dem", "inputs/dem.tif"]) == 0
    assert (pixels("made.tif") == pixels("maps/glacier-committee-2020.tif")).mean() >= SAME_MODEL


@pytest.mark.parametrize("name", ["features", "corrector"])
def test_a_model_of_format_2_gives_its_maps_and_is_written_as_it_was(name):
    text = lzma.decompress((FORMAT_2 / f"{name}.json.xz").read_bytes())
    Path("model.json").write_bytes(text)
    model = rasterseg.load_model("model.json")
    assert (model.corrector is not None) == (name == "corrector")
    for which in "ab":
        scene = rasterseg.open_scene(f"inputs/patches-{which}.tif", dem="inputs/dem.tif")
        labels = rasterseg.segment(scene, model).labels.values
        assert (labels == pixels(FORMAT_2 / f"{name}-{which}.tif")).mean() >= SAME_MODEL
    # When this fails the format has changed, and it needs a new version and a migration.
    again = json.loads(Path(saved_again("model.json")).read_text())
    assert again == json.loads(text) | {"written_by": rasterseg.__version__}


@pytest.mark.parametrize("name", WORKFLOW_MAPS)
def test_a_workflow_runs_from_scratch(name, unpacked):
    shutil.rmtree(name)
    assert run(["run", f"{name}.toml"]) == 0
    for path in WORKFLOW_MAPS[name]:
        assert (pixels(path) == pixels(unpacked / path)).mean() >= REFITTED
    outputs = [path.relative_to(unpacked) for path in (unpacked / name).rglob("*.*")]
    assert [path for path in outputs if ".finished" not in path.parts and not path.exists()] == []


@pytest.mark.parametrize(("name", "steps"), [("batch", 2), ("monitoring", 3)])
def test_finished_work_is_skipped(name, steps):
    def times():
        outputs = (path for path in Path(name).rglob("*.*") if ".finished" not in path.parts)
        return {path: path.stat().st_mtime_ns for path in outputs}

    before = times()
    runner = rasterseg.run_workflow if name == "batch" else glaciers.run_monitoring
    outcomes = runner(f"{name}.toml")
    assert [outcome.status for outcome in outcomes] == ["skipped"] * steps, outcomes
    assert times() == before


def test_maps_open_with_their_classes():
    for path in [
        *Path("maps").glob("*.tif"),
        *WORKFLOW_MAPS["batch"],
        *WORKFLOW_MAPS["monitoring"],
    ]:
        opened = rasterseg.open_map(path)
        classes = dict(zip(opened.class_values, opened.class_names, strict=True))
        if Path(path).name.startswith(("glacier", "classes")):
            assert classes == {1: "other", 2: "clean ice", 3: "debris", 4: "lake"}, path
        else:
            assert classes == {10: "forest", 20: "field", 40: "marsh"}, path
        np.testing.assert_array_equal(opened.values, pixels(path))


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ("change", {}),
        (
            "monitoring/change",
            OUTLINES | {"outline_date": "1990-09-01", "min_observed": 0.6, "min_years": 1},
        ),
    ],
)
def test_inventories_give_their_change(stored, options):
    glaciers.measure_change(["monitoring/2000", "monitoring/2020"], "made", **options)
    for name in ("change.csv", "intervals.csv", "totals.csv"):
        assert_same_table(pd.read_csv(f"made/{name}"), pd.read_csv(f"{stored}/{name}"))


@pytest.mark.parametrize("year", DATES)
def test_a_map_gives_its_inventory(year):
    stored = Path("monitoring", year)
    glaciers.make_inventory(
        stored / "classes.tif",
        "made",
        dem="inputs/dem.tif",
        confidence=stored / "confidence.tif",
        min_area=0.02,
        **OUTLINES,
    )
    table, outlines = layer("made/outlines.gpkg", "glaciers")
    old_table, old_outlines = layer(stored / "outlines.gpkg", "glaciers")
    assert_same_table(table, old_table)
    assert shapely.equals(outlines, old_outlines).all()
    assert_same_table(pd.read_csv("made/hypsometry.csv"), pd.read_csv(stored / "hypsometry.csv"))


def test_an_inventory_that_the_release_made_beside_a_corrected_map_is_made_again():
    folder = Path("monitoring/2020")
    (folder / "classes.tif").touch()
    (folder / "outlines.gpkg").touch()  # as if made again, from a map of its own
    (folder / ".finished/outlines.gpkg.json").touch()
    before = (folder / "outlines.gpkg").stat().st_mtime_ns
    assert glaciers.run_monitoring("monitoring.toml")[1].status == "mapped"
    assert (folder / "outlines.gpkg").stat().st_mtime_ns > before
