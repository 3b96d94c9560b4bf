"""Figure 1 of Schlesinger and Flach: two regions that share one histogram.

    python workflows/schlesinger_flach_figure1.py [PICTURE.png]

Each region is filled with the same grey values, as gradients that run in opposite directions,
and Gaussian noise is added. Only a shading field per segment can tell them apart.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import rasterseg

SIDE, NOISE = 256, 12.0


def two_gradients(seed: int = 0) -> tuple[xr.DataArray, np.ndarray]:
    """The image, and its regions as 1 and 2."""
    y, x = np.indices((SIDE, SIDE)) / SIDE - 0.5
    inside = np.hypot(y, x) < 0.31 + 0.06 * np.sin(3 * np.arctan2(y, x))
    grey = np.zeros((SIDE, SIDE))
    for region, direction in ((inside, -x), (~inside, x)):
        # Ranks give both regions exactly the same, flat histogram.
        ranks = np.argsort(np.argsort(direction[region], kind="stable"))
        grey[region] = 50 + 150 * ranks / region.sum()
    grey += np.random.default_rng(seed).normal(0, NOISE, grey.shape)
    return xr.DataArray(grey[None].astype("f4"), dims=("band", "y", "x")), inside + 1


def strokes(truth: np.ndarray) -> np.ndarray:
    """Three short lines in each region."""
    labels = np.zeros(truth.shape, np.uint8)
    for y, x in ((20, 30), (235, 120), (40, 200), (100, 90), (128, 150), (160, 110)):
        labels[y : y + 2, x : x + 24] = truth[y : y + 2, x : x + 24]
    return labels


def main(picture: str = "figure1.png") -> None:
    scene, truth = two_gradients()
    runs = {
        "No shading": {"classes": 2, "shading": "none"},
        "Shading per segment": {"classes": 2, "shading": "segment"},
        "The same, six strokes": {"labels": strokes(truth), "shading": "segment"},
        "The paper's configuration": {
            "classes": 2,
            "shading": "segment",
            "distribution": "zero-mean",
            "shading_prior": "bounded",
            "shading_estimate": "mean",
        },
    }
    figure, axes = plt.subplots(
        1, len(runs) + 2, figsize=(2.6 * (len(runs) + 2), 3.4), layout="tight"
    )
    axes[0].imshow(scene[0], "gray", vmin=20, vmax=230)
    axes[0].set_title("Image", fontsize=10)
    for axis, (title, options) in zip(axes[2:], runs.items(), strict=True):
        model = rasterseg.fit(scene, **options)
        outputs = ["labels", "shading"] if model.shading else ["labels"]
        result = rasterseg.segment(scene, model, outputs=outputs).compute()
        labels = result.labels.values
        if title == "Shading per segment":
            means = model.q.means * model.bands[0].scale + model.bands[0].centre
            fields = result.shading.values + means[:, :, None]
            axes[1].imshow(np.choose(labels - 1, fields), "gray", vmin=20, vmax=230)
            axes[1].set_title("Estimated shading", fontsize=10)
        if "classes" in options and (labels == truth).mean() < 0.5:
            labels = 3 - labels  # Classes found without labels have no order.
        accuracy = 100 * (labels == truth).mean()
        print(f"{title:28} {accuracy:6.2f} %")
        axis.imshow(labels, "cividis")
        axis.set_title(f"{title}\n{accuracy:.2f} %", fontsize=10)
    for axis in axes:
        axis.set_axis_off()
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
