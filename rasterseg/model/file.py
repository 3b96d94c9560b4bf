"""Models as versioned JSON. No code is ever stored, and a damaged file is refused."""

import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict, astuple

from rasterseg import __version__
from rasterseg.classifiers.committee import Committee
from rasterseg.classifiers.histogram import Histograms
from rasterseg.classifiers.mixture import Mixture
from rasterseg.errors import InputError
from rasterseg.features.table import Features
from rasterseg.features.terrain import SunVector
from rasterseg.io.transaction import PathLike, atomic_file
from rasterseg.model import stored
from rasterseg.model.inference import Inference
from rasterseg.model.model import Model, ModelBand, Report
from rasterseg.options import MAX_LEVELS, MAX_SEGMENTS, MAX_WEIGHT_RATIO
from rasterseg.raster.legend import MapClass
from rasterseg.shading.lattice import Lattice, Shading


def save_model(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model, with the shading of the scenes that it learned from."""
    with atomic_file(path, overwrite=overwrite) as temporary:
        temporary.write_bytes(encode_model(model))


def encode_model(model: Model) -> bytes:
    header = stored.Header("rasterseg model", stored.FORMAT_VERSION, __version__)
    document = asdict(header) | asdict(_stored(model))
    return msgspec.json.format(msgspec.json.encode(document, enc_hook=np.ndarray.tolist), indent=1)


def load_model(path: PathLike) -> Model:
    """Read a model that `save_model` or `--save-model` wrote, in this version or an earlier one."""
    try:
        document = msgspec.json.decode(Path(path).read_text("utf-8-sig"))
        version = msgspec.convert(document, stored.Header).version
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(path, f"is not a rasterseg model in UTF-8 JSON: {error}") from None
    if version > stored.FORMAT_VERSION:
        raise InputError(path, f"has model format {version}", "upgrade rasterseg to read it")
    body = {k: v for k, v in document.items() if k not in stored.Header.__struct_fields__}
    try:
        for earlier in range(version, stored.FORMAT_VERSION):
            body = stored.MIGRATIONS[earlier](body)
        return _loaded(msgspec.convert(body, stored.StoredModel, dec_hook=_array))
    # A migration meets the JSON before anything has checked it.
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(path, f"the model is damaged: {error}", "fit it again") from None


def _as(kind: type[msgspec.Struct], struct: msgspec.Struct | None) -> Any:
    """Between a live struct and its stored twin. Fields match by position, not by name."""
    return struct and kind(**dict(zip(kind.__struct_fields__, astuple(struct), strict=True)))


def _stored(model: Model) -> stored.StoredModel:
    return stored.StoredModel(
        classes=tuple(_as(stored.StoredClass, entry) for entry in model.classes),
        class_roles=model.class_roles,
        bands=tuple(_as(stored.StoredBand, band) for band in model.bands),
        features=_as(stored.StoredFeatures, model.features),
        report=_as(stored.StoredReport, model.report),
        inference=_as(stored.StoredInference, model.inference),
        pixel_power=model.pixel_power,
        first_segment=model.first_segment,
        bias=model.bias,
        shading=_as(stored.StoredShading, model.shading),
        q=model.q,
        scenes={key: _packed(part) if part else None for key, part in model.scenes.items()},
        corrector=_stored(model.corrector) if model.corrector else None,
    )


def _loaded(record: stored.StoredModel) -> Model:
    model = Model(
        classes=tuple(_as(MapClass, entry) for entry in record.classes),
        class_roles=record.class_roles,
        bands=tuple(_as(ModelBand, band) for band in record.bands),
        features=_as(Features, record.features),
        report=_as(Report, record.report),
        inference=_as(Inference, record.inference),
        pixel_power=record.pixel_power,
        first_segment=record.first_segment,
        bias=record.bias,
        shading=_as(Shading, record.shading),
        q=record.q,
        scenes={key: _unpacked(part) if part else None for key, part in record.scenes.items()},
        corrector=_loaded(record.corrector) if record.corrector else None,
    )
    _check(model)
    return model


def _packed(lattice: Lattice) -> stored.StoredLattice:
    values, spread = lattice.values.astype("<f4"), lattice.spread
    packed = None if spread is None else spread.astype("<f4").tobytes()
    return stored.StoredLattice(lattice.step, values.shape, values.tobytes(), packed)


def _unpacked(record: stored.StoredLattice) -> Lattice:
    values, spread = np.frombuffer(record.values, "<f4").reshape(record.shape), None
    if record.spread is not None:
        spread = np.frombuffer(record.spread, "<f4").reshape(-1, *values.shape)
    return Lattice(record.step, values, spread)


def _array(_: type, nested: Any) -> np.ndarray:
    array = np.array(nested)
    if array.dtype.kind not in "if" or not array.size or not (abs(array) < 1e30).all():
        raise ValueError("expected an array of numbers")
    return array


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest")


def _is_partition(first: np.ndarray, groups: int, members: int) -> bool:
    shaped = first.dtype.kind == "i" and first.shape == (groups + 1,)
    return shaped and first[0] == 0 and first[-1] == members and bool((np.diff(first) > 0).all())


def _check_committee(q: Committee, model: Model) -> None:
    for index in (q.bands, *(voter.bands for voter in q.voters)):
        known = index.dtype.kind == "i" and 0 <= index.min() <= index.max() < len(model.bands)
        _require(known, "voters' bands")
    _require(q.bands.ndim == 1 and np.isin(model.image_bands, q.bands).all(), "mixture's bands")
    _require(all(voter.fits(model.segments) for voter in q.voters), "voters")
    _require(0 < q.share <= 1 and model.shading is None, "committee's settings")


def _check_mixture(q: Mixture, segments: int, bands: int) -> None:
    count = q.weights.size
    _require(_is_partition(q.first, segments, count), "components")
    _require(q.weights.shape == (count,) and (q.weights > 0).all(), "weights")
    _require(q.means.shape == (count, bands) and 0 <= q.freedom < 1e6, "means")
    _require(q.covariances.shape == (count, bands, bands), "covariances")
    _require(np.linalg.eigvalsh(q.covariances).min() > 1e-12, "covariances")
    if q.partner is not None:
        _check_mixture(q.partner, segments, bands)


def _check(model: Model) -> None:
    """Kernels trust their shapes, so nothing inconsistent may get past here."""
    _require(model.bias.ndim == 1 and 2 <= len(model.bias) <= MAX_SEGMENTS, "priors")
    bands, segments, q = len(model.bands), model.segments, model.q
    values = {entry.value for entry in model.classes if abs(entry.value) < 2**32}
    _require(len(values) == len(model.classes) >= 2, "classes")
    _require(_is_partition(model.first_segment, len(values), segments), "segments")
    sane = (1e-30 < band.scale < 1e38 and abs(band.centre) < 1e38 for band in model.bands)
    _require(len(model.image_bands) and all(sane), "bands")
    inputs = [band.name for band in model.input_bands]
    if (features := model.features) is not None:
        names = inputs + [band.name for band in features.bands]
        _require(names == [band.name for band in model.bands], "features")
        needs = {need for band in features.bands for need in (*band.feature.needs, band.band)}
        known = needs <= {*inputs, "", SunVector} and features.texture_bands is not None
        _require(known and model.image_bands.max() < len(inputs), "features' inputs")
    if (corrector := model.corrector) is not None:
        shared = corrector.shading is not None and len(corrector.fields) == 1 and not model.shading
        same = [band.name for band in corrector.bands] == inputs and not corrector.features
        _require(shared and same and corrector.classes == model.classes, "corrector's parts")
    _require(0 < model.pixel_power <= 100, "powers")
    if (curve := model.inference.curve) is not None:
        _require(curve.ndim == 2 and len(curve) == 2 and (curve >= 0).all(), "calibration curves")
    if (pairwise := model.inference.pairwise) is not None:
        bounded = 0 < pairwise.max() <= 1.01 * MAX_WEIGHT_RATIO * pairwise.min()
        _require(pairwise.shape == (segments, segments) and bounded, "pairwise weights")
    if isinstance(q, Committee):
        _check_committee(q, model)
        bands, q = len(q.bands), q.mixture
    if isinstance(q, Mixture):
        _check_mixture(q, segments, bands)
    else:
        _require(q.lowest.shape == q.widths.shape == (bands,) and (q.widths > 0).all(), "bins")
        shaped = q.shares.ndim == 3 and q.shares.shape[:2] == (segments, bands)
        _require(shaped and (q.shares >= 0).all(), "histograms")
    shading, lattices = model.shading, model.scenes.values()
    _require(all((lattice is None) == (shading is None) for lattice in lattices), "scenes")
    if shading is not None:
        channels = shading.sigma.size
        _require(shading.sigma.shape == (channels,) and (shading.sigma > 0).all(), "shading priors")
        _require(shading.basis.shape == (bands, channels), "shading channels")
        _require(shading.step is None or shading.step > 0, "lattice steps")
        _require(shading.bound.shape == (channels,) and (shading.bound > 0).all(), "shading bounds")
        if shading.prior == "bounded" or isinstance(q, Histograms):
            _require(3 <= (shading.levels or 0) <= MAX_LEVELS, "shading levels")
        else:
            _require(shading.levels is None, "shading levels")
        for lattice in filter(None, lattices):
            shaped = lattice.values.shape[:2] == (len(model.fields), channels)
            whole = lattice.step > 0 and lattice.values.size and math.isfinite(lattice.values.sum())
            _require(shaped and whole, "shading fields")
            if (spread := lattice.spread) is not None:
                sound = 1 <= len(spread) <= channels and np.isfinite(spread).all()
                _require(shading.estimate == "mean" and sound, "shading spreads")
