"""Helpers for the stored forms of classifiers.

A stored form is a tagged struct whose fields are the file format, so they never change. Kernels
trust their shapes, so its `load` raises ValueError for anything inconsistent.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np


class ModelShape(NamedTuple):
    """What a stored classifier must agree with."""

    segments: int
    bands: int
    image_bands: np.ndarray


def copy_as[T](kind: type[T], struct: msgspec.Struct, **changes: Any) -> T:
    """A struct's fields in another type."""
    return kind(**msgspec.structs.asdict(struct) | changes)


def require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest")


def is_partition(first: np.ndarray, groups: int, members: int) -> bool:
    """Whether `first[g]:first[g + 1]` gives each group at least one of the members."""
    shaped = first.dtype.kind == "i" and first.shape == (groups + 1,)
    return shaped and first[0] == 0 and first[-1] == members and bool((np.diff(first) > 0).all())
