"""A fitted model: everything that turns a scene into a map."""

import re
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from rasterseg.model.inference import Inference
from rasterseg.raster.legend import Legend
from rasterseg.shading.lattice import Lattice, Shading


class ModelBand(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A band as the model met it. The model works on (value - centre) / scale."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    derived: bool = False  # from a DEM or the like: never shaded, and observes nothing
    named: bool = False  # whether the name is more than a position

    @property
    def radius(self) -> int:
        """The metres of context that a derived band named like "slope_300m" sums up, or 0."""
        match = re.search(r"_(\d{1,9})m$", self.name)
        return int(match[1]) if match and self.derived else 0


class Report(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What learning saw and chose, for the user's eyes. It has no effect on a map."""

    labelled: dict[str, int] = {}  # pixels per class in the labels
    usable: dict[str, int] = {}  # of those that were read, the observed ones
    unseen_bands: dict[str, list[str]] = {}
    choices: dict[str, str | int | float] = {}  # by the option that overrides each
    held_out_accuracy: float | None = None


class Model(msgspec.Struct, frozen=True, dict=True, eq=False, kw_only=True):
    """Made by `rasterseg.fit`, used by `rasterseg.segment`, and kept by `rasterseg.save_model`."""

    bands: tuple[ModelBand, ...]
    classes: Legend
    first_segment: np.ndarray  # class k owns segments first_segment[k]:first_segment[k + 1]
    bias: np.ndarray  # each segment's log prior
    q: Any  # see mixture.py, histogram.py, committee.py and foreign.py
    inference: Inference
    pixel_power: float = 1.0  # calibrates the likelihood for methods other than the tuned one
    shading: Shading | None = None
    scenes: dict[str, Lattice | None] = {}  # those learned from, by fingerprint, with their shading
    report: Report = Report()
    glaciers: dict[str, Any] | None = None  # the features and roles of `glaciers map`

    @property
    def segments(self) -> int:
        return len(self.bias)

    @property
    def class_of_segment(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.classes)), np.diff(self.first_segment))

    @property
    def fields(self) -> list[slice]:
        """The segments under each shading field; without shading, all of them together."""
        return self.shading.fields(self.segments) if self.shading else [slice(0, self.segments)]

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres and gains of the bands, as kernels take them."""
        centres = np.array([band.centre for band in self.bands], np.float32)
        return centres, np.array([1 / band.scale for band in self.bands], np.float32)

    @cached_property
    def image_bands(self) -> np.ndarray:
        return np.flatnonzero([not band.derived for band in self.bands])

    def replace(self, **changes: Any) -> Model:
        return msgspec.structs.replace(self, **changes)

    def __repr__(self) -> str:
        classes, bands = ([part.name for part in parts] for parts in (self.classes, self.bands))
        return f"<Model of classes {classes} from bands {bands}; {self.report.choices}>"
