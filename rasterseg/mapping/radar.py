"""Read radar on the scale that a model learned: power, amplitude or decibels."""

import logging
from collections.abc import Sequence

import numpy as np

from rasterseg.errors import InputError
from rasterseg.model.intake import QUANTILES

log = logging.getLogger(__name__)

# A reading matches if its median is within so many decibels, and its spread within this ratio,
# which is halfway to the next reading's.
_LEVEL, _SPREAD = 3.0, 2**0.5
_READINGS = {
    2.0: "amplitude where the model learned power",
    0.5: "power where it learned amplitude",
}


def least_power(
    floor: float | None, learned: np.ndarray | None, values: np.ndarray
) -> float | None:
    """A floor, if a band is known in decibels and these values of it are linear.

    It has a `floor` if it was converted in learning, and `learned` are its quantiles then.
    """
    values = _measured(values)
    if not len(values):
        return floor
    if (median := np.median(values)) <= 0:
        return None
    if floor is None and learned is not None and (values > 0).mean() > 0.8:
        lowest, _, middle, high, _ = learned
        # Backscatter lies under 0 dB, where no other units turn into small positive numbers.
        if -40 < middle < -3 and high < 3 and median < 1:
            return float(10 ** (max(lowest, -60) / 10) / 4)
    return floor


def gain_of(
    learned: np.ndarray,
    values: np.ndarray,
    linear: Sequence[bool],
    was_linear: bool,
    source: str,
) -> float:
    """The factor on radar's decibels. Amplitude, taken for power, has half as many.

    `learned` are (quantile, band), and `values` (band, pixel), of which some are `linear`.
    """
    columns = {}
    for index, own in enumerate(map(_measured, values)):
        if len(own):
            own = 10 * np.log10(np.maximum(own, own[own > 0].min())) if linear[index] else own
            columns[index] = np.quantile(own, QUANTILES)
    if not columns:
        return 1.0
    # Means over the bands, whose order may yet change.
    seen, known = np.mean([*columns.values()], 0), learned[:, list(columns)].mean(1)
    gains = [1.0, *[2.0] * all(linear), *[0.5] * was_linear]
    near = [gain for gain in gains if abs(gain * seen[2] - known[2]) < _LEVEL]
    spread, usual = seen[3] - seen[1], known[3] - known[1]
    matching = [gain for gain in near if usual / _SPREAD < gain * spread < usual * _SPREAD]
    # A part of the ground, such as a lake, lies within what was learned.
    possible = [gain for gain in gains if known[0] - 1 < gain * seen[2] < known[-1] + 1]
    if was_linear and any(linear):  # As it was learned, unless that is far off.
        if 1 in near:
            return 1.0
        if not matching and (others := near if 1 in possible else possible):
            message = "%s: may be %s; convert it if so, or else give `keep_values=True`"
            log.warning(message, source, _READINGS[others[0]])
        matching = matching or [1.0]
    if len(found := matching or possible) != 1:
        problem = (
            "is radar in other units than were learned, and does not tell power from amplitude"
        )
        raise InputError(source, problem, "convert it to the model's units")
    if found[0] != 1:
        message = "%s: is taken for %s; `keep_values=True` prevents that"
        log.warning(message, source, _READINGS[found[0]])
    return found[0]


def _measured(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values) & (values != 0)]
