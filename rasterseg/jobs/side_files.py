"""The state of an input together with the files beside it that change what it means."""

import os
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from xml.etree import ElementTree

import rasterio

from rasterseg.errors import InputError
from rasterseg.io.sensors.find import files_read_beside
from rasterseg.io.sources import companions, is_remote, opened, stamp

_NOTES = ".aux.xml"
_AFTER_NAME = (".msk", ".vat.dbf", ".vat.cpg", ".hdr", ".clr", "-wal")
_RASTER_HEADERS = (".hdr", ".ers", ".rdc", ".sgrd", ".grd", ".ige", ".wld", ".tab", ".prj", ".clr")
# By a file's suffix, those that take its place. Any other file may be a raster.
_OWN_PARTS = {
    ".shp": (".dbf", ".shx", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id"),
    ".mif": (".mid",),
    ".csv": (".csvt", ".prj"),
    ".gml": (".xsd",),
    **dict.fromkeys((".gpkg", ".geojson", ".json", ".kml", ".kmz", ".fgb", ".zip"), ()),
}
# What programs leave in a folder when they only show it.
_TRACES = (".ovr", ".rrd", ".qml", ".qix", ".lock", "-shm", ".ds_store", "thumbs.db")


def state_of(path: str) -> str:
    """A text that changes with an input's content, but not with statistics or overviews."""
    if is_remote(path):
        return str(stamp([path]))
    return sha256(repr([state for _, state in _states(path)]).encode()).hexdigest()[:32]


def first_states(path: str, recorded_ns: int) -> list[str]:
    """What a record of version 1 holds, if the input has not changed since it was written."""
    states = [str(stamp([path, *companions(path)]))]
    if is_remote(path):
        return states

    def is_new(file: str | Path) -> bool:
        return os.path.isfile(file) and os.stat(file).st_mtime_ns > recorded_ns

    if os.path.isdir(path):
        earlier = [str(file) for file in sorted(Path(path).rglob("*")) if not is_new(file)]
        states.append(str(stamp([file for file in earlier if os.path.isfile(file)] or [path])))
    # The input's own time is in the record, and may come from a clock that is ahead.
    return [] if any(is_new(file) for file, _ in _states(path) if file != path) else states


def _states(path: str) -> Iterator[tuple[str, object]]:
    for file in _files(path, set()):
        if file.endswith(_NOTES):
            if notes := _noted(file.removesuffix(_NOTES)):
                yield file, notes
        elif file.lower().endswith(".vrt") and (definition := _definition(file)):
            yield file, definition
        elif (state := stamp([file]))[0]:  # SQLite keeps an empty -wal while a file is open.
            yield file, state


def _files(path: str, seen: set[str]) -> list[str]:
    """An input and its side files, and so for a VRT's sources."""
    seen.add(path)
    if os.path.isdir(path):
        every = (str(file) for file in sorted(Path(path).rglob("*")) if file.is_file())
        return [file for file in every if not file.lower().endswith(_TRACES)]
    stem, suffix = os.path.splitext(path)
    suffix = suffix.lower()
    # A world file of image.tif is image.tfw or image.tifw.
    worlds = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w")
    names = [(stem, end) for end in _OWN_PARTS.get(suffix, (*_RASTER_HEADERS, *worlds))]
    names += [(path, end) for end in _AFTER_NAME]
    files = [path, *filter(os.path.isfile, [path + _NOTES])]
    for start, end in names:
        files += [*filter(os.path.isfile, [start + end, start + end.upper()])][:1]
    files += [file for file in sorted(files_read_beside(path)) if not _is_incidental(file)]
    for source in companions(path):
        if source not in seen and not _is_incidental(source):
            files += [] if is_remote(source) else _files(source, seen)
    return files


def _is_incidental(path: str) -> bool:
    return path.lower().endswith((_NOTES, *_TRACES))


def _definition(path: str) -> list:
    """A VRT as GDAL would write it, without the statistics that GDAL keeps in the file itself."""
    with suppress(InputError, KeyError), opened(path) as dataset:
        root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
        for histograms in root.findall(".//Histograms"):
            histograms.clear()
        return [
            (each.tag, each.attrib, (each.text or "").strip())
            for each in root.iter()
            if each.tag not in ("Histograms", "Metadata", "SourceProperties")
            and not each.get("key", "").startswith("STATISTICS")
        ]
    return []


def _noted(path: str) -> list:
    """What a raster's .aux.xml changes. GDAL writes all of it anew when it adds statistics."""
    try:
        root = ElementTree.parse(path + _NOTES).getroot()
        with rasterio.Env(GDAL_PAM_ENABLED=False):
            plain = _header(path)
        noted = [now for now, own in zip(_header(path), plain, strict=True) if now != own]
    except InputError, ElementTree.ParseError, OSError:
        return []  # Then nothing reads it.
    # rasterio does not show categories and attribute tables.
    names = [(each.text or "").strip() for tag in ("Category", "F") for each in root.iter(tag)]
    return [*noted, *names]


def _header(path: str) -> list[str]:
    with opened(path) as dataset:
        tags = [
            sorted(tag for tag in dataset.tags(band).items() if not tag[0].startswith("STATISTICS"))
            for band in (0, *dataset.indexes)
        ]
        names = ("crs", "nodatavals", "scales", "offsets", "descriptions", "units", "colorinterp")
        values = [f"{name} {getattr(dataset, name)}" for name in names]
        points = [(p.row, p.col, p.x, p.y) for p in dataset.gcps[0]]
        return [*values, str(dataset.transform[:6]), str(points), str(tags)]
