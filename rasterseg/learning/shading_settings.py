"""From the user's options to the settings of the shading, or to their refusal."""

from collections.abc import Sequence

import numpy as np

from rasterseg.errors import InputError
from rasterseg.model.record import Model
from rasterseg.model.shading import Shading
from rasterseg.options import Options

MAX_VECTOR_BANDS = 16
_FIRST_SIGMA = 0.04  # in standard deviations of the scene, until the data give a better one


def shading_for(model: Model, options: Options, per_segment: bool) -> Shading:
    """The settings that the options ask for. Bands from a DEM are never shaded."""
    shaded = model.image_bands
    form = options.shading_form or ("vector" if len(shaded) <= MAX_VECTOR_BANDS else "scalar")
    if form == "vector" and len(shaded) > MAX_VECTOR_BANDS:
        raise InputError(
            f"--shading-form vector takes at most {MAX_VECTOR_BANDS} image bands, not "
            f"{len(shaded)}; use scalar, or choose --bands"
        )
    basis = np.eye(len(model.bands))[:, shaded]
    scales = np.array([model.bands[band].scale for band in shaded])
    if form == "scalar":
        basis, scales = basis.sum(1, keepdims=True), scales.mean(keepdims=True)
    sigma = (options.shading_sigma or scales * _FIRST_SIGMA) / scales
    return Shading(per_segment, basis, sigma, options.shading_step)


def check_shading(model: Model, options: Options, shapes: Sequence[tuple[int, int]]) -> None:
    """Refuse what cannot be done, before any long work."""
    if options.shading not in ("shared", "segment"):
        return
    if options.distribution == "histogram":
        raise InputError("--distribution histogram cannot be combined with shading")
    shading = shading_for(model, options, options.shading == "segment")
    for shape in shapes:
        shading.flat_lattice(shape, model.segments)
