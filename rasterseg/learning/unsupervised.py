"""The steps of learning without labels, which cluster a sample. learn.py has their order."""

import numpy as np

from rasterseg.classifiers.candidates import Hyperparameters
from rasterseg.classifiers.mixture_fitting import cluster
from rasterseg.classifiers.pixels import Examples
from rasterseg.learning.em import State
from rasterseg.learning.inputs import FitInputs
from rasterseg.model.inference import Inference, infer
from rasterseg.model.model import Model
from rasterseg.options import Options
from rasterseg.raster.window import Window
from rasterseg.sampling.sample import SampleMosaic, build_mosaic
from rasterseg.tuning.smoothing import estimate_without_labels
from rasterseg.tuning.validation import examples_on

_CLUSTERED, _EXAMPLES = 12_000, 100_000
_ONE_GAUSSIAN = Hyperparameters.simplest(Options())


def first_model(inputs: FitInputs, state: State) -> Model:
    """Choose the smoothing, and give q the user's form. Classes come in order of brightness."""
    model, options = state.model, inputs.options
    mosaic = build_mosaic(model, state.lattices, inputs.sample.areas)
    if model.shading is None:  # Otherwise the shading's start has fitted one.
        model = first_q(inputs, model, mosaic, apart=False)
    inference = estimate_without_labels(model, mosaic, options, inputs.pairwise)
    model, chosen = model.replace(inference=inference), Hyperparameters.simplest(options)
    if chosen == _ONE_GAUSSIAN:
        return model
    return inputs.fitted(model, chosen, _mapped_examples(model, mosaic))


def first_q(inputs: FitInputs, model: Model, mosaic: SampleMosaic, apart: bool) -> Model:
    """Group pixels by the nearest field if the fields lie `apart`, and else by their colour."""
    rng, index = np.random.default_rng(inputs.seed), np.flatnonzero(mosaic.observed)
    index = rng.choice(index, min(len(index), _CLUSTERED), replace=False)
    if apart:
        misses = [np.nansum(_medians(mosaic, s, index) ** 2, 0) for s in range(model.segments)]
        groups = np.argmin(misses, 0)
    else:
        groups = cluster(_medians(mosaic, 0, index), model.segments, inputs.seed)
    members = [index[groups == s] if (groups == s).any() else index for s in range(model.segments)]
    return inputs.fitted(model, _ONE_GAUSSIAN, examples_on(mosaic, members))


def _medians(mosaic: SampleMosaic, segment: int, index: np.ndarray) -> np.ndarray:
    """Medians of 3 x 3 pixels, in which classes that noise would merge stand apart.

    A mean would make the boundaries a class of their own.
    """
    pixels, width = mosaic.pixels_of(segment), mosaic.observed.shape[1]
    offsets = (width * np.arange(-1, 2)[:, None] + np.arange(-1, 2)).ravel()
    around = pixels.take(index + offsets[:, None], axis=1, mode="clip")
    return np.sort(np.where(np.isnan(around), pixels[:, None, index], around), axis=1)[:, 4]


def _mapped_examples(model: Model, mosaic: SampleMosaic) -> list[Examples]:
    """The sample's pixels, weighted by their marginals under the present q."""
    marginals = mosaic.log_likelihood(model)
    infer(marginals, model.bias, Inference(iterations=4), Window.of(marginals.shape))
    index = np.flatnonzero(mosaic.observed)
    index = index[:: 1 + len(index) // _EXAMPLES]
    examples = []
    for segment, weights in enumerate(marginals.reshape(len(marginals), -1)[:, index]):
        likely = weights >= min(0.01, weights.max())
        pixels = mosaic.pixels_of(segment)[:, index[likely]]
        examples.append(Examples.of(pixels, weights[likely]))
    return examples
