"""Which bands cannot be learned from as they are: flags, constants, and radar in linear power."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from rasterseg.model.intake import Intake, LeftOut
from rasterseg.model.model import ModelBand
from rasterseg.model.tile import Tile
from rasterseg.raster.nodata import as_floats
from rasterseg.sampling.sample import Sample

log = logging.getLogger(__name__)

_QUALITY = re.compile(r"(.*[_ ])?(qa\d*|bqa|scl|fmask|msk|quality)([_ ].*)?", re.IGNORECASE)
_RADAR = re.compile(r"(.*[_ ])?([hv]{2}|(sigma|gamma|beta)_?0)([_ ].*)?", re.IGNORECASE)
_MOST_FLAGS = 8  # distinct values
_REVIEWED_PIXELS = 8000
# The median step in ln(power) between neighbours. It is 0.15 with 80 looks.
_SPECKLE = 0.15


def review_bands(bands: Sequence[ModelBand], sample: Sample) -> Intake:
    """The bands to leave out, and those to take in decibels, by the sample of the scenes."""
    pairs = np.concatenate(
        [_neighbours(t, len(bands), len(sample.areas)) for _, t in sample.areas], 2
    )
    levels = [len(np.unique(row[np.isfinite(row)])) for row in pairs[0]]
    has_measurements = max(levels) > 4 * _MOST_FLAGS
    reasons = {}
    for index, band in enumerate(bands):
        few = has_measurements and levels[index] <= _MOST_FLAGS
        if band.named and _QUALITY.fullmatch(band.name):
            reasons[index] = "it is a quality band"
        elif _is_constant(sample, index):
            reasons[index] = "it has one value wherever it was learned from"
        elif few and sample.patches and _is_flag(sample, index):
            reasons[index] = "it holds flags that tell no class from another"
    if all(index in reasons or band.derived for index, band in enumerate(bands)):
        reasons = {}
    for index, reason in reasons.items():
        log.info("Leaving out the band %s: %s.", bands[index].name, reason)
    left_out = [LeftOut(i, bands[i].name, bands[i].derived, bands[i].named) for i in reasons]
    images = [i for i, band in enumerate(bands) if not band.derived and i not in reasons]
    return Intake(tuple(left_out), _floors([bands[i] for i in images], pairs[:, images]))


def _floors(bands: Sequence[ModelBand], pairs: np.ndarray) -> dict[str, float]:
    """The least power of each band that is radar on a linear scale."""
    floors, counts = {}, []
    for band, own in zip(bands, pairs.swapaxes(0, 1), strict=True):
        is_named = band.named and bool(_RADAR.fullmatch(band.name))
        if floor := _least_power(own, is_named):
            floors[band.name] = floor
            if not is_named and not (np.nan_to_num(own) % 1).any():
                counts.append(band.name)
    if len(floors) < len(bands):  # Among other bands, noisy counts are seldom radar.
        floors = {name: floor for name, floor in floors.items() if name not in counts}
    if floors:
        log.info("Taking %s in decibels, as radar on a linear scale.", ", ".join(floors))
    return floors


def _neighbours(tile: Tile, bands: int, tiles: int) -> np.ndarray:
    """(2, band, pixel): some pixels, and those that follow them."""
    flat = tile.block[:bands].reshape(bands, -1)
    index = np.arange(0, flat.shape[1], (flat.shape[1] * tiles // _REVIEWED_PIXELS) | 1)
    return as_floats(np.stack([flat.take(index + i, 1, mode="clip") for i in (0, 1)]), tile.nodata)


def _taught(tile: Tile, band: int) -> tuple[np.ndarray, np.ndarray]:
    """A band's values at the labelled pixels, or without labels at all, and their codes."""
    codes = np.ones(tile.window.shape, np.uint8) if tile.codes is None else tile.codes
    values = tile.block[band]
    kept = (codes > 0) & np.isfinite(values) & (values != tile.nodata)
    return values[kept], codes[kept]


def _is_constant(sample: Sample, band: int) -> bool:
    found: set[float] = set()
    for _, tile in sample.patches or sample.areas:
        if len(values := _taught(tile, band)[0]):
            found |= {values.min().item(), values.max().item()}
        if len(found) > 1:
            break
    return len(found) == 1


def _is_flag(sample: Sample, band: int) -> bool:
    """Whether most pixels of every class have one and the same value."""
    parts = (_taught(tile, band) for _, tile in sample.patches)
    values, codes = map(np.concatenate, zip(*parts, strict=True))
    if not len(values):
        return False
    counts = np.bincount(codes)
    return bool((2 * np.bincount(codes, values == np.median(values)) > counts)[counts > 0].all())


def _least_power(pairs: np.ndarray, is_named: bool) -> float | None:
    """A floor for a band, if it is radar on a linear scale.

    Unless its name says radar, it must be skewed to the right, with noise that is as strong as
    speckle and in proportion to the level.
    """
    pairs = pairs[:, (np.isfinite(pairs) & (pairs != 0)).all(0)].astype(float)
    positive = (pairs > 0).all(0)
    if positive.sum() < max(200, 0.8 * len(positive)):
        return None
    logs = np.log(pairs[:, positive])
    levels, steps = logs.mean(0), abs(logs[0] - logs[1])
    if not is_named and np.median(steps) < _SPECKLE:
        return None
    least, low, middle, high, most = np.exp(np.quantile(logs[0], [0.001, 0.01, 0.5, 0.99, 0.999]))
    if most <= 255 and not (pairs % 1).any():  # A picture was stretched already.
        return None
    if is_named:  # Decibels that were packed into positive numbers have a narrow range.
        is_linear = most < 1 or most > 4 * least
    else:
        quartiles = np.quantile(levels, [0.25, 0.75])
        ends = np.median(steps[levels <= quartiles[0]]), np.median(steps[levels >= quartiles[1]])
        is_speckled = max(_SPECKLE, max(ends) / 2.5) < min(ends)
        is_linear = is_speckled and high - middle > 1.3 * (middle - low)
    return float(np.float32(least / 4)) if is_linear else None
