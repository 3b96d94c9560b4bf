"""Models as versioned JSON. No code is ever stored, and a damaged file is refused.

The stored structs are the format: any change to them needs a new version and a migration.
"""

import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from rasterseg import __version__
from rasterseg.classifiers.families import StoredClassifier, stored_form
from rasterseg.classifiers.protocols import Density, ModelShape, is_partition, require
from rasterseg.errors import InputError
from rasterseg.features.terrain import SunVector
from rasterseg.io.transaction import PathLike, transaction
from rasterseg.model.intake import QUANTILES
from rasterseg.model.model import Model
from rasterseg.options import MAX_LEVELS, MAX_SEGMENTS, MAX_WEIGHT_RATIO
from rasterseg.shading.lattice import Lattice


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


class StoredLeftOut(_Strict):
    position: int
    name: str
    derived: bool
    named: bool


class StoredProfile(_Strict):
    quantiles: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


class StoredIntake(_Strict, omit_defaults=True):
    left_out: tuple[StoredLeftOut, ...] = ()
    floors: dict[str, float] = {}
    profile: StoredProfile | None = None


class StoredModel(_Strict, omit_defaults=True):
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
    intake: StoredIntake | None = None
    label_files: tuple[tuple[int, str], ...] = ()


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


def save_model(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model, with the shading of the scenes that it learned from."""
    with transaction({"model": path}, model.sources, overwrite) as outputs:
        outputs["model"].write_bytes(encode_model(model))


def encode_model(model: Model) -> bytes:
    header = Header("rasterseg model", FORMAT_VERSION, __version__)
    document = asdict(header) | msgspec.to_builtins(_stored(model), enc_hook=np.ndarray.tolist)
    return msgspec.json.format(msgspec.json.encode(document), indent=1)


def load_model(path: PathLike) -> Model:
    """Read a model that `save_model` or `--save-model` wrote, in this version or an earlier one."""
    try:
        document = msgspec.json.decode(Path(path).read_text("utf-8-sig"))
        version = msgspec.convert(document, Header).version
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(path, f"is not a rasterseg model in UTF-8 JSON: {error}") from None
    if version > FORMAT_VERSION:
        raise InputError(path, f"has model format {version}", "upgrade rasterseg to read it")
    body = {k: v for k, v in document.items() if k not in Header.__struct_fields__}
    try:
        for earlier in range(version, FORMAT_VERSION):
            body = MIGRATIONS[earlier](body)
        model = _loaded(msgspec.convert(body, StoredModel, dec_hook=_array))
        return model.replace(path=os.path.abspath(path))
    # A migration meets the JSON before anything has checked it.
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(path, f"the model is damaged: {error}", "fit it again") from None


def _stored(model: Model) -> StoredModel:
    parts = model.replace(
        q=stored_form(model.q),
        scenes={key: lattice and _packed(lattice) for key, lattice in model.scenes.items()},
        corrector=model.corrector and _stored(model.corrector),
        intake=model.intake if any(asdict(model.intake).values()) else None,
    )
    return msgspec.convert(parts, StoredModel, from_attributes=True)


def _loaded(record: StoredModel) -> Model:
    plain = replace(record, scenes={}, corrector=None, intake=record.intake or StoredIntake())
    model = msgspec.convert(plain, Model, from_attributes=True)
    _require_sizes(model)
    _require_intake(model)
    model = model.replace(
        q=record.q.load(ModelShape(model.segments, len(model.bands), model.image_bands)),
        scenes={key: lattice and _unpacked(lattice) for key, lattice in record.scenes.items()},
        corrector=record.corrector and _loaded(record.corrector),
    )
    _require_shading(model)
    return model


def _packed(lattice: Lattice) -> StoredLattice:
    values, spread = lattice.values.astype("<f4"), lattice.spread
    packed = None if spread is None else spread.astype("<f4").tobytes()
    return StoredLattice(lattice.step, values.shape, values.tobytes(), packed)


def _unpacked(record: StoredLattice) -> Lattice:
    values, spread = np.frombuffer(record.values, "<f4").reshape(record.shape), None
    if record.spread is not None:
        spread = np.frombuffer(record.spread, "<f4").reshape(-1, *values.shape)
    return Lattice(record.step, values, spread)


def _array(_: type, nested: Any) -> np.ndarray:
    array = np.array(nested)
    if array.dtype.kind not in "if" or not array.size or not (abs(array) < 1e30).all():
        raise ValueError("expected an array of numbers")
    return array


def _require_sizes(model: Model) -> None:
    """Kernels trust their shapes, so nothing inconsistent may get past here."""
    require(model.bias.ndim == 1 and 2 <= len(model.bias) <= MAX_SEGMENTS, "priors")
    values = {entry.value for entry in model.classes if abs(entry.value) < 2**32}
    require(len(values) == len(model.classes) >= 2, "classes")
    require(is_partition(model.first_segment, len(values), model.segments), "segments")
    sane = (1e-30 < band.scale < 1e38 and abs(band.centre) < 1e38 for band in model.bands)
    require(len(model.image_bands) and all(sane), "bands")
    if (features := model.features) is not None:
        inputs = [band.name for band in model.own_bands]
        names = inputs + [band.name for band in features.bands]
        require(names == [band.name for band in model.bands], "features")
        known = features.given({*inputs, SunVector}) == features
        require(known and model.image_bands.max() < len(inputs), "features' inputs")
    require(0 < model.pixel_power <= 100, "powers")
    if (curve := model.inference.curve) is not None:
        require(curve.ndim == 2 and len(curve) == 2 and (curve >= 0).all(), "calibration curves")
    if (pairwise := model.inference.pairwise) is not None:
        bounded = 0 < pairwise.max() <= 1.01 * MAX_WEIGHT_RATIO * pairwise.min()
        require(pairwise.shape == (model.segments,) * 2 and bounded, "pairwise weights")


def _require_intake(model: Model) -> None:
    intake, count = model.intake, len(model.image_bands)
    require(all(0 <= one.position < 2**16 for one in intake.left_out), "bands left out")
    require(all(1e-37 < floor < 1e37 for floor in intake.floors.values()), "least powers")
    if (profile := intake.profile) is not None:
        shapes = profile.quantiles.shape, profile.mean.shape, profile.covariance.shape
        require(shapes == ((len(QUANTILES), count), (count,), (count, count)), "profiles")
        require(np.diag(profile.covariance).min() >= 0, "profiles")


def _require_shading(model: Model) -> None:
    shading, lattices = model.shading, model.scenes.values()
    require(all((lattice is None) == (shading is None) for lattice in lattices), "scenes")
    if (corrector := model.corrector) is not None:
        shared = corrector.shading and len(corrector.fields) == 1 and not shading
        same = [b.name for b in corrector.bands] == [b.name for b in model.own_bands]
        require(shared and same and corrector.features is None, "corrector's parts")
    if shading is None:
        return
    require(isinstance(model.q, Density), "shading and classifier")
    channels = shading.sigma.size
    require(shading.sigma.shape == (channels,) and (shading.sigma > 0).all(), "shading priors")
    require(shading.basis.shape == (len(model.bands), channels), "shading channels")
    require(shading.step is None or shading.step > 0, "lattice steps")
    require(shading.bound.shape == (channels,) and (shading.bound > 0).all(), "shading bounds")
    if shading.prior == "bounded" or model.q.over_levels:
        require(3 <= (shading.levels or 0) <= MAX_LEVELS, "shading levels")
    else:
        require(shading.levels is None, "shading levels")
    for lattice in filter(None, lattices):
        shaped = lattice.values.shape[:2] == (len(model.fields), channels)
        whole = lattice.step > 0 and lattice.values.size and np.isfinite(lattice.values.sum())
        require(shaped and whole, "shading fields")
        if (spread := lattice.spread) is not None:
            sound = 1 <= len(spread) <= channels and np.isfinite(spread).all()
            require(shading.estimate == "mean" and sound, "shading spreads")
