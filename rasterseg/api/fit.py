"""Learn a model from one scene or several."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
import xarray as xr

from rasterseg.chunked.cache import caching
from rasterseg.classifiers.families import family_of, options_for_family
from rasterseg.declarations import take
from rasterseg.errors import InputError, option
from rasterseg.features.table import Features
from rasterseg.labels.codes import Labels, merged_legend, recoded
from rasterseg.labels.open import open_labels
from rasterseg.learning.em import State
from rasterseg.learning.inputs import FitInputs
from rasterseg.learning.learn import learn as learn_model
from rasterseg.learning.shading.settings import check_shading, corrector_options
from rasterseg.mapping.features import available_features, bands_of_scene
from rasterseg.mapping.matching import MatchedScene, array_token, fingerprint, matched_scene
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
from rasterseg.raster.nodata import as_floats
from rasterseg.sampling.sample import Sample, draw_sample, observed, usable_counts, with_scaling
from rasterseg.scenes.arrays import as_scene, name_of
from rasterseg.tuning.smoothing import first_inference

log = logging.getLogger(__name__)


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
        (or None) per scene. Labels constrain learning; they do not pin the map.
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
    if features is not None:
        features = available_features(arrays[0], features)
    for array in arrays:
        check_reach(first_inference(chosen), array.shape)
    if classes is None:
        opened = _open_all(labels, arrays, label_options)
        legend = merged_legend([one for one in opened if one is not None])
    else:
        opened, legend = [None] * len(arrays), _numbered_legend(classes)
    scenes = [
        matched_scene(bands, array, one and recoded(one, legend), features)
        for array, one in zip(arrays, opened, strict=True)
    ]
    _check_classes(legend, scenes)
    check_shading(_untrained(bands, legend, segments), chosen, [s.window.shape for s in scenes])
    learn = partial(_learn, arrays, segments, pairwise)
    if family_of(chosen).is_density or chosen.shading == "none":
        return learn(scenes, legend, chosen).model

    # Only a density can learn shading, so one finds it first.
    found = learn([one.without_features() for one in scenes], legend, corrector_options(chosen))
    corrector, chosen = found.model, msgspec.structs.replace(chosen, shading="none")
    scenes = _recoded(scenes, corrector.classes)  # It may have left some out.
    if corrector.shading is None:
        return learn(scenes, corrector.classes, chosen).model
    pairs = zip(scenes, found.lattices, strict=True)
    scenes = [one.corrected(corrector, lattice) for one, lattice in pairs]
    model = learn(scenes, corrector.classes, chosen).model
    shading = {k: v for k, v in corrector.report.choices.items() if k.startswith("shading")}
    report = msgspec.structs.replace(model.report, choices=model.report.choices | shading)
    return model.replace(corrector=corrector, report=report, scenes={}, fingerprints={})


def _learn(
    arrays: Sequence[xr.DataArray],
    segments: Mapping[str | int, int] | None,
    pairwise: Table | None,
    scenes: Sequence[MatchedScene],
    legend: Legend,
    chosen: Options,
) -> State:
    """Draw the sample, and learn one model and the shading of each scene."""
    maker = scenes[0].preparation.features
    features = maker.features if maker else None
    bands = bands_of_scene(arrays[0], features)
    image_bands = np.flatnonzero([not band.derived for band in bands])
    budget, labelled = family_of(chosen).sample, any(scene.labels for scene in scenes)
    sample = draw_sample(scenes, image_bands, chosen.seed or 0, budget)
    if labelled:
        if not (usable := sample.usable(image_bands, len(legend))).all():
            legend = _without_unseen(legend, usable, scenes)
            scenes = _recoded(scenes, legend)
            sample = draw_sample(scenes, image_bands, chosen.seed or 0, budget)
    elif (pixels := sum(observed(t, image_bands).sum() for _, t in sample.areas)) < len(legend):
        problem = f"has fewer observed pixels ({pixels}) than classes to find"
        raise InputError(name_of(arrays[0]), problem, "check its size, its nodata and any mask")
    _check_varies(sample, name_of(arrays[0]))

    untrained = _untrained(with_scaling(bands, sample, scenes), legend, segments)
    weights = None
    if pairwise is not None:
        weights = pairwise_weights(pairwise, untrained, chosen.potts or Inference().potts)
    inputs = FitInputs(scenes, sample, untrained, chosen, weights)
    with caching():
        state = learn_model(inputs)
    keys = [fingerprint(one, array).digest for one, array in zip(scenes, arrays, strict=True)]
    known = dict(zip(keys, state.lattices, strict=True))
    tokens = dict(zip(map(array_token, scenes, arrays, strict=True), keys, strict=True))
    report = _with_counts(state.model.report, inputs) if labelled else state.model.report
    model = state.model.replace(scenes=known, fingerprints=tokens, features=features, report=report)
    return replace(state, model=model)


def _recoded(scenes: Sequence[MatchedScene], legend: Legend) -> list[MatchedScene]:
    return [replace(one, labels=one.labels and recoded(one.labels, legend)) for one in scenes]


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
    sources = labels if isinstance(labels, list | tuple) else [labels] * len(arrays)
    if len(sources) != len(arrays) or all(source is None for source in sources):
        raise InputError(None, f"there are {len(arrays)} scenes", "give `labels` for all or each")
    opened = []
    for source, array in zip(sources, arrays, strict=True):
        one = None if source is None else open_labels(source, array, **options)
        inputs = map(os.path.abspath, array.attrs.get("sources", []))
        if one is not None and os.path.abspath(one.source) in inputs:
            # As by *.tif. The model would learn to read the answer.
            raise InputError(one.source, "holds the labels", "leave it out of the scene's files")
        opened.append(one)
    return opened


def _check_varies(sample: Sample, source: str) -> None:
    low = high = np.array(np.nan)
    for _, tile in (*sample.areas, *sample.patches):
        values = as_floats(tile.block, tile.nodata)
        low = np.fmin(low, np.fmin.reduce(values, axis=(1, 2)))
        high = np.fmax(high, np.fmax.reduce(values, axis=(1, 2)))
        if (low < high).any():
            return
    raise InputError(source, "every pixel sampled has the same value", "check the file and `bands`")


def _label_source(scenes: Sequence[MatchedScene]) -> str:
    return next((scene.labels.source for scene in scenes if scene.labels), "the labels")


def _check_classes(legend: Legend, scenes: Sequence[MatchedScene]) -> None:
    if len(legend) < 2:
        remedy = "label another, or make the rest a class with `background=NAME`"
        raise InputError(_label_source(scenes), f"has only the class {legend[0].name}", remedy)
    labelled = [scene.labels for scene in scenes if scene.labels is not None]
    used = [row for one in labelled for row in one.permits[1:][one.counts.sum((0, 1))[1:] > 0]]
    for (first, a), (second, b) in combinations(zip(legend, np.array(used).T, strict=False), 2):
        if a.any() and (a == b).all():
            problem = f"no label tells {first.name} from {second.name}"
            raise InputError(_label_source(scenes), problem, "label one alone, or merge them")


def _without_unseen(legend: Legend, usable: np.ndarray, scenes: Sequence[MatchedScene]) -> Legend:
    source = _label_source(scenes)
    unseen = ", ".join(entry.name for entry, n in zip(legend, usable, strict=True) if not n)
    if np.count_nonzero(usable) < 2:
        problem = f"the labels of {unseen} lie only on nodata or masked pixels"
        raise InputError(source, problem, "label two classes where the image has data")
    log.warning("%s: leaving out %s, which has no label on observed pixels", source, unseen)
    return tuple(entry for entry, count in zip(legend, usable, strict=True) if count)
