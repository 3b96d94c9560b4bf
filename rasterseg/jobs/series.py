"""Map every date of a series from the labels of one."""

import datetime
import logging
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import xarray as xr
from dask.base import tokenize

from rasterseg import __version__
from rasterseg.api.fit import fit
from rasterseg.api.segment import as_dataset
from rasterseg.api.write import write
from rasterseg.chunked.execute import progress_bar
from rasterseg.chunked.plan import PlannedPass, plan_chunks
from rasterseg.chunked.windows import rechunked
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, option
from rasterseg.io.read.headers import bands_of
from rasterseg.io.transaction import PathLike, Transaction, atomic_file, discard, work_folder
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.job import Job, describe, files_among
from rasterseg.jobs.plan import Plan, Workload, run_plan
from rasterseg.jobs.segmentation import bytes_per_pixel, tiling_before_tuning
from rasterseg.labels.codes import recoded
from rasterseg.labels.open import open_labels
from rasterseg.learning.recall import conversion_of
from rasterseg.mapping.history import (
    best_start,
    extended,
    first_history,
    load_history,
    save_history,
)
from rasterseg.mapping.matching import MatchedScene, matched_scene
from rasterseg.mapping.matrices import loss_matrix
from rasterseg.mapping.passes import map_scene
from rasterseg.mapping.sequence import Procedure, first_memory, remembered
from rasterseg.mapping.units import check_units
from rasterseg.model.file import encode_model
from rasterseg.model.outputs import MEASURES
from rasterseg.options import (
    OF_ONE_DATE,
    DecisionOptions,
    InferenceOptions,
    LabelOptions,
    SceneOptions,
    SeriesOptions,
    checked,
    parse_options,
)
from rasterseg.scenes.arrays import name_of, on_grid
from rasterseg.scenes.dates import open_dates
from rasterseg.scenes.open import read_lazily

log = logging.getLogger(__name__)

# The paper's model: one Gaussian per class, and no prior but the earlier dates.
_LEARNING: dict[str, Any] = {
    "distribution": "gaussian",
    "components": 1,
    "shading": "none",
    "prior_weight": 0,
    "method": "diffusion",
}


@keywords(SeriesOptions, DecisionOptions, SceneOptions, LabelOptions, InferenceOptions)
def series(
    frames: Any,
    labels: Any,
    output: PathLike,
    *,
    outputs: Sequence[str] = ("labels",),
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Path]:
    """Map every date from the labels of one, as in section 3 of Pardo and Sapiro (1999).

    Each date needs the whole of the one before, so this computes and writes at once.

    Parameters
    ----------
    frames
        Files or sensors' products, each of one date; or {name: file} with one band per date; or an
        xarray object with the dimension "time"; or a list of arrays. Frames are sorted by date, and
        those of one day merged. Without dates they keep their order, as 0001, 0002 and so on.
    labels
        Whatever `open_labels` takes.
    output
        The folder for `DATE.tif`, made if need be. No map appears until all are complete.
    outputs
        Beside "labels", any of "probabilities", "confidence", "margin" and "entropy". They are
        written as `probabilities/DATE.tif` and so on.
    overwrite
        Whether to replace existing maps.
    **options

    Returns
    -------
    dict
        The path of each date's map, in order of time. `open_map` reads one.

    Examples
    --------
    >>> series([scene, scene + 1], "training.tif", "maps")["0002"].as_posix()
    'maps/0002.tif'
    """
    job = Job.of([], labels=labels, **options)
    return run_plan(Series(frames, job, output, outputs), overwrite)


class Series(Plan[dict[str, Path]]):
    """See `series`. An output is named "DATE-KIND.tif", as in the work folder.

    All that passes from date to date lies in files: no graph grows, and a rerun continues.
    """

    def __init__(self, frames: Any, job: Job, output: PathLike, outputs: Sequence[str]) -> None:
        if idle := [name for name in OF_ONE_DATE if name in job.options]:
            raise InputError(None, f"{option(idle[0])} does not apply to a series")
        self.job = job
        self.rounds = job.options.get("rounds", 2)
        self.persistence = float(job.options.get("persistence", 0.3))
        checked({"rounds": self.rounds, "persistence": self.persistence}, SeriesOptions)
        asked = [outputs] if isinstance(outputs, str) else list(outputs)
        self.kinds = list(dict.fromkeys(["labels", *asked]))
        if set(self.kinds[1:]) - MEASURES.keys():
            raise InputError(f"outputs {asked}", "", f"choose among {', '.join(MEASURES)}")
        self.options = {**_LEARNING, **job.group(InferenceOptions)}
        parse_options(self.options)
        self.dates = open_dates(frames, job.group(SceneOptions))
        self.start = _labelled_date(list(self.dates), job.options.get("label_date"))
        sources = [open_date().attrs["sources"] for open_date in self.dates.values()]
        self.inputs = job.inputs + files_among(sources)
        self.folder = output
        self.claimed = [Path(output, "series")]
        subfolders = {kind: kind for kind in self.kinds} | {"labels": ""}
        self.outputs = {
            f"{date}-{kind}.tif": os.path.join(output, subfolder, f"{date}.tif")
            for date in self.dates
            for kind, subfolder in subfolders.items()
        }

    def workload(self) -> Workload:
        scene = self.dates[self.start]()
        later = len(self.dates) - 1
        passes = [
            PlannedPass("Labels"),
            PlannedPass("Following", self.rounds * later, self.rounds * later),
            # A file in strips is first copied into tiles.
            PlannedPass("Writing", len(self.dates), 2 * len(self.dates)),
        ]
        tiling = tiling_before_tuning(scene, parse_options(self.options))
        written = bytes_per_pixel({f"{self.start}-{k}.tif": k for k in self.kinds}, None)
        notes = {"Dates": f"{len(self.dates)}, one after another; memory and disk are for each"}
        return Workload(scene, passes, tiling, written, notes=notes)

    def run(self, outputs: Transaction) -> dict[str, Path]:
        job = self.job
        dates = self.dates
        start = self.start
        log.info("%d dates, from %s to %s; labels of %s", len(dates), min(dates), max(dates), start)
        scene = dates[start]()
        loss = job.options.get("loss")
        labels = open_labels(job.labels, scene, **job.group(LabelOptions))
        if loss is not None:
            loss_matrix(loss, labels.legend)  # A bad one costs no fit.
        model = fit(scene, labels, **self.options).without_scenes()
        for line in describe(model):
            log.info("%s", line)
        self.pins = recoded(labels, model.classes) if "pin_labels" in job.options else None
        self.loss = None if loss is None else loss_matrix(loss, model.classes)
        self.procedure = Procedure(model, self.rounds, self.persistence)
        folder = self._work_folder()
        self._all_dates(folder)
        # Publishing moves the maps out, so a later run must not take this folder for its own.
        folder = folder.rename(folder.with_name("dates-complete"))
        outputs.staged = {name: folder / name for name in self.outputs}
        return {date: outputs.paths[f"{date}-labels.tif"] for date in dates}

    def _all_dates(self, folder: Path) -> None:
        """Map outwards from the labelled date."""
        start = self.start
        order = list(self.dates)
        middle = order.index(start)
        steps = [(None, start), *pairwise(order[middle:]), *pairwise(order[middle::-1])]
        with progress_bar("Mapping", len(steps), "date") as bar:
            for previous, date in steps:
                if not (folder / f"{date}.npz").exists():
                    self._one_date(folder, previous, date)
                if previous not in (None, start):
                    discard(folder / f"{previous}-memory.tif")
                bar.update()

    def _work_folder(self) -> Path:
        """Check every date's units, and drop what was left by a run with other inputs."""
        model = self.procedure.labelled
        graphs = []
        self.conversions = {}
        for date, open_date in self.dates.items():
            scene = open_date()
            source = f"{name_of(scene)}, {date}"
            matched = matched_scene(model.input_bands, scene)
            self.conversions[date], seen = conversion_of(model, matched, scene, source)
            if not scene.attrs.get("keep_values"):
                check_units(model, seen.values, source, most=True)
            graphs.append((date, scene.data.name, repr(self.conversions[date])))
        settings = self.rounds, self.persistence, self.kinds, self.loss
        pins = self.pins and self.pins.codes.name
        token = tokenize(encode_model(model), graphs, self.start, settings, pins, __version__)
        folder = work_folder(self.claimed[0]) / f"dates-{token}"
        for entry in folder.parent.glob("dates-*"):
            if entry != folder:
                discard(entry)
        folder.mkdir(exist_ok=True)
        return folder

    def _one_date(self, folder: Path, previous: str | None, date: str) -> None:
        procedure = self.procedure
        scene = self.dates[date]()
        model = procedure.labelled
        grid = grid_of(scene).north_up
        matched = matched_scene(model.input_bands, scene, None if previous else self.pins)
        matched = matched.converted(self.conversions[date])
        # Two passes are in flight at once, each with its bands, priors and posteriors.
        chunks = plan_chunks(grid.shape, 8 * (len(model.bands) + 2 * len(model.classes)))
        bands = matched.bands
        tiled = folder / f"{date}-bands.tif"
        if bands.numblocks[1] > 1 and max(bands.chunks[2]) > max(bands.chunks[1]):
            # Flat chunks mean a file in strips, which every column of every pass would decode.
            write(on_grid(bands, grid, band=[b.name for b in model.bands]), tiled, overwrite=True)
            bands = read_lazily(bands_of(tiled, alpha=False), grid)[0]
        bands = rechunked(bands, chunks)
        names = sorted({*self.kinds, "probabilities"})
        if previous is None:
            history = first_history(model, bands)
            pinned = MatchedScene(bands, labels=matched.labels)
            arrays = map_scene(model, None, pinned, names, self.loss)
            memory = first_memory(arrays["probabilities"])
        else:
            history = load_history(folder / f"{previous}.npz")
            files = (folder / f"{one}-memory.tif" for one in dict.fromkeys([self.start, previous]))
            memories = [
                rechunked(read_lazily(bands_of(file, alpha=False), grid)[0], chunks)
                for file in files
            ]
            estimate, memory = history[-1], memories[-1]
            if procedure.rounds:
                estimate, memory = best_start(model, history, bands, memories)
            if all(memory is not one for one in memories):
                doubt = "unless the ground has changed that much, mask its cloud or leave it out"
                log.warning("%s has little in common with the dates before it; %s", date, doubt)
            estimate, prior = procedure.follow(estimate, bands, memory, f"Following {date}")
            history, q = extended(history, estimate), estimate.q(model.q)
            arrays = procedure.classify(q, bands, prior, names, self.loss)
            memory = remembered(model.replace(q=q), arrays["probabilities"], bands, memories[-1])
        choices = {"rounds": procedure.rounds, "persistence": procedure.persistence}
        report = msgspec.structs.replace(model.report, choices=model.report.choices | choices)
        scene.attrs |= {} if date.isdecimal() else {"date": date}
        result = as_dataset({n: arrays[n] for n in self.kinds}, model.replace(report=report), scene)
        rasters: dict[PathLike, xr.DataArray] = {
            folder / f"{date}-{name}.tif": result[name] for name in self.kinds
        }
        rasters[folder / f"{date}-memory.tif"] = on_grid(
            memory, grid, band=[c.name for c in model.classes]
        )
        write(rasters, overwrite=True)
        discard(tiled)
        with atomic_file(folder / f"{date}.npz", overwrite=True) as temporary:
            save_history(history, temporary)


def _labelled_date(dates: list[str], given: str | datetime.date | int | None) -> str:
    text = "first" if given is None else str(given).strip()
    if text in ("first", "last"):
        return dates[0] if text == "first" else dates[-1]
    source = option("label_date", text)
    if dates[0].isdecimal():
        if text.zfill(len(dates[0])) in dates:
            return text.zfill(len(dates[0]))
        raise InputError(source, "the frames have no dates", f"give 1 to {len(dates)}")
    try:
        day = datetime.datetime.fromisoformat(text).date()
    except ValueError:
        raise InputError(source, "", "write it as YYYY-MM-DD, first or last") from None
    if day.isoformat() not in dates:
        near = sorted(dates, key=lambda date: abs(datetime.date.fromisoformat(date) - day))
        remedy = f"the nearest are {near[0]} and {near[1]}"
        raise InputError(source, "no frame is from that day", remedy)
    return day.isoformat()
