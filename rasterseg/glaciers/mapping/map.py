"""Today's glaciers, from a scene and old outlines or labels: `segment`, and then an inventory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from rasterseg.chunked.windows import check_workers
from rasterseg.declarations import keywords
from rasterseg.errors import InputError, option, redacted
from rasterseg.features.table import Features
from rasterseg.glaciers.divides import MIN_AREA_KM2
from rasterseg.glaciers.folder import CLASSES, check_not_corrected
from rasterseg.glaciers.inventory.inputs import InventoryInputs, check_areas
from rasterseg.glaciers.inventory.make import INVENTORY_FILES, inventory_passes, write_inventory
from rasterseg.glaciers.inventory.products import Inventory
from rasterseg.glaciers.mapping.labels import OUTLINE_LABEL_PASSES, labels_from_outlines
from rasterseg.glaciers.outlines import check_outline_options, read_outlines
from rasterseg.glaciers.roles import ClassRoles, roles_of_legend
from rasterseg.io.sources import Source
from rasterseg.io.transaction import PathLike, Transaction, in_folder
from rasterseg.io.xarrays import grid_of
from rasterseg.jobs.job import MODEL_GROUPS, Job, files_among
from rasterseg.jobs.plan import Plan, Workload, run_plan
from rasterseg.jobs.segmentation import Segmentation
from rasterseg.labels.codes import Labels
from rasterseg.labels.open import LabelSource
from rasterseg.model.model import Model
from rasterseg.options import (
    DecisionOptions,
    InventoryOptions,
    LabelOptions,
    OutlineOptions,
    RoleOptions,
    SaveOptions,
    SceneOptions,
)
from rasterseg.scenes.arrays import name_of

MAP_FILES = {"labels": CLASSES, "confidence": "confidence.tif", "model": "model.json"}
_OWN_GROUPS = (OutlineOptions, RoleOptions, InventoryOptions)


@keywords(*_OWN_GROUPS, SaveOptions, DecisionOptions, SceneOptions, LabelOptions, *MODEL_GROUPS)
def map_glaciers(
    images: Source | Sequence[Source],
    output: PathLike,
    *,
    dem: Source | Sequence[Source],
    labels: LabelSource | None = None,
    model: Model | PathLike | None = None,
    features: Features | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Inventory:
    """Map a scene's glaciers, and write the map, its model, its inventory and a report.

    Without `labels` or `model`, the outlines teach the classes other (1), clean ice (2), debris (3)
    and lake (4). Of two unnamed classes, the higher is glacier.

    Parameters
    ----------
    images, dem
        The bands of one acquisition and the heights, as for `open_scene`.
    output
        The folder for classes.tif, confidence.tif, model.json and the files of `make_inventory`.
        None of them appears until all are complete.
    labels
        Whatever `open_labels` takes. The map keeps the classes' values.
    model
        That of an earlier run or of `fit`, or its file.
    features
        The context to learn from; by default all that the scene allows.
    overwrite
        Whether to replace existing outputs.
    **options

    Examples
    --------
    >>> result = map_glaciers("image.tif", "2015", dem="dem.tif", model="model.json")
    >>> bool(result.glaciers["debris_km2"].sum() > 0)
    True
    """
    job = Job.of(images, labels=labels, model=model, dem=dem, **options)
    inventory = run_plan(GlacierMap(job, output, features=features), overwrite)
    assert inventory is not None
    return inventory


class GlacierMap(Plan[Inventory | None]):
    """Make a folder's files, or only `outputs`. The others are then read as they are."""

    def __init__(
        self,
        job: Job,
        folder: PathLike,
        outputs: Mapping[str, PathLike] | None = None,
        features: Features | None = None,
    ) -> None:
        if job.model is not None and features is not None:
            raise InputError(None, "a model brings its own features", "leave them out")
        self.files = in_folder(folder, MAP_FILES)
        if outputs is None:
            inventory = in_folder(folder, {name: name for name in INVENTORY_FILES})
            outputs = self.files | inventory | job.group(SaveOptions)
        own = {name: path for name, path in outputs.items() if name not in INVENTORY_FILES}
        if "labels" in own:
            check_not_corrected(own["labels"])
        # Pins from the outlines exist only while the model is being learned.
        pins_outlines = "pin_labels" in job.options and learns_from_outlines(job)
        if "model" not in own and not (own and pins_outlines):
            job = job.with_model(self.files["model"])
        self.job = job
        self.inputs = job.inputs
        self.outputs = outputs
        self.folder = folder
        self.inventory_files = [name for name in outputs if name in INVENTORY_FILES]
        kinds = [name.removeprefix("save_") for name in own]
        task = segmentation_job(job.for_outputs(kinds))
        self.segmentation = Segmentation(task, own, features or Features())
        self.scene = scene = self.segmentation.scene
        check_areas(grid_of(scene), name_of(scene), job.options.get("min_area", MIN_AREA_KM2))

    def workload(self) -> Workload:
        work = self.segmentation.workload()
        passes = [*OUTLINE_LABEL_PASSES] if learns_from_outlines(self.job) else []
        passes += work.passes
        if self.inventory_files:
            passes += inventory_passes(self.inventory_files, confidence=True)
        notes = {"Besides": "the inventory takes memory in proportion to the glaciers' outlines"}
        return replace(work, passes=passes, notes=notes)

    def run(self, outputs: Transaction) -> Inventory | None:
        job = self.job
        segmentation = self.segmentation
        check_workers(self.scene.data)
        labels = self._labels(outputs)
        roles = self._roles(labels)
        model = segmentation.learn(labels).replace(class_roles=msgspec.structs.asdict(roles))
        segmentation.write(model, labels, outputs)
        if not self.inventory_files:
            return None
        files = self.files | outputs.staged
        inputs = InventoryInputs(
            files["labels"],
            job.options["dem"],
            classes=roles,
            image=self.scene,
            confidence=files["confidence"],
            model=model,
            **job.group(OutlineOptions, InventoryOptions),
        )
        return write_inventory(inputs, self.inventory_files, outputs)

    def _labels(self, outputs: Transaction) -> Labels | None:
        # Read in any case, so that bad outlines cost no fit.
        old = read_outlines(grid_of(self.scene), **self.job.group(OutlineOptions))
        if not learns_from_outlines(self.job):
            return self.segmentation.open_labels(self.job.labels)
        source = ", ".join(map(redacted, files_among(self.job.options["outlines"])))
        scratch = outputs[next(iter(self.outputs))].parent
        taught = labels_from_outlines(self.scene, old["geometry"].to_numpy(), source, scratch)
        return self.segmentation.open_labels(taught)

    def _roles(self, labels: Labels | None) -> ClassRoles:
        """What the classes stand for, settled before there is a map."""
        model = self.segmentation.model
        given = self.job.group(RoleOptions)
        if model is None:
            assert labels is not None
            return roles_of_legend(labels.legend, labels.source, given)
        if model.class_roles and not given:
            return ClassRoles(**model.class_roles)
        source = "the model" if isinstance(self.job.model, Model) else str(self.job.model)
        return roles_of_legend(model.classes, source, given)


def learns_from_outlines(job: Job) -> bool:
    return job.labels is None and job.model is None


def segmentation_job(job: Job) -> Job:
    """What `segment` is to do, checked, and with the defaults for glaciers."""
    options = dict(job.options)
    if "dem" not in options:
        raise InputError(None, "glaciers cannot be mapped without heights", "give `dem`")
    if job.labels is not None and job.model is not None and "pin_labels" not in options:
        raise InputError(None, "", "give `labels` or `model`, not both")
    if learns_from_outlines(job):
        if "outlines" not in options:
            remedy = "give `outlines`, `labels` or `model`, to say what a glacier looks like"
            raise InputError(None, "", remedy)
        # The extent also says where the outlines are complete.
        if idle := job.group(LabelOptions).keys() - {"label_extent"}:
            raise InputError(None, f"{option(min(idle))} needs `labels`")
        job = replace(job, labels=options["outlines"])
    check_outline_options(**job.group(OutlineOptions))
    if job.model is None and options.setdefault("distribution", "committee") == "committee":
        options.setdefault("shading", "none")
    job = replace(job, options=options)
    job.check()
    return job
