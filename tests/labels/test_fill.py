import numpy as np
import pytest
from support.input_files import save
from support.synthetic_scenes import landscape, squares

from rasterseg import evaluate, open_labels, open_scene

IMAGE, TRUTH = landscape((300, 280), shading=0)
TRAIN = squares(TRUTH)
ROWS, COLUMNS = np.indices(TRUTH.shape)
COLLAR = abs(ROWS - 150) / 150 + abs(COLUMNS - 140) / 140 > 1.3
CLASSES = np.unique(TRUTH).tolist()
FROM_ZERO = [value - 1 for value in CLASSES]

RASTERS = {
    "polygons with the image's nodata": (TRAIN, "u1", 255, CLASSES),
    "polygons as floats": (TRAIN, "f4", np.nan, CLASSES),
    "polygons, and nodata in a collar": (np.where(COLLAR, 99, TRAIN), "i2", 99, CLASSES),
    "polygons, and fill in a collar": (np.where(COLLAR, 255, TRAIN), "u1", None, CLASSES),
    "polygons on -1": (TRAIN.astype(int) - 1, "i2", None, FROM_ZERO),
    "polygons from 0 on nodata": (TRAIN.astype(int) - 1, "i2", -1, FROM_ZERO),
    "polygons from 0 on NaN": (np.where(TRAIN, TRAIN - 1, np.nan), "f4", None, FROM_ZERO),
    "fill beside nodata": (np.where(COLLAR, -9999, TRAIN.astype(int)), "i2", 0, CLASSES),
    "a map from 0": (TRUTH - 1, "u1", None, FROM_ZERO),
    "a map from 0 with nodata": (TRUTH - 1, "u1", 255, FROM_ZERO),
    "a map from -1": (TRUTH.astype(int) - 2, "i1", None, [value - 2 for value in CLASSES]),
    "a map with a collar": (np.where(COLLAR, 0, TRUTH), "u1", None, CLASSES),
}


@pytest.mark.parametrize("kind", RASTERS)
def test_fill_is_no_class_and_a_class_is_no_fill(tmp_path, kind):
    values, dtype, nodata, classes = RASTERS[kind]
    scene = open_scene(save(tmp_path / "image.tif", IMAGE))
    path = save(tmp_path / "labels.tif", values.astype(dtype), nodata=nodata)
    assert [entry.value for entry in open_labels(path, scene).legend] == classes
    # A reference is read alike, against a map that has these classes.
    mapped = save(tmp_path / "map.tif", (TRUTH.astype("i2") - 1 + classes[0]))
    assert evaluate(mapped, path).accuracy == 1


@pytest.mark.parametrize("fill", [255, 254, 127, 99, -99, 999, 15])
@pytest.mark.parametrize("codes", [(20, 30, 80), (0, 1, 2)])
def test_any_value_on_which_labels_were_drawn_is_fill(tmp_path, fill, codes):
    scene = open_scene(save(tmp_path / "image.tif", IMAGE))
    path = save(tmp_path / "labels.tif", np.int16([fill, *codes])[TRAIN])
    assert tuple(entry.value for entry in open_labels(path, scene).legend) == codes
    assert evaluate(save(tmp_path / "map.tif", np.int16([0, *codes])[TRUTH]), path).accuracy == 1


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_commonest_class_is_no_fill(tmp_path, is_sparse, caplog):
    truth = np.where(COLLAR | (COLUMNS > 140), 1, TRUTH)
    image = np.random.default_rng(0).normal(truth * 10, 2, (2, *truth.shape)).astype("f4")
    scene = open_scene(save(tmp_path / "image.tif", image))
    mapped = save(tmp_path / "map.tif", np.uint8([0, 99, 20, 30])[truth])
    drawn = (ROWS % 20 < 5) & (COLUMNS % 20 < 5) | (not is_sparse)
    path = save(tmp_path / "labels.tif", np.uint8([0, 99, 20, 30])[truth * drawn], nodata=0)
    assert [entry.value for entry in open_labels(path, scene).legend] == [20, 30, 99]
    assert evaluate(mapped, path).pixels == drawn.sum()
    assert "unlabelled" not in caplog.text


def test_a_collar_that_map_and_reference_share_is_not_scored(tmp_path):
    path = save(tmp_path / "a.tif", np.where(COLLAR, 0, TRUTH))
    assert evaluate(path, path).pixels == (~COLLAR).sum()


@pytest.mark.parametrize(("name", "is_class"), [("water", True), ("Unclassified", False)])
def test_the_name_of_zero_tells(tmp_path, name, is_class):
    scene = open_scene(save(tmp_path / "image.tif", IMAGE))
    path = save(tmp_path / "labels.tif", TRAIN)
    (tmp_path / "labels.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1"><CategoryNames><Category>{name}</Category>'
        "</CategoryNames></PAMRasterBand></PAMDataset>"
    )
    assert (open_labels(path, scene).legend[0].value == 0) == is_class
