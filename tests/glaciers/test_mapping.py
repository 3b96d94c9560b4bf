"""`glaciers map` and monitoring workflows, on valleys whose true cover is known."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from support.input_files import save
from support.sensor_products import CRS, aster_transform
from support.valley_glaciers import DEBRIS, ICE, LAKE, ROCK, cover, save_ground, save_scene, shadow

from rasterseg import InputError, open_map, open_scene, run_workflow, running
from rasterseg.cli.main import run
from rasterseg.glaciers import map_glaciers, run_monitoring
from rasterseg.glaciers.inventory.make import INVENTORY_FILES

SHAPE = (241, 241)
RETREATS = {2004: 8, 2016: 35}  # in pixels, since the outlines
WHERE = {"crs": CRS, "transform": aster_transform(15)}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two dates, with SWIR and without, mapped by the example workflow."""
    folder = tmp_path_factory.mktemp("site")
    save_ground(folder, SHAPE)
    for year, retreat in RETREATS.items():
        save_scene(folder / f"scenes/{year}", cover(SHAPE, retreat), year)
    workflow = shutil.copy(Path(__file__).parents[2] / "workflows/monitoring.toml", folder)
    assert run(["run", workflow]) == 0
    return folder


def classes(folder):
    return open_map(folder / "classes.tif").values


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("year", RETREATS)
def test_old_outlines_teach_todays_cover(site, year):
    found, truth = classes(site / f"glaciers/{year}"), cover(SHAPE, RETREATS[year])
    for kind in (ICE, DEBRIS, LAKE):
        # A margin that is one pixel off costs a glacier 7 %, and a lake 20 %.
        assert overlap(found == kind, truth == kind) > 0.8
    assert (found[truth == DEBRIS] != ROCK).mean() > 0.97  # no gap below the clean ice
    deserted = (cover(SHAPE) != ROCK) & (cover(SHAPE, RETREATS[year] - 2) == ROCK)
    assert (found[deserted] == ROCK).mean() > 0.85
    assert not (found[shadow(SHAPE)] == LAKE).any()


def test_the_true_change_lies_in_the_stated_interval(site):
    total = pd.read_csv(site / "glaciers/change/totals.csv").iloc[0]
    before, after = (np.isin(cover(SHAPE, r), (ICE, DEBRIS)).sum() for r in RETREATS.values())
    assert total.glaciers == 3
    assert abs(total.change_km2 - (after - before) * 15e-3**2) < total.change_err_km2
    assert total.change_km2 + total.change_err_km2 < 0


def test_a_workflow_redoes_only_what_is_missing(site):
    workflow = site / "monitoring.toml"
    (site / "glaciers/change/totals.csv").unlink()
    for dry_run, last in ((True, "due"), (False, "mapped"), (False, "skipped")):
        outcomes = run_monitoring(workflow, dry_run=dry_run)
        assert [outcome.status for outcome in outcomes] == ["skipped", "skipped", last]
    with pytest.raises(InputError, match="run_monitoring"):
        run_workflow(workflow)


def rerun(project, old="", new="", **options):
    """Run the workflow with a text replaced, and return its outcomes and 2016's changed files."""

    def times():
        return {path.name: path.stat().st_mtime_ns for path in project.glob("glaciers/2016/*")}

    workflow, before = project / "monitoring.toml", times()
    workflow.write_text(workflow.read_text().replace(old, new))
    outcomes = run_monitoring(workflow, **options)
    changed = {name for name, time in times().items() if time != before.get(name)}
    return outcomes, changed - {".finished", "classes.tif.aux.xml"}


def correct_by_hand(project):
    """Take the upper half of the ice out of the map of 2016, and return the km² that are left."""
    path = project / "glaciers/2016/classes.tif"
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
        values = dataset.read(1)
        values[: SHAPE[0] // 2] = ROCK
        dataset.write(values, 1)
    return np.isin(values, (ICE, DEBRIS)).sum() * 15e-3**2


def test_the_inventory_follows_a_map_corrected_by_hand(site, tmp_path):
    project = shutil.copytree(site, tmp_path / "copy")
    left = correct_by_hand(project)
    assert rerun(project)[1] == set(INVENTORY_FILES)
    areas = pd.read_csv(project / "glaciers/2016/hypsometry.csv")["area_km2"]
    assert areas.sum() == pytest.approx(left, rel=0.02)
    outcomes, changed = rerun(project, overwrite=True)
    assert [outcome.status for outcome in outcomes] == ["skipped", "skipped", "mapped"]
    assert not changed


def test_a_corrected_map_is_never_replaced(site, tmp_path):
    project = shutil.copytree(site, tmp_path / "copy")
    correct_by_hand(project)
    (project / "dem.tif").touch()
    outcomes, _ = rerun(project, overwrite=True, dry_run=True)
    assert "classes.tif: was corrected by hand, but its input dem.tif" in outcomes[1].message


def test_another_least_area_keeps_a_corrected_map(site, tmp_path):
    project = shutil.copytree(site, tmp_path / "copy")
    correct_by_hand(project)
    changed = rerun(project, "\n[glaciers]", "\n[glaciers]\nmin_area = 0.05", overwrite=True)[1]
    assert changed == set(INVENTORY_FILES)
    shutil.rmtree(project / "glaciers/2016/.finished")
    outcomes, changed = rerun(project, overwrite=True)
    assert "corrected by hand" in outcomes[1].message and not changed


def test_looking_at_the_rasters_outdates_nothing(site, tmp_path):
    project = shutil.copytree(site, tmp_path / "copy")
    for path in project.rglob("*.tif"):
        with rasterio.open(path) as dataset:
            dataset.stats()
    assert {outcome.status for outcome in rerun(project)[0]} == {"skipped"}


def test_pins_from_the_outlines_reach_a_map_that_is_made_again(site, tmp_path):
    project = shutil.copytree(site, tmp_path / "copy")
    shutil.rmtree(project / "scenes/2004")
    before = (open_scene(project / "glaciers/2016/confidence.tif").values == 1).mean()
    rerun(project, "\nversion = 1", "\nversion = 1\nmodel.pin_labels = true", overwrite=True)
    assert (open_scene(project / "glaciers/2016/confidence.tif").values == 1).mean() > 0.5 > before


def test_an_edited_inventory_is_not_replaced_without_leave(site, tmp_path):
    project = shutil.copytree(site, tmp_path / "copy")
    correct_by_hand(project)
    (project / "glaciers/2016/outlines.gpkg").touch()
    outcomes, changed = rerun(project)
    assert "outlines.gpkg: was edited, and classes.tif has changed" in outcomes[1].message
    assert not changed


@pytest.mark.parametrize(
    ("old", "new", "remade"),
    [
        ("[glaciers]", "[glaciers]\nmin_area = 0.05", INVENTORY_FILES),
        ("[glaciers]", "[glaciers]\ncloud_class = 'lake'", [*INVENTORY_FILES, "model.json"]),
        ("[glaciers]", "[glaciers]\nmin_years = 2", []),
        ("[output]", "[output]\nsave = ['probabilities']", ["probabilities.tif"]),
    ],
)
def test_a_step_is_rerun_only_for_its_own_options(site, tmp_path, old, new, remade):
    project = shutil.copytree(site, tmp_path / "copy")
    outcomes, changed = rerun(project, f"\n{old}", f"\n{new}", overwrite=True)
    assert "failed" not in [outcome.status for outcome in outcomes]
    assert changed == set(remade)


def test_segment_gives_the_same_outputs_from_a_glacier_model(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = f"{site}/scenes/2016 --dem {site}/dem.tif --model {site}/glaciers/2016/model.json"
    kinds = ("probabilities", "confidence", "margin", "entropy")
    for prefix, command in {"a": "glaciers map -o folder", "b": "segment -o labels.tif"}.items():
        saves = " ".join(f"--save-{kind} {prefix}-{kind}.tif" for kind in kinds)
        assert run(f"{command} {inputs} {saves}".split()) == 0
    np.testing.assert_array_equal(open_map("labels.tif"), classes(site / "glaciers/2016"))
    for kind in kinds:
        np.testing.assert_array_equal(open_scene(f"a-{kind}.tif"), open_scene(f"b-{kind}.tif"))


def test_a_map_corrected_by_hand_is_kept_and_outdates_the_change(site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "copy")
    corrected, report = (copy / "glaciers/2016" / name for name in ("classes.tif", "report.html"))
    shutil.copy(copy / "glaciers/2004/classes.tif", corrected)
    before = corrected.read_bytes()
    report.unlink()
    *_, scene, change = run_monitoring(copy / "monitoring.toml")
    assert scene.status == "mapped" and report.exists() and corrected.read_bytes() == before
    assert not list(report.parent.glob("*.partial"))
    assert "classes.tif has changed" in change.message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('dem = "dem.tif"', "", "has no DEM"),
        ('"dem.tif"', r'"dem\u0000.tif"', "NUL"),
        ("outlines =", "outline =", "did you mean outlines"),
        ("[output]", "[output]\nformat = 'zarr'", "output.format does not go"),
    ],
)
def test_a_faulty_workflow_is_refused(site, old, new, message):
    faulty = site / "faulty.toml"
    faulty.write_text((site / "monitoring.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        run_monitoring(faulty)


def test_the_bed_of_a_clean_glacier_is_not_learned_as_debris(tmp_path):
    truth = cover(SHAPE, 50, debris=False)
    save_ground(tmp_path, SHAPE, debris=False)
    scene = save_scene(tmp_path / "scene", truth, 2016)
    inputs = {"dem": tmp_path / "dem.tif", "outlines": tmp_path / "outlines.gpkg"}
    result = map_glaciers(scene, tmp_path / "out", **inputs)
    assert "debris" not in open_map(tmp_path / "out/classes.tif").attrs["class_names"]
    assert result.glaciers.area_km2.sum() == pytest.approx((truth == ICE).sum() * 15e-3**2, 0.05)


def test_a_saved_model_gives_the_same_bits_in_other_chunks(site, tmp_path):
    first = site / "glaciers/2016"
    with running(chunk=128, workers=1):
        map_glaciers(
            site / "scenes/2016", tmp_path, dem=site / "dem.tif", model=first / "model.json"
        )
    maps = ("classes.tif", "classes.tif.aux.xml", "confidence.tif", "model.json")
    assert {path.name for path in tmp_path.iterdir()} == {*maps, *INVENTORY_FILES}
    for name in ("classes.tif", "confidence.tif"):
        np.testing.assert_array_equal(open_scene(first / name), open_scene(tmp_path / name))


def test_a_model_maps_another_scene_and_the_voids_of_its_dem(site, tmp_path):
    truth = cover(SHAPE, 20)
    heights = open_scene(site / "dem.tif").values.copy()
    heights[:, 40:70, 90:150] = np.nan
    dem = save(tmp_path / "dem.tif", heights, **WHERE)
    scene = save_scene(tmp_path / "scene", truth, 2012)
    map_glaciers(scene, tmp_path / "out", dem=dem, model=site / "glaciers/2016/model.json")
    right = classes(tmp_path / "out") == truth
    assert right[:-1, :-1].mean() > 0.95
    assert right[40:70, 90:150].mean() > 0.95


def test_labels_keep_their_values_and_the_higher_of_two_is_glacier(site, tmp_path):
    truth = np.where(np.isin(cover(SHAPE, 35), (ICE, DEBRIS)), 7, 3).astype("uint8")
    labels = save(tmp_path / "labels.tif", truth * (np.arange(SHAPE[1]) < 160), **WHERE)
    words = [site / "scenes/2016", "--dem", site / "dem.tif", "--labels", labels, "-o", tmp_path]
    assert run(["glaciers", "map", *map(str, words), "--bands", "green,nir"]) == 0
    assert (classes(tmp_path) == truth)[:, 160:].mean() > 0.95
    assert json.loads((tmp_path / "inventory.json").read_text())["classes"]["glacier"] == [7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outlines": None}, "give `outlines`, `labels` or `model`"),
        ({"labels": "a.tif", "model": "b.json"}, "not both"),
        ({"background": "rock"}, "`background` needs `labels`"),
        ({"band_names": "red,green"}, "each of the 8 image bands"),
        ({"dem": None}, "give `dem`"),
        ({"min_area": -1}, "`min_area=-1`"),
        ({"shading": "segment"}, "does not apply to a committee"),
        ({"bounds": (480_450, 3_099_000, 480_750, 3_099_500)}, "nothing outside|no ice well"),
        ({"model": "glaciers/2004/model.json"}, "lacks swir1"),
    ],
)
def test_bad_input_leaves_nothing(site, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(site)
    options = {"dem": "dem.tif", "outlines": "outlines.gpkg"} | options
    with pytest.raises(InputError, match=message):
        map_glaciers("scenes/2016", tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())
