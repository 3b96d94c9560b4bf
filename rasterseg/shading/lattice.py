"""The shading: smooth fields on one coarse lattice for the whole scene.

Node (i, j) owns the pixels of the square (i, j) with side `step`, and lies at its centre.
Between nodes a field is bilinear; beyond the outer ones it goes on in a straight line.
"""

from dataclasses import dataclass
from math import prod

import msgspec
import numpy as np

from rasterseg.errors import InputError, option
from rasterseg.kernels.pixelwise import add_between_rows
from rasterseg.options import ShadingEstimate, ShadingPrior
from rasterseg.raster.window import Window

# Numbers in the statistics of one lattice, which the client holds: 64 MB.
LATTICE_BUDGET = 4_200_000
# The same for costs over levels, 140 MB, and the part of them that one minimum cut takes on.
LEVEL_BUDGET, CUT_BUDGET = 8_700_000, 4_200_000
# σ and δ, in standard deviations of the scene. Float32 fields resolve no less, and need no more.
CHANGES = 1e-6, 1e4
# The default lattice is finer than `_FINE_ENOUGH` only while it has this few unknowns.
_QUICK_UNKNOWNS, _QUICK_CUT, _FINE_ENOUGH = 65_536, 8_192, 16


class Shading(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How shading is modelled, in any scene. Band b is shifted by `basis[b] @ channels`."""

    per_segment: bool
    basis: np.ndarray  # (band, channel)
    sigma: np.ndarray  # (channel,) of equation 5, in standardised units
    step: int | None = None  # the user's; by default it follows from the scene's size
    estimate: ShadingEstimate = "map"
    prior: ShadingPrior = "smooth"
    delta: np.ndarray | None = None  # (channel,) of equation 6; by default it follows `sigma`
    levels: int | None = None  # per node, where the prior or q calls for a solver over levels

    def for_start(self) -> Shading:
        """The same fields on the same lattice, for the linear solver: smooth prior and MAP."""
        return msgspec.structs.replace(self, prior="smooth", estimate="map")

    @property
    def is_linear_map(self) -> bool:
        """Whether the linear MAP solver, which every start uses, is also the final one."""
        return self.levels is None and self.estimate == "map"

    @property
    def bound(self) -> np.ndarray:
        """δ of equation 6. A σ fitted to the data is three times the field's typical slope."""
        return self.sigma if self.delta is None else self.delta

    def fields(self, segments: int) -> list[slice]:
        """The segments that share each field."""
        if self.per_segment:
            return [slice(segment, segment + 1) for segment in range(segments)]
        return [slice(0, segments)]

    def flat_lattice(self, shape: tuple[int, ...], segments: int) -> Lattice:
        """No shading yet, on the lattice that suits a scene of this shape."""
        fields, channels = len(self.fields(segments)), len(self.sigma)

        def nodes(step: int) -> tuple[int, int]:
            return -(-shape[0] // step), -(-shape[1] // step)

        def fits(step: int) -> bool:
            count = prod(nodes(step))
            levels = self.levels or 0
            return (
                count * fields * channels * (channels + 1) <= LATTICE_BUDGET
                and count * fields * channels * (levels + 1) <= LEVEL_BUDGET
                and count * levels <= CUT_BUDGET
            )

        step = self.step or 1
        quick = _QUICK_CUT if self.levels and self.estimate == "map" else _QUICK_UNKNOWNS
        if self.step is None:
            while not fits(step) or (step < _FINE_ENOUGH and prod(nodes(step)) * channels > quick):
                step *= 2
        elif not fits(step):
            smallest = next(s for s in range(step, max(shape) + 1) if fits(s))
            problem = f"needs too many lattice nodes for {shape[1]} x {shape[0]} pixels"
            remedy = f"the smallest step that fits is {smallest}"
            raise InputError(option("shading_step", step), problem, remedy)
        return Lattice(step, np.zeros((fields, channels, *nodes(step)), np.float32))


@dataclass(frozen=True)
class Levels:
    """The values that each node chooses from in one round, relative to its present value."""

    count: int
    spacing: np.ndarray  # (field, channel)
    lowest: np.ndarray  # (field, channel, node row, node column)

    def offsets(self, field: int, channel: int) -> np.ndarray:
        """(node row, node column, level)."""
        above = self.spacing[field, channel] * np.arange(self.count)
        return self.lowest[field, channel, :, :, None] + above


@dataclass(frozen=True)
class Lattice:
    """The shading of one scene."""

    step: int
    values: np.ndarray  # (field, channel, node row, node column) float32
    # Around a posterior mean, (direction, field, channel, node row, node column): each node's
    # covariance is the sum of its directions' outer products.
    spread: np.ndarray | None = None
    levels: Levels | None = None  # only during an E-step that adds up costs over levels

    def nodes_of(self, window: Window) -> Window:
        """The nodes that own the window's pixels."""
        top, left = window.top // self.step, window.left // self.step
        return Window(top, -(-window.bottom // self.step), left, -(-window.right // self.step))

    def add_to(self, out: np.ndarray, field: int, basis: np.ndarray, top: int, left: int) -> None:
        """Add `basis` times a field to (band, y, x), whose first pixel is at (top, left)."""
        values = self.values[field]
        rows, down = _between(top, out.shape[1], self.step, values.shape[1])
        columns, across = _between(left, out.shape[2], self.step, values.shape[2])
        needed = np.minimum(np.arange(rows[0], rows[-1] + 2), values.shape[1] - 1)[:, None]
        following = np.minimum(columns + 1, values.shape[2] - 1)
        low, high = values[:, needed, columns], values[:, needed, following]
        lines = np.ascontiguousarray(low + across.astype("f4") * (high - low))
        for band, channel in zip(*np.nonzero(basis), strict=True):
            gain = np.float32(basis[band, channel])
            add_between_rows(lines[channel], rows - rows[0], down.astype("f4"), gain, out[band])

    def owners(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Which of `nodes_of(window)` owns each of the window's rows, and each of its columns."""
        nodes = self.nodes_of(window)
        rows = np.arange(window.top, window.bottom) // self.step - nodes.top
        return rows, np.arange(window.left, window.right) // self.step - nodes.left


def resampled(values: np.ndarray, factor: float, shape: tuple[int, ...]) -> np.ndarray:
    """The same fields on nodes `factor` times closer together."""
    for length in shape[::-1]:
        before, share = _between(0, length, factor, values.shape[-1])
        low = values[..., before]
        high = values.take(before + 1, -1, mode="clip")
        values = (low + share * (high - low)).swapaxes(-1, -2)
    return np.ascontiguousarray(values)


def _between(start: int, count: int, step: float, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    position = (np.arange(start, start + count) + 0.5) / step - 0.5
    before = np.clip(position.astype(np.intp), 0, max(nodes - 2, 0))
    return before, position - before
