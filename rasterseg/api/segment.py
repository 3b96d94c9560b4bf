"""Apply a model to a scene."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import msgspec
import numpy as np
import xarray as xr

from rasterseg import __version__
from rasterseg.classifiers.external import Estimator
from rasterseg.declarations import take
from rasterseg.errors import InputError, redacted
from rasterseg.io.sources import files_among
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.codes import Labels, recoded
from rasterseg.labels.open import open_labels
from rasterseg.learning.recall import scene_for_model
from rasterseg.mapping.features import bands_of_scene
from rasterseg.mapping.matching import matched_scene
from rasterseg.mapping.matrices import Table, loss_matrix, pairwise_weights
from rasterseg.mapping.passes import map_scene, map_shading
from rasterseg.model.inference import Inference, default_iterations
from rasterseg.model.model import Model
from rasterseg.model.outputs import MEASURES
from rasterseg.options import (
    MAX_SEGMENTS,
    LabelOptions,
    parse_inference_options,
    warn_of_idle_options,
)
from rasterseg.raster.legend import MapClass, name_key
from rasterseg.scenes.arrays import (
    as_scene,
    flipped,
    legend_attributes,
    name_of,
    on_grid,
)

log = logging.getLogger(__name__)

OUTPUTS = ("labels", *MEASURES, "shading")
DEFAULT_OUTPUTS = ("labels", "probabilities", "confidence")
# For probabilities of unknown origin: four neighbours can overrule a pixel's certainty, two cannot.
FOREIGN = Inference(potts=20.0)


def segment(
    scene: xr.DataArray,
    model: Model | Any,
    *,
    outputs: Sequence[str] = DEFAULT_OUTPUTS,
    pin_labels: Any = None,
    pairwise: Table | None = None,
    loss: Table | None = None,
    **options: Any,
) -> xr.Dataset:
    """Map a scene, lazily. Only the shading of a scene that is new to the model is computed now.

    Parameters
    ----------
    scene
        (band, y, x), with the model's bands in any order. The model adds its own features.
    model
        From `fit` or `load_model`. Or any fitted estimator with `predict_proba` and `classes_`,
        which is called on (pixel, band) arrays, tile by tile.
    outputs
        Any of "labels", "probabilities", "confidence", "margin", "entropy" and "shading".
        They come from one task per chunk, so asking for fewer is faster.
    pin_labels
        Labels that the map must obey, as for `open_labels`.
    pairwise
        Weights of neighbouring classes, in place of the model's prior.
    loss
        The cost of each (decided, true) pair of classes. Labels minimise its expectation.
    **options
        The command line's options of inference, which override the model's, as in `method="none"`.

    Returns
    -------
    xarray.Dataset
        `labels` (y, x) holds class values, and its dtype's maximum where nothing was observed.
        The rest are float32 with NaN there. `probabilities` is (class, y, x); `confidence` is
        the largest of them, `margin` its lead over the second, and `entropy` runs from 0 to 1.
        The attribute `sources` lists the files that the result depends on.

    Examples
    --------
    >>> result = segment(scene, load_model("model.json"))
    >>> result.probabilities.dims
    ('class', 'y', 'x')
    >>> write(result.labels, "map.tif")
    """
    label_options = take(options, LabelOptions)
    scene = as_scene(scene)
    external = not isinstance(model, Model)
    model = configured(_around_estimator(model, scene) if external else model, pairwise, options)
    names = checked_outputs(outputs, model)
    costs = None if loss is None else loss_matrix(loss, model.classes)
    pins = None
    if pin_labels is not None:
        pins = _as_pins(open_labels(pin_labels, scene, **label_options), model)
    matched, lattice = matched_scene(model.input_bands, scene, pins, model.features), None
    if not external:
        matched, lattice = scene_for_model(model, matched, scene)
    arrays = map_scene(model, lattice, matched, sorted({"labels", *names} - {"shading"}), costs)
    if lattice is not None and "shading" in names:
        arrays["shading"] = map_shading(model.corrector or model, lattice, arrays["labels"])
    return as_dataset({name: arrays[name] for name in names}, model, scene, pins, pairwise, loss)


def configured(model: Model, pairwise: Table | None, options: dict[str, Any]) -> Model:
    """The model with the user's options of inference in place of its own."""
    chosen, inference = parse_inference_options(options), model.inference
    if chosen.method not in (None, inference.method):
        # Settings tuned for one kind of engine mean nothing to another.
        changes: dict[str, Any] = {}
        if chosen.method in ("diffusion", "none"):
            changes = {"power": model.pixel_power, "sharpness": 1.0}
        if {chosen.method, inference.method} != {"bp", "bp+diffusion"}:
            changes["iterations"] = default_iterations(chosen.method)
        inference = msgspec.structs.replace(inference, **changes)
    inference = inference.overridden(chosen)
    warn_of_idle_options(chosen, inference.method)
    if pairwise is not None:
        weights = pairwise_weights(pairwise, model, inference.potts)
        inference = msgspec.structs.replace(inference, pairwise=weights, curve=None)
    return model.replace(inference=inference)


def checked_outputs(outputs: Sequence[str], model: Model) -> list[str]:
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    if not names or set(names) - set(OUTPUTS):
        raise InputError(f"outputs {names}", "", f"choose among {', '.join(OUTPUTS)}")
    if "shading" in names and model.shading_model is None:
        raise InputError(None, "the model has no shading to save", "fit it with `shading='shared'`")
    return names


def as_dataset(
    arrays: dict[str, da.Array], model: Model, scene: xr.DataArray, *inputs: object
) -> xr.Dataset:
    """Put north-up outputs on the scene's grid, name them, and note how they were made.

    The files among the other `inputs` join the sources, which `write` never replaces.
    """
    grid, legend = grid_of(scene), legend_attributes(model.classes)
    known = {key: scene.attrs[key] for key in ("sources", "date") if key in scene.attrs}
    how = {"version": __version__, "inputs": known.get("sources", []), "options": settings(model)}
    known["provenance"] = msgspec.json.encode(how).decode()
    if files := files_among(scene, model.sources, model.path, inputs):
        known["sources"] = list(dict.fromkeys(map(redacted, files)))
    variables = {}
    for name, data in arrays.items():
        layers = {}
        if name == "probabilities":
            layers = {"class": legend["class_names"]}
        elif name == "shading":
            layers = {"field": _field_names(model)}
        nodata = np.iinfo(data.dtype).max if name == "labels" else np.nan
        raster = on_grid(flipped(data, grid.flips), grid, nodata=nodata, **layers)
        variables[name] = raster.assign_attrs(known)
        if name in ("labels", "probabilities"):
            variables[name].attrs |= legend
    return xr.Dataset(variables)


def settings(model: Model) -> dict[str, Any]:
    """What was chosen, by the option that overrides each, leaving out what has no effect."""
    inference = model.inference
    applies = {
        "method": True,
        "iterations": inference.method != "none",
        "potts": inference.sweeps > 0 and inference.pairwise is None,
        "diffusion_steps": inference.method == "bp+diffusion",
        "flow": inference.steps > 0,
        "beta": inference.steps > 0,
        "time_step": inference.steps > 0 and inference.time_step is not None,
        "power": True,
        "sharpness": inference.curve is None,
    }
    return model.report.choices | {n: getattr(inference, n) for n in applies if applies[n]}


def around_probabilities(q: Any, scene: xr.DataArray, legend: Sequence[MapClass]) -> Model:
    """A model with one segment per class, whose q gives probabilities."""
    if not 2 <= len(legend) <= MAX_SEGMENTS:
        raise InputError(None, f"there are {len(legend)} classes", f"give 2 to {MAX_SEGMENTS}")
    model = Model.untrained(bands_of_scene(scene), tuple(legend), np.ones(len(legend), int))
    return model.replace(q=q, inference=FOREIGN)


def _around_estimator(estimator: Any, scene: xr.DataArray) -> Model:
    if not (hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")):
        remedy = "give one from fit or load_model, or a fitted estimator with predict_proba"
        raise InputError(None, f"{type(estimator).__name__} is not a model", remedy)
    needed = getattr(estimator, "n_features_in_", len(scene))
    if needed != len(scene):
        raise InputError(name_of(scene), f"has {len(scene)} bands, not the estimator's {needed}")
    found = np.asarray(estimator.classes_)
    if found.dtype.kind in "biuf" and (found == found.astype(int)).all():
        legend = [MapClass(int(value), str(int(value))) for value in found]
    else:
        legend = [MapClass(value, str(name)) for value, name in enumerate(found, 1)]
    return around_probabilities(Estimator(estimator), scene, legend)


def _as_pins(labels: Labels, model: Model) -> Labels:
    names = {name_key(entry.name) for entry in model.classes}
    by_value = {entry.value: entry for entry in model.classes}
    legend = tuple(
        entry if labels.named else by_value.get(entry.value, entry) for entry in labels.legend
    )
    unknown = [entry.name for entry in legend if name_key(entry.name) not in names]
    if len(unknown) == len(legend):
        raise InputError(labels.source, f"the model has none of its classes, {', '.join(unknown)}")
    if unknown:
        log.warning("%s: the model has no class %s to pin", labels.source, ", ".join(unknown))
    return recoded(replace(labels, legend=legend), model.classes)


def _field_names(model: Model) -> list[str]:
    bands = [model.bands[index].name for index in model.image_bands]
    if len(model.fields) == 1:
        return bands
    names = []
    for segment, k in enumerate(model.class_of_segment):
        first, stop = model.first_segment[k : k + 2]
        number = f" {segment - first + 1}" if stop - first > 1 else ""
        names += [f"{model.classes[k].name}{number}: {band}" for band in bands]
    return names
