"""Ground to learn from, and the E-step over all of it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
from dask.threaded import ContextAwareThreadPoolExecutor

from rasterseg import __version__
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.resources import setting, thread_count
from rasterseg.io.atomic import atomic_file
from rasterseg.labelling import Labels
from rasterseg.model.record import Model
from rasterseg.model.shading import Lattice
from rasterseg.model.statistics import Statistics, Wanted, expect
from rasterseg.model.tile import Tile
from rasterseg.window import Window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scene:
    """A whole raster, lazy, with its labels if it has any."""

    bands: da.Array
    nodata: float = np.nan
    labels: Labels | None = None

    @property
    def window(self) -> Window:
        return Window.of(self.bands.shape)

    def without_labels(self) -> Scene:
        return Scene(self.bands, self.nodata)

    def tile(self, window: Window, block: np.ndarray, codes: np.ndarray | None = None) -> Tile:
        permits = None if self.labels is None else self.labels.permits
        return make_tile(self.nodata, permits, window, block, codes)


# A tile in memory is ground too: the one-chunk case.
Ground = Scene | Tile


def make_tile(
    nodata: float,
    permits: np.ndarray | None,
    window: Window,
    block: np.ndarray,
    codes: np.ndarray | None = None,
) -> Tile:
    return Tile(window, np.ascontiguousarray(block), nodata, codes, permits)


def in_threads[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> list[Out]:
    """Map on this machine, over work that is already in memory."""
    with ContextAwareThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))


def gather_statistics(
    model: Model, lattice: Lattice | None, wanted: Wanted, ground: Ground, title: str
) -> Statistics:
    """The E-step: every observed pixel's share of the statistics, reduced over the ground."""
    if isinstance(ground, Tile):
        return expect(model, lattice, wanted, ground.window, ground)
    labels = ground.labels
    arrays = [ground.bands] if labels is None else [ground.bands, labels.codes]
    permits = None if labels is None else labels.permits
    task = partial(_expect, model, lattice, wanted, ground.nodata, permits)
    tiled = map_tiles(task, arrays, model.inference.reach, name="expect")
    total = Statistics.empty(model, lattice, ground.window, wanted)
    folder = setting("checkpoints")
    # The token covers the inputs and the model, so a rerun finds its own rounds only.
    saved = folder and folder / f"{tiled.token}-{__version__}.npz"
    if saved and saved.exists():
        log.info("%s: continuing from its checkpoint", title)
        with np.load(saved) as arrays_on_disk:
            return Statistics(nodes=total.nodes, **arrays_on_disk)
    stream(tiled, lambda _, part: total.add(part), title=title, repeats=True)
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(saved) as temporary, open(temporary, "wb") as file:
            np.savez(file, q=total.q, mass=total.mass, lattice=total.lattice)
    return total


def _expect(
    model: Model,
    lattice: Lattice | None,
    wanted: Wanted,
    nodata: float,
    permits: np.ndarray | None,
    core: Window,
    window: Window,
    *blocks: np.ndarray,
) -> Statistics:
    return expect(model, lattice, wanted, core, make_tile(nodata, permits, window, *blocks))
