"""The one way from files to files: a plan is run or, for `--dry-run`, printed."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import xarray as xr

from rasterseg.chunked.cache import cache_limit, caching
from rasterseg.chunked.execute import plan_pass
from rasterseg.chunked.plan import PlannedPass
from rasterseg.chunked.resources import PROGRAM_BYTES, local_settings, memory_budget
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

log = logging.getLogger(__name__)

_SHADING_BYTES = 200_000_000  # measured, for the largest lattice and its solver
_MOST_NAMES_SHOWN = 12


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
        "Passes": "; ".join(_counted(work.passes)) or "none",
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


def _counted(passes: Sequence[PlannedPass]) -> Iterator[str]:
    for title in dict.fromkeys(planned.title for planned in passes):
        least = sum(planned.least for planned in passes if planned.title == title)
        most = sum(planned.most for planned in passes if planned.title == title)
        yield f"{title} ({most})" if least == most else f"{title} ({least} to {most})"


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
