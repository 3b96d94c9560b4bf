"""Write rasters as cloud-optimised GeoTIFFs or Zarr stores, in one resumable pass."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from pathlib import Path

import msgspec
import numpy as np
import xarray as xr
from dask.base import tokenize
from rioxarray.exceptions import MissingSpatialDimensionError

from rasterseg import __version__
from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.plan import Chunks, split
from rasterseg.chunked.resources import active_client
from rasterseg.chunked.windows import map_pixels
from rasterseg.errors import InputError
from rasterseg.io.sources import files_among
from rasterseg.io.transaction import (
    PathLike,
    Transaction,
    check_raster_names,
    discard,
    is_zarr,
    transaction,
    work_folder,
)
from rasterseg.io.write.cog import CogWriter
from rasterseg.io.write.journal import Journal
from rasterseg.io.write.tiff_header import TILE, Profile
from rasterseg.io.write.zarr import STORE_CHUNK, ZarrWriter, require_zarr
from rasterseg.io.xarrays import band_first, band_names, grid_of, legend_of, packing
from rasterseg.raster.legend import rgb, with_colors
from rasterseg.raster.nodata import decoded
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import legend_attributes, on_grid, scaled_once

log = logging.getLogger(__name__)

_USUAL_SIDE = 1024
_LONGEST_MERGE = 2048


def write(
    array: xr.DataArray | Mapping[PathLike, xr.DataArray],
    path: PathLike | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Compute rasters and write them as cloud-optimised GeoTIFFs or Zarr stores.

    No output appears until all are complete. An interrupted call leaves a folder
    `OUTPUT.partial`, from which the same call continues.

    Parameters
    ----------
    array
        A (y, x) or (layer, y, x) raster, lazy or in memory. Or several, as {path: raster}: the
        work that they share is then done once. Integers keep their type, nodata, scale and
        offset, and labels their legend. Floats are written as float32 values, with NaN for nodata.
    path
        Ends in .tif or .tiff for a GeoTIFF, or in .zarr for a store that the workers write.
    overwrite
        Whether to replace an existing output. An input of the rasters is never replaced.

    Examples
    --------
    >>> result = segment(scene, load_model("model.json"))
    >>> write({"map.tif": result.labels, "p.tif": result.probabilities})
    """
    if isinstance(array, xr.DataArray) and path is not None:
        given: Mapping[PathLike, xr.DataArray] = {path: array}
    elif path is None and isinstance(array, Mapping) and not isinstance(array, xr.Dataset):
        given = array
    else:
        raise InputError(None, "write takes a DataArray and a path, or {path: DataArray, ...}")
    inputs = [source for raster in given.values() for source in _sources(raster)]
    check_raster_names(given)
    paths = {str(number): path for number, path in enumerate(given)}
    with transaction(paths, inputs, overwrite) as outputs:
        stage_rasters(dict(zip(paths, given.values(), strict=True)), outputs)


def stage_rasters(given: Mapping[str, xr.DataArray], outputs: Transaction) -> None:
    """Compute rasters as the outputs of those names, in one pass per shape."""
    rasters = {name: _standard(raster, outputs.paths[name]) for name, raster in given.items()}
    for shape in dict.fromkeys(raster.shape[-2:] for raster in rasters.values()):
        names = [name for name, raster in rasters.items() if raster.shape[-2:] == shape]
        staged = _stage({outputs.paths[name]: rasters[name] for name in names})
        outputs.staged.update(zip(names, staged, strict=True))


def _sources(raster: xr.DataArray) -> list[str]:
    if not isinstance(raster, xr.DataArray):
        raise InputError(None, f"write takes DataArrays, not {type(raster).__name__}")
    return files_among(raster)


def _standard(raster: xr.DataArray, path: Path) -> xr.DataArray:
    """A lazy raster in the type that is stored, with only the attributes that are stored."""
    if is_zarr(path):
        require_zarr(path)
    if raster.ndim not in (2, 3) or not raster.size or raster.dtype.kind not in "biuf":
        problem = f"cannot hold {raster.dtype} of shape {dict(raster.sizes)}"
        raise InputError(path, problem, "give numbers as (y, x) or (layer, y, x)")
    try:
        spatial = {raster.rio.y_dim: "y", raster.rio.x_dim: "x"}
    except MissingSpatialDimensionError:
        raise InputError(path, f"the dimensions {raster.dims} must include y and x") from None
    raster = raster.rename({old: new for old, new in spatial.items() if old != new})
    raster = raster.transpose(..., "y", "x")
    legend = with_colors(legend_of(raster) or ())
    for entry in legend:
        rgb(entry.color or "")
    nodata = raster.rio.nodata
    as_bands = scaled_once(band_first(raster, str(path)))
    packings = packing(as_bands)
    scalings = [entry[1:] for entry in packings]
    source = as_bands if as_bands.ndim == raster.ndim else as_bands.expand_dims("band")
    data = (source if source.chunks else source.chunk(y=_USUAL_SIDE, x=_USUAL_SIDE)).data
    # A Zarr store has one scale for all its bands.
    if data.dtype.kind == "f" or (is_zarr(path) and len(set(scalings)) > 1):
        if set(packings) != {(None, 1, 0)}:
            count = len(data) if data.ndim == 3 else None
            data = map_pixels(partial(_decoded, packings), data, np.float32, count)
        data, nodata, scalings = data.astype(np.float32), np.nan, []
    else:
        data = data.astype(np.uint8 if data.dtype.kind == "b" else data.dtype.newbyteorder("="))
        limits = np.iinfo(data.dtype)
        if raster.ndim == 2 and not all(limits.min <= c.value <= limits.max for c in legend):
            raise InputError(path, f"the legend has values that {data.dtype} cannot hold")
        if nodata is None and legend and limits.max not in (entry.value for entry in legend):
            nodata = limits.max
    layers = {str(dim): raster[dim].values.tolist() for dim in raster.dims[:-2]}
    numbered = "band" in layers and raster["band"].dtype.kind in "iu"
    if numbered and all(described := band_names(raster.rename(None))):
        layers["band"] = described
    standard = on_grid(data, grid_of(raster), nodata=nodata, **layers)
    if set(scalings) - {(1, 0)}:
        standard.attrs["scales"], standard.attrs["offsets"] = zip(*scalings, strict=True)
    standard.attrs |= {k: str(raster.attrs[k]) for k in ("provenance", "date") if k in raster.attrs}
    standard.attrs |= legend_attributes(legend) if legend else {}
    name = raster.name if raster.name != getattr(raster.data, "name", None) else None
    usable = isinstance(name, str) and name.isidentifier() and name not in standard.coords
    return standard.rename(name if usable else "data")


def _decoded(packings: list[tuple], block: np.ndarray) -> np.ndarray:
    return decoded(packings, np.float32, block.reshape(-1, *block.shape[-2:])).reshape(block.shape)


def _profile(raster: xr.DataArray) -> Profile:
    legend = legend_of(raster) or ()
    tags = {"RASTERSEG_VERSION": __version__}
    for key in ("provenance", "date"):
        if key in raster.attrs:
            tags[f"RASTERSEG_{key.upper()}"] = raster.attrs[key]
    if legend:
        tags["RASTERSEG_CLASSES"] = msgspec.json.encode(legend).decode()
    bands = raster[raster.dims[0]].values if raster.ndim == 3 else [raster.name]
    is_labels = raster.ndim == 2 and raster.dtype.kind != "f"
    return Profile(
        grid_of(raster),
        raster.dtype,
        raster.rio.nodata,
        tuple(map(str, bands)),
        tags,
        legend if is_labels else (),
        raster.attrs.get("scales", ()),
        raster.attrs.get("offsets", ()),
    )


def _aligned(lengths: tuple[int, ...], unit: int) -> tuple[int, ...]:
    """Chunk lengths whose seams are multiples of `unit`.

    Merging is preferred: a chunk that is cut may be computed once for each batch that needs it.
    """
    total = sum(lengths)
    seams = [0, *(edge for edge in accumulate(lengths[:-1]) if edge % unit == 0), total]
    merged = tuple(high - low for low, high in pairwise(dict.fromkeys(seams)))
    if max(merged) <= max(_LONGEST_MERGE, *lengths):
        return merged
    return split(total, _USUAL_SIDE)


def _stage(rasters: dict[Path, xr.DataArray]) -> list[Path]:
    """Compute rasters of one shape, and return where each waits in its work folder."""
    arrays = [raster.data for raster in rasters.values()]
    shape = arrays[0].shape[-2:]
    unit = STORE_CHUNK if any(map(is_zarr, rasters)) else TILE
    chunks = tuple(_aligned(lengths, unit) for lengths in arrays[0].chunks[-2:])
    with ExitStack() as stack:
        writers, journals = [], []
        for path, raster in rasters.items():
            writer, journal = _resume(path, raster, chunks)
            writers.append(writer)
            journals.append(stack.enter_context(closing(journal)))

        def receive(index: tuple[int, int], results: list[list[bytes]]) -> None:
            for journal, parts in zip(journals, results, strict=True):
                if index not in journal.edges:
                    journal.append(index, parts)

        encode = partial(_encode, [writer.encode for writer in writers])
        done = set.intersection(*(set(journal.edges) for journal in journals))
        if done:
            log.info("Writing: continuing after %d finished chunks", len(done))
        # At worst, a GeoTIFF's tiles come back as large as they were.
        returned = sum(r.nbytes for p, r in rasters.items() if not is_zarr(p)) // prod(shape)
        tiled = map_tiles(encode, arrays, name="encode", chunks=chunks)
        stream(tiled, receive, title="Writing", skip=done, returned=returned)
        return [writer.finish(journal) for writer, journal in zip(writers, journals, strict=True)]


def _resume(
    path: Path, raster: xr.DataArray, chunks: Chunks
) -> tuple[CogWriter | ZarrWriter, Journal]:
    """Open what an earlier run left of this very raster, and drop what it left of any other."""
    profile = _profile(raster)
    key = tokenize(raster.data.name, raster.name, str(profile.nodata), chunks, __version__)
    journal, store = (work_folder(path) / f"chunks-{key}.{kind}" for kind in ("log", "store"))
    for entry in work_folder(path).glob("chunks-*"):
        if entry not in (journal, store):
            discard(entry)
    if not is_zarr(path):
        return CogWriter(path, profile, chunks), Journal(journal)
    if not ZarrWriter.can_continue(raster, store):
        discard(journal)  # first, or it could outlive the chunks that it vouches for
        discard(store)
    writer = ZarrWriter(path, profile, raster, store)
    if client := active_client():
        client.run(writer.encode.check)
    return writer, Journal(journal)


def _encode(
    encoders: Sequence[Callable], core: Window, tile: Window, *blocks: np.ndarray
) -> list[list[bytes]]:
    stacks = (block.reshape(-1, *core.shape) for block in blocks)
    return [encode(core, stack) for encode, stack in zip(encoders, stacks, strict=True)]
