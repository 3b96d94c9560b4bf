"""Tell fill that a file does not declare from measurements that merely end at the same number.

Shadow, saturation and sea level are reached by degrees, so the pixels beside them come close to
their value. Fill is cut into ordinary ground. A sample of the raster shows which it is, and the
reader then finds the fill pixel by pixel.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasterseg.errors import redacted
from rasterseg.io.band import Band, Fill
from rasterseg.io.read.areas import beside, collar, cut_areas, is_straight
from rasterseg.io.read.sample import LEAST, Sample
from rasterseg.raster.nodata import storable

log = logging.getLogger(__name__)

_LEAST_AREA = 200
_SATURABLE = (("uint8", 255), ("uint16", 65535))
_SLIVER = 0.02
_MOST_STRIPES = 1 / 3  # of a band. The ground between rows of trees or vines is more.


def with_fill(bands: Sequence[Band], together: bool = True) -> list[Band]:
    """The bands of an image, knowing their fill. They are of one date if they go `together`."""
    result = list(bands)
    # A file of several bands is judged alone, as it may have been masked or padded alone.
    counts = Counter(band.path for band in bands)
    keys = [(b.date, b.grid, counts[b.path] > 1 and b.path) for b in bands]
    left = list(range(len(bands)))
    while left:
        group = [i for i in left if keys[i] == keys[left[0]]]
        left = [i for i in left if i not in group]
        for i, band in zip(group, _of_one_grid([bands[i] for i in group], together), strict=True):
            result[i] = band
    return result


def _of_one_grid(bands: list[Band], together: bool) -> list[Band]:
    name = redacted(bands[0].path)
    sample, saturation = _sampled(bands)
    if saturation is not None:
        bands = [replace(b, nodata=None) if b.nodata == saturation else b for b in bands]
    found: list[list[Fill]] = [[] for _ in bands]
    seen = []
    for value in sample.suspects:
        able = [i for i, b in enumerate(bands) if storable(value, b.dtype) not in (None, b.nodata)]
        fills, is_seen = _fills(sample, able, value, together, value == saturation)
        for i, fill in fills.items():
            found[i].append(fill)
        seen += [value] * is_seen
        if value == saturation:
            message = "%s: its nodata %g is also saturation, which is kept; `nodata=%g` hides it"
            log.warning(message, name, value, value)
        elif is_seen:
            # Exports are often a row or two short, which is not worth a warning.
            is_sliver = all(sample.filled(i, fill).mean() < _SLIVER for i, fill in fills.items())
            message = "%s: taking %g as nodata, as it is fill; `nodata='none'` keeps it"
            log.log(logging.INFO if is_sliver else logging.WARNING, message, name, value)
        elif value == 255 and able and sample.measured and sample.corners(value) == 4:
            log.warning("%s: its corners are white, but so is its ground; `mask` hides them", name)
    if not any(found):
        return bands
    spare = _spare(sample, found, seen)
    return [replace(b, fill=tuple(f), spare=spare) for b, f in zip(bands, found, strict=True)]


def _sampled(bands: list[Band]) -> tuple[Sample, float | None]:
    """The sample, and the declared nodata if it is also the value at which the sensor saturates."""
    tops = [i for i, b in enumerate(bands) if (b.dtype, b.nodata) in _SATURABLE]
    stored = [replace(b, nodata=None) if i in tops else b for i, b in enumerate(bands)]
    sample = Sample(stored)
    some = sample.planes[:: max(1, len(bands) - 1)]
    if not sample.is_whole and max((some == value).mean() for value in (0, 255)) > _SLIVER:
        sample = Sample(stored, per_axis=5)  # These are worth a closer look.
    for i in tops:
        if i in sample.measured and _saturates(sample, i, top := float(bands[i].nodata or 0)):
            return sample, top
    for i in tops:
        sample.planes[i][sample.planes[i] == bands[i].nodata] = np.nan
    return sample, None


def _saturates(sample: Sample, band: int, value: float) -> bool:
    """Whether a band's measurements run into the value."""
    if not sample.holds(band, value):
        return False
    plane = sample.planes[band]
    # A writer that keeps the value free piles saturation up just below it.
    counts = np.unique(plane[plane < value], return_counts=True)[1]
    if counts[-1] >= max(3 * counts[-2], LEAST):
        return False
    # Apart from a collar, which is the same in every band.
    others = [i for i in sample.measured if i != band][:3]
    every = sample.held([band, *others], value) if others else np.zeros(plane.shape, bool)
    found = sample.about([band], value, every)
    if found.count < LEAST:
        return False
    alone = (plane == value) & ~every
    bright = [(sample.planes[i][alone] > sample.quantile(i, 0.5)).mean() > 0.9 for i in others]
    return any(bright) or bool(found.close and found.close_beside > found.by_chance)


def _fills(
    sample: Sample, bands: list[int], value: float, together: bool, is_declared: bool
) -> tuple[dict[int, Fill], bool]:
    """How each band is to be searched for the value, and whether the sample has any such fill."""
    if sample.is_whole and not any(sample.holds(i, value) for i in bands):
        return {}, False
    measured = [i for i in bands if i in sample.measured]
    fills: dict[int, Fill] = {}
    shared = None  # the fill that all bands have in common
    if together and value == 0 and len(measured) == 1 and _may_be_bare(sample, *measured):
        return {}, False
    if together and measured:
        # A few bands stand for all, as each may be a file of its own.
        some = sorted({measured[0], measured[len(measured) // 2], measured[-1]})
        if fill := _common_fill(sample, some, value, is_declared):
            fills = dict.fromkeys(bands, fill)
            shared = held if (held := sample.held(some, value)).any() else None
    if value == 255 or is_declared:
        return fills, shared is not None
    searched = [
        i
        for i in (bands if value < 0 else measured)
        if not sample.is_whole or sample.holds(i, value)
    ]
    each = {i: sample.about([i], value, shared) for i in searched}
    clear = {i for i, e in each.items() if not e.close and (e.solid or (e.count and value < 0))}
    if value == 0:
        clear = {i for i in clear if not sample.is_dark_beside(i, shared)}
    if value == 0 and together:
        # In a band or two, 0 is a height or a count, unless it has the shape of fill.
        cut = {i: e.count for i, e in each.items() if i in clear or e.is_cut}
        alike = Counter(cut.values())
        for i in [i for i, e in each.items() if e.count]:
            if i not in cut or not (alike[cut[i]] > 2 or _is_stripe_or_sliver(sample, i, shared)):
                del each[i]
        clear &= each.keys()
    is_seen = bool(clear) or shared is not None
    is_all_fill = is_seen and not any(fill.within is not None for fill in fills.values())
    for i, found in each.items():
        # Once fill is known, its edge may differ from band to band.
        follows = is_all_fill and (found.is_cut or not (found.count or sample.is_whole))
        unseen = not (sample.is_whole or found.close or found.count) and (value < 0 or not together)
        if i in clear or follows or unseen:
            fills[i] = Fill(value)
    return fills, is_seen


def _is_stripe_or_sliver(sample: Sample, band: int, shared: np.ndarray | None) -> bool:
    """Whether a band's own zeros are, apart from the fill that all bands share."""
    plane = sample.planes[band]
    zeros = plane == 0
    own = zeros if shared is None else zeros & ~shared
    if own.mean() < 2 * _SLIVER:
        outer = sample.edges() | np.isnan(plane) | (zeros & ~own)
        for _ in range(min(16, min(sample.bands[0].grid.shape) // 20)):
            outer |= beside(outer)
        if outer[own].mean() > 0.9:
            return True
    return own.mean() < _MOST_STRIPES and is_straight(zeros, beside(own) & (np.abs(plane) > 0))


def _may_be_bare(sample: Sample, band: int) -> bool:
    """Whether the zeros of a lone band may be ground without trees, say, and not masked cloud."""
    plane = sample.planes[band]
    zeros = plane == 0
    if sample.quantile(band, 0.02) < 0:
        return False
    if not zeros.any():
        return True
    # A collar, whatever its outline, has an edge or two in each row.
    edges = np.diff(zeros).sum(axis=-1)
    if sample.corners(0) >= 2 and zeros.mean() < 0.75 and edges.sum() < 3 * (edges > 0).sum():
        return False
    if _is_stripe_or_sliver(sample, band, None) or is_straight(zeros, beside(zeros) & (plane > 0)):
        return False
    if zeros.mean() > _SLIVER and sample.about([band], 0).is_cut:
        name = redacted(sample.bands[band].path)
        log.warning("%s: keeping its areas of 0; if they are fill, `nodata=0` hides them", name)
    return True


def _common_fill(sample: Sample, bands: list[int], value: float, is_declared: bool) -> Fill | None:
    """The fill of the pixels that hold the value in all of these bands."""
    fill = Fill(value, tuple(sample.bands[i] for i in bands))
    found = sample.about(bands, value)
    if value == 0 and len(bands) > 1 and (found.count or not sample.is_whole):
        # However dark the ground, bands that are not clipped at 0 never meet there.
        is_sudden = not found.count or found.close_beside < 0.8
        if is_sudden and not any(sample.may_be_clipped(i, bands) for i in bands):
            return fill
    if not found.count:
        # What lies outside the sample is fill if nothing in it comes close.
        return None if sample.is_whole or found.close or value in (255, 9999, 99999) else fill
    corners = sample.corners(value)
    if value > 0:
        is_collar = corners >= 3
        if found.is_cut and (is_declared or not found.close or corners >= 2):
            return fill
    else:
        bare = all(b.nodata is None and not (b.alpha or b.masked) for b in sample.bands)
        is_collar = bare and corners >= (2 if value == 0 and len(sample.bands) == 1 else 1)
        if found.is_cut or not found.close:
            return fill
    if not sample.is_whole:
        return fill if is_collar and (value <= 0 or is_declared) else None
    if found.count < _LEAST_AREA and not is_collar:
        return None
    # Measurements hold the value too, so each area is judged alone.
    held = sample.held(bands, value)[0]
    others = np.isfinite(sample.planes[bands[0], 0]) & ~held
    if value <= 0:
        # One band may fall to zero at a shore. It is rare for all to do so at once.
        most = max(found.by_chance, 0.3 if len(bands) > 1 else 0)
        area = cut_areas(held, others, sample.close(bands, value)[0], most, is_collar)
    else:
        area = collar(held, others) if is_collar else np.zeros_like(held)
    return replace(fill, within=np.packbits(area, 1)) if area.any() else None


def _spare(sample: Sample, fills: list[list[Fill]], seen: list[float]) -> int | None:
    """A number of the bands' type that no measurement in the sample has."""
    if np.dtype(dtype := sample.bands[0].dtype).kind not in "iu":
        return None
    for value in (*seen, np.iinfo(dtype).min, np.iinfo(dtype).max):
        for i, own in enumerate(fills):
            if sample.holds(i, value):
                real = sample.planes[i] == value
                for fill in (fill for fill in own if fill.value == value and fill.within is None):
                    real &= ~sample.filled(i, fill)
                if real.any():
                    break
        else:
            return int(value)
    return None
