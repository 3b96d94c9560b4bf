"""No value of a repeated option is dropped, and no file of a wildcard becomes an image."""

from contextlib import chdir

import click
import numpy as np
import pytest
from affine import Affine
from support.input_files import TRANSFORM, box, noise, save, save_features

from rasterseg import InputError, open_scene, running
from rasterseg.cli.commands import COMMANDS, evaluate, glaciers, segment, smooth
from rasterseg.cli.main import run
from rasterseg.jobs.workflow_file import jobs_of, load_workflow


@pytest.fixture(autouse=True)
def among_files(tmp_path):
    with chdir(tmp_path):
        plane = noise((40, 40), "u1")
        for name in ("B1", "B2", "dem", "cloud_a", "cloud_b", "scene", "west", "dem_w"):
            save(f"{name}.tif", plane)
        for name in ("east", "dem_e"):
            save(f"{name}.tif", plane, transform=TRANSFORM @ Affine.translation(40, 0))
        save("image.tif", np.stack([plane] * 3))
        for name in ("a", "b"):
            save_features(tmp_path / f"{name}.shp", [box(0, 9, 0, 9)], kind="Polygon")
        yield


def parsed(command, line):
    return command.make_context("test", line.split()).params


@pytest.mark.parametrize(
    ("line", "images", "option", "value"),
    [
        ("image.tif --dem dem_e.tif dem_w.tif", "image", "dem", ["dem_e.tif", "dem_w.tif"]),
        ("--dem dem_e.tif dem_w.tif B1.tif", "B1", "dem", ["dem_e.tif", "dem_w.tif"]),
        ("--dem east.tif west.tif image.tif", "image", "dem", ["east.tif", "west.tif"]),
        ("B1.tif --dem dem_?.tif", "B1", "dem", ["dem_e.tif", "dem_w.tif"]),
        ("B1.tif --dem east.tif --dem dem.tif", "B1", "dem", ["east.tif", "dem.tif"]),
        ("--dem dem.tif B1.tif B2.tif", "B1 B2", "dem", "dem.tif"),
        ("B1.tif --dem dem.tif scene.tif", "B1 scene", "dem", "dem.tif"),
        ("--mask cloud_a.tif cloud_b.tif B1.tif", "B1", "mask", ["cloud_a.tif", "cloud_b.tif"]),
        ("--labels a.shp b.shp B1.tif", "B1", "labels", ["a.shp", "b.shp"]),
        ("B1.tif --labels a.dbf a.prj a.shp a.shx", "B1", "labels", "a.shp"),
        ("B1.tif --bands 1 --bands 2,3", "B1", "bands", "1,2,3"),
        ("B1.tif --potts 2 --potts 2", "B1", "potts", 2),
    ],
)
def test_each_file_goes_to_its_option(line, images, option, value):
    given = parsed(segment, f"{line} -o map.tif")
    assert given["images"] == tuple(f"{name}.tif" for name in images.split())
    assert given[option] == value


def test_other_commands_take_wildcards():
    assert len(parsed(evaluate, "B1.tif --reference dem.tif scene.tif")["reference"]) == 2
    assert len(parsed(smooth, "image.tif --guide B1.tif B2.tif -o map.tif")["guide"]) == 2


def test_every_option_with_a_value_sees_its_repeats():
    for command in [*COMMANDS, *glaciers.commands.values()]:
        options = [p for p in command.params if isinstance(p, click.Option)]
        assert all(option.multiple or option.is_flag for option in options)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--grid", "B1.tif", "--grid", "B2.tif"], "--grid is given 2 times"),
        (["-o", "other.tif"], "--output is given 2 times"),
        (["--segments", "a=1", "--segments", "a=2"], "each class one number"),
        *(([f"--{name}", ""], f"--{name} is empty") for name in ("dem", "mask", "grid", "loss")),
        (["--dem", "absent*.tif"], "absent*.tif: no such file"),
    ],
)
def test_a_slip_is_named(capsys, more, message):
    assert run(["segment", "image.tif", "--classes", "2", "-o", "map.tif", *more])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("keyword", ["dem", "mask", "grid"])
def test_an_empty_name_is_refused_in_python(keyword):
    with pytest.raises(InputError, match=f"`{keyword}` is empty"):
        open_scene("image.tif", **{keyword: ""})


def test_a_workflow_takes_lists_and_wildcards(tmp_path):
    def job(reading):
        lines = ["version = 1", "scenes = ['image.tif']", "model.labels = ['a.shp', 'b.shp']"]
        (tmp_path / "job.toml").write_text("\n".join([*lines, f"reading.{reading}"]))
        return jobs_of(load_workflow("job.toml"), tmp_path)["image"]

    names = ("image.tif", "a.shp", "b.shp", "dem_e.tif", "dem_w.tif")
    assert job("dem = 'dem_*'").inputs == [str(tmp_path / name) for name in names]
    with pytest.raises(InputError, match="`dem` is empty"):
        job("dem = ''")
    with pytest.raises(InputError, match="matches 2 files"):
        job("grid = 'B*'")
    for typed, remedy in {
        'dem = "data\\terrain.tif"': "write paths with /",
        "stack = True": "line 4 is not TOML.*stack = True",
        "date = 1990": "put it in quotes",
    }.items():
        with pytest.raises(InputError, match=remedy):
            job(typed)


@pytest.mark.parametrize("size", [0, "0", "0MB", "0 GB", "0.0kB"])
def test_no_cache_may_have_a_unit(size):
    with running(cache=size):
        pass
