import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from support.input_files import box, save, save_features
from support.synthetic_scenes import landscape, squares

from rasterseg.cli.main import run

IMAGE, TRUTH = landscape(shading=6)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = IMAGE.clip(1).astype("u2")
    image[:, :20, :30] = 0
    save(tmp_path / "image.tif", image, nodata=0)
    save(tmp_path / "train.tif", squares(TRUTH))
    save(tmp_path / "truth.tif", TRUTH)
    save(tmp_path / "dem.tif", np.indices(TRUTH.shape).sum(0).astype("f4") + 3000)
    return tmp_path


def ok(line):
    assert run(line.split()) == 0


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def test_fit_then_segment_equals_the_one_shot_command(capsys):
    learn = "image.tif --dem dem.tif --labels train.tif --shading shared"
    saves = "--save-probabilities pa.tif --save-model a.json --save-shading h.tif"
    ok(f"segment {learn} -o a.tif {saves}")
    assert "usable" in capsys.readouterr().err
    ok(f"fit {learn} -o b.json")
    ok("segment image.tif --dem dem.tif --model b.json -o b.tif --save-probabilities pb.tif")
    assert read("pa.tif").tobytes() == read("pb.tif").tobytes()
    assert read("h.tif").shape == IMAGE.shape  # The DEM's bands are not shaded.
    labels = read("b.tif")[0]
    assert (labels == read("a.tif")[0]).all()
    assert (labels[:20, :30] == 255).all() and (labels == 255).sum() == 600

    capsys.readouterr()
    ok("evaluate b.tif --reference truth.tif --json")
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == pytest.approx((labels == TRUTH)[labels != 255].mean())
    assert scores["accuracy"] > 0.95


def test_the_printed_settings_reproduce_the_map(capsys):
    ok("segment image.tif --labels train.tif -o a.tif")
    (line,) = (
        line for line in capsys.readouterr().err.splitlines() if line.startswith("Settings:")
    )
    ok(f"segment image.tif --labels train.tif -o b.tif -q {line.removeprefix('Settings:')}")
    assert capsys.readouterr().err == ""
    assert (read("a.tif") == read("b.tif")).all()


def test_smooth_keeps_our_own_names_and_reads_tables(files):
    places = [np.argwhere(squares(TRUTH, 30, 1) == value) for value in (1, 2, 3)]
    shapes = [box(y - 1, y + 2, x - 1, x + 2) for part in places for y, x in part]
    names = [name for name, part in zip(["rock", "ice", "lake"], places, strict=True) for _ in part]
    save_features(files / "train.gpkg", shapes, cover=names)
    ok("segment image.tif --labels train.gpkg --method none -o a.tif --save-probabilities p.tif")
    (files / "loss.csv").write_text("\ufeff;Lake;rock\r\nice;1e6;1e6\r\n\r\n")
    ok("smooth p.tif -o b.tif --guide image.tif --save-entropy e.tif")
    ok("smooth p.tif -o c.tif --loss loss.csv --potts 2")
    with rasterio.open("b.tif") as dataset:
        classes = json.loads(dataset.tags()["RASTERSEG_CLASSES"])
    assert [entry["name"] for entry in classes] == ["ice", "lake", "rock"]
    assert (read("b.tif")[0] == np.array([0, 3, 1, 2])[TRUTH]).mean() > 0.93
    assert (read("c.tif") == 1).sum() < 0.1 * (read("b.tif") == 1).sum()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("segment missing.tif --classes 3 -o out.tif", "missing.tif"),
        ("segment text.tif --classes 3 -o out.tif", "text.tif"),
        ("segment cut.tif --classes 3 -o out.tif --save-model m.json", "cut.tif"),
        ("segment image.tif --labels missing.gpkg -o out.tif", "missing.gpkg"),
        ("segment image.tif --model text.tif -o out.tif", "text.tif"),
        ("segment image.tif --classes 3 -o truth.tif", "--overwrite"),
        ("segment image.tif --classes 3 -o image.tif --overwrite", "is an input"),
        (
            "segment image.tif --labels train.tif -o out.tif --save-model train.tif --overwrite",
            "is an input",
        ),
        ("segment image.tif --classes 3 -o nowhere/out.tif", "nowhere"),
        ("segment image.tif -o out.tif", "--labels"),
        ("segment image.tif --classes 3 -o out.tif --pin-labels", "--pin-labels"),
        ("segment image.tif --classes 3 -o out.tif --method magic", "--method"),
        ("segment image.tif --classes 3 -o out.tif --iterations -1", "--iterations"),
        ("segment image.tif --classes 3 -o out.tif --segments 3", "CLASS=N"),
        ("segment image.tif --classes 3 -o out.tif --shading none --save-shading h.tif", "shading"),
        ("segment image.tif --labels train.tif -o out.tif --loss text.tif", "text.tif"),
        ("smooth truth.tif -o out.tif --class-names a,b,c", "truth.tif"),
        ("smooth image.tif -o out.tif --time-step 1 --method diffusion", "image.tif"),
        ("evaluate truth.tif --reference missing.tif", "missing.tif"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(files, capsys, line, named):
    (files / "text.tif").write_text("not a raster")
    (files / "cut.tif").write_bytes((files / "image.tif").read_bytes()[:90_000])
    before = {path: path.read_bytes() for path in files.iterdir()}
    assert run(line.split()) != 0
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("Error: ") and named in message
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_the_demo_maps_its_scene_well(files, capsys):
    ok("demo here")
    assert (read("here/labels.tif") == read("here/truth.tif")).mean() > 0.97
    assert "demo.png" in capsys.readouterr().out
    assert (files / "here/demo.png").read_bytes().startswith(b"\x89PNG")


def test_help_imports_nothing_heavy():
    code = "import sys; from rasterseg.cli.main import run; run(['--help']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "segment" in words
    assert not {"numpy", "dask", "rasterio"} & set(words)


def test_everest(real_data):
    folder = real_data / "everest"
    images = " ".join(map(str, sorted(folder.glob("LE7*.tif"))))
    inputs = f"{images} --dem {folder}/dem_90m_fitted_wgs84.tif"
    labels = f"--labels {folder}/15_rgi60_glacier_outlines.gpkg --background other"
    ok(f"segment {inputs} {labels} -o labels.tif --save-model model.json")
    ok(f"segment {inputs} --model model.json --method none -o alone.tif")
    together, alone = (
        (read(name) == read(folder / "labels_rgi.tif")).mean()
        for name in ("labels.tif", "alone.tif")
    )
    assert together > max(0.87, alone)


@pytest.mark.parametrize(
    "line",
    [
        "segment image.tif --classes 3 -o URL",
        "segment image.tif --model URL -o out.tif",
        "segment image.tif --labels train.tif --loss URL -o out.tif",
        "glaciers change URL -o out",
        "run URL",
    ],
)
def test_no_message_holds_a_urls_secrets(capsys, line):
    assert run(line.replace("URL", "http://me:secret@127.0.0.1/a.tif?key=secret").split()) == 1
    message = capsys.readouterr().err
    assert message.startswith("Error: ") and "secret" not in message
