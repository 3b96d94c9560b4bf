"""q as a committee: a mixture, boosted trees and small networks, which average their log-odds.

The voters tell the segments apart and describe no density. Their log-odds, less those of their
examples, are the log-likelihood up to a term that all segments share, and BP needs no more.
"""

from functools import cached_property

import msgspec
import numpy as np

from rasterseg.classifiers.mixture import Mixture
from rasterseg.kernels.simd import LANES, WIDE, aligned
from rasterseg.kernels.voters import add_network, add_trees

# The kernel counts leaves in float32, which is exact this far.
MAX_TREES, MAX_DEPTH = 4096, 8


class Network(msgspec.Struct, frozen=True, dict=True, tag="network", forbid_unknown_fields=True):
    """Two rectified layers and a linear one, each (unit, input + 1) with the offsets last."""

    bands: np.ndarray
    layers: tuple[np.ndarray, np.ndarray, np.ndarray]

    @cached_property
    def _packed(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(layer, np.float32) for layer in self.layers]

    def vote(self, pixels: np.ndarray, out: np.ndarray) -> None:
        scratch = aligned((len(self.bands) + sum(map(len, self.layers)), WIDE))
        add_network(pixels, self.bands, *self._packed, scratch, out)

    def fits(self, segments: int) -> bool:
        if self.bands.ndim != 1 or any(layer.ndim != 2 for layer in self.layers):
            return False
        inputs = [layer.shape[1] - 1 for layer in self.layers]
        return [*inputs, segments] == [len(self.bands), *map(len, self.layers)]


class Trees(msgspec.Struct, frozen=True, dict=True, tag="trees", forbid_unknown_fields=True):
    """Oblivious trees: all nodes of a level ask the same question."""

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

    def fits(self, segments: int) -> bool:
        if self.bands.ndim != 2 or self.thresholds.shape != self.bands.shape:
            return False
        trees, depth = self.bands.shape
        small = trees <= MAX_TREES and depth <= MAX_DEPTH
        return small and self.leaves.shape == (trees, segments - 1, 2**depth)


class Committee(
    msgspec.Struct, frozen=True, dict=True, tag="committee", forbid_unknown_fields=True
):
    """The mixture's log-likelihood times its `share`, plus the votes, which carry their own."""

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
