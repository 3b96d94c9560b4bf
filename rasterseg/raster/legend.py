"""Classes as the user knows them: a value in the map, a name and a colour."""

from collections.abc import Sequence

import msgspec
import numpy as np


class MapClass(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One class. A class known only by its number is named by it, as in "3"."""

    value: int
    name: str
    color: str | None = None  # "#rrggbb"; None leaves the choice to the writer

    @property
    def is_named(self) -> bool:
        return self.name != str(self.value)


Legend = tuple[MapClass, ...]


def label_dtype(legend: Sequence[MapClass]) -> np.dtype:
    """The narrowest integer type that holds every value below its maximum, which is nodata."""
    values = [entry.value for entry in legend]
    return np.result_type(np.min_scalar_type(min(values)), np.min_scalar_type(max(values) + 1))
