"""The scripts in workflows/ run, and show what the docs say."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.input_files import save
from support.labelled_files import patchwork, pixels

from rasterseg.cli.main import run

SCRIPTS = Path(__file__).parents[1] / "workflows"


@pytest.fixture(autouse=True)
def in_a_folder_without_a_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def printed_by(script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(SCRIPTS.parent)}
    command = [sys.executable, SCRIPTS / script, *arguments]
    return subprocess.check_output(command, env=environment, text=True)


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+) %", text)]


def is_a_picture(path):
    with Image.open(path) as picture:
        return np.asarray(picture.convert("L")).std() > 10


def test_every_script_has_a_test():
    source = Path(__file__).read_text("utf-8")
    assert [path.name for path in SCRIPTS.glob("*.py") if f'"{path.name}"' not in source] == []


def test_shading_tells_apart_two_regions_of_one_histogram():
    without, *shaded = percentages(printed_by("schlesinger_flach_figure1.py", "figure.png"))
    assert without < 60 and min(shaded) > 99
    assert is_a_picture("figure.png")


def test_shading_keeps_the_sky_in_one_segment():
    shaded, without = percentages(printed_by("schlesinger_flach_figure2.py", "figure.png"))
    assert shaded > 95 > without
    assert is_a_picture("figure.png")


def main_of(script, picture, monkeypatch):
    """A script's main function and its constants, so that a test can ask for fewer seeds."""
    monkeypatch.setattr(sys, "argv", [script, picture])
    main = runpy.run_path(SCRIPTS / script)["main"]
    return main, main.__globals__


def test_diffusion_keeps_most_dots(monkeypatch, capsys):
    main, names = main_of("pardo_sapiro_dots.py", "dots.png", monkeypatch)
    names["SEEDS"] = names["SEEDS"][:1]
    main()
    errors = percentages(capsys.readouterr().out)
    assert len(errors) == 2 and max(errors) < 20
    assert is_a_picture("dots.png")


def test_a_series_follows_a_drifting_gain(monkeypatch, capsys):
    main, names = main_of("speckled_sequence.py", "series.png", monkeypatch)
    names["SEEDS"] = names["SEEDS"][:2]
    names["CASES"] = {case: names["CASES"][case] for case in ("slow", "slow, drifting gain")}
    main()
    rows = (line.split("|") for line in capsys.readouterr().out.splitlines()[2:])
    drifting = {row[1].strip(): float(row[3].split()[0]) for row in rows}
    assert drifting["series, diffusion"] > 90 > 50 > drifting["frame by frame, diffusion"]
    assert is_a_picture("series.png")


def test_a_local_cluster_maps_a_scene(tmp_path):
    image, labels, truth = patchwork(tmp_path)
    assert "with 2 workers" in printed_by("local_cluster.py", image, labels, "map.tif")
    assert (pixels("map.tif") == truth).mean() > 0.98


def test_slurms_jobs_get_the_queue_and_our_own_keys():
    options = "batch.toml --queue short --interface lo --print-script"
    script = printed_by("slurm.py", *options.split())
    assert "#SBATCH -p short" in script and "tls://127.0.0.1" in script


def test_a_maps_pictures_are_drawn(tmp_path):
    assert run(["demo", ".", "--quiet"]) == 0
    save(tmp_path / "rgb.tif", np.stack([pixels("truth.tif") * 60] * 3))
    line = "glaciers map image.tif --dem dem.tif --model model.json -o result"
    assert run(line.split()) == 0
    printed_by("everest_pictures.py", "rgb.tif", "result", ".")
    assert is_a_picture("everest-map.png") and is_a_picture("everest-confidence.png")
