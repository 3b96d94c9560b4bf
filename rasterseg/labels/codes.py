"""What the user knows about the scene: for each pixel, the classes that it may have."""

from dataclasses import dataclass

import dask.array as da
import numpy as np

from rasterseg.raster.legend import Legend

BLOCK = 256
MAX_CLASSES = 64


@dataclass(frozen=True, eq=False)
class Labels:
    """Labels on a scene's grid. Each pixel has a code, which stands for a set of classes.

    Attributes
    ----------
    legend
        The classes, sorted by value.
    permits
        Boolean (codes, classes). Code 0 is unlabelled and permits every class, codes 1 to K are
        the single classes in legend order, and later codes are sets such as "glacier|lake".
    codes
        Lazy (y, x) unsigned integers.
    counts
        (block rows, block columns, codes): pixels per code in each block of `BLOCK` pixels a side.
    source
        Where the labels came from, for messages.
    named
        Whether the classes have names, and not only numbers.
    """

    legend: Legend
    permits: np.ndarray
    codes: da.Array
    counts: np.ndarray
    source: str
    named: bool
