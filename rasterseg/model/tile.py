"""The model applied to one tile: subtract shading, add features, classify, infer marginals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rasterseg.classifiers.pixels import VALUE_LIMIT
from rasterseg.features.table import FeatureMaker
from rasterseg.kernels.pixelwise import FORBIDDEN, standardise, to_classes
from rasterseg.kernels.simd import aligned
from rasterseg.model.inference import infer
from rasterseg.model.model import Model
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import CELL, Window
from rasterseg.shading.lattice import Lattice

# The most values in a piece with features, without its halo: 32 MB. Twice that is no faster.
_PIECE_VALUES = 2**23
_NO_PIXELS = np.empty(0, np.intp)


class Pixels(NamedTuple):
    """A window's standardised bands, padded with NaN to the shape that kernels need."""

    window: Window
    values: np.ndarray  # (band, y, x)
    partial: np.ndarray  # flat index of the observed pixels that lack a band
    observed: np.ndarray | None  # flat index; None if nothing in the window is missing

    @property
    def flat(self) -> np.ndarray:
        return self.values.reshape(len(self.values), -1)

    def zero_padding(self) -> None:
        """Before weighted sums: padding has weight 0, but 0 * NaN would spoil them."""
        height, width = self.window.shape
        self.values[:, height:] = self.values[:, :, width:] = 0


@dataclass(frozen=True)
class Preparation:
    """What comes between a scene's bands and q: a corrector's shading, and then the features."""

    features: FeatureMaker | None = None
    lattice: Lattice | None = None
    basis: np.ndarray | None = None  # of the lattice, in the bands' own units

    @property
    def reach(self) -> int:
        return self.features.reach if self.features else 0

    def piece_shape(self, depth: int) -> tuple[int, int]:
        """Strips narrow enough for the cache, and short enough for their features to be small."""
        width = 256 * max(1, depth // 16)
        if self.features is None:
            return 4 * width, width
        side = 4 * CELL
        while side > CELL and side**2 * self.features.count > _PIECE_VALUES:
            side //= 2
        return side, min(side, width)

    def __call__(self, core: Window, tile: Window, values: np.ndarray) -> np.ndarray:
        """The bands that q sees on `core`. The float32 `values` of `tile` are used up."""
        if self.lattice is not None and self.basis is not None:
            self.lattice.add_to(values, 0, -self.basis, tile.top, tile.left)
        if self.features is None:
            return values[core.within(tile)]
        # Tiles are north-up, but features are made on the scene's own grid.
        shape, flips = self.features.grid.shape, self.features.grid.flips
        windows = core.flipped(shape, flips), tile.flipped(shape, flips)
        return np.flip(self.features(*windows, np.flip(values, flips)), flips)


NO_PREPARATION = Preparation()


@dataclass
class Tile:
    """Bands over `window`, and the label codes there if any apply."""

    window: Window
    block: np.ndarray
    codes: np.ndarray | None = None
    nodata: float = np.nan
    permits: np.ndarray | None = None  # (code, class)
    preparation: Preparation = NO_PREPARATION  # still to be applied

    def __post_init__(self) -> None:
        self.block = np.ascontiguousarray(self.block)

    def without_labels(self) -> Tile:
        return replace(self, codes=None, permits=None)

    def prepared(self, window: Window) -> Tile:
        """A tile that covers `window` with the bands that q sees."""
        if self.preparation.features is None and self.preparation.lattice is None:
            return self
        around = window.grown(self.preparation.reach) & self.window
        values = as_floats(self.block[around.within(self.window)], self.nodata)
        codes = None if self.codes is None else self.codes[window.within(self.window)]
        return Tile(window, self.preparation(window, around, values), codes, permits=self.permits)

    def pieces(self, core: Window, depth: int) -> Iterator[tuple[Window, Window]]:
        """Cut a chunk into the strips that are worked on: each one, and it with its halo."""
        height, width = self.preparation.piece_shape(depth)
        for square in core.cells(height):
            for left in range(square.left, square.right, width):
                part = Window(square.top, square.bottom, left, min(left + width, square.right))
                yield part, part.grown(depth) & self.window

    def pixels(self, model: Model, window: Window) -> Pixels:
        values = aligned((len(self.block), *padded_shape(window)))
        top, left = window.top - self.window.top, window.left - self.window.left
        limit = np.float32(VALUE_LIMIT if model.q is None else model.q.value_limit)
        block, nodata = self.block, float(self.nodata)
        if not standardise(block, top, left, window.shape, *model.scaling, nodata, limit, values):
            return Pixels(window, values, _NO_PIXELS, None)
        return survey(model, window, values)


def survey(model: Model, window: Window, values: np.ndarray) -> Pixels:
    """Find which of the standardised pixels are observed, and which of those only in part."""
    missing = np.isnan(values).reshape(len(values), -1)
    observed = ~missing[model.image_bands].all(0)
    partial = np.flatnonzero(observed & missing.any(0))
    return Pixels(window, values, partial, np.flatnonzero(observed))


def padded_shape(window: Window) -> tuple[int, int]:
    height, width = window.shape
    return height + height % 2, width + -width % 32


def padded(values: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """A float32 copy of (layer, y, x), padded as kernels need."""
    window = Window.of(values.shape)
    out = aligned((len(values), *padded_shape(window)))
    out[:, window.bottom :], out[:, :, window.right :], out[window.slices] = fill, fill, values
    return out


def unshaded(
    model: Model, lattice: Lattice | None, pixels: Pixels
) -> Iterator[tuple[slice, Pixels]]:
    """For each shading field, its segments and x - h. The last overwrites `pixels`."""
    fields = model.fields
    for field, segments in enumerate(fields):
        values = pixels.values if field == len(fields) - 1 else pixels.values.copy()
        if lattice is not None and model.shading is not None:
            window = pixels.window
            lattice.add_to(values, field, -model.shading.basis, window.top, window.left)
        yield segments, pixels._replace(values=values)


def over_posterior(
    model: Model, lattice: Lattice | None, field: int, clean: Pixels
) -> Iterator[tuple[np.float32, Pixels]]:
    """Weights and values of x - h that average over the posterior of h, given those at its mean.

    The points match its mean and covariance, so the average of a quadratic is exact. With one
    direction they are Gauss and Hermite's three.
    """
    if lattice is None or lattice.spread is None or model.shading is None:
        yield np.float32(1), clean
        return
    directions, window = len(lattice.spread), clean.window
    square = max(3, directions)
    if directions < square:
        yield np.float32(1 - directions / square), clean
    for direction in lattice.spread:
        for sign in (1, -1):
            values, basis = clean.values.copy(), sign * np.sqrt(square) * model.shading.basis
            Lattice(lattice.step, direction).add_to(values, field, basis, window.top, window.left)
            yield np.float32(0.5 / square), clean._replace(values=values)


def log_likelihood(model: Model, lattice: Lattice | None, pixels: Pixels) -> np.ndarray:
    """Padded (segment, y, x), NaN where unobserved. `pixels` is used up.

    If the shading has a spread, this is the expectation of ln q over it.
    """
    out = aligned((model.segments, *pixels.values.shape[1:]))
    flat = out.reshape(len(out), -1)
    for field, (segments, clean) in enumerate(unshaded(model, lattice, pixels)):
        if lattice is None or lattice.spread is None:
            model.q.log_likelihood(clean.flat, segments, clean.partial, flat[segments])
            continue
        flat[segments], terms = 0, aligned(flat[segments].shape)
        for share, point in over_posterior(model, lattice, field, clean):
            model.q.log_likelihood(point.flat, segments, point.partial, terms)
            flat[segments] += share * terms
    return out


def marginals(
    model: Model,
    lattice: Lattice | None,
    tile: Tile,
    window: Window,
    affinity: np.ndarray | None = None,
) -> np.ndarray:
    """Padded (segment, y, x) posterior marginals, 0 where unobserved. Labels rule segments out."""
    values = log_likelihood(model, lattice, tile.pixels(model, window))
    for plane, forbidden in _ruled_out(model, tile, window, values):
        plane += FORBIDDEN * forbidden
    infer(values, model.bias, model.inference, window, affinity)
    if model.inference.steps:
        obey_labels(model, tile, window, values)
    return values


def obey_labels(model: Model, tile: Tile, window: Window, values: np.ndarray) -> None:
    """Take back from padded marginals what diffusion carried into segments that labels rule out."""
    if tile.codes is None:
        return
    # An observed pixel must keep something, even if all of its own mass has flowed away.
    values += np.float32(1e-20) * (values.max(0) > 0)
    for plane, forbidden in _ruled_out(model, tile, window, values):
        plane[forbidden] = 0
    to_classes(values.reshape(len(values), -1), np.arange(len(values) + 1))


def _ruled_out(
    model: Model, tile: Tile, window: Window, values: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each segment's plane of `values` without its padding, and where the labels forbid it."""
    if tile.codes is None or tile.permits is None:
        return
    codes = tile.codes[window.within(tile.window)]
    if codes.any():
        inside = values[Window.of(codes.shape).slices]
        for plane, permitted in zip(inside, tile.permits.T[model.class_of_segment], strict=True):
            yield plane, (~permitted).take(codes)


def typical_steps(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Per band, the usual difference between neighbours, which is mostly noise."""
    steps = [
        abs(np.diff(part, axis=axis)).reshape(len(part), -1) for part in samples for axis in (1, 2)
    ]
    typical = []
    for band in np.concatenate(steps, axis=1):
        band = band[np.isfinite(band)]
        # In a noiseless image the median is 0, and any step at all is an edge.
        typical.append((np.median(band) or 0.1 * band.mean() or 1) if len(band) else 1)
    return np.array(typical, np.float32)


def affinity(typical: np.ndarray, nodata: float, guide: np.ndarray) -> np.ndarray:
    """Padded (2, y, x) ties to the right and below: 1 in flat parts, 1/2 at 3 typical steps."""
    squares = np.zeros((2, *guide.shape[1:]), np.float32)
    for band, step in zip(as_floats(guide, nodata), typical, strict=True):
        squares[0, :, :-1] += np.nan_to_num(np.diff(band, axis=1) / step).clip(-1e4, 1e4) ** 2
        squares[1, :-1] += np.nan_to_num(np.diff(band, axis=0) / step).clip(-1e4, 1e4) ** 2
    return padded(1 / (1 + (squares / np.float32(9 * len(guide))) ** 2))
