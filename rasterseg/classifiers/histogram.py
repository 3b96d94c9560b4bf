"""q as one histogram per segment and band: equations 20 and 21 of Schlesinger and Flach."""

from functools import cached_property

import msgspec
import numpy as np

from rasterseg.classifiers.mixture import VARIANCE_FLOOR, Mixture
from rasterseg.kernels.likelihood import histogram_terms
from rasterseg.kernels.sums import add_histograms

# The share of q that is spread over all bins, so that an unseen value rules no segment out.
FLOOR = 1e-4


class Histograms(
    msgspec.Struct, frozen=True, dict=True, tag="histogram", forbid_unknown_fields=True
):
    """Bands are independent given the segment. Values beyond the bins count in the outer ones."""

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
        """Fill `out` (segment, n). `partial` lists the observed pixels that lack a band."""
        out[:] = 0 * pixels.sum(0)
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
