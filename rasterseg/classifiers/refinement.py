"""Discriminative refinement: move a mixture's means to where they tell the classes apart."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rasterseg.chunked.resources import in_threads
from rasterseg.classifiers.examples import Examples, Family, fit_q
from rasterseg.classifiers.mixture import Mixture
from rasterseg.kernels.simd import aligned
from rasterseg.options import Options

_STEPS, _PAIRED_FROM = 4, 12
_POWER = 0.7  # Softer posteriors let more pixels than the few wrong ones take part.
_RATE, _INERTIA = 2.0, 50.0  # the latter in pixels: a thinly held component moves little


def refinement_steps(family: Family, options: Options, after_em: bool) -> int:
    """By default only mixtures of several components, and never what EM learned from the scene."""
    if family.distribution not in ("gaussian", "student"):
        return 0
    if options.refinements is not None:
        return options.refinements
    return _STEPS * (family.components > 1 and not after_em)


def refine(
    q: Mixture,
    family: Family,
    examples: Sequence[Examples],
    bias: np.ndarray,
    steps: int,
    seed: int,
) -> Mixture:
    """The mixture made discriminative and, if it is large, paired with a coarser one.

    Which size generalises better changes from split to split, and the labels cannot tell. The
    pair does about as well as the better.
    """
    q = _ascend(q, examples, bias, steps)
    if family.components < _PAIRED_FROM:
        return q
    coarser = dataclasses.replace(family, components=family.components // 4)
    partner = fit_q(coarser, examples, np.empty(0), seed)
    assert isinstance(partner, Mixture)
    return replace(q, partner=_ascend(partner, examples, bias, steps))


def _ascend(q: Mixture, examples: Sequence[Examples], bias: np.ndarray, steps: int) -> Mixture:
    """Ascend the likelihood of the labels given the pixels, as in extended Baum-Welch.

    Each mean moves towards its own segment's pixels that it fails to claim, and away from other
    segments' pixels that it does claim.
    """
    every = slice(0, len(examples))
    shares = np.exp(bias) / np.exp(bias).sum() * sum(part.count for part in examples)

    def sums(segment: int) -> np.ndarray:
        part = examples[segment]
        weights = part.weights * np.float32(shares[segment] / part.count)
        claims = aligned((len(examples), part.pixels.shape[1]))
        q.log_likelihood(part.pixels, every, np.flatnonzero(np.isnan(part.pixels).any(0)), claims)
        claims += bias.astype(np.float32)[:, None]
        claims = np.exp(_POWER * (claims - claims.max(0)).clip(-50))
        claims *= weights / claims.sum(0)
        own, claimed = q.no_statistics(), q.no_statistics()
        q.add_statistics(part.pixels, slice(segment, segment + 1), weights, part.index, own)
        q.add_statistics(part.pixels, every, claims, part.index, claimed)
        return np.stack([own[:, :, 0], claimed[:, :, 0]])

    for _ in range(steps):
        own, claimed = np.sum(in_threads(sums, range(len(examples))), 0)
        pull = (own - claimed)[:, 1:] / ((own + claimed)[:, :1] + _INERTIA)
        q = replace(q, means=q.means + _RATE * pull)
    return q
