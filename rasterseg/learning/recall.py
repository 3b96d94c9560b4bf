"""Bring any scene to a fitted model: convert its values, and recall or estimate its shading."""

import xarray as xr

from rasterseg.chunked.cache import caching
from rasterseg.learning.shading.start import shading_of_new_scene
from rasterseg.mapping.fingerprint import Preview, array_token, fingerprint, preview
from rasterseg.mapping.matching import MatchedScene
from rasterseg.mapping.units import check_bands, conversion_for
from rasterseg.model.intake import Conversion
from rasterseg.model.model import Model
from rasterseg.scenes.arrays import name_of
from rasterseg.shading.lattice import Lattice


def scene_for_model(
    model: Model, matched: MatchedScene, scene: xr.DataArray
) -> tuple[MatchedScene, Lattice | None]:
    """The scene in the model's units, and its shading as `model.shading_model` sees it."""
    shaded = model.corrector or model
    key, conversion = model.known.get(array_token(matched, scene), ("", None))
    if conversion is not None and key in shaded.scenes:
        return matched.converted(conversion), shaded.scenes[key]
    conversion, seen = conversion_of(model, matched, scene, name_of(scene))
    matched = matched.converted(conversion)
    alike = [key for key in shaded.scenes if key.partition("-")[0] == seen.digest]
    if not alike:
        check_bands(model, seen.values, scene, name_of(scene))
    if shaded.shading is None:
        return matched, None
    if seen.digest in alike:  # Format 1 kept only the preview.
        return matched, shaded.scenes[seen.digest]
    with caching():
        if alike and (key := fingerprint(matched, seen)) in alike:
            return matched, shaded.scenes[key]
        # Nor can its preview always be made again, so such shading is judged by how it fits.
        earlier = [lattice for key, lattice in shaded.scenes.items() if lattice and "-" not in key]
        return matched, shading_of_new_scene(shaded, _for_shading(model, matched), earlier)


def conversion_of(
    model: Model, matched: MatchedScene, scene: xr.DataArray, source: str
) -> tuple[Conversion, Preview]:
    """What brings the scene to the model's units, and a preview of the result."""
    seen, bands = preview(_for_shading(model, matched), scene), model.own_bands
    conversion = conversion_for(bands, model.intake, seen.values, scene, source)
    if not conversion.is_idle:
        seen = preview(_for_shading(model, matched.converted(conversion)), scene)
    return conversion, seen


def _for_shading(model: Model, matched: MatchedScene) -> MatchedScene:
    return matched.without_features() if model.corrector else matched
