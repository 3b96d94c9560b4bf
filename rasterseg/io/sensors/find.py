"""Tell products from plain rasters among what the user names."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rasterseg.errors import InputError, redacted
from rasterseg.io.archives import (
    file_name,
    files_beside,
    files_in,
    is_collection,
    matching,
    text_of,
)
from rasterseg.io.band import acquisition_date
from rasterseg.io.read.headers import holds_zarr
from rasterseg.io.remote import forget_other_versions
from rasterseg.io.sensors.aster import ASTER
from rasterseg.io.sensors.hls import HLS, is_hls_stack
from rasterseg.io.sensors.landsat import LANDSAT
from rasterseg.io.sensors.product import Files, Product, Sensor
from rasterseg.io.sensors.sentinel2 import ASSETS, SENTINEL2, is_export
from rasterseg.io.sources import Source, is_remote, locate, opened

SENSORS = {"aster": ASTER, "hls": HLS, "landsat": LANDSAT, "sentinel2": SENTINEL2}
_RASTER = r"\.(tiff?|jp2|hdf|vrt|img)$"
# What comes with a download and holds no pixels to classify.
_SIDE_FILES = r"\.(xml|txt|met|json|jpe?g|png|ovr|gml|html|md5)$"
# Files that only their folder ties to an acquisition.
_UNNAMED = rf"(?i)(B\d\w|{'|'.join(ASSETS)}|SCL|(granule|product)_metadata)(_\d0m)?\.\w+"
# How Earth Engine numbers the parts of a large export.
_TILE = r"-?\d{10}-\d{10}(?=\.tiff?\b)"


def find_products(
    sources: Sequence[Source],
    sensor: str | None = None,
    date: str | None = None,
    *,
    every_band: bool = False,
) -> tuple[list[Product], list[str]]:
    """The products among the sources, and the paths of the other rasters.

    `sensor` is "none" to find no product, or the sensor of every file whatever its name.
    `every_band` is for a user who chooses or renames bands: none is then left out of their files.
    """
    if sensor not in (None, "none", *SENSORS):
        raise InputError(f"sensor {sensor!r}", "", f"give one of {', '.join(SENSORS)} or none")
    paths = [locate(source) for source in sources]
    if sensor == "none":
        return [], paths
    asked = partial(Files, date=date, every_band=every_band)
    products = []
    plain = []
    for path in paths:
        if is_collection(path) and not holds_zarr(path) and (found := _inside(path, sensor, asked)):
            products.append(found)
        else:
            plain.append(path)
    for name, members, alone in _acquisitions(plain, sensor):
        kind = SENSORS[name]
        key = _key(members[0], kind)
        rasters = members if alone else _bands(members, kind)
        if not (sensor or alone or len(rasters) > 1 or matching(members, kind.container)):
            continue
        # An export's neighbours have nothing to do with it.
        beside = [] if alone and not key else _belonging(files_beside(members), kind, key)
        nearby = list(dict.fromkeys([*members, *beside, *_siblings(rasters, kind)]))
        if sensor or _is_complete(name, key, nearby):
            label = redacted((rasters or members)[0])
            chosen = rasters or _band_files(nearby, kind)
            whole = re.sub(_TILE, "", members[0])
            tiles = sorted(path for path in paths if alone and re.sub(_TILE, "", path) == whole)
            products.append(
                _read(kind, asked(label, chosen, nearby, not rasters, key, tiles=tiles))
            )
            used = {*members, *matching(nearby, _SIDE_FILES)}
            plain = [path for path in plain if path not in used]
    return products, plain


def by_name[T](products: Sequence[Product], wanted: T) -> T | list:
    """The bands that a user asks for, with names in place of the products' codes such as B8A."""
    names = {code: name for product in products for code, name in product.codes.items()}
    if wanted is None or not names:
        return wanted
    items = str(wanted).split(",") if isinstance(wanted, str | int) else list(wanted)  # type: ignore[call-overload]
    return [names.get(re.sub("^B0", "B", str(item).strip().upper()), item) for item in items]


def files_read_beside(path: str) -> list[str]:
    """The metadata and quality files of the product that a band's file is named after."""
    for name, key in _grouped([path], None):
        nearby = _belonging(files_beside([path]), SENSORS[name], key)
        return matching(nearby, rf"(MTL\.\w+|\.xml|\.met)$|{SENSORS[name].auxiliary}")
    return []


def _inside(path: str, sensor: str | None, asked: Callable[..., Files]) -> Product | None:
    """The one product in a folder or archive."""
    files = files_in(path)
    groups = {
        (name, key): members
        for (name, key), members in _grouped(files, sensor).items()
        if _band_files(members, SENSORS[name]) and (sensor or _is_complete(name, key, members))
    }
    if len(groups) > 1:
        (_, first), (_, second), *_ = groups
        problem = f"holds {len(groups)} products, such as {first} and {second}"
        raise InputError(path, problem, "name the folder or the files of one")
    if not groups:
        if sensor or (os.path.isdir(path) and matching(files, _RASTER)):
            sensors = sensor or "ASTER, HLS, Landsat or Sentinel-2"
            problem = f"no file is named like a band of {sensors}"
            raise InputError(path, problem, "name the raster files themselves")
        return None
    (((name, key), members),) = groups.items()
    kind = SENSORS[name]
    return _read(
        kind, asked(path, _band_files(members, kind), _belonging(files, kind, key), True, key)
    )


def _read(kind: Sensor, files: Files) -> Product:
    day = acquisition_date(files.key, {})
    product = kind.read(replace(files, date=files.date or day)) if files.rasters else None
    if product is None or not product.bands:
        raise InputError(files.name, "comes with no usable band", "fetch the product's bands")
    return replace(product, bands=[replace(b, date=b.date or day) for b in product.bands])


def _acquisitions(paths: list[str], sensor: str | None) -> Iterator[tuple[str, list[str], bool]]:
    """The sensor and files of what may be products, and whether one file is a product alone."""
    groups = _grouped(paths, sensor)
    named = set() if sensor else {path for members in groups.values() for path in members}
    stacks = {}
    for path in matching(paths, r"\.(tiff?|vrt)$"):
        if path not in named and sensor != "aster":
            if is_remote(path):
                forget_other_versions(path)
            with opened(path) as dataset:
                # Bytes are a picture.
                if dataset.count > 1 and (sensor or dataset.dtypes[0] != "uint8"):
                    stacks[path] = dataset.descriptions
    if sensor:  # Files with the same bands are dates or neighbours.
        alone = {p: sensor for p, bands in stacks.items() if [*stacks.values()].count(bands) > 1}
    else:
        alone = {path: "sentinel2" for path, bands in stacks.items() if is_export(bands)}
        alone |= {path: "hls" for path, bands in stacks.items() if is_hls_stack(path, bands)}
    yield from ((name, [path], True) for path, name in alone.items())
    for (name, key), members in groups.items():
        days: dict[str | None, list[str]] = {}
        for path in members:
            if path not in alone:
                days.setdefault(None if key else acquisition_date(path, {}), []).append(path)
        # Renamed files are told apart by their dates, if all have one.
        parts = [[path for day in days.values() for path in day]] if None in days else days.values()
        yield from ((name, part, False) for part in parts)


def _grouped(paths: Sequence[str], sensor: str | None) -> dict[tuple[str, str], list[str]]:
    """The files of products, by sensor and acquisition."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        for name in [sensor] if sensor else SENSORS:
            kind = SENSORS[name]
            key = _key(path, kind)
            parts = f"{kind.band}|{kind.container}|{kind.auxiliary}|{_SIDE_FILES}"
            if sensor or (key and matching([path], parts)):
                groups.setdefault((name, key), []).append(path)
                break
    return groups


def _key(path: str, kind: Sensor) -> str:
    """The acquisition that a file is named after, or else, for a name like B02.tif, its folder."""
    name = file_name(path)
    found = kind.identifier.search(name)
    if found is None and re.fullmatch(_UNNAMED, name):
        found = kind.identifier.search(file_name(os.path.dirname(redacted(path))))
    return re.sub(f"(?i){kind.band}|{kind.auxiliary}", "*", found[0]).upper() if found else ""


def _belonging(paths: Sequence[str], kind: Sensor, key: str) -> list[str]:
    """The files that are not named after another acquisition."""
    keys = {path: _key(path, kind) for path in paths}
    if not key:
        alone = len(set(keys.values()) - {""}) <= 1
        return [path for path, found in keys.items() if alone or not found]
    # Among several products, metadata without a name could be any one's. Only bands count, as a
    # SAFE folder and its preview are named otherwise than its bands.
    alone = {keys[path] for path in _band_files(paths, kind)} <= {"", key}
    return [
        path
        for path, found in keys.items()
        if found == key or (alone and not found and "MTD_" in file_name(path))
    ]


def _siblings(rasters: list[str], kind: Sensor) -> Iterator[str]:
    """The metadata and cloud masks that exist beside a URL, whose folder cannot be listed."""
    for path in rasters[:1]:
        address, mark, query = path.partition("?")
        for pattern, replacement in () if os.path.exists(path) else kind.siblings:
            sibling = re.sub(pattern, replacement, address) + mark + query
            if sibling != path:
                with suppress(InputError):
                    if matching([sibling], _SIDE_FILES):
                        text_of([sibling])
                    else:
                        with opened(sibling):
                            pass
                    yield sibling


def _bands(paths: Sequence[str], kind: Sensor) -> list[str]:
    others = set(matching(paths, f"{_SIDE_FILES}|{kind.auxiliary}"))
    return [path for path in paths if path not in others]


def _band_files(paths: Sequence[str], kind: Sensor) -> list[str]:
    rasters = _bands(matching(paths, _RASTER), kind)
    return matching(rasters, f"{kind.band}|{kind.container}")


def _is_complete(sensor: str, key: str, paths: Sequence[str]) -> bool:
    """Landsat from before the collections is a product only with its metadata."""
    return sensor != "landsat" or "_" in key or bool(matching(paths, LANDSAT.container))
