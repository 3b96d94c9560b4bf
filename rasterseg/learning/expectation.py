"""Ground to learn from, and the E-step over all of it."""

import logging
from functools import partial

import numpy as np

from rasterseg import __version__
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.resources import setting
from rasterseg.io.transaction import atomic_file
from rasterseg.mapping.scene import MatchedScene, make_tile
from rasterseg.model.model import Model
from rasterseg.model.statistics import Statistics, StatisticsRequest, expect
from rasterseg.model.tile import Tile
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice

log = logging.getLogger(__name__)


# A tile in memory is ground too: the one-chunk case.
Ground = MatchedScene | Tile


def gather_statistics(
    model: Model, lattice: Lattice | None, wanted: StatisticsRequest, ground: Ground, title: str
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
    wanted: StatisticsRequest,
    nodata: float,
    permits: np.ndarray | None,
    core: Window,
    window: Window,
    *blocks: np.ndarray,
) -> Statistics:
    return expect(model, lattice, wanted, core, make_tile(nodata, permits, window, *blocks))
