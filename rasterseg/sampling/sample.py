"""A sample that neither grows with the scene nor depends on its chunks, and its mosaic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from math import prod
from typing import NamedTuple

import msgspec
import numpy as np

from rasterseg.classifiers.families import SampleBudget
from rasterseg.kernels.simd import aligned
from rasterseg.labels.codes import BLOCK
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.model import Model, ModelBand
from rasterseg.model.tile import Pixels, Tile, padded_shape, survey, unshaded
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice

# Budgets in band values, so that many bands mean fewer pixels.
_WHOLE_SCENE = 6_000_000
_AREA_VALUES = 6_000_000
_READ_AT_ONCE = 8_000_000
_MOST_BLOCKS, _MOST_AREAS = 1024, 16
_USUAL = SampleBudget()
_ENOUGH_PER_CLASS = 1000
_MARGIN, _SPARSE_CELL = 10, 64
_LEAST_WIDTH = 256


class Piece(NamedTuple):
    scene: int
    tile: Tile


@dataclass
class Sample:
    """`patches` hold the labelled pixels with a margin, and `areas` are whole blocks."""

    patches: list[Piece] = field(default_factory=list)
    areas: list[Piece] = field(default_factory=list)

    def usable(self, bands: np.ndarray, classes: int) -> np.ndarray:
        """`usable_counts` over all patches."""
        return sum((usable_counts(tile, bands) for _, tile in self.patches), np.zeros(classes, int))


def draw_sample(
    scenes: Sequence[MatchedScene],
    image_bands: np.ndarray,
    seed: int,
    budget: SampleBudget = _USUAL,
) -> Sample:
    """Small scenes whole; of large ones, random blocks until every class is well covered."""
    bands, pixels = scenes[0].band_count, sum(prod(scene.window.shape) for scene in scenes)
    if bands * pixels <= _WHOLE_SCENE and pixels <= 700_000:
        whole = _read(scenes, [(index, scene.window) for index, scene in enumerate(scenes)])
        return Sample([piece for piece in whole if piece.tile.codes is not None], whole)
    rng = np.random.default_rng(seed)
    areas = int(np.clip(_AREA_VALUES // (BLOCK**2 * bands), 2, _MOST_AREAS))
    batch = max(1, _READ_AT_ONCE // (BLOCK**2 * bands))
    if all(scene.labels is None for scene in scenes):
        return Sample(areas=_observed_areas(scenes, image_bands, areas, batch, rng))
    sample, kept, read = Sample(), 0, 0
    orders = _blocks_by_class(scenes, rng)
    labelled = sum(scene.labels.counts[..., 1:].sum() for scene in scenes if scene.labels)
    quartered = budget.spread and bands * labelled > budget.values
    usable, seen = np.zeros(len(orders), int), set()
    while read < _MOST_BLOCKS:
        if kept > budget.values:
            wanted = usable == 0
        else:
            wanted = (usable < _ENOUGH_PER_CLASS) | (read < budget.blocks)
        turns = zip_longest(*(order for order, on in zip(orders, wanted, strict=True) if on))
        fresh = dict.fromkeys(b for turn in turns for b in turn if b and b not in seen)
        blocks = list(islice(fresh, min(batch, _MOST_AREAS)))
        if not blocks:
            break
        seen.update(blocks)
        read += len(blocks)
        for piece in _read(scenes, blocks):
            tile = _scarcest_quarter(piece.tile, usable) if quartered else piece.tile
            patches = [Piece(piece.scene, patch) for patch in _around_labels(tile)]
            counts = sum(usable_counts(patch.tile, image_bands) for patch in patches)
            if np.any(counts):
                usable += counts
                kept += sum(patch.tile.block.size for patch in patches)
                sample.patches += patches
                if len(sample.areas) < areas:
                    sample.areas.append(piece)
    return sample


def observed(tile: Tile, bands: Iterable[int]) -> np.ndarray:
    """Where any of the bands has a value."""
    seen = np.zeros(tile.window.shape, bool)
    for band in bands:
        seen |= _valid(tile.block[band], tile.nodata)
        if seen.all():
            break
    return seen


def usable_counts(tile: Tile, bands: np.ndarray) -> np.ndarray:
    """Per class, the labelled pixels that permit it and have one of the bands."""
    assert tile.codes is not None and tile.permits is not None
    codes = tile.codes[(tile.codes > 0) & observed(tile, bands)]
    return np.bincount(codes, minlength=len(tile.permits)) @ tile.permits


def with_scaling(
    bands: Sequence[ModelBand], sample: Sample, scenes: Sequence[MatchedScene]
) -> tuple[ModelBand, ...]:
    """The bands with the sample's mean and deviation, stray extremes aside."""
    tiles = [piece.tile for piece in sample.areas]
    lacking = [b for b in range(len(bands)) if not any(observed(t, [b]).any() for t in tiles)]
    if lacking:  # The labels may lie in a band's gap, and the map will meet its values elsewhere.
        unlabelled = [scene.without_labels() for scene in scenes]
        tiles += [piece.tile for piece in draw_sample(unlabelled, np.array(lacking), 0).areas]
    stride = (1 + sum(tile.block[0].size for tile in tiles) // 40_000) | 1
    scaled = []
    for index, band in enumerate(bands):
        parts = [(tile.block[index].ravel()[::stride], tile.nodata) for tile in tiles]
        values = np.concatenate([v[_valid(v, nodata)].astype(np.float32) for v, nodata in parts])
        if not len(values):
            values = np.zeros(1)
        ordered = np.sort(values).astype(float)
        low, high = ordered[len(ordered) // 1000], ordered[-1 - len(ordered) // 1000]
        ordered = ordered.clip(low, high) if low < high else ordered
        centre = float(np.float32(ordered.mean()))
        scale = ordered.std() if ordered[0] < ordered[-1] else abs(centre) or 1.0
        scaled.append(msgspec.structs.replace(band, centre=centre, scale=float(scale)))
    return tuple(scaled)


def _valid(values: np.ndarray, nodata: float) -> np.ndarray:
    return np.isfinite(values) & (values != nodata)


def _read(scenes: Sequence[MatchedScene], blocks: Sequence[tuple[int, Window]]) -> list[Piece]:
    found = {}
    for index, scene in enumerate(scenes):
        windows = [window for owner, window in blocks if owner == index]
        for tile in scene.read(windows):
            found[index, tile.window] = Piece(index, tile)
    return [found[block] for block in blocks]


def _block(scene: MatchedScene, number: int) -> Window:
    row, column = divmod(int(number), -(-scene.window.right // BLOCK))
    top, left = row * BLOCK, column * BLOCK
    return Window(top, top + BLOCK, left, left + BLOCK) & scene.window


def _observed_areas(
    scenes: Sequence[MatchedScene],
    bands: np.ndarray,
    count: int,
    batch: int,
    rng: np.random.Generator,
) -> list[Piece]:
    """Random blocks, until they hold as many observed pixels as `count` full ones."""
    totals = [np.prod([-(-length // BLOCK) for length in scene.window.shape]) for scene in scenes]
    starts = np.cumsum([0, *totals])
    order = rng.permutation(starts[-1])
    owners = np.searchsorted(starts, order, "right") - 1
    blocks = ((i, _block(scenes[i], n - starts[i])) for i, n in zip(owners, order, strict=True))
    areas: list[Piece] = []
    pixels = read = 0
    # A scene that is nearly all fill is searched to its end, if need be.
    while pixels < 0.75 * count * BLOCK**2 and len(areas) < 4 * count:
        some = list(islice(blocks, min(batch, count)))
        if not some or (areas and read >= _MOST_BLOCKS):
            break
        read += len(some)
        for piece in _read(scenes, some):
            if seen := observed(piece.tile, bands).sum():
                areas.append(piece)
                pixels += seen
    return areas


def _blocks_by_class(
    scenes: Sequence[MatchedScene], rng: np.random.Generator
) -> list[list[tuple[int, Window]]]:
    """For each class its blocks in random order, those with more of it tending to come first."""
    keyed: dict[int, list[tuple[float, int, int]]] = {}
    for index, scene in enumerate(scenes):
        if (labels := scene.labels) is None:
            continue
        counts = labels.counts.reshape(-1, len(labels.permits))[:, 1:] @ labels.permits[1:]
        # One draw per block, shared by the classes, so that they tend to ask for the same ones.
        waits = rng.exponential(size=len(counts))
        for k, column in enumerate(counts.T):
            numbers = np.flatnonzero(column)
            keys = waits[numbers] / np.sqrt(column[numbers])
            best = np.argsort(keys)[:_MOST_BLOCKS]
            keyed.setdefault(k, []).extend((keys[i], index, numbers[i]) for i in best)
    return [
        [(index, _block(scenes[index], number)) for _, index, number in sorted(entries)]
        for entries in keyed.values()
    ]


def _scarcest_quarter(tile: Tile, usable: np.ndarray) -> Tile:
    """The block with only the labels of the quarter that adds most to the classes' counts."""
    assert tile.codes is not None and tile.permits is not None
    codes, permits = tile.codes, tile.permits

    def gain(quarter: tuple) -> float:
        counts = np.bincount(codes[quarter].ravel(), minlength=len(permits))[1:] @ permits[1:]
        return np.log1p(counts / (usable + 1)).sum()

    best = max((cell.within(tile.window) for cell in tile.window.cells(BLOCK // 2)), key=gain)
    kept = np.zeros_like(codes)
    kept[best] = codes[best]
    return replace(tile, codes=kept)


def _around_labels(tile: Tile) -> Iterator[Tile]:
    """The labelled part of a block: one box, or several small ones if that saves most of it."""
    assert tile.codes is not None
    codes, window = tile.codes, tile.window

    def box(within: Window) -> Window | None:
        labelled = codes[within.within(window)] > 0
        rows, columns = np.flatnonzero(labelled.any(1)), np.flatnonzero(labelled.any(0))
        if not len(rows):
            return None
        top, left = within.top, within.left
        edges = top + rows[0], top + rows[-1] + 1, left + columns[0], left + columns[-1] + 1
        return Window(*map(int, edges))

    boxes = [found for cell in window.cells(_SPARSE_CELL) if (found := box(cell))]
    if sum(np.prod(found.grown(_MARGIN).shape) for found in boxes) > codes.size / 2:
        boxes = [box(window) or window]
    for found in boxes:
        grown = found.grown(_MARGIN) & window
        own = np.zeros(grown.shape, codes.dtype)  # A label in the margin belongs to another box.
        own[found.within(grown)] = codes[found.within(window)]
        yield replace(tile, window=grown, block=tile.block[grown.within(window)], codes=own)


@dataclass(frozen=True)
class SampleMosaic:
    """Pieces side by side, with unobserved pixels between them. Flat indices are into (y, x)."""

    fields: list[tuple[slice, Pixels]]  # for each shading field, its segments and x - h
    observed: np.ndarray  # (y, x)
    codes: np.ndarray  # (y, x) rows of `permits`; 0 where unlabelled or unobserved
    permits: np.ndarray
    places: list[tuple[Piece, Window]]

    def pixels_of(self, segment: int) -> np.ndarray:
        """Flat x - h under the segment's shading."""
        return self.fields[min(segment, len(self.fields) - 1)][1].flat

    def log_likelihood(self, model: Model) -> np.ndarray:
        out = aligned((model.segments, self.observed.size))
        for segments, pixels in self.fields:
            model.q.log_likelihood(pixels.flat, segments, pixels.partial, out[segments])
        return out.reshape(-1, *self.observed.shape)


def build_mosaic(
    model: Model, lattices: Sequence[Lattice | None], pieces: Sequence[Piece]
) -> SampleMosaic:
    """Place the pieces in rows, from left to right."""
    width = max(_LEAST_WIDTH, *(piece.tile.window.shape[1] for piece in pieces))
    places, top, left, bottom = [], 0, 0, 0
    for piece in pieces:
        rows, columns = piece.tile.window.shape
        if left + columns > width:
            top, left = bottom + 1, 0
        places.append((piece, Window(top, top + rows, left, left + columns)))
        left, bottom = left + columns + 1, max(bottom, top + rows)
    window = Window(0, bottom, 0, max(place.right for _, place in places))
    shape = padded_shape(window)
    images = [aligned((len(model.bands), *shape)) for _ in model.fields]
    for image in images:
        image.fill(np.nan)
    codes, tables = np.zeros(shape, np.uint16), {}
    classes = len(model.classes)
    permits = np.vstack([np.ones(classes, bool), np.eye(classes, dtype=bool)])
    for (scene, tile), place in places:
        clean = unshaded(model, lattices[scene], tile.pixels(model, tile.window))
        for image, (_, pixels) in zip(images, clean, strict=True):
            image[place.slices] = pixels.values[Window.of(place.shape).slices]
        if tile.codes is not None and tile.permits is not None:
            if scene not in tables:  # Each scene numbers its sets of classes in its own way.
                sets = tile.permits[classes + 1 :]
                tables[scene] = np.r_[: classes + 1, len(permits) : len(permits) + len(sets)]
                permits = np.vstack([permits, sets])
            codes[place.slices] = tables[scene].astype(np.uint16).take(tile.codes)
    first = survey(model, window, images[0])
    observed = np.zeros(shape, bool)
    observed.ravel()[first.observed] = True
    fields = [(s, first._replace(values=v)) for s, v in zip(model.fields, images, strict=True)]
    return SampleMosaic(fields, observed, codes * observed, permits, places)
