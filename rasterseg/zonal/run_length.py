"""Rasters as runs of equal pixels along rows. Their size follows the outlines, not the area.

Runs let questions that span tiles, such as what is connected to what, be settled exactly and
without a scene-sized array. A frame one pixel wide surrounds the raster, so that every pixel has
eight neighbours and the scene's edge is one more kind of neighbour.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import Chunks
from rasterseg.chunked.windows import from_reader
from rasterseg.raster.window import Window


class Contacts(NamedTuple):
    """Stretches along which the pixels of one run have those of another as neighbours."""

    here: np.ndarray  # run
    there: np.ndarray  # run
    start: np.ndarray  # the position of the first pixel in `there`
    length: np.ndarray

    def where(self, chosen: np.ndarray) -> Contacts:
        return Contacts(*(column[chosen] for column in self))


@dataclass(frozen=True, eq=False)
class Runs:
    """Run i holds `values[i]` from position `starts[i]`. The frame holds 0."""

    shape: tuple[int, int]
    starts: np.ndarray
    values: np.ndarray

    @property
    def stride(self) -> int:
        """Positions per row. One pixel of the frame ends a row and begins the next."""
        return self.shape[1] + 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=(self.shape[0] + 2) * self.stride + 1)

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns."""
        rows, columns = np.divmod(positions, self.stride)
        return rows - 1, columns - 1

    def index(self, positions: np.ndarray) -> np.ndarray:
        """The run that holds each position."""
        return np.searchsorted(self.starts, positions, "right") - 1

    def holding(self, values: np.ndarray) -> Runs:
        """With another value for each run, and equal neighbours merged."""
        first = np.concatenate([[True], values[1:] != values[:-1]])
        return Runs(self.shape, self.starts[first], values[first])

    def towards(self, down: int, across: int) -> Contacts:
        """Contacts with the neighbours `down` rows below and `across` columns to the right."""
        offset = down * self.stride + across
        end = self.starts[-1] + self.lengths[-1] - offset
        cuts = np.concatenate([self.starts, self.starts - offset])
        cuts = np.sort(cuts.clip(0, end), kind="stable")
        length = np.diff(cuts, append=end)
        found = Contacts(self.index(cuts), self.index(cuts + offset), cuts + offset, length)
        return found.where((length > 0) & (found.here != found.there))

    @cached_property
    def contacts(self) -> Contacts:
        """Contacts across the pixels' sides, each from both ends."""
        parts = []
        for down, across in ((0, 1), (1, 0)):
            here, there, start, length = self.towards(down, across)
            back = start - down * self.stride - across
            parts += [(here, there, start, length), (there, here, back, length)]
        return Contacts(*map(np.concatenate, zip(*parts, strict=True)))

    def components(self, keys: np.ndarray) -> np.ndarray:
        """Number the connected sets of runs of equal key, in raster order. Key 0 never joins."""
        here, there, _, _ = self.contacts
        joined = (here < there) & (keys[here] == keys[there]) & (keys[here] != 0)
        links = (np.ones(joined.sum(), bool), (here[joined], there[joined]))
        return connected_components(coo_array(links, (len(keys),) * 2), directed=False)[1]

    def perimeters(self, inside: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """For each run that is `inside`, the length in pixels of its border with runs `beyond`.

        Crofton's formula over four directions gives the length of the line that the pixels
        stand for. Their staircase is up to 41 % longer.
        """
        crossings = np.zeros(len(inside))
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
            one, other, _, length = self.towards(down, across)
            for here, there in ((one, other), (other, one)):
                counts = np.where(inside[here] & beyond[there], length, 0)
                crossings += np.bincount(here, counts, len(inside)) / np.hypot(down, across)
        return crossings * np.pi / 8

    def main_neighbours(self, zone: np.ndarray, other: np.ndarray) -> np.ndarray:
        """For each zone from 0, the `other` zone along most of its border, or 0 if none."""
        here, there, _, length = self.contacts
        met = (zone[here] > 0) & (other[there] > 0)
        pairs, which = np.unique([zone[here[met]], other[there[met]]], return_inverse=True, axis=1)
        order = np.argsort(np.bincount(which, length[met]), kind="stable")
        neighbours = np.zeros(zone.max() + 1, int)
        neighbours[pairs[0, order]] = pairs[1, order]  # The last, and so the longest, stays.
        return neighbours

    def raster(self, chunks: Chunks) -> da.Array:
        """The pixels, lazily."""
        token = tokenize(self.shape, self.starts, self.values)
        return from_reader(self, chunks, self.values.dtype, token=token)

    def __call__(self, window: Window) -> np.ndarray:
        left = position(self.shape, np.arange(window.top, window.bottom), window.left)
        right = left + window.shape[1]
        first = self.index(left)
        rows, index = expanded(first, self.index(right - 1) + 1 - first)
        starts = self.starts[index]
        stops = np.minimum(starts + self.lengths[index], right[rows])
        lengths = stops - np.maximum(starts, left[rows])
        return np.repeat(self.values[index], lengths).reshape(window.shape)


def position(shape: tuple[int, int], rows: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    """Where pixels lie in the framed raster, read row by row."""
    return (rows + 1) * (shape[1] + 1) + columns + 1


def expanded(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For all integers in some ranges: the index of the range, and the integer."""
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + (starts + lengths - np.cumsum(lengths))[which]


def encode(arrays: Sequence[da.Array], value: Callable[..., np.ndarray]) -> Runs:
    """The runs of `value(*pixels)`, which is never 0, from one pass over (y, x) rasters."""
    shape = arrays[0].shape
    frame = np.append(0, position(shape, np.arange(shape[0]), shape[1]))
    parts = [(frame, np.zeros(len(frame), np.int64))]
    tiles = map_tiles(partial(_encode_tile, shape, value), arrays, name="runs")
    stream(tiles, lambda _, part: parts.append(part), title="Reading the map")
    starts, values = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(starts, kind="stable")
    # Merging undoes the cuts at the seams, so nothing of the chunks remains.
    return Runs(shape, starts[order], values[order]).holding(values[order])


def _encode_tile(
    shape: tuple[int, int], value: Callable, core: Window, _: Window, *blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    first = np.zeros(core.shape, bool)
    first[:, 0] = True
    for block in blocks:
        first[:, 1:] |= block[:, 1:] != block[:, :-1]
    rows, columns = np.divmod(np.flatnonzero(first), core.shape[1])
    values = value(*(block[rows, columns] for block in blocks))
    kept = (columns == 0) | (values != np.roll(values, 1))
    return position(shape, rows[kept] + core.top, columns[kept] + core.left), values[kept]
