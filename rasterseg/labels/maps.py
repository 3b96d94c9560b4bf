"""Class maps and class probabilities that rasterseg or another classifier has made."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.execute import stream
from rasterseg.chunked.halo import map_tiles
from rasterseg.chunked.windows import map_pixels, read_windows
from rasterseg.errors import InputError, redacted
from rasterseg.io.band import Band, Piece, real_name, unique_names
from rasterseg.io.read.headers import bands_of
from rasterseg.io.sources import Source, opened
from rasterseg.io.xarrays import PACKING, grid_of, legend_of
from rasterseg.labels.codes import MAX_CLASSES, too_many_classes
from rasterseg.labels.names import tagged_legend
from rasterseg.labels.rasters import values_on_grid
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.legend import Legend, MapClass, name_key, tidy, whole_number
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene, legend_attributes, on_grid, scene_array
from rasterseg.scenes.mosaic import joined, mosaic
from rasterseg.scenes.open import read_lazily

log = logging.getLogger(__name__)

_FULL_SCALES = (1, 100, 255, 1000, 10000, 65535)
_FEW_LEVELS = 21  # as the votes of a small forest have
_INT32_NODATA = 2**31 - 1


def open_map(path: Source) -> xr.DataArray:
    """Open a class map as lazy (y, x) integers.

    Missing pixels are `.rio.nodata`. If the file names its classes, so do the attributes
    `class_values`, `class_names` and `class_colors`. A map stored as floats becomes int32.

    Examples
    --------
    >>> open_map("truth.tif").dims
    ('y', 'x')
    """
    name = redacted(path)
    values = values_on_grid(path, None, name)
    data = values.data
    nodata = values.nodata
    if data.dtype.kind == "f":
        data = map_pixels(partial(_as_integers, name), data, np.int32)
        nodata = _INT32_NODATA
        _sample(data)  # to refuse an image now, and not in mid-run
    result = on_grid(data, values.grid, nodata=nodata).rename("labels")
    classes = [entry for value, entry in sorted(values.classes.items()) if value != values.nodata]
    # A palette has an entry for every possible value, so there only a name marks a class.
    legend = classes if len(classes) <= MAX_CLASSES else [c for c in classes if c.is_named]
    if legend:
        result.attrs.update(legend_attributes(tuple(legend)))
    result.attrs["sources"] = [name]
    if date := bands_of(path)[0].date:
        result.attrs["date"] = date
    return result


def open_probabilities(
    source: Source | Sequence[Source] | xr.DataArray, *, class_names: Sequence[str] | None = None
) -> xr.DataArray:
    """Open class probabilities as a scene with one band per class, and a legend in attributes.

    Integers stay as stored, so only a pixel's proportions have meaning. A missing pixel is NaN or
    `.rio.nodata`, or is zero in every band. One band gives the probability of the second of two
    classes, on the least of the scales 1, 100, 255, 1000, 10000 and 65535 that holds it.

    Parameters
    ----------
    source
        A raster or its tiles, one raster per class, or a DataArray.
    class_names
        One name per class, in place of those that the source has.
    """
    if isinstance(source, xr.DataArray | xr.Dataset | np.ndarray):
        name = "the probabilities"
        scene = as_scene(source)
        titles = _class_coordinate(source)
        stated = None
        legend = legend_of(scene)
    else:
        paths = [source] if isinstance(source, Source) else list(source)
        name = ", ".join(map(redacted, paths))
        scene, legend, stated, titles = _of_files(paths)
    if scene.sizes["band"] > MAX_CLASSES:
        raise too_many_classes(name)
    data = scene.data
    nodata = scene.rio.nodata
    if nodata == 0 and (len(data) > 1 or _zeros_are_scattered(data, name)):
        nodata = None  # A pixel that is 0 in a band is merely not of that class.
    pairs = zip(scene["band"].values, scene["named"].values, strict=True)
    names = [str(band) if real else None for band, real in pairs]
    if len(names) == 1:
        if legend is not None and data.dtype.kind != "f":
            raise InputError(name, "is a class map", "give the probability of each class")
        data = _two_classes(data, nodata, stated, name)
        nodata = None
        names = [names[0] and f"not {names[0]}", names[0]]
        legend = None
    else:
        _check_sums(data, nodata, name)
        if len(titles) == len(set(titles)) == len(names) and all(map(_tells_a_class, titles)):
            names = list(titles)
    legend = _legend(legend, names, class_names, name)
    titles = [entry.name for entry in legend]
    count = len(legend)
    result = scene_array(data, grid_of(scene), nodata, titles, [True] * count, [False] * count)
    kept = {key: value for key, value in scene.attrs.items() if key not in PACKING}
    return result.assign_attrs(kept | legend_attributes(legend))


def _class_coordinate(source: xr.DataArray | xr.Dataset | np.ndarray) -> list[str]:
    """An array's classes, which may be numbers. Numbers on `band` only count the bands."""
    if not isinstance(source, xr.DataArray):
        return []
    for dim in set(source.dims) & set(source.coords):
        if source[dim].dtype.kind in "OUST" or str(dim).startswith("class"):
            return source[dim].values.astype(str).tolist()
    return []


def _tells_a_class(title: str) -> bool:
    return bool(real_name(title)) or whole_number(title) is not None


def _description(band: Band) -> str:
    """Also if it is a number, which is no name for a band of an image."""
    if band.name or band.variable:
        return band.name or ""
    with opened(band.path) as dataset:
        return tidy(dataset.descriptions[band.index - 1] or "")


def _zeros_are_scattered(data: da.Array, name: str) -> bool:
    """Whether the zeros of one band are probabilities. Fill has an edge or two in each row."""
    parts = [part[0] == 0 for part in read_windows(data, sample_windows(data.shape, 128, 4))]
    edges = np.concatenate([np.diff(part, axis=1).sum(axis=1) for part in parts])
    scattered = bool(edges.any() and edges[edges > 0].mean() > 2.5)
    meaning = "probability zero, as it is scattered" if scattered else "missing"
    log.warning("%s: declares 0 as nodata; taking 0 as %s", name, meaning)
    return scattered


def _of_files(paths: list[Source]) -> tuple[xr.DataArray, Legend | None, int | None, list[str]]:
    """The scene, its legend, the stored number that stands for 1, and the bands' descriptions."""
    files = [bands_of(path, alpha=False) for path in paths]
    files = [[b for b in file if b.variable == "probabilities"] or file for file in files]
    layers = joined([Piece(tuple(file)) for file in files])
    described = [band for layer in layers for band in layer[0].present]
    if len(described) > 1:
        # Here already, because in floats the reader would turn these zeros into NaN.
        layers = [list(map(_with_zeros, layer)) for layer in layers]
    bands = [band for layer in layers for band in mosaic(layer)]
    first = bands[0]
    stated = None
    if first.scale > 0 and all((band.scale, band.offset) == (first.scale, 0) for band in bands):
        bands = [replace(band, scale=1.0) for band in bands]
        stated = round(1 / first.scale) if first.scale < 1 else None
    data, nodata = read_lazily(bands, first.grid)
    names, named = unique_names([band.name for band in bands])
    scene = scene_array(data, first.grid, nodata, names, named, [False] * len(bands))
    scene.attrs["sources"] = list(map(redacted, paths))
    if first.date:
        scene.attrs["date"] = first.date
    return scene, tagged_legend(described[0]), stated, list(map(_description, described))


def _with_zeros(file: Piece) -> Piece:
    return Piece(tuple(replace(b, nodata=None) if b and b.nodata == 0 else b for b in file.bands))


def _sample(data: da.Array, per_axis: int = 3) -> np.ndarray:
    """A few windows' pixels, as (band, pixel)."""
    parts = read_windows(data, sample_windows(data.shape, 128, per_axis))
    return np.hstack([part.reshape(-1, part.shape[-2] * part.shape[-1]) for part in parts])


def _valid_sample(data: da.Array, nodata: float | None, name: str, per_axis: int = 3) -> np.ndarray:
    sample = _sample(data, per_axis).astype(np.float64)
    sample = sample[:, (np.isfinite(sample) & (sample != nodata)).all(axis=0)]
    # Resampling and rounding leave values a little below zero.
    if sample.size and sample.min() < -1e-3 * np.abs(sample).max():
        remedy = "apply softmax to logits, or declare the nodata value"
        raise InputError(name, f"holds negative values such as {sample.min():g}", remedy)
    return sample


def _check_sums(data: da.Array, nodata: float | None, name: str) -> None:
    sample = _valid_sample(data, nodata, name)
    sums = sample.sum(axis=0)
    if not sums.any():
        return
    sample, sums = sample[:, sums > 0], sums[sums > 0]
    low, middle, high = np.percentile(sums, [5, 50, 95])
    # One-against-the-rest classifiers give values within 0 to 1 whose sums are only near 1.
    independent = sample.max() <= 1 and 0.8 < middle < 1.25
    # One class gains what another loses, but an image's bands brighten together.
    together = sums.var() > sample.var(axis=1).sum() and high - low > 0.002 * middle
    if together or (high - low > 0.1 * middle and not independent):
        problem = f"its bands add up to {low:g} to {high:g}, so they are not class probabilities"
        raise InputError(name, problem, "classify an image with `rasterseg segment`")


def _two_classes(data: da.Array, nodata: float | None, stated: int | None, name: str) -> da.Array:
    sample = _valid_sample(data, nodata, name, per_axis=4)
    whole = bool((sample % 1 == 0).all())
    scale = stated
    if scale is None:
        # The second class may be rare, so only the whole raster shows the scale.
        maxima: list[float] = []
        tiles = map_tiles(partial(_largest, nodata), [data], name="largest")
        stream(tiles, lambda _, largest: maxima.append(largest), title="Scale")
        largest = max(maxima)
        # Resampling and rounding leave floats a little above their scale.
        slack = 1.001 if data.dtype.kind == "f" else 1
        scale = next((full for full in _FULL_SCALES if largest <= full * slack), None)
        if scale is None or (not whole and scale > 255):
            raise InputError(name, f"holds {largest:g}, not a probability", "scale it from 0 to 1")
        if scale > 1 and largest < 50:
            problem = f"holds numbers up to {largest:g}, like a class map"
            raise InputError(name, problem, "give probabilities")
        if scale > 1:
            _check_spread(sample.ravel(), largest, scale, name)
        log.info("%s: taking %d as probability 1", name, scale)
    dtype = data.dtype
    if dtype.kind != "f" and np.iinfo(dtype).max < scale:
        dtype = np.min_scalar_type(scale)
    return map_pixels(partial(_with_complement, scale, nodata, dtype), data, dtype, 2)


def _check_spread(sample: np.ndarray, largest: float, scale: int, name: str) -> None:
    """Probabilities come close to an end of their guessed scale. An image keeps off both."""
    top = largest / scale
    inner = sample[(sample > 0) & (sample < scale)] / scale  # Fill and saturation lie at the ends.
    if len(np.unique(inner)) <= _FEW_LEVELS:
        likely = possible = top > 0.9 or sample.min(initial=scale) < scale / 2
    else:
        low, middle, high = np.percentile(inner, [1, 50, 99])
        # A timid classifier keeps as far from one end as from the other.
        is_even = low < 0.2 and min(abs(low + high - 1), abs(low + top - 1)) < 0.03
        is_sure = high > 0.95 and not largest == scale == 255  # Snow saturates a byte.
        likely = is_even or is_sure or abs(middle - 0.5) > 0.48 or (low < 0.02 and top > 0.9)
        # A less common class is spread much like an image of snow and shadow.
        possible = scale == 100 or low <= 0.01 or (low < 0.05 and high > 0.5)
    if top <= 0.5 or not (likely or possible):
        problem = f"holds numbers up to {largest:g}, spread like an image's, not probabilities"
        remedy = "classify an image with `rasterseg segment`, or scale probabilities from 0 to 1"
        raise InputError(name, problem, remedy)
    if not likely:
        message = (
            "%s: taking its numbers up to %g as probabilities; an image needs `rasterseg segment`"
        )
        log.warning(message, name, largest)


def _largest(nodata: float | None, _core: Window, _tile: Window, block: np.ndarray) -> float:
    return float(block.max(initial=0, where=(block == block) & (block != nodata)))


def _with_complement(
    scale: int, nodata: float | None, dtype: np.dtype, block: np.ndarray
) -> np.ndarray:
    """Adds the first class's band. A missing integer becomes 0 in both bands."""
    second = block.astype(dtype).clip(0, scale)
    both = np.concatenate([scale - second, second])
    if nodata is not None:
        both[:, block[0] == nodata] = 0
    return both


def _as_integers(source: str, block: np.ndarray) -> np.ndarray:
    missing = np.isnan(block)
    odd = ~missing & ((block != np.floor(block)) | (np.abs(block) >= _INT32_NODATA))
    if odd.any():
        problem = f"holds {block[odd][0]:g}, but a class map holds whole numbers"
        raise InputError(source, problem, "check the file")
    return np.where(missing, np.float64(_INT32_NODATA), block).astype(np.int32)


def _legend(
    stored: Legend | None, found: list[str | None], given: Sequence[str] | None, source: str
) -> Legend:
    """The classes in band order. A stored legend follows the bands' names, not their places."""
    known = {name_key(entry.name): entry for entry in stored or ()}
    if all(name and name_key(name) in known for name in found):
        legend = tuple(known[name_key(name)] for name in found)
    elif stored is not None and len(stored) == len(found):
        legend = _renamed(stored, list(map(str, found))) if all(found) else stored
    else:
        counted = tuple(MapClass(i, str(i)) for i in range(1, len(found) + 1))
        legend = _renamed(counted, [name or str(i) for i, name in enumerate(found, 1)])
    if given is None:
        return legend
    names = [tidy(name) for name in (given.split(",") if isinstance(given, str) else given)]
    if len(names) != len(legend) or len({name_key(name) for name in names} - {""}) < len(names):
        problem = f"has {len(legend)} classes, but `class_names` gives {names}"
        raise InputError(source, problem, "give each class a name of its own")
    return _renamed(legend, names)


def _renamed(legend: Legend, names: list[str]) -> Legend:
    """Names that are whole numbers are the classes' values too, or the map would belie them."""
    numbers = [n for n in map(whole_number, names) if n is not None and abs(n) < _INT32_NODATA]
    if len(set(numbers)) == len(names):
        return tuple(MapClass(n, str(n), c.color) for c, n in zip(legend, numbers, strict=True))
    return tuple(MapClass(c.value, name, c.color) for c, name in zip(legend, names, strict=True))
