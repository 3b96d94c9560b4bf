"""What comes between a scene's values and those that a model works on."""

from dataclasses import dataclass

import msgspec
import numpy as np

from rasterseg.raster.nodata import as_floats

QUANTILES = 0.005, 0.1, 0.5, 0.9, 0.995


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The image bands of a scene, in the few windows that are looked at."""

    quantiles: np.ndarray  # (`QUANTILES`, band)
    mean: np.ndarray
    covariance: np.ndarray


class LeftOut(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A band that says nothing of the classes. Other scenes may have it or not."""

    position: int
    name: str
    derived: bool
    named: bool


class Intake(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a model knows of the bands that it was given."""

    left_out: tuple[LeftOut, ...] = ()
    floors: dict[str, float] = {}  # the least power of each band that was turned into decibels
    profile: Profile | None = None  # of the first scene


@dataclass(frozen=True)
class Conversion:
    """Of one scene: offsets are subtracted, bands put in order, and power turned into decibels."""

    order: tuple[int, ...]
    offsets: tuple[float, ...]
    floors: dict[int, float]
    gains: dict[int, float]  # on decibels, between amplitude and power

    @property
    def is_idle(self) -> bool:
        changes = self.floors or self.gains or any(self.offsets)
        return not changes and list(self.order) == sorted(self.order)

    def __call__(self, nodata: float, block: np.ndarray) -> np.ndarray:
        """Float32, with NaN for `nodata`."""
        values = as_floats(block[list(self.order)], nodata)
        for index, source in enumerate(self.order):
            values[index] -= np.float32(self.offsets[source])
            gain = self.gains.get(index, 1)
            if floor := self.floors.get(index):
                # Removing thermal noise leaves powers of 0 and less.
                least = np.float32(floor ** (1 / gain))
                values[index] = 10 * np.log10(np.maximum(values[index], least))
            if gain != 1:
                values[index] *= np.float32(gain)
        return values
