"""Check the user's options for the shading, and turn them into its settings."""

import logging
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from rasterseg.classifiers.families import family_of
from rasterseg.errors import InputError, option
from rasterseg.model.model import Model
from rasterseg.options import Options
from rasterseg.shading.lattice import CHANGES, Shading

log = logging.getLogger(__name__)

MAX_VECTOR_BANDS = 16
_LEVELS = 32
# Rounds of EM after the start, if the start's solver is not the final one.
FINAL_SOLVER_ROUNDS = 6
_FIRST_SIGMA = 0.04  # in standard deviations of the scene, until the data give a better one


def shading_for(model: Model, options: Options, per_segment: bool) -> Shading:
    """The settings that the options ask for. Bands from a DEM are never shaded."""
    shaded = model.image_bands
    form = options.shading_form or ("vector" if len(shaded) <= MAX_VECTOR_BANDS else "scalar")
    if form == "vector" and len(shaded) > MAX_VECTOR_BANDS:
        problem = f"takes at most {MAX_VECTOR_BANDS} image bands, not {len(shaded)}"
        raise InputError(option("shading_form", form), problem, "use scalar, or choose `bands`")
    basis = np.eye(len(model.bands))[:, shaded]
    scales = np.array([model.bands[band].scale for band in shaded])
    if form == "scalar":
        basis, scales = basis.sum(1, keepdims=True), scales.mean(keepdims=True)
    sigma = ((options.shading_sigma or scales * _FIRST_SIGMA) / scales).clip(*CHANGES)
    delta = (options.shading_delta / scales).clip(*CHANGES) if options.shading_delta else None
    prior = options.shading_prior or "smooth"
    estimate = options.shading_estimate or "map"
    levels = (options.shading_levels or _LEVELS) if _over_levels(options) else None
    return Shading(per_segment, basis, sigma, options.shading_step, estimate, prior, delta, levels)


def checked_shading(model: Model, options: Options, shapes: Sequence[tuple[int, ...]]) -> Options:
    """Refuse what cannot be done, before any long work. The step is cut to the scenes' size."""
    side = max(map(max, shapes))
    if (options.shading_step or 0) > side and options.shading != "none":
        problem = f"is in pixels, and the scene is only {side} across, so the shading is flat"
        log.warning("%s %s", option("shading_step", options.shading_step), problem)
        options = replace(options, shading_step=side)
    if options.shading not in ("shared", "segment"):
        for name in ("shading_prior", "shading_estimate", "shading_delta", "shading_levels"):
            if getattr(options, name) is not None:
                problem = f"{option(name)} needs `shading='shared'` or `shading='segment'`"
                raise InputError(None, problem)
        return options
    bounded = options.shading_prior == "bounded"
    if bounded and options.shading_sigma is not None:
        raise InputError("`shading_sigma`", "is not for the bounded prior", "use `shading_delta`")
    if not bounded and options.shading_delta is not None:
        raise InputError(None, "`shading_delta` needs `shading_prior='bounded'`")
    if options.shading_levels is not None and not _over_levels(options):
        problem = "`shading_levels` needs `shading_prior='bounded'` or `distribution='histogram'`"
        raise InputError(None, problem, "other shading is continuous")
    shading = shading_for(model, options, options.shading == "segment")
    if options.em_rounds == 0 and not starts_with_final_solver(options):
        problem = "stops at the start, which has smooth MAP shading and Gaussian q"
        raise InputError(option("em_rounds", 0), problem, "give at least 1")
    for shape in shapes:
        shading.flat_lattice(shape, model.segments)
    return options


def corrector_options(options: Options) -> Options:
    """For the density that finds the shading on behalf of a classifier that cannot."""
    names = [name for name in Options.__struct_fields__ if name.startswith("shading")]
    return Options(seed=options.seed, **{name: getattr(options, name) for name in names})


def starts_with_final_solver(options: Options) -> bool:
    """Whether these options give shading that `Shading.is_linear_map`."""
    return not _over_levels(options) and options.shading_estimate != "mean"


def reported(shading: Shading | None) -> dict[str, str | int | float]:
    """For the report: what sets the model apart from smooth, linear MAP shading."""
    if shading is None or shading.is_linear_map:
        return {}
    levels = {} if shading.levels is None else {"shading_levels": shading.levels}
    return {"shading_prior": shading.prior, "shading_estimate": shading.estimate, **levels}


def _over_levels(options: Options) -> bool:
    return options.shading_prior == "bounded" or family_of(options).shading_over_levels
