import json
import os
import shutil
from pathlib import Path

import pytest
import rasterio
from support.input_files import box, noise, save, save_features
from support.labelled_files import patchwork, pixels

import rasterseg
from rasterseg.cli.main import run
from rasterseg.jobs.workflow_file import jobs_of, load_workflow

ALL = 'version = 1\nscenes = ["images/*.tif"]\n'
LABELLED = ALL + '[model]\nlabels = "images/labels/{name}.tif"\n'


@pytest.fixture
def project(tmp_path):
    patchwork(tmp_path / "images", "a")
    patchwork(tmp_path / "images", "b", seed=1, crs="EPSG:32634")
    return tmp_path


def statuses(folder, text, **options):
    (folder / "batch.toml").write_text(text)
    outcomes = rasterseg.run_workflow(folder / "batch.toml", **options)
    return {outcome.name: outcome.message or outcome.status for outcome in outcomes}


def test_one_model_is_fitted_over_scenes_in_different_crss(project):
    truth = patchwork(project / "images", "b", seed=1, crs="EPSG:32634")[2]
    text = LABELLED + 'potts = 9\n[output]\nsave = ["confidence"]'
    assert statuses(project, text) == {"a": "mapped", "b": "mapped"}
    assert len(rasterseg.load_model(project / "maps/model.json").scenes) == 2
    assert (pixels(project / "maps/b.tif") == truth).mean() > 0.98
    with rasterio.open(project / "maps/confidence/b.tif") as raster:
        assert raster.crs.to_epsg() == 32634
        how = json.loads(raster.tags()["RASTERSEG_PROVENANCE"])
    assert how["inputs"] == [str(project / "images/b.tif"), str(project / "maps/model.json")]
    assert (how["options"]["potts"], how["version"]) == (9, rasterseg.__version__)


def test_finished_scenes_are_skipped_and_stale_ones_need_leave(project, tmp_path_factory):
    text = LABELLED + "per_scene = true\n"
    statuses(project, text)
    project = Path(shutil.move(project, tmp_path_factory.mktemp("moved")))
    assert statuses(project, text) == {"a": "skipped", "b": "skipped"}
    earlier = (project / "maps/b.tif").read_bytes()
    patchwork(project / "images", "b", seed=2)
    assert "its input b.tif has changed" in statuses(project, text)["b"]
    assert "other options; use `overwrite=True`" in statuses(project, text + "potts = 2")["a"]
    assert (project / "maps/b.tif").read_bytes() == earlier
    assert statuses(project, text, overwrite=True) == {"a": "skipped", "b": "mapped"}
    assert (project / "maps/b.tif").read_bytes() != earlier

    written = (project / "maps/a.tif").stat().st_mtime_ns
    assert statuses(project, text + '[output]\nsave = ["margin"]')["a"] == "mapped"
    assert (project / "maps/margin/a.tif").exists()
    assert (project / "maps/a.tif").stat().st_mtime_ns == written


def test_a_file_that_the_workflow_did_not_make_is_left_alone(project):
    (project / "maps").mkdir()
    (project / "maps/a.tif").write_text("mine")
    found = statuses(project, ALL + "[model]\nclasses = 3")
    assert "no record of making it" in found["a"] and found["b"] == "mapped"
    assert (project / "maps/a.tif").read_text() == "mine"


def test_bad_scenes_are_reported_and_the_rest_are_mapped(project, capsys):
    (project / "images/broken.tif").write_text("not a raster")
    save(project / "images/0odd.tif", noise((5, 200, 220)))
    shutil.copy(project / "images/labels/a.tif", project / "images/labels/0odd.tif")
    (project / "batch.toml").write_text(LABELLED)
    for summary in ("2 mapped, 0 skipped", "0 mapped, 2 skipped"):
        assert run(["run", str(project / "batch.toml")]) == 1
        first, *failures = capsys.readouterr().out.splitlines()
        assert first == f"{summary} as finished, 2 failed"
        assert [line.split(":")[0] for line in failures] == ["  0odd", "  broken"]
    assert {path.name for path in (project / "maps").glob("*.tif")} == {"a.tif", "b.tif"}
    assert not list(project.rglob("*.partial"))


def test_regional_labels_need_not_reach_every_scene_and_their_table_is_watched(project):
    def label(names):
        boxes = [box(0, 30, 41 * i + 2, 41 * i + 39) for i in range(3)]
        save_features(project / "training.shp", boxes, kind="Polygon", cover=names)

    label(["x", "y", "x"])
    text = ALL + '[model]\nlabels = "training.shp"'
    assert statuses(project, text) == {"a": "mapped", "b": "mapped"}
    shapes = (project / "training.shp").stat()
    label(["y", "x", "x"])
    os.utime(project / "training.shp", ns=(shapes.st_atime_ns, shapes.st_mtime_ns))
    with pytest.raises(rasterseg.InputError, match="model.json: its input training.shp has"):
        statuses(project, text)


def test_a_new_scene_leaves_a_model_of_named_scenes_standing(project):
    text = LABELLED + 'learn_from = ["a"]\n[output]\nformat = "zarr"'
    (project / "images/labels/b.tif").unlink()
    assert statuses(project, text, dry_run=True)["b"].startswith("Grid")
    statuses(project, text)
    patchwork(project / "images", "c", seed=3)
    assert statuses(project, text) == {"a": "skipped", "b": "skipped", "c": "mapped"}


def test_scenes_are_named_and_found_from_the_file(project):
    for name in ("2001/B1.tif", "2001/B2.tif", "2002/B1.tif", "2002/B1.tif.aux.xml", "maps/B1.tif"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    (project / "batch.toml").write_text(
        """\ufeffversion = 1
        scenes = [
            "*/B1*",
            "https://me:secret@127.0.0.1/far.tif?token=secret",
            {name = "both", images = "2001/*.tif", date = 2001-05-06, dem = "own.tif"},
        ]
        reading = {dem = "dem/{name}.tif"}
        """
    )
    tasks = jobs_of(load_workflow(project / "batch.toml"), project)
    assert list(tasks) == ["2001_B1", "2002_B1", "far", "both"]
    assert tasks["far"].options == {"dem": str(project / "dem/far.tif")}
    assert tasks["both"].images == [str(project / f"2001/B{band}.tif") for band in (1, 2)]
    assert tasks["both"].options == {"dem": str(project / "own.tif"), "date": "2001-05-06"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABELLED + "shadng = 'none'", "unknown key model.shadng; did you mean shading?"),
        (LABELLED + "label-field = 'a'", "did you mean label_field?"),
        (LABELLED + "dem = 'a.tif'", r"model.dem; it belongs under \[reading\]"),
        (LABELLED + "[ouput]", "unknown key ouput; did you mean output?"),
        ("version = 1\n[[scenes]]\nimage = 'a'", r"scenes\[0\].image; did you mean images?"),
        (LABELLED + "potts = 0", "model.potts: Expected float >= 1"),
        (LABELLED + "classes = 3", "one of"),
        (LABELLED + "learn_from = ['z']", "no scene is named z"),
        (LABELLED + "[running]\nmemory = 'lots'", "`memory='lots'`: give a size"),
        (LABELLED + "[output]\nfolder = 'images'", "is an input"),
        (ALL, "needs one of labels, classes and file"),
        (ALL + "[model]\nfile = 'absent.json'", "absent.json: cannot be read"),
        (LABELLED.replace("= 1", "= 2"), "upgrade rasterseg"),
        (LABELLED.replace("version = 1", ""), "version = 1"),
        (LABELLED.replace("*.tif", "*.jp2"), "nothing matches"),
        (LABELLED.replace('"]', '", "images/a.tif"]', 1), "two scenes are named a"),
        ("version = 1\nscenes = [{name = '../a', images = 'a'}]", "cannot name a file"),
        ("version: 1", "line 1 is not TOML"),
    ],
)
def test_a_mistake_is_named_before_any_work(project, text, message):
    with pytest.raises(rasterseg.InputError, match=message):
        statuses(project, text, overwrite=True)
    assert not list(project.rglob("*.json"))


def test_the_example_runs(project):
    example = Path(__file__).parents[2] / "workflows/batch.toml"
    assert set(statuses(project, example.read_text()).values()) == {"mapped"}
