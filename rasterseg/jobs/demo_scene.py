"""A seeded, synthetic glacier scene whose true classes are known."""

from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from scipy import ndimage

from rasterseg.raster.grid import Grid

PIXEL = 15.0  # metres
GRID = Grid((768, 768), Affine(PIXEL, 0, 480_000, 0, -PIXEL, 3_100_000), CRS.from_epsg(32645))
CLASSES = ("rock", "glacier", "debris", "lake")
BANDS = ("green", "red", "nir", "thermal")
# Reflectance in per cent, then kelvin. Debris looks like rock, but the ice under it keeps it cool.
_SIGNATURES = np.array(
    [[21, 22, 26, 283], [66, 63, 52, 269], [20, 20, 22, 277], [24, 16, 8, 277.0]]
)
_NOISE = np.array([5.5, 5.5, 6.0, 4.0])


class Synthetic(NamedTuple):
    image: np.ndarray  # (band, y, x)
    elevation: np.ndarray
    truth: np.ndarray  # 1 to 4, in the order of CLASSES
    strokes: np.ndarray  # the truth along a few short lines, and 0 elsewhere


def glacier_scene() -> Synthetic:
    """Snowfields along a ridge feed valley glaciers, whose debris-covered tongues end in lakes."""
    rng = np.random.default_rng(0)
    side = GRID.shape[0]

    def bumps(scale: float) -> np.ndarray:
        spectrum = ndimage.fourier_gaussian(np.fft.fft2(rng.standard_normal((side, side))), scale)
        field = np.fft.ifft2(spectrum).real
        return field / field.std()

    south, east = np.indices((side, side)) / side
    across, along = _valleys(south + 0.006 * bumps(22), east + 0.006 * bumps(22), rng)
    width = 0.045 * np.clip(1.45 - along, 0.5, None) * (1 + 0.08 * bumps(9))
    walls = np.clip(across - width, 0, None)
    crags = sum(scale * (0.8 - abs(bumps(scale))) for scale in (3, 6, 12, 24))
    elevation = (
        6100 - 2000 * south + 800 * np.tanh(walls / 0.09) + 4 * crags * np.tanh(walls / 0.02)
    )
    elevation += 1.5 * bumps(3) + 10 * bumps(30)

    floor = across < width
    truth = np.ones((side, side), np.uint8)
    truth[(elevation + 90 * bumps(10) > 6350) | (floor & (along < 0.86))] = 2
    moraines = 0.4 * (across / width) ** 3 + 0.35 * np.exp(-((across / 0.003) ** 2))
    truth[floor & (along < 0.86) & (along + moraines + 0.025 * bumps(4) > 0.68)] = 3
    truth[(across < 0.85 * width) & (along >= 0.86)] = 4
    truth[(truth == 3) & (across < 0.6 * width) & (bumps(3) > 2.3)] = 4

    image = np.moveaxis(_SIGNATURES[truth - 1], -1, 0)
    image[:3] *= (0.45 + 0.75 * _sunlight(elevation)) * (1 + 0.05 * bumps(2))
    image[3] = ndimage.gaussian_filter(image[3], 1) - 0.002 * (elevation - elevation.mean())
    haze = bumps(side / 7)
    warmth = bumps(side / 7)
    image += np.stack([8 + 5 * haze, 7 + 4.5 * haze, 6 + 4 * haze, 3.5 * warmth])
    image += _NOISE[:, None, None] * rng.standard_normal(image.shape)
    return Synthetic(image.astype("f4"), elevation.astype("f4"), truth, _strokes(truth, rng))


def _valleys(south: np.ndarray, east: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each pixel's distance from the nearest centre line, and how far down that line it is."""
    side = len(south)
    steps = np.linspace(0, 1, 4 * len(south))
    lines = np.full(south.shape, np.nan)
    for mouth, end in ((0.24, 0.86), (0.72, 0.92)):
        meander = 0.035 * np.sin(7 * steps + rng.uniform(0, 6))
        for head, start in ((-0.17, 0.1), (0.0, 0.03), (0.17, 0.12)):
            joining = np.clip(1 - steps / 0.55, 0, 1)
            y = start * joining + (0.02 + end * steps) * (1 - 0.1 * joining)
            x = mouth + meander + head * np.sin(joining * np.pi / 2) ** 1.5
            lines[(y * side).astype(int), (x * side).astype(int).clip(0, side - 1)] = steps
    distance, nearest = ndimage.distance_transform_edt(np.isnan(lines), return_indices=True)
    fields = distance / side, ndimage.gaussian_filter(lines[tuple(nearest)], 3)
    at = [south * side, east * side]
    return [ndimage.map_coordinates(field, at, order=1, mode="nearest") for field in fields]


def _sunlight(elevation: np.ndarray) -> np.ndarray:
    """The cosine of the angle of incidence, under a morning sun in the south-east."""
    southward, eastward = np.gradient(elevation, PIXEL)
    length = np.hypot(1, np.hypot(southward, eastward))
    return np.clip((0.72 - 0.55 * southward - 0.42 * eastward) / length, 0, 1)


def _strokes(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    strokes = np.zeros_like(truth)
    for value in range(1, len(CLASSES) + 1):
        inside = np.argwhere(ndimage.binary_erosion(truth == value, np.ones((5, 15))))
        for y, x in rng.choice(inside, 12 if CLASSES[value - 1] == "lake" else 40):
            strokes[y - 1 : y + 2, x - 6 : x + 7] = value
    return strokes
