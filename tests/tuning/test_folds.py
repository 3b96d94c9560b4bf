"""Folds keep neighbouring labels together, and give every class to both sides."""

import numpy as np
import pytest

from rasterseg.model.inference import Inference
from rasterseg.model.model import Model, ModelBand
from rasterseg.model.tile import Tile
from rasterseg.raster.legend import MapClass
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import Piece, build_mosaic
from rasterseg.tuning.validation import FOLDS, Validation

MODEL = Model(
    bands=(ModelBand("band"),),
    classes=(MapClass(1, "a"), MapClass(2, "b")),
    first_segment=np.arange(3),
    bias=np.zeros(2),
    q=None,
    inference=Inference(),
)
PERMITS = np.array([[True, True], [True, False], [False, True]])


def validation_of(codes, windows=None):
    """Each pixel's value is its flat position in the scene."""
    values = np.arange(codes.size, dtype=np.float32).reshape(1, *codes.shape) / codes.size
    tiles = [
        Tile(w, np.ascontiguousarray(values[w.slices]), codes=codes[w.slices], permits=PERMITS)
        for w in windows or [Window.of(codes.shape)]
    ]
    mosaic = build_mosaic(MODEL, [None], [Piece(0, tile) for tile in tiles])
    return Validation(MODEL, mosaic, np.bincount(codes.ravel())[1:], seed=0)


def folds_of(codes, windows=None):
    """The folds in the scene's own layout."""
    validation, folds = validation_of(codes, windows), np.empty(codes.shape, int)
    in_mosaic = validation.folds.reshape(validation.mosaic.codes.shape)
    for piece, place in validation.mosaic.places:
        folds[piece.tile.window.slices] = in_mosaic[place.slices]
    return folds


def polygons():
    """Twelve squares of 20 pixels that straddle the borders of blocks, a row per class in turn."""
    codes, places = np.zeros((256, 256), np.uint8), []
    for row, column in np.ndindex(4, 3):
        top, left = 20 + 54 * row, 54 + 64 * column
        places.append(np.s_[top : top + 20, left : left + 20])
        codes[places[-1]] = 1 + row % 2
    return codes, places


@pytest.mark.parametrize("windows", [None, list(Window(0, 256, 0, 256).cells(128))])
def test_a_polygon_stays_in_one_fold_even_if_it_is_read_in_pieces(windows):
    codes, places = polygons()
    folds = folds_of(codes, windows)
    assert [len(np.unique(folds[place])) for place in places] == [1] * len(places)
    for code in (1, 2):
        assert set(folds[codes == code]) == set(range(FOLDS))


def test_a_class_with_one_polygon_is_split_into_north_and_south():
    codes, _ = polygons()
    codes[codes == 2] = 0
    codes[232:248, 8:16] = 2
    folds = folds_of(codes)
    assert (folds[232:240, 8:16] == 0).all() and (folds[240:248, 8:16] == 1).all()


def test_dense_labels_are_split_into_a_checkerboard_of_blocks():
    y, x = np.indices((256, 256))
    codes = (1 + x // 16 % 2).astype(np.uint8)
    np.testing.assert_array_equal(folds_of(codes), (y // 64 + x // 64) % 2)


def test_no_pixel_is_scored_by_a_classifier_that_learned_from_it():
    class Memory:
        def __init__(self, examples):
            self.seen = np.hstack([part.pixels[0, : part.count] for part in examples])

        def log_likelihood(self, pixels, segments, partial, out):
            out[:] = np.isin(pixels[0], self.seen)

    validation = validation_of(polygons()[0])
    qs = [Memory(validation.training(fold)) for fold in range(FOLDS)]
    assert not validation.held_out(qs)[0].ravel()[validation.judged].any()
    assert validation.held_out(qs[::-1])[0].ravel()[validation.judged].all()


def test_a_class_of_one_pixel_is_an_example_in_every_fold():
    codes, _ = polygons()
    codes[codes == 2] = 0
    codes[250, 3] = 2
    validation = validation_of(codes)
    assert [validation.training(fold)[1].count for fold in range(FOLDS)] == [1, 1]
