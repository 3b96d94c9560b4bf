"""Small synthetic scenes with known truth."""

import numpy as np
import xarray as xr
from scipy import ndimage
from support.input_files import TRANSFORM, UTM

import rasterseg
from rasterseg.raster.grid import Grid
from rasterseg.scenes.arrays import on_grid

MEANS = np.array([[100.0, 100, 100], [130, 100, 80], [100, 135, 120]])


def smooth_field(rng, shape, scale):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), scale, mode="wrap")
    return (field - field.mean()) / field.std()


def landscape(shape=(160, 200), seed=0, noise=18.0, shading=0.0, means=MEANS):
    """An image (band, y, x), and its classes from 1."""
    rng = np.random.default_rng(seed)
    truth = np.argmax([smooth_field(rng, shape, 7) for _ in means], axis=0)
    image = np.moveaxis(means[truth], -1, 0) + noise * rng.standard_normal((means.shape[1], *shape))
    if shading:
        image += shading * np.stack([smooth_field(rng, shape, max(shape) / 5) for _ in image])
    return image.astype(np.float32), (truth + 1).astype(np.uint8)


def squares(truth, count=8, side=5, seed=0):
    """Labels in class interiors, as people draw them."""
    rng, labels = np.random.default_rng(seed), np.zeros_like(truth)
    for value in np.unique(truth):
        inside = np.argwhere(ndimage.binary_erosion(truth == value, np.ones((side + 2, side + 2))))
        for y, x in rng.choice(inside, count) - side // 2:
            labels[y : y + side, x : x + side] = value
    return labels


def scene_of(image, names=None):
    if names is None:
        return xr.DataArray(image, dims=("band", "y", "x"))
    return on_grid(image, Grid(image.shape[1:], TRANSFORM, UTM), band=list(names))


def mapped(image, model, **options):
    scene = image if isinstance(image, xr.DataArray) else scene_of(image)
    return rasterseg.segment(scene, model, outputs=["labels"], **options).labels.values


def accuracy(image, labels, truth, **options):
    return (mapped(image, rasterseg.fit(scene_of(image), labels, **options)) == truth).mean()


def matched_accuracy(labels, truth):
    """For classes found without labels, each counted as the true class that it mostly covers."""
    return sum(np.bincount(truth[labels == k]).max() for k in np.unique(labels)) / truth.size
