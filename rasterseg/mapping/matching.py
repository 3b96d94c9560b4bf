"""Match a scene to a model: the same bands, the same units, perhaps the same scene."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from rasterseg.chunked.internals import source_of
from rasterseg.chunked.resources import in_threads
from rasterseg.chunked.windows import read_windows, select_bands
from rasterseg.errors import InputError
from rasterseg.features.table import Features
from rasterseg.io.xarrays import grid_of
from rasterseg.labels.codes import Labels, count_values
from rasterseg.mapping.features import bands_of_scene, feature_maker
from rasterseg.model.model import Model, ModelBand
from rasterseg.model.tile import NO_PREPARATION, Preparation, Tile
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.nodata import as_floats
from rasterseg.raster.window import Window
from rasterseg.scenes.arrays import flipped, name_of, nodata_of
from rasterseg.shading.lattice import Lattice

log = logging.getLogger(__name__)

# Two scenes of one sensor can differ several times over in brightness; units differ by more.
_OTHER_UNITS = 30
# In a band's standard deviations.
_FAR = 5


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


class Fingerprint(NamedTuple):
    """What a few small windows show of a scene."""

    digest: str  # the same for the same grid and values, whatever the files or chunks
    magnitudes: np.ndarray  # each band's root mean square; NaN if it had no value there


def matched_scene(
    bands: Sequence[ModelBand],
    scene: xr.DataArray,
    labels: Labels | None = None,
    features: Features | None = None,
) -> MatchedScene:
    """The scene's data, north-up, with the given bands in their order, and ready for features."""
    maker = feature_maker(features, scene, [band.name for band in bands]) if features else None
    data, flips = select_bands(scene.data, _positions(bands, scene)), grid_of(scene).flips
    if flips and labels is not None:
        codes, counts = flipped(labels.codes, flips), np.zeros_like(labels.counts)
        for code, pixels in count_values(codes, labels.source).items():
            counts[..., int(code)] = pixels
        labels = replace(labels, codes=codes, counts=counts)
    return MatchedScene(flipped(data, flips), nodata_of(scene), labels, Preparation(maker))


def array_token(matched: MatchedScene, scene: xr.DataArray) -> str:
    """Names the very array, so that a scene just learned from is known without a read."""
    return f"{matched.bands.name} {matched.nodata} {grid_of(scene).transform[:6]}"


def fingerprint(matched: MatchedScene, scene: xr.DataArray) -> Fingerprint:
    grid = grid_of(scene).north_up
    place = (grid.shape, *(f"{number:z.9g}" for number in grid.transform[:6]))
    tiles = matched.without_labels().read(sample_windows(grid.shape, 64, 3))
    values = np.hstack([as_floats(t.block, t.nodata).reshape(len(t.block), -1) for t in tiles])
    seen = np.isfinite(values)
    values = np.where(seen, values, np.float32(0))
    name = ""
    if not values[: len(matched.bands)].any(1).all():  # Fill alone would not tell scenes apart.
        source = source_of(matched.bands)
        name = source.token if source else matched.bands.name
    digest = hashlib.sha256(repr((place, name)).encode() + values.tobytes()).hexdigest()[:32]
    squares = (values.astype(float) ** 2).sum(1) / np.where(seen.any(1), seen.sum(1), np.nan)
    return Fingerprint(digest, np.sqrt(squares))


def check_units(bands: Sequence[ModelBand], seen: Fingerprint, source: str) -> None:
    """Refuse reflectance in 0 to 1 where the model learned counts, and the like."""
    for band, magnitude in zip(bands, seen.magnitudes, strict=True):
        ratio = magnitude / np.hypot(band.centre, band.scale)
        if not band.derived and (ratio > _OTHER_UNITS or 0 < ratio < 1 / _OTHER_UNITS):
            problem = _other_magnitude(band, magnitude)
            raise InputError(source, problem, "convert it to the model's units")


def _other_magnitude(band: ModelBand, found: float) -> str:
    learned = f"the model learned it around {np.hypot(band.centre, band.scale):.3g}"
    return f"band {band.name} has values around {found:.3g}, but {learned}"


def warn_if_unlike(bands: Sequence[ModelBand], seen: Fingerprint, source: str) -> None:
    """Point out what may be another season, but is more often other units or another order."""
    kept = [i for i, b in enumerate(bands) if not b.derived and np.isfinite(seen.magnitudes[i])]
    if not kept:
        return
    found, scales = seen.magnitudes[kept], np.array([bands[i].scale for i in kept])
    expected = np.hypot([bands[i].centre for i in kept], scales)
    misses = np.abs(found - expected) / scales
    reordered = np.abs(np.sort(found)[expected.argsort().argsort()] - expected) / scales
    if reordered.max() < misses.max() / 3 and misses.max() > 0.4:
        doubt = "the order of the bands"
    elif misses.max() > _FAR:
        doubt = "its units"
    else:
        return
    worst = misses.argmax()
    problem = _other_magnitude(bands[kept[worst]], found[worst])
    log.warning("%s: %s; check %s", source, problem, doubt)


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
