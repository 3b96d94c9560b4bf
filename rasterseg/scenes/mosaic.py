"""Several files as one image: a mosaic where they are neighbours, and else a stack of bands."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache
from math import prod

import numpy as np

from rasterseg.errors import InputError, redacted
from rasterseg.io.band import Band, Piece
from rasterseg.io.read.reader import band_reader, extent_in, placement
from rasterseg.io.sensors.calibration import Unit
from rasterseg.raster.grid import Grid, sample_windows
from rasterseg.raster.nodata import FILL_VALUES
from rasterseg.raster.window import Window

# Shares of the smaller file that the other one covers.
_SAME_GROUND = 0.9
_STRIP = 0.5
_EDGE = 0.25  # Less than this makes no stack.
# A mosaic's box may be this many times its files, or a wrong CRS has put one far away.
_MOST_EMPTINESS = 1000


@dataclass
class _Layer:
    """The files that hold the same bands of different ground."""

    keys: list[str | int]
    members: list[int] = field(default_factory=list)


def joined(files: Sequence[Piece], stack: bool = False) -> list[list[Piece]]:
    """Sort files or products into layers, whose pieces have the same bands in the same order.

    With `stack`, files are bands unless they are clearly neighbours.
    """
    grids = [finest([band.grid for band in piece.present]) for piece in files]
    keys = [_keys(piece) for piece in files]
    # Files of one grid are bands, unless several hold the same ones.
    every = [key for own in keys if own != [0] for key in own]
    are_bands = all(grid == grids[0] for grid in grids) and len(set(every)) == len(every)
    if are_bands or not all(grid.georeferenced for grid in grids):
        return [[piece] for piece in files]
    of_smaller, of_larger = _overlaps(grids)
    observed = cache(lambda file: np.isfinite(_sampled(files[file].present[0], grids[file])))
    dates = [piece.present[0].date for piece in files]

    @cache
    def collide(one: int, other: int) -> bool:
        """Whether two files with the same bands are too much of one place to be its pieces."""
        if dates[one] != dates[other] and dates[one] and dates[other]:
            return of_smaller[one, other] > _STRIP
        if files[one].sensor and files[one].sensor == files[other].sensor and not stack:
            return False
        if grids[one] == grids[other] and keys[one] != [0]:
            # Neighbours may have been padded to one extent.
            least = min(observed(one).sum(), observed(other).sum())
            return (observed(one) & observed(other)).sum() >= _EDGE * least
        if isinstance(keys[one][0], str) and keys[one] == keys[other]:
            return of_larger[one, other] > _SAME_GROUND
        if stack or not _STRIP < of_smaller[one, other] <= _SAME_GROUND:
            return of_smaller[one, other] > _STRIP
        return not _agree(files[one].present[0], files[other].present[0])

    def fits(file: int, layer: _Layer) -> bool:
        own = _in_layer(keys[file], layer.keys)
        rivals = (m for m in layer.members if set(_in_layer(keys[m], layer.keys)) & set(own))
        return bool(set(own) & set(layer.keys)) and not any(collide(file, m) for m in rivals)

    def likeness(file: int, layer: _Layer) -> tuple[bool, float]:
        first = layer.members[0]
        one, other = (files[i].present[0].path for i in (file, first))
        return dates[file] == dates[first], SequenceMatcher(None, one, other).ratio()

    layers: list[_Layer] = []
    # Place by place and the fullest first, so that every layer is known before a file picks one.
    places = (of_larger > _SAME_GROUND).argmax(axis=1)
    counts = np.bincount(places)
    for file in sorted(
        range(len(files)), key=lambda i: (-len(keys[i]), -counts[places[i]], places[i])
    ):
        if found := [layer for layer in layers if fits(file, layer)]:
            layer = max(found, key=lambda layer: likeness(file, layer))
        else:
            layers.append(layer := _Layer(list(keys[file])))
        layer.keys += [key for key in _in_layer(keys[file], layer.keys) if key not in layer.keys]
        layer.members.append(file)
    layers.sort(key=lambda layer: min(layer.members))
    for layer in layers[1:]:
        pairs = np.ix_(layer.members, layers[0].members)
        if not stack and 0 < of_smaller[pairs].max() < _EDGE and of_smaller[pairs].sum() < _EDGE:
            one, other = (files[each.members[0]].present[0].path for each in (layer, layers[0]))
            remedy = "give neighbours the same bands, or use `stack=True` for the strip they share"
            raise InputError(one, f"lies beside {redacted(other)}, but has other bands", remedy)
    return [
        [_arranged(files[i], keys[i], layer.keys) for i in sorted(layer.members)]
        for layer in layers
    ]


def are_neighbours(grids: Sequence[Grid]) -> bool:
    """Whether each grid covers ground of its own."""
    if not all(grid.georeferenced for grid in grids):
        return False
    return bool((_overlaps(grids)[0] - np.eye(len(grids))).max() <= _STRIP)


def _overlaps(grids: Sequence[Grid]) -> tuple[np.ndarray, np.ndarray]:
    """The ground that each pair shares, as a part of the smaller one and of the larger one."""
    frame = finest(grids)
    top, bottom, left, right = np.array([extent_in(frame, grid) for grid in grids], float).T
    rows = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    columns = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    shared = rows.clip(0) * columns.clip(0)
    own = shared.diagonal().clip(1)
    return shared / np.minimum.outer(own, own), shared / np.maximum.outer(own, own)


def _sampled(band: Band, grid: Grid) -> np.ndarray:
    """Some values from all over a grid, NaN for all that may be fill."""
    read = band_reader([replace(band, scale=1.0, offset=0.0, convert=None)], grid)
    numbers = np.stack([read(window) for window in sample_windows(grid.shape, 16, 4)])
    is_fill = (numbers == read.nodata) | np.isin(numbers, (0, *FILL_VALUES))
    return np.where(is_fill, np.nan, numbers * band.scale + band.offset)


def _agree(one: Band, other: Band) -> bool:
    """Whether two bands have the same values wherever both have any."""
    shared = one.grid.part(extent_in(one.grid, other.grid) & Window.of(one.grid.shape))
    first, second = _sampled(one, shared), _sampled(other, shared)
    both = np.isfinite(first + second)
    return not both.any() or np.median(np.abs(first - second)[both]) <= 0.1 * first[both].std()


def _keys(piece: Piece) -> list[str | int]:
    """What tells a file's bands apart: their names, or else their positions."""
    names = [band.name.casefold() for band in piece.present if band.name and not band.own_date]
    return [*names] if len(set(names)) == len(piece.bands) else [*range(len(piece.bands))]


def _in_layer(keys: list[str | int], layer: list[str | int]) -> list[str | int]:
    """A file's bands as a layer calls them. Without names on either side, they go by position."""
    if isinstance(keys[0], str) and isinstance(layer[0], str):
        return keys
    return layer if len(keys) == len(layer) else [f"{len(keys)}:{key}" for key in keys]


def _arranged(piece: Piece, keys: list[str | int], layer: list[str | int]) -> Piece:
    bands = dict(zip(_in_layer(keys, layer), piece.bands, strict=True))
    return replace(piece, bands=tuple(map(bands.get, layer)))


def finest(grids: Sequence[Grid]) -> Grid:
    grids = [grid for grid in grids if grid.georeferenced] or grids
    least = min(grid.pixel_metres for grid in grids)
    # Sizes in different CRSs are never quite equal, and the first file should win a tie.
    return next(grid for grid in grids if grid.pixel_metres <= 1.02 * least)


def covering(grid: Grid, others: Sequence[Grid]) -> Grid:
    """The grid, extended over the others."""
    tops, bottoms, lefts, rights = zip(*(extent_in(grid, g) for g in (grid, *others)), strict=True)
    return grid.part(Window(min(tops), max(bottoms), min(lefts), max(rights)))


def mosaic(pieces: Sequence[Piece], *, may_be_sparse: bool = False) -> list[Band]:
    """The bands of one layer. Where pieces overlap, the first that has a value gives it."""
    if len(pieces) == 1:
        return pieces[0].present
    every = [band for piece in pieces for band in piece.present]
    grids = [finest([band.grid for band in piece.present]) for piece in pieces]
    frame = finest(grids)
    grid = covering(frame, grids)
    windows = [extent_in(frame, own) for own in grids]
    room = _MOST_EMPTINESS * sum(prod(window.shape) for window in windows)
    if not may_be_sparse and prod(grid.shape) > room:
        far = max(
            range(len(grids)), key=lambda i: np.abs(np.subtract(windows[i], windows[0])).sum()
        )
        places = f"{grids[far].place} against {grids[0].place}"
        problem = f"does not overlap the scene, and is too far off for a mosaic ({places})"
        raise InputError(pieces[far].present[0].path, problem, "check the file and its CRS")
    dates = {band.date for band in every} - {None}
    shared = Band(
        every[0].path,
        0,
        grid,
        "float32",
        striped=every[0].striped,
        date=dates.pop() if len(dates) == 1 else None,
        pieces=tuple(pieces),
    )
    result = []
    for index, column in enumerate(zip(*(piece.bands for piece in pieces), strict=True), 1):
        first, *more = filter(None, column)
        for band in more:
            if band.unit in Unit and first.unit in Unit and band.unit != first.unit:
                problem = f"holds {band.unit}, but {redacted(first.path)} holds {first.unit}"
                raise InputError(band.path, problem, "give each product with its metadata")
        name = next(filter(None, (band.name for band in (first, *more))), None)
        like = {key: getattr(first, key) for key in ("unit", "resampling", "derived")}
        result.append(replace(shared, index=index, name=name, **like))
    return result


def on_the_scene(bands: Sequence[Band], grid: Grid | None) -> list[Band]:
    """Those of a wildcard's files that are of use. Unless some are, the first is refused."""
    if grid is None or all(band.grid == bands[0].grid for band in bands):
        return list(bands)
    kept = [b for b in bands if not b.grid.georeferenced or b.grid.overlaps(grid)]
    if not kept:
        placement(bands[0].grid, grid, redacted(bands[0].path))
    return kept or list(bands)


def mosaic_band(bands: Sequence[Band], grid: Grid | None = None) -> Band:
    """One band from several files of it, without those that lie off the grid."""
    bands = on_the_scene(bands, grid)
    for band in bands[1:]:
        if not (band.grid.georeferenced and bands[0].grid.georeferenced):
            placement(band.grid, bands[0].grid, redacted(band.path))
    return mosaic([Piece((band,)) for band in bands], may_be_sparse=True)[0]
