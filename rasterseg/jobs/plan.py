"""What a run would need, from the files' headers alone: the answer to `--dry-run`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import xarray as xr

from rasterseg.api.segment import FOREIGN, configured
from rasterseg.chunked.cache import cache_limit
from rasterseg.chunked.plan import ChunkCost, batches, fit_halo, plan_batches
from rasterseg.chunked.resources import PROGRAM_BYTES, memory_budget
from rasterseg.chunked.windows import check_workers
from rasterseg.io.sources import locate
from rasterseg.io.transaction import is_zarr
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.job import Job, check_task
from rasterseg.mapping.matching import matched_scene
from rasterseg.mapping.passes import check_reach
from rasterseg.model.file import load_model
from rasterseg.model.inference import Inference
from rasterseg.options import Options, parse_inference_options, parse_options
from rasterseg.scenes.open import open_scene
from rasterseg.tuning.smoothing import NEUTRAL, smoothing_levels

# Labels are not read, so their classes are not known.
_ASSUMED_CLASSES = 6
_SHADING_BYTES = 200_000_000  # measured, for the largest lattice and its solver
# In the shading's start: the smoothed image, one to ten trends and one MAP round.
_START_PASSES = (3, 12)
_MOST_DEFAULT_ROUNDS = 6


def plan_task(
    task: Job, rasters: Mapping[str, str], derive: Callable[[xr.DataArray], Any] | None = None
) -> Iterator[str]:
    """The plan of `segment` or `fit`, as lines of text. `derive` adds bands to the scene."""
    check_task(task)
    for path in task.inputs:
        locate(path)
    scene = open_scene(list(task.images), **task.scene)
    scene = scene if derive is None else derive(scene)
    given = {name: v for name, v in task.options.items() if name not in ("segments", "pairwise")}
    passes, options = ["1 over the labels"] * (task.labels is not None), parse_options(given)
    if task.model is None:
        inference, classes = smoothing_levels(options, None, 1.0)[NEUTRAL], task.classes
        shaded = options.shading in ("shared", "segment") or "shading" in rasters
        passes += _learning_passes(options, shaded, task.labels is not None)
    else:
        model = configured(load_model(task.model), None, given)
        matched_scene(model.bands, scene)
        inference, classes, shaded = model.inference, len(model.classes), model.shading is not None
        passes += ["{} to {} for shading, if the scene is new".format(*_START_PASSES)] * shaded
    yield from plan_passes(scene, inference, classes, passes, rasters, _SHADING_BYTES * shaded)
    if shaded or options.fit_on == "all":
        cached = min(scene.nbytes, cache_limit())
        yield _line("Cache", f"{_size(cached)} on disk, of {_size(scene.nbytes)} decoded pixels")


def plan_smoothing(
    sources: Sequence[str], rasters: Mapping[str, str], options: Mapping[str, Any]
) -> Iterator[str]:
    """The plan of `smooth`."""
    scene = open_scene(list(sources), stack=True)
    inference = FOREIGN.overridden(_of_inference(options))
    return plan_passes(scene, inference, max(len(scene), 2), [], rasters)


def plan_series(
    dates: Mapping[str, Callable[[], xr.DataArray]],
    outputs: Sequence[str],
    options: Mapping[str, Any],
) -> Iterator[str]:
    """The plan of `series`, whose dates share one grid."""
    inference = smoothing_levels(_of_inference({"method": "diffusion", **options}), None, 1.0)[
        NEUTRAL
    ]
    rounds = options.get("rounds", 2)
    passes = ["1 over the labels", f"{rounds} per later date to follow the classes"]
    rasters = {name: f"{name}.tif" for name in ("labels", *outputs)}
    yield _line("Dates", f"{len(dates)}, one after another; what follows is for each")
    first = next(iter(dates.values()))()
    yield from plan_passes(first, inference, None, passes, rasters)


def plan_passes(
    scene: xr.DataArray,
    inference: Inference,
    classes: int | None,
    passes: Sequence[str],
    rasters: Mapping[str, str],
    held_bytes: int = 0,
) -> Iterator[str]:
    """The grid, chunks, passes, memory and disk of mapping a scene after some other passes."""
    check_reach(inference, scene.shape)
    grid, pixels = grid_of(scene), prod(scene.shape[1:])
    chunks = [fit_halo(lengths, inference.reach) for lengths in scene.data.chunks[1:]]
    layers = {"probabilities": classes or _ASSUMED_CLASSES, "shading": len(scene)}
    sizes = {name: 1 if name == "labels" else 4 * layers.get(name, 1) for name in rasters}
    returned = sum(size for name, size in sizes.items() if not is_zarr(rasters[name]))
    load = ChunkCost(prod(map(max, chunks)), scene.nbytes // pixels, sum(sizes.values()), returned)
    counts, threads = tuple(map(len, chunks)), check_workers(scene.data)
    pace = plan_batches(load, counts, threads)
    tasks = len(list(batches(counts, pace.side)))

    place = grid.crs.to_string()[:40] if grid.crs else "no CRS"
    yield _line(
        "Grid", f"{grid.shape[1]} x {grid.shape[0]} pixels of {abs(grid.transform.a):g}, {place}"
    )
    yield _line("Bands", f"{len(scene)} of {scene.dtype}, {_size(scene.nbytes)} decoded")
    where = f"{threads} threads of the cluster" if threads else f"{pace.threads} threads"
    yield _line(
        "Chunks",
        f"{prod(counts)} of {chunks[1][0]} x {chunks[0][0]} with a halo of about "
        f"{inference.reach}, in {tasks} batch{'es' * (tasks > 1)} on {where}",
    )
    yield _line("Passes", "; ".join([*passes, *["1 to map and write"] * bool(rasters)]) or "none")
    working = load.bytes(pace, counts)
    if threads:
        client = _size(PROGRAM_BYTES + held_bytes)
        each = f"{_size(PROGRAM_BYTES)} per worker and {_size(working)} per thread"
        yield _line("Memory", f"about {client} here, {each}")
    else:
        total = _size(PROGRAM_BYTES + held_bytes + working)
        yield _line("Memory", f"about {total}, for a budget of {_size(memory_budget())}")
    if rasters:
        # Overviews add a third, and a GeoTIFF's tiles are copied once.
        final = pixels * (sum(sizes.values()) + returned // 3 + 1)
        guess = f", for {_ASSUMED_CLASSES} classes" * (not classes and "probabilities" in sizes)
        both = f"{_size(final)} of outputs, and {_size(pixels * returned * 4 // 3)} while writing"
        yield _line("Disk", f"before compression {both}{guess}")


def _learning_passes(options: Options, shaded: bool, labelled: bool) -> list[str]:
    rounds = f"up to {_MOST_DEFAULT_ROUNDS}" if options.em_rounds is None else options.em_rounds
    passes = ["a sample to learn from"]
    start = "{} to {} to start the shading".format(*_START_PASSES)
    if shaded or options.fit_on == "all":
        passes += [*[start] * shaded, f"{rounds} of EM"]
    if labelled and not shaded and options.shading != "none":
        passes.append(f"{start}, only if the sample shows that it helps")
    return passes


def _of_inference(options: Mapping[str, Any]) -> Options:
    return parse_inference_options(
        {k: options[k] for k in options.keys() & Options.__struct_fields__}
    )


def _line(title: str, text: str) -> str:
    return f"{title:8}{text}"


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
