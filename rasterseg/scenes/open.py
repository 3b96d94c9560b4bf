"""Scenes: the bands of one acquisition, lazily on one grid."""

import datetime
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from math import prod
from typing import Any, Unpack

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from numpy.typing import DTypeLike

from rasterseg.chunked.plan import plan_reading
from rasterseg.chunked.windows import from_reader, map_pixels
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, check_named, option, redacted
from rasterseg.io.band import Band, Fill, Piece, check_size, unique_names
from rasterseg.io.read.fill import with_fill
from rasterseg.io.read.headers import bands_of, holds_raster, single_band
from rasterseg.io.read.reader import Screen, band_reader
from rasterseg.io.read.voids import with_voids
from rasterseg.io.sensors.calibration import Unit
from rasterseg.io.sensors.clouds import cloud_screens
from rasterseg.io.sensors.find import by_name, find_products
from rasterseg.io.sensors.product import Product
from rasterseg.io.sources import Source, Sources, files_among, locate, paths_of
from rasterseg.io.xarrays import grid_of
from rasterseg.options import SceneOptions
from rasterseg.raster.grid import Grid
from rasterseg.raster.nodata import as_floats, storable
from rasterseg.raster.slope import LAND_HEIGHTS
from rasterseg.raster.sun import sun_over
from rasterseg.scenes.arrays import as_scene, flipped, scene_array
from rasterseg.scenes.mosaic import finest, joined, mosaic, mosaic_band, on_the_scene

log = logging.getLogger(__name__)

Bounds = tuple[float, float, float, float]
_FOOT = 0.3048
_HEIGHTS = re.compile(r"(.*[ _])?(elev\w*|heights?|altitude|dem|dsm|dtm|z)([ _(].*)?", re.I)
# MODIS on Landsat's grid is 278 times its own pixels. Below the floor, a mistake costs little.
_MOST_GROWTH = 1000
_SMALL_GRID = 10**7
# What the user leaves out: by a raster, or by polygons burnt on the scene's grid.
Mask = Sequence[Screen | da.Array]


@keywords(SceneOptions)
def open_scene(images: Source | Sequence[Source], **options: Unpack[SceneOptions]) -> xr.DataArray:
    """Open the bands of one acquisition as a lazy (band, y, x) array.

    Parameters
    ----------
    images
        Paths or URLs of rasters, in any CRS and resolution; or the folder, archive or files of
        an ASTER, Landsat or Sentinel-2 product, which is calibrated and screened for cloud.
        Neighbours become a mosaic, and the others its bands. A path may hold a wildcard.
    **options

    Returns
    -------
    xarray.DataArray
        The files' own integers, with `.rio.nodata`, if all bands share both and need no
        resampling, mask or scale. Otherwise float32, with NaN where a value is missing.
        Where known, the attributes hold `sensor`, `date`, `sun_azimuth`, `sun_elevation`, the
        `sources` and `dem_metres`, the side of the DEM's own pixels.

    Examples
    --------
    >>> open_scene("image.tif", dem="dem.tif", bands=["nir", 1]).band.values.tolist()
    ['nir', 'green', 'elevation', 'slope']
    """
    if not (isinstance(images, Source) or (images := list(images))):  # type: ignore[call-overload]
        raise InputError(None, "no image was given", "name at least one raster")
    paths = paths_of(images, once=False)
    dem, mask = dem_and_mask(options)
    stack = options.get("stack", False)
    moment = _moment(options.get("date"))
    given_day = moment.date().isoformat() if moment else None
    chooses = bool(options.keys() & {"bands", "band_names"})
    products, plain = find_products(paths, options.get("sensor"), given_day, every_band=chooses)
    files = [Piece(tuple(product.bands), sensor=product.sensor) for product in products]
    files += [Piece(tuple(bands_of(path))) for path in plain]
    layers = joined(files, stack)
    found = [band for layer in layers for band in mosaic(layer)]
    if stack:
        found = _named_by_date(found)
    names, named = unique_names([band.name for band in found])
    kept = selected_bands(names, by_name(products, options.get("bands")))
    chosen = [found[i] for i in kept]
    names = [names[i] for i in kept]
    named = [named[i] for i in kept]
    shown_day = _date(chosen, stack)
    target = target_grid(chosen, options.get("grid"), options.get("bounds"))
    terrain = terrain_bands(dem, target) if dem else []
    terrain_names = [str(band.name) for band in terrain]
    if (given_names := options.get("band_names")) is not None:
        names = _checked_names(given_names, len(kept), terrain_names)
        named = [True] * len(kept)
    like = options.get("grid")
    read = files_among(paths, dem, mask, like if isinstance(like, Source) else None)
    sources = [redacted(locate(path)) for path in read]
    # The DEM keeps its names if an image has the same.
    names = unique_names([*terrain_names, *names])[0][len(terrain) :]
    chosen, screens = _screened(chosen, products, terrain, options)
    data, nodata = read_lazily(chosen + terrain, target, screens, open_mask(mask, target))
    derived = [band.derived for band in chosen + terrain]
    named += [True] * len(terrain)
    scene = scene_array(data, target, nodata, names + terrain_names, named, derived)
    sun = products[0].sun if len(products) == 1 else None
    timed = moment and moment.time() != datetime.time()
    sun = sun or sun_over(target, moment if timed else None)
    attributes = {
        "sources": sources,
        "date": given_day or shown_day,
        "sensor": "+".join(dict.fromkeys(product.sensor for product in products)) or None,
        "sun_azimuth": sun and sun.azimuth,
        "sun_elevation": sun and sun.elevation,
        "dem_metres": terrain[0].grid.pixel_metres if terrain else None,
        "keep_values": options.get("keep_values") or None,
    }
    scene.attrs.update({key: value for key, value in attributes.items() if value is not None})
    return scene


def dem_and_mask(options: Mapping[str, Any]) -> list[list[str]]:
    """The files of each."""
    given = {key: options.get(key) for key in ("dem", "mask")}
    return [[] if value is None else paths_of(value, key) for key, value in given.items()]


def _screened(
    bands: list[Band], products: list[Product], terrain: list[Band], options: SceneOptions
) -> tuple[list[Band], list[Screen]]:
    """The bands without their fill, and the cloud screens of the products that are no mosaic's."""
    nodata = options.get("nodata")
    layers = {id(band.pieces): band.pieces for band in bands if band.pieces}
    pieces = [piece for layer in layers.values() for piece in layer]
    # A tile's bands are judged together, but not neighbours that are padded to one extent.
    turns = {0: [band for band in bands if not band.pieces]}
    for layer in layers.values():
        grids = [piece.present[0].grid for piece in layer]
        for i, piece in enumerate(layer):
            turns.setdefault(grids[:i].count(grids[i]), []).extend(piece.present)
    filled = {
        id(band): known
        for stored in turns.values()
        for band, known in zip(stored, with_nodata(stored, nodata), strict=True)
    }

    def owns(product: Product, piece: Piece) -> bool:
        return bool(piece.sensor) and piece.present[0].path in (b.path for b in product.bands)

    def ready(piece: Piece) -> Piece:
        """Clouds go before pieces are joined, so that a neighbour can show that ground."""
        screens = cloud_screens([p for p in products if owns(p, piece)], terrain, options)
        return Piece(tuple(filled.get(id(band), band) for band in piece.bands), tuple(screens))

    result = [filled.get(id(band), band) for band in bands]
    for key, layer in layers.items():
        positions = [i for i, band in enumerate(bands) if id(band.pieces) == key]
        done = tuple(map(ready, layer))
        whole = [replace(bands[i], pieces=done) for i in positions]
        # A piece that is all fill shows as such only beside the others.
        if nodata is None and not layer[0].sensor:
            whole = with_fill(whole)
        for i, band in zip(positions, whole, strict=True):
            result[i] = band
    alone = [p for p in products if not any(owns(p, piece) for piece in pieces)]
    return result, cloud_screens(alone, terrain, options)


def read_lazily(
    bands: Sequence[Band],
    grid: Grid,
    screens: Sequence[Screen] = (),
    mask: Mask = (),
    floats: DTypeLike = np.float32,
) -> tuple[da.Array, float | None]:
    """Bands on a grid as (band, y, x), and the integer that marks missing pixels, if one does."""
    check_size(redacted(bands[0].path), len(bands), grid.shape)
    screens = [*screens, *(part for part in mask if isinstance(part, Screen))]
    every = [*bands, *(band for screen in screens for band in screen.inputs)]
    # Resampling is done north-up too. A file without georeferencing has only its stored order.
    flips = grid.flips if all(band.grid.georeferenced for band in every) else ()
    grid = grid.flipped(flips)
    reader = band_reader(bands, grid, screens, floats)
    striped = 2 * sum(band.striped and not band.derived for band in bands) >= len(bands)
    chunks = plan_reading(grid.shape, len(bands) * reader.dtype.itemsize, striped=striped)
    token = tokenize(_identity((tuple(bands), grid, tuple(screens)), {}), reader.dtype.name)
    data = flipped(from_reader(reader, ((len(bands),), *chunks), reader.dtype, token=token), flips)
    if areas := [part for part in mask if isinstance(part, da.Array)]:
        hide = partial(_hide, reader.nodata, [i for i, b in enumerate(bands) if not b.derived])
        return map_pixels(hide, [data, *areas], np.float32, len(bands)), None
    return data, reader.nodata


def open_mask(sources: Sequence[Source], grid: Grid) -> Mask:
    """Ground is left out if any of the files says so."""
    rasters = [source for source in sources if holds_raster(source)]
    mask: list[Screen | da.Array] = []
    if rasters:
        how: dict[str, Any] = {"resampling": "nearest", "convert": _where_set}
        bands = [replace(single_band(source, "a mask"), **how) for source in rasters]
        mask.append(Screen((mosaic_band(bands, grid),), np.isfinite))
    if vectors := [source for source in sources if source not in rasters]:
        from rasterseg.scenes.vectors import burn_area

        mask.append(burn_area(vectors, grid, may_miss=True))
    return mask


def _where_set(mask: np.ndarray) -> np.ndarray:
    return np.where(np.abs(mask) > 0, 1, np.nan)


def _hide(
    nodata: float | None, bands: list[int], block: np.ndarray, *areas: np.ndarray
) -> np.ndarray:
    values = as_floats(block, np.nan if nodata is None else nodata)
    inside = np.logical_or.reduce(areas)
    for band in bands:
        values[band][inside] = np.nan
    return values


def terrain_bands(dem: Sources, grid: Grid | None = None) -> list[Band]:
    """Elevation in metres and slope in degrees, from the tiles of a DEM that lie on a grid."""
    tiles = on_the_scene([_heights_in(path) for path in paths_of(dem, "dem")], grid)
    # Where tiles overlap, the finer one counts.
    tiles.sort(key=lambda tile: round(np.log2(tile.grid.pixel_metres)))
    band = mosaic_band([with_voids(_in_metres(tile)) for tile in tiles])
    if band.pieces:  # A tile that is all zeros shows as such only beside the others.
        band = with_voids(band)
    elevation = replace(band, name="elevation", derived=True, date=None)
    return [elevation, replace(elevation, name="slope", slope=True)]


def _heights_in(path: str) -> Band:
    """The only band, or the one that is named for heights."""
    bands = bands_of(path)
    named = [band for band in bands if _HEIGHTS.fullmatch(band.name or "")]
    if len(bands) > 1 and not named:
        remedy = "give a DEM as `dem`, or describe its band of heights as elevation"
        raise InputError(path, f"has {len(bands)} bands, like an image, but a DEM has one", remedy)
    return (named or bands)[0]


def _in_metres(band: Band) -> Band:
    crs = band.grid.crs
    if (band.unit or "").lower().endswith(("ft", "foot", "feet")):
        band = replace(band, scale=band.scale * _FOOT, offset=band.offset * _FOOT)
    elif band.unit is None and crs is not None and "foot" in crs.units_factor[0].lower():
        log.warning("%s: its grid is in feet, but heights are taken as metres", redacted(band.path))
    low, high = sorted((height - band.offset) / band.scale for height in LAND_HEIGHTS)
    # Only the lower end: heights in undeclared feet or centimetres still separate classes.
    valid = (low, np.inf) if band.scale > 0 else (-np.inf, high)
    return replace(band, valid=valid)


def target_grid(
    bands: Sequence[Band], like: Source | xr.DataArray | Grid | None, bounds: Bounds | None
) -> Grid:
    """The grid of `like` or else of the finest band, cut to `bounds`."""
    if like is None:
        grid = finest([band.grid for band in bands])
    elif isinstance(like, xr.DataArray):
        grid = grid_of(as_scene(like))
    else:
        check_named(like, "grid")
        grid = like if isinstance(like, Grid) else bands_of(like)[0].grid
    grid = grid if bounds is None else _bounded(grid, bounds)
    largest = max(prod(band.grid.shape) for band in bands)
    if prod(grid.shape) > max(_MOST_GROWTH * largest, _SMALL_GRID):
        problem = f"has {prod(grid.shape):,} pixels, but the largest image only {largest:,}"
        raise InputError(option("grid"), problem, "give a coarser grid, or `bounds`")
    return grid


def _bounded(grid: Grid, bounds: Bounds) -> Grid:
    source = option("bounds", tuple(bounds))
    if not grid.georeferenced:
        raise InputError(source, "the scene has no georeferencing", "crop the file instead")
    ordered = len(bounds) == 4 and bounds[0] < bounds[2] and bounds[1] < bounds[3]
    if not (ordered and np.isfinite(bounds).all()):
        raise InputError(source, "", "give left, bottom, right and top, in that order")
    window = grid.window_of(bounds)
    if 0 in window.shape:
        raise InputError(source, f"lie off the scene, which is {grid.place}", "use its CRS")
    return grid.part(window)


def number_or_none(value: float | str, keyword: str) -> float | None:
    if str(value).strip().lower() == "none":
        return None
    try:
        return float(value)
    except ValueError:
        raise InputError(option(keyword, value), "", "give a number, or none") from None


def with_nodata(
    bands: Sequence[Band], nodata: float | str | None, together: bool = True
) -> list[Band]:
    """The bands with the user's nodata, or else with the fill that they show."""
    if nodata is None:
        # A sensor's reader knows its fill.
        known = [band.unit in Unit and bool(band.nodata == 0 or band.valid) for band in bands]
        found = iter(with_fill([b for b, k in zip(bands, known, strict=True) if not k], together))
        return [b if k else next(found) for b, k in zip(bands, known, strict=True)]
    value = number_or_none(nodata, "nodata")
    result = [replace(band, nodata=storable(value, band.dtype)) for band in bands]
    if value is not None and np.isfinite(value) and all(band.nodata is None for band in result):
        log.warning("no %s pixel can hold the nodata value %g", bands[0].dtype, value)
    return result


def _named_by_date(bands: list[Band]) -> list[Band]:
    names = [band.name for band in bands]
    return [
        replace(band, name=f"{band.name}_{band.date}")
        if band.name and band.date and names.count(band.name) > 1
        else band
        for band in bands
    ]


def _checked_names(given: str | Sequence[str], count: int, taken: list[str]) -> list[str]:
    names = [n.strip().lower() for n in (given.split(",") if isinstance(given, str) else given)]
    if len(names) != count or len(set(names) - {"", *taken}) < count:
        remedy = f"give each of the {count} image bands a name of its own"
        if taken:
            remedy += f", other than {' and '.join(taken)}"
        raise InputError(option("band_names", ",".join(names)), "", remedy)
    return names


def selected_bands(names: list[str], wanted: Sequence[int | str] | None) -> list[int]:
    """The positions of the bands that the user names or numbers."""
    if wanted is None:
        return list(range(len(names)))
    if isinstance(wanted, str | int):
        wanted = str(wanted).split(",")
    known = {str(i + 1): i for i in range(len(names))}
    known |= {name.casefold(): i for i, name in enumerate(names)}
    known |= {name: i for i, name in enumerate(names)}
    positions = []
    for text in (str(item).strip() for item in wanted):
        position = known.get(text, known.get(text.casefold()))
        if position is None:
            listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
            remedy = f"give 1 to {len(names)}, or one of {listed}"
            raise InputError(None, f"there is no band {text!r}", remedy)
        positions.append(position)
    if not positions or len(set(positions)) < len(positions):
        raise InputError(f"bands {list(wanted)}", "", "name at least one band, and each only once")
    return positions


def _date(bands: list[Band], stack: bool) -> str | None:
    shown = {band.date: redacted(band.path) for band in bands if band.date}
    if len(shown) > 1 and not stack:
        (first, one), (second, other), *_ = shown.items()
        remedy = "give the bands of one acquisition, or `stack=True`"
        raise InputError(other, f"is from {second}, but {one} is from {first}", remedy)
    return next(iter(shown)) if len(shown) == 1 else None


def _moment(given: str | datetime.date | None) -> datetime.datetime | None:
    try:
        return None if given is None else datetime.datetime.fromisoformat(str(given))
    except ValueError:
        raise InputError(option("date", given), "", "write it as YYYY-MM-DD") from None


def _identity(value: Any, known: dict[int, str]) -> Any:
    """A value in a form that hashes alike in every process. What bands share is hashed once."""
    if isinstance(value, Grid):
        return f"{value.shape} {value.transform[:6]} {value.crs and value.crs.to_wkt()}"
    if isinstance(value, Band | Fill | Piece | Screen):
        if id(value) not in known:
            parts = (getattr(value, field.name) for field in fields(value))
            known[id(value)] = tokenize([_identity(part, known) for part in parts])
        return known[id(value)]
    return [_identity(item, known) for item in value] if isinstance(value, tuple) else value
