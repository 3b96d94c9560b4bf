"""The model file's format. Any change to these structs needs a new version and a migration."""

import re
from typing import Any, Literal

import msgspec
import numpy as np

from rasterseg.classifiers.families import StoredClassifier


class Header(msgspec.Struct):
    format: Literal["rasterseg model"]
    version: int
    written_by: str = ""


class _Strict(msgspec.Struct, forbid_unknown_fields=True):
    pass


class StoredClass(_Strict):
    value: int
    name: str
    color: str | None


class StoredBand(_Strict):
    name: str
    centre: float
    scale: float
    derived: bool
    named: bool
    radius: int


class StoredFeatures(_Strict):
    groups: tuple[str, ...]
    terrain_scales: tuple[float, ...]
    texture_scales: tuple[float, ...]
    texture_bands: tuple[str, ...] | None


class StoredReport(_Strict):
    labelled: dict[str, int]
    usable: dict[str, int]
    unseen_bands: dict[str, list[str]]
    choices: dict[str, str | int | float]
    held_out_accuracy: float | None


class StoredInference(_Strict):
    method: str
    iterations: int
    potts: float
    pairwise: np.ndarray | None
    power: float
    flow: str
    beta: float
    time_step: float | None
    diffusion_steps: int
    sharpness: float
    curve: np.ndarray | None
    seed: int


class StoredShading(_Strict):
    per_segment: bool
    basis: np.ndarray
    sigma: np.ndarray
    step: int | None
    estimate: Literal["map", "mean"]
    prior: Literal["smooth", "bounded"]
    delta: np.ndarray | None
    levels: int | None


class StoredLattice(_Strict):
    step: int
    shape: tuple[int, int, int, int]
    values: bytes  # little-endian float32, which JSON holds as base64
    spread: bytes | None = None  # likewise, some directions of that shape


class StoredModel(_Strict):
    """The file holds these fields after those of its header."""

    classes: tuple[StoredClass, ...]
    class_roles: dict[str, tuple[int, ...]]
    bands: tuple[StoredBand, ...]
    features: StoredFeatures | None
    report: StoredReport
    inference: StoredInference
    pixel_power: float
    first_segment: np.ndarray
    bias: np.ndarray
    shading: StoredShading | None
    q: StoredClassifier
    scenes: dict[str, StoredLattice | None]
    corrector: StoredModel | None


def _from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """It kept features and roles under "glaciers", and a band's radius only in its name."""
    for band in model["bands"]:
        metres = re.search(r"_(\d{1,9})m$", band["name"])
        band["radius"] = int(metres[1]) if metres and band["derived"] else 0
    glaciers = model.pop("glaciers", None) or {}
    roles = glaciers.get("classes") or {}
    return model | {"features": glaciers.get("features"), "class_roles": roles, "corrector": None}


# Each turns the JSON of its version into that of the next.
MIGRATIONS = {1: _from_format_1}
FORMAT_VERSION = max(MIGRATIONS) + 1
