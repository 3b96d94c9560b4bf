"""Bring a scene's values to those that a model learned: their scale, their offset, their order.

The evidence is a few small windows, as (band, pixel) floats with NaN for what is missing.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import xarray as xr

from rasterseg.errors import InputError
from rasterseg.mapping.matching import matched_by_name
from rasterseg.mapping.radar import gain_of, least_power
from rasterseg.model.intake import QUANTILES, Conversion, Intake, Profile
from rasterseg.model.model import Model, ModelBand

log = logging.getLogger(__name__)

# Two scenes of one sensor can differ several times over in brightness; units differ by more.
_OTHER_UNITS = 30
# In a band's standard deviations.
_FAR = 5
# What Sentinel-2 adds since baseline 04.00, in counts and as reflectance.
_OFFSETS = 1000.0, 0.1
_PROFILED_PIXELS, _LEAST_PIXELS = 8192, 200
# Another order is suspected if it leaves under the first share of the divergence from the learned
# bands, and saves so many nats per pixel. It is certain if it leaves under the second share, and
# under so many nats per band. Chosen on pairs of real scenes, where bands in order met neither.
_SUSPECTED, _CERTAIN, _SAVED, _CLOSE = 0.4, 0.25, 0.5, 0.5
_MOST_SEARCHED = 16  # bands
_KEEP = "`keep_values=True`"


def profile_of(values: np.ndarray) -> Profile | None:
    """Of the pixels that have every band, if there are enough."""
    values = values[:, np.isfinite(values).all(0) & values.any(0)]
    if values.shape[1] < _LEAST_PIXELS:
        return None
    values = values[:, :: (values.shape[1] // _PROFILED_PIXELS) | 1].astype(float)
    quantiles = np.quantile(values, QUANTILES, axis=1)
    values = values.clip(quantiles[0, :, None], quantiles[-1, :, None])
    centred = values - values.mean(1, keepdims=True)
    covariance = np.einsum("in,jn->ij", centred, centred) / values.shape[1]
    if not (abs(covariance) < 1e29).all():  # A model file holds no such number.
        return None
    return Profile(quantiles, values.mean(1), covariance)


def conversion_for(
    bands: Sequence[ModelBand], intake: Intake, values: np.ndarray, scene: xr.DataArray, source: str
) -> Conversion:
    """What turns the values of a model's own bands into its units and order.

    Bands that were matched by name stay in place. Whatever is not certain is left as it is.
    """
    learned, images = intake.profile, np.flatnonzero([not band.derived for band in bands])
    floors, radar = {}, []
    for column, index in enumerate(images.tolist()):
        quantiles = None if learned is None else learned.quantiles[:, column]
        if floor := least_power(intake.floors.get(bands[index].name), quantiles, values[index]):
            floors[index] = floor
        if floor or bands[index].name in intake.floors:
            radar.append(column)
    conversion = Conversion(tuple(range(len(bands))), (0.0,) * len(bands), floors, {})
    if learned is None or scene.attrs.get("keep_values"):
        return conversion
    if radar:
        indices = images[radar].tolist()
        linear = [index in floors for index in indices]
        gain = gain_of(
            learned.quantiles[:, radar], values[indices], linear, bool(intake.floors), source
        )
        conversion = replace(conversion, gains=dict.fromkeys(indices, gain) if gain != 1 else {})
    if (seen := profile_of(conversion(np.nan, values)[images])) is None:
        return conversion
    offsets, order = np.zeros(len(bands)), np.arange(len(bands))
    found, is_certain = _offsets(learned, seen)
    if found.any() and not radar:
        # A product that could not be calibrated is in counts.
        is_calibrated = "sensor" in scene.attrs and abs(found).max() < 1
        if is_certain and not is_calibrated:
            offsets[images] = found
            advice = f", so that offset is removed; {_KEEP} prevents that"
        else:
            advice = f"; check it for an offset, or confirm them with {_KEEP}"
        log.warning("%s: %s%s", source, _other_level(found), advice)
    movable = np.flatnonzero(~np.array(matched_by_name(bands, scene))[images])
    better, is_certain = _order(learned, seen.mean - offsets[images], seen.covariance, movable)
    if better is not None and is_certain:
        order[images] = images[better]
        log.warning("%s: %s, which is used; %s prevents that", source, _other_order(better), _KEEP)
    return replace(conversion, order=tuple(order.tolist()), offsets=tuple(offsets.tolist()))


def _offsets(learned: Profile, seen: Profile) -> tuple[np.ndarray, bool]:
    """Per band, what seems to have been added to every value; and whether that is certain."""
    shifts = seen.quantiles - learned.quantiles
    # On the same ground all quantiles move alike, whatever the offset.
    if (np.ptp(shifts, axis=0) <= 1e-3 * np.ptp(learned.quantiles, axis=0)).all():
        large = abs(shifts[0]) > 0.1 * np.sqrt(np.diag(learned.covariance))
        return np.where(large, np.median(shifts, axis=0), 0), bool(large.any())
    # On other ground only the dark ends compare, in the bands that may be reflectance.
    for offset, sign in product(_OFFSETS, (1, -1)):
        low, high = (one.quantiles / offset for one in (learned, seen)[::sign])
        optical = (low[0] > -1) & (low[0] < 3) & (high[-1] > 0.36)  # nor bytes or angles
        if optical.sum() < min(3, len(optical)):
            continue
        low, high = low[:, optical], high[:, optical]
        # Only noise and shadow take reflectance under 0, and so the raised values under 1.
        least = low[0].min()
        is_raised = high[0].min() > 0.9 or (least < 0 and high[1].min() > 0.9)
        gap = max(high[0].min(), 1) - max(least, 0) if least < 0 else high[0].min() - least
        # A scene of one bright cover has no dark end to compare.
        is_varied = (np.ptp(high, axis=0) > np.ptp(low, axis=0) / 3).mean() > 0.5
        if is_raised and is_varied and least < 0.8 and abs(gap - 1) < 0.45:
            # Haze and bright ground lift the bands unevenly, which it takes three to show.
            is_even = (abs(high[0] - low[0] - 1) < 0.4).mean() > 0.6
            return sign * offset * optical, is_even and len(optical) > 2
    return np.zeros(len(seen.mean)), False


def _order(
    learned: Profile, mean: np.ndarray, covariance: np.ndarray, movable: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """Another order in which bands are far more like the learned, and whether it is certain.

    Bands that look alike still differ in how they vary together, which the divergence weighs.
    """
    given = np.arange(len(mean))
    variances = np.diag(learned.covariance)
    if len(movable) < 2 or not variances.all():
        return None, False
    ridge = np.diag(1e-3 * variances)
    precision = np.linalg.inv(learned.covariance + ridge)

    def divergence(order: np.ndarray) -> float:
        gap, ratio = mean[order] - learned.mean, precision @ (covariance[order][:, order] + ridge)
        return (gap @ precision @ gap + ratio.trace() - np.linalg.slogdet(ratio)[1] - len(gap)) / 2

    def moved(order: np.ndarray, places: np.ndarray, origins: np.ndarray) -> np.ndarray:
        result = order.copy()
        result[places] = order[origins]
        return result

    ranked = movable[mean[movable].argsort()][learned.mean[movable].argsort().argsort()]
    best = min(given, *(moved(given, movable, o) for o in (movable[::-1], ranked)), key=divergence)
    while len(movable) <= _MOST_SEARCHED:
        swaps = (moved(best, pair, pair[::-1]) for pair in map(np.array, combinations(movable, 2)))
        if (better := min(best, *swaps, key=divergence)) is best:
            break
        best = better
    before, after = divergence(given), divergence(best)
    if after < 1e-6 and before > 1e-4:  # the same ground
        return best, True
    if after < min(_SUSPECTED * before, before - _SAVED):
        return best, after < min(_CERTAIN * before, _CLOSE * len(mean))
    return None, False


def check_bands(model: Model, values: np.ndarray, scene: xr.DataArray, source: str) -> None:
    """Refuse or point out what a conversion has left in doubt, unless the user vouches for it."""
    if scene.attrs.get("keep_values"):
        return
    check_units(model, values, source)
    learned, images = model.intake.profile, model.image_bands
    if learned is not None and (seen := profile_of(values[images])) is not None:
        movable = np.flatnonzero(~np.array(matched_by_name(model.own_bands, scene))[images])
        if (better := _order(learned, seen.mean, seen.covariance, movable)[0]) is not None:
            problem = f"{_other_order(better)}, which is only a guess"
            if not scene.named.all():
                remedy = f"reorder them with `bands`, or confirm them with `band_names` or {_KEEP}"
                raise InputError(source, problem, remedy)
            log.warning("%s: %s, so they are left as they are", source, problem)
    _warn_if_unlike(model, values, source)


def check_units(model: Model, values: np.ndarray, source: str, *, most: bool = False) -> None:
    """Refuse reflectance in 0 to 1 where the model learned counts, and the like.

    With `most`, only if most bands are so far off. Otherwise that is a warning.
    """
    learned, verdicts = model.intake.profile, []
    for column, index in enumerate(model.image_bands):
        own = values[index][np.isfinite(values[index]) & (values[index] != 0)].astype(float)
        if len(own):
            quantiles = None if learned is None else learned.quantiles[:, column]
            verdicts.append(_other_units(model, model.bands[index], quantiles, own))
    problems = [problem for problem in verdicts if problem]
    if len(problems) > (len(verdicts) / 2 if most else 0):
        raise InputError(source, problems[0], f"convert it to the model's units, or give {_KEEP}")
    if problems:
        log.warning("%s: %s; check its units, and any cloud", source, problems[0])


def _other_units(
    model: Model, band: ModelBand, quantiles: np.ndarray | None, values: np.ndarray
) -> str | None:
    """What is wrong with a band's values, if anything."""
    if band.name in model.intake.floors:
        gap = np.median(values) - band.centre
        is_off = abs(gap) - 2 * band.scale > 10 * np.log10(_OTHER_UNITS)
        return (
            f"band {band.name} lies {gap:+.0f} dB from what the model learned" if is_off else None
        )
    found, expected = np.sqrt(np.mean(values**2)), np.hypot(band.centre, band.scale)
    # Cloud makes a cirrus band a hundred times brighter, so the low ends must differ too.
    is_large = found > _OTHER_UNITS * expected and np.quantile(abs(values), 0.1) > 2 * expected
    low = 0 if quantiles is None else abs(quantiles[1])
    is_small = found < expected / _OTHER_UNITS and not 0 < low < 2 * np.quantile(values, 0.9)
    return _other_magnitude(band, found) if is_large or is_small else None


def _warn_if_unlike(model: Model, values: np.ndarray, source: str) -> None:
    """Point out what may be another season, but is more often other units or another order."""
    bands, magnitudes = model.own_bands, _magnitudes(values)
    kept = [i for i, b in enumerate(bands) if not b.derived and np.isfinite(magnitudes[i])]
    if not kept:
        return
    found, scales = magnitudes[kept], np.array([bands[i].scale for i in kept])
    expected = np.hypot([bands[i].centre for i in kept], scales)
    misses = np.abs(found - expected) / scales
    reordered = np.abs(np.sort(found)[expected.argsort().argsort()] - expected) / scales
    if reordered.max() < misses.max() / 3 and misses.max() > 0.4:
        doubt = "the order of the bands"
    elif misses.max() > _FAR:
        doubt = "its units, and any cloud"
    else:
        return
    worst = misses.argmax()
    problem = _other_magnitude(bands[kept[worst]], found[worst])
    log.warning("%s: %s; check %s", source, problem, doubt)


def _other_order(order: np.ndarray) -> str:
    return f"its bands fit the model better in the order {','.join(map(str, order + 1))}"


def _other_level(offsets: np.ndarray) -> str:
    offset = offsets[abs(offsets).argmax()]
    return f"its values lie {abs(offset):.4g} {'above' if offset > 0 else 'below'} those learned"


def _magnitudes(values: np.ndarray) -> np.ndarray:
    """Each band's root mean square; NaN if it has no value."""
    counts = np.isfinite(values).sum(1)
    return np.sqrt(np.nansum(values.astype(float) ** 2, 1) / np.where(counts, counts, np.nan))


def _other_magnitude(band: ModelBand, found: float) -> str:
    learned = f"the model learned it around {np.hypot(band.centre, band.scale):.3g}"
    return f"band {band.name} has values around {found:.3g}, but {learned}"
