"""q as one histogram per segment and band: equations 20 and 21 of Schlesinger and Flach."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import msgspec
import numpy as np

from rasterseg.classifiers.candidates import THRESHOLDS, Candidate, Hyperparameters, Progress
from rasterseg.classifiers.mixture import VARIANCE_FLOOR, Mixture
from rasterseg.classifiers.pixels import VALUE_LIMIT, Examples
from rasterseg.classifiers.protocols import ModelShape, ShadedCell, refit, require
from rasterseg.kernels.densities import add_histograms, add_level_costs, histogram_terms
from rasterseg.shading.lattice import Lattice

# The share of q that is spread over all bins, so that an unseen value rules no segment out.
FLOOR = 1e-4
_MOST_BINS = 256


class Histograms(msgspec.Struct, frozen=True, dict=True):
    """Bands are independent given the segment. Values beyond the bins count in the outer ones."""

    value_limit: ClassVar[float] = VALUE_LIMIT
    over_levels: ClassVar[bool] = True
    shared_mean: ClassVar[bool] = False

    lowest: np.ndarray  # (band,) the lower edge of the first bin, in standardised units
    widths: np.ndarray  # (band,)
    shares: np.ndarray  # (segment, band, bin)
    blur: float = 0.0  # in bins; 0 gives equation 21 as it stands

    @cached_property
    def log_density(self) -> np.ndarray:
        """(segment, band, bin) float32."""
        shares = (1 - FLOOR) * self.shares + FLOOR / self.shares.shape[2]
        return np.log(shares / self.widths[:, None]).astype(np.float32)

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        out[:] = 0 * pixels.sum(0)  # NaN where a band is missing
        out[:, partial] = 0
        histogram_terms(pixels, *self._binning(), self.log_density[segments], out)

    def no_statistics(self) -> np.ndarray:
        return np.zeros(self.shares.shape)

    def add_statistics(
        self,
        pixels: np.ndarray,
        segments: slice,
        weights: np.ndarray,
        index: np.ndarray | None,
        out: np.ndarray,
    ) -> None:
        """Equation 20. Unobserved pixels have weight 0, so `index` is not needed."""
        add_histograms(pixels, weights, *self._binning(), out[segments])

    def maximise(self, statistics: np.ndarray) -> Histograms:
        """Equation 21."""
        if self.blur:
            bins = np.arange(statistics.shape[2])
            spread = np.exp(-0.5 * ((bins[:, None] - bins) / self.blur) ** 2)
            statistics = statistics @ (spread / spread.sum(1, keepdims=True))
        counts = statistics + 1e-12
        return msgspec.structs.replace(self, shares=counts / counts.sum(2, keepdims=True))

    def shading_terms(self, cell: ShadedCell, lattice: Lattice, basis: np.ndarray) -> np.ndarray:
        levels = lattice.levels
        nodes = lattice.nodes_of(cell.window)
        assert levels is not None
        costs = np.zeros((basis.shape[1], *nodes.shape, 1 + levels.count))
        for band, channel in zip(*np.nonzero(basis), strict=True):
            gain = basis[band, channel] / self.widths[band]
            add_level_costs(
                (cell.values[band] - self.lowest[band]) / self.widths[band],
                cell.posterior,
                np.ascontiguousarray(self.log_density[cell.segments, band]),
                *lattice.owners(cell.window),
                gain * levels.lowest[cell.field, channel][nodes.slices],
                gain * levels.spacing[cell.field, channel],
                costs[channel],
            )
        return np.moveaxis(costs, 0, 2)

    def as_gaussians(self) -> Mixture:
        """One Gaussian per segment, with the same means and variances."""
        segments, bands, bins = self.shares.shape
        centres = self.lowest[:, None] + self.widths[:, None] * (np.arange(bins) + 0.5)
        means = (self.shares * centres).sum(2)
        variances = (self.shares * (centres - means[:, :, None]) ** 2).sum(2) + VARIANCE_FLOOR
        covariances = variances[:, :, None] * np.eye(bands)
        return Mixture(np.arange(segments + 1), np.ones(segments), means, covariances)

    def _binning(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lowest.astype(np.float32), (1 / self.widths).astype(np.float32)


class StoredHistograms(msgspec.Struct, tag="histogram", forbid_unknown_fields=True):
    lowest: np.ndarray
    widths: np.ndarray
    shares: np.ndarray
    blur: float = 0.0

    def load(self, shape: ModelShape) -> Histograms:
        per_band = self.lowest.shape == self.widths.shape == (shape.bands,)
        require(per_band and (self.widths > 0).all(), "bins")
        shaped = self.shares.shape[:-1] == (shape.segments, shape.bands)
        require(shaped and (self.shares >= 0).all(), "histograms")
        return Histograms(self.lowest, self.widths, self.shares, self.blur)


def fit_histograms(
    chosen: Hyperparameters, examples: Sequence[Examples], value_steps: np.ndarray, seed: int
) -> Histograms:
    """Bins span the examples. Over whole numbers they are a whole number wide, to fill evenly."""
    parts = [part.filled for part in examples]
    pixels = np.concatenate(parts, axis=1)
    low, high = np.quantile(pixels, [0.0005, 0.9995], axis=1, method="nearest")
    widths = np.maximum(1.2 * (high - low) / _MOST_BINS, 1e-3)
    whole = value_steps > 0
    steps = np.ceil((high - low)[whole] / value_steps[whole] / (_MOST_BINS - 1) - 1e-3).clip(1)
    widths[whole] = steps * value_steps[whole]
    spare = np.floor((_MOST_BINS - 1 - (high - low) / widths).clip(0) / 2)
    silverman = [1.06 * part.std(1) / widths * part.shape[1] ** -0.2 for part in parts]
    shares = np.full((len(examples), len(pixels), _MOST_BINS), 1 / _MOST_BINS)
    blur = chosen.blur * float(np.median(silverman))
    lowest = low - value_steps / 2 - spare * widths
    return refit(Histograms(lowest, widths, shares, blur), examples, 1)


def blurs(at: Progress) -> list[Candidate]:
    if at.options.blur is not None:
        return []
    return [Candidate({"blur": blur}, THRESHOLDS.blur) for blur in (0.3, 2.0)]
