"""The dates of a series, from files or arrays: sorted, on one grid, each day's frames merged."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.windows import map_pixels, stack_bands
from rasterseg.errors import InputError
from rasterseg.io.band import Band
from rasterseg.io.read.headers import bands_of
from rasterseg.io.sensors.clouds import Screen
from rasterseg.io.sensors.find import find_products
from rasterseg.io.sensors.product import Product
from rasterseg.io.sources import Source, redacted
from rasterseg.io.xarrays import grid_of
from rasterseg.options import SceneOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import as_scene, nodata_of, scene_array
from rasterseg.scenes.open import (
    Mask,
    cloud_screens,
    open_mask,
    scene_from_bands,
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

    @property
    def source(self) -> str:
        return redacted(next(iter(self.bands.values())).path)


def dates_of_files(
    images: Sequence[Source],
    variables: Sequence[tuple[str, Source]],
    options: SceneOptions,
) -> Dates:
    """From one file or product per date, or from (name, file) with one band per date."""
    dem, mask, grid = options.get("dem"), options.get("mask"), options.get("grid")
    products, plain = find_products(images, options.get("sensor"))
    frames = [_of_product(product, position) for position, product in enumerate(products)]
    for position, path in enumerate(plain, len(products)):
        frames += _of_image(path, position, len(images))
    for name, stack in variables:
        start = sum(name in frame.bands for frame in frames)
        frames += _of_stack(name, bands_of(stack, alpha=False), start)
    names = _names([(frame.date, frame.position, frame.source) for frame in frames])
    days: dict[str, list[_Frame]] = {name: [] for name in sorted(names)}
    for name, frame in zip(names, frames, strict=True):
        filled = with_nodata(list(frame.bands.values()), options.get("nodata"))
        days[name].append(replace(frame, bands=dict(zip(frame.bands, filled, strict=True))))
    keys = _common_bands(days)
    keys = [
        keys[i] for i in selected_bands([_band_name(key) for key in keys], options.get("bands"))
    ]
    every = [band for day in days.values() for frame in day for band in frame.bands.values()]
    target = target_grid(every, _covering(every) if grid is None else grid, options.get("bounds"))
    terrain = [] if dem is None else terrain_bands(dem)
    hiding = None if mask is None else open_mask(mask, target)
    dates: Dates = {}
    for name, day in days.items():
        screened = [
            frame.product for frame in day if frame.product and not options.get("keep_clouds")
        ]
        screens = cloud_screens(screened, terrain, mask is not None)
        dates[name] = partial(_read, day, keys, target, terrain, hiding, screens)
    return dates


def dates_of_arrays(arrays: xr.DataArray | xr.Dataset | Sequence[Any]) -> Dates:
    """From an array with the dimension "time", or from one array per frame."""
    if isinstance(arrays, xr.DataArray | xr.Dataset):
        if "time" not in arrays.dims:
            raise InputError(
                None, "the array has no dimension named time", "rename the one that is"
            )
        arrays = [arrays.isel(time=i) for i in range(arrays.sizes["time"])]
    first, found = as_scene(arrays[0]), []
    for position, scene in enumerate(map(as_scene, arrays)):
        same = scene.shape == first.shape and (scene.band == first.band.values).all()
        if not (same and grid_of(scene).transform.almost_equals(grid_of(first).transform)):
            raise InputError(
                f"frame {position + 1}",
                "its grid or bands are not the first frame's",
                "make them alike, or give files",
            )
        found.append((scene.attrs.get("date"), position, f"frame {position + 1}"))
    names = _names(found)
    days: dict[str, list] = {name: [] for name in sorted(names)}
    for name, array in zip(names, arrays, strict=True):
        days[name].append(array)
    return {name: partial(_joined, day) for name, day in days.items()}


def as_pairs(variables: Mapping[str, Source | Sequence[Source]]) -> list[tuple[str, Source]]:
    """(name, file) for every file of every variable."""
    return [
        (name, path)
        for name, paths in variables.items()
        for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def _of_product(product: Product, position: int) -> _Frame:
    bands: dict[str | int, Band] = {str(band.name): band for band in product.bands}
    return _Frame(product.bands[0].date, position, bands, product)


def _of_image(path: Source, position: int, files: int) -> list[_Frame]:
    bands = bands_of(path)
    dates = [band.own_date for band in bands]
    if len(set(dates) - {None}) > 1:
        return _of_stack(1, bands, 0)
    if files == 1:
        raise InputError(
            redacted(path),
            "is one date",
            "give more files, or name it as a variable if its bands are dates",
        )
    # A name that holds the date, such as a product's, would match no other date's band.
    names = [None if date else band.name for band, date in zip(bands, dates, strict=True)]
    keys = [name if name and names.count(name) == 1 else i for i, name in enumerate(names, 1)]
    return [_Frame(dates[0] or bands[0].date, position, dict(zip(keys, bands, strict=True)))]


def _of_stack(key: str | int, bands: list[Band], start: int) -> list[_Frame]:
    # The file's own date cannot be that of several bands.
    own = bands[0].date if len(bands) == 1 else None
    return [_Frame(band.own_date or own, i, {key: band}) for i, band in enumerate(bands, start)]


def _names(frames: Sequence[tuple[str | None, int, str]]) -> list[str]:
    """What each (date, position, source) is filed under. The names sort in time."""
    dated = [source for date, _, source in frames if date]
    if dated and len(dated) < len(frames):
        undated = next(source for date, _, source in frames if not date)
        raise InputError(
            undated,
            f"has a frame without a date, but {dated[0]} has dates",
            "put YYYY-MM-DD in the file's name or the band's description",
        )
    digits = max(4, len(str(len(frames))))
    names = [date or f"{position + 1:0{digits}}" for date, position, _ in frames]
    if len(set(names)) < 2:
        raise InputError(frames[0][2], "a series needs two dates or more", "use segment for one")
    return names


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
            raise InputError(
                days[name][0].source,
                f"{name} has the bands {has}, but {fullest} has {wanted}",
                "give the same bands for every date",
            )
    return list(keys)


def _band_name(key: str | int) -> str:
    return key if isinstance(key, str) else f"band{key}"


def _covering(bands: Sequence[Band]) -> Grid:
    """The finest grid, extended over the frames that touch it and share its pixels."""
    finest = target_grid(bands, None, None)
    windows = [whole := Window.of(finest.shape)]
    for grid in (band.grid for band in bands):
        if finest.georeferenced and (offset := grid.offset_in(finest)):
            top, left = offset
            window = Window(top, top + grid.shape[0], left, left + grid.shape[1])
            if 0 not in (window & whole.grown(1)).shape:
                windows.append(window)
    tops, bottoms, lefts, rights = zip(*windows, strict=True)
    return finest.part(Window(min(tops), max(bottoms), min(lefts), max(rights)))


def _read(
    day: list[_Frame],
    keys: list[str | int],
    grid: Grid,
    terrain: list[Band],
    mask: Mask | None,
    screens: list[Screen],
) -> xr.DataArray:
    found = [(i, f.bands[key]) for f in day for i, key in enumerate(keys) if key in f.bands]
    found += enumerate(terrain, len(keys))
    names = [*map(_band_name, keys), *(str(band.name) for band in terrain)]
    if found:
        read = scene_from_bands([band for _, band in found], grid, mask=mask, screens=screens)
        merge = _FirstValid(tuple(i for i, _ in found), len(names), nodata_of(read))
        data = map_pixels(merge, read.data, np.float32, len(names))
    else:
        data = da.full((len(names), *grid.shape), np.nan, dtype=np.float32)
    derived = [i >= len(keys) for i in range(len(names))]
    scene = scene_array(data, grid, None, names, [True] * len(names), derived)
    return scene.assign_attrs(sources=list(dict.fromkeys(frame.source for frame in day)))


def _joined(arrays: Sequence[Any]) -> xr.DataArray:
    scenes = [as_scene(array) for array in arrays]
    first, count = scenes[0], len(scenes[0])
    every = tuple(range(count))
    parts = [
        map_pixels(_FirstValid(every, count, nodata_of(s)), s.data, "f4", count) for s in scenes
    ]
    data = parts[0]
    if len(parts) > 1:
        merge = _FirstValid(every * len(parts), count, np.nan)
        data = map_pixels(merge, stack_bands(parts), np.float32, count)
    flags = (first[name].values.tolist() for name in ("band", "named", "derived"))
    scene = scene_array(data, grid_of(first), None, *flags)
    return scene.assign_attrs(sources=[s for one in scenes for s in one.attrs.get("sources", [])])


@dataclass(frozen=True)
class _FirstValid:
    """Merges layers into bands. A mean would have less noise in overlaps than the classes have."""

    band_of_layer: tuple[int, ...]
    bands: int
    nodata: float

    def __call__(self, block: np.ndarray) -> np.ndarray:
        out = np.full((self.bands, *block.shape[1:]), np.nan, np.float32)
        for band, layer in zip(self.band_of_layer, as_floats(block, self.nodata), strict=True):
            np.copyto(out[band], layer, where=np.isnan(out[band]))
        return out
