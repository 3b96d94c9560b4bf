"""Apply a model to a whole scene, lazily: one fused task per chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rasterseg.chunked.halo import Tiled, map_tiles
from rasterseg.chunked.plan import Chunks, fit_halo
from rasterseg.errors import InputError
from rasterseg.mapping.matching import MatchedScene
from rasterseg.model.inference import STEPS_PER_ROUND, Inference, spread
from rasterseg.model.model import Model
from rasterseg.model.outputs import decide, layout
from rasterseg.model.tile import Tile, marginals, obey_labels, padded
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice

MAX_HALO = 1024
# Of a piece with its features: as made, standardised, and the part that a classifier copies.
_PIECE_COPIES = 2.5


class Guide(NamedTuple):
    """An image whose edges weaken the prior."""

    bands: da.Array
    affinity: Callable[[np.ndarray], np.ndarray]  # the ties between neighbours in a block


class MappingPlan(NamedTuple):
    """How a pass of inference cuts up a scene."""

    halo: int
    chunks: Chunks
    working_bytes: int  # that a thread needs for the features, per pixel of its chunk


def plan_mapping(scene: MatchedScene, inference: Inference) -> MappingPlan:
    """The plan of the mapping pass and of the E-step. It reads no pixel."""
    check_reach(inference, scene.bands.shape)
    halo = inference.reach + scene.preparation.reach
    chunks = tuple(fit_halo(lengths, halo) for lengths in scene.bands.chunks[-2:])
    if scene.preparation.features is None:
        return MappingPlan(halo, chunks, 0)
    largest = np.array([max(lengths) for lengths in chunks])
    piece = np.minimum(scene.preparation.piece_shape(inference.reach), largest)
    share = (piece + 2 * inference.reach).prod() / largest.prod()
    return MappingPlan(halo, chunks, int(_PIECE_COPIES * 4 * scene.band_count * share))


def check_reach(inference: Inference, shape: tuple[int, ...]) -> None:
    if min(inference.reach, max(shape[-2:])) > MAX_HALO:
        problem = f"`iterations={inference.iterations}` needs a halo over {MAX_HALO} pixels"
        raise InputError(None, problem, f"use at most {(MAX_HALO - STEPS_PER_ROUND) // 2}")


def map_with_halo(
    function: Callable[..., Any],
    scene: MatchedScene,
    inference: Inference,
    name: str,
    others: Sequence[da.Array] = (),
) -> Tiled:
    """Lazily call `function(core, tile, *blocks of others)` once per chunk."""
    halo, chunks, working_bytes = plan_mapping(scene, inference)
    task = partial(_on_tile, function, scene.tile_maker, len(scene.arrays))
    arrays = [*scene.arrays, *others]
    return map_tiles(task, arrays, halo, name=name, chunks=chunks, working_bytes=working_bytes)


def _on_tile(
    function: Callable, make_tile: Callable, count: int, core: Window, window: Window, *blocks: Any
) -> Any:
    return function(core, make_tile(window, *blocks[:count]), *blocks[count:])


def map_scene(
    model: Model,
    lattice: Lattice | None,
    scene: MatchedScene,
    names: Sequence[str],
    loss: np.ndarray | None = None,
    guide: Guide | None = None,
) -> dict[str, da.Array]:
    """The named outputs. The scene's labels, if it has any, pin them.

    `lattice` is the scene's shading, as `model.shading_model` found it.
    """
    if model.corrector is not None:
        scene, lattice = scene.corrected(model.corrector, lattice), None
    model, inference = model.without_scenes(), model.inference
    guides, affinity = ([guide.bands], guide.affinity) if guide else ([], None)
    work = _Round(model, partial(marginals, model, lattice), inference.reach, affinity)
    for done in range(STEPS_PER_ROUND, model.inference.steps, STEPS_PER_ROUND):
        tiled = map_with_halo(work, scene, inference, "segment", guides)
        state = tiled.raster("marginals", *layout(model, "marginals"))
        scene = MatchedScene(state, labels=scene.labels)
        inference = Inference("diffusion", min(model.inference.steps - done, STEPS_PER_ROUND))
        work = _Round(model, partial(_diffused, model, inference.steps), inference.reach, affinity)
    work = replace(work, names=("labels", *names), loss=loss)
    tiled = map_with_halo(work, scene, inference, "segment", guides)
    return {name: tiled.raster(name, *layout(model, name)) for name in names}


def map_shading(model: Model, lattice: Lattice, labels: da.Array) -> da.Array:
    """(field and image band, y, x) in the bands' own units; NaN where `labels` has no class."""
    task = partial(_shading, model.without_scenes(), lattice)
    layers = len(model.fields) * len(model.image_bands)
    return map_tiles(task, [labels], name="shading").raster("shading", np.float32, layers)


@dataclass(frozen=True)
class _Round:
    """The work of one chunk. By default it keeps the marginals, for another round."""

    model: Model
    # From a tile, a window of it and the ties between neighbours there, to padded marginals.
    marginals: Callable[[Tile, Window, np.ndarray | None], np.ndarray]
    depth: int
    affinity: Callable[[np.ndarray], np.ndarray] | None
    names: tuple[str, ...] = ("marginals",)
    loss: np.ndarray | None = None

    def __call__(self, core: Window, tile: Tile, *guide: np.ndarray) -> dict[str, np.ndarray]:
        outputs = {}
        for name in self.names:
            dtype, layers = layout(self.model, name)
            outputs[name] = np.empty((layers, *core.shape) if layers else core.shape, dtype)
        for part, grown in tile.pieces(core, self.depth):
            ties = self.affinity(guide[0][grown.within(tile.window)]) if self.affinity else None
            values = self.marginals(tile.prepared(grown), grown, ties)
            targets = {name: array[part.within(core)] for name, array in outputs.items()}
            if "marginals" in targets:
                targets["marginals"][:] = values[part.within(grown)]
            else:
                decide(self.model, self.loss, values, part.within(grown), targets)
        return outputs


def _diffused(
    model: Model, steps: int, tile: Tile, window: Window, ties: np.ndarray | None
) -> np.ndarray:
    """More steps on a tile that holds marginals."""
    values = padded(tile.block[window.within(tile.window)])
    spread(values, model.inference, steps, ties)
    obey_labels(model, tile, window, values)
    return values


def _shading(
    model: Model, lattice: Lattice, core: Window, _: Window, labels: np.ndarray
) -> dict[str, np.ndarray]:
    basis = model.basis_in_units[model.image_bands]
    values = np.zeros((len(model.fields), len(basis), *core.shape), np.float32)
    for field, out in enumerate(values):
        lattice.add_to(out, field, basis, core.top, core.left)
    values[..., labels == np.iinfo(labels.dtype).max] = np.nan
    return {"shading": values.reshape(-1, *core.shape)}
