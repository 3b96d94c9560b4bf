"""The sample, standardised and freed of shading, laid out as one small image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rasterseg.kernels.simd import aligned
from rasterseg.model.model import Model
from rasterseg.model.tile import Pixels, padded_shape, survey, unshaded
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import Piece
from rasterseg.shading.lattice import Lattice

_LEAST_WIDTH = 256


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
