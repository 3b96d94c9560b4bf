"""Rectangles of pixels, and their arithmetic."""

from collections.abc import Iterator
from types import EllipsisType
from typing import NamedTuple

# Chunks are whole cells of this side, and sums are taken cell by cell.
CELL = 128


class Window(NamedTuple):
    """Rows `top:bottom` and columns `left:right` of a raster."""

    top: int
    bottom: int
    left: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Window:
        """All of an array whose last axes are (y, x)."""
        return cls(0, shape[-2], 0, shape[-1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[EllipsisType, slice, slice]:
        """The index of this window in the whole raster."""
        return ..., slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: Window) -> tuple[EllipsisType, slice, slice]:
        """The index of this window in an array that covers `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return ..., rows, slice(self.left - outer.left, self.right - outer.left)

    def grown(self, depth: int) -> Window:
        return Window(self.top - depth, self.bottom + depth, self.left - depth, self.right + depth)

    def moved(self, down: int, across: int) -> Window:
        return Window(self.top + down, self.bottom + down, self.left + across, self.right + across)

    def flipped(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> Window:
        """The same pixels, once the raster is reversed along the axes -2 or -1."""
        height, width = shape[-2:]
        rows = (height - self.bottom, height - self.top) if -2 in axes else self[:2]
        columns = (width - self.right, width - self.left) if -1 in axes else self[2:]
        return Window(*rows, *columns)

    def __and__(self, other: Window) -> Window:
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, max(top, bottom), left, max(left, right))

    def cells(self, side: int) -> Iterator[Window]:
        """The parts of this window in each square of the global pattern with that side."""
        for top in range(self.top // side * side, self.bottom, side):
            for left in range(self.left // side * side, self.right, side):
                yield Window(top, top + side, left, left + side) & self
