"""Cloud-optimised GeoTIFFs, compressed where the chunks are computed and assembled by copying.

A task compresses its chunk's tiles at every level where the chunk is still made of whole tiles,
and adds the raw pixels of the next level. From those, a sixty-fourth of the scene with the default
chunks, the client builds the coarse levels, a few tiles at a time.
"""

from bisect import bisect_left, bisect_right
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np
from isal.isal_zlib import compress

from rasterseg.io.transaction import staging_path
from rasterseg.io.write.journal import Journal
from rasterseg.io.write.tiff_header import (
    TILE,
    Profile,
    describe,
    framed,
    header,
    level_shapes,
    sidecar,
)
from rasterseg.kernels.resample import halve_by_mean, halve_by_mode
from rasterseg.raster.window import Window


def _encode(
    nodata: float | None, levels: int, whole_levels: int, _: Window, block: np.ndarray
) -> list[bytes]:
    """The part of the writer that runs in tasks."""
    parts = []
    for level in range(whole_levels):
        parts += [_deflate(block[tile.slices]) for tile in Window.of(block.shape).cells(TILE)]
        if level + 1 == levels:
            return parts
        block = _halved(block, nodata)
    return [*parts, block.tobytes()]


def _halved(block: np.ndarray, nodata: float | None) -> np.ndarray:
    layers, height, width = block.shape
    if height % 2 or width % 2:
        block = np.pad(block, ((0, 0), (0, height % 2), (0, width % 2)), mode="edge")
    block = np.ascontiguousarray(block).view()
    block.flags.writeable = False  # Numba would compile once for each state of this flag.
    out = np.empty((layers, block.shape[1] // 2, block.shape[2] // 2), block.dtype)
    if block.dtype.kind == "f":
        halve_by_mean(block, out)
    else:
        halve_by_mode(block, block.dtype.type(nodata or 0), nodata is not None, out)
    return out


def _deflate(tile: np.ndarray) -> bytes:
    layers, height, width = tile.shape
    pixels = np.zeros((TILE, TILE, layers), tile.dtype.newbyteorder("<"))
    for layer in range(layers):
        pixels[:height, :width, layer] = tile[layer]
    # ISA-L's levels 1 and 2 now and then give other bytes on another thread.
    return compress(pixels.data, 3)


class CogWriter:
    """Turns the journal of what `encode` returned for each chunk into a file."""

    def __init__(self, path: Path, profile: Profile, chunks: tuple[tuple[int, ...], ...]) -> None:
        self.path = path
        self.profile = profile
        self.fields, self.crs_beside = describe(profile)
        self.shapes = level_shapes(profile.grid.shape)
        self.rows, self.columns = ([0, *accumulate(lengths)] for lengths in chunks)
        seams = self.rows[1:-1] + self.columns[1:-1]
        levels = range(len(self.shapes))
        # Those in which every chunk is made of whole tiles. The others are coarse.
        self.whole_levels = sum(all(seam % (TILE << n) == 0 for seam in seams) for n in levels)
        self.encode = partial(_encode, profile.nodata, len(levels), self.whole_levels)
        # The start and length of each tile: in the journal, or for coarse levels in a scratch file.
        self.spans = [np.zeros((2, -(-h // TILE), -(-w // TILE)), np.int64) for h, w in self.shapes]

    def finish(self, journal: Journal) -> Path:
        """Assemble the file in the work folder, and return its path."""
        staged = staging_path(self.path)
        spans = self.spans
        self._locate_tiles(journal)
        with staged.with_suffix(".coarse").open("w+b") as coarse, staged.open("wb") as file:
            if self.whole_levels < len(spans):
                self._build_tile(len(spans) - 1, Window.of(self.shapes[-1]), journal, coarse)
            file.write(header(self.fields, self.shapes[0], [lengths for _, lengths in spans]))
            for level in reversed(range(len(spans))):
                for start, length in spans[level].reshape(2, -1).T:
                    if level < self.whole_levels:
                        file.write(framed(journal.read(start, length)))
                    else:
                        coarse.seek(start)
                        file.write(framed(coarse.read(length)))
        if self.profile.classes or self.crs_beside:
            Path(f"{staged}.aux.xml").write_bytes(sidecar(self.profile.classes, self.crs_beside))
        return staged

    def _chunk(self, row: int, column: int, scale: int) -> Window:
        """A chunk's window, counted in squares of `scale` pixels."""
        edges = (*self.rows[row : row + 2], *self.columns[column : column + 2])
        return Window(*(-(-edge // scale) for edge in edges))

    def _locate_tiles(self, journal: Journal) -> None:
        for (row, column), edges in journal.edges.items():
            parts = np.stack([edges[:-1], np.diff(edges)])
            for level in range(self.whole_levels):
                tiles = self.spans[level][self._chunk(row, column, TILE << level).slices]
                tiles[:] = parts[:, : tiles[0].size].reshape(tiles.shape)
                parts = parts[:, tiles[0].size :]

    def _build_tile(self, level: int, window: Window, journal: Journal, coarse: IO) -> np.ndarray:
        """Compress a coarse tile and all below it, depth first, and return its pixels."""
        if level == self.whole_levels:
            pixels = self._gather(window, journal)
        else:
            below = Window(*(2 * edge for edge in window)) & Window.of(self.shapes[level - 1])
            pixels = np.empty((len(self.profile.bands), *below.shape), self.profile.dtype)
            for part in below.cells(TILE):
                pixels[part.within(below)] = self._build_tile(level - 1, part, journal, coarse)
            pixels = _halved(pixels, self.profile.nodata)
        row = window.top // TILE
        column = window.left // TILE
        self.spans[level][:, row, column] = coarse.tell(), coarse.write(_deflate(pixels))
        return pixels

    def _gather(self, window: Window, journal: Journal) -> np.ndarray:
        """Pixels of the first coarse level, from the raw pieces that the tasks returned."""
        scale = 1 << self.whole_levels

        def touched(edges: list[int], low: int, high: int) -> range:
            last = bisect_left(edges, min(high * scale, edges[-1]))
            return range(bisect_right(edges, low * scale) - 1, last)

        pixels = np.empty((len(self.profile.bands), *window.shape), self.profile.dtype)
        for row in touched(self.rows, window.top, window.bottom):
            for column in touched(self.columns, window.left, window.right):
                start, end = journal.edges[row, column][-2:]
                chunk = self._chunk(row, column, scale)
                flat = np.frombuffer(journal.read(start, end - start), pixels.dtype)
                piece = flat.reshape(-1, *chunk.shape)
                shared = chunk & window
                pixels[shared.within(window)] = piece[shared.within(chunk)]
        return pixels
