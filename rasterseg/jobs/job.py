"""The one way from files to files: a job's plan is run or, for `--dry-run`, printed."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self

import xarray as xr

from rasterseg.api.segment import settings
from rasterseg.chunked.cache import cache_limit, caching
from rasterseg.chunked.execute import plan_pass
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.resources import PROGRAM_BYTES, local_settings, memory_budget
from rasterseg.declarations import declared
from rasterseg.errors import InputError, option
from rasterseg.io.sources import locate
from rasterseg.io.transaction import (
    PathLike,
    Transaction,
    check_targets,
    is_zarr,
    transaction,
    work_folder,
)
from rasterseg.io.xarrays import grid_of
from rasterseg.mapping.passes import MappingPlan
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

log = logging.getLogger(__name__)

MODEL_GROUPS = (Options, InferenceOptions)
_NAMING_FILES = (DecisionOptions, SceneOptions, LabelOptions, InferenceOptions, OutlineOptions)
FILE_OPTIONS = tuple(name for name, about in declared(*_NAMING_FILES).items() if about.is_file)
_SHADING_BYTES = 200_000_000  # measured, for the largest lattice and its solver
_MOST_NAMES_SHOWN = 12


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


def files_among(*given: object) -> list[str]:
    """The paths among some inputs, and those that arrays were opened from."""
    paths: list[str] = []
    for item in given:
        if isinstance(item, xr.DataArray):
            paths += files_among(item.attrs.get("sources"), item.encoding.get("source"))
        elif isinstance(item, str | os.PathLike):
            paths.append(os.fspath(item))
        elif isinstance(item, list | tuple):
            paths += files_among(*item)
    return paths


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


@dataclass(frozen=True)
class Workload:
    """What a plan will do, as far as headers tell."""

    raster: xr.DataArray  # (band, y, x), which the passes read
    passes: Sequence[PlannedPass]
    tiling: MappingPlan | None = None  # of inference, if there is any
    written: Mapping[str, int] = field(default_factory=dict)  # bytes per pixel, by output
    is_shaded: bool = False
    is_cached: bool = False
    notes: Mapping[str, str] = field(default_factory=dict)  # further lines, by their titles


class Plan[T](ABC):
    """A job whose options are checked and whose inputs are open. Making one writes nothing."""

    inputs: Sequence[PathLike]
    outputs: Mapping[str, PathLike]
    folder: PathLike | None = None  # to be made for the outputs
    claimed: Sequence[PathLike] = ()  # see `transaction`

    @abstractmethod
    def workload(self) -> Workload: ...

    @abstractmethod
    def run(self, outputs: Transaction) -> T:
        """Do the work, and stage every output."""


def run_plan[T](
    plan: Plan[T], overwrite: bool = False, finishing: Callable[[], None] = lambda: None
) -> T:
    """No output appears until all are complete. `finishing` is called just before they do."""
    first = [*plan.claimed, *plan.outputs.values()]
    # EM's finished rounds and decoded pixels are kept beside the first output.
    work = work_folder(first[0]) if first else None
    with (
        transaction(plan.outputs, plan.inputs, overwrite, plan.folder, plan.claimed) as outputs,
        local_settings(checkpoints=work and work / "rounds"),
        caching(work),
    ):
        result = plan.run(outputs)
        finishing()
    if len(plan.outputs) > _MOST_NAMES_SHOWN:
        log.info("Wrote %d files in %s", len(plan.outputs), plan.folder)
    elif plan.outputs:
        log.info("Wrote %s", ", ".join(map(str, plan.outputs.values())))
    return result


def describe_plan(plan: Plan, overwrite: bool = False) -> str:
    """The grid, chunks, passes, memory and disk of a plan that could run."""
    check_targets(plan.outputs.values(), plan.inputs, overwrite, folder=plan.folder)
    for path in plan.inputs:
        locate(path)
    work = plan.workload()
    grid = grid_of(work.raster)
    raster = work.raster
    crs = grid.crs.to_string()[:40] if grid.crs else "no CRS"
    lines = {
        "Grid": f"{grid.shape[1]} x {grid.shape[0]} pixels of {abs(grid.transform.a):g}, {crs}",
        "Bands": f"{len(raster)} of {raster.dtype}, {_size(raster.nbytes)} decoded",
        "Passes": "; ".join(map(_counted, work.passes)),
        **_resources(work, plan.outputs),
        **work.notes,
    }
    return "\n".join(f"{title:8}{text}" for title, text in lines.items())


def _resources(work: Workload, outputs: Mapping[str, PathLike]) -> dict[str, str]:
    raster = work.raster
    pixels = prod(work.raster.shape[1:])
    halo, chunks, working_bytes = work.tiling or MappingPlan(0, raster.data.chunks[1:], 0)
    made = sum(work.written.values())
    returned = sum(size for name, size in work.written.items() if not is_zarr(outputs[name]))
    plan = plan_pass([raster.data], chunks, made, returned, working_bytes)
    held = PROGRAM_BYTES + _SHADING_BYTES if work.is_shaded else PROGRAM_BYTES
    if plan.on_cluster:
        threads = f"{plan.threads} threads of the cluster"
        memory = f"{_size(held)} here, {_size(PROGRAM_BYTES)} per worker"
        memory += f" and {_size(plan.working_bytes)} per thread"
    else:
        threads = f"{plan.threads} threads"
        memory = f"{_size(held + plan.working_bytes)}, for a budget of {_size(memory_budget())}"
    count = len(plan.batches)
    counts = map(len, chunks)
    lines = {
        "Chunks": f"{prod(counts)} of {chunks[1][0]} x {chunks[0][0]} with a halo of about "
        f"{halo}, in {count} {'batch' if count == 1 else 'batches'} on {threads}",
        "Memory": f"about {memory}",
    }
    if made:
        # Overviews add a third, and a GeoTIFF's tiles are copied once.
        final = pixels * (made + returned // 3 + 1)
        meanwhile = pixels * returned * 4 // 3
        lines["Disk"] = (
            f"before compression {_size(final)} of rasters, and {_size(meanwhile)} while writing"
        )
    if work.is_cached:
        lines["Cache"] = f"{_size(min(raster.nbytes, cache_limit()))} on disk"
    return lines


def _counted(planned: PlannedPass) -> str:
    if planned.least == planned.most:
        return f"{planned.title} ({planned.most})"
    return f"{planned.title} ({planned.least} to {planned.most})"


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
