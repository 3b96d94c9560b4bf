"""The commands, from files to files, on the same ground saved in many ways."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from inputs import NORTH, TRANSFORM, WEST, save, save_features
from scenery import landscape, squares

import rasterseg
from rasterseg.cli.main import run
from rasterseg.grid import Grid, compose

IMAGE, TRUTH = landscape((131, 151), shading=6)
IMAGE = IMAGE.round().clip(1, 250).astype("u1")
GAP = np.zeros(TRUTH.shape, bool)
GAP[:20, :30] = True
TRAIN = squares(TRUTH)
GRID = Grid(TRUTH.shape, TRANSFORM, None)
# Given, so that no test waits for the search. The tests of orientation leave some to it.
QUICK = "--shading none --components 1 --potts 8 --power 1 --iterations 4"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("image.tif", filled("u1", 0), nodata=0)
    save("train.tif", TRAIN)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    """The plain file's map, and its model."""
    folder = tmp_path_factory.mktemp("usual")
    scene = rasterseg.open_scene(save(folder / "image.tif", filled("u1", 0), nodata=0))
    labels = save(folder / "train.tif", TRAIN)
    model = rasterseg.fit(
        scene, labels, shading="none", components=1, potts=8, power=1, iterations=4
    )
    rasterseg.save_model(model, folder / "model.json")
    labels = rasterseg.segment(scene, model).labels.values
    assert (labels == TRUTH)[~GAP].mean() > 0.9 and ((labels == 255) == GAP).all()
    return labels, str(folder / "model.json")


def filled(dtype, value, image=IMAGE):
    return np.where(GAP, np.array(value, dtype), image.astype(dtype))


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read().squeeze()


def mapped(line, *more):
    assert run([*line.split(), *map(str, more), "-o", "map.tif", "--overwrite", "-q"]) == 0
    return read("map.tif")


def refusal(capsys, line):
    before = set(Path().rglob("*"))
    assert run([*line.split(), "-o", "refused.tif", "-q"]) == 1
    assert set(Path().rglob("*")) == before
    return capsys.readouterr().err.splitlines()[-1]


def turned(path, data, axes, grid=GRID, **profile):
    return save(path, np.flip(data, axes), transform=grid.flipped(axes).transform, **profile)


def with_alpha():
    alpha = np.where(GAP, 0, 255).astype("u1")[None]
    return [save("a.tif", np.concatenate([IMAGE, alpha]), photometric="RGB", alpha="YES")]


def packed():
    scaling = {"scales": (0.5, 0.25, 0.125), "offsets": (-10, 0, -3)}
    scales, offsets = (np.reshape(scaling[key], (3, 1, 1)) for key in scaling)
    return [
        save("a.tif", filled("u2", 0, (IMAGE - offsets) / scales), nodata=0, properties=scaling)
    ]


FORMS = {
    "int16 tiles": lambda: [
        save("a.tif", filled("i2", -9999), nodata=-9999, tiled=True, compress="lzw")
    ],
    "NaN by band": lambda: [save("a.tif", filled("f4", np.nan), interleave="band")],
    "-3.4e38": lambda: [save("a.tif", filled("f8", -3.4028230607371e38), nodata=-3.4e38)],
    "undeclared": lambda: [save("a.tif", filled("i4", -9999))],
    "mask": lambda: [save("a.tif", IMAGE, mask=~GAP)],
    "alpha": with_alpha,
    "scale and offset": packed,
    "no CRS": lambda: [save("a.tif", filled("u1", 0), nodata=0, crs=None)],
    "accents": lambda: [save("glaciär [1] 50% №.tif", filled("u2", 0), nodata=0)],
    "ENVI": lambda: [save("a.img", filled("u1", 0), nodata=0, driver="ENVI")],
    "a file per band": lambda: [
        save(f"B{i + 1}.tif", filled(dtype, nodata)[i], nodata=nodata)
        for i, (dtype, nodata) in enumerate([("u1", 255), ("i2", -32768), ("f4", -99999)])
    ],
    "one band south-up": lambda: [
        save("a.tif", filled("u1", 0)[:2], nodata=0),
        turned("b.tif", IMAGE[2], (-2,), mask=np.flipud(~GAP)),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_ground_gives_the_same_map_however_it_is_saved(form, usual):
    labels, model = usual
    paths = FORMS[form]()
    assert (
        mapped(f"segment --labels train.tif {QUICK} --save-model m.json", *paths) == labels
    ).all()
    assert (mapped("segment --model", model, *paths) == labels).all()
    assert (mapped("segment image.tif --model m.json") == labels).all()


def test_a_south_up_or_mirrored_copy_gives_the_same_bits():
    coarse = Grid((50, 60), compose(TRANSFORM, Affine(3.1, 0, -5, 0, 3.1, -7)), None)
    heights = 3000 + landscape(coarse.shape, seed=1)[0][0]
    # On the corners of pixels, where the grid's direction could decide which they label.
    rows, columns = np.nonzero(TRAIN)
    points = shapely.points(WEST + 10 * columns, NORTH - 10 * rows)
    save_features(Path("points.gpkg"), points, cover=TRAIN[rows, columns])
    found = []
    for axes in (), (-2,), (-2, -1):
        turned("a.tif", filled("u1", 0), axes, nodata=0)
        turned("dem.tif", heights, axes, coarse)
        saves = "--save-probabilities p.tif --save-shading s.tif --save-model m.json --chunk 128"
        mapped(f"segment a.tif --dem dem.tif --labels points.gpkg --pin-labels {saves}")
        with rasterio.open("map.tif") as dataset:
            assert dataset.transform == GRID.flipped(axes).transform
        rasters = (np.flip(read(name), axes).tobytes() for name in ("map.tif", "p.tif", "s.tif"))
        found.append([*rasters, Path("m.json").read_bytes()])
    assert found[0] == found[1] == found[2]


def test_flipped_arrays_and_labels_give_the_same_map():
    scene = rasterseg.open_scene("image.tif").compute()
    expected = rasterseg.segment(scene, rasterseg.fit(scene, TRAIN, shading="none")).labels
    mirrored = scene[:, ::-1, ::-1]
    labels = rasterseg.open_labels(TRAIN[::-1, ::-1], mirrored)
    result = rasterseg.segment(mirrored, rasterseg.fit(mirrored, labels, shading="none")).labels
    assert result[::-1, ::-1].drop_vars("spatial_ref").equals(expected.drop_vars("spatial_ref"))


def test_smooth_and_series_ignore_the_direction_of_the_grid():
    probabilities = IMAGE / IMAGE.sum(0, dtype="f4")
    found = []
    for axes in (), (-2,):
        turned("p.tif", probabilities, axes)
        turned("2020-01-01.tif", IMAGE, axes)
        turned("2020-02-01.tif", np.roll(IMAGE, 2, 1), axes)
        line = "series 2020-01-01.tif 2020-02-01.tif --labels train.tif --pin-labels -o maps"
        assert run([*line.split(), "--overwrite", "-q"]) == 0
        maps = [read(path) for path in sorted(Path("maps").glob("*.tif"))]
        found.append(np.flip([mapped("smooth p.tif --guide image.tif"), *maps], axes))
    assert (found[0] == found[1]).all()
