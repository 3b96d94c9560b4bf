"""One date of a sequence, from the date before: section 3 of Pardo and Sapiro (1999).

Scenes here are float32, with NaN where a value is missing. A *memory* is what earlier dates say
about each pixel: (class, y, x) probabilities in 255ths, all 0 where nothing was ever observed.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import dask.array as da
import msgspec
import numpy as np

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.windows import map_pixels, stack_bands
from rasterseg.classifiers.mixture import Mixture
from rasterseg.mapping.history import EVEN_SHARE, Estimate, unexplained
from rasterseg.mapping.matching import MatchedScene
from rasterseg.mapping.passes import map_scene
from rasterseg.model.model import Model, ModelBand
from rasterseg.model.statistics import Statistics, StatisticsRequest, add_cell, fixed, floating
from rasterseg.model.tile import Tile, padded
from rasterseg.raster.window import CELL, Window

# A prior is smooth already. Diffusing it for as long again would erase the detail that (b) found.
_STEPS_WITH_PRIOR = 0.75
_LEAST_PIXELS = 30
# How much closer to itself than to any other class a class must stay, as a ratio of divergences.
_RESEMBLANCE = 0.25


@dataclass(frozen=True)
class Procedure:
    """What holds for every date."""

    labelled: Model  # as fitted on the labelled date, with one Gaussian per class
    rounds: int  # of (a) and (b), before the last (a)
    persistence: float  # the earlier dates' share of a prior, beside that of (b)

    def follow(
        self, start: Estimate, bands: da.Array, memory: da.Array, title: str
    ) -> tuple[Estimate, da.Array]:
        """This date's distributions, and the lazy priors of its last pass."""
        labelled = self.labelled.q
        q = start.q(labelled)
        as_labelled = start._replace(means=labelled.means, covariances=labelled.covariances)
        reference = as_labelled.scaled(start.gains).q(labelled)
        prior = map_pixels(_from_memory, memory, np.float32, len(memory))
        for _ in range(self.rounds):
            labels = self.classify(q, bands, prior, ["labels"])["labels"]
            q = self._reestimated(q, reference, bands, labels, title)
            fresh = self.classify(q, bands, None, ["probabilities"])["probabilities"]
            mix = partial(_mixed_prior, self.persistence)
            prior = map_pixels(mix, [memory, fresh], np.float32, len(memory))
        return start._replace(means=q.means, covariances=q.covariances), prior

    def classify(
        self,
        q: Mixture,
        bands: da.Array,
        prior: da.Array | None,
        names: list[str],
        loss: np.ndarray | None = None,
    ) -> dict[str, da.Array]:
        """Lazy outputs from smoothed posteriors: step (a), or without a prior step (b)."""
        model = self.labelled.replace(q=q)
        if prior is not None:
            more = tuple(ModelBand(entry.name, derived=True) for entry in model.classes)
            model = model.replace(q=_WithPrior(q, model.inference.power), bands=model.bands + more)
            bands = stack_bands([bands, prior])
            if model.inference.method == "diffusion":
                steps = round(_STEPS_WITH_PRIOR * model.inference.iterations)
                inference = msgspec.structs.replace(model.inference, iterations=steps)
                model = model.replace(inference=inference)
        return map_scene(model, None, MatchedScene(bands), names, loss)

    def _reestimated(
        self, q: Mixture, reference: Mixture, bands: da.Array, labels: da.Array, title: str
    ) -> Mixture:
        """Means and covariances from the map. Soft weights would not do: diffusion conserves
        each class's mass, so a rare class would be estimated from the noise of a common one.
        """
        total = fixed(q.no_statistics())
        task = partial(_moments, self.labelled.replace(q=q))
        tiled = map_tiles(task, [bands, labels], name="moments")
        stream(tiled, lambda _, part: np.add(total, part, out=total), title=title)
        moments = floating(total)
        counts = moments[:, 0, -1]
        if counts.max() < _LEAST_PIXELS:
            return q
        return _recognisable(q.maximise(moments), counts, reference)


def first_memory(probabilities: da.Array) -> da.Array:
    return map_pixels(_to_memory, probabilities, np.uint8, len(probabilities))


def remembered(
    model: Model, probabilities: da.Array, bands: da.Array, memory: da.Array
) -> da.Array:
    """The memory after a date. It stays where the date shows nothing, or nothing like a class."""
    update = partial(_updated, model)
    return map_pixels(update, [probabilities, bands, memory], np.uint8, len(memory))


def _to_memory(probabilities: np.ndarray, earlier: np.ndarray | int = 0) -> np.ndarray:
    return np.where(np.isnan(probabilities), earlier, np.rint(255 * probabilities)).astype(np.uint8)


def _updated(
    model: Model, probabilities: np.ndarray, block: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    tile, memory = Tile(Window.of(block.shape), block), _to_memory(probabilities, earlier)
    for cell in tile.window.cells(CELL):
        np.copyto(memory[cell.slices], earlier[cell.slices], where=_strange(model, tile, cell))
    return memory


def _strange(model: Model, tile: Tile, cell: Window) -> np.ndarray:
    pixels = tile.pixels(model, cell)
    far = unexplained(model.q, pixels.flat, pixels.partial)
    return far.reshape(pixels.values.shape[1:])[Window.of(cell.shape).slices]


def _from_memory(memory: np.ndarray) -> np.ndarray:
    return memory.astype(np.float32) / np.float32(255)


def _mixed_prior(persistence: float, memory: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    # A sum, not a product: where the two disagree, either class stays possible.
    return persistence * _from_memory(memory) + (1 - persistence) * np.nan_to_num(fresh)


class _WithPrior(msgspec.Struct, frozen=True):
    """q times each pixel's own prior, which is given as one more band per class."""

    q: Mixture
    power: float  # inference raises the product to it, but it is meant for the likelihood alone
    value_limit: ClassVar[float] = Mixture.value_limit

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        classes = len(out)
        self.q.log_likelihood(pixels[:-classes], segments, partial, out)
        prior = pixels[-classes:] * np.float32(1 - EVEN_SHARE) + np.float32(EVEN_SHARE / classes)
        out += np.log(prior) / np.float32(self.power)


def _moments(
    model: Model, core: Window, _: Window, block: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    tile, wanted = Tile(core, block), StatisticsRequest()
    values = np.array([entry.value for entry in model.classes])[:, None, None]
    sums = Statistics.empty(model, None, core, wanted)
    for cell in core.cells(CELL):
        members = (labels[cell.within(core)] == values) & ~_strange(model, tile, cell)
        add_cell(model, None, wanted, tile, cell, padded(members), sums)
    return sums.q


def _recognisable(new: Mixture, counts: np.ndarray, labelled: Mixture) -> Mixture:
    """Keep the estimates that still resemble their class as it was labelled.

    A class that has left the scene would otherwise settle on another's pixels. It goes back to
    its labelled distribution, moved by the shift in level that the whole scene shows.
    """
    shifted = labelled.means + counts @ (new.means - labelled.means) / counts.sum()
    precisions = np.linalg.inv(labelled.covariances)
    gaps = new.means[:, None] - shifted
    # Twice the Kullback-Leibler divergence of each estimate (row) from each labelled class.
    ratios = precisions @ new.covariances[:, None]
    divergence = np.einsum("kji,jil,kjl->kj", gaps, precisions, gaps)
    divergence += np.einsum("kjii->kj", ratios) - np.linalg.slogdet(ratios)[1] - gaps.shape[-1]
    others = np.where(np.eye(len(counts), dtype=bool), np.inf, divergence).min(1)
    kept = (counts >= _LEAST_PIXELS) & (np.diag(divergence) < _RESEMBLANCE * others)
    return msgspec.structs.replace(
        labelled,
        means=np.where(kept[:, None], new.means, shifted),
        covariances=np.where(kept[:, None, None], new.covariances, labelled.covariances),
    )
