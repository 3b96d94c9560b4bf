"""q as a committee: a mixture, boosted trees and small networks, which average their log-odds.

The voters tell the segments apart and describe no density. Their log-odds, less those of their
examples, are the log-likelihood up to a term that all segments share, and BP needs no more.
"""

from functools import cached_property
from typing import ClassVar

import msgspec
import numpy as np

from rasterseg.classifiers.mixture import Mixture, StoredMixture
from rasterseg.classifiers.protocols import VALUE_LIMIT
from rasterseg.classifiers.stored import ModelShape, copy_as, require
from rasterseg.kernels.simd import LANES, WIDE, aligned
from rasterseg.kernels.voters import add_network, add_trees

# The kernel counts leaves in float32, which is exact this far.
MAX_TREES, MAX_DEPTH = 4096, 8


class Network(msgspec.Struct, frozen=True, dict=True):
    """Two rectified layers and a linear one, each (unit, input + 1) with the offsets last."""

    type: ClassVar[str] = "network"  # the tag of its stored form
    bands: np.ndarray
    layers: tuple[np.ndarray, np.ndarray, np.ndarray]

    @cached_property
    def _packed(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(layer, np.float32) for layer in self.layers]

    def vote(self, pixels: np.ndarray, out: np.ndarray) -> None:
        scratch = aligned((len(self.bands) + sum(map(len, self.layers)), WIDE))
        add_network(pixels, self.bands, *self._packed, scratch, out)


class Trees(msgspec.Struct, frozen=True, dict=True):
    """Oblivious trees: all nodes of a level ask the same question."""

    type: ClassVar[str] = "trees"
    bands: np.ndarray  # (tree, level)
    thresholds: np.ndarray  # (tree, level)
    leaves: np.ndarray  # (tree, segment - 1, leaf): log-odds against the first segment

    @cached_property
    def _packed(self) -> list[np.ndarray]:
        """The leaves of 16 segments at a time, as (tree, leaf, 16)."""
        trees, segments, leaves = self.leaves.shape
        tables = aligned((-(-segments // LANES), trees, leaves, LANES))
        tables.fill(0)
        for segment in range(segments):
            tables[segment // LANES, :, :, segment % LANES] = self.leaves[:, segment]
        return list(tables)

    def vote(self, pixels: np.ndarray, out: np.ndarray) -> None:
        thresholds = self.thresholds.astype(np.float32)
        scratch = aligned((len(self.bands) + 1, WIDE))
        for first, table in zip(range(1, len(out), LANES), self._packed, strict=True):
            add_trees(pixels, self.bands, thresholds, table, scratch, out[first : first + LANES])


class Committee(msgspec.Struct, frozen=True, dict=True):
    """The mixture's log-likelihood times its `share`, plus the votes, which carry their own."""

    value_limit: ClassVar[float] = VALUE_LIMIT

    bands: np.ndarray  # those of the mixture, with every image band among them
    mixture: Mixture
    share: float
    voters: tuple[Network | Trees, ...]

    @cached_property
    def _needed(self) -> np.ndarray:
        return np.unique(np.concatenate([self.bands[:0], *(v.bands.ravel() for v in self.voters)]))

    def log_likelihood(
        self, pixels: np.ndarray, segments: slice, partial: np.ndarray, out: np.ndarray
    ) -> None:
        """Where a voter lacks a band, as in a DEM's void, the mixture decides alone."""
        own = aligned((len(self.bands), pixels.shape[1]))
        pixels.take(self.bands, 0, own, "clip")
        self.mixture.log_likelihood(own, segments, partial, out)
        lacking = partial[np.isnan(pixels[self._needed[:, None], partial]).any(0)]
        alone = out[:, lacking]
        out *= np.float32(self.share)
        for voter in self.voters:
            voter.vote(pixels, out)
        out[:, lacking] = alone


class StoredNetwork(msgspec.Struct, tag="network", forbid_unknown_fields=True):
    bands: np.ndarray
    layers: tuple[np.ndarray, np.ndarray, np.ndarray]

    def load(self, segments: int) -> Network:
        require(self.bands.ndim == 1 and all(layer.ndim == 2 for layer in self.layers), "voters")
        inputs = [layer.shape[1] - 1 for layer in self.layers]
        require([*inputs, segments] == [len(self.bands), *map(len, self.layers)], "voters")
        return copy_as(Network, self)


class StoredTrees(msgspec.Struct, tag="trees", forbid_unknown_fields=True):
    bands: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray

    def load(self, segments: int) -> Trees:
        require(self.bands.ndim == 2 and self.thresholds.shape == self.bands.shape, "voters")
        trees, depth = self.bands.shape
        small = trees <= MAX_TREES and depth <= MAX_DEPTH
        require(small and self.leaves.shape == (trees, segments - 1, 2**depth), "voters")
        return copy_as(Trees, self)


class StoredCommittee(msgspec.Struct, tag="committee", forbid_unknown_fields=True):
    bands: np.ndarray
    mixture: StoredMixture
    share: float
    voters: tuple[StoredNetwork | StoredTrees, ...]

    def load(self, shape: ModelShape) -> Committee:
        for index in (self.bands, *(voter.bands for voter in self.voters)):
            known = index.dtype.kind == "i" and 0 <= index.min() <= index.max() < shape.bands
            require(known, "voters' bands")
        has_image = np.isin(shape.image_bands, self.bands).all()
        require(self.bands.ndim == 1 and has_image, "mixture's bands")
        require(0 < self.share <= 1, "committee's settings")
        mixture = self.mixture.load(shape._replace(bands=len(self.bands)))
        voters = tuple(voter.load(shape.segments) for voter in self.voters)
        return Committee(self.bands, mixture, self.share, voters)
