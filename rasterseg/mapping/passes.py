"""Apply a model to a whole scene, lazily: one fused task per chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np

from rasterseg.chunked.halo import Tiled, map_tiles
from rasterseg.errors import InputError
from rasterseg.mapping.scene import MatchedScene, make_tile
from rasterseg.model.guide import affinity
from rasterseg.model.inference import STEPS_PER_ROUND, Inference, even, spread
from rasterseg.model.model import Model
from rasterseg.model.outputs import blank_outputs, decide
from rasterseg.model.tile import marginals, obey_labels, padded, pieces
from rasterseg.raster.legend import label_dtype
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice

MAX_HALO = 1024
# Given a tile's window and blocks, returns a function of a window and its ties between neighbours,
# which returns that window's padded marginals.
Source = Callable[..., Callable[[Window, np.ndarray | None], np.ndarray]]


@dataclass(frozen=True)
class Guide:
    """An image whose edges weaken the prior."""

    bands: da.Array
    nodata: float
    typical: np.ndarray


def check_reach(inference: Inference, shape: tuple[int, ...]) -> None:
    if min(inference.reach, max(shape[-2:])) > MAX_HALO:
        raise InputError(
            None,
            f"`iterations={inference.iterations}` needs a halo of {inference.reach} pixels, and "
            f"the limit is {MAX_HALO}",
            f"use at most {(MAX_HALO - STEPS_PER_ROUND) // 2}",
        )


def map_scene(
    model: Model,
    lattice: Lattice | None,
    scene: MatchedScene,
    names: Sequence[str],
    loss: np.ndarray | None = None,
    guide: Guide | None = None,
) -> dict[str, da.Array]:
    """The named outputs. The scene's labels, if it has any, pin them."""
    inference, labels = model.inference, scene.labels
    check_reach(inference, scene.bands.shape)
    model = model.replace(scenes={})
    permits = None if labels is None else labels.permits
    source: Source = partial(_from_bands, model, lattice, scene.nodata, permits)
    arrays = [scene.bands] if labels is None else [scene.bands, labels.codes]
    depth, remaining = inference.reach, inference.steps - STEPS_PER_ROUND
    while remaining > 0:
        state = _run(_Round(model, source, depth, None), arrays, guide)
        arrays = [state.raster("marginals", np.float32, model.segments), *arrays[1:]]
        steps = min(remaining, STEPS_PER_ROUND)
        source, depth = partial(_from_marginals, model, permits, steps), even(steps)
        remaining -= steps
    tiled = _run(_Round(model, source, depth, tuple(names), loss), arrays, guide)
    kinds = {
        "labels": (label_dtype(model.classes), None),
        "probabilities": (np.dtype(np.float32), len(model.classes)),
    }
    return {name: tiled.raster(name, *kinds.get(name, (np.float32, None))) for name in names}


def map_shading(model: Model, lattice: Lattice, labels: da.Array) -> da.Array:
    """(field and image band, y, x) in the bands' own units; NaN where `labels` has no class."""
    task = partial(_shading, model.replace(scenes={}), lattice)
    layers = len(model.fields) * len(model.image_bands)
    return map_tiles(task, [labels], name="shading").raster("shading", np.float32, layers)


@dataclass(frozen=True)
class _Round:
    """The work of one chunk. Without `names` it keeps the marginals, for another round."""

    model: Model
    source: Source
    depth: int
    names: tuple[str, ...] | None
    loss: np.ndarray | None = None

    def __call__(
        self,
        guide: tuple[float, np.ndarray] | None,
        core: Window,
        tile: Window,
        *blocks: np.ndarray,
    ) -> dict[str, np.ndarray]:
        if self.names is None:
            outputs = {"marginals": np.empty((self.model.segments, *core.shape), np.float32)}
        else:
            outputs = blank_outputs(self.model, self.names, core)
        marginals_of = self.source(tile, *blocks[: len(blocks) - (guide is not None)])
        for part, grown in pieces(core, tile, self.depth):
            ties = None
            if guide is not None:
                ties = affinity(as_floats(blocks[-1][grown.within(tile)], guide[0]), guide[1])
            values = marginals_of(grown, ties)
            targets = {name: array[part.within(core)] for name, array in outputs.items()}
            if self.names is None:
                targets["marginals"][:] = values[part.within(grown)]
            else:
                decide(self.model, self.loss, values, part.within(grown), targets)
        return outputs


def _run(work: _Round, arrays: list[da.Array], guide: Guide | None) -> Tiled:
    if guide is None:
        return map_tiles(partial(work, None), arrays, work.depth, name="segment")
    task = partial(work, (guide.nodata, guide.typical))
    return map_tiles(task, [*arrays, guide.bands], work.depth, name="segment")


def _from_bands(
    model: Model,
    lattice: Lattice | None,
    nodata: float,
    permits: np.ndarray | None,
    window: Window,
    *blocks: np.ndarray,
) -> Callable[[Window, np.ndarray | None], np.ndarray]:
    return partial(marginals, model, lattice, make_tile(nodata, permits, window, *blocks))


def _from_marginals(
    model: Model, permits: np.ndarray | None, steps: int, whole: Window, *blocks: np.ndarray
) -> Callable[[Window, np.ndarray | None], np.ndarray]:
    tile = make_tile(np.nan, permits, whole, *blocks)

    def diffused(window: Window, ties: np.ndarray | None) -> np.ndarray:
        values = padded(tile.block[window.within(whole)])
        spread(values, model.inference, steps, ties)
        obey_labels(model, tile, window, values)
        return values

    return diffused


def _shading(
    model: Model, lattice: Lattice, core: Window, _: Window, labels: np.ndarray
) -> dict[str, np.ndarray]:
    assert model.shading is not None
    scales = np.array([band.scale for band in model.bands])
    basis = (model.shading.basis * scales[:, None])[model.image_bands]
    values = np.zeros((len(model.fields), len(basis), *core.shape), np.float32)
    for field, out in enumerate(values):
        lattice.add_to(out, field, basis, core.top, core.left)
    values[..., labels == np.iinfo(labels.dtype).max] = np.nan
    return {"shading": values.reshape(-1, *core.shape)}
