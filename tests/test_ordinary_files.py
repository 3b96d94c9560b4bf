"""The commands, from files to files, on the same ground saved in many ways."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from support.input_files import NORTH, TRANSFORM, WEST, box, save, save_features
from support.sensor_products import CRS, save_landsat
from support.synthetic_scenes import landscape, squares

import rasterseg
from rasterseg.cli.main import run
from rasterseg.raster.grid import Grid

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
    coarse = Grid((50, 60), TRANSFORM @ Affine(3.1, 0, -5, 0, 3.1, -7), None)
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


def test_a_model_says_when_bands_look_reordered_or_in_other_units(capsys):
    apart = IMAGE + np.array([0, 60, 150], "u2")[:, None, None]
    save("a.tif", apart)
    mapped(f"segment a.tif --labels train.tif {QUICK} --save-model m.json")
    for image, doubt in (apart[::-1], "order"), (apart * 10, "units"), (apart[:, 40:] + 5, None):
        capsys.readouterr()
        mapped("segment --model m.json", save("b.tif", image))
        said = capsys.readouterr().err
        assert doubt in said if doubt else not said


@pytest.mark.parametrize("fill", [np.uint8(255), np.float32(-9999)])
def test_undeclared_fill_in_labels_is_no_class_and_then_zero_is_one(fill, usual, capsys):
    save("labels.tif", np.where(TRAIN, TRAIN - 1, fill))
    assert (mapped(f"segment image.tif --labels labels.tif {QUICK}") + 1 == usual[0])[~GAP].all()
    assert f"taking {fill:g} as unlabelled" in capsys.readouterr().err


def test_zeros_that_look_like_a_class_are_one(capsys):
    line = f"segment image.tif --labels {save('labels.tif', TRUTH - 1)} {QUICK}"
    assert (mapped(line) == TRUTH - 1)[~GAP].mean() > 0.9
    assert "--unlabelled 0" in capsys.readouterr().err
    assert 0 not in mapped(line, "--unlabelled", "0")


def test_vectors_as_people_hand_them_over(usual):
    rows, columns = np.nonzero(TRAIN)
    cells = [box(row, row + 1, left, left + 1) for row, left in zip(rows, columns, strict=True)]
    save_features(Path("cells.shp"), cells, kind="Polygon", cover=TRAIN[rows, columns])
    with zipfile.ZipFile("folder.zip", "w") as archive:
        for part in Path().glob("cells.*"):
            archive.write(part, f"training/{part}")
            archive.writestr(f"__MACOSX/training/._{part}", "")
    # As R writes it: with row names, and NA.
    points = zip(shapely.centroid(cells), TRAIN[rows, columns], strict=True)
    lines = [f'"{i}",{point.x},{point.y},{value}' for i, (point, value) in enumerate(points)]
    blank = f'"last",{WEST + 505},{NORTH - 5},NA'
    Path("r.csv").write_text("\n".join(['"","x","y","cover"', *lines, blank]))
    for labels in "folder.zip", "r.csv":
        assert (mapped(f"segment image.tif --labels {labels} {QUICK}") == usual[0]).all()


def test_polygons_mask_as_a_raster_does(usual, capsys):
    save("whole.tif", IMAGE)
    save_features(Path("cloud.gpkg"), [box(0, 20, 0, 30)])
    line = f"segment whole.tif --labels train.tif {QUICK} --chunk 128 --mask"
    assert (mapped(line, "cloud.gpkg") == usual[0]).all()
    scene = rasterseg.open_scene("whole.tif", mask="cloud.gpkg", dem=save("dem.tif", IMAGE[0]))
    assert np.isnan(scene[:, 0, 0].values).tolist() == [True] * 3 + [False] * 2
    save_features(Path("far.gpkg"), [box(900, 920, 0, 30)])
    assert 255 not in mapped(line, "far.gpkg")
    assert "no polygon lies on the scene" in capsys.readouterr().err


def test_a_series_of_products_is_calibrated_and_screened():
    counts = {f"SR_B{n}": 8000 + 40 * band.astype("u2") for n, band in enumerate(IMAGE, 2)}
    first = save_landsat(Path("first"), counts | {"QA_PIXEL": np.full(GAP.shape, 64, "u2")})
    cloudy = counts | {"QA_PIXEL": np.where(GAP, 8, 64).astype("u2")}
    second = save_landsat(Path("second"), cloudy, metadata={"DATE_ACQUIRED": "2020-11-14"})
    for path in list(second.iterdir()):
        path.rename(str(path).replace("20201029_20201106", "20201114_20201120"))
    save("train.tif", TRAIN, crs=CRS, transform=rasterseg.open_scene(first).rio.transform())
    line = f"series {shutil.make_archive('second', 'tar', second)} first --labels train.tif -q"
    for more, hidden in ("-o a", GAP), ("-o b --keep-clouds", False):
        assert run(f"{line} {more}".split()) == 0
        labels = read(f"{more.split()[1]}/2020-11-14.tif")
        assert ((labels == 255) == hidden).all() and (labels == TRUTH)[~GAP].mean() > 0.9


def test_a_table_with_decimal_commas_is_read(usual):
    Path("a.csv").write_text(",2\n1,500.5\n")
    Path("b.csv").write_text(";2\r\n1;500,5\r\n", "utf-8-sig")
    first, second = (mapped(f"segment image.tif --model {usual[1]} --loss {n}.csv") for n in "ab")
    assert (first == second).all() and (first == 1).sum() < (usual[0] == 1).sum()


def empty_raster(side):
    """Takes no room, however many pixels cover the scene's corner."""
    place = f"<GeoTransform>{WEST},0.01,0,{NORTH},0,-0.01</GeoTransform>"
    band = '<VRTRasterBand dataType="Byte" band="1"/>'
    text = f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{place}{band}</VRTDataset>'
    Path("a.vrt").write_text(text)


def features(shapes, **fields):
    return save_features(Path("a.gpkg"), shapes, **fields)


CELLS = [box(40, 45, 10 * i, 10 * i + 5) for i in range(12)]
SPECKS = [box(40.1, 40.2, i + 0.1, i + 0.2) for i in range(2)]
REFUSED = {
    "fewer observed pixels (1)": (lambda: save("a.tif", IMAGE[:, :1, :1]), "a.tif --classes 2"),
    "has no observed pixels": (lambda: save("a.tif", 0 * IMAGE, nodata=0), "a.tif --classes 2"),
    "has the same value": (lambda: save("a.tif", 0 * IMAGE + 7), "a.tif --labels train.tif"),
    "holds the labels": (lambda: None, "image.tif ./train.tif --labels train.tif"),
    "above the limit": (lambda: empty_raster(400_000), "a.vrt --classes 2"),
    "give a coarser grid": (lambda: empty_raster(100_000), "image.tif --grid a.vrt --classes 2"),
    "like an id": (lambda: features(CELLS, id=range(12)), "image.tif --labels a.gpkg"),
    "cover a pixel's centre": (lambda: features(SPECKS, cover=[1, 2]), "image.tif --labels a.gpkg"),
    "in EPSG:32632 against": (
        lambda: features(CELLS, crs="EPSG:32632"),
        "image.tif --labels a.gpkg --background rock",
    ),
    "draw areas": (lambda: features([CELLS[0].centroid]), "image.tif --mask a.gpkg --classes 2"),
    "crop the file": (
        lambda: save("a.tif", IMAGE, crs=None, transform=Affine.identity()),
        "a.tif --bounds 5 5 50 50 --classes 2",
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_work_is_refused_with_its_cause(cause, capsys):
    prepare, line = REFUSED[cause]
    prepare()
    assert cause in refusal(capsys, f"segment {line}")


def test_a_workflow_damaged_anywhere_is_planned_or_refused(capsys):
    lines = ["version = 1", 'scenes = ["image.tif"]', "[reading]", "nodata = 0", 'bands = "1,2"']
    lines += ["bounds = [400000, 5199000, 401000, 5200000]", 'date = "2020-03-15"', "[model]"]
    lines += ['labels = "train.tif"', "potts = 8.0", "segments = {1 = 2}", "[output]"]
    lines += ['folder = "maps"', 'save = ["margin"]', "[running]", "chunk = 128", 'memory = "2GB"']
    values = ["0", "-1", "nan", "inf", "1e300", '""', '"x"', "[]", '[""]', "{}", "true", ""]
    Path("w.toml").write_text("\n".join(lines))
    rng, statuses = np.random.default_rng(0), {run(["run", "w.toml", "--dry-run"])}
    for row in rng.integers(len(lines), size=80):
        damaged = f"{lines[row].partition(' =')[0]} = {rng.choice(values)}"
        Path("w.toml").write_text("\n".join([*lines[:row], damaged, *lines[row + 1 :]]))
        statuses.add(status := run(["run", "w.toml", "--dry-run"]))
        said = capsys.readouterr()
        assert not status or "Error: " in said.err or "1 failed" in said.out, damaged
    assert statuses == {0, 1}
