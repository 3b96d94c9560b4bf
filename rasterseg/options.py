"""The options of learning and inference, declared once for the API, the CLI and workflow files."""

import logging
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from rasterseg.errors import InputError, option

MAX_SEGMENTS = 64
MAX_LEVELS = 256
# Four messages of this size, multiplied, still fit in float32.
MAX_WEIGHT_RATIO = 1e6

Method = Literal["bp", "diffusion", "bp+diffusion", "gibbs", "none"]
Flow = Literal["tv", "isotropic", "robust", "scalar"]
Distribution = Literal["gaussian", "student", "histogram", "zero-mean", "committee"]
ShadingMode = Literal["auto", "none", "shared", "segment"]
ShadingPrior = Literal["smooth", "bounded"]
ShadingEstimate = Literal["map", "mean"]


def _about(text: str, group: str, **bounds: Any) -> Meta:
    return Meta(description=text, extra={"group": group}, **bounds)


def _learning(text: str, **bounds: Any) -> Meta:
    return _about(text, "learning", **bounds)


def _inference(text: str, **bounds: Any) -> Meta:
    return _about(text, "inference", **bounds)


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the user decided. Whatever is None is chosen from the data."""

    distribution: Annotated[Distribution, _learning("The family of q.")] | None = None
    components: Annotated[int, _learning("Most components per segment.", ge=1, le=256)] | None = (
        None
    )
    shrinkage: (
        Annotated[float, _learning("Share of the pooled covariance in each one.", ge=0, le=1)]
        | None
    ) = None
    ridge: (
        Annotated[float, _learning("Least variance, as a share of the scene's.", ge=1e-6, le=10)]
        | None
    ) = None
    slack: (
        Annotated[float, _learning("More variance in smooth bands, such as a DEM.", ge=0, le=1e3)]
        | None
    ) = None
    blur: (
        Annotated[float, _learning("Of histograms: 0 none, 1 Silverman's rule.", ge=0, le=100)]
        | None
    ) = None
    refinements: (
        Annotated[int, _learning("Discriminative steps after EM.", ge=0, le=100)] | None
    ) = None
    prior_weight: (
        Annotated[float, _learning("Class priors: 0 equal, 1 as in the labels.", ge=0, le=1)] | None
    ) = None
    unlabelled_weight: (
        Annotated[float, _learning("Weight of an unlabelled pixel in learning q.", ge=0, le=1)]
        | None
    ) = None
    shading: Annotated[ShadingMode, _learning("A smooth field under the classes.")] | None = None
    shading_form: (
        Annotated[Literal["vector", "scalar"], _learning("A field per band, or one for all.")]
        | None
    ) = None
    shading_step: Annotated[int, _learning("Pixels between lattice nodes.", ge=1)] | None = None
    shading_prior: (
        Annotated[ShadingPrior, _learning("Small changes likelier, or large ones barred.")] | None
    ) = None
    shading_estimate: (
        Annotated[ShadingEstimate, _learning("The likeliest field, or the posterior mean.")] | None
    ) = None
    shading_sigma: (
        Annotated[float, _learning("Typical change per pixel, in the bands' units.", gt=0, le=1e30)]
        | None
    ) = None
    shading_delta: (
        Annotated[float, _learning("Largest change per pixel, if bounded.", gt=0, le=1e30)] | None
    ) = None
    shading_levels: (
        Annotated[int, _learning("Values that a node chooses from.", ge=3, le=MAX_LEVELS)] | None
    ) = None
    em_rounds: Annotated[int, _learning("Rounds of EM.", ge=0, le=10_000)] | None = None
    fit_on: (
        Annotated[Literal["all", "sample"], _learning("The pixels that q is learned from.")] | None
    ) = None
    seed: Annotated[int, _about("Seed of every random choice.", "seed", ge=0, lt=2**32)] | None = (
        None
    )

    method: Annotated[Method, _inference("How neighbours are made to agree.")] | None = None
    iterations: (
        Annotated[int, _inference("Iterations of the method's first engine.", ge=0, le=100_000)]
        | None
    ) = None
    potts: (
        Annotated[float, _inference("Weight of equal neighbours.", ge=1, le=MAX_WEIGHT_RATIO)]
        | None
    ) = None
    power: Annotated[float, _inference("Power of the likelihood.", gt=0, le=100)] | None = None
    flow: Annotated[Flow, _inference("The kind of diffusion.")] | None = None
    beta: Annotated[float, _inference("Diffusion's β.", ge=1e-6, le=100)] | None = None
    time_step: Annotated[float, _inference("Diffusion's Δt.", gt=0)] | None = None
    diffusion_steps: (
        Annotated[int, _inference("Steps after BP in bp+diffusion.", ge=0, le=100_000)] | None
    ) = None
    sharpness: (
        Annotated[float, _inference("Power that calibrates probabilities.", gt=0, le=100)] | None
    ) = None

    @property
    def is_committee(self) -> bool:
        return self.distribution == "committee"


def parse_options(given: dict[str, Any]) -> Options:
    """Check names, types and ranges. NumPy scalars count as plain numbers."""
    plain = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in given.items()}
    try:
        return msgspec.convert(plain, Options)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).rstrip("`").partition(" - at `$.")
        problem = problem.replace("`", "").replace(" | null", "")
        raise InputError(option(name, plain[name]) if name else None, problem) from None


def option_group(group: str) -> dict[str, tuple[Any, Meta]]:
    """The type and description of each option in a group: "learning", "inference" or "seed"."""
    declared = {f.name: get_args(get_args(f.type)[0]) for f in msgspec.structs.fields(Options)}
    return {
        name: (kind, meta)
        for name, (kind, meta) in declared.items()
        if meta.extra["group"] == group
    }


def parse_inference_options(given: dict[str, Any]) -> Options:
    """As `parse_options`, where a model is already fitted."""
    for name in option_group("learning"):
        if given.get(name) is not None:
            raise InputError(None, f"{option(name)} applies to fitting, not to a fitted model")
    return parse_options(given)


def warn_of_idle_options(options: Options, method: Method) -> None:
    """Name each option that another one leaves without effect."""
    histogram = options.distribution == "histogram"
    idle = {
        option("method", method): [
            *("flow", "beta", "time_step") * ("diffusion" not in method),
            *("diffusion_steps",) * (method != "bp+diffusion"),
            *("potts",) * (method in ("diffusion", "none")),
        ],
        option("distribution", options.distribution or "auto"): (
            ["components", "shrinkage", "ridge", "slack", "refinements"] if histogram else ["blur"]
        ),
        "`shading='none'`": ["shading_step", "shading_form", "shading_sigma"]
        * (options.shading == "none"),
    }
    for cause, names in idle.items():
        for name in names:
            if getattr(options, name) is not None:
                logging.getLogger(__name__).warning("%s has no effect with %s", option(name), cause)
