"""The bytes of a cloud-optimised GeoTIFF that come before its tiles, and its sidecar.

GDAL encodes the georeferencing, colours and metadata, in a one-pixel file. Its fields are reused
here in directories of the true size, laid out as in gdal.org/drivers/raster/cog.html.
"""

import struct
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.io import MemoryFile

from rasterseg.io.sources import without_grid_warnings
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend, rgb

type Fields = dict[int, Field]  # by tag
TILE = 256
_FRAME = 8  # Each tile lies between its length and a repeat of its last four bytes.
_CLASSIC_LIMIT = 2**32
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_SUBFILE = 254
_WIDTH = 256
_HEIGHT = 257
_OFFSETS = 324
_BYTE_COUNTS = 325
_NODATA = 42113
_FIRST_GEO_TAG = 32768
_LONG = 4
_LONG8 = 16
_TYPE_SIZES = {1: 1, 2: 1, 3: 2, _LONG: 4, 5: 8, 12: 8, _LONG8: 8}


@dataclass(frozen=True)
class Profile:
    """Everything but the pixels."""

    grid: Grid
    dtype: np.dtype
    nodata: float | None
    bands: tuple[str, ...]  # one description per band
    tags: dict[str, str]
    classes: Legend = ()  # with colours; empty unless the pixels are class values
    scales: tuple[float, ...] = ()  # one per band, or none
    offsets: tuple[float, ...] = ()


class Field(NamedTuple):
    """A TIFF field's type and little-endian values."""

    type: int
    data: bytes


def level_shapes(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """The raster's shape, then each overview's, down to one tile."""
    shapes = [shape]
    while max(shape) > TILE:
        shape = (-(-shape[0] // 2), -(-shape[1] // 2))
        shapes.append(shape)
    return shapes


def describe(profile: Profile) -> tuple[Fields, CRS | None]:
    """The fields that GDAL writes for such a raster, by tag, and its CRS if they cannot hold it."""
    crs = profile.grid.crs
    fields, held = _one_pixel(profile, crs)
    if crs is None or held == crs:
        return fields, None
    if not held:
        import pyproj

        # Its horizontal part may fit, and places a file that has lost its sidecar.
        flat = pyproj.CRS(crs.to_wkt(version="WKT2_2019")).to_2d()
        fields, _ = _one_pixel(profile, CRS.from_wkt(flat.to_wkt()))
    return fields, crs


def _one_pixel(profile: Profile, crs: CRS | None) -> tuple[Fields, CRS | None]:
    """The fields of a small file, and the CRS that is read back from them."""
    with without_grid_warnings(), rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            width=1,
            height=1,
            count=len(profile.bands),
            dtype=profile.dtype,
            nodata=profile.nodata,
            crs=crs,
            transform=profile.grid.transform,
            tiled=True,
            blockxsize=TILE,
            blockysize=TILE,
            compress="deflate",
            interleave="pixel",
            photometric="minisblack",  # GDAL would take four bands of bytes for RGBA.
            endianness="little",
            sparse_ok=True,
        ) as raster:
            raster.update_tags(**profile.tags)
            raster.descriptions = profile.bands
            if profile.scales:
                raster.scales, raster.offsets = profile.scales, profile.offsets
            if profile.classes and profile.dtype in (np.uint8, np.uint16):
                raster.write_colormap(1, {c.value: rgb(c.color or "") for c in profile.classes})
        tiff = memory.read()
        with memory.open() as raster:
            return _first_directory(tiff), raster.crs


def _first_directory(tiff: bytes) -> Fields:
    (start,) = struct.unpack_from("<I", tiff, 4)
    (count,) = struct.unpack_from("<H", tiff, start)
    fields = {}
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind, values, offset = struct.unpack_from("<HHII", tiff, entry)
        size = values * _TYPE_SIZES[kind]
        at = offset if size > 4 else entry + 8
        fields[tag] = Field(kind, tiff[at : at + size])
    return fields


def header(fields: Fields, shape: tuple[int, int], lengths: list[np.ndarray]) -> bytes:
    """The start of a file whose levels, finest first, have tiles of these lengths.

    The framed tiles must follow it: coarsest level first, and row by row within a level.
    """
    tiles = sum(int(level.sum()) + _FRAME * level.size for level in lengths)
    size = len(_header(fields, shape, lengths, 0, big=False))
    big = size + tiles >= _CLASSIC_LIMIT
    if big:
        size = len(_header(fields, shape, lengths, 0, big=True))
    return _header(fields, shape, lengths, size, big=big)


def framed(tile: bytes) -> bytes:
    """A tile as it is stored, so that a reader can fetch it without the index of lengths."""
    return b"".join((struct.pack("<I", len(tile)), tile, tile[-4:]))


def _header(
    fields: Fields, shape: tuple[int, int], lengths: list[np.ndarray], start: int, big: bool
) -> bytes:
    overview = {tag: f for tag, f in fields.items() if tag < _FIRST_GEO_TAG or tag == _NODATA}
    overview[_SUBFILE] = _integers(1)
    directories: list[Fields] = []
    for level, (height, width) in reversed(list(enumerate(level_shapes(shape)))):
        counts = lengths[level].ravel()
        ends = start + np.cumsum(counts + _FRAME)
        start = int(ends[-1])
        own = {
            _WIDTH: _integers(width),
            _HEIGHT: _integers(height),
            _OFFSETS: _integers(ends - counts - _FRAME // 2, _LONG8 if big else _LONG),
            _BYTE_COUNTS: _integers(counts),
        }
        directories.insert(0, (overview if level else fields) | own)
    return _pack(directories, big)


def _integers(values: int | np.ndarray, kind: int = _LONG) -> Field:
    return Field(kind, np.asarray(values).astype(f"<u{_TYPE_SIZES[kind]}").tobytes())


def _pack(directories: list[Fields], big: bool) -> bytes:
    """Signature, GDAL's note on the layout, directories, long values, and tile indexes last."""
    signature = b"II+\0\x08\0\0\0" if big else b"II*\0"
    number = struct.Struct("<Q" if big else "<H")
    pointer = struct.Struct("<Q" if big else "<I")
    entry = struct.Struct("<HHQ8s" if big else "<HHI4s")
    note = _even(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(_LAYOUT), _LAYOUT))
    sizes = (number.size + len(fields) * entry.size + pointer.size for fields in directories)
    *starts, end = accumulate(sizes, initial=len(signature) + pointer.size + len(note))

    values = bytearray()
    inline = {}
    places = [(level, tag) for level, fields in enumerate(directories) for tag in sorted(fields)]
    for level, tag in sorted(places, key=lambda place: place[1] in (_OFFSETS, _BYTE_COUNTS)):
        inline[level, tag] = data = directories[level][tag].data
        if len(data) > pointer.size:
            inline[level, tag] = pointer.pack(end + len(values))
            values += _even(data)

    parts = [signature, pointer.pack(starts[0]), note]
    for level, following in enumerate([*starts[1:], 0]):
        parts.append(number.pack(len(directories[level])))
        for tag, (kind, data) in sorted(directories[level].items()):
            parts.append(entry.pack(tag, kind, len(data) // _TYPE_SIZES[kind], inline[level, tag]))
        parts.append(pointer.pack(following))
    return b"".join([*parts, values])


def _even(data: bytes) -> bytes:
    return data + bytes(len(data) % 2)


def sidecar(classes: Legend, crs: CRS | None) -> bytes:
    """The .aux.xml, for what GeoTIFF has no place for: class names that QGIS reads, some CRSs."""
    root = Element("PAMDataset")
    if crs is not None:
        SubElement(root, "SRS").text = crs.to_wkt(version="WKT2_2019")
    if classes:
        _name_classes(SubElement(root, "PAMRasterBand", band="1"), classes)
    indent(root)
    return tostring(root, encoding="utf-8")


def _name_classes(band: Element, classes: Legend) -> None:
    names = {entry.value: entry.name for entry in classes}
    if min(names) >= 0 and max(names) < 2**16:
        categories = SubElement(band, "CategoryNames")
        for value in range(max(names) + 1):
            SubElement(categories, "Category").text = names.get(value)
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    # A column's name, then its GDALRATFieldType and GDALRATFieldUsage.
    columns = [("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8)]
    for index, column in enumerate(columns):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for key, text in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, key).text = str(text)
    for index, entry in enumerate(classes):
        row = SubElement(table, "Row", index=str(index))
        for cell in (entry.value, entry.name, *rgb(entry.color or "")):
            SubElement(row, "F").text = str(cell)
