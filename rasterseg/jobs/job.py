"""Files to files: what the commands `segment`, `fit` and `smooth` do."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
import xarray as xr

from rasterseg.api.fit import fit
from rasterseg.api.segment import configured, segment, settings
from rasterseg.api.smooth import smooth
from rasterseg.api.write import write
from rasterseg.chunked.cache import caching
from rasterseg.chunked.resources import local_settings
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import InputError, option
from rasterseg.io.sources import redacted
from rasterseg.io.transaction import atomic_file, check_targets, claim, work_folder
from rasterseg.labels.open import open_labels
from rasterseg.mapping.matrices import loss_matrix
from rasterseg.model.file import encode_model, load_model
from rasterseg.model.model import Model
from rasterseg.options import parse_inference_options
from rasterseg.scenes.open import open_scene

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Targets:
    """Where the results go."""

    rasters: Mapping[str, str] = field(default_factory=dict)  # by the name of the output
    model: str | None = None
    overwrite: bool = False

    def checked(self, inputs: Sequence[str]) -> list[str]:
        """Every path, unless one may not be written."""
        others = [self.model] if self.model else []
        check_targets(self.rasters.values(), inputs, self.overwrite, others=others)
        return [*self.rasters.values(), *others]


@dataclass(frozen=True)
class Job:
    """One scene's inputs and options, by the groups of the command line."""

    images: Sequence[str]
    labels: str | None = None
    classes: int | None = None
    model: str | None = None
    pin_labels: bool = False
    loss: str | None = None
    scene: Mapping[str, Any] = field(default_factory=dict)
    labelling: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # of learning and inference

    @property
    def inputs(self) -> list[str]:
        """Every file that is read."""
        extra = [self.scene.get(name) for name in ("dem", "mask", "grid")]
        extra += [self.labelling.get("label_extent"), self.options.get("pairwise")]
        return _files(*self.images, self.labels, self.model, self.loss, *extra)


def run_task(task: Job, targets: Targets) -> Model:
    """Fit or load a model, then write it and the maps. Nothing appears until all is done."""
    check_task(task)
    if "shading" in targets.rasters and task.options.get("shading") == "none":
        raise InputError(None, "`save_shading` has nothing to save with `shading='none'`")
    with writing(targets, task.inputs), ExitStack() as pending:
        options = dict(task.options)
        scene = open_scene(list(task.images), **task.scene)
        check_workers(scene.data)
        labels = None if task.labels is None else open_labels(task.labels, scene, **task.labelling)
        if task.model is None:
            if task.loss and labels:
                loss_matrix(task.loss, labels.legend)
            if "shading" in targets.rasters and options.get("shading", "auto") == "auto":
                options["shading"] = "shared"
            model = fit(scene, labels, classes=task.classes, **options)
        else:
            model = configured(load_model(task.model), options.pop("pairwise", None), options)
        if targets.rasters:
            pins = labels if task.pin_labels else None
            names = list(targets.rasters)
            result = segment(scene, model, outputs=names, pin_labels=pins, loss=task.loss)
        for line in describe(model, fitted=task.model is None):
            log.info("%s", line)
        if targets.model:
            staged = pending.enter_context(atomic_file(targets.model, overwrite=targets.overwrite))
            staged.write_bytes(encode_model(model))
        if targets.rasters:
            _write(result, targets, task.inputs, {**task.scene, **task.labelling, **task.options})
    return model


def run_smoothing(sources: Sequence[str], targets: Targets, **options: Any) -> None:
    """Smooth probability rasters. `options` are those of `smooth`."""
    tables = (options.get(name) for name in ("pairwise", "loss"))
    inputs = _files(*sources, *options.get("guide", ()), *tables)
    with writing(targets, inputs):
        _write(smooth(list(sources), outputs=list(targets.rasters), **options), targets, inputs, {})


def describe(model: Model, fitted: bool = True) -> Iterator[str]:
    """What a model learned from and what it chose, as lines of text."""
    report = model.report
    if fitted and report.labelled:
        width = max(map(len, [*report.labelled, "class"]))
        yield f"{'class':{width}} {'value':>6} {'labelled':>13} {'usable in sample':>17}"
        for entry in model.classes:
            counts = f"{report.labelled[entry.name]:13,} {report.usable[entry.name]:17,}"
            yield f"{entry.name:{width}} {entry.value:6} {counts}"
    for name, bands in report.unseen_bands.items():
        yield f"The class {name} never saw {', '.join(bands)}: its labels lie on nodata there."
    flags = (f"--{name.replace('_', '-')} {value}" for name, value in settings(model).items())
    yield f"Settings: {' '.join(flags)}"
    if fitted and report.held_out_accuracy is not None:
        yield f"Accuracy on held-out blocks of the labels: {100 * report.held_out_accuracy:.1f} %"


def _files(*values: Any) -> list[str]:
    return [os.fspath(value) for value in values if isinstance(value, str | os.PathLike)]


def check_task(task: Job) -> None:
    """Refuse options that do not go together."""
    learns_from_labels = task.labels is not None and not (task.model and task.pin_labels)
    if learns_from_labels + (task.classes is not None) + (task.model is not None) != 1:
        raise InputError(None, "", "give one of `labels`, `classes` and `model`")
    needing = [*task.labelling, *["pin_labels"] * task.pin_labels]
    if task.labels is None and needing:
        raise InputError(None, f"{option(needing[0])} needs `labels`")
    if task.model is not None:
        if "segments" in task.options:
            raise InputError(None, "`segments` applies to fitting, not to a fitted model")
        parse_inference_options({k: v for k, v in task.options.items() if k != "pairwise"})


@contextmanager
def writing(targets: Targets, inputs: Sequence[str]) -> Iterator[None]:
    """Refuse bad targets at once, and keep checkpoints beside the first until all are written."""
    paths = targets.checked(inputs)
    with claim(*paths), keeping_rounds(paths[0]):
        yield
    log.info("Wrote %s", ", ".join(map(str, paths)))


@contextmanager
def keeping_rounds(output: str | os.PathLike) -> Iterator[None]:
    """Keep EM's finished rounds and decoded pixels in the work folder of a claimed output."""
    folder = work_folder(output)
    with local_settings(checkpoints=folder / "rounds"), caching(folder):
        yield


def _write(
    result: xr.Dataset, targets: Targets, inputs: Sequence[str], given: Mapping[str, Any]
) -> None:
    rasters = {}
    for name, path in targets.rasters.items():
        how = msgspec.json.decode(result[name].attrs["provenance"])
        how["inputs"] = [redacted(source) for source in inputs]
        how["options"] |= {k: redacted(v) if isinstance(v, str) else v for k, v in given.items()}
        text = msgspec.json.encode(how, enc_hook=str).decode()
        rasters[path] = result[name].assign_attrs(provenance=text)
    write(rasters, overwrite=targets.overwrite)  # type: ignore[arg-type]
