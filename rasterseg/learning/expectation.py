"""The E-step over a whole scene, with a checkpoint from which a stopped run continues."""

import logging
from functools import partial

import numpy as np

from rasterseg import __version__
from rasterseg.chunked.execute import stream
from rasterseg.chunked.resources import settings
from rasterseg.io.transaction import atomic_file
from rasterseg.mapping.matching import MatchedScene
from rasterseg.mapping.passes import map_with_halo
from rasterseg.model.model import Model
from rasterseg.model.statistics import Statistics, StatisticsRequest, expect
from rasterseg.model.tile import Tile
from rasterseg.shading.lattice import Lattice

log = logging.getLogger(__name__)


def gather_statistics(
    model: Model,
    lattice: Lattice | None,
    wanted: StatisticsRequest,
    scene: MatchedScene | Tile,
    title: str,
) -> Statistics:
    """Every observed pixel's share of the statistics. A tile in memory is the one-chunk case."""
    if isinstance(scene, Tile):
        return expect(model, lattice, wanted, scene.window, scene)
    task = partial(expect, model, lattice, wanted)
    tiled = map_with_halo(task, scene, model.inference, "expect")
    total = Statistics.empty(model, lattice, scene.window, wanted)
    folder = settings().checkpoints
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
