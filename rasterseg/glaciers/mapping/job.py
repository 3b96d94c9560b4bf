"""From a scene, a DEM and old outlines or labels to today's glaciers."""

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import msgspec
import numpy as np
import xarray as xr
from affine import Affine

from rasterseg.api.fit import fit
from rasterseg.api.segment import configured, segment
from rasterseg.api.write import write
from rasterseg.chunked.windows import check_workers
from rasterseg.errors import InputError, option
from rasterseg.glaciers import folder
from rasterseg.glaciers.divides import MIN_AREA_KM2
from rasterseg.glaciers.features import Features, add_features
from rasterseg.glaciers.inventory.make import check_areas, files_among, make_inventory, old_outlines
from rasterseg.glaciers.inventory.tables import Inventory
from rasterseg.glaciers.mapping.labels import labels_from_outlines
from rasterseg.glaciers.roles import Chosen, ClassRoles, choose_classes
from rasterseg.io.sources import Source, redacted
from rasterseg.io.transaction import PathLike, output_folder
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.job import Job, describe, keeping_rounds
from rasterseg.jobs.plan import plan_task
from rasterseg.labels.legends import LABEL_OPTIONS
from rasterseg.labels.open import LabelSource, open_labels
from rasterseg.model.file import encode_model, load_model
from rasterseg.model.model import Model
from rasterseg.options import parse_inference_options, parse_options
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import Legend
from rasterseg.scenes.arrays import legend_attributes, name_of, on_grid
from rasterseg.scenes.open import open_scene

log = logging.getLogger(__name__)

CONFIDENCE, MODEL = "confidence.tif", "model.json"
FILES = (folder.CLASSES, CONFIDENCE, MODEL, *folder.INVENTORY_FILES)
_SCENE_OPTIONS = tuple(inspect.signature(open_scene).parameters)


def map_glaciers(
    images: Source | Sequence[Source],
    output: PathLike,
    *,
    dem: Source,
    outlines: Source | None = None,
    labels: LabelSource | None = None,
    model: Model | PathLike | None = None,
    band_names: str | Sequence[str] | None = None,
    features: Features | None = None,
    outline_layer: str | None = None,
    id_field: str | None = None,
    glacier_class: Chosen = (),
    debris_class: Chosen = (),
    lake_class: Chosen = (),
    cloud_class: Chosen = (),
    min_area: float = MIN_AREA_KM2,
    overwrite: bool = False,
    **options: Any,
) -> Inventory:
    """Map a scene's glaciers, and write the map, its model, its inventory and a report.

    Parameters
    ----------
    images, dem
        The bands of one acquisition and the heights, as for `open_scene`.
    output
        The folder for classes.tif, confidence.tif, model.json and the files of `make_inventory`.
        None of them appears until all are complete.
    outlines, outline_layer, id_field
        Old outlines, which split the ice into glaciers. Without `labels` or `model` they also
        teach the classes other (1), clean ice (2), debris (3) and lake (4).
    labels
        Whatever `open_labels` takes. The map keeps the classes' values.
    model
        That of an earlier run or of `fit`, or its file.
    band_names
        One name per image band, such as "red,green,blue,nir", where the files have none.
    features
        The context to learn from; by default all that the scene allows.
    glacier_class, debris_class, lake_class, cloud_class
        Names or values. By default they follow from the classes' names, and the higher of two
        unnamed classes is glacier.
    min_area
        In km², of glaciers, lakes and detached ice.
    overwrite
        Whether to replace existing outputs.
    **options
        Those of `open_scene` and `fit`; with `model`, of inference in place of the latter.

    Examples
    --------
    >>> result = map_glaciers("aster", "2015", dem="dem.tif", outlines="rgi.gpkg")  # doctest: +SKIP
    >>> result.glaciers["debris_km2"].sum()  # doctest: +SKIP
    """
    inputs = files_among(images, dem, outlines, labels, model, *options.values())
    reading, labelling = (
        {name: options.pop(name) for name in names if name in options}
        for names in (_SCENE_OPTIONS, LABEL_OPTIONS)
    )
    check_sources(outlines, labels, model, labelling, options)
    if model is not None and features is not None:
        raise InputError(None, "a model brings its own features", "leave them out")
    roles = {"glacier": glacier_class, "debris": debris_class, "lake": lake_class}
    roles["cloud"] = cloud_class
    with (
        output_folder(output, FILES, inputs, overwrite) as staged,
        keeping_rounds(Path(output) / folder.CLASSES),
    ):
        scene = _named(open_scene(images, dem=dem, **reading), band_names)
        grid, scratch = grid_of(scene), staged[folder.CLASSES].parent
        check_areas(grid, name_of(scene), min_area)
        check_workers(scene.data)
        old = old_outlines(outlines, grid, outline_layer, id_field)
        if model is not None:
            fitted, classes = _recalled(model, roles, options)
        else:
            if labels is None:
                source = redacted(outlines or "")
                labels = labels_from_outlines(scene, old.geometries, source, scratch)
            opened = open_labels(labels, scene, **labelling)
            classes = _classes(opened.legend, opened.source, roles)
            if options.setdefault("distribution", "committee") == "committee":
                options.setdefault("shading", "none")
            fitted = fit(scene, opened, features=features or Features(), **options)
            fitted = fitted.replace(class_roles=msgspec.structs.asdict(classes))
        for line in describe(fitted, fitted=model is None):
            log.info("%s", line)
        result = segment(scene, fitted, outputs=["labels", "confidence"])
        write({staged[folder.CLASSES]: result.labels, staged[CONFIDENCE]: result.confidence})
        staged[MODEL].write_bytes(encode_model(fitted))
        present = {entry.value for entry in fitted.classes}
        chosen: dict[str, Any] = {
            f"{role}_class": [value for value in values if value in present]
            for role, values in msgspec.structs.asdict(classes).items()
        }
        inventory = make_inventory(
            staged[folder.CLASSES],
            scratch,
            dem=dem,
            outlines=outlines,
            outline_layer=outline_layer,
            id_field=id_field,
            min_area=min_area,
            image=scene,
            confidence=staged[CONFIDENCE],
            model=fitted,
            **chosen,
        )
        for name in folder.INVENTORY_FILES:
            (scratch / name).replace(staged[name])
    return inventory


def plan_glaciers(reading: dict[str, Any], options: dict[str, Any], **given: Any) -> Iterator[str]:
    """The plan of `map_glaciers`, as lines of text. `given` are its named arguments."""
    outlines, labels, model = (given.get(name) for name in ("outlines", "labels", "model"))
    check_sources(outlines, labels, model, {}, options)

    def derive(scene: xr.DataArray) -> xr.DataArray:
        scene = _named(scene, given.get("band_names"))
        return add_features(scene, features=_recalled(model, {}, {})[0].features if model else None)

    if model is None and options.get("distribution", "committee") == "committee":
        options = {"shading": "none"} | options
    teacher = None if model else labels or outlines
    task = Job(given["images"], teacher, model=model, scene=reading, options=options)
    yield from plan_task(task, {"labels": folder.CLASSES, "confidence": CONFIDENCE}, derive)
    yield "The inventory then reads the map and the DEM; its memory follows the glaciers' outlines."


def check_sources(
    outlines: object, labels: object, model: object, labelling: Mapping, options: Mapping
) -> None:
    """Refuse options that do not go together."""
    if labels is not None and model is not None:
        raise InputError(None, "", "give `labels` or `model`, not both")
    if labels is None and model is None and outlines is None:
        raise InputError(
            None, "", "give `outlines`, `labels` or `model`, to say what a glacier looks like"
        )
    # The extent also says where outlines are complete.
    idle = [name for name in labelling if name != "label_extent" or model is not None]
    if labels is None and idle:
        raise InputError(None, f"{option(idle[0])} needs `labels`")
    if model is not None and "segments" in options:
        raise InputError(None, "`segments` applies to fitting, not to a fitted model")
    parse = parse_options if model is None else parse_inference_options
    parse({name: v for name, v in options.items() if name not in ("segments", "pairwise")})


def _named(scene: xr.DataArray, given: str | Sequence[str] | None) -> xr.DataArray:
    if given is None:
        return scene
    names = [n.strip().lower() for n in (given.split(",") if isinstance(given, str) else given)]
    terrain = scene.band.values[scene.derived.values].tolist()
    if len(names + terrain) != len(scene) or len({*names, *terrain} - {""}) < len(scene):
        raise InputError(
            option("band_names", ",".join(names)),
            "",
            f"give each of the {len(scene) - len(terrain)} image bands a name of its own, other "
            f"than {' and '.join(terrain)}",
        )
    return scene.assign_coords(band=names + terrain, named=("band", [True] * len(scene)))


def _recalled(
    given: Model | PathLike, roles: dict[str, Chosen], options: dict[str, Any]
) -> tuple[Model, ClassRoles]:
    """A fitted model, and the roles of its classes."""
    model, source = (given, "the model") if isinstance(given, Model) else (load_model(given), given)
    if model.class_roles and all(chosen == () for chosen in roles.values()):
        known = model.class_roles.keys() & ClassRoles.__struct_fields__
        classes = ClassRoles(**{role: model.class_roles[role] for role in known})
    else:
        classes = _classes(model.classes, str(source), roles)
    return configured(model, options.pop("pairwise", None), options), classes


def _classes(legend: Legend, source: str, roles: dict[str, Chosen]) -> ClassRoles:
    """What the classes stand for, settled before there is a map."""
    unnamed = all(entry.name == str(entry.value) for entry in legend)
    if unnamed and len(legend) == 2 and all(chosen == () for chosen in roles.values()):
        log.info(
            "%s: taking %d as glacier; `glacier_class` says otherwise", source, legend[1].value
        )
        roles = {"glacier": legend[1].value}
    values = da.from_array(np.array([[entry.value for entry in legend]], np.int32))
    swatch = on_grid(values, Grid(values.shape, Affine.identity(), None))
    return choose_classes(swatch.assign_attrs(legend_attributes(legend)), source, **roles)
