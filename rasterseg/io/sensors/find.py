"""Tell products from plain rasters among what the user names."""

import os
import re
from collections.abc import Sequence

from rasterseg.errors import InputError, redacted
from rasterseg.io.archives import file_name, files_beside, files_in, is_collection, matching
from rasterseg.io.read.headers import holds_zarr
from rasterseg.io.sensors.aster import ASTER
from rasterseg.io.sensors.landsat import LANDSAT
from rasterseg.io.sensors.product import Files, Product, Sensor
from rasterseg.io.sensors.sentinel2 import SENTINEL2
from rasterseg.io.sources import Source, locate

SENSORS = {"aster": ASTER, "landsat": LANDSAT, "sentinel2": SENTINEL2}
_RASTER = r"\.(tiff?|jp2|hdf|vrt|img)$"
# What comes with a download and holds no pixels to classify.
_SIDE_FILES = r"\.(xml|txt|met|json|jpe?g|png|ovr|gml|html|md5)$"


def find_products(
    sources: Sequence[Source], sensor: str | None = None, date: str | None = None
) -> tuple[list[Product], list[str]]:
    """The products among the sources, and the paths of the other rasters.

    `sensor` is "none" to find no product, or the sensor of every file whatever its name.
    """
    if sensor not in (None, "none", *SENSORS):
        raise InputError(f"sensor {sensor!r}", "", f"give one of {', '.join(SENSORS)} or none")
    paths = [locate(source) for source in sources]
    if sensor == "none":
        return [], paths
    products = []
    plain = []
    for path in paths:
        if is_collection(path) and not holds_zarr(path) and (found := _inside(path, sensor, date)):
            products.append(found)
        else:
            plain.append(path)
    for (name, key), members in _grouped(plain, sensor).items():
        kind = SENSORS[name]
        rasters = _bands(members, kind)
        if not (sensor or len(rasters) > 1 or matching(members, kind.container)):
            continue
        nearby = list(dict.fromkeys([*members, *_belonging(files_beside(members), kind, key)]))
        if sensor or _is_complete(name, key, nearby):
            label = redacted((rasters or members)[0])
            chosen = rasters or _band_files(nearby, kind)
            products.append(_read(kind, Files(label, chosen, nearby, not rasters, date)))
            used = {*members, *matching(nearby, _SIDE_FILES)}
            plain = [path for path in plain if path not in used]
    return products, plain


def _inside(path: str, sensor: str | None, date: str | None) -> Product | None:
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
            problem = f"no file is named like a band of {sensor or 'ASTER, Landsat or Sentinel-2'}"
            raise InputError(path, problem, "name the raster files themselves")
        return None
    (((name, key), members),) = groups.items()
    kind = SENSORS[name]
    nearby = _belonging(files, kind, key)
    return _read(kind, Files(path, _band_files(members, kind), nearby, True, date))


def _read(kind: Sensor, files: Files) -> Product:
    product = kind.read(files) if files.rasters else None
    if product is None or not product.bands:
        raise InputError(files.name, "comes with no usable band", "fetch the product's bands")
    return product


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
    if found is None and re.fullmatch(r"(B\d\w|SCL)(_\d0m)?\.\w+", name):
        found = kind.identifier.search(file_name(os.path.dirname(redacted(path))))
    return found[0].upper() if found else ""


def _belonging(paths: Sequence[str], kind: Sensor, key: str) -> list[str]:
    """The files that are not named after another acquisition."""
    keys = {path: _key(path, kind) for path in paths}
    if len(set(keys.values()) - {"", key}) > (0 if key else 1):
        # Among several products, metadata without a name could be any one's.
        keys = {path: found for path, found in keys.items() if found == key}
    return [path for path, found in keys.items() if found or not key or "MTD_" in file_name(path)]


def _bands(paths: Sequence[str], kind: Sensor) -> list[str]:
    others = set(matching(paths, f"{_SIDE_FILES}|{kind.auxiliary}"))
    return [path for path in paths if path not in others]


def _band_files(paths: Sequence[str], kind: Sensor) -> list[str]:
    rasters = _bands(matching(paths, _RASTER), kind)
    return matching(rasters, f"{kind.band}|{kind.container}")


def _is_complete(sensor: str, key: str, paths: Sequence[str]) -> bool:
    """Landsat from before the collections is a product only with its metadata."""
    return sensor != "landsat" or "_" in key or bool(matching(paths, LANDSAT.container))
