"""A job: the inputs and options of one command, however they were given."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import xarray as xr

from rasterseg.api.segment import settings
from rasterseg.declarations import declared
from rasterseg.errors import InputError, check_named, option
from rasterseg.io.sources import expanded, files_among
from rasterseg.model.model import Model
from rasterseg.options import (
    DecisionOptions,
    InferenceOptions,
    LabelOptions,
    Options,
    OutlineOptions,
    SceneOptions,
    parse_inference_options,
    parse_options,
)

MODEL_GROUPS = (Options, InferenceOptions)
_NAMING_FILES = (DecisionOptions, SceneOptions, LabelOptions, InferenceOptions, OutlineOptions)
FILE_OPTIONS = tuple(name for name, about in declared(*_NAMING_FILES).items() if about.is_file)
LIST_OPTIONS = (
    "labels",
    *(name for name in FILE_OPTIONS if declared(*_NAMING_FILES)[name].repeats),
)


@dataclass(frozen=True)
class Job:
    """The classes come from one of `labels`, `classes` and `model`."""

    images: Sequence[Any]
    labels: Any = None
    classes: int | None = None
    model: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)  # by keyword, of every group

    @classmethod
    def of(cls, images: Any, **keywords: Any) -> Self:
        """From keywords, of which None, False and () mean that one was not given."""
        given = {name: value for name, value in keywords.items() if is_given(value)}
        for name in given.keys() & {"model", *FILE_OPTIONS}:
            check_named(given[name], name)
        given |= {name: expanded(given[name], name) for name in LIST_OPTIONS if name in given}
        if isinstance(images, str | os.PathLike | list | tuple) and images not in ([], ()):
            images = expanded(images)
        sources = {name: given.pop(name, None) for name in ("labels", "classes", "model")}
        several = isinstance(images, Iterable) and not isinstance(images, str | xr.DataArray)
        return cls(list(images) if several else [images], **sources, options=given)

    def group(self, *groups: type) -> dict[str, Any]:
        """The options that were given, of some groups."""
        return {name: value for name, value in self.options.items() if name in declared(*groups)}

    @property
    def inputs(self) -> list[str]:
        """Every file that is read."""
        named = map(self.options.get, FILE_OPTIONS)
        return list(dict.fromkeys(files_among(self.images, self.labels, self.model, *named)))

    def check(self) -> None:
        """Refuse options that are out of range, or do not go together."""
        only_pins = self.model is not None and "pin_labels" in self.options
        sources = [None if only_pins else self.labels, self.classes, self.model]
        if sum(source is not None for source in sources) != 1:
            raise InputError(None, "", "give one of `labels`, `classes` and `model`")
        for name in self.options:
            if self.labels is None and name in ("pin_labels", *declared(LabelOptions)):
                raise InputError(None, f"{option(name)} needs `labels`")
        parse = parse_options if self.model is None else parse_inference_options
        parse(self.group(*MODEL_GROUPS))

    def for_outputs(self, kinds: Collection[str]) -> Self:
        """The job that learns a shading, if that is among the outputs."""
        if "shading" not in kinds or self.model is not None:
            return self
        if (mode := self.options.get("shading", "auto")) == "none":
            raise InputError(None, "there is no shading to save with `shading='none'`")
        return replace(self, options={**self.options, "shading": mode.replace("auto", "shared")})

    def with_model(self, model: str | os.PathLike) -> Self:
        """The job that applies the model which this one fitted. That holds the options."""
        pins = self.labels is not None and "pin_labels" in self.options
        applied = [*declared(*MODEL_GROUPS)]
        if not pins:
            applied += ["pin_labels", *declared(LabelOptions)]
        options = {name: value for name, value in self.options.items() if name not in applied}
        return type(self)(self.images, self.labels if pins else None, None, str(model), options)


def is_given(value: Any) -> bool:
    return not (value is None or value is False or (isinstance(value, tuple) and not value))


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
