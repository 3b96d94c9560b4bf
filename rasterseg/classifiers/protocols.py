"""What the rest of the package may ask of q, the model's classifier.

Its stored form is a tagged struct whose fields are the file format, so they never change. Kernels
trust their shapes, so that struct's `load` raises ValueError for anything inconsistent.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from rasterseg.classifiers.pixels import Examples
from rasterseg.raster.window import Window
from rasterseg.shading.lattice import Lattice


class Classifier(Protocol):
    """Scores pixels for each segment. That is all that mapping needs."""

    value_limit: ClassVar[float]  # standardised values are clipped to this

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        """Fill `out` (segment, n) from padded (band, n) pixels, with NaN where none is observed.

        `partial` lists the observed pixels that lack a band. A term that all segments share may
        be left out.
        """


class ShadedCell(NamedTuple):
    """One window under one shading field."""

    window: Window
    values: np.ndarray  # padded (band, y, x): x - h
    observed: np.ndarray | None  # flat index; None if nothing is missing
    field: int
    segments: slice  # those under the field
    posterior: np.ndarray  # padded (segment, y, x), of those segments


@runtime_checkable
class Density(Classifier, Protocol):
    """A classifier that is a distribution of the pixels, so EM can learn it and its shading."""

    # True if `shading_terms` gives a cost per level, and False if it gives a quadratic.
    over_levels: ClassVar[bool]

    @property
    def shared_mean(self) -> bool:
        """Whether every mean stays 0, so that the shading carries the level."""

    def no_statistics(self) -> np.ndarray:
        """Sufficient statistics of no pixels. Statistics merge by addition."""

    def add_statistics(
        self,
        pixels: np.ndarray,
        segments: slice,
        weights: np.ndarray,
        index: np.ndarray | None,
        out: np.ndarray,
    ) -> None:
        """The E-step. `index` lists the observed pixels, or is None if none lacks a band."""

    def maximise(self, statistics: np.ndarray) -> Self:
        """The M-step."""

    def shading_terms(self, cell: ShadedCell, lattice: Lattice, basis: np.ndarray) -> np.ndarray:
        """The cell's sums for the shading, as (node row, node column, channel, term).

        A quadratic has Σ γ Σ⁻¹ (x - h - μ), then Σ γ Σ⁻¹. Levels have Σ γ, then
        -Σ γ ln q(x - level).
        """

    def as_gaussians(self) -> Any:
        """A `Mixture` with about the same moments, from which the shading starts."""


def refit[D: Density](q: D, examples: Sequence[Examples], rounds: int) -> D:
    """Rounds of EM within the segments, each on its own examples."""
    for _ in range(rounds):
        statistics = q.no_statistics()
        for segment, part in enumerate(examples):
            own = slice(segment, segment + 1)
            q.add_statistics(part.pixels, own, part.weights, part.index, statistics)
        q = q.maximise(statistics)
    return q


class ModelShape(NamedTuple):
    """What a stored classifier must agree with."""

    segments: int
    bands: int
    image_bands: np.ndarray


def require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest")


def is_partition(first: np.ndarray, groups: int, members: int) -> bool:
    """Whether `first[g]:first[g + 1]` gives each group at least one of the members."""
    shaped = first.dtype.kind == "i" and first.shape == (groups + 1,)
    return shaped and first[0] == 0 and first[-1] == members and bool((np.diff(first) > 0).all())
