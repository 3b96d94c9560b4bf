import numpy as np
import pytest
from affine import Affine
from numpy.testing import assert_array_equal
from support.input_files import TRANSFORM, box, legend_tag, noise, save, save_features

from rasterseg import InputError, evaluate, open_labels, open_scene
from rasterseg.labels.maps import open_probabilities

TRUTH = np.zeros((200, 300), np.uint8)
TRUTH[10:50, 20:100], TRUTH[100:150, 200:280] = 1, 2
WEST_BOX, EAST_BOX = box(10, 50, 20, 100), box(100, 150, 200, 280)


@pytest.fixture
def scene(tmp_path):
    return open_scene(save(tmp_path / "scene.tif", noise(TRUTH.shape)))


def tile(path, values, left, right, **more):
    shifted = TRANSFORM @ Affine.translation(left, 0)
    return save(path, values[:, left:right], transform=shifted, **more)


def named(labels):
    names = np.array(["", *(entry.name for entry in labels.legend)])
    assert_array_equal(labels.counts.sum((0, 1)), np.bincount(labels.codes.compute().ravel()))
    return names[labels.codes]


def test_tiles_are_judged_together_though_each_looks_like_a_mask(tmp_path, scene, caplog):
    tile(tmp_path / "t1.tif", TRUTH, 0, 160)
    tile(tmp_path / "t2.tif", TRUTH.astype("f4"), 140, 300)
    save(tmp_path / "t3.tif", TRUTH, transform=TRANSFORM @ Affine.translation(900, 0))
    assert_array_equal(open_labels(tmp_path / "t*.tif", scene).codes, TRUTH)
    assert "t3.tif: not on the scene" in caplog.text
    tiles = [tmp_path / "t1.tif", tmp_path / "t2.tif"]
    assert evaluate(save(tmp_path / "map.tif", TRUTH, nodata=0), tiles).pixels == 7200


def test_tiles_share_classes_by_name(tmp_path, scene):
    mask = np.uint8(TRUTH > 0)
    west = tile(tmp_path / "a.tif", mask, 0, 150, tags=legend_tag((1, "ice", None)), nodata=0)
    east = tile(tmp_path / "b.tif", mask, 150, 300, tags=legend_tag((1, "lake", None)), nodata=0)
    assert_array_equal(
        named(open_labels([east, west], scene)), np.array(["", "ice", "lake"])[TRUTH]
    )


def test_a_disagreement_is_unlabelled_but_the_background_yields(tmp_path, scene, caplog):
    other = np.zeros_like(TRUTH)
    other[40:60, 20:100] = 2
    files = [save(tmp_path / "a.tif", TRUTH), save(tmp_path / "b.tif", other)]
    expected = np.maximum(TRUTH, other) + 1
    expected[40:50, 20:100] = 0
    for order in files, files[::-1]:
        assert_array_equal(open_labels(order, scene, background="rock").codes, expected)
    assert "800 pixels have different labels" in caplog.text


VECTORS = {
    "names": ({"cover": ["ice"]}, {"Klasse": ["lake"]}),
    "a file for each class": ({}, {"id": [0]}),
    "codes that the other file explains": (
        {"c": ["ice", "lake"], "code": [7, 3]},
        {"c": [3]},
    ),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vector_files_share_one_legend(tmp_path, scene, kind):
    one, other = VECTORS[kind]
    shapes = [WEST_BOX, box(900, 910, 0, 9)] if "code" in one else [WEST_BOX]
    files = [
        save_features(tmp_path / "lake.gpkg", [EAST_BOX], **other),
        save_features(tmp_path / "ice.gpkg", shapes, **one),
    ]
    labels = open_labels(files, scene, label_field="c" if "code" in one else None)
    assert_array_equal(named(labels), np.array(["", "ice", "lake"])[TRUTH])
    assert labels.files == tuple(map(str, files))


def test_the_background_lies_outside_every_file_and_within_any_extent(tmp_path, scene):
    files = [save_features(tmp_path / f"{i}.gpkg", [b]) for i, b in enumerate([WEST_BOX, EAST_BOX])]
    extents = [
        save_features(tmp_path / "e.gpkg", [box(0, 200, 0, 120)]),
        tile(tmp_path / "e.tif", np.ones_like(TRUTH), 180, 300),
    ]
    expected = (TRUTH > 0) + 1
    expected[:, 120:180] = 0
    labels = open_labels(files, scene, background="rock", label_extent=extents)
    assert_array_equal(labels.codes, expected)


def test_a_raster_with_polygons(tmp_path, scene):
    raster = save(tmp_path / "a.tif", TRUTH % 2, nodata=0)
    coded = save_features(tmp_path / "a.gpkg", [EAST_BOX], c=[2])
    assert_array_equal(open_labels([raster, coded], scene).codes, TRUTH)
    names = save_features(tmp_path / "b.gpkg", [WEST_BOX, EAST_BOX], c=["lake", "ice"])
    for numbers in raster, coded:
        with pytest.raises(InputError, match="nothing ties them to the names"):
            open_labels([numbers, names], scene)


def test_row_numbers_in_a_file_for_each_class_are_not_classes(tmp_path, scene):
    files = [save_features(tmp_path / f"{n}.gpkg", [WEST_BOX, EAST_BOX], id=[1, 2]) for n in "ab"]
    with pytest.raises(InputError, match="like an id"):
        open_labels(files, scene)


@pytest.mark.parametrize("bands", [slice(None), slice(1, None)])
def test_tiles_of_probabilities_are_a_mosaic(tmp_path, bands):
    shares = np.uint8([TRUTH == 0, TRUTH > 0]) * np.uint8(100)
    shifted = TRANSFORM @ Affine.translation(140, 0)
    west = save(tmp_path / "a.tif", shares[bands, :, :160])
    east = save(tmp_path / "b.tif", shares[bands, :, 140:], transform=shifted)
    assert_array_equal(open_probabilities([west, east]), shares)
