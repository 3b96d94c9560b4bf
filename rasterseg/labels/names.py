"""The names and colours that a raster file, or a file beside it, gives its values."""

import os
import re
from xml.etree import ElementTree

import msgspec
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader, MemoryFile

from rasterseg.errors import InputError
from rasterseg.io.band import Band
from rasterseg.io.read.variables import zarr_raster
from rasterseg.io.sources import opened
from rasterseg.io.xarrays import legend_of
from rasterseg.raster.legend import Legend, MapClass, tidy, whole_number

# GDAL's codes for the use and the type of an attribute table's column.
_NAME_USE = "2"
_VALUE_USES = ("5", "3")
_TEXT_TYPE = "2"


def tagged_legend(band: Band) -> Legend | None:
    """The legend that rasterseg wrote into the file, if it did."""
    if band.variable is not None:
        return legend_of(zarr_raster(band))
    with opened(band.path) as dataset:
        text = dataset.tags().get("RASTERSEG_CLASSES")
    try:
        return None if text is None else msgspec.json.decode(text, type=Legend)
    except msgspec.DecodeError as error:
        problem = f"its tag RASTERSEG_CLASSES is damaged ({error})"
        raise InputError(band.path, problem, "remove it") from None


def stored_classes(band: Band) -> dict[int, MapClass]:
    """What another program's file says of each value: by category names, a table or a palette."""
    if band.variable is not None:
        return {}
    _check_side_file(band.path + ".aux.xml")
    with opened(band.path) as dataset:
        has_palette = dataset.colorinterp[band.index - 1] == ColorInterp.palette
        palette = dataset.colormap(band.index) if has_palette else {}
        names = _flag_names(dataset.tags(band.index))
        element = _described(dataset, band)
    names |= {i: entry.text or "" for i, entry in enumerate(element.iterfind("CategoryNames/*"))}
    for table in element.iterfind("GDALRasterAttributeTable"):
        names |= _table_names(table)
    if any("\ufffd" in name for name in names.values()):
        remedy = "save them as UTF-8, or name the encoding of a .vat.dbf in a .vat.cpg file"
        raise InputError(band.path, "the names of its classes are not UTF-8", remedy)
    colors = {value: "#{:02x}{:02x}{:02x}".format(*rgba[:3]) for value, rgba in palette.items()}
    return {
        value: MapClass(value, tidy(names.get(value, "")) or str(value), colors.get(value))
        for value in names.keys() | colors.keys()
    }


def _check_side_file(path: str) -> None:
    """GDAL passes over one that it cannot parse, and the classes would lose their names."""
    try:
        if os.path.isfile(path):
            ElementTree.parse(path)
    except ElementTree.ParseError as error:
        raise InputError(path, f"is damaged ({error})", "repair or remove it") from None


def _described(dataset: DatasetReader, band: Band) -> ElementTree.Element:
    """rasterio reads no category names or tables, but GDAL copies those of any format to a VRT."""
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(dataset, copy.name, driver="VRT")
        text = copy.read().decode(errors="replace")
    return ElementTree.fromstring(text).findall("VRTRasterBand")[band.index - 1]


def _flag_names(tags: dict[str, str]) -> dict[int, str]:
    """Names by the CF conventions."""
    values = map(whole_number, tags.get("flag_values", "").strip("{}").replace(",", " ").split())
    pairs = zip(values, tags.get("flag_meanings", "").split(), strict=False)
    return {value: name for value, name in pairs if value is not None}


def _table_names(table: ElementTree.Element) -> dict[int, str]:
    """Few programs mark the use of each column, so its title and type are asked as well."""
    fields = [
        (i, field.findtext("Name", "").lower(), field.findtext("Type"), field.findtext("Usage"))
        for i, field in enumerate(table.iterfind("FieldDefn"))
    ]
    texts = {i: title for i, title, kind, _ in fields if kind == _TEXT_TYPE}
    named = [i for i, *_, use in fields if use == _NAME_USE]
    for pattern in ("name", "class|label|cover|categor|desc", "^(?!.*(colou?r|hex|rgb))"):
        named += [i for i, title in texts.items() if re.search(pattern, title)]
    valued = [i for i, *_, use in fields if use in _VALUE_USES]
    valued += [i for i, title, *_ in fields if title == "value"]
    names = {}
    for number, row in enumerate(table.iterfind("Row") if named else ()):
        cells = [cell.text or "" for cell in row]
        counted = int(float(table.get("Row0Min", 0))) + number
        value = whole_number(cells[valued[0]].strip()) if valued else counted
        if value is not None:
            names[value] = cells[named[0]]
    return names
