"""The class names and colours that a raster file stores."""

import os
from xml.etree import ElementTree

import msgspec
from rasterio.enums import ColorInterp

from rasterseg.errors import InputError
from rasterseg.io.band import Band
from rasterseg.io.read.zarr import zarr_raster
from rasterseg.io.sources import opened, redacted
from rasterseg.io.xarrays import legend_of
from rasterseg.raster.legend import Legend, MapClass

# GDAL's codes for the use of an attribute table's column.
_NAME_COLUMN, _VALUE_COLUMN = "2", "5"


def tagged_legend(band: Band) -> Legend | None:
    """The legend that rasterseg wrote into the file, if it did."""
    if band.variable is not None:
        return legend_of(zarr_raster(band))
    with opened(band.path) as dataset:
        text = dataset.tags().get("RASTERSEG_CLASSES")
    try:
        return None if text is None else msgspec.json.decode(text, type=Legend)
    except msgspec.DecodeError as error:
        raise InputError(
            redacted(band.path), f"its tag RASTERSEG_CLASSES is damaged ({error})", "remove it"
        ) from None


def stored_classes(band: Band) -> dict[int, MapClass]:
    """What the file says of each value, from our tag, category names or a palette."""
    legend = tagged_legend(band)
    if legend is not None or band.variable is not None:
        return {entry.value: entry for entry in legend or ()}
    with opened(band.path) as dataset:
        has_palette = dataset.colorinterp[band.index - 1] == ColorInterp.palette
        palette = dataset.colormap(band.index) if has_palette else {}
        names = _flag_names(dataset.tags(band.index))
        if dataset.driver == "ENVI":
            listed = dataset.tags(ns="ENVI").get("class_names", "").strip("{}")
            names |= dict(enumerate(listed.split(",")))
    names |= _side_file_names(band)
    colors = {value: "#{:02x}{:02x}{:02x}".format(*rgba[:3]) for value, rgba in palette.items()}
    return {
        value: MapClass(value, names.get(value, "").strip() or str(value), colors.get(value))
        for value in names.keys() | colors.keys()
    }


def _flag_names(tags: dict[str, str]) -> dict[int, str]:
    """Names by the CF conventions."""
    values = tags.get("flag_values", "").strip("{}").replace(",", " ").split()
    pairs = zip(values, tags.get("flag_meanings", "").split(), strict=False)
    return {int(value): name for value, name in pairs if value.isdecimal()}


def _side_file_names(band: Band) -> dict[int, str]:
    """Category names and attribute tables, which GDAL keeps in XML and rasterio does not read."""
    path = band.path if band.path.lower().endswith(".vrt") else band.path + ".aux.xml"
    if not os.path.isfile(path):
        return {}
    try:
        element = ElementTree.parse(path).find(f"*[@band='{band.index}']")
    except ElementTree.ParseError as error:
        raise InputError(path, f"is damaged ({error})", "repair or remove it") from None
    if element is None:
        return {}
    names = {i: entry.text or "" for i, entry in enumerate(element.iterfind("CategoryNames/*"))}
    uses = [field.findtext("Usage") for field in element.iterfind("*/FieldDefn")]
    if _NAME_COLUMN in uses:
        for i, row in enumerate(element.iterfind("*/Row")):
            cells = dict(zip(uses, (cell.text or "" for cell in row), strict=False))
            value = cells.get(_VALUE_COLUMN, str(i)).removesuffix(".0")
            if value.removeprefix("-").isdecimal():
                names[int(value)] = cells.get(_NAME_COLUMN, "")
    return names
