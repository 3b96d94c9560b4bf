"""Whether Sentinel-2's counts hold the 1000 that ESA has added since baseline 04.00.

Archives remove it or not as they convert the files, and often say the opposite, or nothing.
"""

from collections.abc import Mapping
from enum import Enum, auto

import numpy as np

from rasterseg.io.band import Band
from rasterseg.io.packing import sample_of

_VISIBLE = ("blue", "green", "red")
_INFRARED = ("nir", "nir08", "cirrus", "swir1", "swir2")
# With the offset, this is a reflectance of -0.02, which only visible bands reach, in shadow.
_TOO_DARK = 800
_ZERO = 950
_BLACK = 1200
_DARK = 1600
_CLEAR_SKY = 1100  # in the cirrus band, which hardly sees the ground


class Offset(Enum):
    absent = auto()
    likely = auto()  # Haze looks the same.
    certain = auto()


def shown_offset(bands: Mapping[str, Band]) -> Offset | None:
    """By the darkest ground in bands, given by name. None for desert, snow or cloud throughout."""
    floors = {}
    for name in (*_INFRARED, *_VISIBLE):
        if name in bands and len(counts := sample_of(bands[name])):
            if np.median(counts) < 2 and counts.dtype.kind == "f":
                counts = counts * 1e4
            floors[name], quartile = np.quantile(counts, (0.01, 0.25))
            if (quartile if name in _VISIBLE else floors[name]) < _TOO_DARK:
                return Offset.absent
    infrared = [floors[name] for name in _INFRARED if name in floors]
    # Such shadow is black in the infrared too.
    if min(floors.values(), default=np.inf) < _TOO_DARK and max(infrared, default=np.inf) > _BLACK:
        return Offset.absent
    least = min(infrared, default=np.inf)
    if least < _ZERO:
        return None
    green, red = (floors.get(name, np.nan) for name in ("green", "red"))
    # Water, shadow and plants are darker than 0.1, unlike the darkest of a desert.
    dark = np.fmin(green, red) < _DARK and (least < _DARK or red < green)
    water = least < _BLACK and floors.get("nir", floors.get("nir08", np.inf)) < green
    if floors.get("cirrus", np.inf) < _CLEAR_SKY or (dark and water):
        return Offset.certain
    return Offset.likely if dark else None
