"""The plans of the commands `segment`, `fit` and `smooth`."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import xarray as xr

from rasterseg.api.fit import fit
from rasterseg.api.segment import FOREIGN, checked_outputs, configured, segment
from rasterseg.api.smooth import smooth
from rasterseg.api.write import stage_rasters
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import redacted
from rasterseg.features.table import Features
from rasterseg.io.transaction import PathLike, Transaction, check_raster_names
from rasterseg.jobs.job import MODEL_GROUPS, Job, describe, files_among
from rasterseg.jobs.plan import Plan, Workload
from rasterseg.labels.codes import Labels
from rasterseg.labels.open import open_labels
from rasterseg.learning.learn import plan_learning
from rasterseg.learning.shading.start import plan_new_scene
from rasterseg.mapping.features import available_features
from rasterseg.mapping.matching import bands_of_scene, matched_scene
from rasterseg.mapping.matrices import loss_matrix
from rasterseg.mapping.passes import MappingPlan, plan_mapping
from rasterseg.model.file import encode_model, load_model
from rasterseg.model.model import Model
from rasterseg.options import InferenceOptions, LabelOptions, Options, SceneOptions, parse_options
from rasterseg.scenes.open import open_scene
from rasterseg.tuning.smoothing import first_inference

log = logging.getLogger(__name__)

_ASSUMED_CLASSES = 6  # where only the labels tell, which a plan does not read


class Segmentation(Plan[Model]):
    """Fit or load a model, and map a scene with it.

    An output is named "model" or as in `segment`, with or without "save_" before it.
    """

    def __init__(
        self, job: Job, outputs: Mapping[str, PathLike], features: Features | None = None
    ) -> None:
        self.features = features
        self.inputs = job.inputs
        self.outputs = outputs
        self.rasters = _raster_kinds(outputs)
        self.job = job.for_outputs(self.rasters.values())
        self.job.check()
        self.options = self.job.group(*MODEL_GROUPS)
        self.scene = open_scene(job.images, **job.group(SceneOptions))
        self.model = None
        if job.model is not None:
            saved = job.model if isinstance(job.model, Model) else load_model(job.model)
            self.model = configured(saved, self.options.pop("pairwise", None), self.options)

    def workload(self) -> Workload:
        scene = self.scene
        model = self.model
        options = parse_options(self.options)
        passes = [] if self.job.labels is None else [PlannedPass("Labels")]
        notes = {}
        if model is None:
            tiling = tiling_before_tuning(scene, options, self.features)
            classes = self.job.classes
            notes = {"Sample": "some windows are read to learn from"}
            passes += plan_learning(options, labelled=self.job.labels is not None)
            is_shaded = options.shading in ("shared", "segment")
        else:
            checked_outputs(["labels", *self.rasters.values()], model)
            matched = matched_scene(model.input_bands, scene, features=model.features)
            tiling = plan_mapping(matched, model.inference)
            classes = len(model.classes)
            shading = (model.corrector or model).shading
            is_shaded = shading is not None
            if shading is not None:
                # A scene that the model has met needs none of these.
                passes += [replace(one, least=0) for one in plan_new_scene(shading)]
        if self.rasters:
            passes.append(PlannedPass("Writing"))
        written = bytes_per_pixel(self.rasters, classes, len(scene))
        is_cached = is_shaded or options.fit_on == "all"
        return Workload(scene, passes, tiling, written, is_shaded, is_cached, notes)

    def run(self, outputs: Transaction) -> Model:
        check_workers(self.scene.data)
        labels = self.open_labels(self.job.labels)
        model = self.learn(labels)
        self.write(model, labels, outputs)
        return model

    def open_labels(self, source: Any) -> Labels | None:
        if source is None:
            return None
        return open_labels(source, self.scene, **self.job.group(LabelOptions))

    def learn(self, labels: Labels | None) -> Model:
        if self.model is not None:
            return self.model
        if labels and "loss" in self.job.options:
            loss_matrix(self.job.options["loss"], labels.legend)  # A bad one costs no fit.
        return fit(
            self.scene, labels, classes=self.job.classes, features=self.features, **self.options
        )

    def write(self, model: Model, labels: Labels | None, outputs: Transaction) -> None:
        if self.rasters:
            result = segment(
                self.scene,
                model,
                outputs=list(self.rasters.values()),
                pin_labels=labels if "pin_labels" in self.job.options else None,
                loss=self.job.options.get("loss"),
            )
        for line in describe(model, fitted=self.model is None):
            log.info("%s", line)
        for name in self.outputs.keys() - self.rasters.keys():
            outputs[name].write_bytes(encode_model(model))
        if self.rasters:
            given = self.job.group(SceneOptions, LabelOptions, *MODEL_GROUPS)
            _stage(result, self.rasters, outputs, self.job.inputs, given)


class Smoothing(Plan[None]):
    """Smooth the probability rasters that are the job's images."""

    def __init__(self, job: Job, outputs: Mapping[str, PathLike]) -> None:
        self.job = job
        self.outputs = outputs
        self.rasters = _raster_kinds(outputs)
        self.inputs: list[str] = job.inputs + files_among(job.options.get("guide"))

    def workload(self) -> Workload:
        stack = open_scene(self.job.images, stack=True)
        inference = FOREIGN.overridden(parse_options(self.job.group(InferenceOptions)))
        tiling = plan_mapping(matched_scene(bands_of_scene(stack), stack), inference)
        passes = [PlannedPass("Scale", 0, 1), PlannedPass("Writing")]
        written = bytes_per_pixel(self.rasters, max(len(stack), 2))
        return Workload(stack, passes, tiling, written)

    def run(self, outputs: Transaction) -> None:
        result = smooth(self.job.images, outputs=list(self.rasters.values()), **self.job.options)
        _stage(result, self.rasters, outputs, self.inputs, {})


def tiling_before_tuning(
    scene: xr.DataArray, options: Options, features: Features | None = None
) -> MappingPlan:
    """With the usual amount of smoothing, where the options leave that open."""
    features = features and available_features(scene, features)
    matched = matched_scene(bands_of_scene(scene), scene, features=features)
    return plan_mapping(matched, first_inference(options))


def bytes_per_pixel(
    kinds: Mapping[str, str], classes: int | None, bands: int = 0
) -> dict[str, int]:
    """Of each raster output, from its kind."""
    sizes = {"labels": 1, "probabilities": 4 * (classes or _ASSUMED_CLASSES), "shading": 4 * bands}
    return {name: sizes.get(kind, 4) for name, kind in kinds.items()}


def _raster_kinds(outputs: Mapping[str, PathLike]) -> dict[str, str]:
    kinds = {name: name.removeprefix("save_") for name in outputs if not name.endswith("model")}
    check_raster_names(outputs[name] for name in kinds)
    return kinds


def _stage(
    result: xr.Dataset,
    kinds: Mapping[str, str],
    outputs: Transaction,
    inputs: list[str],
    given: Mapping[str, Any],
) -> None:
    """Write the rasters, with the job's files and options added to their provenance."""
    rasters = {}
    for name, kind in kinds.items():
        how = msgspec.json.decode(result[kind].attrs["provenance"])
        how["inputs"] = [redacted(source) for source in inputs]
        for keyword, value in given.items():
            is_text = isinstance(value, str | os.PathLike)
            how["options"][keyword] = redacted(value) if is_text else value
        text = msgspec.json.encode(how, enc_hook=_plain).decode()
        rasters[name] = result[kind].assign_attrs(provenance=text)
    stage_rasters(rasters, outputs)


def _plain(value: Any) -> Any:
    """A NumPy number as Python's. Of anything else, such as an array, only its type is noted."""
    return value.item() if isinstance(value, np.generic) else type(value).__name__
