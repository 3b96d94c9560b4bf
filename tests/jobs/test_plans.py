"""--dry-run prints the plan that the command then follows."""

import re
import shutil
from collections import Counter

import pytest
from support.labelled_files import patchwork
from support.valley_glaciers import cover, save_ground, save_scene

from rasterseg.chunked import execute
from rasterseg.cli.main import run

LEARN = "images/a.tif --labels images/labels/a.tif"
GLACIERS = "2016 --dem dem.tif --outlines outlines.gpkg"
WORKFLOW = "version = 1\nscenes = ['images/a.tif']\nmodel.labels = 'images/labels/a.tif'\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    # Large enough not to be held in memory, where EM would make no pass.
    patchwork(folder / "images", "a", (900, 800))
    patchwork(folder / "images", "b", (900, 800), seed=1)
    save_ground(folder, (241, 241))
    save_scene(folder / "2016", cover((241, 241), 20), 2016)
    (folder / "batch.toml").write_text(WORKFLOW)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        saves = "--save-probabilities p.tif --save-model shaded.json"
        assert run(f"segment {LEARN} --shading shared -o map.tif {saves}".split()) == 0
        assert run(f"glaciers map {GLACIERS} --distribution gaussian -o glacier".split()) == 0
    return folder


@pytest.fixture
def titles(project, tmp_path, monkeypatch):
    """The title of each pass that is made, in a copy of the project."""
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    found, progress_bar = [], execute.progress_bar

    def noting(title, total, unit="chunk"):
        if unit == "chunk":
            found.append(title)
        return progress_bar(title, total, unit)

    monkeypatch.setattr(execute, "progress_bar", noting)
    return found


def planned_passes(printed):
    """The least and the most passes of each title."""
    least, most = Counter(), Counter()
    (line,) = re.findall(r"Passes +(.*)", printed)
    for title, low, high in re.findall(r"(\w[^;(]*) \((\d+)(?: to (\d+))?\)", line):
        least[title] += int(low)
        most[title] += int(high or low)
    return least, most


@pytest.mark.parametrize(
    "command",
    [
        f"segment {LEARN} -o a.tif --save-probabilities p.zarr",
        f"segment {LEARN} -o a.tif --save-shading shading.tif",
        f"segment {LEARN} -o a.tif --fit-on all --em-rounds 2 --shading none",
        f"segment {LEARN} -o a.tif --distribution committee --shading shared",
        "segment images/b.tif --model shaded.json -o b.tif",
        "fit images/a.tif --classes 3 --shading segment -o model.json",
        "smooth p.tif -o a.tif",
        "series images/a.tif images/b.tif --labels images/labels/a.tif -o dates",
        "evaluate map.tif --reference images/labels/a.tif --probabilities p.tif",
        f"glaciers map {GLACIERS} -o new",
        "glaciers inventory glacier/classes.tif --dem dem.tif -o new",
        "glaciers change glacier --outlines outlines.gpkg --outline-date 2000-01-01 -o new",
        "run batch.toml",
    ],
)
def test_a_dry_run_does_nothing_and_foretells_the_passes(titles, tmp_path, capsys, command):
    before = sorted(tmp_path.rglob("*"))
    assert run([*command.split(), "--dry-run", "--chunk", "512"]) == 0
    printed = capsys.readouterr().out
    assert re.search(
        r"(800 x 900.*4 of 512 x 512|241 x 241.*1 of 241 x 241).*Memory", printed, re.DOTALL
    )
    assert not titles and sorted(tmp_path.rglob("*")) == before

    assert run([*command.split(), "--chunk", "512"]) == 0
    least, most = planned_passes(printed)
    made = Counter(next((p for p in most if title.startswith(p)), title) for title in titles)
    assert least <= made <= most


def test_the_demo_has_a_dry_run(tmp_path, capsys):
    assert run(["demo", str(tmp_path / "demo"), "--dry-run"]) == 0
    assert "Writing (1)" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


def test_a_dry_run_refuses_what_the_run_would(titles, capsys):
    assert run(f"segment {LEARN} -o map.tif --dry-run".split()) == 1
    assert "already exists" in capsys.readouterr().err


def test_a_dry_run_finds_that_a_scene_lacks_its_labels(titles, tmp_path, capsys):
    more = "'images/a.tif', {images = 'images/b.tif', labels = 'absent.tif'}"
    (tmp_path / "copy/batch.toml").write_text(WORKFLOW.replace("'images/a.tif'", more))
    assert run(["run", "batch.toml", "--dry-run"]) == 1
    assert "absent.tif: no such file" in capsys.readouterr().out
