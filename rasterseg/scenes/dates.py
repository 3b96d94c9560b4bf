"""The dates of a series, from files or arrays: sorted, on one grid, each day's frames merged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.windows import map_pixels
from rasterseg.errors import InputError, redacted
from rasterseg.io.band import Band
from rasterseg.io.read.headers import bands_of
from rasterseg.io.read.reader import Screen, extent_in
from rasterseg.io.sensors.clouds import cloud_screens
from rasterseg.io.sensors.find import by_name, find_products
from rasterseg.io.sensors.product import Product
from rasterseg.io.sources import Source, paths_of
from rasterseg.io.xarrays import grid_of
from rasterseg.options import SceneOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene, scene_array
from rasterseg.scenes.mosaic import covering, on_the_scene
from rasterseg.scenes.open import (
    Mask,
    dem_and_mask,
    open_mask,
    read_lazily,
    selected_bands,
    target_grid,
    terrain_bands,
    with_nodata,
)

# By date, or by number where there are no dates. Each scene is opened when its turn comes, so that
# only one graph is alive. It is float32, and has the same bands as the others.
Dates = dict[str, Callable[[], xr.DataArray]]


@dataclass(frozen=True)
class _Frame:
    """One date's bands in a file or product. A band without a name goes by its number."""

    date: str | None
    position: int
    bands: dict[str | int, Band]
    product: Product | None = None
    in_stack: bool = False  # in a file of many dates

    @property
    def source(self) -> str:
        return redacted(next(iter(self.bands.values())).path)


def open_dates(frames: Any, options: Any) -> Dates:
    """From the `frames` that `series` takes, with the options of `open_scene`."""
    if isinstance(frames, xr.DataArray | xr.Dataset):
        if "time" not in frames.dims:
            raise InputError(None, "the array has no dimension named time", "rename one")
        frames = [frames.isel(time=i) for i in range(frames.sizes["time"])]
    variables = []
    if isinstance(frames, Mapping):
        variables = [(name, path) for name, paths in frames.items() for path in paths_of(paths)]
        frames = []
    frames = _listed(frames)
    if not (frames or variables):
        raise InputError(None, "no frame was given", "name a file per date, or per variable")
    if variables or isinstance(frames[0], Source):
        dates = _of_files(frames, variables, options)
    elif unused := [key for key in options if key != "keep_values"]:
        raise InputError(None, f"{unused[0]} applies to files, not to arrays")
    else:
        dates = _of_arrays(frames)
    if options.get("keep_values"):
        return {name: partial(_trusted, read) for name, read in dates.items()}
    return dates


def _trusted(read: Callable[[], xr.DataArray]) -> xr.DataArray:
    return read().assign_attrs(keep_values=True)


def _listed(given: Any) -> list:
    return [given] if isinstance(given, Source) else list(given)


def _of_files(images: Sequence[Source], variables: list[tuple], options: SceneOptions) -> Dates:
    dem, mask = dem_and_mask(options)
    images = paths_of(images, once=False) if images else []
    grid = options.get("grid")
    products, plain = find_products(images, options.get("sensor"), every_band="bands" in options)
    frames = []
    for position, product in enumerate(products):
        bands: dict[str | int, Band] = {str(band.name): band for band in product.bands}
        frames.append(_Frame(product.bands[0].date, position, bands, product))
    for position, path in enumerate(plain, len(products)):
        frames += _of_image(path, position, len(images))
    for name, stack in variables:
        start = sum(name in frame.bands for frame in frames)
        frames += _of_stack(name, bands_of(stack, alpha=False), start)
    days = _by_day(frames, [(frame.date, frame.position, frame.source) for frame in frames])
    _find_fill(frames, options.get("nodata"))
    keys = _common_bands(days)
    kept = selected_bands(
        [_band_name(key) for key in keys], by_name(products, options.get("bands"))
    )
    keys = [keys[i] for i in kept]
    every = [band for day in days.values() for frame in day for band in frame.bands.values()]
    target = target_grid(every, _covering(every) if grid is None else grid, options.get("bounds"))
    terrain = terrain_bands(dem, target) if dem else []
    hiding = open_mask(mask, target)
    dates: Dates = {}
    for name, day in days.items():
        products = [frame.product for frame in day if frame.product]
        screens = cloud_screens(products, terrain, options)
        dates[name] = partial(_read, day, keys, target, terrain, hiding, screens)
    return dates


def _find_fill(frames: list[_Frame], nodata: float | str | None) -> None:
    """Update the bands. A file of many dates is sampled once, and a day's files together."""
    groups: dict[tuple, list[tuple[_Frame, str | int]]] = {}
    for frame in frames:
        taken = frame.source if frame.in_stack else frame.date or frame.position
        groups.setdefault((frame.in_stack, taken), []).extend((frame, key) for key in frame.bands)
    for (in_stack, _), slots in groups.items():
        bands = with_nodata([frame.bands[key] for frame, key in slots], nodata, not in_stack)
        for (frame, key), band in zip(slots, bands, strict=True):
            frame.bands[key] = band


def _of_arrays(arrays: list) -> Dates:
    first = as_scene(arrays[0])
    found = []
    for position, scene in enumerate(map(as_scene, arrays)):
        same = scene.shape == first.shape and (scene.band == first.band.values).all()
        if not (same and grid_of(scene).transform.almost_equals(grid_of(first).transform)):
            problem = "its grid or bands are not the first frame's"
            raise InputError(f"frame {position + 1}", problem, "make them alike, or give files")
        found.append((scene.attrs.get("date"), position, f"frame {position + 1}"))
    return {name: partial(_joined, day) for name, day in _by_day(arrays, found).items()}


def _of_image(path: Source, position: int, files: int) -> list[_Frame]:
    bands = bands_of(path)
    dates = [band.own_date for band in bands]
    if len(set(dates) - {None}) > 1:
        return _of_stack(1, bands, 0)
    if files == 1:
        raise InputError(path, "is one date", "give more, or name it as a variable")
    # A name that holds the date, such as a product's, would match no other date's band.
    names = [None if date else band.name for band, date in zip(bands, dates, strict=True)]
    keys = [name if name and names.count(name) == 1 else i for i, name in enumerate(names, 1)]
    return [_Frame(dates[0] or bands[0].date, position, dict(zip(keys, bands, strict=True)))]


def _of_stack(key: str | int, bands: list[Band], start: int) -> list[_Frame]:
    # The file's own date cannot be that of several bands.
    own = bands[0].date if len(bands) == 1 else None
    return [
        _Frame(band.own_date or own, i, {key: band}, in_stack=len(bands) > 1)
        for i, band in enumerate(bands, start)
    ]


def _by_day[T](items: list[T], frames: list[tuple[str | None, int, str]]) -> dict[str, list[T]]:
    """The items in order of time, given each one's (date, position, source)."""
    dated = [source for date, _, source in frames if date]
    if dated and len(dated) < len(frames):
        undated = next(source for date, _, source in frames if not date)
        remedy = "put YYYY-MM-DD in the file's name or the band's description"
        raise InputError(undated, f"has a frame without a date, unlike {dated[0]}", remedy)
    digits = max(4, len(str(len(frames))))
    names = [date or f"{position + 1:0{digits}}" for date, position, _ in frames]
    if len(set(names)) < 2:
        raise InputError(frames[0][2], "a series needs two dates or more", "use segment for one")
    days: dict[str, list[T]] = {name: [] for name in sorted(names)}
    for name, item in zip(names, items, strict=True):
        days[name].append(item)
    return days


def _common_bands(days: Mapping[str, list[_Frame]]) -> list[str | int]:
    """All the bands. A date may lack some only where names and dates leave no doubt which."""
    held = {
        name: dict.fromkeys(key for frame in day for key in frame.bands)
        for name, day in days.items()
    }
    fullest = max(held, key=lambda name: len(held[name]))
    keys = held[fullest]
    for name, own in held.items():
        certain = days[name][0].date and all(isinstance(key, str) for key in keys)
        if own.keys() - keys or (len(own) < len(keys) and not certain):
            has, wanted = (", ".join(map(_band_name, some)) for some in (own, keys))
            problem = f"{name} has the bands {has}, but {fullest} has {wanted}"
            raise InputError(days[name][0].source, problem, "give the same bands for every date")
    return list(keys)


def _band_name(key: str | int) -> str:
    return key if isinstance(key, str) else f"band{key}"


def _covering(bands: Sequence[Band]) -> Grid:
    """The finest grid, extended over the frames that touch it or each other."""
    grid = target_grid(bands, None, None)
    left = list(dict.fromkeys(band.grid for band in bands if band.grid.georeferenced))

    def extends(other: Grid) -> bool:
        window = extent_in(grid, other)
        inside = prod((window & Window.of(grid.shape).grown(1)).shape)
        # The same ground on other pixels always overhangs a little.
        return inside > 0 and (inside < 0.8 * prod(window.shape) or bool(other.offset_in(grid)))

    while touching := list(filter(extends, left)):
        grid = covering(grid, touching)
        left = [other for other in left if other not in touching]
    return grid


def _read(
    day: list[_Frame],
    keys: list[str | int],
    grid: Grid,
    terrain: list[Band],
    mask: Mask,
    screens: list[Screen],
) -> xr.DataArray:
    found = [(i, f.bands[key]) for f in day for i, key in enumerate(keys) if key in f.bands]
    # A neighbour may lie outside `bounds`.
    used = {id(band) for band in on_the_scene([band for _, band in found], grid)}
    found = [(i, band) for i, band in found if id(band) in used]
    found += enumerate(terrain, len(keys))
    names = [*map(_band_name, keys), *(str(band.name) for band in terrain)]
    if found:
        data, nodata = read_lazily([band for _, band in found], grid, screens, mask)
        merge = partial(_first_valid, [i for i, _ in found], len(names), [nodata])
        data = map_pixels(merge, data, np.float32, len(names))
    else:
        data = da.full((len(names), *grid.shape), np.nan, dtype=np.float32)
    named = [isinstance(key, str) for key in keys] + [True] * len(terrain)
    derived = [i >= len(keys) for i in range(len(names))]
    scene = scene_array(data, grid, None, names, named, derived)
    if sensors := dict.fromkeys(frame.product.sensor for frame in day if frame.product):
        scene.attrs["sensor"] = "+".join(sensors)
    return scene.assign_attrs(sources=list(dict.fromkeys(frame.source for frame in day)))


def _joined(arrays: Sequence[Any]) -> xr.DataArray:
    scenes = [as_scene(array) for array in arrays]
    first = scenes[0]
    count = len(scenes[0])
    nodata = [scene.rio.nodata for scene in scenes]
    merge = partial(_first_valid, [*range(count)] * len(scenes), count, nodata)
    data = map_pixels(merge, [scene.data for scene in scenes], np.float32, count)
    flags = (first[name].values.tolist() for name in ("band", "named", "derived"))
    scene = scene_array(data, grid_of(first), None, *flags)
    scene.attrs |= {
        key: first.attrs[key] for key in ("sensor", "keep_values") if key in first.attrs
    }
    return scene.assign_attrs(sources=[s for one in scenes for s in one.attrs.get("sources", [])])


def _first_valid(
    band_of_layer: list[int], count: int, nodata: list[float | None], *blocks: np.ndarray
) -> np.ndarray:
    """Merge layers into bands. A mean would have less noise in overlaps than the classes have."""
    out = np.full((count, *blocks[0].shape[1:]), np.nan, np.float32)
    bands = iter(band_of_layer)
    for block, missing in zip(blocks, nodata, strict=True):
        for layer in as_floats(block, np.nan if missing is None else missing):
            merged = out[next(bands)]
            np.copyto(merged, layer, where=np.isnan(merged))
    return out
