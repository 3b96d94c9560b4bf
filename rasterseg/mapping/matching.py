"""Match a scene to a model: the same bands, north-up, and ready for features."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.resources import in_threads
from rasterseg.chunked.windows import map_pixels, read_windows, select_bands
from rasterseg.errors import InputError
from rasterseg.features.table import Features
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.codes import Labels, count_values
from rasterseg.mapping.features import bands_of_scene, feature_maker
from rasterseg.model.intake import Conversion
from rasterseg.model.model import Model, ModelBand
from rasterseg.model.tile import NO_PREPARATION, Preparation, Tile
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import flipped, name_of, nodata_of
from rasterseg.shading.lattice import Lattice

log = logging.getLogger(__name__)

_PLAIN = re.compile(r"(B|band)\d+A?")  # A sensor's product has common names, such as red.


@dataclass(frozen=True)
class MatchedScene:
    """A whole raster, lazy, with its labels if it has any."""

    bands: da.Array
    nodata: float = np.nan
    labels: Labels | None = None
    preparation: Preparation = NO_PREPARATION

    @property
    def window(self) -> Window:
        return Window.of(self.bands.shape)

    @property
    def band_count(self) -> int:
        """With the features."""
        features = self.preparation.features
        return features.count if features else len(self.bands)

    @property
    def arrays(self) -> list[da.Array]:
        return [self.bands] if self.labels is None else [self.bands, self.labels.codes]

    @property
    def tile_maker(self) -> Callable[..., Tile]:
        """Makes a tile from a window and its blocks of `arrays`. It holds no graph."""
        permits = None if self.labels is None else self.labels.permits
        return partial(Tile, nodata=self.nodata, permits=permits, preparation=self.preparation)

    def without_labels(self) -> MatchedScene:
        return replace(self, labels=None)

    def without_features(self) -> MatchedScene:
        return replace(self, preparation=NO_PREPARATION)

    def converted(self, conversion: Conversion) -> MatchedScene:
        if conversion.is_idle:
            return self
        convert = partial(conversion, self.nodata)
        bands = map_pixels(convert, self.bands, np.float32, len(self.bands))
        return replace(self, bands=bands, nodata=np.nan)

    def corrected(self, corrector: Model, lattice: Lattice | None) -> MatchedScene:
        """The scene less the shading that a corrector found in it."""
        preparation = replace(self.preparation, lattice=lattice, basis=corrector.basis_in_units)
        return replace(self, preparation=preparation)

    def read(self, windows: Sequence[Window]) -> list[Tile]:
        """Small windows, with the bands that q sees."""
        grown = [window.grown(self.preparation.reach) & self.window for window in windows]
        blocks = [read_windows(array, grown) for array in self.arrays]
        tiles = map(self.tile_maker, grown, *blocks, strict=True)
        return in_threads(lambda pair: Tile.prepared(*pair), zip(tiles, windows, strict=True))


def matched_scene(
    bands: Sequence[ModelBand],
    scene: xr.DataArray,
    labels: Labels | None = None,
    features: Features | None = None,
) -> MatchedScene:
    """The scene's data, north-up, with the given bands in their order, and ready for features."""
    names = [band.name for band in bands if band.used]
    maker = feature_maker(features, scene, names) if features else None
    data, flips = select_bands(scene.data, _used_positions(bands, scene)), grid_of(scene).flips
    if flips and labels is not None:
        codes, counts = flipped(labels.codes, flips), np.zeros_like(labels.counts)
        for code, pixels in count_values(codes, labels.source).items():
            counts[..., int(code)] = pixels
        labels = replace(labels, codes=codes, counts=counts)
    return MatchedScene(flipped(data, flips), nodata_of(scene), labels, Preparation(maker))


def matched_by_name(bands: Sequence[ModelBand], scene: xr.DataArray) -> list[bool]:
    """For each band, whether a real name leaves no doubt which of the scene's it is."""
    names = {band.name.casefold() for band in bands_of_scene(scene) if band.named}
    return [band.name.casefold() in names for band in bands]


def _used_positions(bands: Sequence[ModelBand], scene: xr.DataArray) -> list[int]:
    """The scene may have the bands that are not used, or lack them."""
    used = [band for band in bands if band.used]
    if len(used) < len(bands) <= len(scene):
        with suppress(InputError):
            return [i for band, i in zip(bands, _positions(bands, scene), strict=True) if band.used]
    return _positions(used, scene)


def _positions(bands: Sequence[ModelBand], scene: xr.DataArray) -> list[int]:
    """Real names are matched first. The bands that remain are matched in order, if they can be."""
    present = bands_of_scene(scene)
    by_name = {band.name.casefold(): i for i, band in enumerate(present) if band.named}
    found = [by_name.get(band.name.casefold()) if band.named else None for band in bands]
    lacking = [band for band, position in zip(bands, found, strict=True) if position is None]
    spare = [i for i, band in enumerate(present) if i not in found and not band.derived]
    renamed = len(spare) == len(lacking) and any(
        band.named and present[i].named for band, i in zip(lacking, spare, strict=True)
    )
    # Where other image bands do share their names, a different name is a different band.
    names_agree = any(p is not None and not b.derived for b, p in zip(bands, found, strict=True))
    derived = any(band.derived for band in lacking)
    if lacking and (len(spare) != len(lacking) or derived or (renamed and names_agree)):
        remedy = "add `dem`" if derived else "give the bands that it was fitted on"
        if any(band.radius for band in lacking):
            remedy = "it was fitted on the result of add_features, so give it that"
        elif "sensor" in scene.attrs and any(_PLAIN.fullmatch(band.name) for band in lacking):
            remedy = "it was fitted on plain files, so use `sensor='none'`"
        problem = f"has the bands {_names(present)}, but the model needs {_names(bands)}"
        raise InputError(name_of(scene), problem, remedy)
    if renamed:
        theirs = _names([present[i] for i in spare])
        log.warning("taking the bands %s as the model's %s, in that order", theirs, _names(lacking))
    rest = iter(spare)
    return [next(rest) if position is None else position for position in found]


def _names(bands: Sequence[ModelBand]) -> str:
    names = [band.name for band in bands]
    return ", ".join(names) if len(names) <= 16 else f"{names[0]} to {names[-1]} ({len(names)})"
