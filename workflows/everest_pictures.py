"""The pictures of docs/glaciers.md, from the tutorial's files (needs the extra `plots`).

python workflows/everest_pictures.py RGB.tif RESULT_FOLDER PICTURE_FOLDER
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from PIL import Image

import rasterseg


def save(figure: plt.Figure, path: Path) -> None:
    """In 128 colours, which keeps the file small."""
    for axes in figure.axes:
        if axes.images:
            axes.set_axis_off()
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)


def main(image: str, result: Path, pictures: Path) -> None:
    rgb = rasterseg.open_scene(image).values.transpose(1, 2, 0)
    classes = rasterseg.open_map(result / "classes.tif")
    colors, names = np.ones((256, 3)), classes.attrs["class_names"]
    colors[classes.attrs["class_values"]] = list(map(to_rgb, classes.attrs["class_colors"]))
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5.3), layout="constrained")
    left.imshow(rgb)
    left.contour(np.isin(classes, (2, 3)), [0.5], colors="#d6336c", linewidths=0.6)
    left.set_title("Landsat 7, 30 October 2000, with the new outlines")
    right.imshow(colors[classes.values])
    right.set_title("classes.tif")
    keys = [Patch(color=color) for color in classes.attrs["class_colors"]]
    figure.legend(keys, names, loc="outside lower center", ncols=len(names), frameon=False)
    save(figure, pictures / "everest-map.png")

    figure, axes = plt.subplots(figsize=(5.6, 4), layout="constrained")
    confidence = rasterseg.open_scene(result / "confidence.tif").values[0]
    figure.colorbar(axes.imshow(confidence, vmin=0.5, vmax=1, cmap="magma"), label="confidence")
    save(figure, pictures / "everest-confidence.png")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
