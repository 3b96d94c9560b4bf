"""Learn a model from one scene or several."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xarray as xr

from rasterseg.chunked.cache import caching
from rasterseg.classifiers.families import family_of, options_for_family
from rasterseg.declarations import take
from rasterseg.errors import InputError, option
from rasterseg.features.table import Features
from rasterseg.io.digests import digest_of
from rasterseg.io.sources import beside, files_among
from rasterseg.io.transaction import files_behind
from rasterseg.labels.codes import Labels, merged_legend, recoded
from rasterseg.labels.open import open_labels
from rasterseg.learning.em import State
from rasterseg.learning.inputs import FitInputs
from rasterseg.learning.learn import learn as learn_model
from rasterseg.learning.rare import warn_of_lost_classes
from rasterseg.learning.shading.settings import checked_shading, corrector_options
from rasterseg.learning.teaching import Lesson, draw_lesson, training_scenes
from rasterseg.mapping.features import bands_of_scene
from rasterseg.mapping.fingerprint import fingerprint
from rasterseg.mapping.matrices import Table, class_index, pairwise_weights
from rasterseg.mapping.passes import check_reach
from rasterseg.model.inference import Inference
from rasterseg.model.model import Model, ModelBand, Report
from rasterseg.options import (
    MAX_SEGMENTS,
    LabelOptions,
    Options,
    parse_options,
    warn_of_idle_options,
)
from rasterseg.raster.legend import Legend, MapClass
from rasterseg.sampling.sample import Sample, usable_counts, with_scaling
from rasterseg.scenes.arrays import as_scene, name_of
from rasterseg.tuning.smoothing import first_inference


def fit(
    scene: xr.DataArray | Sequence[xr.DataArray],
    labels: Any = None,
    *,
    classes: int | None = None,
    features: Features | None = None,
    segments: Mapping[str | int, int] | None = None,
    pairwise: Table | None = None,
    **options: Any,
) -> Model:
    """Learn the classes' distributions, the shading and how much to smooth.

    Parameters
    ----------
    scene
        (band, y, x), from `open_scene` or any other source. Several scenes give one model.
    labels
        Whatever `open_labels` takes. With several scenes: one source for all, or a list with one
        (or None) per scene. With one scene, a list of files is read as one. Labels
        constrain learning; they do not pin the map.
    classes
        Without labels, the number of classes to find.
    features
        Context to learn from, as far as the first scene can give it. The model keeps the record,
        and `segment` computes them again.
    segments
        Segments per class, by name or value, where a class has more than one.
    pairwise
        Weights of neighbouring classes, in place of the Potts prior.
    **options
        Those of `open_labels`, and the command line's options of learning and inference, as in
        `shading="shared"` or `fit_on="all"`. What is left out is chosen from the data.

    Examples
    --------
    >>> model = fit(scene, labels="training.tif", shading="shared")
    >>> model.report.held_out_accuracy > 0.9
    True
    """
    label_options = take(options, LabelOptions)
    chosen = parse_options(options)
    warn_of_idle_options(chosen, chosen.method or "bp")
    if (labels is None) == (classes is None):
        raise InputError(None, "", "give either `labels` or `classes`, the number to find")
    chosen = options_for_family(chosen, classes is None)
    for name in ("prior_weight", "unlabelled_weight", "slack", "refinements"):
        if labels is None and getattr(chosen, name) is not None:
            raise InputError(None, f"{option(name)} needs `labels`", "leave it out")
    given: Any = scene if isinstance(scene, list | tuple) else [scene]
    if not given:
        raise InputError(None, "the list of scenes is empty", "give at least one")
    arrays = [as_scene(one) for one in given]
    bands = bands_of_scene(arrays[0])
    if all(band.derived for band in bands):
        raise InputError(name_of(arrays[0]), "has no image band, only derived ones")
    for array in arrays:
        check_reach(first_inference(chosen), array.shape)
    if classes is None:
        opened = _open_all(labels, arrays, label_options)
        legend = merged_legend([one for one in opened if one is not None])
    else:
        opened, legend = [None] * len(arrays), _numbered_legend(classes)
    opened = [one and recoded(one, legend) for one in opened]
    _check_classes(legend, [one for one in opened if one is not None])
    shapes = [array.shape[1:] for array in arrays]
    chosen = checked_shading(_untrained(bands, legend, segments), chosen, shapes)
    # Only a density can learn shading, so for any other family one finds it first.
    corrects = not family_of(chosen).is_density and chosen.shading != "none"
    first = corrector_options(chosen) if corrects else chosen
    training = training_scenes(arrays, opened, legend, features, first, for_corrector=corrects)
    with caching():
        found = _learn(training.lesson, segments, pairwise, first, corrects)
        keys = [
            fingerprint(one, seen) if found.model.shading else seen.digest
            for one, seen in zip(training.scenes, training.previews, strict=True)
        ]
    model = found.model.replace(scenes=dict(zip(keys, found.lattices, strict=True)))
    if corrects:
        scenes, corrector = training.scenes, model
        if corrector.shading is not None:
            scenes = [
                s.corrected(corrector, h) for s, h in zip(scenes, found.lattices, strict=True)
            ]
        chosen = msgspec.structs.replace(chosen, shading="none")
        lesson = draw_lesson(training.lesson.first, scenes, corrector.classes, chosen)
        with caching():
            model = _with_corrector(_learn(lesson, segments, pairwise, chosen).model, corrector)
    known = dict(zip(training.tokens, zip(keys, training.conversions, strict=True), strict=True))
    files = files_among(arrays, opened, pairwise)
    sources = tuple(dict.fromkeys(beside(Path(), file) for file in files))
    digests = tuple(sorted(map(digest_of, files_behind(files_among(opened)))))
    return model.replace(intake=training.intake, known=known, label_files=digests, sources=sources)


def _learn(
    lesson: Lesson,
    segments: Mapping[str | int, int] | None,
    pairwise: Table | None,
    chosen: Options,
    is_corrector: bool = False,
) -> State:
    """Learn one model, and the shading of each scene."""
    scenes, sample = lesson.scenes, lesson.sample
    untrained = _untrained(with_scaling(lesson.bands, sample, scenes), lesson.legend, segments)
    weights = None
    if pairwise is not None:
        weights = pairwise_weights(pairwise, untrained, chosen.potts or Inference().potts)
    inputs = FitInputs(scenes, sample, untrained, chosen, weights)
    state = learn_model(inputs)
    if not is_corrector:
        warn_of_lost_classes(inputs, state)
    report = _with_counts(state.model.report, inputs) if inputs.labelled else state.model.report
    return replace(state, model=state.model.replace(features=lesson.features, report=report))


def _with_corrector(model: Model, corrector: Model) -> Model:
    if corrector.shading is None:
        return model.replace(scenes=corrector.scenes)
    shading = {k: v for k, v in corrector.report.choices.items() if k.startswith("shading")}
    report = msgspec.structs.replace(model.report, choices=model.report.choices | shading)
    return model.replace(corrector=corrector, report=report)


def _with_counts(report: Report, inputs: FitInputs) -> Report:
    model, names = inputs.untrained, [entry.name for entry in inputs.untrained.classes]
    usable = inputs.sample.usable(model.image_bands, len(names))
    return msgspec.structs.replace(
        report,
        labelled=dict(zip(names, inputs.frequencies.tolist(), strict=True)),
        usable=dict(zip(names, usable.tolist(), strict=True)),
        unseen_bands=_unseen_bands(inputs.sample, model),
    )


def _unseen_bands(sample: Sample, model: Model) -> dict[str, list[str]]:
    unseen: dict[str, list[str]] = {}
    for index, band in enumerate(model.bands):
        lacking = np.ones(len(model.classes), bool)
        for _, tile in sample.patches:
            lacking &= usable_counts(tile, np.array([index])) == 0
            if not lacking.any():
                break
        for k in np.flatnonzero(lacking):
            unseen.setdefault(model.classes[k].name, []).append(band.name)
    return unseen


def _untrained(
    bands: tuple[ModelBand, ...], legend: Legend, segments: Mapping[str | int, int] | None
) -> Model:
    if not isinstance(segments, Mapping | None):
        raise InputError(option("segments", segments), "", "give them by class, as in {'rock': 3}")
    counts = np.ones(len(legend), int)
    for name, count in (segments or {}).items():
        if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_SEGMENTS:
            raise InputError("`segments`", f"gives {name} {count}", f"give 1 to {MAX_SEGMENTS}")
        counts[class_index(legend, name, "`segments`")] = count
    if counts.sum() > MAX_SEGMENTS:
        raise InputError("`segments`", f"{counts.sum()} in all, but the limit is {MAX_SEGMENTS}")
    return Model.untrained(bands, legend, counts)


def _numbered_legend(classes: int) -> Legend:
    if not isinstance(classes, int | np.integer) or not 2 <= classes <= MAX_SEGMENTS:
        raise InputError(option("classes", classes), "", f"give a number from 2 to {MAX_SEGMENTS}")
    return tuple(MapClass(value, str(value)) for value in range(1, classes + 1))


def _open_all(
    labels: Any, arrays: Sequence[xr.DataArray], options: dict[str, Any]
) -> list[Labels | None]:
    per_scene = isinstance(labels, list | tuple) and (len(arrays) > 1 or len(labels) < 2)
    sources = labels if per_scene else [labels] * len(arrays)
    if len(sources) != len(arrays) or all(source is None for source in sources):
        raise InputError(None, f"there are {len(arrays)} scenes", "give `labels` for all or each")
    opened = []
    for source, array in zip(sources, arrays, strict=True):
        one = None if source is None else open_labels(source, array, **options)
        inputs = set(map(os.path.abspath, array.attrs.get("sources", [])))
        for file in [] if one is None else [one.source, *one.source.split(", ")]:
            if os.path.abspath(file) in inputs:
                # As by *.tif. The model would learn to read the answer.
                raise InputError(file, "holds the labels", "leave it out of the scene's files")
        opened.append(one)
    return opened


def _check_classes(legend: Legend, labelled: Sequence[Labels]) -> None:
    if len(legend) < 2:
        remedy = "label another, or make the rest a class with `background=NAME`"
        raise InputError(labelled[0].source, f"has only the class {legend[0].name}", remedy)
    used = [row for one in labelled for row in one.permits[1:][one.counts.sum((0, 1))[1:] > 0]]
    for (first, a), (second, b) in combinations(zip(legend, np.array(used).T, strict=False), 2):
        if a.any() and (a == b).all():
            problem = f"no label tells {first.name} from {second.name}"
            raise InputError(labelled[0].source, problem, "label one alone, or merge them")
