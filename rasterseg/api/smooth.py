"""Make any classifier's probabilities spatially coherent."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import xarray as xr

from rasterseg.api.segment import (
    DEFAULT_OUTPUTS,
    around_probabilities,
    as_dataset,
    checked_outputs,
    configured,
)
from rasterseg.chunked.windows import read_windows
from rasterseg.classifiers.external import LEAST_PROBABILITY, Given
from rasterseg.errors import InputError
from rasterseg.io.xarrays import grid_of, legend_of
from rasterseg.labels.maps import open_probabilities
from rasterseg.mapping.matching import (
    matched_scene,
)
from rasterseg.mapping.matrices import Table, loss_matrix
from rasterseg.mapping.passes import Guide, map_scene
from rasterseg.model.tile import affinity, typical_steps
from rasterseg.raster.grid import sample_windows
from rasterseg.raster.nodata import as_floats
from rasterseg.scenes.arrays import (
    as_scene,
    flipped,
    name_of,
    nodata_of,
)
from rasterseg.scenes.open import open_scene


def smooth(
    probabilities: Any,
    *,
    guide: Any = None,
    class_names: Sequence[str] | None = None,
    outputs: Sequence[str] = DEFAULT_OUTPUTS,
    pairwise: Table | None = None,
    loss: Table | None = None,
    **options: Any,
) -> xr.Dataset:
    """Smooth class probabilities, lazily, and decide the labels.

    Parameters
    ----------
    probabilities
        A file or (class, y, x) array, on any scale; a single band stands for two classes.
    guide
        An image, as files or an array. Smoothing weakens across its edges.
    class_names
        One per class, in band order.
    outputs, pairwise, loss, **options
        As for `segment`, which also describes the result.

    Examples
    --------
    >>> smooth("probabilities.tif", method="diffusion").labels.dims
    ('y', 'x')
    """
    stack = open_probabilities(probabilities, class_names=class_names)
    model = around_probabilities(None, stack, legend_of(stack) or ())
    model = configured(model, pairwise, options)
    # Diffusion adds probabilities and can leave a zero; BP multiplies them and cannot.
    model = model.replace(q=Given(LEAST_PROBABILITY if model.inference.sweeps else 1e-30))
    names = checked_outputs(outputs, model)
    costs = None if loss is None else loss_matrix(loss, model.classes)
    if guide is not None and model.inference.method == "gibbs":
        raise InputError(None, "`guide` works with bp and diffusion, not with `method='gibbs'`")
    edges = None if guide is None else _as_guide(guide, stack)
    arrays = map_scene(model, None, matched_scene(model.bands, stack), names, costs, edges)
    return as_dataset(arrays, model, stack, pairwise, loss)


def _as_guide(guide: Any, stack: xr.DataArray) -> Guide:
    """The image on the grid of `stack`, among whose sources it is then listed."""
    grid = grid_of(stack)
    if isinstance(guide, str | os.PathLike | list | tuple):
        image = open_scene(guide, grid=grid, stack=True)
    else:
        image = as_scene(guide)
    own = grid_of(image)
    if own.shape != grid.shape or (own.crs and not own.transform.almost_equals(grid.transform)):
        problem = f"the guide is not on the grid of {name_of(stack)}"
        raise InputError(None, problem, "give its file, which is then warped")
    stack.attrs["sources"] = [*stack.attrs.get("sources", []), *image.attrs.get("sources", [])]
    nodata, windows = nodata_of(image), sample_windows(image.shape, 128, 3)
    data = flipped(image.data, grid.flips)
    samples = [as_floats(block, nodata) for block in read_windows(data, windows)]
    return Guide(data, partial(affinity, typical_steps(samples), nodata))
