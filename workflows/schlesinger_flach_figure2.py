"""Figure 2 of Schlesinger and Flach (2008), on a photograph in the public domain.

    python workflows/schlesinger_flach_figure2.py PICTURE.png

draws the picture of docs/shading.md and prints its figures. It needs the extra `plots`. The
photograph is SpaceX's, of DSCOVR's Falcon 9 on its pad, and comes with scikit-image.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap
from skimage.data import rocket

import rasterseg

MODELS = {
    "with shading": {"shading": "segment", "shading_prior": "bounded", "shading_estimate": "mean"},
    "without shading": {"shading": "none"},
}
# Rows and columns of open sky, on both sides of the rocket. They only score the result.
SKY = [np.s_[:110, 100:540], np.s_[110:290, 215:295], np.s_[110:290, 350:425]]
COLOURS = ListedColormap(["#31538f", "#3b3b3b", "#f2c14e"])


def main(path: str) -> None:
    photograph = rocket()
    scene = xr.DataArray(photograph.transpose(2, 0, 1), dims=("band", "y", "x"))
    figure, panels = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
    panels[0].imshow(photograph)
    panels[0].set_title("photograph (SpaceX, public domain)")
    for panel, (name, options) in zip(panels[1:], MODELS.items(), strict=True):
        model = rasterseg.fit(scene, classes=3, distribution="histogram", **options)
        labels = rasterseg.segment(scene, model).labels.values
        sky = np.bincount(np.concatenate([labels[box].ravel() for box in SKY]))
        print(f"{name}: {100 * sky.max() / sky.sum():.1f} % of the open sky is one segment")
        by_area = np.argsort(np.argsort(-np.bincount(labels.ravel())[1:]))
        panel.imshow(by_area[labels - 1], cmap=COLOURS, vmin=0, vmax=2, interpolation="nearest")
        panel.set_title(name)
    for panel in panels:
        panel.set_axis_off()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
