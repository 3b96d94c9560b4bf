"""Dilation against SciPy's filters."""

import numpy as np
import pytest
from scipy import ndimage

from rasterseg.raster.morphology import dilated


@pytest.mark.parametrize("pixels", [0, 1, 2, 5, 12, 40])
def test_extremes_are_those_of_scipy(pixels):
    values = np.random.default_rng(pixels).integers(0, 60_000, (23, 37), np.uint16)
    side = 2 * pixels + 1
    mask = values < 300
    assert np.array_equal(dilated(mask, pixels), ndimage.maximum_filter(mask, side))
    assert np.array_equal(dilated(values, pixels), ndimage.maximum_filter(values, side))
    assert np.array_equal(dilated(values, pixels, np.minimum), ndimage.minimum_filter(values, side))
