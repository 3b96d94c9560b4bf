"""A fitted model: everything that turns a scene into a map."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from rasterseg.features.table import Features
from rasterseg.model.inference import Inference
from rasterseg.model.intake import Conversion, Intake
from rasterseg.raster.legend import Legend
from rasterseg.shading.lattice import Lattice, Shading


class ModelBand(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A band as it was in training. The model works on (value - centre) / scale."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    derived: bool = False  # from a DEM or the like: never shaded, and observes nothing
    named: bool = False  # whether the name is more than a position
    radius: int = 0  # of the neighbourhood that a feature sums up, in metres
    used: bool = True  # False only among `Model.input_bands`


class Report(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What learning saw and chose, for the user to read. It has no effect on a map."""

    labelled: dict[str, int] = {}  # pixels per class in the labels
    usable: dict[str, int] = {}  # of those that were read, the observed ones
    unseen_bands: dict[str, list[str]] = {}
    choices: dict[str, str | int | float] = {}  # by the option that overrides each
    held_out_accuracy: float | None = None


class Model(msgspec.Struct, frozen=True, dict=True, eq=False, kw_only=True):
    """Made by `rasterseg.fit`, used by `rasterseg.segment`, and kept by `rasterseg.save_model`."""

    bands: tuple[ModelBand, ...]  # the scene's, then the features
    classes: Legend
    first_segment: np.ndarray  # class k owns segments first_segment[k]:first_segment[k + 1]
    bias: np.ndarray  # each segment's log prior
    q: Any = None  # a `Classifier`, which for EM or shading must be a `Density`
    inference: Inference = Inference()
    pixel_power: float = 1.0  # calibrates the likelihood for methods other than the tuned one
    shading: Shading | None = None
    scenes: dict[str, Lattice | None] = {}  # those learned from, by fingerprint, with their shading
    # By `array_token`, the fingerprint and the conversion of each of those. Not saved.
    known: dict[str, tuple[str, Conversion]] = {}
    report: Report = Report()
    features: Features | None = None
    # For a q that is no density: a density with shading, which is subtracted before the features.
    corrector: Model | None = None
    class_roles: dict[str, tuple[int, ...]] = {}  # class values by role, such as "glacier"
    intake: Intake = Intake()
    label_files: tuple[tuple[int, str], ...] = ()  # the size and digest of each
    sources: tuple[str, ...] = ()  # the files that it was fitted on; not saved
    path: str | None = None  # the file that it was loaded from

    @classmethod
    def untrained(cls, bands: tuple[ModelBand, ...], classes: Legend, counts: np.ndarray) -> Model:
        """Without a q, and with these numbers of segments per class."""
        first, bias = np.cumsum([0, *counts]), np.zeros(counts.sum())
        return cls(bands=bands, classes=classes, first_segment=first, bias=bias)

    @property
    def input_bands(self) -> tuple[ModelBand, ...]:
        """The bands that it was given, with those that it left out."""
        bands = list(self.own_bands)
        for one in self.intake.left_out:
            band = ModelBand(one.name, derived=one.derived, named=one.named, used=False)
            bands.insert(one.position, band)
        return tuple(bands)

    @property
    def own_bands(self) -> tuple[ModelBand, ...]:
        """The bands that a scene must have."""
        return self.bands[: len(self.bands) - len(self.features.bands if self.features else ())]

    @property
    def shading_model(self) -> Model | None:
        """The model that estimates a scene's shading: this one, its corrector or none."""
        return self if self.shading else self.corrector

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

    @property
    def basis_in_units(self) -> np.ndarray:
        """(band, channel): what the shading adds to each band, in the band's own units."""
        assert self.shading is not None
        return self.shading.basis * np.array([band.scale for band in self.bands])[:, None]

    def without_scenes(self) -> Model:
        """All that a tile needs."""
        return self.replace(
            scenes={}, known={}, corrector=None, label_files=(), sources=(), path=None
        )

    def replace(self, **changes: Any) -> Model:
        return msgspec.structs.replace(self, **changes)

    def __repr__(self) -> str:
        classes, bands = ([part.name for part in parts] for parts in (self.classes, self.bands))
        return f"<Model of classes {classes} from bands {bands}; {self.report.choices}>"
