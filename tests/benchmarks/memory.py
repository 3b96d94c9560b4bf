"""Time and peak memory of `rasterseg segment` as the scene grows.

    memory.py [RUN ...]        RUN is VARIANT:SIDE, as in default:32768

striped and wide hold the pixels of a plain scene in strips, and 1024 rows high. Building the
scenes takes ten minutes and 17 GB, once.
"""

import sys
import tempfile

import numpy as np
import rasterio
from cases import CACHE, build
from measure import RASTERSEG, measure

VARIANTS = {
    "default": [],
    "shading": ["--shading", "shared"],
    "uncached": ["--shading", "shared", "--cache", "0"],
    "classes": ["--classes", "6"],
    "budget": ["--memory", "600MB"],
    "striped": [],
    "wide": [],
    "wide-striped": [],
}
RUNS = [f"{variant}:{side}" for variant in VARIANTS for side in (8192, 16384)] + ["default:32768"]
HEIGHT = 1024


def rearranged(side, variant):
    """The plain scene in strips, or with its bands of 1024 rows laid side by side, or both."""
    folder = CACHE / f"{variant}-{side}"
    if not (folder / "complete").exists():
        folder.mkdir(exist_ok=True)
        for name in ("image.tif", "train.tif"):
            with rasterio.open(build(f"plain-{side}") / name) as source:
                profile = source.profile | {"zlevel": 1, "bigtiff": "IF_SAFER"}
                if "striped" in variant:
                    profile |= {"tiled": False, "blockysize": 1}
                if "wide" in variant:
                    profile |= {"height": HEIGHT, "width": side * side // HEIGHT}
                with rasterio.open(folder / name, "w", **profile) as target:
                    copy_rows(source, target)
        (folder / "complete").touch()
    return folder


def copy_rows(source, target, step=512):
    for top in range(0, target.height, step):
        rows = range(top, source.height, target.height)
        parts = [source.read(window=((row, row + step), (0, source.width))) for row in rows]
        target.write(np.concatenate(parts, 2), window=((top, top + step), (0, target.width)))


def main(runs):
    print(f"{'variant':13}{'side':>6}{'seconds':>9}{'ns/pixel':>9}{'peak MB':>9}")
    for run in runs:
        variant, side = run.split(":")[0], int(run.split(":")[1])
        plain = not {"wide", "striped"} & set(variant.split("-"))
        folder = build(f"plain-{side}") if plain else rearranged(side, variant)
        labels = [] if variant == "classes" else ["--labels", folder / "train.tif"]
        with tempfile.TemporaryDirectory() as scratch:
            command = ["segment", folder / "image.tif", "-o", f"{scratch}/map.tif", *labels]
            seconds, megabytes = measure([*RASTERSEG, *command, *VARIANTS[variant]])
        print(f"{variant:13}{side:6}{seconds:9.1f}{1e9 * seconds / side**2:9.1f}{megabytes:9.0f}")


if __name__ == "__main__":
    main(sys.argv[1:] or RUNS)
