"""Know a scene again: at a glance by a few windows, or for certain by every pixel."""

import hashlib
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.io.xarrays import grid_of
from rasterseg.mapping.matching import MatchedScene
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import CELL, Window

FINGERPRINT_TITLE = "Fingerprint"


class Preview(NamedTuple):
    """What a few small windows show of a scene."""

    digest: str  # the same for the same grid and values there, whatever the files or chunks
    values: np.ndarray  # (band, pixel) without the features, NaN where missing


def array_token(matched: MatchedScene, scene: xr.DataArray) -> str:
    """Names the very array, so that a scene just learned from is known without a read."""
    kept = scene.attrs.get("keep_values")
    return f"{matched.bands.name} {matched.nodata} {grid_of(scene).transform[:6]} {kept}"


def preview(matched: MatchedScene, scene: xr.DataArray) -> Preview:
    grid = grid_of(scene).north_up
    place = (grid.shape, *(f"{number:z.9g}" for number in grid.transform[:6]))
    tiles = matched.without_labels().read(sample_windows(grid.shape, 64, 3))
    values = np.hstack([as_floats(t.block, t.nodata).reshape(len(t.block), -1) for t in tiles])
    seen = np.isfinite(values)
    # Stored models rely on these very bytes.
    content = repr((place, "")).encode() + np.where(seen, values, np.float32(0)).tobytes()
    digest = hashlib.sha256(content).hexdigest()[:32]
    return Preview(digest, np.where(seen, values, np.float32(np.nan))[: len(matched.bands)])


def fingerprint(matched: MatchedScene, seen: Preview) -> str:
    """The preview's digest and, after a dash, that of every pixel. It takes a pass."""
    total = 0

    def add(_: object, part: int) -> None:
        nonlocal total
        total += part

    task = partial(_hash_cells, matched.nodata)
    stream(map_tiles(task, [matched.bands], name="hash"), add, title=FINGERPRINT_TITLE)
    return f"{seen.digest}-{total % 2**128:032x}"


def _hash_cells(nodata: float, core: Window, _: Window, block: np.ndarray) -> int:
    """A sum over cells, so that neither chunks nor their order matter."""
    total = 0
    for cell in core.cells(CELL):
        values = as_floats(block[cell.within(core)], nodata) + np.float32(0)  # -0 becomes 0.
        values[~np.isfinite(values)] = np.nan  # Its bits vary.
        digest = hashlib.sha256(f"{cell.top} {cell.left}".encode())
        digest.update(np.ascontiguousarray(values))
        total += int.from_bytes(digest.digest())
    return total
