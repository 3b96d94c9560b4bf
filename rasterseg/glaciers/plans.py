"""The plans of the inventory and the change."""

from collections.abc import Mapping
from typing import Any

from rasterseg.declarations import take
from rasterseg.glaciers.change.measure import FILES, change_passes, open_inventories, write_change
from rasterseg.glaciers.inventory.inputs import open_inputs
from rasterseg.glaciers.inventory.make import files_to_write, inventory_passes, write_inventory
from rasterseg.glaciers.roles import ClassRoles
from rasterseg.io.transaction import PathLike, Transaction, in_folder
from rasterseg.jobs.job import files_among
from rasterseg.jobs.plan import Plan, Workload
from rasterseg.options import RoleOptions


class InventoryPlan(Plan):
    def __init__(self, labels: Any, output: PathLike, **options: Any) -> None:
        roles = take(options, RoleOptions)
        self.opened = open_inputs(labels, roles, **options)
        self.inputs = files_among(
            labels, *map(options.get, ("dem", "outlines", "image", "confidence", "model"))
        )
        self.folder = output
        self.outputs = in_folder(output, {name: name for name in files_to_write(labels, output)})

    def workload(self) -> Workload:
        opened = self.opened
        passes = inventory_passes(
            self.outputs,
            confidence=opened.confidence is not None,
            counts=not isinstance(opened.classes, ClassRoles),
        )
        return Workload(opened.labels.expand_dims("band"), passes)

    def run(self, outputs: Transaction) -> Any:
        return write_inventory(self.opened, {name: outputs[name] for name in self.outputs})


class ChangePlan(Plan):
    def __init__(
        self,
        folders: Any,
        output: PathLike,
        outputs: Mapping[str, PathLike] | None = None,
        **options: Any,
    ) -> None:
        self.opened = open_inventories(folders, **options)
        self.inputs, self.folder = self.opened.files, output
        self.outputs = outputs or in_folder(output, {name: name for name in FILES})

    def workload(self) -> Workload:
        maps = self.opened.maps
        return Workload(maps[0].labels.expand_dims("band"), change_passes(len(maps)))

    def run(self, outputs: Transaction) -> Any:
        return write_change(self.opened, {name: outputs[name] for name in self.outputs})
