"""The scenes that a model learns from: matched, sampled, and brought to common units."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import xarray as xr

from rasterseg.classifiers.families import family_of
from rasterseg.errors import InputError
from rasterseg.features.table import Features
from rasterseg.labels.codes import Labels, recoded
from rasterseg.mapping.features import available_features, bands_of_scene
from rasterseg.mapping.fingerprint import Preview, array_token, preview
from rasterseg.mapping.matching import MatchedScene, matched_scene
from rasterseg.mapping.units import conversion_for, profile_of
from rasterseg.model.intake import Conversion, Intake
from rasterseg.model.model import ModelBand
from rasterseg.options import Options
from rasterseg.raster.legend import Legend
from rasterseg.raster.nodata import as_floats
from rasterseg.sampling.review import review_bands
from rasterseg.sampling.sample import Sample, draw_sample, observed
from rasterseg.scenes.arrays import name_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    """Scenes with the same bands and classes, and their sample."""

    first: xr.DataArray  # the first scene with the bands in use, for their names and its own
    scenes: list[MatchedScene]
    legend: Legend
    sample: Sample

    @property
    def features(self) -> Features | None:
        maker = self.scenes[0].preparation.features
        return maker.features if maker else None

    @property
    def bands(self) -> tuple[ModelBand, ...]:
        """With the features."""
        return bands_of_scene(self.first, self.features)


@dataclass(frozen=True)
class TrainingScenes:
    """Scenes as a model is to see them."""

    scenes: list[MatchedScene]  # with their features
    lesson: Lesson
    intake: Intake
    tokens: list[str]  # of the scenes before their conversion
    conversions: list[Conversion]
    previews: list[Preview]  # of the lesson's scenes


def training_scenes(
    arrays: Sequence[xr.DataArray],
    labels: Sequence[Labels | None],
    legend: Legend,
    features: Features | None,
    chosen: Options,
    *,
    for_corrector: bool,
) -> TrainingScenes:
    """Review the bands on a sample. Only if that changes anything are the scenes read again.

    A corrector's lesson has no features.
    """

    def matched(bands: Sequence[ModelBand], first: xr.DataArray) -> list[MatchedScene]:
        own = None if features is None else available_features(first, features)
        return [matched_scene(bands, *pair, own) for pair in zip(arrays, labels, strict=True)]

    def taught(scenes: list[MatchedScene]) -> list[MatchedScene]:
        return [one.without_features() if for_corrector else one for one in scenes]

    first, bands = arrays[0], list(bands_of_scene(arrays[0]))
    scenes = matched(bands, first)
    lesson = draw_lesson(first, taught(scenes), legend, chosen)
    intake = review_bands(bands, lesson.sample)
    if intake.left_out:
        for one in intake.left_out:
            bands[one.position] = msgspec.structs.replace(bands[one.position], used=False)
        first = first.isel(band=[i for i, band in enumerate(bands) if band.used])
        scenes = matched(bands, first)
    bands = [band for band in bands if band.used]
    tokens = list(map(array_token, scenes, arrays, strict=True))
    conversions, previews = [], []
    for index, array in enumerate(arrays):
        seen = preview(taught(scenes)[index], array)
        conversions.append(conversion_for(bands, intake, seen.values, array, name_of(array)))
        if not conversions[-1].is_idle:
            scenes[index] = scenes[index].converted(conversions[-1])
            seen = preview(taught(scenes)[index], array)
        previews.append(seen)
        if index == 0:
            profile = profile_of(seen.values[[not band.derived for band in bands]])
            intake = msgspec.structs.replace(intake, profile=profile)
    if intake.left_out or not all(one.is_idle for one in conversions):
        lesson = draw_lesson(first, taught(scenes), lesson.legend, chosen)
    return TrainingScenes(scenes, lesson, intake, tokens, conversions, previews)


def draw_lesson(
    first: xr.DataArray, scenes: Sequence[MatchedScene], legend: Legend, chosen: Options
) -> Lesson:
    """Draw the sample. A class without an observed pixel is left out."""
    images, source = np.flatnonzero(~first.derived.values), name_of(first)
    scenes = [replace(one, labels=one.labels and recoded(one.labels, legend)) for one in scenes]
    sample = draw_sample(scenes, images, chosen.seed or 0, family_of(chosen).sample)
    labels = next((scene.labels for scene in scenes if scene.labels), None)
    if labels is None:
        _check_observed(sample, images, len(legend), source)
    elif not (usable := sample.usable(images, len(legend))).all():
        if not usable.any():
            bare = [one.without_labels().without_features() for one in scenes if one.labels]
            _check_observed(draw_sample(bare, images, 0), images, 1, source)
        return draw_lesson(first, scenes, _without_unseen(legend, usable, labels.source), chosen)
    _check_varies(sample, source)
    return Lesson(first, scenes, legend, sample)


def _check_observed(sample: Sample, images: np.ndarray, least: int, source: str) -> None:
    pixels = sum(observed(tile, images).sum() for _, tile in sample.areas)
    if not pixels:
        problem = "has no observed pixels: every value is NaN, nodata or masked"
        raise InputError(source, problem, "check the file, its nodata and any mask")
    if pixels < least:
        problem = f"has fewer observed pixels ({pixels}) than classes to find"
        raise InputError(source, problem, "check its size, its nodata and any mask")


def _check_varies(sample: Sample, source: str) -> None:
    low = high = np.array(np.nan)
    for _, tile in (*sample.areas, *sample.patches):
        values = as_floats(tile.block, tile.nodata)
        low = np.fmin(low, np.fmin.reduce(values, axis=(1, 2)))
        high = np.fmax(high, np.fmax.reduce(values, axis=(1, 2)))
        if (low < high).any():
            return
    raise InputError(source, "every pixel sampled has the same value", "check the file and `bands`")


def _without_unseen(legend: Legend, usable: np.ndarray, source: str) -> Legend:
    unseen = ", ".join(entry.name for entry, n in zip(legend, usable, strict=True) if not n)
    if np.count_nonzero(usable) < 2:
        problem = f"the labels of {unseen} lie only on nodata or masked pixels"
        raise InputError(source, problem, "label two classes where the image has data")
    log.warning("%s: leaving out %s, which has no label on observed pixels", source, unseen)
    return tuple(entry for entry, count in zip(legend, usable, strict=True) if count)
