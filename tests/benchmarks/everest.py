"""The README's Everest command, scored by the protocol of Schlesinger and Flach.

The outlines that train also score, so this is agreement, not held-out accuracy.
"""

import tempfile
from pathlib import Path

from cases import DATA, read
from measure import RASTERSEG, measure

folder = DATA / "everest"
command = [
    *RASTERSEG, "segment", *folder.glob("LE7*_RGB.tif"), *folder.glob("LE7*_B4.tif"),
    "--dem", folder / "dem_90m_fitted_wgs84.tif",
    "--labels", folder / "15_rgi60_glacier_outlines.gpkg", "--background", "other",
]  # fmt: skip
truth = read(folder / "labels_rgi.tif")[0]
for options in (
    [],
    ["--method", "none"],
    ["--method", "diffusion"],
    ["--method", "bp+diffusion"],
    [],
):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        outputs = ["-o", out / "labels.tif", "--save-probabilities", out / "p.tif"]
        seconds, megabytes = measure(
            [*command, *outputs, "--save-model", out / "model.json", *options]
        )
        agreement = 100 * (read(out / "labels.tif")[0] == truth).mean()
    name = " ".join(options) or "defaults"
    print(f"{name:22} {agreement:6.2f} % {seconds:5.1f} s {megabytes:5.0f} MB")
