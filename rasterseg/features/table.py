"""Every feature, declared once; the record of those that a model uses; and how they are made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rasterseg.errors import InputError
from rasterseg.features.neighbourhood import Neighbourhood, Plane, Scale
from rasterseg.features.terrain import SunVector, Surface, Terrain
from rasterseg.raster.bands import normalised_difference
from rasterseg.raster.grid import Grid
from rasterseg.raster.window import Window


class Feature(NamedTuple):
    """A kind of band. Its inputs are the arguments of its function, and they set its reach.

    A name stands for that band of the scene. With `Terrain` the feature is made at each terrain
    scale, and with `Neighbourhood` for each texture band at each texture scale.
    """

    group: str
    name: str
    inputs: tuple[str | type, ...]
    function: Callable[..., np.ndarray]

    @property
    def needs(self) -> set[str | type]:
        """What a scene must have: bands by name, and perhaps `SunVector`."""
        inputs = set(self.inputs) - {Neighbourhood}
        return {"elevation" if one in (Terrain, Surface) else one for one in inputs}


# Stored models rely on this order. A new feature gets a new group.
TABLE = (
    Feature("slope", "slope_{radius:g}m", (Terrain,), Terrain.slope),
    Feature("aspect", "rise_east_{radius:g}m", (Terrain,), Terrain.rise_east),
    Feature("aspect", "rise_north_{radius:g}m", (Terrain,), Terrain.rise_north),
    Feature("ruggedness", "ruggedness_{radius:g}m", (Terrain,), Terrain.ruggedness),
    Feature("curvature", "plan_curvature_{radius:g}m", (Terrain,), Terrain.plan_curvature),
    Feature("curvature", "profile_curvature_{radius:g}m", (Terrain,), Terrain.profile_curvature),
    Feature("relief", "relief_{radius:g}m", (Terrain,), Terrain.deviation),
    Feature("relief", "position_{radius:g}m", (Terrain,), Terrain.position),
    Feature("illumination", "illumination", (Surface, SunVector), Surface.illumination),
    Feature("ndsi", "ndsi", ("green", "swir1"), normalised_difference),
    Feature("ndwi", "ndwi", ("green", "nir"), normalised_difference),
    Feature("texture", "{band}_mean_{radius:g}m", (Neighbourhood,), Neighbourhood.mean),
    Feature("texture", "{band}_deviation_{radius:g}m", (Neighbourhood,), Neighbourhood.deviation),
)
GROUPS = tuple(dict.fromkeys(feature.group for feature in TABLE))


class FeatureBand(NamedTuple):
    """A feature at one scale, in metres, and of one band if it is a texture."""

    feature: Feature
    radius: float = 0
    band: str = ""

    @property
    def name(self) -> str:
        return self.feature.name.format(band=self.band, radius=self.radius)


class Features(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which features to add. Scales are the radii of neighbourhoods, in metres."""

    groups: tuple[str, ...] = GROUPS
    terrain_scales: tuple[float, ...] = (100, 300, 600)
    texture_scales: tuple[float, ...] = (60, 300)
    # By default the bands that have common names, such as green, or else all image bands.
    texture_bands: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if unknown := [group for group in self.groups if group not in GROUPS]:
            remedy = f"choose from {', '.join(GROUPS)}"
            raise InputError(None, f"there is no group of features {unknown[0]!r}", remedy)
        for scales in (self.terrain_scales, self.texture_scales):
            if len(set(scales)) < len(scales) or not all(scale > 0 for scale in scales):
                raise InputError(f"scales {list(scales)}", "", "give distinct radii above 0 metres")

    def given(self, inputs: set[str | type]) -> Features:
        """Those of the features that these inputs allow. See `Feature.needs`."""
        lacking = {feature.group for feature in TABLE if not feature.needs <= inputs}
        groups = tuple(group for group in self.groups if group not in lacking)
        bands = tuple(name for name in dict.fromkeys(self.texture_bands or ()) if name in inputs)
        return msgspec.structs.replace(self, groups=groups, texture_bands=bands)

    @property
    def bands(self) -> list[FeatureBand]:
        """In order: terrain scale by scale, the features without a scale, then texture."""
        chosen = [feature for feature in TABLE if feature.group in self.groups]
        terrain = [feature for feature in chosen if Terrain in feature.inputs]
        texture = [feature for feature in chosen if Neighbourhood in feature.inputs]
        textures = product(self.texture_bands or (), self.texture_scales, texture)
        return [
            *(FeatureBand(one, radius) for radius, one in product(self.terrain_scales, terrain)),
            *(FeatureBand(one) for one in chosen if one not in terrain + texture),
            *(FeatureBand(one, radius, band) for band, radius, one in textures),
        ]


@dataclass(frozen=True)
class FeatureMaker:
    """Features, with all that they need to know of a scene but its pixels."""

    features: Features
    names: tuple[str, ...]  # of the scene's bands
    grid: Grid
    scales: dict[float, Scale]  # by radius
    smoothing: Scale | None  # of the heights, if they are used
    sun: SunVector | None

    @property
    def count(self) -> int:
        """The scene's bands and the features together."""
        return len(self.names) + len(self.features.bands)

    @property
    def reach(self) -> int:
        """How many pixels round a window bear on its features."""
        textures = [self.scales[one.radius].reach for one in self.features.bands if one.band]
        terrain = self._terrain_reach + self.smoothing.reach if self.smoothing else 0
        return max([terrain, *textures])

    @property
    def _terrain_reach(self) -> int:
        radii = [one.radius for one in self.features.bands if Terrain in one.feature.inputs]
        return max((self.scales[radius].reach for radius in radii), default=0)

    def __call__(self, core: Window, tile: Window, block: np.ndarray) -> np.ndarray:
        """The bands of `core` and then its features, from the float32 bands of `tile`."""
        pairs = zip(self.names, np.ascontiguousarray(block), strict=True)
        planes = {name: Plane(values, tile) for name, values in pairs}
        if self.smoothing:
            heights = planes["elevation"]
            surface = Surface.of(heights, self.grid, self.smoothing, core, self._terrain_reach)

        @lru_cache(maxsize=1)  # Features that share a neighbourhood follow one another.
        def argument(kind: str | type, radius: float, band: str) -> Any:
            if isinstance(kind, str):
                return planes[kind].cut(core)
            if kind is Neighbourhood:
                return Neighbourhood(planes[band], self.scales[radius], core)
            if kind is Terrain:
                return Terrain(surface.heights, self.scales[radius], core, surface)
            return surface if kind is Surface else self.sun

        out = np.empty((self.count, *core.shape), np.float32)
        out[: len(block)] = block[core.within(tile)]
        for index, (feature, radius, band) in enumerate(self.features.bands, len(block)):
            out[index] = feature.function(*(argument(one, radius, band) for one in feature.inputs))
        return out
