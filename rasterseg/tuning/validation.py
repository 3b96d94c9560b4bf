"""Spatially blocked validation: every labelled pixel is judged by a model that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.mixture_fitting import cluster
from rasterseg.classifiers.pixels import Examples, gather
from rasterseg.kernels.simd import aligned
from rasterseg.kernels.simplex import to_classes
from rasterseg.model.inference import Inference, calibrate, infer
from rasterseg.model.model import Model
from rasterseg.raster.window import Window
from rasterseg.sampling.mosaic import SampleMosaic
from rasterseg.tuning.folds import FOLDS, assign_folds

_ALL_EXAMPLES, _LEAST_EXAMPLES = 48_000, 8_000  # in all, and per segment; for up to 10 bands
_MOST_JUDGED = 40_000
_BLOCK = 48
_CANVAS_PIXELS = 700_000
_SHARPNESS = 2.0 ** np.arange(-5, 5.1, 0.25)


class Score(NamedTuple):
    error: float
    brier: float  # after calibration
    sharpness: float
    by_block: np.ndarray  # the error, split among blocks of the canvas

    def beats(self, other: Score, factor: float = 1.0) -> bool:
        """Whether the error is under `factor` times the other's, and not by chance.

        Errors come in patches, so the unit of chance is the block: the gain must be at least
        two of its standard errors.
        """
        gains = other.by_block - self.by_block
        return self.error < factor * other.error and gains.sum() > 2 * np.sqrt((gains**2).sum())


class _Part(NamedTuple):
    """The pixels of one fold, packed for the kernels."""

    where: np.ndarray
    fields: list[tuple[slice, np.ndarray]]
    partial: np.ndarray


@dataclass(frozen=True)
class Validation:
    """A canvas with its examples, its folds, and the pixels to judge on its upper part."""

    model: Model  # for its classes, segments and bands
    mosaic: SampleMosaic
    examples: list[np.ndarray]  # flat indices per segment
    folds: np.ndarray  # flat
    shape: tuple[int, int]  # of the part that is inferred
    parts: list[_Part]
    judged: np.ndarray
    truth: np.ndarray
    blocks: np.ndarray
    weights: np.ndarray  # of the judged pixels: they restore the labels' class frequencies

    def training(self, fold: int | None = None) -> list[Examples]:
        """Each segment's examples outside a fold. A segment too small to split keeps them all."""
        rests = [index[self.folds[index] != fold] for index in self.examples]
        pairs = zip(rests, self.examples, strict=True)
        return examples_on(self.mosaic, [rest if len(rest) else index for rest, index in pairs])

    def held_out(self, qs: Sequence[Any]) -> np.ndarray:
        """(segment, y, x) log-likelihoods, each fold's under the q that was trained without it."""
        out = aligned((self.model.segments, self.shape[0] * self.shape[1]))
        out.fill(np.nan)

        def fill(fold: int) -> None:
            index, fields, partial = self.parts[fold]
            values = aligned((len(out), fields[0][1].shape[1]))
            for segments, pixels in fields:
                qs[fold].log_likelihood(pixels, segments, partial, values[segments])
            for plane, row in zip(out, values, strict=True):
                plane[index] = row[: len(index)]

        in_threads(fill, range(FOLDS))
        return out.reshape(-1, *self.shape)

    def marginals(
        self, likelihood: np.ndarray, bias: np.ndarray, inference: Inference
    ) -> np.ndarray:
        values = aligned(likelihood.shape)
        values[:] = likelihood
        infer(values, bias, inference, Window.of(self.shape))
        return values.reshape(len(values), -1)

    def probabilities(
        self, likelihood: np.ndarray, bias: np.ndarray, inference: Inference
    ) -> np.ndarray:
        """Padded (class, judged pixel), before calibration."""
        values = gather(self.marginals(likelihood, bias, inference), self.judged)
        to_classes(values, self.model.first_segment)
        return values[: len(self.model.classes)]

    def score(self, likelihood: np.ndarray, bias: np.ndarray, inference: Inference) -> Score:
        p = self.probabilities(likelihood, bias, inference)
        return judge(p, self.truth, self.blocks, self.weights)


def judge(raw: np.ndarray, truth: np.ndarray, blocks: np.ndarray, weights: np.ndarray) -> Score:
    """Score padded (class, n) probabilities, at the sharpness that gives the best Brier score."""
    count = len(truth)
    at_truth = truth * raw.shape[1] + np.arange(count)

    def brier(step: int) -> float:
        if step not in known:
            p = raw.copy()
            calibrate(p, _SHARPNESS[step])
            squares = np.einsum("kn,kn->n", p, p)[:count] - 2 * p.ravel()[at_truth] + 1
            # The pull towards 1 decides where the held-out pixels cannot, as when all are right.
            pull = 1e-5 * np.log2(_SHARPNESS[step]) ** 2
            known[step] = float((squares * weights).sum()) + pull
        return known[step]

    known: dict[int, float] = {}
    step = len(_SHARPNESS) // 2
    for stride in (4, 1):
        for sign in (-stride, stride):
            while 0 <= step + sign < len(_SHARPNESS) and brier(step + sign) < brier(step):
                step += sign
    wrong = (raw[:, :count] >= raw.ravel()[at_truth]).sum(0) > 1
    by_block = np.bincount(blocks, weights * wrong)
    return Score(float(by_block.sum()), brier(step), float(_SHARPNESS[step]), by_block)


def choose_examples(
    model: Model, mosaic: SampleMosaic, seed: int, rich: bool = False
) -> list[np.ndarray]:
    """Flat indices of each segment's examples: a bounded number of its class's pixels."""
    rng = np.random.default_rng(seed)
    most = max(_ALL_EXAMPLES // model.segments, _LEAST_EXAMPLES)
    most = int(most * min(2 if rich else 1, (100 if rich else 10) / len(model.bands) + 0.15))
    examples = []
    for k, index in enumerate(_members(mosaic)):
        first, stop = model.first_segment[k : k + 2]
        index = _some(index, most * (stop - first), rng)
        examples += _split(mosaic.pixels_of(first), index, stop - first, seed)
    return examples


def examples_on(mosaic: SampleMosaic, indices: Sequence[np.ndarray]) -> list[Examples]:
    return [Examples.of(mosaic.pixels_of(s)[:, index]) for s, index in enumerate(indices)]


def prepare(
    model: Model, mosaic: SampleMosaic, frequencies: np.ndarray, seed: int, rich: bool = False
) -> Validation:
    """Choose examples and folds. Every class must have an observed pixel that permits it.

    `rich` takes more examples and judges more ground, for a committee.
    """
    rng, classes = np.random.default_rng(seed), len(model.classes)
    codes = mosaic.codes.ravel()
    labelled = np.flatnonzero(codes)
    examples = choose_examples(model, mosaic, seed, rich)
    folds = assign_folds(mosaic, _members(mosaic))
    height, width = mosaic.observed.shape
    budget = _CANVAS_PIXELS * min(1, (48 if rich else 12) / len(model.bands), 8 / model.segments)
    height = min(height, max(int(budget / width) // 2 * 2, 256))
    single = labelled[codes[labelled] <= classes]
    if not (single < height * width).any():
        height = len(mosaic.observed)
    judged = _some(single[single < height * width], _MOST_JUDGED, rng)
    truth = codes[judged].astype(np.intp) - 1
    # A class that the judged part happens to lack must not pass its weight to a few pixels.
    weights = (frequencies / (np.bincount(truth, minlength=classes) + 0.01 * len(truth)))[truth]
    weights = (weights / weights.sum()).astype(np.float32)
    blocks = judged // width // _BLOCK * -(-width // _BLOCK) + judged % width // _BLOCK
    parts = [_pack(mosaic, folds, fold, height * width) for fold in range(FOLDS)]
    return Validation(
        model, mosaic, examples, folds, (height, width), parts, judged, truth, blocks, weights
    )


def _members(mosaic: SampleMosaic) -> list[np.ndarray]:
    """Each class's own pixels or, failing those, the pixels whose label permits it."""
    labelled = np.flatnonzero(mosaic.codes)
    codes = mosaic.codes.ravel()[labelled]
    own = [labelled[codes == k + 1] for k in range(mosaic.permits.shape[1])]
    return [o if len(o) else labelled[mosaic.permits[codes, k]] for k, o in enumerate(own)]


def _some(index: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return index if len(index) <= most else np.sort(rng.choice(index, most, replace=False))


def _split(pixels: np.ndarray, index: np.ndarray, segments: int, seed: int) -> list[np.ndarray]:
    """Share a class's examples among its segments."""
    if segments == 1:
        return [index]
    groups = cluster(pixels[:, index], segments, seed, starts=3)
    return [index[groups == s] if (groups == s).any() else index for s in range(segments)]


def _pack(mosaic: SampleMosaic, folds: np.ndarray, fold: int, size: int) -> _Part:
    index = np.flatnonzero(mosaic.observed.ravel()[:size] & (folds[:size] == fold))
    fields = [(segments, gather(pixels.flat, index)) for segments, pixels in mosaic.fields]
    return _Part(index, fields, np.flatnonzero(np.isnan(fields[0][1]).any(0)))
