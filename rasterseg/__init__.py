"""Spatially coherent class maps with probabilities, from satellite rasters of any size."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `rasterseg --help` loads nothing heavy.
_EXPORTS = {
    "InputError": "errors",
    "Model": "model.model",
    "evaluate": "accuracy.compare",
    "fit": "api.fit",
    "load_model": "model.file",
    "open_labels": "labels.open",
    "open_map": "labels.maps",
    "open_scene": "scenes.open",
    "run_workflow": "jobs.workflow",
    "running": "chunked.resources",
    "save_model": "model.file",
    "segment": "api.segment",
    "series": "jobs.series",
    "smooth": "api.smooth",
    "write": "api.write",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'rasterseg' has no attribute {name!r}")
    return getattr(import_module(f"rasterseg.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
