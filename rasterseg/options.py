"""Every option, declared once for Python, the command line and workflow files.

A group's docstring is its title in `--help`.
"""

import datetime
import logging
import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from rasterseg.declarations import Option, declared, file, files, number, schema
from rasterseg.errors import InputError, option

MAX_SEGMENTS = 64
MAX_LEVELS = 256
# Four messages of this size, multiplied, still fit in float32.
MAX_WEIGHT_RATIO = 1e6

Method = Literal["bp", "diffusion", "bp+diffusion", "gibbs", "none"]
Flow = Literal["tv", "isotropic", "robust", "scalar"]
Distribution = Literal["gaussian", "student", "histogram", "zero-mean", "committee"]
SavedRaster = Literal["probabilities", "confidence", "margin", "entropy", "shading"]
ShadingMode = Literal["auto", "none", "shared", "segment"]
ShadingPrior = Literal["smooth", "bounded"]
ShadingEstimate = Literal["map", "mean"]


type _File = str | os.PathLike | None
type _Files = _File | Sequence[str | os.PathLike]
type _Date = str | datetime.date | None
type _Classes = str | int | Sequence[str | int]


class SceneOptions(TypedDict, total=False):
    """Scene"""

    dem: Annotated[_Files, files("Heights, added as the bands elevation (m) and slope (degrees).")]
    bands: Annotated[
        Sequence[int | str] | str | None,
        Option("The image bands to use, by name or by number from 1 across the files.", "A,B,..."),
    ]
    band_names: Annotated[
        Sequence[str] | str | None,
        Option("A name for each of those bands, such as red,green,blue,nir.", "A,B,..."),
    ]
    nodata: Annotated[
        float | str | None,
        Option("The stored value of missing pixels, if not the declared one.", "VALUE|none"),
    ]
    mask: Annotated[_Files, files("The area to leave out: polygons, or a raster that is not zero.")]
    grid: Annotated[Any, file("Work on this raster's grid, not on the finest image's.", "RASTER")]
    bounds: Annotated[
        tuple[float, float, float, float] | None,
        Option("The part to map: left, bottom, right and top in the grid's CRS.", "L B R T"),
    ]
    date: Annotated[
        _Date,
        Option("The date of the image. As 2000-10-30T04:25 it gives the sun too.", "DATE", str),
    ]
    stack: Annotated[bool, Option("Accept files of different dates as bands.")]
    sensor: Annotated[
        str | None,
        Option("aster, hls, landsat or sentinel2, if file names do not tell; or none.", "NAME"),
    ]
    keep_clouds: Annotated[bool, Option("Do not screen a sensor's product for cloud.")]
    keep_values: Annotated[
        bool, Option("Trust the bands' values and order, however unlike the model's they look.")
    ]


# A series has no use for these.
OF_ONE_DATE = ("band_names", "date", "stack")


class LabelOptions(TypedDict, total=False):
    """Labels and references"""

    label_field: Annotated[str | None, Option("The vectors' field that holds the class.", "NAME")]
    label_layer: Annotated[str | None, Option("The layer to read, if there are several.", "NAME")]
    background: Annotated[
        str | None, Option("A class for what lies outside the vectors, or for zeros.", "NAME")
    ]
    foreground: Annotated[
        str | None, Option("The one class that the vectors or a mask stand for.", "NAME")
    ]
    unlabelled: Annotated[
        float | str | None, Option("The value that means no label.", "VALUE|none", int | str)
    ]
    label_extent: Annotated[Any, files("Where the labels hold: polygons, or a raster's non-zeros.")]


class DecisionOptions(TypedDict, total=False):
    """Deciding the labels"""

    pin_labels: Annotated[bool, Option("Make the map obey the labels.")]
    loss: Annotated[Any, file("The cost of each decided and true class.", "CSV")]


class SaveOptions(TypedDict, total=False):
    """More outputs"""

    save_probabilities: Annotated[_File, Option("One band per class.", "FILE", str)]
    save_confidence: Annotated[_File, Option("The largest probability.", "FILE", str)]
    save_margin: Annotated[_File, Option("Its lead over the second.", "FILE", str)]
    save_entropy: Annotated[_File, Option("From 0 (certain) to 1.", "FILE", str)]
    save_shading: Annotated[_File, Option("The shading, which is then learned.", "FILE", str)]
    save_model: Annotated[_File, Option("The model, as JSON.", "FILE", str)]


class RunOptions(TypedDict, total=False):
    """Running (no effect on results)"""

    chunk: Annotated[int | None, Option("Side of a chunk; by default from the memory.", "PIXELS")]
    workers: Annotated[int | None, Option("Threads; by default all cores that are allowed.")]
    memory: Annotated[
        str | int | None, Option("Budget of this process or of each worker, such as 2GB.", "SIZE")
    ]
    cache: Annotated[
        str | int | None, Option("Disk space for pixels that EM reads again; 0 for none.", "SIZE")
    ]
    scheduler: Annotated[
        _File, Option("The address or scheduler file of a Dask cluster.", "ADDRESS|FILE", str)
    ]


class SeriesOptions(TypedDict, total=False):
    """From date to date"""

    label_date: Annotated[
        _Date | int,
        Option("The labels' date or frame, or last; by default the first.", "DATE", str),
    ]
    rounds: Annotated[int, number("Rounds of EM per date; by default 2.", ge=0, le=20)]
    persistence: Annotated[
        float, number("Earlier dates' share of the priors; by default 0.3.", ge=0, le=1)
    ]


class OutlineOptions(TypedDict, total=False):
    """Old outlines"""

    outlines: Annotated[Any, files("They split the ice into glaciers, and lend their ids.")]
    outline_layer: Annotated[str | None, Option("The layer to read, if there are several.", "NAME")]
    id_field: Annotated[str | None, Option("The field of ids, if not RGI's or GLIMS's.", "NAME")]


def _role(text: str) -> Option:
    return Option(text, "CLASS", list[str | int] | str | int, repeats=True)


class RoleOptions(TypedDict, total=False):
    """Classes (by name or value, each repeatable; by default from their names)"""

    glacier_class: Annotated[_Classes, _role("The classes of glacier ice.")]
    debris_class: Annotated[_Classes, _role("Those of debris-covered ice, which is glacier too.")]
    lake_class: Annotated[_Classes, _role("Those of lakes.")]
    cloud_class: Annotated[_Classes, _role("Those that hide the surface, as nodata does.")]


class InventoryOptions(TypedDict, total=False):
    """Inventory"""

    min_area: Annotated[float, Option("Of a glacier or lake, in km²; by default 0.01.", "KM2")]


class ChangeOptions(TypedDict, total=False):
    """Change"""

    outline_date: Annotated[str | None, Option("The date of outlines that have none.", "DATE")]
    min_observed: Annotated[float, Option("Share of a glacier seen on both dates; by default 0.5.")]
    min_years: Annotated[float, Option("Least time between the dates; by default 0.5.")]


class InferenceOptions(msgspec.Struct, frozen=True, kw_only=True):
    """Inference (chosen from the data unless given)"""

    method: Annotated[Method | None, Option("How neighbours are made to agree.")] = None
    iterations: Annotated[
        int | None, number("Iterations of the method's first engine.", ge=0, le=100_000)
    ] = None
    potts: Annotated[
        float | None, number("Weight of equal neighbours.", ge=1, le=MAX_WEIGHT_RATIO)
    ] = None
    pairwise: Annotated[Any, file("Weights of neighbouring classes, for Potts's.", "CSV")] = None
    power: Annotated[float | None, number("Power of the likelihood.", gt=0, le=100)] = None
    flow: Annotated[Flow | None, Option("The kind of diffusion.")] = None
    beta: Annotated[float | None, number("Diffusion's β.", ge=1e-6, le=100)] = None
    time_step: Annotated[float | None, number("Diffusion's Δt.", gt=0)] = None
    diffusion_steps: Annotated[
        int | None, number("Steps after BP in bp+diffusion.", ge=0, le=100_000)
    ] = None
    sharpness: Annotated[
        float | None, number("Power that calibrates probabilities.", gt=0, le=100)
    ] = None
    seed: Annotated[int | None, number("Seed of every random choice.", ge=0, lt=2**32)] = None


class Options(InferenceOptions, frozen=True, kw_only=True):
    """Learning (chosen from the data unless given)"""

    segments: Annotated[Any, Option("Segments of a class.", "CLASS=N", dict[str, int])] = None
    distribution: Annotated[Distribution | None, Option("The family of q.")] = None
    components: Annotated[int | None, number("Most components per segment.", ge=1, le=256)] = None
    shrinkage: Annotated[
        float | None, number("Share of the pooled covariance in each one.", ge=0, le=1)
    ] = None
    ridge: Annotated[
        float | None, number("Least variance, as a share of the scene's.", ge=1e-6, le=10)
    ] = None
    slack: Annotated[
        float | None, number("More variance in smooth bands, such as a DEM.", ge=0, le=1e3)
    ] = None
    blur: Annotated[
        float | None, number("Of histograms: 0 none, 1 Silverman's rule.", ge=0, le=100)
    ] = None
    refinements: Annotated[int | None, number("Discriminative steps after EM.", ge=0, le=100)] = (
        None
    )
    prior_weight: Annotated[
        float | None, number("Class priors: 0 equal, 1 as in the labels.", ge=0, le=1)
    ] = None
    unlabelled_weight: Annotated[
        float | None, number("Weight of an unlabelled pixel in learning q.", ge=0, le=1)
    ] = None
    shading: Annotated[ShadingMode | None, Option("A smooth field under the classes.")] = None
    shading_form: Annotated[
        Literal["vector", "scalar"] | None, Option("A field per band, or one for all.")
    ] = None
    shading_step: Annotated[int | None, number("Pixels between lattice nodes.", ge=1)] = None
    shading_prior: Annotated[
        ShadingPrior | None, Option("Small changes likelier, or large ones barred.")
    ] = None
    shading_estimate: Annotated[
        ShadingEstimate | None, Option("The likeliest field, or the posterior mean.")
    ] = None
    shading_sigma: Annotated[
        float | None, number("Typical change per pixel, in the bands' units.", gt=0, le=1e30)
    ] = None
    shading_delta: Annotated[
        float | None, number("Largest change per pixel, if bounded.", gt=0, le=1e30)
    ] = None
    shading_levels: Annotated[
        int | None, number("Values that a node chooses from.", ge=3, le=MAX_LEVELS)
    ] = None
    em_rounds: Annotated[int | None, number("Rounds of EM.", ge=0, le=10_000)] = None
    fit_on: Annotated[
        Literal["all", "sample"] | None, Option("The pixels that q is learned from.")
    ] = None


def checked(given: dict[str, Any], *groups: type) -> dict[str, Any]:
    """Check names, types and ranges. NumPy scalars count as plain numbers."""
    plain = {k: value.tolist() if hasattr(value, "tolist") else value for k, value in given.items()}
    try:
        return msgspec.structs.asdict(msgspec.convert(plain, schema(*groups)))
    except msgspec.ValidationError as error:
        problem, _, name = str(error).rstrip("`").partition(" - at `$.")
        problem = problem.replace("`", "").replace(" | null", "")
        raise InputError(option(name, plain[name]) if name else None, problem) from None


def parse_options(given: dict[str, Any]) -> Options:
    # Tables by class can be checked only against the labels.
    others = given | {"segments": None, "pairwise": None}
    return Options(**checked(others, Options, InferenceOptions))


def parse_inference_options(given: dict[str, Any]) -> Options:
    """As `parse_options`, where a model is already fitted."""
    for name in declared(Options):
        if given.get(name) is not None:
            raise InputError(None, f"{option(name)} applies to fitting, not to a fitted model")
    return parse_options(given)


def warn_of_idle_options(options: Options, method: Method) -> None:
    """Name each option that another one leaves without effect."""
    of_method = []
    if "diffusion" not in method:
        of_method += ["flow", "beta", "time_step"]
    if method != "bp+diffusion":
        of_method.append("diffusion_steps")
    if method in ("diffusion", "none"):
        of_method.append("potts")
    idle = {option("method", method): of_method}
    if options.shading == "none":
        idle[option("shading", "none")] = ["shading_step", "shading_form", "shading_sigma"]
    for cause, names in idle.items():
        for name in names:
            if getattr(options, name) is not None:
                logging.getLogger(__name__).warning("%s has no effect with %s", option(name), cause)
