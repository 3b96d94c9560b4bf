"""q as a mixture of Gaussian or Student-t components per segment."""

from collections.abc import Iterator
from functools import cached_property
from math import lgamma
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from rasterseg.classifiers.pixels import VALUE_LIMIT, by_bands_present, gather
from rasterseg.classifiers.protocols import ModelShape, ShadedCell, is_partition, require
from rasterseg.kernels.densities import RUN, add_moments, add_node_sums, mixture_terms
from rasterseg.kernels.simd import WIDE, aligned
from rasterseg.shading.lattice import Lattice

# In squared standard deviations of the scene: keeps saturated and constant bands invertible.
VARIANCE_FLOOR = 1e-4
_NO_SHARES = np.empty((0, 0, 0), np.float32)


class PixelGroup(NamedTuple):
    """Pixels that have the same bands, with their weight in each component of some segments."""

    bands: np.ndarray
    where: np.ndarray | None  # None: all the pixels given
    pixels: np.ndarray
    components: slice
    mass: np.ndarray  # (component, n)
    robust_mass: np.ndarray  # the mass, lowered for outliers under Student's t


class Mixture(msgspec.Struct, frozen=True, dict=True):
    """Segment s owns components `first[s]:first[s + 1]`. Values are in standardised units."""

    value_limit: ClassVar[float] = VALUE_LIMIT
    over_levels: ClassVar[bool] = False

    first: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    freedom: float = 0.0  # of Student's t; 0 for Gaussians
    shrinkage: float = 0.0  # share of the pooled covariance in each component's
    ridge: float = VARIANCE_FLOOR
    shared_mean: bool = False  # every mean stays 0, and the shading carries the level
    slack: np.ndarray | None = None  # more variance, per band
    # A coarser mixture whose log-likelihood is averaged in. EM's statistics leave it out.
    partner: Mixture | None = None

    @cached_property
    def _marginals(self) -> dict[bytes, list[np.ndarray]]:
        return {}

    def marginal(self, bands: np.ndarray) -> list[np.ndarray]:
        """The kernel's whitening, offsets and constants, with all other bands integrated out."""
        key = bands.tobytes()
        if (known := self._marginals.get(key)) is not None:
            return known
        lower = np.linalg.cholesky(self.covariances[:, bands[:, None], bands])
        whitening = np.linalg.inv(lower)
        half = len(bands) / 2
        nu = self.freedom
        if nu:
            norm = lgamma(nu / 2 + half) - lgamma(nu / 2) - half * np.log(nu * np.pi)
        else:
            norm = -half * np.log(2 * np.pi)
        constants = np.log(self.weights) + norm - np.log(np.einsum("cii->ci", lower)).sum(1)
        offsets = -np.einsum("cij,cj->ci", whitening, self.means[:, bands])
        made = [np.ascontiguousarray(a, "f4") for a in (whitening, offsets, constants)]
        if len(self._marginals) * whitening.size < 1 << 22:
            self._marginals[key] = made
        return made

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        self._terms(pixels, np.arange(len(pixels)), segments, out, _NO_SHARES)
        for bands, index in by_bands_present(pixels, partial):
            some = gather(pixels, index)[bands]
            terms = aligned((len(out), some.shape[1]))
            self._terms(some, bands, segments, terms, _NO_SHARES)
            out[:, index] = terms[:, : len(index)]
        if self.partner is not None:
            other = aligned(out.shape)
            self.partner.log_likelihood(pixels, segments, partial, other)
            out += other
            out *= np.float32(0.5)

    def pixel_groups(
        self, pixels: np.ndarray, segments: slice, weights: np.ndarray, index: np.ndarray | None
    ) -> Iterator[PixelGroup]:
        """Share each segment's `weights` among its components. See `Density.add_statistics`."""
        first = self.first[segments.start : segments.stop + 1]
        everything = [(np.arange(len(pixels)), None)]
        for bands, group in everything if index is None else by_bands_present(pixels, index):
            some = pixels if group is None else gather(pixels, group)[bands]
            part = weights if group is None else gather(weights, group)
            components = slice(first[0], first[-1])
            if len(part) == first[-1] - first[0] and not self.freedom:
                yield PixelGroup(bands, group, some, components, part, part)
                continue
            shares = aligned((2, first[-1] - first[0], some.shape[1]))
            self._terms(some, bands, segments, aligned(part.shape), shares)
            for row, start, stop in zip(part, first - first[0], first[1:] - first[0], strict=False):
                shares[:, start:stop] *= row
            yield PixelGroup(bands, group, some, components, shares[0], shares[1])

    def no_statistics(self) -> np.ndarray:
        """Per component, the moments of (1, x - mean) in a lower triangle. The mass, which
        differs from the first moment under Student's t, is kept in the top right corner.
        """
        components, bands = self.means.shape
        return np.zeros((components, bands + 1, bands + 1))

    def add_statistics(
        self,
        pixels: np.ndarray,
        segments: slice,
        weights: np.ndarray,
        index: np.ndarray | None,
        out: np.ndarray,
    ) -> None:
        for group in self.pixel_groups(pixels, segments, weights, index):
            size = len(group.bands) + 1
            means = np.ascontiguousarray(self.means[group.components][:, group.bands], np.float32)
            moments = np.zeros((len(means), size, size))
            add_moments(group.pixels, group.robust_mass, means, aligned((2, size, RUN)), moments)
            mass = group.mass.sum(1, np.float64) if self.freedom else moments[:, 0, 0]
            if len(group.bands) < len(pixels):
                moments = self._complete(moments, mass, group.bands, group.components)
            out[group.components] += moments
            out[group.components, 0, -1] += mass

    def maximise(self, statistics: np.ndarray) -> Mixture:
        """Each component also counts a few pixels drawn from the pooled covariance."""
        moments = _symmetric(statistics)
        mass = statistics[:, 0, -1]
        weight = moments[:, 0, 0] + 1e-9
        observed_shift = moments[:, 1:, 0] / weight[:, None]
        scatter = moments[:, 1:, 1:] - weight[:, None, None] * _outer(observed_shift)
        means = self.means + observed_shift
        if self.shared_mean:
            scatter = scatter + weight[:, None, None] * _outer(means)
            means = np.zeros_like(means)
        bands = means.shape[1]
        pooled = scatter.sum(0) / weight.sum()
        # With fewer pixels than bands, even the pooled covariance needs its diagonal's help.
        diagonal_share = bands / (bands + weight.sum())
        pooled = (1 - diagonal_share) * pooled + diagonal_share * np.diag(np.diag(pooled))
        own_share = ((1 - self.shrinkage) * weight / (weight + bands + 1))[:, None, None]
        covariances = own_share * scatter / weight[:, None, None] + (1 - own_share) * pooled
        per_segment = np.add.reduceat(mass + 1e-3, self.first[:-1])
        floor = self.ridge if self.slack is None else self.ridge + self.slack
        return msgspec.structs.replace(
            self,
            weights=(mass + 1e-3) / np.repeat(per_segment, np.diff(self.first)),
            means=means,
            covariances=covariances + floor * np.eye(bands),
        )

    def shading_terms(self, cell: ShadedCell, lattice: Lattice, basis: np.ndarray) -> np.ndarray:
        nodes = lattice.nodes_of(cell.window)
        channels = basis.shape[1]
        terms = np.zeros((*nodes.shape, channels, channels + 1))
        pixels, weights = (image.reshape(len(image), -1) for image in (cell.values, cell.posterior))
        for group in self.pixel_groups(pixels, cell.segments, weights, cell.observed):
            values, weight = (_as_image(group, a, cell) for a in (group.pixels, group.robust_mass))
            moments = np.zeros((*nodes.shape, len(weight), len(values) + 1))
            add_node_sums(values, weight, *lattice.owners(cell.window), moments)
            terms += np.tensordot(moments, self._linear_map(group, basis), 2)
        return terms

    def as_gaussians(self) -> Mixture:
        return self

    def _linear_map(self, group: PixelGroup, basis: np.ndarray) -> np.ndarray:
        """What each component's sums of (1, x) add to a node's terms."""
        whitening, offsets, _ = (part[group.components] for part in self.marginal(group.bands))
        white_basis = whitening @ basis[group.bands]
        channels = basis.shape[1]
        linear = np.zeros((len(whitening), len(group.bands) + 1, channels, channels + 1))
        linear[:, 0, :, 0] = np.einsum("cbi,cb->ci", white_basis, offsets)
        linear[:, 1:, :, 0] = whitening.mT @ white_basis
        linear[:, 0, :, 1:] = white_basis.mT @ white_basis
        return linear

    def _terms(
        self,
        pixels: np.ndarray,
        bands: np.ndarray,
        segments: slice,
        out: np.ndarray,
        shares: np.ndarray,
    ) -> None:
        first = self.first[segments.start : segments.stop + 1]
        parameters = (part[first[0] : first[-1]] for part in self.marginal(bands))
        scratch = aligned((2 * (first[-1] - first[0]) + len(bands), WIDE))
        freedom = float(self.freedom)
        mixture_terms(pixels, *parameters, first - first[0], freedom, scratch, out, shares)

    def _complete(
        self, moments: np.ndarray, mass: np.ndarray, bands: np.ndarray, components: slice
    ) -> np.ndarray:
        """The expected moments of all bands, given those of some."""
        covariances = self.covariances[components]
        across = covariances[:, bands]
        regression = np.linalg.solve(across[:, :, bands], across).mT
        to_all_bands = np.zeros((len(moments), covariances.shape[1] + 1, len(bands) + 1))
        to_all_bands[:, 0, 0], to_all_bands[:, 1:, 1:] = 1, regression
        full = to_all_bands @ _symmetric(moments) @ to_all_bands.mT
        full[:, 1:, 1:] += mass[:, None, None] * (covariances - regression @ across)
        return np.tril(full)


class StoredMixture(msgspec.Struct, tag="mixture", forbid_unknown_fields=True):
    first: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    freedom: float = 0.0
    shrinkage: float = 0.0
    ridge: float = 1e-4
    shared_mean: bool = False
    slack: np.ndarray | None = None
    partner: StoredMixture | None = None

    def load(self, shape: ModelShape) -> Mixture:
        count = self.weights.size
        bands = shape.bands
        require(is_partition(self.first, shape.segments, count), "components")
        require(self.weights.shape == (count,) and (self.weights > 0).all(), "weights")
        require(self.means.shape == (count, bands) and 0 <= self.freedom < 1e6, "means")
        require(self.covariances.shape == (count, bands, bands), "covariances")
        require(np.linalg.eigvalsh(self.covariances).min() > 1e-12, "covariances")
        fields = msgspec.structs.asdict(self)
        fields["partner"] = self.partner and self.partner.load(shape)
        return Mixture(**fields)


def _as_image(group: PixelGroup, values: np.ndarray, cell: ShadedCell) -> np.ndarray:
    """Put a group's columns back in their places in the cell."""
    if group.where is None:
        return values.reshape(-1, *cell.values.shape[1:])
    image = np.zeros((len(values), *cell.values.shape[1:]), np.float32)
    image.reshape(len(values), -1)[:, group.where] = values[:, : len(group.where)]
    return image


def _symmetric(lower: np.ndarray) -> np.ndarray:
    return np.tril(lower) + np.tril(lower, -1).mT


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]
