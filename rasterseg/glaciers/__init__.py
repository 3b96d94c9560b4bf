"""Glacier monitoring: from downloaded scenes to an inventory and its change."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, because polygons and tables need slow libraries.
_EXPORTS = {
    "Change": "change.tables",
    "Inventory": "inventory.products",
    "make_inventory": "inventory.make",
    "map_glaciers": "mapping.map",
    "measure_change": "change.measure",
    "run_monitoring": "mapping.monitoring",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
