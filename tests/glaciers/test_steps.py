"""The steps that jobs are built from: their checks, their planned passes and their files."""

from collections import Counter

import numpy as np
import pytest
from support import valley_glaciers as valley
from support.glacier_maps import CLOUD, DEBRIS, ICE, LEGEND, disc, inventory
from support.input_files import save

from rasterseg import InputError, open_scene
from rasterseg.chunked import execute
from rasterseg.glaciers.change import measure
from rasterseg.glaciers.inventory import make
from rasterseg.glaciers.inventory.inputs import InventoryInputs
from rasterseg.glaciers.mapping import labels
from rasterseg.glaciers.outlines import read_outlines
from rasterseg.glaciers.roles import ClassRoles, roles_of_legend
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.plan import run_plan
from rasterseg.raster.legend import MapClass

SHAPE = (60, 60)
FILES = ("classes.tif", *make.INVENTORY_FILES)


@pytest.fixture
def titles(monkeypatch):
    """The title of each pass that is made."""
    found, progress_bar = [], execute.progress_bar

    def noting(title, *others):
        found.append(title)
        return progress_bar(title, *others)

    monkeypatch.setattr(execute, "progress_bar", noting)
    return found


def bound(passes, end):
    """The least or the most passes of each title."""
    return sum((Counter({each.title: getattr(each, end)}) for each in passes), Counter())


def glacier(radius=20):
    classes = np.uint8(ICE) * disc(SHAPE, 30, 30, radius)
    classes[28:32, 28:32], classes[:3, :3] = DEBRIS, CLOUD
    return classes


def plan_of(folder, classes, tags=LEGEND, **options):
    dem = save(folder / "dem.tif", np.indices(SHAPE, "float32")[0])
    path = save(folder / "map.tif", classes, tags=tags)
    return make.InventoryPlan(path, folder / "out", dem=dem, **options)


def test_the_fullest_inventory_makes_the_most_passes(tmp_path, titles):
    confidence = save(tmp_path / "confidence.tif", np.ones(SHAPE, "float32"))
    roles = {"glacier_class": ICE, "debris_class": DEBRIS}
    plan = plan_of(tmp_path, glacier(), {}, confidence=confidence, image=confidence, **roles)
    planned = plan.workload().passes
    assert not titles
    run_plan(plan)
    assert Counter(titles) == bound(planned, "most")


@pytest.mark.parametrize("name", FILES)
def test_one_file_of_an_empty_inventory_takes_the_fewest_passes(tmp_path, titles, name):
    plan = plan_of(tmp_path, np.zeros(SHAPE, "uint8"))
    plan.outputs = {name: plan.outputs[name]}
    run_plan(plan)
    assert [path.name for path in plan.folder.iterdir() if path.suffix != ".xml"] == [name]
    assert Counter(titles) == bound(plan.workload().passes, "least")


@pytest.mark.parametrize("name", measure.FILES)
def test_change_writes_one_file_with_the_planned_passes(tmp_path, titles, name):
    inventory(tmp_path, "a", glacier(20), date="2000-09-01")
    inventory(tmp_path, "b", glacier(18), date="2020-09-01")
    titles.clear()
    out = tmp_path / "out"
    plan = measure.ChangePlan([tmp_path / "a", tmp_path / "b"], out, {name: out / name})
    assert not titles
    run_plan(plan)
    assert [path.name for path in out.iterdir()] == [name]
    assert Counter(titles) == bound(plan.workload().passes, "most")


def test_labels_from_outlines_make_the_planned_passes(tmp_path, titles):
    valley.save_ground(tmp_path, valley.VALLEY)
    valley.save_scene(tmp_path / "aster", valley.cover(valley.VALLEY), 2000)
    scene = open_scene(tmp_path / "aster", dem=tmp_path / "dem.tif")
    old = read_outlines(grid_of(scene), tmp_path / "outlines.gpkg")
    labels.labels_from_outlines(scene, old["geometry"].to_numpy(), "the outlines", tmp_path)
    assert Counter(titles) == bound(labels.OUTLINE_LABEL_PASSES, "most")


def test_roles_that_are_passed_on_gain_the_nodata_of_the_map(tmp_path):
    path = save(tmp_path / "map.tif", glacier(), nodata=255)
    inputs = InventoryInputs(path, path, classes=ClassRoles(lake=(ICE,), cloud=(CLOUD,)))
    assert inputs.classes == ClassRoles(lake=(ICE,), cloud=(CLOUD, 255))


@pytest.mark.parametrize(
    ("names", "options", "roles"),
    [
        ("rock,ice,debris,water", {}, ClassRoles((2,), (3,), (4,))),
        ("rock,ice,snow", {"glacier_class": ["Snow", 2]}, ClassRoles((2, 3))),
        ("rock,ice", {"glacier_class": None, "lake_class": 7}, ClassRoles((2,))),
        ("1,2", {}, ClassRoles((2,))),
        ("1,2", {"glacier_class": 1}, ClassRoles((1,))),
        ("1,2,3", {}, "cannot tell which class is glacier"),
        ("rock,ice", {"lake_class": "pond"}, "no class 'pond' for `lake_class`"),
        ("rock,ice", {"lake_class": 2, "glacier_class": "ice"}, "given as glacier and lake"),
    ],
)
def test_roles_of_a_legend(names, options, roles):
    legend = tuple(MapClass(value, name) for value, name in enumerate(names.split(","), 1))
    if isinstance(roles, str):
        with pytest.raises(InputError, match=roles):
            roles_of_legend(legend, "the model", options)
    else:
        assert roles_of_legend(legend, "the model", options) == roles
