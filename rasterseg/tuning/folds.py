"""Folds of spatial blocks, with each labelled polygon in one fold."""

from collections.abc import Sequence

import numpy as np

from rasterseg.sampling.sample import SampleMosaic

FOLDS = 2

_SQUARE = 8  # Labels in touching squares of this side count as one polygon.
_LARGEST_POLYGON = 150  # in squares; a larger one is cut into blocks
_FOLD_BLOCK = 64
_LEAST_SHARE = 0.2

Square = tuple[int, int, int]  # scene, row, column


def assign_folds(mosaic: SampleMosaic, members: Sequence[np.ndarray]) -> np.ndarray:
    """A fold for each flat pixel. Polygons take turns, and blocks do where labels are dense.

    `members` are the pixels of each class. One that lies mostly in a single fold is split
    anew into halves, north and south.
    """
    keys = np.zeros(mosaic.observed.shape, np.int64)
    for (scene, tile), place in mosaic.places:
        rows = np.arange(tile.window.top, tile.window.bottom) // _SQUARE
        columns = np.arange(tile.window.left, tile.window.right) // _SQUARE
        keys[place.slices] = (scene << 48) + (rows[:, None] << 24) + columns
    # One pixel stands for each run along a row, which keeps the sorting small.
    flat, labelled = keys.ravel(), mosaic.codes.ravel() > 0
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    squares, inverse = np.unique(flat[starts], return_inverse=True)
    has_labels = np.bincount(inverse, np.add.reduceat(labelled, starts)) > 0
    places = np.stack([squares >> 48, squares >> 24 & 0xFFFFFF, squares & 0xFFFFFF], 1)
    groups, margins = _groups([tuple(place) for place in places[has_labels].tolist()])
    # Unlabelled squares go with a polygon beside them, whose pixels they resemble.
    by_square = [groups.get(s, margins.get(s, 0)) for s in map(tuple, places.tolist())]
    folds = np.repeat(np.array(by_square, np.int8)[inverse], np.diff(starts, append=len(flat)))
    for index in members:
        if np.bincount(folds[index], minlength=FOLDS).min() < _LEAST_SHARE * len(index):
            north_to_south = index[np.argsort(flat[index], kind="stable")]
            folds[north_to_south] = np.arange(len(index)) * FOLDS // len(index)
    return folds


def _groups(squares: list[Square]) -> tuple[dict[Square, int], dict[Square, int]]:
    """The fold of each labelled square, and of those around them."""
    waiting = set(squares)
    folds = {}
    margins = {}
    turn = 0
    for first in squares:
        if first not in waiting:
            continue
        waiting.remove(first)
        polygon = [first]
        for scene, row, column in polygon:
            for down, across in ((-1, 0), (1, 0), (0, -1), (0, 1)):
                if (square := (scene, row + down, column + across)) in waiting:
                    waiting.remove(square)
                    polygon.append(square)
                else:
                    margins[square] = turn % FOLDS
        side = _FOLD_BLOCK // _SQUARE
        for square in polygon:
            blocks = square[1] // side + square[2] // side
            folds[square] = (blocks if len(polygon) > _LARGEST_POLYGON else turn) % FOLDS
        turn += 1
    return folds, margins
